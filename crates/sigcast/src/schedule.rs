//! The schedule of a forward-secure key, which maps times to periods.

use std::time::Duration;

use crate::bytes::Reader;
use crate::{Error, Timestamp};

/// With five-second periods, this many last 680 years.
pub(crate) const MAX_PERIODS: u64 = 1 << 32;
/// Beyond this depth, making one tree would take too long, and a key has two layers.
const DEEPEST_TREE: u32 = 20;
const SHORTEST_PERIOD: u64 = 10_000;
/// A period lasts a year at most, which keeps every time that the clock can reach within 63 bits.
const LONGEST_PERIOD: u64 = 366 * 86_400 * 1_000_000;

/// The periods of a forward-secure key. The schedule is part of the public key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Schedule {
    start: Timestamp,
    /// The period's length and the safe time are both in microseconds.
    period: u64,
    safe_time: u64,
    periods: u64,
}

/// The depth of the tree of epochs (zero for a key of one layer), and of each tree of periods.
pub(crate) struct Depths {
    pub(crate) upper: u32,
    pub(crate) lower: u32,
}

impl Schedule {
    pub(crate) fn new(
        start: Timestamp,
        period: Duration,
        safe_time: Duration,
        periods: u64,
    ) -> Result<Self, Error> {
        let micros = |time: Duration| u64::try_from(time.as_micros()).unwrap_or(u64::MAX);
        let schedule =
            Self { start, period: micros(period), safe_time: micros(safe_time), periods };
        schedule.check().map(|()| schedule)
    }

    fn check(self) -> Result<(), Error> {
        if !(SHORTEST_PERIOD..=LONGEST_PERIOD).contains(&self.period) {
            Err(Error::out_of_range("a period", "is from 10 ms to a year"))
        } else if !(2..=MAX_PERIODS).contains(&self.periods) {
            Err(Error::out_of_range("a key's lifetime", "is from 2 to 2^32 periods"))
        } else if self.safe_time <= self.period {
            Err(Error::out_of_range("a period's key", "must be safe for longer than the period"))
        } else {
            Ok(())
        }
    }

    /// The length of each period.
    pub fn period(&self) -> Duration {
        Duration::from_micros(self.period)
    }

    /// How many periods there are. They are numbered from zero.
    pub fn periods(&self) -> u64 {
        self.periods
    }

    /// How long the signer trusts a period's key to withstand cryptanalysis, once it is public.
    pub fn safe_time(&self) -> Duration {
        Duration::from_micros(self.safe_time)
    }

    /// The period in which `time` lies, or `None` outside the key's lifetime.
    pub fn period_at(&self, time: Timestamp) -> Option<u64> {
        let period = time.as_micros().checked_sub(self.start.as_micros())? / self.period;
        (period < self.periods).then_some(period)
    }

    /// When `period` begins. The key ends at the start of number [`periods`](Self::periods).
    pub fn start_of(&self, period: u64) -> Timestamp {
        let offset = period.saturating_mul(self.period);
        Timestamp::from_micros(self.start.as_micros().saturating_add(offset))
    }

    pub(crate) fn depths(self) -> Depths {
        match self.periods.next_power_of_two().ilog2() {
            depth @ ..=DEEPEST_TREE => Depths { upper: 0, lower: depth },
            depth => Depths { upper: depth / 2, lower: depth - depth / 2 },
        }
    }

    pub(crate) fn encode(self) -> Vec<u8> {
        let fields = [self.start.as_micros(), self.period, self.safe_time, self.periods];
        fields.map(u64::to_be_bytes).concat()
    }

    pub(crate) fn read(input: &mut Reader<'_>) -> Option<Self> {
        let start = Timestamp::from_micros(input.u64()?);
        Some(Self { start, period: input.u64()?, safe_time: input.u64()?, periods: input.u64()? })
            .filter(|read| read.check().is_ok())
    }
}
