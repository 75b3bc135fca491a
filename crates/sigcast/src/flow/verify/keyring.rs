//! The keys that a verifier trusts, each with its dates and its replay state.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use sigcast_core::packet::run::{RunId, SaltLayout};
use sigcast_core::packet::wire::BlockFields;
use sigcast_core::{KeyId, Rejection, Stream, Timestamp};

use super::options::{ArrivalWindow, VerifierOptions};
use super::replay::ReplayWindow;
use crate::Error;
use crate::key::VerifyingKey;
use crate::scheme::Cost;
use crate::trust::{Keys, Latest, Trust};

/// A verifier's totals for one key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeyCounters {
    /// Payloads delivered.
    pub delivered: u64,
    /// How many authentic packets or listings were for a stream that the key is not trusted for.
    pub forbidden: u64,
}

pub(crate) struct TrustedKey {
    pub(crate) key: VerifyingKey,
    pub(crate) id: KeyId,
    /// What the key is trusted for. The list is empty once the key is withdrawn.
    grants: Vec<Trust>,
    /// Whether the signed list that the key is from has ended.
    has_ended: bool,
    arrival_window: Option<ArrivalWindow>,
    /// Each key has its own window, so that one signer cannot raise the floor under another.
    pub(crate) replay: ReplayWindow,
    /// The floor that the caller set. The window's own floor also rises as the window forgets.
    pub(crate) floor: Option<Timestamp>,
    /// The signing times that an earlier process may have delivered.
    before_restart: Vec<RangeInclusive<Timestamp>>,
    pub(crate) tally: KeyCounters,
    /// The run of the key's latest block. It tells apart keys that share a hint, and proves nothing.
    run: Option<RunId>,
}

impl TrustedKey {
    /// Whether a forward-secure key's packet came while its period's key was safe.
    #[inline]
    pub(crate) fn is_timely(&self, signed_at: Timestamp, arrived: Timestamp) -> bool {
        self.arrival_window.is_none_or(|arrival_window| arrival_window.holds(signed_at, arrived))
    }

    /// Whether the key needs an announcement that has not come, to check this block.
    pub(crate) fn awaits(&self, block: &BlockFields) -> bool {
        self.key.awaits_announcement(block.name.id, block.signature_len.into())
    }

    pub(crate) fn cost(&self, block: &BlockFields) -> Cost {
        self.key.cost(block.name.id, block.signature_len.into())
    }

    pub(crate) fn note_run(&mut self, block: &BlockFields) {
        self.run = Some(run_of(block));
    }

    /// Whether the key is trusted for what it signs at this time.
    #[inline]
    pub(crate) fn check(&self, signed_at: Timestamp) -> Result<(), Rejection> {
        if self.has_ended {
            return Err(Rejection::OutsideValidity);
        }
        Trust::check(&self.grants, signed_at, |_| true)
    }

    /// Like [`Self::check`], and also checks the stream of something that is authentic.
    #[inline]
    pub(crate) fn permits(
        &mut self,
        stream: &Stream,
        signed_at: Timestamp,
    ) -> Result<(), Rejection> {
        if self.has_ended {
            return Err(Rejection::OutsideValidity);
        }
        Trust::check(&self.grants, signed_at, |scope| scope.allows_stream(stream)).inspect_err(
            |reason| self.tally.forbidden += u64::from(*reason == Rejection::Forbidden),
        )
    }

    #[inline]
    pub(crate) fn is_before_restart(&self, signed_at: Timestamp) -> bool {
        self.before_restart.iter().any(|span| span.contains(&signed_at))
    }
}

/// The trusted keys. Each keeps its position for good, so caches can name a key by position. A
/// withdrawn key keeps its replay floor, in case it comes back.
pub(crate) struct Keyring {
    keys: Vec<TrustedKey>,
    /// The positions of the keys with each hint. The one that signed most lately is the first.
    by_hint: Vec<Vec<usize>>,
    has_forward_key: bool,
    /// Callers' floors for keys that have not been trusted yet.
    floors: HashMap<KeyId, Timestamp>,
    options: VerifierOptions,
    latest: Latest,
    has_ended: bool,
}

impl Keyring {
    pub(crate) fn new(keys: Keys, options: &VerifierOptions) -> Result<Self, Error> {
        let mut ring = Self {
            keys: Vec::new(),
            by_hint: vec![Vec::new(); 1 << u8::BITS],
            has_forward_key: false,
            floors: HashMap::new(),
            options: options.clone(),
            latest: Latest::default(),
            has_ended: false,
        };
        ring.replace(keys).map(|()| ring)
    }

