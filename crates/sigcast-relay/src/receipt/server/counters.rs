//! What the server has done, for Prometheus and for its summary.

use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use sigcast_io::units::count;

pub struct Counters {
    pub(super) receipts: Counter,
    pub(super) documents: Counter,
    pub(super) signatures: Counter,
    pub(super) batch_seconds: Histogram,
    pub(super) refused: Family<[(&'static str, u16); 1], Counter>,
    pub(super) time_replies: Counter,
    pub(super) time_batches: Counter,
    pub(super) time_ignored: Counter,
    pub(super) waiting: Gauge,
    pub(super) connections: Gauge,
    pub(super) delegation_end: Gauge,
}

impl Default for Counters {
    fn default() -> Self {
        Self {
            receipts: Counter::default(),
            documents: Counter::default(),
            signatures: Counter::default(),
            batch_seconds: Histogram::new(exponential_buckets(25e-6, 4.0, 9)),
            refused: Family::default(),
            time_replies: Counter::default(),
            time_batches: Counter::default(),
            time_ignored: Counter::default(),
            waiting: Gauge::default(),
            connections: Gauge::default(),
            delegation_end: Gauge::default(),
        }
    }
}

impl Counters {
    pub fn summary(&self) -> String {
        format!(
            "issued {} and {} with {}; answered {}, and ignored {}",
            count(self.receipts.get(), "receipt"),
            count(self.documents.get(), "document"),
            count(self.signatures.get(), "signature"),
            count(self.time_replies.get(), "Roughtime request"),
            self.time_ignored.get(),
        )
    }

    pub(super) fn to_openmetrics(&self) -> String {
        let mut registry = Registry::with_prefix("sigcast");
        for (name, help, counter) in [
            ("receipts", "Receipts issued", &self.receipts),
            ("documents", "Documents issued", &self.documents),
            ("signatures", "Batches of receipts and documents signed", &self.signatures),
            ("roughtime_replies", "Roughtime requests answered", &self.time_replies),
            ("roughtime_batches", "Times that Roughtime's gate closed", &self.time_batches),
            (
                "roughtime_ignored",
                "Roughtime requests that were invalid, or came while it could not sign",
                &self.time_ignored,
            ),
        ] {
            registry.register(name, help, counter.clone());
        }
        for (name, help, gauge) in [
            ("waiting", "Requests waiting for the signer", &self.waiting),
            ("connections", "Open connections", &self.connections),
            (
                "delegation_end_seconds",
                "When the replica's key expires, since 1970; 0 for never",
                &self.delegation_end,
            ),
        ] {
            registry.register(name, help, gauge.clone());
        }
        let dropped: Counter = Counter::default();
        dropped.inc_by(sigcast_io::console::dropped_messages());
        registry.register(
            "messages_dropped",
            "Messages for which standard error had no room",
            dropped,
        );
        registry.register("refused", "HTTP requests refused, by status", self.refused.clone());
        registry.register(
            "batch_seconds",
            "The time to sign and log a batch",
            self.batch_seconds.clone(),
        );
        let mut page = String::new();
        // Writing to a string cannot fail.
        let _ = text::encode(&mut page, &registry);
        page
    }
}
