//! A server's leases on disk. Without them, whoever came first after a restart would get another's address.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use sigcast::group::Member;
use sigcast_io::files;
use zeroize::Zeroizing;

use super::join::Claim;
use super::peers::{MAX_LEASES, SavedLease};
use super::session::{self, KeyPair};
use crate::group::datagram::Fields;

const MAGIC: [u8; 4] = *b"SCL\x01";
/// With room for the magic and the seed, and for each lease of an IPv6 prefix.
const MAX_LEN: usize = 36 + 35 * MAX_LEASES;

pub struct LeaseFile {
    path: PathBuf,
    /// Of the server's X25519 key, on which its clients' tokens depend.
    seed: Zeroizing<[u8; 32]>,
}

impl LeaseFile {
    /// Where the server of this member keeps its leases for one port.
    pub fn place(member: &Member, listen: SocketAddr) -> Result<PathBuf> {
        let directory =
            files::state_directory().context("a server needs a directory for its leases; set XDG_STATE_HOME to one that can be written")?;
        let mut name = [0; 32];
        member.derive_secret(&format!("name of the leases at {listen}"), &mut name);
        Ok(directory.join(format!("tunnel-{}.leases", hex::encode(&name[..8]))))
    }

    /// Reads the file, or makes it.
    pub fn open(path: PathBuf) -> Result<(Self, Vec<SavedLease>)> {
        if !path.exists() {
            let file = Self { path, seed: Zeroizing::new(session::random()?) };
            return file.save(&[]).map(|()| (file, Vec::new()));
        }
        let content = files::read_up_to(&path, MAX_LEN)?;
        let mut input = Fields(&content);
        let mut read = || {
            input.take().filter(|magic| *magic == MAGIC)?;
            let (seed, mut leases) = (Zeroizing::new(input.take()?), Vec::<SavedLease>::new());
            while !input.0.is_empty() {
                let after = leases.last().map(|last| last.claim.prefix.last());
                let claim =
                    Claim::read(&mut input).filter(|next| after < Some(next.prefix.first()))?;
                let [flag @ (0 | 1)] = input.take()? else { return None };
                leases.push(SavedLease { claim, was_given_up: flag == 1 });
            }
            Some((seed, leases))
        };
        let remedy = "remove it, which frees every client's address";
        let damaged = || format!("{} is damaged or of a later version; {remedy}", path.display());
        let (seed, leases) = read().with_context(damaged)?;
        Ok((Self { path, seed }, leases))
    }

    pub fn key(&self) -> Result<KeyPair> {
        KeyPair::from_seed(&self.seed)
    }

    pub(crate) fn save(&self, leases: &[SavedLease]) -> Result<()> {
        let mut content = Zeroizing::new(Vec::with_capacity(MAX_LEN));
        content.extend(MAGIC.iter().chain(&*self.seed));
        for lease in leases {
            lease.claim.write(&mut content);
            content.push(lease.was_given_up.into());
        }
        let remedy = "set XDG_STATE_HOME to a directory that can be written";
        files::replace_with_mode(&self.path, &content, 0o600)
            .with_context(|| format!("cannot keep the leases in {}; {remedy}", self.path.display()))
    }
}
