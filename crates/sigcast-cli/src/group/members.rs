//! `sigcast group members`

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::json;
use sigcast_relay::group::Registry;

use crate::output::print;

#[derive(Args)]
pub struct Members {
    /// The group's directory
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// Print a JSON object for each member, with its identity key
    #[arg(long)]
    json: bool,
}

impl Members {
    pub fn run(self) -> Result<()> {
        let members = Registry::read(&self.directory)?.members()?;
        for (request, revoked_from) in members {
            let name = request.name();
            match revoked_from {
                _ if self.json => print(
                    json!({ "member": name, "identity": request.identity()?.id().to_string(), "revoked_from_epoch": revoked_from }),
                ),
                Some(epoch) => print(format!("{name}\trevoked from epoch {epoch}")),
                None => print(name),
            }?;
        }
        Ok(())
    }
}
