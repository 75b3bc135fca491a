//! Tokens: all of a signature that comes before its message. Two signatures from one token give away
//! the member's key, so a token is never stored or cloned, and leaves the pool by being wiped from it.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use zeroize::Zeroizing;

use super::damaged;
use super::epoch::EpochKey;
use super::member::{Member, Secrets};
use super::signature::{self, COMPACT_LEN, POINTS_LEN};
use crate::Error;
use crate::bignum::{KEY_STACK, wiping_stack};
use crate::curve::{G1, G1Comb, G2, Gt, GtComb, Scalar};
use crate::fork::Ring;
use crate::hash::Digest;

pub(super) const MAX_TOKENS: usize = 1 << 18;
/// α, β and the six blinders.
const SCALARS_LEN: usize = 8 * 32;
const FIXED_LEN: usize = POINTS_LEN + size_of::<Digest>() + SCALARS_LEN;
/// How deep the stack grows while a token is used, with room to spare.
const STACK: usize = 16 << 10;

/// T1 to T3, the commitment's digest, the scalars, and in the incremental suite R1 to R5.
pub(super) struct Token(Zeroizing<Vec<u8>>);

/// Makes a [`Signer`](super::Signer)'s tokens, on any thread. Clones fill the same pool.
#[derive(Clone)]
pub struct Refiller {
    maker: Arc<Maker>,
    pool: Arc<Mutex<Ring>>,
    capacity: usize,
    process: u32,
}

struct Maker {
    key: Arc<EpochKey>,
    secrets: Box<Secrets>,
    /// u, v and h.
    bases: [G1Comb; 3],
    /// e(A, g2), e(h, g2), e(h, w) and e(h1, g2).
    pairings: [GtComb; 4],
}

impl Refiller {
    /// Makes one token, in about a millisecond, or returns `false` if the pool is full.
    ///
    /// After a fork it does nothing in the child, where the signer gives a new one.
    pub fn refill(&self) -> Result<bool, Error> {
        if self.pool().is_none_or(|pool| pool.is_full()) {
            return Ok(false);
        }
        let token = self.maker.make()?;
        if let Some(mut pool) = self.pool() {
            pool.push(|slot| {
                slot.iter_mut()
                    .zip(token.0.as_chunks().0)
                    .for_each(|(word, bytes)| *word = u64::from_ne_bytes(*bytes));
            });
        }
        Ok(true)
    }

    /// How many tokens are in the pool.
    pub fn ready(&self) -> usize {
        self.pool().map_or(0, |pool| pool.len())
    }

    pub(super) fn new(member: &Member, capacity: usize) -> Result<Self, Error> {
        member.ensure_joined()?;
        let key = member.group().key(member.group().epoch()).ok_or_else(|| damaged("a key"))?;
        let maker = wiping_stack::<KEY_STACK, _>(|| {
            let (charter, g2, secrets) = (&key.charter, G2::generator(), member.secrets.clone());
            let pairs = [(secrets.a, g2), (charter.h, g2), (charter.h, key.w), (key.h1, g2)];
            let pairings = pairs.map(|(left, right)| GtComb::new(Gt::pairing(left, right)));
            Arc::new(Maker {
                bases: [charter.u, charter.v, charter.h].map(G1Comb::new),
                pairings,
                key,
                secrets,
            })
        });
        Ok(Self::empty(maker, capacity))
    }

    /// In the child of a fork, starts again with an empty pool.
    pub(super) fn disown_inherited(&mut self) {
        if self.process != std::process::id() {
            *self = Self::empty(self.maker.clone(), self.capacity);
        }
    }

    /// A token, and whether it was ready.
    pub(super) fn take(&mut self) -> Result<(Token, bool), Error> {
        self.disown_inherited();
        let ready = self.pool().and_then(|mut pool| {
            pool.pop(|slot| {
                let mut bytes = Zeroizing::new(Vec::with_capacity(size_of_val(slot)));
                bytes.extend(slot.iter().flat_map(|word| word.to_ne_bytes()));
                Token(bytes)
            })
        });
        ready.map_or_else(|| Ok((self.maker.make()?, false)), |token| Ok((token, true)))
    }

    /// Uses the token up.
    pub(super) fn sign(&self, token: Token, message: &Digest) -> Result<Vec<u8>, Error> {
        let (points, rest) = token.0.split_at(POINTS_LEN);
        let (commitment, rest) = rest.split_at(size_of::<Digest>());
        let (scalars, commitments) = rest.split_at(SCALARS_LEN);
        let c = signature::challenge(&self.maker.key, message, commitment);
        let mut signature = Vec::with_capacity(COMPACT_LEN + commitments.len());
        signature.extend(points.iter().chain(&c.encode()));
        wiping_stack::<STACK, _>(|| {
            let scalar =
                |at: usize| Scalar::decode(&scalars.as_chunks().0[at]).ok_or(Error::Signing);
            let (alpha, beta, &Secrets { x, y, .. }) =
                (scalar(0)?, scalar(1)?, &*self.maker.secrets);
            for (at, secret) in (2..).zip([alpha, beta, x, x * alpha, x * beta, y]) {
                signature.extend((scalar(at)? + c * secret).encode());
            }
            Ok(())
        })?;
        signature.extend(commitments);
        Ok(signature)
    }

    fn empty(maker: Arc<Maker>, capacity: usize) -> Self {
        let pool = Arc::new(Mutex::new(Ring::new(capacity, maker.token_len() / 8)));
        Self { maker, pool, capacity, process: std::process::id() }
    }

    /// `None` in the child of a fork, where a thread that is gone may hold the lock.
    fn pool(&self) -> Option<MutexGuard<'_, Ring>> {
        (self.process == std::process::id())
            .then(|| self.pool.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Token {
    pub(super) fn t1(&self) -> [u8; 48] {
        self.0.as_chunks().0[0]
    }
}

impl Maker {
    fn token_len(&self) -> usize {
        FIXED_LEN + self.key.charter.suite.signature_len() - COMPACT_LEN
    }

    /// Its scalars come straight from the operating system, so no copy of the key or of the process repeats them.
    fn make(&self) -> Result<Token, Error> {
        wiping_stack::<KEY_STACK, _>(|| {
            let scalars = Scalar::random()?;
            let [alpha, beta, r_alpha, r_beta, r_x, r_delta1, r_delta2, r_y] = scalars;
            let [u, v, h] = &self.bases;
            let points = [u.times(alpha), v.times(beta), self.secrets.a + h.times(alpha + beta)]
                .map(|point| point.encode());

            let in_g1 = [
                u.times(r_alpha),
                v.times(r_beta),
                u.times(r_x * alpha - r_delta1),
                v.times(r_x * beta - r_delta2),
            ];
            let exponents =
                [r_x, r_x * (alpha + beta) - r_delta1 - r_delta2, -(r_alpha + r_beta), -r_y];
            let powers =
                self.pairings.iter().zip(exponents).map(|(base, exponent)| base.power(exponent));
            let r3 = powers.fold(Gt::default(), |product, power| product * power);
            let commitments = Vec::from_iter(in_g1.iter().flat_map(G1::encode).chain(r3.encode()));

            let mut token = Zeroizing::new(Vec::with_capacity(self.token_len()));
            token.extend(points.as_flattened());
            token.extend(signature::commitment(points.as_flattened(), &commitments));
            token.extend(scalars.iter().flat_map(Scalar::encode));
            token.extend(&commitments[..self.token_len() - FIXED_LEN]);
            Ok(Token(token))
        })
    }
}

impl fmt::Debug for Refiller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Refiller({})", self.maker.key.charter.id)
    }
}
