//! Every edit of a signed log is caught and located, and a stolen key cannot reach into the past.
#![allow(clippy::unwrap_used)]

use std::collections::BTreeSet;
use std::io::Cursor;
use std::time::Duration;

use sigcast::Timestamp;
use sigcast::key::{ForwardKey, ForwardOptions, Scheme, SecretKey};
use sigcast::log::Verdict::{
    Changed, Inserted, Late, Missing, Moved, NotYetSigned, Unverifiable, Verified,
};
use sigcast::log::{
    Evidence, FaultKind, Finding, Head, LogFile, Signer, Summary, Verdict, Verifier,
};

type Text = Vec<Vec<u8>>;

fn at(seconds: u64) -> Timestamp {
    Timestamp::from_micros((1_800_000_000 + seconds) * 1_000_000)
}

fn new_key() -> SecretKey {
    SecretKey::generate(Scheme::Ed25519).unwrap()
}

fn numbered(word: &str, count: usize) -> Text {
    (1..=count).map(|n| format!("{word} {n}\n").into_bytes()).collect()
}

fn trusting(key: &SecretKey) -> Verifier {
    Verifier::new([key.public_key().clone()])
}

/// Signs files in blocks of so many lines, a second apart, and returns each call's signatures.
fn sign(key: &SecretKey, files: &[&Text], block: usize) -> Vec<Vec<u8>> {
    let (mut signer, mut blocks) = (Signer::new(key, "app.log").unwrap(), Vec::new());
    for file in files {
        for lines in file.chunks(block) {
            signer.push(&lines.concat());
            blocks.push(signer.sign(at(blocks.len() as u64)).unwrap());
        }
        assert!(signer.end_file(at(0)).unwrap().is_empty());
    }
    blocks
}

struct Outcome {
    summary: Summary,
    /// The file, the line, the count and the verdict of all that is not plainly verified.
    lines: Vec<(usize, u64, u64, Verdict)>,
    faults: Vec<FaultKind>,
    missing_files: Vec<u64>,
}

/// The last file is the live one.
fn verify(verifier: &Verifier, signatures: &[u8], files: &[&Text]) -> Outcome {
    let texts = Vec::from_iter(files.iter().map(|file| file.concat()));
    let mut given = Vec::from_iter(texts.iter().map(|text| LogFile::of_bytes(text).rotated()));
    given.pop();
    given.extend(texts.last().map(|text| LogFile::of_bytes(text)));
    let (mut lines, mut faults, mut missing_files) = (Vec::new(), Vec::new(), Vec::new());
    let mut next = vec![1; files.len()];
    let summary = verifier.verify(&mut Cursor::new(signatures), &given, |finding| {
        match finding {
            Finding::Lines(it) => {
                assert_eq!(it.line, next[it.given], "each line has one verdict, in order");
                next[it.given] += if it.verdict == Missing { 0 } else { it.count };
                lines.extend(
                    (it.verdict != Verified).then_some((it.given, it.line, it.count, it.verdict)),
                );
            }
            Finding::Fault(fault) => faults.push(fault.kind),
            Finding::MissingFile(file) => missing_files.push(file.file),
        }
        Ok(())
    });
    assert!(next.iter().zip(files).all(|(next, file)| *next == file.len() as u64 + 1));
    Outcome { summary: summary.unwrap(), lines, faults, missing_files }
}

#[test]
fn random_edits_are_each_caught_and_located() {
    let key = new_key();
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut log = numbered("line", rng.usize(200..400));
        // Repeated lines must not lead the verifier astray. The edits keep clear of them.
        log.iter_mut().skip(9).step_by(10).for_each(|line| *line = b"\n".into());
        let signatures = sign(&key, &[&log], rng.usize(1..100)).concat();
        let tens = rng.choose_multiple(0..log.len() / 10 - 1, 1 + seed as usize % 6);
        let (mut edited, mut expected, mut carried) = (Text::new(), Vec::new(), None);
        for (at, line) in log.iter().enumerate() {
            let next = edited.len() as u64 + 1;
            let kind = (at % 10 == 4 && tens.contains(&(at / 10))).then(|| rng.u8(..5));
            match kind {
                None => edited.push(line.clone()),
                Some(0) => expected.push((0, next, 1, Missing)),
                Some(1) => {
                    let mut changed = line.clone();
                    changed[rng.usize(..4)] ^= 1 << rng.u8(..3);
                    edited.push(changed);
                    expected.push((0, next, 1, Changed));
                }
                Some(2) => {
                    let count = rng.usize(1..30);
                    edited.extend(numbered(&format!("forged {at}"), count));
                    edited.push(line.clone());
                    expected.push((0, next, count as u64, Inserted));
                }
                Some(3) if carried.is_none() => carried = Some(line.clone()),
                Some(_) => {
                    edited.extend([log[0].clone(), line.clone()]);
                    expected.push((0, next, 1, Inserted));
                }
            }
        }
        if let Some(line) = carried {
            edited.insert(edited.len() - 3, line);
            expected.push((0, edited.len() as u64 - 3, 1, Moved));
        }
        let outcome = verify(&trusting(&key), &signatures, &[&edited]);
        assert_eq!(outcome.lines, expected, "seed {seed}");
        assert!(!outcome.summary.is_intact() && outcome.faults.is_empty());
    }
}

