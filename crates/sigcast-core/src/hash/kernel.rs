//! Chooses the compression code for this processor, once, and dispatches to it.
#![allow(unsafe_code)]

use sha2::block_api::compress256;

use super::{Chunk, State};
#[cfg(target_arch = "x86_64")]
use super::{avx2, avx512, scheduler, sha_ext};
#[cfg(target_arch = "x86_64")]
use crate::cpu::has;

/// A kernel that this processor can run: only [`Kernel::supported`] makes one.
#[derive(Clone, Copy)]
pub(super) struct Kernel(Kind);

#[derive(Clone, Copy)]
enum Kind {
    #[cfg(target_arch = "x86_64")]
    Avx512AndSha,
    #[cfg(target_arch = "x86_64")]
    Sha,
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    Portable,
}

impl Kernel {
    #[cfg(not(feature = "std"))]
    pub(super) fn chosen() -> Self {
        Self::supported().next().unwrap_or(Self(Kind::Portable))
    }

    #[cfg(feature = "std")]
    pub(super) fn chosen() -> Self {
        use std::sync::LazyLock;
        static CHOSEN: LazyLock<Kernel> = LazyLock::new(|| {
            let wanted = std::env::var("SIGCAST_HASH").unwrap_or_default();
            Kernel::supported()
                .find(|kernel| kernel.name() == wanted)
                .or_else(|| Kernel::supported().next())
                .unwrap_or(Kernel(Kind::Portable))
        });
        *CHOSEN
    }

    /// The kernels that this processor can run, fastest first.
    pub(super) fn supported() -> impl Iterator<Item = Self> {
        #[cfg(target_arch = "x86_64")]
        let tuned = {
            let sha = has!("sha") && has!("sse4.1");
            let avx2 = has!("avx2");
            let avx512 = avx2 && has!("avx512f") && has!("avx512bw");
            [
                (avx512 && sha).then_some(Kind::Avx512AndSha),
                sha.then_some(Kind::Sha),
                avx512.then_some(Kind::Avx512),
                avx2.then_some(Kind::Avx2),
            ]
        };
        #[cfg(not(target_arch = "x86_64"))]
        let tuned = [None];
        tuned.into_iter().flatten().chain([Kind::Portable]).map(Self)
    }

    pub(super) fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512AndSha => "avx512+sha",
            #[cfg(target_arch = "x86_64")]
            Kind::Sha => "sha",
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 => "avx512",
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2 => "avx2",
            Kind::Portable => "portable",
        }
    }

    /// Compresses each input into its state. A wide kernel runs while it has enough busy lanes to
    /// beat the next narrower one, which takes over what is left.
    pub(super) fn compress_all(self, states: &mut [State], inputs: &mut [&[Chunk]]) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: `supported` made this value only after detecting the features that its arm uses.
        unsafe {
            match self.0 {
                Kind::Avx512AndSha => {
                    scheduler::run(states, inputs, 9, |s, i, n| avx512::compress(s, i, n));
                    scheduler::run::<4>(states, inputs, 4, |s, i, n| sha_ext::compress(s, i, n));
                    scheduler::run::<2>(states, inputs, 2, |s, i, n| sha_ext::compress(s, i, n));
                }
                Kind::Sha => {
                    scheduler::run::<4>(states, inputs, 4, |s, i, n| sha_ext::compress(s, i, n));
                    scheduler::run::<2>(states, inputs, 2, |s, i, n| sha_ext::compress(s, i, n));
                }
                Kind::Avx512 => {
                    scheduler::run(states, inputs, 2, |s, i, n| avx512::compress(s, i, n))
                }
                Kind::Avx2 => scheduler::run(states, inputs, 2, |s, i, n| avx2::compress(s, i, n)),
                Kind::Portable => {}
            }
        }
        for (state, input) in states.iter_mut().zip(inputs) {
            if !input.is_empty() {
                compress256(state, input);
            }
        }
    }
}
