//! A relay's job and routes, and what follows from them for each endpoint. `feed.rs` checks a plan.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use sigcast::flow::Stream;
use sigcast_io::quantity::Limit;
use sigcast_io::{
    Access, COMPANION_OFFSETS, Carries, DetachedPart, Endpoint, Pace, Patience, SinkOptions,
    Traits, files,
};

use super::route::{Naming, Route};
use super::sign::{CommandSigning, GroupSigning, Signing};
use super::verify::{CommandVerifying, GroupVerifying, Verifying};

pub struct Plan {
    pub job: Job,
    pub routes: Vec<Route>,
    /// The further names that a recording's streams may have, beside its route's.
    pub further_streams: Vec<String>,
    /// Where manifests go or come from. With none, proofs travel in the packets.
    pub detached: Vec<Endpoint>,
    /// Where a broker's messages go that are refused, or that an output cannot carry.
    pub dead_letters: Vec<Endpoint>,
    pub pace: bool,
    pub threads: usize,
    /// Keys and the like, which no output may overwrite.
    pub files_read: Vec<PathBuf>,
    pub report: Option<PathBuf>,
    /// A service may be stopped before anything has come. For a command that is a failure.
    pub allows_silence: bool,
    pub default_state: DefaultState,
}

#[derive(Clone)]
pub enum Job {
    Sign(Signing),
    Verify(Verifying),
    SignCommands(CommandSigning),
    VerifyCommands(CommandVerifying),
    SignForGroup(GroupSigning),
    VerifyForGroup(GroupVerifying),
}

/// What a live verifier's state is named after, where it is given no file.
pub enum DefaultState {
    /// The verifier keeps no state, as in a benchmark.
    None,
    Endpoints,
    /// The configuration file, whose endpoints a reload can change.
    File(PathBuf),
}

/// Whether a verifier takes the defaults for a live flow.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Liveness {
    Live,
    Stored,
    /// A pipe whose datagrams have times is live if the first is dated now.
    ByFirstFrame,
}

impl Job {
    pub(crate) fn is_signer(&self) -> bool {
        matches!(self, Self::Sign(_) | Self::SignCommands(_) | Self::SignForGroup(_))
    }

    pub(super) fn is_for_group(&self) -> bool {
        matches!(self, Self::SignForGroup(_) | Self::VerifyForGroup(_))
    }
}

impl Plan {
    pub fn new(job: Job, routes: Vec<Route>) -> Self {
        let mut routes = Vec::from_iter(routes.into_iter().map(Route::with_bound_inputs));
        if matches!(job, Job::Sign(_) | Job::Verify(_)) {
            routes = routes.into_iter().flat_map(Route::with_companions).collect();
        }
        Self {
            job,
            routes,
            further_streams: Vec::new(),
            detached: Vec::new(),
            dead_letters: Vec::new(),
            pace: false,
            threads: 1,
            files_read: Vec::new(),
            report: None,
            allows_silence: false,
            default_state: DefaultState::None,
        }
    }

    /// Sets the endpoints that manifests go to, or come from.
    pub fn detached_at(self, endpoints: &[Endpoint]) -> Self {
        let as_used =
            if self.job.is_signer() { std::convert::identity } else { Endpoint::into_input };
        Self { detached: endpoints.iter().cloned().map(as_used).collect(), ..self }
    }

    pub fn files_written(&self) -> impl Iterator<Item = &Path> {
        let own = match &self.job {
            Job::VerifyCommands(job) => vec![&job.state],
            Job::VerifyForGroup(job) => vec![&job.state],
            Job::Verify(job) => vec![&job.state, &job.verdicts, &job.seals],
            _ => Vec::new(),
        };
        let outputs = self.outputs().into_iter().filter_map(|output| output.path());
        outputs.chain(own.into_iter().chain([&self.report]).filter_map(Option::as_deref))
    }

    /// The inputs of all routes. An item's `input` is a position in this order, and a live verifier's
    /// inputs of manifests come after.
    pub(crate) fn inputs(&self) -> impl Iterator<Item = &Endpoint> {
        self.routes.iter().flat_map(|route| &route.from)
    }

