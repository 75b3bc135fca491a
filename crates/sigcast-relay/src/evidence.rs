//! Evidence for third parties: finding a packet's proof in a capture, checking it, and dating it.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use sigcast::flow::{self, EvidenceCollector, Rejection, Stream};
use sigcast::key::{KeyId, PublicKey};
use sigcast::trust::{Keys, List};
use sigcast::{Timestamp, log};
use sigcast_io::{
    Boundaries, Carries, Damage, Endpoint, Kind, Origin, Source, clock, console, files, units,
};

/// A receipt is timely up to this long after the end of the packet's period, when its seal is due.
const TIMELY_WITHIN: Duration = Duration::from_secs(3600);
/// How far the signer's clock may be ahead of the receipt server's.
const SKEW: Duration = Duration::from_secs(60);
/// The longest line of a log that is printed with its evidence.
const SHOWN: usize = 4096;

/// One frame of a stored flow.
pub struct Search<'a> {
    pub capture: &'a Endpoint,
    /// The manifests, if they are in another file.
    pub detached: Option<&'a Endpoint>,
    pub frame: u64,
    /// The names that the stream may have. With none, the usual ones are tried.
    pub streams: &'a [String],
}

impl Search<'_> {
    /// The frame's evidence file, under any of `keys`. The inner error says why the frame proves nothing.
    pub fn evidence(&self, keys: &[PublicKey]) -> Result<Result<Vec<u8>, Rejection>> {
        let collectors = self.collect(keys)?;
        let attempts = collectors.iter().map(EvidenceCollector::finish);
        // A wrong guess at the stream's name says least about what is wrong.
        let best = attempts.min_by_key(|attempt| match attempt {
            Ok(_) => 0,
            Err(Rejection::WrongStream) => 2,
            Err(Rejection::UnknownKey) => 3,
            Err(_) => 1,
        });
        Ok(best.unwrap_or(Err(Rejection::Unverifiable)))
    }

    /// One collector for each key and each name that the stream may have, each with all that the capture offers it.
    fn collect(&self, keys: &[PublicKey]) -> Result<Vec<EvidenceCollector>> {
        let carries = if self.detached.is_some() { Carries::Payloads } else { Carries::Packets };
        let mut collectors = Vec::new();
        // Returns whether a collector is complete. The first source is the one that has the frame.
        let mut search = |mut source: Box<dyn Source>| {
            while let Some(batch) = source.read(Duration::from_secs(1))? {
                for origin in batch.iter() {
                    if collectors.is_empty() && origin.item.number == self.frame {
                        collectors = self.collectors_for(&origin, keys)?;
                    }
                    if origin.item.kind == Kind::Datagram && !collectors.is_empty() {
                        for datagram in self.datagrams_in(&origin, keys) {
                            collectors.iter_mut().for_each(|collector| collector.offer(datagram));
                        }
                    }
                    if collectors.iter().any(EvidenceCollector::is_complete) {
                        return Ok(true);
                    }
                }
            }
            source.cut_short().iter().for_each(console::warning);
            ensure!(!collectors.is_empty(), "{} has no frame {}", self.capture, self.frame);
            Ok(false)
        };
        let manifests =
            self.detached.or(sigcast_io::holds_manifests(self.capture).then_some(self.capture));
        let tunnels = manifests
            .map(|file| sigcast_io::tunnels_by_manifests(file, keys.iter(), self.streams.to_vec()));
        let source = Endpoint::open_sources(&[self.capture], carries, tunnels.unwrap_or_default())?;
        let mut is_complete = search(source)?;
        // What is needed may also lie before the frame, where a pipe cannot be read again.
        let can_reread =
            self.capture.path().is_some_and(|path| !files::is_standard(path) && path.is_file());
        // A seal can be matched only once its block's announcement and pieces are known.
        let passes = if keys.iter().any(|key| key.schedule().is_some()) { 2 } else { 1 };
        let others = self.detached.into_iter().chain(can_reread.then_some(self.capture));
        let is_file = |other: &&Endpoint| other.path().is_some_and(Path::is_file);
        for other in others.clone().chain(others.filter(is_file).take(passes - 1)) {
            is_complete = is_complete || search(other.open_source(Carries::Packets)?)?;
        }
        Ok(collectors)
    }

    fn datagrams_in<'a>(
        &self,
        origin: &Origin<'a>,
        keys: &[PublicKey],
    ) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let named = Vec::from_iter(self.streams.iter().map(|name| Stream::named(name)));
        let addressed =
            origin.item.destination().map_or_else(Stream::unnamed, Stream::addressed_to);
        crate::flow::datagrams_in(origin, keys, addressed, &named)
    }

    fn collectors_for(
        &self,
        origin: &Origin<'_>,
        keys: &[PublicKey],
    ) -> Result<Vec<EvidenceCollector>> {
        let frame = self.frame;
        match origin.item.kind {
            Kind::Datagram => {}
            Kind::Fragment | Kind::RepeatedFragment => {
                bail!("frame {frame} is an IP fragment; give the frame that completes its datagram")
            }
            Kind::Damaged(Damage::Truncated) => {
                bail!("frame {frame} was cut by the capture's snap length")
            }
            Kind::Damaged(Damage::NotUnderstood(wrapping)) => bail!("frame {frame}: {wrapping}"),
            _ => bail!("frame {frame} holds no whole UDP datagram"),
        }
        let mut datagrams = self.datagrams_in(origin, keys);
        let datagram = datagrams.next().unwrap_or_default();
        if let Ok(kind) = flow::Shard::parse(datagram).map(|shard| shard.kind().name()) {
            bail!("frame {frame} is a part of a signer's {kind}; give a payload's frame");
        }
        if let Some(mark) = flow::Packet::parse(datagram).ok().and_then(|packet| packet.mark()) {
            bail!("frame {frame} marks a stream's {}; give a payload's frame", mark.name());
        }
        if datagrams.next().is_some() {
            console::notice(format!(
                "frame {frame} holds several packets joined by offload; this is the first"
            ));
        }
        let addressed = origin.item.destination().map(|destination| destination.to_string());
        let usual =
            Vec::from_iter(addressed.into_iter().chain(["", "+1", "+2", "+4"].map(String::from)));
        let names = if self.streams.is_empty() { &usual[..] } else { self.streams };
        // A file of lines does not show whether a payload ended in a line feed of its own.
        let is_line =
            self.detached.is_some() && self.capture.traits().boundaries == Boundaries::LineFeeds;
        let forms = [Some(datagram.to_vec()), is_line.then(|| [datagram, b"\n"].concat())];
        let guesses =
            names.iter().flat_map(|name| forms.iter().flatten().map(move |form| (name, form)));
        let guesses = guesses.flat_map(|guess| keys.iter().map(move |key| (key, guess)));
        guesses.map(|(key, (name, form))| Ok(EvidenceCollector::new(key, name, form)?)).collect()
    }
}

