//! Keys for commands, and what each may command.

use std::ffi::c_char;

use sigcast::command::{PublicKey, Schema, SecretKey, Trust};

use super::value::sigcast_value;
use crate::key::{sigcast_key_id, write_pem};
use crate::memory::{array, sigcast_buffer, sigcast_bytes, string};
use crate::status::{Failure, Result, given, guarded, making, release, sigcast_status};

/// Signs the commands of one schema.
pub struct sigcast_command_secret_key(pub(super) SecretKey);

/// Verifies them, perhaps within limits.
pub struct sigcast_command_public_key(pub(super) Trust);

/// One value, or for integers and addresses all from `first` to `last`.
#[repr(C)]
pub struct sigcast_span {
    pub first: sigcast_value,
    pub last: sigcast_value,
}

/// Makes a key of 2048 to 4096 `bits` for a schema in TOML. This takes seconds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_command_secret_key_generate(
    schema: *const c_char,
    bits: usize,
    key: Option<&mut *mut sigcast_command_secret_key>,
) -> sigcast_status {
    making(key, || {
        // SAFETY: the caller's promise.
        let schema = Schema::parse(unsafe { string(schema, "schema") }?)?;
        Ok(sigcast_command_secret_key(SecretKey::generate(schema, bits, None, &|_| {})?))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_command_secret_key_parse(
    file: sigcast_bytes,
    key: Option<&mut *mut sigcast_command_secret_key>,
) -> sigcast_status {
    making(key, || {
        // SAFETY: the caller's promise.
        let key = SecretKey::parse(unsafe { file.read("file") }?)?;
        key.map(sigcast_command_secret_key)
            .ok_or_else(|| Failure::not_the_key("secret key for commands"))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_command_secret_key_to_pem(
    key: Option<&sigcast_command_secret_key>,
    pem: Option<&mut sigcast_buffer>,
) -> sigcast_status {
    // SAFETY: the caller's promise.
    guarded(|| unsafe { write_pem(pem, given(key, "key")?.0.to_pem()?.expose()) })
}

#[unsafe(no_mangle)]
pub extern "C" fn sigcast_command_secret_key_public(
    key: Option<&sigcast_command_secret_key>,
    public_key: Option<&mut *mut sigcast_command_public_key>,
) -> sigcast_status {
    making(public_key, || {
        Ok(sigcast_command_public_key(given(key, "key")?.0.public_key().clone().into()))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn sigcast_command_secret_key_free(key: Option<Box<sigcast_command_secret_key>>) {
    release(key);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_command_public_key_parse(
    file: sigcast_bytes,
    key: Option<&mut *mut sigcast_command_public_key>,
) -> sigcast_status {
    making(key, || {
        // SAFETY: the caller's promise.
        let key = PublicKey::parse(unsafe { file.read("file") }?)?;
        let key = key.ok_or_else(|| Failure::not_the_key("public key for commands"))?;
        Ok(sigcast_command_public_key(key.into()))
    })
}

/// Makes the same key with one more limit: `field` must lie in one of the spans. An optional field
/// may then be left out only if a span is `SIGCAST_ABSENT`. Limits are not stored with a key.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_command_public_key_limited(
    key: Option<&sigcast_command_public_key>,
    field: *const c_char,
    allowed: *const sigcast_span,
    count: usize,
    limited: Option<&mut *mut sigcast_command_public_key>,
) -> sigcast_status {
    making(limited, || {
        // SAFETY: the caller's promise, for the array and for each value.
        let (field, spans) = unsafe {
            let spans = array(allowed, count, "allowed")?.iter();
            let spans = spans.map(|span| Ok(span.first.read()?..=span.last.read()?));
            (string(field, "field")?, spans.collect::<Result<Vec<_>>>()?)
        };
        Ok(sigcast_command_public_key(given(key, "key")?.0.clone().limit(field, spans)?))
    })
}

/// Makes the same key with these fields as a command's target. A command then supersedes only those
/// with the same values there. By default all commands have one target.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_command_public_key_with_target(
    key: Option<&sigcast_command_public_key>,
    fields: *const *const c_char,
    count: usize,
    targeted: Option<&mut *mut sigcast_command_public_key>,
) -> sigcast_status {
    making(targeted, || {
        // SAFETY: the caller's promise, for the array and for each name.
        let fields = unsafe {
            let fields = array(fields, count, "fields")?.iter();
            fields.map(|&field| string(field, "a field's name")).collect::<Result<Vec<_>>>()?
        };
        Ok(sigcast_command_public_key(given(key, "key")?.0.clone().target_fields(fields)?))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_command_public_key_to_pem(
    key: Option<&sigcast_command_public_key>,
    pem: Option<&mut sigcast_buffer>,
) -> sigcast_status {
    // SAFETY: the caller's promise.
    guarded(|| unsafe { write_pem(pem, &given(key, "key")?.0.key().to_pem()) })
}

#[unsafe(no_mangle)]
pub extern "C" fn sigcast_command_public_key_id(
    key: Option<&sigcast_command_public_key>,
    id: Option<&mut sigcast_key_id>,
) -> sigcast_status {
    guarded(|| {
        given(id, "id")?.bytes = *given(key, "key")?.0.key().id().as_bytes();
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn sigcast_command_public_key_free(key: Option<Box<sigcast_command_public_key>>) {
    release(key);
}
