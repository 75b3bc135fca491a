//! `sigcast group revoke`

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use sigcast::group::Revocation;
use sigcast_io::console::{self, Progress};
use sigcast_io::units;
use sigcast_relay::group::Registry;
use sigcast_relay::{Pool, keys};

#[derive(Args)]
pub struct Revoke {
    /// The group's directory
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// The names of the members to revoke
    #[arg(value_name = "MEMBER", required = true)]
    members: Vec<String>,
    /// Let the old epoch last this much longer, so that all members can update. The revoked members can sign for as long
    #[arg(long, value_name = "T", value_parser = units::parse_duration)]
    grace: Option<Duration>,
    /// Publish one short update instead of new credentials. Anyone can then sign for the old epoch
    #[arg(long, conflicts_with = "grace")]
    public: bool,
}

impl Revoke {
    pub fn run(self) -> Result<()> {
        let mut registry = Registry::open(&self.directory)?;
        let present = registry.publish()?;
        let (cutoff, mut is_in_grace) = (
            units::now().saturating_add(
                self.grace.unwrap_or_default().saturating_add(Duration::from_secs(1)),
            ),
            false,
        );
        for name in &self.members {
            let (_, revoked_from) = registry.member(name)?.with_context(|| {
                format!("no member is named {name}; `sigcast group members` lists them")
            })?;
            revoked_from
                .inspect(|epoch| console::notice(format!("{name} is revoked since epoch {epoch}")));
            is_in_grace |= revoked_from
                .and_then(|epoch| present.group().epoch_end(epoch.checked_sub(1)?))
                > Some(cutoff);
        }
        let active = registry
            .members()?
            .into_iter()
            .filter(|(_, revoked_from)| revoked_from.is_none())
            .map(|(request, _)| request);
        let (revoked, remaining): (Vec<_>, Vec<_>) =
            active.partition(|request| self.members.iter().any(|name| name == request.name()));
        let how = match &revoked[..] {
            [] if !is_in_grace => return Ok(()),
            [one] if self.public => Revocation::Public(one),
            _ => Revocation::Reissue(self.grace.unwrap_or_default()),
        };
        ensure!(!self.public || revoked.len() <= 1, "a public update revokes one member at a time");

        let (issuer, pool) = (registry.issuer()?, Pool::of_all_cores()?);
        let (progress, done) =
            (Progress::start(remaining.len() as u64, "credentials"), AtomicU64::new(0));
        let advance = |more| progress.reach(done.fetch_add(more, Ordering::Relaxed) + more);
        let (update, credentials) = pool.run(|| {
            issuer.revoke(&present, how, &remaining, units::now(), Some(&pool), &advance)
        })?;
        drop(progress);
        registry.begin_epoch(&update, &revoked, remaining.iter().zip(&credentials))?;
        // Packets are dated in whole seconds, so none that is signed after this command ends is of the old epoch.
        std::thread::sleep(
            update.group().epoch_start().saturating_since(units::now()).min(Duration::from_secs(1)),
        );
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
