//! Finds the key in a file as people really save it: any line ends, byte-order mark or UTF-16,
//! indented, with other text around it, or on one line with `\n` for each line end.

use std::io::Read;

use base64ct::{Base64, Encoding};
use encoding_rs_io::DecodeReaderBytesBuilder;
use zeroize::Zeroizing;

use super::der;
use super::form::{self, Form};
use crate::Error;
use crate::key::{Found, KeyError, KeyKind};

const BEGIN: &str = "-----BEGIN ";
const MAX_LABEL: usize = 40;

/// The binary form of one key.
pub(super) struct Section {
    pub(super) form: Form,
    pub(super) bytes: Zeroizing<Vec<u8>>,
}

/// All keys of the kind `wanted` in `file`. A file with none is an error.
pub(super) fn unwrap(file: &[u8], wanted: KeyKind) -> Result<Vec<Section>, Error> {
    let mismatch = |found| Err(KeyError::WrongKind { found, wanted }.into());
    match der::form_of(file) {
        Some(form) if form.kind() == wanted => {
            return Ok(vec![Section { form, bytes: Zeroizing::new(file.to_vec()) }]);
        }
        Some(form) => return mismatch(form.found()),
        None => der::foreign(file).map_or(Ok(()), |found| mismatch(found).map(drop))?,
    }

    let text = ascii(file)?;
    let (mut sections, mut others) = (Vec::new(), Vec::new());
    for (label, digits) in pem_sections(&text).chain(openssh_lines(&text)).chain(bare(&text)) {
        // Tools put keys under labels of their own, and under each other's.
        let (promised, bytes) = (label.promise(), decode(digits));
        let found = bytes.as_ref().ok().and_then(|bytes| der::form_of(bytes));
        match (promised, found) {
            (Some(Err(other)), _) => others.push((1, other)),
            (_, Some(form)) | (Some(Ok(form)), None) if form.kind() == wanted => {
                sections.push(Section { form, bytes: bytes? })
            }
            (_, Some(form)) | (Some(Ok(form)), None) => others.push((0, form.found())),
            (None, None) => others.extend(label.name().map(|name| (2, name))),
        }
    }
    // `openssl ecparam -genkey` puts the curve before the key.
    match others.into_iter().min_by_key(|(rank, _)| *rank) {
        _ if !sections.is_empty() => Ok(sections),
        Some((_, other)) => mismatch(other),
        None if text.trim().is_empty() => mismatch(Found::Other("an empty file")),
        None => mismatch(form::foreign(&text).unwrap_or(Found::Other("no key"))),
    }
}

/// The content of the section under one of the project's own labels, if there is one.
pub(crate) fn pem_section(file: &[u8], label: &str) -> Result<Option<Zeroizing<Vec<u8>>>, Error> {
    let (text, begin) = (ascii(file)?, format!("{BEGIN}{label}-----"));
    let mut sections = text.split(&begin).skip(1);
    match (sections.next(), sections.next()) {
        (first, None) => first.map(|section| decode(before_end(section))).transpose(),
        _ => Err(KeyError::Several.into()),
    }
}

/// Refuses a file with a secret key beside the `own` sections. Rewriting the file would erase that key.
pub(crate) fn ensure_no_other_secret(file: &[u8], own: &[&str]) -> Result<(), Error> {
    let is_other = |(label, _): Armoured<'_>| matches!(label, Label::Pem(it) if it.ends_with(" KEY") && !it.contains("PUBLIC") && !own.contains(&it));
    if pem_sections(&ascii(file)?).any(is_other) { Err(KeyError::Several.into()) } else { Ok(()) }
}

/// Keeps only the ASCII of `file`: keys are ASCII, and the rest came from a page or an editor. The
/// capacity is final, so that no unwiped copy is left behind.
fn ascii(file: &[u8]) -> Result<Zeroizing<String>, Error> {
    let mut text = Zeroizing::new(Vec::with_capacity(file.len() * 3 / 2 + 64));
    let decoder =
        DecodeReaderBytesBuilder::new().build_with_buffer(file, Zeroizing::new(vec![0; 4096]));
    // Reading from memory cannot fail.
    let _ = decoder.and_then(|mut decoder| decoder.read_to_end(&mut text));
    text.retain(u8::is_ascii);
    // A section in another encoding than the file's start, as after an append, must not go unseen.
    let mut raw = Zeroizing::new(file.to_vec());
    raw.retain(|&byte| byte != 0);
    let count =
        |text: &[u8]| text.windows(BEGIN.len()).filter(|it| *it == BEGIN.as_bytes()).count();
    if count(&raw) > count(&text) {
        return Err(KeyError::Encoding.into());
    }
    Ok(String::from_utf8(std::mem::take(&mut text)).unwrap_or_default().into())
}

