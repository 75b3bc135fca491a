//! The verifier of commands.

use std::ffi::c_char;
use std::time::Duration;

use bumpalo::Bump;
use sigcast::command::{Freshness, Order, Serial, Trust, Value, Verdict, Verifier};
use sigcast::trust::Keys;
use sigcast::{Locked, Timestamp};

use super::key::sigcast_command_public_key;
use super::value::{sigcast_command, sigcast_field, sigcast_value};
use crate::key::sigcast_key_id;
use crate::memory::{array, sigcast_bytes, sigcast_time, string, zeroed};
use crate::outcome::{self, *};
use crate::settings::*;
use crate::status::{Failure, Result, given, guarded, making, release, sigcast_status};
use crate::trust::sigcast_trust_list;

/// Delivers each authentic command of one stream once, and nothing else. A command that comes after
/// a later one for its target is `SIGCAST_SUPERSEDED`.
pub struct sigcast_command_verifier(Locked<Inbox>);

/// A command's place in the order of its key's commands: by `signed_at`, and then by `number`.
#[repr(C)]
pub struct sigcast_serial {
    pub signed_at: sigcast_time,
    pub number: u64,
}

/// All but `outcome` are zero unless that is `SIGCAST_DELIVERED`. With `SIGCAST_FORBIDDEN`,
/// `command` has the one field that is beyond its limit, or none if the stream is. With `SIGCAST_UNSAFE_KEY`, `key` is set.
#[repr(C)]
pub struct sigcast_command_verdict {
    pub outcome: sigcast_outcome,
    /// In the schema's order, and valid until the next call on the verifier. A zero follows each text.
    pub command: sigcast_command,
    pub serial: sigcast_serial,
    pub key: sigcast_key_id,
}

struct Inbox {
    verifier: Verifier,
    stream: String,
    /// What the last verdicts point to, and those before: a call's datagrams may lie in the last one's.
    kept: [Bump; 2],
}

