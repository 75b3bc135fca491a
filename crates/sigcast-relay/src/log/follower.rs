//! Signs one log as it grows, through restarts and rotations.
//!
//! The follower needs no state but the signatures. At its start, and after any surprise, it finds the
//! last signed file by its content, compares the two, and goes on after the last signed line.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use sigcast::Timestamp;
use sigcast::log::{self, Finding, Head, Lines, LogFile, Signer, Verdict};
use sigcast_io::files::{directory_of, is_same_file};
use sigcast_io::{console, units};

use super::family::{Family, Member, find_moved};
use super::store::{Segments, Store, modified};
use super::words;

/// The bytes before the read position that are read again each time, to notice a truncation.
const OVERLAP: usize = 1024;
/// One log has a turn of so many reads, so that it starves no other log and no key.
const READS_IN_TURN: usize = 128;
/// Lines are signed once so many wait, or at the end of the turn.
const LINES_AT_ONCE: usize = 16_000;
/// A rotated file is left once it has not grown for this long, and its successor has begun.
const QUIET: Duration = Duration::from_millis(250);
/// Lines are late if the signer has not seen the log's end for this long.
const LATE: Duration = Duration::from_secs(3);
/// So many changes are named each time that a file is compared.
const NAMED: u64 = 5;

pub(super) struct Follower {
    path: PathBuf,
    store: Store,
    signer: Signer,
    /// Blocks that the disk has not taken yet. Nothing more is signed until it has.
    unwritten: Vec<u8>,
    /// The signer's `due`, as far as it would outlast a power cut.
    pub(super) stored_due: Timestamp,
    /// Whether `current` is known to be right. It may then still be `None`, between two files.
    is_located: bool,
    current: Option<Current>,
    successors: VecDeque<Member>,
    /// A rotated file that is older than this is no successor.
    floor: Timestamp,
    /// The directory's time when it was last searched for successors.
    searched: Option<SystemTime>,
    caught_up: Option<Instant>,
    pub(super) signed: u64,
    /// Whether something that was signed has been found changed.
    pub(super) has_alarm: bool,
}

struct Current {
    member: Member,
    /// A compressed file is read once, and does not grow.
    unpacked: Option<Box<dyn Read>>,
    offset: u64,
    overlap: Vec<u8>,
    /// Whether any of its lines are signed.
    is_signed: bool,
}

