//! Randomness comes straight from the operating system, so no fork or restart can repeat it.

use zeroize::Zeroizing;

use crate::Error;

#[cfg(not(target_family = "wasm"))]
pub(crate) fn fill(bytes: &mut [u8]) -> Result<(), Error> {
    getrandom::fill(bytes).map_err(|_| Error::Randomness)
}

/// WebAssembly has no randomness of its own, and only verifies.
#[cfg(target_family = "wasm")]
pub(crate) fn fill(_: &mut [u8]) -> Result<(), Error> {
    Err(Error::Randomness)
}

pub(crate) fn array<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    fill(&mut bytes)?;
    Ok(bytes)
}

pub(crate) fn seed() -> Result<Zeroizing<[u8; 32]>, Error> {
    let mut seed = Zeroizing::new([0; 32]);
    fill(&mut *seed).map(|()| seed)
}
