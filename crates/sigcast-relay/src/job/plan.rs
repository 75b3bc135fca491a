//! A relay's job and routes, and the check that they fit together.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use sigcast::flow::{Signer, Stream, Trust, Verifier, VerifierOptions};
use sigcast::key::SecretKey;
use sigcast_io::units::{self, Limit};
use sigcast_io::{Carries, Endpoint, Pace, Replay, Source, Tunnels, UdpSource, UdpUrl, files};

use super::{
    Blocking, CommandSigning, CommandVerifying, Completeness, GroupSigning, GroupVerifying, Naming,
    Strength,
};
use crate::keys::evolver::Evolver;

/// A detached payload names no stream, so it is looked for under each name.
const MAX_STREAM_NAMES: usize = 256;

pub struct Plan {
    pub job: Job,
    pub routes: Vec<Route>,
    /// The further names that a recording's streams may have, beside its route's.
    pub further_streams: Vec<String>,
    /// Where manifests go or come from. With none, proofs travel in the packets.
    pub detached: Vec<Endpoint>,
    pub pace: bool,
    pub threads: usize,
    /// Keys and the like, which no output may overwrite.
    pub files_read: Vec<PathBuf>,
    pub report: Option<PathBuf>,
    /// A service may be stopped before anything has come. For a command that is a failure.
    pub allows_silence: bool,
    pub default_state: DefaultState,
}

/// What a live verifier's state is named after, where it is given no file.
pub enum DefaultState {
    /// It keeps none, as in a benchmark.
    None,
    Endpoints,
    /// Its configuration, whose endpoints a reload can change.
    File(PathBuf),
}

/// Whether a verifier takes the defaults for a live flow.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Liveness {
    Live,
    Stored,
    /// A piped capture is live if its frames are dated now.
    ByFirstFrame,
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

impl Job {
    pub(crate) fn is_signer(&self) -> bool {
        matches!(self, Self::Sign(_) | Self::SignCommands(_) | Self::SignForGroup(_))
    }

    fn is_for_group(&self) -> bool {
        matches!(self, Self::SignForGroup(_) | Self::VerifyForGroup(_))
    }
}

/// One stream's way through the relay.
#[derive(Clone, PartialEq)]
pub struct Route {
    pub stream: Option<String>,
    pub from: Vec<Endpoint>,
    pub to: Vec<Endpoint>,
}

#[derive(Clone)]
pub struct Signing {
    pub key: SecretKey,
    /// For a forward-secure key.
    pub evolver: Option<Arc<Evolver>>,
    pub blocking: Blocking,
    pub mtu: usize,
    /// It signs for every host that can reach a unicast input.
    pub any_source: bool,
}

#[derive(Clone)]
pub struct Verifying {
    pub keys: Vec<Trust>,
    /// `None` takes the default for the kind of input.
    pub max_age: Option<Limit>,
    pub hold: Option<Limit>,
    pub state: Option<PathBuf>,
    pub verdicts: Option<PathBuf>,
    pub seals: Option<PathBuf>,
    pub max_skew: Option<Duration>,
    pub monitor: bool,
    /// `None` takes the default for the kind of input.
    pub completeness: Option<Completeness>,
    pub strength: Strength,
    /// Whether the first refusal of each kind is explained.
    pub explains: bool,
}

impl Signing {
    pub fn new(key: SecretKey, is_detached: bool) -> Self {
        Self {
            key,
            evolver: None,
            blocking: Blocking::usual(is_detached),
            mtu: 1500,
            any_source: false,
        }
    }

    /// Refuses a signature that no datagram could carry.
    fn check_room(&self, outputs: &[&Endpoint]) -> Result<()> {
        let signer = Signer::new(&self.key, &self.blocking.options());
        let least = signer
            .map_err(|cause| anyhow!("{cause}; add --detached ENDPOINT at both ends"))?
            .least_packet();
        let headers = outputs.iter().filter_map(|output| match output {
            Endpoint::Udp(url) if url.address.is_ipv6() => Some(48),
            Endpoint::Udp(_) | Endpoint::Capture(_) => Some(28),
            _ => None,
        });
        match headers.max() {
            Some(headers) if self.blocking.redundancy.is_none() && least + headers > self.mtu => {
                let key = self.key.public_key();
                ensure!(
                    key.schedule().is_none() || least + headers > 1500,
                    "with this forward-secure key, --mtu must be at least {}",
                    least + headers
                );
                bail!(
                    "a signature of {} bytes ({}) does not fit a datagram under an MTU of {}; add --detached ENDPOINT \
                     at both ends. Inline needs jumbo frames, well above --mtu {}",
                    key.signature_len(),
                    key.description(),
                    self.mtu,
                    least + headers
                )
            }
            _ => Ok(()),
        }
    }
}

