//! Receipts: one signature for a batch of requests.

use std::fmt::Write;
use std::num::NonZeroU64;

use sigcast::Timestamp;
use sigcast::receipt::{DelegatedKey, Issuer, Receipt, Refusal, Request, Verifier};
use sigcast::trust::Keys;

use crate::key::{sigcast_public_key, sigcast_secret_key};
use crate::memory::{array, array_mut, sigcast_buffer, sigcast_bytes, sigcast_time, zeroed};
use crate::outcome::{self, SIGCAST_DELIVERED, sigcast_outcome};
use crate::status::{Failure, Result, given, guarded, making, release, sigcast_status};
use crate::trust::sigcast_trust_list;

/// That the server was shown a document with this hash.
pub const SIGCAST_RECEIPT: u32 = 1;
/// That the service itself issued the document. Never sign one for a client's own hash.
pub const SIGCAST_DOCUMENT: u32 = 2;

/// Signs receipts. It keeps no state.
pub struct sigcast_issuer(Issuer);

#[repr(C)]
pub struct sigcast_request {
    /// `SIGCAST_RECEIPT` or `SIGCAST_DOCUMENT`.
    pub kind: u32,
    pub sha256: [u8; 32],
    /// The client draws it, so that no earlier receipt passes for a new one.
    pub nonce: [u8; 32],
}

/// `signed_at` and `number` are zero unless the outcome is `SIGCAST_DELIVERED`.
#[repr(C)]
pub struct sigcast_receipt_verdict {
    pub outcome: sigcast_outcome,
    pub signed_at: sigcast_time,
    /// Zero if the server numbers nothing.
    pub number: u64,
}

/// Hashes a document, and draws a nonce.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_request_init(
    kind: u32,
    document: sigcast_bytes,
    request: Option<&mut sigcast_request>,
) -> sigcast_status {
    guarded(|| {
        let request = given(request, "request")?;
        // SAFETY: the caller's promise.
        let sha256 = Request::hash(unsafe { document.read("document") }?);
        let new = sigcast_request { kind, sha256, nonce: Request::nonce()? };
        let _ = new.read()?;
        *request = new;
        Ok(())
    })
}

