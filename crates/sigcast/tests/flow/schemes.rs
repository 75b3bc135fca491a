//! What every scheme must do, with proofs in the packets and in manifests.

use std::sync::atomic::{AtomicUsize, Ordering};

use sigcast::Error;
use sigcast::key::{KeySpec, PublicKey, RootSigner};

use crate::support::*;

const JUMBO: usize = 8972;

/// What a fresh verifier delivers. In the detached mode `proofs` are shards.
fn accepted(key: &PublicKey, proofs: &[Vec<u8>], bare: Option<&Packets>) -> Packets {
    let options = VerifierOptions::recorded();
    let Some(bare) = bare else {
        return delivered(feed(
            &mut Verifier::new([key.clone()], &options).unwrap(),
            proofs,
            START,
        ));
    };
    let (mut verifier, mut seen) =
        (Receiver::detached([key.clone()], &options).unwrap(), Vec::new());
    verifier.manifests(&arrivals(proofs, START), |_, verdict| seen.extend(outcome(verdict)));
    verifier.receive(&arrivals(bare, START), |_, verdict| seen.extend(outcome(verdict)));
    verifier.finish(|_, verdict| seen.extend(outcome(verdict)));
    delivered(seen)
}

fn conforms(spec: impl Into<KeySpec> + Copy, signature_len: usize, strength: u32) {
    let made = SecretKey::generate(spec).unwrap();
    let key = SecretKey::parse(made.to_pem().unwrap().expose().as_bytes()).unwrap();
    let public = PublicKey::parse(made.public_key().to_pem().unwrap().as_bytes()).unwrap();
    let stranger = SecretKey::generate(spec).unwrap().public_key().clone();
    assert_eq!((public.signature_len(), public.strength()), (signature_len, strength));
    assert_eq!(
        PublicKey::from_bytes(public.scheme(), public.as_bytes()).unwrap().id(),
        key.public_key().id()
    );
    assert_eq!(format!("{key:?}"), format!("SecretKey({} {})", public.description(), public.id()));

    let sent = payloads(40, 200);
    for bare in [None, Some(&sent)] {
        let (options, room) = if bare.is_some() {
            (blocks_of(16).detached(0.1), 1472)
        } else {
            (blocks_of(16), JUMBO)
        };
        let proofs = sign_on(&key, &options, Outbound::new(stream(), room), &sent, START);
        assert!(proofs.iter().all(|proof| proof.len() <= room));
        assert_eq!(accepted(&public, &proofs, bare), sent);
        assert_eq!(accepted(&public, &[&proofs[..], &proofs].concat(), bare), sent);
        assert!(accepted(&stranger, &proofs, bare).is_empty());

        let arrived: Packets = proofs.iter().skip(1).step_by(2).cloned().collect();
        let expected =
            bare.cloned().unwrap_or_else(|| sent.iter().skip(1).step_by(2).cloned().collect());
        assert_eq!(
            accepted(&public, &if bare.is_some() { proofs[2..].to_vec() } else { arrived }, bare),
            expected
        );

        let mut collector =
            EvidenceCollector::new(&public, "test", &bare.unwrap_or(&proofs)[5]).unwrap();
        proofs.iter().for_each(|proof| collector.offer(proof));
        let evidence = collector.finish().unwrap();
        let proves =
            |file: &[u8]| Evidence::parse(file).and_then(|evidence| evidence.verify(&public));
        assert_eq!(proves(&evidence).unwrap().payload(), sent[5]);
        // Evidence holds the whole packet or manifest, so this alters each byte of the signature.
        for at in 0..evidence.len() {
            let mut altered = evidence.clone();
            altered[at] ^= 1 << (at % 8);
            assert!(proves(&altered).is_err(), "byte {at}");
        }
    }

    let least = Signer::new(&key, &blocks_of(16)).unwrap().least_packet();
    let long = payloads(1, least + 100);
    let pieces = sign_on(&key, &blocks_of(16), Outbound::new(stream(), least), &long, START);
    assert_eq!(accepted(&public, &pieces, None), long);
    let mut signer = Signer::new(&key, &blocks_of(16)).unwrap();
    let pushed = signer.push(&mut Outbound::new(stream(), least - 1), &long[0], START);
    assert_eq!(pushed, Err(Error::NoRoom(least)));
}

