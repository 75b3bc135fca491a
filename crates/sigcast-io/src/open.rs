//! Opens an endpoint as an input or an output.

use anyhow::{Result, bail};

use crate::file_sink::FileSink;
use crate::input::FileSource;
use crate::{Carries, Endpoint, Output, Sink, SinkOptions, Source, Tunnels, UdpSource};
use crate::{capture, lines, raw, udp};

impl Endpoint {
    fn ensure_carries(&self, carries: Carries) -> Result<()> {
        if carries == Carries::Ip && !matches!(self, Self::Capture(_)) {
            bail!(
                "{self} holds no IP packets; name a capture, or use `sigcast group tunnel` for live traffic"
            );
        }
        Ok(())
    }

    pub fn open_source(&self, carries: Carries) -> Result<Box<dyn Source>> {
        self.open_source_with(carries, Tunnels::Open)
    }

    pub fn open_source_with(&self, carries: Carries, tunnels: Tunnels) -> Result<Box<dyn Source>> {
        self.ensure_carries(carries)?;
        Ok(match self {
            Self::Udp(url) => Box::new(UdpSource::open(&[url])?),
            Self::Capture(path) => Box::new(
                FileSource::open(path, capture::Reader::new(carries.layer(), tunnels))?.in_order(),
            ),
            Self::Lines(path) => Box::new(FileSource::open(path, lines::Reader::new(carries))?),
            Self::Raw { .. } if carries == Carries::Packets => bail!(raw::NO_BOUNDARIES),
            Self::Raw { path, size } => Box::new(FileSource::open(path, raw::Reader::new(*size))?),
        })
    }

    pub fn open_sink(
        &self,
        SinkOptions { carries, access, is_listed, offload, awaits_interface }: SinkOptions,
    ) -> Result<Box<dyn Sink>> {
        self.ensure_carries(carries)?;
        Ok(match self {
            Self::Udp(url) => {
                Box::new(udp::UdpSink::open(url, offload, access.patience, awaits_interface)?)
            }
            Self::Capture(path) => {
                let output = Output::open(path, true, access)?.compressed_as(path);
                FileSink::boxed(capture::Writer::new(path, carries.layer()), output)
            }
            Self::Lines(path) => {
                let output = Output::open(path, false, access)?.compressed_as(path);
                FileSink::boxed(lines::Writer { carries }, output.of_lines(carries))
            }
            Self::Raw { .. } if carries == Carries::Packets => bail!(raw::NO_BOUNDARIES),
            Self::Raw { path, size } => {
                let size = Some(*size).filter(|_| is_listed && !crate::files::is_stream(path));
                FileSink::boxed(raw::Writer::new(size), Output::open(path, true, access)?)
            }
        })
    }
}

impl Carries {
    pub(crate) fn layer(self) -> capture::Layer {
        if self == Self::Ip { capture::Layer::Ip } else { capture::Layer::Udp }
    }
}
