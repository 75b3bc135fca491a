//! A detached flow's payloads leave as they came, and waiting loses none of them.

use crate::support::*;

fn words(text: &str) -> Packets {
    text.split(' ').map(|word| word.into()).collect()
}

/// The shards of each of one run's manifests, which has no end.
fn manifests(key: &SecretKey, blocks: &[Packets]) -> Vec<Packets> {
    let mut signer = Signer::new(key, &SignerOptions::new().detached(0.1)).unwrap();
    let mut outbound = Outbound::new(stream(), 1472);
    let manifest = |block: &Packets| {
        block.iter().for_each(|payload| signer.push(&mut outbound, payload, START).unwrap());
        signer.flush(START);
        drain(&mut signer)
    };
    blocks.iter().map(manifest).collect()
}

#[test]
fn a_repeat_does_not_take_the_place_of_its_lost_twin() {
    let (key, came) = (new_key(), words("hello CLOSED OPEN"));
    let sent = words("hello OPEN CLOSED OPEN");
    for (early, block) in (0..=3).flat_map(|early| (1..=4).map(move |block| (early, block))) {
        let shards = manifests(&key, &Vec::from_iter(sent.chunks(block).map(Vec::from))).concat();
        let mut listener = Listener::new(&key);
        listener
            .payloads(&came[..early], START)
            .shards(&shards, START)
            .payloads(&came[early..], START);
        assert_eq!(delivered(listener.1.clone()), came);
        assert!(listener.finish().len() == 3 && listener.0.counters().lost() == 1);
    }
}

#[test]
fn under_any_loss_and_lag_what_came_leaves_in_its_order() {
    let (key, mut rng) = (new_key(), fastrand::Rng::with_seed(5));
    for round in 0..1000 {
        let kinds = [2, 3, 200][round % 3];
        let blocks = Vec::from_iter(
            (0..12).map(|_| Vec::from_iter((0..rng.usize(1..9)).map(|_| vec![rng.u8(..kinds)]))),
        );
        let (mut shards, lag) = (manifests(&key, &blocks), rng.usize(..2));
        // One manifest is repaired late.
        let late = shards.remove(rng.usize(1..8));
        shards.insert(9, late);
        let (mut listener, mut came) = (Listener::new(&key), Vec::new());
        for at in 0..blocks.len() + lag {
            let kept = blocks.get(at).into_iter().flatten().filter(|_| rng.u8(..5) > 0);
            let kept = Vec::from_iter(kept.cloned());
            listener.payloads(&kept, START);
            came.extend(kept);
            at.checked_sub(lag).into_iter().for_each(|at| _ = listener.shards(&shards[at], START));
        }
        assert_eq!(delivered(listener.finish()), came, "round {round}");
        assert_eq!(
            listener.0.counters().lost() as usize,
            blocks.concat().len() - came.len(),
            "round {round}"
        );
    }
}

#[test]
fn junk_holds_up_its_own_host_for_two_manifests_and_no_other() {
    let (key, blocks) = (new_key(), [words("a b"), words("c"), words("d")]);
    let shards = manifests(&key, &blocks);
    let mut listener = Listener::new(&key);
    listener.payloads(&words("a junk b"), START).shards(&shards[0], START);
    assert_eq!(delivered(listener.1.clone()), words("a"));
    listener.payloads(&words("c"), START).shards(&shards[1], START);
    assert_eq!(
        delivered(listener.payloads(&words("d"), START).shards(&shards[2], START).1.clone()),
        words("a b c d")
    );

    let mut listener = Listener::new(&key);
    listener.payloads(&words("a"), START);
    listener.0.receive(&[Arrival::new(b"junk", stream(), START).sender(9, 9)], |_, _| {});
    assert_eq!(
        delivered(listener.payloads(&words("b"), START).shards(&shards[0], START).1.clone()),
        words("a b")
    );
}

#[test]
fn four_new_payloads_in_a_row_pass_junk_and_four_repeats_do_not() {
    let key = new_key();
    for (listed, came, passed) in
        [("a b c d e", "a junk b c d e", "a b c d e"), ("a b b b b", "a next b b b b", "a")]
    {
        let mut listener = Listener::new(&key);
        listener.payloads(&words(came), START).shards(&manifests(&key, &[words(listed)])[0], START);
        assert_eq!(delivered(listener.1.clone()), words(passed));
    }
}

