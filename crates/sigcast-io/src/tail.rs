//! Makes the end of an existing file fit to be appended to.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::compression::Compression;
use crate::files::{Draft, tail};
use crate::input::{FileSource, Parser};
use crate::kind::start_of;
use crate::{Carries, Endpoint, FileKind, Kind, Origin, Source, Tunnels, capture, lines, text};

/// A longer rest is no record that a kill has cut, but damage with good records behind it.
const LONGEST_TORN_RECORD: u64 = 128 << 10;
/// Holds the longest signed line, and a forward-secure key's last announcement.
const TAIL_OF_LINES: u64 = 16 << 20;

/// How much of a file is read.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    Whole,
    /// Only the end, where the format lets a reader start there.
    Tail,
}

/// What the end of a file has shown, or why the file cannot be appended to.
pub type Learnt<T> = Result<Result<T, String>>;

/// Shows its argument each datagram.
pub type ReadAll<'a> = &'a mut dyn FnMut(&mut dyn FnMut(&Origin<'_>)) -> Result<()>;

impl Endpoint {
    /// Lets `learn` read the last datagrams. If the file can go on from there, a torn last record is moved out.
    pub fn mend_tail<T>(
        &self,
        carries: Carries,
        extent: Extent,
        mut learn: impl FnMut(ReadAll<'_>) -> Learnt<T>,
    ) -> Learnt<T> {
        let mut read_lines = |path: &Path, parser| {
            let mut source = FileSource::open(path, parser)?;
            if extent == Extent::Tail {
                source.skip_to(path.metadata()?.len().saturating_sub(TAIL_OF_LINES))?;
            }
            learn(&mut |visit| read_all(&mut source, visit))
        };
        let (named, start) = match self {
            Self::Capture(path) | Self::Lines(path) => {
                (Compression::named_by(path), start_of(path))
            }
            Self::Raw { .. } | Self::Udp(_) => (None, Vec::new()),
        };
        // A plain payload may start with any bytes.
        let has_payloads = matches!(self, Self::Lines(_)) && carries != Carries::Packets;
        match self {
            _ if Compression::of(&start).ok() != Some(named)
                && (named.is_some() || !has_payloads) =>
            {
                Ok(Err("it is not compressed as its name says".into()))
            }
            Self::Capture(path) if FileKind::of(path) != FileKind::Capture => {
                Ok(Err("it is no capture".into()))
            }
            Self::Capture(path) => mend_whole(
                path,
                capture::Reader::new(carries.layer(), Tunnels::OpenForDatagrams),
                learn,
            ),
            Self::Lines(path) if named.is_some() => {
                mend_whole(path, lines::Reader::new(carries), learn)
            }
            // Its output moves a torn line out at the first write.
            Self::Lines(path) if carries != Carries::Packets => {
                read_lines(path, lines::Reader::of_finished_lines(Carries::Payloads))
            }
            Self::Lines(path) if FileKind::of(path) != FileKind::SignedLines => {
                Ok(Err("it holds no signed lines".into()))
            }
            Self::Lines(path) => {
                if text::of_message(&start).is_some_and(|text| !start.ends_with(text.as_bytes())) {
                    save_as_utf8(path)?;
                }
                let learnt = read_lines(path, lines::Reader::new(carries))?;
                let Some(last) = tail::unfinished_line(path, b"\r\n")? else { return Ok(learnt) };
                // An editor may have dropped only the line's end.
                if learnt.is_ok() {
                    return Ok(tail::finish_line(path)?.and(learnt));
                }
                let learnt = read_lines(path, lines::Reader::of_finished_lines(carries))?;
                if learnt.is_ok() {
                    return Ok(tail::move_out(path, last, "a torn line")?.and(learnt));
                }
                Ok(learnt)
            }
            Self::Raw { .. } | Self::Udp(_) => learn(&mut |_| Ok(())),
        }
    }
}

/// An editor may have saved signed lines as UTF-16, to which no UTF-8 can be appended.
fn save_as_utf8(path: &Path) -> Result<()> {
    let draft = Draft::new(path, 0o666)?;
    let copied = File::open(path)
        .and_then(text::reader)
        .and_then(|mut lines| io::copy(&mut lines, &mut draft.file()))
        .and_then(|_| draft.file().sync_all());
    copied.with_context(|| format!("cannot save {} as UTF-8", path.display()))?;
    draft.publish()
}

/// For a file that can only be read from its start.
fn mend_whole<T>(
    path: &Path,
    parser: impl Parser,
    learn: impl FnOnce(ReadAll<'_>) -> Learnt<T>,
) -> Learnt<T> {
    let (mut source, mut is_readable) = (FileSource::open(path, parser)?, true);
    let learnt = learn(&mut |visit| {
        is_readable = read_all(&mut source, visit).is_ok();
        Ok(())
    })?;
    if !is_readable {
        return Ok(Err("its header is cut short".into()));
    }
    let torn = source.torn_record().filter(|torn| torn.end - torn.start <= LONGEST_TORN_RECORD);
    match (source.cut_short(), torn, learnt) {
        (Some(_), None, _) => Ok(Err("it is damaged, or its compression was not finished".into())),
        (Some(_), Some(torn), Ok(learnt)) => {
            Ok(tail::move_out(path, torn.start, "a torn record")?.map(|()| learnt))
        }
        (.., learnt) => Ok(learnt),
    }
}

fn read_all(source: &mut dyn Source, visit: &mut dyn FnMut(&Origin<'_>)) -> Result<()> {
    while let Some(batch) = source.read(Duration::ZERO)? {
        let datagrams = batch.iter().filter(|origin| origin.item.kind == Kind::Datagram);
        datagrams.for_each(|datagram| visit(&datagram));
    }
    Ok(())
}
