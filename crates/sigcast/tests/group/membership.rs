use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use sigcast::key::{Scheme, SecretKey};

use crate::support::*;

const AT_ONCE: Revocation<'_> = Revocation::Reissue(Duration::ZERO);

fn revoke(
    present: &Update,
    how: Revocation<'_>,
    remaining: &[Request],
    second: u64,
) -> (Update, Vec<Credential>) {
    let (update, credentials) =
        WORLD.issuer.revoke(present, how, remaining, later(second), None, &|_| {}).unwrap();
    (Update::parse(update.to_pem().as_bytes()).unwrap(), credentials)
}

fn packet_of(member: &Member, second: u64) -> Vec<u8> {
    sign(member, &SignerOptions::new(Mode::Block(1)), &flow(1, 1), later(second)).remove(0)
}

/// The file with each of some bytes of its last section changed.
fn damaged(file: &str, step: usize) -> impl Iterator<Item = Vec<u8>> {
    let (head, rest) = file.rsplit_once("-----BEGIN ").unwrap();
    let (label, rest) = rest.split_once("-----\n").unwrap();
    let bytes =
        BASE64_STANDARD.decode(rest.split_once("-----END").unwrap().0.replace('\n', "")).unwrap();
    (0..bytes.len()).step_by(step).map(move |at| {
        format!(
            "{head}-----BEGIN {label}-----\n{}\n-----END {label}-----\n",
            BASE64_STANDARD.encode(flipped(&bytes, at, at))
        )
        .into()
    })
}

#[test]
fn a_revoked_member_is_shut_out_and_its_old_packets_still_open() {
    for how in [AT_ONCE, Revocation::Public(&WORLD.requests[0])] {
        let (mut alice, mut bob) = (WORLD.members[0].clone(), WORLD.members[1].clone());
        let (update, credentials) = revoke(&WORLD.update, how, &WORLD.requests[1..], 100);
        assert_eq!((alice.update(&update), bob.update(&update)), (Err(Error::Revoked), Ok(())));
        let (group, packets) = (
            update.group(),
            [packet_of(&alice, 100), packet_of(&alice, 101), packet_of(&bob, 101)],
        );
        let is_public = matches!(how, Revocation::Public(_));
        let verdicts = |accepts_forgeable, recorded| {
            let options = VerifierOptions::recorded().accept_forgeable(accepts_forgeable);
            let mut verifier = Verifier::new([group.clone()], &options).unwrap();
            names(&verify_at(&mut verifier, &packets, later(recorded)).0)
        };
        assert_eq!(verdicts(is_public, 100), ["delivered", "outside_validity", "delivered"]);
        // The date that a packet states does not help it, once its epoch is over or open to anyone.
        assert_eq!(verdicts(true, 101), ["outside_validity", "outside_validity", "delivered"]);
        assert_eq!(verdicts(false, 100)[0] == "outside_validity", is_public);
        assert_eq!(WORLD.open(group, &packets[0]), WORLD.credentials[0].id());
        assert_eq!(WORLD.open(group, &packets[1]), WORLD.credentials[0].id());
        assert!(Exhibit::new(group, &packets[1]).unwrap().is_late);
        assert_eq!(WORLD.open(group, &packets[2]), credentials[0].id());
        assert_eq!(group.is_forgeable(0), is_public);

        let relabelled = flipped(&packets[1], packets[1].len() - FOOTER + 9, 0);
        assert_eq!(names(&verify(group, &[relabelled]).0), ["bad_signature"]);
        // A live verifier goes by the arrival too, and an old copy of the group takes nothing back.
        let mut live = Verifier::new([group.clone()], &VerifierOptions::live()).unwrap();
        live.set_groups([WORLD.group().clone()]).unwrap();
        assert_eq!(names(&verify_at(&mut live, &packets[..1], later(101)).0), ["outside_validity"]);
    }
}

#[test]
fn a_grace_period_lasts_until_a_later_epoch_cuts_it_short() {
    let (gentle, _) = revoke(
        &WORLD.update,
        Revocation::Reissue(Duration::from_secs(60)),
        &WORLD.requests[1..],
        99,
    );
    let (sudden, _) = revoke(&gentle, AT_ONCE, &WORLD.requests[2..], 119);
    let packets = [119, 159, 160].map(|second| packet_of(&WORLD.members[0], second));
    assert_eq!(
        names(&verify(gentle.group(), &packets).0),
        ["delivered", "delivered", "outside_validity"]
    );
    assert_eq!(
        names(&verify(sudden.group(), &packets).0),
        ["delivered", "outside_validity", "outside_validity"]
    );
}

