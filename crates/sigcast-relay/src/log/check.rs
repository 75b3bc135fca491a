//! Finds the signatures for the files that a user names, and verifies each log.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use sigcast::log::{self, Evidence, Finding, Head, Summary, Verdict, Verifier};
use sigcast::trust::Keys;
use sigcast_io::{files, text};

use super::family::{Member, beside, find_moved, is_rotation_of, name_of};
use super::store::{SUFFIX, Segments, directory_for};
use super::words;

const MAX_FILES: usize = 10_000;
const MAX_HEADS_FILE: usize = 16 << 20;
/// With its proof, such a line is still a file that `evidence verify` reads.
const MAX_EXPORTED: u64 = 15 << 20;

/// One log's signatures, and those of its files that were named.
pub struct Log {
    pub directory: PathBuf,
    signatures: Segments,
    members: Vec<Member>,
}

pub struct Logs {
    pub signed: Vec<Log>,
    /// The files for which no signatures were found.
    pub unsigned: Vec<PathBuf>,
}

impl Logs {
    /// Sorts `paths` into logs. They may be files, or the directories of signatures themselves.
    pub fn among(paths: &[PathBuf], signatures: Option<&Path>) -> Result<Self> {
        ensure!(paths.len() <= MAX_FILES, "there are more than the limit of {MAX_FILES} files");
        ensure!(!paths.iter().any(|path| files::is_standard(path)), "a log is a file, and no pipe");
        let (mut found, mut strays) = (BTreeMap::<PathBuf, Vec<&PathBuf>>::new(), Vec::new());
        for path in paths {
            let is_signatures = name_of(path).ends_with(SUFFIX.as_bytes()) && path.is_dir();
            let by_name = || signatures.map(Path::to_owned).or_else(|| directory_by_name(path));
            match if is_signatures { Some(path.clone()) } else { by_name() } {
                Some(directory) => {
                    let whole = directory.canonicalize().ok();
                    let same = found
                        .keys()
                        .find(|it| **it == directory || it.canonicalize().ok() == whole);
                    let files = found.entry(same.cloned().unwrap_or(directory)).or_default();
                    files.extend((!is_signatures).then_some(path));
                }
                None => strays.push(path),
            }
        }
        let mut unsigned = Vec::new();
        for path in strays {
            let named = Vec::from_iter(found.keys().filter(|it| is_named_for(path, it)).cloned());
            let directory = match &named[..] {
                [only] => Some(only.clone()),
                _ => directory_by_content(path, found.keys())?,
            };
            match directory {
                Some(directory) => found.entry(directory).or_default().push(path),
                None => unsigned.push(path.clone()),
            }
        }
        let signed = found.into_iter().map(|(directory, paths)| Log::open(directory, &paths));
        Ok(Self { signed: signed.collect::<Result<_>>()?, unsigned })
    }
}

/// The signatures beside `file` whose log's name is the longest start of the file's.
fn directory_by_name(file: &Path) -> Option<PathBuf> {
    let name = file.file_name()?.to_string_lossy();
    let starts =
        name.rmatch_indices(['.', '-', '_']).map(|(at, _)| file.with_file_name(&name[..at]));
    let logs = [file.to_owned()].into_iter().chain(starts);
    logs.map(|log| directory_for(&log)).find(|directory| directory.is_dir())
}

/// The signatures, among the `known` and those beside `file`, that list its first lines.
fn directory_by_content<'a>(
    file: &Path,
    known: impl Iterator<Item = &'a PathBuf>,
) -> Result<Option<PathBuf>> {
    let member = Member::open(file, false)?;
    let member = member.with_context(|| format!("cannot find {}", file.display()))?;
    let beside = beside(file).filter(|path| name_of(path).ends_with(SUFFIX.as_bytes()));
    let lists_it = |directory: &PathBuf| {
        let identify =
            |all: Segments| log::identify(&mut all.beginnings(), &[member.as_log_file()]);
        Segments::list(directory).is_ok_and(|all| identify(all).is_ok_and(|it| it[0].is_some()))
    };
    Ok(known.cloned().chain(beside).find(lists_it))
}

fn is_named_for(file: &Path, directory: &Path) -> bool {
    let rest = log_name(directory).and_then(|log| name_of(file).strip_prefix(log));
    matches!(rest, Some([b'.' | b'-' | b'_', ..]))
}