#[test]
fn a_log_of_few_different_lines_passes_only_as_it_was_signed() {
    let key = new_key();
    for seed in 0..1000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let line = |rng: &mut fastrand::Rng| vec![rng.u8(b'a'..b'd'), b'\n'];
        let log = Text::from_iter((0..rng.usize(1..12)).map(|_| line(&mut rng)));
        let mut edited = log.clone();
        for _ in 0..rng.usize(..3) {
            let (at, new) =
                (rng.usize(..=edited.len()), Text::from_iter(rng.bool().then(|| line(&mut rng))));
            edited.splice(at..edited.len().min(at + rng.usize(..2)), new);
        }
        let outcome = verify(&trusting(&key), &sign(&key, &[&log], 3).concat(), &[&edited]);
        assert_eq!(outcome.summary.is_intact(), edited.starts_with(&log), "seed {seed}");
    }
}

#[test]
fn the_verifier_finds_its_place_after_gaps_that_no_window_holds() {
    let (key, mut log) = (new_key(), numbered("line", 250_000));
    log.iter_mut().skip(3).step_by(7).for_each(|line| *line = b"at frame\n".into());
    let signatures = sign(&key, &[&log], 50_000).concat();
    let forged = numbered("forged", 70_000);
    let check = |parts: &[&[Vec<u8>]], expected: &[(usize, u64, u64, Verdict)]| {
        assert_eq!(verify(&trusting(&key), &signatures, &[&parts.concat()]).lines, expected);
    };
    check(&[&log[125_000..]], &[(0, 1, 125_000, Missing)]);
    check(&[&log[..7000], &log[249_991..]], &[(0, 7001, 242_991, Missing)]);
    for gap in [14_000, 21_000, 28_000, 32_767, 35_000, 70_000] {
        check(&[&log[..7000], &log[7000 + gap..]], &[(0, 7001, gap as u64, Missing)]);
        check(&[&log[..7000], &forged[..gap], &log[7000..]], &[(0, 7001, gap as u64, Inserted)]);
        check(
            &[&log[..7000], &forged[..gap], &log[7000 + gap..]],
            &[(0, 7001, gap as u64, Changed)],
        );
    }
    let halved = Text::from_iter(log.iter().step_by(2).cloned());
    let summary = verify(&trusting(&key), &signatures, &[&halved]).summary;
    assert_eq!((summary.lines(Verified), summary.lines(Missing)), (125_000, 125_000));
}

#[test]
fn a_line_is_any_bytes_in_any_pieces() {
    let (key, mut rng) = (new_key(), fastrand::Rng::with_seed(1));
    let long = [vec![b'x'; 3 << 20], b"\n".into()].concat();
    let log = vec![b"\0\0\n".into(), b"\xff\xfe\r\n".into(), b"\n".into(), long, b"half".to_vec()];
    let (mut signer, mut signatures) = (Signer::new(&key, "app.log").unwrap(), Vec::new());
    let text = log.concat();
    let mut rest = &text[..];
    while let Some(piece) = rest.split_off(..rng.usize(1..=rest.len().max(1)).min(1 << 20)) {
        signer.push(piece);
        signatures.extend(signer.sign(at(0)).unwrap());
    }
    assert_eq!(verify(&trusting(&key), &signatures, &[&log]).lines, [(0, 5, 1, NotYetSigned)]);
    signer.set_late(true);
    signatures.extend(signer.end_file(at(1)).unwrap());
    let outcome = verify(&trusting(&key), &signatures, &[&log]);
    assert!(outcome.summary.is_intact() && outcome.lines == [(0, 5, 1, Late)]);
    for (number, line) in (1..).zip(&log) {
        let export = |text| {
            Evidence::export(&mut Cursor::new(&signatures), key.public_key(), 1, number, text)
        };
        let evidence = Evidence::parse(&export(line).unwrap().unwrap().to_bytes()).unwrap();
        assert!(evidence.verify(key.public_key()).unwrap() == line && evidence.line() == number);
        assert!(export(b"another\n").unwrap().is_none());
    }
}

