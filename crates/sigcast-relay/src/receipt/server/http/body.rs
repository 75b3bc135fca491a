//! Reads request bodies within their limits.

use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::{Body, Bytes, Incoming};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::reply::Problem;

/// The longest document that the service issues.
const MAX_DOCUMENT: usize = 1 << 20;

/// Bytes of documents that are coming in, waiting or going out.
static DOCUMENT_MEMORY: Semaphore = Semaphore::const_new(ALL_DOCUMENTS);
const ALL_DOCUMENTS: usize = 32 << 20;

pub(in crate::receipt::server) fn moves_documents() -> bool {
    DOCUMENT_MEMORY.available_permits() < ALL_DOCUMENTS
}

pub(super) struct RequestBody {
    frames: Incoming,
    /// Whether it has been read to its end.
    pub(super) is_read: bool,
}

impl From<Incoming> for RequestBody {
    fn from(frames: Incoming) -> Self {
        Self { is_read: frames.is_end_stream(), frames }
    }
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
    Ok(Bytes::from_owner(Document { bytes: read(body, MAX_DOCUMENT).await?, _share: share }))
}

pub(super) async fn read(body: &mut RequestBody, limit: usize) -> Result<Vec<u8>, Problem> {
    let mut bytes = Vec::with_capacity(announced(body, limit)?.unwrap_or(limit));
    while let Some(frame) = body.frames.frame().await {
        let frame = frame.map_err(|_| {
            Problem::new(
                StatusCode::BAD_REQUEST,
                "the body is cut short, or its chunks are malformed",
            )
        })?;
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
    Problem::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        format!("the body is longer than the limit of {limit} bytes{hint}"),
    )
}
