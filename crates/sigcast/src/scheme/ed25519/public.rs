//! Verifies. Every input is public, so the timing may depend on any of them.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{LazyLock, OnceLock};
use std::time::Instant;

use arrayvec::ArrayVec;
use curve25519_dalek::EdwardsPoint;
use curve25519_dalek::constants::{ED25519_BASEPOINT_COMPRESSED, EIGHT_TORSION};
use curve25519_dalek::edwards::CompressedEdwardsY;
use sigcast_core::hash::sha512::{self, Digest};
use sigcast_core::lanes::{Job, Multiplier, OneLane};

use super::point::{Encoding, Point};
use super::scalar::Scalar;
use super::table::PublicTable;
use super::{GROUPS, load, vectors_for, words};
use crate::Error;
use crate::key::KeyError;
use crate::scheme::{Check, Cost, LANES, Verify};

/// A key gets a table after this many checks, which cost more than building it. One of them must
/// have passed, so forgeries alone never make a verifier build one.
const CHECKS_BEFORE_TABLE: u32 = 64;
/// Bounds the memory of a verifier that trusts many keys. The first keys to get a table keep it.
const MAX_TABLES: u32 = 16;
/// The cost of a check is measured once, on so many signatures.
const SAMPLE: usize = 32;
/// The nanoseconds for hashing a full-sized packet up to its root, which each check needs too.
const HASHING: i64 = 1_000;
/// The group's order, with its most significant word first.
const ORDER: [u64; 4] = [1 << 60, 0, 0x14def9dea2f79cd6, 0x5812631a5cf5d3ed];

static BASE: LazyLock<PublicTable> =
    LazyLock::new(|| PublicTable::new(&ED25519_BASEPOINT_COMPRESSED.0));
static SMALL_ORDER: LazyLock<[Encoding; 8]> =
    LazyLock::new(|| EIGHT_TORSION.map(|point| point.compress().0));
static TABLES: AtomicU32 = AtomicU32::new(0);

pub(crate) struct Public {
    encoded: CompressedEdwardsY,
    negated: EdwardsPoint,
    checks: AtomicU32,
    has_passed: AtomicBool,
    /// Multiples of `negated`.
    table: OnceLock<PublicTable>,
}

/// Works out S·B − k·A for each signature and challenge. A valid signature carries that as R.
pub(super) struct Commitments<'a> {
    table: &'a PublicTable,
    /// Each S must be below the group's order.
    signatures: &'a [[u8; 64]],
    challenges: &'a [Digest],
    encodings: &'a mut [Encoding],
}

impl Public {
    pub(crate) fn decode(encoded: &[u8]) -> Result<Self, Error> {
        let refuse = |why| KeyError::invalid("Ed25519 public key", why);
        let encoded =
            CompressedEdwardsY::from_slice(encoded).map_err(|_| refuse("is not 32 bytes long"))?;
        let point = encoded.decompress_rfc8032().ok_or_else(|| refuse("is not a curve point"))?;
        if point.is_small_order() {
            return Err(refuse("has small order, so anyone could sign for it"));
        }
        let (checks, has_passed, table) = Default::default();
        Ok(Self { encoded, negated: -point, checks, has_passed, table })
    }

    /// Judges up to [`LANES`] checks. If the key has a table, `run` chooses the lane type.
    pub(super) fn judge(&self, checks: &mut [Check<'_>], run: impl FnOnce(Commitments<'_>)) {
        checks.iter_mut().for_each(|check| check.is_valid = false);
        let mut signatures = ArrayVec::<[u8; 64], LANES>::new();
        let (mut messages, mut verdicts) =
            (ArrayVec::<_, LANES>::new(), ArrayVec::<_, LANES>::new());
        for Check { message, signature, is_valid, .. } in checks {
            if let Some(whole) = <[u8; 64]>::try_from(*signature).ok().filter(is_strict) {
                signatures.push(whole);
                messages.push([&signature[..32], self.encoded.as_bytes(), message]);
                verdicts.push(is_valid);
            }
        }
        let challenges = &mut [[0; 64]; LANES][..signatures.len()];
        sha512::digest_all(&messages, challenges);
        let encodings = &mut [[0; 32]; LANES][..signatures.len()];
        match self.table.get() {
            Some(table) => {
                run(Commitments { table, signatures: &signatures, challenges, encodings })
            }
            None => {
                for ((encoding, signature), k) in
                    encodings.iter_mut().zip(&signatures).zip(challenges)
                {
                    *encoding = self.commitment_without_table(signature, k);
                }
            }
        }
        // Comparing encodings also refuses an R that is not canonical.
        for ((is_valid, signature), encoding) in verdicts.iter_mut().zip(&signatures).zip(encodings)
        {
            **is_valid = signature[..32] == *encoding;
        }
    }

    pub(super) fn build_table(&self) {
        self.table.get_or_init(|| {
            TABLES.fetch_add(1, Ordering::Relaxed);
            PublicTable::new(&self.negated.compress().0)
        });
    }