impl Verifying {
    pub fn new(keys: Vec<Trust>) -> Self {
        Self {
            keys,
            max_age: None,
            hold: None,
            state: None,
            verdicts: None,
            seals: None,
            max_skew: None,
            monitor: false,
            completeness: None,
            strength: Strength::default(),
            explains: true,
        }
    }

    pub(crate) fn options(&self, is_live: bool) -> VerifierOptions {
        let usual = if is_live { VerifierOptions::new() } else { VerifierOptions::recorded() };
        let options = self.strength.apply(usual.max_age(self.max_age_for(is_live)));
        let options = self.hold.into_iter().fold(options, |options, limit| options.hold(limit.0));
        self.max_skew.or(units::clock_skew()).into_iter().fold(options, VerifierOptions::max_skew)
    }

    pub(crate) fn max_age_for(&self, is_live: bool) -> Option<Duration> {
        self.max_age.map_or(is_live.then_some(Duration::from_secs(10)), |limit| limit.0)
    }
}

impl Route {
    /// A verifier's streams that one of `patterns` names, each with RTP's further ports. `None` for all.
    pub(crate) fn streams_matching(
        routes: &[Self],
        patterns: &[String],
    ) -> Result<Option<Vec<Stream>>> {
        if let Some(pattern) =
            patterns.iter().find(|it| it.strip_suffix('*').unwrap_or(it).contains('*'))
        {
            bail!("in the stream {pattern:?}, a * can only stand at the end");
        }
        if patterns.iter().any(|pattern| pattern == "*") {
            return Ok(None);
        }
        let matches = |name: &str| {
            let is_match = |it: &String| {
                it.strip_suffix('*').map_or(it == name, |prefix| name.starts_with(prefix))
            };
            patterns.iter().any(is_match)
        };
        // A capture's streams are named after their destinations, which only whole names can give.
        let mut streams = Vec::from_iter(patterns.iter().map(|name| Stream::named(name)));
        for route in routes {
            let ports = route.clone().with_bound_inputs().with_companions();
            let namings =
                ports.iter().map(|port| port.naming(&port.from)).collect::<Result<Vec<_>>>()?;
            ensure!(
                namings[0].fixed().is_some() || !patterns.iter().any(|it| it.ends_with('*')),
                "a prefix cannot be held against a capture's streams; list their whole names, as \"239.1.2.3:5000\""
            );
            let is_granted =
                |naming: &&Naming| matches(namings[0].name()) || matches(naming.name());
            streams.extend(namings.iter().filter(is_granted).filter_map(Naming::fixed));
        }
        Ok(Some(streams))
    }

    /// `signed_side` is a signer's outputs, or a verifier's inputs.
    fn naming(&self, signed_side: &[Endpoint]) -> Result<Naming> {
        let offset = self.from.first().and_then(Endpoint::url).map_or(0, UdpUrl::companion_offset);
        Naming::new(self.stream.as_deref(), offset, signed_side)
    }

    fn with_bound_inputs(self) -> Self {
        Self { from: self.from.into_iter().map(Endpoint::into_input).collect(), ..self }
    }

    /// The route itself, and one for each of RTP's further ports that all its endpoints have.
    fn with_companions(self) -> Vec<Self> {
        let shifted = |endpoints: &[Endpoint], offset| {
            endpoints.iter().map(|e| e.companion(offset)).collect::<Option<Vec<_>>>()
        };
        let companion = |offset: u16| {
            let (from, to) = (shifted(&self.from, offset)?, shifted(&self.to, offset)?);
            let stream = self.stream.clone();
            from.iter().all(|input| input.url().is_some()).then_some(Self { stream, from, to })
        };
        let mut routes: Vec<_> =
            UdpUrl::COMPANION_OFFSETS.into_iter().filter_map(companion).collect();
        routes.insert(0, self);
        routes
    }
}

