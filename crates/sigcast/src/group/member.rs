//! A member's key, from its request to its revocation.

use zeroize::Zeroize;

use super::issuer::derived_key;
use super::join::{Credential, Request};
use super::public::{Group, Update};
use super::{FileKind, GroupError, damaged, debug_as};
use crate::Error;
use crate::bignum::{KEY_STACK, wiping_stack};
use crate::curve::{G1, Scalar};
use crate::hash::Xof;
use crate::key::{SecretKey, SecretText};

const MEMBER: FileKind =
    FileKind { label: "SIGCAST GROUP MEMBER KEY", content: "a group member's key" };

/// A secret key that signs for a group, in one epoch.
#[derive(Clone)]
pub struct Member {
    group: Group,
    name: String,
    has_joined: bool,
    pub(super) secrets: Box<Secrets>,
}

/// (γ + x)·A = g1 + y·h1.
#[derive(Clone, Default)]
pub(super) struct Secrets {
    pub(super) x: Scalar,
    pub(super) y: Scalar,
    pub(super) a: G1,
}

impl Member {
    /// A key that cannot sign yet, and the request to send to the issuer.
    ///
    /// `identity` signs the request, and ties the name to a key that others know. By default a new one does.
    pub fn apply(
        group: &Group,
        name: &str,
        identity: Option<&SecretKey>,
    ) -> Result<(Self, Request), Error> {
        wiping_stack::<KEY_STACK, _>(|| {
            let mut secrets = Box::<Secrets>::default();
            [secrets.y] = Scalar::random()?;
            let own = derived_key("sigcast/1/group-identity", &secrets.y.encode())?;
            let request = Request::new(group, name, secrets.y, identity.unwrap_or(&own))?;
            let member =
                Self { group: group.clone(), name: name.into(), has_joined: false, secrets };
            Ok((member, request))
        })
    }

    /// Takes the issuer's [reply](Credential::reply), after checking that the reply makes a working key.
    pub fn finish(&mut self, reply: &[u8]) -> Result<(), Error> {
        let (credential, group) = (Credential::in_reply(reply)?, Group::parse(reply)?);
        if self.group.later(&group)?.epoch() > group.epoch() {
            return Err(GroupError::StaleReply.into());
        }
        let taken = wiping_stack::<KEY_STACK, _>(|| {
            self.with(&group, credential.x, G1::decode(&credential.a)?)
        });
        *self = taken.ok_or(GroupError::WrongReply)?;
        Ok(())
    }

    /// Moves to the update's epoch, if that is later. [`Error::Revoked`] leaves the key as it was.
    pub fn update(&mut self, update: &Update) -> Result<(), Error> {
        self.ensure_joined()?;
        let (group, own) = (self.group.later(&update.group)?.clone(), self.group.epoch());
        if group.epoch() == own {
            return Ok(());
        }
        *self = wiping_stack::<KEY_STACK, _>(|| {
            let Secrets { x, y, a } = *self.secrets;
            let reissue = group.last_reissue(group.epoch());
            let mut a = if reissue > own { update.find(x).ok_or(Error::Revoked)? } else { a };
            for number in own.max(reissue) + 1..=group.epoch() {
                let key = group.key(number).ok_or_else(|| damaged("an update"))?;
                let distance = x - key.revoked_x.ok_or_else(|| damaged("an update"))?;
                if distance.encode() == [0; 32] {
                    return Err(Error::Revoked);
                }
                a = (key.g1 + key.h1 * y - a) * distance.inverse();
            }
            self.with(&group, x, a).ok_or_else(|| damaged("an update"))
        })?;
        Ok(())
    }

    /// Fills `secret` with bytes that only this member can derive. They are the same in every epoch,
    /// and say nothing of the member's name, of its signatures, or of the bytes for another `purpose`.
    pub fn derive_secret(&self, purpose: &str, secret: &mut [u8; 32]) {
        wiping_stack::<KEY_STACK, _>(|| {
            Xof::labelled("sigcast/1/group-secret", &[&self.secrets.y.encode(), purpose.as_bytes()])
                .read(secret)
        })
    }

    /// Reads what [`Self::to_pem`] wrote.
    pub fn parse(file: &[u8]) -> Result<Self, Error> {
        let member = MEMBER.read_secret(file, |input| {
            let mut secrets = Box::<Secrets>::default();
            secrets.y = Scalar::decode(&input.take()?)?;
            let (x, a) = (input.take()?, input.take()?);
            let name = str::from_utf8(input.short_string()?).ok()?.into();
            let group = Group::decode(std::mem::take(&mut input.0))?;
            let key = Self { group, name, has_joined: false, secrets };
            if (x, a) == ([0; 32], G1::default().encode()) {
                return Some(key);
            }
            key.with(&key.group, Scalar::decode(&x)?, G1::decode(&a)?)
        })?;
        crate::key::ensure_no_other_secret(file, &[MEMBER.label]).map(|()| member)
    }

    /// The content of `MEMBER.key`.
    pub fn to_pem(&self) -> Result<SecretText, Error> {
        wiping_stack::<KEY_STACK, _>(|| {
            let (Secrets { x, y, a }, name) = (&*self.secrets, self.name.as_bytes());
            let (y, x, a) = (y.encode(), x.encode(), a.encode());
            MEMBER.write_secret(&[&y, &x, &a, &[name.len() as u8], name, self.group.as_bytes()])
        })
    }

    /// The group, up to this key's epoch.
    pub fn group(&self) -> &Group {
        &self.group
    }

    /// The name in the member's request.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether the member has taken the issuer's reply.
    pub fn has_joined(&self) -> bool {
        self.has_joined
    }

    pub(super) fn ensure_joined(&self) -> Result<(), Error> {
        self.has_joined.then_some(()).ok_or(GroupError::NotJoined.into())
    }

    /// `None` unless that is a credential for this key's y.
    pub(super) fn with(&self, group: &Group, x: Scalar, a: G1) -> Option<Self> {
        let (key, y) = (group.audited_key(group.epoch())?, self.secrets.y);
        key.is_quotient(a, key.g1 + key.h1 * y, x).then(|| Self {
            group: group.clone(),
            name: self.name.clone(),
            has_joined: true,
            secrets: Box::new(Secrets { x, y, a }),
        })
    }
}

impl Drop for Secrets {
    fn drop(&mut self) {
        self.x.zeroize();
        self.y.zeroize();
        self.a.zeroize();
    }
}

debug_as!(Member, |this| "Member({:?})", this.group);
