//! The flags that `plan` and `simulate` share.

use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use sigcast::flow::Degree;
use sigcast::key::{Scheme, SecretKey};
use sigcast::receipt::Issuer;
use sigcast_io::quantity::{self, Rate};
use sigcast_io::{Endpoint, units};
use sigcast_lab::costs::{self, GivenCosts};
use sigcast_lab::plan::receipts::Server;
use sigcast_lab::sender::HEADERS;
use sigcast_lab::traffic::{Pattern, Traffic};
use sigcast_relay::settings;

use crate::keygen::SchemeName;
use crate::receipt::BatchingName;

#[derive(Args)]
#[group(skip)]
pub struct Flow {
    /// The rate of the payloads, such as 20Mb/s, 2.5MB/s or 5000pps [default: the capture's own]
    #[arg(long, required_unless_present = "capture", value_parser = quantity::parse_rate)]
    rate: Option<Rate>,
    /// The size of a UDP payload, or a range of sizes such as 64-1518
    #[arg(long, alias = "packet-size", value_name = "BYTES", default_value = "1316", value_parser = quantity::parse_lengths)]
    size: RangeInclusive<usize>,
    /// How the payloads are spaced in time
    #[arg(long, value_name = "PATTERN", default_value = "constant")]
    traffic: PatternName,
    /// Take the sizes and times of the payloads from the UDP datagrams in this capture
    #[arg(long, value_name = "FILE", conflicts_with_all = ["size", "traffic"], value_parser = crate::endpoint::parser())]
    capture: Option<Endpoint>,
    /// The size of the largest IP packet that is sent
    #[arg(long, value_name = "N", default_value_t = 1500, value_parser = settings::parse_mtu)]
    pub mtu: usize,
    /// Allow for the longer header of IPv6
    #[arg(long)]
    pub ipv6: bool,
    /// The share of datagrams that is lost
    #[arg(long, value_name = "SHARE", default_value = "0%", value_parser = quantity::parse_share)]
    pub loss: f64,
    /// The time to sign one block's root [default: measured]
    #[arg(long, value_name = "T", value_parser = parse_cost)]
    sign_time: Option<f64>,
    /// The time to verify the signature of one block's root [default: measured]
    #[arg(long, value_name = "T", value_parser = parse_cost)]
    verify_time: Option<f64>,
    /// The time that each end spends on a payload, including its share of the tree [default: measured]
    #[arg(long, value_name = "T", value_parser = parse_cost)]
    hash_time: Option<f64>,
    /// The time to read or write one datagram [default: measured, or 0 with --hash-time]
    #[arg(long, value_name = "T", value_parser = parse_cost)]
    io_time: Option<f64>,
}

#[derive(Args)]
#[group(skip)]
pub struct Receipts {
    /// The number of requests a second. They arrive independently of each other
    #[arg(long, value_name = "RATE", value_parser = quantity::parse_frequency)]
    pub rate: f64,
    /// The time to make one signature [default: measured for --scheme]
    #[arg(long, value_name = "T", value_parser = parse_cost)]
    sign_time: Option<f64>,
    /// The time that the server spends on a request, including HTTP [default: measured on a real server]
    #[arg(long, value_name = "T", value_parser = parse_cost)]
    hash_time: Option<f64>,
    /// The time to hash one node of the tree, if --hash-time leaves the tree out
    #[arg(long, value_name = "T", default_value = "0", value_parser = parse_cost)]
    node_time: f64,
    /// The signature scheme
    #[arg(long, default_value = "ed25519", ignore_case = true)]
    scheme: SchemeName,
    /// The size of each document that the server hashes. It is 0 for receipts
    #[arg(long, value_name = "BYTES", default_value = "0", value_parser = quantity::parse_bytes)]
    pub document_size: f64,
    /// How requests share a signature
    #[arg(long, value_name = "HOW", default_value = "tree")]
    batching: BatchingName,
    /// The number of children of each node in the tree
    #[arg(long, value_name = "D", default_value = "2", value_parser = settings::parse_degree)]
    degree: Degree,
    /// The number of servers, which share the load evenly
    #[arg(long, value_name = "N", default_value = "1", value_parser = quantity::parse_count)]
    pub replicas: u64,
    /// The longest mean response time that you accept
    #[arg(long, value_name = "T", value_parser = parse_cost)]
    pub response: Option<f64>,
}

