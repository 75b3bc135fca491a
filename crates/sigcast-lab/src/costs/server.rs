//! Starts this program as a receipt server on loopback, to be measured.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use sigcast::key::{PublicKey, Scheme, SecretKey};
use sigcast_io::{files, os};

/// The bearer token for documents. The server is on loopback, and its key is thrown away.
pub(crate) const TOKEN: &str = "only-for-the-benchmark";

/// Keeps its servers on the first core, and the caller on the last.
pub struct PinnedCores {
    cores: Vec<usize>,
}

pub struct Server {
    process: Child,
    pub key: PublicKey,
    pub http: SocketAddr,
    /// Only an Ed25519 server listens there.
    pub roughtime: SocketAddr,
}

impl PinnedCores {
    pub fn new() -> Result<Self> {
        Ok(Self { cores: os::cores()? })
    }

    pub fn start(&self, scheme: Scheme, batching: &str) -> Result<Server> {
        os::pin(&self.cores[..1])?;
        let server = Server::start(scheme, batching);
        os::pin(&self.cores[self.cores.len() - 1..])?;
        server
    }
}

impl Drop for PinnedCores {
    fn drop(&mut self) {
        let _ = os::pin(&self.cores);
    }
}

impl Server {
    pub fn start(scheme: Scheme, batching: &str) -> Result<Self> {
        os::raise_file_limit();
        let (key, directory) = (SecretKey::generate(scheme)?, tempfile::tempdir()?);
        let path = directory.path().join("bench.key");
        files::create_durably(&path, key.to_pem()?.expose().as_bytes(), 0o600)?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["receipt", "serve", "--http", "127.0.0.1:0", "--batching", batching]);
        command.arg("--key").arg(path);
        let tokens = directory.path().join("tokens");
        files::create_durably(&tokens, TOKEN.as_bytes(), 0o600)?;
        command.arg("--document-token-file").arg(tokens);
        let tells_time = scheme == Scheme::Ed25519;
        command.args(["--roughtime", "127.0.0.1:0"].iter().filter(|_| tells_time));
        let process = command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn()?;

        let nowhere = SocketAddr::from(([127, 0, 0, 1], 0));
        let mut server =
            Self { process, key: key.public_key().clone(), http: nowhere, roughtime: nowhere };
        let mut said = String::new();
        let log = server.process.stderr.take().context("the server has no log")?;
        for line in BufReader::new(log).lines() {
            said = line?;
            match said.rsplit_once("://") {
                Some((start, address)) if start.ends_with("http") => {
                    server.http = address.parse()?
                }
                Some((_, address)) => server.roughtime = address.parse()?,
                None => {}
            }
            if server.http != nowhere && (server.roughtime != nowhere || !tells_time) {
                return Ok(server);
            }
        }
        bail!("the server did not start: {said}")
    }

    /// `None` where the system does not tell.
    pub(crate) fn cpu_time(&self) -> Option<Duration> {
        os::cpu_time(self.process.id()).ok()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