/// Whether `file` is the name of `log`, with at most a number or a date and a compressor's ending.
fn is_rotation(file: &str, log: &str) -> bool {
    let plain = [".gz", ".zst", ".xz", ".bz2", ".lz4"].iter().find_map(|it| file.strip_suffix(it));
    let is_stamp = |rest: &str| {
        rest.starts_with(['.', '-', '_'])
            && rest.bytes().all(|it| b"0123456789.-_:TZ".contains(&it))
    };
    file == log
        || plain.unwrap_or(file).strip_prefix(log).is_some_and(|it| it.is_empty() || is_stamp(it))
}

fn log_name(directory: &Path) -> Option<&[u8]> {
    name_of(directory).strip_suffix(SUFFIX.as_bytes())
}

impl Log {
    /// The signatures are listed first, so that the files hold at least the lines that they list.
    fn open(directory: PathBuf, paths: &[&PathBuf]) -> Result<Self> {
        let (signatures, mut members) = (Segments::list(&directory)?, Vec::new());
        let mut seen = HashSet::new();
        for path in paths {
            let is_live = log_name(&directory) == Some(name_of(path));
            match Member::open(path, is_live)? {
                Some(it) if seen.insert((it.found.dev(), it.found.ino())) => members.push(it),
                // That the live file is gone is for the verdict to say.
                None if !is_live => bail!("cannot find {}", path.display()),
                _ => {}
            }
        }
        Ok(Self { directory, signatures, members })
    }

    /// Adds the file that was signed last, if it has just been rotated and lies near the live one.
    /// Without it, a partial check would take the new live file for that one, rewritten.
    pub fn add_predecessor(&mut self) -> Result<()> {
        let Some(live) = self.members.iter().find(|member| member.is_live) else { return Ok(()) };
        let Some(head) = self.signatures.end()?.1 else { return Ok(()) };
        let files = Vec::from_iter(self.members.iter().map(Member::as_log_file));
        let numbers = log::identify(&mut self.signatures.beginnings(), &files)?;
        drop(files);
        if head.file() > 0 && !numbers.contains(&Some(head.file())) {
            let moved = find_moved(&live.path, &self.signatures, head.file());
            self.members.extend(moved);
        }
        Ok(())
    }

    /// The name that the signatures should bear, if their directory's name gives one.
    fn name(&self) -> Option<String> {
        log_name(&self.directory).map(|name| String::from_utf8_lossy(name).into())
    }

    pub fn live_path(&self) -> PathBuf {
        self.directory.with_extension("")
    }

    pub fn path(&self, given: usize) -> &Path {
        &self.members[given].path
    }

    pub fn head(&self) -> Result<Head> {
        let head = self.signatures.end()?.1;
        head.with_context(|| format!("{} holds no signature", self.directory.display()))
    }

