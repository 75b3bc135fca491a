//! Asks whether the time to sign with Ed25519 depends on a secret, by the method of Reparaz, Balasch
//! and Verbauwhede: calls with one fixed input and with random ones are timed in a random order,
//! and Welch's t-test compares the two classes.

use std::hint::black_box;
use std::time::Instant;

use anyhow::{Result, ensure};
use sigcast::key::{Scheme, SecretKey, SecretText};
use sigcast::lab;

/// Signatures in each call, which fill the eight lanes.
const BATCH: usize = 8;
/// Each class has about this many inputs.
const INPUTS: usize = 1024;
const CALLS: usize = 100_000;
/// The method's authors call a larger t a certain leak.
const LIMIT: f64 = 10.0;
/// Interruptions only add time, so the test is repeated on these shares of the quickest calls.
const SHARES: [f64; 5] = [0.1, 0.25, 0.5, 0.9, 0.99];

type Messages = [[u8; 105]; BATCH];

fn main() -> Result<()> {
    let key = SecretKey::generate(Scheme::Ed25519)?;
    let fixed = random_messages();
    let sign = |key: &SecretKey, messages: &Messages| {
        let mut signatures = [[0; 64]; BATCH];
        lab::sign_all(key, messages, &mut signatures).map(|()| signatures)
    };
    let messages = |is_fixed| if is_fixed { fixed } else { random_messages() };

    let pem = |is_fixed| match is_fixed {
        true => Ok(key.to_pem()?),
        false => Ok(SecretKey::generate(Scheme::Ed25519)?.to_pem()?),
    };
    let parse = |pem: &SecretText| Ok(SecretKey::parse(pem.expose().as_bytes())?);
    let of_keys = largest_t(pem, parse, |key| sign(key, &fixed).is_ok())?;
    println!("signing, one key against many:       t = {of_keys:.1}");
    let of_nonces =
        largest_t(|is_fixed| Ok(messages(is_fixed)), |it| Ok(*it), |it| sign(&key, it).is_ok())?;
    println!("signing, fixed nonces against fresh: t = {of_nonces:.1}");

    // Verifying reads its tables by public digits, so a test that works must see that.
    let signed = |is_fixed| {
        let messages = messages(is_fixed);
        Ok((messages, sign(&key, &messages)?))
    };
    let control = largest_t(
        signed,
        |it| Ok(*it),
        |(messages, signatures)| lab::verify_all(key.public_key(), messages, signatures),
    )?;
    println!("verifying, which must show a leak:   t = {control:.1}");

    ensure!(control > LIMIT, "this machine is too noisy to show a leak");
    ensure!(of_keys.max(of_nonces) <= LIMIT, "the time to sign depends on a secret");
    Ok(())
}

fn random_messages() -> Messages {
    let mut messages = [[0; 105]; BATCH];
    fastrand::fill(messages.as_flattened_mut());
    messages
}

/// `make` gives an input of the fixed class or of the random one, and `work` says whether it succeeded.
/// `copy` makes the input anew for each call, or its place in memory would pass for a leak.
fn largest_t<T, U>(
    make: impl Fn(bool) -> Result<T>,
    copy: impl Fn(&T) -> Result<U>,
    work: impl Fn(&U) -> bool,
) -> Result<f64> {
    let classes = Vec::from_iter((0..2 * INPUTS).map(|_| fastrand::bool()));
    let inputs = classes.iter().map(|&is_fixed| make(is_fixed)).collect::<Result<Vec<T>>>()?;
    let mut times = Vec::with_capacity(CALLS);
    for at in (0..CALLS).map(|_| fastrand::usize(..inputs.len())) {
        let input = black_box(copy(&inputs[at])?);
        let started = Instant::now();
        let has_worked = work(black_box(&input));
        times.push((started.elapsed(), classes[at]));
        ensure!(has_worked, "a call failed");
    }
    // By time alone: sorting by the class too would split equal times unfairly at each cut.
    times.sort_by_key(|(time, _)| *time);
    let welch = |share: f64| {
        let quickest = &times[..(share * CALLS as f64) as usize];
        let [(one, its_error), (other, other_error)] = [true, false].map(|class| {
            let of_class = quickest.iter().filter(|(_, is_fixed)| *is_fixed == class);
            mean_and_its_variance(&Vec::from_iter(of_class.map(|(time, _)| time.as_secs_f64())))
        });
        let t = (one - other).abs() / (its_error + other_error).sqrt();
        // A class with no call among the quickest differs as plainly as it can.
        if t.is_nan() { f64::INFINITY } else { t }
    };
    Ok(SHARES.into_iter().map(welch).fold(0.0, f64::max))
}

fn mean_and_its_variance(samples: &[f64]) -> (f64, f64) {
    let count = samples.len() as f64;
    let mean = samples.iter().sum::<f64>() / count;
    let squares: f64 = samples.iter().map(|sample| (sample - mean).powi(2)).sum();
    (mean, squares / (count - 1.0) / count)
}
