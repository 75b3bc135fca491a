//! The settings of each kind of verifier: whom it trusts, how much of each signature it checks, and
//! whether its input must be a whole recording.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use sigcast::command::{self, Freshness, Order};
use sigcast::flow::{Continuity, Flaw, Trust, Verifier, VerifierOptions};
use sigcast::key::{PublicKey, Scheme};
use sigcast::trust::Keys;
use sigcast::{Error, OptionError, group};
use sigcast_io::quantity::Limit;
use sigcast_io::units::count;
use sigcast_io::{clock, console};

use crate::keys::group::Watched;
use crate::report::Wholeness;
use crate::trust::Trusted;

/// Below this a level must be asked for by its strength too.
const FULL: u32 = 128;
/// The default for a live flow, and for commands.
const MAX_AGE: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct Verifying {
    pub trusted: Trusted,
    /// The headers of a broker's messages that their proofs cover.
    pub headers: Vec<String>,
    /// `None` takes the default for the kind of input.
    pub max_age: Option<Limit>,
    pub hold: Option<Limit>,
    pub state: Option<PathBuf>,
    pub verdicts: Option<PathBuf>,
    pub seals: Option<PathBuf>,
    pub max_skew: Option<Duration>,
    pub monitor: bool,
    /// `None` takes the default for the kind of input.
    pub completeness: Option<Completeness>,
    pub strength: Strength,
    /// Whether the first refusal of each kind is explained.
    pub explains: bool,
}

/// How much of each signature a verifier checks, and what that must be worth.
#[derive(Clone, Copy, Debug, Default)]
pub struct Strength {
    pub level: Option<usize>,
    /// In bits. Without it, a key may be checked in part only where that costs nothing below `FULL`.
    pub least: Option<u32>,
}

/// What is asked of an input beside that each packet is authentic.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Completeness {
    /// All that was signed is there, in order, up to an end mark.
    Whole,
    /// What is there is in order.
    Partial,
}

impl Verifying {
    pub fn new(trusted: impl Into<Trusted>) -> Self {
        Self { trusted: trusted.into(), explains: true, ..Self::default() }
    }

    /// The keys that count. A fleet's signed list may hold some that are too weak for this verifier.
    pub fn keys(&self) -> Keys {
        let mut keys = Keys::from(self.trusted.list());
        if keys.edition().is_some() {
            keys.retain(|trust| self.strength.check(std::slice::from_ref(trust)).is_ok());
        }
        keys
    }

    /// Names the keys of a signed list that this verifier leaves out.
    pub(crate) fn warn_of_unfit_keys(&self, is_live: bool) {
        let all = Keys::<Trust>::from(self.trusted.list());
        for trust in all.iter().filter(|_| all.edition().is_some()) {
            if let Err(cause) = self.check_keys([trust.clone()].into(), is_live) {
                console::warning(format!("key {} is left out: {cause}", trust.key().id()));
            }
        }
    }

    fn check_keys(&self, keys: Keys, is_live: bool) -> Result<()> {
        self.strength.check(&keys)?;
        Verifier::new(keys, &self.options(is_live)).map(drop).map_err(|cause| match cause {
            Error::Option(OptionError::NoKeys) => anyhow!("{cause} from `sigcast keygen`"),
            _ => anyhow!("{cause}; lower --max-age or --max-skew"),
        })
    }

    pub(super) fn check(&self, is_live: bool) -> Result<()> {
        ensure!(
            self.completeness.is_none() || !is_live,
            "--whole and --partial are for files and pipes; on a network, loss is counted"
        );
        self.check_keys(self.keys(), is_live)
    }

    pub(crate) fn options(&self, is_live: bool) -> VerifierOptions {
        let usual = if is_live { VerifierOptions::new() } else { VerifierOptions::recorded() };
        let (level, least) = (self.strength.level.unwrap_or(usize::MAX), self.strength.least);
        let options = usual.max_age(self.max_age_for(is_live)).level(level, least.unwrap_or(0));
        let options = self.hold.into_iter().fold(options, |options, limit| options.hold(limit.0));
        self.max_skew.or(clock::clock_skew()).into_iter().fold(options, VerifierOptions::max_skew)
    }

    pub(crate) fn max_age_for(&self, is_live: bool) -> Option<Duration> {
        self.max_age.map_or(is_live.then_some(MAX_AGE), |limit| limit.0)
    }
}

impl Strength {
    fn check(self, keys: &[Trust]) -> Result<()> {
        for key in keys.iter().map(Trust::key) {
            let (bits, least) = (self.of(key), self.least.unwrap_or(FULL.min(key.strength())));
            ensure!(
                bits >= least,
                "{}, not {least}; if a forgery at that cost is acceptable, say so with --min-strength {bits}",
                self.describe(key)
            );
        }
        Ok(())
    }

