//! The secret half of a forward-secure key, which evolves from period to period.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use zeroize::Zeroizing;

use super::layers::Layers;
use super::nodes::{Keygen, TreeId};
use super::signing::{ActiveKeys, PeriodKey};
use super::stored::{self, State};
use super::{Depths, Public, Schedule};
use crate::bignum::wiping_stack;
use crate::key::{KeyError, KeySpec, PublicKey, Scheme, SecretKey};
#[cfg(feature = "key-files")]
use crate::key::{SecretText, ensure_no_other_secret, pem_section};
use crate::schedule::MAX_PERIODS;
use crate::{Error, OptionError, Timestamp, Workers, random};

const LABEL: &str = "SIGCAST FORWARD KEY";
const SEALER_LABEL: &str = "SIGCAST SEALING KEY";
const MAX_LIFETIME: Duration = Duration::from_secs(36_525 * 86_400);

/// How deep the stack grows while seeds are handled, with room to spare.
const STACK: usize = 64 << 10;

/// The kind of [`ForwardKey`] to make.
#[derive(Clone, Debug)]
#[must_use]
pub struct ForwardOptions {
    spec: KeySpec,
    period: Duration,
    lifetime: Option<Duration>,
    safe_time: Duration,
    sealer: Option<KeySpec>,
}

impl ForwardOptions {
    /// The defaults: a key of `spec` for every five seconds, each taken to be safe for ten years,
    /// with no planned end and with ML-DSA-44 seals.
    pub fn new(spec: impl Into<KeySpec>) -> Self {
        Self {
            spec: spec.into(),
            period: Duration::from_secs(5),
            lifetime: None,
            safe_time: Duration::from_secs(3653 * 86_400),
            sealer: Some(Scheme::MlDsa44.into()),
        }
    }

    /// How long each key is used, from 10 ms to a year. A thief can forge that far back.
    pub fn period(self, period: Duration) -> Self {
        Self { period, ..self }
    }

    /// When the key ends. A key of up to 2^20 periods has shorter signatures than one with no end.
    pub fn lifetime(self, lifetime: Option<Duration>) -> Self {
        Self { lifetime, ..self }
    }

    /// See [`Schedule::safe_time`].
    pub fn safe_time(self, safe_time: Duration) -> Self {
        Self { safe_time, ..self }
    }

    /// The scheme of the sealing key: a second forward-secure key on the same schedule, which
    /// certifies the first and seals what it signs in each period. With `None` nothing is sealed.
    pub fn sealer(self, sealer: Option<KeySpec>) -> Self {
        Self { sealer, ..self }
    }

    /// How many keys [`ForwardKey::generate`] makes, which is nearly all of its work.
    pub fn work(&self) -> Result<u64, Error> {
        let Depths { upper, lower } = self.schedule(Timestamp::default())?.depths();
        Ok(((1 << lower) + if upper > 0 { 1 << upper } else { 0 })
            << usize::from(self.sealer.is_some()))
    }

    fn schedule(&self, start: Timestamp) -> Result<Schedule, Error> {
        if self.lifetime.is_some_and(|lifetime| lifetime > MAX_LIFETIME) {
            return Err(Error::out_of_range("a lifetime", "is at most 100 years, or has no end"));
        }
        let period = self.period.as_micros().max(1);
        let periods = self.lifetime.map(|lifetime| lifetime.as_micros().div_ceil(period));
        let periods = periods.map_or(MAX_PERIODS, |periods| periods.try_into().unwrap_or(u64::MAX));
        Schedule::new(start, self.period, self.safe_time, periods)
    }
}

/// A forward-secure secret key. Once [advanced](Self::advance), it signs for no earlier period.
///
/// Call [`advance_within`](Self::advance_within) at the start of each period, also when idle, and
/// replace the stored key at once: any copy that remains can sign for the periods that it still holds.
///
/// ```
/// use std::time::{Duration, SystemTime};
/// use sigcast::flow::{Signer, SignerOptions};
/// use sigcast::key::{ForwardKey, ForwardOptions, Scheme};
///
/// let now = SystemTime::now().into();
/// let options = ForwardOptions::new(Scheme::Ed25519).lifetime(Some(Duration::from_secs(600)));
/// let mut key = ForwardKey::generate(&options, now, None, &|_| {})?;
/// // The signer follows the key from period to period.
/// let signer = Signer::new(key.signing_key(), &SignerOptions::new())?;
///
/// let a_week = Duration::from_secs(7 * 86_400);
/// key.advance_within(now.saturating_add(Duration::from_secs(61)), a_week)?;
/// assert_eq!(key.period(), 12);
/// let stored = key.to_pem()?;
/// # Ok::<(), sigcast::Error>(())
/// ```
pub struct ForwardKey {
    public: Arc<Public>,
    signing: SecretKey,
    active: Arc<ActiveKeys>,
    pub(super) state: State,
    /// The keys of the present period and the next, as far as there are any.
    keys: Vec<Arc<PeriodKey>>,
    sealer: Option<Box<Self>>,
}

