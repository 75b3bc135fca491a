//! `sigcast plan effs`

use anyhow::Result;
use clap::{Args, value_parser};
use serde_json::json;
use sigcast_lab::page::{Axis, Chart};

use crate::answer::Answer;

#[derive(Args)]
pub struct Effs {
    /// The size of the modulus. `keygen` takes 2048 and more
    #[arg(long, value_name = "N", default_value_t = 3072, value_parser = value_parser!(u64).range(8..=8192))]
    bits: u64,
    /// The bits of strength in each level
    #[arg(long, alias = "k", value_name = "K", default_value_t = 128, value_parser = value_parser!(u64).range(1..=1024))]
    effs_k: u64,
    /// The number of levels
    #[arg(long, alias = "t", value_name = "T", default_value_t = 1, value_parser = value_parser!(u64).range(1..=128))]
    effs_t: u64,
    /// The width of a signer's tables, which is the bits that each table covers
    #[arg(long, value_name = "BITS", default_value_t = 10, value_parser = value_parser!(u64).range(1..=16))]
    effs_window: u64,
    #[command(flatten)]
    answer: Answer,
}

impl Effs {
    pub fn run(self) -> Result<()> {
        self.answer.check([])?;
        let (modulus, k, t) = (self.bits.div_ceil(8), self.effs_k, self.effs_t);
        let products = |window: u64| k / window * ((1 << window) - 1) + (1 << (k % window)) - 1;
        let result = json!({
            "secret_key_bytes": (k + 1) * modulus,
            "plain_public_key_bytes": (k + 1) * modulus,
            "small_public_key_bytes": modulus + 2 * k,
            "signature_bytes": t * modulus + (k * t).div_ceil(8),
            "table_products": products(self.effs_window),
            "table_bytes": products(self.effs_window) * modulus,
        });
        self.answer.give(&format!("eFFS({k},{t}) at {} bits", self.bits), result, || {
            let sizes = (1..=16)
                .map(|window| (window as f64, (products(window) * modulus) as f64 / 1e3))
                .collect();
            Ok(vec![Chart::lines(
                "A signer's tables",
                [Axis::Linear("window, bits"), Axis::Log("kB")],
                [("tables".into(), sizes)],
            )])
        })
    }
}
