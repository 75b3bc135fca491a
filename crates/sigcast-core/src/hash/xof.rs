//! SHAKE256, for outputs wider than a digest. Its state is wiped on drop.

use shake::{ExtendableOutput, Shake256, Shake256Reader, Update, XofReader};

pub struct Xof(Shake256Reader);

impl Xof {
    /// Absorbs `label`, a zero byte, then `parts`. Only the last part may vary in length.
    pub fn labelled(label: &str, parts: &[&[u8]]) -> Self {
        let mut hash = Shake256::default();
        [label.as_bytes(), &[0]].iter().chain(parts).for_each(|part| hash.update(part));
        Self(hash.finalize_xof())
    }

    pub fn read(&mut self, bytes: &mut [u8]) {
        self.0.read(bytes);
    }
}
