//! Commands through the public API.
#![allow(clippy::unwrap_used)]

use std::collections::HashSet;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::LazyLock;
use std::time::Duration;

use sigcast::command::*;
use sigcast::flow::{Rejection, Stream};
use sigcast::{Error, Timestamp};

const SCHEMA: &str = r#"field = [
    { name = "site", constant = 7 },
    { name = "target", type = "ipv4" },
    { name = "action", values = ["open", "close", 3] },
    { name = "level", range = [-5, 5], optional = true },
    { name = "urgent", type = "boolean" },
    { name = "count", range = [-70000, 70000], optional = true },
    { name = "peer", type = "ipv6", optional = true },
    { name = "note", type = "text", optional = true },
    { name = "blob", type = "bytes", max_bytes = 300, optional = true },
]"#;
const WINDOW: u64 = 1000 << 20;
const START: u64 = 1_700_000 * WINDOW;
const BASIC: [(&str, Value<'_>); 3] = [
    ("target", Value::Text("10.0.0.1")),
    ("action", Value::Text("open")),
    ("urgent", Value::Boolean(false)),
];

static KEY: LazyLock<SecretKey> = LazyLock::new(|| generate(SCHEMA));

struct Threads;

impl sigcast::Workers for Threads {
    fn join(&self, first: &mut (dyn FnMut() + Send), second: &mut (dyn FnMut() + Send)) {
        std::thread::scope(|scope| (scope.spawn(first), second()).1);
    }
}

fn generate(schema: &str) -> SecretKey {
    SecretKey::generate(Schema::parse(schema).unwrap(), 2048, Some(&Threads), &|_| {}).unwrap()
}

fn at(micros: u64) -> Timestamp {
    Timestamp::from_micros(START + micros)
}

fn signer(masks: usize) -> Signer {
    Signer::new(&KEY, Stream::named("s"), masks).unwrap()
}

fn verifier(freshness: Freshness) -> Verifier {
    Verifier::new([KEY.public_key().clone()], freshness).unwrap()
}

fn outcome(verifier: &mut Verifier, datagram: &[u8], now: Timestamp) -> &'static str {
    verifier.verify(datagram, &Stream::named("s"), now).name()
}

fn with<'a>(name: &'a str, value: Value<'a>) -> Vec<(&'a str, Value<'a>)> {
    BASIC.into_iter().filter(|(own, _)| *own != name).chain([(name, value)]).collect()
}

#[test]
fn random_commands_come_back_as_they_were_from_a_stored_key() {
    let stored = SecretKey::parse(KEY.to_pem().unwrap().expose().as_bytes()).unwrap().unwrap();
    let public = PublicKey::parse(KEY.public_key().to_pem().as_bytes()).unwrap().unwrap();
    let (mut signer, mut rng) =
        (Signer::new(&stored, Stream::named("s"), 0).unwrap(), fastrand::Rng::with_seed(7));
    let mut verifier = Verifier::new([public], Freshness::Any).unwrap();
    for _ in 0..400 {
        let (blob, now) = (vec![rng.u8(..); rng.usize(..=300)], at(rng.u64(..3 * WINDOW)));
        let peer = [0, u128::MAX, rng.u128(..)][rng.usize(..3)];
        let count = [-70_000, 70_000, rng.i64(-70_000..70_000)][rng.usize(..3)];
        let mut values = vec![
            ("site", Value::Integer(7)),
            ("target", Value::Address(Ipv4Addr::from(rng.u32(..20) * 0x0c0c_0c0c).into())),
            (
                "action",
                [Value::Text("open"), Value::Text("close"), Value::Integer(3)][rng.usize(..3)],
            ),
            ("level", Value::Integer(rng.i64(-5..=5))),
            ("urgent", Value::Boolean(rng.bool())),
            ("count", Value::Integer(count)),
            ("peer", Value::Address(Ipv6Addr::from(peer).into())),
            ("note", Value::Text(["", "Öffnen\n"][rng.usize(..2)])),
            ("blob", Value::Bytes(&blob)),
        ];
        values.retain(|(name, _)| {
            ["site", "target", "action", "urgent"].contains(name) || rng.bool()
        });
        let mut shuffled = values.clone();
        rng.shuffle(&mut shuffled);
        let Verdict::Delivered(command) =
            verifier.verify(signer.sign(&shuffled, now).unwrap(), &Stream::named("s"), now)
        else {
            panic!("{values:?}")
        };
        assert_eq!(
            (Vec::from_iter(command.values()), command.serial().signed_at().as_micros()),
            (values, now.as_micros() / 1000 * 1000)
        );
    }
}

