//! Signs. In the lanes, no branch and no address depends on the key or a nonce.

use std::sync::{Arc, LazyLock};

use arrayvec::ArrayVec;
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use curve25519_dalek::constants::ED25519_BASEPOINT_COMPRESSED;
use curve25519_dalek::scalar::clamp_integer;
use sigcast_core::hash::sha512::{self, Digest, Message};
use sigcast_core::lanes::{Job, Multiplier};
use zeroize::Zeroizing;

use super::point::{Encoding, Point};
use super::scalar::Scalar;
use super::table::SecretTable;
use super::{GROUPS, Public, SEED_HEADER, load, store, vectors_for};
use crate::Error;
use crate::bignum::wiping_stack;
use crate::key::KeyError;
use crate::scheme::{LANES, Pair, Request, Sign};

/// How deep the stack grows while the lanes sign, with room to spare.
const STACK: usize = 64 << 10;

static BASE: LazyLock<SecretTable> =
    LazyLock::new(|| SecretTable::new(&ED25519_BASEPOINT_COMPRESSED.0));

struct Secret {
    pair: Ed25519KeyPair,
    encoded: Zeroizing<Vec<u8>>,
}

pub(crate) fn decode(encoded: &[u8]) -> Result<Pair, Error> {
    let pair = encoded
        .strip_prefix(&SEED_HEADER)
        .filter(|seed| seed.len() == 32)
        .and_then(|seed| Ed25519KeyPair::from_seed_unchecked(seed).ok())
        .ok_or_else(|| KeyError::invalid("Ed25519 secret key", "is not a 32-byte seed"))?;
    let public = Public::decode(pair.public_key().as_ref())?;
    Ok((Arc::new(Secret { pair, encoded: Zeroizing::new(encoded.to_vec()) }), Arc::new(public)))
}

/// The public keys of up to [`LANES`] seeds, or `None` where lanes would be no faster.
pub(crate) fn public_keys(seeds: &[[u8; 32]]) -> Option<Vec<Encoding>> {
    let vectors = vectors_for(seeds.len())?;
    Some(wiping_stack::<STACK, _>(|| vectors.run(PublicKeys(seeds))))
}

impl Sign for Secret {
    fn sign(&self, message: &[u8], signature: &mut [u8]) -> Result<(), Error> {
        let made = self.pair.try_sign(message).map_err(|_| Error::Signing)?;
        signature.copy_from_slice(made.as_ref());
        Ok(())
    }

    fn sign_all(&self, requests: &mut [Request<'_>]) {
        let (seed, public) = (&self.encoded[SEED_HEADER.len()..], self.pair.public_key().as_ref());
        for requests in requests.chunks_mut(LANES) {
            match vectors_for(requests.len()) {
                Some(vectors) => {
                    wiping_stack::<STACK, _>(|| vectors.run(Signatures { seed, public, requests }));
                }
                None => requests.iter_mut().for_each(|request| request.sign_with(self)),
            }
        }
    }

    fn encode(&self) -> Option<Zeroizing<Vec<u8>>> {
        Some(self.encoded.clone())
    }
}

/// Up to [`LANES`] signatures, as RFC 8032, section 5.1.6 makes them.
pub(super) struct Signatures<'a, 'b> {
    pub(super) seed: &'a [u8],
    pub(super) public: &'a [u8],
    pub(super) requests: &'a mut [Request<'b>],
}

impl Job for Signatures<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn run<L: Multiplier>(self) {
        let Self { seed, public, requests } = self;
        let expanded = sha512::digest([seed, &[], &[]]);
        let nonces = &mut [[0; 64]; LANES][..requests.len()];
        digest_all(requests.iter().map(|request| [&expanded[32..], request.message, &[]]), nonces);

        let commitments = &mut [[0; 32]; LANES][..requests.len()];
        multiply_base::<L>(nonces, commitments);
        let challenges = &mut [[0; 64]; LANES][..requests.len()];
        let signed = commitments.iter().zip(&*requests);
        digest_all(signed.map(|(r, request)| [r, public, request.message]), challenges);

        let secret = Scalar::from_words(&load::<L>(&[secret_scalar(&expanded)])[..4]);
        let responses = &mut [[0; 32]; LANES][..requests.len()];
        let inputs = challenges.chunks(L::COUNT).zip(nonces.chunks(L::COUNT));
        for ((challenges, nonces), responses) in inputs.zip(responses.chunks_mut(L::COUNT)) {
            let response = Scalar::reduce(&load(challenges)).times_plus(secret, &load(nonces));
            store(response.words(), responses);
        }
        for ((request, r), s) in requests.iter_mut().zip(commitments).zip(responses) {
            request.signature.copy_from_slice([*r, *s].as_flattened());
            request.outcome = Ok(());
        }
    }
}

pub(super) struct PublicKeys<'a>(pub(super) &'a [[u8; 32]]);

impl Job for PublicKeys<'_> {
    type Output = Vec<Encoding>;

    #[inline(always)]
    fn run<L: Multiplier>(self) -> Vec<Encoding> {
        let (secrets, mut keys) =
            (&mut [[0; 64]; LANES][..self.0.len()], vec![[0; 32]; self.0.len()]);
        digest_all(self.0.iter().map(|seed| [seed, &[][..], &[]]), secrets);
        secrets.iter_mut().for_each(|expanded| *expanded = secret_scalar(expanded));
        multiply_base::<L>(secrets, &mut keys);
        keys
    }
}

/// Encodes the base point times each of `numbers`.
#[inline(always)]
pub(super) fn multiply_base<L: Multiplier>(numbers: &[[u8; 64]], encodings: &mut [Encoding]) {
    let (base, most) = (&*BASE, GROUPS * L::COUNT);
    for (numbers, encodings) in numbers.chunks(most).zip(encodings.chunks_mut(most)) {
        let mut points = ArrayVec::<Point<L>, GROUPS>::new();
        for numbers in numbers.chunks(L::COUNT) {
            points.push(base.product(Scalar::reduce(&load(numbers))));
        }
        Point::encode_all(&mut points, encodings);
    }
}

fn digest_all<'a>(messages: impl Iterator<Item = Message<'a>>, digests: &mut [Digest]) {
    sha512::digest_all(&ArrayVec::<_, LANES>::from_iter(messages), digests);
}

/// The scalar in the first half of a seed's hash, as a number of 512 bits.
fn secret_scalar(expanded: &Digest) -> [u8; 64] {
    let mut scalar = [0; 64];
    scalar[..32].copy_from_slice(&clamp_integer(expanded.as_chunks().0[0]));
    scalar
}
