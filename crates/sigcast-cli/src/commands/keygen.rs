//! `sigcast keygen`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use sigcast::key::{Scheme, SecretKey};

use crate::{console, files, keys};

#[derive(Args)]
pub struct Keygen {
    /// The files' name, without .key or .pub
    name: PathBuf,
    /// The signature scheme
    #[arg(long, default_value = "ed25519")]
    scheme: SchemeName,
    /// Encrypt the secret key under a passphrase, asked for on the terminal
    #[arg(long)]
    passphrase: bool,
    /// Encrypt the secret key under the first line of this file
    #[arg(long, value_name = "FILE", conflicts_with = "passphrase")]
    passphrase_file: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum SchemeName {
    Ed25519,
}

impl Keygen {
    pub fn run(self) -> Result<()> {
        ensure!(
            !matches!(self.name.as_os_str().as_encoded_bytes(), [] | [.., b'/' | b'.']),
            "{} lacks a file name",
            self.name.display()
        );
        let has_extension =
            self.name.extension().is_some_and(|extension| extension == "key" || extension == "pub");
        let name = if has_extension { self.name.with_extension("") } else { self.name };
        let [secret_path, public_path] =
            [".key", ".pub"].map(|suffix| files::with_suffix(&name, suffix));
        for path in [&secret_path, &public_path] {
            let is_free = path.symlink_metadata().is_err();
            ensure!(
                is_free,
                "{} exists, and keygen never overwrites; choose another name",
                path.display()
            );
        }

        let key = SecretKey::generate(match self.scheme {
            SchemeName::Ed25519 => Scheme::Ed25519,
        })?;
        let public = key.public_key();
        let secret = match &self.passphrase_file {
            Some(file) => key.to_pem_with_passphrase(&keys::read_passphrase(file)?)?,
            None if self.passphrase => key.to_pem_with_passphrase(&keys::ask_new_passphrase()?)?,
            None => key.to_pem()?,
        };
        files::create_durably(&secret_path, secret.expose().as_bytes(), 0o600)?;
        // Half a pair is of no use, and would block the name.
        files::create_durably(&public_path, public.to_pem()?.as_bytes(), 0o666)
            .inspect_err(|_| drop(std::fs::remove_file(&secret_path)))?;
        console::info(format!(
            "made {} key {}: keep {} secret, and give {} to verifiers",
            public.scheme().name(),
            public.id(),
            secret_path.display(),
            public_path.display()
        ));
        Ok(())
    }
}
