//! A trustee's Shamir shares of the opener's two secrets.

use std::fmt;

use zeroize::Zeroizing;

use super::GroupError;
use super::charter::ORIGIN;
use super::exhibit::{Exhibit, Share};
use super::{VERSION, damaged, from_pem, versioned};
use crate::Error;
use crate::bignum::{KEY_STACK, wiping_stack};
use crate::curve::Scalar;
use crate::key::{KeyId, SecretText};

const TRUSTEE: (&str, &str) = ("SIGCAST GROUP TRUSTEE KEY", "a group trustee's key");

/// A secret key that helps to open a group's packets, in all epochs.
pub struct Trustee {
    group: KeyId,
    number: u8,
    secrets: Box<Zeroizing<[Scalar; 2]>>,
}

impl Trustee {
    /// Reads what [`Self::to_pem`] wrote.
    pub fn parse(file: &[u8]) -> Result<Self, Error> {
        wiping_stack::<KEY_STACK, _>(|| {
            from_pem(file, TRUSTEE, |bytes| {
                versioned(bytes, |input| {
                    let (group, [number]) = (KeyId::from_bytes(input.take()?), input.take()?);
                    Some(Self::new(
                        group,
                        number,
                        &[Scalar::decode(&input.take()?)?, Scalar::decode(&input.take()?)?],
                    ))
                })
            })
        })
    }

    /// The content of `trustee-N.key`.
    pub fn to_pem(&self) -> Result<SecretText, Error> {
        wiping_stack::<KEY_STACK, _>(|| {
            let secrets = self.secrets.map(|secret| secret.encode());
            let bytes =
                [&[VERSION][..], self.group.as_bytes(), &[self.number], secrets.as_flattened()]
                    .concat();
            SecretText::of_section(TRUSTEE.0, &Zeroizing::new(bytes))
        })
    }

    /// From 1.
    pub fn number(&self) -> u8 {
        self.number
    }

    /// The id of its group.
    pub fn group(&self) -> KeyId {
        self.group
    }

    /// This trustee's part in opening one packet, with a proof that holds for this `case` alone.
    ///
    /// Anonymity is not proved against someone who can have packets opened at will, so authorise and log each use.
    pub fn share(&self, exhibit: &Exhibit, case: &str) -> Result<Share, Error> {
        if exhibit.group().id() != self.group {
            return Err(
                GroupError::OtherTrustee(self.number, self.group, exhibit.group().id()).into()
            );
        }
        let share = wiping_stack::<KEY_STACK, _>(|| {
            let (secrets, blinders) = (**self.secrets, Scalar::random()?);
            let part = exhibit.mix(secrets).encode();
            let commitments = [*ORIGIN * blinders[0], *ORIGIN * blinders[1], exhibit.mix(blinders)];
            let c = exhibit.challenge(case, self.number, &part, commitments);
            let proof = [c, blinders[0] + c * secrets[0], blinders[1] + c * secrets[1]];
            Ok::<_, Error>(Share {
                trustee: self.number,
                part,
                proof: proof.map(|scalar| scalar.encode()),
            })
        })?;
        exhibit
            .accepts(case, &share)
            .then_some(share)
            .ok_or_else(|| damaged(&format!("the key of trustee {}", self.number)))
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

impl fmt::Debug for Trustee {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Trustee({} of {})", self.number, self.group)
    }
}
