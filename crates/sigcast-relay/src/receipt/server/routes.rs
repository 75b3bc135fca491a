//! The routes that `openapi.json` describes.

use std::borrow::Cow;

use hyper::body::Bytes;
use hyper::{Method, StatusCode, header};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use sigcast::receipt::{Receipt, Request};
use tokio::sync::oneshot;

use super::connections::{Connection, Turn};
use super::message::{Problem, RequestBody, Response, read_body, read_document, response};
use super::signer::Job;
use super::{ServerKey, Service, Tokens, receipt_time};
use crate::{metrics, settings};

const MAX_RECEIPT_REQUEST: usize = 1024;
const NO_DOCUMENTS: &str = "this server issues no documents; it needs --document-token-file";
const NO_NONCE: &str = "the path must end in ?nonce=HEX, with the client's nonce";
const EXPIRED: &str = "this replica's delegation does not cover the present time";

type HttpRequest<'a> = hyper::Request<&'a mut RequestBody>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ReceiptRequest<'a> {
    #[serde(borrow)]
    sha256: Cow<'a, str>,
    #[serde(borrow)]
    nonce: Cow<'a, str>,
}

/// With an answer, the client's next turn has begun.
pub(super) async fn route(
    connection: &Connection,
    request: HttpRequest<'_>,
) -> Result<Response, Problem> {
    let (service, is_read) =
        (&connection.service, matches!(*request.method(), Method::GET | Method::HEAD));
    let wrong_method = |allowed| {
        Problem::new(StatusCode::METHOD_NOT_ALLOWED, format!("this path takes {allowed}"))
            .with(header::ALLOW, allowed)
    };
    let (content_type, page): (_, Bytes) = match request.uri().path() {
        "/v1/receipts" if request.method() == Method::POST => {
            return receipt(connection, request).await;
        }
        "/v1/documents" if request.method() == Method::POST => {
            return document(connection, request).await;
        }
        "/v1/receipts" | "/v1/documents" => return Err(wrong_method("POST")),
        "/health" if is_read => ("text/plain", health(service)?.into()),
        "/metrics" if is_read => (metrics::CONTENT_TYPE, metrics_page(service).into()),
        "/openapi.json" if is_read => ("application/json", include_str!("openapi.json").into()),
        "/health" | "/metrics" | "/openapi.json" => return Err(wrong_method("GET, HEAD")),
        _ => {
            let detail = "there is no such path; /openapi.json lists them";
            return Err(Problem::new(StatusCode::NOT_FOUND, detail));
        }
    };
    connection.begin(Turn::Active);
    Ok(response(content_type, page, Bytes::new()))
}

async fn receipt(connection: &Connection, request: HttpRequest<'_>) -> Result<Response, Problem> {
    if let Some(tokens) = &connection.service.credentials().receipt_tokens {
        authorise(tokens, &request)?;
    }
    let body = read_body(request.into_body(), MAX_RECEIPT_REQUEST).await?;
    let text = sigcast_io::text::of_message(&body).unwrap_or_default();
    let asked: ReceiptRequest<'_> = serde_json::from_str(&text).map_err(|cause| {
        Problem::bad_request(format!(r#"{cause}; the body is {{"sha256":"HEX","nonce":"HEX"}}"#))
    })?;
    let request = Request::receipt(field("sha256", &asked.sha256)?, field("nonce", &asked.nonce)?);
    let receipt = issue(connection, request, Bytes::new()).await?;
    connection.begin(Turn::Active);
    Ok(response("text/plain", format!("{receipt}\n"), Bytes::new()))
}

async fn document(connection: &Connection, request: HttpRequest<'_>) -> Result<Response, Problem> {
    match &connection.service.credentials().document_tokens {
        Some(tokens) => authorise(tokens, &request)?,
        None => return Err(Problem::new(StatusCode::FORBIDDEN, NO_DOCUMENTS)),
    }
    let nonce = request.uri().query().and_then(|query| query.strip_prefix("nonce="));
    let nonce = field("nonce", nonce.ok_or_else(|| Problem::bad_request(NO_NONCE))?)?;
    connection.begin(Turn::Document);
    let document = read_document(request.into_body()).await?;
    let request = Request::document(Sha256::digest(&document).into(), nonce);
    let receipt = issue(connection, request, document.clone()).await?;
    connection.begin(Turn::Document);
    Ok(response("application/octet-stream", format!("{receipt}\n"), document))
}

async fn issue(
    connection: &Connection,
    request: Request,
    document: Bytes,
) -> Result<Receipt, Problem> {
    let (reply, receipt) = oneshot::channel();
    connection.pause();
    if !connection.service.receipts.push(Job { request, document, reply }) {
        return Err(Problem::unavailable("the queue is full"));
    }
    let unsigned = || Problem::unavailable("the server cannot sign");
    receipt.await.map_err(|_| health(&connection.service).err().unwrap_or_else(unsigned))
}

fn authorise(tokens: &Tokens, request: &HttpRequest<'_>) -> Result<(), Problem> {
    let detail = match request.headers().get(header::AUTHORIZATION) {
        Some(given) if tokens.admit(given.as_bytes()) => return Ok(()),
        Some(_) => "the token is not one for this path",
        None => "this path needs the header Authorization: Bearer TOKEN",
    };
    Err(Problem::new(StatusCode::UNAUTHORIZED, detail).with(header::WWW_AUTHENTICATE, "Bearer"))
}

fn field(name: &str, text: &str) -> Result<[u8; 32], Problem> {
    settings::parse_hex(text).map_err(|why| Problem::bad_request(format!("{name}: {why}")))
}

fn health(service: &Service) -> Result<&'static str, Problem> {
    match &service.credentials().key {
        ServerKey::Delegated(key) if !key.delegation().validity().contains(&receipt_time()) => {
            Err(Problem::unavailable(EXPIRED))
        }
        _ if service.connections.is_closing() => {
            Err(Problem::unavailable("the server is stopping"))
        }
        _ => Ok("ok\n"),
    }
}

fn metrics_page(service: &Service) -> String {
    let counters = &service.counters;
    counters.waiting.set(service.receipts.waiting() as u64);
    counters.connections.set(service.connections.count() as u64);
    counters.delegation_end_seconds.set(match &service.credentials().key {
        ServerKey::Delegated(key) => key.delegation().validity().end().as_micros() / 1_000_000,
        ServerKey::LongTerm(_) => 0,
    });
    counters.to_openmetrics()
}