    /// What the input is. Where there are several, all are live.
    pub(crate) fn input_traits(&self) -> Traits {
        self.inputs().next().map(|input| input.traits()).unwrap_or_default()
    }

    /// Each route's outputs, then a signer's outputs for manifests, and last the places for dead letters.
    pub(crate) fn output_groups(&self) -> impl Iterator<Item = &[Endpoint]> {
        let manifests = self.job.is_signer().then_some(&self.detached[..]);
        self.routes
            .iter()
            .map(|route| &route.to[..])
            .chain(manifests)
            .chain([&self.dead_letters[..]])
    }

    /// Every output, once.
    pub fn outputs(&self) -> Vec<&Endpoint> {
        let mut seen = HashSet::new();
        self.output_groups().flatten().filter(|output| seen.insert(*output)).collect()
    }

    /// Whether proofs travel in a broker's headers: a signer writes to one, or a verifier reads one.
    pub fn is_of_messages(&self) -> bool {
        self.signed_side().any(|endpoint| endpoint.traits().has_topics)
    }

    /// A signer's outputs, or a verifier's inputs, if they are those of flows or messages.
    pub(super) fn signed_side(&self) -> impl Iterator<Item = &Endpoint> {
        self.routes.iter().flat_map(|route| match self.job {
            Job::Sign(_) => &route.to[..],
            Job::Verify(_) => &route.from[..],
            _ => &[],
        })
    }

    /// How each route's stream is named. No two have the same name.
    pub(crate) fn namings(&self) -> Result<Vec<Naming>> {
        let (mut streams, is_of_messages) = (HashSet::new(), self.is_of_messages());
        let naming = |route: &Route| {
            // Each message has its own topic, unless a name stands in for that.
            if is_of_messages {
                let name = route.stream.clone().unwrap_or_default();
                return Ok(Naming::Fixed { stream: Stream::named(&name), name });
            }
            let naming =
                route.naming(if self.job.is_signer() { &route.to } else { &route.from })?;
            let is_distinct = naming.fixed().is_none_or(|stream| streams.insert(stream));
            ensure!(is_distinct, "two streams are both {naming}; give each a name of its own");
            Ok(naming)
        };
        self.routes.iter().map(naming).collect()
    }

    /// The streams that a flow's verifier may meet, each with a name that a key can be trusted for.
    /// RTP's further ports go with their media's name too.
    pub(crate) fn stream_names(&self) -> Result<Vec<(String, Stream)>> {
        let named = |name: &str| (name.to_owned(), Stream::named(name));
        let mut names = Vec::from_iter(self.further_streams.iter().map(|name| named(name)));
        let mut media = String::new();
        for (route, naming) in self.routes.iter().zip(self.namings()?) {
            if route.from.iter().all(|input| input.companion_offset() == 0) {
                media = naming.name().into();
            }
            names.push(named(naming.name()));
            let ports = COMPANION_OFFSETS.into_iter().filter_map(Stream::companion);
            let streams = naming.fixed().map_or(ports.collect(), |stream| vec![stream]);
            names.extend(streams.into_iter().map(|stream| (media.clone(), stream)));
        }
        Ok(names)
    }

    pub(crate) fn carried_to(&self, output: &Endpoint) -> Carries {
        let is_signed =
            self.job.is_signer() && (self.detached.is_empty() || self.detached.contains(output));
        match is_signed {
            _ if self.job.is_for_group() => Carries::Ip,
            true => Carries::Packets,
            false => Carries::Payloads,
        }
    }

