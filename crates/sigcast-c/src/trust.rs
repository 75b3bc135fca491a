//! Signed trust lists. Each kind of verifier has a `_new_trusting` and a `_set_trust` that take one.

use sigcast::trust::List;

use crate::key::sigcast_public_key;
use crate::memory::{sigcast_bytes, sigcast_time};
use crate::status::{given, making, release, sigcast_status};

/// Says which key may sign which streams or topics, between which dates, and which keys are revoked.
/// A verifier ignores a list that is older than its last. Once the list has ended, a verifier without
/// `SIGCAST_RECORDED` trusts none of its keys.
pub struct sigcast_trust_list(pub(crate) List);

/// Reads the content of a file from `sigcast trust sign`. It is `SIGCAST_ERROR_KEY` unless `root` has signed it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigcast_trust_list_parse(
    file: sigcast_bytes,
    root: Option<&sigcast_public_key>,
    list: Option<&mut *mut sigcast_trust_list>,
) -> sigcast_status {
    making(list, || {
        // SAFETY: the caller's promise.
        let verified = List::verify(unsafe { file.read("file") }?, &given(root, "root")?.0);
        Ok(sigcast_trust_list(verified.map_err(sigcast::Error::from)?))
    })
}

/// Store it, and after a restart refuse a list with a lower one. It is 0 for null.
#[unsafe(no_mangle)]
pub extern "C" fn sigcast_trust_list_serial(list: Option<&sigcast_trust_list>) -> u64 {
    list.and_then(|list| list.0.edition()).map_or(0, |edition| edition.serial)
}

/// The list's last instant. It is 0 for null.
#[unsafe(no_mangle)]
pub extern "C" fn sigcast_trust_list_ends(list: Option<&sigcast_trust_list>) -> sigcast_time {
    list.and_then(|list| list.0.edition()).map_or(0, |edition| edition.ends.as_micros())
}

#[unsafe(no_mangle)]
pub extern "C" fn sigcast_trust_list_free(list: Option<Box<sigcast_trust_list>>) {
    release(list);
}
