//! `sigcast inspect`

mod c_array;
mod group;
mod log;
mod trust;

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde_json::{Value, json};
use sigcast::flow::{Evidence, Rejection};
use sigcast::key::{ForwardKey, Found, KeyError, KeyKind, PublicKey, Schedule, SecretKey};
use sigcast::receipt::{DelegatedKey, Receipt, Refusal};
use sigcast::{Error, command};
use sigcast_io::{
    Carries, Compression, Endpoint, FileKind, clock, console, files, is_capture, units,
};
use sigcast_relay::inspect::{Overview, describe};
use sigcast_relay::receipt::stored;
use sigcast_relay::trust::revocation::RevocationFile;
use sigcast_relay::{evidence, keys};

use crate::output::{allow_closed_pipe, print, print_fields};

#[derive(Args)]
pub struct Inspect {
    /// The file, whose kind is recognised by its content. Give - for a capture on standard input
    #[arg(value_parser = crate::endpoint::parser())]
    file: Endpoint,
    /// Print a JSON object for the file, or one for each packet
    #[arg(long)]
    json: bool,
    /// Check a public key, and print it as a C array of this name, for the library for microcontrollers
    #[arg(long, value_name = "NAME", conflicts_with = "json", value_parser = c_array::name)]
    c_array: Option<String>,
}

impl Inspect {
    pub fn run(self) -> Result<()> {
        allow_closed_pipe(match &self.c_array {
            Some(name) => {
                c_array::show(self.file.path().context("give a public key's file")?, name)
            }
            None => self.explain(),
        })
    }

    fn explain(&self) -> Result<()> {
        let path = match self.file.capture_path() {
            _ if self.file.traits().is_live => {
                bail!("inspect reads files; record {} into a capture first", self.file)
            }
            Some(path) if keys::is_uri(path) => {
                bail!("inspect reads files; `sigcast pubkey URI` prints a module's key")
            }
            Some(path) if path.is_dir() && path.extension().is_some_and(|it| it == "sigcast") => {
                return self.show_claims(log::claims_of_signatures(path)?, "log verify");
            }
            Some(path) if !files::is_standard(path) && path.is_file() => path,
            _ => return self.packets(&self.file),
        };
        let mut start = zeroize::Zeroizing::new(Vec::with_capacity(4096));
        let read = File::open(path).and_then(|file| file.take(2048).read_to_end(&mut start));
        read.with_context(|| format!("cannot read {}", path.display()))?;
        if Compression::of(&start).with_context(|| path.display().to_string())?.is_some()
            || is_capture(&start)
        {
            match FileKind::of(path) {
                FileKind::SignedLines => self.packets(&Endpoint::lines(path.clone())),
                _ if group::explain_capture(&self.file, self.json)? => Ok(()),
                _ => self.packets(&self.file),
            }
        } else if trust::is_list(path) {
            trust::show(path, self.json)
        } else if let Some(fields) = group::describe_file(path)? {
            self.show(&fields)
        } else if !matches!(Evidence::parse(&start), Err(Rejection::Unsigned)) {
            self.evidence(path)
        } else if let Some((claims, checker)) = log::claims(path, &start)? {
            self.show_claims(claims, checker)
        } else if !matches!(Receipt::read(&start), Err(Refusal::Unsigned)) {
            self.receipt(path)
        } else if let Some((key, is_secret)) = keys::command::find_public(path)? {
            self.command_key(&key, is_secret)
        } else if let Ok(revocation) = RevocationFile::read(path) {
            let mut fields = json!(revocation);
            fields["type"] = "revocation".into();
            self.show(&fields)
        } else if starts_with_signed_line(path) {
            self.packets(&Endpoint::lines(path.clone()))
        } else {
            self.key(path)
        }
    }

    fn show(&self, fields: &Value) -> Result<()> {
        Ok(if self.json { print(fields) } else { print_fields(fields) }?)
    }

    /// Prints the object under --json, and otherwise the sentence.
    fn say(&self, object: Value, sentence: &str) -> Result<()> {
        Ok(if self.json { print(object) } else { print(sentence) }?)
    }

