//! The library's errors as the exceptions of `_errors.py`.

use std::fmt::Display;

use pyo3::{PyErr, import_exception};
use sigcast::LockError;
use sigcast::group::GroupError;

import_exception!(sigcast._errors, Error);
import_exception!(sigcast._errors, BadKey);
import_exception!(sigcast._errors, BadPassphrase);
import_exception!(sigcast._errors, BadValue);
import_exception!(sigcast._errors, Expired);
import_exception!(sigcast._errors, Rejected);

/// Lets `?` take the errors of both sides.
pub struct Failure(PyErr);

pub type Result<T> = std::result::Result<T, Failure>;

pub fn bad_value(why: impl Display) -> Failure {
    Failure(BadValue::new_err(why.to_string()))
}

pub fn not_a(wanted: &str) -> Failure {
    Failure(BadKey::new_err(format!("it is no {wanted}")))
}

pub fn rejected(why: impl Display, reason: &'static str) -> Failure {
    Failure(Rejected::new_err((why.to_string(), reason)))
}

impl From<LockError> for Failure {
    fn from(error: LockError) -> Self {
        match error {
            LockError::Poisoned => Self(Error::new_err(error.to_string())),
            LockError::Forked => bad_value(error),
        }
    }
}

impl From<sigcast::Error> for Failure {
    fn from(error: sigcast::Error) -> Self {
        use sigcast::Error as Cause;
        let raise = match error {
            Cause::Group(GroupError::TooFewShares { .. }) => BadValue::new_err,
            Cause::Key(_) | Cause::List(_) | Cause::Group(_) | Cause::BadShare(_) => {
                BadKey::new_err
            }
            Cause::NeedsPassphrase | Cause::WrongPassphrase => BadPassphrase::new_err,
            Cause::Option(_)
            | Cause::Schema(_)
            | Cause::Command(_)
            | Cause::Packet(_)
            | Cause::PayloadTooLong
            | Cause::NoRoom(_) => BadValue::new_err,
            Cause::Expired | Cause::Revoked => Expired::new_err,
            _ => Error::new_err,
        };
        Self(raise(error.to_string()))
    }
}

impl From<sigcast::flow::Rejection> for Failure {
    fn from(reason: sigcast::flow::Rejection) -> Self {
        rejected(format!("it is refused as {reason}"), reason.name())
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        failure.0
    }
}
