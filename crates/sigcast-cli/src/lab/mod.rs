//! The subcommands that measure, model and show: `bench`, `plan`, `simulate` and `demo`.

pub mod bench;
pub mod demo;
mod plan_flow;
mod plan_keys;
mod plan_receipts;
mod results;
mod simulate;
mod workload;

use anyhow::Result;
use clap::Subcommand;

#[derive(Subcommand)]
pub enum Plan {
    /// Choose a flow's scheme, block, delay and mode, and print the commands
    Flow(Box<plan_flow::Flow>),
    /// Choose a forward-secure key's periods, and check its security condition
    Forward(Box<plan_keys::Forward>),
    /// Work out a receipt server's response time, and the replicas that a load needs
    Receipts(Box<plan_receipts::Receipts>),
    /// Work out the sizes of FFS and eFFS keys, signatures and tables
    Effs(plan_keys::Effs),
}

impl Plan {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Flow(flow) => flow.run(),
            Self::Forward(forward) => forward.run(),
            Self::Receipts(receipts) => receipts.run(),
            Self::Effs(effs) => effs.run(),
        }
    }
}

#[derive(Subcommand)]
pub enum Simulate {
    /// Simulate a signer, faulty links, and receivers of different speeds
    Flow(Box<simulate::Flow>),
    /// Simulate a receipt server under Poisson load
    Receipts(Box<simulate::Receipts>),
}

impl Simulate {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Flow(flow) => flow.run(),
            Self::Receipts(receipts) => receipts.run(),
        }
    }
}
