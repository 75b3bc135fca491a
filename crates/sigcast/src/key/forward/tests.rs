//! The trees against naive ones, and what a thief finds in a stolen key.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::Depths;
use super::layers::Layers;
use super::nodes::{Keygen, Plan, TreeId};
use super::optisum::PartialTree;
use super::seeds::{self, Seeds};
use super::*;
use crate::hash::Digest;
use crate::key::{KeySpec, PublicKey, Scheme, SecretKey, pem_section};
use crate::{Error, Timestamp};

const SEED: [u8; 32] = [7; 32];
const ID: TreeId = TreeId([8; 32]);
const SECOND: u64 = 1_000_000;
/// The fewest for two layers: 2^10 epochs of 2^11 periods.
const TWO_LAYERS: u64 = (1 << 20) + 1;

fn plan(depth: u32) -> Plan {
    Plan { id: ID, spec: Scheme::Ed25519.into(), depth }
}

fn during(period: u64) -> Timestamp {
    Timestamp::from_micros(SECOND * (1000 + period) + 5)
}

fn key_of(spec: impl Into<KeySpec>, periods: u64) -> ForwardKey {
    let (period, safe_time) = (Duration::from_secs(1), Duration::from_secs(3600));
    let schedule =
        Schedule::new(Timestamp::from_micros(1000 * SECOND), period, safe_time, periods).unwrap();
    ForwardKey::derive(spec.into(), schedule, ID, &SEED, None, Keygen::default()).unwrap()
}

fn sign(key: &ForwardKey, time: Timestamp) -> Result<(Timestamp, Vec<u8>), Error> {
    let (dated, mut signature) = (key.signing_key().at(time)?, Vec::new());
    dated.key.sign(b"root", &mut signature).map(|()| (dated.time, signature))
}

fn stored_bytes(key: &ForwardKey) -> Vec<u8> {
    pem_section(key.to_pem().unwrap().expose().as_bytes(), "SIGCAST FORWARD KEY")
        .unwrap()
        .unwrap()
        .to_vec()
}

fn reread(key: &ForwardKey) -> ForwardKey {
    ForwardKey::parse(key.to_pem().unwrap().expose().as_bytes()).unwrap().unwrap()
}

fn naive_node(plan: &Plan, level: u32, position: u64) -> Digest {
    match level {
        0 => ID.leaf(
            position,
            plan.key(&seeds::descend(&SEED, plan.depth, position)).unwrap().public_key().as_bytes(),
        ),
        _ => ID.node(
            level,
            position,
            [0, 1].map(|side| naive_node(plan, level - 1, 2 * position + side)).each_ref(),
        ),
    }
}

/// The seeds of a leaf, of its key and of all its ancestors.
fn lineage(root: &[u8; 32], depth: u32, leaf: u64) -> Vec<[u8; 32]> {
    let ancestors = (0..=depth).map(|height| *seeds::descend(root, depth - height, leaf >> height));
    ancestors.chain([*seeds::child(&seeds::descend(root, depth, leaf), 0)]).collect()
}

#[test]
fn every_jump_leaves_the_right_seeds_and_no_earlier_one() {
    for (from, to) in (0..64).flat_map(|from| (from..=64).map(move |to| (from, to))) {
        let mut seeds = Seeds::new(&SEED, 6);
        seeds.advance(from);
        seeds.advance(to);
        assert!((to..64).all(|leaf| seeds.of(leaf) == seeds::descend(&SEED, 6, leaf)));
        assert!(
            (0..to)
                .flat_map(|leaf| lineage(&SEED, 6, leaf))
                .all(|past| !seeds.stored.contains(&past))
        );
    }
}

#[test]
fn every_path_is_that_of_a_naive_tree_whatever_the_steps() {
    for plan in (1..=6).map(plan) {
        let level = |level| {
            Vec::from_iter((0..1u64 << (plan.depth - level)).map(|at| naive_node(&plan, level, at)))
        };
        let levels = Vec::from_iter((0..=plan.depth).map(level));
        for step in [1, 2, 3, 7, 9, 20] {
            let mut tree = PartialTree::new(plan).into_tree(&SEED, Keygen::default()).unwrap();
            assert_eq!(tree.root(), levels[plan.depth as usize][0]);
            for leaf in (0..tree.leaves()).step_by(step) {
                tree.advance(leaf, Keygen::default()).unwrap();
                let path =
                    (0..plan.depth as usize).map(|level| levels[level][leaf as usize >> level ^ 1]);
                assert_eq!(
                    tree.proof(&tree.key().unwrap())[32..],
                    *Vec::from_iter(path).as_flattened()
                );
            }
        }
    }
}

