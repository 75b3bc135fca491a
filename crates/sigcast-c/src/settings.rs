//! Options as a list of pairs, to which later versions can add.

use std::time::Duration;

use crate::memory::array;
use crate::status::{Failure, Result};

/// One choice for a `_new`. What is left out has its default, and the last of a name counts.
#[repr(C)]
pub struct sigcast_setting {
    pub name: u32,
    pub value: u64,
}

/// For a time: no limit.
pub const SIGCAST_NO_LIMIT: u64 = 0xffff_ffff_ffff_ffff;

/// Signer: the most packets in a block, up to 65,536. The default is 256.
pub const SIGCAST_BLOCK: u32 = 1;
/// Signer: microseconds for which a block stays open. The default is 1,000, or 100,000 if detached.
pub const SIGCAST_DELAY: u32 = 2;
/// Signer: the tree's degree, or 0 for a star. The default is 2.
pub const SIGCAST_DEGREE: u32 = 3;
/// Signer: 32 (the default), 20 or 16.
pub const SIGCAST_NODE_BYTES: u32 = 4;
/// Signer: no packet is longer. The default, 1472, suits UDP over IPv4 with an MTU of 1500.
pub const SIGCAST_MAX_PACKET: u32 = 5;
/// Signer and verifier: 1 if payloads travel untouched, and the signer's packets are manifests.
pub const SIGCAST_DETACHED: u32 = 6;
/// Detached signer: the loss that manifests survive, in percent up to 50. The default is 10.
pub const SIGCAST_REDUNDANCY: u32 = 7;
/// Any verifier: microseconds by which a datagram's date may differ from `now`. The default is ten
/// seconds, and for messages no limit.
pub const SIGCAST_MAX_AGE: u32 = 8;
/// Verifier: microseconds for which a datagram waits for its proof. The default is two seconds.
pub const SIGCAST_HOLD: u32 = 9;
/// Any verifier: 1 for a recording. Age and hold then have no limit by default, checks that fail are
/// not throttled, no command is superseded, and a trust list counts after its end.
pub const SIGCAST_RECORDED: u32 = 10;
/// Command signer: how many masks are kept ready, up to 65,536. The default is 4,096.
pub const SIGCAST_MASKS: u32 = 11;
/// Command verifier, in place of a clock: microseconds by which a command may be older than the
/// newest one delivered.
pub const SIGCAST_MAX_LAG: u32 = 12;
/// Message verifier: 1 to make a message that it has delivered before a `SIGCAST_DUPLICATE`.
pub const SIGCAST_MARK_REPEATS: u32 = 13;

pub(crate) struct Settings<'a>(&'a [sigcast_setting]);

impl Settings<'_> {
    /// Refuses a name that is not `known`, since to ignore it might be to ignore a demand.
    pub(crate) unsafe fn read(
        first: *const sigcast_setting,
        count: usize,
        known: &[u32],
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        let all = unsafe { array(first, count, "settings") }?;
        if let Some(name) = all.iter().map(|one| one.name).find(|name| !known.contains(name)) {
            return Err(Failure::invalid(format!("setting {name} is not for this object")));
        }
        Ok(Self(all))
    }

    fn get(&self, name: u32) -> Option<u64> {
        self.0.iter().rfind(|setting| setting.name == name).map(|setting| setting.value)
    }

    pub(crate) fn count(&self, name: u32) -> Option<usize> {
        self.get(name).map(|value| value.try_into().unwrap_or(usize::MAX))
    }

    pub(crate) fn limit(&self, name: u32) -> Option<Option<Duration>> {
        self.get(name)
            .map(|value| (value != SIGCAST_NO_LIMIT).then(|| Duration::from_micros(value)))
    }

    pub(crate) fn is_on(&self, name: u32) -> bool {
        self.get(name).is_some_and(|value| value != 0)
    }
}
