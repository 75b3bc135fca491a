//! Keys in a hardware module, named by a PKCS#11 URI.

mod objects;
mod pins;
mod token;
mod uri;

pub(crate) use pins::Pin;
pub use token::Token;
pub use uri::Uri;
