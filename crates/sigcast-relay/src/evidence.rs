//! Evidence for third parties: finding a packet's proof in a capture, and putting what it proves into words.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use sigcast::evidence::{Dating, MAX_EVIDENCE, Proved, Refusal, Subject};
use sigcast::flow::{self, EvidenceCollector, Rejection, Stream};
use sigcast::key::PublicKey;
use sigcast::trust::Keys;
use sigcast_io::{
    Boundaries, Carries, Damage, Endpoint, Kind, Origin, Source, clock, console, files, units,
};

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

/// What is proved, as reports give it.
pub fn describe(proved: &Proved) -> Value {
    let Proved { key, stream, signed_at, payload, subject, .. } = proved;
    let (id, date) = (key.id().to_string(), units::date(*signed_at));
    let mut fields = match *subject {
        Subject::Packet { sequence, node_width, .. } => json!({ "verified": true, "key_id": id,
            "stream": stream, "sequence": sequence, "signed_at": date, "node_bytes": node_width.bytes() }),
        Subject::Line { file, line, is_late } => json!({ "verified": true, "key_id": id,
            "log": stream, "file_number": file, "line": line, "signed_at": date, "late": is_late }),
    };
    fields["payload_length"] = payload.len().into();
    fields["payload_sha256"] = hex::encode(Sha256::digest(payload)).into();
    if let Some(schedule) = key.schedule() {
        fields["period"] = schedule.period_at(*signed_at).into();
    }
    // Any other line could not be shown as it is, and is left to --payload.
    let text = str::from_utf8(payload.strip_suffix(b"\n").unwrap_or(payload));
    match (subject, text) {
        (&Subject::Packet { is_sealed, .. }, _) if key.schedule().is_some() => {
            fields["sealed"] = is_sealed.into()
        }
        (Subject::Line { .. }, Ok(text)) if text.len() <= SHOWN => fields["text"] = text.into(),
        _ => {}
    }
    fields
}

/// What a reader must know beside "verified".
pub fn note(proved: &Proved) -> Option<String> {
    let Some(declared) = proved.precedes_theft else {
        return proved.dating.filter(|dating| !dating.is_timely).map(shortcoming);
    };
    Some(format!(
        "its period is revoked, but the receipt shows that it was signed before the theft was declared, at {}",
        units::date(declared)
    ))
}

pub fn explain(refusal: &Refusal, keys: &Keys) -> String {
    const REVOKED: &str = "it is dated in a period that is revoked";
    match refusal {
        Refusal::Unsigned => {
            "it is no evidence file; `sigcast evidence export` and `sigcast log export` write one"
                .into()
        }
        Refusal::Malformed => "it is cut, damaged or of a later version".into(),
        Refusal::UnknownKey(named) => {
            format!("it names key {named}, but {}", crate::trust::name_keys(keys))
        }
        Refusal::Forged(reason) => format!("it was altered or forged ({reason})"),
        Refusal::Unsealed => "it has no seal for a receipt to date".into(),
        Refusal::Receipt(why) => format!("its receipt is refused: {why}"),
        Refusal::Forbidden(stream) => format!("its key is not trusted for \"{stream}\""),
        Refusal::OutsideDates => "it is dated outside its key's not_before and not_after".into(),
        Refusal::Revoked(key) => format!("key {key} is revoked"),
        Refusal::RevokedPeriod => REVOKED.into(),
        Refusal::Untimely(dating) => format!("{REVOKED}, and {}", shortcoming(*dating)),
        Refusal::Undeclared => format!(
            "{REVOKED}, and the revocation does not say when it was declared, so no receipt can \
             precede it; add that time to the revocation as declared_at, with version 2"
        ),
        Refusal::AfterTheft(declared) => format!(
            "{REVOKED}, and its receipt came after the theft was declared, at {}",
            units::date(*declared)
        ),
    }
}

fn shortcoming(Dating { signed_at, received_at, .. }: Dating) -> String {
    format!(
        "the receipt is dated {} {} the packet, so it proves only that the packet was signed by {}",
        units::duration(clock::distance(signed_at, received_at)),
        if received_at > signed_at { "after" } else { "before" },
        units::date(received_at)
    )
}

pub fn read(path: &Path) -> Result<zeroize::Zeroizing<Vec<u8>>> {
    let path = if files::is_standard(path) { Path::new("/dev/stdin") } else { path };
    files::read_up_to(path, MAX_EVIDENCE as _)
}