#[test]
fn every_changed_bit_length_and_stream_is_refused_and_spoils_nothing() {
    let values = [
        &BASIC[..],
        &[
            ("level", Value::Integer(0)),
            ("count", Value::Integer(1)),
            ("peer", Value::Text("::1")),
            ("note", Value::Text("hi")),
            ("blob", Value::Text("00ff")),
        ],
    ]
    .concat();
    let (mut signer, mut verifier) = (signer(0), verifier(Freshness::Any));
    for good in [&values[..], &BASIC].map(|values| signer.sign(values, at(0)).unwrap().to_vec()) {
        let flipped = (0..8 * good.len()).map(|bit| {
            let mut bad = good.clone();
            bad[bit / 8] ^= 1 << (bit % 8);
            bad
        });
        for bad in flipped.chain((0..good.len()).map(|len| good[..len].to_vec())).chain([[
            &good[..],
            &[0],
        ]
        .concat()])
        {
            assert!(
                matches!(verifier.verify(&bad, &Stream::named("s"), at(0)), Verdict::Rejected(_)),
                "{bad:?}"
            );
        }
        let twin = (0..)
            .map(|n| Stream::named(&n.to_string()))
            .find(|other| other.hint() == Stream::named("s").hint())
            .unwrap();
        assert!(matches!(
            verifier.verify(&good, &twin, at(0)),
            Verdict::Rejected(Rejection::BadSignature)
        ));
        assert_eq!(
            [(); 2].map(|()| outcome(&mut verifier, &good, at(0))),
            ["delivered", "duplicate"]
        );
        for byte in 0..good.len() {
            let mut copy = good.clone();
            copy[byte] ^= 1;
            assert!(matches!(
                verifier.verify(&copy, &Stream::named("s"), at(0)),
                Verdict::Rejected(_)
            ));
        }
    }
}

#[test]
fn a_wrong_command_is_explained_and_spends_no_mask() {
    let (mut signer, long) = (signer(1), "x".repeat(1024));
    let refiller = signer.refiller();
    assert_eq!([(); 2].map(|()| refiller.refill(at(0)).unwrap()), [true, false]);
    for (values, words) in [
        (
            with("level", Value::Integer(6)),
            "\"level\" cannot be 6; it takes an integer from -5 to 5",
        ),
        (with("action", Value::Text("3")), "one of 3, \"close\", \"open\""),
        (with("site", Value::Integer(8)), "only 7"),
        (with("target", Value::Text("010.0.0.1")), "an IPv4 address"),
        (with("target", Value::Absent), "\"target\" is missing"),
        (with("blob", Value::Text("abc")), "hexadecimal"),
        (with("colour", Value::Absent), "no field \"colour\""),
        ([&BASIC[..], &BASIC[..1]].concat(), "\"target\" is there twice"),
        (
            [&with("note", Value::Text(&long))[..], &[("blob", Value::Bytes(&[0; 300]))]].concat(),
            "one datagram",
        ),
    ] {
        assert!(
            matches!(signer.sign(&values, at(0)), Err(Error::Command(why)) if why.to_string().contains(words)),
            "{words}"
        );
    }
    assert_eq!((refiller.ready(at(0)), signer.signed_slowly()), (1, 0));
}

#[test]
fn masks_are_ready_across_a_window_s_end_and_a_dry_pool_drops_nothing() {
    let (mut signer, mut verifier) =
        (signer(3), verifier(Freshness::Clock(Duration::from_millis(2))));
    let refiller = signer.refiller();
    while refiller.refill(at(WINDOW - 1)).unwrap() {}
    let mut serials = Vec::new();
    for now in [WINDOW - 1, WINDOW, WINDOW, WINDOW, WINDOW + 1, 5 * WINDOW].map(at) {
        let datagram = signer.sign(&BASIC, now).unwrap();
        assert_eq!(outcome(&mut verifier, datagram, now), "delivered");
        serials.push(Header::parse(datagram).unwrap().serial);
    }
    assert!(serials.is_sorted_by(|one, next| one < next));
    assert_eq!(signer.signed_slowly(), 2);
}

#[test]
fn freshness_goes_by_the_clock_or_by_serials_and_a_floor_outlives_its_key() {
    let mut signer = signer(0);
    let [old, recent, new] =
        [0, 9, 11].map(|second| signer.sign(&BASIC, at(second * 1_000_000)).unwrap().to_vec());
    let ten = Duration::from_secs(10);
    let mut clocked = verifier(Freshness::Clock(ten));
    assert_eq!(
        [(&new, 999_999), (&old, 10_000_001), (&old, 10_000_000)].map(|(one, now)| outcome(
            &mut clocked,
            one,
            at(now)
        )),
        ["stale", "stale", "delivered"]
    );
    let (mut blind, never) = (verifier(Freshness::Serials(ten)), Timestamp::default());
    assert_eq!(
        [&new, &old, &recent].map(|one| outcome(&mut blind, one, never)),
        ["delivered", "stale", "superseded"]
    );

    blind.set_keys([generate("field = [{ name = 'x', constant = 1 }]").public_key().clone()]);
    assert_eq!(outcome(&mut blind, &new, never), "unknown_key");
    blind.set_keys([KEY.public_key().clone()]);
    assert_eq!(outcome(&mut blind, &new, never), "stale");
    let mut restarted = verifier(Freshness::Any);
    restarted.raise_floor(KEY.public_key().id(), Header::parse(&recent).unwrap().serial);
    assert_eq!(
        [&old, &recent, &new].map(|one| outcome(&mut restarted, one, never)),
        ["stale", "stale", "delivered"]
    );
}

