//! Signs any number of logs with one key, and moves a forward-secure key on only as far as they allow.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use sigcast::Timestamp;
use sigcast::key::{KeyId, PublicKey, SecretKey};
use sigcast::log::{Head, Signer};
use sigcast::receipt::DelegatedKey;
use sigcast_io::files::{self, directory_of};
use sigcast_io::{Compression, clock, console, units};

use super::family::{Member, is_rotation_of, name_of};
use super::follower::Follower;
use super::store::{Fatal, SUFFIX, directory_for};
use crate::keys::evolver::{self, Evolution, served};
use crate::keys::{self, SecretKeyReader};

/// How often a follower looks at its logs. Each look may cost a signature.
pub const TICK: Duration = Duration::from_millis(400);
const MAX_LOGS: usize = 1000;
const READ_BUFFER: usize = 256 << 10;
/// A block may bear a time this much too early, where a key's periods are too short to keep up with.
const LAG: Duration = Duration::from_secs(1);

/// What `log sign` and a configuration's `[log]` table ask for.
#[derive(Clone)]
pub struct LogJob {
    pub key: PathBuf,
    pub passphrase_file: Option<PathBuf>,
    pub logs: Vec<PathBuf>,
    pub heartbeat: Duration,
    pub max_jump: Option<Duration>,
}

/// What a job comes to.
pub struct CheckedJob {
    key: KeyId,
    /// A forward-secure key is left out, because it must be read under its lock.
    plain: Option<SecretKey>,
    pub logs: Vec<PathBuf>,
    heartbeat: Duration,
}

pub enum LogKey {
    Plain(SecretKey),
    Replica(Box<DelegatedKey>),
    Forward(Box<Evolution>),
}

pub struct LogSigner {
    key: LogKey,
    logs: Vec<Log>,
    heartbeat: Duration,
    buffer: Vec<u8>,
}

struct Log {
    follower: Follower,
    /// What keeps the log from being signed. It is told once, and tried again.
    failure: Option<String>,
}

impl LogJob {
    /// Checks all that can be checked without locking or writing anything.
    pub fn check(&self, keys: &mut SecretKeyReader) -> Result<CheckedJob> {
        let range = Duration::from_secs(1)..=Duration::from_secs(86_400);
        ensure!(range.contains(&self.heartbeat), "the heartbeat is from 1s to 1day");
        let logs = self.live_logs()?;
        for directory in logs.iter().map(|log| directory_for(log)).filter(|it| !it.exists()) {
            files::ensure_writable(&directory)?;
        }
        let heartbeat = self.heartbeat;
        let Some(forward) = keys::read_forward(&self.key)? else {
            let key = keys.read(&self.key, self.passphrase_file.as_deref(), None)?;
            return Ok(CheckedJob {
                key: key.public_key().id(),
                plain: Some(key),
                logs,
                heartbeat,
            });
        };
        ensure!(self.passphrase_file.is_none(), "a forward-secure key takes no passphrase");
        evolver::check_time(&forward, clock::now(), self.max_jump())
            .with_context(|| self.key.display().to_string())?;
        served::ensure_none_left_out(&self.key, &directories(&logs)?)?;
        Ok(CheckedJob { key: forward.public_key().id(), plain: None, logs, heartbeat })
    }

    pub fn open(&self, keys: &mut SecretKeyReader) -> Result<LogSigner> {
        let CheckedJob { plain, logs, .. } = self.check(keys)?;
        if let Some(key) = plain {
            return LogSigner::open(LogKey::Plain(key), &logs, self.heartbeat);
        }
        keys::warn_if_public(&self.key);
        let key = LogKey::Forward(Evolution::open(&self.key, self.max_jump())?.into());
        let signer = LogSigner::open(key, &logs, self.heartbeat)?;
        served::record(&self.key, &directories(&logs)?).map(|()| signer)
    }

    fn max_jump(&self) -> Duration {
        self.max_jump.unwrap_or(evolver::DEFAULT_MAX_JUMP)
    }

