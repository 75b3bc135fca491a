//! How much of each signature a verifier checks, and what that is worth.

use anyhow::{Result, ensure};
use sigcast::flow::{Trust, VerifierOptions};
use sigcast::key::{PublicKey, Scheme};
use sigcast_io::console;

/// Below this a level must be asked for by its strength too.
const FULL: u32 = 128;

#[derive(Clone, Copy, Debug, Default)]
pub struct Strength {
    pub level: Option<usize>,
    /// In bits. Without it, a key may be checked in part only where that costs nothing below `FULL`.
    pub least: Option<u32>,
}

impl Strength {
    pub(crate) fn check(self, keys: &[Trust]) -> Result<()> {
        for key in keys.iter().map(Trust::key) {
            let (bits, least) = (self.of(key), self.least.unwrap_or(FULL.min(key.strength())));
            ensure!(
                bits >= least,
                "{}, not {least}; if a forgery at that cost is acceptable, say so with --min-strength {bits}",
                self.describe(key)
            );
        }
        Ok(())
    }

    pub(crate) fn apply(self, options: VerifierOptions) -> VerifierOptions {
        options.level(self.level.unwrap_or(usize::MAX), self.least.unwrap_or(0))
    }

    /// That of the weakest key.
    pub(crate) fn bits(self, keys: &[Trust]) -> u32 {
        keys.iter().map(|trust| self.of(trust.key())).min().unwrap_or(0)
    }

    /// The level, unless it is all that these keys have.
    pub(crate) fn partial_level<'a>(
        self,
        mut keys: impl Iterator<Item = &'a PublicKey>,
    ) -> Option<usize> {
        self.level.filter(|&level| keys.any(|key| level < key.levels()))
    }

    pub fn announce(self, keys: &[Trust]) {
        let keys = keys.iter().map(Trust::key);
        for key in keys.filter(|key| self.level.is_some() || key.scheme() == Scheme::Effs) {
            match self.of(key) {
                bits if self.partial_level(std::iter::once(key)).is_some() => {
                    console::warning(format!(
                        "{}: 2^{bits} hashes forge a packet, and what is delivered is no evidence",
                        self.describe(key)
                    ))
                }
                _ => console::info(self.describe(key)),
            }
        }
    }

    fn of(self, key: &PublicKey) -> u32 {
        key.strength_at(self.level.unwrap_or(usize::MAX))
    }

    fn describe(self, key: &PublicKey) -> String {
        let (levels, bits) = (key.levels(), self.of(key));
        let level = self.level.map_or(levels, |level| level.min(levels));
        format!(
            "level {level} of {levels} of {} key {} has a strength of {bits} bits",
            key.description(),
            key.id()
        )
    }
}
