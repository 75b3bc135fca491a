//! Tables 3 to 6: what each extension of FFS gains, and what levels cost.

use std::ops::Range;

use anyhow::{Result, ensure};
use sigcast::lab::{Extensions, Ffs, MESSAGE};

use super::{SIGNATURES, seconds_a_call};
use crate::bench::{Effort, Measured, Report, Row, Target};

const BITS: usize = 3072;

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

pub(super) fn rows(effort: Effort, report: Report<'_>) -> Result<()> {
    let rounds = effort.pick(21, 1);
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
            report(Row::time(
                format!("table 3: sign {name}, {added} / plain FFS"),
                measured,
                Target::Gain,
            ))?;
        }
    }
    for (name, t, full, plain) in &keys {
        let measured =
            Measured::alternating(rounds, || full.verify(0..*t), || plain.verify(0..*t))?;
        report(Row::time(
            format!("table 4: verify {name}, small v-key / plain FFS"),
            measured,
            Target::Gain,
        ))?;
    }
    for (name, t, full, _) in &keys[1..] {
        let measured = Measured::alternating(rounds, || full.sign(), || keys[0].2.sign())?;
        report(Row::time(
            format!("table 5: sign {name}, {t} levels / 1 level"),
            measured,
            Target::None,
        ))?;
    }
    for (name, t, full, _) in &keys[1..] {
        for (from, to) in (0..*t).flat_map(|from| (from + 1..=*t).map(move |to| (from, to))) {
            let measured =
                Measured::alternating(rounds, || full.verify(from..to), || full.verify(0..*t))?;
            let name = format!("table 6: verify {name}, level {from} to {to} / all levels");
            report(Row::time(name, measured, Target::None))?;
        }
    }
    Ok(())
}
