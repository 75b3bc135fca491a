//! What a relay has counted, and its report in JSON.

mod counter;
mod summary;
mod tally;

use serde::Serialize;
use serde_json::{Map, Value, json};
use sigcast::Timestamp;
use sigcast::flow::{Rejection, SealCounters, Standing};
use sigcast::key::KeyId;
use sigcast_io::units::date;
use sigcast_io::{Damage, Failures, Kind, Misses};

pub(crate) use counter::{Count, Counter, SharedCount, counters};
pub(crate) use tally::Tally;

const STANDINGS: [Standing; 5] = [
    Standing::Sealed,
    Standing::Unsealed,
    Standing::Dropped,
    Standing::Reordered,
    Standing::Spliced,
];

counters! {
    #[derive(Clone, Default)]
    pub struct Report {
        pub subject: Subject,
        pub is_signer: bool,
        pub rejected: Vec<(&'static str, u64)>,
        pub signed_span: Option<(Timestamp, Timestamp)>,
        pub ended: bool,
        /// The strength of the weakest key, at the level that is checked.
        pub strength: u32,
        /// Present where a forward-secure key is trusted.
        pub seals: Option<SealCounters>,
        /// Present for a running tunnel. The rest of a tunnel's report is of the way in.
        pub sent: Option<Sent>,
        /// Present where the input must be whole, or in order.
        pub wholeness: Option<Wholeness>,
        /// Present where a signed list is trusted.
        pub list: Option<ListReport>,
        pub frames: Frames,
        pub misses: Misses,
        pub failures: Failures,
        pub unsent_by_output: Vec<(String, u64)>,
        pub keys: Vec<KeyReport>,
        pub inputs: Vec<InputReport>,
    }

    // In a summary's text, {protocol} is what the input's frames should carry, and {fate} is what
    // became of the other frames.
    static COUNTERS = {
        received: u64 => json(always);
        // What waits may yet be counted otherwise, and a total must not fall.
        received = |it| it.received - it.waiting => total("Datagrams received, less those waiting");
        delivered: u64 => json(always).total("Payloads passed on");
        duplicate: u64 => json(always).total("Copies of what was already accepted");
        pieces: u64 => json(always).summary(5, "datagrams that were pieces of a longer payload");
        lost: u64 => json(always).gauge("Payloads missing; it falls when a late one comes");
        incomplete: u64 => json(always).gauge("Payloads of which only some pieces came")
            .summary(6, "lost payloads of which some pieces came");

        kernel_drops = |it| it.misses.kernel_drops => json(always)
            .lower_bound_if(|it| it.misses.may_be_more)
            .total("Datagrams dropped at a socket before they were read; a lower bound with receive offload")
            .summary(14, "dropped by the kernel before they were read (raise ?buffer_size=)");
        overflow = |it| it.misses.overflow => json(of_messages)
            .total("Messages that core NATS sent faster than the outputs took them")
            .summary(19, "dropped, since core NATS sent them faster than the outputs took them (use JetStream)");
        dead_letters: u64 => json(of_messages).total("Messages sent to the dead letters")
            .summary(20, "sent to the dead letters");
        filtered = |it| it.misses.filtered => json(always)
            .total("Datagrams from a sender or interface that an input leaves out")
            .summary(15, "from a sender or interface that the input leaves out");
        unsent = |it| it.failures.unsent => json(always)
            .lower_bound_if(|it| it.failures.may_be_more)
            .total("Datagrams that an output did not take; a lower bound for a socket")
            .summary(17, "unsent, since an output failed or did not keep up");
        unfit = |it| it.failures.unfit => json(always).total("Payloads that an output cannot carry")
            .summary(18, "payloads that the output cannot carry");
        inputs_down = |it| it.misses.down => gauge("Inputs whose interface or broker is gone or down");
        outputs_down = |it| it.failures.down => gauge("Outputs that are failing or stuck");

        other_frames = |it| it.frames.other => json(always)
            .summary(7, "frames that are not {protocol}, {fate}");
        fragments = |it| it.frames.fragments => json(always)
            .summary(10, "IP fragments joined to a later frame");
        repeated_fragments = |it| it.frames.repeated_fragments => json(always)
            .summary(9, "IP fragments that repeat an earlier one, left out");
        orphan_fragments = |it| it.frames.orphans => json(always)
            .summary(11, "IP fragments whose datagram never became whole, {fate}");
        not_understood = |it| it.frames.not_understood
            => summary(8, "frames whose wrapping is not understood, {fate}");
        truncated = |it| it.frames.truncated
            => summary(12, "frames truncated by the capture's snap length, {fate}");
        malformed = |it| it.frames.malformed
            => summary(13, "frames whose lengths or fragments disagree, {fate}");

        signatures: u64 => json(always).total("Signatures made or checked");
        manifests: u64 => json(always).total("Manifests made or verified");
        // A signer's headline has its manifests.
        manifests = |it| if it.is_signer { 0 } else { it.manifests } => summary(1, "manifests verified");
        manifest_shards: u64 => json(always);
        marks: u64 => json(always);
        // Signed packets written.
        packets: u64 => json(of_signer);
        // Datagrams that a signer could not read, and copied as they were.
        skipped: u64 => json(of_signer);
        forwarded_unverified: u64 => json(of_verifier).summary(2, "passed on unverified by --monitor");
        waiting: u64 => json(of_verifier).gauge("Payloads waiting for their manifest")
            .summary(4, "still waiting for their proof at the stop");
        before_restart: u64 => json(of_verifier).total("Authentic, but perhaps delivered before a restart")
            .summary(3, "authentic, but perhaps delivered before a restart");

        signed_slowly: u64 => json(|it| it.is_signer && !matches!(it.subject, Subject::Flow | Subject::Messages) || of_tunnel(it))
            .total("Signatures that found no mask or token ready");
        masks_ready: u64 => gauge("Commands that could be signed the fast way");
        peers: u64 => json(of_tunnel);
        sessionless: u64 => json(of_tunnel)
            .summary(16, "datagrams of no session that this end has, as after a restart");
        reloads: u64 => total("Reloads that took effect");
        failed_reloads: u64 => total("Reloads that were refused");
    }
}

/// What a relay signs or verifies.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Subject {
    #[default]
    Flow,
    Commands,
    /// A broker's messages.
    Messages,
    /// IP packets with a group's trailer.
    Group,
    /// The same packets, inside a tunnel's UDP datagrams.
    Tunnel,
}

