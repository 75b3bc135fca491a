//! A block's head: what is signed, how it is stored, and the tree over the block's lines.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::Timestamp;
use crate::bytes::Reader;
use crate::hash::{self, CHUNK, Digest, Message, Prefix, Trailer};
use crate::key::{KeyId, PublicKey};
use crate::receipt::Delegation;
use crate::tree::{Context, Shape, Tree};
use crate::trust::{Keys, RECEIPTS};

/// Starts each block. No name holds a zero byte, so a reader finds the next block after damage.
pub(super) const MAGIC: &[u8; 11] = b"sigcast\0log";
const VERSION: u8 = 1;
const LINE_START: &str = "sigcast-log-head:";
/// A damaged block loses this many lines at most, and its head adds little to each.
pub(super) const MAX_LINES: usize = 4096;
/// The longest that a delegation and a signature may each be.
pub(super) const MAX_PART: usize = 128 << 10;
/// A wide tree takes fewer hashes. Only evidence carries a path, so its length hardly matters.
const DEGREE: u32 = 16;

pub(super) type Seed = [u8; 32];
pub(super) type Blinder = [u8; 16];

#[derive(Clone, Debug)]
pub(super) struct Fields {
    pub(super) key: KeyId,
    pub(super) log: [u8; 16],
    pub(super) number: u64,
    pub(super) previous: Digest,
    pub(super) time: Timestamp,
    /// The latest time that the next block may bear, under a forward-secure key.
    pub(super) due: Timestamp,
    pub(super) file: u64,
    pub(super) first_line: u64,
    pub(super) count: u16,
    pub(super) is_late: bool,
    pub(super) name: String,
    pub(super) delegation: Option<Delegation>,
}

/// The signed part of a block. It commits to the whole log up to there, and tells nothing of any line.
///
/// It is displayed as one line of text. It is only a claim until a [`Verifier`](super::Verifier)
/// has checked it.
#[derive(Clone, Debug)]
pub struct Head {
    pub(super) fields: Fields,
    /// The hash of the fields.
    context: Digest,
    pub(super) root: Digest,
    /// The hash of the fields and the root, which is signed, and which the next block names.
    pub(super) link: Digest,
    pub(super) signature: Vec<u8>,
}

pub(super) enum Unreadable {
    Short,
    Damaged,
}

/// Why a head is refused.
pub(super) enum Refusal {
    UnknownKey,
    Revoked,
    BadSignature,
}

/// Hashes blocks' lines into their trees, and keeps its memory from one block to the next.
#[derive(Default)]
pub(super) struct LineTree {
    pub(super) tree: Tree,
    pub(super) blinders: Vec<Blinder>,
}

impl Fields {
    pub(super) fn next_line(&self) -> u64 {
        self.first_line + u64::from(self.count)
    }

    pub(super) fn shape(&self) -> Shape {
        Shape::new(self.count.into(), DEGREE, size_of::<Digest>())
    }

    fn encode(&self) -> Vec<u8> {
        let delegation = self.delegation.as_ref().map_or(&[][..], Delegation::as_bytes);
        let fields: [&[u8]; 15] = [
            MAGIC,
            &[VERSION],
            self.key.as_bytes(),
            &self.log,
            &self.number.to_be_bytes(),
            &self.previous,
            &self.time.as_micros().to_be_bytes(),
            &self.due.as_micros().to_be_bytes(),
            &self.file.to_be_bytes(),
            &self.first_line.to_be_bytes(),
            &self.count.to_be_bytes(),
            &[self.is_late.into(), self.name.len() as u8],
            self.name.as_bytes(),
            &(delegation.len() as u32).to_be_bytes(),
            delegation,
        ];
        fields.concat()
    }

    fn read(input: &mut Reader<'_>) -> Result<Self, Unreadable> {
        let start = [&MAGIC[..], &[VERSION]].concat();
        if !input.0.iter().zip(&start).all(|(found, wanted)| found == wanted) {
            return Err(Unreadable::Damaged);
        }
        let mut read = || {
            input.slice(start.len())?;
            let (key, log, number) =
                (KeyId::from_bytes(input.take()?), input.take()?, input.u64()?);
            let (previous, time, due) = (input.take()?, input.u64()?, input.u64()?);
            let (file, first_line, count) = (input.u64()?, input.u64()?, input.u16()?);
            let ([late], name) = (input.take()?, input.short_string()?);
            let [time, due] = [time, due].map(Timestamp::from_micros);
            let (is_late, text) = (late == 1, String::from_utf8_lossy(name).into());
            #[rustfmt::skip]
            let fields = Self {
                key, log, number, previous, time, due, file, first_line, count, is_late,
                name: text, delegation: None,
            };
            let is_sound = late <= 1
                && fields.name.as_bytes() == name
                && is_name(&fields.name)
                && usize::from(count) <= MAX_LINES
                && first_line > 0
                && [number, file, first_line].iter().all(|&counter| counter >> 62 == 0);
            Some(is_sound.then_some(fields))
        };
        let fields = read().ok_or(Unreadable::Short)?.ok_or(Unreadable::Damaged)?;
        let delegation = match read_part(input)? {
            [] => None,
            encoded => Some(Delegation::decode(encoded).ok_or(Unreadable::Damaged)?),
        };
        Ok(Self { delegation, ..fields })
    }
}

pub(super) fn is_name(name: &str) -> bool {
    (1..=255).contains(&name.len()) && !name.contains('\0')
}

fn read_part<'a>(input: &mut Reader<'a>) -> Result<&'a [u8], Unreadable> {
    match input.u32().ok_or(Unreadable::Short)? as usize {
        len @ ..=MAX_PART => input.slice(len).ok_or(Unreadable::Short),
        _ => Err(Unreadable::Damaged),
    }
}

