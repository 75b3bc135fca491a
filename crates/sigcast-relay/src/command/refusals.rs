//! Says why a command was refused.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use sigcast::Timestamp;
use sigcast::command::{Freshness, Header, Verdict};
use sigcast::flow::Rejection;
use sigcast_io::{Origin, console, units};

use crate::job::{CommandVerifying, Naming};
use crate::report::Tally;

/// Each kind of refusal is explained this often at most, so that junk cannot fill a log.
const EXPLAINED_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Refusals {
    explained_at: HashMap<&'static str, Instant>,
    logs_all: bool,
}

/// A refused datagram, and what it was held against.
pub(super) struct Refused<'a> {
    pub(super) datagram: &'a [u8],
    pub(super) arrived: Timestamp,
    pub(super) job: &'a CommandVerifying,
    pub(super) freshness: Freshness,
    pub(super) is_piped: bool,
    pub(super) naming: &'a Naming,
}

impl Refusals {
    pub(super) fn new(logs_all: bool) -> Self {
        Self { explained_at: HashMap::new(), logs_all }
    }

    /// Counts a refusal, and explains it unless one of its kind was just explained.
    pub(super) fn note(
        &mut self,
        tally: &mut Tally,
        reason: &'static str,
        origin: &Origin<'_>,
        cause: impl FnOnce() -> String,
    ) {
        tally.reject(reason);
        let is_due = |last: &Instant| last.elapsed() >= EXPLAINED_EVERY;
        if self.logs_all || self.explained_at.get(reason).is_none_or(is_due) {
            self.explained_at.insert(reason, Instant::now());
            let mut message =
                format!("number {} is refused as {reason}: {}", origin.item.number, cause());
            if let Some(source) = origin.item.source().filter(|_| self.logs_all) {
                message += &format!(" (from {source})");
            }
            console::notice(message);
        }
    }
}

impl Refused<'_> {
    pub(super) fn cause(&self, verdict: &Verdict<'_>) -> String {
        let Ok(header) = Header::parse(self.datagram) else {
            return "it is no signed command".into();
        };
        match verdict {
            Verdict::Forbidden { field, value, .. } => {
                format!("it is authentic, but its key is not trusted with {field} being {value}")
            }
            Verdict::ForbiddenStream => {
                "it is authentic, but its key's streams in --trust do not include its stream".into()
            }
            Verdict::Superseded { newest, .. } => format!(
                "it is dated {}, before a command of {} for the same target, which has been delivered; \
                 if they are for different targets, name target_fields in --trust",
                units::date(header.serial.signed_at()),
                units::date(newest.signed_at())
            ),
            Verdict::UnsafeKey { key, .. } => {
                format!("key {key} has signed two commands under one mask; replace the key")
            }
            Verdict::Rejected(reason) => self.cause_of_rejection(*reason, &header),
            other => format!("it is {}", other.name()),
        }
    }

    fn cause_of_rejection(&self, reason: Rejection, header: &Header) -> String {
        let &Self { arrived, job, naming, .. } = self;
        let signed_at = header.serial.signed_at();
        let (early, late) =
            (signed_at.saturating_since(arrived), arrived.saturating_since(signed_at));
        match (reason, self.freshness) {
            (Rejection::UnknownKey, _) => {
                let keys = job.keys();
                let ids = keys.iter().take(8).map(|trust| trust.key().id().to_string());
                let (hint, ids) = (hex::encode(header.key_hint), Vec::from_iter(ids).join(", "));
                format!(
                    "it names a key whose id starts with {hint}, but the trusted keys are {ids}"
                )
            }
            (Rejection::WrongStream, _) => {
                format!("it was not signed for {naming}; give the signer's name with --stream")
            }
            (Rejection::Stale, Freshness::Clock(max_age)) if early.max(late) > max_age => format!(
                "it is dated {} {} its arrival: clock skew past --max-age, or a replay{}",
                units::duration(early.max(late)),
                if early > late { "after" } else { "before" },
                if self.is_piped { crate::stage::PIPES_ARE_LIVE } else { "" }
            ),
            (Rejection::Stale, _) => format!(
                "it is dated {}, before commands that may have been delivered already, so it may be a replay",
                units::date(signed_at)
            ),
            (Rejection::OutsideValidity, _) => format!(
                "it is dated {}, outside its key's not_before and not_after; or its key is revoked, or the trust list has ended",
                units::date(signed_at)
            ),
            (Rejection::Malformed, _) => "it is cut short, or does not fit its key's schema".into(),
            _ => "it was altered or forged".into(),
        }
    }
}
