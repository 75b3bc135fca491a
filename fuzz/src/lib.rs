//! What each fuzz target does with its input. Beside "no panic", each holds a property.

mod library;
mod program;

pub use library::{
    commands, evidence, groups, keys, lists, logs, messages, packets, receipts, roughtime, shards,
};
pub use program::{capture, config, lines, spelling, state};

/// The key of the published vectors, which seed the corpus.
static KEY: std::sync::LazyLock<sigcast::key::SecretKey> = std::sync::LazyLock::new(|| {
    let pkcs8 =
        hex::decode(format!("302e020100300506032b657004220420{}", "5a".repeat(32))).unwrap();
    sigcast::key::SecretKey::parse(&pkcs8).unwrap()
});
