//! Verifies many receipts, with one check for each signature and each delegation that they share.
//!
//! Every receipt is still hashed up to its own signed message, as it is alone. Only the verdict on
//! an identical key, message and signature is shared.

use hashbrown::HashMap;
use hashlink::LruCache;

use super::binding::Binding;
use super::{Receipt, Refusal, Request};
use crate::flow::Rejection;
use crate::hash::Digest;
use crate::key::{KeyId, PublicKey};
use crate::scheme::{Check, LANES};
use crate::trust::{Keys, RECEIPTS};

const MAX_DELEGATIONS: usize = 64;

/// Verifies receipts in any number and order, under any of a service's long-term keys.
///
/// A verifier remembers the last 64 delegations that it has checked, so keep it between calls.
#[derive(Debug)]
pub struct Verifier {
    keys: Keys,
    /// Each replica's key, by the long-term key and the hash of the whole delegation.
    replicas: LruCache<(KeyId, Digest), Result<PublicKey, Refusal>>,
}

/// The distinct signatures of one call, numbered as they come.
#[derive(Default)]
struct Signatures<'a> {
    by_signer: HashMap<KeyId, (PublicKey, HashMap<Signed<'a>, usize>)>,
    count: usize,
}

#[derive(PartialEq, Eq, Hash)]
struct Signed<'a> {
    message: Vec<u8>,
    signature: &'a [u8],
}

impl Verifier {
    /// Trusts these long-term keys, and the replicas that they have delegated and that are not revoked.
    /// A key that is limited to some streams needs [`RECEIPTS`] among them.
    pub fn new(keys: impl Into<Keys>) -> Self {
        Self { keys: keys.into(), replicas: LruCache::new(MAX_DELEGATIONS) }
    }

    /// Gives each receipt the verdict of [`Receipt::verify`] for its request, under the key that
    /// it names. A claim that is an error already, such as a line that did not parse, stays one.
    #[must_use]
    pub fn verify(
        &mut self,
        claims: &[Result<(Receipt, Request), Refusal>],
    ) -> Vec<Result<(), Refusal>> {
        let mut signatures = Signatures::default();
        let numbers = self.gather(claims, &mut signatures);
        let is_valid = signatures.check();
        let judge = |(claim, number): (&Result<(Receipt, Request), _>, Result<usize, _>)| {
            let (receipt, request) = claim.as_ref().map_err(|refusal| *refusal)?;
            receipt.judge(is_valid[number?], request)
        };
        claims.iter().zip(numbers).map(judge).collect()
    }

    /// Like [`Self::verify`], for receipts' lines. Returns the receipts that hold.
    #[must_use]
    pub fn verify_lines(&mut self, claims: &[(&[u8], Request)]) -> Vec<Result<Receipt, Refusal>> {
        let parse = |(line, request): &(&[u8], Request)| Ok((Receipt::parse(line)?, *request));
        let claims = Vec::from_iter(claims.iter().map(parse));
        let verdicts = self.verify(&claims);
        claims.into_iter().zip(verdicts).map(|(claim, verdict)| Ok(verdict.and(claim)?.0)).collect()
    }

    /// Adds each claim's signature to `signatures`, and returns its number there.
    fn gather<'a>(
        &mut self,
        claims: &'a [Result<(Receipt, Request), Refusal>],
        signatures: &mut Signatures<'a>,
    ) -> Vec<Result<usize, Refusal>> {
        // Neighbours are mostly of one batch, whose fields decide the signer and the binding.
        let mut latest = None;
        let add = |claim: &'a Result<(Receipt, Request), Refusal>| {
            let (receipt, _) = claim.as_ref().map_err(|refusal| *refusal)?;
            let fields = &receipt.batch.encoded;
            latest.take_if(|(known, _, _)| *known != fields);
            let (_, signer, binding) =
                latest.get_or_insert_with(|| (fields, self.signer(receipt), Binding::new(fields)));
            let signer = signer.as_ref().map_err(|refusal| *refusal)?;
            let message = receipt.signed_message(binding);
            Ok(signatures.add(signer, Signed { message, signature: &receipt.batch.signature }))
        };
        claims.iter().map(add).collect()
    }

    fn signer(&mut self, receipt: &Receipt) -> Result<PublicKey, Refusal> {
        let key = self.keys.get(receipt.key()).ok_or(Refusal::UnknownKey)?;
        self.keys.check(key.id(), RECEIPTS, receipt.time()).map_err(|reason| match reason {
            Rejection::Forbidden => Refusal::Forbidden,
            _ => Refusal::Revoked,
        })?;
        let Some(delegation) = receipt.delegation() else { return receipt.signer(key) };
        if self.keys.revokes(delegation.key_id()) {
            return Err(Refusal::Revoked);
        }
        let name = (key.id(), Request::hash(delegation.as_bytes()));
        if let Some(known) = self.replicas.get(&name) {
            return known.clone();
        }
        let signer = receipt.signer(key);
        self.replicas.insert(name, signer.clone());
        signer
    }
}

