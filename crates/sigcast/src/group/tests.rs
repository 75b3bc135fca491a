//! Attacks that need the arithmetic.

use super::epoch::{Change, Epoch, EpochKey};
use super::tokens::{Token, Tokens};
use super::*;
use crate::Timestamp;
use crate::curve::tests::bad_points;
use crate::curve::{G1, G2, Gt, Scalar};

const NOW: Timestamp = Timestamp::from_micros(1_800_000_000_000_000);
const MESSAGE: [u8; 32] = [7; 32];

fn group_of(suite: Suite) -> (Issuer, Update, Member, Request) {
    let (issuer, update, _) = Issuer::create(1, 1, suite, NOW).unwrap();
    let (mut member, request) = Member::apply(update.group(), "m", None).unwrap();
    let reply = issuer.admit(update.group(), &request).unwrap().reply(update.group());
    member.finish(reply.as_bytes()).unwrap();
    (issuer, update, member, request)
}

fn sign(member: &Member) -> Vec<u8> {
    let mut tokens = Tokens::pool(member, 0).unwrap();
    let (token, _) = Token::take(&mut tokens, NOW).unwrap();
    tokens.recipe.sign(token, &MESSAGE).unwrap()
}

/// A signature by the equations as they are published, with any α, β and key.
fn by_the_book(
    key: &EpochKey,
    [alpha, beta]: [Scalar; 2],
    secrets: (G1, Scalar, Scalar),
) -> Vec<u8> {
    with_token(key, ([alpha, beta], Scalar::random().unwrap()), secrets, &MESSAGE)
}

fn with_token(
    key: &EpochKey,
    ([alpha, beta], blinders): ([Scalar; 2], [Scalar; 6]),
    (a, x, y): (G1, Scalar, Scalar),
    message: &[u8; 32],
) -> Vec<u8> {
    let (u, v, h) = (key.charter.u, key.charter.v, key.charter.h);
    let [r_alpha, r_beta, r_x, r_delta1, r_delta2, r_y] = blinders;
    let [t1, t2, t3] = [u * alpha, v * beta, a + h * (alpha + beta)];
    let in_g1 = [u * r_alpha, v * r_beta, t1 * r_x - u * r_delta1, t2 * r_x - v * r_delta2];
    let r3 = Gt::pairing(t3 * r_x - h * (r_delta1 + r_delta2) - key.h1 * r_y, G2::generator())
        * Gt::pairing(h * -(r_alpha + r_beta), key.w);
    let points = [t1, t2, t3].map(|point| point.encode()).concat();
    let commitments = Vec::from_iter(in_g1.iter().flat_map(G1::encode).chain(r3.encode()));
    let c = signature::challenge(key, message, &signature::commitment(&points, &commitments));
    let responses = blinders
        .into_iter()
        .zip([alpha, beta, x, x * alpha, x * beta, y])
        .flat_map(|(r, z)| (r + c * z).encode());
    let mut signature =
        Vec::from_iter(points.into_iter().chain(c.encode()).chain(responses).chain(commitments));
    signature.truncate(key.charter.suite.signature_len());
    signature
}

/// Two different packets under one token, as a machine and its clone would sign them.
fn from_one_token(member: &Member) -> [Vec<u8>; 2] {
    let (key, own) = (member.group().key(0).unwrap(), &member.secrets);
    let token = (Scalar::random().unwrap(), Scalar::random().unwrap());
    let sign = |message: &[u8; 32]| with_token(&key, token, (own.a, own.x, own.y), message);
    [1, 2].map(|port| {
        // The message depends on T1, which a signature of anything shows.
        let (signed, any) = (packet_of(member, port), sign(&MESSAGE));
        let mut trailer = Trailer { signature: &any, ..Trailer::parse(&signed).unwrap() };
        let (signature, mut out) =
            (sign(&trailer.claim(&mut Vec::new()).unwrap().message), Vec::new());
        trailer.signature = &signature;
        trailer.write(&mut out);
        out
    })
}

fn packet_of(member: &Member, port: u8) -> Vec<u8> {
    let packet =
        [0x45, 0, 0, 24, 0, 0, 0, 0, 64, 17, 0, 0, 10, 0, 0, 1, 10, 0, 0, 2, 0, 9, 0, port];
    let mut signer = Signer::new(member, &SignerOptions::new(Mode::Block(1))).unwrap();
    let mut signed = Vec::new();
    signer.push(&packet, 0).and_then(|()| signer.flush(NOW, |_, out| signed = out.into())).unwrap();
    signed
}

fn verdict(verifier: &mut Verifier, packet: &[u8]) -> &'static str {
    verifier.push(packet, 0, None, NOW);
    while let Some(check) = verifier.next_check(NOW) {
        verifier.complete(check.run());
    }
    verifier.pop().unwrap().1.name()
}

