//! The trailer on a packet, and the hashes that lead from the packet to what is signed.

use std::sync::Arc;

use arrayvec::ArrayVec;

use super::binding::Tie;
use super::charter::Suite;
use super::epoch::EpochKey;
use super::ip::{self, Outline};
use super::public::Group;
use super::{PacketError, time_of};
use crate::Timestamp;
use crate::bytes::Reader;
use crate::flow::Rejection;
use crate::hash::{self, Digest, Message, Prefix};
use crate::tree::{self, Context, Shape, Tree};

/// The most packets under one signature.
pub(super) const MAX_COUNT: usize = 256;
const FOOTER_LEN: usize = 25;
const MAGIC: [u8; 3] = *b"SCG";
/// The versions of a trailer, which follow the magic. The second has a tie before its footer.
const UNBOUND: u8 = 1;
const BOUND: u8 = 2;
const NAT: u8 = 4;
const INCREMENTAL: u8 = 8;
/// In a hashed stamp only, where it says that a tie follows.
const TIED: u8 = 16;
const STAMP_LEN: usize = 19;

/// What a packet's trailer claims. None of it is verified.
#[derive(Clone, Copy, Debug)]
pub struct Trailer<'a> {
    /// The packet as its sender gave it, except that its header still counts the trailer.
    pub packet: &'a [u8],
    pub(super) stamp: Stamp,
    pub(super) form: Form<'a>,
    /// The signature, which starts with T1.
    pub signature: &'a [u8],
}