impl Plan {
    pub fn new(job: Job, routes: Vec<Route>) -> Self {
        let is_flow = matches!(job, Job::Sign(_) | Job::Verify(_));
        let routes = routes.into_iter().map(Route::with_bound_inputs);
        let routes = if is_flow {
            routes.flat_map(Route::with_companions).collect()
        } else {
            routes.collect()
        };
        Self {
            job,
            routes,
            further_streams: Vec::new(),
            detached: Vec::new(),
            pace: false,
            threads: 1,
            files_read: Vec::new(),
            report: None,
            allows_silence: false,
            default_state: DefaultState::None,
        }
    }

    /// With the endpoints that manifests go to, or come from.
    pub fn detached_at(self, endpoints: &[Endpoint]) -> Self {
        let place =
            |it: &Endpoint| if self.job.is_signer() { it.clone() } else { it.clone().into_input() };
        Self { detached: endpoints.iter().map(place).collect(), ..self }
    }

    /// Refuses all that can be seen to be wrong without opening an endpoint.
    pub fn check(&self) -> Result<()> {
        self.check_files()?;
        self.check_network()?;
        match &self.job {
            Job::Sign(job) => {
                job.check_room(&self.outputs())?;
                // Whoever joins a group has chosen to take what its senders send.
                let inputs = self.inputs().filter_map(Endpoint::url).filter(|_| !job.any_source);
                inputs
                    .filter(|url| !url.address.ip().is_multicast())
                    .try_for_each(|url| url.ensure_known_senders())?;
            }
            Job::Verify(job) => {
                job.strength.check(&job.keys)?;
                ensure!(
                    job.completeness.is_none() || self.sockets().is_none(),
                    "--whole and --partial are for files and pipes; on a network, loss is counted"
                );
                Verifier::new(job.keys.clone(), &job.options(self.sockets().is_some()))
                    .map_err(|cause| anyhow!("{cause}; lower --max-age or --max-skew"))?;
            }
            _ => {}
        }
        let mut names = HashSet::new();
        for naming in self.namings()? {
            let is_distinct = naming.fixed().is_none_or(|stream| names.insert(stream));
            ensure!(is_distinct, "two streams are both {naming}; give each a name of its own");
        }

        for group in self.output_groups() {
            let mut seen = HashSet::new();
            group
                .iter()
                .find(|output| !seen.insert(*output))
                .map_or(Ok(()), |twice| bail!("{twice} is named for two outputs"))?;
        }

        let is_live = self.sockets().is_some();
        ensure!(
            is_live || self.inputs().count() == 1,
            "several inputs must all be network endpoints; `mergecap` joins captures"
        );
        ensure!(
            self.further_streams.is_empty() || !(is_live || self.job.is_signer()),
            "only a verifier of a file or pipe takes --stream more than once; `sigcast run` gives each stream its own endpoints"
        );
        ensure!(
            self.further_streams.len() < MAX_STREAM_NAMES,
            "--stream is given more often than the limit of {MAX_STREAM_NAMES}"
        );
        let has_times = is_live || matches!(self.inputs().next(), Some(Endpoint::Capture(_)));
        ensure!(
            !self.pace || has_times,
            "--pace needs times, which only a capture or the network has"
        );
        ensure!(
            !self.detached.iter().any(|e| matches!(e, Endpoint::Raw { .. })),
            "raw: cannot hold manifests; use a capture or lines:PATH"
        );
        match &self.job {
            Job::Sign(job) if job.blocking.redundancy.is_some() => {
                ensure!(job.mtu >= 560, "--detached needs an MTU of at least 560");
                if let Some(shared) = self
                    .routes
                    .iter()
                    .flat_map(|route| &route.to)
                    .find(|to| self.detached.contains(to))
                {
                    bail!(
                        "{shared} is named for both payloads and manifests; give --detached an endpoint of its own"
                    );
                }
            }
            Job::Verify(job) if is_live => {
                let doubles = job.monitor
                    && !self.detached.is_empty()
                    && self.routes.iter().any(|route| route.from.len() > 1);
                ensure!(
                    !doubles,
                    "monitoring a detached flow passes on all that comes, so several inputs would double it"
                );
                ensure!(
                    self.detached.iter().all(|e| e.url().is_some()),
                    "a live flow needs its manifests from the network too"
                );
            }
            Job::Verify(_) => ensure!(
                self.detached.len() <= 1,
                "a file has one source of manifests; `mergecap` joins captures"
            ),
            _ => {}
        }
        Ok(())
    }