impl ForwardKey {
    /// Makes a key whose first period begins at `start`. `progress` gets the count of keys made.
    pub fn generate(
        options: &ForwardOptions,
        start: Timestamp,
        workers: Option<&dyn Workers>,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<Self, Error> {
        let (schedule, made) = (options.schedule(start)?, AtomicU64::new(0));
        let on_key = || progress(made.fetch_add(1, Ordering::Relaxed) + 1);
        let keygen = Keygen { workers, on_key: Some(&on_key) };
        let tier = |spec, sealer| {
            let id = TreeId(random::array()?);
            Self::derive(spec, schedule, id, &*random::seed()?, sealer, keygen)
        };
        wiping_stack::<STACK, _>(|| {
            tier(options.spec, options.sealer.map(|spec| tier(spec, None)).transpose()?)
        })
    }

    pub(super) fn derive(
        spec: KeySpec,
        schedule: Schedule,
        id: TreeId,
        seed: &[u8; 32],
        sealer: Option<Self>,
        keygen: Keygen<'_>,
    ) -> Result<Self, Error> {
        let ahead = Layers::new(id, spec, seed, schedule.depths(), keygen)?;
        let mut public =
            Public::new(schedule, id, ahead.root(), ahead.periods.key()?.public_key().clone());
        if let Some(sealer) = &sealer {
            let mut certificate = Vec::new();
            let first = sealer.signing.at(schedule.start_of(0))?;
            first.key.sign(&public.certified_message(), &mut certificate)?;
            let sealer = sealer.public_key().clone();
            public = public.sealed_by(sealer, &certificate).ok_or(Error::Signing)?;
        }
        let state = State { period: 0, seed: Zeroizing::default(), proof: Vec::new(), ahead };
        let mut key = Self::new(public, sealer, state);
        key.enter(0).map(|()| key)
    }

    /// The one key that verifies all periods.
    pub fn public_key(&self) -> &PublicKey {
        self.signing.public_key()
    }

    /// The key to give a [`Signer`](crate::flow::Signer). It signs for the present period and the
    /// next, and for none once this key is dropped.
    pub fn signing_key(&self) -> &SecretKey {
        &self.signing
    }

    /// The key's periods.
    pub fn schedule(&self) -> Schedule {
        self.public.schedule
    }

    /// The earliest period that the key can sign for, or the number of periods once it has ended.
    pub fn period(&self) -> u64 {
        self.state.period
    }

    /// Gives up all periods that ended by `now`, for good, and returns whether there were any.
    ///
    /// The key trusts `now`, which suits virtual time or a time that is already checked. For the
    /// host's clock, call [`advance_within`](Self::advance_within). After an error the key signs
    /// nothing, and must not be stored.
    pub fn advance(&mut self, now: Timestamp) -> Result<bool, Error> {
        let schedule = self.schedule();
        if now < schedule.start_of(self.period() + 1) || self.period() == schedule.periods() {
            return Ok(false);
        }
        let period = schedule.period_at(now).unwrap_or(schedule.periods());
        wiping_stack::<STACK, _>(|| self.enter(period))
            .inspect_err(|_| self.active.replace(Vec::new()))?;
        self.sealer.as_mut().map_or(Ok(true), |sealer| sealer.advance(now))
    }

    /// Like [`advance`](Self::advance), but gives [`Error::Option`] and changes nothing if `now` is
    /// more than `max_jump` past the present period.
    ///
    /// Where `now` is the host's clock, a step of that clock since the first call erases nothing
    /// until it has [lasted](crate::clock::SteadyClock::SETTLING_TIME). Meanwhile the key and its signers
    /// go by the time since boot.
    pub fn advance_within(&mut self, now: Timestamp, max_jump: Duration) -> Result<bool, Error> {
        let now = self.active.steady_time(now);
        let jump = now.saturating_since(self.schedule().start_of(self.period() + 1));
        if jump > max_jump && self.period() < self.schedule().periods() {
            return Err(OptionError::ClockJump(jump).into());
        }
        self.active.watch_clock(now);
        self.advance(now)
    }

    fn new(public: Public, sealer: Option<Self>, state: State) -> Self {
        let sealing = sealer.as_ref().map(|sealer| sealer.signing.clone());
        let active = Arc::new(ActiveKeys::new(public.schedule, sealing));
        let public = Arc::new(public);
        let signing = SecretKey::of_forward(PublicKey::of_forward(public.clone()), active.clone());
        Self { public, signing, active, state, keys: Vec::new(), sealer: sealer.map(Box::new) }
    }

    fn enter(&mut self, period: u64) -> Result<(), Error> {
        let periods = self.schedule().periods();
        self.keys.retain(|key| key.period >= period);
        self.active.replace(self.keys.clone());
        (self.state.period, self.state.seed, self.state.proof) =
            (period, Zeroizing::default(), Vec::new());
        if period < periods {
            if self.keys.is_empty() {
                self.state.ahead.advance(period, Keygen::default())?;
                self.keys.push(self.key_ahead()?);
            }
            let seeds = &self.state.ahead.periods.seeds;
            (self.state.seed, self.state.proof) =
                (seeds.of(seeds.leaf).to_vec().into(), self.keys[0].proof.to_vec());
        }
        match period + 1 < periods {
            true => self.state.ahead.advance(period + 1, Keygen::default())?,
            false => self.state.ahead.end(),
        }
        self.add_next_key()
    }

    fn add_next_key(&mut self) -> Result<(), Error> {
        if self.state.period + 1 < self.schedule().periods() {
            self.keys.push(self.key_ahead()?);
        }
        self.active.replace(self.keys.clone());
        Ok(())
    }

    fn key_ahead(&self) -> Result<Arc<PeriodKey>, Error> {
        let (ahead, key) = (&self.state.ahead, self.state.ahead.periods.key()?);
        let proof = [&ahead.periods.proof(&key), ahead.endorsement()].concat();
        self.proven(ahead.period(), key, proof)
    }

    /// Checks a period's key against its proof, so that no key is used that verifiers would refuse.
    fn proven(&self, period: u64, key: SecretKey, proof: Vec<u8>) -> Result<Arc<PeriodKey>, Error> {
        let proven = self.public.prove(period, &proof);
        if proven.is_none_or(|proven| proven.id() != key.public_key().id()) {
            return Err(KeyError::invalid("key's seeds", "do not match its tree"));
        }
        Ok(Arc::new(PeriodKey { owner: self.public_key().id(), period, key, proof: proof.into() }))
    }
}

impl Drop for ForwardKey {
    fn drop(&mut self) {
        self.active.replace(Vec::new());
    }
}

#[cfg(feature = "key-files")]
impl ForwardKey {
    /// Reads the content of a key file. Returns `None` if the file holds another kind of key.
    pub fn parse(file: &[u8]) -> Result<Option<Self>, Error> {
        let sealer = Self::read(file, SEALER_LABEL, None)?;
        let key = Self::read(file, LABEL, sealer)?;
        key.map(|key| ensure_no_other_secret(file, &[LABEL, SEALER_LABEL]).map(|()| key))
            .transpose()
    }