/// The way out of a tunnel.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Sent {
    pub packets: u64,
    pub signatures: u64,
    /// Packets that could not be signed, or whose destination no peer holds.
    pub dropped: u64,
    pub early_acks: u64,
    pub resets: u64,
}

#[derive(Clone, Serialize)]
pub struct Wholeness {
    /// Whether the input is what was asked of it.
    pub holds: bool,
    pub missing: u64,
    pub misplaced: u64,
    pub unfinished: u64,
    pub runs: u64,
    #[serde(skip)]
    pub findings: Vec<String>,
}

/// The signed trust list that is in force.
#[derive(Clone, Copy)]
pub struct ListReport {
    pub serial: u64,
    pub ends: Timestamp,
    /// Fetches that gave no list, or none that could be taken.
    pub failures: u64,
}

/// What one key has signed.
#[derive(Clone)]
pub struct KeyReport {
    pub key: KeyId,
    pub delivered: u64,
    pub forbidden: u64,
}

/// One input of one stream.
#[derive(Clone, Serialize)]
pub struct InputReport {
    pub stream: String,
    pub input: String,
    pub received: u64,
    pub first: u64,
    pub lost: u64,
}

/// A capture's frames that are not whole datagrams.
#[derive(Clone, Copy, Default)]
pub struct Frames {
    pub other: u64,
    pub fragments: u64,
    pub repeated_fragments: u64,
    pub orphans: u64,
    pub truncated: u64,
    pub malformed: u64,
    pub not_understood: u64,
}

impl Frames {
    #[inline]
    pub(crate) fn count(&mut self, kind: Kind) {
        match kind {
            Kind::Datagram | Kind::Boundary | Kind::Header | Kind::Annotation => {}
            Kind::OtherFrame => self.other += 1,
            Kind::Fragment => self.fragments += 1,
            Kind::RepeatedFragment => self.repeated_fragments += 1,
            Kind::Damaged(Damage::Orphan) => self.orphans += 1,
            Kind::Damaged(Damage::Truncated) => self.truncated += 1,
            Kind::Damaged(Damage::Malformed) => self.malformed += 1,
            Kind::Damaged(Damage::NotUnderstood(_)) => self.not_understood += 1,
        }
    }

