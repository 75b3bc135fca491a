//! `sigcast receipt delegate`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use sigcast::key::Scheme;
use sigcast::receipt::DelegatedKey;
use sigcast_io::{console, files, units};
use sigcast_relay::keys::{self, SecretKeyReader, stem};
use sigcast_relay::settings;

use crate::keygen::SchemeName;

/// A replica whose clock is a little behind can still start at once.
const BACKDATED: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct Delegate {
    /// The long-term secret key, as a file or a PKCS#11 URI
    #[arg(long, value_name = "NAME.key")]
    key: PathBuf,
    /// Read the key's passphrase or PIN from the first line of this file [default: ask on the terminal]
    #[arg(long, value_name = "FILE")]
    passphrase_file: Option<PathBuf>,
    /// The path of the new key, without .key. Its last part is the name on the replica's receipts
    replica: PathBuf,
    /// How long the replica may sign
    #[arg(long, value_name = "T", default_value = "24h", value_parser = settings::parse_timeout)]
    lifetime: Duration,
    /// The replica's scheme [default: ed25519, or the long-term key's if that is ML-DSA]
    #[arg(long, ignore_case = true)]
    scheme: Option<SchemeName>,
    /// Replace the delegated key in REPLICA.key. A running server takes the new key on SIGHUP
    #[arg(long, visible_alias = "force")]
    renew: bool,
}

impl Delegate {
    pub fn run(self) -> Result<()> {
        let stem = stem(&self.replica)?;
        let path = files::with_suffix(&stem, ".key");
        let name =
            stem.file_name().and_then(|name| name.to_str()).context("a replica's name is UTF-8")?;
        let exists = path.symlink_metadata().is_ok();
        ensure!(!exists || self.renew, "{} exists; --renew replaces it", path.display());
        let old = keys::read_delegated(&path)?;
        ensure!(
            !exists || old.is_some(),
            "{} is no delegated key, and is never replaced",
            path.display()
        );
        if let Some(key) = keys::read_delegated(&self.key)? {
            bail!(
                "this is the key of replica {}, which cannot delegate; give the long-term key",
                key.delegation().name()
            );
        }

        let long_term =
            SecretKeyReader::default().read(&self.key, self.passphrase_file.as_deref(), None)?;
        if let Some(old) = old
            .map(|old| old.long_term_key().id())
            .filter(|&old| old != long_term.public_key().id())
        {
            bail!(
                "{} is a replica of key {old}, not of this one; to change keys, delete it first",
                path.display()
            );
        }
        let scheme = match (self.scheme, long_term.public_key().scheme()) {
            (Some(chosen), _) => chosen.into(),
            (_, post_quantum @ (Scheme::MlDsa44 | Scheme::MlDsa65 | Scheme::MlDsa87)) => {
                post_quantum
            }
            _ => Scheme::Ed25519,
        };
        let now = units::now();
        let end = now.saturating_add(self.lifetime);
        let key =
            DelegatedKey::generate(&long_term, name, scheme, now.saturating_sub(BACKDATED)..=end)?
                .to_pem()?;
        match exists {
            true => files::replace_durably(&path, key.expose().as_bytes())?,
            false => files::create_durably(&path, key.expose().as_bytes(), 0o600)?,
        }
        console::info(format!(
            "{} signs as replica {name} of key {} until {}; keep it secret",
            path.display(),
            long_term.public_key().id(),
            units::date(end)
        ));
        Ok(())
    }
}
