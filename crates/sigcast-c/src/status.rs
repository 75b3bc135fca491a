//! Status codes, the message that goes with one, and the guard against panics.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use sigcast::{Error, LockError};

/// Whether a call did its work. What became of a datagram is a `sigcast_outcome`.
pub type sigcast_status = i32;

pub const SIGCAST_OK: sigcast_status = 0;
/// A pointer is null.
pub const SIGCAST_ERROR_NULL: sigcast_status = -1;
/// A buffer is too short. Its `len` says what it needs.
pub const SIGCAST_ERROR_SHORT: sigcast_status = -2;
/// A setting or an argument is out of range.
pub const SIGCAST_ERROR_INVALID: sigcast_status = -3;
/// The bytes are not the key that was asked for.
pub const SIGCAST_ERROR_KEY: sigcast_status = -4;
/// The key's passphrase is missing or wrong.
pub const SIGCAST_ERROR_PASSPHRASE: sigcast_status = -5;
/// A schema is wrong, or a command does not fit its schema.
pub const SIGCAST_ERROR_SCHEMA: sigcast_status = -6;
/// Too many packets wait to be taken from the signer.
pub const SIGCAST_ERROR_BACKLOG: sigcast_status = -7;
/// The key may not sign at this time.
pub const SIGCAST_ERROR_EXPIRED: sigcast_status = -8;
/// The system gave no randomness, or a signature failed its own check.
pub const SIGCAST_ERROR_SIGNING: sigcast_status = -9;
/// A fault in the library. The object that it struck refuses all further work.
pub const SIGCAST_ERROR_INTERNAL: sigcast_status = -10;

const NOT_UTF8: &str = " is not UTF-8";

#[derive(Clone)]
pub(crate) struct Failure(pub(crate) sigcast_status, pub(crate) String);

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

thread_local! {
    static MESSAGE: RefCell<CString> = RefCell::default();
}

/// Why this thread's last failed call failed. The text is valid until its next failure.
#[unsafe(no_mangle)]
pub extern "C" fn sigcast_error() -> *const c_char {
    MESSAGE.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn sigcast_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Runs the body of an exported function.
#[inline]
pub(crate) fn guarded(work: impl FnOnce() -> Result) -> sigcast_status {
    match catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(Failure::internal())) {
        Ok(()) => SIGCAST_OK,
        Err(Failure(status, why)) => {
            let why = CString::new(why.replace('\0', " ")).unwrap_or_default();
            let _ = MESSAGE.try_with(|message| message.replace(why));
            status
        }
    }
}

/// Runs a body that makes an object. `out` is null after a failure.
pub(crate) fn making<T>(
    out: Option<&mut *mut T>,
    make: impl FnOnce() -> Result<T>,
) -> sigcast_status {
    guarded(|| {
        let out = given(out, "the place for the result")?;
        *out = std::ptr::null_mut();
        *out = Box::into_raw(Box::new(make()?));
        Ok(())
    })
}

pub(crate) fn release<T>(object: Option<Box<T>>) {
    let _ = catch_unwind(AssertUnwindSafe(|| drop(object)));
}

pub(crate) fn given<T>(pointer: Option<T>, what: &str) -> Result<T> {
    pointer.ok_or_else(|| Failure(SIGCAST_ERROR_NULL, format!("{what} is null")))
}

impl Failure {
    pub(crate) fn invalid(why: impl Into<String>) -> Self {
        Self(SIGCAST_ERROR_INVALID, why.into())
    }

    pub(crate) fn not_utf8(what: &str) -> Self {
        Self::invalid(format!("{what}{NOT_UTF8}"))
    }

    pub(crate) fn is_of_text(&self) -> bool {
        self.1.ends_with(NOT_UTF8)
    }

    pub(crate) fn not_the_key(wanted: &str) -> Self {
        Self(SIGCAST_ERROR_KEY, format!("it is no {wanted}"))
    }

    pub(crate) fn internal() -> Self {
        Self(SIGCAST_ERROR_INTERNAL, "a fault in sigcast; please report it".into())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Key(_) | Error::List(_) => SIGCAST_ERROR_KEY,
            Error::NeedsPassphrase | Error::WrongPassphrase => SIGCAST_ERROR_PASSPHRASE,
            Error::Schema(_) | Error::Command(_) => SIGCAST_ERROR_SCHEMA,
            Error::Backlog => SIGCAST_ERROR_BACKLOG,
            Error::Expired => SIGCAST_ERROR_EXPIRED,
            Error::Randomness | Error::Signing | Error::Signer(_) => SIGCAST_ERROR_SIGNING,
            _ => SIGCAST_ERROR_INVALID,
        };
        Self(status, error.to_string())
    }
}

impl From<LockError> for Failure {
    fn from(error: LockError) -> Self {
        match error {
            LockError::Poisoned => Self::internal(),
            LockError::Forked => Self::invalid(error.to_string()),
        }
    }
}

#[test]
fn a_panic_becomes_a_status_and_shuts_its_object() {
    let object = sigcast::Locked::from(());
    let status = guarded(|| {
        let _held = object.lock()?;
        panic!("on purpose")
    });
    assert_eq!(status, SIGCAST_ERROR_INTERNAL);
    assert_eq!(guarded(|| Ok(object.lock().map(drop)?)), SIGCAST_ERROR_INTERNAL);
}
