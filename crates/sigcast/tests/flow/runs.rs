//! Whole recordings, their marks, and runs that are continued.

use crate::support::*;

fn judged(key: &SecretKey, packets: &[Vec<u8>]) -> Continuity {
    let mut verifier = recorded(key);
    let outcomes = feed(&mut verifier, packets, START);
    assert!(!outcomes.iter().any(|outcome| matches!(outcome, Outcome::Rejected(_))));
    verifier.continuity().unwrap()
}

fn flaws(found: &Continuity) -> Vec<Flaw> {
    found.flaws.iter().map(|(_, flaw)| *flaw).collect()
}

#[test]
fn every_removal_and_every_move_shows() {
    let key = new_key();
    for width in [NodeWidth::Bytes32, NodeWidth::Bytes16] {
        let packets = sign(&key, &blocks_of(4).node_width(width), &payloads(10, 8), START);
        assert!(judged(&key, &packets).is_whole());
        for from in 0..10 {
            let mut edited = packets.clone();
            let moved = edited.remove(from);
            let expected = match from {
                9 => Flaw::Unfinished(8),
                _ => Flaw::Missing { first: from as u32, count: 1 },
            };
            assert_eq!(flaws(&judged(&key, &edited)), [expected]);
            for to in (0..10).filter(|&to| to != from) {
                let mut edited = edited.clone();
                edited.insert(to, moved.clone());
                let found = judged(&key, &edited);
                assert_eq!((found.misplaced, found.missing, found.unfinished), (1, 0, 0));
            }
        }
    }
}

#[test]
fn halves_of_two_runs_do_not_join_wherever_they_are_cut() {
    let key = new_key();
    let [one, other] = [0, 9].map(|at| sign(&key, &blocks_of(4), &payloads(12, 8), after(at)));
    for cut in 1..12 {
        let found = judged(&key, &[&one[..cut], &other[cut..]].concat());
        assert_eq!((found.unfinished, found.missing), (1, cut as u64));
        let inserted = judged(&key, &[&one[..cut], &other, &one[cut..]].concat());
        assert_eq!(flaws(&inserted), [Flaw::Interleaved(cut as u32)]);
    }
    let both = judged(&key, &[other, one].concat());
    assert!(both.is_whole() && both.runs == 2);
}

#[test]
fn streams_that_share_a_run_are_whole_only_with_all_its_blocks() {
    let (key, streams) = (new_key(), ["early", "late"].map(Stream::named));
    let mut signer = Signer::new(&key, &blocks_of(2)).unwrap();
    for stream in streams {
        let mut outbound = Outbound::new(stream, 1472);
        payloads(4, 8).iter().for_each(|it| signer.push(&mut outbound, it, START).unwrap());
    }
    signer.finish(START);
    let packets = drain(&mut signer);
    let is_whole = |kept: &[usize]| {
        let mut verifier = recorded(&key);
        let arrival = |&at: &usize| Arrival::new(&packets[at], streams[at / 4], START);
        outcomes(&mut verifier, &Vec::from_iter(kept.iter().map(arrival)), false);
        verifier.continuity().unwrap().is_whole()
    };
    assert!(is_whole(&[0, 1, 2, 3, 4, 5, 6, 7]));
    assert!(!is_whole(&[0, 1, 2, 4, 5, 6, 7]) && !is_whole(&[0, 1, 4, 5, 6, 7]));
}

#[test]
fn a_signer_with_no_open_block_still_marks_its_end() {
    let (key, sent) = (new_key(), payloads(3, 8));
    for options in [blocks_of(8), blocks_of(8).detached(0.1)] {
        let (mut signer, mut outbound) =
            (Signer::new(&key, &options).unwrap(), Outbound::new(stream(), 1472));
        sent.iter().for_each(|payload| signer.push(&mut outbound, payload, START).unwrap());
        signer.flush(START);
        let mut wire = drain(&mut signer);
        assert!(!signer.finish(after(5)));
        wire.extend(drain(&mut signer));
        let (keys, recorded) = ([key.public_key().clone()], VerifierOptions::recorded());
        let is_detached = Shard::parse(&wire[0]).is_ok();
        let new = if is_detached { Receiver::detached } else { Receiver::inline };
        let mut receiver = new(keys, &recorded).unwrap();
        receiver.manifests(&arrivals(&wire, START), |_, _| {});
        receiver.receive(&arrivals(&sent[..if is_detached { 3 } else { 0 }], START), |_, _| {});
        let counters = receiver.counters();
        assert!(receiver.continuity().unwrap().is_whole() && counters.ended);
        assert_eq!((counters.received(), counters.delivered), (3, 3));
    }
}

#[test]
fn manifests_without_any_of_their_payloads_are_not_whole() {
    let key = new_key();
    let shards = sign(&key, &blocks_of(4).detached(0.1), &payloads(6, 8), START);
    let mut listener = Listener::with(&key, &VerifierOptions::recorded());
    listener.shards(&shards, START).finish();
    assert_eq!((listener.0.continuity().unwrap().missing, listener.0.counters().lost()), (6, 6));
}

