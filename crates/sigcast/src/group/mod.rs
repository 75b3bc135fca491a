//! Clue: IP packets that anyone can check, and that only trustees together can attribute.
//!
//! An [`Issuer`] admits [`Member`]s to a [`Group`]. A member's [`Signer`] adds a trailer with a BBS04
//! group signature to each packet, and a [`Verifier`] learns only that some member sent it. Enough
//! [`Trustee`]s open an [`Exhibit`], and anyone can judge the [`Ruling`].
//!
//! ```
//! use sigcast::group::{Exhibit, Issuer, Member, Mode, Signer, SignerOptions, Suite};
//!
//! let now = std::time::SystemTime::now().into();
//! let (issuer, update, trustees) = Issuer::create(2, 3, Suite::Compact, now)?;
//! let group = update.group();
//! let (mut member, request) = Member::apply(group, "alice", None)?;
//! let credential = issuer.admit(group, &request)?;
//! member.finish(credential.reply(group).as_bytes())?;
//!
//! let packet = [0x45, 0, 0, 20, 0, 0, 0, 0, 64, 253, 0, 0, 10, 0, 0, 1, 10, 0, 0, 2];
//! let mut signer = Signer::new(&member, &SignerOptions::new(Mode::Block(1)))?;
//! let mut signed = Vec::new();
//! signer.push(&packet, 0)?;
//! signer.flush(now, |_, packet| signed = packet.to_vec())?;
//!
//! let exhibit = Exhibit::new(group, &signed).expect("it verifies");
//! let shares = [trustees[0].share(&exhibit, "case 7")?, trustees[2].share(&exhibit, "case 7")?];
//! assert_eq!(exhibit.open("case 7", &shares)?, credential.id());
//! # Ok::<(), sigcast::Error>(())
//! ```

mod binding;
mod charter;
mod epoch;
mod error;
mod exhibit;
mod ip;
mod issuer;
mod join;
mod member;
mod pending;
mod public;
mod reuse;
mod ruling;
mod seen;
mod signature;
mod signer;
#[cfg(test)]
mod tests;
mod tokens;
mod trailer;
mod trustee;
mod verifier;
mod window;

pub use crate::fork::{PoolEvent, Refiller};
pub use binding::Binding;
pub use charter::Suite;
pub use error::{GroupError, PacketError};
pub use exhibit::{Exhibit, Share};
pub use issuer::{Issuer, Revocation};
pub use join::{Credential, Request};
pub use member::Member;
pub use public::{Group, Update};
pub use reuse::Exposure;
pub use ruling::Ruling;
pub use signer::{Mode, Signer, SignerOptions};
pub use trailer::Trailer;
pub use trustee::Trustee;
pub use verifier::{Check, Checked, Delivery, Verdict, Verifier, VerifierOptions};

use crate::Error;
use crate::bytes::Reader;
use crate::key::{SecretText, pem_section};

const VERSION: u8 = 1;

fn to_pem(label: &str, bytes: &[u8]) -> String {
    SecretText::of_section(label, bytes).map_or(String::new(), |text| text.expose().into())
}

/// Reads all of the section under `label`, which holds `what`.
fn from_pem<T>(
    file: &[u8],
    (label, what): (&str, &'static str),
    read: impl FnOnce(&[u8]) -> Option<T>,
) -> Result<T, Error> {
    let bytes = pem_section(file, label)?.ok_or(GroupError::WrongFile(what))?;
    read(&bytes).ok_or_else(|| damaged(what))
}

/// Reads all of `bytes`, which start with the version.
fn versioned<'a, T>(bytes: &'a [u8], read: impl FnOnce(&mut Reader<'a>) -> Option<T>) -> Option<T> {
    let mut input = Reader(bytes.strip_prefix(&[VERSION])?);
    read(&mut input).filter(|_| input.0.is_empty())
}

fn damaged(what: &str) -> Error {
    GroupError::Damaged(what.into()).into()
}
