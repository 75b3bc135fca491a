//! Makes a group, admits its members and shuts them out.

use std::time::Duration;

use zeroize::Zeroizing;

use super::charter::{Charter, ORIGIN, Suite};
use super::epoch::{Change, Epoch};
use super::join::{self, Credential, Request};
use super::public::{self, Group, Update};
use super::trustee::{self, Trustee};
use super::{FileKind, GroupError, damaged, debug_as, seconds};
use crate::bignum::{KEY_STACK, wiping_stack};
use crate::curve::{G1, G2, Scalar};
use crate::hash::Xof;
use crate::key::{Scheme, SecretKey, SecretText};
use crate::{Error, Timestamp, Workers, random};

const ISSUER: FileKind =
    FileKind { label: "SIGCAST GROUP ISSUER KEY", content: "a group's issuer key" };
/// Members that one thread takes at a time.
const GRAIN: usize = 256;

/// One seed, from which each epoch's γ follows, so that the file never changes.
///
/// The caller keeps the registry: each member's [`Request`], and its [`Credential`] in each epoch.
pub struct Issuer {
    seed: Box<Zeroizing<[u8; 32]>>,
    pub(super) key: SecretKey,
}

/// How an epoch ends.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Revocation<'a> {
    /// All who remain get new credentials. The old ones, the revoked among them, last this much longer.
    Reissue(Duration),
    /// This member's x is published, from which all others work out their credentials. That lets
    /// anyone sign for the epoch that ends.
    Public(&'a Request),
}

/// The secrets of one epoch: a credential is (g1 + Y)·`scale`/(γ + x), with the charter's g1.
#[derive(Clone, Copy)]
struct Secrets {
    gamma: Scalar,
    scale: Scalar,
}

impl Issuer {
    /// A group in which `threshold` of `trustees` open a packet. Whoever calls this sees all their keys.
    pub fn create(
        threshold: u8,
        trustees: u8,
        suite: Suite,
        now: Timestamp,
    ) -> Result<(Self, Update, Vec<Trustee>), Error> {
        if !(1..=trustees).contains(&threshold) {
            let range = "is from 1 to the number of trustees";
            return Err(Error::out_of_range("the threshold", range));
        }
        wiping_stack::<KEY_STACK, _>(|| {
            let (issuer, [xi1, xi2]) = (Self::of_seed(&*random::seed()?)?, Scalar::random()?);
            let shares = trustee::deal([xi1, xi2], threshold, trustees)?;
            let keys = Vec::from_iter(shares.iter().map(|pair| pair.map(|share| *ORIGIN * share)));
            let bases = [xi2, xi1, xi1 * xi2].map(|factor| *ORIGIN * factor);
            let charter = Charter::encode(suite, threshold, issuer.key.public_key(), bases, &keys);
            let start = seconds(now);
            let change = Change::Reissue { grace: 0, credentials: public::digest_of(&[]) };
            let w = (G2::generator() * issuer.gamma(0, start)).encode();
            let group = Group::signed(&charter, &[Epoch { start, change, w }], &issuer.key)?;
            let trustees = (1..=trustees)
                .zip(&*shares)
                .map(|(number, pair)| Trustee::new(group.id(), number, pair))
                .collect();
            Ok((issuer, Update { group, entries: [].into() }, trustees))
        })
    }

    /// Reads what [`Self::to_pem`] wrote.
    pub fn parse(file: &[u8]) -> Result<Self, Error> {
        ISSUER.read_secret(file, |input| Some(Self::of_seed(&input.take()?)))?
    }

    /// The content of `issuer.key`.
    pub fn to_pem(&self) -> Result<SecretText, Error> {
        ISSUER.write_secret(&[&self.seed[..]])
    }

    /// Verifies a request, and gives its credential for the present epoch: the same one each time.
    pub fn admit(&self, group: &Group, request: &Request) -> Result<Credential, Error> {
        request.verify(group)?;
        wiping_stack::<KEY_STACK, _>(|| self.credential(group, self.secrets(group)?, request))
    }

