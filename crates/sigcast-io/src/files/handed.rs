//! Root's files that a unit's service may not read, such as a secret key beside its configuration.
//!
//! Before a start and a reload, root copies them into the unit's runtime directory. The service then
//! reads the copy wherever it is refused the file itself.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use super::runtime_directory;

const EXTENSION: &str = "handed";
/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// Opens a file, or its copy if that is of the file as it is now.
pub(super) fn open(path: &Path) -> io::Result<File> {
    let (refusal, directory) = match (File::open(path), runtime_directory()) {
        (Err(error), Some(directory)) if error.kind() == ErrorKind::PermissionDenied => {
            (error, directory)
        }
        (opened, _) => return opened,
    };
    let is_current = |copy: &File| {
        let changed_at = |file: io::Result<fs::Metadata>| file.and_then(|it| it.modified()).ok();
        changed_at(path.metadata()).is_none_or(|time| Some(time) == changed_at(copy.metadata()))
    };
    File::open(copy_in(&directory, path)?).ok().filter(is_current).ok_or_else(|| {
        io::Error::other(format!(
            "{refusal}; `systemctl reload` hands a file to the service, if only root can write its \
             directories and the file that names it"
        ))
    })
}

/// Whether only root can have put this file there. A service must not choose what root reads for it.
pub fn is_placed_by_root(path: &Path) -> bool {
    path.is_file() && directories_hold(path, only_root_writes)
}

/// Whether root has also chosen what the file says.
pub fn is_written_by_root(path: &Path) -> bool {
    is_placed_by_root(path) && path.metadata().is_ok_and(|file| only_root_writes(&file))
}

pub fn is_public(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.mode() & 0o004 != 0)
        && directories_hold(path, |directory| directory.mode() & 0o001 != 0)
}

/// An access list that lets anyone else write shows in the group's bits.
fn only_root_writes(file: &fs::Metadata) -> bool {
    file.uid() == 0 && file.mode() & 0o022 == 0
}

/// For each directory in which a name is looked up on the way to `path`, through every link.
fn directories_hold(path: &Path, holds: impl Fn(&fs::Metadata) -> bool) -> bool {
    let Ok(whole) = std::path::absolute(path) else { return false };
    let (mut ways, mut links) = (vec![whole], 0);
    while let Some(way) = ways.pop() {
        // A slash at the end would hide that the last name is a link.
        let way = PathBuf::from_iter(way.components());
        for (step, directory) in way.ancestors().zip(way.ancestors().skip(1)) {
            if links > MAX_LINKS || !directory.metadata().is_ok_and(|found| holds(&found)) {
                return false;
            }
            if let Ok(target) = step.read_link() {
                ways.push(directory.join(target));
                links += 1;
            }
        }
    }
    true
}

/// Replaces the copies in a unit's runtime directory. The service can write there, so no link is followed.
pub fn hand_over(paths: &[PathBuf]) -> Result<()> {
    let directory =
        runtime_directory().context("RUNTIME_DIRECTORY is not set; this is for a unit")?;
    let owner = directory.metadata()?;
    for old in fs::read_dir(&directory)?.flatten().map(|entry| entry.path()) {
        if old.extension().is_some_and(|extension| extension == EXTENSION) {
            fs::remove_file(&old).with_context(|| format!("cannot remove {}", old.display()))?;
        }
    }
    for path in paths {
        // The time is read first, so that a copy never claims to be newer than it is.
        let (changed_at, content) = (path.metadata()?.modified()?, super::read_small(path)?);
        let write = || {
            let name = copy_in(&directory, path)?;
            let mut copy = File::options().write(true).create_new(true).mode(0o400).open(name)?;
            copy.write_all(&content)?;
            copy.set_modified(changed_at)?;
            fchown(&copy, Some(owner.uid()), Some(owner.gid()))
        };
        write().with_context(|| format!("cannot hand {} to the service", path.display()))?;
    }
    Ok(())
}

fn copy_in(directory: &Path, path: &Path) -> io::Result<PathBuf> {
    let digest = Sha256::digest(std::path::absolute(path)?.as_os_str().as_encoded_bytes());
    Ok(directory.join(hex::encode(&digest[..16])).with_extension(EXTENSION))
}
