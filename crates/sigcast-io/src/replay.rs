//! Reads an input that has times no faster than it was recorded.

use std::time::{Duration, Instant};

use anyhow::Result;
use sigcast::Timestamp;

use crate::batch::Batch;
use crate::endpoint::Source;
use crate::endpoint::traits::Pace;

pub struct Replay {
    source: Box<dyn Source>,
    read_ahead: Batch,
    next: usize,
    due: Batch,
    /// The first frame's time, and when it was given out.
    origin: Option<(Timestamp, Instant)>,
}

impl Replay {
    pub fn new(source: Box<dyn Source>) -> Self {
        Self { source, read_ahead: Batch::default(), next: 0, due: Batch::default(), origin: None }
    }

    /// How long until the next item is due; `None` if none has been read.
    fn until_next(&mut self) -> Option<Duration> {
        let Some(time) = self.read_ahead.get(self.next)?.item.time else {
            return Some(Duration::ZERO);
        };
        let (first, began) = *self.origin.get_or_insert_with(|| (time, Instant::now()));
        Some(time.saturating_since(first).saturating_sub(began.elapsed()))
    }
}

impl Source for Replay {
    fn read(&mut self, wait: Duration) -> Result<Option<&Batch>> {
        self.due.clear();
        if self.next == self.read_ahead.len() {
            let Some(batch) = self.source.read(wait)? else { return Ok(None) };
            self.read_ahead.clear();
            batch.iter().for_each(|origin| _ = self.read_ahead.push_copy(&origin, origin.body()));
            self.next = 0;
        }
        std::thread::sleep(self.until_next().unwrap_or_default().min(wait));
        while self.until_next() == Some(Duration::ZERO)
            && let Some(origin) = self.read_ahead.get(self.next)
        {
            self.due.push_copy(&origin, origin.body());
            self.next += 1;
        }
        Ok(Some(&self.due))
    }

    fn pace(&self) -> Pace {
        if self.source.pace() == Pace::Stored { Pace::Replayed } else { Pace::Piped }
    }

    fn progress(&self) -> (u64, Option<u64>) {
        self.source.progress()
    }

    fn has_leftover(&self) -> bool {
        true
    }

    fn cut_short(&self) -> Option<&str> {
        self.source.cut_short()
    }
}
