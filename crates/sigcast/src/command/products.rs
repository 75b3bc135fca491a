//! Multiplies together the entries that a command selects, from tables of signatures or of hashes.

use std::sync::Arc;

use hashbrown::HashMap;
use sigcast_core::command::{Arithmetic, Entry, WideValue};
use zeroize::Zeroizing;

use super::condensed::{self, Secret};
use super::key::{Entries, PublicKey};
use crate::bignum::{Modulus, Number};
use crate::hash::Xof;

/// Products of a wide field's bytes that are kept, such as one for each address.
const RECURRING: usize = 4096;

pub(super) struct Products {
    key: PublicKey,
    /// With a secret the products are under its checking prime, and not under the modulus.
    secret: Option<Arc<Secret>>,
    entries: Arc<Entries>,
    /// A slot for each of `RECURRING`, and then one for each wide field of the command in hand.
    products: Entries,
    slots: HashMap<WideValue, usize>,
    /// What each slot holds. Slots are used in turn.
    values: Vec<WideValue>,
    next_slot: usize,
    /// For each wide field of the command in hand, its value if no slot had that.
    pending: Vec<Option<WideValue>>,
}

impl Products {
    pub(super) fn new(
        key: &PublicKey,
        secret: Option<&Arc<Secret>>,
        entries: Arc<Entries>,
    ) -> Self {
        let wide = key.core().layout().wide_field_count();
        let kept = if wide == 0 { 0 } else { RECURRING };
        Self {
            products: vec![0; (kept + wide) * modulus_of(key, secret).len()].into(),
            // At most half full, the map never has to grow.
            slots: HashMap::with_capacity(2 * kept + 2),
            values: Vec::with_capacity(kept),
            next_slot: 0,
            pending: vec![None; wide],
            key: key.clone(),
            secret: secret.cloned(),
            entries,
        }
    }

    /// Products of the entries' hashes. The first table's are [scaled](condensed::scale), and so each product is. Without a
    /// secret they also make up for a mask's hash that was [drawn shifted](Modulus::draw_shifted).
    pub(super) fn of_hashes(key: &PublicKey, secret: Option<&Arc<Secret>>) -> Self {
        let (modulus, layout) = (modulus_of(key, secret), key.core().layout());
        let mut first = modulus.widen(if secret.is_some() { &[1] } else { &[0, 0, 1] });
        modulus.enter_montgomery(&mut first);
        condensed::scale(modulus, &mut first);
        let mut entries = Zeroizing::new(Vec::with_capacity(layout.entry_count() * modulus.len()));
        for entry in layout.entries_from(0) {
            let mut hash = modulus.reduce(&key.entry_hash(entry));
            modulus.enter_montgomery(&mut hash);
            if entry.table == 0 {
                modulus.multiply(&mut hash, &first);
            }
            entries.extend_from_slice(&hash);
        }
        Self::new(key, secret, entries.into())
    }

    /// Keeps the last command's new products. Call this once that command has verified, so that
    /// neither junk nor a fault stays.
    pub(super) fn remember(&mut self) {
        let len = self.modulus().len();
        for value in self.pending.iter_mut().filter_map(Option::take) {
            let (slot, from) = (self.next_slot, RECURRING + value.field);
            match self.values.get_mut(slot) {
                Some(oldest) => _ = self.slots.remove(&std::mem::replace(oldest, value)),
                None => self.values.push(value),
            }
            self.products.copy_within(from * len..(from + 1) * len, slot * len);
            self.slots.insert(value, slot);
            self.next_slot = (slot + 1) % RECURRING;
        }
    }

    fn modulus(&self) -> &Modulus {
        modulus_of(&self.key, self.secret.as_ref())
    }
}

impl Arithmetic for Products {
    type Number = Number;

    fn draw(&self, mut hash: Xof) -> Number {
        self.modulus().draw_shifted(&mut hash)
    }

    fn multiply(&mut self, product: &mut Number, entries: impl Iterator<Item = Entry> + Clone) {
        let modulus = self.modulus();
        let factors =
            entries.map(|entry| &self.entries[entry.index * modulus.len()..][..modulus.len()]);
        // A word of each cache line is read first, so that they are all fetched at once.
        let lines = factors.clone().flat_map(|factor| factor.iter().step_by(8));
        std::hint::black_box(lines.fold(0, |any, word| any | word));
        factors.for_each(|factor| modulus.multiply(product, factor));
    }

    fn multiply_wide(
        &mut self,
        product: &mut Number,
        value: WideValue,
        entries: impl Iterator<Item = Entry> + Clone,
    ) {
        let (modulus, kept) = (modulus_of(&self.key, self.secret.as_ref()), self.slots.get(&value));
        let place = |at: usize| at * modulus.len()..(at + 1) * modulus.len();
        let part = &mut self.products[place(kept.copied().unwrap_or(RECURRING + value.field))];
        self.pending[value.field] = kept.is_none().then_some(value);
        if kept.is_none() {
            let mut factors = entries.map(|entry| &self.entries[place(entry.index)]);
            factors.next().inspect(|first| part.copy_from_slice(first));
            factors.for_each(|factor| modulus.multiply(part, factor));
        }
        modulus.multiply(product, part);
    }

    fn is_cube(&self, product: &Number, root: &[u8]) -> bool {
        condensed::is_cube_root(self.modulus(), &Number::from_bytes(root), product)
    }
}

fn modulus_of<'a>(key: &'a PublicKey, secret: Option<&'a Arc<Secret>>) -> &'a Modulus {
    secret.map_or(key.modulus(), |secret| secret.checking_prime())
}
