//! Threads that the caller lends, since the library starts none.

use sigcast_core::lanes::MAX_LANES;

use crate::scheme::LANES;

/// A thread pool, for [`Receiver::receive_on`](crate::flow::Receiver::receive_on) and
/// [`ForwardKey::generate`](crate::key::ForwardKey::generate).
pub trait Workers: Sync {
    /// Runs both tasks, perhaps at once, and returns when both are done, as `rayon::join` does.
    fn join(&self, first: &mut (dyn FnMut() + Send), second: &mut (dyn FnMut() + Send));
}

/// Runs `work` on items that each need a signature made or checked, at most [`LANES`] at a time.
/// With `workers` the stretches are shorter, so that sixteen threads can each get one. Where there are
/// enough items, each stretch fills its vectors.
pub(crate) fn share_signatures<T: Send>(
    workers: Option<&dyn Workers>,
    items: &mut [T],
    work: &(impl Fn(&mut [T]) + Sync),
) {
    let share = match (workers, items.len()) {
        (None, _) => LANES,
        (Some(_), ..32) => 1,
        (Some(_), len) => (len / 16).next_multiple_of(2 * MAX_LANES).min(LANES),
    };
    share_out(workers, items, share, work);
}

fn share_out<T: Send>(
    workers: Option<&dyn Workers>,
    items: &mut [T],
    share: usize,
    work: &(impl Fn(&mut [T]) + Sync),
) {
    match workers {
        Some(pool) if items.len() > share => {
            let (front, back) = items.split_at_mut(items.len().div_ceil(share) / 2 * share);
            pool.join(&mut || share_out(workers, front, share, work), &mut || {
                share_out(workers, back, share, work)
            });
        }
        _ => items.chunks_mut(share).for_each(work),
    }
}
