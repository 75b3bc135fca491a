//! Chooses a flow's settings. Sizes come from the real signer, on a sample of the traffic.

use std::time::Duration;

use anyhow::{Result, anyhow};
use sigcast::flow::{NodeWidth, Signer};
use sigcast::key::SecretKey;
use sigcast_io::units::{self, percent};
use sigcast_relay::job::BlockSettings;

use crate::costs::{Costs, GivenCosts};
use crate::sender::{Sender, Totals, nanoseconds};
use crate::traffic::Traffic;

/// A larger block is tried only where the one before it would fill.
const BLOCKS: [usize; 3] = [256, 1024, 4096];
const USUAL_REDUNDANCY: f64 = 0.1;
const MAX_REDUNDANCY: f64 = 0.5;
const SAMPLE: usize = 4096;
/// A plan that is this near to the nearest is as good, since measured costs vary by more.
const AS_NEAR: f64 = 1.05;
const MAX_SAMPLE_BYTES: f64 = 32e6;
/// The round delays that a plan chooses from, in microseconds.
pub const DELAYS: [u64; 14] = [
    100, 200, 500, 1000, 2000, 5000, 10_000, 20_000, 50_000, 100_000, 200_000, 500_000, 1_000_000,
    2_000_000,
];
/// The defaults of `sign`. A shorter delay is chosen only where the budget demands it.
const USUAL_DELAYS: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(100)];
/// A verifier holds a payload two seconds for its manifest.
const LONGEST_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Needs {
    pub traffic: Traffic,
    pub room: usize,
    pub loss: f64,
    pub limits: Limits,
    /// What the user has fixed.
    pub block: Option<usize>,
    pub delay: Option<Option<Duration>>,
    pub node_width: Option<NodeWidth>,
    pub is_detached: Option<bool>,
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub delay: f64,
    pub signer_share: f64,
    pub receiver_share: f64,
    pub overhead_share: f64,
}

/// A scheme and a way for proofs to travel, with what they cost.
#[derive(Clone)]
pub struct Design {
    /// The position of the scheme's key among those that were given.
    pub scheme: usize,
    pub is_enlarged: bool,
    blank_key: SecretKey,
    settings: BlockSettings,
    pub costs: Costs,
}

#[derive(Clone)]
pub struct Candidate {
    pub design: Design,
    pub settings: BlockSettings,
    pub sample: Totals,
    pub delay_bound: f64,
    pub signer_share: f64,
    pub receiver_share: f64,
}

/// Why nothing meets the needs.
pub struct Shortfall {
    pub nearest: Candidate,
    /// The option that binds, and the reason in words.
    pub constraint: &'static str,
    pub reason: String,
}

impl Needs {
    /// The designs that fit, in the order of preference. That is by scheme and block, and then
    /// inline, detached, with narrow nodes, and in pieces.
    pub fn designs(&self, keys: &[SecretKey], given: GivenCosts) -> Result<Vec<Design>> {
        let modes = [
            (NodeWidth::Bytes32, false),
            (NodeWidth::Bytes32, true),
            (NodeWidth::Bytes20, false),
            (NodeWidth::Bytes16, false),
        ];
        let is_allowed =
            |&(width, is_detached): &(NodeWidth, bool)| match (self.is_detached, is_detached) {
                (Some(fixed), _) if fixed != is_detached => false,
                (_, true) => self.loss <= MAX_REDUNDANCY,
                (_, false) => self.node_width.is_none_or(|fixed| fixed == width),
            };
        let lengths =
            Vec::from_iter(self.traffic.payloads(1).take(self.sample_len(1)).map(|(_, len)| len));
        let [shortest, longest] =
            [lengths.iter().min(), lengths.iter().max()].map(|len| len.copied().unwrap_or(0));
        let within_budget = self.traffic.packets_per_second * self.limits.delay;
        let blocks = self.block.as_ref().map_or(&BLOCKS[..], std::slice::from_ref);
        let mut designs = Vec::new();
        for (scheme, key) in keys.iter().enumerate() {
            let mut measured = [None; 2];
            for (node_width, is_detached) in modes.into_iter().filter(is_allowed) {
                let redundancy = is_detached.then_some(self.loss.max(USUAL_REDUNDANCY));
                let usual = BlockSettings::usual(is_detached);
                for (step, &block) in blocks.iter().enumerate() {
                    let settings =
                        BlockSettings { block, delay: None, node_width, redundancy, ..usual };
                    let signer = match Signer::new(key, &settings.options()) {
                        Ok(signer) if signer.least_packet() <= self.room => signer,
                        _ => break,
                    };
                    let slot = &mut measured[usize::from(is_detached)];
                    let measure = || Costs::of(key, &self.traffic, is_detached, given);
                    let costs = *slot.insert(slot.map_or_else(measure, Ok)?);
                    let needs_pieces =
                        !is_detached && signer.block_capacity(longest, self.room) == 0;
                    let fits = if needs_pieces || self.block.is_some() {
                        block
                    } else {
                        signer.block_capacity(shortest, self.room)
                    };
                    let design = Design {
                        scheme,
                        is_enlarged: step > 0,
                        blank_key: sigcast::lab::blank(key),
                        settings: BlockSettings { block: fits, ..settings },
                        costs,
                    };
                    designs.push(((scheme, needs_pieces, step), design));
                    if fits < block || within_budget < block as f64 {
                        break;
                    }
                }
            }
        }
        designs.sort_by_key(|(rank, _)| *rank);
        Ok(designs.into_iter().map(|(_, design)| design).collect())
    }

