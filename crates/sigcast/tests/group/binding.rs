use crate::support::*;

/// Each packet with the binding at its side.
fn sign_bound(mode: Mode, packets: &[(&Vec<u8>, &Binding)]) -> Vec<Vec<u8>> {
    let mut signer = Signer::new(&WORLD.members[0], &SignerOptions::new(mode)).unwrap();
    let mut signed = vec![Vec::new(); packets.len()];
    for (tag, (packet, binding)) in (0..).zip(packets) {
        signer.push_bound(packet, tag, binding).unwrap();
    }
    signer.flush(NOW, |tag, packet| signed[tag as usize] = packet.into()).unwrap();
    signed
}

fn verify_bound(packets: &[Vec<u8>], binding: &Binding) -> Vec<Verdict> {
    let mut verifier = verifier(WORLD.group());
    (0..)
        .zip(packets)
        .for_each(|(tag, packet)| verifier.push_bound(packet, tag, None, NOW, binding));
    settle(&mut verifier, NOW).0
}

fn tie(signed: &[u8]) -> std::ops::Range<usize> {
    signed.len() - FOOTER - 16..signed.len() - FOOTER
}

#[test]
fn a_bound_packet_passes_in_its_own_channel_only_and_still_opens() {
    let ([own, other], packets) = ([1, 2].map(|n| Binding::new(&[n; 32])), flow(1, 4));
    for mode in [Mode::Block(4), Mode::Window(4)] {
        let signed =
            sign_bound(mode, &Vec::from_iter(packets.iter().zip([&own, &own, &other, &own])));
        let verdicts = verify_bound(&signed, &own);
        assert_eq!(names(&verdicts), ["delivered", "delivered", "wrong_stream", "delivered"]);
        assert_eq!(deliveries(&verify_bound(&signed, &other)).len(), 1);
        assert!(
            deliveries(&verify(WORLD.group(), &signed).0)
                .iter()
                .map(|one| &one.packet)
                .eq(&packets)
        );
        for delivery in deliveries(&verdicts) {
            assert_eq!(WORLD.open(WORLD.group(), &delivery.evidence()), WORLD.credentials[0].id());
        }
        assert_eq!(names(&verify_bound(&WORLD.sign(mode, &packets[..1]), &own)), ["wrong_stream"]);
    }
}

#[test]
fn a_tie_cannot_be_replaced_or_taken_off() {
    let ([own, other], packet) = ([1, 2].map(|n| Binding::new(&[n; 32])), &flow(1, 1)[0]);
    let signed = sign_bound(Mode::Block(1), &[(packet, &own), (packet, &other)]);
    let (mut moved, place) = (signed[0].clone(), tie(&signed[0]));
    moved[place.clone()].copy_from_slice(&signed[1][place.clone()]);
    assert_eq!(names(&verify_bound(&[moved], &other)), ["bad_signature"]);

    let mut bare = signed[0].clone();
    bare.drain(place);
    let len = bare.len();
    bare[2..4].copy_from_slice(&(len as u16).to_be_bytes());
    bare[len - 1] = 1;
    assert_eq!(names(&verify(WORLD.group(), &[bare]).0), ["bad_signature"]);
}

#[test]
fn a_tie_links_no_two_flows_of_a_channel() {
    let (binding, flows) = (Binding::new(&[1; 32]), [flow(1, 1), flow(2, 1)]);
    let signed = sign_bound(Mode::Block(1), &[(&flows[0][0], &binding), (&flows[1][0], &binding)]);
    assert_ne!(signed[0][tie(&signed[0])], signed[1][tie(&signed[1])]);
}

#[test]
fn a_derived_secret_is_the_member_s_own_for_one_purpose() {
    let derive = |member: &Member, purpose| {
        let mut secret = [0; 32];
        member.derive_secret(purpose, &mut secret);
        secret
    };
    let [alice, bob] = [&WORLD.members[0], &WORLD.members[1]];
    let (mut updated, how) = (alice.clone(), Revocation::Reissue(Default::default()));
    let next = WORLD.issuer.revoke(&WORLD.update, how, &WORLD.requests, NOW, None, &|_| {});
    updated.update(&next.unwrap().0).unwrap();
    assert_eq!(derive(alice, "a"), derive(&updated, "a"));
    assert!(derive(alice, "a") != derive(alice, "b") && derive(alice, "a") != derive(bob, "a"));
}