    /// How to open an output for an input of this pace.
    pub(crate) fn sink_options(&self, output: &Endpoint, input: Pace) -> SinkOptions {
        // Payloads and their manifests are of no use without each other, and so count as one output.
        let is_alone = self.routes.len() == 1 && self.output_groups().all(|group| group.len() <= 1);
        let patience = match input {
            _ if self.input_traits().has_topics => Patience::Endless,
            // A broker keeps what it is given, so only an input that cannot wait goes on without it.
            Pace::Stored | Pace::Replayed | Pace::Piped if output.traits().has_topics => {
                Patience::Endless
            }
            Pace::Live => Patience::None,
            _ if is_alone => Patience::Endless,
            Pace::Stored | Pace::Replayed if !output.traits().is_live => Patience::Endless,
            _ => Patience::Brief,
        };
        let access = Access { in_place: input.is_followed(), patience, is_alone, ..Access::WHOLE };
        let has_stored_manifests = self.detached.iter().any(|it| !it.traits().is_live);
        let detached = match self.detached.contains(output) {
            _ if self.detached.is_empty() || !self.job.is_signer() => None,
            true => Some(DetachedPart::Manifests),
            false => Some(DetachedPart::Payloads { has_stored_manifests }),
        };
        SinkOptions { detached, ..SinkOptions::new(self.carried_to(output), access) }
    }

    /// Whether ages are held against the times that a stored input gives.
    pub(crate) fn needs_times(&self, input: Pace) -> bool {
        let max_age = match &self.job {
            Job::Verify(job) => job.max_age,
            Job::VerifyCommands(job) => job.max_age.filter(|_| job.has_clock),
            Job::VerifyForGroup(job) => job.max_age,
            _ => None,
        };
        max_age.is_some_and(|limit| limit.0.is_some())
            && !input.is_followed()
            && self.input_traits().has_times
    }

    /// Decides by the pace of the input, and by the `max_age` that the user gave.
    pub(crate) fn liveness(&self, input: Pace, max_age: Option<Limit>) -> Liveness {
        match input {
            Pace::Live => Liveness::Live,
            Pace::Stored | Pace::Replayed => Liveness::Stored,
            Pace::Piped if max_age == Some(Limit(None)) => Liveness::Stored,
            Pace::Piped if self.input_traits().has_times => Liveness::ByFirstFrame,
            Pace::Piped => Liveness::Live,
        }
    }

    /// What tells this verifier's default state from another's, if it keeps one.
    pub(crate) fn state_identity(&self) -> Option<String> {
        let absolute = |path: &Path| match files::is_standard(path) {
            true => path.into(),
            false => std::path::absolute(path).unwrap_or_else(|_| path.into()),
        };
        let place = |endpoint: &Endpoint| match endpoint.path() {
            Some(path) => absolute(path).display().to_string(),
            None => endpoint.place(),
        };
        let places = |endpoints: &[Endpoint]| BTreeSet::from_iter(endpoints.iter().map(place));
        let routes =
            self.routes.iter().map(|route| (&route.stream, places(&route.from), places(&route.to)));
        match &self.default_state {
            DefaultState::None => None,
            DefaultState::Endpoints => serde_json::to_string(&BTreeSet::from_iter(routes)).ok(),
            DefaultState::File(path) => Some(absolute(path).display().to_string()),
        }
    }

    /// Whether renaming one file ends them all. A detached signer's payloads and manifests verify only together.
    pub(crate) fn files_end_together(&self) -> bool {
        let mut paths = self.detached.iter().filter_map(|manifests| manifests.path());
        self.job.is_signer() && paths.any(|path| !files::is_stream(path))
    }

    /// What a reload cannot change, by name.
    pub(crate) fn fixed_settings(&self) -> Vec<(&'static str, String)> {
        let mut fixed = vec![
            ("the choice of [sign] or [verify]", self.job.is_signer().to_string()),
            ("whether the flow is detached", self.detached.is_empty().to_string()),
            ("whether the signed side is a broker", self.is_of_messages().to_string()),
            ("threads", self.threads.to_string()),
            ("pace", self.pace.to_string()),
        ];
        if !self.input_traits().is_live {
            let input = format!("{:?}", self.inputs().next());
            fixed.push(("an input that is no socket", input));
        }
        if let Job::Verify(job) = &self.job {
            fixed.extend([
                ("max_age", format!("{:?}", job.max_age)),
                ("hold", format!("{:?}", job.hold)),
                ("max_skew", format!("{:?}", job.max_skew)),
                ("seals", format!("{:?}", job.seals)),
                ("state", format!("{:?}", job.state)),
                ("level or min_strength", format!("{:?}", job.strength)),
            ]);
        }
        fixed
    }
}