/// What evidence of a packet, or of a log's line, proves.
pub struct Proved {
    pub key: PublicKey,
    pub fields: Value,
    /// The name of the stream or the log.
    pub stream: String,
    pub signed_at: Timestamp,
    pub payload: Vec<u8>,
    /// What a receipt must be for, to date this.
    pub dated: Option<Vec<u8>>,
}

/// Checks a file under the key that it names, whatever limits the list puts on that. A refusal comes
/// with that key's id, if the file could be read.
pub fn prove(file: &[u8], list: &List) -> Result<Proved, (Rejection, Option<KeyId>)> {
    let keys = Keys::from(list);
    let under = |id, prove: &dyn Fn(&PublicKey) -> _| {
        keys.get(id).ok_or(Rejection::UnknownKey).and_then(prove).map_err(|why| (why, Some(id)))
    };
    match log::Evidence::parse(file) {
        Ok(line) => under(line.head().key(), &|key| prove_line(&line, file, key)),
        Err(Rejection::Unsigned) => {
            let packet = flow::Evidence::parse(file).map_err(|why| (why, None))?;
            under(packet.key(), &|key| prove_packet(&packet, key))
        }
        Err(why) => Err((why, None)),
    }
}

fn prove_packet(evidence: &flow::Evidence<'_>, key: &PublicKey) -> Result<Proved, Rejection> {
    let statement = evidence.verify(key)?;
    let (signed_at, payload) = (statement.signed_at(), statement.payload().to_vec());
    let mut fields = json!({
        "verified": true,
        "key_id": key.id().to_string(),
        "stream": evidence.stream(),
        "sequence": statement.sequence(),
        "signed_at": units::date(signed_at),
        "node_bytes": statement.node_width().bytes(),
        "payload_length": payload.len(),
        "payload_sha256": hex::encode(Sha256::digest(&payload)),
    });
    let dated = statement.seals().last().map(Vec::from);
    if let Some(schedule) = key.schedule() {
        fields["period"] = schedule.period_at(signed_at).into();
        fields["sealed"] = dated.is_some().into();
    }
    Ok(Proved {
        key: key.clone(),
        fields,
        stream: evidence.stream().into(),
        signed_at,
        payload,
        dated,
    })
}