#[test]
fn ed25519_conforms() {
    conforms(Scheme::Ed25519, 64, 128);
}

#[test]
fn p256_conforms() {
    conforms(Scheme::P256, 64, 128);
}

#[test]
fn rsa_conforms() {
    conforms(KeySpec::from(Scheme::RsaPss).bits(2048), 256, 112);
    conforms(Scheme::RsaPss, 384, 128);
}

#[test]
fn ml_dsa_conforms() {
    conforms(Scheme::MlDsa44, 2420, 128);
    conforms(Scheme::MlDsa65, 3309, 192);
    conforms(Scheme::MlDsa87, 4627, 256);
}

#[test]
fn effs_conforms() {
    conforms(Scheme::Effs, 400, 128);
    conforms(KeySpec::effs(32, 4).bits(2048), 16 + 7 * 256, 112);
}

#[test]
fn the_longest_signature_travels_detached_only() {
    let key = SecretKey::generate(KeySpec::effs(1, 128)).unwrap();
    assert!(Signer::new(&key, &blocks_of(4)).unwrap_err().to_string().contains("detached"));
    let sent = payloads(4, 10);
    let shards = sign(&key, &blocks_of(4).detached(0.1), &sent, START);
    assert_eq!(accepted(key.public_key(), &shards, Some(&sent)), sent);
}

#[test]
fn weak_or_senseless_parameters_make_no_key() {
    let sized = |scheme, bits| KeySpec::from(scheme).bits(bits);
    for spec in [
        KeySpec::effs(8, 4),
        KeySpec::effs(0, 0),
        KeySpec::effs(usize::MAX, 2),
        sized(Scheme::Effs, 1024),
        sized(Scheme::Effs, 1 << 20),
        sized(Scheme::RsaPss, 1024),
        sized(Scheme::RsaPss, 8192),
        sized(Scheme::Ed25519, 3072),
    ] {
        assert!(matches!(SecretKey::generate(spec), Err(Error::Option(_))), "{spec:?}");
    }
    assert!(new_key().with_window(4).is_err());
}

/// Works once, then signs wrongly twice, then is gone.
struct Failing(ed25519_dalek::SigningKey, AtomicUsize);

impl RootSigner for Failing {
    fn sign(&self, message: &[u8]) -> std::io::Result<Vec<u8>> {
        let sign = |message| ed25519_dalek::Signer::sign(&self.0, message).to_bytes().to_vec();
        match self.1.fetch_add(1, Ordering::Relaxed) {
            0 => Ok(sign(message)),
            1 => Ok(sign(b"something else")),
            2 => Ok(sign(message)[1..].to_vec()),
            _ => Err(std::io::Error::other("unplugged")),
        }
    }
}

#[test]
fn a_caller_s_signer_signs_once_a_block_and_is_not_trusted() {
    let secret = ed25519_dalek::SigningKey::from_bytes(&[3; 32]);
    let public = PublicKey::from_bytes(Scheme::Ed25519, secret.verifying_key().as_bytes()).unwrap();
    let key = SecretKey::external(public.clone(), Failing(secret, 0.into()));
    let sent = payloads(100, 10);
    assert_eq!(accepted(&public, &sign(&key, &blocks_of(100), &sent, START), None), sent);
    for reason in ["does not verify", "does not verify", "unplugged"] {
        let mut signer = Signer::new(&key, &blocks_of(1)).unwrap();
        signer.push(&mut Outbound::new(stream(), 1472), b"x", START).unwrap();
        signer.flush(START);
        let failure = signer.drain(|_| panic!("a packet left")).unwrap_err();
        assert!(failure.to_string().contains(reason), "{failure}");
    }
    assert!(key.to_pem().is_err());
}