/// Trusts any of `keys`, each within its limits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_command_verifier_new(
    keys: *const Option<&mut sigcast_command_public_key>,
    key_count: usize,
    stream: *const c_char,
    settings: *const sigcast_setting,
    setting_count: usize,
    verifier: Option<&mut *mut sigcast_command_verifier>,
) -> sigcast_status {
    // SAFETY: the caller's promise.
    making(verifier, || unsafe {
        new(read_keys(keys, key_count)?.into(), stream, settings, setting_count)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_command_verifier_new_trusting(
    list: Option<&sigcast_trust_list>,
    stream: *const c_char,
    settings: *const sigcast_setting,
    setting_count: usize,
    verifier: Option<&mut *mut sigcast_command_verifier>,
) -> sigcast_status {
    // SAFETY: the caller's promise.
    making(verifier, || unsafe {
        new((&given(list, "list")?.0).into(), stream, settings, setting_count)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn sigcast_command_verifier_set_trust(
    verifier: Option<&sigcast_command_verifier>,
    list: Option<&sigcast_trust_list>,
) -> sigcast_status {
    guarded(|| {
        given(verifier, "verifier")?.0.lock()?.verifier.set_keys(&given(list, "list")?.0);
        Ok(())
    })
}

/// Writes one verdict for each datagram.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_command_verifier_verify(
    verifier: Option<&sigcast_command_verifier>,
    datagrams: *const sigcast_bytes,
    count: usize,
    now: sigcast_time,
    verdicts: *mut sigcast_command_verdict,
) -> sigcast_status {
    guarded(|| {
        // SAFETY: the caller's promise.
        let (datagrams, verdicts) = unsafe {
            let verdicts = zeroed(verdicts, count, "verdicts")?;
            // All are read first, so that a failure uses up no command.
            let datagrams =
                array(datagrams, count, "datagrams")?.iter().map(|one| one.read("a datagram"));
            (datagrams.collect::<Result<Vec<_>>>()?, verdicts)
        };
        let Inbox { verifier, stream, kept } = &mut *given(verifier, "verifier")?.0.lock()?;
        kept.swap(0, 1);
        let [kept, _] = kept;
        kept.reset();
        let now = Timestamp::from_micros(now);
        for (datagram, verdict) in datagrams.into_iter().zip(verdicts) {
            verdict.write(translate(verifier.verify_named(datagram, stream, now), kept));
        }
        Ok(())
    })
}

/// Trusts these from now on, which may be none. What has been delivered is not delivered again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_command_verifier_set_keys(
    verifier: Option<&sigcast_command_verifier>,
    keys: *const Option<&mut sigcast_command_public_key>,
    key_count: usize,
) -> sigcast_status {
    guarded(|| {
        // SAFETY: the caller's promise.
        let keys = unsafe { read_keys(keys, key_count) }?;
        given(verifier, "verifier")?.0.lock()?.verifier.set_keys(keys);
        Ok(())
    })
}

/// Refuses all of `key`'s commands up to `floor`. To obey none twice across a restart, store each
/// key's highest serial before acting, and give that here.
#[unsafe(no_mangle)]
pub extern "C" fn sigcast_command_verifier_raise_floor(
    verifier: Option<&sigcast_command_verifier>,
    key: Option<&sigcast_command_public_key>,
    floor: sigcast_serial,
) -> sigcast_status {
    guarded(|| {
        let floor = Serial::new(Timestamp::from_micros(floor.signed_at), floor.number);
        let mut inbox = given(verifier, "verifier")?.0.lock()?;
        inbox.verifier.raise_floor(given(key, "key")?.0.key().id(), floor);
        Ok(())
    })
}

/// Refuses all of `key`'s commands for good. Store the id of each key that a verdict calls
/// `SIGCAST_UNSAFE_KEY`, and give that key here after a restart.
#[unsafe(no_mangle)]
pub extern "C" fn sigcast_command_verifier_distrust(
    verifier: Option<&sigcast_command_verifier>,
    key: Option<&sigcast_command_public_key>,
) -> sigcast_status {
    guarded(|| {
        given(verifier, "verifier")?.0.lock()?.verifier.distrust(given(key, "key")?.0.key().id());
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn sigcast_command_verifier_free(verifier: Option<Box<sigcast_command_verifier>>) {
    release(verifier);
}

unsafe fn new(
    keys: Keys<Trust>,
    stream: *const c_char,
    settings: *const sigcast_setting,
    setting_count: usize,
) -> Result<sigcast_command_verifier> {
    let known = [SIGCAST_MAX_AGE, SIGCAST_MAX_LAG, SIGCAST_RECORDED];
    // SAFETY: the caller's promise.
    let (stream, settings) =
        unsafe { (string(stream, "stream")?, Settings::read(settings, setting_count, &known)?) };
    let order = if settings.is_on(SIGCAST_RECORDED) { Order::Ignored } else { Order::Enforced };
    let verifier = Verifier::with_order(keys, freshness(&settings)?, order)?;
    Ok(sigcast_command_verifier(
        Inbox { verifier, stream: stream.into(), kept: Default::default() }.into(),
    ))
}

unsafe fn read_keys(
    keys: *const Option<&mut sigcast_command_public_key>,
    count: usize,
) -> Result<Vec<Trust>> {
    // SAFETY: the caller's promise. They are only read, so they are taken as shared.
    let keys = unsafe { array(keys.cast::<Option<&sigcast_command_public_key>>(), count, "keys") }?;
    keys.iter().map(|&key| Ok(given(key, "a key")?.0.clone())).collect()
}

fn freshness(settings: &Settings<'_>) -> Result<Freshness> {
    Ok(match (settings.limit(SIGCAST_MAX_AGE), settings.limit(SIGCAST_MAX_LAG)) {
        (Some(_), Some(_)) => {
            return Err(Failure::invalid("give SIGCAST_MAX_AGE or SIGCAST_MAX_LAG, not both"));
        }
        (Some(max_age), _) => max_age.map_or(Freshness::Any, Freshness::Clock),
        (_, Some(max_lag)) => max_lag.map_or(Freshness::Any, Freshness::Serials),
        _ if settings.is_on(SIGCAST_RECORDED) => Freshness::Any,
        _ => Freshness::Clock(Duration::from_secs(10)),
    })
}

fn translate(verdict: Verdict<'_>, kept: &Bump) -> sigcast_command_verdict {
    let serial = verdict.serial().unwrap_or_default();
    let serial =
        sigcast_serial { signed_at: serial.signed_at().as_micros(), number: serial.number() };
    let key = sigcast_key_id { bytes: verdict.key().map_or([0; 32], |key| *key.as_bytes()) };
    let none = sigcast_command { fields: std::ptr::null(), field_count: 0 };
    let (outcome, command) = match verdict {
        Verdict::Delivered(command) => (SIGCAST_DELIVERED, keep_fields(command.values(), kept)),
        Verdict::Forbidden { field, value, .. } => {
            (SIGCAST_FORBIDDEN, keep_fields([(field, value)].into_iter(), kept))
        }
        Verdict::ForbiddenStream => (SIGCAST_FORBIDDEN, none),
        Verdict::UnsafeKey { .. } => (SIGCAST_UNSAFE_KEY, none),
        Verdict::Superseded { .. } => (SIGCAST_SUPERSEDED, none),
        Verdict::Duplicate => (SIGCAST_DUPLICATE, none),
        Verdict::Rejected(reason) => (outcome::of_rejection(reason), none),
        _ => (SIGCAST_UNVERIFIABLE, none),
    };
    sigcast_command_verdict { outcome, command, serial, key }
}

fn keep_fields<'a>(
    values: impl Iterator<Item = (&'a str, Value<'a>)>,
    kept: &Bump,
) -> sigcast_command {
    let keep = |bytes: &[u8]| {
        let copy = kept.alloc_slice_fill_copy(bytes.len() + 1, 0);
        copy[..bytes.len()].copy_from_slice(bytes);
        sigcast_bytes { data: copy.as_ptr(), len: bytes.len() }
    };
    let field = |(name, value): (&str, _)| sigcast_field {
        name: keep(name.as_bytes()).data.cast(),
        value: sigcast_value::of(value, keep),
    };
    let fields = bumpalo::collections::Vec::from_iter_in(values.map(field), kept).into_bump_slice();
    sigcast_command { fields: fields.as_ptr(), field_count: fields.len() }
}
