//! `sigcast plan`

mod effs;
mod flow;
mod forward;
mod receipts;

use anyhow::Result;
use clap::Subcommand;

#[derive(Subcommand)]
pub enum Plan {
    /// Choose a flow's scheme, block, delay and mode, and print the commands
    Flow(Box<flow::Flow>),
    /// Choose a forward-secure key's periods, and check its security condition
    Forward(Box<forward::Forward>),
    /// Work out a receipt server's response time, and the replicas that a load needs
    Receipts(Box<receipts::Receipts>),
    /// Work out the sizes of FFS and eFFS keys, signatures and tables
    Effs(effs::Effs),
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