    /// A table says that the claims are unchecked. JSON keeps `verified: false`, which scripts test.
    fn show_claims(&self, mut claims: Value, checker: &str) -> Result<()> {
        let note = format!("not checked here; `sigcast {checker}` checks it");
        claims[if self.json { "note" } else { "verified" }] = note.into();
        self.show(&claims)
    }

    fn evidence(&self, path: &Path) -> Result<()> {
        let file = evidence::read(path)?;
        let evidence = Evidence::parse(&file)
            .with_context(|| format!("{} is damaged evidence", path.display()))?;
        let claims = json!({
            "type": "evidence",
            "key_id": evidence.key().to_string(),
            "stream": evidence.stream(),
            "proof": if evidence.is_detached() { "manifest" } else { "inline" },
            "verified": false,
        });
        self.show_claims(claims, "evidence verify")
    }

    fn receipt(&self, path: &Path) -> Result<()> {
        let name = path.display();
        let hint = || {
            format!("cannot read {name} as one receipt; `sigcast receipt verify-log` lists a log")
        };
        let file = files::read_small(path).with_context(hint)?;
        let claims = stored::describe(&Receipt::read(&file).with_context(hint)?.0, false);
        let checker =
            if claims["type"] == "document" { "receipt verify-document" } else { "receipt verify" };
        self.show_claims(claims, checker)
    }

    fn command_key(&self, key: &command::PublicKey, is_secret: bool) -> Result<()> {
        let mut about = json!({
            "type": if is_secret { "secret_key" } else { "public_key" },
            "scheme": "command",
            "key_id": key.id().to_string(),
            "bits": key.bits(),
            "strength_bits": key.strength(),
            "table_entries": key.schema().table_entries(),
        });
        let mut fields = key.schema().fields();
        if self.json {
            about["fields"] =
                fields.map(|(name, takes)| json!({ "name": name, "takes": takes })).collect();
            return Ok(print(about)?);
        }
        print_fields(&about)?;
        Ok(fields.try_for_each(|(name, takes)| print(format!("{:<16}{name}: {takes}", "field")))?)
    }

    fn key(&self, path: &Path) -> Result<()> {
        let name = path.display();
        let neither =
            || format!("{name} is no key, capture, receipt, evidence or file of signed lines");
        let file = files::read_small(path).with_context(neither)?;
        // The module is not loaded: that would run code which the file chose.
        if let Some(uri) = keys::uri_in(&file).transpose()? {
            let sentence = format!("a secret key in a hardware module, at {uri}");
            return self.say(json!({ "type": "pkcs11_key", "uri": uri.to_string() }), &sentence);
        }
        if let Some(key) = DelegatedKey::parse(&file).with_context(|| path.display().to_string())? {
            let (delegation, validity) = (key.delegation(), key.delegation().validity());
            return self.show(&json!({
                "type": "delegated_key",
                "key_id": key.long_term_key().id().to_string(),
                "replica": delegation.name(),
                "replica_key_id": delegation.key_id().to_string(),
                "not_before": units::date(*validity.start()),
                "not_after": units::date(*validity.end()),
                "roughtime": key.roughtime().is_some(),
            }));
        }
        let forward = ForwardKey::parse(&file).with_context(|| path.display().to_string())?;
        let public = forward.as_ref().map(|key| key.public_key().clone());
        if let Some(key) = public.or_else(|| PublicKey::parse(&file).ok())
            && let Some(schedule) = key.schedule()
        {
            let fields = describe_forward(&key, schedule, forward.map(|secret| secret.period()));
            return self.show(&fields);
        }
        let (kind, key) = match (SecretKey::parse(&file), PublicKey::parse(&file)) {
            (Ok(secret), _) => ("secret", secret.public_key().clone()),
            (_, Ok(public)) => ("public", public),
            (Err(Error::NeedsPassphrase), _) => {
                let text = "a secret key under a passphrase; its public key shows the id";
                return self.say(json!({ "type": "encrypted_secret_key" }), text);
            }
            // Each parser only names a key of the other kind; what is wrong with it, the other says.
            (Err(as_secret), Err(as_public)) => {
                let cause = match as_secret {
                    Error::Key(KeyError::WrongKind {
                        found: Found::Key(KeyKind::Public, _),
                        ..
                    }) => as_public,
                    _ => as_secret,
                };
                // No one kind of key was asked for, so the message names only what was found.
                let cause = match cause {
                    Error::Key(KeyError::WrongKind { found, .. }) => format!("found {found}"),
                    Error::Key(KeyError::Unsupported(found)) => format!("found {found}"),
                    other => other.to_string(),
                };
                let editcap = "; `editcap -F pcapng` converts other kinds of capture";
                let advice = if file.contains(&0) { editcap } else { "" };
                bail!("{}: {cause}{advice}", neither());
            }
        };
        let (id, signature, strength) = (key.id().to_string(), key.signature_len(), key.strength());
        let fingerprint = hex::encode(key.id().as_bytes());
        let about = json!({ "type": format!("{kind}_key"), "scheme": key.scheme().name(), "key_id": id, "fingerprint": fingerprint,
            "description": key.description(), "signature_bytes": signature, "levels": key.levels(), "strength_bits": strength });
        let sentence = format!(
            "{}: {} {kind} key, id {id}; signatures of {signature} bytes and {strength} bits of strength; fingerprint {fingerprint}",
            console::printable(&path.to_string_lossy()),
            key.description()
        );
        self.say(about, &sentence)
    }

