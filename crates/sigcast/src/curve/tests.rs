use super::*;

/// Encodings off the curve, off the subgroup, of the identity, and of an x beyond the field.
pub(crate) fn bad_points() -> [[u8; 48]; 4] {
    let with = |first, last| {
        let mut bytes = [0; 48];
        (bytes[0], bytes[47]) = (first, last);
        bytes
    };
    let mut beyond = [0xff; 48];
    beyond[0] = 0x9f;
    [with(0x80, 1), with(0x80, 4), with(0xc0, 0), beyond]
}

#[test]
fn only_points_of_the_subgroup_decode() {
    assert!(bad_points().iter().all(|bytes| G1::decode(bytes).is_none()));
    assert!(blst::min_pk::PublicKey::uncompress(&bad_points()[1]).is_ok(), "it is on the curve");
    let point = G1::hash("test", b"");
    assert!(G1::decode(&point.encode()) == Some(point));
    assert!(G2::decode(&G2::default().encode()).is_none());
}

#[test]
fn a_point_of_the_twist_outside_g2_does_not_decode() {
    let with_x = |x| {
        let mut bytes = [0; 96];
        (bytes[0], bytes[95]) = (0x80, x);
        bytes
    };
    // About half of all x are on the curve, and the cofactor leaves none of these in the subgroup.
    let (on_curve, off_curve): (Vec<_>, Vec<_>) =
        (1..=16).map(with_x).partition(|bytes| blst::min_pk::Signature::uncompress(bytes).is_ok());
    assert!(!on_curve.is_empty() && !off_curve.is_empty());
    assert!(on_curve.iter().chain(&off_curve).all(|bytes| G2::decode(bytes).is_none()));
    let inside = (G2::generator() * Scalar::from(7)).encode();
    assert!(G2::decode(&inside).is_some_and(|point| point.encode() == inside));
}

#[test]
fn a_scalar_has_one_encoding() {
    let mut bytes = (-Scalar::from(1)).encode();
    assert!(Scalar::decode(&bytes).is_some());
    bytes[31] += 1;
    assert!(Scalar::decode(&bytes).is_none());
}

#[test]
fn tables_agree_with_plain_products() {
    let (point, other) = (G1::hash("test", b"base"), G2::generator());
    let (secret, public) = (G1Comb::new(point), PublicComb::new(point));
    let (powers, lines) = (GtComb::new(Gt::pairing(point, other)), Lines::new(other));
    let drawn = (0..20).map(|n| Scalar::hash("test", &[&[n]]));
    for factor in drawn.chain([0, 1, 15, 16, 255].map(Scalar::from)).chain([-Scalar::from(1)]) {
        let product = point * factor;
        assert!(secret.times(factor) == product && public.times_vartime(factor) == product);
        assert!(powers.power(factor) == Gt::pairing(point, other * factor));
        assert!(powers.power(factor) == Gt::product([(product, &lines)]));
    }
}
