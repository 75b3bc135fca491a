//! Word that a key is not to be trusted any more.

use arrayvec::ArrayVec;
use sigcast_core::{KeyId, Timestamp};

use crate::key::Schedule;

/// A revoked key is refused whatever date it claims. A forward-secure key can keep its early periods.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Revocation {
    id: ArrayVec<u8, 32>,
    theft: Option<Theft>,
}

/// The theft of a forward-secure key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Theft {
    /// The first period that the thief may hold.
    pub from_period: u64,
    /// When the theft was declared. Only an earlier receipt can vouch for a stolen period.
    pub declared_at: Option<Timestamp>,
}

impl Revocation {
    /// Revokes all that a key has signed. It may be a key of any kind, or a replica's.
    pub fn of(key: KeyId) -> Self {
        Self { id: (*key.as_bytes()).into(), theft: None }
    }

    /// Like [`Self::of`], for the first 8 to 32 bytes of the key's id. Messages show eight.
    pub fn of_start(id: &[u8]) -> Option<Self> {
        Some(Self { id: id.try_into().ok().filter(|_| id.len() >= 8)?, theft: None })
    }

    /// Spares a forward-secure key's periods before the theft. Any other key stays wholly revoked.
    pub fn after(self, theft: Theft) -> Self {
        Self { theft: Some(theft), ..self }
    }

    /// The key's id, or its start.
    pub fn id(&self) -> &[u8] {
        &self.id
    }

    /// `None` if the whole key is revoked.
    pub fn theft(&self) -> Option<Theft> {
        self.theft
    }

    /// Whether this is about `key`.
    pub fn names(&self, key: KeyId) -> bool {
        key.as_bytes().starts_with(&self.id)
    }

    /// The first signing time that is refused, for a key with these periods.
    pub(super) fn start(&self, schedule: Option<Schedule>) -> Timestamp {
        let stolen = self.theft.zip(schedule);
        stolen.map_or_else(Timestamp::default, |(theft, periods)| {
            periods.start_of(theft.from_period.min(periods.periods()))
        })
    }
}
