//! Signing and verifying a group's IP packets.

use std::net::{IpAddr, SocketAddr};
use std::time::SystemTime;

use pyo3::prelude::*;
use sigcast::group::{Delivery, Mode, Signer, SignerOptions, Verdict, Verifier, VerifierOptions};

use super::{Group, GroupMember};
use crate::convert::{Address, Batch, Now, Seconds, datetime, limit, timestamp};
use crate::error::{Result, bad_value};
use crate::lock::Locked;

/// Adds a trailer to IP packets. One signature covers up to `block` packets of a flow, and links them.
#[pyclass(frozen, module = "sigcast")]
pub struct GroupSigner(Locked<Signer>);

/// Delivers each authentic IP packet of the groups once, and nothing else.
///
/// `max_age` is by default 10 s. None is for a recording, and refuses nothing for its age.
///
/// An epoch that a public update has let anyone sign for is refused. `accept_forgeable` takes it,
/// and is only for a recording that is known to be older than that update.
#[pyclass(frozen, module = "sigcast")]
pub struct GroupVerifier(Locked<Verifier>);

/// What became of one packet. It is true only if it was delivered.
#[pyclass(frozen, module = "sigcast")]
pub struct GroupVerdict(Verdict);

#[pymethods]
impl GroupSigner {
    #[new]
    #[pyo3(signature = (member, *, block = 1, behind_nat = false, tokens = 1024))]
    fn new(
        py: Python<'_>,
        member: &GroupMember,
        block: usize,
        behind_nat: bool,
        tokens: usize,
    ) -> Result<Self> {
        let options = SignerOptions::new(Mode::Block(block)).behind_nat(behind_nat).tokens(tokens);
        let signer = member.0.with(py, |member| Signer::new(member, &options))??;
        Ok(Self(Locked::new(signer)))
    }

    /// Makes up to `most` tokens, each of which speeds one signature, and returns how many. Other
    /// threads can sign meanwhile.
    #[pyo3(signature = (most = 64))]
    fn refill(&self, py: Python<'_>, most: usize) -> Result<usize> {
        let refiller = self.0.with(py, Signer::refiller)?;
        Ok(py.detach(|| refiller.refill_up_to(most, || timestamp(None)))?)
    }

    /// The same whole IPv4 or IPv6 packets, signed.
    #[pyo3(signature = (packets, *, now = None))]
    fn sign(&self, py: Python<'_>, packets: Batch, now: Now) -> Result<Vec<Vec<u8>>> {
        Ok(self.0.with(py, |signer| signer.sign_all(packets.iter(), || timestamp(now)))??)
    }
}

#[pymethods]
impl GroupVerifier {
    #[new]
    #[pyo3(signature = (groups, *, max_age = Some(Seconds(10.0)), accept_forgeable = false))]
    fn new(
        py: Python<'_>,
        groups: Vec<PyRef<'_, Group>>,
        max_age: Option<Seconds>,
        accept_forgeable: bool,
    ) -> Result<Self> {
        let options = match limit(max_age)? {
            Some(_) => VerifierOptions::live().max_age(limit(max_age)?),
            None => VerifierOptions::recorded(),
        };
        let (groups, options) = (cloned(groups), options.accept_forgeable(accept_forgeable));
        Ok(Self(Locked::new(py.detach(|| Verifier::new(groups, &options))?)))
    }

    /// One verdict for each packet.
    ///
    /// `now` is when they arrived, so give a recording's own time: what arrives after its epoch is
    /// outside_validity. `sender`, a socket's address, keeps one host's junk from using up the
    /// checks of another.
    #[pyo3(signature = (packets, *, sender = None, now = None))]
    fn verify(
        &self,
        py: Python<'_>,
        packets: Batch,
        sender: Option<Address>,
        now: Now,
    ) -> Result<Vec<GroupVerdict>> {
        let sender = sender.map(parse_address).transpose()?;
        self.0.with(py, |verifier| {
            let verdicts = verifier.verify_all(packets.iter(), sender, timestamp(now));
            verdicts.into_iter().map(GroupVerdict).collect()
        })
    }

    /// For each epoch in which a member has signed twice with one token, a signed packet that opens
    /// to that member. Its key is then public, so all of that epoch is refused.
    #[getter]
    fn exposures(&self, py: Python<'_>) -> Result<Vec<Vec<u8>>> {
        self.0.with(py, |verifier| {
            verifier.exposures().iter().map(|exposure| exposure.packet.clone()).collect()
        })
    }

    /// Trusts these from now on. While a group stays trusted, an older copy of it changes nothing.
    fn set_groups(&self, py: Python<'_>, groups: Vec<PyRef<'_, Group>>) -> Result<()> {
        let groups = cloned(groups);
        Ok(self.0.with(py, |verifier| verifier.set_groups(groups))??)
    }
}

#[pymethods]
impl GroupVerdict {
    /// delivered, duplicate, or the reason of a rejection.
    #[getter]
    fn outcome(&self) -> &'static str {
        self.0.name()
    }

    /// The packet without its trailer. This and the rest are None unless it was delivered.
    #[getter]
    fn packet(&self) -> Option<&[u8]> {
        self.delivery().map(|delivery| &delivery.packet[..])
    }

    /// The packet with a trailer that verifies and opens alone.
    #[getter]
    fn evidence(&self) -> Option<Vec<u8>> {
        self.delivery().map(Delivery::evidence)
    }

    #[getter]
    fn group_id(&self) -> Option<[u8; 32]> {
        self.delivery().map(|delivery| *delivery.group.as_bytes())
    }

    #[getter]
    fn signed_at(&self) -> Option<SystemTime> {
        self.delivery().map(|delivery| datetime(delivery.signed_at))
    }

    fn __bool__(&self) -> bool {
        self.delivery().is_some()
    }

    fn __repr__(&self) -> String {
        format!("<GroupVerdict: {}>", self.0.name())
    }
}

impl GroupVerdict {
    fn delivery(&self) -> Option<&Delivery> {
        if let Verdict::Delivered(delivery) = &self.0 { Some(delivery) } else { None }
    }
}

fn parse_address(address: Address) -> Result<SocketAddr> {
    let (host, port) = address.into_parts();
    let address = host.split('%').next().and_then(|address| address.parse::<IpAddr>().ok());
    let ip = address.ok_or_else(|| bad_value(format!("the sender {host:?} is no IP address")))?;
    Ok((ip, port).into())
}

fn cloned(groups: Vec<PyRef<'_, Group>>) -> Vec<sigcast::group::Group> {
    groups.iter().map(|group| group.0.clone()).collect()
}
