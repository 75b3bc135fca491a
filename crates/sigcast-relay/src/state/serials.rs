//! The replay state of commands: for each key, the highest serial that may have been delivered.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use sigcast::Timestamp;
use sigcast::command::Serial;
use sigcast::key::KeyId;
use sigcast_io::clock;

use super::file::{Record, StateFile};
use super::lease::{LEASE, LeaseWriter, Leased, StoredId};
use super::{DefaultFile, ReplayState};
use crate::version::{COMMAND_STATE, Format};

const RENEWED_EVERY: Duration = Duration::from_secs(5);
/// The floor of a key that has used a mask twice. No command has a higher serial.
const UNSAFE: Floor = (u64::MAX, u64::MAX);

/// A serial's microseconds and number.
type Floor = (u64, u64);

pub(crate) struct Serials {
    writer: LeaseWriter,
    /// What was delivered. Keys that are not trusted today keep their entry.
    exact: Stored,
    leases: HashMap<KeyId, Lease>,
    has_clock: bool,
    /// When the leases were last renewed, if they are kept ahead.
    renewed_at: Option<Instant>,
}

#[derive(Default)]
struct Lease {
    /// What the disk covers, whether or not the renewal in progress reaches it.
    durable_until: Option<Timestamp>,
    /// What that renewal stores.
    renewed_until: Option<Timestamp>,
    /// The newest command's time and its arrival, from which the signer's clock is estimated.
    newest: Option<(Timestamp, Instant)>,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    version: u32,
    run: String,
    commands: BTreeMap<StoredId, Floor>,
}

impl ReplayState<Serials> {
    pub(crate) fn open(&mut self, is_live: bool, has_clock: bool) -> Result<()> {
        let file = self.lock(DefaultFile { kind: "commands", is_live, has_clock })?;
        self.stored = file.map(|file| Serials::open(file, has_clock)).transpose()?;
        Ok(())
    }

    /// Begins to keep a key's lease. Returns the serial up to which an earlier process may have
    /// delivered the key's commands, unless the key is followed already.
    pub(crate) fn follow(&mut self, key: KeyId) -> Option<Serial> {
        let Some(serials) = &mut self.stored else {
            return self.stateless_since.map(|start| Serial::new(start, u64::MAX));
        };
        let is_new = !serials.leases.contains_key(&key);
        serials.leases.entry(key).or_default();
        let &(micros, number) = serials.exact.commands.get(&key.into()).filter(|_| is_new)?;
        Some(Serial::new(Timestamp::from_micros(micros), number))
    }

    /// Stores what was delivered, and gives back the leases. Nothing may be delivered afterwards.
    pub(crate) fn settle(&mut self) -> Result<()> {
        let Some(Serials { writer, exact, .. }) = self.stored.take() else { return Ok(()) };
        writer.settle(&Stored { run: String::new(), ..exact })
    }
}

impl Serials {
    fn open(file: StateFile, has_clock: bool) -> Result<Self> {
        let mut exact =
            Stored { version: COMMAND_STATE.latest, run: String::new(), commands: BTreeMap::new() };
        for path in file.predecessors() {
            let Some(stored) = Stored::load(path)? else { continue };
            for (key, floor) in stored.valid_mark(path).unwrap_or(stored).commands {
                exact.raise(key, floor);
            }
        }
        let mut writer = LeaseWriter::new(file);
        exact.run.clone_from(&writer.run);
        exact.save(writer.path())?;
        writer.write_mark(&exact)?;
        Ok(Self { writer, exact, leases: HashMap::new(), has_clock, renewed_at: None })
    }

    pub(crate) fn is_unsafe(&self, key: KeyId) -> bool {
        self.exact.commands.get(&key.into()) == Some(&UNSAFE)
    }

    /// Stores durably that the key is unsafe, and leaves other keys' floors as the files have them.
    pub(crate) fn distrust(&mut self, key: KeyId) -> Result<()> {
        self.finish_renewal()?;
        self.exact.raise(key.into(), UNSAFE);
        let mut mark = Stored::read_mark(self.writer.path()).unwrap_or_else(|| self.exact.clone());
        mark.raise(key.into(), UNSAFE);
        self.writer.write_mark(&mark)?;
        let path = self.writer.path();
        let mut stored =
            Stored::load(path)?.with_context(|| format!("{} has been removed", path.display()))?;
        stored.raise(key.into(), UNSAFE);
        stored.save(path)
    }

    /// Takes leases now. From then on [`Self::renew_if_due`] renews them before they are needed.
    pub(crate) fn keep_ahead(&mut self) -> Result<()> {
        self.begin_renewal().and_then(|()| self.finish_renewal())
    }

    /// Makes sure that the files cover a command, before the command is delivered. Output that appears
    /// only when finished is covered by `settle`, so that a failed run can be repeated.
    pub(crate) fn record_delivery(
        &mut self,
        key: KeyId,
        serial: Serial,
        is_seen_at_once: bool,
    ) -> Result<()> {
        let time = serial.signed_at();
        self.exact.raise(key.into(), (time.as_micros(), serial.number()));
        let newest = &mut self.leases.entry(key).or_default().newest;
        if newest.is_none_or(|(newest, _)| newest <= time) {
            *newest = Some((time, Instant::now()));
        }
        if !is_seen_at_once {
            return Ok(());
        }
        let is_durable = |serials: &Self| Some(time) <= serials.leases[&key].durable_until;
        if !is_durable(self) {
            self.finish_renewal()?;
        }
        if !is_durable(self) {
            self.keep_ahead()?;
        }
        self.writer.write_mark(&self.exact)
    }

    pub(crate) fn renew_if_due(&mut self) -> Result<()> {
        let is_due = |last: Instant| last.elapsed() >= RENEWED_EVERY;
        match self.writer.is_renewing() {
            true if self.writer.has_renewed() => self.finish_renewal(),
            false if self.renewed_at.is_some_and(is_due) => self.begin_renewal(),
            _ => Ok(()),
        }
    }

    fn begin_renewal(&mut self) -> Result<()> {
        self.finish_renewal()?;
        let mut record = self.exact.clone();
        for (&key, lease) in &mut self.leases {
            let by_signer =
                lease.newest.map(|(time, arrival)| time.saturating_add(arrival.elapsed()));
            let present = by_signer.max(self.has_clock.then(clock::now));
            lease.renewed_until = present.map(|present| present.saturating_add(LEASE));
            // A clock that was set back shortens the lease.
            lease.durable_until = lease.durable_until.min(lease.renewed_until);
            if let Some(until) = lease.renewed_until {
                record.raise(key.into(), (until.as_micros(), u64::MAX));
            }
        }
        self.renewed_at = Some(Instant::now());
        self.writer.begin_renewal(record)
    }

    fn finish_renewal(&mut self) -> Result<()> {
        if self.writer.finish_renewal()? {
            self.leases.values_mut().for_each(|lease| lease.durable_until = lease.renewed_until);
        }
        Ok(())
    }
}

impl Stored {
    fn raise(&mut self, key: StoredId, to: Floor) {
        let floor = self.commands.entry(key).or_default();
        *floor = to.max(*floor);
    }
}

impl Record for Stored {
    const FORMAT: Format = COMMAND_STATE;
    const IF_DAMAGED: &str =
        "is no usable state of a command verifier; deleting it lets commands be replayed once";
}

impl Leased for Stored {
    fn run(&self) -> &str {
        &self.run
    }
}