    /// The logs, without the signatures and the rotated files that a pattern like `app.log*` brings.
    fn live_logs(&self) -> Result<Vec<PathBuf>> {
        let is_rotated = |path: &Path| {
            let is_beside = |log: &&PathBuf| directory_of(log) == directory_of(path);
            let mut others = self.logs.iter().filter(is_beside);
            others.any(|log| is_rotation_of(name_of(path), name_of(log)))
                && !directory_for(path).exists()
        };
        let mut logs = Vec::from_iter(self.logs.iter().cloned());
        logs.retain(|path| !name_of(path).ends_with(SUFFIX.as_bytes()) && !is_rotated(path));
        ensure!(!logs.is_empty(), "name the log itself, and not its signatures");
        ensure!(logs.len() <= MAX_LOGS, "there are more than the limit of {MAX_LOGS} logs");
        let mut seen = std::collections::HashSet::new();
        let mut directories = directories(&logs)?.into_iter();
        logs.retain(|_| seen.insert(directories.next()));
        logs.iter().try_for_each(|log| ensure_signable(log)).map(|()| logs)
    }
}

/// Where each log's signatures are, as whole paths.
fn directories(logs: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let whole = |log: &PathBuf| {
        let (directory, name) = (directory_of(log), log.file_name().unwrap_or_default());
        let found = directory.canonicalize();
        let found = found.with_context(|| format!("cannot find {}", directory.display()))?;
        Ok(directory_for(&found.join(name)))
    };
    logs.iter().map(whole).collect()
}

fn ensure_signable(log: &Path) -> Result<()> {
    let name = log.display();
    ensure!(
        !files::is_standard(log),
        "a log is a file; to sign a pipe, use `sigcast sign lines:- lines:FILE`"
    );
    let found = Member::open(log, true)?;
    if directory_for(log).exists() {
        return Ok(());
    }
    if let Some(found) = found {
        let is_compressed = matches!(Compression::of(&found.start(16)?), Ok(Some(_)));
        ensure!(!is_compressed, "{name} is compressed; name the live log");
    }
    for entry in directory_of(log).read_dir()?.flatten() {
        let other = entry.file_name();
        let live = other.as_encoded_bytes().strip_suffix(SUFFIX.as_bytes());
        if let Some(live) = live.filter(|live| is_rotation_of(name_of(log), live)) {
            let live = String::from_utf8_lossy(live);
            bail!("{name} looks like a rotated file of {live}; sign {live}, which takes it in");
        }
    }
    Ok(())
}

impl LogKey {
    pub fn public(&self) -> &PublicKey {
        match self {
            Self::Plain(key) => key.public_key(),
            Self::Replica(key) => key.long_term_key(),
            Self::Forward(evolution) => evolution.key().public_key(),
        }
    }

    fn signer(&self, name: &str) -> Result<Signer, sigcast::Error> {
        match self {
            Self::Plain(key) => Signer::new(key, name),
            Self::Replica(key) => Signer::delegated(key, name),
            Self::Forward(evolution) => Signer::new(evolution.key().signing_key(), name),
        }
    }
}

impl LogSigner {
    pub fn open(key: LogKey, logs: &[PathBuf], heartbeat: Duration) -> Result<Self> {
        let open = |path: &PathBuf| {
            let signer = key.signer(&String::from_utf8_lossy(name_of(path)));
            let signer = signer.with_context(|| path.display().to_string())?;
            let mut follower = Follower::open(path, signer.heartbeat_interval(heartbeat))?;
            tell_of_key(&key, &mut follower);
            Ok(Log { follower, failure: None })
        };
        let logs = logs.iter().map(open).collect::<Result<_>>()?;
        Ok(Self { key, logs, heartbeat, buffer: vec![0; READ_BUFFER] })
    }

    pub fn key(&self) -> &PublicKey {
        self.key.public()
    }

    pub fn logs(&self) -> impl Iterator<Item = &Path> {
        self.logs.iter().map(|log| log.follower.path())
    }

    /// Whether a reload would change nothing.
    pub fn does(&self, job: &CheckedJob) -> bool {
        (self.key().id(), self.heartbeat) == (job.key, job.heartbeat) && self.logs().eq(&job.logs)
    }