    pub(crate) fn replace(&mut self, given: Keys) -> Result<(), Error> {
        given.ensure_any()?;
        if self.latest.is_past(&given) {
            return Ok(());
        }
        let at_depth = |grant: &Trust| {
            let arrival_window = self.options.arrival_window(grant.key().schedule())?;
            Ok((arrival_window, self.options.verifying_key(grant.key())?, grant.clone()))
        };
        // A fleet's list may hold a key that does not suit this verifier. Its other news must still count.
        let keys = given.iter().map(at_depth).filter(|key| key.is_ok() || given.edition.is_none());
        let keys = keys.collect::<Result<Vec<_>, Error>>()?;
        self.latest.take(&given);
        self.keys.iter_mut().for_each(|trusted| trusted.grants.clear());
        for (arrival_window, key, grant) in keys {
            if let Some(trusted) = self.find(key.id()) {
                trusted.grants.push(grant);
                continue;
            }
            self.by_hint[usize::from(key.id().hint())].push(self.keys.len());
            self.has_forward_key |= key.schedule().is_some();
            self.keys.push(TrustedKey {
                id: key.id(),
                key,
                grants: vec![grant],
                has_ended: self.has_ended,
                arrival_window,
                replay: ReplayWindow::new(&self.options),
                floor: None,
                before_restart: Vec::new(),
                tally: KeyCounters::default(),
                run: None,
            });
        }
        for withdrawn in self.keys.iter_mut().filter(|trusted| trusted.grants.is_empty()) {
            withdrawn.replay.close();
        }
        for (key, floor) in std::mem::take(&mut self.floors) {
            self.raise_floor(key, floor);
        }
        Ok(())
    }

    /// Has a live verifier trust no key while `now` is past the end of its signed list.
    #[inline]
    pub(crate) fn note_time(&mut self, now: Timestamp) {
        if self.options.throttle && self.latest.has_ended(now) != self.has_ended {
            self.has_ended = !self.has_ended;
            self.keys.iter_mut().for_each(|trusted| trusted.has_ended = self.has_ended);
        }
    }

    pub(crate) fn raise_floor(&mut self, key: KeyId, floor: Timestamp) {
        if let Some(trusted) = self.find(key) {
            trusted.replay.raise_floor(floor);
            trusted.floor = trusted.floor.max(Some(floor));
        } else {
            let kept = self.floors.entry(key).or_default();
            *kept = floor.max(*kept);
        }
    }

    pub(crate) fn resume(&mut self, key: KeyId, spans: &[RangeInclusive<Timestamp>]) {
        match self.find(key) {
            Some(trusted) => trusted.before_restart = spans.into(),
            None => spans.iter().for_each(|span| self.raise_floor(key, *span.end())),
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &TrustedKey> {
        self.keys.iter()
    }

    /// The positions of the keys that could have signed something with this hint and time.
    pub(crate) fn hinted(&self, hint: u8, signed_at: Timestamp) -> impl Iterator<Item = usize> {
        self.with_hint(hint).filter(move |&key| self[key].check(signed_at).is_ok())
    }

    /// The first of [`Self::hinted`], or why there is none.
    pub(crate) fn first_hinted(&self, hint: u8, signed_at: Timestamp) -> Result<usize, Rejection> {
        self.hinted(hint, signed_at).next().ok_or_else(|| {
            let is_known = self.with_hint(hint).any(|key| !self[key].grants.is_empty());
            if is_known { Rejection::OutsideValidity } else { Rejection::UnknownKey }
        })
    }

    /// Makes `key` the first to be tried among those with its hint.
    pub(crate) fn prefer(&mut self, key: usize) {
        let alike = &mut self.by_hint[usize::from(self.keys[key].id.hint())];
        if let Some(at) = alike.iter().position(|&other| other == key) {
            alike[..=at].rotate_right(1);
        }
    }

    /// The positions of the block's hinted keys that await no announcement, and so can check it.
    pub(crate) fn able_to_check(&self, block: &BlockFields) -> impl Iterator<Item = usize> {
        self.hinted(block.key_hint, block.name.id).filter(|&key| !self[key].awaits(block))
    }

    /// The one of [`Self::able_to_check`] that has signed the block's run before, or else the first.
    pub(crate) fn likeliest(&self, block: &BlockFields) -> Option<usize> {
        let (mut able, run) = (self.able_to_check(block).peekable(), Some(run_of(block)));
        let first = able.peek().copied();
        able.find(|&key| self[key].run == run).or(first)
    }

    pub(crate) fn has_forward_key(&self) -> bool {
        self.has_forward_key
    }

    fn with_hint(&self, hint: u8) -> impl Iterator<Item = usize> {
        self.by_hint[usize::from(hint)].iter().copied()
    }

    fn find(&mut self, id: KeyId) -> Option<&mut TrustedKey> {
        let key = self.with_hint(id.hint()).find(|&key| self[key].id == id)?;
        Some(&mut self.keys[key])
    }
}

fn run_of(block: &BlockFields) -> RunId {
    SaltLayout::of(block.node_width).read(&block.name.salt).run
}

impl std::ops::Index<usize> for Keyring {
    type Output = TrustedKey;

    fn index(&self, key: usize) -> &TrustedKey {
        &self.keys[key]
    }
}

impl std::ops::IndexMut<usize> for Keyring {
    fn index_mut(&mut self, key: usize) -> &mut TrustedKey {
        &mut self.keys[key]
    }
}
