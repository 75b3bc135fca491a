//! Keeps an output from overwriting an input, another output, a key or a group's records.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use zeroize::Zeroizing;

use super::{behind_links, directory_of, is_standard, standard_input, standard_output};

const REGISTRY: &str = "redb\x1a\n";

/// Refuses outputs that are an input or each other, under any name. `-` is standard input among
/// the inputs and standard output among the outputs.
pub fn ensure_distinct<'a>(
    inputs: impl IntoIterator<Item = &'a Path>,
    outputs: impl IntoIterator<Item = &'a Path>,
) -> Result<()> {
    let read: Vec<_> =
        inputs.into_iter().filter_map(|path| identity(path, standard_input)).collect();
    let mut written = Vec::new();
    for path in outputs {
        let name = super::output_name(path);
        let found = identity(path, standard_output);
        let Some(identity) = found.or(is_standard(path).then_some(Identity::Standard)) else {
            continue;
        };
        if read.contains(&identity) {
            bail!("{name} is also an input and would be overwritten; name another output");
        }
        if written.contains(&identity) {
            bail!("{name} is named for two outputs; give each its own");
        }
        if let Some(what) = Start::of(path).why_protected() {
            bail!("{name} {what} and would be overwritten; name another output");
        }
        written.push(identity);
    }
    Ok(())
}

pub fn is_same_input(one: &Path, other: &Path) -> bool {
    let found = |path| identity(path, standard_input);
    one == other || found(one).is_some_and(|one| Some(one) == found(other))
}

pub fn is_registry(path: &Path) -> bool {
    start_holds(path, &[REGISTRY])
}

pub fn is_log_of_openings(path: &Path) -> bool {
    Start::of(path).is_log_of_openings()
}

/// Whether a regular file has one of `labels` near its start. Some keys are too large to search whole.
pub fn start_holds(path: &Path, labels: &[&str]) -> bool {
    Start::of(path).holds(labels)
}

/// The first bytes of a file. They are empty unless the file is a regular one, and can be read.
struct Start(Zeroizing<Vec<u8>>);

impl Start {
    fn of(path: &Path) -> Self {
        let mut start = Zeroizing::new(Vec::with_capacity(1 << 16));
        if path.is_file() {
            let _ = File::open(path).and_then(|file| file.take(1 << 16).read_to_end(&mut start));
        }
        Self(crate::text::to_utf8(&start).unwrap_or(start))
    }

    fn holds(&self, labels: &[&str]) -> bool {
        labels.iter().any(|label| memchr::memmem::find(&self.0, label.as_bytes()).is_some())
    }

    fn is_log_of_openings(&self) -> bool {
        self.holds(&["\",\"trustees\":["]) && self.holds(&["\"packet\":\""])
    }

    /// Why no output may replace the file.
    fn why_protected(&self) -> Option<&'static str> {
        let secret_keys = [
            "PRIVATE KEY-----",
            "BEGIN SIGCAST FORWARD KEY",
            "BEGIN SIGCAST COMMAND KEY",
            "GROUP ISSUER KEY-----",
            "GROUP MEMBER KEY-----",
            "GROUP TRUSTEE KEY-----",
        ];
        if self.holds(&secret_keys) {
            Some("holds a secret key")
        } else if self.is_log_of_openings() || self.holds(&[REGISTRY, "BEGIN SIGCAST GROUP"]) {
            Some("is one of a group's own files")
        } else {
            self.holds(&["PUBLIC KEY-----"]).then_some("holds a public key")
        }
    }
}

#[derive(PartialEq)]
enum Identity {
    Existing { device: u64, inode: u64 },
    New(PathBuf),
    Standard,
}

/// `None` for pipes, terminals and devices, which hold nothing to overwrite.
fn identity(path: &Path, standard: fn() -> io::Result<File>) -> Option<Identity> {
    let metadata =
        if is_standard(path) { standard().and_then(|f| f.metadata()) } else { fs::metadata(path) };
    match metadata {
        Ok(found) => {
            found.is_file().then(|| Identity::Existing { device: found.dev(), inode: found.ino() })
        }
        Err(_) => {
            let path = behind_links(path);
            Some(Identity::New(fs::canonicalize(directory_of(&path)).ok()?.join(path.file_name()?)))
        }
    }
}
