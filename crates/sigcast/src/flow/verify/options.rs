//! What a verifier demands beside a valid signature.

use std::time::Duration;

use sigcast_core::Timestamp;

use crate::flow::forward::ANNOUNCED_AHEAD;
use crate::key::{PublicKey, Schedule, VerifyingKey};
use crate::{Error, OptionError};

/// What a verifier demands beside a valid signature.
#[derive(Clone, Debug)]
#[must_use]
pub struct VerifierOptions {
    pub(crate) max_age: Option<Duration>,
    pub(crate) hold: Option<Duration>,
    pub(crate) throttle: bool,
    pub(crate) checks_continuity: bool,
    /// How many levels of a signature are checked.
    level: usize,
    least_strength: u32,
    max_skew: Duration,
}

/// When a period's packets may arrive: ForwardDiffSig's condition, counted from the period's end.
#[derive(Clone, Copy)]
pub(crate) struct ArrivalWindow {
    schedule: Schedule,
    delay: Duration,
    skew: Duration,
}

impl ArrivalWindow {
    pub(crate) fn holds(&self, signed_at: Timestamp, arrived: Timestamp) -> bool {
        let Self { schedule, delay, skew } = *self;
        schedule.period_at(signed_at).is_some_and(|period| {
            let last = schedule.start_of(period + 1).saturating_add(delay).saturating_add(skew);
            (schedule.start_of(period).saturating_sub(skew)..=last).contains(&arrived)
        })
    }
}

impl VerifierOptions {
    /// For a live flow: packets are fresh for 10 s, payloads wait 2 s for their manifest, and
    /// failing signature checks are throttled.
    pub fn new() -> Self {
        Self {
            max_age: Some(Duration::from_secs(10)),
            hold: Some(Duration::from_secs(2)),
            throttle: true,
            checks_continuity: false,
            level: usize::MAX,
            least_strength: 0,
            max_skew: Duration::from_secs(10),
        }
    }

    /// For a file: a packet of any age is accepted, and every packet gets its full check.
    /// Its memory grows with the number of blocks.
    pub fn recorded() -> Self {
        Self { max_age: None, hold: None, throttle: false, checks_continuity: true, ..Self::new() }
    }

    /// Whether to track what [`continuity`](crate::flow::Receiver::continuity) reports. A verifier
    /// of a file does so by default. Tracking takes memory for each stream and run.
    pub fn checks_continuity(self, checks_continuity: bool) -> Self {
        Self { checks_continuity, ..self }
    }

    /// Sets how far from its arrival a packet's signing time may lie before the packet is stale.
    pub fn max_age(self, max_age: Option<Duration>) -> Self {
        Self { max_age, ..self }
    }

    /// How far this clock may be from a forward-secure signer's. The default is 10 s.
    ///
    /// Fresh packets must also meet ForwardDiffSig's security condition: they arrive within their
    /// period, widened by this skew at both ends and by the maximum age at its end. A key is
    /// refused if that window outlasts its [safe time](crate::key::Schedule::safe_time).
    pub fn max_skew(self, max_skew: Duration) -> Self {
        Self { max_skew, ..self }
    }

    /// How long a payload waits for its manifest or announcement. Even with `None`, a payload is
    /// given up once 16,384 others or 12 MiB are waiting, or 65,536 have come after it.
    pub fn hold(self, hold: Option<Duration>) -> Self {
        Self { hold, ..self }
    }

    /// Checks only the first `level` levels of eFFS signatures, which is faster and weaker.
    ///
    /// A key is refused if it then has less than `least_strength` bits: see
    /// [`PublicKey::strength_at`](crate::key::PublicKey::strength_at). What such a verifier
    /// delivers is no evidence, and its replay floors must not be given to a stronger one.
    pub fn level(self, level: usize, least_strength: u32) -> Self {
        Self { level, least_strength, ..self }
    }

    /// The key as a verifier of this level holds it.
    pub(crate) fn verifying_key(&self, key: &PublicKey) -> Result<VerifyingKey, Error> {
        let (level, least) = (self.level, self.least_strength);
        let strength = key.strength_at(level);
        if level == 0 {
            return Err(Error::out_of_range("levels", "count from 1"));
        }
        if strength < least {
            return Err(OptionError::TooWeak { key: key.id(), level, strength, least }.into());
        }
        Ok(VerifyingKey::new(key.clone()).weakened_to(level))
    }

    /// When packets of a key with this schedule may arrive, if that is limited.
    pub(crate) fn arrival_window(
        &self,
        schedule: Option<Schedule>,
    ) -> Result<Option<ArrivalWindow>, Error> {
        let Some((schedule, delay)) = schedule.zip(self.max_age) else { return Ok(None) };
        let window = [ANNOUNCED_AHEAD, delay, self.max_skew, self.max_skew]
            .into_iter()
            .fold(schedule.period(), Duration::saturating_add);
        if window >= schedule.safe_time() {
            return Err(OptionError::OutlastsKey { window, safe_time: schedule.safe_time() }.into());
        }
        Ok(Some(ArrivalWindow { schedule, delay, skew: self.max_skew }))
    }

    /// The time before which everything is stale, once something dated `fresh` has been accepted.
    pub(crate) fn stale_before(&self, fresh: Timestamp) -> Timestamp {
        fresh.saturating_sub(self.max_age.map_or(Duration::MAX, |age| age.saturating_mul(2)))
    }

    #[inline]
    pub(crate) fn is_fresh(&self, signed_at: Timestamp, now: Timestamp) -> bool {
        self.max_age.is_none_or(|max_age| signed_at.is_within(max_age, now))
    }
}

impl Default for VerifierOptions {
    fn default() -> Self {
        Self::new()
    }
}