impl Receipt {
    /// Reads each line, and has a [`Verifier`] check it against its request.
    pub fn verify_all(key: &PublicKey, claims: &[(&[u8], Request)]) -> Vec<Result<Self, Refusal>> {
        Verifier::new([key.clone()]).verify_lines(claims)
    }
}

impl<'a> Signatures<'a> {
    fn add(&mut self, signer: &PublicKey, signed: Signed<'a>) -> usize {
        let of_signer = self.by_signer.entry(signer.id());
        let (_, numbers) = of_signer.or_insert_with(|| (signer.clone(), HashMap::new()));
        *numbers.entry(signed).or_insert_with(|| {
            self.count += 1;
            self.count - 1
        })
    }

    /// Whether each signature is valid, by its number.
    fn check(&self) -> Vec<bool> {
        let mut is_valid = vec![false; self.count];
        // A forward-secure key signs only flows.
        for (signer, numbers) in self.by_signer.values().filter(|(key, _)| key.schedule().is_none())
        {
            let (mut checks, numbers): (Vec<_>, Vec<usize>) = numbers
                .iter()
                .map(|(signed, &number)| (Check::new(&signed.message, signed.signature), number))
                .unzip();
            checks.chunks_mut(LANES).for_each(|lanes| signer.verify_all(lanes));
            checks.iter().zip(numbers).for_each(|(check, at)| is_valid[at] = check.is_valid);
        }
        is_valid
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Timestamp;
    use crate::key::{Scheme, SecretKey};
    use crate::receipt::{DelegatedKey, Issuer};

    fn replica(long_term: &SecretKey) -> Issuer {
        let validity = Timestamp::from_micros(0)..=Timestamp::from_micros(9);
        Issuer::delegated(
            &DelegatedKey::generate(long_term, "r", Scheme::Ed25519, validity).unwrap(),
        )
    }

    fn batch(issuer: &Issuer, len: usize) -> Vec<Result<(Receipt, Request), Refusal>> {
        let request = Request::receipt([1; 32], [2; 32]);
        let receipts = issuer.sign(&vec![request; len], None, Timestamp::from_micros(5)).unwrap();
        receipts.into_iter().map(|receipt| Ok((receipt, request))).collect()
    }

    #[test]
    fn shuffled_batches_need_one_check_each_and_one_for_each_delegation() {
        let key = SecretKey::generate(Scheme::Ed25519).unwrap();
        let issuers = [Issuer::new(&key), replica(&key), replica(&key)];
        let mut claims = Vec::from_iter((0..9).flat_map(|n| batch(&issuers[n % 3], 64)));
        fastrand::Rng::with_seed(1).shuffle(&mut claims);
        let mut verifier = Verifier::new([key.public_key().clone()]);
        let mut signatures = Signatures::default();
        verifier.gather(&claims, &mut signatures);
        assert_eq!((signatures.check(), verifier.replicas.len()), (vec![true; 9], 2));
    }

    #[test]
    fn the_memory_of_delegations_is_bounded() {
        let key = SecretKey::generate(Scheme::Ed25519).unwrap();
        let claims =
            Vec::from_iter((0..MAX_DELEGATIONS + 5).flat_map(|_| batch(&replica(&key), 1)));
        let mut verifier = Verifier::new([key.public_key().clone()]);
        assert!(verifier.verify(&claims).iter().all(Result::is_ok));
        assert_eq!(verifier.replicas.len(), MAX_DELEGATIONS);
    }
}
