//! The URLs of brokers. No message and no `Debug` shows a password or a token.

use std::collections::HashSet;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use percent_encoding::percent_decode_str;
use zeroize::Zeroizing;

use super::topic::Topic;
use crate::{files, quantity, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Nats,
    #[cfg(feature = "kafka")]
    Kafka,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct BrokerUrl {
    pub(super) kind: Kind,
    /// Each is a host and a port.
    pub(super) servers: Vec<(String, u16)>,
    pub(super) topic: Topic,
    /// Readers of one group share the messages, and the broker keeps their place.
    pub(super) group: Option<String>,
    /// An input ends after this long without a message.
    pub(super) idle: Option<Duration>,
    pub(super) jetstream: Option<bool>,
    tls: Option<bool>,
    pub(super) ca: Option<PathBuf>,
    pub(super) cert: Option<PathBuf>,
    pub(super) key: Option<PathBuf>,
    /// In NATS, a user without a password is a token.
    pub(super) user: Option<Secret>,
    password: Option<Secret>,
    password_file: Option<PathBuf>,
    /// NATS's file of a user's JWT and seed, or of a seed alone.
    pub(super) creds: Option<PathBuf>,
    pub(super) sasl: Option<String>,
    /// A file of librdkafka's own settings.
    pub(super) config: Option<PathBuf>,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Secret(pub(super) Zeroizing<String>);

impl Kind {
    /// `None` if `scheme` is no broker's.
    pub(crate) fn named(scheme: &str) -> Option<Result<Self>> {
        match scheme.to_ascii_lowercase().as_str() {
            "nats" => Some(Ok(Self::Nats)),
            #[cfg(feature = "kafka")]
            "kafka" => Some(Ok(Self::Kafka)),
            #[cfg(not(feature = "kafka"))]
            "kafka" => Some(Err(anyhow!(
                "this sigcast was built without Kafka; install the Debian package, or build it with `--features kafka`"
            ))),
            _ => None,
        }
    }

    /// The scheme, the usual port, and the options beside those that all brokers have.
    fn facts(self) -> (&'static str, u16, [&'static str; 2]) {
        match self {
            Self::Nats => ("nats", 4222, ["jetstream", "creds"]),
            #[cfg(feature = "kafka")]
            Self::Kafka => ("kafka", 9092, ["sasl", "config"]),
        }
    }
}

impl BrokerUrl {
    /// Reads what follows the scheme's colon. `place` says where the name of a file leads.
    pub(crate) fn parse(kind: Kind, text: &str, place: &dyn Fn(&Path) -> PathBuf) -> Result<Self> {
        let (scheme, usual_port, _) = kind.facts();
        let text =
            text.strip_prefix("//").with_context(|| format!("write {scheme}://HOST:PORT/TOPIC"))?;
        let (login, text) = text.rsplit_once('@').unwrap_or(("", text));
        ensure!(
            !login.contains("://"),
            "write the scheme and the login once, as in nats://USER@ONE,TWO/SUBJECT"
        );
        ensure!(
            !login.contains(['/', '?']),
            "write a / or a ? in a password as %2F or %3F, and an @ after the host as %40"
        );
        let (user, password) = login.split_once(':').map_or((login, None), |it| (it.0, Some(it.1)));
        let secret = |text| decoded(text).map(|text| Secret(text.into()));
        let (text, query) = text.split_once('?').unwrap_or((text, ""));
        let (servers, topic) = text.split_once('/').unwrap_or((text, ""));
        let mut url = Self {
            kind,
            servers: servers.split(',').map(|it| server(it, usual_port)).collect::<Result<_>>()?,
            topic: Topic::parse(decoded(topic)?, kind)?,
            user: Some(user).filter(|user| !user.is_empty()).map(secret).transpose()?,
            password: password.map(secret).transpose()?,
            group: None,
            idle: None,
            jetstream: None,
            tls: None,
            ca: None,
            cert: None,
            key: None,
            password_file: None,
            creds: None,
            sasl: None,
            config: None,
        };
        let mut given = HashSet::new();
        for option in query.split('&').filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=').unwrap_or((option, "true"));
            ensure!(!value.contains('?'), "only the first option follows a ?, and each other an &");
            url.set(name, decoded(value)?, place)?;
            ensure!(given.insert(name), "{name} is given twice; keep one");
        }
        ensure!(url.cert.is_some() == url.key.is_some(), "cert and key go together");
        ensure!(
            url.tls != Some(false) || !url.has_tls_files(),
            "tls=false excludes ca, cert and key"
        );
        ensure!(
            url.password.is_none() || url.password_file.is_none(),
            "there are two passwords; keep one"
        );
        Ok(url)
    }

    fn set(&mut self, name: &str, value: String, place: &dyn Fn(&Path) -> PathBuf) -> Result<()> {
        let (scheme, _, own) = self.kind.facts();
        let file = || Some(place(Path::new(&value)));
        let truth = || match value.to_ascii_lowercase().as_str() {
            "true" | "1" | "yes" => Ok(Some(true)),
            "false" | "0" | "no" => Ok(Some(false)),
            _ => Err(anyhow!("{name} is true or false")),
        };
        match name {
            "group" => {
                let is_plain = |c: char| {
                    c.is_ascii_alphanumeric()
                        || "_-".contains(c)
                        || c == '.' && self.kind != Kind::Nats
                };
                ensure!(
                    (1..250).contains(&value.len()) && value.chars().all(is_plain),
                    "a group's name has letters, digits, hyphens and underscores, and in Kafka dots"
                );
                self.group = Some(value);
            }
            "idle" => {
                self.idle =
                    Some(quantity::parse_duration(&value).map_err(|why| anyhow!("idle: {why}"))?)
            }
            "tls" => self.tls = truth()?,
            "ca" => self.ca = file(),
            "cert" => self.cert = file(),
            "key" => self.key = file(),
            "password_file" => self.password_file = file(),
            "jetstream" if own.contains(&name) => self.jetstream = truth()?,
            "creds" if own.contains(&name) => self.creds = file(),
            "config" if own.contains(&name) => self.config = file(),
            "sasl" if own.contains(&name) => {
                let mechanism = value.to_ascii_uppercase();
                ensure!(
                    ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"].contains(&&*mechanism),
                    "sasl is plain, scram-sha-256 or scram-sha-512"
                );
                self.sasl = Some(mechanism);
            }
            // The name may be a part of a password.
            _ => bail!(
                "an option is unknown; {scheme}:// takes group, idle, tls, ca, cert, key, password_file, {} and {}",
                own[0],
                own[1]
            ),
        }
        Ok(())
    }

    pub(super) fn files(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.ca, &self.cert, &self.key, &self.password_file, &self.creds, &self.config]
            .into_iter()
            .flatten()
    }

    /// A password crosses a network only under TLS, unless the user has said otherwise.
    pub(super) fn needs_tls(&self) -> bool {
        let logs_in =
            self.user.is_some() || self.password.is_some() || self.password_file.is_some();
        let is_remote = !self.servers.iter().all(|(host, _)| is_local(host));
        self.tls.unwrap_or(self.has_tls_files() || logs_in && is_remote)
    }

    /// The one in the URL, or the first line of its file.
    pub(super) fn password(&self) -> Result<Option<Secret>> {
        let Some(path) = &self.password_file else { return Ok(self.password.clone()) };
        let mut line = read_text(path)?;
        let len = line.find('\n').unwrap_or(line.len());
        line.truncate(len);
        ensure!(!line.is_empty(), "the first line of {} is empty", path.display());
        Ok(Some(Secret(line)))
    }

    pub(super) fn shares_server(&self, other: &Self) -> bool {
        let is_same = |(one, port): &(String, u16)| {
            let mut others = other.servers.iter().filter(|(_, other)| port == other);
            others.any(|(other, _)| one == other || is_local(one) && is_local(other))
        };
        self.kind == other.kind && self.servers.iter().any(is_same)
    }

    pub(super) fn addresses(&self) -> Vec<String> {
        self.servers.iter().map(|(host, port)| format!("{host}:{port}")).collect()
    }

    fn has_tls_files(&self) -> bool {
        self.ca.is_some() || self.cert.is_some()
    }
}

