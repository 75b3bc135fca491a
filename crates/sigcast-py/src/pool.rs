//! Filling a signer's pool of masks or tokens.

use pyo3::Python;

use crate::error::Result;

/// Runs `make_one` without the GIL, until the pool is full or `most` are made. Returns how many were.
pub fn refill(
    py: Python<'_>,
    most: usize,
    make_one: impl Fn() -> std::result::Result<bool, sigcast::Error> + Sync,
) -> Result<usize> {
    py.detach(|| {
        let mut made = 0;
        while made < most && make_one()? {
            made += 1;
        }
        Ok(made)
    })
}
