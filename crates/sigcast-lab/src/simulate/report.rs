//! What `sigcast simulate` shows of an outcome.

use hdrhistogram::Histogram;
use serde_json::{Map, Value, json};
use sigcast::flow::Rejection;
use sigcast_io::units;

use crate::page::{Axis, Chart};
use crate::simulate::Receiver;
use crate::simulate::flow::Outcome;
use crate::simulate::scenario::Scenario;

const CHARTED: usize = 7;

pub fn describe(scenario: &Scenario, Outcome { sent, seconds, receivers }: &Outcome) -> Value {
    let seconds = seconds.max(scenario.packets as f64 / scenario.traffic.packets_per_second / 2.0);
    let load = |busy: f64| busy / seconds;
    let is_saturated =
        |receiver: &Receiver| receiver.dropped > 0 || load(receiver.least_seconds) > 1.0;
    let signer_is_saturated = sent.dropped > 0 || load(sent.least_seconds) > 0.999;
    let share =
        |receiver: &Receiver| receiver.counters().delivered as f64 / scenario.packets as f64;
    let each = receivers.iter().map(|receiver| {
        let counters = receiver.counters();
        let rejected = Rejection::ALL.iter().filter(|&&reason| counters.rejected(reason) > 0);
        json!({
            "speed_share": receiver.speed,
            "verified_share": share(receiver),
            "delivered": counters.delivered,
            "delay": percentiles(&receiver.delays),
            "cpu_share": load(receiver.busy_seconds),
            "saturated": is_saturated(receiver),
            "dropped_by_queue": receiver.dropped,
            "lost_on_link": receiver.link.lost,
            "duplicate": counters.duplicate,
            "forged": receiver.link.forged,
            "forged_delivered": receiver.forged_delivered,
            "rejected": Map::from_iter(rejected.map(|&reason| (reason.name().into(), counters.rejected(reason).into()))),
        })
    });
    json!({
        "packets": scenario.packets,
        "virtual_seconds": seconds,
        "verified_share": receivers.iter().map(share).sum::<f64>() / receivers.len() as f64,
        "saturated": signer_is_saturated || receivers.iter().any(is_saturated),
        "overhead_per_payload_bytes": sent.overhead_bytes_per_payload(),
        "overhead_share": sent.overhead_share(),
        "signer": {
            "signed_bits_per_second": 8.0 * sent.payload_bytes as f64 / seconds,
            "datagrams": sent.datagrams,
            "signatures": sent.signatures,
            "mean_block": sent.mean_block(),
            "cpu_share": load(sent.busy_seconds),
            "saturated": signer_is_saturated,
            "dropped_by_queue": sent.dropped,
        },
        "receivers": Vec::from_iter(each),
        "costs": scenario.costs,
    })
}

pub fn charts(scenario: &Scenario, outcome: &Outcome) -> Vec<Chart> {
    let named = || {
        (1..).zip(&outcome.receivers).take(CHARTED).map(|(number, receiver)| {
            (format!("receiver {number}, at {}", units::percent(receiver.speed)), receiver)
        })
    };
    let delays_by_slice = |receiver: &Receiver| {
        let times = (0..).map(|number| f64::from(number) * scenario.slice_seconds());
        let means = receiver.delays_by_slice.iter().map(|(sum, count)| sum / *count as f64 / 1e6);
        times.zip(means).collect()
    };
    let delivered =
        named().map(|(name, receiver)| (name, distribution(&receiver.delays, scenario.packets)));
    let means = named().map(|(name, receiver)| (name, delays_by_slice(receiver)));
    let by_delay = [Axis::Log("delay, ms"), Axis::Linear("% of those sent")];
    let by_time = [Axis::Linear("time, s"), Axis::Log("ms")];
    vec![
        Chart::lines("Payloads verified within a delay", by_delay, delivered),
        Chart::lines("Mean delay through the run", by_time, means),
    ]
}

/// The mean and the percentiles of times in nanoseconds.
pub fn percentiles(times: &Histogram<u64>) -> Value {
    let at = |share| (!times.is_empty()).then(|| times.value_at_quantile(share) as f64 / 1e9);
    json!({
        "mean_seconds": (!times.is_empty()).then(|| times.mean() / 1e9),
        "p50_seconds": at(0.5),
        "p90_seconds": at(0.9),
        "p99_seconds": at(0.99),
        "p999_seconds": at(0.999),
        "max_seconds": at(1.0),
    })
}

/// Points of a time in milliseconds, and the percentage of `all` that took no longer.
pub fn distribution(times: &Histogram<u64>, all: u64) -> Vec<(f64, f64)> {
    let shares = (0..=200).map(|step| f64::from(step) / 200.0).filter(|_| !times.is_empty());
    let millis = |share| times.value_at_quantile(share) as f64 / 1e6;
    shares.map(|share| (millis(share), 100.0 * share * times.len() as f64 / all as f64)).collect()
}
