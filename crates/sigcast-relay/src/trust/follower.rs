//! Fetches a signed list from a file or a URL, again and again, and keeps the latest good one.
//!
//! A copy in the state directory carries that list's serial across restarts.

use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use sha2::{Digest, Sha256};
use sigcast::key::PublicKey;
use sigcast::trust::{Edition, List, ListError, MAX_LIST};
use sigcast_io::os::{self, lock};
use sigcast_io::{clock, console, files, units};
use ureq::http::{HeaderValue, StatusCode, Uri, header};

use crate::http;

const FILE_INTERVAL: Duration = Duration::from_secs(1);
const URL_INTERVAL: Duration = Duration::from_secs(5);
const FETCH_TIMEOUT: Duration = Duration::from_secs(10);
/// The longest wait for an early fetch. Anyone can cause one, so the next is nine times as far off.
const HURRY: Duration = Duration::from_millis(500);
/// The end of a list is warned of once a day, from this long before.
const FOREWARNING: Duration = Duration::from_secs(14 * 86_400);

/// A reload goes on with the follower that runs, so that it neither waits for a fetch nor forgets a serial.
static RUNNING: Mutex<Vec<Weak<Follower>>> = Mutex::new(Vec::new());

pub(super) struct Follower {
    source: Source,
    root: PublicKey,
    /// That of `state`'s list, for those who look often.
    serial: AtomicU64,
    state: Mutex<State>,
    changed: Condvar,
}

enum Source {
    File(PathBuf),
    Url(Uri, ureq::Agent),
}

#[derive(Default)]
struct State {
    list: List,
    /// The file of `list`.
    file: Vec<u8>,
    /// The server's tag of the last reply that was good.
    tag: Option<HeaderValue>,
    is_remembered: bool,
    is_polled: bool,
    failures: u64,
    /// Fetches that have begun, and that have ended.
    begun: u64,
    ended: u64,
    /// The latest fetch that was asked for early.
    awaited: u64,
    has_failed: bool,
    is_hurried: bool,
    calm_until: Option<Instant>,
}

pub fn is_url(source: &Path) -> bool {
    source.to_str().and_then(|text| text.split_once("://")).is_some_and(|it| !it.0.contains('/'))
}

pub fn describe(edition: Edition) -> String {
    format!("serial {}, which ends at {}", edition.serial, units::date(edition.ends))
}

impl Follower {
    pub(super) fn of(source: &Path, root: PublicKey) -> Result<Arc<Self>> {
        let (source, mut running) = (Source::named(source)?, lock(&RUNNING));
        running.retain(|follower| follower.strong_count() > 0);
        let of_root =
            running.iter().filter_map(Weak::upgrade).filter(|it| it.root.id() == root.id());
        let earlier = of_root.max_by_key(|follower| follower.serial());
        if let Some(follower) = earlier.clone().filter(|it| it.source.is_same(&source)) {
            follower.hurry();
            return Ok(follower);
        }
        let (serial, state, changed) = Default::default();
        let follower = Arc::new(Self { source, root, serial, state, changed });
        // A file that the user names is taken at its word, until a live verifier takes charge of it.
        if follower.path().is_none() {
            follower.recall()?;
        }
        match follower.fetch() {
            Err(cause) if follower.edition().is_some() => {
                lock(&follower.state).has_failed = true;
                follower.complain(&cause);
            }
            fetched => fetched?,
        }
        if let Some(earlier) = earlier.filter(|it| it.serial() > follower.serial()) {
            bail!("{}, and {} is in force", follower.older(follower.serial()), earlier.serial());
        }
        running.push(Arc::downgrade(&follower));
        Ok(follower)
    }

    pub(super) fn path(&self) -> Option<&Path> {
        if let Source::File(path) = &self.source { Some(path) } else { None }
    }

    pub(super) fn list(&self) -> List {
        lock(&self.state).list.clone()
    }

    #[inline]
    pub(super) fn serial(&self) -> u64 {
        self.serial.load(Ordering::Relaxed)
    }

    pub(super) fn failures(&self) -> u64 {
        lock(&self.state).failures
    }

    /// Readies the list for what happens now: no earlier one counts again, and it must not have ended.
    pub(super) fn take_charge(&self) -> Result<()> {
        if !lock(&self.state).is_remembered {
            let (given, file) = (self.serial(), lock(&self.state).file.clone());
            self.recall()?;
            match self.serial() {
                serial if serial > given => self.complain(&self.older(given)),
                serial => self.remember(&file, serial),
            }
        }
        let ends = self.edition().map(|edition| edition.ends).unwrap_or_default();
        ensure!(
            clock::now() <= ends,
            "the trust list {} ended at {}; sign it again with `sigcast trust sign`",
            self.source,
            units::date(ends)
        );
        Ok(())
    }

