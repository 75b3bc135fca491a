//! Takes a forward-secure signer's announcements and seals to every output that carries its flow.

use anyhow::Result;
use sigcast::Error;

use super::Outputs;
use crate::endpoint::{Kept, Origin};

#[derive(Default)]
pub(super) struct Notices {
    /// For each group of outputs, whether anything has gone there.
    is_in_use: Vec<bool>,
    /// In a capture a notice is a frame like this one, so that it stays with its flow.
    pattern: Option<Kept>,
}

impl Notices {
    pub(super) fn note_route(&mut self, route: usize) {
        self.is_in_use.resize(self.is_in_use.len().max(route + 1), false);
        self.is_in_use[route] = true;
    }

    /// After a reload, when the routes have new numbers.
    pub(super) fn use_routes(&mut self, routes: std::ops::Range<usize>) {
        self.is_in_use.clear();
        routes.for_each(|route| self.note_route(route));
    }

    pub(super) fn imitate(&mut self, origin: Option<&Origin<'_>>) {
        self.pattern =
            origin.map(|origin| self.pattern.take().unwrap_or_default().holding(origin, &[]));
    }

    /// Writes what `produce` gives.
    pub(super) fn send(
        &self,
        outputs: &mut Outputs,
        produce: impl FnOnce(&mut dyn FnMut(&[u8])) -> Result<(), Error>,
    ) -> Result<()> {
        let (pattern, mut written) = (self.pattern.as_ref().and_then(Kept::origin), Ok(()));
        produce(&mut |datagram| {
            let mut routes = (0..self.is_in_use.len()).filter(|&route| self.is_in_use[route]);
            if let (Some(origin), Ok(())) = (&pattern, &written) {
                written = routes.try_for_each(|route| outputs.write(route, origin, datagram));
            }
        })?;
        written
    }
}
