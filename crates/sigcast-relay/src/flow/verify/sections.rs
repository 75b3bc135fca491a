//! A capture's headers on their way to the output. A payload that has waited for its manifest may
//! be written after its section has ended; that section's headers are then written again.

use anyhow::Result;
use sigcast_io::{Batch, Kind, Origin};

use crate::stage::Outputs;

const MAX_BYTES: usize = 16 << 20;

/// Where a section's headers start among those kept.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct SectionId(usize);

#[derive(Default)]
pub(super) struct Sections {
    headers: Batch,
    current: SectionId,
    written: SectionId,
}

impl Sections {
    pub(super) fn current(&self) -> SectionId {
        self.current
    }

    pub(super) fn is_full(&self) -> bool {
        self.headers.held_bytes() > MAX_BYTES
    }

    /// Earlier sections are kept only while `any_waiting`.
    pub(super) fn add(
        &mut self,
        header: &Origin<'_>,
        any_waiting: bool,
        outputs: &mut Outputs,
    ) -> Result<()> {
        if header.item.kind == Kind::Section {
            if !any_waiting {
                self.headers.clear();
            }
            self.current = SectionId(self.headers.len());
            self.written = self.current;
        }
        self.enter(self.current, outputs)?;
        anyhow::ensure!(
            any_waiting || !self.is_full(),
            "a section's headers pass the limit of 16 MiB"
        );
        self.headers.push_copy(header, header.body());
        outputs.copy(0, header)
    }

    /// Makes the output ready for a frame of `section`.
    #[inline]
    pub(super) fn enter(&mut self, section: SectionId, outputs: &mut Outputs) -> Result<()> {
        if std::mem::replace(&mut self.written, section) == section {
            return Ok(());
        }
        let own = self
            .headers
            .iter()
            .skip(section.0)
            .enumerate()
            .take_while(|(at, header)| *at == 0 || header.item.kind != Kind::Section);
        own.into_iter().try_for_each(|(_, header)| outputs.copy(0, &header))
    }
}
