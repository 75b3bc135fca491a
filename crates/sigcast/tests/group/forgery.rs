use std::collections::HashSet;
use std::time::Duration;

use crate::support::*;

#[test]
fn no_byte_of_any_trailer_can_change() {
    let packets = flow(1, 4);
    let windowed = WORLD.sign(Mode::Window(4), &packets);
    let covered = deliveries(&verify(WORLD.group(), &windowed).0)[1].evidence();
    assert_eq!(Trailer::parse(&covered).unwrap().form(), "covered");
    for (world, signed) in [
        (&*WORLD, &WORLD.sign(Mode::Block(4), &packets)[2]),
        (&*WORLD, &windowed[3]),
        (&*WORLD, &covered),
        (&*INCREMENTAL, &INCREMENTAL.sign(Mode::Block(1), &packets)[0]),
    ] {
        // With the genuine one known first, so that no cache lets a forgery by.
        let mut verifier = verifier(world.group());
        assert_eq!(
            names(&verify_at(&mut verifier, std::slice::from_ref(signed), NOW).0),
            ["delivered"]
        );
        let footer =
            (signed.len() - FOOTER..signed.len()).flat_map(|at| (0..8).map(move |bit| (at, bit)));
        for (at, bit) in (20..signed.len() - FOOTER).map(|at| (at, at)).chain(footer) {
            let (verdicts, _) = verify_at(&mut verifier, &[flipped(signed, at, bit)], NOW);
            assert!(matches!(verdicts[0], Verdict::Rejected(_)), "byte {at}, bit {bit}");
        }
        assert!((0..signed.len()).all(|len| Exhibit::new(world.group(), &signed[..len]).is_err()));
    }
}

#[test]
fn a_signature_fits_no_other_packet_or_group() {
    let signed = WORLD.sign(Mode::Block(1), &flow(1, 2));
    let swapped = [&signed[0][..30], &signed[1][30..]].concat();
    assert_eq!(names(&verify(WORLD.group(), &[swapped]).0), ["bad_signature"]);

    let other = World::new(Suite::Compact);
    let mut relabelled = other.sign(Mode::Block(1), &flow(1, 1));
    assert_eq!(names(&verify(WORLD.group(), &relabelled).0), ["unknown_key"]);
    let mut both =
        Verifier::new([WORLD.group().clone(), other.group().clone()], &VerifierOptions::recorded())
            .unwrap();
    let (verdicts, _) = verify_at(&mut both, &[signed[0].clone(), relabelled[0].clone()], NOW);
    assert!(
        deliveries(&verdicts)
            .iter()
            .map(|one| one.group)
            .eq([WORLD.group().id(), other.group().id()])
    );
    let at = signed[0].len() - FOOTER;
    relabelled[0][at..at + 8].copy_from_slice(&signed[0][at..at + 8]);
    assert_eq!(names(&verify(WORLD.group(), &relabelled).0), ["bad_signature"]);
}

#[test]
fn t1_never_repeats_across_signers_and_a_pool_that_runs_dry() {
    let (options, mut seen) = (SignerOptions::new(Mode::Block(1)).tokens(20), HashSet::new());
    for _ in 0..3 {
        let restored =
            Member::parse(WORLD.members[0].to_pem().unwrap().expose().as_bytes()).unwrap();
        let mut signer = Signer::new(&restored, &options).unwrap();
        for _ in 0..2 {
            let refiller = signer.refiller();
            std::thread::scope(|scope| {
                (0..2).for_each(|_| _ = scope.spawn(|| while refiller.refill(NOW).unwrap() {}))
            });
            (0..30).for_each(|_| signer.push(&flow(1, 1)[0], 0).unwrap());
            signer
                .flush(NOW, |_, signed| {
                    assert!(seen.insert(Trailer::parse(signed).unwrap().signature[..48].to_vec()))
                })
                .unwrap();
        }
        assert_eq!((signer.signatures(), signer.signed_slowly()), (60, 20));
    }
}

#[test]
fn a_replay_is_a_duplicate_in_every_form_and_an_equal_packet_is_not() {
    let equal = vec![flow(1, 1).remove(0); 3];
    for mode in [Mode::Block(1), Mode::Block(8), Mode::Window(3)] {
        let (signed, mut verifier) = (WORLD.sign(mode, &equal), verifier(WORLD.group()));
        let (verdicts, _) = verify_at(&mut verifier, &signed, NOW);
        assert_eq!(names(&verdicts), ["delivered"; 3]);
        let one_hop_on = signed.iter().map(|packet| flipped(packet, 8, 0));
        let again = Vec::from_iter(
            deliveries(&verdicts).iter().map(|one| one.evidence()).chain(one_hop_on),
        );
        assert_eq!(names(&verify_at(&mut verifier, &again, NOW).0), ["duplicate"; 6]);
    }
}

#[test]
fn a_live_verifier_takes_only_what_is_fresh_and_after_its_start() {
    let signed = WORLD.sign(Mode::Block(1), &flow(1, 1));
    let verdict = |options: VerifierOptions, arrived| {
        names(
            &verify_at(
                &mut Verifier::new([WORLD.group().clone()], &options).unwrap(),
                &signed,
                arrived,
            )
            .0,
        )[0]
    };
    let earlier = |seconds| NOW.saturating_sub(Duration::from_secs(seconds));
    let by_arrival = [earlier(11), earlier(10), later(10), later(11)]
        .map(|time| verdict(VerifierOptions::live(), time));
    assert_eq!(by_arrival, ["stale", "delivered", "delivered", "stale"]);
    assert_eq!(verdict(VerifierOptions::live().not_before(later(1)), later(1)), "stale");
    assert_eq!(verdict(VerifierOptions::recorded(), later(1 << 30)), "delivered");
}

#[test]
fn two_members_trailers_differ_only_in_what_is_random() {
    let options = SignerOptions::new(Mode::Block(1));
    let [alice, bob] = [0, 1].map(|at| {
        let time = NOW.saturating_add(Duration::from_millis(700 * at as u64));
        sign(&WORLD.members[at], &options, &flow(1, 3), time).remove(2 * at)
    });
    assert_eq!(
        (alice.len(), &alice[alice.len() - FOOTER..]),
        (30 + 368 + FOOTER, &bob[bob.len() - FOOTER..])
    );
}
