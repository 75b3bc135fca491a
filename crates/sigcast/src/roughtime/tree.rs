//! Roughtime's own tree. It is SHA-512, and full, since a client is not told its size.

use crate::hash::sha512::{self, Message};

const LEAF: u8 = 0;
const NODE: u8 = 1;
const SERVER: u8 = 0xff;

/// A dialect uses the first 32 bytes, or all.
pub(super) type Hash = sha512::Digest;

fn leaf(covered: &[u8]) -> Message<'_> {
    [&[LEAF], covered, &[]]
}

fn node([left, right]: [&[u8]; 2]) -> Message<'_> {
    [&[NODE], left, right]
}

fn digest_all<'a>(messages: impl Iterator<Item = Message<'a>>) -> Vec<Hash> {
    let messages = Vec::from_iter(messages);
    let mut digests = vec![[0; 64]; messages.len()];
    sha512::digest_all(&messages, &mut digests);
    digests
}

/// The value of a request's SRV tag.
pub(super) fn server_id(long_term_key: &[u8]) -> [u8; 32] {
    sha512::digest([&[SERVER], long_term_key, &[]]).as_chunks().0[0]
}

/// The root that a path leads to; `None` if the index has bits beyond it.
pub(super) fn climb(covered: &[u8], mut index: u32, path: &[u8], width: usize) -> Option<Hash> {
    let step = |own: Hash, sibling: &[u8]| {
        let pair = if index & 1 == 0 { [&own[..width], sibling] } else { [sibling, &own[..width]] };
        index >>= 1;
        sha512::digest(node(pair))
    };
    let root = path.chunks(width).fold(sha512::digest(leaf(covered)), step);
    (index == 0 && path.len().is_multiple_of(width) && path.len() <= 32 * width).then_some(root)
}

/// A tree's levels, from the leaves up. A level of odd length is filled up with zeros.
pub(super) struct Tree {
    levels: Vec<Vec<Hash>>,
    width: usize,
}

impl Tree {
    /// Takes what each leaf covers. There is at least one.
    pub(super) fn new<'a>(covered: impl Iterator<Item = &'a [u8]>, width: usize) -> Self {
        let (mut levels, mut level) = (Vec::new(), digest_all(covered.map(leaf)));
        while level.len() > 1 {
            level.resize(level.len().next_multiple_of(2), [0; 64]);
            let parents = level.chunks(2).map(|pair| node([&pair[0][..width], &pair[1][..width]]));
            let parents = digest_all(parents);
            levels.push(std::mem::replace(&mut level, parents));
        }
        levels.push(level);
        Self { levels, width }
    }

    pub(super) fn root(&self) -> &[u8] {
        &self.levels[self.levels.len() - 1][0][..self.width]
    }

    pub(super) fn write_path(&self, index: usize, path: &mut Vec<u8>) {
        path.clear();
        for (height, level) in self.levels[..self.levels.len() - 1].iter().enumerate() {
            path.extend_from_slice(&level[index >> height ^ 1][..self.width]);
        }
    }
}
