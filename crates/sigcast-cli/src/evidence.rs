//! `sigcast evidence`

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use sigcast::Timestamp;
use sigcast::flow::{self, EvidenceCollector, Rejection, Statement, Stream};
use sigcast::key::PublicKey;
use sigcast::receipt::Request;
use sigcast_io::{
    Carries, Damage, Ending, Endpoint, Kind, Origin, Output, Source, console, files, units,
};
use sigcast_relay::keys::revocation::{Claim, Revocations};
use sigcast_relay::{job, keys};

use crate::output::{Outcome, print};

/// A receipt is timely up to this long after the end of the packet's period, when its seal is due.
const TIMELY_WITHIN: Duration = Duration::from_secs(3600);
/// How far the signer's clock may be ahead of the receipt server's.
const SKEW: Duration = Duration::from_secs(60);

#[derive(Subcommand)]
pub enum Evidence {
    /// Write one packet of a capture, with all that a third party needs to check it
    Export(Box<Export>),
    /// Check an evidence file offline, with only the public key
    Verify(Verify),
}

#[derive(Args)]
pub struct Export {
    /// The signer's public key
    #[arg(long, value_name = "NAME.pub")]
    key: PathBuf,
    /// The signed capture, or lines:PATH
    #[arg(value_parser = crate::endpoint::parser())]
    capture: Endpoint,
    /// The number of the frame, as Wireshark shows it, or the number of the line
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    frame: u64,
    /// The evidence file to write
    out: PathBuf,
    /// The stream's name, if the signer was given one. Repeat the flag for each stream in the capture
    #[arg(long, value_name = "NAME")]
    stream: Vec<String>,
    /// The manifests of a detached flow, if they are in another file
    #[arg(long, value_name = "ENDPOINT", value_parser = crate::endpoint::parser())]
    detached: Option<Endpoint>,
    /// Also write the packet's seal to this file, so that you can get a receipt for it
    #[arg(long, value_name = "FILE")]
    seal: Option<PathBuf>,
}

#[derive(Args)]
pub struct Verify {
    /// The signer's public key
    #[arg(long, value_name = "NAME.pub")]
    key: PathBuf,
    /// The evidence file
    file: PathBuf,
    /// Refuse evidence of any other stream
    #[arg(long, value_name = "NAME")]
    stream: Option<String>,
    /// Write the payload to this file
    #[arg(long, value_name = "FILE")]
    payload: Option<PathBuf>,
    /// A file from `sigcast revoke`, or a directory of such files
    #[arg(long, value_name = "PATH")]
    revocation: Vec<PathBuf>,
    /// A receipt for the packet's seal. It shows that the packet was signed by the receipt's time
    #[arg(long, value_name = "FILE", requires = "receipt_key")]
    receipt: Option<PathBuf>,
    /// The key of the server that gave that receipt
    #[arg(long, value_name = "NAME.pub", requires = "receipt")]
    receipt_key: Option<PathBuf>,
    /// Print what is proved as a JSON object
    #[arg(long)]
    json: bool,
}

impl Evidence {
    pub fn run(self) -> Result<Outcome> {
        match self {
            Self::Export(export) => export.run(),
            Self::Verify(verify) => verify.run(),
        }
    }
}

impl Export {
    fn run(&self) -> Result<Outcome> {
        let inputs = || [&self.capture].into_iter().chain(&self.detached);
        ensure!(
            inputs().all(|input| input.url().is_none()),
            "evidence comes from a file; record the flow into a capture first"
        );
        files::ensure_distinct(
            inputs().filter_map(Endpoint::path).chain([&*self.key]),
            [&*self.out].into_iter().chain(self.seal.as_deref()),
        )?;
        job::ensure_not_signed(&self.out)?;
        let key = keys::read_public(&self.key)?;
        let collectors = self.collect(&key)?;
        let mut attempts = collectors.iter().map(EvidenceCollector::finish);
        // A wrong guess at the stream's name says least about what is wrong.
        let best = attempts
            .by_ref()
            .min_by_key(|attempt| (attempt.is_err(), *attempt == Err(Rejection::WrongStream)));
        match best.unwrap_or(Err(Rejection::Unverifiable)) {
            Ok(file) => {
                let statement = flow::Evidence::parse(&file)?.verify(&key)?;
                match (&self.seal, statement.seals().last()) {
                    (Some(path), Some(seal)) => write(path, seal)?,
                    (Some(_), None) => bail!("the capture holds no seal for frame {}", self.frame),
                    (None, _) => {}
                }
                write(&self.out, &file)?;
                console::info(format!(
                    "wrote the evidence for frame {} to {}",
                    self.frame,
                    self.out.display()
                ));
                Ok(Outcome::Clean)
            }
            Err(reason) => {
                let advice = match reason {
                    Rejection::UnknownKey => format!("it was not signed by key {}", key.id()),
                    Rejection::WrongStream => "give the signer's name for the stream with --stream".into(),
                    Rejection::Unverifiable => "it is unsigned, a piece of it or its announcement is missing, or no manifest lists it (see --detached)".into(),
                    _ => "it was altered or forged".into(),
                };
                console::error(format!("frame {} is {reason}: {advice}", self.frame));
                Ok(Outcome::Rejections)
            }
        }
    }

