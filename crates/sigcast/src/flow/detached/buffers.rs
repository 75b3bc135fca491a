//! Buffers for waiting payloads, kept for reuse.
//!
//! Buffers are sorted by size. In one pile, each would in time grow to fit the flow's longest
//! payload, and short payloads would fill the queue long before their bytes do.

/// Buffer sizes rise in steps of this many bytes.
const STEP: usize = 64;
const SIZES: usize = 32;
const MAX_KEPT: usize = 4096;

#[derive(Default)]
pub(super) struct SpareBuffers {
    by_size: [Vec<Vec<u8>>; SIZES],
    kept: usize,
}

impl SpareBuffers {
    /// Copies `payload` into a buffer that has room for a line feed after it.
    #[inline]
    pub(super) fn copy_of(&mut self, payload: &[u8]) -> Vec<u8> {
        let size = payload.len() / STEP;
        let spare = self.by_size.get_mut(size).and_then(Vec::pop).inspect(|_| self.kept -= 1);
        let mut buffer = spare.unwrap_or_else(|| Vec::with_capacity((size + 1) * STEP));
        payload.clone_into(&mut buffer);
        buffer
    }

    /// Keeps a buffer from [`Self::copy_of`] for reuse.
    #[inline]
    pub(super) fn keep(&mut self, buffer: Vec<u8>) {
        let size = (buffer.capacity() / STEP).wrapping_sub(1);
        if let Some(pile) = self.by_size.get_mut(size).filter(|_| self.kept < MAX_KEPT) {
            pile.push(buffer);
            self.kept += 1;
        }
    }
}

#[test]
fn a_buffer_is_reused_only_for_a_payload_of_about_its_size() {
    let (mut spares, mut rng) = (SpareBuffers::default(), fastrand::Rng::with_seed(1));
    for _ in 0..10_000 {
        let payload = vec![rng.u8(..); rng.usize(..3000)];
        let buffer = spares.copy_of(&payload);
        assert_eq!(buffer, payload);
        assert!((1..=STEP).contains(&(buffer.capacity() - payload.len())));
        spares.keep(buffer);
    }
    assert_eq!(spares.kept, SIZES);
}
