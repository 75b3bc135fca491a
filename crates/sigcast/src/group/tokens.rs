//! Tokens: all of a signature that comes before its message. Two signatures from one token give away
//! the member's key, so a token is never stored or cloned, and leaves the pool by being wiped from it.

use std::sync::Arc;

use zeroize::Zeroizing;

use super::damaged;
use super::epoch::EpochKey;
use super::member::{Member, Secrets};
use super::signature::{self, COMPACT_LEN, POINTS_LEN};
use crate::bignum::{KEY_STACK, wiping_stack};
use crate::curve::{G1, G1Comb, G2, Gt, GtComb, Scalar};
use crate::fork::{Label, Pool, Recipe};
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

/// Makes one member's tokens, and signs with them.
pub(super) struct Tokens {
    key: Arc<EpochKey>,
    secrets: Box<Secrets>,
    /// u, v and h.
    bases: [G1Comb; 3],
    /// e(A, g2), e(h, g2), e(h, w) and e(h1, g2).
    pairings: [GtComb; 4],
}

impl Tokens {
    /// An empty pool for the member.
    pub(super) fn pool(member: &Member, capacity: usize) -> Result<Pool<Self>, Error> {
        member.ensure_joined()?;
        let key = member.group().key(member.group().epoch()).ok_or_else(|| damaged("a key"))?;
        let tokens = wiping_stack::<KEY_STACK, _>(|| {
            let (charter, g2, secrets) = (&key.charter, G2::generator(), member.secrets.clone());
            let pairs = [(secrets.a, g2), (charter.h, g2), (charter.h, key.w), (key.h1, g2)];
            let pairings = pairs.map(|(left, right)| GtComb::new(Gt::pairing(left, right)));
            let bases = [charter.u, charter.v, charter.h].map(G1Comb::new);
            Arc::new(Self { key, secrets, bases, pairings })
        });
        Ok(Pool::new(tokens, capacity))
    }

    /// Uses the token up.
    pub(super) fn sign(&self, token: Token, message: &Digest) -> Result<Vec<u8>, Error> {
        let (points, rest) = token.0.split_at(POINTS_LEN);
        let (commitment, rest) = rest.split_at(size_of::<Digest>());
        let (scalars, commitments) = rest.split_at(SCALARS_LEN);
        let c = signature::challenge(&self.key, message, commitment);
        let mut signature = Vec::with_capacity(COMPACT_LEN + commitments.len());
        signature.extend(points.iter().chain(&c.encode()));
        wiping_stack::<STACK, _>(|| {
            let scalar =
                |at: usize| Scalar::decode(&scalars.as_chunks().0[at]).ok_or(Error::Signing);
            let (alpha, beta, &Secrets { x, y, .. }) = (scalar(0)?, scalar(1)?, &*self.secrets);
            for (at, secret) in (2..).zip([alpha, beta, x, x * alpha, x * beta, y]) {
                signature.extend((scalar(at)? + c * secret).encode());
            }
            Ok::<_, Error>(())
        })?;
        signature.extend(commitments);
        Ok(signature)
    }

    fn token_len(&self) -> usize {
        FIXED_LEN + self.key.charter.suite.signature_len() - COMPACT_LEN
    }

    fn token(&self) -> Result<Token, Error> {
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

impl Recipe for Tokens {
    fn words(&self) -> usize {
        self.token_len() / 8
    }

    fn window_micros(&self) -> Option<u64> {
        None
    }

    /// The first word is never zero, since a compressed point starts with a flag.
    fn make(&self, _: Label, words: &mut [u64]) -> Result<(), Error> {
        for (word, bytes) in words.iter_mut().zip(self.token()?.0.as_chunks().0) {
            *word = u64::from_ne_bytes(*bytes);
        }
        Ok(())
    }
}

impl Token {
    /// The next token, and whether the pool had it ready.
    pub(super) fn take(pool: &mut Pool<Tokens>, now: Timestamp) -> Result<(Self, bool), Error> {
        let ready = pool.take(now, now, |words| {
            let mut bytes = Zeroizing::new(Vec::with_capacity(size_of_val(words)));
            bytes.extend(words.iter().flat_map(|word| word.to_ne_bytes()));
            Some(Self(bytes))
        });
        ready.map_or_else(|_| Ok((pool.recipe.token()?, false)), |token| Ok((token, true)))
    }

    pub(super) fn t1(&self) -> [u8; 48] {
        self.0.as_chunks().0[0]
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

        let mut pool = Tokens::pool(&member, 2).unwrap();
        let tokens = pool.refiller();
        for (time, is_ready) in [(96, false), (98, true), (102, true), (106, false)] {
            tokens.tick(second(100));
            while tokens.refill(second(100)).unwrap() {}
            assert_eq!(Token::take(&mut pool, second(time)).unwrap().1, is_ready);
            assert_eq!(tokens.tick(second(time)), !is_ready);
        }
    }
}
