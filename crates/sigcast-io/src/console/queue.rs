//! The way to standard error. Once its thread is started, a reader that stalls holds up only that thread.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Write};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::ProgressBar;

use crate::os::{self, lock};
use crate::stopping;

/// Holds the first lines of 10,000 streams.
const MAX_BYTES: usize = 4 << 20;
/// A reader that has taken nothing for this long is stuck.
const STALL: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(100);

pub(super) enum Task {
    /// Above the status line, if one is shown.
    Line(String, Option<ProgressBar>),
    Draw(ProgressBar, u64, String),
    Clear(ProgressBar),
}

struct Queue {
    tasks: VecDeque<Task>,
    bytes: usize,
    has_thread: bool,
    may_drop: bool,
    /// When the thread took the task that it has yet to finish.
    busy_since: Option<Instant>,
    dropped: u64,
    /// The dropped messages that no message has told of yet.
    untold: u64,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    tasks: VecDeque::new(),
    bytes: 0,
    has_thread: false,
    may_drop: false,
    busy_since: None,
    dropped: 0,
    untold: 0,
});
static CHANGED: Condvar = Condvar::new();

/// From now on a thread writes the messages. Call [`flush`] before the program ends.
pub fn write_in_background() -> Result<()> {
    let mut queue = lock(&QUEUE);
    if !queue.has_thread {
        os::spawn("messages", serve)?;
        queue.has_thread = true;
    }
    Ok(())
}

/// For live work, which must not wait: messages for which the queue has no room are dropped and counted.
pub fn never_wait() {
    lock(&QUEUE).may_drop = true;
}

pub fn dropped_messages() -> u64 {
    lock(&QUEUE).dropped
}

/// Waits until all is written. Live work, and a program that was told to stop, give up on a stuck reader.
pub fn flush() {
    drop(wait_while(lock(&QUEUE), |queue| !queue.tasks.is_empty() || queue.busy_since.is_some()));
}

pub(super) fn post(task: Task) {
    let mut queue = lock(&QUEUE);
    if !queue.has_thread {
        drop(queue);
        return drop(task.run());
    }
    match task {
        // The next drawing replaces this one anyway.
        Task::Draw(..) if !queue.tasks.is_empty() => return,
        Task::Line(..) if queue.bytes > MAX_BYTES => {
            queue = wait_while(queue, |queue| queue.bytes > MAX_BYTES && !queue.may_drop);
            if queue.bytes > MAX_BYTES {
                (queue.dropped, queue.untold) = (queue.dropped + 1, queue.untold + 1);
                return;
            }
        }
        _ => {}
    }
    queue.bytes += task.bytes();
    queue.tasks.push_back(task);
    CHANGED.notify_all();
}

fn serve() {
    let mut queue = lock(&QUEUE);
    loop {
        let untold = if queue.tasks.is_empty() { std::mem::take(&mut queue.untold) } else { 0 };
        let task = match queue.tasks.pop_front() {
            Some(task) => {
                queue.bytes -= task.bytes();
                task
            }
            None if untold > 0 => super::note_of_dropped(untold),
            None => {
                queue = CHANGED.wait(queue).unwrap_or_else(PoisonError::into_inner);
                continue;
            }
        };
        queue.busy_since = Some(Instant::now());
        drop(queue);
        let is_lost = task.run().is_err();
        queue = lock(&QUEUE);
        queue.dropped += u64::from(is_lost);
        queue.busy_since = None;
        CHANGED.notify_all();
    }
}

fn wait_while(
    mut queue: MutexGuard<'static, Queue>,
    is_busy: impl Fn(&Queue) -> bool,
) -> MutexGuard<'static, Queue> {
    let gives_up = |queue: &Queue| {
        (queue.may_drop || stopping::is_requested())
            && queue.busy_since.is_some_and(|since| since.elapsed() > STALL)
    };
    while is_busy(&queue) && !gives_up(&queue) {
        queue = CHANGED.wait_timeout(queue, TICK).unwrap_or_else(PoisonError::into_inner).0;
    }
    queue
}

impl Task {
    fn bytes(&self) -> usize {
        if let Self::Line(line, _) = self { size_of::<Self>() + line.capacity() } else { 0 }
    }

    fn run(self) -> io::Result<()> {
        match self {
            Self::Line(line, Some(status)) => return status.suspend(|| write(line.as_bytes())),
            Self::Line(line, None) => return write(line.as_bytes()),
            Self::Draw(status, position, text) => {
                status.set_position(position);
                status.set_message(text);
            }
            Self::Clear(status) => status.finish_and_clear(),
        }
        Ok(())
    }
}

fn write(mut line: &[u8]) -> io::Result<()> {
    let mut stderr = std::io::stderr();
    while !line.is_empty() {
        match stderr.write(line).map_err(|error| error.kind()) {
            Ok(len @ 1..) => line = &line[len..],
            // Whoever shares the pipe may have made it non-blocking.
            Err(ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                _ = os::is_writable(&stderr, TICK)
            }
            // With standard error gone there is nobody left to tell.
            other => return Err(other.err().unwrap_or(ErrorKind::WriteZero).into()),
        }
    }
    Ok(())
}