    /// One collector for each name that the stream may have, after it has seen all that it needs.
    fn collect(&self, key: &PublicKey) -> Result<Vec<EvidenceCollector>> {
        let carries = if self.detached.is_some() { Carries::Payloads } else { Carries::Packets };
        let mut collectors = Vec::new();
        let search = |source: Box<dyn Source>,
                      collectors: &mut Vec<EvidenceCollector>,
                      finds_frame: bool| {
            scan(source, |origin| {
                if finds_frame && collectors.is_empty() && origin.item.number == self.frame {
                    *collectors = self.collectors_for(origin, key)?;
                }
                if origin.item.kind == Kind::Datagram && !collectors.is_empty() {
                    for datagram in self.datagrams_in(origin, key) {
                        collectors.iter_mut().for_each(|collector| collector.offer(datagram));
                    }
                }
                Ok(collectors.iter().any(EvidenceCollector::is_complete))
            })
        };
        let manifests =
            self.detached.as_ref().or(job::holds_manifests(&self.capture).then_some(&self.capture));
        let tunnels = manifests
            .map(|it| job::tunnels_by_manifests(it, [key].into_iter(), self.stream.clone()));
        let source = self.capture.open_source_with(carries, tunnels.unwrap_or_default())?;
        let mut is_complete = search(source, &mut collectors, true)?;
        ensure!(!collectors.is_empty(), "{} has no frame {}", self.capture, self.frame);
        // What is needed may also lie before the frame, where a pipe cannot be read again.
        let can_reread =
            self.capture.path().is_some_and(|path| !files::is_standard(path) && path.is_file());
        // A seal can be matched only once its block's announcement and pieces are known.
        let passes = if key.schedule().is_some() { 2 } else { 1 };
        let others = self.detached.iter().chain(can_reread.then_some(&self.capture));
        let is_file = |other: &&Endpoint| other.path().is_some_and(Path::is_file);
        for other in others.clone().chain(others.filter(is_file).take(passes - 1)) {
            is_complete = is_complete
                || search(other.open_source(Carries::Packets)?, &mut collectors, false)?;
        }
        Ok(collectors)
    }

    fn datagrams_in<'a>(
        &self,
        origin: &Origin<'a>,
        key: &PublicKey,
    ) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let named = Vec::from_iter(self.stream.iter().map(|name| Stream::named(name)));
        let addressed = Stream::addressed_to(origin.item.destination);
        sigcast_relay::flow::datagrams_in(origin, std::slice::from_ref(key), addressed, &named)
    }

    fn collectors_for(
        &self,
        origin: &Origin<'_>,
        key: &PublicKey,
    ) -> Result<Vec<EvidenceCollector>> {
        match origin.item.kind {
            Kind::Datagram => {}
            Kind::Fragment | Kind::RepeatedFragment => bail!(
                "frame {} is an IP fragment; give the frame that completes its datagram",
                self.frame
            ),
            Kind::Damaged(Damage::Truncated) => {
                bail!("frame {} was cut by the capture's snap length", self.frame)
            }
            Kind::Damaged(Damage::NotUnderstood(wrapping)) => {
                bail!("frame {}: {wrapping}", self.frame)
            }
            _ => bail!("frame {} holds no whole UDP datagram", self.frame),
        }
        let mut datagrams = self.datagrams_in(origin, key);
        let datagram = datagrams.next().unwrap_or_default();
        if let Ok(shard) = flow::Shard::parse(datagram) {
            bail!(
                "frame {} is a part of a signer's {}; give a payload's frame",
                self.frame,
                shard.cargo().name()
            );
        }
        if let Some(mark) = flow::Packet::parse(datagram).ok().and_then(|packet| packet.mark()) {
            bail!("frame {} marks a stream's {}; give a payload's frame", self.frame, mark.name());
        }
        if datagrams.next().is_some() {
            console::notice(format!(
                "frame {} holds several packets joined by offload; this is the first",
                self.frame
            ));
        }
        let usual = [&origin.item.destination.to_string(), "", "+1", "+2", "+4"].map(String::from);
        let names = if self.stream.is_empty() { &usual[..] } else { &self.stream };
        // A file of lines does not show whether a payload ended in a line feed of its own.
        let is_line = self.detached.is_some() && matches!(self.capture, Endpoint::Lines(_));
        let forms = [Some(datagram.to_vec()), is_line.then(|| [datagram, b"\n"].concat())];
        let guesses =
            names.iter().flat_map(|name| forms.iter().flatten().map(move |form| (name, form)));
        guesses.map(|(name, form)| Ok(EvidenceCollector::new(key, name, form)?)).collect()
    }
}

