//! A Rust program that follows a release's documentation keeps working.

use std::error::Error;
use std::io::Write;
use std::process::{Command, Stdio};

use sigcast::key::{Scheme, SecretKey};

#[allow(unused_variables, reason = "rustdoc allows them in an example")]
#[path = "0.1.0/docs.rs"]
mod release_0_1_0;

#[allow(unused_variables, reason = "rustdoc allows them in an example")]
#[path = "0.2.0/docs.rs"]
mod release_0_2_0;

/// A name that the manual of 0.1.0 gives, and no example uses.
#[expect(unused_imports, reason = "it is enough that it resolves")]
use sigcast::flow::Provisional;

#[test]
fn each_hex_example_verifies_what_it_signs() -> Result<(), Box<dyn Error>> {
    [env!("CARGO_BIN_EXE_hex-0-1-0"), env!("CARGO_BIN_EXE_hex-0-2-0")]
        .into_iter()
        .try_for_each(round_trip)
}

fn round_trip(example: &str) -> Result<(), Box<dyn Error>> {
    let hex = |job: &str, key: &[u8], input: &[u8]| -> Result<Vec<u8>, Box<dyn Error>> {
        let mut key_file = tempfile::NamedTempFile::new()?;
        key_file.write_all(key)?;
        let mut program = Command::new(example);
        program.arg(job).arg(key_file.path()).arg("news");
        let mut child = program.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        child.stdin.take().ok_or("no pipe")?.write_all(input)?;
        Ok(child.wait_with_output()?.stdout)
    };
    let key = SecretKey::generate(Scheme::Ed25519)?;
    let signed = hex("sign", key.to_pem()?.expose().as_bytes(), b"6869\n00ff\n")?;
    assert_eq!(hex("verify", key.public_key().to_pem()?.as_bytes(), &signed)?, b"6869\n00ff\n");
    Ok(())
}
