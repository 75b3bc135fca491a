//! `sigcast keygen` and `sigcast pubkey`

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use clap::{Args, ValueEnum};
use sigcast::key::{ForwardKey, ForwardOptions, KeySpec, PublicKey, Scheme, SecretKey};
use sigcast_io::console::{self, Progress};
use sigcast_io::quantity::{self, Limit};
use sigcast_io::{clock, units};
use sigcast_relay::keys::pkcs11::{Token, Uri};
use sigcast_relay::keys::{self, NewPair, SecretKeyReader};
use sigcast_relay::{Pool, settings};
use zeroize::Zeroizing;

use crate::output::print;

const NOTICE_AFTER: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct Keygen {
    /// The name of the two files, without .key or .pub
    name: PathBuf,
    /// The signature scheme
    #[arg(long, default_value = "ed25519", ignore_case = true)]
    scheme: SchemeName,
    /// The size of the modulus. It is 2048, 3072 or 4096 for rsa, and from 2048 to 8192 in steps of 256 for effs [default: 3072]
    #[arg(long, value_name = "N")]
    bits: Option<usize>,
    /// The bits of strength in each level of an effs key [default: 128, shared among the levels]
    #[arg(long, value_name = "K")]
    effs_k: Option<usize>,
    /// The number of levels of an effs key. K times T must be at least 128 [default: 1, or enough for K]
    #[arg(long, value_name = "T")]
    effs_t: Option<usize>,
    /// Make a forward-secure key, which forgets each period's secret when the period ends
    #[arg(long, conflicts_with_all = ["pkcs11", "passphrase", "passphrase_file"])]
    forward: bool,
    /// How long each period's key is used [default: 5s]
    #[arg(long, value_name = "T", requires = "forward", value_parser = settings::parse_timeout)]
    period: Option<Duration>,
    /// How long the key lasts [default: no end]
    #[arg(long, value_name = "T", requires = "forward", value_parser = parse_lifetime)]
    lifetime: Option<Limit>,
    /// How long you trust a period's key to withstand cryptanalysis [default: 10years]
    #[arg(long, value_name = "T", requires = "forward", value_parser = settings::parse_timeout)]
    safe_time: Option<Duration>,
    /// The scheme that seals each period's packets [default: ml-dsa]
    #[arg(long, value_name = "SCHEME", requires = "forward", ignore_case = true)]
    seal_scheme: Option<SchemeName>,
    /// Do not seal the packets of each period
    #[arg(long, requires = "forward", conflicts_with = "seal_scheme")]
    no_seals: bool,
    /// Make the key inside a hardware module. NAME.key then holds this URI, without any PIN
    #[arg(long, value_name = "URI", conflicts_with = "passphrase")]
    pkcs11: Option<OsString>,
    /// Ask for a passphrase on the terminal, and encrypt the secret key under it
    #[arg(long)]
    passphrase: bool,
    /// Encrypt the secret key under the first line of this file. With --pkcs11, that line is the PIN
    #[arg(long, value_name = "FILE", conflicts_with = "passphrase")]
    passphrase_file: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum SchemeName {
    /// The right choice for most flows
    Ed25519,
    /// ECDSA, which every hardware module has
    #[value(alias = "p-256", alias = "ecdsa")]
    P256,
    /// RSA-PSS
    #[value(alias = "rsa-pss")]
    Rsa,
    /// ML-DSA-44, which is post-quantum. Over UDP it needs --detached
    #[value(alias = "ml-dsa-44")]
    MlDsa,
    #[value(name = "ml-dsa-65")]
    MlDsa65,
    #[value(name = "ml-dsa-87")]
    MlDsa87,
    /// eFFS, which is the fastest to verify, but is not a standard
    Effs,
}

impl From<SchemeName> for Scheme {
    fn from(name: SchemeName) -> Self {
        match name {
            SchemeName::Ed25519 => Self::Ed25519,
            SchemeName::P256 => Self::P256,
            SchemeName::Rsa => Self::RsaPss,
            SchemeName::MlDsa => Self::MlDsa44,
            SchemeName::MlDsa65 => Self::MlDsa65,
            SchemeName::MlDsa87 => Self::MlDsa87,
            SchemeName::Effs => Self::Effs,
        }
    }
}

fn parse_lifetime(text: &str) -> Result<Limit, String> {
    quantity::parse_limit(text)?.0.map(|_| settings::parse_timeout(text)).transpose().map(Limit)
}

impl SchemeName {
    pub fn spec(self, bits: Option<usize>) -> Result<KeySpec> {
        self.sized(Scheme::from(self).into(), bits)
    }

    fn sized(self, spec: KeySpec, bits: Option<usize>) -> Result<KeySpec> {
        ensure!(
            bits.is_none() || matches!(self, Self::Rsa | Self::Effs),
            "--bits needs --scheme rsa or effs; the others have one size each"
        );
        Ok(bits.map_or(spec, |bits| spec.bits(bits)))
    }
}

impl Keygen {
    pub fn run(self) -> Result<()> {
        let pair = NewPair::named(&self.name)?;
        let (public, secret) = match &self.pkcs11 {
            Some(uri) => self.make_in_module(Uri::parse(uri.as_encoded_bytes())?)?,
            None if self.forward => self.make_forward()?,
            None => self.make()?,
        };
        let title = format!("{} key {}", public.description(), public.id());
        pair.write(&title, &secret, &public.to_pem()?)?;
        let len = public.signature_len();
        if len > 1000 && !self.forward {
            console::notice(format!(
                "its signatures have {len} bytes, so over UDP sign with --detached"
            ));
        }
        Ok(())
    }

    fn spec(&self) -> Result<KeySpec> {
        let enough_for = |other: usize| 128usize.div_ceil(other.max(1));
        let spec = match (self.scheme.into(), self.effs_k, self.effs_t) {
            (scheme, None, None) => KeySpec::from(scheme),
            (Scheme::Effs, k, t) => {
                let k = k.unwrap_or(enough_for(t.unwrap_or(1)));
                KeySpec::effs(k, t.unwrap_or(enough_for(k)))
            }
            _ => bail!("--effs-k and --effs-t need --scheme effs"),
        };
        self.scheme.sized(spec, self.bits)
    }

    /// The public key, and the content of the secret file.
    fn make(&self) -> Result<(PublicKey, Zeroizing<String>)> {
        let spec = self.spec()?;
        let passphrase = match &self.passphrase_file {
            Some(file) => Some(keys::read_passphrase(file)?),
            None => self.passphrase.then(keys::ask_new_passphrase).transpose()?,
        };
        let key = console::while_waiting("searching for primes and roots", NOTICE_AFTER, || {
            SecretKey::generate(spec)
        })?;
        let pem = passphrase
            .map_or_else(|| key.to_pem(), |passphrase| key.to_pem_with_passphrase(&passphrase))?;
        Ok((key.public_key().clone(), Zeroizing::new(pem.expose().into())))
    }

    fn make_forward(&self) -> Result<(PublicKey, Zeroizing<String>)> {
        let (spec, period) = (self.spec()?, self.period.unwrap_or(Duration::from_secs(5)));
        let sealer = (!self.no_seals)
            .then(|| Scheme::from(self.seal_scheme.unwrap_or(SchemeName::MlDsa)).into());
        let mut options = ForwardOptions::new(spec)
            .period(period)
            .lifetime(self.lifetime.and_then(|limit| limit.0))
            .sealer(sealer);
        options = self.safe_time.into_iter().fold(options, ForwardOptions::safe_time);
        let (work, pool) = (options.work()?, Pool::of_all_cores()?);

        let started = Instant::now();
        let schemes = [Some(self.scheme), self.seal_scheme];
        if schemes.iter().any(|scheme| matches!(scheme, Some(SchemeName::Rsa | SchemeName::Effs))) {
            for spec in [spec].into_iter().chain(sealer) {
                SecretKey::generate(spec)?;
            }
            let each = started.elapsed() / (1 + u32::from(sealer.is_some()));
            let all = each.mul_f64(work as f64 / crate::cores() as f64);
            console::notice(format!(
                "making {work} keys takes about {}; a shorter --lifetime or a longer --period takes less",
                units::duration(all)
            ));
            if 3 * started.elapsed() > period {
                let update = units::duration(3 * started.elapsed());
                console::warning(format!(
                    "each update takes about {update}, too long for this period"
                ));
            }
        }
        let progress = Progress::start(work, "keys");
        let key = pool.run(|| {
            ForwardKey::generate(&options, clock::now(), Some(&pool), &|made| progress.reach(made))
        })?;
        Ok((key.public_key().clone(), Zeroizing::new(key.to_pem()?.expose().into())))
    }

    fn make_in_module(&self, mut uri: Uri) -> Result<(PublicKey, Zeroizing<String>)> {
        uri.anchor()?;
        let (_, reference) = (self.spec()?, format!("{uri}\n"));
        let token = Token::open(uri, true)?;
        token.log_in(|uri| SecretKeyReader::default().pin(uri, self.passphrase_file.as_deref()))?;
        console::while_waiting("the module is making the key", NOTICE_AFTER, || {
            token.generate(self.scheme.into(), self.bits.unwrap_or(3072))
        })?;
        Ok((token.into_secret_key()?.public_key().clone(), reference.into()))
    }
}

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
            return Ok(print(key.to_pem().trim_end())?);
        }
        if let Some(key) = keys::read_forward(&self.key)? {
            return Ok(print(key.public_key().to_pem()?.trim_end())?);
        }
        let key =
            SecretKeyReader::default().read(&self.key, self.passphrase_file.as_deref(), None)?;
        Ok(print(key.public_key().to_pem()?.trim_end())?)
    }
}
