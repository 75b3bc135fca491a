//! `sigcast group update`

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use sigcast::Error;
use sigcast::group::{self as library, Group, Member};
use sigcast_io::{console, files};
use sigcast_relay::{http, keys, settings, signals};
use ureq::http::{StatusCode, Uri, header};

use super::Unproved;
use crate::flow::Logging;

const TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Args)]
pub struct Update {
    /// A member's key or a copy of group.pub, which is updated in place. Repeat the flag for each file
    #[arg(long, value_name = "FILE", required = true)]
    key: Vec<PathBuf>,
    /// The issuer's group.update, as a file, its directory, or an http or https URL
    source: String,
    /// Keep running, and look for an update this often
    #[arg(long, value_name = "T", value_parser = settings::parse_timeout)]
    every: Option<Duration>,
    /// For https, trust the certificates in this file instead of the system's
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    #[command(flatten)]
    logging: Logging,
}

enum Source {
    File(PathBuf),
    /// With the entity tag of what has been applied.
    Web(ureq::Agent, Uri, Option<header::HeaderValue>),
}

impl Update {
    pub fn run(mut self) -> Result<()> {
        self.logging.start()?;
        let mut source = self.source()?;
        let Some(every) = self.every else { return self.look(&mut source, true) };
        console::never_wait();
        let (stop, stopped) = mpsc::channel();
        signals::listen(false, move |_| _ = stop.send(()))?;
        console::info(format!(
            "looking at {} every {}",
            self.source,
            sigcast_io::units::duration(every)
        ));
        let mut last_failure = None;
        loop {
            let failure = match self.look(&mut source, false) {
                Err(revoked) if self.key.is_empty() => return Err(revoked),
                outcome => outcome.err().map(|cause| format!("{cause:#}")),
            };
            if let Some(cause) = failure.as_ref().filter(|_| failure != last_failure) {
                console::warning(format!("{cause}; going on"));
            }
            last_failure = failure;
            if stopped.recv_timeout(every) != Err(RecvTimeoutError::Timeout) {
                return Ok(());
            }
        }
    }

    fn source(&self) -> Result<Source> {
        if !self.source.contains("://") {
            let path = Path::new(&self.source);
            return Ok(Source::File(if path.is_dir() {
                path.join("group.update")
            } else {
                path.into()
            }));
        }
        let url = http::parse_url(self.source.trim())
            .context("SOURCE is a file, or a URL such as https://example.org/group.update")?;
        Ok(Source::Web(http::agent(&url, self.ca.as_deref(), TIMEOUT, 1)?, url, None))
    }

    fn look(&mut self, source: &mut Source, says_all: bool) -> Result<()> {
        let (agent, url, applied) = match source {
            Source::File(path) => {
                return self.apply(&files::read_up_to(path, keys::group::MAX_FILE)?, says_all);
            }
            Source::Web(agent, url, applied) => (agent, url, applied),
        };
        let cannot = || format!("cannot get {url}");
        let request = applied
            .iter()
            .fold(agent.get(&*url), |request, tag| request.header(header::IF_NONE_MATCH, tag));
        let mut response = request.call().with_context(cannot)?;
        if response.status() != StatusCode::NOT_MODIFIED || applied.is_none() {
            ensure!(response.status() == StatusCode::OK, "{url} answers {}", response.status());
            let content = response
                .body_mut()
                .with_config()
                .limit(keys::group::MAX_FILE as u64)
                .read_to_vec()
                .with_context(cannot)?;
            self.apply(&content, says_all)?;
            *applied = response.headers().get(header::ETAG).cloned();
        }
        Ok(())
    }

    /// One key that fails does not hold the others back. One that is revoked is not tried again.
    fn apply(&mut self, content: &[u8], says_all: bool) -> Result<()> {
        let mut revoked = Vec::new();
        let outcomes = self.key.iter().map(|path| {
            let (before, after) = self.advance(path, content).inspect_err(|cause| {
                revoked.extend(cause.is::<Unproved>().then(|| path.clone()))
            })?;
            if says_all || before != after.epoch() {
                let verb = if before == after.epoch() { "stays at" } else { "is now at" };
                console::info(format!(
                    "{} {verb} {}",
                    path.display(),
                    keys::group::describe(&after)
                ));
            }
            Ok(())
        });
        let outcome = outcomes.fold(Ok(()), Result::and);
        self.key.retain(|path| !revoked.contains(path));
        outcome
    }

    /// Returns the epoch that it had, and the group that it has.
    fn advance(&self, path: &Path, content: &[u8]) -> Result<(u16, Group)> {
        let source = || format!("{} is no usable update", self.source);
        if !files::start_holds(path, &["GROUP MEMBER KEY"]) {
            let (own, offered) = (
                keys::group::read(path, Group::parse)?,
                Group::parse(content).with_context(source)?,
            );
            let later = own.later(&offered).with_context(source)?;
            if later.epoch() > own.epoch() {
                files::replace_durably(path, later.to_pem().as_bytes())?;
            }
            return Ok((own.epoch(), later.clone()));
        }
        let mut member = keys::group::read(path, Member::parse)?;
        let before = member.group().epoch();
        match member.update(&library::Update::parse(content).with_context(source)?) {
            Err(Error::Revoked) => {
                return Err(Unproved(format!(
                    "{}: {} has been revoked, or the issuer's registry has lost it",
                    path.display(),
                    member.name()
                ))
                .into());
            }
            other => {
                other.with_context(|| format!("{} cannot take {}", path.display(), self.source))?
            }
        }
        if member.group().epoch() > before {
            keys::group::store_member(path, &member)?;
        }
        Ok((before, member.group().clone()))
    }
}
