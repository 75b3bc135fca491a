//! `sigcast trust`, and the flags by which every verifier is told whom to trust.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use sigcast::Timestamp;
use sigcast::trust::{List, ListError, MAX_LIST};
use sigcast_io::{clock, console, files, quantity, units};
use sigcast_relay::keys::SecretKeyReader;
use sigcast_relay::settings;
use sigcast_relay::trust::{Sources, Trusted};

const YEAR: Duration = Duration::from_secs(365 * 86_400);

#[derive(Args)]
#[group(skip)]
pub struct Trusting {
    /// A trusted public key. Repeat the flag for each key
    #[arg(long, value_name = "NAME.pub", required_unless_present = "trust")]
    key: Vec<PathBuf>,
    /// A trust file, which lists keys with their limits in TOML. With --root, the file or URL of a signed list, which a live verifier keeps fetching
    #[arg(long, value_name = "FILE|URL")]
    trust: Option<PathBuf>,
    /// The public key that has signed the list of --trust
    #[arg(long, value_name = "ROOT.pub", requires = "trust", conflicts_with = "key")]
    root: Option<PathBuf>,
}

impl Trusting {
    pub fn sources(&self) -> Sources<'_> {
        let (list, root) = (self.trust.as_deref(), self.root.as_deref());
        Sources { keys: &self.key, list, root, ..Sources::default() }
    }

    pub fn read(&self, revocations: &[PathBuf]) -> Result<Trusted> {
        Sources { revocations, ..self.sources() }.read()
    }
}

#[derive(Subcommand)]
pub enum Trust {
    /// Sign a trust file with a root key, for verifiers that are given only that key's public half
    Sign(Sign),
}

#[derive(Args)]
pub struct Sign {
    /// The root key, as a file or a PKCS#11 URI. Keep it offline, and sign nothing else with it
    #[arg(long, value_name = "ROOT.key")]
    key: PathBuf,
    /// Read the key's passphrase or PIN from the first line of this file [default: ask on the terminal]
    #[arg(long, value_name = "FILE")]
    passphrase_file: Option<PathBuf>,
    /// The trust file, in TOML
    list: PathBuf,
    /// The signed list to write, or - for standard output. An earlier list there is replaced at one stroke
    out: PathBuf,
    /// The list's number, which must be higher than that of every earlier list [default: the time, in microseconds since 1970]
    #[arg(long, value_name = "N")]
    serial: Option<u64>,
    /// When live verifiers stop trusting the list. Give a date, or a length of time such as 90days [default: 365days]
    #[arg(long, value_name = "WHEN", value_parser = parse_end)]
    ends: Option<Timestamp>,
}

fn parse_end(text: &str) -> Result<Timestamp, String> {
    // A bare number could be a year.
    let length = text.ends_with(char::is_alphabetic).then(|| quantity::parse_duration(text).ok());
    match length.flatten() {
        Some(length) => Ok(clock::now().saturating_add(length)),
        None => settings::parse_date(text, "23:59:59.999999")
            .map_err(|why| format!("{why}; or give a length of time, such as 90days")),
    }
}

impl Trust {
    pub fn run(self) -> Result<()> {
        let Self::Sign(sign) = self;
        sign.run()
    }
}

impl Sign {
    fn run(self) -> Result<()> {
        let trusted = Sources { list: Some(&self.list), ..Sources::default() }.read()?;
        let (list, inputs) = (trusted.list(), trusted.files.iter().chain(&self.passphrase_file));
        files::ensure_distinct(inputs.chain([&self.key]).map(PathBuf::as_path), [&*self.out])?;
        let keys = (list.entries().len() + list.command_entries().len()) as u64;
        let revoked = list.revocations().len() as u64;
        ensure!(keys + revoked > 0, "{} has no [[key]] and no [[revoked]]", self.list.display());
        let now = clock::now();
        let serial = self.serial.unwrap_or(now.as_micros());
        let ends = self.ends.unwrap_or(now.saturating_add(YEAR));
        let root =
            SecretKeyReader::default().read(&self.key, self.passphrase_file.as_deref(), None)?;
        if let Some(earlier) = earlier_list(&self.out)?.and_then(|list| list.edition()) {
            ensure!(
                earlier.root == root.public_key().id(),
                "{} is a list of the root key {}, so its verifiers would ignore one of this key; check --key, or delete the list",
                self.out.display(),
                earlier.root
            );
            ensure!(
                earlier.serial < serial,
                "{} has the serial {}, so verifiers would ignore {serial}; give a higher --serial",
                self.out.display(),
                earlier.serial
            );
        }
        let file = list.sign(&root, serial, ends)?;
        match files::is_stream(&self.out) {
            true => crate::output::write_file(&self.out, file.as_bytes())?,
            false => files::replace_durably(&self.out, file.as_bytes())?,
        }
        console::info(format!(
            "signed {} and {} with root key {}, as serial {serial}, which ends at {}",
            units::count(keys, "key"),
            units::count(revoked, "revocation"),
            root.public_key().id(),
            units::date(ends)
        ));
        if ends < now {
            console::warning("the list has ended already, so it serves only for stored files");
        }
        let ids = list.entries().iter().map(|it| it.key().id());
        let ids = Vec::from_iter(ids.chain(list.command_entries().iter().map(|it| it.key().id())));
        for stray in list.revocations().iter().filter(|it| !ids.iter().any(|&id| it.names(id))) {
            let id = hex::encode(&stray.id()[..8]);
            console::notice(format!(
                "the revoked key {id} is none of the list's; check it, unless it is a replica's or has been removed"
            ));
        }
        let mut patterns = list.entries().iter().flat_map(|it| it.patterns());
        if let Some(odd) = patterns.find(|it| it.trim() != it || it.contains(',')) {
            console::notice(format!(
                "{odd:?} in `streams` is one name, with its spaces and commas"
            ));
        }
        if let Some(key) = &trusted.lacks_streams {
            console::notice(format!("{} has no `streams`, and so may sign for all", key.display()));
        }
        Ok(())
    }
}

/// The list that is about to be replaced. No other kind of file ever is.
fn earlier_list(path: &Path) -> Result<Option<List>> {
    if !files::holds_data(path) {
        return Ok(None);
    }
    match List::claimed_by(&files::read_up_to(path, MAX_LIST)?) {
        Err(ListError::Malformed | ListError::Several) => Ok(None),
        claimed => claimed.map(Some).with_context(|| format!("{} is not replaced", path.display())),
    }
}
