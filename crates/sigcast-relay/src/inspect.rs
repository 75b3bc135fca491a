//! What stored datagrams claim to be, one by one and in sum. Nothing here verifies them.

use serde_json::{Value, json};
use sigcast::command::Header;
use sigcast::flow::{Mark, Packet, Rejection, Shard};
use sigcast_io::{Damage, Kind, OpaqueFrames, Origin, units};

pub fn describe(origin: &Origin<'_>) -> Option<Value> {
    let (item, datagram) = (origin.item, origin.body());
    let mut object = match item.kind {
        Kind::Datagram => json!({ "frame": item.number, "length": datagram.len() }),
        Kind::Damaged(damage) => {
            return Some(json!({ "frame": item.number, "type": damage.name() }));
        }
        _ => return None,
    };
    if let Some(addresses) = item.addresses {
        object["time"] = item.time.map(units::date).into();
        object["source"] = addresses.source.to_string().into();
        object["destination"] = addresses.destination.to_string().into();
    }
    let fields = match (Packet::parse(datagram), Shard::parse(datagram)) {
        (_, Ok(shard)) => json!({
            "type": format!("{}_shard", shard.kind().name()),
            "signed_at": units::date(shard.signed_at()),
            "block_id": shard.signed_at().as_micros(),
            "key_hint": format!("{:02x}", shard.key_hint()),
            "index": shard.index(),
            "count": shard.count(),
            "needed": shard.needed(),
        }),
        (Err(as_packet), Err(as_shard)) => {
            let neither = |as_command| {
                let mut reasons = [as_packet, as_shard, as_command].into_iter();
                json!({ "type": reasons.find(|&reason| reason != Rejection::Unsigned).unwrap_or(as_packet).name() })
            };
            Header::parse(datagram).map_or_else(neither, |command| {
                json!({
                    "type": "command",
                    "signed_at": units::date(command.serial.signed_at()),
                    "number": command.serial.number(),
                    "mask": hex::encode(command.mask),
                    "key_hint": hex::encode(command.key_hint),
                    "stream_hint": format!("{:02x}", command.stream_hint),
                })
            })
        }
        (Ok(packet), _) => json!({
            "type": "packet",
            "signed_at": units::date(packet.signed_at()),
            "block_id": packet.signed_at().as_micros(),
            "salt": hex::encode(packet.salt()),
            "run": packet.run().map(|run| run.to_string()),
            "mark": packet.mark().map(Mark::name),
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
pub struct Overview {
    signed: u64,
    unsigned: u64,
    shards: u64,
    notices: u64,
    commands: u64,
    other_frames: u64,
    damaged_frames: u64,
    opaque_frames: u64,
    warnings: OpaqueFrames,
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
    pub fn is_empty(&self) -> bool {
        self.signed + self.unsigned + self.shards + self.notices + self.commands == 0
    }

    pub fn note(&mut self, origin: &Origin<'_>) {
        let body = origin.body();
        match origin.item.kind {
            Kind::Datagram => match (Packet::parse(body), Shard::parse(body)) {
                (Ok(packet), _) => self.note_packet(&packet, body.len()),
                (_, Ok(shard)) if shard.kind().is_detached() => self.shards += 1,
                (_, Ok(_)) => self.notices += 1,
                _ if Header::parse(body).is_ok() => self.commands += 1,
                _ => self.unsigned += 1,
            },
            Kind::OtherFrame => self.other_frames += 1,
            Kind::Damaged(Damage::NotUnderstood(wrapping)) => {
                self.opaque_frames += 1;
                self.warnings.note(origin.item.number, wrapping);
            }
            Kind::Damaged(_) => self.damaged_frames += 1,
            _ => {}
        }
    }

    fn note_packet(&mut self, packet: &Packet<'_>, len: usize) {
        self.signed += 1;
        self.pieces += u64::from(packet.piece().is_some());
        self.payload_bytes += packet.payload_len() as u64;
        self.proof_bytes += (len - packet.payload_len()) as u64;
        self.ended = packet.mark() == Some(Mark::End)
            || packet.ends_flow() && packet.index() + 1 == packet.count();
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

    pub fn lines(&self) -> Vec<String> {
        let Self { unsigned, shards, commands, notices, other_frames, damaged_frames, .. } = *self;
        let mut lines = Vec::new();
        let mut row = |name: &str, value: &str| lines.push(format!("{name:<14}{value}"));
        row("datagrams", &format!("{} signed, {unsigned} not signed", self.signed + commands));
        if shards > 0 {
            row("manifests", &format!("{shards} shards of a detached flow"));
        }
        if commands > 0 {
            row(
                "commands",
                &format!("{commands}; `sigcast command verify` checks and prints them"),
            );
        }
        if notices > 0 {
            let what = "a forward-secure key's announcements and seals";
            row("notices", &format!("{notices} shards of {what}"));
        }
        if other_frames + damaged_frames > 0 {
            row(
                "other frames",
                &format!("{other_frames} not UDP, {damaged_frames} cut or damaged"),
            );
        }
        if let frames @ 1.. = self.opaque_frames {
            row("unread", &format!("{frames} frames whose wrapping is not understood"));
        }
        if let Some((first, last)) = self.span {
            let Self { blocks, largest_block, payload_bytes, pieces, .. } = self;
            let overhead = self.proof_bytes as f64 / self.signed as f64;
            self.suites.iter().for_each(|suite| row("key", suite));
            row("blocks", &format!("{blocks}, of up to {largest_block} packets"));
            row("payload", &format!("{payload_bytes} bytes; {pieces} packets are pieces"));
            row("overhead", &format!("{overhead:.1} bytes a packet"));
            row("signed", &format!("from {} to {}", units::date(first), units::date(last)));
            row("end of flow", if self.ended { "present" } else { "not seen" });
            row("verified", "no: these are the packets' own claims; `sigcast verify` checks them");
        }
        lines
    }
}