    fn commitment_without_table(&self, signature: &[u8; 64], challenge: &Digest) -> Encoding {
        let s = curve25519_dalek::Scalar::from_bytes_mod_order(signature.as_chunks().0[1]);
        let k = curve25519_dalek::Scalar::from_bytes_mod_order_wide(challenge);
        EdwardsPoint::vartime_double_scalar_mul_basepoint(&k, &self.negated, &s).compress().0
    }

    /// Counts checks that were made without a table, and builds the table once it is earned.
    fn earn_table(&self, checks: &[Check<'_>]) {
        let passed = checks.iter().any(|check| check.is_valid);
        let has_passed = self.has_passed.fetch_or(passed, Ordering::Relaxed) || passed;
        let count = self.checks.fetch_add(checks.len() as u32, Ordering::Relaxed);
        if has_passed
            && count.saturating_add(checks.len() as u32) >= CHECKS_BEFORE_TABLE
            && TABLES.load(Ordering::Relaxed) < MAX_TABLES
        {
            self.build_table();
        }
    }

    /// Processors differ tenfold here, so a fixed figure would let a flood take all of a slow core.
    fn measure_cost(&self) -> Cost {
        let junk: [[u8; 64]; SAMPLE] = std::array::from_fn(|at| {
            let mut signature = sha512::digest([&[at as u8], &[], &[]]);
            // An S below the order is not refused at sight.
            signature[63] = 0;
            signature
        });
        let nanos_each = |count: usize| {
            let mut checks = junk.each_ref().map(|signature| Check::new(signature, signature));
            let round = |_| {
                let started = Instant::now();
                self.verify_all(&mut checks[..count], 0..1);
                started.elapsed().as_nanos() as i64 / count as i64
            };
            // The quickest round is the one that nothing interrupted. A clock may also be too coarse.
            let quickest = (0..3).map(round).min().filter(|&nanos| nanos > 0);
            quickest.map_or(Cost::SLOW.alone, |nanos| (nanos + HASHING).min(Cost::SLOW.alone))
        };
        Cost { together: nanos_each(SAMPLE), alone: nanos_each(1) }
    }

    #[cfg(test)]
    pub(super) fn has_table(&self) -> bool {
        self.table.get().is_some()
    }
}

/// Whether S is below the order, and R is not of small order. Tables would accept either.
fn is_strict(signature: &[u8; 64]) -> bool {
    let (r, s) = signature.split_at(32);
    words::<4>(s).into_iter().rev().lt(ORDER) && !SMALL_ORDER.iter().any(|weak| weak == r)
}

impl Job for Commitments<'_> {
    type Output = ();

    #[inline(always)]
    fn run<L: Multiplier>(self) {
        let (base, most) = (&*BASE, GROUPS * L::COUNT);
        let inputs = self.signatures.chunks(most).zip(self.challenges.chunks(most));
        for ((signatures, challenges), encodings) in inputs.zip(self.encodings.chunks_mut(most)) {
            let mut points = ArrayVec::<Point<L>, GROUPS>::new();
            for (signatures, challenges) in
                signatures.chunks(L::COUNT).zip(challenges.chunks(L::COUNT))
            {
                let s = Scalar::from_words(&load::<L>(signatures)[4..]);
                let mut sum = Point::identity();
                for (table, scalar) in [(base, s), (self.table, Scalar::reduce(&load(challenges)))]
                {
                    table.add_product_vartime(scalar, &mut sum);
                }
                points.push(sum);
            }
            Point::encode_all(&mut points, encodings);
        }
    }
}

impl Drop for Public {
    fn drop(&mut self) {
        TABLES.fetch_sub(self.table.get().is_some().into(), Ordering::Relaxed);
    }
}

impl Verify for Public {
    fn verify(&self, message: &[u8], signature: &[u8]) -> bool {
        let mut checks = [Check::new(message, signature)];
        self.verify_all(&mut checks, 0..1);
        checks[0].is_valid
    }

    fn verify_all(&self, checks: &mut [Check<'_>], _: Range<usize>) {
        for checks in checks.chunks_mut(LANES) {
            self.judge(checks, |job| match vectors_for(job.signatures.len()) {
                Some(vectors) => vectors.run(job),
                None => job.run::<OneLane>(),
            });
            if self.table.get().is_none() {
                self.earn_table(checks);
            }
        }
    }

    fn cost(&self) -> Cost {
        static WITH_TABLE: OnceLock<Cost> = OnceLock::new();
        self.table.get().map_or(Cost::SLOW, |_| *WITH_TABLE.get_or_init(|| self.measure_cost()))
    }

    fn signature_len(&self) -> usize {
        64
    }

    fn encode(&self) -> &[u8] {
        self.encoded.as_bytes()
    }

    fn strength(&self, _: usize) -> u32 {
        128
    }
}
