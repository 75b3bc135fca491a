//! What `sigcast bench` and `plan` need beside the API. None of it is part of the library's promise.

use std::sync::Arc;

use crate::Error;
use crate::curve::{G1, G2, Gt};
pub use crate::key::forward::lab::ISum;
use crate::key::{PublicKey, SecretKey};
use crate::scheme::Sign;
pub use crate::scheme::effs::ablation::{Extensions, Ffs};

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