/// What a signature says about all that it covers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Stamp {
    pub(super) group: [u8; 8],
    pub(super) epoch: u16,
    pub(super) seconds: u64,
    pub(super) is_behind_nat: bool,
    pub(super) tie: Option<Tie>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Form<'a> {
    /// A leaf of a tree whose root is signed. Its leaves are numbered up to `last`.
    Block { last: u8, index: u8, path: &'a [u8] },
    /// Signed itself, beside the root of a tree of `earlier` packets.
    Window { earlier: u8, root: Digest },
    /// One of those earlier packets, with its own T1 and time, and the later packet's leaf and signature.
    Covered { earlier: u8, index: u8, path: &'a [u8], t1: [u8; 48], seconds: u64, covering: Digest },
}

/// What has to be true for a packet to be authentic.
pub(super) struct Claim {
    pub(super) outline: Outline,
    pub(super) leaf: Digest,
    pub(super) message: Digest,
    /// A digest of the message and the signature.
    pub(super) id: Digest,
}

/// The tree under one signature.
pub(super) struct SaltedTree {
    shape: Shape,
    context: Context,
    leaves: Prefix,
}

impl<'a> Trailer<'a> {
    /// Reads the end of a whole IP packet.
    pub fn parse(packet: &'a [u8]) -> Result<Self, Rejection> {
        let [rest @ .., version @ (UNBOUND | BOUND)] = packet else {
            return Err(Rejection::Unsigned);
        };
        Self::read(rest.strip_suffix(&MAGIC).ok_or(Rejection::Unsigned)?, *version)
            .filter(|_| ip::stated_len(packet) == Some(packet.len()))
            .ok_or(Rejection::Malformed)
    }

    /// The start of the group's id.
    pub fn group_hint(&self) -> [u8; 8] {
        self.stamp.group
    }

    /// The epoch of the signature.
    pub fn epoch(&self) -> u16 {
        self.stamp.epoch
    }

    /// When the packet was signed, by its sender's clock, in whole seconds.
    pub fn signed_at(&self) -> Timestamp {
        time_of(self.own_stamp().seconds)
    }

    /// Whether the fields that a NAT changes are left unsigned.
    pub fn is_behind_nat(&self) -> bool {
        self.stamp.is_behind_nat
    }

    /// Whether the packet was signed with a [`Binding`](super::Binding), as a tunnel's packets are.
    pub fn is_bound(&self) -> bool {
        self.stamp.tie.is_some()
    }

    /// `block`, `window` or `covered`.
    pub fn form(&self) -> &'static str {
        ["block", "window", "covered"][usize::from(self.form.footer()[2])]
    }

    /// How many packets the signature covers.
    pub fn covers(&self) -> usize {
        usize::from(self.form.footer()[0]) + 1
    }

    fn read(mut rest: &'a [u8], version: u8) -> Option<Self> {
        let mut last = |len: usize| rest.split_off(rest.len().checked_sub(len)?..);
        let mut footer = Reader(last(FOOTER_LEN - MAGIC.len() - 1)?);
        let (group, epoch, seconds, [count, index, flags]) =
            (footer.take()?, footer.u16()?, footer.u64()?, footer.take()?);
        let suite = if flags & INCREMENTAL == 0 { Suite::Compact } else { Suite::Incremental };
        let tie =
            if version == BOUND { Some(*last(size_of::<Tie>())?.first_chunk()?) } else { None };
        let signature = last(suite.signature_len())?;
        let form = match flags & !(NAT | INCREMENTAL) {
            0 if index <= count => {
                let path = last(shape(usize::from(count) + 1).path_len(index.into()))?;
                Form::Block { last: count, index, path }
            }
            1 if index == 0 => Form::Window { earlier: count, root: *last(32)?.first_chunk()? },
            2 if index < count => {
                let mut own = Reader(last(48 + 8 + 32)?);
                let path = last(shape(count.into()).path_len(index.into()))?;
                let (t1, seconds, covering) = (own.take()?, own.u64()?, own.take()?);
                Form::Covered { earlier: count, index, path, t1, seconds, covering }
            }
            _ => return None,
        };
        let stamp = Stamp { group, epoch, seconds, is_behind_nat: flags & NAT != 0, tie };
        Some(Self { packet: rest, stamp, form, signature })
    }

    /// Replaces the content of `out` with the packet and this trailer, which have room in one IP packet.
    pub(super) fn write(&self, out: &mut Vec<u8>) {
        out.clear();
        out.extend_from_slice(self.packet);
        match &self.form {
            Form::Block { path, .. } => out.extend_from_slice(path),
            Form::Window { root, .. } => out.extend(root),
            Form::Covered { path, t1, seconds, covering, .. } => {
                out.extend([*path, t1, &seconds.to_be_bytes(), covering].concat())
            }
        }
        let (stamp, [count, index, form]) = (self.stamp.encode(), self.form.footer());
        let suite =
            if self.signature.len() == Suite::Compact.signature_len() { 0 } else { INCREMENTAL };
        let (tie, flags) = (&stamp[STAMP_LEN..], form | stamp[18] & NAT | suite);
        for part in [self.signature, tie, &stamp[..18], &[count, index, flags], &MAGIC] {
            out.extend_from_slice(part);
        }
        out.push(if self.is_bound() { BOUND } else { UNBOUND });
        ip::set_len(out);
    }

    pub(super) fn key_in(&self, group: &Group) -> Result<Arc<EpochKey>, Rejection> {
        let key = (group.hint() == self.stamp.group).then(|| group.key(self.stamp.epoch));
        key.flatten().ok_or(Rejection::UnknownKey)
    }

    /// Whether the packet's epoch had ended by its own time, or by the second `arrived`.
    pub(super) fn is_late(&self, group: &Group, arrived: u64) -> bool {
        Some(self.stamp.seconds.max(self.own_stamp().seconds).max(arrived))
            >= group.end_of(self.stamp.epoch)
    }

    pub(super) fn t1(&self) -> [u8; 48] {
        self.signature.as_chunks().0[0]
    }

    /// The stamp in this packet's leaf. A covered packet has a time of its own.
    pub(super) fn own_stamp(&self) -> Stamp {
        match self.form {
            Form::Covered { seconds, .. } => Stamp { seconds, ..self.stamp },
            _ => self.stamp,
        }
    }

    pub(super) fn claim(&self, scratch: &mut Vec<u8>) -> Result<Claim, Rejection> {
        let t1 = if let Form::Covered { t1, .. } = self.form { t1 } else { self.t1() };
        let (leaf, outline) =
            leaf(self.packet, self.own_stamp(), &t1, scratch).map_err(|_| Rejection::Malformed)?;
        let climb = |count: usize, index: u8, path| {
            SaltedTree::new(self.stamp, &self.t1(), count).climb(index, &leaf, path)
        };
        let message = match self.form {
            Form::Block { last, index, path } => {
                block_message(self.stamp, last, &climb(usize::from(last) + 1, index, path))
            }
            Form::Window { earlier, root } => window_message(self.stamp, earlier, &root, &leaf),
            Form::Covered { earlier, index, path, covering, .. } => {
                window_message(self.stamp, earlier, &climb(earlier.into(), index, path), &covering)
            }
        };
        let id = hash::labelled("sigcast/1/group-claim", &[&message, self.signature]);
        Ok(Claim { outline, leaf, message, id })
    }
}

