//! The topics that an endpoint names, and the one that a message goes to.

use std::fmt;

use anyhow::{Result, ensure};

use super::Kind;
use super::message::Message;

/// A topic, or a pattern. As an output, a pattern's last wildcard stands for all of a message's topic from
/// the input's first wildcard on, and the empty topic for the message's own.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Topic {
    text: String,
    /// The length of the text before its first wildcard, if it has one.
    stem: Option<usize>,
    has_tokens: bool,
}

impl Topic {
    pub(super) fn parse(text: String, kind: Kind) -> Result<Self> {
        let has_tokens = kind == Kind::Nats;
        if has_tokens {
            let is_token = |token: &str| {
                let is_plain = |c: char| !(c.is_whitespace() || c.is_control() || "*>".contains(c));
                token == "*" || !token.is_empty() && token.chars().all(is_plain)
            };
            let start = text.strip_suffix(".>").unwrap_or(&text);
            ensure!(
                text.is_empty() || text == ">" || start.split('.').all(is_token),
                "a subject is words between dots, of which any may be * and the last may be >"
            );
        } else {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
            ensure!(
                text.len() < 250 && text.strip_suffix('*').unwrap_or(&text).chars().all(is_plain),
                "a Kafka topic has up to 249 letters, digits, dots, hyphens and underscores, and may end in *"
            );
        }
        Ok(Self { stem: text.find(['*', '>']), text, has_tokens })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    pub(super) fn as_str(&self) -> &str {
        &self.text
    }

    /// The text before the first wildcard, if there is one.
    pub(super) fn prefix(&self) -> Option<&str> {
        self.stem.map(|stem| &self.text[..stem])
    }

    /// How much of the start of each topic that is read here a pattern as the output leaves out.
    pub(super) fn stem(&self) -> usize {
        self.stem.unwrap_or(0)
    }

    pub(super) fn ensure_writable(&self, input_has_topics: bool) -> Result<(), &'static str> {
        match self.stem {
            Some(stem) if stem + 1 < self.text.len() => {
                Err("is an output, so only its end can be a wildcard")
            }
            None if !self.is_empty() => Ok(()),
            _ => input_has_topics
                .then_some(())
                .ok_or("must name one topic, since the input has none"),
        }
    }

    /// Gives a message its topic in this output.
    #[inline]
    pub(super) fn address<'a>(&'a self, message: &mut Message<'a>) {
        match self.prefix() {
            _ if self.is_empty() => {}
            None => message.topic = self.text.as_str().into(),
            Some(prefix) => {
                let rest = message.topic.get(message.stem..).unwrap_or_default();
                message.topic = [prefix, rest].concat().into();
            }
        }
    }

    /// Whether what is read from `input` and written here could match `input` again.
    pub(super) fn feeds(&self, input: &Self) -> bool {
        let written = match self.prefix() {
            _ if self.is_empty() => return true,
            None => self.text.clone(),
            Some(prefix) => [prefix, &input.text[input.stem()..]].concat(),
        };
        input.meets(&written)
    }

    /// Whether two outputs could write to one topic. One without a topic keeps those of its input.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        let [own, other] = [self, other].map(|topic| match topic.prefix() {
            Some(prefix) if topic.has_tokens => Self { text: format!("{prefix}>"), ..*topic },
            _ => topic.clone(),
        });
        own.meets(&other.text)
    }

    /// Whether some topic matches both this and `written`.
    fn meets(&self, written: &str) -> bool {
        if !self.has_tokens {
            let covers = |one: &str, other: &str| {
                one.strip_suffix('*').map_or(one == other, |start| other.starts_with(start))
            };
            return covers(written, &self.text) || covers(&self.text, written);
        }
        let (mut written, mut read) = (written.split('.'), self.text.split('.'));
        loop {
            match (written.next(), read.next()) {
                (None, None) | (Some(">"), Some(_)) | (Some(_), Some(">")) => return true,
                (Some(one), Some(other)) if one == other || one == "*" || other == "*" => {}
                _ => return false,
            }
        }
    }
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[test]
fn an_output_takes_the_rest_of_the_topic_and_must_not_feed_its_input() {
    let topic = |text: &str| Topic::parse(text.into(), Kind::Nats).unwrap();
    for (from, to, read, written, feeds) in [
        ("raw.>", "signed.>", "raw.eu.x", "signed.eu.x", false),
        ("a.*.b", "c.*", "a.1.b", "c.1.b", false),
        ("orders", "ok.>", "orders", "ok.orders", false),
        ("orders.*", "orders.ok.>", "orders.eu", "orders.ok.eu", false),
        ("orders.>", "orders.ok.>", "orders.eu", "orders.ok.eu", true),
        ("orders.*", "orders.all", "orders.eu", "orders.all", true),
        ("*.eu", "ok.>", "orders.eu", "ok.orders.eu", false),
        ("orders.*", "", "orders.eu", "orders.eu", true),
    ] {
        let (from, to) = (topic(from), topic(to));
        let mut message = Message { topic: read.into(), stem: from.stem(), ..Message::default() };
        to.address(&mut message);
        assert_eq!((&*message.topic, to.feeds(&from)), (written, feeds), "{from} to {to}");
    }
    for wrong in ["a..b", "a b", "a.>.b", "a*", ".a", "a.", "a\r\nPUB"] {
        assert!(Topic::parse(wrong.into(), Kind::Nats).is_err(), "{wrong}");
    }
}
