//! Tables 7 to 9: sizes, times and flow rates of every scheme, against this library's Ed25519.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use sigcast::flow::SignerOptions;
use sigcast::key::{KeySpec, Scheme, SecretKey};
use zeroize::Zeroizing;

use super::Timed;
use crate::bench::library::{Flow, payloads};
use crate::bench::{Effort, Measured, Report, Row, Target, Unit};

/// Wide enough for every signature, so that no scheme's payloads travel in pieces.
const JUMBO: usize = 8972;

pub(super) fn rows(effort: Effort, report: Report<'_>) -> Result<()> {
    let mut specs = [Scheme::P256, Scheme::MlDsa44, Scheme::MlDsa65, Scheme::MlDsa87]
        .map(KeySpec::from)
        .to_vec();
    for scheme in [Scheme::RsaPss, Scheme::Effs] {
        specs.extend([2048, 3072, 4096].map(|bits| KeySpec::from(scheme).bits(bits)));
    }
    specs.extend([KeySpec::effs(64, 2), KeySpec::effs(32, 4)]);
    let timed = |spec: KeySpec| Timed::new(SecretKey::generate(spec)?);
    let (base, others) = (timed(Scheme::Ed25519.into())?, specs.into_iter().map(timed));
    let others = others.collect::<Result<Vec<_>>>()?;
    let against = |other: &Timed| format!("{} / ed25519", other.key.public_key().description());

    for other in &others {
        let parts = ["secret key", "public key", "signature"].into_iter();
        for ((part, ours), baseline) in parts.zip(sizes(&other.key)?).zip(sizes(&base.key)?) {
            let measured = Measured::of([(ours as f64, baseline as f64)].into_iter());
            let row =
                Row::time(format!("table 7: {part} of {}", against(other)), measured, Target::None);
            report(Row { unit: Unit::Bytes, ..row })?;
        }
    }

    let rounds = effort.pick(21, 1);
    for other in &others {
        for (verb, time) in [("sign", Timed::sign as fn(&Timed) -> _), ("verify", Timed::verify)] {
            let measured = Measured::alternating(rounds, || time(other), || time(&base))?;
            report(Row::time(
                format!("table 8: {verb} {}", against(other)),
                measured,
                Target::None,
            ))?;
        }
    }

    let (options, payloads) = (SignerOptions::new().block(16), payloads(1024..=1024));
    let payloads = &payloads[..effort.pick(256, 16)];
    let mut base = Flow::of(&base.key, (1, JUMBO), &options, payloads)?;
    for other in &others {
        let mut flow = Flow::of(&other.key, (1, JUMBO), &options, payloads)?;
        for (verb, time) in
            [("sign", Flow::sign as fn(&mut Flow, _) -> _), ("verify", Flow::verify)]
        {
            let rate = |flow: &mut Flow| time(flow, payloads).map(f64::recip);
            let measured = Measured::alternating(rounds, || rate(&mut flow), || rate(&mut base))?;
            let name = format!("table 9: {verb} 1024 B, 16 a block, {}", against(other));
            report(Row { unit: Unit::PerSecond, ..Row::time(name, measured, Target::None) })?;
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