impl Form<'_> {
    /// The count less one, the index and the form's number.
    fn footer(&self) -> [u8; 3] {
        match *self {
            Self::Block { last, index, .. } => [last, index, 0],
            Self::Window { earlier, .. } => [earlier, 0, 1],
            Self::Covered { earlier, index, .. } => [earlier, index, 2],
        }
    }
}

impl Stamp {
    fn encode(&self) -> ArrayVec<u8, { STAMP_LEN + size_of::<Tie>() }> {
        let mut bytes = [0; STAMP_LEN];
        let mut out = crate::bytes::Writer(&mut bytes);
        out.put(self.group);
        out.put(self.epoch.to_be_bytes());
        out.put(self.seconds.to_be_bytes());
        out.put([if self.is_behind_nat { NAT } else { 0 } | self.tie.map_or(0, |_| TIED)]);
        bytes.into_iter().chain(self.tie.into_iter().flatten()).collect()
    }
}

impl SaltedTree {
    /// T1 is new for each signature, and so salts its tree.
    pub(super) fn new(stamp: Stamp, t1: &[u8; 48], count: usize) -> Self {
        let parts = [&stamp.encode()[..], t1, &(count as u16).to_be_bytes()];
        let digest = hash::labelled("sigcast/1/group-tree", &parts);
        let context = Context::new(digest);
        Self { shape: shape(count), context, leaves: context.leaf_prefix(&[0; 31]) }
    }

    /// Takes as many leaves as the tree was made for, and returns the root.
    pub(super) fn build<'a>(
        &self,
        tree: &mut Tree,
        leaves: impl Iterator<Item = &'a Digest>,
    ) -> Digest {
        let messages = (0..=u8::MAX).zip(leaves).map(|(index, body)| self.leaf(index, body));
        tree.build(self.shape, &self.context, messages)
    }

    pub(super) fn path(&self, tree: &Tree, index: u8) -> Vec<u8> {
        let mut path = vec![0; self.shape.path_len(index.into())];
        tree.write_path(self.shape, index.into(), &mut path);
        path
    }

    fn climb(&self, index: u8, body: &Digest, path: &[u8]) -> Digest {
        let leaf = self.leaf(index, body).digest();
        *tree::climb(self.shape, &self.context, index.into(), &leaf, path).root()
    }

    fn leaf<'a>(&self, index: u8, body: &'a Digest) -> Message<'a> {
        Message { prefix: self.leaves, body, trailer: hash::Trailer::default().with([index]) }
    }
}

/// Room for the longest trailer, which is a covered packet's, so that any packet can become evidence.
pub(super) fn has_room(packet: &[u8], suite: Suite, is_bound: bool) -> bool {
    let (proof, tie) = (8 * 32 + 48 + 8 + 32, if is_bound { size_of::<Tie>() } else { 0 });
    packet.len() + proof + suite.signature_len() + tie + FOOTER_LEN <= ip::longest(packet)
}

/// T1 makes the leaves of two equal packets differ.
pub(super) fn leaf(
    packet: &[u8],
    stamp: Stamp,
    t1: &[u8; 48],
    scratch: &mut Vec<u8>,
) -> Result<(Digest, Outline), PacketError> {
    packet.clone_into(scratch);
    let outline = ip::make_steady(scratch, stamp.is_behind_nat)?;
    Ok((hash::labelled("sigcast/1/group-leaf", &[&stamp.encode(), t1, scratch]), outline))
}

pub(super) fn block_message(stamp: Stamp, last: u8, root: &Digest) -> Digest {
    hash::labelled("sigcast/1/group-block", &[&stamp.encode(), &[last], root])
}

pub(super) fn window_message(stamp: Stamp, earlier: u8, root: &Digest, leaf: &Digest) -> Digest {
    hash::labelled("sigcast/1/group-window", &[&stamp.encode(), &[earlier], root, leaf])
}

fn shape(count: usize) -> Shape {
    Shape::new(count as u32, 2, 32)
}
