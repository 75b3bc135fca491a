//! What the server has done, for Prometheus and for its summary.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use sigcast_io::units::count;

use crate::metrics::Page;
use crate::report::{SharedCount, counters};

counters! {
    #[derive(Default)]
    pub struct Counters {
        pub(super) refused: Family<[(&'static str, u16); 1], Counter>,
        pub(super) batch_seconds: BatchSeconds,
    }

    static COUNTERS = {
        receipts: SharedCount => total("Receipts issued");
        documents: SharedCount => total("Documents issued");
        signatures: SharedCount => total("Batches of receipts and documents signed");
        roughtime_replies: SharedCount => total("Roughtime requests answered");
        roughtime_batches: SharedCount => total("Times that Roughtime's gate closed");
        roughtime_ignored: SharedCount
            => total("Roughtime requests that were invalid, or came while it could not sign");
        waiting: SharedCount => gauge("Requests waiting for the signer");
        connections: SharedCount => gauge("Open connections");
        delegation_end_seconds: SharedCount
            => gauge("When the replica's key expires, since 1970; 0 for never");
    }
}

pub(super) struct BatchSeconds(pub(super) Histogram);

impl Default for BatchSeconds {
    fn default() -> Self {
        Self(Histogram::new(exponential_buckets(25e-6, 4.0, 9)))
    }
}

impl Counters {
    pub fn summary(&self) -> String {
        format!(
            "issued {} and {} with {}; answered {}, and ignored {}",
            count(self.receipts.get(), "receipt"),
            count(self.documents.get(), "document"),
            count(self.signatures.get(), "signature"),
            count(self.roughtime_replies.get(), "Roughtime request"),
            self.roughtime_ignored.get(),
        )
    }

    pub(super) fn to_openmetrics(&self) -> String {
        let (refused, seconds) = (self.refused.clone(), self.batch_seconds.0.clone());
        Page::of(COUNTERS, self).encode(|registry| {
            registry.register("refused", "HTTP requests refused, by status", refused);
            registry.register("batch_seconds", "The time to sign and log a batch", seconds);
        })
    }
}
