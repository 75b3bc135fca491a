//! A receipt: its bytes, as `docs/formats/receipts.md` specifies them, and its check.

use std::fmt;
use std::io::Read;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::binding::{BatchFields, Binding, Leaf};
use super::{Delegation, Kind, Refusal, Request};
use crate::bytes::Reader;
use crate::flow::Degree;
use crate::key::{KeyId, PublicKey};
use crate::{Timestamp, tree};

const START: &str = "sigcast-receipt:";
const VERSION: u8 = 1;

/// What one batch's receipts hold in common.
#[derive(Debug)]
pub(super) struct Shared {
    pub(super) fields: BatchFields,
    pub(super) encoded: Vec<u8>,
    pub(super) signature: Vec<u8>,
}

/// A well-formed receipt. Its fields are only claims until [`Receipt::verify`] passes.
///
/// A receipt displays as its stored form, which is one line of ASCII.
#[derive(Clone, Debug)]
pub struct Receipt {
    pub(super) batch: Arc<Shared>,
    pub(super) leaf: Leaf,
    pub(super) path: Vec<u8>,
}

impl Receipt {
    /// Reads a receipt's line, with any white space around it or within. This needs no key.
    pub fn parse(line: &[u8]) -> Result<Self, Refusal> {
        let digits = line.trim_ascii().strip_prefix(START.as_bytes()).ok_or(Refusal::Unsigned)?;
        let without_spaces =
            || Vec::from_iter(digits.iter().copied().filter(|byte| !byte.is_ascii_whitespace()));
        let bytes = BASE64_STANDARD
            .decode(digits)
            .or_else(|_| BASE64_STANDARD.decode(without_spaces()))
            .ok();
        bytes.and_then(|bytes| Self::decode(Reader(&bytes))).ok_or(Refusal::Malformed)
    }

    /// Splits an issued document's file into the proof on its first line and the document's bytes.
    /// Any other file gives `None`.
    pub fn split_document(file: &[u8]) -> Option<(Self, &[u8])> {
        let line = file.split_inclusive(|&byte| byte == b'\n').next()?;
        let proof = Self::parse(line).ok().filter(|proof| proof.kind() == Kind::Document)?;
        Some((proof, &file[line.len()..]))
    }

    /// The proof in a file, with the document that follows it if it is an issued one.
    ///
    /// A document's bytes are taken as they are. A receipt may be saved as any editor would.
    pub fn read(file: &[u8]) -> Result<(Self, &[u8]), Refusal> {
        if let Some(issued) = Self::split_document(file) {
            return Ok(issued);
        }
        let mut text = Vec::new();
        let mut decoder =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
        decoder.read_to_end(&mut text).map_err(|_| Refusal::Malformed)?;
        Ok((Self::parse(&text)?, &[]))
    }

    fn decode(mut input: Reader<'_>) -> Option<Self> {
        let [VERSION, kind] = input.take()? else { return None };
        let kind =
            [Kind::Receipt, Kind::Document].into_iter().find(|&known| known as u8 == kind)?;
        let (index, number, blinder) = (input.u16()?, input.u64()?, input.take()?);
        let request = Request { kind, nonce: input.take()?, sha256: input.take()? };
        let (issuer, time) =
            (KeyId::from_bytes(input.take()?), Timestamp::from_micros(input.u64()?));
        let children = input.u16()?;
        let degree = if children == 0 { Degree::STAR } else { Degree::new(children)? };
        let count = u32::from(input.u16().filter(|&last| index <= last)?) + 1;
        let delegation = match input.long_string()? {
            [] => None,
            bytes => Some(Delegation::decode(bytes)?),
        };
        let fields = BatchFields { issuer, time, degree, count, delegation };
        let path = input.slice(fields.shape().path_len(index.into()))?.to_vec();
        let batch = Shared { encoded: fields.encode(), fields, signature: input.0.to_vec() };
        Some(Self { batch: batch.into(), leaf: Leaf { index, number, request, blinder }, path })
    }

    /// Checks that `key`, or a replica that it delegated, answered this very request. That needs no
    /// clock, and holds for good.
    ///
    /// Someone who was not the client takes the nonce from [`Receipt::nonce`].
    pub fn verify(&self, key: &PublicKey, request: &Request) -> Result<(), Refusal> {
        let (signer, binding) = (self.signer(key)?, Binding::new(&self.batch.encoded));
        self.judge(signer.verify(&self.signed_message(&binding), &self.batch.signature), request)
    }

    /// Whether the server claims to have put this receipt into a signed log.
    pub fn is_logged(&self) -> bool {
        self.leaf.blinder.ends_with(super::binding::LOGGED)
    }

    /// `key` itself, or the replica's key if `key` vouches for that.
    pub(super) fn signer(&self, key: &PublicKey) -> Result<PublicKey, Refusal> {
        if self.key() != key.id() {
            return Err(Refusal::UnknownKey);
        }
        self.delegation().map_or_else(|| Ok(key.clone()), |delegation| delegation.verify(key))
    }

    /// `binding` is that of the receipt's own batch fields.
    pub(super) fn signed_message(&self, binding: &Binding) -> Vec<u8> {
        let shape = self.batch.fields.shape();
        let leaf = binding.leaf(&self.leaf.encode()).digest();
        let trail = tree::climb(shape, &binding.context, self.leaf.index.into(), &leaf, &self.path);
        binding.signed_message(trail.root())
    }

    /// The checks that follow the signature's.
    pub(super) fn judge(&self, is_signed: bool, request: &Request) -> Result<(), Refusal> {
        let require = |holds: bool, otherwise| holds.then_some(()).ok_or(otherwise);
        require(is_signed, Refusal::BadSignature)?;
        let is_in_time = |delegation: &Delegation| delegation.validity().contains(&self.time());
        require(self.delegation().is_none_or(is_in_time), Refusal::OutsideValidity)?;
        require(self.kind() == request.kind, Refusal::OtherKind)?;
        require(self.sha256() == request.sha256, Refusal::OtherDocument)?;
        require(self.nonce() == request.nonce, Refusal::OtherNonce)
    }

    /// Whether this is a receipt or an issued document.
    pub fn kind(&self) -> Kind {
        self.leaf.request.kind
    }

    /// The document's hash.
    pub fn sha256(&self) -> [u8; 32] {
        self.leaf.request.sha256
    }

    /// The client's nonce.
    pub fn nonce(&self) -> [u8; 32] {
        self.leaf.request.nonce
    }

    /// The server's clock when it took the batch, which is after the request came.
    pub fn time(&self) -> Timestamp {
        self.batch.fields.time
    }

    /// The receipt's number among all that its replica has issued, if that one numbers them.
    pub fn number(&self) -> Option<u64> {
        Some(self.leaf.number).filter(|&number| number > 0)
    }

    /// The long-term key.
    pub fn key(&self) -> KeyId {
        self.batch.fields.issuer
    }

    /// The replica that signed, unless the long-term key did.
    pub fn delegation(&self) -> Option<&Delegation> {
        self.batch.fields.delegation.as_ref()
    }

    /// How many requests shared the signature.
    pub fn batch_len(&self) -> usize {
        self.batch.fields.count as usize
    }
}

impl fmt::Display for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Shared { encoded, signature, .. }, leaf) = (&*self.batch, self.leaf.encode());
        let bytes = [&[VERSION][..], &leaf, encoded, &self.path, signature].concat();
        let mut line = String::with_capacity(START.len() + bytes.len().div_ceil(3) * 4);
        line.push_str(START);
        BASE64_STANDARD.encode_string(bytes, &mut line);
        f.write_str(&line)
    }
}
