//! pcap and pcapng. Records are rewritten in their own form, so all else in a file stays as it was.

mod checksum;
mod container;
mod field;
mod fragments;
mod frame;
mod ip;
mod link;
mod opaque;
mod opening;
mod reader;
mod tunnel;
mod wireless;
mod writer;

pub use checksum::has_offloaded_checksum;
pub use container::is_capture;
pub(crate) use field::Field;
pub use fragments::Reassembler;
pub(crate) use frame::Layer;
pub use opaque::{Opaque, OpaqueFrames};
pub use opening::Tunnels;
pub(crate) use reader::Reader;
pub(crate) use writer::Writer;

/// Written into every header, because a signed frame is longer than the original.
const SNAP_LENGTH: u32 = 262_144;