#[test]
fn every_bit_of_evidence_and_of_a_head_counts() {
    let (key, log) = (new_key(), numbered("line", 17));
    let signatures = sign(&key, &[&log], 100).concat();
    let found = Evidence::export(&mut Cursor::new(&signatures), key.public_key(), 1, 17, &log[16]);
    let file = found.unwrap().unwrap().to_bytes();
    for bit in 0..8 * file.len() {
        let mut flipped = file.clone();
        flipped[bit / 8] ^= 1 << (bit % 8);
        assert!(
            !Evidence::parse(&flipped).is_ok_and(|it| it.verify(key.public_key()).is_ok()),
            "{bit}"
        );
    }
    // This head is of another chain, so only its signature can speak for it.
    let other = sign(&key, &[&log], 100).concat();
    let line = Head::last_in(&mut Cursor::new(other)).unwrap().unwrap().to_string();
    for at in "sigcast-log-head:".len()..line.trim_end_matches('=').len() {
        let mut changed = line.clone().into_bytes();
        changed[at] = if changed[at] == b'A' { b'Q' } else { b'A' };
        let Some(head) = Head::parse(&changed) else { continue };
        assert_eq!(
            verify(&trusting(&key).head(head), &signatures, &[&log]).faults,
            [FaultKind::BadHead]
        );
    }
}

#[test]
fn damaged_signatures_lose_only_their_own_lines() {
    let (key, log) = (new_key(), numbered("line", 9));
    let blocks = sign(&key, &[&log], 3);
    let (all, middle) = (blocks.concat(), blocks[0].len()..blocks[0].len() + blocks[1].len());
    for at in middle.clone() {
        let mut cases = [all.clone(), all.clone(), all.clone()];
        cases[0][at] ^= 1 << (at % 8);
        cases[1].remove(at);
        cases[2].drain(at..middle.end);
        for damaged in cases {
            let outcome = verify(&trusting(&key), &damaged, &[&log]);
            assert_eq!(outcome.lines, [(0, 4, 3, Unverifiable)], "byte {at}");
            assert!(outcome.faults.len() == 1 && !outcome.summary.is_intact(), "byte {at}");
        }
    }
    for len in middle.end + 1..all.len() {
        let outcome = verify(&trusting(&key), &all[..len], &[&log]);
        assert_eq!(outcome.lines, [(0, 7, 3, NotYetSigned)]);
        let mut signer = Signer::new(&key, "app.log").unwrap();
        let resumed = signer.resume(&mut Cursor::new(&all[..len])).unwrap();
        assert_eq!((resumed.fault, resumed.torn_at), (None, Some(middle.end as u64)));
        assert_eq!(signer.head().unwrap().lines(), 6);
    }
}

#[test]
fn files_come_in_any_order_and_each_missing_one_is_named() {
    let key = new_key();
    let with_header = |word| [vec![b"time,event\n".into()], numbered(word, 5)].concat();
    let [a, b, c] = ["a", "b", "c"].map(with_header);
    let signatures = sign(&key, &[&a, &b, &c], 10).concat();
    let check = |verifier, files: &[&Text]| verify(&verifier, &signatures, files);
    assert!(check(trusting(&key), &[&b, &a, &c]).summary.is_intact());
    assert_eq!(check(trusting(&key), &[&a, &c]).missing_files, [2]);
    assert_eq!(check(trusting(&key), &[&c]).missing_files, [1, 2]);
    assert_eq!(check(trusting(&key).since(at(1)), &[&c]).missing_files, [2]);
    assert!(check(trusting(&key).since(at(2)), &[&c]).summary.is_intact());
    assert!(check(trusting(&key).partial(), &[&b, &c]).summary.is_intact());
    assert_eq!(check(trusting(&key).partial(), &[&b, &Text::new()]).missing_files, [3]);

    let new = with_header("d");
    assert_eq!(check(trusting(&key), &[&a, &b, &c, &new]).lines, [(3, 1, 6, NotYetSigned)]);
    assert_eq!(check(trusting(&key), &[&a, &b, &new, &c]).lines, [(2, 1, 6, Inserted)]);
    let longer = [a.clone(), numbered("more", 1)].concat();
    assert_eq!(check(trusting(&key), &[&longer, &b, &c]).lines, [(0, 7, 1, Inserted)]);
    let (robbed, richer) = (a[..5].to_vec(), [&b[..2], &a[5..], &b[2..]].concat());
    assert_eq!(check(trusting(&key), &[&robbed, &richer, &c]).lines, [(1, 3, 1, Moved)]);
    let rewritten = numbered("other", 6);
    assert_eq!(check(trusting(&key), &[&a, &b, &rewritten]).lines, [(2, 1, 6, Changed)]);
    assert!(!check(trusting(&key).partial(), &[&a]).summary.is_intact());
    assert_eq!(check(trusting(&key).since(at(99)), &[&rewritten]).lines, [(0, 1, 6, Changed)]);
}

