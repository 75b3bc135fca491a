//! A database's file with all writes kept in memory. Opening and checking a database both write, and
//! neither may change a damaged file or need a disk that can be written.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Mutex;

use sigcast_io::os::lock;

const PAGE: usize = 4096;

#[derive(Debug)]
pub(super) struct Overlay(Mutex<Pages>);

#[derive(Debug)]
struct Pages {
    file: File,
    /// Beyond this the file is read as zeros.
    file_len: u64,
    len: u64,
    written: HashMap<u64, Vec<u8>>,
}

impl Overlay {
    pub(super) fn over(file: File) -> io::Result<Self> {
        let len = file.metadata()?.len();
        Ok(Self(Pages { file, file_len: len, len, written: HashMap::new() }.into()))
    }
}

impl redb::StorageBackend for Overlay {
    fn len(&self) -> io::Result<u64> {
        Ok(lock(&self.0).len)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        let pages = lock(&self.0);
        if offset.saturating_add(out.len() as u64) > pages.len {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        pages.read_file(offset, out)?;
        for (number, in_page, in_bytes) in parts(offset, out.len()) {
            if let Some(page) = pages.written.get(&number) {
                out[in_bytes].copy_from_slice(&page[in_page]);
            }
        }
        Ok(())
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        let mut pages = lock(&self.0);
        pages.written.retain(|number, _| number * (PAGE as u64) < len);
        (pages.len, pages.file_len) = (len, pages.file_len.min(len));
        Ok(())
    }

    fn sync_data(&self) -> io::Result<()> {
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        let mut pages = lock(&self.0);
        for (number, in_page, in_bytes) in parts(offset, data.len()) {
            let mut page = pages.written.remove(&number).unwrap_or_default();
            if page.is_empty() {
                page.resize(PAGE, 0);
                pages.read_file(number * PAGE as u64, &mut page)?;
            }
            page[in_page].copy_from_slice(&data[in_bytes]);
            pages.written.insert(number, page);
        }
        Ok(())
    }
}

impl Pages {
    fn read_file(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        let stored = self.file_len.saturating_sub(offset).min(out.len() as u64);
        let (stored, beyond) = out.split_at_mut(stored as usize);
        beyond.fill(0);
        self.file.read_exact_at(stored, offset)
    }
}

/// The pages that `len` bytes at `offset` touch: each one's number, its part, and that part's place among the bytes.
fn parts(offset: u64, len: usize) -> impl Iterator<Item = (u64, Range<usize>, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let at = offset + done as u64;
        let (start, first) = (at as usize % PAGE, done);
        done += (PAGE - start).min(len - done);
        (done > first).then(|| (at / PAGE as u64, start..start + done - first, first..done))
    })
}
