//! What every output can do.

use std::fmt::Display;

use anyhow::Result;

use super::health::{Backlog, Patience};
use super::traits::{Carries, Pace};
use crate::batch::{Kept, Origin};
use crate::broker::message::Message;
use crate::console;

/// An open output. It buffers what it is given, and passes that on in batches.
pub trait Sink: Send {
    /// Tells the user what was chosen for them, or ignored.
    fn announce(&self) {}

    /// The longest datagram that stays within `mtu` in the place of `origin`.
    fn room(&self, _mtu: usize, _origin: &Origin<'_>) -> usize {
        usize::MAX
    }

    /// Whether [`Self::write`] would take the datagram, and not leave it out.
    fn carries(&self, _datagram: &[u8]) -> bool {
        true
    }

    /// Writes `datagram` in place of the one that `origin` carried.
    fn write(&mut self, origin: &Origin<'_>, datagram: &[u8]) -> Result<()>;

    /// Writes a message that [`Transport::fit`](super::Transport::fit) has readied. An output without
    /// topics takes only the payload.
    fn publish(&mut self, origin: &Origin<'_>, message: &Message<'_>) -> Result<()> {
        self.write(origin, message.payload.unwrap_or_default())
    }

    /// Copies an item that is no datagram, if this output can hold such items.
    fn copy(&mut self, _origin: &Origin<'_>) -> Result<()> {
        Ok(())
    }

    /// Passes on what is buffered, as far as that takes no waiting.
    fn flush(&mut self) -> Result<()>;

    /// What the last flush has left for the next one.
    fn backlog(&self) -> Option<Backlog<'_>>;

    /// After a flush, a number that is no higher than that of any item that has yet to be passed on.
    fn oldest_held(&self) -> Option<u64> {
        self.backlog().map(|_| 0)
    }

    /// The messages that a broker has refused for good since the last call.
    fn take_refused(&mut self) -> Vec<Refused> {
        Vec::new()
    }

    /// Makes what has been passed on outlast a power cut, before its source is told to forget it. Fails
    /// if something was dropped that a reader would have got.
    fn secure(&mut self) -> Result<()> {
        Ok(())
    }

    /// Tells the user when the output is stuck, or works again. Call this several times a second.
    fn review(&mut self);

    /// Waits until all is passed on. An output that is stuck, and not waited for, drops the rest.
    fn drain(&mut self) -> Result<()>;

    /// Whether someone can see the output before it is finished.
    fn is_live(&self) -> bool;

    fn failures(&self) -> Failures;

    /// Whether the output is a file that grows under its name, and so can be continued and rotated.
    fn grows_in_place(&self) -> bool {
        false
    }

    /// Whether such a file held something when it was opened.
    fn is_continued(&self) -> bool {
        false
    }

    /// Whether such a file has lost its name, as in a rotation of logs.
    fn is_renamed(&self) -> bool {
        false
    }

    /// Ends such a file, and begins a new one under its name. Whatever has that name is kept under
    /// another, because `why`. On an error the old file goes on.
    fn reopen(&mut self, _why: &str) -> Result<()> {
        Ok(())
    }

    fn finish(self: Box<Self>, ending: Ending) -> Result<()>;
}

/// A message that an output can never take.
pub struct Refused {
    pub message: Kept,
    pub why: String,
}

#[derive(Clone, Copy)]
pub struct SinkOptions {
    pub carries: Carries,
    pub access: Access,
    /// The output's part in a detached flow that is being signed.
    pub detached: Option<DetachedPart>,
    /// Whether the sink opens although its network interface is missing, and waits for that.
    pub awaits_interface: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum DetachedPart {
    /// With `has_stored_manifests`, a file must give each payload back as it was.
    Payloads {
        has_stored_manifests: bool,
    },
    Manifests,
}

/// How an output is opened.
#[derive(Clone, Copy)]
pub struct Access {
    /// Whether a file is appended to under its name, or replaces that when it is finished.
    pub in_place: bool,
    /// The mode of a new file, less the umask.
    pub mode: u32,
    pub patience: Patience,
    /// Whether no other output gets the same datagrams.
    pub is_alone: bool,
}

/// How an output ends.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Whole,
    /// Something is missing, so a file must not look complete.
    Interrupted,
}

impl SinkOptions {
    pub fn new(carries: Carries, access: Access) -> Self {
        Self { carries, access, detached: None, awaits_interface: false }
    }
}

impl Access {
    /// The access to a file that appears when it is finished, and misses nothing.
    pub const WHOLE: Self =
        Self { in_place: false, mode: 0o666, patience: Patience::Endless, is_alone: true };

    /// The access to a list that goes beside the outputs of such an input.
    pub fn beside(input: Pace) -> Self {
        let patience = if input == Pace::Live { Patience::None } else { Patience::Endless };
        Self { in_place: input.is_followed(), patience, is_alone: false, ..Self::WHOLE }
    }
}

/// Datagrams that an output was given and did not pass on.
#[derive(Clone, Copy, Default)]
pub struct Failures {
    /// The output failed, or did not keep up, which is a kind of loss.
    pub unsent: u64,
    /// The kernel does not tell of every datagram that it drops on the way out.
    pub may_be_more: bool,
    /// Datagrams that the endpoint has no way to carry.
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
