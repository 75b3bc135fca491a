//! `sigcast group create`, `members`, `revoke` and `update`: a group and its epochs.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use serde_json::json;
use sigcast::group::{Issuer, Revocation, Suite};
use sigcast_io::console::{self, Progress};
use sigcast_io::{clock, quantity, units};
use sigcast_relay::group::Registry;
use sigcast_relay::group::update::Updater;
use sigcast_relay::{Pool, keys, settings, signals};

use crate::flow::Logging;
use crate::output::print;

#[derive(Args)]
pub struct Create {
    /// A new or empty directory
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// How many trustees there are, up to 255
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u8).range(1..))]
    trustees: u8,
    /// How many trustees it takes to open a packet [default: more than half]
    #[arg(long, value_name = "T", value_parser = value_parser!(u8).range(1..))]
    threshold: Option<u8>,
    /// Use signatures of 1,136 bytes instead of 368. A verifier refuses a corrupted one sooner
    #[arg(long)]
    incremental: bool,
}

impl Create {
    pub fn run(self) -> Result<()> {
        let (count, threshold) = (self.trustees, self.threshold.unwrap_or(self.trustees / 2 + 1));
        ensure!(
            threshold <= count,
            "--threshold {threshold} is more than the {count} of --trustees"
        );
        let suite = if self.incremental { Suite::Incremental } else { Suite::Compact };
        let (issuer, update, trustees) = Issuer::create(threshold, count, suite, clock::now())?;
        let mut secrets = vec![("issuer.key".to_owned(), issuer.to_pem()?)];
        for trustee in &trustees {
            secrets.push((format!("trustee-{}.key", trustee.number), trustee.to_pem()?));
        }
        let exposed =
            Vec::from_iter(secrets.iter().map(|(name, pem)| (name.clone(), pem.expose())));
        Registry::create(&self.directory, &update, &exposed)?;
        console::info(format!(
            "made group {} in {}: give group.pub to everyone, and move each trustee's key to its holder, since any {threshold} of the {count} name a sender",
            update.group().id(),
            self.directory.display()
        ));
        Ok(())
    }
}

#[derive(Args)]
pub struct Members {
    /// The group's directory
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// Print a JSON object for each member, with its identity key
    #[arg(long)]
    json: bool,
}

impl Members {
    pub fn run(self) -> Result<()> {
        for (request, revoked_from) in Registry::read(&self.directory)?.members()? {
            let name = request.name();
            match revoked_from {
                _ if self.json => print(
                    json!({ "member": name, "identity": request.identity()?.id().to_string(), "revoked_from_epoch": revoked_from }),
                ),
                Some(epoch) => print(format!("{name}\trevoked from epoch {epoch}")),
                None => print(name),
            }?;
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct Revoke {
    /// The group's directory
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// The names of the members to revoke
    #[arg(value_name = "MEMBER", required = true)]
    members: Vec<String>,
    /// Let the old epoch last this much longer, so that all members can update. The revoked members can sign for as long
    #[arg(long, value_name = "T", value_parser = quantity::parse_duration)]
    grace: Option<Duration>,
    /// Publish one short update instead of new credentials. Anyone can then sign for the old epoch
    #[arg(long, conflicts_with = "grace")]
    public: bool,
}

impl Revoke {
    pub fn run(self) -> Result<()> {
        let mut registry = Registry::open(&self.directory)?;
        let present = registry.publish()?;
        let grace = self.grace.unwrap_or_default();
        let cutoff = clock::now().saturating_add(grace.saturating_add(Duration::from_secs(1)));
        let mut is_in_grace = false;
        for name in &self.members {
            let (_, revoked_from) = registry.member(name)?.with_context(|| {
                format!("no member is named {name}; `sigcast group members` lists them")
            })?;
            let Some(epoch) = revoked_from else { continue };
            console::notice(format!("{name} is revoked since epoch {epoch}"));
            let end = epoch.checked_sub(1).and_then(|last| present.group().epoch_end(last));
            is_in_grace |= end > Some(cutoff);
        }
        let members = registry.members()?.into_iter();
        let active = members.filter_map(|(request, revoked)| revoked.is_none().then_some(request));
        let (revoked, remaining): (Vec<_>, Vec<_>) =
            active.partition(|request| self.members.iter().any(|name| name == request.name()));
        let how = match &revoked[..] {
            [] if !is_in_grace => return Ok(()),
            [one] if self.public => Revocation::Public(one),
            _ => Revocation::Reissue(grace),
        };
        ensure!(!self.public || revoked.len() <= 1, "a public update revokes one member at a time");

        let (issuer, pool) = (registry.issuer()?, Pool::of_all_cores()?);
        let (progress, done) =
            (Progress::start(remaining.len() as u64, "credentials"), AtomicU64::new(0));
        let advance = |more| progress.reach(done.fetch_add(more, Ordering::Relaxed) + more);
        let (update, credentials) = pool.run(|| {
            issuer.revoke(&present, how, &remaining, clock::now(), Some(&pool), &advance)
        })?;
        drop(progress);
        registry.begin_epoch(&update, &revoked, remaining.iter().zip(&credentials))?;
        // Packets are dated in whole seconds, so none that is signed after this command ends is of the old epoch.
        let until_start = update.group().epoch_start().saturating_since(clock::now());
        std::thread::sleep(until_start.min(Duration::from_secs(1)));
        if matches!(how, Revocation::Public(_)) {
            console::notice(
                "anyone can sign for the old epoch from here on, so verifiers refuse all its packets; `sigcast group verify --accept-forgeable` takes a capture that is older",
            );
        }
        console::info(format!(
            "{} has begun; publish {}, from which members and verifiers `sigcast group update`",
            keys::group::describe(update.group()),
            self.directory.join("group.update").display()
        ));
        Ok(())
    }
}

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

impl Update {
    pub fn run(self) -> Result<()> {
        self.logging.start()?;
        let mut updater = Updater::new(self.key, &self.source, self.ca.as_deref())?;
        let Some(every) = self.every else { return updater.look(true) };
        console::never_wait();
        let (stop, stopped) = mpsc::channel();
        signals::listen(false, move |_| _ = stop.send(()))?;
        console::info(format!("looking at {} every {}", self.source, units::duration(every)));
        let mut last_failure = None;
        loop {
            let failure = match updater.look(false) {
                Err(revoked) if updater.keys.is_empty() => return Err(revoked),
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
}
