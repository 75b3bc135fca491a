//! pcap and pcapng. Records are rewritten in their own form, so all else in a file stays as it was.

mod checksum;
mod container;
mod envelope;
mod field;
mod fragments;
mod frame;
mod ip;
mod link;

mod order;
mod reader;
mod sniff;
mod tunnel;
mod wireless;
mod writer;

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use crate::endpoint::sink::{DetachedPart, Sink, SinkOptions};
use crate::endpoint::traits::{Carries, LEAST_OVERHEAD, StreamName, Traits};
use crate::endpoint::{Endpoint, Extent, Learn, Learnt, Source, SourceOptions, Transport, Tunnels};
use crate::records::compression::inner_extension;
use crate::records::kind::{self, FileKind};
use crate::records::output::Output;
use crate::records::sink::FileSink;
use crate::records::source::FileSource;
pub use fragments::Reassembler;
use reader::Reader;
pub use sniff::{ensure_not_signed, holds_manifests, tunnels_by_manifests};
use writer::Writer;

#[derive(Debug, PartialEq, Eq, Hash)]
struct Capture(PathBuf);

impl Endpoint {
    pub fn capture(path: PathBuf) -> Self {
        Self::new(Capture(path))
    }

    /// The path, if this is a capture: an endpoint that is spelled as a bare file name.
    pub fn capture_path(&self) -> Option<&PathBuf> {
        self.downcast().map(|Capture(path)| path)
    }
}

impl Transport for Capture {
    /// A capture is a picture of a network, and has lost what the network had lost.
    fn traits(&self) -> Traits {
        Traits {
            is_lossy: true,
            has_times: true,
            has_flows: true,
            holds_ip: true,
            overhead: Some(LEAST_OVERHEAD),
            ..Traits::default()
        }
    }

    fn source(&self, options: SourceOptions<'_>) -> Result<Box<dyn Source>> {
        let reader = Reader::new(options.carries.into(), options.tunnels).in_order();
        Ok(Box::new(FileSource::open(&self.0, reader)?))
    }

    fn sink(&self, options: SinkOptions) -> Result<Box<dyn Sink>> {
        let output = Output::open(&self.0, true, options.access)?.compressed_as(&self.0);
        let holds_manifests = options.detached == Some(DetachedPart::Manifests);
        Ok(FileSink::boxed(Writer::new(&self.0, options.carries.into(), holds_manifests), output))
    }

    fn path(&self) -> Option<&Path> {
        Some(&self.0)
    }

    fn stream_name(&self) -> StreamName {
        StreamName::ByDestination { usual: writer::USUAL_DESTINATION }
    }

    fn ensure_same_kind(&self, _: Carries) -> Result<()> {
        let has_name_of_capture = ["pcap", "pcapng", "cap"].contains(&&*inner_extension(&self.0));
        match FileKind::of(&self.0) {
            FileKind::SignedLines => bail!(
                "{self} holds signed lines, and a capture would replace it; write lines:{self}, or name another output"
            ),
            FileKind::Other if !has_name_of_capture => bail!(
                "{self} is no capture, and one would replace it; write lines:{self} for text or raw:{self} for bytes, or name another output"
            ),
            _ => Ok(()),
        }
    }

    /// A capture can only be read from its start.
    fn mend(&self, carries: Carries, _: Extent, learn: Learn<'_>) -> Learnt<()> {
        if !kind::is_compressed_as_named(&self.0) {
            return Ok(Err(kind::MISNAMED.into()));
        }
        if FileKind::of(&self.0) != FileKind::Capture {
            return Ok(Err("it is no capture".into()));
        }
        let reader = Reader::new(carries.into(), Tunnels::OpenForDatagrams);
        FileSource::open(&self.0, reader)?.mend(&self.0, learn)
    }
}

impl fmt::Display for Capture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}
