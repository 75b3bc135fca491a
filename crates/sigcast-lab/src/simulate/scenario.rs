//! What a simulated flow is made of.

use sigcast_relay::job::BlockSettings;

use super::link::Faults;
use crate::costs::Costs;
use crate::traffic::Traffic;

const SLICES: f64 = 100.0;

pub struct Scenario {
    pub traffic: Traffic,
    pub packets: u64,
    pub settings: BlockSettings,
    /// The longest UDP payload.
    pub room: usize,
    pub costs: Costs,
    pub faults: Faults,
    /// The speed of each receiver, as a share of the machine that the costs are for.
    pub speeds: Vec<f64>,
    /// Datagrams that may wait at the signer, and at each receiver.
    pub queue: usize,
    pub seed: u64,
}

impl Scenario {
    /// The length of each of the slices in which a run's delays are averaged.
    pub fn slice_seconds(&self) -> f64 {
        self.packets as f64 / self.traffic.packets_per_second / SLICES
    }
}
