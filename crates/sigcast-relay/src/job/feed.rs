//! Checks a plan. The result is its feed, and only a feed can be opened, so no check is forgotten.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use sigcast::flow::{Degree, NodeWidth, Trust};
use sigcast_io::{Boundaries, Carries, Endpoint, Replay, Source, Tunnels, files};

use super::plan::{Job, Plan};
use super::{Route, Signing, Verifying};
use crate::message::is_own;

/// A detached payload names no stream, so it is looked for under each name.
const MAX_STREAM_NAMES: usize = 256;

/// What a relay's one source reads.
pub struct Feed<'a> {
    plan: &'a Plan,
    /// One file or pipe, or any number of live inputs with a verifier's manifests after them.
    inputs: Vec<&'a Endpoint>,
    is_live: bool,
}

impl Plan {
    /// Refuses all that can be seen to be wrong without opening an endpoint.
    pub fn check(&self) -> Result<Feed<'_>> {
        let outputs = self.outputs();
        self.check_files(&outputs)?;
        let is_live = self.inputs().all(|input| input.traits().is_live);
        let inputs = if is_live { self.live_inputs()? } else { vec![self.file_input()?] };
        Endpoint::check_all(&inputs, &outputs)?;
        self.check_brokers()?;
        match &self.job {
            Job::Sign(job) => {
                if !self.is_of_messages() {
                    job.check_room(&outputs)?;
                }
                // Whoever joins a group has chosen to take what its senders send.
                let mut open =
                    inputs.iter().filter(|it| !job.any_source && !it.traits().is_subscription);
                open.try_for_each(|input| input.ensure_known_senders())?;
            }
            Job::Verify(job) => job.check(is_live).and_then(|()| self.check_limits(job))?,
            _ => {}
        }
        self.namings()?;
        self.check_outputs()?;
        ensure!(
            self.further_streams.is_empty() || !(is_live || self.job.is_signer()),
            "only a verifier of a file or pipe takes --stream more than once; `sigcast run` gives each stream its own endpoints"
        );
        ensure!(
            self.further_streams.len() < MAX_STREAM_NAMES,
            "--stream is given more often than the limit of {MAX_STREAM_NAMES}"
        );
        ensure!(
            !self.pace || self.input_traits().has_times,
            "--pace needs times, which only a capture or the network has"
        );
        let mut manifests = self.detached.iter();
        if let Some(bytes) = manifests.find(|it| it.traits().boundaries == Boundaries::Lost) {
            bail!("{bytes} cannot hold manifests; use a capture or lines:PATH");
        }
        Ok(Feed { plan: self, inputs, is_live: self.input_traits().is_live })
    }

    /// Refuses the settings that have no meaning for a broker's messages, and those that have no other.
    fn check_brokers(&self) -> Result<()> {
        let is_broker = |endpoint: &Endpoint| endpoint.traits().has_topics;
        let has_broker = self.inputs().chain(self.outputs()).any(is_broker);
        ensure!(
            self.dead_letters.iter().all(is_broker),
            "--dead-letter is a broker's topic, since the reason goes in a header"
        );
        let mut outputs = self.routes.iter().flat_map(|route| &route.to);
        let is_shared = |output: &&Endpoint| self.dead_letters.iter().any(|it| output.overlaps(it));
        if let Some(shared) = outputs.find(is_shared) {
            bail!(
                "{shared} is both an output and the place for dead letters, which may be forged; send those to another topic"
            );
        }
        ensure!(
            !has_broker || self.detached.is_empty() && !self.pace,
            "--detached and --pace are not for brokers, whose payloads stay untouched anyway"
        );
        let (headers, unfit) = match &self.job {
            Job::Sign(Signing { blocks, headers, .. }) => {
                let has_own_tree =
                    (blocks.degree, blocks.node_width) != (Degree::BINARY, NodeWidth::Bytes32);
                (&headers[..], has_own_tree.then_some("--degree and --node-bytes are"))
            }
            Job::Verify(job) => {
                let settings = [
                    (job.state.is_some(), "--state is"),
                    (job.verdicts.is_some(), "--verdicts is"),
                    (job.seals.is_some(), "--seals is"),
                    (job.strength.level.is_some(), "--level is"),
                ];
                (
                    &job.headers[..],
                    settings.into_iter().find_map(|(is_set, name)| is_set.then_some(name)),
                )
            }
            _ => (&[][..], None),
        };
        if !self.is_of_messages() {
            let what = "are for a signer that writes to a broker, and a verifier that reads one";
            ensure!(
                headers.is_empty() && self.dead_letters.is_empty(),
                "--header and --dead-letter {what}"
            );
            return Ok(());
        }
        ensure!(
            self.signed_side().all(is_broker),
            "a broker's messages and a flow's packets are signed in different ways; give each kind its own process"
        );
        for route in self.routes.iter().filter(|route| route.stream.is_some()) {
            let signed = if self.job.is_signer() { &route.to } else { &route.from };
            if let Some(pattern) = signed.iter().find(|endpoint| endpoint.traits().has_many_topics)
            {
                bail!(
                    "a stream's name is signed in place of the topic, so a message could be moved among the topics of {pattern}; leave the name out"
                );
            }
        }
        if let Some(setting) = unfit {
            bail!("{setting} for flows, and not for a broker's messages");
        }
        let is_reserved =
            |name: &&String| is_own(name) || name.to_ascii_lowercase().starts_with("nats-");
        match headers.iter().find(is_reserved) {
            Some(name) => {
                bail!("--header {name} is one that changes from hop to hop, and cannot be signed")
            }
            None => Ok(()),
        }
    }

    /// The streams that keys are limited to must be such as the verifier can tell apart.
    fn check_limits(&self, job: &Verifying) -> Result<()> {
        let is_media = |route: &&Route| route.from.iter().all(|it| it.companion_offset() == 0);
        let has_several = self.routes.iter().filter(is_media).count() > 1
            || self.inputs().any(|it| it.traits().has_many_topics);
        if let Some(key) = job.trusted.lacks_streams.as_ref().filter(|_| has_several) {
            bail!(
                "with several keys and several streams, each key must say which it may sign; add streams = [\"NAME\", \"PREFIX*\"] under {}, or streams = [\"*\"] for all",
                key.display()
            );
        }
        let is_of_addresses = |pattern: &String| {
            pattern.ends_with('*') && pattern.starts_with(|c: char| c.is_ascii_digit() || c == '[')
        };
        ensure!(
            self.namings()?.iter().all(|naming| naming.fixed().is_some())
                || !self.further_streams.is_empty()
                || !job.keys().iter().any(|trust| trust.patterns().iter().any(is_of_addresses)),
            "a prefix cannot be held against a capture's streams; name each with --stream, as in --stream 239.1.2.3:5000"
        );
        Ok(())
    }

    fn live_inputs(&self) -> Result<Vec<&Endpoint>> {
        if let (Job::Verify(job), [_, ..]) = (&self.job, &self.detached[..]) {
            ensure!(
                !job.monitor || self.routes.iter().all(|route| route.from.len() <= 1),
                "monitoring a detached flow passes on all that comes, so several inputs would double it"
            );
            ensure!(
                self.detached.iter().all(|manifests| manifests.traits().is_live),
                "a live flow needs its manifests from the network too"
            );
        }
        Ok(self.inputs().chain(self.manifests_read()).collect())
    }

    fn file_input(&self) -> Result<&Endpoint> {
        let [input] = Vec::from_iter(self.inputs())[..] else {
            bail!("several inputs must all be network endpoints; `mergecap` joins captures")
        };
        ensure!(
            self.manifests_read().len() <= 1,
            "a file has one source of manifests; `mergecap` joins captures"
        );
        Ok(input)
    }

    fn manifests_read(&self) -> &[Endpoint] {
        if self.job.is_signer() { &[] } else { &self.detached }
    }

    /// No output may overwrite an input, a key or a file of another kind.
    fn check_files(&self, outputs: &[&Endpoint]) -> Result<()> {
        let read = self.inputs().chain(self.manifests_read()).filter_map(|input| input.path());
        let endpoints = self.inputs().chain(outputs.iter().copied());
        let credentials = Vec::from_iter(endpoints.flat_map(|endpoint| endpoint.files_read()));
        let read = read.chain(self.files_read.iter().chain(&credentials).map(PathBuf::as_path));
        files::ensure_distinct(read, self.files_written())?;
        let strips_proofs = match &self.job {
            Job::VerifyForGroup(job) => !job.keeps_trailers,
            job => !job.is_signer(),
        };
        for output in outputs {
            if strips_proofs && let Some(path) = output.path() {
                sigcast_io::ensure_not_signed(path)?;
            }
            output.ensure_same_kind(self.carried_to(output))?;
        }
        Ok(())
    }

    /// No output may get a datagram twice, or both payloads and their manifests.
    fn check_outputs(&self) -> Result<()> {
        for group in self.output_groups() {
            let mut seen = HashSet::new();
            if let Some(twice) = group.iter().find(|output| !seen.insert(*output)) {
                bail!("{twice} is named for two outputs");
            }
        }
        let mut payloads = self.routes.iter().flat_map(|route| &route.to);
        match payloads.find(|output| self.job.is_signer() && self.detached.contains(output)) {
            Some(shared) => bail!(
                "{shared} is named for both payloads and manifests; give --detached an endpoint of its own"
            ),
            None => Ok(()),
        }
    }
}