#[test]
fn a_copy_that_was_signed_anew_is_not_dated_as_the_file_that_it_replaces() {
    let (key, original) = (new_key(), numbered("line", 30));
    let copy = original[1..].to_vec();
    let signatures = sign(&key, &[&original, &copy], 10).concat();
    let start = |verifier, files: &[&Text]| {
        let summary = verify(&verifier, &signatures, files).summary;
        assert!(summary.is_intact());
        summary.starts_at
    };
    assert_eq!(start(trusting(&key), &[&original, &copy]), Some(at(0)));
    assert_eq!(start(trusting(&key).partial(), &[&copy]), Some(at(3)));
    assert_eq!(start(trusting(&key).since(at(3)), &[&copy]), Some(at(3)));
    assert_eq!(start(trusting(&key).since(at(9)), &[&Text::new()]), None);
}

#[test]
fn a_heartbeat_alone_does_not_pass_for_a_log_without_lines() {
    let (key, log) = (new_key(), numbered("line", 9));
    let mut signer = Signer::new(&key, "app.log").unwrap();
    signer.push(&log.concat());
    signer.sign(at(0)).unwrap();
    let heartbeat = signer.heartbeat(at(60)).unwrap();
    assert_eq!(verify(&trusting(&key).partial(), &heartbeat, &[&log]).missing_files, [1]);
}

#[test]
fn among_identical_lines_a_change_moves_nothing() {
    let (key, log) = (new_key(), vec![b"x\n".to_vec(); 100_000]);
    let mut edited = log.clone();
    edited[20_000] = b"y\n".into();
    let outcome = verify(&trusting(&key), &sign(&key, &[&log], 30_000).concat(), &[&edited]);
    assert_eq!(outcome.lines, [(0, 20_001, 1, Changed)]);
}

#[test]
fn only_a_head_shows_that_a_log_and_its_signatures_were_cut_together() {
    let (key, log) = (new_key(), numbered("line", 9));
    let blocks = sign(&key, &[&log], 3);
    let head = Head::last_in(&mut Cursor::new(blocks.concat())).unwrap().unwrap();
    let head = Head::parse(format!("Jan  1 host: {head}\r\n").as_bytes()).unwrap();
    let (cut, mut kept, with_head) =
        (log[..6].to_vec(), blocks[..2].concat(), trusting(&key).head(head));
    assert!(verify(&with_head, &blocks.concat(), &[&log]).summary.is_intact());
    assert!(verify(&trusting(&key), &kept, &[&cut]).summary.is_intact());
    assert_eq!(verify(&with_head, &kept, &[&cut]).faults, [FaultKind::Cut]);
    assert_eq!(verify(&with_head.clone().since(at(99)), &kept, &[&cut]).faults, [FaultKind::Cut]);

    let mut signer = Signer::new(&key, "app.log").unwrap();
    signer.resume(&mut Cursor::new(&kept)).unwrap();
    signer.push(b"false\n");
    kept.extend(signer.sign(at(2)).unwrap());
    let continued = [cut, vec![b"false\n".into()]].concat();
    assert_eq!(verify(&with_head, &kept, &[&continued]).faults, [FaultKind::Rewritten]);
    let afresh = sign(&key, &[&log], 3).concat();
    assert_eq!(verify(&with_head, &afresh, &[&log]).faults, [FaultKind::Rewritten]);
}

