//! Roughtime's own tree. It is SHA-512, and full, since a client is not told its size.

use arrayvec::ArrayVec;
use aws_lc_rs::digest::{SHA512, digest};

/// The longest request that is answered. No client pads beyond an MTU.
pub(super) const MAX_PACKET: usize = 2047;

const LEAF: u8 = 0;
const NODE: u8 = 1;
const SERVER: u8 = 0xff;

/// A dialect uses the first 32 bytes, or all.
pub(super) type Hash = [u8; 64];

fn hash(kind: u8, parts: [&[u8]; 2]) -> Hash {
    let mut input = ArrayVec::<u8, { MAX_PACKET + 1 }>::new();
    input.push(kind);
    parts
        .iter()
        .for_each(|part| input.try_extend_from_slice(part).expect("callers bound the length"));
    let mut hash = [0; 64];
    hash.copy_from_slice(digest(&SHA512, &input).as_ref());
    hash
}

/// `covered` is no longer than [`MAX_PACKET`].
pub(super) fn leaf(covered: &[u8]) -> Hash {
    hash(LEAF, [covered, &[]])
}

/// The value of a request's SRV tag.
pub(super) fn server_id(long_term_key: &[u8]) -> [u8; 32] {
    hash(SERVER, [long_term_key, &[]]).as_chunks().0[0]
}

/// The root that a path leads to; `None` if the index has bits beyond it.
pub(super) fn climb(leaf: Hash, mut index: u32, path: &[u8], width: usize) -> Option<Hash> {
    let step = |node: Hash, sibling: &[u8]| {
        let pair =
            if index & 1 == 0 { [&node[..width], sibling] } else { [sibling, &node[..width]] };
        index >>= 1;
        hash(NODE, pair)
    };
    let root = path.chunks(width).fold(leaf, step);
    (index == 0 && path.len().is_multiple_of(width) && path.len() <= 32 * width).then_some(root)
}

/// Its levels, from the leaves up. One of odd length is filled up with zeros.
pub(super) struct Tree {
    levels: Vec<Vec<Hash>>,
    width: usize,
}

impl Tree {
    /// There is at least one leaf.
    pub(super) fn new(leaves: Vec<Hash>, width: usize) -> Self {
        let (mut levels, mut level) = (Vec::new(), leaves);
        while level.len() > 1 {
            level.resize(level.len().next_multiple_of(2), [0; 64]);
            let parents = level
                .chunks(2)
                .map(|pair| hash(NODE, [&pair[0][..width], &pair[1][..width]]))
                .collect();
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