    /// The first design that can meet the limits, with the shortest delay from the usual one on.
    pub fn choose(&self, designs: &[Design]) -> Result<Result<Candidate, Box<Shortfall>>> {
        let excess = |candidate: &Candidate| self.worst(candidate).1;
        let mut best_of_each = Vec::new();
        for design in designs {
            let mut tried = Vec::new();
            for delay in self.delays(design)? {
                let candidate = self.evaluate(design, delay)?;
                if excess(&candidate) <= 1.0 {
                    return Ok(Ok(candidate));
                }
                tried.push(candidate);
            }
            best_of_each.extend(tried.into_iter().min_by(|a, b| excess(a).total_cmp(&excess(b))));
        }
        let least = best_of_each.iter().map(excess).fold(f64::INFINITY, f64::min);
        let nearest = best_of_each.into_iter().find(|it| excess(it) <= AS_NEAR * least);
        let advice = "no signature fits a datagram of that --mtu inline, and --detached needs an MTU of 560 and at most 50% of --loss";
        let nearest = nearest.ok_or_else(|| anyhow!(advice))?;
        let reason = self.explain(&nearest, designs)?;
        Ok(Err(Box::new(Shortfall { constraint: self.worst(&nearest).0, reason, nearest })))
    }

    pub fn evaluate(&self, design: &Design, delay: Option<Duration>) -> Result<Candidate> {
        let settings = BlockSettings { delay, ..design.settings };
        let mut sender =
            Sender::new(&design.blank_key, None, &settings, self.room, design.costs, usize::MAX)?;
        for (time, len) in self.traffic.payloads(1).take(self.sample_len(settings.block)) {
            sender.offer(nanoseconds(time), len, &mut |_, _, _| {})?;
        }
        sender.finish(&mut |_, _, _| {})?;
        let (sample, costs, rate) = (sender.totals, design.costs, self.traffic.packets_per_second);
        let each = |count: u64| count as f64 / sample.payloads as f64;
        let (arriving, largest) = (1.0 - self.loss, sample.largest_block);
        // A block costs a check unless all of it is lost.
        let is_detached = settings.redundancy.is_some();
        let checked = if is_detached { 1.0 } else { 1.0 - self.loss.powf(sample.mean_block()) };
        let checks = each(sample.signatures) * checked;
        let work = costs.sign_seconds
            + largest as f64 * (costs.signer_payload_seconds + 2.0 * costs.io_seconds);
        let filling = (largest - 1) as f64 / rate;
        // Without a limit of time, or with one that is shorter than the work, a block waits for something else.
        let wait = delay.map_or(filling, |delay| {
            if settings.block == 1 { 0.0 } else { delay.as_secs_f64().max(work) }
        });
        // Blocks wait together, and so cost less, only once a core cannot take them one by one.
        let share = |[one_by_one, together]: [f64; 2]| one_by_one.min(together.max(1.0));
        let signing = [sample.busy_seconds, sample.least_seconds]
            .map(|it| rate * it / sample.payloads as f64);
        // Bursts queue at the signer. One that cannot keep up at all is refused for that.
        let observed = if signing[1] < 1.0 { sample.longest_wait_seconds } else { 0.0 };
        let receiving =
            costs.receiver_payload_seconds + (each(sample.datagrams) + 1.0) * costs.io_seconds;
        let verifying = [costs.verify_seconds, costs.busy_verify_seconds]
            .map(|check| rate * (checks * check + arriving * receiving));
        Ok(Candidate {
            design: design.clone(),
            settings,
            sample,
            delay_bound: observed.max(wait + work),
            signer_share: share(signing),
            receiver_share: share(verifying),
        })
    }

