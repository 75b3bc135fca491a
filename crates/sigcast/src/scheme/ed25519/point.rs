//! Points of the curve in extended coordinates (Hisil, Wong, Carter and Dawson), one in each lane.
//!
//! The addition law is complete, so no case is special and no Z is ever zero.

use sigcast_core::lanes::{Multiplier, OneLane, regroup};

use super::field::{Factor, LIMB_BITS, Loose};

pub(super) type Encoding = [u8; 32];

#[derive(Clone, Copy)]
pub(super) struct Point<L> {
    x: Loose<L>,
    y: Loose<L>,
    z: Loose<L>,
    t: Loose<L>,
}

/// A point that is ready to be added: y + x, y − x and 2d·x·y.
#[derive(Clone, Copy)]
pub(super) struct Addend<L>(pub(super) [Factor<L>; 3]);

impl<L: Multiplier> Point<L> {
    #[inline(always)]
    pub(super) fn identity() -> Self {
        Self { x: Loose::small(0), y: Loose::small(1), z: Loose::small(1), t: Loose::small(0) }
    }

    /// Subtracts in the lanes where `is_negative` is all ones, and adds in the rest.
    #[inline(always)]
    pub(super) fn add(&mut self, Addend([sum, difference, product]): Addend<L>, is_negative: L) {
        let a = (self.y - self.x) * Factor::select(is_negative, sum, difference);
        let b = (self.y + self.x) * Factor::select(is_negative, difference, sum);
        let (c, d) = (self.t.factor() * product, self.z.doubled());
        let (e, below, above, h) = (b - a, d - c, d + c, b + a);
        let f = Factor::select(is_negative, above, below);
        let g = Factor::select(is_negative, below, above);
        *self = Self { x: e * f, y: g * h, z: below * above, t: e * h };
    }

    /// Writes the encodings of the lanes of all `points` in order, for as many as there is room.
    #[inline(always)]
    pub(super) fn encode_all(points: &mut [Self], encodings: &mut [Encoding]) {
        Self::divide_by_z(points);
        for (point, encodings) in points.iter().zip(encodings.chunks_mut(L::COUNT)) {
            let mut words = regroup(&point.y.canonical(), LIMB_BITS, 64);
            words[3] = words[3] | point.x.canonical()[0] << 63;
            super::store(words, encodings);
        }
    }

    /// Makes x and y affine, with one inversion for all points. It leaves z and t meaningless.
    #[inline(always)]
    fn divide_by_z(points: &mut [Self]) {
        let mut product = Factor::small(1) * Factor::small(1);
        for point in points.iter_mut() {
            (point.t, product) = (product, product.factor() * point.z.factor());
        }
        let mut inverse = product.factor().inverse();
        for point in points.iter_mut().rev() {
            let own = inverse.times(point.t.factor());
            (point.x, point.y) = (point.x.factor() * own, point.y.factor() * own);
            inverse = inverse.times(point.z.factor());
        }
    }
}

/// What building tables needs. Tables are public, and are built once.
pub(super) struct Curve {
    d: Factor<OneLane>,
}

impl Curve {
    pub(super) fn new() -> Self {
        Self {
            d: (Loose::small(0) - Loose::small(121_665)).times(Factor::small(121_666).inverse()),
        }
    }

    /// Finds x as RFC 8032, section 5.1.3 does. The encoding must be known to be that of a point.
    pub(super) fn decode_vartime(&self, encoding: &Encoding) -> Point<OneLane> {
        let words: [OneLane; 4] = super::words(encoding).map(std::num::Wrapping);
        let (y, one) = (Factor(regroup(&words, 64, LIMB_BITS)), Factor::small(1));
        let (u, v) = (y * y - Loose::small(1), self.d * y.times(y) + Loose::small(1));
        let v_cubed = v.times(v).times(v);
        let mut x = u.times(v_cubed) * u.times(v_cubed).times(v_cubed).times(v).power_p58();
        if (x.factor().times(x.factor()) * v).canonical() != (u * one).canonical() {
            // 2 is no square, so its power (p − 1)/4 is a square root of −1.
            let root = Factor::small(2).power_p58();
            x = x.factor() * root.times(root).times(Factor::small(2));
        }
        if x.canonical()[0].0 & 1 != words[3].0 >> 63 {
            x = (Loose::small(0) - x) * one;
        }
        Point { x, y: y * one, z: Loose::small(1), t: x.factor() * y.times(one) }
    }

    /// The same points, with every limb below 2^51. It leaves `points` meaningless.
    pub(super) fn addends(&self, points: &mut [Point<OneLane>]) -> Vec<Addend<OneLane>> {
        Point::divide_by_z(points);
        let addend = |&Point { x, y, .. }: &Point<OneLane>| {
            let product = (x.doubled().factor() * y.factor()).factor().times(self.d);
            Addend([y + x, y - x, product].map(|part| Factor(Loose(part.0).canonical())))
        };
        points.iter().map(addend).collect()
    }
}
