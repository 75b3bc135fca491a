//! Flows hand a scheme all signatures that wait, and not one at a time.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::{Scheme, SecretKey};
use crate::flow::*;
use crate::scheme::{Check, Request, Sign, Verify};
use crate::{Error, Timestamp};

/// A key that notes the size of each batch, and refuses single signatures.
struct Counting(SecretKey, Mutex<Vec<usize>>);

impl Sign for Counting {
    fn sign(&self, _: &[u8], _: &mut [u8]) -> Result<(), Error> {
        Err(Error::Signing)
    }

    fn sign_all(&self, requests: &mut [Request<'_>]) {
        self.1.lock().unwrap().push(requests.len());
        self.0.sign_all(requests);
    }
}

impl Verify for Counting {
    fn verify(&self, _: &[u8], _: &[u8]) -> bool {
        false
    }

    fn verify_all(&self, checks: &mut [Check<'_>], _: Range<usize>) {
        self.1.lock().unwrap().push(checks.len());
        self.0.public_key().verify_all(checks);
    }

    fn signature_len(&self) -> usize {
        64
    }

    fn encode(&self) -> &[u8] {
        self.0.public_key().as_bytes()
    }

    fn strength(&self, _: usize) -> u32 {
        128
    }
}

#[test]
fn eighty_waiting_blocks_reach_the_scheme_as_sixty_four_and_sixteen() {
    let counting =
        Arc::new(Counting(SecretKey::generate(Scheme::Ed25519).unwrap(), Mutex::default()));
    let key = SecretKey::new(Scheme::Ed25519, (counting.clone(), counting.clone()));
    let (stream, now, mut wire) = (Stream::unnamed(), Timestamp::from_micros(1 << 50), Vec::new());
    let mut signer = Signer::new(&key, &SignerOptions::new().block(2)).unwrap();
    let mut outbound = Outbound::new(stream, 1472);
    (0..160).for_each(|byte| signer.push(&mut outbound, &[byte], now).unwrap());
    signer.flush(now);
    signer.drain(|packet| wire.push(packet.to_vec())).unwrap();

    let mut verifier = Verifier::new([key.public_key().clone()], &VerifierOptions::new()).unwrap();
    let arrivals = Vec::from_iter(wire.iter().map(|packet| Arrival::new(packet, stream, now)));
    verifier.verify(&arrivals, |_, _| {});
    assert_eq!(verifier.counters().delivered, 160);
    assert_eq!(*counting.1.lock().unwrap(), [64, 16, 64, 16]);
}
