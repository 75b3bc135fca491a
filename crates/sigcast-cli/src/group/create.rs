//! `sigcast group create`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use sigcast::group::{Issuer, Suite};
use sigcast_io::{console, units};
use sigcast_relay::group::Registry;

#[derive(Args)]
pub struct Create {
    /// A new or empty directory
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// How many trustees there are, up to 255
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u8).range(1..))]
    trustees: u8,
    /// How many trustees it takes to open a packet [default: more than half]
    #[arg(long, value_name = "T", value_parser = value_parser!(u8).range(1..))]
    threshold: Option<u8>,
    /// Use signatures of 1,136 bytes instead of 368. A verifier refuses a corrupted one sooner
    #[arg(long)]
    incremental: bool,
}

impl Create {
    pub fn run(self) -> Result<()> {
        let (count, threshold) = (self.trustees, self.threshold.unwrap_or(self.trustees / 2 + 1));
        ensure!(
            threshold <= count,
            "--threshold {threshold} is more than the {count} of --trustees"
        );
        let suite = if self.incremental { Suite::Incremental } else { Suite::Compact };
        let (issuer, update, trustees) = Issuer::create(threshold, count, suite, units::now())?;
        let mut secrets = vec![("issuer.key".to_owned(), issuer.to_pem()?)];
        for trustee in &trustees {
            secrets.push((format!("trustee-{}.key", trustee.number()), trustee.to_pem()?));
        }
        Registry::create(
            &self.directory,
            &update,
            &Vec::from_iter(secrets.iter().map(|(name, text)| (name.clone(), text.expose()))),
        )?;
        console::info(format!(
            "made group {} in {}: give group.pub to everyone, and move each trustee's key to its holder, since any {threshold} of the {count} name a sender",
            update.group().id(),
            self.directory.display()
        ));
        Ok(())
    }
}
