//! Gives the shared library the name under which it is installed.

fn main() {
    match std::env::var("CARGO_CFG_TARGET_VENDOR").as_deref() {
        Ok("apple") => {
            println!("cargo::rustc-link-arg-cdylib=-Wl,-install_name,@rpath/libsigcast.0.dylib")
        }
        _ if std::env::var_os("CARGO_CFG_UNIX").is_some() => {
            println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libsigcast.so.0")
        }
        _ => {}
    }
}
