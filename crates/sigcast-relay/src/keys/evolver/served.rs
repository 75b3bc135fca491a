//! The file `NAME.key.logs`, which lists the logs that a forward-secure key signs.
//!
//! A key that moves on without one of its logs leaves a gap there for good, so that is refused.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use sigcast_io::files;

/// `directories` are those of the signatures that the caller will keep up, as whole paths.
pub(crate) fn ensure_none_left_out(key: &Path, directories: &[PathBuf]) -> Result<()> {
    let list = list_of(key)?;
    let content =
        if list.exists() { files::read_up_to(&list, 8 << 20)? } else { Vec::new().into() };
    let served = content.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_end);
    let mut served = served.map(|line| Path::new(OsStr::from_bytes(line)));
    if let Some(other) = served.find(|it| it.is_dir() && !directories.iter().any(|own| own == it)) {
        bail!(
            "{} also signs the log of {}, which would be left with a gap; sign all of a key's logs \
             in one command, or use another key, or take that log out of {} to give it up",
            key.display(),
            other.display(),
            list.display()
        );
    }
    Ok(())
}

pub(crate) fn record(key: &Path, directories: &[PathBuf]) -> Result<()> {
    let lines = directories.iter().flat_map(|path| [path.as_os_str().as_bytes(), b"\n"]);
    let (list, content) = (list_of(key)?, Vec::from_iter(lines.flatten().copied()));
    if std::fs::read(&list).is_ok_and(|stored| stored == content) {
        return Ok(());
    }
    files::replace_durably(&list, &content)
}

fn list_of(key: &Path) -> Result<PathBuf> {
    Ok(files::with_suffix(&key.canonicalize()?, ".logs"))
}