impl Follower {
    pub(super) fn open(path: &Path, mut signer: Signer) -> Result<Self> {
        let mut store = Store::open(path)?;
        let cannot = || format!("cannot go on from {}", super::directory_for(path).display());
        let (mut end, _) = store.segments().end().with_context(cannot)?;
        let resumed = signer.resume(&mut end).with_context(cannot)?;
        let file = signer.head().map_or(0, Head::file);
        store.go_on(&end, resumed.torn_at, file)?;
        store.sync()?;
        if let Some(fault) = &resumed.fault {
            console::error(format!("{}: {}", store.path.display(), words::fault(fault)));
        }
        Ok(Self {
            path: path.into(),
            store,
            unwritten: Vec::new(),
            stored_due: signer.due(),
            is_located: false,
            current: None,
            successors: VecDeque::new(),
            floor: signer.head().filter(|_| file > 0).map(Head::signed_at).unwrap_or_default(),
            searched: None,
            caught_up: None,
            signed: 0,
            has_alarm: resumed.fault.is_some(),
            signer,
        })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn head(&self) -> Option<&Head> {
        self.signer.head()
    }

    /// Stores a heartbeat if one is due.
    pub(super) fn beat(&mut self, now: Timestamp) -> Result<()> {
        self.write(|_| Ok(Vec::new()))?;
        self.write(|signer| signer.heartbeat(now))?;
        self.commit()
    }

    /// Signs what is new, and returns whether more waits. Unless it `may_wait`, it leaves a rotated
    /// file as soon as the next one has begun.
    pub(super) fn take_turn(
        &mut self,
        now: Timestamp,
        may_wait: bool,
        buffer: &mut [u8],
    ) -> Result<bool> {
        self.beat(now)?;
        if !self.is_located {
            return self.locate(now, buffer).map(|()| true);
        }
        let (began, live) = (Instant::now(), self.path.metadata().ok());
        self.signer.set_late(self.caught_up.is_none_or(|seen| began - seen > LATE));
        let own = self.current.as_ref().map(|it| it.member.file.metadata()).transpose()?;
        let is_live = own.as_ref().zip(live.as_ref()).is_some_and(|(a, b)| is_same_file(a, b));
        let has_next = !is_live && live.is_some_and(|live| live.len() > 0);
        let is_deleted = own.as_ref().is_some_and(|own| own.nlink() == 0);
        let is_busy = |own| SystemTime::now().duration_since(own).is_ok_and(|age| age < QUIET);
        let is_quiet =
            !may_wait || !own.as_ref().and_then(|it| it.modified().ok()).is_some_and(is_busy);
        // Successors are sought first, so that the old file is read to its end after they have begun.
        if !is_live
            && !is_deleted
            && is_quiet
            && self.successors.is_empty()
            && !self.seek_successors(has_next)?
        {
            return Ok(true);
        }

        let has_more = self.read(now, buffer)?;
        self.sign(now, Signer::sign)?;
        if has_more {
            return self.commit().map(|()| true);
        }
        if is_deleted && self.successors.is_empty() {
            // It was compressed, or an editor has put another file in its place.
            self.is_located = false;
        } else if !self.successors.is_empty() {
            self.sign(now, Signer::end_file)?;
            if let Some(Member { path, damage, .. }) = self.current.as_ref().map(|it| &it.member)
                && let Some(damage) = damage.get()
            {
                console::warning(format!("{}: {damage}", path.display()));
            }
            self.current = self.successors.pop_front().map(Current::new).transpose()?;
        } else {
            self.caught_up = if has_next { self.caught_up } else { Some(began) };
            return self.commit().map(|()| false);
        }
        self.commit().map(|()| true)
    }

    /// Hands new text to the signer, and returns whether the turn ended before the file did.
    fn read(&mut self, now: Timestamp, buffer: &mut [u8]) -> Result<bool> {
        for reads in 0..READS_IN_TURN {
            let Some(current) = &mut self.current else { return Ok(false) };
            let cannot = || format!("cannot read {}", self.path.display());
            match current.read(buffer).with_context(cannot)? {
                Some([]) => {
                    let found = current.member.file.metadata()?;
                    let is_rewritten = reads == 0
                        && found.len() == current.offset
                        && modified(&found) != modified(&current.member.found)
                        && found.len() == current.member.found.len();
                    // After a truncation, the copy that was made just before is older than the file.
                    if found.len() >= current.offset {
                        self.floor = modified(&found);
                    }
                    (self.is_located, current.member.found) = (!is_rewritten, found);
                    return Ok(is_rewritten);
                }
                Some(text) => self.signer.push(text),
                None => {
                    self.is_located = false;
                    return Ok(true);
                }
            }
            if self.signer.waiting() >= LINES_AT_ONCE {
                self.sign(now, Signer::sign)?;
            }
        }
        Ok(true)
    }

    /// Finds the file whose lines were signed last, and the place in it.
    fn locate(&mut self, now: Timestamp, buffer: &mut [u8]) -> Result<()> {
        self.signer.discard();
        (self.current, self.searched) = (None, None);
        self.successors.clear();
        let Some(family) = Family::of(&self.path, None)? else { return Ok(()) };
        let Some(head) = self.signer.head().filter(|head| head.file() > 0).cloned() else {
            self.is_located = true;
            return Ok(());
        };
        let (end, _) = self.store.segments().end()?;
        let Some(member) = &self.find(&family, &end, head.file())? else {
            self.alarm(format!(
                "the file whose {} signed last is gone or replaced; new lines are signed as a new file",
                if head.lines() == 1 { "1 line was".into() } else { format!("{} lines were", head.lines()) }
            ));
            return self.sign(now, Signer::end_file).map(|()| self.is_located = true);
        };
        let start = member.start(OVERLAP)?;
        let (signed_lines, changes) = self.compare(member, end, &head)?;
        let mut current = Current::new(member.clone())?;
        let rest = current.skip(signed_lines, buffer)?;
        // A truncation meanwhile would look like an edit.
        let is_steady = member.file.metadata()?.len() >= member.found.len()
            && member.start(start.len())? == start;
        let Some(rest) = rest.filter(|_| is_steady) else { return Ok(()) };
        self.signer.push(&rest);
        current.is_signed = true;
        if !changes.is_empty() {
            changes.iter().for_each(console::error);
            self.alarm("what was already signed has changed; it is not signed again".into());
        }
        (self.floor, self.current, self.is_located) =
            (modified(&member.found), Some(current), true);
        Ok(())
    }

    /// The log's `file`, which is the last that was signed, and whose signatures are `end`.
    fn find(&self, family: &Family, end: &Segments, file: u64) -> Result<Option<Member>> {
        let trace = self.store.trace();
        let is_traced = |it: &&Member| trace.as_ref().is_some_and(|trace| trace.may_be(&it.found));
        for member in family.rotated.iter().filter(is_traced) {
            if log::identify(&mut end.clone(), &[member.as_log_file()])? == [Some(file)] {
                return Ok(Some(member.clone()));
            }
        }
        let members = Vec::from_iter(family.members());
        let files = Vec::from_iter(members.iter().map(|member| member.as_log_file()));
        let at = self.identify(&files)?.iter().position(|&number| number == Some(file));
        let moved = || find_moved(&self.path, self.store.segments(), file);
        Ok(at.map(|at| members[at].clone()).or_else(moved))
    }

    /// How many of the file's lines stand where signed ones did, and the first changes in words.
    fn compare(
        &self,
        member: &Member,
        mut signatures: Segments,
        head: &Head,
    ) -> Result<(u64, Vec<String>)> {
        let (mut changes, mut unsigned) = (Vec::new(), None);
        let (mut end, mut signed_end, mut moved_end) = (1, 1, 1);
        self.signer.compare(&mut signatures, member.as_log_file(), |finding| {
            let Finding::Lines(lines @ Lines { line, count, verdict, .. }) = finding else {
                return Ok(());
            };
            if let Some(signed) = lines.signed_line {
                end = line + if verdict == Verdict::Missing { 0 } else { count };
                signed_end = signed + count;
            }
            match verdict {
                Verdict::NotYetSigned => _ = unsigned.get_or_insert(line),
                Verdict::Moved => moved_end = line + count,
                _ => {}
            }
            // Damaged signatures were told of at the start.
            if verdict.is_failure()
                && verdict != Verdict::Unverifiable
                && (changes.len() as u64) < NAMED
            {
                changes.push(words::lines(&member.path, &lines));
            }
            Ok(())
        })?;
        let after_signed = end + (head.lines() + 1).saturating_sub(signed_end);
        Ok((unsigned.unwrap_or(after_signed.max(moved_end)) - 1, changes))
    }

    /// Queues the files that follow the present one. Returns false if a rotation got in the way.
    fn seek_successors(&mut self, has_next: bool) -> Result<bool> {
        let changed = directory_of(&self.path).metadata()?.modified().ok();
        if !has_next && changed.is_some() && self.searched == changed {
            return Ok(true);
        }
        let own = self.current.as_ref().map(|current| &current.member);
        let example = own.filter(|own| !own.is_live).map(|own| &*own.path);
        let Some(Family { live, mut rotated }) = Family::of(&self.path, example)? else {
            return Ok(false);
        };
        let is_other = |it: &Member| own.is_none_or(|own| !is_same_file(&own.found, &it.found));
        rotated.retain(is_other);
        if rotated.iter().any(|member| modified(&member.found) >= self.floor) {
            let unsigned = self.unsigned_among(rotated)?;
            // The present file may have been compressed just now, and its twin is no successor.
            if own.is_some_and(|own| own.file.metadata().is_ok_and(|it| it.nlink() == 0)) {
                return Ok(false);
            }
            self.successors.extend(unsigned);
        }
        self.successors.extend(live.filter(|live| live.found.len() > 0 && is_other(live)));
        // A change in the same tick of the file system's clock would leave the time as it is.
        self.searched = changed.filter(|time| time.elapsed().is_ok_and(|age| age > LATE));
        Ok(true)
    }

    /// The files that are newer than the present one, and are no signed file whose time has changed.
    fn unsigned_among(&self, rotated: Vec<Member>) -> Result<Vec<Member>> {
        let is_newer = |member: &Member| modified(&member.found) >= self.floor;
        // Among files that are alike, the older ones are those that were signed.
        let never = Timestamp::from_micros(u64::MAX);
        let mut files = Vec::from_iter(rotated.iter().map(|it| match is_newer(it) {
            true => it.as_log_file().modified(never),
            false => it.as_log_file(),
        }));
        let own = self.current.as_ref().filter(|current| current.is_signed);
        files.extend(own.map(|own| own.member.as_log_file().rotated()));
        let numbers = self.identify(&files)?;
        drop(files);
        // A file that has taken the present one's number only begins like it.
        let is_usurped = own.is_some() && numbers.last() == Some(&None);
        let usurped = self.signer.head().filter(|_| is_usurped).map(Head::file);
        let unsigned =
            rotated.into_iter().zip(numbers).filter(|(_, it)| it.is_none() || *it == usurped);
        Ok(unsigned.map(|(member, _)| member).filter(is_newer).collect())
    }

    fn identify(&self, files: &[LogFile<'_>]) -> Result<Vec<Option<u64>>> {
        log::identify(&mut self.store.segments().beginnings(), files)
            .with_context(|| format!("cannot tell the files of {} apart", self.path.display()))
    }

    fn sign(
        &mut self,
        now: Timestamp,
        sign: fn(&mut Signer, Timestamp) -> Result<Vec<u8>, sigcast::Error>,
    ) -> Result<()> {
        let count = |head: Option<&Head>| head.map_or((0, 0), |head| (head.file(), head.lines()));
        let (file, lines) = count(self.signer.head());
        // Lines whose signatures still wait for the disk count too.
        let written = self.write(|signer| sign(signer, now));
        let (new_file, new_lines) = count(self.signer.head());
        self.signed += new_lines - if new_file == file { lines } else { 0 };
        if let Some(current) =
            self.current.as_mut().filter(|_| (new_file, new_lines) != (file, lines))
        {
            current.is_signed = true;
            self.store.leave_trace(&current.member.file.metadata()?);
        }
        written
    }

    fn write(
        &mut self,
        sign: impl FnOnce(&mut Signer) -> Result<Vec<u8>, sigcast::Error>,
    ) -> Result<()> {
        let lines_before = self.signer.head().map(|head| (head.file(), head.lines()));
        let blocks = sign(&mut self.signer).with_context(|| self.path.display().to_string())?;
        self.unwritten.extend(blocks);
        let Some(head) = self.signer.head().filter(|_| !self.unwritten.is_empty()) else {
            return Ok(());
        };
        let permissions = match &self.current {
            Some(Current { member, .. }) => {
                // After a power cut, signatures without their lines would look like an edit.
                if lines_before != Some((head.file(), head.lines())) {
                    let _ = member.file.sync_data();
                }
                member.file.metadata().ok()
            }
            None => self.path.metadata().ok(),
        };
        self.store.append(&self.unwritten, head.file(), permissions.as_ref())?;
        self.unwritten.clear();
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        ensure!(self.unwritten.is_empty(), "signatures are still waiting for the disk");
        self.store.sync().map(|()| self.stored_due = self.signer.due())
    }

    pub(super) fn alarm(&mut self, why: String) {
        console::error(format!("{}: {why}", self.path.display()));
        self.has_alarm = true;
    }

    /// A sentence for the end of a run.
    pub(super) fn summary(&self) -> String {
        let is_unended = |it: &Current| it.overlap.last().is_some_and(|&byte| byte != b'\n');
        let unended = self.current.as_ref().is_some_and(is_unended);
        let rest = if unended { "; the last line has no end yet, and waits for it" } else { "" };
        format!("{}: signed {}{rest}", self.path.display(), units::count(self.signed, "new line"))
    }
}

impl Current {
    fn new(member: Member) -> io::Result<Self> {
        let unpacked = member.is_compressed.then(|| member.text()).transpose()?;
        Ok(Self { member, unpacked, offset: 0, overlap: Vec::new(), is_signed: false })
    }

    /// The next text, which is empty at the end. Gives `None` if what was read before is not there now.
    fn read<'a>(&mut self, buffer: &'a mut [u8]) -> io::Result<Option<&'a [u8]>> {
        if let Some(unpacked) = &mut self.unpacked {
            return unpacked.read(buffer).map(|len| Some(&buffer[..len]));
        }
        let len = self.member.file.read_at(buffer, self.offset - self.overlap.len() as u64)?;
        let Some(text) = buffer[..len].strip_prefix(&*self.overlap) else { return Ok(None) };
        self.offset += text.len() as u64;
        buffer[len.saturating_sub(OVERLAP)..len].clone_into(&mut self.overlap);
        Ok(Some(text))
    }

    /// Reads past so many lines, and returns what it has read beyond them.
    fn skip(&mut self, mut lines: u64, buffer: &mut [u8]) -> io::Result<Option<Vec<u8>>> {
        while lines > 0 {
            let Some(text) = self.read(buffer)? else { return Ok(None) };
            match memchr::memchr_iter(b'\n', text).count() as u64 {
                _ if text.is_empty() => break,
                count if count < lines => lines -= count,
                _ => {
                    let end = memchr::memchr_iter(b'\n', text).nth(lines as usize - 1);
                    return Ok(end.map(|end| text[end + 1..].into()));
                }
            }
        }
        Ok(Some(Vec::new()))
    }
}
