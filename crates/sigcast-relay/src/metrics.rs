//! Serves a relay's counters to Prometheus, from a thread of its own.

use std::convert::Infallible;
use std::fmt;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use http_body_util::Full;
use hyper::body::Bytes;
use hyper::server::conn::http1;
use hyper::{Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use sigcast_io::{console, os};
use tokio::sync::Semaphore;

use crate::report::{KeyReport, LineReport, Report};

/// With one request to a connection and a time limit on it, idle clients cannot hold the server.
const MAX_CONNECTIONS: usize = 64;
const CONNECTION_TIME: Duration = Duration::from_secs(5);
pub(crate) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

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
        let mut registry = Registry::with_prefix("sigcast");
        registry.register_collector(Box::new(metrics.clone()));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        os::spawn("metrics", move || runtime.block_on(accept(listener, Arc::new(registry))))?;
        Ok(metrics)
    }

    pub fn update(&self, report: Report) {
        *self.latest.lock().unwrap_or_else(PoisonError::into_inner) = report.into();
    }
}

async fn accept(listener: tokio::net::TcpListener, registry: Arc<Registry>) {
    let seats = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(seat) = seats.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let registry = registry.clone();
        let service = hyper::service::service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(respond(request.uri().path(), &registry)))
        });
        let connection = http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(16 << 10)
            .serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move {
            let _ = tokio::time::timeout(CONNECTION_TIME, connection).await;
            drop(seat);
        });
    }
}

fn respond(path: &str, registry: &Registry) -> Response<Full<Bytes>> {
    let mut body = String::new();
    let (status, content_type) =
        match path == "/metrics" && text::encode(&mut body, registry).is_ok() {
            true => (StatusCode::OK, CONTENT_TYPE),
            false => {
                body = "The metrics are at /metrics.\n".into();
                (StatusCode::NOT_FOUND, "text/plain")
            }
        };
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, header::HeaderValue::from_static(content_type));
    response
}

impl Collector for Metrics {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        let report = self.latest.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let commands = report.commands.unwrap_or_default();
        for (name, help, value) in [
            (
                "received",
                "Datagrams received, less those waiting",
                report.received - report.waiting,
            ),
            ("delivered", "Payloads passed on", report.delivered),
            ("duplicate", "Copies of what was already accepted", report.duplicate),
            (
                "before_restart",
                "Authentic, but perhaps delivered before a restart",
                report.before_restart,
            ),
            ("signatures", "Signatures made or checked", report.signatures),
            ("manifests", "Manifests made or verified", report.manifests),
            (
                "kernel_drops",
                "Datagrams dropped at a socket before they were read; a lower bound with receive offload",
                report.misses.kernel_drops,
            ),
            (
                "filtered",
                "Datagrams from a sender or interface that an input leaves out",
                report.misses.filtered,
            ),
            (
                "unsent",
                "Datagrams that an output did not take; a lower bound for a socket",
                report.failures.unsent,
            ),
            (
                "messages_dropped",
                "Messages for which standard error had no room",
                console::dropped_messages(),
            ),
            ("unfit", "Payloads that an output cannot carry", report.failures.unfit),
            ("signed_slowly", "Commands that found no mask ready", commands.slow),
            ("reloads", "Reloads that took effect", report.reloads),
            ("failed_reloads", "Reloads that were refused", report.failed_reloads),
        ] {
            out.encode_descriptor(name, help, None, MetricType::Counter)?
                .encode_counter::<[(&str, &str); 0], _, u64>(&value, None)?;
        }
        for (name, help, value) in [
            ("lost", "Payloads missing; it falls when a late one comes", report.lost),
            ("incomplete", "Payloads of which only some pieces came", report.incomplete),
            ("waiting", "Payloads waiting for their manifest", report.waiting),
            ("inputs_down", "Inputs whose interface is gone or down", report.misses.down),
            ("outputs_down", "Outputs that are failing or stuck", report.failures.down),
            ("masks_ready", "Commands that could be signed the fast way", commands.masks_ready),
        ] {
            out.encode_descriptor(name, help, None, MetricType::Gauge)?
                .encode_gauge(&(value as i64))?;
        }

        let mut rejected =
            out.encode_descriptor("rejected", "Datagrams refused", None, MetricType::Counter)?;
        for (reason, value) in &report.rejected {
            rejected
                .encode_family(&[("reason", *reason)])?
                .encode_counter::<[(&str, &str); 0], _, u64>(value, None)?;
        }
        for (name, help, count) in [
            (
                "key_delivered",
                "Payloads that one key has signed",
                (|key| key.delivered) as fn(&KeyReport) -> u64,
            ),
            ("key_forbidden", "What one key has signed beyond its limits", |key| key.forbidden),
        ] {
            let mut by_key = out.encode_descriptor(name, help, None, MetricType::Counter)?;
            for key in &report.keys {
                by_key
                    .encode_family(&[("key_id", key.key.to_string())])?
                    .encode_counter::<[(&str, &str); 0], _, u64>(&count(key), None)?;
            }
        }
        let mut unsent = out.encode_descriptor(
            "output_unsent",
            "Datagrams that one output did not take",
            None,
            MetricType::Counter,
        )?;
        for (output, value) in &report.unsent_by_output {
            unsent
                .encode_family(&[("output", console::printable(output))])?
                .encode_counter::<[(&str, &str); 0], _, u64>(value, None)?;
        }
        let labels = |line: &LineReport| {
            [
                ("stream", console::printable(&line.stream)),
                ("input", console::printable(&line.input)),
            ]
        };
        let mut received = out.encode_descriptor(
            "input_received",
            "Datagrams on one input",
            None,
            MetricType::Counter,
        )?;
        for line in &report.lines {
            received
                .encode_family(&labels(line))?
                .encode_counter::<[(&str, &str); 0], _, u64>(&line.received, None)?;
        }
        let mut lost = out.encode_descriptor(
            "input_lost",
            "Packets missing on one input",
            None,
            MetricType::Gauge,
        )?;
        report.lines.iter().try_for_each(|line| {
            lost.encode_family(&labels(line))?.encode_gauge(&(line.lost as i64))
        })
    }
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Metrics({})", self.address)
    }
}
