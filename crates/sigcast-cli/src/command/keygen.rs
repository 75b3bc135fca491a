//! `sigcast command keygen`

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use sigcast::command::{Schema, SecretKey};
use sigcast_io::console::{self, Progress};
use sigcast_io::text;
use sigcast_relay::Pool;
use sigcast_relay::keys::NewPair;

#[derive(Args)]
pub struct Keygen {
    /// The name of the two files, without .key or .pub
    name: PathBuf,
    /// A TOML file that describes the fields of a command
    #[arg(long, value_name = "FILE")]
    schema: PathBuf,
    /// The size of the modulus, from 2048 to 4096 in steps of 256
    #[arg(long, value_name = "N", default_value_t = 3072)]
    bits: usize,
}

impl Keygen {
    pub fn run(self) -> Result<()> {
        ensure!(
            (2048..=4096).contains(&self.bits) && self.bits.is_multiple_of(256),
            "--bits is from 2048 to 4096, in steps of 256"
        );
        let file = sigcast_relay::version::SCHEMA.read(&self.schema)?;
        let schema = text::decode(&file)
            .and_then(|text| Ok(Schema::parse(&text)?))
            .with_context(|| self.schema.display().to_string())?;
        let (pair, entries) = (NewPair::named(&self.name)?, schema.table_entries());
        let megabytes = (entries * self.bits as u64 / 8) as f64 / f64::from(1 << 20);
        console::info(format!("the tables have {entries} entries, and take {megabytes:.1} MiB"));

        let (pool, progress) = (Pool::of_all_cores()?, Progress::start(entries, "entries"));
        let key = pool.run(|| {
            SecretKey::generate(schema, self.bits, Some(&pool), &|done| progress.reach(done))
        })?;
        drop(progress);
        let public = key.public_key();
        pair.write(
            &format!("command-{} key {}", public.bits(), public.id()),
            key.to_pem()?.expose(),
            &public.to_pem(),
        )
    }
}
