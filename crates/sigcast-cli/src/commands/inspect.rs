//! `sigcast inspect`

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde_json::{Value, json};
use sigcast::Error;
use sigcast::command::{self, Header};
use sigcast::flow::{Cargo, Evidence, Packet, Rejection, Shard};
use sigcast::key::{ForwardKey, PublicKey, Schedule, SecretKey};
use sigcast::receipt::{DelegatedKey, Refusal};

use super::print;
use crate::endpoint::{Carries, Damage, Endpoint, Kind, Origin, is_capture};
use crate::{command_keys, console, files, keys, units};

#[derive(Args)]
pub struct Inspect {
    /// A key, a capture, signed lines, a receipt or evidence, told by content; - is a capture on standard input
    file: Endpoint,
    /// One JSON object a line: for the key, or for each packet
    #[arg(long)]
    json: bool,
}

impl Inspect {
    pub fn run(self) -> Result<()> {
        match self.explain() {
            // As under `| head`: the reader has all it wants.
            Err(error)
                if error
                    .downcast_ref::<io::Error>()
                    .is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) =>
            {
                Ok(())
            }
            other => other,
        }
    }

    fn explain(&self) -> Result<()> {
        let path = match &self.file {
            Endpoint::Udp(url) => bail!("inspect reads files; record {url} into a capture first"),
            Endpoint::Capture(path) if keys::is_uri(path) => {
                bail!("inspect reads files; `sigcast pubkey URI` prints a module's key")
            }
            Endpoint::Capture(path) if !files::is_standard(path) && path.is_file() => path,
            other => return self.packets(other),
        };
        let mut start = zeroize::Zeroizing::new(Vec::with_capacity(4096));
        let read = File::open(path).and_then(|file| file.take(2048).read_to_end(&mut start));
        read.with_context(|| format!("cannot read {}", path.display()))?;
        if super::group::explain(path, is_capture(&start), self.json)? {
            Ok(())
        } else if is_capture(&start) {
            self.packets(&self.file)
        } else if !matches!(Evidence::parse(&start), Err(Rejection::Unsigned)) {
            self.evidence(path)
        } else if !matches!(super::receipt::read_proof(&start), Err(Refusal::Unsigned)) {
            self.receipt(path)
        } else if let Some((key, is_secret)) = command_keys::find_public(path)? {
            self.command_key(&key, is_secret)
        } else if starts_with_signed_line(path) {
            self.packets(&Endpoint::Lines(path.clone()))
        } else {
            self.key(path)
        }
    }

    fn evidence(&self, path: &Path) -> Result<()> {
        let file = super::evidence::read(path)?;
        let evidence = Evidence::parse(&file)
            .with_context(|| format!("{} is damaged evidence", path.display()))?;
        let claims = json!({
            "type": "evidence",
            "key_id": evidence.key().to_string(),
            "stream": evidence.stream(),
            "proof": if evidence.is_detached() { "manifest" } else { "inline" },
            "verified": false,
        });
        Ok(if self.json { print(claims) } else { super::print_fields(&claims) }?)
    }

    fn receipt(&self, path: &Path) -> Result<()> {
        let hint = || {
            format!(
                "cannot read {} as one receipt; `sigcast receipt verify-log` lists a log",
                path.display()
            )
        };
        let file = files::read_small(path).with_context(hint)?;
        let claims = super::receipt::describe(
            &super::receipt::read_proof(&file).with_context(hint)?.0,
            false,
        );
        Ok(if self.json { print(claims) } else { super::print_fields(&claims) }?)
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
        if self.json {
            about["fields"] = key
                .schema()
                .fields()
                .map(|(name, takes)| json!({ "name": name, "takes": takes }))
                .collect();
            return Ok(print(about)?);
        }
        super::print_fields(&about)?;
        Ok(key
            .schema()
            .fields()
            .try_for_each(|(name, takes)| print(format!("{:<16}{name}: {takes}", "field")))?)
    }

    fn key(&self, path: &Path) -> Result<()> {
        let neither = || {
            format!(
                "{} is no key, capture, receipt, evidence or file of signed lines",
                path.display()
            )
        };
        let file = files::read_small(path).with_context(neither)?;
        // The module is not loaded: that would run code which the file chose.
        if let Some(uri) = keys::uri_in(&file).transpose()? {
            return Ok(match self.json {
                true => print(json!({ "type": "pkcs11_key", "uri": uri.to_string() })),
                false => print(format!("a secret key in a hardware module, at {uri}")),
            }?);
        }
        if let Some(key) = DelegatedKey::parse(&file).with_context(|| path.display().to_string())? {
            let (delegation, validity) = (key.delegation(), key.delegation().validity());
            let fields = json!({
                "type": "delegated_key",
                "key_id": key.long_term_key().id().to_string(),
                "replica": delegation.name(),
                "not_before": units::date(*validity.start()),
                "not_after": units::date(*validity.end()),
                "roughtime": key.roughtime().is_some(),
            });
            return Ok(if self.json { print(fields) } else { super::print_fields(&fields) }?);
        }
        let forward = ForwardKey::parse(&file).with_context(|| path.display().to_string())?;
        let public = forward
            .as_ref()
            .map(|key| key.public_key().clone())
            .or_else(|| PublicKey::parse(&file).ok());
        if let Some((key, schedule)) =
            public.and_then(|key| key.schedule().map(|schedule| (key, schedule)))
        {
            let fields = describe_forward(&key, schedule, forward.map(|secret| secret.period()));
            return Ok(if self.json { print(fields) } else { super::print_fields(&fields) }?);
        }
        let (kind, key) = match (SecretKey::parse(&file), PublicKey::parse(&file)) {
            (Ok(secret), _) => ("secret", secret.public_key().clone()),
            (_, Ok(public)) => ("public", public),
            (Err(Error::NeedsPassphrase), _) => {
                let text = "a secret key under a passphrase; its public key shows the id";
                return Ok(if self.json {
                    print(json!({ "type": "encrypted_secret_key" }))
                } else {
                    print(text)
                }?);
            }
            // Each parser only names a key of the other kind; what is wrong with it, the other says.
            (Err(as_secret), Err(as_public)) => {
                let is_public = as_secret.to_string().starts_with("found a public key");
                let cause = if is_public { as_public } else { as_secret }.to_string();
                bail!("{}: {}", neither(), cause.split(", but ").next().unwrap_or_default());
            }
        };
        let (id, signature, strength) = (key.id().to_string(), key.signature_len(), key.strength());
        match self.json {
            true => print(
                json!({ "type": format!("{kind}_key"), "scheme": key.scheme().name(), "key_id": id,
"description": key.description(), "signature_bytes": signature, "levels": key.levels(), "strength_bits": strength }),
            )?,
            false => print(format!(
                "{}: {} {kind} key, id {id}; signatures of {signature} bytes and {strength} bits of strength",
                console::printable(&path.to_string_lossy()),
                key.description()
            ))?,
        }
        Ok(())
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
        ensure!(
            overview.signed
                + overview.unsigned
                + overview.shards
                + overview.notices
                + overview.commands
                > 0,
            "{file} holds no datagram"
        );
        if !self.json {
            overview.lines().iter().try_for_each(|line| writeln!(out, "{line}"))?;
            out.flush()?;
        }
        source.cut_short().map_or(Ok(()), |why| bail!("{why}"))
    }
}

