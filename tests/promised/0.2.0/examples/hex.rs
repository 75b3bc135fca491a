//! Signs or verifies datagrams that are written in hexadecimal, one a line.
//!
//! ```sh
//! echo 6869 | cargo run --example hex sign NAME.key news | cargo run --example hex verify NAME.pub news
//! ```

use std::error::Error;
use std::time::SystemTime;

use sigcast::flow::{
    Arrival, Outbound, Signer, SignerOptions, Stream, Verdict, Verifier, VerifierOptions,
};
use sigcast::key::{PublicKey, SecretKey};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [job, key, stream] = &arguments[..] else {
        return Err("usage: hex sign|verify KEY STREAM".into());
    };
    let (key, stream) = (std::fs::read(key)?, Stream::named(stream));
    let mut datagrams = Vec::new();
    for line in std::io::stdin().lines() {
        datagrams.push(hex::decode(line?)?);
    }
    let now = SystemTime::now().into();
    let print = |bytes: &[u8]| println!("{}", hex::encode(bytes));

    if job == "sign" {
        let mut signer = Signer::new(&SecretKey::parse(&key)?, &SignerOptions::new())?;
        let mut outbound = Outbound::new(stream, 1472);
        // Blocks that wait together are signed together, which is faster.
        for waiting in datagrams.chunks(64) {
            for payload in waiting {
                signer.push(&mut outbound, payload, now)?;
            }
            signer.drain(print)?;
        }
        signer.finish(now);
        signer.drain(print)?;
    } else {
        let mut verifier = Verifier::new([PublicKey::parse(&key)?], &VerifierOptions::recorded())?;
        let arrivals = Vec::from_iter(datagrams.iter().map(|one| Arrival::new(one, stream, now)));
        verifier.verify(&arrivals, |at, verdict| match verdict {
            Verdict::Delivered(delivery) => print(delivery.payload()),
            Verdict::Rejected(reason) => eprintln!("line {}: {reason}", at + 1),
            _ => {}
        });
    }
    Ok(())
}
