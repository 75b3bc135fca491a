//! What verifying needs of `sys`, from `crypto-bigint`, where aws-lc does not build.

use crypto_bigint::modular::{BoxedMontyForm, BoxedMontyParams};
use crypto_bigint::{BoxedUint, Odd};

use super::number::{Limb, Number};

fn boxed(limbs: &[Limb]) -> BoxedUint {
    let bytes = Vec::from_iter(limbs.iter().flat_map(|limb| limb.to_le_bytes()));
    BoxedUint::from_le_slice_vartime(&bytes)
}

fn number(boxed: &BoxedUint) -> Number {
    Number::from_bytes(&boxed.to_be_bytes())
}

/// What Montgomery products under one modulus need.
pub(super) struct Montgomery(BoxedMontyParams);

impl Montgomery {
    /// The modulus must be odd.
    pub(super) fn new(modulus: &[Limb]) -> Self {
        Self(BoxedMontyParams::new_vartime(Odd::new(boxed(modulus)).expect("callers check this")))
    }

    /// Sets `product` to `product · factor / R`. Without a factor it squares.
    pub(super) fn multiply(&self, product: &mut [Limb], factor: Option<&[Limb]>) {
        let form = |limbs| BoxedMontyForm::from_montgomery(boxed(limbs), &self.0);
        let result = form(product) * form(factor.unwrap_or(product));
        product.copy_from_slice(&number(result.as_montgomery()));
    }

    /// R² under the modulus.
    pub(super) fn r_squared(&self) -> Number {
        let r = BoxedMontyForm::one(&self.0).to_montgomery();
        number(BoxedMontyForm::new(r, &self.0).as_montgomery())
    }
}

/// Fermat's test of an odd number, which every prime passes.
pub(super) fn may_be_prime(candidate: &[Limb]) -> bool {
    let one = BoxedMontyForm::one(&Montgomery::new(candidate).0);
    one.double().pow(&boxed(candidate)) == one.double()
}

pub(super) fn is_square_vartime(number: &[Limb]) -> bool {
    boxed(number).checked_sqrt_vartime().is_some()
}

pub(super) fn remainder_vartime(number: &[Limb], divisor: u16) -> u32 {
    let halves = number.iter().rev().flat_map(|limb| [limb >> 32, limb & 0xffff_ffff]);
    halves.fold(0, |rest, half| (rest << 32 | half) % u64::from(divisor)) as u32
}
