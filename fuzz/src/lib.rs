//! What each fuzz target does with its input. Beside "no panic", each holds a property.
#![allow(dead_code, unused_imports, reason = "only part of the program's code is used here")]

#[path = "../../crates/sigcast-cli/src/clock.rs"]
mod clock;
#[path = "../../crates/sigcast-cli/src/command_keys.rs"]
mod command_keys;
#[path = "../../crates/sigcast-cli/src/config.rs"]
mod config;
#[path = "../../crates/sigcast-cli/src/console/mod.rs"]
mod console;
#[path = "../../crates/sigcast-cli/src/endpoint/mod.rs"]
mod endpoint;
#[path = "../../crates/sigcast-cli/src/evolver/mod.rs"]
mod evolver;
#[path = "../../crates/sigcast-cli/src/files/mod.rs"]
mod files;
#[path = "../../crates/sigcast-cli/src/group/mod.rs"]
mod group;
#[path = "../../crates/sigcast-cli/src/keys.rs"]
mod keys;
#[path = "../../crates/sigcast-cli/src/os/mod.rs"]
mod os;
#[path = "../../crates/sigcast-cli/src/pkcs11/mod.rs"]
mod pkcs11;
#[path = "../../crates/sigcast-cli/src/relay/mod.rs"]
mod relay;
#[path = "../../crates/sigcast-cli/src/revocation.rs"]
mod revocation;
#[path = "../../crates/sigcast-cli/src/settings.rs"]
mod settings;
#[path = "../../crates/sigcast-cli/src/stopping.rs"]
mod stopping;
#[path = "../../crates/sigcast-cli/src/text.rs"]
mod text;
#[path = "../../crates/sigcast-cli/src/units.rs"]
mod units;
#[path = "../../crates/sigcast-cli/src/version.rs"]
mod version;

mod library;
mod program;

pub use library::{commands, evidence, groups, keys, packets, receipts, roughtime, shards};
pub use program::{capture, config, lines, spelling, state};

/// The key of the published vectors, which seed the corpus.
static KEY: std::sync::LazyLock<sigcast::key::SecretKey> = std::sync::LazyLock::new(|| {
    let pkcs8 =
        hex::decode(format!("302e020100300506032b657004220420{}", "5a".repeat(32))).unwrap();
    sigcast::key::SecretKey::parse(&pkcs8).unwrap()
});
