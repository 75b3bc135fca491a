//! A relay's counters, as JSON and in words.

use serde_json::{Map, Value, json};
use sigcast::Timestamp;
use sigcast::flow::{Rejection, SealCounters, Standing};
use sigcast::key::KeyId;
use sigcast_io::units::{count, date};
use sigcast_io::{Damage, Failures, Kind, Misses, Pace};

const STANDINGS: [Standing; 5] = [
    Standing::Sealed,
    Standing::Unsealed,
    Standing::Dropped,
    Standing::Reordered,
    Standing::Spliced,
];

#[derive(Clone, Default)]
pub struct Report {
    pub is_signer: bool,
    pub received: u64,
    pub delivered: u64,
    pub duplicate: u64,
    pub lost: u64,
    pub incomplete: u64,
    pub pieces: u64,
    pub rejected: Vec<(&'static str, u64)>,
    /// Datagrams that a signer could not read, and copied as they were.
    pub skipped: u64,
    /// Signed packets written.
    pub packets: u64,
    /// Made by a signer, or checked by a verifier.
    pub signatures: u64,
    pub signed_span: Option<(Timestamp, Timestamp)>,
    pub ended: bool,
    /// Of the weakest key, at the level that is checked.
    pub strength: u32,
    /// Where a forward-secure key is trusted.
    pub seals: Option<SealCounters>,
    /// In a relay of commands.
    pub commands: Option<CommandCounts>,
    /// Where packets have a group's trailer.
    pub group: Option<GroupCounts>,
    pub frames: Frames,
    pub misses: Misses,
    pub failures: Failures,
    pub unsent_by_output: Vec<(String, u64)>,
    pub waiting: u64,
    /// Authentic, but perhaps delivered by an earlier process.
    pub before_restart: u64,
    pub marks: u64,
    pub keys: Vec<KeyReport>,
    /// Where the input must be whole, or in order.
    pub wholeness: Option<Wholeness>,
    pub shards: u64,
    pub manifests: u64,
    pub forwarded_unverified: u64,
    pub lines: Vec<LineReport>,
    pub reloads: u64,
    pub failed_reloads: u64,
}

#[derive(Clone, Copy, Default)]
pub struct CommandCounts {
    /// Signed while the pool of masks was dry.
    pub slow: u64,
    pub masks_ready: u64,
}

#[derive(Clone, Copy, Default)]
pub struct GroupCounts {
    /// Signatures that found no token ready.
    pub slow: u64,
    pub is_wrapped: bool,
    pub tunnel: Option<TunnelCounts>,
    /// A tunnel's peers that are connected.
    pub peers: u64,
    /// A tunnel's datagrams of a session that it does not have, as after its restart.
    pub sessionless: u64,
}

/// The way out of a tunnel. The rest of its report is of the way in.
#[derive(Clone, Copy, Default, serde::Serialize)]
pub struct TunnelCounts {
    pub packets: u64,
    pub signatures: u64,
    /// They could not be signed, or no peer holds their destination.
    pub dropped: u64,
    pub early_acks: u64,
    pub resets: u64,
}

#[derive(Clone, serde::Serialize)]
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

/// What one key has signed.
#[derive(Clone)]
pub struct KeyReport {
    pub key: KeyId,
    pub delivered: u64,
    pub forbidden: u64,
}

/// One input of one stream.
#[derive(Clone)]
pub struct LineReport {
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
            Kind::Datagram | Kind::Section | Kind::Interface | Kind::Annotation => {}
            Kind::OtherFrame => self.other += 1,
            Kind::Fragment => self.fragments += 1,
            Kind::RepeatedFragment => self.repeated_fragments += 1,
            Kind::Damaged(Damage::Orphan) => self.orphans += 1,
            Kind::Damaged(Damage::Truncated) => self.truncated += 1,
            Kind::Damaged(Damage::Malformed) => self.malformed += 1,
            Kind::Damaged(Damage::NotUnderstood(_)) => self.not_understood += 1,
        }
    }

    /// Those that a verifier rejects, and a signer skips.
    pub(crate) fn refused(&self) -> u64 {
        self.truncated + self.malformed + self.not_understood
    }
}

