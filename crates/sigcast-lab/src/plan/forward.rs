//! The periods of a forward-secure key (ForwardDiffSig, sections V-D and VII-D).

/// In seconds.
pub const SHORTEST_PERIOD: f64 = 0.01;
const MAX_DEPTH: u32 = 32;
/// Past this depth a key has two layers.
const DEEPEST_TREE: u32 = 20;

/// In bytes.
#[derive(Clone, Copy)]
pub struct Sizes {
    pub signature: usize,
    pub public_key: usize,
    pub hash: usize,
    /// What else each packet carries.
    pub header: usize,
}

/// What the key has to last for.
#[derive(Clone, Copy)]
pub enum Span {
    Endless,
    Seconds(f64),
    /// Each packet is signed alone, with its period's proof.
    Transfer {
        bytes: f64,
        bits_per_second: f64,
        packet_bytes: f64,
    },
}

#[derive(Clone, Copy)]
pub struct Periods {
    pub depth: u32,
    pub interval: f64,
    pub signature_bytes: usize,
}

impl Sizes {
    /// The paper's equation 6. A second layer adds a key and a signature.
    pub fn signature_at(self, depth: u32) -> usize {
        (1 + usize::from(depth > DEEPEST_TREE)) * (self.signature + self.public_key)
            + self.hash * depth as usize
    }
}

impl Span {
    pub fn seconds(self, overhead: usize) -> f64 {
        match self {
            Self::Endless => f64::INFINITY,
            Self::Seconds(seconds) => seconds,
            Self::Transfer { bytes, bits_per_second, packet_bytes } => {
                8.0 * bytes / bits_per_second * (1.0 + overhead as f64 / packet_bytes)
            }
        }
    }

    /// The fewest periods, a power of two, of which none is longer than `longest`.
    pub fn periods(self, longest: f64, sizes: Sizes, counts_overhead: bool) -> Option<Periods> {
        if let Self::Endless = self {
            return Some(Periods { interval: longest, ..self.most_periods(sizes) });
        }
        let mut all = (1..=MAX_DEPTH).map(|depth| self.at(depth, sizes, counts_overhead));
        all.find(|periods| periods.interval <= longest)
    }

    pub fn most_periods(self, sizes: Sizes) -> Periods {
        self.at(MAX_DEPTH, sizes, true)
    }

    fn at(self, depth: u32, sizes: Sizes, counts_overhead: bool) -> Periods {
        let signature_bytes = sizes.signature_at(depth);
        let seconds =
            self.seconds(if counts_overhead { signature_bytes + sizes.header } else { 0 });
        Periods { depth, interval: seconds / 2f64.powi(depth as i32), signature_bytes }
    }
}

impl Periods {
    pub fn count(self) -> u64 {
        1 << self.depth
    }

    pub fn lifetime(self) -> f64 {
        self.interval * self.count() as f64
    }

    /// How many keys `keygen` makes for one tier.
    pub fn keys_to_make(self) -> u64 {
        if self.depth > DEEPEST_TREE {
            (1 << (self.depth / 2)) + (1 << self.depth.div_ceil(2))
        } else {
            self.count()
        }
    }
}