    pub fn files_written(&self) -> impl Iterator<Item = &Path> {
        let own = match &self.job {
            Job::VerifyCommands(job) => [job.state.as_deref(), None, None],
            Job::VerifyForGroup(job) => [job.state.as_deref(), None, None],
            Job::Verify(job) => {
                [job.state.as_deref(), job.verdicts.as_deref(), job.seals.as_deref()]
            }
            _ => [None; 3],
        };
        let outputs = self.outputs().into_iter().filter_map(Endpoint::path);
        outputs.chain(own.into_iter().flatten()).chain(self.report.as_deref())
    }

    fn check_files(&self) -> Result<()> {
        let manifests_read = self.detached.iter().filter(|_| !self.job.is_signer());
        let read = self.inputs().chain(manifests_read).filter_map(Endpoint::path);
        files::ensure_distinct(
            read.chain(self.files_read.iter().map(PathBuf::as_path)),
            self.files_written(),
        )?;
        let strips = match &self.job {
            Job::Verify(_) | Job::VerifyCommands(_) => true,
            Job::VerifyForGroup(job) => !job.keeps_trailers,
            _ => false,
        };
        let written = self.outputs().into_iter().filter_map(Endpoint::path);
        written.filter(|_| strips).try_for_each(super::ensure_not_signed)?;
        self.outputs()
            .into_iter()
            .try_for_each(|output| output.ensure_same_kind(self.carried_to(output)))
    }

    fn check_network(&self) -> Result<()> {
        let mut by_port = HashMap::<u16, Vec<&UdpUrl>>::new();
        for input in self.sockets().unwrap_or_default() {
            let others = by_port.entry(input.address.port()).or_default();
            ensure!(
                input.address.port() == 0 || !others.contains(&input),
                "{input} is named as an input twice{}",
                input.advice()
            );
            others.push(input);
        }
        for output in self.outputs().into_iter().filter_map(Endpoint::url) {
            ensure!(
                !output.address.ip().is_unspecified(),
                "{output}: an output needs a host, as in udp://127.0.0.1:5000"
            );
            ensure!(output.address.port() != 0, "{output}: an output needs a port other than 0");
            if let Some(input) = by_port
                .get(&output.address.port())
                .into_iter()
                .flatten()
                .find(|input| input.hears(output))
            {
                bail!(
                    "{output} is both an input and an output, so packets would go round for ever; change a port{}",
                    input.advice()
                );
            }
        }
        Ok(())
    }

    /// Every input of a route. An item's `line` is a position in this order; a verifier's
    /// manifest sockets come after.
    pub(crate) fn inputs(&self) -> impl Iterator<Item = &Endpoint> {
        self.routes.iter().flat_map(|route| &route.from)
    }

    /// All that is listened on, or `None` if the input is a file.
    pub(crate) fn sockets(&self) -> Option<Vec<&UdpUrl>> {
        let mut urls: Vec<_> = self.inputs().map(Endpoint::url).collect::<Option<_>>()?;
        if let Job::Verify(_) = self.job {
            urls.extend(self.detached.iter().filter_map(Endpoint::url));
        }
        Some(urls)
    }

    /// The position of each input's route.
    pub(crate) fn route_of_each_line(&self) -> Vec<usize> {
        self.routes
            .iter()
            .enumerate()
            .flat_map(|(at, route)| route.from.iter().map(move |_| at))
            .collect()
    }

    /// Each route's outputs, and after them a signer's outputs for manifests.
    pub(crate) fn output_groups(&self) -> impl Iterator<Item = &[Endpoint]> {
        let manifests = self.job.is_signer().then_some(&self.detached[..]);
        self.routes.iter().map(|route| &route.to[..]).chain(manifests)
    }

    /// Every output, once.
    pub fn outputs(&self) -> Vec<&Endpoint> {
        let mut seen = HashSet::new();
        self.output_groups().flatten().filter(|output| seen.insert(*output)).collect()
    }

