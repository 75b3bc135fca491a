//! What a relay is to do, whether flags or a file said so.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use sigcast::flow::{Degree, NodeWidth, SignerOptions};
use sigcast::key::{PublicKey, SecretKey};

use crate::endpoint::{Carries, Endpoint, Source, UdpSource, UdpUrl};
use crate::files;
use crate::units::Limit;

pub struct Plan {
    pub job: Job,
    pub routes: Vec<Route>,
    pub threads: usize,
    /// Keys and the like, which no output may overwrite.
    pub files_read: Vec<PathBuf>,
    /// Reports and the like, which may overwrite no input.
    pub files_written: Vec<PathBuf>,
    /// A service may be stopped before anything has come. For a command that is a failure.
    pub allows_silence: bool,
}

pub enum Job {
    Sign(Signing),
    Verify(Verifying),
}

/// One stream's way through the relay.
pub struct Route {
    pub stream: Option<String>,
    pub from: Vec<Endpoint>,
    pub to: Vec<Endpoint>,
}

pub struct Signing {
    pub key: SecretKey,
    pub block: usize,
    pub delay: Option<Duration>,
    pub degree: Degree,
    pub node_width: NodeWidth,
    pub mtu: usize,
}

pub struct Verifying {
    pub keys: Vec<PublicKey>,
    /// `None` takes the default for the kind of input.
    pub max_age: Option<Limit>,
    pub state: Option<PathBuf>,
    /// Whether the first refusal of each kind is explained.
    pub explains: bool,
}

impl Signing {
    pub const DEFAULT_BLOCK: usize = 256;
    pub const DEFAULT_DELAY: Duration = Duration::from_millis(1);
    pub const DEFAULT_MTU: usize = 1500;

    pub fn new(key: SecretKey) -> Self {
        Self {
            key,
            block: Self::DEFAULT_BLOCK,
            delay: Some(Self::DEFAULT_DELAY),
            degree: Degree::BINARY,
            node_width: NodeWidth::Bytes32,
            mtu: Self::DEFAULT_MTU,
        }
    }

    pub fn options(&self) -> SignerOptions {
        SignerOptions::new()
            .block(self.block)
            .delay(self.delay)
            .degree(self.degree)
            .node_width(self.node_width)
    }
}

impl Verifying {
    pub fn new(keys: Vec<PublicKey>) -> Self {
        Self { keys, max_age: None, state: None, explains: true }
    }
}

impl Plan {
    pub fn new(job: Job, routes: Vec<Route>) -> Self {
        Self {
            job,
            routes,
            threads: 1,
            files_read: Vec::new(),
            files_written: Vec::new(),
            allows_silence: false,
        }
    }

    /// Refuses what would overwrite an input, or feed the relay its own output.
    pub fn check(&self) -> Result<()> {
        let read = self
            .inputs()
            .filter_map(Endpoint::path)
            .chain(self.files_read.iter().map(PathBuf::as_path));
        let written: Vec<&Path> = self.outputs().into_iter().filter_map(Endpoint::path).collect();
        files::ensure_distinct(
            read,
            written.into_iter().chain(self.files_written.iter().map(PathBuf::as_path)),
        )?;

        let listening: Vec<_> = self.inputs().filter_map(Endpoint::url).collect();
        for output in self.outputs().into_iter().filter_map(Endpoint::url) {
            ensure!(
                !listening.iter().any(|input| input.hears(output)),
                "{output} is both an input and an output, so packets would go round for ever; change a port"
            );
        }
        Ok(())
    }

    /// Every input. An item's `line` is a position in this order.
    pub(super) fn inputs(&self) -> impl Iterator<Item = &Endpoint> {
        self.routes.iter().flat_map(|route| &route.from)
    }

    /// The position of each input's route.
    pub(super) fn route_of_each_line(&self) -> Vec<usize> {
        self.routes
            .iter()
            .enumerate()
            .flat_map(|(at, route)| route.from.iter().map(move |_| at))
            .collect()
    }

    /// Every output, once.
    pub(super) fn outputs(&self) -> Vec<&Endpoint> {
        let mut distinct = Vec::new();
        for output in self.routes.iter().flat_map(|route| &route.to) {
            if !distinct.contains(&output) {
                distinct.push(output);
            }
        }
        distinct
    }

    /// What the inputs carry, and what the outputs do.
    pub(super) fn carries(&self) -> (Carries, Carries) {
        match self.job {
            Job::Sign(_) => (Carries::Payloads, Carries::Packets),
            Job::Verify(_) => (Carries::Packets, Carries::Payloads),
        }
    }

    pub(super) fn open_source(&self) -> Result<Box<dyn Source>> {
        let inputs: Vec<_> = self.inputs().collect();
        if let [only] = inputs[..] {
            return only.open_source(self.carries().0);
        }
        match inputs.iter().map(|input| input.url()).collect::<Option<Vec<&UdpUrl>>>() {
            Some(urls) => Ok(Box::new(UdpSource::open(&urls)?)),
            None => bail!("several inputs must all be network endpoints"),
        }
    }
}
