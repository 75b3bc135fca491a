//! The input's headers on their way to the output. A payload that has waited for its manifest may be
//! written after the boundary that ends its part of the input. That part's headers are then written again.

use anyhow::{Result, ensure};
use sigcast_io::{Batch, Kind, Origin};

use crate::stage::Outputs;

const MAX_BYTES: usize = 16 << 20;

/// Where a part's headers start among those kept.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct PartId(usize);

#[derive(Default)]
pub(super) struct Parts {
    headers: Batch,
    pub(super) current: PartId,
    written: PartId,
}

impl Parts {
    pub(super) fn is_full(&self) -> bool {
        self.headers.held_bytes() > MAX_BYTES
    }

    /// Earlier parts are kept only while `any_waiting`.
    pub(super) fn add(
        &mut self,
        header: &Origin<'_>,
        any_waiting: bool,
        outputs: &mut Outputs,
    ) -> Result<()> {
        if header.item.kind == Kind::Boundary {
            if !any_waiting {
                self.headers.clear();
            }
            self.current = PartId(self.headers.len());
            self.written = self.current;
        }
        self.enter(self.current, outputs)?;
        ensure!(any_waiting || !self.is_full(), "a section's headers pass the limit of 16 MiB");
        self.headers.push_copy(header, header.body());
        outputs.copy(header)
    }

    /// Makes the output ready for an item of `part`.
    #[inline]
    pub(super) fn enter(&mut self, part: PartId, outputs: &mut Outputs) -> Result<()> {
        if std::mem::replace(&mut self.written, part) == part {
            return Ok(());
        }
        let headers = self.headers.iter().skip(part.0).enumerate();
        let mut own = headers.take_while(|(at, it)| *at == 0 || it.item.kind != Kind::Boundary);
        own.try_for_each(|(_, header)| outputs.copy(&header))
    }
}
