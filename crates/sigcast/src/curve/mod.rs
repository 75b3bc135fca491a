//! BLS12-381, on `blst`. All arithmetic is constant-time unless its name says otherwise.

mod comb;
mod sys;

pub(crate) use comb::{G1Comb, GtComb, PublicComb};
pub(crate) use sys::{G1, G2, Gt, Lines, Scalar};

use zeroize::Zeroizing;

use crate::hash::Xof;
use crate::{Error, random};

impl Scalar {
    pub(crate) fn hash(label: &str, parts: &[&[u8]]) -> Self {
        let mut wide = Zeroizing::new([0; 64]);
        Xof::labelled(label, parts).read(&mut *wide);
        Self::reduce(&wide)
    }

    pub(crate) fn random<const N: usize>() -> Result<[Self; N], Error> {
        let mut wide = Zeroizing::new([[0; 64]; N]);
        random::fill(wide.as_flattened_mut())?;
        Ok(wide.each_ref().map(Self::reduce))
    }
}

#[cfg(test)]
pub(crate) mod tests;
