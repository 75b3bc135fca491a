//! `sigcast plan forward` and `plan effs`, which size keys.

use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{Args, value_parser};
use serde_json::{Value, json};
use sigcast::key::SecretKey;
use sigcast_io::quantity::{self, Rate};
use sigcast_io::units::{seconds, seconds_flag};
use sigcast_lab::page::{Axis, Chart};
use sigcast_lab::plan::charts;
use sigcast_lab::plan::forward::{Periods, SHORTEST_PERIOD, Sizes, Span};
use sigcast_relay::settings;

use super::results::{Objection, ResultFlags};
use super::workload::{parse_cost, scheme_flags, time_flag};
use crate::keygen::SchemeName;

/// A period's key is announced this long before it is used.
const ANNOUNCED_AHEAD: f64 = 1.0;
const LONGEST_PERIOD: f64 = 366.0 * 86_400.0;
/// An update makes two keys, and hashes.
const KEYS_AN_UPDATE: f64 = 3.0;

#[derive(Args)]
pub struct Forward {
    /// How long the key must last [default: no end]
    #[arg(long, value_name = "T", value_parser = settings::parse_timeout)]
    lifetime: Option<Duration>,
    /// Make the key last for a transfer of this size, in which each packet is signed alone
    #[arg(long, value_name = "BYTES", requires = "link_rate", conflicts_with = "lifetime", value_parser = quantity::parse_bytes)]
    transfer: Option<f64>,
    /// The rate of the link that carries the transfer
    #[arg(long, value_name = "RATE", requires = "transfer", value_parser = quantity::parse_rate)]
    link_rate: Option<Rate>,
    /// The size of each payload in the transfer, or a range of sizes
    #[arg(long, alias = "packet-size", value_name = "BYTES", default_value = "791", value_parser = quantity::parse_lengths)]
    size: std::ops::RangeInclusive<usize>,
    /// The size of the largest IP packet that is sent in the transfer
    #[arg(long, value_name = "N", default_value_t = 1500, value_parser = settings::parse_mtu)]
    mtu: usize,
    /// The longest period that you accept. A thief can forge packets that far back
    #[arg(long, value_name = "T", default_value = "5s", value_parser = settings::parse_timeout)]
    period: Duration,
    /// How long you trust a period's key to withstand cryptanalysis
    #[arg(long, value_name = "T", default_value = "10years", value_parser = settings::parse_timeout)]
    safe_time: Duration,
    /// The verifier's --max-age, which is the longest delay in the network
    #[arg(long, value_name = "T", default_value = "10s", value_parser = parse_cost)]
    max_age: f64,
    /// How far the signer's clock may be from the verifier's
    #[arg(long, value_name = "T", default_value = "10s", value_parser = parse_cost)]
    max_skew: f64,
    /// The scheme of each period's key
    #[arg(long, default_value = "ed25519", ignore_case = true)]
    scheme: SchemeName,
    /// The size of the modulus, for rsa and effs
    #[arg(long, value_name = "N")]
    bits: Option<usize>,
    /// Plan for a scheme whose signatures and public keys have this size, as the paper does for RSA
    #[arg(long, value_name = "N", conflicts_with_all = ["scheme", "bits"], value_parser = value_parser!(u16).range(1..))]
    base_bytes: Option<u16>,
    /// The size of a hash, with --base-bytes
    #[arg(long, value_name = "N", requires = "base_bytes", value_parser = value_parser!(u8).range(1..))]
    hash_bytes: Option<u8>,
    /// The time to make one period's key [default: measured]
    #[arg(long, value_name = "T", value_parser = parse_cost)]
    keygen_time: Option<f64>,
    #[command(flatten)]
    results: ResultFlags,
}

impl Forward {
    pub fn run(self) -> Result<()> {
        self.results.check([])?;
        let ((sizes, keygen), span) = (self.base()?, self.span());
        let longest = self.period.as_secs_f64().min(LONGEST_PERIOD);
        let least = SHORTEST_PERIOD.max(KEYS_AN_UPDATE * keygen.unwrap_or(0.0));
        let found = span.periods(longest, sizes, true).unwrap_or_else(|| span.most_periods(sizes));
        // A lifetime too short for its periods is rounded up.
        let periods = Periods { interval: found.interval.max(least), ..found };
        let objection = self.objection(periods, sizes, least);
        let mut result = json!({
            "feasible": objection.is_none(),
            "periods": periods.count(),
            "update_interval_seconds": periods.interval,
            "lifetime_seconds": periods.lifetime(),
            "signature_bytes": periods.signature_bytes,
            "announced_signature_bytes": sizes.signature,
            "keygen_seconds": keygen.map(|each| each * periods.keys_to_make() as f64),
            "update_seconds": keygen.map(|each| KEYS_AN_UPDATE * each),
            "security_condition": {
                "holds": periods.interval + self.margin() < self.safe_time.as_secs_f64(),
                "exposed_seconds": periods.interval + self.margin(),
                "by_the_paper_seconds": periods.interval + self.max_age + self.max_skew,
                "safe_seconds": self.safe_time.as_secs_f64(),
            },
        });
        if let Some(naive) = span.periods(longest, sizes, false).filter(|_| self.transfer.is_some())
        {
            let real = span.seconds(naive.signature_bytes + sizes.header);
            result["ignoring_overhead"] = json!({
                "periods": naive.count(),
                "update_interval_seconds": naive.interval,
                "lifetime_seconds": naive.lifetime(),
                "signature_bytes": naive.signature_bytes,
                "transfer_really_takes_seconds": real,
                "keys_run_out_at_share": naive.lifetime() / real,
            });
        }
        if objection.is_none() && self.base_bytes.is_none() {
            result["commands"] = self.commands(periods);
        }
        let charts = || charts::forward(span, sizes, periods);
        self.results.give_plan("A plan for a forward-secure key", result, objection, charts)
    }

