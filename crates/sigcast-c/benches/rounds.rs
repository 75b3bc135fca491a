//! The baseline of `scripts/bench_bindings.py`, which describes the rounds and the protocol.

use std::error::Error;
use std::hint::black_box;
use std::time::{Instant, SystemTime};

use sigcast::command::{self, Freshness, Value};
use sigcast::flow::{
    Arrival, Outbound, Signer, SignerOptions, Stream, Verdict, Verifier, VerifierOptions,
};
use sigcast::key::SecretKey;
use sigcast::receipt::{Issuer, Receipt, Request};

const PAYLOADS: usize = 1024;
const BLOCK: usize = 256;
const BATCH: usize = 64;

type Times = Result<[f64; 2], Box<dyn Error>>;

fn main() -> Result<(), Box<dyn Error>> {
    let (key, stream) = (SecretKey::parse(&std::fs::read("k.key")?)?, Stream::unnamed());
    let mut flow = (
        Signer::new(&key, &SignerOptions::new())?,
        Outbound::new(stream, 1472),
        Verifier::new([key.public_key().clone()], &VerifierOptions::new())?,
    );
    let command_key = command::SecretKey::parse(&std::fs::read("c.key")?)?.ok_or("no key")?;
    let mut commands = (
        command::Signer::new(&command_key, stream, BATCH)?,
        command::Verifier::new([command_key.public_key().clone()], Freshness::Any)?,
    );
    let (payloads, mut buffers) = (vec![[7; 1024]; PAYLOADS], vec![([0; 1472], 0); PAYLOADS]);
    for line in std::io::stdin().lines() {
        let [sign, verify] = match line?.as_str() {
            "flow" => flow_round(&mut flow, &payloads, &mut buffers)?,
            "command" => command_round(&mut commands, &mut buffers)?,
            _ => receipt_round(&key, &mut buffers)?,
        };
        println!("{sign} {verify}");
    }
    Ok(())
}

type Buffer = ([u8; 1472], usize);

fn keep((memory, len): &mut Buffer, bytes: &[u8]) {
    memory[..bytes.len()].copy_from_slice(bytes);
    *len = bytes.len();
}

fn flow_round(
    (signer, outbound, verifier): &mut (Signer, Outbound, Verifier),
    payloads: &[[u8; 1024]],
    buffers: &mut [Buffer],
) -> Times {
    let (started, now, mut free) = (Instant::now(), SystemTime::now().into(), buffers.iter_mut());
    for block in payloads.chunks(BLOCK) {
        block.iter().try_for_each(|payload| signer.push(outbound, payload, now))?;
        signer.flush(now);
        signer.drain(|packet| free.next().into_iter().for_each(|buffer| keep(buffer, packet)))?;
    }
    let (signed, mut arrivals, mut delivered) = (Instant::now(), Vec::new(), 0);
    for batch in buffers.chunks(BATCH) {
        arrivals.clear();
        arrivals.extend(
            batch.iter().map(|(memory, len)| Arrival::new(&memory[..*len], Stream::unnamed(), now)),
        );
        verifier.verify(&arrivals, |_, verdict| {
            delivered += usize::from(matches!(black_box(verdict), Verdict::Delivered(_)));
        });
    }
    times((started, signed), delivered, PAYLOADS)
}

fn command_round(
    (signer, verifier): &mut (command::Signer, command::Verifier),
    buffers: &mut [Buffer],
) -> Times {
    let (refiller, now) = (signer.refiller(), SystemTime::now().into());
    while refiller.refill(now)? {}
    let started = Instant::now();
    for (parameter, buffer) in (0..).zip(&mut buffers[..BATCH]) {
        let fields = [
            ("destination", Value::Text("10.1.2.3")),
            ("command", Value::Text("open_breaker")),
            ("parameter", Value::Integer(parameter)),
        ];
        keep(buffer, signer.sign(&fields, now)?);
    }
    let (signed, mut delivered) = (Instant::now(), 0);
    for (memory, len) in &buffers[..BATCH] {
        if let command::Verdict::Delivered(command) =
            verifier.verify(&memory[..*len], &Stream::unnamed(), now)
        {
            command.values().for_each(|field| _ = black_box(field));
            delivered += 1;
        }
    }
    times((started, signed), delivered, BATCH)
}

fn receipt_round(key: &SecretKey, buffers: &mut [Buffer]) -> Times {
    let (issuer, requests) = (Issuer::new(key), [Request::receipt([1; 32], [2; 32]); BATCH]);
    let started = Instant::now();
    for (receipt, buffer) in
        issuer.sign(&requests, None, SystemTime::now().into())?.iter().zip(&mut *buffers)
    {
        keep(buffer, receipt.to_string().as_bytes());
    }
    let signed = Instant::now();
    let claims = Vec::from_iter(buffers.iter().map(|(memory, len)| &memory[..*len]).zip(requests));
    let delivered = Receipt::verify_all(key.public_key(), &claims).iter().flatten().count();
    times((started, signed), delivered, BATCH)
}

fn times((started, signed): (Instant, Instant), delivered: usize, count: usize) -> Times {
    let each = [signed - started, signed.elapsed()].map(|time| time.as_secs_f64() / count as f64);
    if delivered == count { Ok(each) } else { Err("not all were delivered".into()) }
}