/// Visits items until `visit` has had enough, and returns whether it had.
fn scan(
    mut source: Box<dyn Source>,
    mut visit: impl FnMut(&Origin<'_>) -> Result<bool>,
) -> Result<bool> {
    while let Some(batch) = source.read(Duration::from_secs(1))? {
        for origin in batch.iter() {
            if visit(&origin)? {
                return Ok(true);
            }
        }
    }
    source.cut_short().iter().for_each(console::warning);
    Ok(false)
}

impl Verify {
    fn run(&self) -> Result<Outcome> {
        let is_piped = self.payload.as_deref().is_some_and(files::is_standard);
        ensure!(!(is_piped && self.json), "--json and the payload cannot share standard output");
        let outputs =
            self.payload.as_deref().into_iter().chain((!is_piped).then_some(Path::new("-")));
        files::ensure_distinct(
            [&self.key, &self.file]
                .into_iter()
                .chain(&self.receipt)
                .chain(&self.receipt_key)
                .chain(&self.revocation)
                .map(PathBuf::as_path),
            outputs,
        )?;
        let (key, file, name) =
            (keys::read_public(&self.key)?, read(&self.file)?, self.file.display());
        let refuse = |reason: &str, why: String| {
            console::error(format!("{name} proves nothing: {why}"));
            if self.json {
                print(json!({ "verified": false, "reason": reason }))?;
            }
            Ok(Outcome::Rejections)
        };
        let evidence = match flow::Evidence::parse(&file) {
            Ok(evidence) => evidence,
            Err(Rejection::Unsigned) => {
                return refuse(
                    "unsigned",
                    "it is no evidence file; `sigcast evidence export` writes one".into(),
                );
            }
            Err(_) => {
                return refuse("malformed", "it is cut, damaged or of a later version".into());
            }
        };
        let statement = match evidence.verify(&key) {
            Ok(statement) => statement,
            Err(_) if evidence.key() != key.id() => {
                return refuse(
                    "unknown_key",
                    format!(
                        "it names key {}, but {} is key {}",
                        evidence.key(),
                        self.key.display(),
                        key.id()
                    ),
                );
            }
            Err(reason) => {
                return refuse(reason.name(), format!("it was altered or forged ({reason})"));
            }
        };
        if self.stream.as_ref().is_some_and(|wanted| wanted != evidence.stream()) {
            return refuse(
                "wrong_stream",
                format!("it is of the stream \"{}\"", evidence.stream()),
            );
        }
        let claim = Revocations::read(&self.revocation)?.claim_on(&key, statement.signed_at());
        let mut proved = proved(&evidence, &statement);
        if let Some(schedule) = key.schedule() {
            proved["period"] = schedule.period_at(statement.signed_at()).into();
            proved["sealed"] = statement.seals().next().is_some().into();
        }
        let mut dating = None;
        if let Some((path, server)) = self.receipt.as_deref().zip(self.receipt_key.as_deref()) {
            let Some(seal) = statement.seals().last() else {
                return refuse("unverifiable", "it has no seal for a receipt to date".into());
            };
            let (stored, server) = (files::read_small(path)?, keys::read_public(server)?);
            let dated = crate::receipt::read_proof(&stored).and_then(|(receipt, _)| {
                receipt
                    .verify(
                        &server,
                        &Request::receipt(Sha256::digest(seal).into(), receipt.nonce()),
                    )
                    .map(|()| receipt.time())
            });
            match dated {
                Ok(time) => dating = Some(Dating::new(&key, statement.signed_at(), time)),
                Err(why) => return refuse(why.name(), format!("its receipt is refused: {why}")),
            }
        }
        let note = match weigh(claim, dating) {
            Ok(note) => note,
            Err(why) => return refuse("outside_validity", why),
        };
        if let Some(dating) = dating {
            proved["timestamped_at"] = units::date(dating.received_at).into();
            proved["timely"] = dating.is_timely.into();
        }
        if let Some(note) = note {
            if is_piped {
                console::notice(&note);
            }
            proved["note"] = note.into();
        }
        self.payload.as_deref().map_or(Ok(()), |path| write(path, statement.payload()))?;
        if self.json {
            print(proved)?;
        } else if !is_piped {
            crate::output::print_fields(&proved)?;
        }
        Ok(Outcome::Clean)
    }
}

/// What a receipt for a packet's seal shows.
#[derive(Clone, Copy)]
struct Dating {
    signed_at: Timestamp,
    received_at: Timestamp,
    /// Whether the receipt bears out the time that the packet claims.
    is_timely: bool,
}

impl Dating {
    fn new(key: &PublicKey, signed_at: Timestamp, received_at: Timestamp) -> Self {
        let period_end = key
            .schedule()
            .and_then(|schedule| Some(schedule.start_of(schedule.period_at(signed_at)? + 1)));
        let last = period_end.unwrap_or(signed_at).saturating_add(TIMELY_WITHIN);
        let is_timely = (signed_at.saturating_sub(SKEW)..=last).contains(&received_at);
        Self { signed_at, received_at, is_timely }
    }

    fn shortcoming(self) -> String {
        format!(
            "the receipt is dated {} {} the packet, so it proves only that the packet was signed by {}",
            units::duration(units::distance(self.signed_at, self.received_at)),
            if self.received_at > self.signed_at { "after" } else { "before" },
            units::date(self.received_at)
        )
    }
}

/// Holds a receipt against a claim of theft. Returns what a reader must know beside "verified", or
/// why the evidence is refused.
fn weigh(claim: Claim, dating: Option<Dating>) -> Result<Option<String>, String> {
    const REVOKED: &str = "it is dated in a period that is revoked";
    match (claim, dating) {
        (Claim::NotRevoked, _) => {
            Ok(dating.filter(|dating| !dating.is_timely).map(Dating::shortcoming))
        }
        (_, None) => Err(REVOKED.into()),
        (_, Some(dating)) if !dating.is_timely => {
            Err(format!("{REVOKED}, and {}", dating.shortcoming()))
        }
        (Claim::Undated, _) => Err(format!(
            "{REVOKED}, and the revocation does not say when it was declared, so no receipt can \
             precede it; add that time to the revocation as declared_at, with version 2"
        )),
        (Claim::DeclaredAt(declared), Some(dating)) if dating.received_at < declared => {
            Ok(Some(format!(
                "its period is revoked, but the receipt shows that it was signed before the theft was declared, at {}",
                units::date(declared)
            )))
        }
        (Claim::DeclaredAt(declared), _) => Err(format!(
            "{REVOKED}, and its receipt came after the theft was declared, at {}",
            units::date(declared)
        )),
    }
}

fn proved(evidence: &flow::Evidence<'_>, statement: &Statement) -> Value {
    json!({
        "verified": true,
        "key_id": evidence.key().to_string(),
        "stream": evidence.stream(),
        "sequence": statement.sequence(),
        "signed_at": units::date(statement.signed_at()),
        "node_bytes": statement.node_width().bytes(),
        "payload_length": statement.payload().len(),
        "payload_sha256": hex::encode(Sha256::digest(statement.payload())),
    })
}

/// The longest payload, in its smallest pieces, takes about 6 MiB.
pub(super) fn read(path: &Path) -> Result<zeroize::Zeroizing<Vec<u8>>> {
    files::read_up_to(
        if files::is_standard(path) { Path::new("/dev/stdin") } else { path },
        16 << 20,
    )
}

fn write(path: &Path, content: &[u8]) -> Result<()> {
    let mut output = Output::create(path, true)?;
    output.buffer.extend_from_slice(content);
    output.finish(Ending::Whole).context("nothing was written")
}