impl Feed<'_> {
    pub(crate) fn open(&self) -> Result<Box<dyn Source>> {
        let Plan { job, detached, routes, further_streams, pace, .. } = self.plan;
        let tunnels = match (job, detached.first()) {
            (Job::SignForGroup(_), _) => Tunnels::Closed,
            (Job::Sign(_), _) => Tunnels::OpenForDatagrams,
            (Job::Verify(job), Some(manifests)) => {
                let names = routes[0].stream.iter().chain(further_streams).cloned().collect();
                sigcast_io::tunnels_by_manifests(
                    manifests,
                    job.keys().iter().map(Trust::key),
                    names,
                )
            }
            _ => Tunnels::Open,
        };
        let carries = match job {
            Job::SignCommands(_) => Carries::Text,
            Job::VerifyForGroup(job) if job.is_wrapped => Carries::Packets,
            _ if job.is_for_group() => Carries::Ip,
            _ if !job.is_signer() && detached.is_empty() => Carries::Packets,
            _ => Carries::Payloads,
        };
        let source = Endpoint::open_sources(&self.inputs, carries, tunnels)?;
        Ok(if *pace && !self.is_live { Box::new(Replay::new(source)) } else { source })
    }

    /// Has a live source read this feed. A file or pipe is the same after a reload.
    pub(crate) fn switch(&self, source: &mut dyn Source) -> Result<()> {
        if self.is_live { source.switch_to(&self.inputs) } else { Ok(()) }
    }
}
