//! The threads of `--threads`. With one, no thread is started.

use std::sync::Arc;

use anyhow::{Context, Result};
use rayon::{ThreadPool, ThreadPoolBuilder};
use sigcast::Workers;

#[derive(Clone)]
pub struct Pool(Option<Arc<ThreadPool>>);

impl Pool {
    pub fn new(threads: usize) -> Result<Self> {
        let pool = (threads > 1).then(|| ThreadPoolBuilder::new().num_threads(threads).build());
        let pool = pool.transpose().map_err(sigcast_io::os::thread_failure);
        Ok(Self(
            pool.with_context(|| format!("cannot have {threads} threads, so lower --threads"))?
                .map(Arc::new),
        ))
    }

    pub fn of_all_cores() -> Result<Self> {
        Self::new(std::thread::available_parallelism().map_or(1, usize::from).max(2))
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn workers(&self) -> Option<&dyn Workers> {
        self.is_shared().then_some(self)
    }

    /// Runs the relay's loop as one of the threads, so that it takes its share of the work.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        match &self.0 {
            Some(pool) => pool.install(work),
            None => work(),
        }
    }
}

impl Workers for Pool {
    fn join(&self, first: &mut (dyn FnMut() + Send), second: &mut (dyn FnMut() + Send)) {
        rayon::join(first, second);
    }
}
