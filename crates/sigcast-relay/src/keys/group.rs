//! A group's key files.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use sigcast::Error;
use sigcast::group::{Group, Member};
use sigcast_io::files;

use crate::keys;

/// An update for a million members.
pub const MAX_FILE: usize = 128 << 20;
const LOOKED_AT_EVERY: Duration = Duration::from_millis(200);

pub fn read<T>(path: &Path, parse: impl FnOnce(&[u8]) -> Result<T, Error>) -> Result<T> {
    parse(&files::read_up_to(path, MAX_FILE)?).with_context(|| path.display().to_string())
}

/// A group's directory stands for the `group.pub` in it.
pub fn read_group(path: &Path) -> Result<Group> {
    read(&file_of(path), Group::parse)
}

pub fn read_groups(paths: &[PathBuf]) -> Result<Vec<Group>> {
    paths.iter().map(|path| read_group(path)).collect()
}

/// Reads the key of a member that has joined, and so can sign.
pub fn read_member(path: &Path) -> Result<Member> {
    let member = read(path, Member::parse)?;
    let remedy = "`sigcast group join finish` takes it";
    ensure!(member.has_joined(), "{} awaits the issuer's reply; {remedy}", path.display());
    keys::warn_if_public(path);
    Ok(member)
}

pub fn store_member(path: &Path, member: &Member) -> Result<()> {
    files::replace_with_mode(path, member.to_pem()?.expose().as_bytes(), 0o600)
}

pub fn describe(group: &Group) -> String {
    format!("group {}, epoch {}", group.id(), group.epoch())
}

fn file_of(group: &Path) -> PathBuf {
    if group.is_dir() { group.join("group.pub") } else { group.into() }
}

/// Key files that `group update` may replace under a running program.
#[derive(Clone)]
pub struct Watched {
    paths: Vec<PathBuf>,
    versions: Vec<Option<(u64, i64, i64)>>,
    looked_at: Instant,
}

impl Watched {
    /// Make this before the files are read, so that no change is missed.
    pub fn new(paths: &[PathBuf]) -> Self {
        let paths = Vec::from_iter(paths.iter().map(|path| file_of(path)));
        Self { versions: versions(&paths), paths, looked_at: Instant::now() }
    }

    pub fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    pub fn has_changed(&mut self) -> bool {
        if self.looked_at.elapsed() < LOOKED_AT_EVERY {
            return false;
        }
        self.looked_at = Instant::now();
        std::mem::replace(&mut self.versions, versions(&self.paths)) != self.versions
    }
}

fn versions(paths: &[PathBuf]) -> Vec<Option<(u64, i64, i64)>> {
    let regular = paths.iter().map(|path| path.metadata().ok().filter(|found| found.is_file()));
    regular
        .map(|found| found.map(|found| (found.ino(), found.ctime(), found.ctime_nsec())))
        .collect()
}