const LIVE: Freshness = Freshness::Clock(Duration::from_secs(10));

/// A command for each address, a millisecond apart.
fn commands_for<const N: usize>(addresses: [&str; N]) -> [Vec<u8>; N] {
    let (mut signer, mut times) = (signer(0), (0..).map(|millis| at(1000 * millis)));
    addresses.map(|address| {
        signer.sign(&with("target", Value::Text(address)), times.next().unwrap()).unwrap().to_vec()
    })
}

#[test]
fn a_live_verifier_refuses_a_command_that_a_later_one_has_overtaken() {
    let [first, second] = commands_for(["10.0.0.1", "10.0.0.2"]);
    let swapped = |mut verifier: Verifier| {
        [&second, &first, &second].map(|one| outcome(&mut verifier, one, at(0)))
    };
    let with_order = |freshness, order| {
        Verifier::with_order([KEY.public_key().clone()], freshness, order).unwrap()
    };
    for live in [verifier(LIVE), with_order(Freshness::Any, Order::Enforced)] {
        assert_eq!(swapped(live), ["delivered", "superseded", "duplicate"]);
    }
    for recorded in [verifier(Freshness::Any), with_order(LIVE, Order::Ignored)] {
        assert_eq!(swapped(recorded), ["delivered", "delivered", "duplicate"]);
    }

    let (mut signer, mut live) = (signer(0), verifier(LIVE));
    let [one, next] = [(); 2].map(|()| signer.sign(&BASIC, at(0)).unwrap().to_vec());
    assert_eq!(
        [&next, &one].map(|each| outcome(&mut live, each, at(0))),
        ["delivered", "superseded"]
    );
}

#[test]
fn order_holds_within_a_target_and_a_stream_and_across_a_change_of_targets() {
    let [oldest, other, older, newer] =
        commands_for(["10.0.0.3", "10.0.0.2", "10.0.0.1", "10.0.0.1"]);
    let trust = |fields: &[&str]| Trust::new(KEY.public_key().clone()).target_fields(fields);
    let mut verifier = Verifier::new([trust(&["target", "note"]).unwrap()], LIVE).unwrap();
    assert_eq!(
        [&newer, &older, &other].map(|one| outcome(&mut verifier, one, at(0))),
        ["delivered", "superseded", "delivered"]
    );
    let mut elsewhere = Signer::new(&KEY, Stream::named("t"), 0).unwrap();
    assert_eq!(
        verifier.verify_named(elsewhere.sign(&BASIC, at(0)).unwrap(), "t", at(0)).name(),
        "delivered"
    );

    verifier.set_keys([trust(&["target", "note"]).unwrap(), trust(&["action"]).unwrap()]);
    assert_eq!([&older, &oldest].map(|one| outcome(&mut verifier, one, at(0))), ["superseded"; 2]);
    assert!(
        matches!(trust(&["colour"]), Err(Error::Option(why)) if why.to_string().contains("colour"))
    );
}

#[test]
fn a_key_counts_only_on_its_streams() {
    let trust = Trust::new(KEY.public_key().clone()).streams(["east", "north*"]);
    let mut verifier = Verifier::new([trust], Freshness::Any).unwrap();
    for (name, by_hash, by_name) in [
        ("east", "delivered", "duplicate"),
        ("eastern", "forbidden", "forbidden"),
        ("north-1", "forbidden", "delivered"),
        ("", "forbidden", "forbidden"),
    ] {
        let mut signer = Signer::new(&KEY, Stream::named(name), 0).unwrap();
        let datagram = signer.sign(&BASIC, at(0)).unwrap();
        assert_eq!(verifier.verify(datagram, &Stream::named(name), at(0)).name(), by_hash);
        assert_eq!(verifier.verify_named(datagram, name, at(0)).name(), by_name);
    }
}

#[test]
fn a_short_step_back_of_the_signer_s_clock_keeps_its_commands_in_order() {
    let mut signer = signer(0);
    let [first, held, far] = [60, 51, 49].map(|second| {
        let datagram = signer.sign_in_order(&BASIC, at(second * 1_000_000)).unwrap();
        Header::parse(datagram).unwrap().serial
    });
    assert!(first < held && first.signed_at() == held.signed_at());
    assert_eq!(far.signed_at(), at(49_000_000));
}

