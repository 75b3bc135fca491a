//! Payloads in, and packets out into the caller's buffers.

use std::ffi::c_char;
use std::time::Duration;

use sigcast::flow::{Degree, NodeWidth, Outbound, Signer, SignerOptions, Stream, Transmit};
use sigcast::{Locked, Timestamp};

use crate::key::sigcast_secret_key;
use crate::memory::{array, array_mut, sigcast_buffer, sigcast_bytes, sigcast_time, string};
use crate::settings::*;
use crate::status::{Failure, Result, given, guarded, making, release, sigcast_status};

/// Signs one stream: push what has arrived, take and send until nothing comes, and then wait for
/// more, but no longer than its timeout.
pub struct sigcast_signer(Locked<Outbox>);

struct Outbox {
    signer: Signer,
    outbound: Outbound,
    /// What the caller's buffers had no room for, and how many of its datagrams they did take.
    unfinished: Option<(Transmit, usize)>,
}

/// `stream` is signed into every packet. "" is the unnamed stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_signer_new(
    key: Option<&sigcast_secret_key>,
    stream: *const c_char,
    settings: *const sigcast_setting,
    setting_count: usize,
    signer: Option<&mut *mut sigcast_signer>,
) -> sigcast_status {
    let known = [
        SIGCAST_BLOCK,
        SIGCAST_DELAY,
        SIGCAST_DEGREE,
        SIGCAST_NODE_BYTES,
        SIGCAST_MAX_PACKET,
        SIGCAST_DETACHED,
        SIGCAST_REDUNDANCY,
    ];
    making(signer, || {
        // SAFETY: the caller's promise.
        let (stream, settings) = unsafe {
            (string(stream, "stream")?, Settings::read(settings, setting_count, &known)?)
        };
        let signer = Signer::new(&given(key, "key")?.0, &options(&settings)?)?;
        let max_packet = settings.count(SIGCAST_MAX_PACKET).unwrap_or(1472);
        if max_packet < signer.least_packet() {
            return Err(sigcast::Error::NoRoom(signer.least_packet()).into());
        }
        let outbound = Outbound::new(Stream::named(stream), max_packet);
        Ok(sigcast_signer(Outbox { signer, outbound, unfinished: None }.into()))
    })
}

/// Copies payloads of up to 1 MiB each. One that is too long for a packet travels in pieces.
/// `pushed` may be null; after a failure it says how many were taken before.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_signer_push(
    signer: Option<&sigcast_signer>,
    payloads: *const sigcast_bytes,
    count: usize,
    now: sigcast_time,
    pushed: Option<&mut usize>,
) -> sigcast_status {
    let mut done = 0;
    let status = guarded(|| {
        let Outbox { signer, outbound, .. } = &mut *given(signer, "signer")?.0.lock()?;
        // SAFETY: the caller's promise.
        for payload in unsafe { array(payloads, count, "payloads") }? {
            // SAFETY: the caller's promise.
            let payload = unsafe { payload.read("a payload") }?;
            signer.push(outbound, payload, Timestamp::from_micros(now))?;
            done += 1;
        }
        Ok(())
    });
    pushed.into_iter().for_each(|pushed| *pushed = done);
    status
}

/// Signs the blocks that are full or due, and writes up to `count` packets, in order. It sets
/// `taken` also after a failure. A packet whose buffer is short stays for the next call, and so do
/// the blocks after `SIGCAST_ERROR_EXPIRED`. With `SIGCAST_ERROR_SIGNING` one block is lost.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_signer_take(
    signer: Option<&sigcast_signer>,
    packets: *mut sigcast_buffer,
    count: usize,
    now: sigcast_time,
    taken: Option<&mut usize>,
) -> sigcast_status {
    guarded(|| {
        let taken = given(taken, "taken")?;
        *taken = 0;
        let Outbox { signer, unfinished, .. } = &mut *given(signer, "signer")?.0.lock()?;
        // SAFETY: the caller's promise.
        let buffers = unsafe { array_mut(packets, count, "packets") }?;
        let now = Timestamp::from_micros(now);
        while *taken < buffers.len() {
            if unfinished.is_none() {
                *unfinished = signer.poll_transmit(now)?.map(|transmit| (transmit, 0));
            }
            let Some((transmit, given)) = unfinished.as_mut() else { break };
            for datagram in transmit.datagrams().skip(*given) {
                let Some(buffer) = buffers.get_mut(*taken) else { return Ok(()) };
                // SAFETY: the caller's promise.
                unsafe { buffer.write(datagram) }?;
                (*given, *taken) = (*given + 1, *taken + 1);
            }
            unfinished.take().into_iter().for_each(|(spent, _)| signer.recycle(spent));
        }
        Ok(())
    })
}

