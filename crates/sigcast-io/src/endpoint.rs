//! What every input and every output can do.

use std::fmt::Display;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, bail};

use crate::{Access, Backlog, Batch, Origin, Output, UdpUrl, console};

/// Whether an endpoint carries payloads as they are, or signed packets.
#[derive(Clone, Copy, PartialEq)]
pub enum Carries {
    Payloads,
    Packets,
    /// Payloads that are lines of text as editors save them, where a blank one means nothing.
    Text,
    /// Whole IP packets, which only a capture has.
    Ip,
}

/// How an input comes in time.
#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    /// A regular file: all of it is there.
    Stored,
    /// A regular file that is read no faster than it was recorded.
    Replayed,
    /// A pipe or terminal.
    Piped,
    /// A socket.
    Live,
}

impl Pace {
    /// Whether its output files grow in place, and are continued after a restart.
    pub fn is_followed(self) -> bool {
        matches!(self, Self::Piped | Self::Live)
    }
}

/// How an output ends.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Whole,
    /// Something is missing, so a file must not look complete.
    Interrupted,
}

#[derive(Clone, Copy)]
pub struct SinkOptions {
    pub carries: Carries,
    pub access: Access,
    /// Whether a manifest lists each payload, so that a file must give it back as it was.
    pub is_listed: bool,
    /// Whether to use segmentation offload where the URL does not say.
    pub offload: bool,
    /// Whether it opens without its interface, and waits for that.
    pub awaits_interface: bool,
}

pub trait Source: Send {
    /// Tells the user that the input is ready, once all else is.
    fn announce(&self) {}

    /// Waits up to `wait` for input. The batch is empty if none came, and `None` at the end.
    fn read(&mut self, wait: Duration) -> Result<Option<&Batch>>;

    fn pace(&self) -> Pace;

    /// Bytes read, and their total where that is known.
    fn progress(&self) -> (u64, Option<u64>) {
        (0, None)
    }

    fn misses(&self) -> Misses {
        Misses::default()
    }

    /// Listens on `urls` from now on, keeping the sockets that stay. On an error nothing changes.
    fn relisten(&mut self, _urls: &[&UdpUrl]) -> Result<()> {
        bail!("only network inputs can change while running")
    }

    /// Where each socket is bound.
    fn addresses(&self) -> Vec<SocketAddr> {
        Vec::new()
    }

    /// Whether stopping now would drop input that has been read.
    fn has_leftover(&self) -> bool {
        false
    }

    /// Why the input ended before its end, if it did. What came before that stands.
    fn cut_short(&self) -> Option<&str> {
        None
    }
}

pub trait Sink: Send {
    /// Tells the user what was chosen for them, or ignored.
    fn announce(&self) {}

    /// The longest datagram that keeps an IP packet within `mtu`.
    fn room(&self, _mtu: usize, _origin: &Origin<'_>) -> usize {
        usize::MAX
    }

    /// Whether [`Self::write`] would not leave it out.
    fn carries(&self, _datagram: &[u8]) -> bool {
        true
    }

    /// Writes `datagram` in place of the one that `origin` carried.
    fn write(&mut self, origin: &Origin<'_>, datagram: &[u8]) -> Result<()>;

    /// Copies a capture's record unchanged, if this is a capture too.
    fn copy(&mut self, _origin: &Origin<'_>) -> Result<()> {
        Ok(())
    }

    /// Passes on what is buffered, as far as that takes no waiting.
    fn flush(&mut self) -> Result<()>;

    /// What is left after that, for the next flush.
    fn backlog(&self) -> Option<Backlog<'_>>;

    /// Says when it is stuck, or works again. Call it several times a second.
    fn review(&mut self);

    /// Waits until all is passed on. If the output is stuck, and not waited for, it drops the rest.
    fn drain(&mut self) -> Result<()>;

    /// Whether someone can see the output before it is finished.
    fn is_live(&self) -> bool;

    fn failures(&self) -> Failures;

    /// The file that it writes, unless it is a socket.
    fn output(&self) -> Option<&Output> {
        None
    }

    /// As [`Output::reopen`].
    fn reopen(&mut self, _why: &str) -> Result<()> {
        Ok(())
    }

    fn finish(self: Box<Self>, ending: Ending) -> Result<()>;
}

/// Datagrams that came to an input's sockets, and were not passed on.
#[derive(Clone, Copy, Default)]
pub struct Misses {
    /// They were not read in time.
    pub kernel_drops: u64,
    /// With receive offload, the kernel counts a train of datagrams as one drop.
    pub may_be_more: bool,
    /// They are from a sender or an interface that the URL leaves out.
    pub filtered: u64,
    /// Inputs whose interface is gone or down.
    pub down: u64,
}

/// Datagrams that an output was given and did not pass on.
#[derive(Clone, Copy, Default)]
pub struct Failures {
    /// The output failed, or did not keep up, which is a kind of loss.
    pub unsent: u64,
    /// The kernel does not tell of every datagram that it drops on the way out.
    pub may_be_more: bool,
    /// The endpoint has no way to carry them.
    pub unfit: u64,
    /// Outputs that are failing or stuck.
    pub down: u64,
}

impl std::ops::Add for Failures {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            unsent: self.unsent + other.unsent,
            may_be_more: self.may_be_more || other.may_be_more,
            unfit: self.unfit + other.unfit,
            down: self.down + other.down,
        }
    }
}

impl Failures {
    /// Counts an unfit datagram, and tells the user of the first.
    pub(crate) fn leave_out(&mut self, output: impl Display, what: &str) {
        if self.unfit == 0 {
            console::warning(format!("{output}: {what} is left out"));
        }
        self.unfit += 1;
    }
}