impl Head {
    /// Reads a head's line, with anything before it, such as the stamp of a log shipper.
    pub fn parse(line: &[u8]) -> Option<Self> {
        let start = memchr::memmem::find(line, LINE_START.as_bytes())? + LINE_START.len();
        let is_digit = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/=".contains(byte);
        let digits = line[start..].split(|byte| !is_digit(byte)).next()?;
        let bytes = BASE64_STANDARD.decode(digits).ok()?;
        let mut input = Reader(&bytes);
        Self::read(&mut input).ok().filter(|_| input.0.is_empty())
    }

    /// The key that is claimed to have signed.
    pub fn key(&self) -> KeyId {
        self.fields.key
    }

    /// The log's name.
    pub fn name(&self) -> &str {
        &self.fields.name
    }

    /// The signer's time.
    pub fn signed_at(&self) -> Timestamp {
        self.fields.time
    }

    /// By when the signer has promised its next block.
    pub fn due(&self) -> Timestamp {
        self.fields.due
    }

    /// The number of the log's file. The first file that has a line is number 1.
    pub fn file(&self) -> u64 {
        self.fields.file
    }

    /// How many lines of that file are signed up to here.
    pub fn lines(&self) -> u64 {
        self.fields.next_line() - 1
    }

    /// A head that still needs its signature. `root_of` is given the tree's context.
    pub(super) fn new(fields: Fields, root_of: impl FnOnce(&Fields, &Digest) -> Digest) -> Self {
        let context = hash::labelled("sigcast/1/log-context", &[&fields.encode()]);
        let root = root_of(&fields, &context);
        let link = hash::labelled("sigcast/1/log-link", &[&context, &root]);
        Self { fields, context, root, link, signature: Vec::new() }
    }

    pub(super) fn read(input: &mut Reader<'_>) -> Result<Self, Unreadable> {
        let fields = Fields::read(input)?;
        let (root, check) = input.take().zip(input.take::<4>()).ok_or(Unreadable::Short)?;
        let head = Self::new(fields, |_, _| root);
        // This spares a signature check wherever a head is read only to find one's way.
        if !head.link.starts_with(&check) {
            return Err(Unreadable::Damaged);
        }
        Ok(Self { signature: read_part(input)?.into(), ..head })
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let len = (self.signature.len() as u32).to_be_bytes();
        [&self.fields.encode()[..], &self.root, &self.link[..4], &len, &self.signature].concat()
    }

    pub(super) fn signed_message(&self) -> Vec<u8> {
        [&b"sigcast/1/log\0"[..], &self.link].concat()
    }

    /// Returns the trusted key that has signed this head, itself or through a replica.
    pub(super) fn verify<'a>(
        &self,
        keys: &'a Keys,
        allows_replicas: bool,
    ) -> Result<&'a PublicKey, Refusal> {
        let Fields { key, time, delegation, name, .. } = &self.fields;
        let key = keys.get(*key).ok_or(Refusal::UnknownKey)?;
        let signer = match delegation {
            None => key.clone(),
            Some(_) if !allows_replicas => return Err(Refusal::UnknownKey),
            Some(delegation) if !delegation.validity().contains(time) => {
                return Err(Refusal::BadSignature);
            }
            Some(delegation) => delegation.verify(key).map_err(|_| Refusal::BadSignature)?,
        };
        if !signer.verify_at(*time, &self.signed_message(), &self.signature) {
            return Err(Refusal::BadSignature);
        }
        let stream = if allows_replicas { RECEIPTS } else { name };
        let is_trusted = keys.check(key.id(), stream, *time).is_ok();
        let is_revoked = delegation.is_some() && keys.revokes(signer.id());
        (is_trusted && !is_revoked).then_some(key).ok_or(Refusal::Revoked)
    }

    pub(super) fn context(&self) -> &Digest {
        &self.context
    }
}

impl fmt::Display for Head {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{LINE_START}{}", BASE64_STANDARD.encode(self.encode()))
    }
}

impl LineTree {
    /// The root over `digests`, which are as many as `fields` says. Without lines it is all zeros.
    pub(super) fn root(
        &mut self,
        fields: &Fields,
        context: &Digest,
        seed: &Seed,
        digests: &[Digest],
    ) -> Digest {
        if digests.is_empty() {
            return Digest::default();
        }
        let (mut chunk, label) = ([0; CHUNK], b"sigcast/1/log-blinders");
        chunk[..label.len()].copy_from_slice(label);
        chunk[32..].copy_from_slice(seed);
        let prefix = Prefix::new(&chunk);
        let pairs = (0..fields.count.div_ceil(2)).map(|pair| Message {
            prefix,
            body: &[],
            trailer: Trailer::default().with(pair.to_be_bytes()),
        });
        self.blinders.clear();
        hash::digest_all(pairs, |two| self.blinders.extend(two.as_chunks::<16>().0));

        let context = Context::new(*context);
        let prefix = leaf_prefix(&context);
        let lines = (0..).zip(digests).zip(&self.blinders);
        let leaves = lines.map(|((index, digest), blinder)| leaf(prefix, index, digest, blinder));
        self.tree.build(fields.shape(), &context, leaves)
    }
}

pub(super) fn leaf_prefix(context: &Context) -> Prefix {
    context.leaf_prefix(&[0; 31])
}

#[inline]
pub(super) fn leaf<'a>(
    prefix: Prefix,
    index: u16,
    digest: &'a Digest,
    blinder: &Blinder,
) -> Message<'a> {
    let trailer = Trailer::default().with(*blinder).with(index.to_be_bytes());
    Message { prefix, body: digest, trailer }
}