#[test]
fn a_jump_of_the_clock_empties_the_pool_and_a_caller_s_pause_does_not() {
    let second = |count: u64| at(count * 1_000_000);
    let is_slow_after = |prepare: &dyn Fn(&Refiller), time| {
        let mut signer = signer(1);
        while signer.refiller().refill(second(100)).unwrap() {}
        prepare(&signer.refiller());
        signer.sign(&BASIC, second(time)).unwrap();
        signer.signed_slowly() == 1
    };
    let tick = |refiller: &Refiller| assert!(!refiller.tick(second(100)));
    let poll =
        |refiller: &Refiller| (0..10).for_each(|_| assert!(!refiller.refill(second(100)).unwrap()));
    let times = [96, 98, 102, 104];
    assert_eq!(times.map(|time| is_slow_after(&tick, time)), [true, false, false, true]);
    assert_eq!(times.map(|time| is_slow_after(&poll, time)), [true, false, false, true]);
    assert_eq!(times.map(|time| is_slow_after(&|_| {}, time)), [true, false, false, false]);
}

#[test]
fn a_key_commands_only_what_one_of_its_grants_allows() {
    let (one, address) =
        (|value| value..=value, |last| Value::Address(Ipv4Addr::new(10, 0, 0, last).into()));
    let trust = || Trust::new(KEY.public_key().clone());
    let near = trust()
        .limit("target", [address(0)..=address(9)])
        .unwrap()
        .limit("level", [Value::Integer(0)..=Value::Integer(2), one(Value::Absent)]);
    let closing = trust()
        .limit("action", [one(Value::Text("close"))])
        .unwrap()
        .limit("note", [one(Value::Text("ok"))]);
    let (mut signer, mut verifier) = (
        signer(0),
        Verifier::new([near.unwrap(), closing.unwrap().during(at(0)..=at(5000))], Freshness::Any)
            .unwrap(),
    );
    let far = |note| {
        vec![("target", address(10)), ("action", Value::Text("close")), BASIC[2], ("note", note)]
    };
    for (values, time, expected) in [
        (with("target", address(9)), 0, "delivered"),
        (with("target", address(10)), 0, "forbidden"),
        (with("level", Value::Integer(3)), 0, "forbidden"),
        (far(Value::Text("ok")), 5000, "delivered"),
        (far(Value::Text("ok")), 6000, "forbidden"),
        (far(Value::Absent), 0, "forbidden"),
    ] {
        assert_eq!(
            outcome(&mut verifier, signer.sign(&values, at(time)).unwrap(), at(0)),
            expected,
            "{values:?}"
        );
    }
    assert!(trust().limit("action", [Value::Text("close")..=Value::Text("open")]).is_err());
    assert!(trust().limit("level", [one(Value::Integer(9))]).is_err());
}

#[test]
fn threads_that_refill_while_commands_are_signed_repeat_no_mask() {
    let (mut signer, mut masks) = (signer(8), HashSet::new());
    std::thread::scope(|scope| {
        for refiller in [signer.refiller(), signer.refiller()] {
            scope.spawn(move || (0..300).for_each(|_| _ = refiller.refill(at(0)).unwrap()));
        }
        (0..600).for_each(|_| {
            assert!(masks.insert(Header::parse(signer.sign(&BASIC, at(0)).unwrap()).unwrap().mask))
        });
    });
    assert!(signer.signed_slowly() < 600);
}

#[test]
fn schemas_that_are_wrong_or_too_large_are_refused_with_their_cause() {
    let many = |count, kind: &str| {
        String::from_iter((0..count).map(|n| format!("[[field]]\nname = 'f{n}'\n{kind}\n")))
    };
    for (schema, words) in [
        (String::new(), "from 1 to 64"),
        (many(65, "type = 'boolean'"), "has 65"),
        (many(40, "type = 'ipv6'"), "165888 entries"),
        (many(1, "type = 'float'"), "line 3"),
        (many(1, "type = 'ipv4'\nrange = [1, 2]"), "exactly one"),
        (many(1, "values = ['a', 'a']"), "twice"),
        (many(1, "values = []"), "from 1 to"),
        (many(1, "range = [2, 1]"), "[least, most]"),
        (many(1, "range = [0, 1]\noptinal = true"), "line 4"),
        (many(1, "constant = 1") + &many(1, "constant = 2"), "is there twice"),
    ] {
        assert!(
            matches!(Schema::parse(&schema), Err(Error::Schema(why)) if why.to_string().contains(words)),
            "{words}"
        );
    }
    let widest = format!("range = [{}, {}]", i64::MIN, i64::MAX);
    assert_eq!(Schema::parse(&many(1, &widest)).unwrap().table_entries(), 2048 + 8 * 256);
}
