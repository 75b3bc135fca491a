//! Names the forms in which keys are stored, and recognises forms that need converting.

use std::borrow::Cow;

use crate::key::{Found, KeyKind};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Pkcs8,
    EncryptedPkcs8,
    OpenSshSecret,
    Pkcs1Secret,
    Sec1,
    Pkcs1Public,
    Spki,
    Certificate,
    OpenSshPublic,
}

impl Form {
    pub(super) fn kind(self) -> KeyKind {
        match self {
            Self::Pkcs8 | Self::EncryptedPkcs8 | Self::OpenSshSecret => KeyKind::Secret,
            Self::Pkcs1Secret | Self::Sec1 => KeyKind::Secret,
            Self::Spki | Self::Certificate => KeyKind::Public,
            Self::OpenSshPublic | Self::Pkcs1Public => KeyKind::Public,
        }
    }

    pub(super) fn found(self) -> Found {
        let encoding = match self {
            Self::Pkcs8 => "PKCS#8",
            Self::EncryptedPkcs8 => "encrypted PKCS#8",
            Self::OpenSshSecret | Self::OpenSshPublic => "OpenSSH",
            Self::Pkcs1Secret | Self::Pkcs1Public => "PKCS#1",
            Self::Sec1 => "SEC 1",
            Self::Spki => "SPKI",
            Self::Certificate => "X.509 certificate",
        };
        Found::Key(self.kind(), encoding)
    }

    /// The form that a PEM label promises, or what else it holds. `None` if only the content can say.
    pub(super) fn labelled(label: &str) -> Option<Result<Self, Found>> {
        Some(match label {
            "PRIVATE KEY" => Ok(Self::Pkcs8),
            "ENCRYPTED PRIVATE KEY" => Ok(Self::EncryptedPkcs8),
            "OPENSSH PRIVATE KEY" => Ok(Self::OpenSshSecret),
            "PUBLIC KEY" => Ok(Self::Spki),
            "CERTIFICATE" => Ok(Self::Certificate),
            "RSA PRIVATE KEY" => Ok(Self::Pkcs1Secret),
            "RSA PUBLIC KEY" => Ok(Self::Pkcs1Public),
            "EC PRIVATE KEY" => Ok(Self::Sec1),
            "SIGCAST FORWARD KEY" => Err(Found::ForwardKey),
            "SIGCAST COMMAND KEY" => Err(Found::CommandKey(KeyKind::Secret)),
            "SIGCAST COMMAND PUBLIC KEY" => Err(Found::CommandKey(KeyKind::Public)),
            _ if label.starts_with("SIGCAST GROUP") => Err(Found::GroupFile),
            _ if label.starts_with("SIGCAST ") => {
                Err(Found::Other("another of sigcast's own files"))
            }
            "DSA PRIVATE KEY" => Err(Found::Other("a DSA key")),
            "CERTIFICATE REQUEST" | "NEW CERTIFICATE REQUEST" => Err(convertible(
                "a certificate request, whose key `openssl req -pubkey -noout` prints",
            )),
            "TRUSTED CERTIFICATE" => {
                Err(convertible("OpenSSL's trusted certificate, which `openssl x509` converts"))
            }
            "PKCS7" | "CMS" => {
                Err(convertible("a PKCS#7 bundle, which `openssl pkcs7 -print_certs` converts"))
            }
            "PKCS12" => Err(PKCS12),
            _ if label.starts_with("PGP ") => {
                Err(convertible("an OpenPGP block, which `gpg --export-ssh-key` converts"))
            }
            "EC PARAMETERS" | "DH PARAMETERS" | "DSA PARAMETERS" => {
                Err(Found::Other("only parameters"))
            }
            _ => return None,
        })
    }
}

pub(super) const PKCS12: Found =
    convertible("a PKCS#12 file, which `openssl pkcs12 -nodes` converts");

/// What a text without any PEM section holds, if that is known, with the command that converts it.
pub(super) fn foreign(text: &str) -> Option<Found> {
    let form = if text.contains("BEGIN SSH2") {
        "an SSH key in the form of RFC 4716, as PuTTY exports it, which `ssh-keygen -i` converts"
    } else if text.contains("PuTTY-User-Key") {
        "an SSH key in PuTTY's form, which `puttygen -O` or `ssh-keygen -i` converts"
    } else if text.contains("\"kty\"") {
        "a JSON Web Key (JWK), which `step crypto key format --pem` converts"
    } else if text.contains("LS0tLS1CRUdJTi") {
        "a PEM file that is in base64 once more, which `base64 -d` undoes"
    } else if text.contains("untrusted comment:") {
        return Some(Found::Other("a key of minisign or signify, which sigcast does not use"));
    } else if text.contains("AGE-SECRET-KEY-") {
        return Some(Found::Other("a key of age, which cannot sign"));
    } else if text.contains('\0') {
        "binary data that is no key in a known form (`openssl pkey` converts others), \
         or UTF-16 without a byte-order mark"
    } else {
        return None;
    };
    Some(convertible(form))
}

pub(super) const fn convertible(text: &'static str) -> Found {
    Found::Convertible(Cow::Borrowed(text))
}