impl Report {
    pub(crate) fn is_proved_whole(&self) -> bool {
        self.ended && self.wholeness.as_ref().is_some_and(|it| it.holds)
    }

    pub(crate) fn why_no_datagram(&self, pace: Pace) -> String {
        let frames = self.frames.other + self.frames.orphans + self.frames.refused();
        match (pace, self.frames.truncated, frames) {
            (Pace::Live, ..) => {
                "no datagram arrived; check the address, the interface and the sender".into()
            }
            (_, 0, 0) => "the input holds no datagram".into(),
            (_, 0, _) if self.frames.not_understood > 0 => format!(
                "no datagram could be read, and {} of the capture's {} are not understood",
                self.frames.not_understood,
                count(frames, "frame")
            ),
            (_, 0, frames) => format!(
                "the capture holds no {} datagram in its {}",
                self.protocol(),
                count(frames, "frame")
            ),
            (_, cut, _) => format!(
                "the capture holds no whole datagram: its snap length cut {}; capture again with `-s 0`",
                count(cut, "frame")
            ),
        }
    }

    fn protocol(&self) -> &'static str {
        if self.group.is_some_and(|group| !group.is_wrapped) { "IP" } else { "UDP" }
    }

    pub fn rejected_in_all(&self) -> u64 {
        self.rejected.iter().map(|(_, number)| number).sum()
    }

    /// Whether all that arrived could be verified, and was all that was asked for.
    pub fn is_clean(&self) -> bool {
        self.rejected_in_all() + self.spliced() == 0
            && self.wholeness.as_ref().is_none_or(|it| it.holds)
    }

    /// Blocks and seals that a seal contradicts.
    fn spliced(&self) -> u64 {
        self.seals
            .map_or(0, |seals| seals.blocks(Standing::Spliced) + seals.seals(Standing::Spliced))
    }

    pub fn to_json(&self) -> Value {
        let mut rejected: Map<_, _> =
            Rejection::ALL.iter().map(|reason| (reason.name().into(), json!(0))).collect();
        rejected.extend(
            self.rejected.iter().map(|(reason, number)| (reason.to_string(), json!(number))),
        );
        let may_be_more =
            [("kernel_drops", self.misses.may_be_more), ("unsent", self.failures.may_be_more)];
        let lower_bounds = Vec::from_iter(may_be_more.iter().filter(|it| it.1).map(|it| it.0));
        let mut report = json!({
            "version": 1,
            "received": self.received,
            "delivered": self.delivered,
            "duplicate": self.duplicate,
            "pieces": self.pieces,
            "rejected": rejected,
            "lost": self.lost,
            "incomplete": self.incomplete,
            "kernel_drops": self.misses.kernel_drops,
            "filtered": self.misses.filtered,
            "unsent": self.failures.unsent,
            "lower_bounds": lower_bounds,
            "unfit": self.failures.unfit,
            "other_frames": self.frames.other,
            "fragments": self.frames.fragments,
            "repeated_fragments": self.frames.repeated_fragments,
            "orphan_fragments": self.frames.orphans,
            "signatures": self.signatures,
            "manifests": self.manifests,
            "manifest_shards": self.shards,
            "marks": self.marks,
            "inputs": self.lines.iter().map(LineReport::to_json).collect::<Value>(),
        });
        if self.is_signer {
            report["packets"] = self.packets.into();
            report["skipped"] = self.skipped.into();
            if let Some(commands) = self.commands {
                report["signed_slowly"] = commands.slow.into();
            }
        } else {
            report["first_signed_at"] = self.signed_span.map(|(first, _)| date(first)).into();
            report["last_signed_at"] = self.signed_span.map(|(_, last)| date(last)).into();
            report["forwarded_unverified"] = self.forwarded_unverified.into();
            report["waiting"] = self.waiting.into();
            report["before_restart"] = self.before_restart.into();
            report["keys"] = self.keys.iter().map(KeyReport::to_json).collect();
            self.wholeness.iter().for_each(|wholeness| report["whole"] = json!(wholeness));
            report["end_seen"] = self.ended.into();
            report["strength_bits"] = self.strength.into();
        }
        if let Some(group) = self.group.filter(|group| self.is_signer || group.tunnel.is_some()) {
            report["signed_slowly"] = group.slow.into();
            if let Some(sent) = group.tunnel {
                report["sent"] = json!(sent);
                report["peers"] = group.peers.into();
                report["sessionless"] = group.sessionless.into();
            }
        }
        if let Some(seals) = self.seals {
            let by_standing = |count: &dyn Fn(Standing) -> u64| {
                Map::from_iter(
                    STANDINGS.map(|standing| (standing.name().into(), count(standing).into())),
                )
            };
            (report["sealed"], report["unsealed"]) =
                (seals.sealed_payloads().into(), seals.unsealed_payloads().into());
            report["blocks"] = by_standing(&|standing| seals.blocks(standing)).into();
            report["seals"] = by_standing(&|standing| seals.seals(standing)).into();
        }
        report
    }

    /// Short enough for a line of 80 columns.
    pub fn status(&self) -> String {
        match self.is_signer {
            true => format!("signed {}, signatures {}", self.delivered, self.signatures),
            false => format!(
                "delivered {}, lost {}, rejected {}",
                self.delivered,
                self.lost,
                self.rejected_in_all()
            ),
        }
    }

    pub fn headline(&self) -> String {
        let Self { received, delivered, duplicate, lost, skipped, .. } = self;
        let rejected = self.rejected_in_all();
        match self.commands {
            Some(CommandCounts { slow, .. }) if self.is_signer => {
                return format!(
                    "signed {}, {slow} of them with no mask ready; refused {skipped}",
                    count(*delivered, "command")
                );
            }
            _ if !self.is_signer && (self.commands.is_some() || self.group.is_some()) => {
                return format!(
                    "received {received}, delivered {delivered}, duplicate {duplicate}, rejected {rejected}"
                );
            }
            _ => {}
        }
        if self.is_signer && self.group.is_some() {
            return format!(
                "signed {} with {}; {skipped} copied unsigned",
                count(*delivered, "packet"),
                count(self.signatures, "signature")
            );
        }
        if self.is_signer && self.manifests > 0 {
            let (payloads, manifests) =
                (count(self.delivered, "payload"), count(self.manifests, "manifest"));
            return format!(
                "signed {payloads} in {manifests}, sent as {}",
                count(self.shards, "shard")
            );
        }
        if self.is_signer {
            let (payloads, packets) =
                (count(self.delivered, "payload"), count(self.packets, "packet"));
            return format!(
                "signed {payloads} as {packets}, with {}",
                count(self.signatures, "signature")
            );
        }
        format!(
            "received {received}, delivered {delivered}, duplicate {duplicate}, lost {lost}, rejected {rejected}"
        )
    }

    pub fn summary(&self) -> Vec<String> {
        let mut lines = vec![self.headline()];
        let refusals = self.rejected.iter().filter(|(_, number)| *number > 0);
        let refusals: Vec<_> =
            refusals.map(|(reason, number)| format!("{reason} {number}")).collect();
        if !refusals.is_empty() {
            lines.push(format!("  rejected as: {}", refusals.join(", ")));
        }
        let fate = if self.is_signer { "copied unsigned" } else { "left out" };
        let at_least = |may_be_more| if may_be_more { ", at least" } else { "" };
        let details = [
            (if self.is_signer { 0 } else { self.manifests }, "manifests verified".to_owned()),
            (self.forwarded_unverified, "passed on unverified by --monitor".to_owned()),
            (self.before_restart, "authentic, but perhaps delivered before a restart".to_owned()),
            (self.waiting, "still waiting for their proof at the stop".to_owned()),
            (self.pieces, "datagrams that were pieces of a longer payload".to_owned()),
            (self.incomplete, "lost payloads of which some pieces came".to_owned()),
            (self.frames.other, format!("frames that are not {}, {fate}", self.protocol())),
            (
                self.frames.not_understood,
                format!("frames whose wrapping is not understood, {fate}"),
            ),
            (
                self.frames.repeated_fragments,
                "IP fragments that repeat an earlier one, left out".to_owned(),
            ),
            (self.frames.fragments, "IP fragments joined to a later frame".to_owned()),
            (
                self.frames.orphans,
                format!("IP fragments whose datagram never became whole, {fate}"),
            ),
            (
                self.frames.truncated,
                format!("frames truncated by the capture's snap length, {fate}"),
            ),
            (self.frames.malformed, format!("frames whose lengths or fragments disagree, {fate}")),
            (
                self.misses.kernel_drops,
                format!(
                    "dropped by the kernel before they were read (raise ?buffer_size=){}",
                    at_least(self.misses.may_be_more)
                ),
            ),
            (
                self.misses.filtered,
                "from a sender or interface that the input leaves out".to_owned(),
            ),
            (
                self.group.map_or(0, |group| group.sessionless),
                "datagrams of no session that this end has, as after a restart".to_owned(),
            ),
            (
                self.failures.unsent,
                format!(
                    "unsent, since an output failed or did not keep up{}",
                    at_least(self.failures.may_be_more)
                ),
            ),
            (self.failures.unfit, "payloads that the output cannot carry".to_owned()),
        ];
        lines.extend(
            details
                .iter()
                .filter(|(number, _)| *number > 0)
                .map(|(number, what)| format!("  {what}: {number}")),
        );
        if !self.is_signer && (2..=16).contains(&self.lines.len()) {
            lines.extend(self.lines.iter().map(
                |LineReport { input, received, first, lost, .. }| {
                    format!("  {input}: received {received}, first with {first}, lost {lost}")
                },
            ));
        }
        if (2..=16).contains(&self.keys.len()) {
            lines.extend(self.keys.iter().map(|KeyReport { key, delivered, forbidden }| {
                format!("  key {key}: delivered {delivered}, forbidden {forbidden}")
            }));
        }
        if let Some(seals) =
            self.seals.filter(|seals| seals.sealed_payloads() + seals.unsealed_payloads() > 0)
        {
            let faults = STANDINGS[2..].iter().flat_map(|&standing| {
                let counts = [(seals.blocks(standing), "block"), (seals.seals(standing), "seal")]
                    .into_iter();
                counts.filter(|(number, _)| *number > 0).map(move |(number, noun)| {
                    format!("; {} {}", count(number, noun), standing.name())
                })
            });
            lines.push(format!(
                "  sealed {}, unsealed {}{}",
                seals.sealed_payloads(),
                seals.unsealed_payloads(),
                faults.collect::<String>()
            ));
        }
        if let Some(GroupCounts { slow, tunnel: Some(sent), .. }) = self.group {
            lines.push(format!(
                "  sent {} with {}, {slow} of those with no token ready; dropped {}",
                count(sent.packets, "packet"),
                count(sent.signatures, "signature"),
                sent.dropped
            ));
        }
        if let Some((first, last)) = self.signed_span.filter(|_| self.group.is_some()) {
            lines.push(format!("  dated from {} to {}", date(first), date(last)));
        } else if let Some((first, last)) = self.signed_span.filter(|_| self.commands.is_none()) {
            let is_ended = self.wholeness.as_ref().map_or(self.ended, |it| it.unfinished == 0);
            let end = if is_ended { "was seen" } else { "was not seen" };
            lines.push(format!(
                "  signed from {} to {}; the flow's signed end {end}",
                date(first),
                date(last)
            ));
        }
        let findings = self.wholeness.iter().flat_map(|wholeness| &wholeness.findings);
        lines.extend(findings.map(|finding| format!("  {finding}")));
        lines
    }
}

impl KeyReport {
    fn to_json(&self) -> Value {
        json!({ "key_id": self.key.to_string(), "delivered": self.delivered, "forbidden": self.forbidden })
    }
}

impl LineReport {
    fn to_json(&self) -> Value {
        let Self { stream, input, received, first, lost } = self;
        json!({ "stream": stream, "input": input, "received": received, "first": first, "lost": lost })
    }
}
