//! The SHA-256 rounds (FIPS 180-4, section 6.2.2), written once for every vector width.

pub(super) static ROUND_CONSTANTS: [u32; 64] = [
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2,
];

/// Compresses one chunk in every lane: `$state` is `[V; 8]` and `$words` is `[V; 16]`.
///
/// The calling module supplies `add`, `sub`, `splat`, `choose`, `majority`, `xor3`, `rotate!`,
/// `shift!`, and `settled`, which may keep the compiler from regrouping a sum.
macro_rules! compress_chunk {
    ($state:ident, $words:ident) => {{
        let mut v = $state;
        for (quarter, constants) in $crate::hash::rounds::ROUND_CONSTANTS.as_chunks::<16>().0.iter().enumerate() {
            if quarter == 0 {
                compress_chunk!(@sixteen v, $words, constants, false);
            } else {
                compress_chunk!(@sixteen v, $words, constants, true);
            }
        }
        for (word, working) in $state.iter_mut().zip(v) {
            *word = add(*word, working);
        }
    }};
    // Spelled out so that every index is a constant and the arrays live in registers.
    (@sixteen $v:ident, $w:ident, $k:ident, $expand:literal) => {
        compress_chunk!(@rounds $v, $w, $k, $expand, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
    };
    (@rounds $v:ident, $w:ident, $k:ident, $expand:literal, $($round:literal)*) => {$({
        let t: usize = $round;
        if $expand {
            let (x, y) = ($w[(t + 1) % 16], $w[(t + 14) % 16]);
            let sigma0 = xor3(rotate!(x, 7), rotate!(x, 18), shift!(x, 3));
            let sigma1 = xor3(rotate!(y, 17), rotate!(y, 19), shift!(y, 10));
            $w[t] = add(add(add($w[t], sigma0), $w[(t + 9) % 16]), sigma1);
        }
        let [a, b, c, d, e, f, g, h] = $v;
        let sum0 = xor3(rotate!(a, 2), rotate!(a, 13), rotate!(a, 22));
        let sum1 = xor3(rotate!(e, 6), rotate!(e, 11), rotate!(e, 25));
        // Grouped so that `a` and `e` each depend on their last value through three instructions.
        let early = settled(add(settled(add(add(d, h), splat($k[t]))), $w[t]));
        let next_e = settled(add(settled(add(early, choose(e, f, g))), sum1));
        let next_a = add(settled(add(settled(sub(next_e, d)), majority(a, b, c))), sum0);
        $v = [next_a, a, b, c, next_e, e, f, g];
    })*};
}

pub(super) use compress_chunk;
