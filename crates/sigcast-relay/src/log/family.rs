//! A log's files under their present names: the live one, and those that rotation has made of it.

use std::cell::OnceCell;
use std::fs::{File, Metadata};
use std::io::{self, BufReader, ErrorKind, Read};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use nix::fcntl::OFlag;
use nix::unistd::geteuid;
use sigcast::log::LogFile;
use sigcast_io::files::{directory_of, is_same_file};
use sigcast_io::{Compression, console};

use super::store::{Segments, changed, directory_for, modified};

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
    /// What was wrong with the compressed stream, once it has been read that far.
    pub(super) damage: Rc<OnceCell<String>>,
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
    damage: Rc<OnceCell<String>>,
}

/// Whether `name` is that of `log` with a number or a date, and perhaps a compression's ending.
pub(super) fn is_rotation_of(name: &[u8], log: &[u8]) -> bool {
    match without_compression(name).strip_prefix(log) {
        Some([b'.' | b'-' | b'_', first, rest @ ..]) => {
            first.is_ascii_digit() && rest.iter().all(|byte| b"0123456789.-_:TZ".contains(byte))
        }
        _ => false,
    }
}

fn without_compression(name: &[u8]) -> &[u8] {
    COMPRESSED.iter().find_map(|ending| name.strip_suffix(ending.as_bytes())).unwrap_or(name)
}

/// What follows the log's stem in `name`, with each number as a zero: `.0.log` for `app.12.log.gz`.
fn pattern(name: &[u8], log: &Path) -> Option<Vec<u8>> {
    let rest = without_compression(name).strip_prefix(log.file_stem()?.as_encoded_bytes())?;
    let mut pattern =
        Vec::from_iter(rest.iter().map(|&it| if it.is_ascii_digit() { b'0' } else { it }));
    pattern.dedup_by(|one, next| [*one, *next] == *b"00");
    Some(pattern)
}

/// Follows a link only to its own maker's file, unless that maker is root or this user. Otherwise
/// whoever can write a log's directory could have a signer list the digests of any file's lines.
fn open_guardedly(path: &Path) -> io::Result<File> {
    // Opening a pipe must not wait for its writer.
    let open = |flags: OFlag| {
        File::options().read(true).custom_flags((flags | OFlag::O_NONBLOCK).bits()).open(path)
    };
    let link = path.symlink_metadata()?;
    if !link.is_symlink() {
        return open(OFlag::O_NOFOLLOW);
    }
    let is_allowed = |target: Metadata| {
        target.is_file() && [0, geteuid().as_raw(), target.uid()].contains(&link.uid())
    };
    let file = is_allowed(path.metadata()?).then(|| open(OFlag::empty())).transpose()?;
    let file = file.filter(|file| file.metadata().is_ok_and(is_allowed));
    file.ok_or_else(|| io::Error::other("it is another user's link, or leads to no regular file"))
}

pub(super) fn name_of(path: &Path) -> &[u8] {
    path.file_name().unwrap_or_default().as_encoded_bytes()
}

impl Member {
    /// Gives `None` if there is no such file.
    pub(super) fn open(path: &Path, is_live: bool) -> Result<Option<Self>> {
        let open = || {
            let file = match open_guardedly(path) {
                Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
                opened => Rc::new(opened?),
            };
            let (path, found, damage) = (path.to_owned(), file.metadata()?, Rc::default());
            ensure!(found.is_file(), "it is no regular file");
            let is_named_so = without_compression(name_of(&path)) != name_of(&path);
            let mut member = Self { path, file, found, is_compressed: false, is_live, damage };
            // A live log is any bytes, even if it begins like an archive.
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
        let bytes = Bytes { file: self.file.clone(), offset: 0 };
        if !self.is_compressed {
            return Ok(Box::new(bytes));
        }
        let text = sigcast_io::decompressed(BufReader::with_capacity(64 << 10, bytes));
        let text = Some(text.map_err(io::Error::other)?);
        Ok(Box::new(Lenient { text, damage: self.damage.clone() }))
    }

    pub(super) fn as_log_file(&self) -> LogFile<'_> {
        let file = LogFile::new(|| self.text());
        let file = file.modified(modified(&self.found));
        if self.is_live { file } else { file.rotated() }
    }