#[test]
fn a_step_makes_a_fixed_number_of_keys_and_a_jump_two_subtrees_at_most() {
    let made = AtomicU64::new(0);
    let on_key = || _ = made.fetch_add(1, Ordering::Relaxed);
    let keygen = Keygen { workers: None, on_key: Some(&on_key) };
    // Beside these, each step derives the one key that it uses, and an epoch's first one more.
    for (upper, lower, most) in [(0, 10, 1), (3, 4, 3)] {
        let depths = Depths { upper, lower };
        let mut layers = Layers::new(ID, Scheme::Ed25519.into(), &SEED, depths, keygen).unwrap();
        layers.advance(0, keygen).unwrap();
        for period in 1..1 << (upper + lower) {
            made.store(0, Ordering::Relaxed);
            layers.advance(period, keygen).unwrap();
            assert!(made.load(Ordering::Relaxed) <= most, "period {period}");
            assert_eq!(layers.period(), period);
        }
    }
    let mut tree = PartialTree::new(plan(10)).into_tree(&SEED, keygen).unwrap();
    for leaf in [31, 63, 500, 1023] {
        made.store(0, Ordering::Relaxed);
        tree.advance(leaf, keygen).unwrap();
        assert!(made.load(Ordering::Relaxed) <= 2 * 32);
    }
}

#[test]
fn a_stolen_file_holds_no_seed_of_an_earlier_period() {
    let mut key = key_of(Scheme::Ed25519, 50);
    for period in [0, 1, 2, 7, 8, 31, 32, 48, 49, 50] {
        key.advance(during(period)).unwrap();
        key = reread(&key);
        let bytes = stored_bytes(&key);
        let holds = |seed: &[u8; 32]| bytes.windows(32).any(|part| part == seed);
        assert!(
            !(0..period).flat_map(|past| lineage(&SEED, 6, past)).any(|seed| holds(&seed)),
            "{period}"
        );
        assert_eq!((key.period(), holds(&lineage(&SEED, 6, period)[0])), (period, period < 50));
    }
    assert_eq!(sign(&key, during(49)), Err(Error::Expired));
}

#[test]
fn two_layers_cross_epochs_and_keep_nothing_that_could_endorse_the_present_one() {
    let (mut key, epoch) = (key_of(Scheme::Ed25519, TWO_LAYERS), 1 << 11);
    let public = PublicKey::parse(key.public_key().to_pem().unwrap().as_bytes()).unwrap();
    assert_eq!(public.signature_len(), 2 * (64 + 32) + 21 * 32);
    let periods = [
        0,
        1,
        epoch - 2,
        epoch - 1,
        epoch,
        epoch + 1,
        2 * epoch + 70,
        7 * epoch - 1,
        TWO_LAYERS - 2,
        TWO_LAYERS - 1,
    ];
    for period in periods {
        key.advance(during(period)).unwrap();
        key = reread(&key);
        for active in period..TWO_LAYERS.min(period + 2) {
            let (time, signature) = sign(&key, during(active)).unwrap();
            assert!(public.verify_at(time, b"root", &signature), "{active}");
            assert!(
                [during(active ^ 1), during(active ^ epoch)]
                    .iter()
                    .all(|&other| !public.verify_at(other, b"root", &signature))
            );
        }
        let bytes = stored_bytes(&key);
        let mut spent = lineage(&SEED, 10, period / epoch);
        let epoch_seed = seeds::child(&spent[0], 1);
        spent.push(*epoch_seed);
        spent.extend(
            (period % epoch)
                .checked_sub(1)
                .into_iter()
                .flat_map(|past| lineage(&epoch_seed, 11, past)),
        );
        assert!(!spent.iter().any(|seed| bytes.windows(32).any(|part| part == seed)), "{period}");
    }
    assert!(
        key.advance(during(TWO_LAYERS)).unwrap() && !key.advance(during(TWO_LAYERS + 9)).unwrap()
    );
    assert_eq!(sign(&reread(&key), during(TWO_LAYERS - 1)), Err(Error::Expired));
}

