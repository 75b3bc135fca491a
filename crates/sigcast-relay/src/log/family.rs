//! A log's files under their present names: the live one, and those that rotation has made of it.

use std::fs::{File, Metadata};
use std::io::{self, BufReader, ErrorKind, Read};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use nix::fcntl::OFlag;
use sigcast::Timestamp;
use sigcast::log::LogFile;
use sigcast_io::{Compression, console};

use super::store::{Segments, directory_for};

const COMPRESSED: [&str; 5] = [".gz", ".zst", ".lz4", ".xz", ".bz2"];
/// A file whose start is the live file's for so many bytes is taken for a copy of it.
const COMPARED: usize = 64 << 10;
/// A file that was moved is sought among so many names, of which the latest so many are read.
const MOST_LISTED: usize = 10_000;
const MOST_READ: usize = 100;

/// An open file, which stays the same whatever becomes of its name.
#[derive(Clone)]
pub(super) struct Member {
    pub(super) path: PathBuf,
    pub(super) file: Rc<File>,
    pub(super) found: Metadata,
    pub(super) is_compressed: bool,
    pub(super) is_live: bool,
}

pub(super) struct Family {
    pub(super) live: Option<Member>,
    /// The oldest first. None is empty.
    pub(super) rotated: Vec<Member>,
}

struct Bytes {
    file: Rc<File>,
    offset: u64,
}

/// Ends where a compressed file is damaged, so that the lines before that still count.
struct Lenient {
    text: Option<Box<dyn Read>>,
    path: PathBuf,
    /// The file is read twice, and its damage is told once.
    has_told: Rc<std::cell::Cell<bool>>,
}

/// Whether `name` is that of `log` with a number or a date, and perhaps a compression's ending.
pub(super) fn is_rotation_of(name: &[u8], log: &[u8]) -> bool {
    let plain = COMPRESSED.iter().find_map(|ending| name.strip_suffix(ending.as_bytes()));
    match plain.unwrap_or(name).strip_prefix(log) {
        Some([b'.' | b'-' | b'_', first, rest @ ..]) => {
            first.is_ascii_digit() && rest.iter().all(|byte| b"0123456789.-_:TZ".contains(byte))
        }
        _ => false,
    }
}

pub(super) fn name_of(path: &Path) -> &[u8] {
    path.file_name().unwrap_or_default().as_encoded_bytes()
}

pub(super) fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub(super) fn is_same_file(one: &Metadata, other: &Metadata) -> bool {
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}

pub(super) fn modified(file: &Metadata) -> Timestamp {
    file.modified().map(Timestamp::from).unwrap_or_default()
}

impl Member {
    /// Gives `None` if there is no such file.
    pub(super) fn open(path: &Path, is_live: bool) -> Result<Option<Self>> {
        let open = || {
            // Opening a pipe must not wait for its writer.
            let flags = OFlag::O_NONBLOCK.bits();
            let file = match File::options().read(true).custom_flags(flags).open(path) {
                Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
                opened => Rc::new(opened?),
            };
            let found = file.metadata()?;
            ensure!(found.is_file(), "it is no regular file");
            let mut member = Self { path: path.into(), file, found, is_compressed: false, is_live };
            // A live log is any bytes, even if it begins like an archive.
            let is_named_so = COMPRESSED.iter().any(|it| name_of(path).ends_with(it.as_bytes()));
            member.is_compressed = !is_live
                && match Compression::of(&member.start(16)?) {
                    Err(_) if !is_named_so => false,
                    form => form?.is_some(),
                };
            Ok(Some(member))
        };
        open().with_context(|| format!("cannot read {}", path.display()))
    }

    /// The file's text from its start.
    pub(super) fn text(&self) -> io::Result<Box<dyn Read>> {
        self.text_telling(Rc::default())
    }

    pub(super) fn as_log_file(&self) -> LogFile<'_> {
        let has_told = Rc::<std::cell::Cell<bool>>::default();
        let file = LogFile::new(move || self.text_telling(has_told.clone()));
        let file = file.modified(modified(&self.found));
        if self.is_live { file } else { file.rotated() }
    }

    /// Up to `len` bytes from the file's start, as they are stored.
    pub(super) fn start(&self, len: usize) -> io::Result<Vec<u8>> {
        let mut start = Vec::new();
        Bytes { file: self.file.clone(), offset: 0 }.take(len as u64).read_to_end(&mut start)?;
        Ok(start)
    }

    fn text_telling(&self, has_told: Rc<std::cell::Cell<bool>>) -> io::Result<Box<dyn Read>> {
        let bytes = Bytes { file: self.file.clone(), offset: 0 };
        if !self.is_compressed {
            return Ok(Box::new(bytes));
        }
        let text = sigcast_io::decompressed(BufReader::with_capacity(64 << 10, bytes));
        let text = Some(text.map_err(io::Error::other)?);
        Ok(Box::new(Lenient { text, path: self.path.clone(), has_told }))
    }

    /// Whether this is a copy of `live` that has not been followed by a truncation, or not yet.
    fn is_copy_of(&self, live: &Self) -> io::Result<bool> {
        let born = |file: &Self| file.found.created().ok();
        let is_younger = born(self).zip(born(live)).is_none_or(|(own, its)| own >= its);
        Ok(is_younger
            && self.found.len() <= live.found.len()
            && live.start(COMPARED)?.starts_with(&self.start(COMPARED)?))
    }
}

