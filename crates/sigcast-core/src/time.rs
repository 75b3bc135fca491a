//! Timestamps. This crate reads no clock, so callers pass the time in.

use core::time::Duration;

/// A wall-clock time, in microseconds since 1970-01-01 UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(u64);

impl Timestamp {
    /// The time `micros` microseconds after the start of 1970.
    pub const fn from_micros(micros: u64) -> Self {
        Self(micros)
    }

    /// Microseconds since the start of 1970.
    pub const fn as_micros(self) -> u64 {
        self.0
    }

    /// The time `duration` later, or the last that can be expressed.
    pub fn saturating_add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(micros(duration)))
    }

    /// The time `duration` earlier, or the start of 1970.
    pub fn saturating_sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(micros(duration)))
    }

    /// The time since `earlier`, or zero if that is later.
    pub fn saturating_since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }

    /// Whether `other` is no further than `distance` before or after.
    #[inline]
    pub fn is_within(self, distance: Duration, other: Self) -> bool {
        self.0.abs_diff(other.0) <= micros(distance)
    }
}

#[cfg(feature = "std")]
impl From<std::time::SystemTime> for Timestamp {
    /// Times before 1970 become its first instant.
    fn from(time: std::time::SystemTime) -> Self {
        Self(micros(time.duration_since(std::time::UNIX_EPOCH).unwrap_or_default()))
    }
}

#[inline]
fn micros(duration: Duration) -> u64 {
    duration.as_micros().try_into().unwrap_or(u64::MAX)
}
