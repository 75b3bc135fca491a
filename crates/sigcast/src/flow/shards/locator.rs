//! The coder's engine, with a shortcut for the erasure locator of a short code.
//!
//! The locator at a point is the product of its differences from all other erased points. The coder
//! finds it at all 65,536 points with two transforms, however few symbols there are. But the
//! differences from all other points multiply to one, so the locator is also the inverse of the
//! product over the few points that are not erased.

use reed_solomon_simd::engine::{
    DefaultEngine, Engine, GF_MODULUS, GF_ORDER, GfElement, ShardsRefMut, tables,
};

/// The shortcut's work grows with the square of the points. Up to here it beats the transforms.
pub(super) const MAX_POINTS: usize = 256;

/// Only for decoding a code whose symbols all lie among the first [`MAX_POINTS`] points.
#[derive(Default)]
pub(super) struct ShortCodeEngine(DefaultEngine);

impl Engine for ShortCodeEngine {
    fn fft(&self, data: &mut ShardsRefMut, at: usize, size: usize, used: usize, skew: usize) {
        self.0.fft(data, at, size, used, skew);
    }

    fn ifft(&self, data: &mut ShardsRefMut, at: usize, size: usize, used: usize, skew: usize) {
        self.0.ifft(data, at, size, used, skew);
    }

    fn mul(&self, symbol: &mut [[u8; 64]], logarithm: GfElement) {
        self.0.mul(symbol, logarithm);
    }

    /// Replaces each point's mark of erasure with the locator's logarithm. The decoder reads none
    /// beyond the last symbol that it has.
    fn eval_poly(erasures: &mut [GfElement; GF_ORDER], _: usize) {
        let (log, modulus) = (&tables::get_exp_log().log, u32::from(GF_MODULUS));
        let known = Vec::from_iter((0..MAX_POINTS).filter(|&point| erasures[point] == 0));
        let end = known.last().map_or(0, |last| last + 1);
        for (point, locator) in erasures[..end].iter_mut().enumerate() {
            // The table gives zero the modulus as its logarithm, so a point's own term adds nothing.
            let sum: u32 = known.iter().map(|other| u32::from(log[point ^ other])).sum();
            *locator = (modulus - sum % modulus) as GfElement;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shortcut_gives_the_coder_s_own_locator() {
        let mut rng = fastrand::Rng::with_seed(1);
        for points in [1, 2, 3, 15, 64, 127, 128, 200, MAX_POINTS] {
            let mut ours = [1; GF_ORDER];
            ours[..points].fill_with(|| rng.u16(..2));
            ours[points - 1] = 0;
            let mut theirs = ours;
            ShortCodeEngine::eval_poly(&mut ours, GF_ORDER);
            DefaultEngine::eval_poly(&mut theirs, GF_ORDER);
            assert!((0..points).all(|at| ours[at] % GF_MODULUS == theirs[at] % GF_MODULUS));
        }
    }
}
