//! The dates and the streams for which a key of any kind is trusted.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use hashbrown::HashSet;
use sigcast_core::{Stream, Timestamp};

pub(super) const END_OF_TIME: Timestamp = Timestamp::from_micros(u64::MAX);

#[derive(Clone, Debug)]
pub(crate) struct Scope {
    /// A revoked key's are empty.
    pub(crate) dates: RangeInclusive<Timestamp>,
    /// `None` stands for all streams.
    streams: Option<Streams>,
}

#[derive(Clone, Debug, Default)]
struct Streams {
    names: BTreeSet<String>,
    prefixes: Vec<String>,
    /// A packet carries no name, so a prefix covers only the streams whose names have been given.
    hashes: HashSet<Stream>,
}

impl Default for Scope {
    fn default() -> Self {
        Self { dates: Timestamp::default()..=END_OF_TIME, streams: None }
    }
}

impl Scope {
    /// Each pattern is a name, or the start of names followed by `*`.
    pub(crate) fn limit_to(&mut self, patterns: impl IntoIterator<Item = impl AsRef<str>>) {
        let mut streams = Streams::default();
        for pattern in patterns {
            match pattern.as_ref().strip_suffix('*') {
                Some(prefix) => streams.prefixes.push(prefix.into()),
                None => {
                    streams.hashes.insert(Stream::named(pattern.as_ref()));
                    streams.names.insert(pattern.as_ref().into());
                }
            }
        }
        self.streams = (!streams.prefixes.iter().any(String::is_empty)).then_some(streams);
    }

    pub(crate) fn patterns(&self) -> Vec<String> {
        let Some(Streams { names, prefixes, .. }) = &self.streams else { return vec!["*".into()] };
        names.iter().cloned().chain(prefixes.iter().map(|prefix| format!("{prefix}*"))).collect()
    }

    #[inline]
    pub(crate) fn covers(&self, signed_at: Timestamp) -> bool {
        self.dates.contains(&signed_at)
    }

    #[inline]
    pub(crate) fn allows_name(&self, name: &str) -> bool {
        self.streams.as_ref().is_none_or(|Streams { names, prefixes, .. }| {
            names.contains(name) || prefixes.iter().any(|prefix| name.starts_with(prefix))
        })
    }

    #[inline]
    pub(crate) fn allows_stream(&self, stream: &Stream) -> bool {
        self.streams.as_ref().is_none_or(|streams| streams.hashes.contains(stream))
    }

    /// Allows `stream` if `name` is allowed.
    pub(super) fn learn(&mut self, name: &str, stream: Stream) {
        if self.allows_name(name)
            && let Some(streams) = &mut self.streams
        {
            streams.hashes.insert(stream);
        }
    }

    pub(super) fn end_before(&mut self, time: Timestamp) {
        self.dates = match time.as_micros().checked_sub(1).map(Timestamp::from_micros) {
            Some(last) => *self.dates.start()..=last.min(*self.dates.end()),
            None => END_OF_TIME..=Timestamp::default(),
        };
    }
}
