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

    /// The form under a PEM label, or what else that label holds.
    pub(super) fn labelled(label: &str) -> Result<Self, &'static str> {
        match label {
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
            "DSA PRIVATE KEY" => Err("a DSA key"),
            "CERTIFICATE REQUEST" => Err("a certificate request"),
            _ if label.starts_with("PGP ") => Err("an OpenPGP block"),
            _ => Err("a PEM section of another kind"),
        }
    }
}
