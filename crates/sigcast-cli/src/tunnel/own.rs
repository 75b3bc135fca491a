//! A tunnel's own signatures. Sent back to it, its packets would verify like any member's.

use std::collections::HashSet;

use sigcast::group::Trailer;

/// The largest pool, and minutes of signing.
const REMEMBERED: usize = 1 << 18;

/// The end of each T1: the latest, and as many before those.
#[derive(Default)]
pub struct Own([HashSet<[u8; 8]>; 2]);

impl Own {
    pub fn insert(&mut self, signed: &[u8]) {
        if self.0[0].len() == REMEMBERED {
            self.0 = [HashSet::new(), std::mem::take(&mut self.0[0])];
        }
        self.0[0].extend(name(signed));
    }

    pub fn contains(&self, signed: &[u8]) -> bool {
        name(signed).is_some_and(|name| self.0.iter().any(|names| names.contains(&name)))
    }
}

fn name(signed: &[u8]) -> Option<[u8; 8]> {
    Trailer::parse(signed).ok()?.signature()[..48].last_chunk().copied()
}
