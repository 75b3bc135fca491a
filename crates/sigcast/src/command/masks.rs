//! One-time masks. Two signatures under one mask would let anyone swap their fields in a third, so a
//! mask is never stored or cloned, and leaves the pool by being wiped from it.

use sigcast_core::command::WINDOW_MICROS;
use zeroize::Zeroizing;

use super::key::SecretKey;
use crate::bignum::{KEY_STACK, Limb, Number, wiping_stack};
use crate::flow::Stream;
use crate::fork::{Label, Recipe};
use crate::{Error, random};

pub(super) const MAX_MASKS: usize = 1 << 16;
/// In the pool a mask has its number and its public value, and then its hash and its root.
const HEAD_WORDS: usize = 3;

pub(super) struct Mask {
    pub(super) number: u64,
    pub(super) value: Zeroizing<[u8; 16]>,
    /// Under the checking prime, and so half as long as the root.
    pub(super) hash: Number,
    pub(super) root: Number,
}

/// Makes the masks of one key and stream.
pub(super) struct Masks {
    pub(super) key: SecretKey,
    pub(super) stream: Stream,
}

impl Masks {
    /// Takes the time of one RSA signature.
    pub(super) fn mask(&self, Label { window, number }: Label) -> Result<Mask, Error> {
        let (key, value) = (self.key.public_key(), Zeroizing::new(random::array()?));
        let hash =
            key.modulus().draw(&mut key.core().mask_hash(&self.stream, window, number, &value));
        let root = self.key.root(&hash)?;
        Ok(Mask { number, value, root, hash: self.key.secret.checking_prime().reduce(&hash) })
    }
}

impl Recipe for Masks {
    fn words(&self) -> usize {
        HEAD_WORDS + 3 * self.key.secret.checking_prime().len()
    }

    fn window_micros(&self) -> Option<u64> {
        Some(WINDOW_MICROS)
    }

    fn make(&self, label: Label, words: &mut [u64]) -> Result<(), Error> {
        wiping_stack::<KEY_STACK, _>(|| self.mask(label).map(|mask| mask.write(words)))
    }
}

impl Mask {
    pub(super) fn write(&self, words: &mut [u64]) {
        let (head, numbers) = words.split_at_mut(HEAD_WORDS);
        let (hash, root) = numbers.split_at_mut(self.hash.len());
        let half = |at: usize| Limb::from_ne_bytes(self.value.as_chunks().0[at]);
        head.copy_from_slice(&[self.number, half(0), half(1)]);
        hash.copy_from_slice(&self.hash);
        root.copy_from_slice(&self.root);
    }

    /// `None` for a mask whose number is below `least`.
    pub(super) fn read(words: &[u64], least: u64) -> Option<Self> {
        let (hash, root) = words[HEAD_WORDS..].split_at((words.len() - HEAD_WORDS) / 3);
        let mut mask = Self {
            number: Some(words[0]).filter(|&number| number >= least)?,
            value: Zeroizing::default(),
            hash: Number::new(hash, hash.len()),
            root: Number::new(root, root.len()),
        };
        mask.value.copy_from_slice([words[1], words[2]].map(Limb::to_ne_bytes).as_flattened());
        Some(mask)
    }
}