    fn packets(&self, file: &Endpoint) -> Result<()> {
        let mut source = file.open_source(Carries::Packets)?;
        let (mut out, mut overview) = (BufWriter::new(io::stdout().lock()), Overview::default());
        while let Some(batch) = source.read(Duration::from_secs(1))? {
            for origin in batch.iter() {
                overview.note(&origin);
                if self.json
                    && let Some(object) = describe(&origin)
                {
                    writeln!(out, "{object}")?;
                }
            }
            out.flush()?;
        }
        let cut = source.cut_short().map(|why| format!(" ({why})")).unwrap_or_default();
        ensure!(!overview.is_empty(), "{file} holds no datagram{cut}");
        if !self.json {
            overview.lines().iter().try_for_each(|line| writeln!(out, "{line}"))?;
            out.flush()?;
        }
        source.cut_short().map_or(Ok(()), |why| bail!("{why}"))
    }
}

/// `stored` is the earliest period that a secret key still holds.
fn describe_forward(key: &PublicKey, schedule: Schedule, stored: Option<u64>) -> Value {
    let (now, end) = (clock::now(), schedule.start_of(schedule.periods()));
    let mut fields = json!({
        "type": if stored.is_some() { "secret_key" } else { "public_key" },
        "scheme": key.scheme().name(),
        "key_id": key.id().to_string(),
        "fingerprint": hex::encode(key.id().as_bytes()),
        "description": key.description(),
        "strength_bits": key.strength(),
        "start": units::date(schedule.start_of(0)),
        "end": units::date(end),
        "period_seconds": schedule.period().as_secs_f64(),
        "safe_seconds": schedule.safe_time().as_secs_f64(),
        "periods": schedule.periods(),
        "period": schedule.period_at(now),
        "seconds_left": end.saturating_since(now).as_secs(),
        "time_left": if now < end { units::duration(end.saturating_since(now)) } else { "none: it has expired".into() },
    });
    if let Some(stored) = stored {
        fields["stored_period"] = stored.into();
    }
    fields
}

fn starts_with_signed_line(path: &Path) -> bool {
    let Ok(mut lines) = Endpoint::lines(path.into()).open_source(Carries::Packets) else {
        return false;
    };
    let first = lines.read(Duration::ZERO).ok().flatten();
    first.is_some_and(|batch| {
        let lines = batch.iter().map(|line| line.body());
        lines.take_while(|line| !sigcast_io::begins_pem(line)).any(sigcast_io::is_signed)
    })
}