fn prove_line(evidence: &log::Evidence, file: &[u8], key: &PublicKey) -> Result<Proved, Rejection> {
    let (payload, head) = (evidence.verify(key)?.to_vec(), evidence.head());
    let (signed_at, text) = (head.signed_at(), payload.strip_suffix(b"\n").unwrap_or(&payload));
    let mut fields = json!({
        "verified": true,
        "key_id": key.id().to_string(),
        "log": head.name(),
        "file_number": head.file(),
        "line": evidence.line(),
        "signed_at": units::date(signed_at),
        "late": evidence.is_late(),
        "payload_length": payload.len(),
        "payload_sha256": hex::encode(Sha256::digest(&payload)),
    });
    if let Some(schedule) = key.schedule() {
        fields["period"] = schedule.period_at(signed_at).into();
    }
    // Anything else could not be shown as it is, and is left to --payload.
    if let Some(text) = str::from_utf8(text).ok().filter(|text| text.len() <= SHOWN) {
        fields["text"] = text.into();
    }
    Ok(Proved {
        key: key.clone(),
        fields,
        stream: head.name().into(),
        signed_at,
        payload,
        dated: Some(file.into()),
    })
}

/// What a receipt for a packet's seal shows.
#[derive(Clone, Copy)]
pub struct Dating {
    signed_at: Timestamp,
    pub received_at: Timestamp,
    /// Whether the receipt bears out the time that the packet claims.
    pub is_timely: bool,
}

impl Dating {
    pub fn new(key: &PublicKey, signed_at: Timestamp, received_at: Timestamp) -> Self {
        let schedule = key.schedule();
        let period_end = schedule.and_then(|it| Some(it.start_of(it.period_at(signed_at)? + 1)));
        let last = period_end.unwrap_or(signed_at).saturating_add(TIMELY_WITHIN);
        let is_timely = (signed_at.saturating_sub(SKEW)..=last).contains(&received_at);
        Self { signed_at, received_at, is_timely }
    }

    fn shortcoming(self) -> String {
        format!(
            "the receipt is dated {} {} the packet, so it proves only that the packet was signed by {}",
            units::duration(clock::distance(self.signed_at, self.received_at)),
            if self.received_at > self.signed_at { "after" } else { "before" },
            units::date(self.received_at)
        )
    }
}

/// Holds what is proved, and its receipt, against the list's limits and revocations. Returns what a
/// reader must know beside "verified", or why the evidence is refused.
pub fn weigh(
    list: &List,
    Proved { key, stream, signed_at, .. }: &Proved,
    dating: Option<Dating>,
) -> Result<Option<String>, (Rejection, String)> {
    const REVOKED: &str = "it is dated in a period that is revoked";
    let refuse = |why: String| Err((Rejection::OutsideValidity, why));
    let limits: Keys = list.entries().iter().cloned().into();
    match limits.check(key.id(), stream, *signed_at) {
        Err(reason @ Rejection::Forbidden) => {
            return Err((reason, format!("its key is not trusted for \"{stream}\"")));
        }
        Err(_) => return refuse("it is dated outside its key's not_before and not_after".into()),
        Ok(()) => {}
    }
    let thefts =
        list.revoking(key, *signed_at).map(|it| it.theft().filter(|_| key.schedule().is_some()));
    // A whole revocation sorts first, and then one without a date.
    match (thefts.map(|theft| theft.map(|theft| theft.declared_at)).min(), dating) {
        (None, _) => Ok(dating.filter(|dating| !dating.is_timely).map(Dating::shortcoming)),
        (Some(None), _) => refuse(format!("key {} is revoked", key.id())),
        (_, None) => refuse(REVOKED.into()),
        (_, Some(dating)) if !dating.is_timely => {
            refuse(format!("{REVOKED}, and {}", dating.shortcoming()))
        }
        (Some(Some(None)), _) => refuse(format!(
            "{REVOKED}, and the revocation does not say when it was declared, so no receipt can \
             precede it; add that time to the revocation as declared_at, with version 2"
        )),
        (Some(Some(Some(declared))), Some(dating)) if dating.received_at < declared => {
            Ok(Some(format!(
                "its period is revoked, but the receipt shows that it was signed before the theft was declared, at {}",
                units::date(declared)
            )))
        }
        (Some(Some(Some(declared))), _) => refuse(format!(
            "{REVOKED}, and its receipt came after the theft was declared, at {}",
            units::date(declared)
        )),
    }
}

/// The longest payload, in its smallest pieces, takes about 6 MiB.
pub fn read(path: &Path) -> Result<zeroize::Zeroizing<Vec<u8>>> {
    let path = if files::is_standard(path) { Path::new("/dev/stdin") } else { path };
    files::read_up_to(path, 16 << 20)
}