    /// The base scheme's sizes, and the time to make a key.
    fn base(&self) -> Result<(Sizes, Option<f64>)> {
        if let Some(bytes) = self.base_bytes.map(usize::from) {
            let hash = self.hash_bytes.map_or(32, usize::from);
            let sizes = Sizes { signature: bytes, public_key: bytes, hash, header: 0 };
            return Ok((sizes, self.keygen_time));
        }
        let spec = self.scheme.spec(self.bits)?;
        // The first key also pays for setting up.
        let (key, started, mut made) = (SecretKey::generate(spec)?, Instant::now(), 0.0);
        while self.keygen_time.is_none() && started.elapsed() < Duration::from_millis(20) {
            made += SecretKey::generate(spec).map(|_| 1.0)?;
        }
        let (signature, public_key) =
            (key.public_key().signature_len(), key.public_key().as_bytes().len());
        // The packet's own header states the signature's length, and IPv4 and UDP have theirs.
        let sizes = Sizes { signature, public_key, hash: 32, header: 30 + 28 };
        Ok((sizes, self.keygen_time.or(Some(started.elapsed().as_secs_f64() / made))))
    }

    fn span(&self) -> Span {
        let packet_bytes = (self.size.start() + self.size.end()) as f64 / 2.0;
        match (self.lifetime, self.transfer.zip(self.link_rate)) {
            (Some(lifetime), _) => Span::Seconds(lifetime.as_secs_f64()),
            (_, Some((bytes, Rate::Bits(bits_per_second)))) => {
                Span::Transfer { bytes, bits_per_second, packet_bytes }
            }
            (_, Some((bytes, Rate::Packets(rate)))) => Span::Seconds(bytes / packet_bytes / rate),
            _ => Span::Endless,
        }
    }

    /// The seconds for which a period's key is exposed outside its period.
    fn margin(&self) -> f64 {
        ANNOUNCED_AHEAD + self.max_age + 2.0 * self.max_skew
    }

    /// `least` is the shortest period that leaves time for an update.
    fn objection(&self, periods: Periods, sizes: Sizes, least: f64) -> Option<Objection> {
        let unmet = |flag, why: &str, nearest: String| {
            Some(Objection { flag, cause: format!("{why}; the nearest is {nearest}") })
        };
        if periods.interval > self.period.as_secs_f64() {
            let why = match periods.interval == least {
                true => "an update needs longer",
                false => "a key has at most 2^32 periods",
            };
            let nearest = format!("--period {}", seconds_flag(1.05 * periods.interval));
            return unmet("--period", why, nearest);
        }
        let spare = self.safe_time.as_secs_f64() - self.margin();
        if periods.interval >= spare {
            let exposed = periods.interval + self.margin();
            let shorter = (spare > 1.1 * least)
                .then(|| format!("--period {}, or ", seconds_flag(0.99 * spare)));
            let (shorter, safer) = (shorter.unwrap_or_default(), seconds_flag(1.01 * exposed));
            let why = format!("a period's key is exposed for {}", seconds(exposed));
            return unmet("--safe-time", &why, format!("{shorter}--safe-time {safer}"));
        }
        let added = sizes.header + periods.signature_bytes;
        let needed = self.size.end() + added;
        if self.transfer.is_none() || self.base_bytes.is_some() || needed <= self.mtu {
            return None;
        }
        // Smaller packets make the transfer longer, which may add a level or two to the tree.
        let smaller = self.mtu.checked_sub(added + 2 * sizes.hash).filter(|&size| size >= 256);
        let smaller = smaller.map(|size| format!("--size {size}, or ")).unwrap_or_default();
        let why = format!("payloads would travel in pieces, each with {added} bytes");
        unmet("--mtu", &why, format!("{smaller}--mtu {needed}"))
    }

    fn commands(&self, periods: Periods) -> Value {
        let millis = (1e3 * periods.interval).ceil() as u64;
        let period = Duration::from_millis(millis);
        let total = Duration::from_millis(millis.saturating_mul(periods.count()));
        let lifetime = match self.span() {
            Span::Endless => String::new(),
            _ => format!(" --lifetime {}", time_flag(total)),
        };
        let (seals, signing) = if self.transfer.is_some() {
            (" --no-seals", format!(" --block 1 --period-key inline --mtu {}", self.mtu))
        } else {
            ("", String::new())
        };
        let [age, skew] = [self.max_age, self.max_skew]
            .map(|seconds| time_flag(Duration::from_secs_f64(seconds)));
        let (scheme, safe) = (scheme_flags(self.scheme, self.bits), time_flag(self.safe_time));
        json!({
            "keygen": format!("sigcast keygen flow {scheme} --forward --period {}{lifetime} --safe-time {safe}{seals}", time_flag(period)),
            "sign": format!("sigcast sign --key flow.key{signing} udp://127.0.0.1:5000 udp://127.0.0.1:5100"),
            "verify": format!("sigcast verify --key flow.pub --max-age {age} --max-skew {skew} udp://127.0.0.1:5100 udp://127.0.0.1:6000"),
        })
    }
}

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
    results: ResultFlags,
}

impl Effs {
    pub fn run(self) -> Result<()> {
        self.results.check([])?;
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
        self.results.give(&format!("eFFS({k},{t}) at {} bits", self.bits), result, || {
            let point = |window| (window as f64, (products(window) * modulus) as f64 / 1e3);
            let series = [("tables".into(), (1..=16).map(point).collect())];
            let axes = [Axis::Linear("window, bits"), Axis::Log("kB")];
            Ok(vec![Chart::lines("A signer's tables", axes, series)])
        })
    }
}