    /// Up to `len` bytes from the file's start, as they are stored.
    pub(super) fn start(&self, len: usize) -> io::Result<Vec<u8>> {
        let mut start = Vec::new();
        Bytes { file: self.file.clone(), offset: 0 }.take(len as u64).read_to_end(&mut start)?;
        Ok(start)
    }

    /// Whether `copytruncate` may be copying `live` to this file right now. A short file is copied at
    /// once, and may well begin like the one after it.
    fn is_copy_of(&self, live: &Self) -> io::Result<bool> {
        let born = |file: &Self| file.found.created().ok();
        let is_younger = born(self).zip(born(live)).is_none_or(|(own, its)| own >= its);
        Ok(is_younger
            && (COMPARED as u64..=live.found.len()).contains(&self.found.len())
            && live.start(COMPARED)?.starts_with(&self.start(COMPARED)?))
    }
}

impl Family {
    /// Opens all files as they stood at one instant, or gives `None` if a rotation was under way. Files
    /// that differ from `example`, a known file of the log, only in their numbers belong to it too.
    pub(super) fn of(log: &Path, example: Option<&Path>) -> Result<Option<Self>> {
        let list = || list(log, example);
        let listed = list().with_context(|| format!("cannot list beside {}", log.display()))?;
        let (live, mut rotated) = (Member::open(log, true)?, Vec::new());
        for (path, _) in listed.iter().filter(|(path, _)| path != log) {
            // A compressor keeps its input until it has finished.
            let is_unfinished = without_compression(name_of(path)) != name_of(path)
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
        Ok((list()? == listed).then_some(Self { live, rotated }))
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
    near.sort_by_key(|(found, _)| std::cmp::Reverse(changed(found)));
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

/// The log's rotated files one directory down, where logrotate's `olddir` puts them. A directory that
/// has a live file of the log's name is another log's, or a copy.
fn in_old_directory(log: &Path) -> Vec<PathBuf> {
    let own = log.file_name().unwrap_or_default();
    let directories = beside(log).take(MOST_LISTED).filter(|path| path.is_dir());
    let lives = directories.map(|directory| directory.join(own));
    let rotated_beside = |live: PathBuf| {
        let listed = beside(&live).take(MOST_LISTED);
        Vec::from_iter(listed.filter(|path| is_rotation_of(name_of(path), name_of(log))))
    };
    let unowned = lives.filter(|live| !live.exists() && !directory_for(live).exists());
    let mut found = unowned.map(rotated_beside).filter(|files| !files.is_empty());
    found.next().filter(|_| found.next().is_none()).unwrap_or_default()
}

/// The log's names, each with its inode.
fn list(log: &Path, example: Option<&Path>) -> io::Result<Vec<(PathBuf, u64)>> {
    directory_of(log).read_dir()?;
    let is_own = |name: &[u8]| name == name_of(log) || is_rotation_of(name, name_of(log));
    let mut paths = Vec::from_iter(beside(log).filter(|path| is_own(name_of(path))));
    if paths.iter().all(|path| path == log) {
        paths.extend(in_old_directory(log));
    }
    if let Some(example) = example
        && let Some(wanted) = pattern(name_of(example), log).filter(|it| it.contains(&b'0'))
    {
        paths.extend(
            beside(example).filter(|path| pattern(name_of(path), log).as_ref() == Some(&wanted)),
        );
    }
    paths.sort();
    paths.dedup();
    let inode = |path: &Path| path.metadata().ok().filter(Metadata::is_file).map(|it| it.ino());
    Ok(paths.into_iter().filter_map(|path| inode(&path).map(|inode| (path, inode))).collect())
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
                self.damage.get_or_init(|| cause.to_string());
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
