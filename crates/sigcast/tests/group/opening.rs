use crate::support::*;

fn exhibit_of(member: usize) -> Exhibit {
    let signed =
        sign(&WORLD.members[member], &SignerOptions::new(Mode::Block(2)), &flow(1, 2), NOW);
    Exhibit::new(WORLD.group(), &signed[1]).unwrap()
}

#[test]
fn any_three_of_five_open_and_two_do_not() {
    let exhibit = exhibit_of(1);
    let shares = WORLD.shares(&exhibit);
    for set in 0..32u32 {
        let chosen =
            Vec::from_iter((0..5).filter(|at| set >> at & 1 == 1).map(|at| shares[at].clone()));
        assert_eq!(
            exhibit.open("case", &chosen).ok(),
            (chosen.len() >= 3).then(|| WORLD.credentials[1].id())
        );
    }
    assert!(exhibit.open("case", &[0, 1, 1].map(|at| shares[at].clone())).is_err());
}

#[test]
fn a_bad_share_names_its_trustee() {
    let (exhibit, other) = (exhibit_of(0), exhibit_of(0));
    let (mut shares, trustee) = (WORLD.shares(&exhibit), &WORLD.trustees[3]);
    let bytes = shares[3].to_bytes();
    let altered =
        (2..bytes.len()).step_by(5).map(|at| Share::from_bytes(&flipped(&bytes, at, at)).unwrap());
    for bad in altered.chain([
        trustee.share(&exhibit, "another").unwrap(),
        trustee.share(&other, "case").unwrap(),
    ]) {
        shares[3] = bad;
        assert_eq!(exhibit.open("case", &shares), Err(Error::BadShare(4)));
    }
    assert!((0..8).all(|bit| {
        !exhibit.accepts("case", &Share::from_bytes(&flipped(&bytes, 1, bit)).unwrap())
    }));
    assert!(INCREMENTAL.trustees[0].share(&exhibit, "case").is_err());
}

#[test]
fn a_ruling_holds_for_the_sender_alone() {
    let exhibit = exhibit_of(2);
    let shares = WORLD.shares(&exhibit);
    let ruling = |request: usize, credential: usize| {
        Ruling::new(
            &exhibit,
            "case",
            &shares[..3],
            WORLD.requests[request].clone(),
            WORLD.credentials[credential].clone(),
        )
    };
    for (request, credential) in [(0, 0), (0, 2), (2, 0)] {
        assert!(ruling(request, credential).judge(WORLD.group()).is_err());
    }
    let bytes = ruling(2, 2).to_bytes();
    let stored = Ruling::from_bytes(&bytes).unwrap();
    assert!(stored.judge(WORLD.group()).is_ok() && stored.request.name() == "carol");
    assert!(stored.judge(INCREMENTAL.group()).is_err());
    // The packet's header, which has unsigned fields, lies from byte 13 to 33.
    for at in (0..13).chain((33..bytes.len()).step_by(7)) {
        assert!(
            Ruling::from_bytes(&flipped(&bytes, at, at))
                .is_none_or(|false_one| false_one.judge(WORLD.group()).is_err()),
            "{at}"
        );
    }
}

#[test]
fn the_threshold_may_be_one_or_all() {
    for (threshold, count) in [(1, 1), (1, 3), (4, 4)] {
        let (issuer, update, trustees) =
            Issuer::create(threshold, count, Suite::Compact, NOW).unwrap();
        let (mut member, request) = Member::apply(update.group(), "m", None).unwrap();
        let credential = issuer.admit(update.group(), &request).unwrap();
        member.finish(credential.reply(update.group()).as_bytes()).unwrap();
        let signed = sign(&member, &SignerOptions::new(Mode::Block(1)), &flow(1, 1), NOW);
        let exhibit = Exhibit::new(update.group(), &signed[0]).unwrap();
        let shares = Vec::from_iter(
            trustees
                .iter()
                .rev()
                .take(threshold.into())
                .map(|one| one.share(&exhibit, "").unwrap()),
        );
        assert_eq!(exhibit.open("", &shares), Ok(credential.id()));
    }
    assert!(
        [0, 4].iter().all(|&threshold| Issuer::create(threshold, 3, Suite::Compact, NOW).is_err())
    );
}
