//! Multiplies together the entries that a command selects, from tables of signatures or of hashes.

use std::sync::Arc;

use hashbrown::HashMap;
use zeroize::Zeroizing;

use super::body::Codes;
use super::condensed::{self, Secret};
use super::field::Code;
use super::key::{Entries, PublicKey};
use super::wire::Header;
use crate::bignum::{Limb, Modulus};
use crate::hash;

/// Products of a wide field's bytes that are kept, such as one for each address.
const RECURRING: usize = 4096;

/// A wide field's position, and its value.
type Name = (usize, Option<u128>);

pub(super) struct Products {
    key: PublicKey,
    /// With it the products are under its checking prime, and not under the modulus.
    secret: Option<Arc<Secret>>,
    entries: Arc<Entries>,
    /// A slot for each of `RECURRING`, and then one for each wide field of the command in hand.
    products: Entries,
    slots: HashMap<Name, usize>,
    /// Slots are used in turn.
    names: Vec<Name>,
    next_slot: usize,
    pending: Vec<Name>,
}

impl Products {
    pub(super) fn new(
        key: &PublicKey,
        secret: Option<&Arc<Secret>>,
        entries: Arc<Entries>,
    ) -> Self {
        let wide = key.schema().layout.wide.len();
        let kept = if wide == 0 { 0 } else { RECURRING };
        Self {
            products: vec![0; (kept + wide) * modulus_of(key, secret).len()].into(),
            // At most half full, it never has to grow.
            slots: HashMap::with_capacity(2 * kept + 2),
            names: Vec::with_capacity(kept),
            next_slot: 0,
            pending: Vec::with_capacity(wide),
            key: key.clone(),
            secret: secret.cloned(),
            entries,
        }
    }

    /// Of the entries' hashes. The first table's are [scaled](condensed::scale), and so each product is. Without a
    /// secret they also make up for a mask's hash that was [drawn shifted](Modulus::draw_shifted).
    pub(super) fn of_hashes(key: &PublicKey, secret: Option<&Arc<Secret>>) -> Self {
        let (modulus, layout) = (modulus_of(key, secret), &key.schema().layout);
        let mut first = modulus.widen(if secret.is_some() { &[1] } else { &[0, 0, 1] });
        modulus.enter_montgomery(&mut first);
        condensed::scale(modulus, &mut first);
        let mut entries = Zeroizing::new(Vec::with_capacity(layout.entries() * modulus.len()));
        for entry in 0..layout.entries() {
            let mut hash = modulus.reduce(&key.entry_hash(entry));
            modulus.enter_montgomery(&mut hash);
            if layout.place_of(entry).0 == 0 {
                modulus.multiply(&mut hash, &first);
            }
            entries.extend_from_slice(&hash);
        }
        Self::new(key, secret, entries.into())
    }

    /// `codes` are those of `body`. All that chooses an entry is public.
    pub(super) fn multiply(
        &mut self,
        product: &mut [Limb],
        header: &Header,
        (body, codes): (&[u8], &Codes<'_>),
    ) {
        let (modulus, layout) =
            (modulus_of(&self.key, self.secret.as_ref()), &self.key.schema().layout);
        let place = |at: usize| at * modulus.len()..(at + 1) * modulus.len();
        let times =
            |product: &mut [Limb], entry| modulus.multiply(product, &self.entries[place(entry)]);
        // A word of each cache line is read first, so that they are all fetched at once.
        let lines =
            layout.small_entries(header.millis, codes).flat_map(|entry| place(entry).step_by(8));
        std::hint::black_box(lines.fold(0, |any, word| any | self.entries[word]));
        layout.small_entries(header.millis, codes).for_each(|entry| times(product, entry));

        self.pending.clear();
        for wide in &layout.wide {
            let name = (
                wide.field,
                if let Code::Number(number) = codes[wide.field] { Some(number) } else { None },
            );
            let slot = self.slots.get(&name).copied().unwrap_or_else(|| {
                let (slot, mut entries) =
                    (RECURRING + self.pending.len(), layout.wide_entries(wide, name.1));
                let part = &mut self.products[place(slot)];
                entries
                    .by_ref()
                    .take(1)
                    .for_each(|first| part.copy_from_slice(&self.entries[place(first)]));
                entries.for_each(|entry| times(part, entry));
                self.pending.push(name);
                slot
            });
            modulus.multiply(product, &self.products[place(slot)]);
        }

        if layout.has_digest() {
            // Nobody knows the mask before the content is chosen.
            let digest = hash::labelled(
                "sigcast/1/command-content",
                &[self.key.id().as_bytes(), &header.mask, body],
            );
            layout.digest_entries(digest).for_each(|entry| times(product, entry));
        }
    }

    /// Keeps the last command's new products. Call it once that has verified, so that neither junk nor a fault stays.
    pub(super) fn remember(&mut self) {
        let len = modulus_of(&self.key, self.secret.as_ref()).len();
        for (from, name) in (RECURRING..).zip(self.pending.drain(..)) {
            let slot = self.next_slot;
            match self.names.get_mut(slot) {
                Some(oldest) => _ = self.slots.remove(&std::mem::replace(oldest, name)),
                None => self.names.push(name),
            }
            self.products.copy_within(from * len..(from + 1) * len, slot * len);
            self.slots.insert(name, slot);
            self.next_slot = (slot + 1) % RECURRING;
        }
    }
}

fn modulus_of<'a>(key: &'a PublicKey, secret: Option<&'a Arc<Secret>>) -> &'a Modulus {
    secret.map_or(&key.rsa().modulus, |secret| secret.checking_prime())
}
