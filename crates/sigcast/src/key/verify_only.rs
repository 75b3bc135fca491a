//! Takes the place of `making` where aws-lc does not build. No secret key exists there, so nothing is
//! ever signed on arithmetic that was not chosen to keep secrets.

use super::{KeyError, KeySpec, Scheme};
use crate::Error;
use crate::scheme::Pair;

fn refuse<T>() -> Result<T, Error> {
    Err(KeyError::unsuitable("this build of sigcast only verifies"))
}

impl Scheme {
    pub(super) fn decode_secret(self, _: &[u8]) -> Result<Pair, Error> {
        refuse()
    }
}

impl KeySpec {
    pub(super) fn generate(self) -> Result<Pair, Error> {
        refuse()
    }

    pub(super) fn derive(self, _: &[u8; 32]) -> Result<Pair, Error> {
        refuse()
    }

    pub(super) fn derive_public(self, _: &[[u8; 32]]) -> Result<Vec<Vec<u8>>, Error> {
        refuse()
    }
}
