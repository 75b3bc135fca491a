//! The routes that `openapi.json` describes.

use std::borrow::Cow;

use hyper::body::Bytes;
use hyper::{Method, StatusCode, header};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use sigcast::receipt::{Receipt, Request};
use tokio::sync::oneshot;

use super::body::{self, RequestBody};
use super::reply::{Problem, Response, response};
use crate::receipt::server::connections::{Turn, Visitor};
use crate::receipt::server::signer::Job;
use crate::receipt::server::{ServerKey, Service, Tokens, receipt_time};
use crate::{metrics, settings};

const MAX_RECEIPT_REQUEST: usize = 1024;
const EXPIRED: &str = "this replica's delegation does not cover the present time";

type HttpRequest<'a> = hyper::Request<&'a mut RequestBody>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Asked<'a> {
    #[serde(borrow)]
    sha256: Cow<'a, str>,
    #[serde(borrow)]
    nonce: Cow<'a, str>,
}

/// With an answer, the client's next turn has begun.
pub(super) async fn route(
    visitor: &Visitor,
    request: HttpRequest<'_>,
) -> Result<Response, Problem> {
    let (service, is_read) =
        (&visitor.service, matches!(*request.method(), Method::GET | Method::HEAD));
    let wrong_method = |allowed| {
        Problem::new(StatusCode::METHOD_NOT_ALLOWED, format!("this path takes {allowed}"))
            .with(header::ALLOW, allowed)
    };
    let (content_type, page): (_, Bytes) = match request.uri().path() {
        "/v1/receipts" if request.method() == Method::POST => {
            return receipt(visitor, request).await;
        }
        "/v1/documents" if request.method() == Method::POST => {
            return document(visitor, request).await;
        }
        "/v1/receipts" | "/v1/documents" => return Err(wrong_method("POST")),
        "/health" if is_read => ("text/plain", health(service)?.into()),
        "/metrics" if is_read => (metrics::CONTENT_TYPE, metrics_page(service).into()),
        "/openapi.json" if is_read => ("application/json", include_str!("openapi.json").into()),
        "/health" | "/metrics" | "/openapi.json" => return Err(wrong_method("GET, HEAD")),
        _ => {
            return Err(Problem::new(
                StatusCode::NOT_FOUND,
                "there is no such path; /openapi.json lists them",
            ));
        }
    };
    visitor.begin(Turn::Seated);
    Ok(response(content_type, page, Bytes::new()))
}

async fn receipt(visitor: &Visitor, request: HttpRequest<'_>) -> Result<Response, Problem> {
    visitor
        .service
        .credentials()
        .receipt_tokens
        .as_ref()
        .map_or(Ok(()), |tokens| authorise(tokens, &request))?;
    let body = body::read(request.into_body(), MAX_RECEIPT_REQUEST).await?;
    let text = sigcast_io::text::of_message(&body).unwrap_or_default();
    let asked: Asked<'_> = serde_json::from_str(&text).map_err(|cause| {
        Problem::new(
            StatusCode::BAD_REQUEST,
            format!(r#"{cause}; the body is {{"sha256":"HEX","nonce":"HEX"}}"#),
        )
    })?;
    let request = Request::receipt(field("sha256", &asked.sha256)?, field("nonce", &asked.nonce)?);
    let receipt = issue(visitor, request, Bytes::new()).await?;
    visitor.begin(Turn::Seated);
    Ok(response("text/plain", format!("{receipt}\n"), Bytes::new()))
}

async fn document(visitor: &Visitor, request: HttpRequest<'_>) -> Result<Response, Problem> {
    let disabled = || {
        Problem::new(
            StatusCode::FORBIDDEN,
            "this server issues no documents; it needs --document-token-file",
        )
    };
    authorise(
        visitor.service.credentials().document_tokens.as_ref().ok_or_else(disabled)?,
        &request,
    )?;
    let nonce = request.uri().query().and_then(|query| query.strip_prefix("nonce="));
    let nonce = nonce.ok_or_else(|| {
        Problem::new(
            StatusCode::BAD_REQUEST,
            "the path must end in ?nonce=HEX, with the client's nonce",
        )
    })?;
    let nonce = field("nonce", nonce)?;
    visitor.begin(Turn::Trusted);
    let document = body::read_document(request.into_body()).await?;
    let receipt = issue(
        visitor,
        Request::document(Sha256::digest(&document).into(), nonce),
        document.clone(),
    )
    .await?;
    visitor.begin(Turn::Trusted);
    Ok(response("application/octet-stream", format!("{receipt}\n"), document))
}

async fn issue(visitor: &Visitor, request: Request, document: Bytes) -> Result<Receipt, Problem> {
    let (reply, receipt) = oneshot::channel();
    visitor.pause();
    if !visitor.service.receipts.enter(Job { request, document, reply }) {
        return Err(Problem::unavailable("the queue is full"));
    }
    receipt.await.map_err(|_| {
        health(&visitor.service)
            .err()
            .unwrap_or_else(|| Problem::unavailable("the server cannot sign"))
    })
}

fn authorise(tokens: &Tokens, request: &HttpRequest<'_>) -> Result<(), Problem> {
    match request.headers().get(header::AUTHORIZATION) {
        Some(given) if tokens.admit(given.as_bytes()) => Ok(()),
        given => {
            let detail = if given.is_some() {
                "the token is not one for this path"
            } else {
                "this path needs the header Authorization: Bearer TOKEN"
            };
            Err(Problem::new(StatusCode::UNAUTHORIZED, detail)
                .with(header::WWW_AUTHENTICATE, "Bearer"))
        }
    }
}

fn field(name: &str, text: &str) -> Result<[u8; 32], Problem> {
    settings::parse_hex(text)
        .map_err(|why| Problem::new(StatusCode::BAD_REQUEST, format!("{name}: {why}")))
}

fn health(service: &Service) -> Result<&'static str, Problem> {
    match &service.credentials().key {
        ServerKey::Delegated(key) if !key.delegation().validity().contains(&receipt_time()) => {
            Err(Problem::unavailable(EXPIRED))
        }
        _ if service.seats.is_closing() => Err(Problem::unavailable("the server is stopping")),
        _ => Ok("ok\n"),
    }
}

fn metrics_page(service: &Service) -> String {
    let counters = &service.counters;
    counters.waiting.set(service.receipts.waiting() as u64);
    counters.connections.set(service.seats.connections() as u64);
    counters.delegation_end_seconds.set(match &service.credentials().key {
        ServerKey::Delegated(key) => key.delegation().validity().end().as_micros() / 1_000_000,
        ServerKey::LongTerm(_) => 0,
    });
    counters.to_openmetrics()
}
