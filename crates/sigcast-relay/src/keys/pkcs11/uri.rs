//! PKCS#11 URIs (RFC 7512). One may hold a PIN, so no message ever repeats a value from it whole.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_encode};
use zeroize::Zeroizing;

const SCHEME: &str = "pkcs11:";
const PIN: &str = "pin-value";
const PATH_ATTRIBUTES: [&str; 13] = [
    "token",
    "manufacturer",
    "model",
    "serial",
    "slot-id",
    "slot-description",
    "slot-manufacturer",
    "library-description",
    "library-manufacturer",
    "library-version",
    "object",
    "id",
    "type",
];
const QUERY_ATTRIBUTES: [&str; 4] = ["module-path", "module-name", "pin-source", PIN];
const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');
const IN_QUERY: &AsciiSet = &IN_PATH.remove(b'/');

#[derive(Clone)]
pub struct Uri(Vec<(&'static str, Zeroizing<Vec<u8>>)>);

impl Uri {
    /// Whether `text`, from a flag or a file, is meant as a URI. What holds a PIN is, however it starts.
    pub(crate) fn is_meant_by(text: &[u8]) -> bool {
        let start = text.trim_ascii_start().get(..SCHEME.len());
        start.is_some_and(|start| start.eq_ignore_ascii_case(SCHEME.as_bytes())) || holds_pin(text)
    }

    /// Tools differ on which attributes go before the `?`, so any may stand anywhere.
    pub fn parse(text: &[u8]) -> Result<Self> {
        let parts = text.trim_ascii().split_at_checked(SCHEME.len());
        let text = match parts.filter(|(start, _)| start.eq_ignore_ascii_case(SCHEME.as_bytes())) {
            Some((_, text)) if !text.starts_with(b"/") => text,
            _ => bail!(
                "a PKCS#11 URI starts with {SCHEME} and then an attribute, as in {SCHEME}token=NAME"
            ),
        };
        let mut uri = Self(Vec::new());
        ensure!(!text.iter().any(u8::is_ascii_control), "a PKCS#11 URI is one line");
        let mut halves = text.splitn(2, |&byte| byte == b'?');
        let path = halves.next().into_iter().flat_map(|path| path.split(|&byte| byte == b';'));
        let query = halves.flat_map(|query| query.split(|byte| b"&;".contains(byte)));
        for (number, attribute) in (1..).zip(path.chain(query).filter(|part| !part.is_empty())) {
            let (name, value) = attribute.split_at(memchr::memchr(b'=', attribute).unwrap_or(0));
            let mut known = PATH_ATTRIBUTES.into_iter().chain(QUERY_ATTRIBUTES);
            let Some(name) =
                known.find(|known| known.as_bytes().eq_ignore_ascii_case(name.trim_ascii()))
            else {
                bail!(
                    "attribute {number} of the PKCS#11 URI is none of RFC 7512's, such as token=, object=, \
                     id= or module-path=; a ; or & in a value is written %3B or %26"
                );
            };
            ensure!(uri.get(name).is_none(), "the PKCS#11 URI gives {name} twice");
            let is_escape = |at: usize| {
                value.get(at + 1..at + 3).is_some_and(|hex| hex.iter().all(u8::is_ascii_hexdigit))
            };
            ensure!(
                memchr::memchr_iter(b'%', value).all(is_escape),
                "{name} in the PKCS#11 URI has a % without two hexadecimal digits; % itself is %25"
            );
            let mut decoded = Zeroizing::new(Vec::with_capacity(value.len()));
            decoded.extend(percent_decode(&value[1..]));
            ensure!(
                name == PIN || !holds_pin(&decoded),
                "{name} in the PKCS#11 URI runs into the PIN; attributes are joined by ; before the one ?, and by & after it"
            );
            uri.0.push((name, decoded));
        }
        Ok(uri)
    }

    pub(super) fn get(&self, name: &str) -> Option<&[u8]> {
        self.0.iter().find(|(given, _)| *given == name).map(|(_, value)| &value[..])
    }

    pub(super) fn module_path(&self) -> Option<&Path> {
        self.get("module-path").map(|path| OsStr::from_bytes(path).as_ref())
    }

    /// Makes its paths hold from any directory.
    pub fn anchor(&mut self) -> Result<()> {
        let paths = [("module-path", self.module_path()), ("pin-source", self.pin_file())];
        for (name, path) in paths.map(|(name, path)| (name, path.map(std::path::absolute))) {
            let attribute = self.0.iter_mut().find(|(given, _)| *given == name);
            if let (Some((_, value)), Some(path)) = (attribute, path) {
                **value = path?.as_os_str().as_bytes().into();
            }
        }
        Ok(())
    }

    pub fn pin(&self) -> Option<&[u8]> {
        self.get(PIN)
    }

    pub fn pin_file(&self) -> Option<&Path> {
        let source = self.get("pin-source")?;
        let path = source.strip_prefix(b"file://").or(source.strip_prefix(b"file:"));
        Some(OsStr::from_bytes(path.unwrap_or(source)).as_ref())
    }
}

fn holds_pin(text: &[u8]) -> bool {
    text.windows(PIN.len()).any(|part| part.eq_ignore_ascii_case(PIN.as_bytes()))
}

/// Without the PIN.
impl fmt::Display for Uri {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |names: &[&str], escaped: &'static AsciiSet, separator: &str| {
            let attribute =
                |name: &&str| Some(format!("{name}={}", percent_encode(self.get(name)?, escaped)));
            let shown = names.iter().filter(|name| **name != PIN);
            Vec::from_iter(shown.filter_map(attribute)).join(separator)
        };
        let (path, query) =
            (part(&PATH_ATTRIBUTES, IN_PATH, ";"), part(&QUERY_ATTRIBUTES, IN_QUERY, "&"));
        write!(f, "{SCHEME}{path}{}{query}", if query.is_empty() { "" } else { "?" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_one_uri_and_hides_the_pin() {
        for text in [
            "pkcs11:token=My%20Token;id=%01%fe?module-path=/a/b.so&pin-value=12%2634",
            " PKCS11:id=%01%FE;token=My Token;pin-value=12&34;module-path=/a/b.so;\r\n",
            "pkcs11:token=My%20Token?pin-value=12%2634;id=%01%FE&module-path=%2Fa/b.so",
        ] {
            let uri = Uri::parse(text.as_bytes()).unwrap();
            assert_eq!(uri.to_string(), "pkcs11:token=My%20Token;id=%01%FE?module-path=/a/b.so");
            assert_eq!(uri.pin(), Some(&b"12&34"[..]));
        }
    }

    #[test]
    fn a_mistake_is_named_without_the_pin() {
        for (text, cause) in [
            ("pkcs11:token=a?pin-value=12&secret", "attribute 3"),
            ("pkcs11:token=a?pin=secret", "attribute 2"),
            ("pkcs11:pin-value=secret%", "two hexadecimal digits"),
            ("pkcs11:pin-value=secret?pin-value=secret", "twice"),
            ("pkcs11:token=a\nsecret", "one line"),
            ("pkcs11:object=a&pin-value=secret", "runs into the PIN"),
            ("pkcs11:?module-path=a?PIN-VALUE=secret", "runs into the PIN"),
            ("pkcs:token=a?pin-value=secret", "starts with pkcs11:"),
        ] {
            let said = Uri::parse(text.as_bytes()).err().unwrap().to_string();
            assert!(said.contains(cause) && !said.contains("secret"), "{said}");
        }
    }
}
