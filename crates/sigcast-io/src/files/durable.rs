//! Writes files so that after a crash at any instant each has its whole content, or is as it was.
//!
//! The content reaches the disk before the file gets its name, and the name before the caller hears
//! of success. Files that are saved together share both waits.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};

use super::{Draft, directory_of};

/// A file that is written, but has no name yet. It holds a descriptor until it is saved or dropped.
pub struct Unsaved {
    draft: Draft,
    path: PathBuf,
    replaces: bool,
}

/// Replaces a file so that after a crash at any instant it holds the old content or the new.
pub fn replace_durably(path: &Path, content: &[u8]) -> Result<()> {
    replace_with_mode(path, content, 0o666)
}

/// Like [`replace_durably`], with a `mode` for the draft, which matters for a secret.
pub fn replace_with_mode(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    save_all(vec![Unsaved::new(path, content, mode).map(Unsaved::replacing)]).into_iter().collect()
}

/// Creates a file whole and durably, and fails if the name is taken.
pub fn create_durably(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    save_all(vec![Unsaved::new(path, content, mode)]).into_iter().collect()
}

/// Makes a new file's name outlast a power cut.
pub fn sync_directory_of(path: &Path) -> io::Result<()> {
    File::open(directory_of(path))?.sync_all()
}

/// Saves each file that could be written, and returns each outcome in order.
pub fn save_all(files: Vec<Result<Unsaved>>) -> Vec<Result<()>> {
    if files.len() > 1 {
        files.iter().flatten().for_each(|file| crate::os::start_writing_out(&file.draft.file));
    }
    let synced = Vec::from_iter(files.into_iter().map(|file| file?.sync()));
    let named = Vec::from_iter(synced.into_iter().map(|file| file?.publish()));
    let mut directories = std::collections::HashMap::new();
    let sync_name = |target: Result<PathBuf>| {
        let target = target?;
        let synced = directories.entry(directory_of(&target).to_owned());
        let synced = synced.or_insert_with(|| sync_directory_of(&target)).as_ref();
        synced.copied().map_err(|cause| anyhow!("{cause}")).with_context(|| cannot_write(&target))
    };
    named.into_iter().map(sync_name).collect()
}

impl Unsaved {
    /// Saving it fails if the name is taken. `mode` applies less the umask.
    pub fn new(path: &Path, content: &[u8], mode: u32) -> Result<Self> {
        let mut draft = Draft::new(path, mode)?;
        draft.file.write_all(content).with_context(|| cannot_write(path))?;
        Ok(Self { draft, path: path.into(), replaces: false })
    }

    /// Lets the file take the place of another.
    pub fn replacing(self) -> Self {
        Self { replaces: true, ..self }
    }

    fn sync(self) -> Result<Self> {
        self.draft.file.sync_all().with_context(|| cannot_write(&self.path))?;
        Ok(self)
    }

    /// Returns the name that the file now has.
    fn publish(self) -> Result<PathBuf> {
        let Self { draft, path, replaces } = self;
        if replaces {
            let target = draft.target.clone();
            return draft.publish().map(|()| target);
        }
        draft.publish_as_new(&path).with_context(|| cannot_write(&path))?;
        Ok(path)
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
