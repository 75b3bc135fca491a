//! What `log verify` prints and lists. There may be millions of findings, so none is kept.

use std::io::{self, BufWriter, Stdout, Write};
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};
use sigcast::log::{Finding, Lines, Summary, Verdict};
use sigcast_io::{Ending, Output, console, files, units};
use sigcast_relay::log::check::Log;

const COLUMNS: &str = "file,line,verdict,count,signed_line,signed_at\n";

pub(super) struct Results {
    out: Option<BufWriter<Stdout>>,
    is_json: bool,
    has_findings: bool,
    /// Late lines wait here, so that those of many blocks are shown as one range.
    late: Option<(Lines, String, Value)>,
    verdicts: Option<Verdicts>,
}

struct Verdicts {
    output: Output,
    is_json: bool,
}

impl Results {
    pub(super) fn new(is_json: bool, verdicts: Option<&Path>) -> Result<Self> {
        let out = (!verdicts.is_some_and(files::is_standard)).then(|| BufWriter::new(io::stdout()));
        let verdicts = verdicts.map(Verdicts::create).transpose()?;
        Ok(Self { out, is_json, has_findings: false, late: None, verdicts })
    }

    pub(super) fn begin(&mut self, log: &Path) -> io::Result<()> {
        self.has_findings = false;
        let name = console::printable_json(&json!(log.to_string_lossy()));
        self.write_if(self.is_json, &format!("{{\"log\":{name},\"findings\":["))
    }

    pub(super) fn add(&mut self, log: &Log, mut finding: Finding) -> io::Result<()> {
        if let Finding::Lines(lines) = &mut finding {
            let list = |verdicts: &mut Verdicts| verdicts.list(log.path(lines.given), lines);
            self.verdicts.iter_mut().try_for_each(list).map_err(io::Error::other)?;
            lines.signed_at = None;
            if let Some((late, ..)) = &mut self.late
                && late.absorb(lines)
            {
                *lines = *late;
                self.late = None;
            }
        }
        self.show_late()?;
        let told = |is_wanted: bool| if is_wanted { log.describe(&finding) } else { String::new() };
        match finding {
            Finding::Lines(Lines { verdict: Verdict::Verified, .. }) => Ok(()),
            Finding::Lines(lines) => {
                let (words, object) =
                    (told(!self.is_json), self.is_json.then(|| about(log, &lines)));
                if lines.verdict != Verdict::Late {
                    return self.show(&words, &object.unwrap_or_default());
                }
                self.late = Some((lines, words, object.unwrap_or_default()));
                Ok(())
            }
            Finding::MissingFile(file) => {
                let object = json!({
                    "verdict": "missing_file",
                    "file_number": file.file,
                    "count": file.lines,
                    "from": units::date(file.from),
                    "until": units::date(file.until),
                    "message": told(true),
                });
                self.show(&told(true), &object)
            }
            Finding::Fault(fault) => {
                let (from, until) = (fault.from.map(units::date), fault.until.map(units::date));
                let object = json!({ "verdict": fault.kind.name(), "from": from, "until": until, "message": told(true) });
                self.show(&told(true), &object)
            }
        }
    }

    /// A failure that the library does not judge.
    pub(super) fn complain(&mut self, name: &str, why: &str) -> io::Result<()> {
        self.show_late()?;
        self.show(&console::printable(why), &json!({ "verdict": name, "message": why }))
    }

    pub(super) fn end(&mut self, summary: &Summary, is_intact: bool) -> io::Result<()> {
        self.show_late()?;
        let lines =
            Verdict::ALL.map(|verdict| (verdict.name().into(), summary.lines(verdict).into()));
        let rest = json!({
            "verified": is_intact,
            "lines": Value::Object(lines.into_iter().collect()),
            "missing_files": summary.missing_files,
            "unchecked_files": summary.unchecked_files,
            "signed_from": summary.starts_at.map(units::date),
            "signed_until": summary.head.as_ref().map(|head| units::date(head.signed_at())),
        });
        self.write_if(self.is_json, &format!("],{}\n", &rest.to_string()[1..]))?;
        self.out.iter_mut().try_for_each(Write::flush)
    }

    pub(super) fn finish(self) -> Result<()> {
        self.verdicts.map_or(Ok(()), |verdicts| verdicts.output.finish(Ending::Whole))
    }

    fn show_late(&mut self) -> io::Result<()> {
        self.late.take().map_or(Ok(()), |(_, words, object)| self.show(&words, &object))
    }

    fn show(&mut self, words: &str, object: &Value) -> io::Result<()> {
        let comma = if std::mem::replace(&mut self.has_findings, true) { "," } else { "" };
        match self.is_json {
            true => self.write_if(true, &format!("{comma}{}", console::printable_json(object))),
            false => self.write_if(true, &format!("{words}\n")),
        }
    }

    fn write_if(&mut self, is_wanted: bool, text: &str) -> io::Result<()> {
        let Some(out) = self.out.as_mut().filter(|_| is_wanted) else { return Ok(()) };
        out.write_all(text.as_bytes())
    }
}

fn about(log: &Log, lines: &Lines) -> Value {
    let Lines { given, line, count, verdict, signed_line, .. } = *lines;
    let file = log.path(given).to_string_lossy();
    json!({ "verdict": verdict.name(), "file": file, "line": line, "count": count, "signed_line": signed_line })
}

impl Verdicts {
    fn create(path: &Path) -> Result<Self> {
        let (mut output, is_json) = (Output::create(path, false)?, files::is_named_json(path));
        if !is_json {
            output.buffer.extend(COLUMNS.as_bytes());
        }
        Ok(Self { output, is_json })
    }

    /// Each line that is there gets a row, and each run of missing lines one row.
    fn list(&mut self, file: &Path, lines: &Lines) -> Result<()> {
        let is_missing = lines.verdict == Verdict::Missing;
        let (rows, count) = if is_missing { (1, lines.count) } else { (lines.count, 1) };
        let (name, verdict) = (file.to_string_lossy(), lines.verdict.name());
        let time = lines.signed_at.map(units::date);
        let (name, time, nothing) = match self.is_json {
            true => (console::printable_json(&json!(name)), json!(time).to_string(), "null"),
            false => (csv_field(&name), time.unwrap_or_default(), ""),
        };
        for row in 0..rows {
            let (out, line) = (&mut self.output.buffer, lines.line + row);
            let signed = lines.signed_line.map(|first| first + row);
            let signed: &dyn std::fmt::Display = signed.as_ref().map_or(&nothing, |line| line);
            match self.is_json {
                true => writeln!(
                    out,
                    r#"{{"file":{name},"line":{line},"verdict":"{verdict}","count":{count},"signed_line":{signed},"signed_at":{time}}}"#
                ),
                false => writeln!(out, "{name},{line},{verdict},{count},{signed},{time}"),
            }?;
            self.output.wrote()?;
        }
        Ok(())
    }
}

/// A spreadsheet would run a name that begins like a formula, so such a path gets `./` in front.
fn csv_field(path: &str) -> String {
    let is_safe = path.starts_with(|first: char| first.is_alphanumeric() || "./".contains(first));
    let path = console::printable(&format!("{}{path}", if is_safe { "" } else { "./" }));
    if path.contains([',', '"', ';']) { format!("\"{}\"", path.replace('"', "\"\"")) } else { path }
}
