//! Keys for flows and receipts.

use std::ffi::{CStr, c_char};
use std::time::Duration;

use sigcast::key::{ForwardKey, PublicKey, Scheme, SecretKey};
use sigcast::trust::Keys;
use sigcast::{Locked, Timestamp};

use crate::memory::{array, sigcast_buffer, sigcast_bytes, sigcast_time, string};
use crate::status::{Failure, Result, given, guarded, making, release, sigcast_status};

/// Signs flows and receipts. It is wiped once it and all that was made from it are freed.
pub struct sigcast_secret_key(pub(crate) SecretKey);

pub struct sigcast_public_key(pub(crate) PublicKey);

/// A secret that forgets each period's key, from `sigcast keygen --forward`.
pub struct sigcast_forward_key(Locked<ForwardKey>);

/// The hash that names a public key.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct sigcast_key_id {
    pub bytes: [u8; 32],
}

/// `scheme` is "ed25519", "p256", "rsa", "ml-dsa-44", "ml-dsa-65", "ml-dsa-87" or "effs".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_secret_key_generate(
    scheme: *const c_char,
    key: Option<&mut *mut sigcast_secret_key>,
) -> sigcast_status {
    making(key, || {
        // SAFETY: the caller's promise.
        let scheme: Scheme = unsafe { string(scheme, "scheme") }?.parse()?;
        Ok(sigcast_secret_key(SecretKey::generate(scheme)?))
    })
}

/// Reads the content of a key file: PKCS#8, PKCS#1, SEC 1 or OpenSSH. `passphrase` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_secret_key_parse(
    file: sigcast_bytes,
    passphrase: *const c_char,
    key: Option<&mut *mut sigcast_secret_key>,
) -> sigcast_status {
    making(key, || {
        // SAFETY: the caller's promise, and the passphrase is not null.
        let (file, passphrase) = unsafe {
            (file.read("file")?, (!passphrase.is_null()).then(|| CStr::from_ptr(passphrase)))
        };
        Ok(sigcast_secret_key(match passphrase {
            Some(passphrase) => SecretKey::parse_with_passphrase(file, passphrase.to_bytes())?,
            None => SecretKey::parse(file)?,
        }))
    })
}

/// Writes unencrypted PKCS#8, with no zero at its end. The caller wipes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_secret_key_to_pem(
    key: Option<&sigcast_secret_key>,
    pem: Option<&mut sigcast_buffer>,
) -> sigcast_status {
    // SAFETY: the caller's promise.
    guarded(|| unsafe { write_pem(pem, given(key, "key")?.0.to_pem()?.expose()) })
}

#[unsafe(no_mangle)]
pub extern "C" fn sigcast_secret_key_public(
    key: Option<&sigcast_secret_key>,
    public_key: Option<&mut *mut sigcast_public_key>,
) -> sigcast_status {
    making(public_key, || Ok(sigcast_public_key(given(key, "key")?.0.public_key().clone())))
}

#[unsafe(no_mangle)]
pub extern "C" fn sigcast_secret_key_free(key: Option<Box<sigcast_secret_key>>) {
    release(key);
}

/// Reads the content of a key file: SPKI, PKCS#1, an X.509 certificate or OpenSSH.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_public_key_parse(
    file: sigcast_bytes,
    key: Option<&mut *mut sigcast_public_key>,
) -> sigcast_status {
    // SAFETY: the caller's promise.
    making(key, || Ok(sigcast_public_key(PublicKey::parse(unsafe { file.read("file") }?)?)))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_public_key_to_pem(
    key: Option<&sigcast_public_key>,
    pem: Option<&mut sigcast_buffer>,
) -> sigcast_status {
    // SAFETY: the caller's promise.
    guarded(|| unsafe { write_pem(pem, &given(key, "key")?.0.to_pem()?) })
}

#[unsafe(no_mangle)]
pub extern "C" fn sigcast_public_key_id(
    key: Option<&sigcast_public_key>,
    id: Option<&mut sigcast_key_id>,
) -> sigcast_status {
    guarded(|| {
        given(id, "id")?.bytes = *given(key, "key")?.0.id().as_bytes();
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn sigcast_public_key_free(key: Option<Box<sigcast_public_key>>) {
    release(key);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_forward_key_parse(
    file: sigcast_bytes,
    key: Option<&mut *mut sigcast_forward_key>,
) -> sigcast_status {
    making(key, || {
        // SAFETY: the caller's promise.
        let key = ForwardKey::parse(unsafe { file.read("file") }?)?;
        let key = key.ok_or_else(|| Failure::not_the_key("forward-secure secret key"))?;
        Ok(sigcast_forward_key(key.into()))
    })
}

/// A key for a signer. It follows `key` from period to period, and signs nothing once that is freed.
#[unsafe(no_mangle)]
pub extern "C" fn sigcast_forward_key_signing(
    key: Option<&sigcast_forward_key>,
    signing: Option<&mut *mut sigcast_secret_key>,
) -> sigcast_status {
    making(signing, || Ok(sigcast_secret_key(given(key, "key")?.0.lock()?.signing_key().clone())))
}

/// Gives up, for good, the periods that ended by `now`. Call it in every period, also when idle.
/// If it `changed` the key, replace the stored one at once: a copy can sign for all that it holds.
/// After a failure, store nothing. A `now` more than `max_jump` microseconds past the key's period
/// is `SIGCAST_ERROR_INVALID`, so that a wrong clock destroys no key. The program allows seven days.
/// Where `now` is the host's clock, the key and its signers ignore a step of that clock until it
/// has lasted three minutes.
#[unsafe(no_mangle)]
pub extern "C" fn sigcast_forward_key_advance(
    key: Option<&sigcast_forward_key>,
    now: sigcast_time,
    max_jump: u64,
    changed: Option<&mut bool>,
) -> sigcast_status {
    guarded(|| {
        let changed = given(changed, "changed")?;
        let (now, max_jump) = (Timestamp::from_micros(now), Duration::from_micros(max_jump));
        *changed = given(key, "key")?.0.lock()?.advance_within(now, max_jump)?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_forward_key_to_pem(
    key: Option<&sigcast_forward_key>,
    pem: Option<&mut sigcast_buffer>,
) -> sigcast_status {
    // SAFETY: the caller's promise.
    guarded(|| unsafe { write_pem(pem, given(key, "key")?.0.lock()?.to_pem()?.expose()) })
}

#[unsafe(no_mangle)]
pub extern "C" fn sigcast_forward_key_free(key: Option<Box<sigcast_forward_key>>) {
    release(key);
}

pub(crate) unsafe fn write_pem(buffer: Option<&mut sigcast_buffer>, text: &str) -> Result {
    // SAFETY: the caller's promise.
    unsafe { given(buffer, "pem")?.write(text.as_bytes()) }
}

pub(crate) unsafe fn read_keys(
    keys: *const Option<&mut sigcast_public_key>,
    count: usize,
) -> Result<Keys> {
    // SAFETY: the caller's promise. They are only read, so they are taken as shared.
    let keys = unsafe { array(keys.cast::<Option<&sigcast_public_key>>(), count, "keys") }?;
    let keys = keys.iter().map(|&key| Ok(given(key, "a key")?.0.clone()));
    keys.collect::<Result<Vec<_>>>().map(Keys::from)
}
