//! Whether an input must be a whole recording, and what to say where it is not.

use sigcast::flow::{Continuity, Flaw};
use sigcast_io::units::count;

use crate::report::Wholeness;

/// What is asked of an input beside that each packet is authentic.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Completeness {
    /// All that was signed is there, in order, up to an end mark.
    Whole,
    /// What is there is in order.
    Partial,
}

impl Completeness {
    pub fn from_flags(is_partial: bool, is_whole: bool) -> Option<Self> {
        is_whole.then_some(Self::Whole).or(is_partial.then_some(Self::Partial))
    }

    pub(crate) fn judge(self, found: &Continuity) -> Wholeness {
        let holds = if self == Self::Whole { found.is_whole() } else { found.misplaced() == 0 };
        let mut findings = Vec::from_iter(found.flaws().iter().map(|(_, flaw)| describe(flaw)));
        if !holds && found.misplaced() == 0 {
            findings
                .push("--partial accepts an extract, or a file that is still being written".into());
        }
        if found.runs() > 1 {
            findings.push(format!(
                "it holds {} runs of its signer, and nothing signed ties one run to another",
                found.runs()
            ));
        }
        let (missing, misplaced, unfinished) =
            (found.missing(), found.misplaced(), found.unfinished());
        Wholeness { holds, missing, misplaced, unfinished, runs: found.runs(), findings }
    }
}

fn describe(flaw: &Flaw) -> String {
    match *flaw {
        Flaw::Missing { first: 0, count: missing } => {
            format!("missing: {} at the start of a run", count(missing, "payload"))
        }
        Flaw::Missing { first, count: 1 } => {
            format!("missing: the payload with sequence number {first}")
        }
        Flaw::Missing { first, count } => {
            format!("missing: {count} payloads, from sequence number {first} on")
        }
        Flaw::OutOfOrder { sequence, after } => {
            format!(
                "out of place: sequence number {sequence} comes after {after}, in the wrong order"
            )
        }
        Flaw::Early(sequence) => {
            format!("out of place: sequence number {sequence} comes far too early")
        }
        Flaw::Interleaved(sequence) => {
            format!("out of place: another run lies before sequence number {sequence}")
        }
        Flaw::Unfinished(after) => format!(
            "unfinished: still being written, or cut; no end mark follows sequence number {after}"
        ),
        _ => "out of place: a payload is there more often than it was signed".into(),
    }
}