fn forward_key(start: u64) -> ForwardKey {
    let options = ForwardOptions::new(Scheme::Ed25519).sealer(None);
    let options = options.lifetime(Some(Duration::from_secs(5 * 1024)));
    ForwardKey::generate(&options, at(start), None, &|_| {}).unwrap()
}

fn copy(key: &ForwardKey) -> ForwardKey {
    ForwardKey::parse(key.to_pem().unwrap().expose().as_bytes()).unwrap().unwrap()
}

/// Starts a signer as a restart does, and signs `line` at this time.
fn restart(key: &mut ForwardKey, signatures: &mut Vec<u8>, seconds: u64, line: &[u8]) {
    let mut signer = Signer::new(key.signing_key(), "app.log").unwrap();
    signer.resume(&mut Cursor::new(&signatures)).unwrap();
    signatures.extend(signer.heartbeat(at(seconds)).unwrap());
    key.advance(at(seconds)).unwrap();
    signer.push(line);
    signatures.extend(signer.sign(at(seconds)).unwrap());
}

#[test]
fn a_thief_of_the_key_file_cannot_cut_further_back_than_one_heartbeat() {
    let (mut key, mut signatures, mut log) = (forward_key(0), Vec::new(), Text::new());
    let verifier = trusting(key.signing_key());
    // The signer is down twice. After each step, this is how far the log and its signatures went.
    let mut history = vec![(0, 0, 0)];
    for seconds in (300..400).chain(900..1000).chain(2000..2200).step_by(7) {
        log.push(format!("at {seconds}\n").into());
        restart(&mut key, &mut signatures, seconds, log.last().unwrap());
        history.push((seconds, log.len(), signatures.len()));
    }
    assert!(verify(&verifier, &signatures, &[&log]).summary.is_intact());

    let (stolen_at, mut faults) = (history.last().unwrap().0, BTreeSet::new());
    for &(seconds, lines, len) in &history {
        // The thief may claim any time, and tries the earliest that the key still has.
        for claimed in [seconds, stolen_at + 500] {
            let mut forged = signatures[..len].to_vec();
            restart(&mut copy(&key), &mut forged, claimed, b"false\n");
            let false_log = [log[..lines].to_vec(), vec![b"false\n".into()]].concat();
            let is_recent = seconds + 60 >= stolen_at / 5 * 5;
            for verifier in
                [verifier.clone(), verifier.clone().partial(), verifier.clone().since(at(1000))]
            {
                let outcome = verify(&verifier, &forged, &[&false_log]);
                assert_eq!(outcome.summary.is_intact(), is_recent, "cut at {seconds}");
                faults.extend(outcome.faults.iter().map(|fault| fault.name()));
            }
        }
    }
    assert_eq!(Vec::from_iter(faults), ["gap", "late_start"]);
}

#[test]
fn a_new_forward_key_enters_a_chain_only_in_its_first_period_and_in_time() {
    let (mut old, mut new, mut signatures) = (forward_key(0), forward_key(50), Vec::new());
    let verifier = Verifier::new([old.public_key().clone(), new.public_key().clone()]);
    restart(&mut old, &mut signatures, 10, b"line 1\n");
    let before = signatures.clone();
    restart(&mut new, &mut signatures, 900, b"line 2\n");
    let log = numbered("line", 2);
    assert!(verify(&verifier, &signatures, &[&log]).summary.is_intact());
    // Neither a key that has been used nor one that was made after the promise can take over.
    for mut stolen in [copy(&new), forward_key(500)] {
        let verifier = Verifier::new([old.public_key().clone(), stolen.public_key().clone()]);
        let mut forged = before.clone();
        restart(&mut stolen, &mut forged, 901, b"line 2\n");
        assert_eq!(verify(&verifier, &forged, &[&log]).faults, [FaultKind::Gap]);
    }
}

#[test]
fn an_idle_day_under_a_default_forward_key_takes_under_3_mb() {
    let options = ForwardOptions::new(Scheme::Ed25519).sealer(None);
    let mut key = ForwardKey::generate(&options, at(0), None, &|_| {}).unwrap();
    let (mut signer, mut signatures) =
        (Signer::new(key.signing_key(), "syslog").unwrap(), Vec::new());
    for now in (0..3600).map(at) {
        signatures.extend(signer.heartbeat(now).unwrap());
        key.advance(now).unwrap();
    }
    assert!((1_000_000..3_000_000).contains(&(24 * signatures.len())), "{}", signatures.len());
    assert!(verify(&trusting(key.signing_key()), &signatures, &[]).summary.is_intact());
}
