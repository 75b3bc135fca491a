//! A report in words: the status line, and the summary at the end.

use sigcast_io::Pace;
use sigcast_io::units::{count, date};

use super::{COUNTERS, Frames, InputReport, KeyReport, Report, STANDINGS, Subject};

/// One input or key needs no line of its own, and too many would bury the rest of the summary.
const LISTED: std::ops::RangeInclusive<usize> = 2..=16;

impl Report {
    /// Short enough for a line of 80 columns.
    pub fn status(&self) -> String {
        let (Self { delivered, lost, signatures, .. }, rejected) = (self, self.rejected_in_all());
        match self.is_signer {
            true => format!("signed {delivered}, signatures {signatures}"),
            false => format!("delivered {delivered}, lost {lost}, rejected {rejected}"),
        }
    }

    pub fn headline(&self) -> String {
        let Self { received, delivered, duplicate, lost, skipped, signed_slowly, .. } = self;
        if !self.is_signer {
            let lost = if self.subject == Subject::Flow { &format!(", lost {lost}") } else { "" };
            let rejected = self.rejected_in_all();
            return format!(
                "received {received}, delivered {delivered}, duplicate {duplicate}{lost}, rejected {rejected}"
            );
        }
        let (payloads, packets) = (count(*delivered, "payload"), count(self.packets, "packet"));
        let signatures = count(self.signatures, "signature");
        match self.subject {
            Subject::Flow if self.manifests > 0 => format!(
                "signed {payloads} in {}, sent as {}",
                count(self.manifests, "manifest"),
                count(self.manifest_shards, "shard")
            ),
            Subject::Flow => format!("signed {payloads} as {packets}, with {signatures}"),
            Subject::Messages => {
                format!("signed {}, with {signatures}", count(*delivered, "message"))
            }
            Subject::Commands => format!(
                "signed {}, {signed_slowly} of them with no mask ready; refused {skipped}",
                count(*delivered, "command")
            ),
            Subject::Group | Subject::Tunnel => {
                format!("signed {packets} with {signatures}; {skipped} copied unsigned")
            }
        }
    }

    /// The headline, and an indented line for each detail.
    pub fn summary(&self) -> Vec<String> {
        let mut details = Vec::from_iter(self.rejections_in_words());
        details.extend(self.counters_in_words());
        if !self.is_signer && LISTED.contains(&self.inputs.len()) {
            for InputReport { input, received, first, lost, .. } in &self.inputs {
                details
                    .push(format!("{input}: received {received}, first with {first}, lost {lost}"));
            }
        }
        if LISTED.contains(&self.keys.len()) {
            for KeyReport { key, delivered, forbidden } in &self.keys {
                details.push(format!("key {key}: delivered {delivered}, forbidden {forbidden}"));
            }
        }
        details.extend(self.seals_in_words());
        if let Some(sent) = self.sent {
            details.push(format!(
                "sent {} with {}, {} of those with no token ready; dropped {}",
                count(sent.packets, "packet"),
                count(sent.signatures, "signature"),
                self.signed_slowly,
                sent.dropped
            ));
        }
        details.extend(self.span_in_words());
        details.extend(self.wholeness.iter().flat_map(|wholeness| wholeness.findings.clone()));
        let indented = details.iter().map(|line| format!("  {line}"));
        [self.headline()].into_iter().chain(indented).collect()
    }

    pub(crate) fn why_no_datagram(&self, pace: Pace) -> String {
        let Frames { other, orphans, truncated, not_understood, .. } = self.frames;
        let frames = other + orphans + self.frames.refused();
        let (all, cut) = (count(frames, "frame"), count(truncated, "frame"));
        match (pace, truncated, frames) {
            _ if self.subject == Subject::Messages && pace == Pace::Live => {
                "no message arrived".into()
            }
            (Pace::Live, ..) => {
                "no datagram arrived; check the address, the interface and the sender".into()
            }
            (_, 0, 0) => "the input holds no datagram".into(),
            (_, 0, _) if not_understood > 0 => format!(
                "no datagram could be read, and {not_understood} of the capture's {all} are not understood"
            ),
            (_, 0, _) => format!("the capture holds no {} datagram in its {all}", self.protocol()),
            _ => format!(
                "the capture holds no whole datagram: its snap length cut {cut}; capture again with `-s 0`"
            ),
        }
    }

    /// What the input's frames should carry.
    fn protocol(&self) -> &'static str {
        if self.subject == Subject::Group { "IP" } else { "UDP" }
    }

    fn rejections_in_words(&self) -> Option<String> {
        let reasons = self.rejected.iter().filter(|(_, number)| *number > 0);
        let reasons = Vec::from_iter(reasons.map(|(reason, number)| format!("{reason} {number}")));
        (!reasons.is_empty()).then(|| format!("rejected as: {}", reasons.join(", ")))
    }

    fn counters_in_words(&self) -> impl Iterator<Item = String> {
        let fate = if self.is_signer { "copied unsigned" } else { "left out" };
        let mut ranked = Vec::from_iter(COUNTERS.iter().filter_map(|counter| {
            let (rank, text) = counter.summary?;
            let text = text.replace("{fate}", fate).replace("{protocol}", self.protocol());
            let at_least = if (counter.is_lower_bound)(self) { ", at least" } else { "" };
            let number = (counter.read)(self);
            (number > 0).then(|| (rank, format!("{text}{at_least}: {number}")))
        }));
        ranked.sort();
        ranked.into_iter().map(|(_, line)| line)
    }

    fn seals_in_words(&self) -> Option<String> {
        let seals = self.seals?;
        let (sealed, unsealed) = (seals.sealed_payloads, seals.unsealed_payloads());
        let mut line = format!("sealed {sealed}, unsealed {unsealed}");
        for &fault in &STANDINGS[2..] {
            for (number, noun) in [(seals.blocks(fault), "block"), (seals.seals(fault), "seal")] {
                if number > 0 {
                    line += &format!("; {} {}", count(number, noun), fault.name());
                }
            }
        }
        (sealed + unsealed > 0).then_some(line)
    }

    fn span_in_words(&self) -> Option<String> {
        let (first, last) = self.signed_span?;
        let span = format!("{} to {}", date(first), date(last));
        let is_ended = self.wholeness.as_ref().map_or(self.ended, |it| it.unfinished == 0);
        let end = if is_ended { "was seen" } else { "was not seen" };
        match self.subject {
            Subject::Flow => Some(format!("signed from {span}; the flow's signed end {end}")),
            Subject::Messages => Some(format!("signed from {span}")),
            Subject::Commands => None,
            Subject::Group | Subject::Tunnel => Some(format!("dated from {span}")),
        }
    }
}