    /// Starts the thread that fetches, unless it runs.
    pub(super) fn poll(self: &Arc<Self>) -> Result<()> {
        if lock(&self.state).is_polled {
            return Ok(());
        }
        self.take_charge()?;
        lock(&self.state).is_polled = true;
        self.announce();
        let (follower, mut told) = (Arc::downgrade(self), Told::default());
        os::spawn(
            "trust",
            move || while follower.upgrade().map(|it| it.round(&mut told)).is_some() {},
        )
        .map(drop)
    }

    pub(super) fn hurry(&self) {
        let (mut state, began) = (lock(&self.state), Instant::now());
        if !state.is_polled || state.calm_until.is_some_and(|until| began < until) {
            return;
        }
        state.is_hurried = true;
        self.changed.notify_all();
        // A fetch that has begun already may be too early.
        state.awaited = state.begun + 1;
        drop(self.changed.wait_timeout_while(state, HURRY, |state| state.ended < state.awaited));
        lock(&self.state).calm_until = Some(Instant::now() + (9 * began.elapsed()).max(HURRY));
    }

    /// Whether a later list may exist unseen: the last fetch has failed, or an early one is overdue.
    pub(super) fn is_in_doubt(&self) -> bool {
        let state = lock(&self.state);
        state.has_failed || state.ended < state.awaited
    }

    /// Waits for the next fetch's time, fetches, and says what has changed.
    fn round(&self, told: &mut Told) {
        let interval = if self.path().is_some() { FILE_INTERVAL } else { URL_INTERVAL };
        // A fleet that was started at once spreads out.
        let interval = interval.mul_f64(0.8 + fastrand::f64() / 5.0);
        drop(self.changed.wait_timeout_while(lock(&self.state), interval, |it| !it.is_hurried));
        let mut state = lock(&self.state);
        (state.is_hurried, state.begun) = (false, state.begun + 1);
        drop(state);
        // A pipe can be read only once.
        let is_pipe = self.path().is_some_and(files::is_stream);
        let (before, fetched) = (self.serial(), if is_pipe { Ok(()) } else { self.fetch() });
        let failure = fetched.as_ref().err().map(|cause| format!("{cause:#}"));
        match fetched {
            Err(cause) if failure != told.failure => self.complain(&cause),
            Err(_) => lock(&self.state).failures += 1,
            Ok(()) if self.serial() != before || told.failure.is_some() => self.announce(),
            Ok(()) => {}
        }
        told.failure = failure;
        self.warn_of_the_end(told);
        let mut state = lock(&self.state);
        (state.has_failed, state.ended) = (told.failure.is_some(), state.ended + 1);
        self.changed.notify_all();
    }

    fn warn_of_the_end(&self, told: &mut Told) {
        let Some(Edition { serial, ends, .. }) = self.edition() else { return };
        let (now, source, date) = (clock::now(), &self.source, units::date(ends));
        let left = (now <= ends).then(|| ends.saturating_since(now));
        let stage = Some((serial, left.map(|left| left.as_secs() / 86_400)));
        match left {
            _ if std::mem::replace(&mut told.end, stage) == stage => {}
            None => console::error(format!(
                "the trust list {source} ended at {date}, so no key is trusted until a new one comes"
            )),
            Some(left) if left < FOREWARNING => console::warning(format!(
                "the trust list {source} ends at {date}, and no key is trusted after that; sign it again"
            )),
            Some(_) => {}
        }
    }

    fn fetch(&self) -> Result<()> {
        let tag = lock(&self.state).tag.clone();
        let Some((file, tag)) = self.source.fetch(tag)? else { return Ok(()) };
        if file != lock(&self.state).file || file.is_empty() {
            let list = List::verify(&file, &self.root).map_err(|cause| self.explain(&cause))?;
            let serial = list.edition().map_or(0, |edition| edition.serial);
            if self.edition().is_some_and(|edition| serial <= edition.serial) {
                ensure!(serial == self.serial(), self.older(serial));
                bail!("{} has changed, but its serial is still {serial}", self.source);
            }
            if lock(&self.state).is_remembered {
                self.remember(&file, serial);
            }
            self.install(list, file);
        }
        lock(&self.state).tag = tag;
        Ok(())
    }

    fn install(&self, list: List, file: Vec<u8>) {
        let mut state = lock(&self.state);
        self.serial.store(list.edition().map_or(0, |edition| edition.serial), Ordering::Relaxed);
        (state.list, state.file) = (list, file);
    }

    /// Takes up the stored copy, if that is the later one. From now on each new list is stored.
    fn recall(&self) -> Result<()> {
        lock(&self.state).is_remembered = true;
        let Some((list, file)) =
            self.copy().ok().map(|path| self.stored(&path)).transpose()?.flatten()
        else {
            return Ok(());
        };
        if list.edition().map(|it| it.serial) > self.edition().map(|it| it.serial) {
            self.install(list, file);
        }
        Ok(())
    }

