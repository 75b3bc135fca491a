//! Brings members' keys and copies of `group.pub` to the issuer's present epoch.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sigcast::group::{Group, Member};
use sigcast::{Error, group as library};
use sigcast_io::{console, files};
use ureq::http::{StatusCode, Uri, header};

use super::case::Unproved;
use crate::{http, keys};

const TIMEOUT: Duration = Duration::from_secs(120);

pub struct Updater {
    /// Members' keys and copies of `group.pub`. A revoked key leaves this list.
    pub keys: Vec<PathBuf>,
    source: Source,
    /// The source as the user wrote it.
    name: String,
    /// The entity tag of the last update that was applied.
    applied: Option<header::HeaderValue>,
}

enum Source {
    File(PathBuf),
    Web(ureq::Agent, Uri),
}

impl Updater {
    pub fn new(keys: Vec<PathBuf>, name: &str, ca: Option<&Path>) -> Result<Self> {
        let path = Path::new(name);
        let source = if name.contains("://") {
            let url = http::parse_url(name.trim())
                .context("SOURCE is a file, or a URL such as https://example.org/group.update")?;
            Source::Web(http::agent(&url, ca, TIMEOUT, 1)?, url)
        } else {
            Source::File(if path.is_dir() { path.join("group.update") } else { path.into() })
        };
        Ok(Self { keys, source, name: name.into(), applied: None })
    }

    /// Fetches the update and applies it. With `says_all`, keys that stay as they are get a message too.
    pub fn look(&mut self, says_all: bool) -> Result<()> {
        let (agent, url) = match &self.source {
            Source::File(path) => {
                return self.apply(&files::read_up_to(path, keys::group::MAX_FILE)?, says_all);
            }
            Source::Web(agent, url) => (agent.clone(), url.clone()),
        };
        let cannot = || format!("cannot get {url}");
        let mut request = agent.get(&url);
        if let Some(tag) = &self.applied {
            request = request.header(header::IF_NONE_MATCH, tag);
        }
        let mut response = request.call().with_context(cannot)?;
        if response.status() != StatusCode::NOT_MODIFIED || self.applied.is_none() {
            ensure!(response.status() == StatusCode::OK, "{url} answers {}", response.status());
            let body = response.body_mut().with_config().limit(keys::group::MAX_FILE as u64);
            self.apply(&body.read_to_vec().with_context(cannot)?, says_all)?;
            self.applied = response.headers().get(header::ETAG).cloned();
        }
        Ok(())
    }

    /// One key that fails does not hold the others back. One that is revoked is not tried again.
    fn apply(&mut self, content: &[u8], says_all: bool) -> Result<()> {
        let mut revoked = Vec::new();
        let outcomes = self.keys.iter().map(|path| {
            let (before, after) = self.advance(path, content).inspect_err(|cause| {
                revoked.extend(cause.is::<Unproved>().then(|| path.clone()))
            })?;
            if says_all || before != after.epoch() {
                let verb = if before == after.epoch() { "stays at" } else { "is now at" };
                let group = keys::group::describe(&after);
                console::info(format!("{} {verb} {group}", path.display()));
            }
            Ok(())
        });
        let outcome = outcomes.fold(Ok(()), Result::and);
        self.keys.retain(|path| !revoked.contains(path));
        outcome
    }

    /// Returns the file's epoch before the update, and its group after it.
    fn advance(&self, path: &Path, content: &[u8]) -> Result<(u16, Group)> {
        let source = || format!("{} is no usable update", self.name);
        if !files::start_holds(path, &["GROUP MEMBER KEY"]) {
            let own = keys::group::read(path, Group::parse)?;
            let offered = Group::parse(content).with_context(source)?;
            let later = own.later(&offered).with_context(source)?;
            if later.epoch() > own.epoch() {
                files::replace_durably(path, later.to_pem().as_bytes())?;
            }
            return Ok((own.epoch(), later.clone()));
        }
        let mut member = keys::group::read(path, Member::parse)?;
        let before = member.group().epoch();
        let updated = member.update(&library::Update::parse(content).with_context(source)?);
        let (file, name) = (path.display(), member.name());
        if updated == Err(Error::Revoked) {
            let cause = "has been revoked, or the issuer's registry has lost it";
            return Err(Unproved(format!("{file}: {name} {cause}")).into());
        }
        updated.with_context(|| format!("{file} cannot take {}", self.name))?;
        if member.group().epoch() > before {
            keys::group::store_member(path, &member)?;
        }
        Ok((before, member.group().clone()))
    }
}
