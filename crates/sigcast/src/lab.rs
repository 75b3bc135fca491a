//! What `sigcast bench` and `plan` need beside the API. None of it is part of the library's promise.

use std::sync::Arc;

use crate::Error;
use crate::curve::{G1, G2, Gt};
pub use crate::key::forward::lab::ISum;
use crate::key::{PublicKey, SecretKey};
pub use crate::scheme::effs::ablation::{Extensions, Ffs};
use crate::scheme::{Check, Request, Sign};

/// As long as a block's, and under a label that no verifier accepts.
pub const MESSAGE: [u8; 105] = {
    let mut message = [0; 105];
    message.split_at_mut(15).0.copy_from_slice(b"sigcast/1/bench");
    message
};

/// Signs [`MESSAGE`].
pub fn sign(key: &SecretKey, signature: &mut Vec<u8>) -> Result<(), Error> {
    key.sign(&MESSAGE, signature)
}

/// Checks a signature of [`MESSAGE`].
pub fn verify(key: &PublicKey, signature: &[u8]) -> bool {
    key.verify(&MESSAGE, signature)
}

/// Signs messages in one call, as a signer does its waiting blocks. No message may be signed twice.
pub fn sign_all<M: AsRef<[u8]>>(
    key: &SecretKey,
    messages: &[M],
    signatures: &mut [[u8; 64]],
) -> Result<(), Error> {
    let pairs = messages.iter().zip(signatures);
    let mut requests =
        Vec::from_iter(pairs.map(|(text, place)| Request::new(text.as_ref(), place)));
    key.sign_all(&mut requests);
    requests.into_iter().try_for_each(|request| request.outcome)
}

/// Whether all signatures hold, checked in one call.
pub fn verify_all<M: AsRef<[u8]>>(
    key: &PublicKey,
    messages: &[M],
    signatures: &[[u8; 64]],
) -> bool {
    let pairs = messages.iter().zip(signatures);
    let mut checks = Vec::from_iter(pairs.map(|(text, made)| Check::new(text.as_ref(), made)));
    key.verify_all(&mut checks);
    checks.iter().all(|check| check.is_valid)
}

/// A pairing of two fixed points, as the measure of group signatures.
pub fn pairing() -> impl Fn() -> bool {
    let (left, right) = (G1::hash("sigcast/1/bench", &[]), G2::generator());
    move || Gt::pairing(std::hint::black_box(left), right) == Gt::default()
}

/// A key whose signatures are as long as `key`'s, and all zeros: to size a flow without the cost of signing it.
pub fn blank(key: &SecretKey) -> SecretKey {
    struct Zeros;
    impl Sign for Zeros {
        fn sign(&self, _: &[u8], signature: &mut [u8]) -> Result<(), Error> {
            signature.fill(0);
            Ok(())
        }
    }
    key.with_signer(Arc::new(Zeros))
}
