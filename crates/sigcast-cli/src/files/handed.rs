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
            "{refusal}; `systemctl reload` hands a file of root's to the service"
        ))
    })
}

/// Whether only root can have put this file there. A service must not choose what root reads for it.
pub fn is_roots(path: &Path) -> bool {
    path.is_file() && holds_on_the_way(path, |step| step.uid() == 0)
}

pub fn is_public(path: &Path) -> bool {
    holds_on_the_way(path, |step| step.mode() & if step.is_dir() { 0o001 } else { 0o004 } != 0)
}

/// For a file and each directory above it, both as it is named and where that leads.
fn holds_on_the_way(path: &Path, holds: impl Fn(&fs::Metadata) -> bool) -> bool {
    [std::path::absolute(path), path.canonicalize()].iter().all(|whole| {
        let holds_of = |step: &Path| step.symlink_metadata().is_ok_and(|step| holds(&step));
        whole.as_ref().is_ok_and(|whole| whole.ancestors().all(holds_of))
    })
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
            let mut copy = File::options()
                .write(true)
                .create_new(true)
                .mode(0o400)
                .open(copy_in(&directory, path)?)?;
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
