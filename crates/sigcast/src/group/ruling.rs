//! The proof of an opening, which anyone can check with the group's public key.

use super::exhibit::{Exhibit, Share};
use super::join::{Credential, Request};
use super::public::Group;
use super::{GroupError, VERSION, versioned};
use crate::Error;
use crate::curve::{G1, G2, Gt};

/// That one packet came from the machine that made one [`Request`].
#[derive(Clone, Debug)]
pub struct Ruling {
    /// What the trustees gave their shares for.
    pub case: String,
    /// The IP packet, with its trailer.
    pub packet: Vec<u8>,
    /// The request of the member whom the ruling names.
    pub request: Request,
    credential: Credential,
    /// The trustees' parts in the opening.
    pub shares: Vec<Share>,
}

impl Ruling {
    /// The request and the credential are the registry's, for what [`Exhibit::open`] gave. Nothing is checked.
    pub fn new(
        exhibit: &Exhibit,
        case: &str,
        shares: &[Share],
        request: Request,
        credential: Credential,
    ) -> Self {
        let packet = exhibit.packet.clone();
        Self { case: case.into(), packet, request, credential, shares: shares.into() }
    }

    /// Checks the packet, the shares and the request, and that they belong together. Returns the verified packet.
    ///
    /// That proves the request's [identity key](Request::identity), and not its name, since an issuer
    /// can admit a member of any name. Compare that key with one that is known from elsewhere.
    pub fn judge(&self, group: &Group) -> Result<Exhibit, Error> {
        let exhibit = Exhibit::new(group, &self.packet).map_err(GroupError::Unverified)?;
        let opened = exhibit.open(&self.case, &self.shares)?;
        self.request.verify(group)?;
        let key = group.audited_key(exhibit.epoch).ok_or(GroupError::FalseUpdate)?;
        let fits_request = || {
            let (a, y2) = (G1::decode(&opened)?, G2::decode(&self.request.y2)?);
            let left = Gt::pairing(a, key.w + G2::generator() * self.credential.x);
            Some(left == Gt::pairing(key.g1, G2::generator()) * Gt::pairing(key.h1, y2))
        };
        if opened != self.credential.a || fits_request() != Some(true) {
            return Err(GroupError::NotFrom(self.request.name().into()).into());
        }
        Ok(exhibit)
    }

    /// The ruling as it is stored or sent.
    pub fn to_bytes(&self) -> Vec<u8> {
        let (credential, mut bytes) = (self.credential.to_bytes(), vec![VERSION]);
        let mut put =
            |part: &[u8]| bytes.extend((part.len() as u32).to_be_bytes().iter().chain(part));
        for part in [self.case.as_bytes(), &self.packet, &self.request.bytes, &credential] {
            put(part);
        }
        self.shares.iter().for_each(|share| put(&share.to_bytes()));
        bytes
    }

    /// Reads what [`Self::to_bytes`] wrote, and does not check it.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        versioned(bytes, |input| {
            let case = str::from_utf8(input.long_string()?).ok()?.into();
            let packet = input.long_string()?.into();
            let request = Request::decode(input.long_string()?)?;
            let credential = Credential::from_bytes(input.long_string()?)?;
            let mut shares = Vec::new();
            while !input.0.is_empty() && shares.len() < u8::MAX.into() {
                shares.push(Share::from_bytes(input.long_string()?)?);
            }
            Some(Self { case, packet, request, credential, shares })
        })
    }
}
