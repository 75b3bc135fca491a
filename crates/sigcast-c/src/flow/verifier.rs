//! Datagrams in, and verdicts out that point into them.

use std::ffi::c_char;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use sigcast::flow::{Arrival, Receiver, Stream, Verdict, VerifierOptions};
use sigcast::trust::Keys;
use sigcast::{Locked, Senders, Timestamp};

use crate::key::{read_keys, sigcast_key_id, sigcast_public_key};
use crate::memory::{self, array, sigcast_bytes, sigcast_time, string};
use crate::outcome::{self, *};
use crate::settings::*;
use crate::status::{Failure, Result, given, guarded, making, release, sigcast_status};
use crate::trust::sigcast_trust_list;

/// Delivers each authentic payload of one stream once, and nothing else.
pub struct sigcast_verifier(Locked<Inbox>);

#[repr(C)]
pub struct sigcast_arrival {
    pub datagram: sigcast_bytes,
    /// Any number. It comes back in the verdict.
    pub tag: u64,
    /// A number for the source's address, as `sigcast_host` gives it. With `port` it keeps
    /// one sender's junk from using up the signature checks of another. Both may be 0.
    pub host: u64,
    pub port: u16,
}

/// All but `tag` and `outcome` are zero unless the outcome is `SIGCAST_DELIVERED`.
#[repr(C)]
#[derive(Default)]
pub struct sigcast_verdict {
    pub tag: u64,
    pub outcome: sigcast_outcome,
    /// The payload's number in its stream.
    pub sequence: u32,
    /// It lies in the caller's datagram or, if it waited or came in pieces, in the verifier.
    pub payload: sigcast_bytes,
    pub signed_at: sigcast_time,
    pub key: sigcast_key_id,
}

/// The verifier's own array. It is valid until the next call on that verifier.
#[repr(C)]
pub struct sigcast_verdicts {
    pub items: *const sigcast_verdict,
    pub count: usize,
}

struct Inbox {
    receiver: Receiver,
    name: String,
    stream: Stream,
    /// The flood budget must not be given numbers that a sender can choose.
    hasher: RandomState,
    verdicts: Verdicts,
}

#[derive(Default)]
struct Verdicts {
    items: Vec<sigcast_verdict>,
    copies: Vec<Vec<u8>>,
}

