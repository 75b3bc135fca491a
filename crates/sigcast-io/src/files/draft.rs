//! A file that gets its name only when it is finished.
//!
//! On Linux the file has no name until then, so a kill leaves nothing. Elsewhere, and on a file system that
//! cannot do that, it has a temporary name that shows in a listing.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::fcntl::{AT_FDCWD, AtFlags};
use tempfile::TempPath;

use super::{directory_of, unused_name};

/// A draft that is dropped without being given a name leaves nothing behind.
pub struct Draft {
    pub(crate) file: File,
    temporary: Option<TempPath>,
    pub(crate) target: PathBuf,
}

impl Draft {
    /// `mode` applies to a new file, less the umask; a replaced file keeps its own.
    pub fn new(path: &Path, mode: u32) -> Result<Self> {
        let create = || {
            // Through a symbolic link to its file, as a plain write would go.
            let target = super::behind_links(path);
            ensure!(!target.is_dir(), "it is a directory");
            ensure!(directory_of(&target).is_dir(), "its directory does not exist");
            if let Some(file) = unnamed_in(directory_of(&target), mode) {
                return Ok(Self { file, temporary: None, target });
            }
            let named = temporary_names()
                .permissions(Permissions::from_mode(mode))
                .tempfile_in(directory_of(&target))
                .map_err(|error| io::Error::from(error.kind()))?;
            let (file, temporary) = named.into_parts();
            Ok(Self { file, temporary: Some(temporary), target })
        };
        create().with_context(|| format!("cannot write {}", path.display()))
    }

    /// Gives the file its name, in place of any other.
    pub fn publish(mut self) -> Result<()> {
        let mut publish = || {
            if let Ok(replaced) = fs::metadata(&self.target) {
                // Only root can, and only root needs to: a service's key must stay that service's.
                let (user, group) = (Some(replaced.uid()), Some(replaced.gid()));
                let _ = std::os::unix::fs::fchown(&self.file, user, group);
                self.file.set_permissions(replaced.permissions())?;
            } else if self.temporary.is_none() && self.link(&self.target).is_ok() {
                return Ok(());
            }
            // A link cannot replace a file, so for an instant the draft needs a name of its own.
            let temporary = match self.temporary.take() {
                Some(temporary) => temporary,
                None => temporary_names()
                    .make_in(directory_of(&self.target), |path| self.link(path))?
                    .into_temp_path(),
            };
            temporary.persist(&self.target).map_err(|failure| failure.error)
        };
        publish().with_context(|| format!("cannot write {}", self.target.display()))
    }

    /// Gives the file this name, and fails if that is taken.
    pub(crate) fn publish_as_new(mut self, path: &Path) -> io::Result<()> {
        match self.temporary.take() {
            Some(temporary) => temporary.persist_noclobber(path).map_err(|failure| failure.error),
            None => self.link(path),
        }
    }

    /// Keeps an unfinished file under a name that says so, and returns that name.
    pub(crate) fn keep_as_partial(self) -> Result<PathBuf> {
        let path = unused_name(&self.target, ".partial");
        self.publish_as_new(&path)?;
        Ok(path)
    }

    fn link(&self, path: &Path) -> io::Result<()> {
        let follow = AtFlags::AT_SYMLINK_FOLLOW;
        Ok(nix::unistd::linkat(AT_FDCWD, &handle_of(&self.file), AT_FDCWD, path, follow)?)
    }
}

fn temporary_names() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix("sigcast-").suffix(".partial");
    builder
}

#[cfg(target_os = "linux")]
fn unnamed_in(directory: &Path, mode: u32) -> Option<File> {
    let file = File::options().write(true).mode(mode).custom_flags(libc::O_TMPFILE).open(directory);
    file.ok().filter(|file| handle_of(file).exists())
}

#[cfg(not(target_os = "linux"))]
fn unnamed_in(_: &Path, _: u32) -> Option<File> {
    None
}

/// The only path by which an unnamed file can be linked without privileges.
fn handle_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