    /// A list counts even if it cannot be stored, since it may revoke a key.
    fn remember(&self, file: &[u8], serial: u64) {
        let store = || -> Result<()> {
            let path = self.copy()?;
            // Verifiers of one account share the copy, and a slow one must not put an earlier list back.
            let lock = File::create(files::with_suffix(&path, ".lock"))?;
            lock.lock()?;
            match self.stored(&path)?.and_then(|(list, _)| list.edition()) {
                Some(stored) if stored.serial >= serial => Ok(()),
                _ => files::replace_durably(&path, file),
            }
        };
        if let Err(cause) = store() {
            console::warning(format!(
                "the trust list cannot be stored ({cause:#}), so after a restart an earlier one would be taken"
            ));
        }
    }

    fn copy(&self) -> Result<PathBuf> {
        let name =
            Sha256::new_with_prefix(self.root.id().as_bytes()).chain_update(self.source.id());
        let name = format!("trust-{}.list", hex::encode(&name.finalize()[..12]));
        Ok(files::state_directory()?.join(name))
    }

    fn stored(&self, path: &Path) -> Result<Option<(List, Vec<u8>)>> {
        if path.symlink_metadata().is_err() {
            return Ok(None);
        }
        let file = files::read_up_to(path, MAX_LIST)?.to_vec();
        let list = List::verify(&file, &self.root).with_context(|| {
            format!("{} should be the last trust list; delete it to start afresh", path.display())
        })?;
        Ok(Some((list, file)))
    }

    fn edition(&self) -> Option<Edition> {
        lock(&self.state).list.edition()
    }

    fn announce(&self) {
        let edition = self.edition().map(describe).unwrap_or_default();
        console::info(format!("trusting the list {}, {edition}", self.source));
    }

    fn complain(&self, cause: &anyhow::Error) {
        lock(&self.state).failures += 1;
        let edition = self.edition().map(describe).unwrap_or_default();
        console::warning(format!("{cause:#}; the trust list in force is still {edition}"));
    }

    fn older(&self, serial: u64) -> anyhow::Error {
        anyhow!("{} has the earlier serial {serial}", self.source)
    }

    fn explain(&self, cause: &ListError) -> anyhow::Error {
        let hint = match cause {
            ListError::Unsigned if self.path().is_none() => "; check what the server sends",
            ListError::Unsigned => "; `sigcast trust sign` makes one of a trust file",
            ListError::OtherRoot { .. } => "; check --root",
            _ => "",
        };
        anyhow!("{}: {cause}{hint}", self.source)
    }
}

/// What the polling thread has said last, so that it says each thing once.
#[derive(Default)]
struct Told {
    failure: Option<String>,
    /// A serial, and the days that it has left.
    end: Option<(u64, Option<u64>)>,
}

impl Source {
    fn named(source: &Path) -> Result<Self> {
        if !is_url(source) {
            return Ok(Self::File(source.into()));
        }
        let url = source.to_str().and_then(http::parse_url);
        let url =
            url.context("a trust list's URL starts with https:// or http://, and names a host")?;
        let agent = http::agent(&url, None, FETCH_TIMEOUT, 1)?;
        Ok(Self::Url(url, agent))
    }

    /// What tells this source from others. A URL's password or token may change, and is left out.
    fn id(&self) -> String {
        match self {
            Self::File(path) => std::path::absolute(path).unwrap_or_default().display().to_string(),
            Self::Url(..) => self.to_string(),
        }
    }

    /// Whether even the password and the token are the same.
    fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            // As URLs, two passwords that differ only in case would be equal.
            (Self::Url(own, _), Self::Url(other, _)) => own.to_string() == other.to_string(),
            _ => self.id() == other.id(),
        }
    }

    /// `None` if the server says that `tag` is still right.
    fn fetch(&self, tag: Option<HeaderValue>) -> Result<Option<(Vec<u8>, Option<HeaderValue>)>> {
        let (url, agent) = match self {
            Self::File(path) => {
                return Ok(Some((files::read_up_to(path, MAX_LIST)?.to_vec(), None)));
            }
            Self::Url(url, agent) => (url, agent),
        };
        let get = || {
            let request = agent.get(url).header(header::CACHE_CONTROL, "no-cache");
            let request = tag.iter().fold(request, |it, tag| it.header(header::IF_NONE_MATCH, tag));
            let mut response = request.call()?;
            match response.status() {
                StatusCode::OK => {}
                StatusCode::NOT_MODIFIED if tag.is_some() => return Ok(None),
                moved if moved.is_redirection() => bail!("it answered {moved}; give the final URL"),
                status => bail!("it answered {status}"),
            }
            let file = response.body_mut().with_config().limit(MAX_LIST as u64).read_to_vec()?;
            Ok(Some((file, response.headers().get(header::ETAG).cloned())))
        };
        get().with_context(|| format!("cannot fetch {self}"))
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Url(url, _) => {
                let host = url.authority().and_then(|it| it.as_str().rsplit('@').next());
                let (scheme, host) =
                    (url.scheme_str().unwrap_or_default(), host.unwrap_or_default());
                write!(f, "{scheme}://{host}{}", url.path())
            }
        }
    }
}
