//! Files that appear whole or not at all, and never in place of an input.

mod draft;
mod durable;
mod guard;
pub mod handed;
mod places;
pub mod tail;

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use zeroize::Zeroizing;

use crate::console;
pub(crate) use draft::Draft;
pub use durable::{
    Unsaved, create_durably, replace_durably, replace_with_mode, save_all, sync_directory_of,
};
pub use guard::{ensure_distinct, is_log_of_openings, is_registry, is_same_input, start_holds};
pub use places::{place_to_write, runtime_directory, state_directory};

/// Keys, state and configuration are read whole, up to this size.
const MAX_SMALL_FILE: usize = 4 << 20;

pub fn is_standard(path: &Path) -> bool {
    path == Path::new("-")
}

pub(crate) fn output_name(path: &Path) -> String {
    if is_standard(path) { "standard output".into() } else { path.display().to_string() }
}

pub fn standard_input() -> io::Result<File> {
    io::stdin().as_fd().try_clone_to_owned().map(File::from)
}

pub(crate) fn standard_output() -> io::Result<File> {
    io::stdout().as_fd().try_clone_to_owned().map(File::from)
}

/// Opens standard output, a pipe or a device for writing. `None` for a regular or new file.
pub fn open_if_stream(path: &Path, waits_for_reader: bool) -> Result<Option<File>> {
    let stream = match path {
        _ if is_standard(path) => standard_output(),
        _ if is_stream(path) => {
            // A named pipe opens at once while it has a reader, so this process is one for an instant.
            let is_pipe = fs::metadata(path).is_ok_and(|found| found.file_type().is_fifo());
            let _reader = (is_pipe && !waits_for_reader)
                .then(|| File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path));
            File::options().append(true).open(path)
        }
        _ => return Ok(None),
    };
    stream.map(Some).with_context(|| format!("cannot write {}", path.display()))
}

/// Fails if a regular file could not be written there. Opening a pipe would be seen by its reader.
pub fn ensure_writable(path: &Path) -> Result<()> {
    if is_stream(path) { Ok(()) } else { Draft::new(path, 0o600).map(drop) }
}

/// Whether `path` is a regular file under its own name, and not a descriptor that leads to one.
pub fn is_regular(path: &Path) -> bool {
    !is_stream(path) && path.is_file()
}

/// Whether a list with this name is written as JSON lines, and not as CSV.
pub fn is_named_json(path: &Path) -> bool {
    let ending = path.extension().unwrap_or_default();
    ["json", "jsonl", "ndjson"].iter().any(|it| ending.eq_ignore_ascii_case(it))
}

pub fn holds_data(path: &Path) -> bool {
    is_regular(path) && path.metadata().is_ok_and(|file| file.len() > 0)
}

/// Whether `path` is standard output, a descriptor, a pipe or a device.
pub fn is_stream(path: &Path) -> bool {
    // These lead to a regular file when redirected, which must not be replaced under the shell.
    let descriptors = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"];
    is_standard(path)
        || descriptors.iter().any(|name| path.starts_with(name))
        || fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir())
}

pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = OsString::from(path);
    name.push(suffix);
    name.into()
}

pub fn read_small(path: &Path) -> Result<Zeroizing<Vec<u8>>> {
    read_up_to(path, MAX_SMALL_FILE)
}

/// The content may be a secret, so it is read into memory that never moves and is then wiped.
pub fn read_up_to(path: &Path, limit: usize) -> Result<Zeroizing<Vec<u8>>> {
    let read = || {
        let file = handed::open(path)?;
        let metadata = file.metadata()?;
        let expected = if metadata.is_file() { metadata.len() as usize } else { limit };
        let mut content = Zeroizing::new(Vec::with_capacity(expected.min(limit) + 64));
        file.take(limit as u64 + 1).read_to_end(&mut content)?;
        ensure!(content.len() <= limit, "it is larger than the limit of {} MiB", limit >> 20);
        Ok(content)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Keeps every other `user` from a file that is replaced, and so cannot hold a lock itself.
pub fn lock_beside(path: &Path, user: &str) -> Result<File> {
    try_lock_beside(path)?.with_context(|| {
        format!("{} is in use by another {user}; give each its own", path.display())
    })
}

/// The file that a write to `path` reaches. Another user's link does not choose where a new one is made.
fn behind_links(path: &Path) -> PathBuf {
    let is_trusted =
        |link: fs::Metadata| link.uid() == 0 || link.uid() == nix::unistd::geteuid().as_raw();
    match (path.canonicalize(), path.read_link()) {
        (Ok(file), _) => file,
        (Err(error), Ok(target))
            if error.kind() == io::ErrorKind::NotFound
                && path.symlink_metadata().is_ok_and(is_trusted) =>
        {
            behind_links(&directory_of(path).join(target))
        }
        _ => path.into(),
    }
}

/// `None` if another process has the lock.
pub fn try_lock_beside(path: &Path) -> Result<Option<File>> {
    try_lock(&with_suffix(&behind_links(path), ".lock"), 0o666)
}

/// `mode` applies to a new file, less the umask.
pub fn lock_for_appending(path: &Path, mode: u32) -> Result<File> {
    try_lock(path, mode)?.with_context(|| being_written(path))
}

/// Refuses a file that another process has locked for appending.
pub fn ensure_idle(path: &Path) -> Result<()> {
    let lock = File::open(path).map(|file| file.try_lock_shared());
    ensure!(!matches!(lock, Ok(Err(TryLockError::WouldBlock))), being_written(path));
    Ok(())
}

fn being_written(path: &Path) -> String {
    format!("{} is being written by another sigcast; give each its own", path.display())
}

fn try_lock(path: &Path, mode: u32) -> Result<Option<File>> {
    let file = File::options().append(true).create(true).mode(mode).open(path);
    let file = file.with_context(|| format!("cannot write {}", path.display()))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot lock {}", path.display())),
        Ok(()) => Ok(Some(file)),
    }
}

/// Gives a file that holds something another name, and tells the user `why`.
pub fn set_aside(path: &Path, why: &str) -> Result<()> {
    if !holds_data(path) {
        return Ok(());
    }
    let file = if path.is_symlink() { path.canonicalize()? } else { path.into() };
    let kept = unused_name(&file, ".old");
    fs::rename(&file, &kept).with_context(|| format!("cannot rename {}", file.display()))?;
    console::notice(format!("the old {} is kept as {}: {why}", path.display(), kept.display()));
    Ok(())
}

/// `path` with `suffix`, and with a number after that if the name is taken.
pub(crate) fn unused_name(path: &Path, suffix: &str) -> PathBuf {
    let suffixes = (0..).map(|n| if n == 0 { suffix.into() } else { format!("{suffix}{n}") });
    let mut paths = suffixes.map(|suffix| with_suffix(path, &suffix));
    paths.find(|path| fs::symlink_metadata(path).is_err()).unwrap_or_default()
}

/// What tells one start of the machine from the next. A file that was never synced is good until then.
pub fn boot_id() -> Option<String> {
    let id = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(id.trim().to_owned()).filter(|id| !id.is_empty())
}

pub fn is_same_file(one: &fs::Metadata, other: &fs::Metadata) -> bool {
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}

pub fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