/// Trusts any of `keys`, for the stream of this name. "" is the unnamed stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_verifier_new(
    keys: *const Option<&mut sigcast_public_key>,
    key_count: usize,
    stream: *const c_char,
    settings: *const sigcast_setting,
    setting_count: usize,
    verifier: Option<&mut *mut sigcast_verifier>,
) -> sigcast_status {
    // SAFETY: the caller's promise.
    making(verifier, || unsafe {
        new(read_keys(keys, key_count)?, stream, settings, setting_count)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_verifier_new_trusting(
    list: Option<&sigcast_trust_list>,
    stream: *const c_char,
    settings: *const sigcast_setting,
    setting_count: usize,
    verifier: Option<&mut *mut sigcast_verifier>,
) -> sigcast_status {
    // SAFETY: the caller's promise.
    making(verifier, || unsafe {
        new((&given(list, "list")?.0).into(), stream, settings, setting_count)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn sigcast_verifier_set_trust(
    verifier: Option<&sigcast_verifier>,
    list: Option<&sigcast_trust_list>,
) -> sigcast_status {
    guarded(|| {
        let keys = Keys::from(&given(list, "list")?.0);
        let Inbox { receiver, name, stream, .. } = &mut *given(verifier, "verifier")?.0.lock()?;
        Ok(receiver.set_keys(keys.naming(name, *stream))?)
    })
}

/// Gives one verdict for each arrival, in order, and among them those of datagrams that waited.
/// Batches of 16 or more are the fastest. With none, it gives up what has waited too long.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_verifier_verify(
    verifier: Option<&sigcast_verifier>,
    arrivals: *const sigcast_arrival,
    count: usize,
    now: sigcast_time,
    verdicts: Option<&mut sigcast_verdicts>,
) -> sigcast_status {
    // SAFETY: the caller's promise.
    judging(verifier, verdicts, |inbox| unsafe {
        inbox.take(array(arrivals, count, "arrivals")?, now, false)
    })
}

/// The same for a detached flow's second stream, whose manifests release the payloads that wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_verifier_manifests(
    verifier: Option<&sigcast_verifier>,
    arrivals: *const sigcast_arrival,
    count: usize,
    now: sigcast_time,
    verdicts: Option<&mut sigcast_verdicts>,
) -> sigcast_status {
    judging(verifier, verdicts, |inbox| match inbox.receiver.is_detached() {
        // SAFETY: the caller's promise.
        true => unsafe { inbox.take(array(arrivals, count, "arrivals")?, now, true) },
        false => Err(Failure::invalid("manifests need a verifier with SIGCAST_DETACHED")),
    })
}

/// Gives up all that still waits.
#[unsafe(no_mangle)]
pub extern "C" fn sigcast_verifier_finish(
    verifier: Option<&sigcast_verifier>,
    verdicts: Option<&mut sigcast_verdicts>,
) -> sigcast_status {
    judging(verifier, verdicts, |Inbox { receiver, verdicts, .. }| {
        receiver.finish(|tag, verdict| verdicts.add(tag, verdict, None));
        Ok(())
    })
}

/// Trusts these from now on, and no others. Those that stay keep their replay state.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_verifier_set_keys(
    verifier: Option<&sigcast_verifier>,
    keys: *const Option<&mut sigcast_public_key>,
    key_count: usize,
) -> sigcast_status {
    guarded(|| {
        // SAFETY: the caller's promise.
        let keys = unsafe { read_keys(keys, key_count) }?;
        Ok(given(verifier, "verifier")?.0.lock()?.receiver.set_keys(keys)?)
    })
}

/// Refuses all that `key` signed up to `floor`. To refuse replays after a restart, store a time
/// no earlier than a verdict's `signed_at` before acting on it, and give that here.
#[unsafe(no_mangle)]
pub extern "C" fn sigcast_verifier_raise_floor(
    verifier: Option<&sigcast_verifier>,
    key: Option<&sigcast_public_key>,
    floor: sigcast_time,
) -> sigcast_status {
    guarded(|| {
        let receiver = &mut given(verifier, "verifier")?.0.lock()?.receiver;
        receiver.raise_floor(given(key, "key")?.0.id(), Timestamp::from_micros(floor));
        Ok(())
    })
}

/// How many payloads are missing between those that came, or were listed and never came.
#[unsafe(no_mangle)]
pub extern "C" fn sigcast_verifier_lost(
    verifier: Option<&sigcast_verifier>,
    lost: Option<&mut u64>,
) -> sigcast_status {
    guarded(|| {
        *given(lost, "lost")? = given(verifier, "verifier")?.0.lock()?.receiver.counters().lost();
        Ok(())
    })
}

/// Whether all that has come is a whole recording: nothing is missing or out of place, and the end is
/// marked. It needs `SIGCAST_RECORDED`. Call `sigcast_verifier_finish` first.
#[unsafe(no_mangle)]
pub extern "C" fn sigcast_verifier_is_whole(
    verifier: Option<&sigcast_verifier>,
    is_whole: Option<&mut bool>,
) -> sigcast_status {
    guarded(|| {
        let is_whole = given(is_whole, "is_whole")?;
        *is_whole = false;
        let found = given(verifier, "verifier")?.0.lock()?.receiver.continuity();
        let found = found.ok_or_else(|| Failure::invalid("the verifier lacks SIGCAST_RECORDED"))?;
        *is_whole = found.is_whole();
        Ok(())
    })
}

/// The number of the host that an address of 4 or 16 bytes belongs to. An IPv6 host is a whole /64.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_host(
    address: sigcast_bytes,
    host: Option<&mut u64>,
) -> sigcast_status {
    static SENDERS: LazyLock<Senders> = LazyLock::new(Senders::new);
    guarded(|| {
        let host = given(host, "host")?;
        // SAFETY: the caller's promise.
        let bytes = unsafe { address.read("address") }?;
        *host = SENDERS.host(memory::address(bytes)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn sigcast_verifier_free(verifier: Option<Box<sigcast_verifier>>) {
    release(verifier);
}

unsafe fn new(
    keys: Keys,
    stream: *const c_char,
    settings: *const sigcast_setting,
    setting_count: usize,
) -> Result<sigcast_verifier> {
    let known = [SIGCAST_DETACHED, SIGCAST_MAX_AGE, SIGCAST_HOLD, SIGCAST_RECORDED];
    // SAFETY: the caller's promise.
    let (name, settings) =
        unsafe { (string(stream, "stream")?, Settings::read(settings, setting_count, &known)?) };
    let mut options = match settings.is_on(SIGCAST_RECORDED) {
        true => VerifierOptions::recorded(),
        false => VerifierOptions::new(),
    };
    options = settings.limit(SIGCAST_MAX_AGE).into_iter().fold(options, VerifierOptions::max_age);
    options = settings.limit(SIGCAST_HOLD).into_iter().fold(options, VerifierOptions::hold);
    let new = if settings.is_on(SIGCAST_DETACHED) { Receiver::detached } else { Receiver::inline };
    let stream = Stream::named(name);
    Ok(sigcast_verifier(Locked::from(Inbox {
        receiver: new(keys.naming(name, stream), &options)?,
        name: name.into(),
        stream,
        hasher: RandomState::new(),
        verdicts: Verdicts::default(),
    })))
}

/// `out` is empty after a failure.
fn judging(
    verifier: Option<&sigcast_verifier>,
    out: Option<&mut sigcast_verdicts>,
    work: impl FnOnce(&mut Inbox) -> Result,
) -> sigcast_status {
    guarded(|| {
        let out = given(out, "verdicts")?;
        *out = sigcast_verdicts { items: std::ptr::null(), count: 0 };
        let mut inbox = given(verifier, "verifier")?.0.lock()?;
        inbox.verdicts.items.clear();
        // This call's datagrams may be the last one's payloads, as where a flow is signed twice.
        let _last_copies = std::mem::take(&mut inbox.verdicts.copies);
        work(&mut inbox)?;
        let items = &inbox.verdicts.items;
        *out = sigcast_verdicts { items: items.as_ptr(), count: items.len() };
        Ok(())
    })
}

impl Inbox {
    unsafe fn take(
        &mut self,
        given: &[sigcast_arrival],
        now: sigcast_time,
        are_manifests: bool,
    ) -> Result {
        let now = Timestamp::from_micros(now);
        let (mut arrivals, mut last_host) = (Vec::with_capacity(given.len()), None);
        for &sigcast_arrival { datagram, tag, host, port } in given {
            last_host = last_host.filter(|&(last, _)| last == host);
            let (_, hash) = *last_host.get_or_insert_with(|| (host, self.hasher.hash_one(host)));
            // SAFETY: the caller's promise.
            let datagram = unsafe { datagram.read("a datagram") }?;
            arrivals.push(Arrival::new(datagram, self.stream, now).tag(tag).sender(hash, port));
        }
        // The arrivals whose own verdicts are still to come.
        let mut rest = given;
        let report = |tag, verdict: Verdict<'_>| {
            self.verdicts.add(tag, verdict, rest.first());
            if rest.first().is_some_and(|next| next.tag == tag) {
                rest = &rest[1..];
            }
        };
        match are_manifests {
            true => self.receiver.manifests(&arrivals, report),
            false => self.receiver.receive(&arrivals, report),
        }
        // Datagrams may have queued up during a pause, so only a call without any counts all the time.
        let report = |tag, verdict: Verdict<'_>| self.verdicts.add(tag, verdict, None);
        match given.is_empty() {
            true => self.receiver.expire(now, report),
            false => self.receiver.poll(now, report),
        }
        Ok(())
    }
}

impl Verdicts {
    /// Copies a payload unless it lies in the `likely` arrival.
    #[inline]
    fn add(&mut self, tag: u64, verdict: Verdict<'_>, likely: Option<&sigcast_arrival>) {
        let mut item = sigcast_verdict { tag, ..Default::default() };
        item.outcome = match verdict {
            Verdict::Delivered(delivery) => {
                let mut payload = delivery.payload();
                if !likely.is_some_and(|arrival| arrival.datagram.holds(payload)) {
                    self.copies.push(payload.to_vec());
                    payload = &self.copies[self.copies.len() - 1];
                }
                (item.payload, item.sequence) = (sigcast_bytes::of(payload), delivery.sequence());
                (item.signed_at, item.key.bytes) =
                    (delivery.signed_at().as_micros(), *delivery.key().as_bytes());
                SIGCAST_DELIVERED
            }
            Verdict::Duplicate => SIGCAST_DUPLICATE,
            Verdict::Piece => SIGCAST_PIECE,
            Verdict::Waiting => SIGCAST_WAITING,
            Verdict::Shard => SIGCAST_SHARD,
            Verdict::Mark => SIGCAST_MARK,
            Verdict::Rejected(reason) => outcome::of_rejection(reason),
            _ => SIGCAST_UNVERIFIABLE,
        };
        self.items.push(item);
    }
}
