//! Which tables a schema has, and which entry of each a command selects. A command selects exactly
//! one, so no factor can be left out or repeated.

use arrayvec::ArrayVec;

use super::schema::{Code, Definition, Field, MAX_FIELDS, Value};

pub const MAX_ENTRIES: usize = 1 << 17;
/// Two tables of this size give the millisecond within a mask's window.
pub(super) const TIME_TABLE: u16 = 1 << 10;
/// Small fields share a table of up to this size. A wide field has a table for each byte.
const LARGEST_TABLE: u16 = 4096;
const DIGEST_BYTES: usize = 32;

/// A schema's fields, and their tables.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    fields: ArrayVec<Field, MAX_FIELDS>,
    /// The two of the time, and those that small fields share.
    small_tables: ArrayVec<Table, { 2 + MAX_FIELDS }>,
    small: ArrayVec<SmallField, MAX_FIELDS>,
    wide: ArrayVec<WideField, MAX_FIELDS>,
    /// The first table for the digest of free-form content.
    content: Option<Table>,
    /// An empty table after all others.
    end: Table,
}

/// Why fields make no schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SchemaFault<'a> {
    /// There are this many fields, which is none or too many.
    FieldCount(usize),
    /// The field of this name is wrong, in the way that the text says.
    Field(&'a str, &'static str),
    /// The tables would have this many entries.
    TooManyEntries(usize),
}

/// One place in a key's tables.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub table: u16,
    pub position: u16,
    /// The entry's number, counted through all tables.
    pub index: usize,
}

/// The value of a field that has a table for each byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WideValue {
    /// Counts the wide fields only.
    pub field: usize,
    /// `None` if the field is absent.
    pub number: Option<u128>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Table {
    number: u16,
    size: u16,
    /// The index of the first entry.
    start: u32,
}

#[derive(Clone, Copy, Debug)]
struct SmallField {
    field: u8,
    table: u8,
    /// The number of codes. In an optional field the last is for absence.
    size: u16,
}

#[derive(Clone, Copy, Debug)]
struct WideField {
    field: u8,
    bytes: u8,
    /// The table of the highest byte.
    first: Table,
}