pub(super) fn read_text(path: &Path) -> Result<Zeroizing<String>> {
    text::decode(&files::read_small(path)?)
        .map(Zeroizing::new)
        .with_context(|| path.display().to_string())
}

fn decoded(text: &str) -> Result<String> {
    Ok(percent_decode_str(text).decode_utf8().context("a %-escape is not UTF-8")?.into())
}

fn server(text: &str, usual_port: u16) -> Result<(String, u16)> {
    let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((host, port)) => (host, port.parse().ok().filter(|&port| port > 0)),
        None => (text, Some(usual_port)),
    };
    let is_name =
        !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    let is_ipv6 = host
        .strip_prefix('[')
        .and_then(|it| it.strip_suffix(']')?.parse::<std::net::Ipv6Addr>().ok());
    ensure!(is_name || is_ipv6.is_some(), "the host is missing, or is no name and no address");
    Ok((host.to_ascii_lowercase(), port.context("a port is from 1 to 65535")?))
}

fn is_local(host: &str) -> bool {
    host == "localhost"
        || host.trim_matches(['[', ']']).parse().is_ok_and(|it: IpAddr| it.is_loopback())
}

impl fmt::Display for BrokerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}/{}", self.kind.facts().0, self.addresses().join(","), self.topic)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl Hash for Secret {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

#[test]
fn a_password_shows_nowhere_and_needs_tls_on_a_network() {
    let parse = |text| BrokerUrl::parse(Kind::Nats, text, &Path::to_owned);
    let url = parse("//me:hunter%402@x@example.org,[::1]:5/a.>?group=g").unwrap();
    assert_eq!(*url.password().unwrap().unwrap().0, "hunter@2@x");
    assert_eq!(url.to_string(), "nats://example.org:4222,[::1]:5/a.>");
    assert!(url.needs_tls() && !format!("{url:?}").contains("hunter"));
    for plain in ["//me:pw@127.0.0.1/a", "//me:pw@example.org/a?tls=false", "//example.org/a"] {
        assert!(!parse(plain).unwrap().needs_tls(), "{plain}");
    }
    for wrong in ["//me:hunter/2@h/a", "//me:hunter2/a", "//h/a?hunter2", "//h/a?tls=hunter2"] {
        assert!(!format!("{:#}", parse(wrong).unwrap_err()).contains("hunter"), "{wrong}");
    }
}
