//! Threads that the caller lends, since the library starts none.

/// A thread pool, for [`Receiver::receive_on`](crate::flow::Receiver::receive_on) and
/// [`ForwardKey::generate`](crate::key::ForwardKey::generate).
pub trait Workers: Sync {
    /// Runs both tasks, perhaps at once, and returns when both are done, as `rayon::join` does.
    fn join(&self, first: &mut (dyn FnMut() + Send), second: &mut (dyn FnMut() + Send));
}
