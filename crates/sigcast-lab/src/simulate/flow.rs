//! One signer and many receivers.

use std::sync::mpsc;

use anyhow::{Result, anyhow};
use rayon::prelude::*;
use sigcast::key::{ForwardKey, SecretKey};

use super::link::Datagram;
use super::receiver::Receiver;
use super::scenario::Scenario;
use crate::sender::{STAMP_LEN, Sender, Totals, nanoseconds};

/// What the signer hands over at once, while the receivers work on the last.
const CHUNK_BYTES: usize = 1 << 20;

pub struct Outcome {
    pub sent: Totals,
    pub seconds: f64,
    pub receivers: Vec<Receiver>,
}

impl Scenario {
    /// `progress` is told how many payloads have been made.
    pub fn run(
        &self,
        key: &SecretKey,
        forward: Option<ForwardKey>,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<Outcome> {
        let mut seeds = fastrand::Rng::with_seed(self.seed);
        let sender = Sender::new(key, forward, &self.settings, self.room, self.costs, self.queue)?;
        let traffic_seed = seeds.u64(..);
        let receiver = |&speed: &f64| Receiver::new(self, key, speed, seeds.u64(..));
        let mut receivers = self.speeds.iter().map(receiver).collect::<Result<Vec<_>>>()?;
        let (hand_over, chunks) = mpsc::sync_channel(2);
        let (sent, seconds) = std::thread::scope(|scope| {
            let signing = scope.spawn(move || {
                self.sign(sender, traffic_seed, progress, |chunk| drop(hand_over.send(chunk)))
            });
            for chunk in chunks {
                receivers.par_iter_mut().for_each(|receiver| receiver.receive(&chunk));
            }
            signing.join().map_err(|_| anyhow!("the signer has failed"))?
        })?;
        receivers.iter_mut().for_each(Receiver::finish);
        Ok(Outcome { sent, seconds, receivers })
    }

    fn sign(
        &self,
        mut sender: Sender,
        seed: u64,
        progress: &dyn Fn(u64),
        hand_over: impl Fn(Vec<(u64, Datagram)>),
    ) -> Result<(Totals, f64)> {
        let (mut chunk, mut bytes, mut last) = (Vec::new(), 0, None);
        let mut emit = |time, datagram: &[u8], is_signed| {
            chunk.push((time, Datagram { bytes: datagram.into(), is_signed, is_forged: false }));
            bytes += datagram.len();
            if bytes >= CHUNK_BYTES {
                hand_over(std::mem::take(&mut chunk));
                bytes = 0;
            }
        };
        for (number, (time, len)) in (0..self.packets).zip(self.traffic.payloads(seed)) {
            // Only the time tells one payload from the next, so no two may share one.
            let time = *last.insert(nanoseconds(time).max(last.map_or(0, |last| last + 1)));
            sender.offer(time, len.max(STAMP_LEN), &mut emit)?;
            if number % 1024 == 0 {
                progress(number);
            }
        }
        sender.finish(&mut emit)?;
        hand_over(chunk);
        Ok((sender.totals, sender.clock() as f64 / 1e9))
    }
}
