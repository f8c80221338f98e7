//! Lets a list pile up while the server is slower than we are, as waking for each object costs both
//! ends more than packing it.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

/// A read that takes longer has had to wait for the server.
const SLOW_READ: Duration = Duration::from_micros(100);
/// One slow read alone may only have been preempted, and pausing with a backlog would hold the server up.
const SLOW_READS_FOR_A_PAUSE: u32 = 2;
const PAUSE: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Pacer {
    /// A bit for each of the last eight reads.
    slow_reads: u8,
    pause_until: Option<Instant>,
}

impl Pacer {
    /// Waits for a read, perhaps after a pause. It is safe to cancel if the read is.
    pub async fn pace<T>(&mut self, read: impl Future<Output = T>) -> T {
        if let Some(until) = self.pause_until.take() {
            sleep_until(until).await;
            self.slow_reads = 0;
        }
        let asked = Instant::now();
        let outcome = read.await;
        self.slow_reads = self.slow_reads << 1 | u8::from(asked.elapsed() > SLOW_READ);
        if self.slow_reads.count_ones() >= SLOW_READS_FOR_A_PAUSE {
            self.pause_until = Some(Instant::now() + PAUSE);
        }
        outcome
    }
}
