//! `sigcast demo`

use anyhow::{Result, ensure};
use sigcast::key::{Scheme, SecretKey};
use sigcast_io::units;
use sigcast_lab::bench;
use sigcast_lab::demo::{self, Outcome, PAYLOAD_LEN, PAYLOADS};

use crate::output::print;

pub fn run() -> Result<()> {
    let key = SecretKey::generate(Scheme::Ed25519)?;
    print(format!("Made a throwaway Ed25519 key, {}.", key.public_key().id()))?;
    print(format!("Sending {PAYLOADS} payloads of {PAYLOAD_LEN} bytes over 127.0.0.1:\n"))?;
    print("    sender -> sigcast sign -> hostile link -> sigcast verify -> receiver\n")?;

    let Outcome { signer, link, verifier, received } = demo::run(&key)?;
    let row = |number: u64, what: &str| print(format!("{number:>8}  {what}"));
    print(format!("The signer {}. The link then:", signer.headline()))?;
    row(link.dropped, "dropped")?;
    row(link.reordered, "reordered")?;
    row(link.altered, "altered by one bit")?;
    row(link.replayed, "replayed")?;
    row(link.injected, "injected")?;

    print("\nThe verifier:")?;
    let delivered = format!("delivered, of {} that crossed the link intact", link.passed);
    row(verifier.delivered, &delivered)?;
    row(verifier.duplicate, "dropped as duplicates")?;
    for &(reason, number) in verifier.rejected.iter().filter(|(_, number)| *number > 0) {
        row(number, &format!("refused as {reason}{}", meaning(reason)))?;
    }
    row(verifier.lost, "counted as lost, the altered ones among them")?;

    print("\nThe receiver compared each payload with what was sent:")?;
    row(received.genuine, "identical")?;
    row(received.repeated, "delivered twice")?;
    row(received.forged, "forged")?;
    ensure!(
        received.forged + received.repeated == 0,
        "a forged or repeated payload was delivered; please report this"
    );
    ensure!(received.genuine > 0, "nothing crossed 127.0.0.1; is the loopback interface up?");

    let kernel = sigcast::hash_kernel();
    print(format!(
        "\nSpeed on one core ({kernel}), for {PAYLOAD_LEN}-byte packets in blocks of 256:"
    ))?;
    for (work, measured) in ["sign", "verify"].iter().zip(bench::headline()?) {
        let time = units::duration(std::time::Duration::from_secs_f64(measured.ours));
        let (rate, ratio) = (1e-6 / measured.ours, measured.ratio);
        print(format!(
            "{work:>8}  {time} a packet, {rate:.1} million a second, {ratio:.2} of an HMAC-SHA256's time"
        ))?;
    }
    print("Payloads near the MTU leave room only for small blocks, which cost several HMACs;")?;
    Ok(print("--detached gives them large ones. `sigcast bench` measures both.")?)
}

fn meaning(reason: &str) -> &'static str {
    match reason {
        "bad_signature" => ": altered on the way",
        "unsigned" => ": no signature at all",
        "unknown_key" => ": signed by someone else",
        "wrong_stream" => ": taken from another stream",
        "stale" => ": recorded an hour ago",
        _ => "",
    }
}
