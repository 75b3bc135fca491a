//! Why an item gives no whole datagram, and the warnings about wrappings that cannot be looked into.

use std::fmt;

use crate::console;

/// The most wrappings that are looked through. Each tag, label, link header and IP header counts.
pub(crate) const MAX_LAYERS: usize = 64;
const MAX_WARNINGS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Damage {
    /// The capture's snap length cut the frame.
    Truncated,
    /// The frame's lengths, or its fragments, contradict each other.
    Malformed,
    /// The frame is an IP fragment whose datagram never became whole.
    Orphan,
    /// The frame has a wrapping in which anything may lie.
    NotUnderstood(Opaque),
}

impl Damage {
    /// The name in reports and verdicts.
    pub fn name(self) -> &'static str {
        match self {
            Self::Truncated => "truncated",
            Self::Malformed => "malformed",
            Self::Orphan => "orphan_fragment",
            Self::NotUnderstood(_) => "not_understood",
        }
    }

    /// Why a verifier refuses the frame, and a signer skips it. A capture may well begin or end
    /// among fragments, so orphans are only counted.
    pub fn refusal(self) -> Option<String> {
        match self {
            Self::Truncated => Some("the capture's snap length cut it".into()),
            Self::Malformed => Some("its lengths or fragments disagree".into()),
            Self::Orphan => None,
            Self::NotUnderstood(wrapping) => Some(wrapping.to_string()),
        }
    }
}

/// A wrapping that cannot be looked into.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Opaque {
    LinkType(u16),
    EtherType(u16),
    PppProtocol(u16),
    IpProtocol(u8),
    IpVersion(u8),
    /// The last two bytes of a vendor's number in SNAP.
    Snap(u16),
    Esp,
    Macsec,
    ProtectedWireless,
    OtherWireless,
    /// A known tunnel, in a version or with a content that is not known.
    Tunnel,
    TooDeep,
}

impl fmt::Display for Opaque {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::LinkType(kind) => {
                write!(f, "link type {kind} ({})", pcap_parser::Linktype(kind.into()))
            }
            Self::EtherType(kind) => write!(f, "EtherType {kind:#06x}"),
            Self::PppProtocol(kind) => write!(f, "PPP protocol {kind:#06x}"),
            Self::IpProtocol(kind) => write!(f, "IP protocol {kind}"),
            Self::IpVersion(version) => write!(f, "IP version {version}"),
            Self::Snap(vendor) => write!(f, "SNAP of the vendor ending in {vendor:04x}"),
            Self::Esp => return f.write_str("IPsec's ESP is encrypted"),
            Self::Macsec => return f.write_str("its MACsec is encrypted"),
            Self::ProtectedWireless => {
                return f.write_str("its 802.11 is encrypted, which `airdecap-ng` undoes");
            }
            Self::OtherWireless => f.write_str("802.11 in aggregates, fragments or a mesh"),
            Self::Tunnel => f.write_str("the version or content of its tunnel"),
            Self::TooDeep => {
                return write!(f, "it passes the limit of {MAX_LAYERS} nested tags and tunnels");
            }
        }?;
        f.write_str(" is not understood")
    }
}

/// Warns of the first frame of each wrapping that is not understood.
#[derive(Default)]
pub struct OpaqueFrames(Vec<Opaque>);

impl OpaqueFrames {
    pub fn note(&mut self, frame: u64, wrapping: Opaque) {
        if self.0.len() < MAX_WARNINGS && !self.0.contains(&wrapping) {
            self.0.push(wrapping);
            console::warning(format!(
                "frame {frame} and its like may hide datagrams: {wrapping}; `editcap -C` cuts off a header, \
                 and `tshark -Y FILTER -w` leaves frames out"
            ));
        }
    }
}
