//! The forms in which keys are stored.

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

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Secret,
    Public,
}

impl Form {
    pub(super) fn kind(self) -> Kind {
        match self {
            Self::Pkcs8
            | Self::EncryptedPkcs8
            | Self::OpenSshSecret
            | Self::Pkcs1Secret
            | Self::Sec1 => Kind::Secret,
            Self::Spki | Self::Certificate | Self::OpenSshPublic | Self::Pkcs1Public => {
                Kind::Public
            }
        }
    }

    pub(super) fn description(self) -> &'static str {
        match self {
            Self::Pkcs8 => "a secret key (PKCS#8)",
            Self::EncryptedPkcs8 => "a secret key (encrypted PKCS#8)",
            Self::OpenSshSecret => "a secret key (OpenSSH)",
            Self::Pkcs1Secret => "a secret key (PKCS#1)",
            Self::Sec1 => "a secret key (SEC 1)",
            Self::Pkcs1Public => "a public key (PKCS#1)",
            Self::Spki => "a public key (SPKI)",
            Self::Certificate => "a public key (X.509 certificate)",
            Self::OpenSshPublic => "a public key (OpenSSH)",
        }
    }

    /// The form that a PEM label promises, or what else it holds. `None` if only the content can say.
    pub(super) fn labelled(label: &str) -> Option<Result<Self, &'static str>> {
        Some(match label {
            "PRIVATE KEY" => Ok(Self::Pkcs8),
            "ENCRYPTED PRIVATE KEY" => Ok(Self::EncryptedPkcs8),
            "OPENSSH PRIVATE KEY" => Ok(Self::OpenSshSecret),
            "PUBLIC KEY" => Ok(Self::Spki),
            "CERTIFICATE" => Ok(Self::Certificate),
            "RSA PRIVATE KEY" => Ok(Self::Pkcs1Secret),
            "RSA PUBLIC KEY" => Ok(Self::Pkcs1Public),
            "EC PRIVATE KEY" => Ok(Self::Sec1),
            "SIGCAST FORWARD KEY" => Err(
                "a forward-secure secret key, which signs flows only and must be a regular file",
            ),
            "SIGCAST COMMAND KEY" => Err("a secret key for `sigcast command sign`"),
            "SIGCAST COMMAND PUBLIC KEY" => Err("a public key for `sigcast command verify`"),
            _ if label.starts_with("SIGCAST GROUP") => {
                Err("a file for `sigcast group verify` and its like")
            }
            _ if label.starts_with("SIGCAST ") => Err("another of sigcast's own files"),
            "DSA PRIVATE KEY" => Err("a DSA key"),
            "CERTIFICATE REQUEST" | "NEW CERTIFICATE REQUEST" => {
                Err("a certificate request, whose key `openssl req -pubkey -noout` prints")
            }
            "TRUSTED CERTIFICATE" => {
                Err("OpenSSL's trusted certificate, which `openssl x509` converts")
            }
            "PKCS7" | "CMS" => Err("a PKCS#7 bundle, which `openssl pkcs7 -print_certs` converts"),
            "PKCS12" => Err(PKCS12),
            _ if label.starts_with("PGP ") => {
                Err("an OpenPGP block, which `gpg --export-ssh-key` converts")
            }
            "EC PARAMETERS" | "DH PARAMETERS" | "DSA PARAMETERS" => Err("only parameters"),
            _ => return None,
        })
    }
}

pub(super) const PKCS12: &str = "a PKCS#12 file, which `openssl pkcs12 -nodes` converts";

/// What a text without any PEM section holds, if that is known, with the command that converts it.
pub(super) fn foreign(text: &str) -> Option<&'static str> {
    const FORMS: [(&str, &str); 7] = [
        (
            "BEGIN SSH2",
            "an SSH key in the form of RFC 4716, as PuTTY exports it, which `ssh-keygen -i` converts",
        ),
        (
            "PuTTY-User-Key",
            "an SSH key in PuTTY's form, which `puttygen -O` or `ssh-keygen -i` converts",
        ),
        ("\"kty\"", "a JSON Web Key (JWK), which `step crypto key format --pem` converts"),
        ("LS0tLS1CRUdJTi", "a PEM file that is in base64 once more, which `base64 -d` undoes"),
        ("untrusted comment:", "a key of minisign or signify, which sigcast does not use"),
        ("AGE-SECRET-KEY-", "a key of age, which cannot sign"),
        (
            "\0",
            "binary data that is no key in a known form (`openssl pkey` converts others), or UTF-16 without a byte-order mark",
        ),
    ];
    FORMS.into_iter().find(|(sign, _)| text.contains(sign)).map(|(_, form)| form)
}
