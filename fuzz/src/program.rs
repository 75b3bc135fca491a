//! The program's parsers, through the same relay that its commands run.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::LazyLock;

use sigcast_io::{Endpoint, quantity, units};
use sigcast_relay::job::{Job, Plan, Route, Signing, Verifying};
use sigcast_relay::keys::pkcs11::Uri;
use sigcast_relay::report::Report;
use sigcast_relay::{Relay, Supervisor, settings};

use crate::KEY;

static DIRECTORY: LazyLock<PathBuf> = LazyLock::new(|| {
    let directory = tempfile::tempdir().unwrap().keep();
    fs::write(directory.join("studio.key"), KEY.to_pem().unwrap().expose()).unwrap();
    fs::write(directory.join("studio.pub"), KEY.public_key().to_pem().unwrap()).unwrap();
    directory
});

struct Never;

impl Supervisor for Never {
    fn wants_stop(&self) -> bool {
        false
    }
}

fn file(name: &str, content: &[u8]) -> PathBuf {
    fs::write(DIRECTORY.join(name), content).unwrap();
    DIRECTORY.join(name)
}

fn verifying() -> Verifying {
    Verifying { explains: false, ..Verifying::new(KEY.public_key().clone()) }
}

fn relay(job: Job, from: Endpoint, to: Endpoint) -> (Report, anyhow::Result<()>) {
    let route = Route { stream: None, from: vec![from], to: vec![to] };
    Relay::open(&Plan::new(job, vec![route])).unwrap().run(&mut Never)
}

/// Whatever is signed verifies, and the input itself is safe to verify.
fn round_trip(form: fn(PathBuf) -> Endpoint, input: &[u8]) {
    let (original, signed, out) =
        (form(file("in", input)), form(file("signed", b"")), form(file("out", b"")));
    let _ = relay(Job::Verify(verifying()), original.clone(), out.clone());
    if let (report, Ok(())) =
        relay(Job::Sign(Signing::new(KEY.clone(), false)), original, signed.clone())
    {
        let (verified, outcome) = relay(Job::Verify(verifying()), signed, out);
        outcome.unwrap();
        assert_eq!(verified.delivered, report.delivered);
    }
}

pub fn capture(input: &[u8]) {
    round_trip(Endpoint::capture, input);
}

pub fn lines(input: &[u8]) {
    round_trip(Endpoint::lines, input);
}

/// Endpoints, PKCS#11 URIs and the values of flags. Nothing is opened, and under fuzzing no name is resolved.
pub fn spelling(input: &[u8]) {
    if let Ok(endpoint) = Endpoint::parse(OsStr::from_bytes(input)) {
        let _ = (endpoint.to_string(), endpoint.companion(1), endpoint.companion(4));
    }
    if let Ok(shown) = Uri::parse(input).map(|uri| uri.to_string()) {
        let again = Uri::parse(shown.as_bytes()).unwrap();
        assert!(again.pin().is_none() && again.to_string() == shown);
    }
    let text = String::from_utf8_lossy(input);
    let _ = quantity::parse_duration(&text).map(units::duration);
    let _ = (settings::parse_degree(&text), settings::parse_listen_address(&text));
    assert!(settings::parse_redundancy(&text).ok().is_none_or(|loss| (0.0..=0.5).contains(&loss)));
}

/// Reads the input as `run --check` does, unless it could name a module, a list's URL or a file
/// outside the directory. It is read as a trust file too.
pub fn config(input: &[u8]) {
    let text = sigcast_io::text::decode(input)
        .unwrap_or_default()
        .replace("http", "/")
        .replace("p://", "");
    if !text.contains(['/', '\\'])
        && !text.to_lowercase().contains("pkcs11")
        && let Ok(source) = sigcast_relay::config::Source::read(&file("config", input))
    {
        let _ = source.flows(&mut Default::default()).map(|config| config.plan.check().is_ok());
        let _ = source.logs().map(|job| job.check(&mut Default::default()));
        let path = DIRECTORY.join("config");
        let _ = sigcast_relay::trust::Sources { list: Some(&path), ..Default::default() }.read();
    }
}

/// State that is refused stays as it was.
pub fn state(input: &[u8]) {
    let job = Job::Verify(Verifying { state: Some(file("state", input)), ..verifying() });
    let route =
        Route { stream: None, from: vec![Endpoint::lines(file("in", b""))], to: Vec::new() };
    if Relay::open(&Plan::new(job, vec![route])).is_err() {
        assert_eq!(fs::read(DIRECTORY.join("state")).unwrap(), input);
    }
}
