//! The way to one receiver. Times are in nanoseconds.

use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone, Copy, Default)]
pub struct Faults {
    pub loss: f64,
    /// The mean length of a run of losses. With `None` they are independent.
    pub burst: Option<f64>,
    pub reordering: f64,
    pub duplication: f64,
    pub forgery: f64,
    pub latency: u64,
    /// The most that a reordered datagram or a copy is held back.
    pub jitter: u64,
}

#[derive(Clone)]
pub struct Datagram {
    pub bytes: Arc<[u8]>,
    pub is_signed: bool,
    pub is_forged: bool,
}

pub struct Link {
    faults: Faults,
    rng: fastrand::Rng,
    was_lost: bool,
    /// Ordered by the time of arrival, and then by the order of sending.
    on_the_way: BTreeMap<(u64, u64), Datagram>,
    sent: u64,
    pub lost: u64,
    pub forged: u64,
}

impl Link {
    pub fn new(faults: Faults, seed: u64) -> Self {
        let (rng, on_the_way) = (fastrand::Rng::with_seed(seed), BTreeMap::new());
        Self { faults, rng, was_lost: false, on_the_way, sent: 0, lost: 0, forged: 0 }
    }

    pub fn send(&mut self, time: u64, datagram: &Datagram) {
        let (faults, time) = (self.faults, time + self.faults.latency);
        // A forger is ahead of the datagram that it copies, which is the worst case.
        if self.happens(faults.forgery) && !datagram.bytes.is_empty() {
            let mut bytes = datagram.bytes.to_vec();
            bytes[self.rng.usize(..datagram.bytes.len())] ^= 1 << self.rng.u8(..8);
            self.forged += 1;
            self.put(time, Datagram { bytes: bytes.into(), is_forged: true, ..*datagram });
        }
        // Gilbert's two states.
        self.was_lost = self.happens(match (faults.burst, self.was_lost) {
            (None, _) => faults.loss,
            (Some(burst), true) => 1.0 - burst.recip(),
            (Some(burst), false) => faults.loss / (1.0 - faults.loss) / burst,
        });
        if self.was_lost {
            self.lost += 1;
            return;
        }
        let held = if self.happens(faults.reordering) { self.rng.u64(..=faults.jitter) } else { 0 };
        self.put(time + held, datagram.clone());
        if self.happens(faults.duplication) {
            let held = self.rng.u64(..=faults.jitter);
            self.put(time + held, datagram.clone());
        }
    }

    /// The next that arrives before anything sent at `time` could.
    pub fn next_before(&mut self, time: u64) -> Option<(u64, Datagram)> {
        let first = self.on_the_way.first_entry()?;
        let arrival = first.key().0;
        (arrival <= time.saturating_add(self.faults.latency)).then(|| (arrival, first.remove()))
    }

    fn put(&mut self, time: u64, datagram: Datagram) {
        self.sent += 1;
        self.on_the_way.insert((time, self.sent), datagram);
    }

    fn happens(&mut self, probability: f64) -> bool {
        probability > 0.0 && self.rng.f64() < probability
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bursts_have_the_share_and_the_length_that_were_asked_for() {
        let faults = Faults { loss: 0.1, burst: Some(8.0), ..Faults::default() };
        let (mut link, mut runs) = (Link::new(faults, 1), 0.0);
        for _ in 0..400_000 {
            let was_lost = link.was_lost;
            link.send(0, &Datagram { bytes: [].into(), is_signed: true, is_forged: false });
            runs += f64::from(link.was_lost && !was_lost);
        }
        assert!(
            (38_000..42_000).contains(&link.lost) && (link.lost as f64 / runs - 8.0).abs() < 0.4
        );
    }
}