/// Microseconds until there is something to take without another push, or `SIGCAST_NO_LIMIT`.
#[unsafe(no_mangle)]
pub extern "C" fn sigcast_signer_timeout(
    signer: Option<&sigcast_signer>,
    now: sigcast_time,
    timeout: Option<&mut u64>,
) -> sigcast_status {
    guarded(|| {
        let Outbox { signer, unfinished, .. } = &*given(signer, "signer")?.0.lock()?;
        let now = Timestamp::from_micros(now);
        let wait = if unfinished.is_some() { Some(Duration::ZERO) } else { signer.timeout(now) };
        *given(timeout, "timeout")? = wait.map_or(SIGCAST_NO_LIMIT, |wait| wait.as_micros() as u64);
        Ok(())
    })
}

/// Closes the open block. It and all parity that was to leave later can be taken at once.
#[unsafe(no_mangle)]
pub extern "C" fn sigcast_signer_flush(
    signer: Option<&sigcast_signer>,
    now: sigcast_time,
) -> sigcast_status {
    guarded(|| {
        given(signer, "signer")?.0.lock()?.signer.flush(Timestamp::from_micros(now));
        Ok(())
    })
}

/// Like a flush, but marks the flow's end: in the open block, or else with a packet of its own. A
/// forward-secure key's last seal follows. `marked`, which may be null, says whether a block was open.
#[unsafe(no_mangle)]
pub extern "C" fn sigcast_signer_finish(
    signer: Option<&sigcast_signer>,
    now: sigcast_time,
    marked: Option<&mut bool>,
) -> sigcast_status {
    guarded(|| {
        let was_open =
            given(signer, "signer")?.0.lock()?.signer.finish(Timestamp::from_micros(now));
        marked.into_iter().for_each(|marked| *marked = was_open);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn sigcast_signer_free(signer: Option<Box<sigcast_signer>>) {
    release(signer);
}

fn options(settings: &Settings<'_>) -> Result<SignerOptions> {
    let mut options = match (settings.is_on(SIGCAST_DETACHED), settings.count(SIGCAST_REDUNDANCY)) {
        (true, percent) => SignerOptions::new()
            .detached(percent.unwrap_or(10) as f64 / 100.0)
            .delay(Some(Duration::from_millis(100))),
        (false, None) => SignerOptions::new(),
        (false, Some(_)) => {
            return Err(Failure::invalid("SIGCAST_REDUNDANCY needs SIGCAST_DETACHED"));
        }
    };
    options = settings.count(SIGCAST_BLOCK).into_iter().fold(options, SignerOptions::block);
    options = settings.limit(SIGCAST_DELAY).into_iter().fold(options, SignerOptions::delay);
    if let Some(children) = settings.count(SIGCAST_DEGREE) {
        let tree = children.try_into().ok().and_then(Degree::new);
        let degree = if children == 0 { Some(Degree::STAR) } else { tree };
        let wrong = || Failure::invalid("SIGCAST_DEGREE is 0, or from 2 to 65535");
        options = options.degree(degree.ok_or_else(wrong)?);
    }
    if let Some(bytes) = settings.count(SIGCAST_NODE_BYTES) {
        let wrong = || Failure::invalid("SIGCAST_NODE_BYTES is 32, 20 or 16");
        options = options.node_width(NodeWidth::new(bytes).ok_or_else(wrong)?);
    }
    Ok(options)
}
