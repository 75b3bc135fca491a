//! How endpoints are written on the command line.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use crate::broker::{self, BrokerUrl};
use crate::endpoint::Endpoint;
use crate::raw::Raw;
use crate::udp::UdpUrl;

impl Endpoint {
    pub fn parse(text: &OsStr) -> Result<Self> {
        Self::parse_placed(text, &Path::to_owned)
    }

    /// Whether `text` is meant as a broker's URL. Parsing such a one resolves no name.
    pub fn names_broker(text: &str) -> bool {
        text.split_once(':').is_some_and(|(scheme, _)| broker::Kind::named(scheme).is_some())
    }

    /// `place` says where the name of a file leads.
    pub fn parse_placed(text: &OsStr, place: &dyn Fn(&Path) -> PathBuf) -> Result<Self> {
        let bytes = text.as_bytes();
        let path = |bytes: &[u8]| {
            ensure!(
                !bytes.is_empty(),
                "the file name is missing; write - for standard input or output"
            );
            let name = Path::new(OsStr::from_bytes(bytes));
            Ok(if crate::files::is_standard(name) { name.into() } else { place(name) })
        };
        let lossy = text.to_string_lossy();
        let (prefix, rest) = lossy.split_once(':').unwrap_or_default();
        let after = |prefix: &str| &bytes[prefix.len() + 1..];
        if let Some(kind) = broker::Kind::named(prefix) {
            return BrokerUrl::parse(kind?, rest, place).map(Self::new);
        }
        match prefix.to_ascii_lowercase().as_str() {
            "udp" | "igmp" => UdpUrl::parse(rest, false).map(Self::new),
            "rtp" => UdpUrl::parse(rest, true).map(Self::new),
            _ if prefix == "lines" => path(after(prefix)).map(Self::lines),
            _ if prefix == "raw" => Raw::parse(after(prefix), path).map(Self::new),
            _ if rest.starts_with("//") && !prefix.contains('/') => bail!(
                "{prefix}:// is not supported; use udp://, rtp://, nats://, kafka://, a capture, lines:PATH or raw:PATH"
            ),
            // The text is not repeated, since it may hold a password.
            _ if rest.contains('@') && is_nowhere(&path(bytes)?) => bail!(
                "there is no such folder for a capture, and a broker's URL starts with nats:// or kafka://"
            ),
            _ if lossy.parse::<std::net::SocketAddr>().is_ok() => {
                bail!("write udp://{lossy} for that address, or ./{lossy} for a file of that name")
            }
            _ => match meant_by(prefix) {
                Some(known) => bail!(
                    "{prefix}: is no kind of endpoint; write {known}{rest}, or ./{lossy} for a capture of that name"
                ),
                None => path(bytes).map(Self::capture),
            },
        }
    }
}

fn is_nowhere(file: &Path) -> bool {
    file.parent().is_some_and(|folder| folder != Path::new("") && !folder.exists())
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
