//! The directory `LOG.sigcast`, which has one numbered segment of signatures for each file of the log.

use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;
use nix::unistd::{UnlinkatFlags, geteuid, unlinkat};
use sigcast::Timestamp;
use sigcast::log::Head;
use sigcast_io::files;

pub(super) const SUFFIX: &str = ".sigcast";
const TRACE: &str = ".trace";
/// An earlier file is known by so many bytes of its signatures, and so many earlier files are known.
const BEGINNING: u64 = 256 << 10;
const BEGINNINGS: usize = 400;

/// A log's signatures as one stream, as long as they were when they were listed.
#[derive(Clone, Default)]
pub struct Segments {
    all: Vec<Segment>,
    position: u64,
}

#[derive(Clone)]
struct Segment {
    number: u64,
    path: PathBuf,
    len: u64,
}

/// Appends signatures. Its directory may lie where others can write, so it follows no link.
pub(super) struct Store {
    pub(super) path: PathBuf,
    /// Holds the lock.
    directory: File,
    segments: Segments,
    /// The last segment, and the number of the log's file that it is for.
    open: Option<(File, u64)>,
    is_synced: bool,
}

/// Which file was signed last. It tells that file from a later one that begins with the same lines.
pub(super) struct Trace {
    inode: u64,
    modified: Timestamp,
    left_at: Timestamp,
}

impl Trace {
    /// Whether a rotated file can be that one, or a copy that was made of it since.
    pub(super) fn may_be(&self, file: &Metadata) -> bool {
        modified(file) >= self.modified
            && (file.ino() == self.inode || changed(file) >= self.left_at)
    }
}

/// The signer cannot go on after this, as it can after a full disk.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Fatal(String);

pub fn directory_for(log: &Path) -> PathBuf {
    files::with_suffix(log, SUFFIX)
}

pub(super) fn modified(file: &Metadata) -> Timestamp {
    file.modified().map(Timestamp::from).unwrap_or_default()
}

/// When the file was last written, made or renamed.
pub(super) fn changed(file: &Metadata) -> Timestamp {
    let micros = file.ctime().saturating_mul(1_000_000).saturating_add(file.ctime_nsec() / 1000);
    Timestamp::from_micros(micros.try_into().unwrap_or(0))
}

impl Segments {
    pub fn list(directory: &Path) -> Result<Self> {
        let list = || {
            let mut all = Vec::new();
            for entry in directory.read_dir()? {
                let path = entry?.path();
                let name = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".sig"));
                let Some(number) = name.and_then(|name| name.parse().ok()) else { continue };
                let found = path.metadata()?;
                all.extend(found.is_file().then_some(Segment { number, path, len: found.len() }));
            }
            all.sort_by_key(|segment| segment.number);
            io::Result::Ok(Self { all, position: 0 })
        };
        list().with_context(|| format!("cannot read {}", directory.display()))
    }

    /// The segments from the last one that has a head, and that head.
    pub fn end(&self) -> io::Result<(Self, Option<Head>)> {
        for at in (0..self.all.len()).rev() {
            if let Some(head) = Head::last_in(&mut self.part(at..at + 1))? {
                return Ok((self.part(at..self.all.len()), Some(head)));
            }
        }
        Ok((self.clone(), None))
    }

    /// The last segment and the starts of those before it, which is enough to tell the files apart.
    pub(super) fn beginnings(&self) -> Self {
        let mut recent = self.part(self.all.len().saturating_sub(BEGINNINGS)..self.all.len());
        recent.all.iter_mut().rev().skip(1).for_each(|old| old.len = old.len.min(BEGINNING));
        recent
    }

    /// The segments of the files before `file`.
    pub(super) fn before(&self, file: u64) -> Self {
        self.part(0..self.all.partition_point(|segment| segment.number < file))
    }

    fn part(&self, range: std::ops::Range<usize>) -> Self {
        Self { all: self.all[range].into(), position: 0 }
    }

    fn len(&self) -> u64 {
        self.all.iter().map(|segment| segment.len).sum()
    }
}

