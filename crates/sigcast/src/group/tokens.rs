//! Tokens: all of a signature that comes before its message. Two signatures from one token give away
//! the member's key, so a token is never stored or cloned, and leaves the pool by being wiped from it.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use zeroize::Zeroizing;

use super::damaged;
use super::epoch::EpochKey;
use super::member::{Member, Secrets};
use super::signature::{self, COMPACT_LEN, POINTS_LEN};
use crate::bignum::{KEY_STACK, wiping_stack};
use crate::curve::{G1, G1Comb, G2, Gt, GtComb, Scalar};
use crate::fork::{Ring, Watch};
use crate::hash::Digest;
use crate::{Error, Timestamp};

pub(super) const MAX_TOKENS: usize = 1 << 18;
/// α, β and the six blinders.
const SCALARS_LEN: usize = 8 * 32;
const FIXED_LEN: usize = POINTS_LEN + size_of::<Digest>() + SCALARS_LEN;
/// How deep the stack grows while a token is used, with room to spare.
const STACK: usize = 16 << 10;

/// T1 to T3, the commitment's digest, the scalars, and in the incremental suite R1 to R5.
pub(super) struct Token(Zeroizing<Vec<u8>>);

/// Makes a [`Signer`](super::Signer)'s tokens, on any thread. Clones fill the same pool.
///
/// The pool is emptied when the machine may have been restored from a snapshot, or cloned: when the
/// kernel [reports](Self::watched_device) that, or when the time that callers bring jumps by more than
/// three seconds. A jump ahead can be told from a pause only while a thread [ticks](Self::tick), or
/// keeps calling [`refill_at`](Self::refill_at) at least once a second.
#[derive(Clone)]
pub struct Refiller {
    maker: Arc<Maker>,
    pool: Arc<Mutex<Pool>>,
    capacity: usize,
    process: u32,
}

struct Pool {
    tokens: Ring,
    watch: Watch,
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
        self.make_one(None)
    }

    /// As [`refill`](Self::refill), and tells the pool the time, by the clock that the signer is given.
    pub fn refill_at(&self, now: Timestamp) -> Result<bool, Error> {
        self.make_one(Some(now))
    }

    /// Tells the pool the time, and promises to do so again within a second. Returns whether the pool
    /// has been emptied since the last tick.
    pub fn tick(&self, now: Timestamp) -> bool {
        self.pool().is_some_and(|mut pool| {
            pool.drop_if_copied(Some(now));
            pool.watch.note_tick()
        })
    }

    /// Where the kernel reports a restored virtual machine: `/dev/vmclock0` or `/dev/kmsg`. It is `None`
    /// if this process may read neither.
    pub fn watched_device(&self) -> Option<&'static str> {
        self.pool()?.watch.device()
    }

    /// How many tokens are in the pool.
    pub fn ready(&self) -> usize {
        self.pool().map_or(0, |pool| pool.tokens.len())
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
    pub(super) fn take(&mut self, now: Timestamp) -> Result<(Token, bool), Error> {
        self.disown_inherited();
        let ready = self.pool().and_then(|mut pool| {
            pool.drop_if_copied(Some(now));
            pool.tokens.pop(|slot| {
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
            Ok::<_, Error>(())
        })?;
        signature.extend(commitments);
        Ok(signature)
    }

    fn make_one(&self, now: Option<Timestamp>) -> Result<bool, Error> {
        let Some(alarms) = self.pool().and_then(|mut pool| pool.alarms_if_wanting(now)) else {
            return Ok(false);
        };
        let token = self.maker.make()?;
        if let Some(mut pool) = self.pool().filter(|pool| pool.watch.alarms() == alarms) {
            pool.tokens.push(|slot| {
                slot.iter_mut()
                    .zip(token.0.as_chunks().0)
                    .for_each(|(word, bytes)| *word = u64::from_ne_bytes(*bytes));
            });
        }
        Ok(true)
    }

    fn empty(maker: Arc<Maker>, capacity: usize) -> Self {
        let tokens = Ring::new(capacity, maker.token_len() / 8);
        let pool = Arc::new(Mutex::new(Pool { tokens, watch: Watch::new(capacity) }));
        Self { maker, pool, capacity, process: std::process::id() }
    }

    /// `None` in the child of a fork, where a thread that is gone may hold the lock.
    fn pool(&self) -> Option<MutexGuard<'_, Pool>> {
        (self.process == std::process::id())
            .then(|| self.pool.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Pool {
    fn drop_if_copied(&mut self, now: Option<Timestamp>) {
        if self.watch.raises_alarm(now) {
            self.tokens.clear();
        }
    }

    /// The watch's count of alarms, or `None` if the pool is full.
    fn alarms_if_wanting(&mut self, now: Option<Timestamp>) -> Option<u64> {
        self.drop_if_copied(now);
        if self.tokens.is_full() && now.is_some() {
            self.watch.note_poll();
        }
        (!self.tokens.is_full()).then(|| self.watch.alarms())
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::group::{Issuer, Suite};

    #[test]
    fn a_token_from_before_a_jump_of_the_clock_is_not_used() {
        let second = |count: u64| Timestamp::from_micros(count * 1_000_000);
        let (issuer, update, _) = Issuer::create(1, 1, Suite::Compact, second(1)).unwrap();
        let (mut member, request) = Member::apply(update.group(), "m", None).unwrap();
        let reply = issuer.admit(update.group(), &request).unwrap().reply(update.group());
        member.finish(reply.as_bytes()).unwrap();

        let mut tokens = Refiller::new(&member, 2).unwrap();
        for (time, is_ready) in [(96, false), (98, true), (102, true), (106, false)] {
            tokens.tick(second(100));
            while tokens.refill().unwrap() {}
            assert_eq!(tokens.take(second(time)).unwrap().1, is_ready);
            assert_eq!(tokens.tick(second(time)), !is_ready);
        }
    }
}
