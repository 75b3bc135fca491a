//! Responses, and refusals as RFC 9457 has them.

use http_body_util::Full;
use hyper::StatusCode;
use hyper::body::{Buf, Bytes};
use hyper::header::{self, HeaderName, HeaderValue};
use serde_json::json;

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

pub(super) struct Problem {
    pub(super) status: StatusCode,
    detail: String,
    header: Option<(HeaderName, &'static str)>,
}

impl Problem {
    pub(super) fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        Self { status, detail: detail.into(), header: None }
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
        response
            .headers_mut()
            .extend(self.header.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}