impl Read for Segments {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut offset = self.position;
        for Segment { path, len, .. } in &self.all {
            if offset < *len {
                let room = buffer.len().min(usize::try_from(len - offset).unwrap_or(usize::MAX));
                let read = File::open(path).and_then(|it| it.read_at(&mut buffer[..room], offset));
                let named = |cause: io::Error| {
                    io::Error::new(cause.kind(), format!("{}: {cause}", path.display()))
                };
                return read.map_err(named).inspect(|&read| self.position += read as u64);
            }
            offset -= len;
        }
        Ok(0)
    }
}

impl Seek for Segments {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
            SeekFrom::End(step) => self.len().checked_add_signed(step),
        };
        self.position = position.ok_or(ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

impl Store {
    pub(super) fn open(log: &Path) -> Result<Self> {
        let path = directory_for(log);
        let open = || {
            let is_new = match DirBuilder::new().mode(0o700).create(&path) {
                Err(cause) if cause.kind() == ErrorKind::AlreadyExists => false,
                made => made.map(|()| true)?,
            };
            ensure!(path.symlink_metadata()?.is_dir(), "it is no directory");
            let flags = (OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW).bits();
            let directory = File::options().read(true).custom_flags(flags).open(&path)?;
            ensure_own(&directory)?;
            directory.try_lock().map_err(|_| anyhow!("another signer is signing this log"))?;
            if is_new {
                let mode = share_like(&directory, log.metadata().ok().as_ref()) & 0o644;
                directory.set_permissions(Permissions::from_mode(mode | (mode & 0o444) >> 2))?;
                files::sync_directory_of(&path)?;
            }
            Ok(directory)
        };
        let directory = open().with_context(|| format!("cannot use {}", path.display()))?;
        Ok(Self { segments: Segments::list(&path)?, path, directory, open: None, is_synced: true })
    }

    pub(super) fn segments(&self) -> &Segments {
        &self.segments
    }

    /// Prepares to append after `end`, less its half-written last block. Its last head is for `file`.
    pub(super) fn go_on(&mut self, end: &Segments, torn_at: Option<u64>, file: u64) -> Result<()> {
        let mut torn = torn_at.map_or(0, |at| end.len() - at);
        while let Some(last) = self.segments.all.last_mut() {
            let (name, flags) = (last.path.file_name().unwrap_or_default(), writing());
            let cannot = || format!("cannot write {}", last.path.display());
            let open = openat(&self.directory, name, flags, Mode::empty()).with_context(cannot)?;
            let (open, len) = (File::from(open), last.len.saturating_sub(torn));
            ensure_own(&open).with_context(cannot)?;
            if len > 0 {
                if len < last.len {
                    open.set_len(len).with_context(cannot)?;
                }
                (last.len, self.open, self.is_synced) = (len, Some((open, file)), false);
                break;
            }
            unlinkat(&self.directory, name, UnlinkatFlags::NoRemoveDir).with_context(cannot)?;
            torn -= last.len;
            self.segments.all.pop();
        }
        Ok(())
    }

    /// Appends all of `blocks` or nothing. They are for the log's `file`, which has these `permissions`.
    pub(super) fn append(
        &mut self,
        blocks: &[u8],
        file: u64,
        permissions: Option<&Metadata>,
    ) -> Result<()> {
        if self.open.as_ref().is_none_or(|(_, open)| *open != file) {
            self.sync()?;
            self.start_segment(file, permissions)
                .with_context(|| format!("cannot write in {}", self.path.display()))?;
        }
        let ((open, _), last) = self.open.as_ref().zip(self.segments.all.last_mut()).context("")?;
        let (found, name) = (open.metadata()?, last.path.display());
        let is_ours = last.path.metadata().is_ok_and(|named| named.ino() == found.ino());
        let why = || Fatal(format!("{name} was changed, moved or deleted under the signer"));
        ensure!(is_ours && found.len() == last.len, why());
        // Whoever may no longer read the log must not guess at its lines either.
        let allowed = permissions.map_or(0o777, |log| log.mode() | 0o700);
        if found.mode() & 0o777 & !allowed != 0 {
            let _ = open.set_permissions(Permissions::from_mode(found.mode() & 0o777 & allowed));
        }
        if let Err(cause) = open.write_all_at(blocks, last.len) {
            open.set_len(last.len).map_err(|_| Fatal(format!("cannot write {name}: {cause}")))?;
            return Err(cause).with_context(|| format!("cannot write {name}"));
        }
        (last.len, self.is_synced) = (last.len + blocks.len() as u64, false);
        Ok(())
    }

    /// After a failure nobody knows what is on the disk, so a second try would prove nothing.
    pub(super) fn sync(&mut self) -> Result<()> {
        if let Some((open, _)) = self.open.as_ref().filter(|_| !self.is_synced) {
            let failed = |cause| Fatal(format!("cannot write in {}: {cause}", self.path.display()));
            open.sync_data().map_err(failed)?;
        }
        self.is_synced = true;
        Ok(())
    }

    pub(super) fn trace(&self) -> Option<Trace> {
        let file =
            openat(&self.directory, TRACE, OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK, Mode::empty());
        let (file, mut words) = (File::from(file.ok()?), [[0; 8]; 2]);
        file.read_exact_at(words.as_flattened_mut(), 0).ok()?;
        let [inode, modified] = words.map(u64::from_be_bytes);
        let left_at = changed(&file.metadata().ok()?);
        Some(Trace { inode, modified: Timestamp::from_micros(modified), left_at })
    }

    /// Notes that the last signatures are for the file `log`. It is only a hint, so it may fail.
    pub(super) fn leave_trace(&self, log: &Metadata) {
        let mode = Mode::S_IRUSR | Mode::S_IWUSR;
        let Ok(file) = openat(&self.directory, TRACE, writing() | OFlag::O_CREAT, mode) else {
            return;
        };
        let (file, words) = (File::from(file), [log.ino(), modified(log).as_micros()]);
        if ensure_own(&file).is_ok() {
            let _ = file.set_permissions(Permissions::from_mode(share_like(&file, Some(log))));
            let _ = file.write_all_at(words.map(u64::to_be_bytes).as_flattened(), 0);
        }
    }

    fn start_segment(&mut self, file: u64, permissions: Option<&Metadata>) -> Result<()> {
        let number =
            self.segments.all.last().map_or(file, |last| file.max(last.number.saturating_add(1)));
        let (name, flags) =
            (format!("{number:08}.sig"), writing() | OFlag::O_CREAT | OFlag::O_EXCL);
        let open =
            File::from(openat(&self.directory, &*name, flags, Mode::S_IRUSR | Mode::S_IWUSR)?);
        let _ = open.set_permissions(Permissions::from_mode(share_like(&open, permissions)));
        self.segments.all.push(Segment { number, path: self.path.join(name), len: 0 });
        self.open = Some((open, file));
        Ok(self.directory.sync_all().map_err(|cause| Fatal(cause.to_string()))?)
    }
}

/// Another user could read in their own file what the log's permissions keep from them.
fn ensure_own(file: &File) -> Result<()> {
    let is_own = file.metadata()?.uid() == geteuid().as_raw();
    ensure!(
        is_own,
        "it belongs to another user; sign as that user, or hand it over with `chown -R`"
    );
    Ok(())
}

fn writing() -> OFlag {
    OFlag::O_WRONLY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK
}

/// Gives `file` the log's group if that is allowed, and returns a mode that lets in no more readers
/// than the log's does. Before there is a log, there is nothing to guess at.
fn share_like(file: &File, log: Option<&fs::Metadata>) -> u32 {
    let Some(log) = log else { return 0o644 };
    let has_group = std::os::unix::fs::fchown(file, None, Some(log.gid())).is_ok();
    log.mode() & if has_group { 0o066 } else { 0o006 } | 0o600
}
