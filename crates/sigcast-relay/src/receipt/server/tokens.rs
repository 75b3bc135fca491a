//! The bearer tokens that authorise a client, and the checks that keep a guessable one out.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};
use sigcast_io::{files, text};
use zeroize::Zeroizing;

use crate::keys;

/// 16 random characters are beyond guessing over a network.
const SHORTEST_TOKEN: usize = 16;
/// Of 16 random hexadecimal digits, fewer than this are surprises once in about ten million times.
const LEAST_SURPRISES: usize = 6;

/// Kept as hashes, so that comparing one shows nothing of it.
pub struct Tokens(Vec<[u8; 32]>);

impl Tokens {
    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self(Self::read_plain(path)?.iter().map(|token| Sha256::digest(token).into()).collect()))
    }

    /// One token on each line, and at least one. Blank lines are skipped, and a `#` at the start or after a space begins a comment.
    pub fn read_plain(path: &Path) -> Result<Vec<Zeroizing<String>>> {
        let (file, name) = (files::read_small(path)?, path.display());
        let text = Zeroizing::new(text::decode(&file).with_context(|| name.to_string())?);
        let lines =
            (1..).zip(text.lines().map(without_comment)).filter(|(_, line)| !line.is_empty());
        let tokens = lines.map(|(number, line): (usize, &str)| {
            let fault = match line.bytes().all(|byte| byte.is_ascii_graphic()) {
                true if has_name_or_quotes(line) => "write the token alone, without a name or quotes".into(),
                true if is_guessable(line) && line.len() >= SHORTEST_TOKEN => "anyone could guess this token".into(),
                true if line.len() >= SHORTEST_TOKEN => return Ok(Zeroizing::new(line.to_owned())),
                _ => format!("a token is {SHORTEST_TOKEN} or more ASCII characters without spaces"),
            };
            bail!("{name}, line {number}: {fault}; `openssl rand -hex 32` makes one, and a comment starts with #")
        });
        let tokens = tokens.collect::<Result<Vec<_>>>()?;
        ensure!(!tokens.is_empty(), "{name} holds no token; `openssl rand -hex 32` makes one");
        keys::warn_if_public(path);
        Ok(tokens)
    }

    /// `authorization` is the header's value.
    pub(super) fn admit(&self, authorization: &[u8]) -> bool {
        let Some((scheme, token)) = authorization.split_at_checked(7) else { return false };
        scheme.eq_ignore_ascii_case(b"bearer ")
            && self.0.contains(&Sha256::digest(token.trim_ascii()).into())
    }

    pub fn overlap(&self, other: &Self) -> bool {
        self.0.iter().any(|token| other.0.contains(token))
    }
}

/// Whether the line is written as in a file of variables, or in JSON.
fn has_name_or_quotes(line: &str) -> bool {
    let is_quoted = |quote| line.starts_with(quote) && line.ends_with(quote);
    let name = line.split_once('=').map_or("", |(name, _)| name).as_bytes();
    is_quoted('"')
        || is_quoted('\'')
        || line.starts_with("{\"")
        || name.last_chunk::<5>().is_some_and(|end| end.eq_ignore_ascii_case(b"token"))
}

fn without_comment(line: &str) -> &str {
    let starts_word = |&at: &usize| line[..at].chars().next_back().is_none_or(char::is_whitespace);
    line[..line.match_indices('#').map(|(at, _)| at).find(starts_word).unwrap_or(line.len())].trim()
}

/// Whether a token has few letters and digits that do not follow from those before: by repeating or
/// counting on from the last two, by repeating a pair, or by being part of a placeholder. Or whether it is
/// a heading between two rules.
fn is_guessable(token: &str) -> bool {
    const PLACEHOLDERS: [&str; 7] = [
        "password",
        "changeme",
        "yourtokenhere",
        "tokengoeshere",
        "qwertyuiop",
        "asdfghjkl",
        "zxcvbnm",
    ];
    let mut text = Zeroizing::new(Vec::with_capacity(token.len()));
    text.extend(token.bytes().filter(u8::is_ascii_alphanumeric));
    text.make_ascii_lowercase();
    for word in PLACEHOLDERS {
        while let Some(at) = memchr::memmem::find(&text, word.as_bytes()) {
            text.drain(at..at + word.len());
        }
    }
    let is_surprise = |&at: &usize| {
        // One small step alone is common in random digits.
        let mut steps = text[at.saturating_sub(2)..=at].windows(2);
        at == 0
            || steps.any(|pair| pair[0].abs_diff(pair[1]) > 1)
                && memchr::memmem::find(&text[..at], &text[at - 1..=at]).is_none()
    };
    let is_rule = |rule| token.starts_with(rule) && token.ends_with(rule);
    ["---", "===", "***", "___"].into_iter().any(is_rule)
        || (0..text.len()).filter(is_surprise).take(LEAST_SURPRISES).count() < LEAST_SURPRISES
}

#[test]
fn rules_and_placeholders_are_guessable_and_random_tokens_are_not() {
    for token in [
        "----------------",
        "=====tokens=====",
        "xxxxxxxxxxxxxxxxxxxx",
        "0123456789abcdef0123456789abcdef",
        "12345678901234567890",
        "1122334455667788",
        "aaaabbbbccccdddd",
        "YOUR_TOKEN_HERE_1",
        "passwordpassword",
    ] {
        assert!(is_guessable(token), "{token}");
    }
    let mut rng = fastrand::Rng::with_seed(1);
    assert!((0..10_000).all(|_| !is_guessable(&format!("{:016x}", rng.u64(..)))));
}

#[test]
fn a_name_or_quotes_are_no_part_of_a_token() {
    for line in ["API_TOKEN=9f3a", "token=9f3a", "\"9f3a\"", "'9f3a'", "{\"token\":\"9f3a\"}"] {
        assert!(has_name_or_quotes(line), "{line}");
    }
    assert!(!has_name_or_quotes("OWYzYQ==") && !has_name_or_quotes("\"9f=3a"));
}
