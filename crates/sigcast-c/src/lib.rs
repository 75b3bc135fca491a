//! The C interface. `include/sigcast.h` is generated from it, comments included.
//!
//! Pointers are taken as `Option<&T>` and `Option<Box<T>>` wherever C's layout allows, so that null
//! is checked by the types. Those with a length are read in `memory`.
#![allow(unsafe_code, reason = "every export needs it, and C's arrays do")]
#![allow(non_camel_case_types, reason = "they are C's names")]
#![allow(clippy::missing_safety_doc, reason = "the header's first comment holds for all")]

mod command;
mod flow;
mod key;
mod memory;
mod message;
mod outcome;
mod receipt;
mod settings;
mod status;
mod trust;

#[test]
fn the_header_is_the_one_generated() {
    let directory = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(directory.join("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config);
    let mut header = Vec::new();
    builder.with_src(directory.join("src/lib.rs")).generate().unwrap().write(&mut header);
    let path = directory.join("include/sigcast.h");
    if std::env::var_os("SIGCAST_WRITE_HEADER").is_some() {
        std::fs::write(&path, &header).unwrap();
    }
    assert!(std::fs::read(path).unwrap() == header, "run this with SIGCAST_WRITE_HEADER=1");
}
