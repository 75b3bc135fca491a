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
    let falls_behind = load(sent.busy_seconds) > 0.999 && sent.least_seconds > sent.offered_seconds;
    let signer_is_saturated = sent.dropped > 0 || falls_behind;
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

#[cfg(test)]
mod tests {
    use sigcast::key::{Scheme, SecretKey};
    use sigcast_io::quantity::Rate;
    use sigcast_relay::job::BlockSettings;

    use super::*;
    use crate::costs::Costs;
    use crate::simulate::Faults;
    use crate::traffic::{Pattern, Traffic};

    #[test]
    fn an_end_is_saturated_only_if_batches_cannot_keep_up_either() {
        let key = SecretKey::generate(Scheme::Ed25519).unwrap();
        // A block comes every 100 µs, and takes 200 µs alone. The queues never fill.
        let saturated = |busy_sign_seconds, busy_verify_seconds| {
            let costs = Costs {
                sign_seconds: 200e-6,
                verify_seconds: 200e-6,
                busy_sign_seconds,
                busy_verify_seconds,
                signer_payload_seconds: 0.0,
                receiver_payload_seconds: 0.0,
                io_seconds: 0.0,
            };
            let scenario = Scenario {
                traffic: Traffic::drawn(Pattern::Constant, 100..=100, Rate::Packets(10_000.0)),
                packets: 1000,
                settings: BlockSettings { block: 1, ..BlockSettings::usual(false) },
                room: 1472,
                costs,
                faults: Faults::default(),
                speeds: vec![1.0],
                queue: 4096,
                seed: 1,
            };
            let shown = describe(&scenario, &scenario.run(&key, None, &|_| {}).unwrap());
            [&shown["signer"], &shown["receivers"][0]].map(|end| end["saturated"] == true)
        };
        assert_eq!(saturated(50e-6, 50e-6), [false, false]);
        assert_eq!(saturated(150e-6, 50e-6), [true, false]);
        assert_eq!(saturated(50e-6, 150e-6), [false, true]);
    }
}
