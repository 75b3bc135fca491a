//! Declares each counter once, with its places in the JSON report, the summary and the metrics.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::gauge::Gauge;

/// Declares a struct and the table of its counters. A row of the table is one of:
///
/// ```text
/// name: u64 => places;              adds a field to the struct
/// name = |it| number => places;     shows a number that is kept elsewhere
/// ```
///
/// The places are calls to [`Counter`]'s methods.
macro_rules! counters {
    (
        $(#[$attribute:meta])*
        pub struct $name:ident { $($other_fields:tt)* }
        static $table:ident = {
            $($counter:ident $(: $field:ty)? $(= $read:expr)? => $($place:ident $arguments:tt).+;)*
        }
    ) => {
        $(#[$attribute])*
        pub struct $name {
            $($other_fields)*
            $($(pub $counter: $field,)?)*
        }

        pub(crate) static $table: &[$crate::report::Counter<$name>] = &[$(
            $crate::report::Counter::<$name>::new(
                stringify!($counter),
                $(|it| <$field as $crate::report::Count>::count(&it.$counter))? $($read)?
            )$(.$place $arguments)+
        ),*];
    };
}
pub(crate) use counters;

/// A field for a counter that several threads change.
pub(crate) type SharedCount = Gauge<u64, AtomicU64>;

/// A type that a counter's field can have.
pub(crate) trait Count {
    fn count(&self) -> u64;
}

impl Count for u64 {
    fn count(&self) -> u64 {
        *self
    }
}

impl Count for SharedCount {
    fn count(&self) -> u64 {
        self.get()
    }
}

/// One number of a `T`, and the places that show it.
pub(crate) struct Counter<T> {
    pub(crate) name: &'static str,
    pub(crate) read: fn(&T) -> u64,
    /// With the metric's help text.
    pub(crate) metric: Option<(MetricType, &'static str)>,
    pub(super) is_in_json: fn(&T) -> bool,
    /// The line's rank in the summary, and its text.
    pub(super) summary: Option<(u8, &'static str)>,
    pub(super) is_lower_bound: fn(&T) -> bool,
}

impl<T> Counter<T> {
    pub(crate) const fn new(name: &'static str, read: fn(&T) -> u64) -> Self {
        let (is_in_json, is_lower_bound) = (|_: &T| false, |_: &T| false);
        Self { name, read, metric: None, is_in_json, summary: None, is_lower_bound }
    }

    /// A metric that only rises.
    pub(crate) const fn total(self, help: &'static str) -> Self {
        Self { metric: Some((MetricType::Counter, help)), ..self }
    }

    /// A metric that can fall too.
    pub(crate) const fn gauge(self, help: &'static str) -> Self {
        Self { metric: Some((MetricType::Gauge, help)), ..self }
    }

    /// A member of the JSON report, in the table's order.
    pub(super) const fn json(self, is_in_json: fn(&T) -> bool) -> Self {
        Self { is_in_json, ..self }
    }

    /// A line of the summary, unless the count is zero. Lines of a lower `rank` come first.
    pub(super) const fn summary(self, rank: u8, text: &'static str) -> Self {
        Self { summary: Some((rank, text)), ..self }
    }

    pub(super) const fn lower_bound_if(self, is_lower_bound: fn(&T) -> bool) -> Self {
        Self { is_lower_bound, ..self }
    }
}
