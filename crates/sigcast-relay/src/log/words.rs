//! A verifier's findings as sentences.

use std::path::Path;

use sigcast::Timestamp;
use sigcast::log::{Fault, FaultKind, Lines, MissingFile, Verdict};
use sigcast_io::{console, units};

pub fn lines(file: &Path, lines: &Lines) -> String {
    let Lines { line, count, verdict, signed_line, .. } = *lines;
    let name = console::printable(&file.to_string_lossy());
    let range = |first: u64| match count {
        1 => first.to_string(),
        _ => format!("{first}-{}", first + count - 1),
    };
    let what = match verdict {
        Verdict::Missing => {
            let (signed, s) =
                (range(signed_line.unwrap_or(line)), if count == 1 { "" } else { "s" });
            let count = units::count(count, "line");
            return format!(
                "{name}:{line}: missing: {count} before this one, signed as line{s} {signed}"
            );
        }
        Verdict::Inserted if lines.file.is_none() => {
            "inserted: this file was never signed, or is a second copy"
        }
        Verdict::Late => "signed late",
        Verdict::NotYetSigned => "not yet signed",
        Verdict::Unverifiable => "unverifiable: the signature is damaged, gone or by another key",
        other => other.name(),
    };
    format!("{name}:{}: {what}", range(line))
}

pub fn missing_file(&MissingFile { file, lines, from, until, .. }: &MissingFile) -> String {
    format!(
        "missing file: number {file}, with {} signed from {} to {}",
        units::count(lines, "line"),
        units::date(from),
        units::date(until)
    )
}

pub fn fault(&Fault { kind, from, until, .. }: &Fault) -> String {
    let date = |time: Option<Timestamp>| time.map(units::date).unwrap_or_default();
    let when = match (from, until) {
        (Some(_), Some(_)) => format!(" between {} and {}", date(from), date(until)),
        (Some(_), None) => format!(" after {}", date(from)),
        (None, Some(_)) => format!(" before {}", date(until)),
        (None, None) => String::new(),
    };
    match kind {
        FaultKind::NoSignatures => "there are no signatures".into(),
        FaultKind::LateStart => format!(
            "nothing accounts for the time{when}: earlier signatures are gone, or the key was in use \
             before this log began; if that is as it should be, give --since {}",
            date(until)
        ),
        FaultKind::UnknownKey(key) => format!(
            "the signatures{when} are by key {key}, which was not given, or by a replica of it"
        ),
        FaultKind::Revoked => format!(
            "the signatures{when} are of a revoked period or key, or their key is not trusted for this log then"
        ),
        FaultKind::Misplaced => {
            format!("signatures{when} are repeated, out of order or of another log")
        }
        FaultKind::Removed => format!("signatures are missing{when}"),
        FaultKind::Gap => format!(
            "the chain has a gap{when}: it was cut and continued, or another signer has used the key"
        ),
        FaultKind::Cut => {
            format!("the log was cut: the signatures do not reach the head of {}", date(until))
        }
        FaultKind::Rewritten => {
            format!("the log was rewritten: the signatures do not hold the head of {}", date(until))
        }
        FaultKind::BadHead => format!("the head of {} is not signed by a given key", date(until)),
        _ => format!("signatures{when} are damaged, forged or of a later version"),
    }
}