/// Gives `request` the nonce that a receipt claims, for someone who was not the client.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_request_take_nonce(
    request: Option<&mut sigcast_request>,
    receipt: sigcast_bytes,
) -> sigcast_status {
    guarded(|| {
        let request = given(request, "request")?;
        // SAFETY: the caller's promise.
        let receipt = Receipt::parse(unsafe { receipt.read("receipt") }?);
        request.nonce = receipt.map_err(|why| Failure::invalid(why.to_string()))?.nonce();
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn sigcast_issuer_new(
    key: Option<&sigcast_secret_key>,
    issuer: Option<&mut *mut sigcast_issuer>,
) -> sigcast_status {
    making(issuer, || Ok(sigcast_issuer(Issuer::new(&given(key, "key")?.0))))
}

/// Reads the content of a replica's key file, from `sigcast receipt delegate`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_issuer_parse(
    file: sigcast_bytes,
    issuer: Option<&mut *mut sigcast_issuer>,
) -> sigcast_status {
    making(issuer, || {
        // SAFETY: the caller's promise.
        let key = DelegatedKey::parse(unsafe { file.read("file") }?)?;
        let key = key.ok_or_else(|| Failure::not_the_key("delegated key"))?;
        Ok(sigcast_issuer(Issuer::delegated(&key)))
    })
}

/// Signs up to 65,536 requests at once, and writes each receipt as a line of ASCII without its end.
/// They are numbered from `first_number`, unless that is 0; the caller uses no number twice.
/// If one buffer is short, none is written, and each has the `len` that it needs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_issuer_sign(
    issuer: Option<&sigcast_issuer>,
    requests: *const sigcast_request,
    count: usize,
    first_number: u64,
    now: sigcast_time,
    receipts: *mut sigcast_buffer,
) -> sigcast_status {
    guarded(|| {
        // SAFETY: the caller's promise.
        let (requests, buffers) = unsafe {
            (array(requests, count, "requests")?, array_mut(receipts, count, "receipts")?)
        };
        let requests = requests.iter().map(sigcast_request::read).collect::<Result<Vec<_>>>()?;
        let (first_number, now) = (NonZeroU64::new(first_number), Timestamp::from_micros(now));
        let signed = given(issuer, "issuer")?.0.sign(&requests, first_number, now)?;
        // One text for all, since a string for each costs a twentieth of the call.
        let (mut text, mut fits) = (String::new(), Ok(()));
        for (buffer, receipt) in buffers.iter_mut().zip(&signed) {
            let start = text.len();
            write!(text, "{receipt}").map_err(|why| Failure::invalid(why.to_string()))?;
            fits = fits.and(buffer.reserve(text.len() - start));
        }
        fits?;
        let mut rest = text.as_bytes();
        buffers.iter_mut().try_for_each(|buffer| {
            let line;
            (line, rest) = rest.split_at(buffer.len);
            // SAFETY: the caller's promise.
            unsafe { buffer.write(line) }
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn sigcast_issuer_free(issuer: Option<Box<sigcast_issuer>>) {
    release(issuer);
}

/// Writes for each receipt whether `key`, or a replica of it, answered that very request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_receipts_verify(
    key: Option<&sigcast_public_key>,
    receipts: *const sigcast_bytes,
    requests: *const sigcast_request,
    count: usize,
    verdicts: *mut sigcast_receipt_verdict,
) -> sigcast_status {
    // SAFETY: the caller's promise.
    guarded(|| unsafe {
        verify(key.map(|key| [key.0.clone()].into()), receipts, requests, count, verdicts)
    })
}

/// The same under a trust list, which can revoke a replica.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_receipts_verify_trusting(
    list: Option<&sigcast_trust_list>,
    receipts: *const sigcast_bytes,
    requests: *const sigcast_request,
    count: usize,
    verdicts: *mut sigcast_receipt_verdict,
) -> sigcast_status {
    // SAFETY: the caller's promise.
    guarded(|| unsafe {
        verify(list.map(|list| (&list.0).into()), receipts, requests, count, verdicts)
    })
}

unsafe fn verify(
    keys: Option<Keys>,
    receipts: *const sigcast_bytes,
    requests: *const sigcast_request,
    count: usize,
    verdicts: *mut sigcast_receipt_verdict,
) -> Result {
    // SAFETY: the caller's promise, for the arrays and each receipt.
    unsafe {
        let verdicts = zeroed(verdicts, count, "verdicts")?;
        let (keys, requests) = (given(keys, "key")?, array(requests, count, "requests")?);
        let lines = array(receipts, count, "receipts")?.iter().zip(requests);
        let claims = lines.map(|(line, request)| Ok((line.read("a receipt")?, request.read()?)));
        let verified = Verifier::new(keys).verify_lines(&claims.collect::<Result<Vec<_>>>()?);
        for (verdict, verified) in verdicts.iter_mut().zip(verified) {
            verdict.write(translate(verified));
        }
    }
    Ok(())
}

impl sigcast_request {
    fn read(&self) -> Result<Request> {
        match self.kind {
            SIGCAST_RECEIPT => Ok(Request::receipt(self.sha256, self.nonce)),
            SIGCAST_DOCUMENT => Ok(Request::document(self.sha256, self.nonce)),
            _ => Err(Failure::invalid("a request's kind is SIGCAST_RECEIPT or SIGCAST_DOCUMENT")),
        }
    }
}

fn translate(verified: std::result::Result<Receipt, Refusal>) -> sigcast_receipt_verdict {
    let (outcome, signed_at, number) = match verified {
        Ok(receipt) => {
            (SIGCAST_DELIVERED, receipt.time().as_micros(), receipt.number().unwrap_or(0))
        }
        Err(reason) => (outcome::of_refusal(reason), 0, 0),
    };
    sigcast_receipt_verdict { outcome, signed_at, number }
}
