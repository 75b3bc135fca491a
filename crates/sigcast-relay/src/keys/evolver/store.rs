//! A forward-secure key's file: one signer at a time, and one copy at all times.

use std::fs::{self, File, Metadata};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sigcast::key::ForwardKey;
use sigcast_io::files;

pub(super) struct Store {
    path: PathBuf,
    /// The draft's name is fixed, so that what a crash leaves of it is found and erased.
    draft: PathBuf,
    /// The file as it was last read or written.
    known: Metadata,
    _lock: File,
}

impl Store {
    pub(super) fn open(path: &Path) -> Result<(Self, ForwardKey)> {
        let name = path.display();
        let path = path.canonicalize().with_context(|| format!("cannot find {name}"))?;
        ensure!(
            path.is_file(),
            "{name} is no regular file, and a forward-secure key must be rewritten as it evolves"
        );
        let lock = files::lock_beside(&path, "signer")?;
        let (known, draft) = (path.metadata()?, files::with_suffix(&path, ".new"));
        ensure!(
            known.nlink() == 1,
            "{name} has other hard links, which would keep old periods' keys; remove them"
        );
        let key =
            ForwardKey::parse(&files::read_small(&path)?).with_context(|| name.to_string())?;
        let key = key.with_context(|| format!("{name} is no forward-secure key"))?;
        match fs::remove_file(&draft) {
            Err(cause) if cause.kind() != ErrorKind::NotFound => {
                Err(cause).with_context(|| format!("cannot remove {}", draft.display()))
            }
            _ => Ok((Self { path, draft, known, _lock: lock }, key)),
        }
    }

    pub(super) fn name(&self) -> String {
        self.path.display().to_string()
    }

    pub(super) fn replace(&mut self, key: &ForwardKey) -> Result<()> {
        let identity =
            |file: &Metadata| (file.dev(), file.ino(), file.len(), file.mtime(), file.mtime_nsec());
        let write = || {
            let mut draft =
                File::options().write(true).create_new(true).mode(0o600).open(&self.draft)?;
            draft.write_all(key.to_pem()?.expose().as_bytes())?;
            draft.sync_all()?;
            // This comes last, so that hardly any time is left for a change to be overwritten.
            let is_ours =
                self.path.metadata().is_ok_and(|found| identity(&found) == identity(&self.known));
            ensure!(
                is_ours,
                "it was changed, moved or deleted under the signer, and is left as it is"
            );
            fs::rename(&self.draft, &self.path)?;
            files::sync_directory_of(&self.path)?;
            anyhow::Ok(draft.metadata()?)
        };
        let written = write().inspect_err(|_| drop(fs::remove_file(&self.draft)));
        self.known = written.with_context(|| format!("cannot write {}", self.name()))?;
        Ok(())
    }
}