    /// Verifies the log against those of `heads` that bear its name. Also returns what is wrong beyond
    /// the findings, each with a name and a sentence.
    pub fn verify_with(
        &self,
        verifier: &Verifier,
        heads: &[Head],
        report: impl FnMut(Finding) -> io::Result<()>,
    ) -> Result<(Summary, Vec<(&'static str, String)>)> {
        let name = self.name().or_else(|| self.head().ok().map(|head| head.name().into()));
        let own = Vec::from_iter(heads.iter().filter(|head| name.as_deref() == Some(head.name())));
        let (directory, mut complaints) = (self.directory.display(), Vec::new());
        if own.is_empty() && !heads.is_empty() {
            complaints.push(("no_head", format!("{directory}: none of the heads is of this log")));
        }
        let verifier = own.into_iter().cloned().fold(verifier.clone(), Verifier::head);
        let summary = self.verify(&verifier, report)?;
        if let Some(signed) =
            summary.head.as_ref().map(Head::name).filter(|it| name.as_deref() != Some(it))
        {
            let why = format!("{directory}: these are the signatures of a log named {signed:?}");
            complaints.push(("other_log", why));
        }
        for (head, Member { path, .. }) in
            summary.head.iter().flat_map(|head| self.members.iter().map(move |it| (head, it)))
        {
            let (own, key) = (String::from_utf8_lossy(name_of(path)), head.key());
            if !is_rotation(&own, head.name()) && !verifier.trusts_for(head, &own) {
                let (path, signed) = (path.display(), head.name());
                let why = format!(
                    "{path}: it is signed as the log {signed:?}, and key {key} is not trusted for {own:?}; check that key's `streams`"
                );
                complaints.push(("forbidden", why));
            }
        }
        // What follows the damage is shown by tools such as `zgrep`, and was not checked.
        for Member { path, damage, .. } in &self.members {
            let complain = |why| ("damaged_file", format!("{}: {why}", path.display()));
            complaints.extend(damage.get().map(complain));
        }
        Ok((summary, complaints))
    }

    fn verify(
        &self,
        verifier: &Verifier,
        report: impl FnMut(Finding) -> io::Result<()>,
    ) -> Result<Summary> {
        let files = Vec::from_iter(self.members.iter().map(Member::as_log_file));
        Ok(verifier.verify(&mut self.signatures.clone(), &files, report)?)
    }

    /// The earlier file whose lines the given one, which is number `file`, has for the most part too.
    pub fn repeated_file(&self, given: usize, file: u64) -> Result<Option<u64>> {
        let member = self.members[given].as_log_file().rotated();
        Ok(log::identify(&mut self.signatures.before(file), &[member])?[0].filter(|&it| it < file))
    }

    pub fn describe(&self, finding: &Finding) -> String {
        let directory = sigcast_io::console::printable(&self.directory.to_string_lossy());
        match finding {
            Finding::Lines(lines) => words::lines(self.path(lines.given), lines),
            Finding::MissingFile(file) => format!("{directory}: {}", words::missing_file(file)),
            Finding::Fault(fault) => format!("{directory}: {}", words::fault(fault)),
        }
    }

    /// The evidence for a line of the log's first given file. The inner error says why there is none.
    pub fn export(&self, keys: &Keys, line: u64) -> Result<Result<Evidence, String>> {
        let member = self.members.first().context("the log's file is not there")?;
        let (mut own, verifier) = (None, Verifier::new(keys.clone()).partial());
        self.verify(&verifier, |finding| {
            if let Finding::Lines(lines) = finding
                && lines.verdict != Verdict::Missing
                && (lines.line..lines.line + lines.count).contains(&line)
            {
                own = Some(lines);
            }
            Ok(())
        })?;
        let mut own =
            own.with_context(|| format!("{} has no line {line}", member.path.display()))?;
        let signed_line = own.signed_line.map(|first| first + (line - own.line));
        (own.line, own.count) = (line, 1);
        let refusal = words::lines(&member.path, &own);
        let Some((file, signed_line)) =
            own.file.zip(signed_line).filter(|_| own.signed_at.is_some())
        else {
            return Ok(Err(refusal));
        };
        let (mut reader, mut text) =
            (BufReader::with_capacity(256 << 10, member.text()?), Vec::new());
        (1..line).try_for_each(|_| reader.skip_until(b'\n').map(drop))?;
        reader.take(MAX_EXPORTED + 1).read_until(b'\n', &mut text)?;
        ensure!(
            text.len() as u64 <= MAX_EXPORTED,
            "line {line} is longer than the limit of 15 MiB"
        );
        for key in &crate::trust::distinct_keys(keys) {
            let signatures = &mut self.signatures.clone();
            if let Some(evidence) = Evidence::export(signatures, key, file, signed_line, &text)? {
                return Ok(Ok(evidence));
            }
        }
        Ok(Err(format!("{} has changed while it was read", member.path.display())))
    }
}

pub fn no_signatures(file: &Path) -> String {
    let (name, directory) = (file.display(), directory_for(file));
    format!(
        "{name}: no signatures were found, such as {}; give --signatures if they are elsewhere",
        directory.display()
    )
}

/// Refuses an output that would replace a file of a signed log, or its signatures.
pub fn ensure_no_log(output: &Path) -> Result<()> {
    let is_log = |directory: PathBuf| {
        let (name, log) = (name_of(output), log_name(&directory).unwrap_or_default());
        name == log || is_rotation_of(name, log)
    };
    let is_signatures = name_of(files::directory_of(output)).ends_with(SUFFIX.as_bytes());
    ensure!(
        !is_signatures && !directory_by_name(output).is_some_and(is_log),
        "{} is part of a signed log and would be overwritten; name another output",
        output.display()
    );
    Ok(())
}

/// All heads in some files. A line may have other text around its head.
pub fn read_heads(paths: &[PathBuf]) -> Result<Vec<Head>> {
    let mut heads = Vec::new();
    for path in paths {
        let (name, before) = (path.display(), heads.len());
        let source = if files::is_standard(path) { Path::new("/dev/stdin") } else { path };
        let file = text::to_utf8(&files::read_up_to(source, MAX_HEADS_FILE)?)?;
        for line in file.split(|&byte| byte == b'\n' || byte == b'\r') {
            let head = Head::parse(line);
            let is_meant = memchr::memmem::find(line, b"sigcast-log-head").is_some();
            ensure!(
                head.is_some() || !is_meant,
                "head {} of {name} is cut, wrapped or damaged",
                heads.len() - before + 1
            );
            heads.extend(head);
        }
        ensure!(heads.len() > before, "{name} holds no head; `sigcast log head` prints one");
    }
    Ok(heads)
}
