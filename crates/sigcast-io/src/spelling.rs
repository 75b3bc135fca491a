//! How endpoints are written on the command line.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use sigcast::flow::MAX_PAYLOAD;

use crate::UdpUrl;

/// Seven MPEG-TS packets.
const DEFAULT_RAW_SIZE: usize = 1316;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Endpoint {
    Udp(UdpUrl),
    Capture(PathBuf),
    Lines(PathBuf),
    Raw { path: PathBuf, size: usize },
}

impl Endpoint {
    pub fn parse(text: &OsStr) -> Result<Self> {
        let bytes = text.as_bytes();
        let path = |bytes: &[u8]| {
            ensure!(
                !bytes.is_empty(),
                "the file name is missing; write - for standard input or output"
            );
            Ok(PathBuf::from(OsStr::from_bytes(bytes)))
        };
        if let Some(rest) = bytes.strip_prefix(b"lines:") {
            return Ok(Self::Lines(path(rest)?));
        }
        if let Some(rest) = bytes.strip_prefix(b"raw:") {
            let (name, size) = split_raw_size(rest)?;
            return Ok(Self::Raw { path: path(name)?, size });
        }
        let lossy = text.to_string_lossy();
        match lossy.split_once(':') {
            Some((scheme, rest))
                if ["udp", "rtp", "igmp"]
                    .iter()
                    .any(|known| scheme.eq_ignore_ascii_case(known)) =>
            {
                Ok(Self::Udp(UdpUrl::parse(
                    rest.trim_start_matches('/'),
                    scheme.eq_ignore_ascii_case("rtp"),
                )?))
            }
            Some((scheme, rest)) if rest.starts_with("//") && !scheme.contains('/') => {
                bail!(
                    "{scheme}:// is not supported; use udp://, rtp://, a capture, lines:PATH or raw:PATH"
                )
            }
            _ if lossy.parse::<std::net::SocketAddr>().is_ok() => {
                bail!("write udp://{lossy} for that address, or ./{lossy} for a file of that name")
            }
            Some((prefix, rest)) if meant_by(prefix).is_some() => {
                let known = meant_by(prefix).unwrap_or_default();
                bail!(
                    "{prefix}: is no kind of endpoint; write {known}{rest}, or ./{lossy} for a capture of that name"
                )
            }
            _ => Ok(Self::Capture(path(bytes)?)),
        }
    }

    /// Where RTP's further port at this offset goes. A capture keeps flows apart, so it takes them all.
    pub fn companion(&self, offset: u16) -> Option<Self> {
        match self {
            Self::Udp(url) => url.companion(offset).map(Self::Udp),
            Self::Capture(_) => Some(self.clone()),
            Self::Lines(_) | Self::Raw { .. } => None,
        }
    }

    /// Some of a URL's options mean another thing on an input.
    pub fn into_input(self) -> Self {
        if let Self::Udp(url) = self { Self::Udp(url.into_input()) } else { self }
    }

    /// With its file where `place` says that a name leads.
    pub fn placed(mut self, place: impl FnOnce(&Path) -> PathBuf) -> Self {
        if let Self::Capture(path) | Self::Lines(path) | Self::Raw { path, .. } = &mut self
            && !crate::files::is_standard(path)
        {
            *path = place(path);
        }
        self
    }

    /// A name for each that no other has, as metrics need. A URL shows the options that choose its
    /// datagrams if another has its address, or `always`.
    pub fn labels(endpoints: &[&Self], always: bool) -> Vec<String> {
        let mut uses = HashMap::<String, usize>::new();
        endpoints.iter().for_each(|endpoint| *uses.entry(endpoint.to_string()).or_default() += 1);
        let mut taken = HashMap::<String, usize>::new();
        let label = |endpoint: &&Self| {
            let short = endpoint.to_string();
            let label = endpoint
                .url()
                .filter(|_| always || uses[&short] > 1)
                .map_or(short, UdpUrl::with_choices);
            match *taken.entry(label.clone()).and_modify(|count| *count += 1).or_insert(1) {
                1 => label,
                nth => format!("{label}#{nth}"),
            }
        };
        endpoints.iter().map(label).collect()
    }

    pub fn url(&self) -> Option<&UdpUrl> {
        if let Self::Udp(url) = self { Some(url) } else { None }
    }

    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Udp(_) => None,
            Self::Capture(path) | Self::Lines(path) | Self::Raw { path, .. } => Some(path),
        }
    }
}

/// The prefix that was most likely meant, if this is a slip for one.
fn meant_by(prefix: &str) -> Option<&'static str> {
    let prefix = prefix.trim().to_lowercase();
    let is_near = |known: &str, edits| {
        !prefix.contains('/') && strsim::damerau_levenshtein(&prefix, known) <= edits
    };
    match &prefix[..] {
        "text" | "txt" | "log" => Some("lines:"),
        "file" | "pcap" | "pcapng" | "capture" => Some(""),
        _ if is_near("lines", 2) => Some("lines:"),
        _ if is_near("raw", 1) => Some("raw:"),
        _ if is_near("udp", 1) => Some("udp://"),
        _ if is_near("rtp", 1) => Some("rtp://"),
        _ => None,
    }
}

/// A `?` starts options only if a `=` follows, so that it can also be part of a file name.
fn split_raw_size(spec: &[u8]) -> Result<(&[u8], usize)> {
    let Some(at) = memchr::memrchr(b'?', spec).filter(|&at| spec[at..].contains(&b'=')) else {
        return Ok((spec, DEFAULT_RAW_SIZE));
    };
    let option = String::from_utf8_lossy(&spec[at + 1..]);
    let size =
        option.strip_prefix("size=").context("raw: has one option, as in raw:PATH?size=1316")?;
    let size = size.parse().ok().filter(|size| (1..=MAX_PAYLOAD).contains(size));
    Ok((&spec[..at], size.with_context(|| format!("size must be from 1 to {MAX_PAYLOAD} bytes"))?))
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Udp(url) => url.fmt(f),
            Self::Capture(path) => path.display().fmt(f),
            Self::Lines(path) => write!(f, "lines:{}", path.display()),
            Self::Raw { path, .. } => write!(f, "raw:{}", path.display()),
        }
    }
}