    /// Gives each log a turn, and returns whether any has more to sign at once. A signer that
    /// `will_return` can leave a file that is still written to for its next look.
    pub fn step(&mut self, will_return: bool) -> Result<bool> {
        let mut has_more = false;
        for at in 0..self.logs.len() {
            let Some(now) = self.signing_time()? else { return Ok(!self.has_failure()) };
            let log = &mut self.logs[at];
            let turn = log.follower.take_turn(now, will_return, &mut self.buffer);
            has_more |= log.note(turn)?.unwrap_or(false);
        }
        Ok(has_more)
    }

    /// Signs all that there is. A log that could not be signed is an error.
    pub fn catch_up(&mut self, wants_stop: impl Fn() -> bool) -> Result<()> {
        while self.step(false)? && !wants_stop() {}
        let failed = self.logs.iter().filter(|log| log.failure.is_some()).count();
        ensure!(
            failed == 0,
            "{} could not be signed to the end; nothing that was signed before is lost",
            units::count(failed as u64, "log")
        );
        Ok(())
    }

    /// Whether something that was signed has been found changed.
    pub fn has_alarm(&self) -> bool {
        self.logs.iter().any(|log| log.follower.has_alarm)
    }

    pub fn summary(&self) -> impl Iterator<Item = String> {
        self.logs.iter().map(|log| log.follower.summary())
    }

    fn has_failure(&self) -> bool {
        self.logs.iter().any(|log| log.failure.is_some())
    }

    /// The time to sign with, unless a forward-secure key could not get there. No period is given up
    /// before every log has promised, on its disk, a block of a later one.
    fn signing_time(&mut self) -> Result<Option<Timestamp>> {
        let LogKey::Forward(evolution) = &mut self.key else { return Ok(Some(clock::now())) };
        let now = clock::now();
        evolution.ensure_plausible(now)?;
        for log in self.logs.iter_mut().filter(|log| log.follower.stored_due < now) {
            if let Err(cause) = log.follower.beat(now) {
                log.note::<()>(Err(cause))?;
            }
        }
        let promised = self.logs.iter().map(|log| log.follower.stored_due).min();
        let usable_until = evolution.step(Duration::ZERO, promised)?;
        let (now, last) = (clock::now(), usable_until.saturating_sub(Duration::from_micros(1)));
        Ok((now.saturating_since(last) <= LAG).then_some(now.min(last)))
    }
}

impl Log {
    /// Passes on only what is fatal.
    fn note<T>(&mut self, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Ok(value) => {
                if self.failure.take().is_some() {
                    console::info(format!("{} is signed again", self.follower.path().display()));
                }
                Ok(Some(value))
            }
            Err(cause) if cause.is::<Fatal>() => Err(cause),
            Err(cause) => {
                let why = format!("{cause:#}");
                if self.failure.as_ref() != Some(&why) {
                    console::error(self.failure.insert(why));
                }
                Ok(None)
            }
        }
    }
}

/// Says what verifiers will make of a change of key, or of a key that has moved on without the log.
fn tell_of_key(key: &LogKey, follower: &mut Follower) {
    let (id, name) = (key.public().id(), follower.path().display().to_string());
    let last_key = follower.head().map(Head::key);
    if let Some(old) = last_key.filter(|old| *old != id) {
        console::notice(format!(
            "{name} was signed with key {old} so far; verify it with both keys"
        ));
    }
    let LogKey::Forward(evolution) = key else { return };
    let (period, schedule) = (evolution.key().period(), evolution.key().schedule());
    if last_key == Some(id) && schedule.start_of(period) > follower.stored_due {
        follower.alarm(
            "the key has moved on past the last signature, so signatures were cut off or another \
             signer has used the key; the gap will fail"
                .into(),
        );
    } else if last_key != Some(id) && period == 0 {
        let made = schedule.start_of(0);
        if follower.head().is_some_and(|head| head.due() < made) {
            console::notice(format!(
                "if {name}'s old key is forward-secure, the new one was made too long after its last \
                 signature; verify with --since {}",
                units::date(made)
            ));
        }
    } else if last_key != Some(id) {
        console::warning(format!(
            "the key has been used before, so nothing shows that {name} was not started afresh by \
             a thief; verify it with --since {}",
            units::date(schedule.start_of(period))
        ));
    }
}
