//! A trustee's Shamir shares of the opener's two secrets.

use zeroize::Zeroizing;

use super::charter::ORIGIN;
use super::exhibit::{Exhibit, Share};
use super::{FileKind, GroupError, damaged, debug_as};
use crate::Error;
use crate::bignum::{KEY_STACK, wiping_stack};
use crate::curve::Scalar;
use crate::key::{KeyId, SecretText};

const TRUSTEE: FileKind =
    FileKind { label: "SIGCAST GROUP TRUSTEE KEY", content: "a group trustee's key" };

/// A secret key that helps to open a group's packets, in all epochs.
pub struct Trustee {
    /// The id of the trustee's group.
    pub group: KeyId,
    /// The trustee's number, counted from 1.
    pub number: u8,
    secrets: Box<Zeroizing<[Scalar; 2]>>,
}

impl Trustee {
    /// Reads what [`Self::to_pem`] wrote.
    pub fn parse(file: &[u8]) -> Result<Self, Error> {
        TRUSTEE.read_secret(file, |input| {
            let (group, [number]) = (KeyId::from_bytes(input.take()?), input.take()?);
            let secrets = [Scalar::decode(&input.take()?)?, Scalar::decode(&input.take()?)?];
            Some(Self::new(group, number, &secrets))
        })
    }

    /// The content of `trustee-N.key`.
    pub fn to_pem(&self) -> Result<SecretText, Error> {
        wiping_stack::<KEY_STACK, _>(|| {
            let secrets = self.secrets.map(|secret| secret.encode());
            TRUSTEE.write_secret(&[self.group.as_bytes(), &[self.number], secrets.as_flattened()])
        })
    }

    /// This trustee's part in opening one packet, with a proof that holds for this `case` alone.
    ///
    /// Anonymity is not proved against someone who can have packets opened at will, so authorise and log each use.
    pub fn share(&self, exhibit: &Exhibit, case: &str) -> Result<Share, Error> {
        let theirs = exhibit.group().id();
        if theirs != self.group {
            return Err(GroupError::OtherTrustee(self.number, self.group, theirs).into());
        }
        let share = wiping_stack::<KEY_STACK, _>(|| {
            let (secrets, blinders) = (**self.secrets, Scalar::random()?);
            let part = exhibit.mix(secrets).encode();
            let commitments = [*ORIGIN * blinders[0], *ORIGIN * blinders[1], exhibit.mix(blinders)];
            let c = exhibit.challenge(case, self.number, &part, commitments);
            let proof = [c, blinders[0] + c * secrets[0], blinders[1] + c * secrets[1]];
            let proof = proof.map(|scalar| scalar.encode());
            Ok::<_, Error>(Share { trustee: self.number, part, proof })
        })?;
        let is_damaged = || damaged(&format!("the key of trustee {}", self.number));
        exhibit.accepts(case, &share).then_some(share).ok_or_else(is_damaged)
    }

    pub(super) fn new(group: KeyId, number: u8, secrets: &[Scalar; 2]) -> Self {
        Self { group, number, secrets: Box::new((*secrets).into()) }
    }
}

/// For each trustee, the values at its number of two polynomials that start at `secrets`.
pub(super) fn deal(
    secrets: [Scalar; 2],
    threshold: u8,
    trustees: u8,
) -> Result<Zeroizing<Vec<[Scalar; 2]>>, Error> {
    let mut shares = Zeroizing::new(vec![[Scalar::default(); 2]; trustees.into()]);
    for degree in (0..threshold).rev() {
        let coefficients = if degree == 0 { secrets } else { Scalar::random()? };
        for (number, pair) in (1..=trustees).zip(&mut *shares) {
            *pair = [0, 1].map(|at| pair[at] * number.into() + coefficients[at]);
        }
    }
    Ok(shares)
}

debug_as!(Trustee, |this| "Trustee({} of {})", this.number, this.group);
