//! A group, and the three kinds of secret in it.

use pyo3::prelude::*;
use sigcast::group::{Exhibit, Issuer, Member, Request, Revocation, Share, Suite, Trustee, Update};

use crate::convert::{Batch, Data, File, Now, Seconds, duration, timestamp};
use crate::error::{Result, not_a};
use crate::key::{Text, exposed};
use crate::lock::Locked;

/// All that verifies a group's packets, in every epoch so far.
#[pyclass(frozen, module = "sigcast")]
pub struct Group(pub sigcast::group::Group);

/// Admits and revokes. The caller keeps the registry: each member's request, and its credentials.
#[pyclass(frozen, module = "sigcast")]
pub struct GroupIssuer(Issuer);

/// A secret key that signs for a group, in one epoch.
#[pyclass(frozen, module = "sigcast")]
pub struct GroupMember(pub Locked<Member>);

/// A secret key that helps to open a group's packets.
#[pyclass(frozen, module = "sigcast")]
pub struct GroupTrustee(Trustee);

type CredentialId = [u8; 48];

#[pymethods]
impl Group {
    /// Reads the content of `group.pub`, or of an update.
    #[staticmethod]
    fn parse(py: Python<'_>, file: File) -> Result<Self> {
        Ok(Self(py.detach(|| sigcast::group::Group::parse(&file))?))
    }

    fn to_pem(&self) -> String {
        self.0.to_pem()
    }

    #[getter]
    fn id(&self) -> [u8; 32] {
        *self.0.id().as_bytes()
    }

    #[getter]
    fn epoch(&self) -> u16 {
        self.0.epoch()
    }

    /// The credential of the packet's sender, from enough trustees' shares for this `case`.
    fn open(
        &self,
        py: Python<'_>,
        packet: Data,
        case: &str,
        shares: Batch,
    ) -> Result<CredentialId> {
        py.detach(|| {
            let share = |bytes| Share::from_bytes(bytes).ok_or_else(|| not_a("trustee's share"));
            let shares = shares.iter().map(share).collect::<Result<Vec<_>>>()?;
            Ok(Exhibit::new(&self.0, &packet)?.open(case, &shares)?)
        })
    }
}

#[pymethods]
impl GroupIssuer {
    /// A group in which `threshold` of `trustees` open a packet: its issuer, its first update, and
    /// the trustees, whose keys the caller hands out and forgets.
    #[staticmethod]
    #[pyo3(signature = (*, threshold, trustees, now = None))]
    fn create(
        py: Python<'_>,
        threshold: u8,
        trustees: u8,
        now: Now,
    ) -> Result<(Self, String, Vec<GroupTrustee>)> {
        let (issuer, update, trustees) =
            py.detach(|| Issuer::create(threshold, trustees, Suite::Compact, timestamp(now)))?;
        Ok((Self(issuer), update.to_pem(), trustees.into_iter().map(GroupTrustee).collect()))
    }

    #[staticmethod]
    fn parse(file: File) -> Result<Self> {
        Ok(Self(Issuer::parse(&file)?))
    }

    fn to_pem<'py>(&self, py: Python<'py>) -> Text<'py> {
        Ok(exposed(py, self.0.to_pem()?))
    }

    /// Checks a request. Returns the name that it asks for, its credential in this epoch, and the reply.
    fn admit(
        &self,
        py: Python<'_>,
        group: &Group,
        request: File,
    ) -> Result<(String, CredentialId, String)> {
        py.detach(|| {
            let request = Request::parse(&request)?;
            let credential = self.0.admit(&group.0, &request)?;
            Ok((request.name().into(), credential.id(), credential.reply(&group.0)))
        })
    }

    /// Begins an epoch with only the `remaining` requests, which have been admitted. Returns the new
    /// update and their new credentials. The old epoch's packets pass for `grace` seconds more.
    #[pyo3(signature = (update, remaining, *, grace = Seconds(0.0), now = None))]
    fn revoke(
        &self,
        py: Python<'_>,
        update: File,
        remaining: Vec<File>,
        grace: Seconds,
        now: Now,
    ) -> Result<(String, Vec<CredentialId>)> {
        py.detach(|| {
            let remaining = remaining.iter().map(|file| Ok(Request::parse(file)?));
            let remaining = remaining.collect::<Result<Vec<_>>>()?;
            let (present, how) = (Update::parse(&update)?, Revocation::Reissue(duration(grace)?));
            let (next, credentials) =
                self.0.revoke(&present, how, &remaining, timestamp(now), None, &|_| {})?;
            Ok((next.to_pem(), credentials.iter().map(|credential| credential.id()).collect()))
        })
    }
}

#[pymethods]
impl GroupMember {
    /// A key that cannot sign yet, and the request to send to the issuer.
    #[staticmethod]
    fn apply(py: Python<'_>, group: &Group, name: &str) -> Result<(Self, String)> {
        let (member, request) = py.detach(|| Member::apply(&group.0, name, None))?;
        Ok((Self(Locked::new(member)), request.to_pem()))
    }

    /// Takes the issuer's reply, once it has checked that it makes a working key.
    fn finish(&self, py: Python<'_>, reply: File) -> Result<()> {
        Ok(self.0.with(py, |member| member.finish(&reply))??)
    }

    /// Moves to the update's epoch; then make a new signer. Raises Expired if it has been revoked.
    fn update(&self, py: Python<'_>, update: File) -> Result<()> {
        Ok(self.0.with(py, |member| member.update(&Update::parse(&update)?))??)
    }

    #[staticmethod]
    fn parse(py: Python<'_>, file: File) -> Result<Self> {
        Ok(Self(Locked::new(py.detach(|| Member::parse(&file))?)))
    }

    fn to_pem<'py>(&self, py: Python<'py>) -> Text<'py> {
        Ok(exposed(py, self.0.with(py, |member| member.to_pem())??))
    }
}

#[pymethods]
impl GroupTrustee {
    #[staticmethod]
    fn parse(file: File) -> Result<Self> {
        Ok(Self(Trustee::parse(&file)?))
    }

    fn to_pem<'py>(&self, py: Python<'py>) -> Text<'py> {
        Ok(exposed(py, self.0.to_pem()?))
    }

    /// This trustee's part in opening a packet, for this `case` alone. Authorise and log each use.
    /// Raises Rejected if the packet does not verify.
    fn share(&self, py: Python<'_>, group: &Group, packet: Data, case: &str) -> Result<Vec<u8>> {
        py.detach(|| Ok(self.0.share(&Exhibit::new(&group.0, &packet)?, case)?.to_bytes()))
    }
}