    /// Begins an epoch at the next whole second, and gives the credentials in it of the `remaining`
    /// members, who have been admitted. `progress` is told how many more of those are done.
    pub fn revoke(
        &self,
        present: &Update,
        how: Revocation<'_>,
        remaining: &[Request],
        now: Timestamp,
        workers: Option<&dyn Workers>,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<(Update, Vec<Credential>), Error> {
        wiping_stack::<KEY_STACK, _>(|| {
            let (group, start) = (&present.group, seconds(now) + 1);
            let (number, old) = (group.epoch() + 1, self.secrets(group)?);
            let secrets = match how {
                Revocation::Reissue(_) => {
                    Secrets { gamma: self.gamma(number, start), scale: 1.into() }
                }
                Revocation::Public(revoked) => old.without(self.x(revoked)),
            };
            let credentials = self.credentials(group, &secrets, remaining, workers, progress)?;
            let mut entries = present.entries.clone();
            let change = match how {
                Revocation::Reissue(grace) => {
                    let too_long = |_| Error::out_of_range("the grace period", "is too long");
                    let grace = grace.as_secs().try_into().map_err(too_long)?;
                    entries = join::entries(&credentials, number).into();
                    Change::Reissue { grace, credentials: public::digest_of(&entries) }
                }
                Revocation::Public(revoked) => {
                    let bases = [group.charter().g1, group.charter().h1];
                    let [g1, h1] = bases.map(|base| (base * secrets.scale).encode());
                    Change::Public { x: self.x(revoked).encode(), g1, h1 }
                }
            };
            let epoch = Epoch { start, change, w: (G2::generator() * secrets.gamma).encode() };
            let epochs = [group.epochs(), &[epoch]].concat();
            let group = Group::signed(&group.charter().bytes, &epochs, &self.key)?;
            Ok((Update { group, entries }, credentials))
        })
    }

    fn of_seed(seed: &[u8; 32]) -> Result<Self, Error> {
        let key = derived_key("sigcast/1/group-issuer", seed)?;
        Ok(Self { seed: Box::new((*seed).into()), key })
    }

    /// The start is hashed too, so that a registry from a backup repeats no γ.
    fn gamma(&self, epoch: u16, start: u64) -> Scalar {
        let parts = [&self.seed[..], &epoch.to_be_bytes(), &start.to_be_bytes()];
        Scalar::hash("sigcast/1/group-gamma", &parts)
    }

    fn x(&self, request: &Request) -> Scalar {
        Scalar::hash("sigcast/1/group-x", &[&self.seed[..], &request.y1])
    }

    fn secrets(&self, group: &Group) -> Result<Secrets, Error> {
        if group.charter().issuer.id() != self.key.public_key().id() {
            return Err(GroupError::OtherIssuer(group.id()).into());
        }
        let first = group.last_reissue(group.epoch());
        let epochs = &group.epochs()[first.into()..];
        let reissued = Secrets { gamma: self.gamma(first, epochs[0].start), scale: 1.into() };
        epochs.iter().try_fold(reissued, |secrets, epoch| match &epoch.change {
            Change::Public { x, .. } => {
                Scalar::decode(x).map(|x| secrets.without(x)).ok_or_else(|| damaged("a group"))
            }
            Change::Reissue { .. } => Ok(secrets),
        })
    }

    fn credential(
        &self,
        group: &Group,
        secrets: Secrets,
        request: &Request,
    ) -> Result<Credential, Error> {
        let y1 = G1::decode(&request.y1).ok_or_else(|| damaged("a request"))?;
        let x = self.x(request);
        Ok(Credential { x, a: ((group.charter().g1 + y1) * secrets.without(x).scale).encode() })
    }

    fn credentials(
        &self,
        group: &Group,
        secrets: &Secrets,
        members: &[Request],
        workers: Option<&dyn Workers>,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<Vec<Credential>, Error> {
        if members.len() <= GRAIN {
            let made = wiping_stack::<KEY_STACK, _>(|| {
                members.iter().map(|each| self.credential(group, *secrets, each)).collect()
            });
            progress(members.len() as u64);
            return made;
        }
        let (left, right) = members.split_at(members.len() / 2);
        let (mut first, mut second) = (Ok(Vec::new()), Ok(Vec::new()));
        let half = |members| self.credentials(group, secrets, members, workers, progress);
        match workers {
            Some(workers) => workers.join(&mut || first = half(left), &mut || second = half(right)),
            None => (first, second) = (half(left), half(right)),
        }
        Ok([first?, second?].concat())
    }
}

impl Secrets {
    fn without(self, x: Scalar) -> Self {
        Self { scale: self.scale * (self.gamma + x).inverse(), ..self }
    }
}

pub(super) fn derived_key(label: &str, secret: &[u8; 32]) -> Result<SecretKey, Error> {
    let mut seed = Zeroizing::new([0; 32]);
    Xof::labelled(label, &[secret]).read(&mut *seed);
    SecretKey::derive(Scheme::Ed25519.into(), &seed)
}

debug_as!(Issuer, |_| "Issuer(..)");