#[test]
fn a_continued_run_is_one_whole_and_a_start_mark_lets_a_file_begin_in_it() {
    let key = new_key();
    let mut parts = vec![sign(&key, &blocks_of(4), &payloads(5, 8), START)];
    for at in 1..3 {
        let mut resumption = Resumption::new(key.public_key());
        parts.iter().flatten().for_each(|packet| resumption.offer(packet, &[stream()]));
        let (end, mut signer) =
            (resumption.finish().unwrap(), Signer::new(&key, &blocks_of(4)).unwrap());
        assert!(signer.continue_run(&end));
        let mut outbound =
            Outbound::new(stream(), 1472).continuing_at(end.next_sequence(&stream()).unwrap());
        signer.mark(&outbound, Mark::Start, after(10 * at)).unwrap();
        payloads(5, 8)
            .iter()
            .for_each(|it| signer.push(&mut outbound, it, after(10 * at)).unwrap());
        signer.finish(after(10 * at));
        parts.push(drain(&mut signer));
    }
    let all = judged(&key, &parts.concat());
    assert!(all.is_whole() && all.runs == 1 && judged(&key, &parts[1]).is_whole());
    assert_eq!(flaws(&judged(&key, &parts[1][1..])), [Flaw::Missing { first: 0, count: 5 }]);
    let without_middle = judged(&key, &[&parts[0][..], &parts[2]].concat());
    assert_eq!(flaws(&without_middle), [Flaw::Missing { first: 5, count: 5 }]);
}

#[test]
fn only_a_file_of_the_same_key_and_stream_is_continued() {
    let key = new_key();
    let packets = sign(&key, &blocks_of(4), &payloads(5, 8), START);
    let twin =
        (0..).map(|n| Stream::named(&format!("{n}"))).find(|it| it.hint() == stream().hint());
    for (key, stream) in [(&new_key(), stream()), (&key, twin.unwrap()), (&key, Stream::unnamed())]
    {
        let mut resumption = Resumption::new(key.public_key());
        packets.iter().for_each(|packet| resumption.offer(packet, &[stream]));
        assert!(resumption.finish().is_none());
    }
}

#[test]
fn a_key_counts_only_for_its_streams() {
    let (key, sent) = (new_key(), payloads(2, 8));
    for (allowed, expected) in [(STREAM, (2, 0)), ("other", (0, 2))] {
        let trust = || [Trust::new(key.public_key().clone()).streams([allowed])];
        let mut inline = Receiver::inline(trust(), &VerifierOptions::new()).unwrap();
        inline.receive(&arrivals(&sign(&key, &blocks_of(2), &sent, START), START), |_, _| {});
        let mut detached =
            Listener(Receiver::detached(trust(), &VerifierOptions::new()).unwrap(), Vec::new());
        let shards = sign(&key, &blocks_of(2).detached(0.1), &sent, START);
        detached
            .payloads(&sent[..1], START)
            .shards(&shards, START)
            .payloads(&sent[1..], START)
            .finish();
        for receiver in [inline, detached.0] {
            let (counters, (_, own)) = (receiver.counters(), receiver.counters_by_key()[0]);
            assert_eq!((counters.delivered, counters.rejected(Rejection::Forbidden)), expected);
            assert_eq!((own.delivered, own.forbidden), expected);
        }
    }
}

#[test]
fn a_key_cannot_mark_the_end_of_a_stream_that_is_not_its_own() {
    let key = new_key();
    let mut signer = Signer::new(&key, &SignerOptions::new().detached(0.1)).unwrap();
    signer.mark(&Outbound::new(stream(), 1472), Mark::End, START).unwrap();
    signer.flush(START);
    let shards = drain(&mut signer);
    for (allowed, is_ended) in [(STREAM, true), ("other", false)] {
        let trust = [Trust::new(key.public_key().clone()).streams([allowed])];
        let mut receiver = Receiver::detached(trust, &VerifierOptions::new()).unwrap();
        receiver.manifests(&arrivals(&shards, START), |_, _| {});
        assert_eq!(receiver.counters().ended, is_ended);
    }
}

#[test]
fn what_lies_before_a_restart_is_checked_and_is_no_rejection() {
    let (key, sent) = (new_key(), payloads(2, 8));
    let before = [Timestamp::default()..=after(5)];
    let mut packets = sign(&key, &blocks_of(1), &sent, START);
    *packets[1].last_mut().unwrap() ^= 1;
    let (mut verifier, mut names) = (live(&key), Vec::new());
    verifier.resume(key.public_key().id(), &before);
    packets.extend(sign(&key, &blocks_of(1), &sent[..1], after(6)));
    verifier.verify(&arrivals(&packets, START), |_, verdict| names.push(verdict.name()));
    assert_eq!(names, ["before_restart", "bad_signature", "delivered"]);

    let mut listener = Listener::new(&key);
    listener.0.resume(key.public_key().id(), &before);
    let [old, new] =
        [0, 6].map(|at| sign(&key, &blocks_of(2).detached(0.1), &sent[..1], after(at)));
    listener.shards(&old, START).payloads(&sent[..1], START).shards(&new, START);
    assert_eq!(delivered(listener.payloads(&sent[..1], START).finish()), sent[..1]);
    assert_eq!(listener.0.counters().before_restart, 1);
}
