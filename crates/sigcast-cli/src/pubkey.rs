//! `sigcast pubkey`

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use sigcast_relay::keys::{self, SecretKeyReader};

#[derive(Args)]
pub struct Pubkey {
    /// The secret key, as a file or a PKCS#11 URI
    #[arg(value_name = "NAME.key")]
    key: PathBuf,
    /// Read the key's passphrase or PIN from the first line of this file [default: ask on the terminal]
    #[arg(long, value_name = "FILE")]
    passphrase_file: Option<PathBuf>,
}

impl Pubkey {
    pub fn run(self) -> Result<()> {
        if let Some((key, _)) = keys::command::find_public(&self.key)? {
            return Ok(crate::output::print(key.to_pem().trim_end())?);
        }
        if let Some(key) = keys::read_forward(&self.key)? {
            return Ok(crate::output::print(key.public_key().to_pem()?.trim_end())?);
        }
        let key =
            SecretKeyReader::default().read(&self.key, self.passphrase_file.as_deref(), None)?;
        Ok(crate::output::print(key.public_key().to_pem()?.trim_end())?)
    }
}
