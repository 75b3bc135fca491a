//! Adjustable and incremental verification.

use sigcast::key::KeySpec;

use crate::support::*;

const WIDTH: usize = 256;

fn key() -> SecretKey {
    SecretKey::generate(KeySpec::effs(8, 16).bits(8 * WIDTH)).unwrap()
}

fn packet(key: &SecretKey) -> Vec<u8> {
    sign_on(key, &blocks_of(1), Outbound::new(stream(), 9000), &[b"real".to_vec()], START).remove(0)
}

fn weak(key: &SecretKey, level: usize, least: u32) -> Result<Verifier, sigcast::Error> {
    Verifier::new([key.public_key().clone()], &VerifierOptions::new().level(level, least))
}

#[test]
fn a_check_is_raised_level_by_level_and_stops_at_the_first_bad_row() {
    let key = key();
    let genuine = packet(&key);
    // Behind the answers lie 15 commitments and the payload.
    let mut altered = genuine.clone();
    altered[genuine.len() - 4 - (15 + 16 - 5) * WIDTH + 100] ^= 1;
    for (packet, good_levels) in [(&genuine, 16), (&altered, 5)] {
        let mut checked = Packet::parse(packet).unwrap().verify_to(key.public_key(), &stream(), 0);
        for level in 1..=good_levels.min(15) {
            let Ok(Checked::Provisional(so_far)) = checked else { panic!("level {level}") };
            assert_eq!((so_far.level(), so_far.strength()), (level, 112.min(8 * level as u32)));
            assert_eq!(so_far.content_at_strength(16).is_some(), level >= 2);
            assert_eq!(so_far.clone().complete().is_ok(), good_levels == 16);
            assert!(
                matches!(so_far.clone().raise(0), Ok(Checked::Provisional(same)) if same.level() == level)
            );
            checked = so_far.raise(level + 1);
        }
        match good_levels {
            16 => assert!(matches!(checked, Ok(Checked::Full(Content::Payload(b"real"))))),
            _ => assert!(matches!(checked, Err(Rejection::BadSignature))),
        }
    }
}

#[test]
fn what_fails_level_two_is_delivered_only_where_a_lower_strength_was_named() {
    let key = key();
    let mut spoilt = packet(&key);
    let payload_at = spoilt.len() - 4;
    spoilt[payload_at - (15 + 16 - 1) * WIDTH + 100] ^= 1;
    let spoilt = [spoilt];
    assert_eq!(delivered(feed(&mut weak(&key, 1, 8).unwrap(), &spoilt, START)).len(), 1);
    for mut stronger in [weak(&key, 2, 8).unwrap(), live(&key)] {
        assert_eq!(
            feed(&mut stronger, &spoilt, START),
            [Outcome::Rejected(Rejection::BadSignature)]
        );
        assert!(delivered(outcomes(&mut stronger, &arrivals(&spoilt, START), true)).is_empty());
    }
    assert!(weak(&key, 1, 9).unwrap_err().to_string().contains("a strength of 8 bits"));
    assert!(weak(&key, 0, 0).is_err());
}

#[test]
fn new_keys_are_held_to_the_same_strength() {
    let (strong, mut verifier) = (new_key(), weak(&new_key(), 1, 64).unwrap());
    assert!(verifier.set_keys([key().public_key().clone()]).is_err());
    verifier.set_keys([strong.public_key().clone()]).unwrap();
    let packets = [packet(&strong)];
    assert_eq!(delivered(feed(&mut verifier, &packets, START)).len(), 1);
    let checked = Packet::parse(&packets[0]).unwrap().verify_to(strong.public_key(), &stream(), 1);
    assert!(matches!(checked, Ok(Checked::Full(_))));
}