#[test]
fn a_second_lines_copy_does_not_take_the_place_of_a_later_repeat() {
    let (key, mut rng) = (new_key(), fastrand::Rng::with_seed(6));
    for (round, lag) in (0..300).zip((0..3).cycle()) {
        let sent = Vec::from_iter((0..24).map(|n| vec![if rng.bool() { n } else { 100 + n % 2 }]));
        let blocks = Vec::from_iter(sent.chunks(rng.usize(2..9)).map(Vec::from));
        let (shards, mut listener) = (manifests(&key, &blocks), Listener::new(&key));
        for at in 0..sent.len() + lag {
            let lines = [(sent.get(at), 1), (at.checked_sub(lag).map(|at| &sent[at]), 2)];
            for (payload, port) in lines {
                let arrival = payload.map(|it| Arrival::new(it, stream(), START).sender(7, port));
                listener.0.receive(arrival.as_slice(), |_, it| listener.1.extend(outcome(it)));
            }
            if at < sent.len() && ((at + 1) % blocks[0].len() == 0 || at + 1 == sent.len()) {
                listener.shards(&shards[at / blocks[0].len()], START);
            }
        }
        assert_eq!(delivered(listener.finish()), sent, "round {round}");
    }
}

#[test]
fn a_pause_or_a_step_of_the_clock_gives_up_nothing_and_steady_time_does() {
    let (key, sent) = (new_key(), payloads(4, 8));
    let shards = manifests(&key, std::slice::from_ref(&sent)).concat();
    for stepped in [after(5_000_000), Timestamp::from_micros(START.as_micros() - 5_000_000)] {
        let mut listener = Listener::new(&key);
        listener.payloads(&sent[..2], START).0.poll(stepped, |_, _| panic!());
        listener.payloads(&sent[2..], stepped).shards(&shards, stepped);
        assert_eq!(delivered(listener.1), sent);
    }
    let mut listener = Listener::new(&key);
    listener.payloads(&sent, START);
    for tenth in 1..=21 {
        assert_eq!(listener.0.counters().waiting, 4);
        listener.0.poll(after(tenth * 100_000), |_, _| {});
    }
    assert_eq!(listener.0.counters().rejected(Rejection::Unverifiable), 4);
}

#[test]
fn a_stop_rejects_only_what_a_later_payload_has_shown_to_be_unlisted() {
    let key = new_key();
    let mut listener = Listener::new(&key);
    listener
        .payloads(&words("a junk b c"), START)
        .shards(&manifests(&key, &[words("a b")])[0], START);
    listener.0.stop(|_, verdict| listener.1.extend(outcome(verdict)));
    let counters = listener.0.counters();
    assert_eq!(delivered(listener.1), words("a b"));
    assert_eq!((counters.rejected(Rejection::Unverifiable), counters.waiting), (1, 1));
}

#[test]
fn listed_payloads_that_never_came_are_lost_unless_they_may_be_another_streams() {
    let (key, sent) = (new_key(), payloads(10, 8));
    let twin =
        (0..).map(|n| Stream::named(&format!("{n}"))).find(|it| it.hint() == stream().hint());
    for (other, kept, lost) in [(Stream::named("other"), 3..8, 5), (twin.unwrap(), 0..10, 0)] {
        let mut signer = Signer::new(&key, &blocks_of(4).detached(0.1)).unwrap();
        let mut outbounds = [other, stream()].map(|stream| Outbound::new(stream, 1472));
        for payload in &sent {
            outbounds.iter_mut().for_each(|to| signer.push(to, payload, START).unwrap());
        }
        signer.finish(START);
        let mut listener = Listener::with(&key, &VerifierOptions::recorded());
        listener.shards(&drain(&mut signer), START).payloads(&sent[kept], START).finish();
        assert_eq!(listener.0.counters().lost(), lost);
        assert_eq!(listener.0.continuity().unwrap().missing, lost);
    }
}