    /// The strength of the weakest key.
    pub(crate) fn bits(self, keys: &[Trust]) -> u32 {
        keys.iter().map(|trust| self.of(trust.key())).min().unwrap_or(0)
    }

    /// The level, unless it is all that these keys have.
    pub(crate) fn partial_level(self, keys: &[Trust]) -> Option<usize> {
        self.level.filter(|&level| keys.iter().any(|trust| level < trust.key().levels()))
    }

    pub fn announce(self, keys: &[Trust]) {
        let keys = keys.iter().map(Trust::key);
        for key in keys.filter(|key| self.level.is_some() || key.scheme() == Scheme::Effs) {
            let (bits, description) = (self.of(key), self.describe(key));
            if self.level.is_some_and(|level| level < key.levels()) {
                console::warning(format!(
                    "{description}: 2^{bits} hashes forge a packet, and what is delivered is no evidence"
                ));
            } else {
                console::info(description);
            }
        }
    }

    fn of(self, key: &PublicKey) -> u32 {
        key.strength_at(self.level.unwrap_or(usize::MAX))
    }

    fn describe(self, key: &PublicKey) -> String {
        let (levels, bits) = (key.levels(), self.of(key));
        let level = self.level.map_or(levels, |level| level.min(levels));
        let (kind, id) = (key.description(), key.id());
        format!("level {level} of {levels} of {kind} key {id} has a strength of {bits} bits")
    }
}

impl Completeness {
    pub fn from_flags(is_partial: bool, is_whole: bool) -> Option<Self> {
        is_whole.then_some(Self::Whole).or(is_partial.then_some(Self::Partial))
    }

    pub(crate) fn judge(self, found: &Continuity) -> Wholeness {
        let &Continuity { missing, misplaced, unfinished, runs, .. } = found;
        let holds = if self == Self::Whole { found.is_whole() } else { misplaced == 0 };
        let mut findings = Vec::from_iter(found.flaws.iter().map(|(_, flaw)| describe(flaw)));
        if !holds && misplaced == 0 {
            findings
                .push("--partial, in place of any --whole, accepts an extract, or a file that is still being written".into());
        }
        if runs > 1 {
            findings.push(format!(
                "it holds {runs} runs of its signer, and nothing signed ties one run to another"
            ));
        }
        Wholeness { holds, missing, misplaced, unfinished, runs, findings }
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
        Flaw::OutOfOrder { sequence, after } => format!(
            "out of place: sequence number {sequence} comes after {after}, in the wrong order"
        ),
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

#[derive(Clone)]
pub struct CommandVerifying {
    pub trusted: Trusted,
    /// `None` takes the default for the kind of input.
    pub max_age: Option<Limit>,
    pub has_clock: bool,
    pub state: Option<PathBuf>,
    pub wants_no_state: bool,
    /// Whether each command is written with its time, serial, key and stream.
    pub has_envelope: bool,
    pub logs_every_refusal: bool,
}

impl CommandVerifying {
    pub(crate) fn keys(&self) -> Keys<command::Trust> {
        self.trusted.list().into()
    }

    pub(crate) fn freshness(&self, is_live: bool) -> Freshness {
        let usual = (is_live || !self.has_clock).then_some(MAX_AGE);
        match self.max_age.map_or(usual, |limit| limit.0) {
            Some(max_age) if self.has_clock => Freshness::Clock(max_age),
            Some(lag) => Freshness::Serials(lag),
            None => Freshness::Any,
        }
    }

    pub(crate) fn order(&self, is_live: bool) -> Order {
        if is_live || !self.has_clock { Order::Enforced } else { Order::Ignored }
    }
}

#[derive(Clone)]
pub struct GroupVerifying {
    pub groups: Vec<group::Group>,
    pub files: Watched,
    /// `None` takes the default for the kind of input.
    pub max_age: Option<Limit>,
    pub state: Option<PathBuf>,
    pub accepts_forgeable: bool,
    pub keeps_trailers: bool,
    /// The input holds a tunnel's datagrams, and not the IP packets that those carry.
    pub is_wrapped: bool,
}

impl GroupVerifying {
    pub(crate) fn options(&self, is_live: bool) -> group::VerifierOptions {
        let usual = if is_live {
            group::VerifierOptions::live()
        } else {
            group::VerifierOptions::recorded()
        };
        let options = self.max_age.into_iter().fold(usual, |it, limit| it.max_age(limit.0));
        options.accept_forgeable(self.accepts_forgeable)
    }
}
