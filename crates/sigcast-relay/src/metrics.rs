//! Counters as Prometheus reads them, and the thread that serves a relay's.

use std::convert::Infallible;
use std::fmt;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{self, HeaderValue};
use hyper::server::conn::http1;
use hyper::{Response, StatusCode};
use hyper_util::rt::TokioIo;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use sigcast_io::{console, os};
use tokio::sync::Semaphore;

use crate::report::{COUNTERS, Counter, InputReport, Report};

/// With one request to a connection and a time limit on it, idle clients cannot hold the server.
const MAX_CONNECTIONS: usize = 64;
const CONNECTION_TIME: Duration = Duration::from_secs(5);
pub(crate) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The server of a relay's latest report.
#[derive(Clone)]
pub struct Metrics {
    latest: Arc<Mutex<Arc<Report>>>,
    pub address: SocketAddr,
}

impl Metrics {
    pub fn serve(address: SocketAddr, first: Report) -> Result<Self> {
        let listener = TcpListener::bind(address)
            .with_context(|| format!("cannot serve metrics on {address}"))?;
        listener.set_nonblocking(true)?;
        let metrics =
            Self { latest: Arc::new(Mutex::new(first.into())), address: listener.local_addr()? };
        let served = metrics.clone();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        os::spawn("metrics", move || runtime.block_on(accept(listener, served)))?;
        Ok(metrics)
    }

    pub fn update(&self, report: Report) {
        *os::lock(&self.latest) = report.into();
    }

    fn page(&self) -> String {
        let report = os::lock(&self.latest).clone();
        let mut page = Page::of(COUNTERS, &report);
        let reasons = report.rejected.iter();
        page.total("rejected", "Datagrams refused")
            .extend(reasons.map(|&(reason, count)| (vec![("reason", reason.into())], count)));

        let keys = || report.keys.iter().map(|key| (vec![("key_id", key.key.to_string())], key));
        page.total("key_delivered", "Payloads that one key has signed")
            .extend(keys().map(|(labels, key)| (labels, key.delivered)));
        page.total("key_forbidden", "What one key has signed beyond its limits")
            .extend(keys().map(|(labels, key)| (labels, key.forbidden)));

        if let Some(list) = report.list {
            page.add("trust_serial", MetricType::Gauge, "The serial of the trust list in force")
                .push((Vec::new(), list.serial));
            page.add("trust_ends_seconds", MetricType::Gauge, "When that list ends, since 1970")
                .push((Vec::new(), list.ends.as_micros() / 1_000_000));
            page.total("trust_failures", "Fetches of the trust list that gave none to take")
                .push((Vec::new(), list.failures));
        }

        let outputs = report.unsent_by_output.iter();
        page.total("output_unsent", "Datagrams that one output did not take").extend(
            outputs.map(|(name, count)| (vec![("output", console::printable(name))], *count)),
        );

        let labels = |InputReport { stream, input, .. }: &InputReport| {
            vec![("stream", console::printable(stream)), ("input", console::printable(input))]
        };
        page.total("input_received", "Datagrams on one input")
            .extend(report.inputs.iter().map(|line| (labels(line), line.received)));
        page.add("input_lost", MetricType::Gauge, "Packets missing on one input")
            .extend(report.inputs.iter().map(|line| (labels(line), line.lost)));
        page.encode(|_| {})
    }
}

async fn accept(listener: tokio::net::TcpListener, metrics: Metrics) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let metrics = metrics.clone();
        let service = hyper::service::service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(respond(request.uri().path(), &metrics)))
        });
        let connection = http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(16 << 10)
            .serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move {
            let _ = tokio::time::timeout(CONNECTION_TIME, connection).await;
            drop(permit);
        });
    }
}

fn respond(path: &str, metrics: &Metrics) -> Response<Full<Bytes>> {
    let (status, content_type, body) = match path {
        "/metrics" => (StatusCode::OK, CONTENT_TYPE, metrics.page()),
        _ => (StatusCode::NOT_FOUND, "text/plain", "The metrics are at /metrics.\n".into()),
    };
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// The metrics of one moment.
#[derive(Debug)]
pub(crate) struct Page(Vec<Metric>);

#[derive(Debug)]
struct Metric {
    name: &'static str,
    kind: MetricType,
    help: &'static str,
    samples: Samples,
}

/// Each value behind its labels.
type Samples = Vec<(Vec<(&'static str, String)>, u64)>;

impl Page {
    /// The counters that are metrics, and the one metric that every process has.
    pub(crate) fn of<T>(counters: &[Counter<T>], source: &T) -> Self {
        let mut page = Self(Vec::new());
        for counter in counters {
            if let Some((kind, help)) = counter.metric {
                page.add(counter.name, kind, help).push((Vec::new(), (counter.read)(source)));
            }
        }
        page.total("messages_dropped", "Messages for which standard error had no room")
            .push((Vec::new(), console::dropped_messages()));
        page
    }

    /// `add_more` registers metrics of other kinds, such as histograms.
    pub(crate) fn encode(self, add_more: impl FnOnce(&mut Registry)) -> String {
        let (mut registry, mut page) = (Registry::with_prefix("sigcast"), String::new());
        add_more(&mut registry);
        registry.register_collector(Box::new(self));
        // Writing to a string cannot fail.
        let _ = text::encode(&mut page, &registry);
        page
    }

    fn total(&mut self, name: &'static str, help: &'static str) -> &mut Samples {
        self.add(name, MetricType::Counter, help)
    }

    fn add(&mut self, name: &'static str, kind: MetricType, help: &'static str) -> &mut Samples {
        let at = self.0.len();
        self.0.push(Metric { name, kind, help, samples: Vec::new() });
        &mut self.0[at].samples
    }
}

impl Collector for Page {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        for &Metric { name, kind, help, ref samples } in &self.0 {
            let mut metric = out.encode_descriptor(name, help, None, kind)?;
            let encode = |sample: &mut MetricEncoder, value: &u64| match kind {
                MetricType::Gauge => sample.encode_gauge(value),
                _ => sample.encode_counter::<NoLabelSet, _, u64>(value, None),
            };
            for (labels, value) in samples {
                match labels.is_empty() {
                    true => encode(&mut metric, value)?,
                    false => encode(&mut metric.encode_family(labels)?, value)?,
                }
            }
        }
        Ok(())
    }
}