impl Family {
    /// Opens all files as they stood at one instant, or gives `None` if a rotation was under way.
    pub(super) fn of(log: &Path) -> Result<Option<Self>> {
        let listed = list(log).with_context(|| format!("cannot list beside {}", log.display()))?;
        let (live, mut rotated) = (Member::open(log, true)?, Vec::new());
        for (path, _) in listed.iter().filter(|(path, _)| name_of(path) != name_of(log)) {
            // A compressor keeps its input until it has finished.
            let is_unfinished = COMPRESSED.iter().any(|it| name_of(path).ends_with(it.as_bytes()))
                && path.with_extension("").exists();
            if is_unfinished || directory_for(path).exists() {
                continue;
            }
            match Member::open(path, false) {
                Ok(member) => rotated.extend(member.filter(|member| member.found.len() > 0)),
                Err(cause) => console::warning(format!("{cause:#}; it is left unsigned")),
            }
        }
        if let Some(live) = &live {
            rotated.retain(|it| !is_same_file(&it.found, &live.found));
            rotated.retain(|it| !it.is_copy_of(live).unwrap_or(false));
        }
        // Among files of one instant, the higher number is the older.
        rotated.reverse();
        rotated.sort_by_key(|member| modified(&member.found));
        Ok((list(log)? == listed).then_some(Self { live, rotated }))
    }

    pub(super) fn members(&self) -> impl Iterator<Item = &Member> {
        self.rotated.iter().chain(&self.live)
    }
}

pub(super) fn beside(file: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = directory_of(file).read_dir().into_iter().flatten().flatten();
    entries.map(|entry| file.with_file_name(entry.file_name()))
}

/// Seeks the log's `file` under any name, beside the log and one directory down, by its content.
pub(super) fn find_moved(log: &Path, signatures: &Segments, file: u64) -> Option<Member> {
    let within =
        |path: PathBuf| path.read_dir().into_iter().flatten().flatten().map(|it| it.path());
    let near = beside(log).chain(beside(log).flat_map(within)).take(MOST_LISTED);
    let near = near.filter(|path| path != log && !directory_for(path).exists());
    let mut near =
        Vec::from_iter(near.filter_map(|path| Some((path.symlink_metadata().ok()?, path))));
    near.retain(|(found, path)| found.is_file() && path.extension().is_none_or(|it| it != "sig"));
    // A rename sets a file's time of change.
    near.sort_by_key(|(found, _)| std::cmp::Reverse((found.ctime(), found.ctime_nsec())));
    let open = |(_, path): &(Metadata, PathBuf)| Member::open(path, false).ok()?;
    let members = Vec::from_iter(near.iter().take(MOST_READ).filter_map(open));
    let start = |member: &Member| {
        let mut start = Vec::new();
        let _ = member.text().and_then(|text| text.take(COMPARED as u64).read_to_end(&mut start));
        start
    };
    let starts = Vec::from_iter(members.iter().map(start));
    let files = Vec::from_iter(starts.iter().map(|start| LogFile::of_bytes(start).rotated()));
    let numbers = sigcast::log::identify(&mut signatures.beginnings(), &files).ok()?;
    members.get(numbers.iter().position(|&number| number == Some(file))?).cloned()
}

/// The log's names, each with its inode.
fn list(log: &Path) -> io::Result<Vec<(PathBuf, u64)>> {
    let mut listed = Vec::new();
    for entry in directory_of(log).read_dir()? {
        let (path, own) = (log.with_file_name(entry?.file_name()), name_of(log));
        if name_of(&path) == own || is_rotation_of(name_of(&path), own) {
            listed
                .extend(path.metadata().ok().filter(Metadata::is_file).map(|it| (path, it.ino())));
        }
    }
    listed.sort();
    Ok(listed)
}

impl Read for Bytes {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.offset).inspect(|&read| self.offset += read as u64)
    }
}

impl Read for Lenient {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.text.as_mut().map_or(Ok(0), |text| text.read(buffer)) {
            Err(cause)
                if matches!(cause.kind(), ErrorKind::InvalidData | ErrorKind::UnexpectedEof) =>
            {
                if !self.has_told.replace(true) {
                    console::warning(format!("{}: {cause}", self.path.display()));
                }
                self.text = None;
                Ok(0)
            }
            read => read,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_numbers_and_dates_make_a_rotation() {
        let is_rotation = |name: &str| is_rotation_of(name.as_bytes(), b"mail");
        let rotations = ["mail.1", "mail.12.gz", "mail-20270101", "mail.2027-01-01T10:00:00Z.zst"];
        let others =
            ["mail", "mail.err", "mail.err.1", "mail2", "mail.1.sigcast", "mail.gz", "mail."];
        assert!(rotations.into_iter().all(is_rotation) && !others.into_iter().any(is_rotation));
    }
}
