//! The TOML file of `sigcast run`.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use sigcast_io::{Endpoint, console, files, quantity, text};
use toml::{Spanned, Value};

use crate::job::{
    BlockSettings, Completeness, DefaultState, Job, Plan, Route, Signing, Strength, Verifying,
};
use crate::keys::{self, SecretKeyReader};
use crate::log::LogJob;
use crate::trust::tables::KeyTable;
use crate::{settings, trust};

const MAX_STREAMS: usize = 10_000;

pub struct Config {
    pub plan: Plan,
    pub metrics: Option<SocketAddr>,
    pub report: Option<PathBuf>,
}

/// Values are read as the flags' parsers read them, so `2` and `"2"` are the same.
type Setting = Option<Spanned<Value>>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    version: Setting,
    threads: Setting,
    metrics: Setting,
    report: Option<PathBuf>,
    pace: bool,
    detached: Setting,
    dead_letter: Setting,
    sign: Option<SignTable>,
    verify: Option<VerifyTable>,
    stream: Vec<StreamTable>,
}

/// A file that signs logs has nothing else.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LogsFile {
    version: Setting,
    log: LogTable,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LogTable {
    key: PathBuf,
    passphrase_file: Option<PathBuf>,
    files: Vec<PathBuf>,
    heartbeat: Setting,
    max_jump: Setting,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SignTable {
    key: PathBuf,
    passphrase_file: Option<PathBuf>,
    block: Setting,
    delay: Setting,
    degree: Setting,
    node_bytes: Setting,
    mtu: Setting,
    redundancy: Setting,
    window: Setting,
    period_key: Setting,
    max_jump: Setting,
    #[serde(default)]
    any_source: bool,
    #[serde(default)]
    headers: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct VerifyTable {
    #[serde(default)]
    key: Vec<KeyTable>,
    trust: Option<PathBuf>,
    root: Option<PathBuf>,
    #[serde(default)]
    headers: Vec<String>,
    max_age: Setting,
    hold: Setting,
    level: Setting,
    min_strength: Setting,
    max_skew: Setting,
    #[serde(default)]
    revocations: Vec<PathBuf>,
    seals: Option<PathBuf>,
    state: Option<PathBuf>,
    #[serde(default)]
    monitor: bool,
    #[serde(default)]
    partial: bool,
    #[serde(default)]
    whole: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StreamTable {
    name: Option<String>,
    from: Spanned<Value>,
    to: Setting,
}

/// The file as it was read once. Paths in it count from its own directory.
pub struct Source<'a> {
    path: &'a Path,
    text: zeroize::Zeroizing<String>,
}

impl<'a> Source<'a> {
    pub fn read(path: &'a Path) -> Result<Self> {
        let text = text::decode(&crate::version::RUN_FILE.read(path)?);
        Ok(Self { path, text: text.with_context(|| path.display().to_string())?.into() })
    }

    pub fn is_for_logs(&self) -> bool {
        self.text.parse::<toml::Table>().is_ok_and(|file| file.contains_key("log"))
    }

    /// The streams, with the keys that the file names.
    pub fn flows(&self, secret_keys: &mut SecretKeyReader) -> Result<Config> {
        self.reader().config(secret_keys).with_context(|| self.path.display().to_string())
    }

    pub fn logs(&self) -> Result<LogJob> {
        self.reader().logs().with_context(|| self.path.display().to_string())
    }

    fn reader(&self) -> Reader<'_> {
        let (path, directory) = (self.path, self.path.parent().unwrap_or(Path::new("")));
        Reader { text: &self.text, path, directory, files_read: vec![path.into()] }
    }
}

struct Reader<'a> {
    text: &'a str,
    path: &'a Path,
    directory: &'a Path,
    files_read: Vec<PathBuf>,
}

