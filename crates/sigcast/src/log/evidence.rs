//! Evidence: one line, with all that a third party needs to check it, and nothing of any other line.

use std::io;

use super::head::{self, Blinder, Head, LineTree, Refusal};
use super::records::{Record, Records};
use super::{Signatures, lines};
use crate::bytes::Reader;
use crate::flow::Rejection;
use crate::key::PublicKey;
use crate::tree::{self, Context};

const MAGIC: &[u8; 16] = b"sigcast log line";
const VERSION: u8 = 1;

/// A well-formed file of evidence. It is only a claim until [`Evidence::verify`] passes.
#[derive(Clone, Debug)]
pub struct Evidence {
    head: Head,
    index: u16,
    blinder: Blinder,
    path: Vec<u8>,
    text: Vec<u8>,
}

impl Evidence {
    /// The evidence that `key` has signed `text` as this line of this file, if the signatures show that.
    /// `text` includes its line feed.
    pub fn export(
        signatures: &mut dyn Signatures,
        key: &PublicKey,
        file: u64,
        line: u64,
        text: &[u8],
    ) -> io::Result<Option<Self>> {
        let (mut records, mut tree) = (Records::default(), LineTree::default());
        while let Some(record) = records.next(signatures)? {
            let Record::Block(block) = record else { continue };
            let (head, fields) = (&block.head, &block.head.fields);
            if fields.file == file && (fields.first_line..fields.next_line()).contains(&line) {
                let (index, shape) = ((line - fields.first_line) as u16, fields.shape());
                tree.root(fields, head.context(), &block.seed, block.digests);
                let mut path = vec![0; shape.path_len(index.into())];
                tree.tree.write_path(shape, index.into(), &mut path);
                let blinder = tree.blinders[usize::from(index)];
                let evidence = Self { head: block.head, index, blinder, path, text: text.into() };
                if evidence.verify(key).is_ok() {
                    return Ok(Some(evidence));
                }
            }
        }
        Ok(None)
    }

    /// Reads a file of evidence. This needs no key. Any other kind of file is [`Rejection::Unsigned`].
    pub fn parse(file: &[u8]) -> Result<Self, Rejection> {
        let mut input = Reader(file.strip_prefix(MAGIC).ok_or(Rejection::Unsigned)?);
        let mut read = || {
            let [VERSION] = input.take()? else { return None };
            let head = Head::read(&mut input).ok()?;
            let index = input.u16().filter(|&index| index < head.fields.count)?;
            let blinder = input.take()?;
            let path = input.slice(head.fields.shape().path_len(index.into()))?.into();
            let text = input.long_string().filter(|_| input.0.is_empty())?.into();
            Some(Self { head, index, blinder, path, text })
        };
        read().ok_or(Rejection::Malformed)
    }

    /// The file that [`Self::parse`] reads.
    pub fn to_bytes(&self) -> Vec<u8> {
        let (index, len) = (self.index.to_be_bytes(), (self.text.len() as u32).to_be_bytes());
        let head = self.head.encode();
        [&MAGIC[..], &[VERSION], &head, &index, &self.blinder, &self.path, &len, &self.text]
            .concat()
    }

    /// Returns the line, with its line feed, if `key` has signed it.
    pub fn verify(&self, key: &PublicKey) -> Result<&[u8], Rejection> {
        let context = Context::new(*self.head.context());
        let (digest, shape) = (lines::digest(&self.text), self.head.fields.shape());
        let leaf = head::leaf(head::leaf_prefix(&context), self.index, &digest, &self.blinder);
        let trail = tree::climb(shape, &context, self.index.into(), &leaf.digest(), &self.path);
        match self.head.verify(&[key.clone()].into(), false) {
            Ok(_) if *trail.root() == self.head.root => Ok(&self.text),
            Err(Refusal::UnknownKey) => Err(Rejection::UnknownKey),
            _ => Err(Rejection::BadSignature),
        }
    }

    /// The head of the line's block, which names the key, the log, the file and the time.
    pub fn head(&self) -> &Head {
        &self.head
    }

    /// The line's number in its file.
    pub fn line(&self) -> u64 {
        self.head.fields.first_line + u64::from(self.index)
    }

    /// Whether the signer was not running when the line was written.
    pub fn is_late(&self) -> bool {
        self.head.fields.is_late
    }
}
