//! The keys that a client and a server share. They authenticate each datagram, and bind each signature.

use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, anyhow};
use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::agreement::{self, PrivateKey, UnparsedPublicKey, X25519};
use aws_lc_rs::hkdf;
use sigcast::group::Binding;
use sigcast_io::Peer;
use zeroize::Zeroizing;

use crate::group::datagram::{
    Fields, HEADER_LEN, Kind, Message, Opening, PublicKey, Sealed, TAG_LEN,
};

/// The id, and for each direction a key and a binding.
const KEY_MATERIAL: usize = 8 + 2 * (32 + 32);

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Client,
    Server,
}

/// One end's X25519 key.
pub struct KeyPair {
    secret: PrivateKey,
    pub public: PublicKey,
}

pub struct Session {
    /// Where this end sends. It never changes: a client that moves makes a new session.
    pub peer: Peer,
    pub opening: Opening,
    pub server_key: PublicKey,
    pub sending: Direction,
    pub receiving: Direction,
    next_number: AtomicU64,
}

pub struct Direction {
    /// Even from the client, and the next odd number from the server.
    pub id: u64,
    pub binding: Binding,
    key: LessSafeKey,
}

impl Role {
    /// Who sends the datagrams that have this session id.
    pub fn of(id: u64) -> Self {
        if id & 1 == 0 { Self::Client } else { Self::Server }
    }
}

impl KeyPair {
    pub fn from_seed(seed: &[u8; 32]) -> Result<Self> {
        let secret = PrivateKey::from_private_key(&X25519, seed)?;
        let public = secret.compute_public_key()?.as_ref().try_into()?;
        Ok(Self { secret, public })
    }

    pub fn generate() -> Result<Self> {
        Self::from_seed(&Zeroizing::new(random()?))
    }
}

impl Session {
    /// `None` if the other end's key is of low order, or the system gives no randomness.
    pub fn derive(
        role: Role,
        own: &KeyPair,
        opening: Opening,
        server_key: PublicKey,
        peer: Peer,
    ) -> Option<Self> {
        let other = if role == Role::Client { server_key } else { opening.client_key };
        let mut material = Zeroizing::new([0; KEY_MATERIAL]);
        agreement::agree(&own.secret, UnparsedPublicKey::new(&X25519, other), (), |shared| {
            let secret = hkdf::Salt::new(hkdf::HKDF_SHA256, b"sigcast/2/tunnel").extract(shared);
            let transcript = [&opening.client_key[..], &server_key, &opening.cookie];
            secret
                .expand(&transcript, KeyMaterial)
                .and_then(|out| out.fill(&mut *material))
                .map_err(drop)
        })
        .ok()?;
        let mut material = Fields(&*material);
        let id = u64::from_be_bytes(material.take()?) & !1;
        let (up, down) =
            (Direction::read(id, &mut material)?, Direction::read(id | 1, &mut material)?);
        let (sending, receiving) = if role == Role::Client { (up, down) } else { (down, up) };
        // A server derives the same keys for each try of a join, and must not repeat a nonce.
        let next_number = AtomicU64::new(u64::from_be_bytes(random().ok()?) >> 1);
        Some(Self { peer, opening, server_key, sending, receiving, next_number })
    }

    /// No message that is sealed from here on has a lower number.
    pub fn next_number(&self) -> u64 {
        self.next_number.load(Ordering::Relaxed)
    }

    /// Cuts a message evenly into datagrams of at most `room` bytes, which it builds in `datagram`.
    pub fn seal(
        &self,
        kind: Kind,
        message: &[u8],
        room: usize,
        datagram: &mut Vec<u8>,
        mut emit: impl FnMut(&[u8]),
    ) -> Result<()> {
        let opening_len = if kind == Kind::Join { size_of::<Opening>() } else { 0 };
        let count = message.len().div_ceil(room - HEADER_LEN - opening_len - TAG_LEN).max(1);
        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        let of = Message { kind, session: self.sending.id, number, pieces: count.try_into()? };
        let mut pieces = message.chunks(message.len().div_ceil(count).max(1));
        for index in 0..of.pieces {
            datagram.clear();
            of.write_header(index, datagram);
            if kind == Kind::Join {
                datagram.extend(self.opening.client_key.iter().chain(&self.opening.cookie));
            }
            let header_len = datagram.len();
            datagram.extend_from_slice(pieces.next().unwrap_or_default());
            let clear_len = if kind == Kind::Packet { datagram.len() } else { header_len };
            let (clear, secret) = datagram.split_at_mut(clear_len);
            let key = &self.sending.key;
            let tag =
                key.seal_in_place_separate_tag(nonce(number, index), Aad::from(clear), secret)?;
            datagram.extend_from_slice(tag.as_ref());
            emit(datagram);
        }
        Ok(())
    }

    /// The datagram's piece, if it is authentic. An encrypted one is decrypted into `scratch`.
    pub fn open<'a>(&self, sealed: &Sealed<'a>, scratch: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        let (piece, is_clear) = (sealed.piece, sealed.piece.of.kind == Kind::Packet);
        let clear_len = sealed.header.len() + if is_clear { piece.bytes.len() } else { 0 };
        let (clear, secret) = sealed.bytes.split_at(clear_len);
        secret.clone_into(scratch);
        let nonce = nonce(piece.of.number, piece.index);
        let decrypted = self.receiving.key.open_in_place(nonce, Aad::from(clear), scratch).ok()?;
        Some(if is_clear { piece.bytes } else { decrypted })
    }
}

impl Direction {
    fn read(id: u64, material: &mut Fields<'_>) -> Option<Self> {
        let key = UnboundKey::new(&AES_256_GCM, material.0.split_off(..32)?).ok()?;
        let binding = Binding::new(material.0.split_off(..32)?.first_chunk()?);
        Some(Self { id, binding, key: LessSafeKey::new(key) })
    }
}

struct KeyMaterial;

impl hkdf::KeyType for KeyMaterial {
    fn len(&self) -> usize {
        KEY_MATERIAL
    }
}

pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| anyhow!("the system gives no randomness"))?;
    Ok(bytes)
}

fn nonce(number: u64, index: u8) -> Nonce {
    let mut nonce = [0; 12];
    nonce[..8].copy_from_slice(&number.to_be_bytes());
    nonce[8] = index;
    Nonce::assume_unique_for_key(nonce)
}
