//! Whom a verifier trusts. Keys, a configuration's tables, a trust file, a signed list and files of
//! revocations all become one [`List`].

mod follower;
pub mod revocation;
pub mod tables;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use sigcast::key::PublicKey;
use sigcast::trust::{Keys, List, Revocation, Trust};
use sigcast_io::{clock, console, units};

use crate::keys;
use crate::report::ListReport;
use follower::Follower;
pub use follower::{describe, is_url};
use tables::KeyTable;

/// What the user has named.
#[derive(Default)]
pub struct Sources<'a> {
    /// Keys that may sign anything.
    pub keys: &'a [PathBuf],
    /// Whether `keys` are those of commands.
    pub are_for_commands: bool,
    /// A configuration's own keys, and its directory.
    pub tables: Option<(&'a [KeyTable], &'a Path)>,
    /// A trust file, or with `root` the file or URL of a signed list.
    pub list: Option<&'a Path>,
    pub root: Option<&'a Path>,
    pub revocations: &'a [PathBuf],
}

#[derive(Clone, Default)]
pub struct Trusted {
    list: List,
    /// From files of revocations. They hold under each later list too.
    revoked_here: Vec<Revocation>,
    follower: Option<Arc<Follower>>,
    /// All that was read, which no output may overwrite.
    pub files: Vec<PathBuf>,
    /// A key without `streams` among several in an unsigned file. Such a file serves one stream only.
    pub lacks_streams: Option<PathBuf>,
}

impl Sources<'_> {
    pub fn read(&self) -> Result<Trusted> {
        let mut trusted = Trusted::default();
        match (self.list, self.root) {
            (Some(list), Some(root)) => {
                let follower = Follower::of(list, keys::read_public(root)?)?;
                trusted.files.extend([root].into_iter().chain(follower.path()).map(Into::into));
                (trusted.list, trusted.follower) = (follower.list(), Some(follower));
            }
            (Some(file), None) => tables::read_file(file, &mut trusted)?,
            (None, root) => ensure!(root.is_none(), "a root key needs a signed list to trust"),
        }
        if let Some((tables, directory)) = self.tables {
            tables::add_keys(tables, directory, &mut trusted)?;
        }
        self.add_keys(&mut trusted)?;
        revocation::read_all(self.revocations, &mut trusted)?;
        Ok(trusted)
    }

    fn add_keys(&self, Trusted { list, files, .. }: &mut Trusted) -> Result<()> {
        let of_commands = list.command_entries().iter().map(|trust| trust.key().id());
        let limited =
            Vec::from_iter(list.entries().iter().map(|it| it.key().id()).chain(of_commands));
        for path in self.keys {
            let id = if self.are_for_commands {
                let key = keys::command::read_public(path)?;
                list.add_command_key(key.clone());
                key.id()
            } else {
                let key = keys::read_public(path)?;
                list.add(key.clone());
                key.id()
            };
            ensure!(
                !limited.contains(&id),
                "--key {} would lift the limits that --trust puts on it; leave one out",
                path.display()
            );
            files.push(path.clone());
        }
        Ok(())
    }
}

impl Trusted {
    pub fn list(&self) -> &List {
        &self.list
    }

    /// The keys for something stored. They count under a list that has ended too, which is then said.
    pub fn for_stored(&self) -> Result<Keys> {
        let keys = Keys::from(&self.list);
        ensure!(
            !keys.is_empty() || keys.edition().is_some(),
            "a verifier needs at least one key from `sigcast keygen`, and --trust has none"
        );
        self.start(false).map(|()| keys)
    }

    /// The keys for something that happens now, and only once.
    pub fn for_the_present(&self) -> Result<Keys> {
        self.follower.as_ref().map_or(Ok(()), |follower| follower.take_charge())?;
        let mut latest = self.clone();
        latest.take_news();
        latest.for_stored()
    }

    /// Says which list is in force. For a live verifier, later lists are looked for from now on.
    pub(crate) fn start(&self, is_live: bool) -> Result<()> {
        match &self.follower {
            Some(follower) if is_live => follower.poll(),
            _ => {
                if let Some(date) = self.ended_at() {
                    console::notice(format!(
                        "the trust list ended at {date}; what is stored still verifies under it, but it may lack later revocations"
                    ));
                }
                Ok(())
            }
        }
    }

    /// The end of the signed list, if that is past.
    pub fn ended_at(&self) -> Option<String> {
        self.list.edition().filter(|it| it.ends < clock::now()).map(|it| units::date(it.ends))
    }

    /// Takes up a later list, and returns whether there was one.
    #[inline]
    pub(crate) fn take_news(&mut self) -> bool {
        let serial = self.list.edition().map(|edition| edition.serial);
        let Some(follower) = self.follower.as_ref().filter(|it| Some(it.serial()) != serial) else {
            return false;
        };
        self.list = follower.list();
        self.revoked_here.iter().for_each(|revocation| self.list.revoke(revocation.clone()));
        true
    }

    /// Has the list fetched early, and waits a little for that.
    pub(crate) fn hurry(&self) {
        self.follower.iter().for_each(|follower| follower.hurry());
    }

    /// Whether the list cannot be fetched, so that a key which it lacks may be new.
    pub(crate) fn is_in_doubt(&self) -> bool {
        self.follower.as_ref().is_some_and(|follower| follower.is_in_doubt())
    }

    pub(crate) fn report(&self) -> Option<ListReport> {
        let (edition, follower) = self.list.edition().zip(self.follower.as_ref())?;
        Some(ListReport {
            serial: edition.serial,
            ends: edition.ends,
            failures: follower.failures(),
        })
    }
}

impl From<PublicKey> for Trusted {
    fn from(key: PublicKey) -> Self {
        let mut trusted = Self::default();
        trusted.list.add(Trust::new(key));
        trusted
    }
}

/// Each key once.
pub fn distinct_keys(keys: &Keys) -> Vec<PublicKey> {
    let mut seen = std::collections::HashSet::new();
    keys.iter().map(Trust::key).filter(|key| seen.insert(key.id())).cloned().collect()
}

/// For a message about a key that is none of these.
pub fn name_keys(keys: &Keys) -> String {
    match &distinct_keys(keys)[..] {
        [] => "no key is trusted".into(),
        [only] => format!("the trusted key is {}", only.id()),
        few if few.len() <= 8 => {
            let ids = Vec::from_iter(few.iter().map(|key| key.id().to_string()));
            format!("the trusted keys are {}", ids.join(", "))
        }
        many => format!("that is none of the {} trusted keys", many.len()),
    }
}
