//! Finds the key in a file as people really save it: any line ends, byte-order mark or UTF-16,
//! indented, or with other text around it.

use base64ct::{Base64, Encoding};
use zeroize::Zeroizing;

use super::der;
use super::form::{Form, Kind};
use crate::Error;

/// The binary form of one key.
pub(super) struct Section {
    pub(super) form: Form,
    pub(super) bytes: Zeroizing<Vec<u8>>,
}

/// All keys of the kind `wanted` in `file`, which is at least one.
pub(super) fn unwrap(file: &[u8], wanted: Kind) -> Result<Vec<Section>, Error> {
    let mismatch = |found: &str| {
        let needed = match wanted {
            Kind::Secret if found.contains("`sigcast") => "a secret key from `sigcast keygen`",
            Kind::Public if found.contains("`sigcast") => "a public key from `sigcast keygen`",
            Kind::Secret => "a secret key",
            Kind::Public => "a public key",
        };
        Err(Error::Key(format!("found {found}, but {needed} is needed")))
    };
    match der::form_of(file) {
        Some(form) if form.kind() == wanted => {
            return Ok(vec![Section { form, bytes: Zeroizing::new(file.to_vec()) }]);
        }
        Some(form) => return mismatch(form.description()),
        None => {}
    }

    let text = ascii(file);
    let found = || pem_sections(&text).chain(openssh_lines(&text));
    let sections = found().filter_map(|(form, digits)| {
        let form = form.ok().filter(|form| form.kind() == wanted)?;
        Some(decode(digits).map(|bytes| Section { form, bytes }))
    });
    let sections = sections.collect::<Result<Vec<_>, _>>()?;
    // `openssl ecparam -genkey` puts the curve before the key.
    match found().min_by_key(|(form, _)| form.is_err()) {
        _ if !sections.is_empty() => Ok(sections),
        Some((form, _)) => mismatch(form.map_or_else(|other| other, Form::description)),
        None if text.contains("BEGIN SSH2") || text.contains("PuTTY-User-Key") => {
            mismatch("an SSH key in PuTTY's form, which `puttygen -O` or `ssh-keygen -i` converts")
        }
        None if text.trim().is_empty() => mismatch("an empty file"),
        None => mismatch("no key"),
    }
}

/// The content of the section under one of the project's own labels, if there is one.
pub(crate) fn pem_section(file: &[u8], label: &str) -> Result<Option<Zeroizing<Vec<u8>>>, Error> {
    let text = ascii(file);
    let section = text.split_once(&format!("-----BEGIN {label}-----"));
    section
        .map(|(_, rest)| decode(rest.split_once("-----END ").map(|(digits, _)| digits)))
        .transpose()
}

/// Keys are ASCII, so dropping zero bytes and all beyond ASCII undoes UTF-16 and byte-order marks
/// alike. The capacity is final, so that no unwiped copy is left behind.
fn ascii(file: &[u8]) -> Zeroizing<String> {
    let mut text = Zeroizing::new(String::with_capacity(file.len()));
    text.extend(file.iter().filter(|byte| (1..0x80).contains(*byte)).map(|&byte| char::from(byte)));
    text
}

/// Each with its base64 digits, or `None` if it has no END line.
type Found<'a> = (Result<Form, &'static str>, Option<&'a str>);

fn pem_sections(text: &str) -> impl Iterator<Item = Found<'_>> {
    let sections = text.split("-----BEGIN ").skip(1).filter_map(|rest| rest.split_once("-----"));
    sections.map(|(label, rest)| {
        (Form::labelled(label), rest.split_once("-----END ").map(|(digits, _)| digits))
    })
}

/// A key type and then its base64, anywhere in a line that is not commented out.
fn openssh_lines(text: &str) -> impl Iterator<Item = Found<'_>> {
    text.split(['\n', '\r']).filter(|line| !line.trim_start().starts_with('#')).filter_map(|line| {
        let is_type =
            |word: &str| ["ssh-", "ecdsa-", "sk-"].iter().any(|start| word.starts_with(start));
        let mut pairs = line.split_ascii_whitespace().zip(line.split_ascii_whitespace().skip(1));
        let (_, digits) =
            pairs.find(|(word, digits)| is_type(word) && digits.starts_with("AAAA"))?;
        Some((Ok(Form::OpenSshPublic), Some(digits)))
    })
}

/// Decodes in constant time, since the text may be a secret.
fn decode(body: Option<&str>) -> Result<Zeroizing<Vec<u8>>, Error> {
    let body = body.ok_or_else(|| Error::Key("the key is cut short: it has no END line".into()))?;
    if body.contains("Proc-Type:") {
        let advice = "`openssl pkcs8 -topk8 -v2 aes256` converts it";
        return Err(Error::Key(format!("the key is encrypted in PEM's old way; {advice}")));
    }
    let mut digits = Zeroizing::new(Vec::with_capacity(body.len()));
    digits.extend(body.bytes().filter(|byte| !byte.is_ascii_whitespace()));
    let len = Base64::decode_in_place(&mut digits)
        .map_err(|_| der::damaged("it is not valid base64"))?
        .len();
    digits.truncate(len);
    Ok(digits)
}
