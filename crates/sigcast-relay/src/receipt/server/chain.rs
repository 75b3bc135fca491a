//! Signs the issue log as a log, on a thread beside the server, so that no line can be removed unseen.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;

use anyhow::{Result, anyhow};
use sigcast::log::Signer;
use sigcast_io::os;

use super::{Credentials, ServerKey, Service};
use crate::log::{LogKey, LogSigner, TICK};

pub(super) struct Chain {
    /// Dropping it stops the thread.
    running: mpsc::Sender<()>,
    thread: JoinHandle<Result<()>>,
}

impl Chain {
    /// Returns once the signatures are open. If they fail later, the service is stopped.
    pub(super) fn start(service: &Arc<Service>, log: PathBuf) -> Result<Self> {
        let ((running, stopped), (opened, is_open)) = (mpsc::channel(), mpsc::channel());
        let service = service.clone();
        let thread = os::spawn("issue log", move || {
            follow(&service, &[log], &opened, &stopped).inspect_err(|_| service.stop())
        })?;
        let chain = Self { running, thread };
        match is_open.recv() {
            Ok(()) => Ok(chain),
            Err(_) => chain.finish().and(Err(anyhow!("the issue log could not be signed"))),
        }
    }

    /// Signs the last lines.
    pub(super) fn finish(self) -> Result<()> {
        drop(self.running);
        self.thread.join().map_err(|_| anyhow!("the issue log's signer crashed"))?
    }
}

fn follow(
    service: &Service,
    log: &[PathBuf],
    opened: &mpsc::Sender<()>,
    stopped: &mpsc::Receiver<()>,
) -> Result<()> {
    loop {
        let credentials = service.credentials();
        let mut signer = LogSigner::open(key_of(&credentials), log, Signer::HEARTBEAT)?;
        let _ = opened.send(());
        while Arc::ptr_eq(&credentials, &service.credentials()) {
            if !signer.step(true)? && stopped.recv_timeout(TICK) != Err(RecvTimeoutError::Timeout) {
                return signer.catch_up(|| false);
            }
        }
        // The next signer would call late what this one leaves.
        signer.step(true)?;
    }
}

fn key_of(credentials: &Credentials) -> LogKey {
    match &credentials.key {
        ServerKey::LongTerm(key) => LogKey::Plain(key.clone()),
        ServerKey::Delegated(key) => LogKey::Replica(key.clone()),
    }
}