    /// The frames that a verifier rejects, and a signer skips.
    pub(crate) fn refused(&self) -> u64 {
        self.truncated + self.malformed + self.not_understood
    }
}

impl Report {
    /// For a signer that makes one packet of each thing that it signs.
    pub(crate) fn count_signed(&mut self, subject: Subject, signed: u64, skipped: u64) {
        self.subject = subject;
        self.is_signer = true;
        self.received = signed + skipped;
        (self.delivered, self.packets, self.skipped) = (signed, signed, skipped);
    }

    pub(crate) fn is_proved_whole(&self) -> bool {
        self.ended && self.wholeness.as_ref().is_some_and(|it| it.holds)
    }

    pub fn rejected_in_all(&self) -> u64 {
        self.rejected.iter().map(|(_, number)| number).sum()
    }

    /// Whether all that arrived could be verified, and was all that was asked for.
    pub fn is_clean(&self) -> bool {
        // Blocks and seals that a seal contradicts.
        let spliced = |it: SealCounters| it.blocks(Standing::Spliced) + it.seals(Standing::Spliced);
        self.rejected_in_all() + self.seals.map_or(0, spliced) == 0
            && self.wholeness.as_ref().is_none_or(|it| it.holds)
    }

    pub fn to_json(&self) -> Value {
        let mut report = Map::from_iter([("version".into(), 1.into())]);
        let shown = || COUNTERS.iter().filter(|counter| (counter.is_in_json)(self));
        report.extend(shown().map(|counter| (counter.name.into(), (counter.read)(self).into())));

        let none = Rejection::ALL.iter().map(|reason| (reason.name(), 0));
        let rejected = Value::from_iter(none.chain(self.rejected.iter().copied()));
        let lower_bounds = shown().filter(|counter| (counter.is_lower_bound)(self));
        let mut insert = |after: &str, name: &str, value: Value| {
            let at = report.keys().position(|key| key == after).map_or(report.len(), |at| at + 1);
            report.shift_insert(at, name.into(), value);
        };
        insert("pieces", "rejected", rejected);
        insert("unsent", "lower_bounds", lower_bounds.map(|counter| counter.name).collect());
        insert("marks", "inputs", json!(self.inputs));
        if !self.is_signer {
            let (first, last) = self.signed_span.unzip();
            let keys = self.keys.iter().map(|KeyReport { key, delivered, forbidden }| {
                json!({ "key_id": key.to_string(), "delivered": delivered, "forbidden": forbidden })
            });
            insert("inputs", "first_signed_at", first.map(date).into());
            insert("first_signed_at", "last_signed_at", last.map(date).into());
            insert("before_restart", "keys", keys.collect());
            insert("keys", "end_seen", self.ended.into());
            insert("end_seen", "strength_bits", self.strength.into());
            self.wholeness.iter().for_each(|wholeness| insert("keys", "whole", json!(wholeness)));
        }
        self.sent.iter().for_each(|sent| insert("signed_slowly", "sent", json!(sent)));

        let mut report = Value::from(report);
        if let Some(ListReport { serial, ends, failures }) = self.list {
            let has_ended = ends < sigcast_io::clock::now();
            report["trust_list"] = json!({ "serial": serial, "ends": date(ends), "ended": has_ended, "failures": failures });
        }
        if let Some(seals) = self.seals {
            report["sealed"] = seals.sealed_payloads.into();
            report["unsealed"] = seals.unsealed_payloads().into();
            report["blocks"] = Value::from_iter(STANDINGS.map(|it| (it.name(), seals.blocks(it))));
            report["seals"] = Value::from_iter(STANDINGS.map(|it| (it.name(), seals.seals(it))));
        }
        report
    }
}

fn always(_: &Report) -> bool {
    true
}

fn of_signer(report: &Report) -> bool {
    report.is_signer
}

fn of_verifier(report: &Report) -> bool {
    !report.is_signer
}

fn of_messages(report: &Report) -> bool {
    report.subject == Subject::Messages || report.misses.overflow > 0
}

fn of_tunnel(report: &Report) -> bool {
    report.sent.is_some()
}