/// `stored` is the earliest period that a secret key still holds.
fn describe_forward(key: &PublicKey, schedule: Schedule, stored: Option<u64>) -> Value {
    let (now, end) = (units::now(), schedule.start_of(schedule.periods()));
    let mut fields = json!({
        "type": if stored.is_some() { "secret_key" } else { "public_key" },
        "scheme": key.scheme().name(),
        "key_id": key.id().to_string(),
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
    let Ok(mut lines) = Endpoint::Lines(path.into()).open_source(Carries::Packets) else {
        return false;
    };
    let first = lines.read(Duration::ZERO).ok().flatten();
    first.is_some_and(|batch| {
        batch.iter().map(|line| line.body()).any(|line| {
            Packet::parse(line).is_ok() || Shard::parse(line).is_ok() || Header::parse(line).is_ok()
        })
    })
}

fn describe(origin: &Origin<'_>) -> Option<Value> {
    let (item, datagram) = (origin.item, origin.body());
    let mut object = match item.kind {
        Kind::Datagram => json!({ "frame": item.number, "length": datagram.len() }),
        Kind::Damaged(Damage::Truncated) => {
            return Some(json!({ "frame": item.number, "type": "truncated" }));
        }
        Kind::Damaged(Damage::Malformed) => {
            return Some(json!({ "frame": item.number, "type": "malformed" }));
        }
        Kind::Damaged(Damage::Orphan) => {
            return Some(json!({ "frame": item.number, "type": "orphan_fragment" }));
        }
        _ => return None,
    };
    if origin.has_addresses() {
        object["time"] = item.time.map(units::date).into();
        object["source"] = item.source.to_string().into();
        object["destination"] = item.destination.to_string().into();
    }
    let fields = match (Packet::parse(datagram), Shard::parse(datagram)) {
        (_, Ok(shard)) => json!({
            "type": format!("{}_shard", shard.cargo().name()),
            "signed_at": units::date(shard.signed_at()),
            "block_id": shard.signed_at().as_micros(),
            "key_hint": format!("{:02x}", shard.key_hint()),
            "index": shard.index(),
            "count": shard.count(),
            "needed": shard.needed(),
        }),
        (Err(reason), _) => {
            Header::parse(datagram).map_or(json!({ "type": reason.name() }), |command| {
                json!({
                    "type": "command",
                    "signed_at": units::date(command.serial().signed_at()),
                    "number": command.serial().number(),
                    "mask": hex::encode(command.mask()),
                    "key_hint": hex::encode(command.key_hint()),
                    "stream_hint": format!("{:02x}", command.stream_hint()),
                })
            })
        }
        (Ok(packet), _) => json!({
            "type": "packet",
            "signed_at": units::date(packet.signed_at()),
            "block_id": packet.signed_at().as_micros(),
            "salt": hex::encode(packet.salt()),
            "key_hint": format!("{:02x}", packet.key_hint()),
            "stream_hint": format!("{:02x}", packet.stream_hint()),
            "sequence": packet.sequence(),
            "index": packet.index(),
            "count": packet.count(),
            "degree": packet.degree().children().map_or(json!("star"), Value::from),
            "node_bytes": packet.node_width().bytes(),
            "end": packet.ends_flow(),
            "piece": packet.piece().map(|piece| json!({ "index": piece.index(), "count": piece.count() })),
            "payload_length": packet.payload_len(),
        }),
    };
    object.as_object_mut()?.extend(fields.as_object()?.clone());
    Some(object)
}

#[derive(Default)]
struct Overview {
    signed: u64,
    unsigned: u64,
    shards: u64,
    notices: u64,
    commands: u64,
    other_frames: u64,
    damaged_frames: u64,
    pieces: u64,
    blocks: u64,
    last_salt: Vec<u8>,
    largest_block: usize,
    payload_bytes: u64,
    proof_bytes: u64,
    span: Option<(sigcast::Timestamp, sigcast::Timestamp)>,
    /// The first few combinations of key and tree.
    suites: Vec<String>,
    ended: bool,
}

impl Overview {
    fn note(&mut self, origin: &Origin<'_>) {
        match (origin.item.kind, Packet::parse(origin.body())) {
            (Kind::Datagram, Ok(packet)) => self.note_packet(&packet, origin.body().len()),
            (Kind::Datagram, Err(_)) => {
                match Shard::parse(origin.body()).map(|shard| shard.cargo()) {
                    Ok(Cargo::Manifest) => self.shards += 1,
                    Ok(_) => self.notices += 1,
                    Err(_) if Header::parse(origin.body()).is_ok() => self.commands += 1,
                    Err(_) => self.unsigned += 1,
                }
            }
            (Kind::OtherFrame, _) => self.other_frames += 1,
            (Kind::Damaged(_), _) => self.damaged_frames += 1,
            _ => {}
        }
    }

    fn note_packet(&mut self, packet: &Packet<'_>, len: usize) {
        self.signed += 1;
        self.pieces += u64::from(packet.piece().is_some());
        self.payload_bytes += packet.payload_len() as u64;
        self.proof_bytes += (len - packet.payload_len()) as u64;
        self.ended = packet.ends_flow() && packet.index() + 1 == packet.count();
        if self.last_salt == packet.salt() {
            return;
        }
        packet.salt().clone_into(&mut self.last_salt);
        self.blocks += 1;
        self.largest_block = self.largest_block.max(packet.count());
        let time = packet.signed_at();
        self.span =
            Some(self.span.map_or((time, time), |(first, last)| (first.min(time), last.max(time))));
        let (hint, degree, width) =
            (packet.key_hint(), packet.degree(), packet.node_width().bytes());
        let suite =
            format!("id starts with {hint:02x}; trees of degree {degree} with {width}-byte nodes");
        if self.suites.len() < 8 && !self.suites.contains(&suite) {
            self.suites.push(suite);
        }
    }

    fn lines(&self) -> Vec<String> {
        let mut rows = vec![(
            "datagrams",
            format!("{} signed, {} not signed", self.signed + self.commands, self.unsigned),
        )];
        if self.shards > 0 {
            rows.push(("manifests", format!("{} shards of a detached flow", self.shards)));
        }
        if self.commands > 0 {
            rows.push((
                "commands",
                format!("{}; `sigcast command verify` checks and prints them", self.commands),
            ));
        }
        if self.notices > 0 {
            rows.push((
                "notices",
                format!(
                    "{} shards of a forward-secure key's announcements and seals",
                    self.notices
                ),
            ));
        }
        if self.other_frames + self.damaged_frames > 0 {
            rows.push((
                "other frames",
                format!("{} not UDP, {} cut or damaged", self.other_frames, self.damaged_frames),
            ));
        }
        if let Some((first, last)) = self.span {
            rows.extend(self.suites.iter().map(|suite| ("key", suite.clone())));
            rows.extend([
                ("blocks", format!("{}, of up to {} packets", self.blocks, self.largest_block)),
                (
                    "payload",
                    format!("{} bytes; {} packets are pieces", self.payload_bytes, self.pieces),
                ),
                (
                    "overhead",
                    format!("{:.1} bytes a packet", self.proof_bytes as f64 / self.signed as f64),
                ),
                ("signed", format!("from {} to {}", units::date(first), units::date(last))),
                ("end of flow", if self.ended { "present" } else { "not seen" }.into()),
                (
                    "verified",
                    "no: these are the packets' own claims; `sigcast verify` checks them".into(),
                ),
            ]);
        }
        rows.into_iter().map(|(name, value)| format!("{name:<14}{value}")).collect()
    }
}
