//! What a server keeps of a request.

use super::Dialect;
use super::message::{Message, NONC, SRV, TYPE, VER};

/// Over UDP a request is padded to this, so that no reply is longer.
pub(super) const PADDED_LEN: usize = 1024;

/// A valid request, which waits for its batch.
#[derive(Clone, Debug)]
pub struct Request {
    pub(super) dialect: Dialect,
    pub(super) nonce: [u8; 64],
    /// What the request's leaf is the hash of.
    pub(super) covered: Vec<u8>,
}

impl Request {
    /// The longest packet that is answered. No client pads beyond an MTU.
    pub const MAX_LEN: usize = 2047;

    /// Chooses the version first, since each has rules of its own.
    pub(super) fn parse(packet: &[u8], server: &[u8; 32]) -> Option<Self> {
        let (dialect, message) = match Message::parse_framed(packet) {
            Some(message) => {
                let offered = message.versions(VER)?;
                let is_offered =
                    |dialect: &Dialect| offered.clone().any(|one| Some(one) == dialect.version());
                let dialect = Dialect::ALL.into_iter().find(is_offered)?;
                let is_valid = match dialect {
                    Dialect::Version1 => {
                        message.u32(TYPE) == Some(0) && offered.is_sorted_by(|one, next| one < next)
                    }
                    _ => message.get(TYPE).is_none_or(|kind| kind == [0; 4]),
                };
                is_valid.then_some((dialect, message))?
            }
            None => (Dialect::Google, Message::parse(packet)?),
        };
        let is_for_us = message.get(SRV).is_none_or(|wanted| wanted == server);
        is_for_us.then(|| Self::new(dialect, packet, message))?
    }

    pub(super) fn new(dialect: Dialect, packet: &[u8], message: Message<'_>) -> Option<Self> {
        let fits = |nonce: &&[u8]| nonce.len() == dialect.width() && packet.len() <= Self::MAX_LEN;
        let given = message.get(NONC).filter(fits)?;
        let mut nonce = [0; 64];
        nonce[..given.len()].copy_from_slice(given);
        let covered = Vec::from(if dialect.is_recent() { packet } else { given });
        Some(Self { dialect, nonce, covered })
    }

    pub(super) fn nonce(&self) -> &[u8] {
        &self.nonce[..self.dialect.width()]
    }
}