/// A section's label and its base64 digits. The digits are `None` if the END line is missing.
type Armoured<'a> = (Label<'a>, Option<&'a str>);

#[derive(Clone, Copy)]
enum Label<'a> {
    Pem(&'a str),
    OpenSsh,
    None,
}

impl Label<'_> {
    fn promise(self) -> Option<Result<Form, Found>> {
        match self {
            Self::Pem(label) => Form::labelled(label),
            Self::OpenSsh => Some(Ok(Form::OpenSshPublic)),
            Self::None => None,
        }
    }

    fn name(self) -> Option<Found> {
        let Self::Pem(label) = self else { return None };
        // A line without its last dashes runs on into the secret.
        let is_label = label.len() <= MAX_LABEL
            && label.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b' '));
        if !is_label {
            return Some(Found::Other("a PEM section with a damaged BEGIN line"));
        }
        let text =
            format!("a PEM section labelled {label}, which `openssl pkey` converts if it is a key");
        Some(Found::Convertible(text.into()))
    }
}

fn pem_sections(text: &str) -> impl Iterator<Item = Armoured<'_>> {
    let sections = text.split(BEGIN).skip(1).filter_map(|rest| rest.split_once("-----"));
    sections.map(|(label, rest)| (Label::Pem(label), before_end(rest)))
}

fn before_end(section: &str) -> Option<&str> {
    section.split_once("-----END ").map(|(digits, _)| digits)
}

/// Finds base64 with no BEGIN line, as cloud consoles show keys. Encoded DER starts with M.
fn bare(text: &str) -> Option<Armoured<'_>> {
    text.trim_start().starts_with('M').then_some((Label::None, Some(text)))
}

/// Finds a key type followed by base64, anywhere in a line that is not commented out.
fn openssh_lines(text: &str) -> impl Iterator<Item = Armoured<'_>> {
    text.split(['\n', '\r']).filter(|line| !line.trim_start().starts_with('#')).filter_map(|line| {
        let is_type =
            |word: &str| ["ssh-", "ecdsa-", "sk-"].iter().any(|start| word.starts_with(start));
        let mut pairs = line.split_ascii_whitespace().zip(line.split_ascii_whitespace().skip(1));
        let (_, digits) =
            pairs.find(|(word, digits)| is_type(word) && digits.starts_with("AAAA"))?;
        Some((Label::OpenSsh, Some(digits)))
    })
}

/// Decodes in constant time, since the text may be a secret.
fn decode(body: Option<&str>) -> Result<Zeroizing<Vec<u8>>, Error> {
    let body = body.ok_or_else(|| KeyError::invalid("key", "is cut short: it has no END line"))?;
    if body.contains("Proc-Type:") {
        return Err(KeyError::convert("the key is encrypted in PEM's old way", der::REENCRYPT));
    }
    let mut digits = Zeroizing::new(Vec::with_capacity(body.len()));
    // JSON and environment variables write a line end as `\n`, and some a slash as `\/`.
    let mut is_escaped = false;
    digits.extend(body.bytes().filter(|&byte| {
        let is_line_end =
            std::mem::replace(&mut is_escaped, byte == b'\\') && matches!(byte, b'n' | b'r');
        !(is_escaped || is_line_end || byte.is_ascii_whitespace())
    }));
    // `decode_in_place` would let the last digit's spare bits pass, and so a changed file.
    let mut bytes = Zeroizing::new(vec![0; digits.len()]);
    let decoded = Base64::decode(&*digits, &mut bytes);
    let len = decoded.map_err(|_| der::damaged("it is not valid base64"))?.len();
    bytes.truncate(len);
    Ok(bytes)
}