impl Layout {
    pub fn new<'a, L: Iterator<Item = Value<'a>> + Clone>(
        definitions: impl Iterator<Item = Definition<'a, L>> + Clone,
    ) -> Result<Self, SchemaFault<'a>> {
        let mut layout = Self::default();
        layout.fill(definitions).map(|()| layout)
    }

    /// Lays out the fields in this layout, which must be empty.
    pub(super) fn fill<'a, L: Iterator<Item = Value<'a>> + Clone>(
        &mut self,
        definitions: impl Iterator<Item = Definition<'a, L>> + Clone,
    ) -> Result<(), SchemaFault<'a>> {
        let count = definitions.clone().count();
        if !(1..=MAX_FIELDS).contains(&count) {
            return Err(SchemaFault::FieldCount(count));
        }
        let mut names = ArrayVec::<_, MAX_FIELDS>::new();
        for definition in definitions {
            let repeat = names.contains(&definition.name).then_some("is there twice");
            if let Some(fault) = repeat.or(definition.fault()) {
                return Err(SchemaFault::Field(definition.name, fault));
            }
            names.push(definition.name);
            self.fields.push(definition.field);
        }
        self.lay_out();
        match self.entry_count() {
            ..=MAX_ENTRIES => Ok(()),
            entries => Err(SchemaFault::TooManyEntries(entries)),
        }
    }

    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    pub fn wide_field_count(&self) -> usize {
        self.wide.len()
    }

    pub fn entry_count(&self) -> usize {
        self.end.start as usize
    }

    /// The entries of all tables in order, from the one with the index `first`.
    pub fn entries_from(&self, first: usize) -> impl Iterator<Item = Entry> {
        let wide = self.wide.iter().flat_map(|wide| wide.first.with_bytes(wide.bytes.into()));
        let content = self.content.into_iter().flat_map(|table| table.with_bytes(DIGEST_BYTES));
        self.small_tables.iter().copied().chain(wide).chain(content).flat_map(move |table| {
            let skipped = first.saturating_sub(table.start as usize).min(table.size.into());
            (skipped as u16..table.size).map(move |position| table.entry(position))
        })
    }

    /// The entries of the time and of the small fields.
    #[inline]
    pub(super) fn small_entries(
        &self,
        millis: u32,
        codes: &[Code<'_>],
    ) -> impl Iterator<Item = Entry> + Clone {
        let mut positions = [0; 2 + MAX_FIELDS];
        positions[0] = (millis / u32::from(TIME_TABLE)) as u16;
        positions[1] = (millis % u32::from(TIME_TABLE)) as u16;
        for small in &self.small {
            let digit = match codes[usize::from(small.field)] {
                Code::Number(number) => number as u16,
                _ => small.size - 1,
            };
            let position = &mut positions[usize::from(small.table)];
            *position = *position * small.size + digit;
        }
        self.small_tables.iter().zip(positions).map(|(table, position)| table.entry(position))
    }

    /// An absent field has the first table's last entry, and the others' first.
    #[inline]
    pub(super) fn wide_entries(
        &self,
        codes: &[Code<'_>],
    ) -> impl Iterator<Item = (WideValue, impl Iterator<Item = Entry> + Clone)> {
        self.wide.iter().enumerate().map(|(field, wide)| {
            let code = codes[usize::from(wide.field)];
            let number = if let Code::Number(number) = code { Some(number) } else { None };
            let (top, count) = (wide.first, usize::from(wide.bytes));
            let bytes = number.unwrap_or(0).to_be_bytes().into_iter().skip(16 - count);
            let entries = top.with_bytes(count).zip(bytes).map(move |(table, byte)| {
                let is_absent = number.is_none() && table.number == top.number;
                table.entry(if is_absent { table.size - 1 } else { byte.into() })
            });
            (WideValue { field, number }, entries)
        })
    }

    /// `None` unless some field is free-form.
    #[inline]
    pub(super) fn content_entries(
        &self,
        digest: impl FnOnce() -> [u8; DIGEST_BYTES],
    ) -> Option<impl Iterator<Item = Entry> + Clone> {
        let tables = self.content?.with_bytes(DIGEST_BYTES);
        Some(tables.zip(digest()).map(|(table, byte)| table.entry(byte.into())))
    }

    fn lay_out(&mut self) {
        let mut sizes = ArrayVec::<u16, { 2 + MAX_FIELDS }>::from_iter([TIME_TABLE; 2]);
        let size_of = |field: &Field| {
            field.last().map_or(0, |last| last.saturating_add(1 + u128::from(field.is_optional)))
        };
        let is_small = |size| (2..=LARGEST_TABLE.into()).contains(&size);
        let numbered = (0..).zip(self.fields.iter().map(size_of));
        for (field, size) in numbered.filter(|&(_, size)| is_small(size)) {
            // A small field joins the first table that has room.
            let has_room = |&at: &usize| is_small(size * u128::from(sizes[at]));
            let table = (2..sizes.len()).find(has_room).unwrap_or(sizes.len());
            if table == sizes.len() {
                sizes.push(1);
            }
            sizes[table] *= size as u16;
            self.small.push(SmallField { field, table: table as u8, size: size as u16 });
        }
        self.small_tables = sizes.into_iter().map(|size| self.end.claim(size, 1)).collect();
        let is_wide = |field: &Field| size_of(field) > LARGEST_TABLE.into();
        for (at, field) in (0..).zip(&self.fields).filter(|(_, field)| is_wide(field)) {
            let bytes = field.width();
            let highest = (field.last().unwrap_or(0) >> (8 * (bytes - 1))) as u16;
            let first = self.end.claim(highest + 1 + u16::from(field.is_optional), bytes);
            self.wide.push(WideField { field: at, bytes: bytes as u8, first });
        }
        if self.fields.iter().any(|field| field.last().is_none()) {
            self.content = Some(self.end.claim(256, DIGEST_BYTES));
        }
    }
}

impl Table {
    #[inline]
    fn entry(self, position: u16) -> Entry {
        Entry { table: self.number, position, index: self.start as usize + usize::from(position) }
    }

    /// The table of 256 entries that follows this one.
    #[inline]
    fn next(self) -> Self {
        Self { number: self.number + 1, size: 256, start: self.start + u32::from(self.size) }
    }

    /// This table and those of the further bytes: `count` in all.
    #[inline]
    fn with_bytes(self, count: usize) -> impl Iterator<Item = Self> + Clone {
        core::iter::successors(Some(self), |table| Some(table.next())).take(count)
    }

    /// Puts a table of `size` and `count - 1` tables for bytes here, moves past them, and returns the first.
    fn claim(&mut self, size: u16, count: usize) -> Self {
        let first = Self { size, ..*self };
        *self = Self { size: 0, ..(0..count).fold(first, |table, _| table.next()) };
        first
    }
}
