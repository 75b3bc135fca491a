//! Which tables a schema has, and which entry of each a command selects. It selects exactly one, so
//! no factor can be left out or repeated.

use std::ops::Range;

use super::field::{Code, Field};

/// A mask is for one window, and two tables give the milliseconds within it.
pub(super) const WINDOW_BITS: u32 = 20;
const TIME_TABLE: usize = 1 << (WINDOW_BITS / 2);
/// Small fields share a table of up to this size. A larger one has a table for each byte.
const LARGEST_TABLE: u128 = 4096;

#[derive(Clone, Debug)]
pub(super) struct Layout {
    /// Each table's entries, numbered through all tables.
    tables: Vec<Range<usize>>,
    merged: Vec<Merged>,
    pub(super) wide: Vec<Wide>,
    /// For the digest of free-form content.
    digest_tables: Range<usize>,
}

#[derive(Clone, Debug, Default)]
struct Merged {
    /// Each with its number of codes. The last is for an absent field.
    fields: Vec<(usize, usize)>,
    size: usize,
}

#[derive(Clone, Debug)]
pub(super) struct Wide {
    pub(super) field: usize,
    tables: Range<usize>,
}

impl Layout {
    pub(super) fn new(fields: &[Field]) -> Self {
        let mut layout =
            Self { tables: Vec::new(), merged: Vec::new(), wide: Vec::new(), digest_tables: 0..0 };
        layout.add_tables([TIME_TABLE; 2]);
        let sizes = fields.iter().enumerate().filter_map(|(at, field)| {
            Some((at, field.last()?.saturating_add(1 + u128::from(field.is_optional))))
        });
        for (at, size) in sizes.clone().filter(|(_, size)| (2..=LARGEST_TABLE).contains(size)) {
            layout.merge(at, size as usize);
        }
        layout.add_tables(Vec::from_iter(layout.merged.iter().map(|merged| merged.size)));
        for (at, _) in sizes.filter(|(_, size)| *size > LARGEST_TABLE) {
            let (field, lower_bytes) = (&fields[at], fields[at].width() - 1);
            let top = (field.last().unwrap_or(0) >> (8 * lower_bytes)) as usize
                + 1
                + usize::from(field.is_optional);
            let tables = layout.add_tables([top].into_iter().chain(vec![256; lower_bytes]));
            layout.wide.push(Wide { field: at, tables });
        }
        if fields.iter().any(|field| field.last().is_none()) {
            layout.digest_tables = layout.add_tables([256; 32]);
        }
        layout
    }

    pub(super) fn entries(&self) -> usize {
        self.tables.last().map_or(0, |last| last.end)
    }

    /// An entry's table, and its position there.
    pub(super) fn place_of(&self, entry: usize) -> (u16, u16) {
        let table = self.tables.partition_point(|table| table.end <= entry);
        (table as u16, (entry - self.tables[table].start) as u16)
    }

    pub(super) fn has_digest(&self) -> bool {
        !self.digest_tables.is_empty()
    }

    /// The entries of the time and of the small fields.
    pub(super) fn small_entries(
        &self,
        millis: u64,
        codes: &[Code<'_>],
    ) -> impl Iterator<Item = usize> {
        let millis = (millis % (1 << WINDOW_BITS)) as usize;
        let merged = self.merged.iter().map(|merged| {
            merged.fields.iter().fold(0, |position, &(field, size)| match codes[field] {
                Code::Number(number) => position * size + number as usize,
                _ => position * size + size - 1,
            })
        });
        [millis / TIME_TABLE, millis % TIME_TABLE]
            .into_iter()
            .chain(merged)
            .zip(&self.tables)
            .map(|(position, table)| table.start + position)
    }

    /// An absent field has the first table's last entry, and the others' first.
    pub(super) fn wide_entries(
        &self,
        wide: &Wide,
        number: Option<u128>,
    ) -> impl Iterator<Item = usize> {
        let (tables, bytes) =
            (&self.tables[wide.tables.clone()], number.unwrap_or(0).to_be_bytes());
        tables.iter().enumerate().map(move |(at, table)| match (at, number) {
            (0, None) => table.end - 1,
            _ => table.start + usize::from(bytes[16 - tables.len() + at]),
        })
    }

    pub(super) fn digest_entries(&self, digest: [u8; 32]) -> impl Iterator<Item = usize> {
        self.tables[self.digest_tables.clone()]
            .iter()
            .zip(digest)
            .map(|(table, byte)| table.start + usize::from(byte))
    }

    /// Into the first table that has room.
    fn merge(&mut self, field: usize, size: usize) {
        let has_room = |merged: &Merged| merged.size * size <= LARGEST_TABLE as usize;
        let at = self.merged.iter().position(has_room).unwrap_or_else(|| {
            self.merged.push(Merged { fields: Vec::new(), size: 1 });
            self.merged.len() - 1
        });
        self.merged[at].fields.push((field, size));
        self.merged[at].size *= size;
    }

    fn add_tables(&mut self, sizes: impl IntoIterator<Item = usize>) -> Range<usize> {
        let first = self.tables.len();
        for size in sizes {
            self.tables.push(self.entries()..self.entries() + size);
        }
        first..self.tables.len()
    }
}