    fn sample_len(&self, block: usize) -> usize {
        let wanted = self.traffic.captured_packets().unwrap_or(SAMPLE.next_multiple_of(block));
        wanted.min(((MAX_SAMPLE_BYTES / self.traffic.mean_len()) as usize).clamp(block, 1 << 16))
    }

    /// The delays to try: round ones, and then the longest that the budget allows.
    fn delays(&self, design: &Design) -> Result<Vec<Option<Duration>>> {
        if let Some(fixed) = self.delay {
            return Ok(vec![fixed]);
        }
        let budget = Duration::from_secs_f64(self.limits.delay).min(LONGEST_DELAY);
        let work = self.evaluate(design, Some(budget))?.delay_bound - budget.as_secs_f64();
        let micros =
            ((self.limits.delay - work.max(design.costs.sign_seconds)) * 1e6).max(0.0) as u64;
        let step = 10u64.pow(micros.max(10).ilog10() - 1);
        let longest = Duration::from_micros(micros / step * step).min(LONGEST_DELAY);
        let usual = USUAL_DELAYS[usize::from(design.settings.redundancy.is_some())];
        let round = DELAYS.map(Duration::from_micros).into_iter();
        let round = round.filter(|delay| (usual..longest).contains(delay));
        Ok(round.chain([longest]).map(Some).collect())
    }

    /// The option whose limit the candidate uses most of, and the share that is used.
    fn worst(&self, candidate: &Candidate) -> (&'static str, f64) {
        let uses = self.uses(candidate).map(|(option, used, limit)| (option, used / limit));
        uses.into_iter().fold(("", 0.0), |worst, next| if next.1 > worst.1 { next } else { worst })
    }

    fn uses(&self, candidate: &Candidate) -> [(&'static str, f64, f64); 4] {
        [
            ("--delay-budget", candidate.delay_bound, self.limits.delay),
            ("--receiver-cpu", candidate.receiver_share, self.limits.receiver_share),
            ("--signer-cpu", candidate.signer_share, self.limits.signer_share),
            ("--max-overhead", candidate.sample.overhead_share(), self.limits.overhead_share),
        ]
    }

    fn explain(&self, nearest: &Candidate, designs: &[Design]) -> Result<String> {
        let show = |option: &str, value: f64| match option {
            "--delay-budget" => units::seconds_flag(value),
            _ => percent(value),
        };
        // A little more than was found, so that the advice holds when costs are measured again.
        let passed = self.uses(nearest).into_iter().filter(|(_, used, limit)| used > limit);
        let (overloaded, raised): (Vec<_>, Vec<_>) =
            passed.partition(|(option, used, _)| option.ends_with("-cpu") && 1.05 * used > 1.0);
        let raise = |&(option, used, _): &(&str, f64, f64)| {
            format!("{option} {}", show(option, 1.05 * used))
        };
        let mut needed = Vec::from_iter(raised.iter().map(raise));
        if let Some(most) = overloaded.iter().map(|(_, used, _)| *used).reduce(f64::max) {
            let each = overloaded.iter().map(|(option, ..)| format!("{option} 100%"));
            let (each, flows) = (Vec::from_iter(each).join(" "), (1.05 * most).ceil());
            needed.push(format!("the rate split over {flows} flows, each with {each}"));
        }
        let (option, needed) = (self.worst(nearest).0, needed.join(" and "));
        let mut reason = format!("{option} cannot be met: the nearest plan needs {needed}");
        let mut patient = self.clone();
        patient.limits.delay = 2.0 * LONGEST_DELAY.as_secs_f64();
        let may_wait = self.delay.is_none() && nearest.delay_bound <= self.limits.delay;
        let is_longer = |delay: &Duration| (self.limits.delay..=1.0).contains(&delay.as_secs_f64());
        let mut slower = Vec::new();
        for design in designs.iter().filter(|_| may_wait) {
            for delay in DELAYS.map(Duration::from_micros).into_iter().filter(is_longer) {
                let candidate = self.evaluate(design, Some(delay))?;
                if patient.worst(&candidate).1 <= 1.0 {
                    slower.push(candidate.delay_bound);
                    break;
                }
            }
        }
        if let Some(bound) = slower.into_iter().reduce(f64::min) {
            let budget = units::seconds_flag(1.05 * bound);
            reason += &format!("; or keep that, and allow --delay-budget {budget}");
        }
        Ok(reason)
    }
}