    fn read(file: &[u8], label: &str, sealer: Option<Self>) -> Result<Option<Self>, Error> {
        let Some(section) = pem_section(file, label)? else { return Ok(None) };
        wiping_stack::<STACK, _>(|| {
            let (public, state) = stored::decode(&section)?;
            let found = sealer.as_ref().map(|sealer| (sealer.public_key().id(), sealer.period()));
            if found != public.sealer().map(|sealer| (sealer.id(), state.period)) {
                let why = "is cut short, or has another's sealing key";
                return Err(KeyError::invalid("forward-secure key", why));
            }
            let mut key = Self::new(public, sealer, state);
            if let Ok(seed) = <&[u8; 32]>::try_from(&key.state.seed[..]) {
                let present = key.state.ahead.periods.plan.key(seed)?;
                key.keys.push(key.proven(key.state.period, present, key.state.proof.clone())?);
                key.add_next_key()?;
            }
            Ok(Some(key))
        })
    }

    /// The key's present state as PEM, which holds the present period and all later ones.
    pub fn to_pem(&self) -> Result<SecretText, Error> {
        let encode =
            |key: &Self| wiping_stack::<STACK, _>(|| stored::encode(&key.public, &key.state));
        let text = SecretText::of_section(LABEL, &encode(self))?;
        let Some(sealer) = &self.sealer else { return Ok(text) };
        text.with_section(SEALER_LABEL, &encode(sealer))
    }
}

impl fmt::Debug for ForwardKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ForwardKey({} at period {})", self.public_key().id(), self.period())
    }
}