#[test]
fn a_thief_s_keys_sign_for_no_earlier_period_under_any_proof() {
    let mut key = key_of(Scheme::Ed25519, 16);
    let public = key.public_key().clone();
    let mut observed = Vec::new();
    for period in 0..9 {
        key.advance(during(period)).unwrap();
        observed.push(sign(&key, during(period)).unwrap().1[64..].to_vec());
    }
    let stolen = reread(&key);
    let seeds = &stolen.state.ahead.periods.seeds;
    let mut loot = Vec::from_iter((9..16).map(|leaf| plan(4).key(&seeds.of(leaf)).unwrap()));
    loot.push(plan(4).key(stolen.state.seed[..].try_into().unwrap()).unwrap());
    let mut valid = Vec::new();
    for (period, key, proof) in (0..9).flat_map(|period| {
        loot.iter().flat_map(move |key| (0..9).map(move |proof| (period, key, proof)))
    }) {
        let mut own = Vec::new();
        key.sign(&public::dated_message(&public.id(), period, false, b"root"), &mut own).unwrap();
        for proof in [
            observed[proof].clone(),
            [key.public_key().as_bytes(), &observed[proof][32..]].concat(),
        ] {
            valid.extend(
                public
                    .verify_at(during(period), b"root", &[&own[..], &proof].concat())
                    .then_some(period),
            );
        }
    }
    assert_eq!(valid, [8, 8]);
    assert_eq!(sign(&stolen, during(3)).unwrap().0, public.schedule().unwrap().start_of(8));
    assert_eq!(sign(&stolen, during(10)), Err(Error::Expired));
}

#[test]
fn replayed_announcements_do_not_push_out_the_present_one() {
    let mut key = key_of(Scheme::Ed25519, 1024);
    let verifier = std::cell::RefCell::new(crate::key::VerifyingKey::new(key.public_key().clone()));
    let schedule = key.schedule();
    let proofs = Vec::from_iter((0..1024).map(|period| {
        key.advance(during(period)).unwrap();
        key.signing_key().at(during(period)).unwrap().proof
    }));
    let learn = |period: u64| {
        verifier.borrow_mut().learn(schedule.start_of(period), &proofs[period as usize])
    };
    let knows = |period: u64| !verifier.borrow().awaits_announcement(during(period), 64);
    assert!((0..1024).all(|period| learn(period) == Some(true)));
    assert!(!knows(511) && (512..1024).all(knows));
    // An earlier recording in a file looks the same as a replay, and needs its own latest periods.
    for period in 0..700 {
        learn(period).unwrap();
        assert!(knows(1022) && knows(1023) && knows(period) && knows(period.saturating_sub(1)));
    }
    assert_eq!((0..1024).filter(|&period| knows(period)).count(), 512);
}

#[test]
fn every_byte_of_a_signature_and_of_the_file_matters() {
    let key = key_of(Scheme::Ed25519, TWO_LAYERS);
    let (time, signature) = sign(&key, during(0)).unwrap();
    let public = key.public_key();
    assert!(public.verify_at(time, b"root", &signature) && !public.verify(b"root", &signature));
    for at in 0..signature.len() {
        let mut altered = signature.clone();
        altered[at] ^= 1 << (at % 8);
        assert!(
            !public.verify_at(time, b"root", &altered)
                && !public.verify_at(time, b"root", &signature[..at])
        );
    }
    let bytes = stored_bytes(&key_of(Scheme::Ed25519, 9));
    for at in 0..bytes.len() {
        let mut altered = bytes.clone();
        altered[at] ^= 1;
        assert!(stored::decode(&altered).is_err() && stored::decode(&bytes[..at]).is_err());
    }
    let signing = key.signing_key().clone();
    drop(key);
    assert!(signing.at(time).is_err());
}

#[test]
fn published_vectors_are_what_the_code_makes() {
    let schemes =
        [Scheme::Ed25519, Scheme::P256, Scheme::MlDsa44, Scheme::MlDsa65, Scheme::MlDsa87]
            .map(KeySpec::from);
    let specs = schemes
        .into_iter()
        .chain([KeySpec::from(Scheme::RsaPss).bits(2048), KeySpec::effs(16, 8).bits(2048)]);
    let derived = specs.map(|spec| {
        let mut key = key_of(spec, 2);
        key.advance(during(1)).unwrap();
        let (time, signature) = sign(&reread(&key), during(1)).unwrap();
        assert!(key.public_key().verify_at(time, b"root", &signature));
        let alone = SecretKey::derive(spec, &SEED).unwrap();
        serde_json::json!({ "scheme": alone.public_key().description(), "key_id": hex::encode(alone.public_key().id().as_bytes()) })
    });
    let signed = [(11, 6), (TWO_LAYERS, 5000)].map(|(periods, period)| {
        let mut key = key_of(Scheme::Ed25519, periods);
        key.advance(during(period)).unwrap();
        serde_json::json!({
            "public_key": hex::encode(key.public_key().as_bytes()),
            "time": during(period).as_micros(),
            "message": hex::encode(b"root"),
            "signature": hex::encode(sign(&key, during(period)).unwrap().1),
            "secret_key": (periods == 11).then(|| key.to_pem().unwrap().expose().to_owned()),
        })
    });
    let file = serde_json::json!({ "version": 1, "seed": hex::encode(SEED), "derived": Vec::from_iter(derived), "signed": signed });
    crate::published::assert_is("forward.json", &file);
}