impl Reader<'_> {
    fn logs(&mut self) -> Result<LogJob> {
        let LogsFile { version, log } = self.parse()?;
        self.check_version(&version)?;
        ensure!(!log.files.is_empty(), "`files` names no log");
        let is_pattern = |file: &&PathBuf| file.as_os_str().as_encoded_bytes().contains(&b'*');
        if let Some(pattern) = log.files.iter().find(is_pattern) {
            bail!("{} is a pattern; `files` names each log", pattern.display());
        }
        let heartbeat = self.get(&log.heartbeat, settings::parse_timeout)?;
        Ok(LogJob {
            key: self.input(&log.key),
            passphrase_file: log.passphrase_file.map(|file| self.input(&file)),
            logs: log.files.iter().map(|file| self.directory.join(file)).collect(),
            heartbeat: heartbeat.unwrap_or(sigcast::log::Signer::HEARTBEAT),
            max_jump: self.get(&log.max_jump, settings::parse_timeout)?,
        })
    }

    fn parse<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(self.text).map_err(|error| match error.span() {
            Some(span) => anyhow!("{}: {}", self.place(span.start), error.message()),
            None => anyhow!("{}", error.message()),
        })
    }

    fn check_version(&self, version: &Setting) -> Result<()> {
        let check =
            |it: &str| (it == "1").then_some(()).ok_or("this sigcast reads version 1".into());
        self.get(version, check).map(drop)
    }

    fn config(&mut self, secret_keys: &mut SecretKeyReader) -> Result<Config> {
        let file: File = self.parse()?;
        self.check_version(&file.version)?;
        let streams = file.stream.len();
        ensure!(streams > 0, "there is no [[stream]], and no [log]");
        ensure!(streams <= MAX_STREAMS, "there are more than the limit of {MAX_STREAMS} streams");
        let is_signer = file.sign.is_some();
        let detached = self.endpoints(file.detached.as_ref(), is_signer)?;
        let route = |stream: &StreamTable| {
            let from = self.endpoints(Some(&stream.from), false)?;
            let to = self.endpoints(stream.to.as_ref(), true)?;
            let place = || self.place(stream.from.span().start);
            ensure!(!from.is_empty(), "{}: a stream needs an input", place());
            ensure!(!is_signer || !to.is_empty(), "{}: a signed stream needs `to`", place());
            Ok(Route { stream: stream.name.clone(), from, to })
        };
        let routes = file.stream.iter().map(route).collect::<Result<Vec<_>>>()?;
        let job = match (file.sign, file.verify) {
            (Some(table), None) => {
                Job::Sign(self.signing(table, !detached.is_empty(), secret_keys)?)
            }
            (None, Some(table)) => Job::Verify(self.verifying(table)?),
            _ => bail!("there must be a [sign] table or a [verify] table, and not both"),
        };
        let plan = Plan {
            pace: file.pace,
            dead_letters: self.endpoints(file.dead_letter.as_ref(), true)?,
            threads: self.get(&file.threads, settings::parse_threads)?.unwrap_or(1),
            files_read: std::mem::take(&mut self.files_read),
            allows_silence: true,
            default_state: DefaultState::File(self.path.into()),
            ..Plan::new(job, routes).detached_at(&detached)
        };
        let metrics = self.get(&file.metrics, settings::parse_listen_address)?;
        Ok(Config { plan, metrics, report: file.report.map(|report| self.output(report)) })
    }

    fn signing(
        &mut self,
        table: SignTable,
        is_detached: bool,
        secret_keys: &mut SecretKeyReader,
    ) -> Result<Signing> {
        let (key, passphrase) =
            (self.input(&table.key), table.passphrase_file.map(|file| self.input(&file)));
        let window = self.get(&table.window, settings::parse_window)?;
        let max_jump = self.get(&table.max_jump, settings::parse_timeout)?;
        let (key, evolver) =
            secret_keys.read_for_flow(&key, passphrase.as_deref(), window, max_jump)?;
        let defaults = Signing::new(key, is_detached);
        self.files_read.extend(secret_keys.pin_file.clone());
        ensure!(is_detached || table.redundancy.is_none(), "redundancy needs detached");
        let block = self.get(&table.block, settings::parse_block)?;
        let delay = self.get(&table.delay, quantity::parse_limit)?;
        let degree = self.get(&table.degree, settings::parse_degree)?;
        let node_width = self.get(&table.node_bytes, settings::parse_node_bytes)?;
        let redundancy = self.get(&table.redundancy, settings::parse_redundancy)?;
        let announces = self.get(&table.period_key, settings::parse_period_key)?;
        let blocks = BlockSettings {
            block: block.unwrap_or(defaults.blocks.block),
            delay: delay.map_or(defaults.blocks.delay, |limit| limit.0),
            degree: degree.unwrap_or(defaults.blocks.degree),
            node_width: node_width.unwrap_or(defaults.blocks.node_width),
            redundancy: redundancy.or(defaults.blocks.redundancy),
            announces: announces.unwrap_or(defaults.blocks.announces),
        };
        let mtu = self.get(&table.mtu, settings::parse_mtu)?.unwrap_or(defaults.mtu);
        Ok(Signing {
            blocks,
            mtu,
            evolver,
            any_source: table.any_source,
            headers: table.headers,
            ..defaults
        })
    }

    fn verifying(&mut self, table: VerifyTable) -> Result<Verifying> {
        ensure!(
            !table.key.is_empty() || table.trust.is_some(),
            "there is no [[verify.key]], and no trust"
        );
        ensure!(
            table.key.is_empty() || table.trust.is_none(),
            "trust and [[verify.key]] exclude each other"
        );
        let placed = |path: &PathBuf| {
            if trust::is_url(path) { path.clone() } else { self.directory.join(path) }
        };
        let (list, root) = (table.trust.as_ref().map(placed), table.root.as_ref().map(placed));
        let sources = trust::Sources {
            tables: Some((&table.key, self.directory)),
            list: list.as_deref(),
            root: root.as_deref(),
            revocations: &Vec::from_iter(table.revocations.iter().map(placed)),
            ..Default::default()
        };
        let trusted = sources.read()?;
        self.files_read.extend(trusted.files.clone());
        ensure!(!(table.partial && table.whole), "partial and whole exclude each other");
        Ok(Verifying {
            max_age: self.get(&table.max_age, quantity::parse_limit)?,
            hold: self.get(&table.hold, quantity::parse_limit)?,
            state: table.state.map(|state| self.output(state)),
            headers: table.headers,
            monitor: table.monitor,
            completeness: Completeness::from_flags(table.partial, table.whole),
            max_skew: self.get(&table.max_skew, quantity::parse_duration)?,
            seals: table.seals.map(|seals| self.output(seals)),
            strength: Strength {
                level: self.get(&table.level, settings::parse_level)?,
                least: self.get(&table.min_strength, settings::parse_strength)?,
            },
            ..Verifying::new(trusted)
        })
    }

    fn input(&mut self, path: &Path) -> PathBuf {
        if keys::is_uri(path) {
            return path.into();
        }
        self.files_read.push(self.directory.join(path));
        self.directory.join(path)
    }

    fn get<T>(
        &self,
        setting: &Setting,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>> {
        let read = |setting: &Spanned<Value>| {
            let parsed = match setting.get_ref() {
                Value::String(text) => parse(text),
                Value::Integer(number) => parse(&number.to_string()),
                _ => parse(&self.text[setting.span()]),
            };
            parsed.map_err(|why| anyhow!("{}: {why}", self.place(setting.span().start)))
        };
        setting.as_ref().map(read).transpose()
    }

    fn output(&self, name: impl AsRef<Path>) -> PathBuf {
        files::place_to_write(self.path, name.as_ref())
    }

    fn endpoints(
        &self,
        setting: Option<&Spanned<Value>>,
        are_written: bool,
    ) -> Result<Vec<Endpoint>> {
        let Some(setting) = setting else { return Ok(Vec::new()) };
        let place =
            |name: &Path| if are_written { self.output(name) } else { self.directory.join(name) };
        let endpoint = |value: &Value| {
            let rule = "an endpoint is a string, and several are a list of strings";
            Endpoint::parse_placed(value.as_str().context(rule)?.as_ref(), &place)
        };
        let value = setting.get_ref();
        let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        let endpoints: Result<_> = values.iter().map(endpoint).collect();
        endpoints.with_context(|| self.place(setting.span().start))
    }

    /// The number and the start of the line that holds `offset`.
    fn place(&self, offset: usize) -> String {
        let number = self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        // What follows may be a PIN.
        let line = self.text.lines().nth(number).and_then(|line| line.split("pin-").next());
        let line = console::without_credentials(line.unwrap_or_default());
        let line: String = line.trim().chars().take(60).collect();
        let is_lookalike =
            |c: char| c.is_whitespace() && !c.is_ascii() || "“”‘’\u{200b}".contains(c);
        let note = ", which has a typographic space or quote";
        let note = if line.contains(is_lookalike) { note } else { "" };
        format!("line {} (`{line}`){note}", number + 1)
    }
}
