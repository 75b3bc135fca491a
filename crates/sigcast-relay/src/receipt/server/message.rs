//! HTTP's messages: bounded request bodies, responses and refusals.

use http_body_util::{BodyExt, Full};
use hyper::StatusCode;
use hyper::body::{Body, Buf, Bytes, Incoming};
use hyper::header::{self, HeaderName, HeaderValue};
use serde_json::json;
use tokio::sync::{Semaphore, SemaphorePermit};

/// The longest document that the service issues.
const MAX_DOCUMENT: usize = 1 << 20;

/// Bytes of documents that are coming in, waiting or going out.
static DOCUMENT_MEMORY: Semaphore = Semaphore::const_new(ALL_DOCUMENTS);
const ALL_DOCUMENTS: usize = 32 << 20;

pub(super) fn moves_documents() -> bool {
    DOCUMENT_MEMORY.available_permits() < ALL_DOCUMENTS
}

pub(super) struct RequestBody {
    pub(super) frames: Incoming,
    /// Whether the body has been read to its end.
    pub(super) is_read: bool,
}

/// Holds its share of the memory until the last of it is sent and logged.
struct Document {
    bytes: Vec<u8>,
    _share: SemaphorePermit<'static>,
}

impl AsRef<[u8]> for Document {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub(super) async fn read_document(body: &mut RequestBody) -> Result<Bytes, Problem> {
    let most = announced(body, MAX_DOCUMENT)?.unwrap_or(MAX_DOCUMENT);
    let share = DOCUMENT_MEMORY.try_acquire_many(most as u32);
    let share = share.map_err(|_| Problem::unavailable("too many documents are in progress"))?;
    Ok(Bytes::from_owner(Document { bytes: read_body(body, MAX_DOCUMENT).await?, _share: share }))
}

pub(super) async fn read_body(body: &mut RequestBody, limit: usize) -> Result<Vec<u8>, Problem> {
    let mut bytes = Vec::with_capacity(announced(body, limit)?.unwrap_or(limit));
    while let Some(frame) = body.frames.frame().await {
        let broken = |_| Problem::bad_request("the body is cut short, or its chunks are malformed");
        let frame = frame.map_err(broken)?;
        let data = frame.data_ref().map_or(&[][..], |data| data);
        if bytes.len() + data.len() > limit {
            return Err(too_large(limit));
        }
        bytes.extend_from_slice(data);
    }
    body.is_read = true;
    Ok(bytes)
}

fn announced(body: &RequestBody, limit: usize) -> Result<Option<usize>, Problem> {
    match body.frames.size_hint().exact() {
        Some(len) if len > limit as u64 => Err(too_large(limit)),
        len => Ok(len.map(|len| len as usize)),
    }
}

fn too_large(limit: usize) -> Problem {
    let hint =
        if limit < MAX_DOCUMENT { "; send the document's SHA-256, not the document" } else { "" };
    let detail = format!("the body is longer than the limit of {limit} bytes{hint}");
    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail)
}

/// Two parts, so that a document goes back without a copy.
pub(super) type Response = hyper::Response<Full<bytes::buf::Chain<Bytes, Bytes>>>;

pub(super) fn response(
    content_type: &'static str,
    front: impl Into<Bytes>,
    back: Bytes,
) -> Response {
    let mut response = Response::new(Full::new(front.into().chain(back)));
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// A refusal, as RFC 9457 has it.
pub(super) struct Problem {
    pub(super) status: StatusCode,
    detail: String,
    header: Option<(HeaderName, &'static str)>,
}

impl Problem {
    pub(super) fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        Self { status, detail: detail.into(), header: None }
    }

    pub(super) fn bad_request(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    pub(super) fn unavailable(detail: &str) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, detail).with(header::RETRY_AFTER, "1")
    }

    pub(super) fn with(self, name: HeaderName, value: &'static str) -> Self {
        Self { header: Some((name, value)), ..self }
    }

    pub(super) fn into_response(self) -> Response {
        let body = json!({ "status": self.status.as_u16(), "title": self.status.canonical_reason(), "detail": self.detail });
        let mut response = response("application/problem+json", format!("{body}\n"), Bytes::new());
        *response.status_mut() = self.status;
        let header = self.header.map(|(name, value)| (name, HeaderValue::from_static(value)));
        response.headers_mut().extend(header);
        response
    }
}