#[test]
fn two_signatures_from_one_token_end_the_trust_in_their_epoch() {
    let (issuer, update, mut member, request) = group_of(Suite::Compact);
    let (group, [first, second]) = (update.group(), from_one_token(&member));
    let old = packet_of(&member, 3);
    let grace = Revocation::Reissue(std::time::Duration::from_secs(60));
    let (next, _) = issuer.revoke(&update, grace, &[request], NOW, None, &|_| {}).unwrap();
    member.update(&next).unwrap();
    for options in [VerifierOptions::live(), VerifierOptions::recorded().accept_forgeable(true)] {
        let mut verifier = Verifier::new([group.clone()], &options).unwrap();
        // Anyone can copy a T1, so only a second valid signature proves anything.
        let mut altered = first.clone();
        altered[23] ^= 1;
        let before = [&first, &altered, &first].map(|packet| verdict(&mut verifier, packet));
        assert_eq!(before, ["delivered", "bad_signature", "duplicate"]);
        assert!(verifier.exposures().is_empty() && verifier.trusts(group.id(), 0, NOW));

        assert_eq!(verdict(&mut verifier, &second), "outside_validity");
        let [exposure] = verifier.exposures() else { panic!("{:?}", verifier.exposures()) };
        assert_eq!((exposure.group, exposure.epoch), (group.id(), 0));
        assert!(exposure.packet == second && Exhibit::new(group, &second).is_ok());

        verifier.set_groups([next.group().clone()]).unwrap();
        assert!(!verifier.trusts(group.id(), 0, NOW));
        assert_eq!(verdict(&mut verifier, &old), "outside_validity");
        assert_eq!(verdict(&mut verifier, &packet_of(&member, 3)), "delivered");
    }
}

#[test]
fn without_a_credential_only_the_pairing_fails_and_that_is_enough() {
    for suite in [Suite::Compact, Suite::Incremental] {
        let (_, update, member, _) = group_of(suite);
        let (key, own) = (update.group().key(0).unwrap(), &member.secrets);
        let verifies = |secrets| {
            signature::verify(
                &key,
                &MESSAGE,
                &by_the_book(&key, Scalar::random().unwrap(), secrets),
            )
        };
        assert!(verifies((own.a, own.x, own.y)));
        // The last is all that the issuer knows of a member.
        for forged in [
            (key.g1, own.x, own.y),
            (G1::default(), own.x, own.y),
            (own.a, own.x, Scalar::default()),
        ] {
            assert!((0..8).all(|_| !verifies(forged)));
        }
    }
}

#[test]
fn bad_points_and_second_encodings_are_refused() {
    for suite in [Suite::Compact, Suite::Incremental] {
        let (_, update, member, _) = group_of(suite);
        let (key, own, signed) = (update.group().key(0).unwrap(), &member.secrets, sign(&member));
        assert!(signature::verify(&key, &MESSAGE, &signed));
        for (at, point) in (0..3).flat_map(|at| bad_points().map(|point| (48 * at, point))) {
            assert!(!signature::verify(
                &key,
                &MESSAGE,
                &[&signed[..at], &point, &signed[at + 48..]].concat()
            ));
        }
        // These satisfy every equation, with the identity for T1 or T2.
        for blinding in [[0, 1], [1, 0]] {
            assert!(!signature::verify(
                &key,
                &MESSAGE,
                &by_the_book(&key, blinding.map(Scalar::from), (own.a, own.x, own.y))
            ));
        }
        let order = num_bigint::BigUint::from_bytes_be(&(-Scalar::from(1)).encode()) + 1u8;
        for at in (144..368).step_by(32) {
            let raised =
                (num_bigint::BigUint::from_bytes_be(&signed[at..at + 32]) + &order).to_bytes_be();
            assert!(!signature::verify(
                &key,
                &MESSAGE,
                &[&signed[..at], &raised, &signed[at + 32..]].concat()
            ));
        }
    }
}

#[test]
fn a_key_from_a_public_entry_signs_for_the_old_epoch_only() {
    let (issuer, before, member, request) = group_of(Suite::Compact);
    let (after, _) =
        issuer.revoke(&before, Revocation::Public(&request), &[], NOW, None, &|_| {}).unwrap();
    let [old, new] = [0, 1].map(|epoch| after.group().key(epoch).unwrap());
    let (x, y) = (new.revoked_x.unwrap(), member.secrets.y);
    let mut derived = member.with(before.group(), x, new.g1 + new.h1 * y).unwrap();
    assert!(signature::verify(&old, &MESSAGE, &sign(&derived)) && after.group().is_forgeable(0));
    assert_eq!(derived.update(&after), Err(Error::Revoked));
    for y in [y, Scalar::from(5)] {
        let forged = |key| by_the_book(key, Scalar::random().unwrap(), (new.g1 + new.h1 * y, x, y));
        assert!(
            signature::verify(&old, &MESSAGE, &forged(&old))
                && !signature::verify(&new, &MESSAGE, &forged(&new))
        );
    }
}

#[test]
fn a_public_update_with_bases_of_the_issuer_s_choice_is_not_believed() {
    let (issuer, before, mut member, _) = group_of(Suite::Compact);
    let (group, base) = (before.group(), before.group().charter().h1);
    let change = Change::Public {
        x: Scalar::from(3).encode(),
        g1: (base * 2.into()).encode(),
        h1: base.encode(),
    };
    let epochs = [group.epochs()[0].clone(), Epoch { change, ..group.epochs()[0].clone() }];
    let group = Group::signed(&group.charter().bytes, &epochs, &issuer.key).unwrap();
    assert!(group.audited_key(1).is_none());
    assert!(member.update(&Update { group, entries: [].into() }).is_err());
}
