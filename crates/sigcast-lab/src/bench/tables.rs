//! Wong and Lam's Tables 3 to 9, on this machine.

use std::ops::Range;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use sigcast::flow::SignerOptions;
use sigcast::key::{KeySpec, Scheme, SecretKey};
use sigcast::lab::{Extensions, Ffs, MESSAGE};
use zeroize::Zeroizing;

use super::Target::{Gain, Ratio};
use super::library::{Flow, payloads};
use super::timed::{SIGNATURES, Timed, seconds_a_call};
use super::{Bench, Measured, Verb};

const BITS: usize = 3072;
/// Wide enough for every signature, so that no scheme's payloads travel in pieces.
const JUMBO: usize = 8972;

struct Variant {
    key: Ffs,
    signatures: Vec<Vec<u8>>,
}

impl Variant {
    fn new(key: Ffs) -> Result<Self> {
        let mut signatures = vec![Vec::new(); SIGNATURES];
        signatures.iter_mut().try_for_each(|signature| key.sign(&MESSAGE, signature))?;
        Ok(Self { key, signatures })
    }

    fn sign(&self) -> Result<f64> {
        let mut signature = Vec::new();
        seconds_a_call(|_| Ok(self.key.sign(&MESSAGE, &mut signature)?))
    }

    fn verify(&self, levels: Range<usize>) -> Result<f64> {
        seconds_a_call(|call| {
            ensure!(self.key.verify(&MESSAGE, &self.signatures[call % SIGNATURES], levels.clone()));
            Ok(())
        })
    }
}

/// Tables 3 to 6: what each extension of FFS gains, and what levels cost.
pub(super) fn extension_rows(bench: &mut Bench<'_>) -> Result<()> {
    let rounds = bench.pick(21, 1);
    let mut keys = Vec::new();
    for (k, t) in [(128, 1), (64, 2), (32, 4)] {
        let full = Variant::new(Ffs::generate(BITS, k, t)?)?;
        let plain = Variant::new(full.key.with(Extensions::None)?)?;
        keys.push((format!("({k},{t})"), t, full, plain));
    }

    for (name, _, full, plain) in &keys {
        for (added, extensions) in [
            ("small v-key", Extensions::SmallValues),
            ("+ CRT", Extensions::Window(1)),
            ("+ 4-bit window", Extensions::Window(4)),
            ("+ 8-bit window", Extensions::Window(8)),
            ("+ 12-bit window", Extensions::Window(12)),
        ] {
            let variant = Variant::new(full.key.with(extensions)?)?;
            let measured = Measured::alternating(rounds, || variant.sign(), || plain.sign())?;
            bench.time(format!("table 3: sign {name}, {added} / plain FFS"), measured, Gain)?;
        }
    }
    for (name, t, full, plain) in &keys {
        let measured =
            Measured::alternating(rounds, || full.verify(0..*t), || plain.verify(0..*t))?;
        bench.time(format!("table 4: verify {name}, small v-key / plain FFS"), measured, Gain)?;
    }
    for (name, t, full, _) in &keys[1..] {
        let measured = Measured::alternating(rounds, || full.sign(), || keys[0].2.sign())?;
        bench.time(format!("table 5: sign {name}, {t} levels / 1 level"), measured, Ratio)?;
    }
    for (name, t, full, _) in &keys[1..] {
        for (from, to) in (0..*t).flat_map(|from| (from + 1..=*t).map(move |to| (from, to))) {
            let measured =
                Measured::alternating(rounds, || full.verify(from..to), || full.verify(0..*t))?;
            let name = format!("table 6: verify {name}, level {from} to {to} / all levels");
            bench.time(name, measured, Ratio)?;
        }
    }
    Ok(())
}

/// Tables 7 to 9: sizes, times and flow rates of every scheme, against this library's Ed25519.
pub(super) fn comparison_rows(bench: &mut Bench<'_>) -> Result<()> {
    let fixed = [Scheme::P256, Scheme::MlDsa44, Scheme::MlDsa65, Scheme::MlDsa87];
    let mut specs = fixed.map(KeySpec::from).to_vec();
    for scheme in [Scheme::RsaPss, Scheme::Effs] {
        specs.extend([2048, 3072, 4096].map(|bits| KeySpec::from(scheme).bits(bits)));
    }
    specs.extend([KeySpec::effs(64, 2), KeySpec::effs(32, 4)]);
    let base = Timed::new(Scheme::Ed25519)?;
    let others = specs.into_iter().map(Timed::new).collect::<Result<Vec<_>>>()?;
    let against = |other: &Timed| format!("{} / ed25519", other.key.public_key().description());

    for other in &others {
        let parts = ["secret key", "public key", "signature"].into_iter();
        for ((part, ours), baseline) in parts.zip(sizes(&other.key)?).zip(sizes(&base.key)?) {
            let measured = Measured::once(ours as f64, baseline as f64);
            bench.bytes(format!("table 7: {part} of {}", against(other)), measured, Ratio)?;
        }
    }

    let rounds = bench.pick(21, 1);
    for other in &others {
        for (word, verb) in Verb::BOTH {
            let measured = Measured::alternating(rounds, || other.time(verb), || base.time(verb))?;
            bench.time(format!("table 8: {word} {}", against(other)), measured, Ratio)?;
        }
    }

    let (options, payloads) = (SignerOptions::new().block(16), payloads(1024..=1024));
    let payloads = &payloads[..bench.pick(256, 16)];
    let mut base = Flow::of(&base.key, 1, JUMBO, &options, payloads)?;
    for other in &others {
        let mut flow = Flow::of(&other.key, 1, JUMBO, &options, payloads)?;
        for (word, verb) in Verb::BOTH {
            let rate = |flow: &mut Flow| flow.rate(verb, payloads);
            let measured = Measured::alternating(rounds, || rate(&mut flow), || rate(&mut base))?;
            let name = format!("table 9: {word} 1024 B, 16 a block, {}", against(other));
            bench.rate(name, measured, Ratio)?;
        }
    }
    Ok(())
}

/// The secret key is counted as PKCS#8, without what a signer works out from it.
fn sizes(key: &SecretKey) -> Result<[usize; 3]> {
    let pem = key.to_pem()?;
    let digits: Zeroizing<String> =
        pem.expose().lines().filter(|line| !line.starts_with('-')).collect::<String>().into();
    let secret = Zeroizing::new(BASE64_STANDARD.decode(&*digits)?);
    Ok([secret.len(), key.public_key().as_bytes().len(), key.public_key().signature_len()])
}
