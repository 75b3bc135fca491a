//! The test vectors under `docs/vectors`. `SIGCAST_WRITE_VECTORS=1 cargo test vectors` writes them anew.

pub(crate) fn assert_is(name: &str, made: &serde_json::Value) {
    let (path, made) = (
        format!("{}/../../docs/vectors/{name}", env!("CARGO_MANIFEST_DIR")),
        format!("{made:#}\n"),
    );
    if std::env::var_os("SIGCAST_WRITE_VECTORS").is_some() {
        std::fs::write(&path, &made).unwrap();
    }
    assert!(std::fs::read_to_string(&path).unwrap() == made, "{name} is not what the code makes");
}