#[test]
fn a_member_catches_up_over_any_mix_of_epochs() {
    for methods in 0..8 {
        let (mut update, mut remaining, mut sleeper) =
            (WORLD.update.clone(), vec![WORLD.requests[0].clone()], WORLD.members[0].clone());
        let (mut members, mut credentials) = (Vec::new(), Vec::new());
        for epoch in 0..3 {
            for name in ["stays", "goes"] {
                let (mut member, request) = Member::apply(update.group(), name, None).unwrap();
                member
                    .finish(
                        WORLD
                            .issuer
                            .admit(update.group(), &request)
                            .unwrap()
                            .reply(update.group())
                            .as_bytes(),
                    )
                    .unwrap();
                members.push(member);
                remaining.push(request);
            }
            let gone = remaining.pop().unwrap();
            let how = if methods >> epoch & 1 == 1 { Revocation::Public(&gone) } else { AT_ONCE };
            (update, credentials) = revoke(&update, how, &remaining, epoch);
        }
        assert!(
            members
                .iter_mut()
                .all(|member| member.update(&update).is_ok() == (member.name() == "stays"))
        );
        sleeper.update(&update).and_then(|()| sleeper.update(&WORLD.update)).unwrap();
        let exhibit = Exhibit::new(update.group(), &packet_of(&sleeper, 9)).unwrap();
        let ruling = Ruling::new(
            &exhibit,
            "case",
            &WORLD.shares(&exhibit),
            remaining.remove(0),
            credentials.remove(0),
        );
        assert_eq!(ruling.judge(update.group()).unwrap().epoch, 3);
    }
}

#[test]
fn a_large_reissue_serves_everyone() {
    let many = [vec![WORLD.requests[1].clone(); 600], vec![WORLD.requests[2].clone()]].concat();
    let ((update, credentials), mut carol) =
        (revoke(&WORLD.update, AT_ONCE, &many, 0), WORLD.members[2].clone());
    carol.update(&update).unwrap();
    assert_eq!(WORLD.open(update.group(), &packet_of(&carol, 1)), credentials[600].id());
}

#[test]
fn two_histories_or_two_groups_do_not_mix() {
    let [one, other] =
        [1, 2].map(|second| revoke(&WORLD.update, AT_ONCE, &WORLD.requests, second).0);
    assert!(
        one.group().later(other.group()).is_err()
            && one.group().later(INCREMENTAL.group()).is_err()
    );
    assert!(INCREMENTAL.members[0].clone().update(&one).is_err());
    assert!(WORLD.issuer.admit(WORLD.group(), &INCREMENTAL.requests[0]).is_err());
    assert!(INCREMENTAL.issuer.admit(WORLD.group(), &WORLD.requests[0]).is_err());
}

#[test]
fn a_join_needs_its_own_request_and_reply_unaltered() {
    let identity = SecretKey::generate(Scheme::P256).unwrap();
    let (member, request) = Member::apply(WORLD.group(), "dave", Some(&identity)).unwrap();
    assert_eq!(request.identity().unwrap().id(), identity.public_key().id());
    let admit = |file: &[u8]| WORLD.issuer.admit(WORLD.group(), &Request::parse(file)?);
    assert!(damaged(&request.to_pem(), 3).all(|file| admit(&file).is_err()));

    let mut member = Member::parse(member.to_pem().unwrap().expose().as_bytes()).unwrap();
    let reply = admit(request.to_pem().as_bytes()).unwrap().reply(WORLD.group());
    assert!(damaged(&reply, 5).all(|file| member.finish(&file).is_err()));
    assert!(member.finish(WORLD.credentials[0].reply(WORLD.group()).as_bytes()).is_err());
    assert!(Signer::new(&member, &SignerOptions::new(Mode::Block(1))).is_err());
    member.finish(reply.as_bytes()).unwrap();
    for name in ["", " x", "a\nb", "a\u{202e}b", &"x".repeat(65)] {
        assert!(Member::apply(WORLD.group(), name, None).is_err());
    }
}

#[test]
fn damaged_files_are_refused() {
    let (update, _) = revoke(&WORLD.update, AT_ONCE, &WORLD.requests, 0);
    assert!(damaged(&update.to_pem(), 7).all(|file| Update::parse(&file).is_err()));
    assert!(damaged(&update.group().to_pem(), 7).all(|file| Group::parse(&file).is_err()));
    // Only the name, which is for people, is not covered.
    let key = WORLD.members[0].to_pem().unwrap();
    assert!(damaged(key.expose(), 11).all(|file| Member::parse(&file).is_err()));
    let exhibit = Exhibit::new(WORLD.group(), &packet_of(&WORLD.members[0], 0)).unwrap();
    let key = WORLD.trustees[0].to_pem().unwrap();
    assert!(
        damaged(key.expose(), 3)
            .all(|file| Trustee::parse(&file).and_then(|key| key.share(&exhibit, "")).is_err())
    );
    let key = WORLD.issuer.to_pem().unwrap();
    assert!(damaged(key.expose(), 3).all(|file| {
        Issuer::parse(&file).and_then(|key| key.admit(WORLD.group(), &WORLD.requests[0])).is_err()
    }));
}
