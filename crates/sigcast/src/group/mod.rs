//! Clue: IP packets that anyone can check, and that only trustees together can attribute.
//!
//! An [`Issuer`] admits [`Member`]s to a [`Group`]. A member's [`Signer`] adds a trailer with a BBS04
//! group signature to each packet, and a [`Verifier`] learns only that some member sent it. Enough
//! [`Trustee`]s open an [`Exhibit`], and anyone can judge the [`Ruling`].
//!
//! ```
//! use sigcast::group::{Exhibit, Issuer, Member, Mode, Signer, SignerOptions, Suite};
//!
//! let now = std::time::SystemTime::now().into();
//! let (issuer, update, trustees) = Issuer::create(2, 3, Suite::Compact, now)?;
//! let group = update.group();
//! let (mut member, request) = Member::apply(group, "alice", None)?;
//! let credential = issuer.admit(group, &request)?;
//! member.finish(credential.reply(group).as_bytes())?;
//!
//! let packet = [0x45, 0, 0, 20, 0, 0, 0, 0, 64, 253, 0, 0, 10, 0, 0, 1, 10, 0, 0, 2];
//! let mut signer = Signer::new(&member, &SignerOptions::new(Mode::Block(1)))?;
//! let mut signed = Vec::new();
//! signer.push(&packet, 0)?;
//! signer.flush(now, |_, packet| signed = packet.to_vec())?;
//!
//! let exhibit = Exhibit::new(group, &signed).expect("it verifies");
//! let shares = [trustees[0].share(&exhibit, "case 7")?, trustees[2].share(&exhibit, "case 7")?];
//! assert_eq!(exhibit.open("case 7", &shares)?, credential.id());
//! # Ok::<(), sigcast::Error>(())
//! ```

mod binding;
mod charter;
mod epoch;
mod error;
mod exhibit;
mod ip;
mod issuer;
mod join;
mod member;
mod pending;
mod public;
mod queues;
mod reuse;
mod ruling;
mod seen;
mod signature;
mod signer;
#[cfg(test)]
mod tests;
mod tokens;
mod trailer;
mod trustee;
mod verdict;
mod verifier;
mod window;

pub use crate::fork::{PoolEvent, Refiller};
pub use binding::Binding;
pub use charter::Suite;
pub use error::{GroupError, PacketError};
pub use exhibit::{Exhibit, Share};
pub use issuer::{Issuer, Revocation};
pub use join::{Credential, Request};
pub use member::Member;
pub use public::{Group, Update};
pub use reuse::Exposure;
pub use ruling::Ruling;
pub use signer::{Mode, Signer, SignerOptions};
pub use trailer::Trailer;
pub use trustee::Trustee;
pub use verdict::{Delivery, Verdict};
pub use verifier::{Check, Checked, Verifier, VerifierOptions};

use zeroize::Zeroizing;

use crate::bignum::{KEY_STACK, wiping_stack};
use crate::bytes::Reader;
use crate::key::{KeyError, SecretKey, SecretText, pem_section};
use crate::{Error, Timestamp};

const VERSION: u8 = 1;

/// Implements `Debug` with one line of text, which leaves out secrets and tables.
macro_rules! debug_as {
    ($type:ty, |$this:pat_param| $($text:tt)+) => {
        impl std::fmt::Debug for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let $this = self;
                write!(f, $($text)+)
            }
        }
    };
}
use debug_as;

/// One of a group's files, which is a PEM section.
struct FileKind {
    label: &'static str,
    /// What the file holds, for messages.
    content: &'static str,
}

impl FileKind {
    fn read<T>(&self, file: &[u8], decode: impl FnOnce(&[u8]) -> Option<T>) -> Result<T, Error> {
        let bytes = match pem_section(file, self.label) {
            Err(Error::Key(KeyError::Several)) => Err(GroupError::Several(self.content)),
            section => section?.ok_or(GroupError::WrongFile(self.content)),
        }?;
        decode(&bytes).ok_or_else(|| damaged(self.content))
    }

    fn write(&self, bytes: &[u8]) -> String {
        SecretText::of_section(self.label, bytes).map_or(String::new(), |text| text.expose().into())
    }

    /// Reads a section that starts with the version, and leaves none of it on the stack.
    fn read_secret<T>(
        &self,
        file: &[u8],
        read: impl FnOnce(&mut Reader<'_>) -> Option<T>,
    ) -> Result<T, Error> {
        wiping_stack::<KEY_STACK, _>(|| self.read(file, |bytes| versioned(bytes, read)))
    }

    /// Writes the version and then `parts`.
    fn write_secret(&self, parts: &[&[u8]]) -> Result<SecretText, Error> {
        let bytes = Zeroizing::new([&[&[VERSION][..]], parts].concat().concat());
        SecretText::of_section(self.label, &bytes)
    }
}

/// Reads all of `bytes`, which start with the version.
fn versioned<'a, T>(bytes: &'a [u8], read: impl FnOnce(&mut Reader<'a>) -> Option<T>) -> Option<T> {
    let mut input = Reader(bytes.strip_prefix(&[VERSION])?);
    read(&mut input).filter(|_| input.0.is_empty())
}

fn damaged(what: &str) -> Error {
    GroupError::Damaged(what.into()).into()
}

/// A group's times are whole seconds since 1970.
fn seconds(time: Timestamp) -> u64 {
    time.as_micros() / 1_000_000
}

fn time_of(seconds: u64) -> Timestamp {
    Timestamp::from_micros(seconds.saturating_mul(1_000_000))
}

/// `bytes` with the signature that `key` makes on `label` and them.
fn with_signature(label: &[u8], bytes: Vec<u8>, key: &SecretKey) -> Result<Vec<u8>, Error> {
    let mut signature = Vec::new();
    key.sign(&[label, &bytes].concat(), &mut signature)?;
    Ok([bytes, signature].concat())
}
