//! HTTP/1.1 on one connection, with or without TLS.

use std::convert::Infallible;
use std::sync::Arc;

use hyper::Request;
use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::connections::{Connection, Turn};
use super::message::RequestBody;
use super::routes;

/// The least buffer that hyper allows, and the limit on a request's headers and on its trailers.
const BUFFER: usize = 8 << 10;

/// Gives the stream back, unless it is broken.
pub(super) async fn serve(connection: Arc<Connection>, mut stream: TcpStream) -> Option<TcpStream> {
    let Some(tls) = connection.service.credentials().tls.clone() else {
        answer_requests(&connection, &mut stream).await;
        return Some(stream);
    };
    // Boxed, so that plain connections do not carry its size.
    Box::pin(async move {
        let mut stream = tls.accept(stream).await.ok()?;
        connection.begin(Turn::Active);
        stream.get_mut().1.set_buffer_limit(Some(BUFFER));
        answer_requests(&connection, &mut stream).await;
        Some(stream.into_inner().0)
    })
    .await
}

async fn answer_requests(connection: &Connection, stream: impl AsyncRead + AsyncWrite + Unpin) {
    let answer = |request: Request<Incoming>| async move {
        let (head, body) = request.into_parts();
        let mut body = RequestBody { is_read: body.is_end_stream(), frames: body };
        let request = Request::from_parts(head, &mut body);
        let (service, routed) = (&connection.service, routes::route(connection, request).await);
        let mut response = routed.unwrap_or_else(|problem| {
            service.counters.refused.get_or_create(&[("status", problem.status.as_u16())]).inc();
            connection.begin(Turn::Active);
            problem.into_response()
        });
        // After a body that it skipped, the library takes in the next request with this answer unsent.
        if !body.is_read || service.connections.needs_room() {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        Ok::<_, Infallible>(response)
    };
    // The library has answered a malformed request itself; any other error means the client has gone.
    let _ = http1::Builder::new()
        .half_close(true)
        .max_buf_size(BUFFER)
        .max_header_size(BUFFER)
        .header_read_timeout(None)
        .serve_connection(TokioIo::new(stream), service_fn(answer))
        .await;
}
