//! Key files as people save them.
#![allow(clippy::unwrap_used)]

use sigcast::Error;
use sigcast::key::{Found, KeyError, KeyKind, PublicKey, Scheme, SecretKey};

fn as_people_save_it(pem: &str) -> Vec<Vec<u8>> {
    let utf16 = |bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{pem}").encode_utf16().flat_map(bytes).collect()
    };
    let mut files = vec![utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)];
    let texts = [
        pem.to_owned(),
        pem.replace('\n', "\r\n"),
        pem.replace('\n', "\r"),
        pem.replace('\n', " "),
        pem.replace('\n', " \n    "),
        pem.trim_end().to_owned(),
        format!("\u{feff}{pem}"),
        format!("Voilà the key:\n\n{pem}\n-- \nregards"),
    ];
    files.extend(texts.map(String::into_bytes));
    files
}

#[test]
fn the_way_a_file_was_saved_changes_nothing() {
    let key = SecretKey::generate(Scheme::Ed25519).unwrap();
    let id = key.public_key().id();
    for file in as_people_save_it(key.to_pem().unwrap().expose()) {
        assert_eq!(SecretKey::parse(&file).unwrap().public_key().id(), id);
    }
    for file in as_people_save_it(&key.public_key().to_pem().unwrap()) {
        assert_eq!(PublicKey::parse(&file).unwrap().id(), id);
    }
}

#[test]
fn a_wrong_file_is_named() {
    let key = SecretKey::generate(Scheme::Ed25519).unwrap();
    let (secret, public) = (key.to_pem().unwrap(), key.public_key().to_pem().unwrap());
    let as_public = |file: &str| PublicKey::parse(file.as_bytes()).unwrap_err().to_string();
    assert_eq!(
        as_public(secret.expose()),
        "found a secret key (PKCS#8), but a public key is needed"
    );
    assert!(as_public("").contains("empty"));
    assert!(as_public(&public.repeat(2)).contains("several"));
    assert!(as_public(&public[..60]).contains("cut short"));
    assert!(as_public(&public.replace("MCow", "MC!w")).contains("damaged"));
    assert!(
        SecretKey::parse(public.as_bytes())
            .unwrap_err()
            .to_string()
            .starts_with("found a public key")
    );
}

#[test]
fn a_wrong_file_has_a_cause_that_a_caller_can_match() {
    let cause = |label: &str| {
        let file = format!("-----BEGIN {label}-----\nAAAA\n-----END {label}-----\n");
        let Err(Error::Key(cause)) = SecretKey::parse(file.as_bytes()) else { panic!("{label}") };
        cause
    };
    for (label, found) in [
        ("PUBLIC KEY", Found::Key(KeyKind::Public, "SPKI")),
        ("SIGCAST COMMAND KEY", Found::CommandKey(KeyKind::Secret)),
        ("SIGCAST GROUP", Found::GroupFile),
    ] {
        assert_eq!(cause(label), KeyError::WrongKind { found, wanted: KeyKind::Secret });
    }
    for label in ["PUBLIC KEY", "PKCS12", "PGP MESSAGE", "DSA PRIVATE KEY", "UNHEARD OF"] {
        assert_eq!(cause(label).names_remedy(), cause(label).to_string().contains('`'), "{label}");
    }
}

#[test]
fn version_2_is_read_unless_its_halves_disagree() {
    let seed = [9; 32];
    let public = ed25519_dalek::SigningKey::from_bytes(&seed).verifying_key().to_bytes();
    let header = hex::decode("3051020101300506032b657004220420").unwrap();
    let mut file = [&header[..], &seed, &[0x81, 0x21, 0], &public].concat();
    assert!(SecretKey::parse(&file).is_ok());
    *file.last_mut().unwrap() ^= 1;
    assert!(SecretKey::parse(&file).unwrap_err().to_string().contains("does not match"));
}

#[test]
fn debug_output_holds_no_secret() {
    let key = SecretKey::generate(Scheme::Ed25519).unwrap();
    assert_eq!(format!("{key:?}"), format!("SecretKey(ed25519 {})", key.public_key().id()));
    assert_eq!(format!("{:?}", key.to_pem().unwrap()), "SecretText(..)");
}
