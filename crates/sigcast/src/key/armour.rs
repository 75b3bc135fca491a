//! Finds the key in a file as people really save it: any line ends, byte-order mark or UTF-16,
//! indented, or with other text around it.

use base64ct::{Base64, Encoding};
use zeroize::Zeroizing;

use super::der;
use crate::Error;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Secret,
    Public,
}

impl Kind {
    fn label(self) -> &'static str {
        match self {
            Self::Secret => "PRIVATE KEY",
            Self::Public => "PUBLIC KEY",
        }
    }

    fn description(self) -> &'static str {
        match self {
            Self::Secret => "a secret key (PKCS#8)",
            Self::Public => "a public key (SPKI)",
        }
    }
}

/// The DER of the one key of kind `wanted` in `file`.
pub(super) fn unwrap(file: &[u8], wanted: Kind) -> Result<Zeroizing<Vec<u8>>, Error> {
    let mismatch = |found: &str| {
        Err(Error::Key(format!("found {found}, but {} is needed", wanted.description())))
    };
    for (kind, is_der) in
        [(Kind::Secret, der::is_secret(file)), (Kind::Public, der::is_public(file))]
    {
        match is_der {
            true if kind == wanted => return Ok(Zeroizing::new(file.to_vec())),
            true => return mismatch(kind.description()),
            false => {}
        }
    }

    // PEM is ASCII, so dropping zero bytes and all beyond ASCII undoes UTF-16, byte-order marks
    // and no-break spaces alike. The capacity is final, so that no unwiped copy is left behind.
    let mut text = Zeroizing::new(String::with_capacity(file.len()));
    text.extend(file.iter().filter(|byte| (1..0x80).contains(*byte)).map(|&byte| char::from(byte)));
    let sections = || text.split("-----BEGIN ").skip(1).filter_map(|rest| rest.split_once("-----"));

    let mut matching = sections().filter(|(label, _)| *label == wanted.label());
    match (matching.next(), matching.next()) {
        (Some((_, rest)), None) => decode(rest),
        (Some(_), Some(_)) => Err(Error::Key("found several keys; keep one key in a file".into())),
        (None, _) => mismatch(match sections().next() {
            Some((label, _)) => describe(label),
            None if text.contains("ssh-") => "an OpenSSH public key",
            None if text.trim().is_empty() => "an empty file",
            None => "no key",
        }),
    }
}

fn describe(label: &str) -> &'static str {
    match label {
        "PRIVATE KEY" => Kind::Secret.description(),
        "PUBLIC KEY" => Kind::Public.description(),
        "ENCRYPTED PRIVATE KEY" => "a secret key under a passphrase",
        "OPENSSH PRIVATE KEY" => "an OpenSSH secret key",
        "RSA PRIVATE KEY" | "RSA PUBLIC KEY" => "an RSA key (PKCS#1)",
        "EC PRIVATE KEY" | "EC PARAMETERS" => "an ECDSA key (SEC 1)",
        "CERTIFICATE" => "an X.509 certificate",
        _ => "a PEM section of another kind",
    }
}

/// Decodes in constant time, since the text may be a secret.
fn decode(after_begin: &str) -> Result<Zeroizing<Vec<u8>>, Error> {
    let Some((body, _)) = after_begin.split_once("-----END ") else {
        return Err(Error::Key("the key is cut short: it has no END line".into()));
    };
    let mut digits = Zeroizing::new(Vec::with_capacity(body.len()));
    digits.extend(body.bytes().filter(|byte| !byte.is_ascii_whitespace()));
    let len = Base64::decode_in_place(&mut digits)
        .map_err(|_| Error::Key("the key is damaged (it is not valid base64)".into()))?
        .len();
    digits.truncate(len);
    Ok(digits)
}