#[derive(Clone, Copy, ValueEnum)]
enum PatternName {
    /// A steady bit rate
    Constant,
    /// A bit rate that changes about five times a second, and stays within 70% of its mean
    Variable,
    /// Independent arrivals
    Poisson,
}

impl Flow {
    pub fn traffic(&self) -> Result<Traffic> {
        if let Some(capture) = &self.capture {
            return Traffic::captured(capture, self.rate);
        }
        let pattern = match self.traffic {
            PatternName::Constant => Pattern::Constant,
            PatternName::Variable => Pattern::Variable,
            PatternName::Poisson => Pattern::Poisson,
        };
        Ok(Traffic::drawn(pattern, self.size.clone(), self.rate.context("--rate is needed")?))
    }

    pub fn capture_path(&self) -> Option<&Path> {
        self.capture.as_ref()?.path()
    }

    pub fn describe(&self, traffic: &Traffic) -> String {
        let rate = units::bit_rate(traffic.bits_per_second());
        match &self.capture {
            Some(capture) => format!("{capture} at {rate}"),
            None => format!("{rate} in payloads of {} B", units::number(traffic.mean_len())),
        }
    }

    /// The longest UDP payload.
    pub fn room(&self) -> usize {
        self.mtu - HEADERS - if self.ipv6 { 20 } else { 0 }
    }

    pub fn given(&self) -> GivenCosts {
        GivenCosts {
            sign: self.sign_time,
            verify: self.verify_time,
            hash: self.hash_time,
            io: self.io_time,
        }
    }
}

impl Receipts {
    /// The model of the server, and a real issuer with a new key.
    pub fn server(&self) -> Result<(Server, Issuer, SecretKey)> {
        ensure!(self.document_size <= f64::from(1 << 20), "--document-size is at most 1MiB");
        let key = SecretKey::generate(Scheme::from(self.scheme))?;
        let degree = if self.batching == BatchingName::Simple { Degree::STAR } else { self.degree };
        let issuer = Issuer::new(&key).degree(degree);
        let issuer = if self.batching == BatchingName::None { issuer.unbatched() } else { issuer };
        let measure_signature = || costs::signature_seconds(&key).map(|[sign, _]| sign);
        let server = Server {
            sign: self.sign_time.map_or_else(measure_signature, Ok)?,
            hash: self.hash_time.map_or_else(|| self.measure_request(), Ok)?,
            node: if self.batching == BatchingName::None { 0.0 } else { self.node_time },
            degree: degree.children(),
            capacity: issuer.capacity(),
        };
        ensure!(
            server.service().0 > 0.0,
            "--sign-time must be above zero, and above twice --node-time"
        );
        Ok((server, issuer, key))
    }

    /// Whether the costs are those of `receipt serve`, and not of some server that the user describes.
    pub fn is_measured(&self) -> bool {
        self.hash_time.is_none()
    }

    fn measure_request(&self) -> Result<f64> {
        // Without batching the server would sign each request, which the model counts apart.
        let batching = if self.batching == BatchingName::Simple { "simple" } else { "tree" };
        costs::served_request_seconds(batching, self.document_size as usize)
            .context("cannot measure a receipt server on 127.0.0.1; give --hash-time")
    }

    pub fn describe(&self) -> String {
        format!("{} requests a second", units::number(self.rate))
    }
}

/// The flags that choose this scheme in `keygen`.
pub fn scheme_flags(scheme: SchemeName, bits: Option<usize>) -> String {
    let name = scheme.to_possible_value().map_or(String::new(), |value| value.get_name().into());
    format!("--scheme {name}{}", bits.map_or(String::new(), |bits| format!(" --bits {bits}")))
}

pub fn parse_cost(text: &str) -> Result<f64, String> {
    let time = quantity::parse_duration(text)?;
    let is_short = time <= Duration::from_secs(3600);
    is_short.then_some(time.as_secs_f64()).ok_or_else(|| "it is at most an hour".into())
}

/// Writes a time exactly, in the form that a flag takes.
pub fn time_flag(time: Duration) -> String {
    match time.as_micros() {
        micros if micros.is_multiple_of(1_000_000) => format!("{}s", micros / 1_000_000),
        micros if micros.is_multiple_of(1000) => format!("{}ms", micros / 1000),
        micros => format!("{micros}us"),
    }
}
