//! What a verifier stores across a restart, as `docs/formats/device.md` specifies it.

use sigcast_core::bytes::Writer;
use sigcast_core::command::Serial;
use sigcast_core::{KeyId, Stream, Timestamp, hash};

use crate::{Settings, Status};

const VERSION: u8 = 1;
const FIELDS_LEN: usize = 18;

pub(crate) type Stored = [u8; 32];

#[derive(Clone, Copy, Default)]
pub(crate) struct State {
    /// The newest of all that has been accepted. In a flow only its time counts.
    pub(crate) newest: Serial,
    pub(crate) is_unsafe: bool,
}

impl State {
    pub(crate) fn load(settings: &Settings, key: KeyId) -> Result<Self, Status> {
        let Some(stored) = settings.state else { return Ok(Self::default()) };
        let number = |at: usize| u64::from_be_bytes(stored[2..].as_chunks().0[at]);
        let newest = Serial::new(Timestamp::from_micros(number(0)), number(1));
        let state = Self { newest, is_unsafe: stored[1] == 1 };
        (state.store(key, &settings.stream) == stored).then_some(state).ok_or(Status::BadState)
    }

    pub(crate) fn store(self, key: KeyId, stream: &Stream) -> Stored {
        let mut stored = Stored::default();
        let (fields, check) = stored.split_at_mut(FIELDS_LEN);
        let mut out = Writer(fields);
        out.put([VERSION, self.is_unsafe.into()]);
        out.put(self.newest.signed_at().as_micros().to_be_bytes());
        out.put(self.newest.number().to_be_bytes());
        let parts = [key.as_bytes(), &stream.subject()[..], fields];
        check.copy_from_slice(&hash::labelled("sigcast/1/device-state", &parts)[..check.len()]);
        stored
    }
}