    /// How each route's stream is named.
    pub(crate) fn namings(&self) -> Result<Vec<Naming>> {
        let is_signer = self.job.is_signer();
        self.routes
            .iter()
            .map(|route| route.naming(if is_signer { &route.to } else { &route.from }))
            .collect()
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

    pub(crate) fn open_source(&self) -> Result<Box<dyn Source>> {
        if let Some(urls) = self.sockets().filter(|_| !self.job.is_for_group()) {
            return Ok(Box::new(UdpSource::open(&urls)?));
        }
        let tunnels = match (&self.job, self.detached.first()) {
            (Job::SignForGroup(_), _) => Tunnels::Closed,
            (Job::Sign(_), _) => Tunnels::OpenForDatagrams,
            (Job::Verify(job), Some(manifests)) => {
                let names = Vec::from_iter(
                    self.routes[0].stream.iter().chain(&self.further_streams).cloned(),
                );
                super::tunnels_by_manifests(manifests, job.keys.iter().map(Trust::key), names)
            }
            _ => Tunnels::Open,
        };
        let carries = match self.job {
            Job::SignCommands(_) => Carries::Text,
            Job::VerifyForGroup(GroupVerifying { is_wrapped: true, .. }) => Carries::Packets,
            _ if self.job.is_for_group() => Carries::Ip,
            _ if !self.job.is_signer() && self.detached.is_empty() => Carries::Packets,
            _ => Carries::Payloads,
        };
        let file = self.routes[0].from[0].open_source_with(carries, tunnels)?;
        Ok(if self.pace { Box::new(Replay::new(file)) } else { file })
    }

    /// Whether ages are held against the times of a stored capture's frames.
    pub(crate) fn needs_times(&self, input: Pace) -> bool {
        let max_age = match &self.job {
            Job::Verify(job) => job.max_age,
            Job::VerifyCommands(job) => job.max_age.filter(|_| job.has_clock),
            Job::VerifyForGroup(job) => job.max_age,
            _ => None,
        };
        max_age.is_some_and(|limit| limit.0.is_some())
            && !input.is_followed()
            && matches!(self.inputs().next(), Some(Endpoint::Capture(_)))
    }

    /// `max_age` is what the user gave.
    pub(crate) fn liveness(&self, input: Pace, max_age: Option<Limit>) -> Liveness {
        match (input, self.inputs().next()) {
            (Pace::Live, _) => Liveness::Live,
            (Pace::Stored | Pace::Replayed, _) => Liveness::Stored,
            _ if max_age == Some(Limit(None)) => Liveness::Stored,
            (_, Some(Endpoint::Capture(_))) => Liveness::ByFirstFrame,
            _ => Liveness::Live,
        }
    }

    /// What tells this verifier's default state from another's, if it keeps one.
    pub(crate) fn state_identity(&self) -> Option<String> {
        let absolute = |path: &Path| match files::is_standard(path) {
            true => path.into(),
            false => std::path::absolute(path).unwrap_or_else(|_| path.into()),
        };
        let place = |endpoint: &Endpoint| match endpoint {
            Endpoint::Udp(url) => url.place(),
            file => file.path().map(absolute).unwrap_or_default().display().to_string(),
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

    /// What a reload cannot change, by name.
    pub(crate) fn fixed_settings(&self) -> Vec<(&'static str, String)> {
        let mut fixed = vec![
            ("the choice of [sign] or [verify]", self.job.is_signer().to_string()),
            ("whether the flow is detached", self.detached.is_empty().to_string()),
            ("threads", self.threads.to_string()),
            ("pace", self.pace.to_string()),
        ];
        if self.sockets().is_none() {
            fixed.push((
                "an input that is no socket",
                format!("{:?}", Vec::from_iter(self.inputs())),
            ));
        }
        if let Job::Verify(Verifying { max_age, hold, state, strength, max_skew, seals, .. }) =
            &self.job
        {
            fixed.extend([
                ("max_age", format!("{max_age:?}")),
                ("hold", format!("{hold:?}")),
                ("max_skew", format!("{max_skew:?}")),
                ("seals", format!("{seals:?}")),
                ("state", format!("{state:?}")),
                ("level or min_strength", format!("{strength:?}")),
            ]);
        }
        fixed
    }
}
