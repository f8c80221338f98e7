//! How soon the next turn may start. The usual crates keep a clock of their own, and the queue has none.

use std::time::Duration;

use tokio::time::Instant;

/// A token bucket, kept as the time at which it is full again.
#[derive(Debug, Clone, Copy)]
pub(in crate::controller::reconcile) struct RateLimit {
    /// The time in which one token comes back.
    interval: Duration,
    burst: u32,
    full_at: Option<Instant>,
}

impl RateLimit {
    pub fn new(per_second: u32, burst: u32) -> Self {
        Self {
            interval: Duration::from_secs(1) / per_second.max(1),
            burst: burst.max(1),
            full_at: None,
        }
    }

    /// When there is a token again, if there is none now.
    pub fn empty_until(&self, now: Instant) -> Option<Instant> {
        let missing = self.full_at?.saturating_duration_since(now);
        let wait = missing.saturating_sub(self.interval * (self.burst - 1));
        (!wait.is_zero()).then(|| now + wait)
    }

    pub fn take(&mut self, now: Instant) {
        self.full_at = Some(self.full_at.map_or(now, |at| at.max(now)) + self.interval);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_burst_turns_come_at_the_rate() {
        let mut limit = RateLimit::new(10, 3);
        let start = Instant::now();
        let mut now = start;
        let starts = [(); 5].map(|()| {
            now = limit.empty_until(now).unwrap_or(now);
            limit.take(now);
            (now - start).as_millis()
        });
        assert_eq!(starts, [0, 0, 0, 100, 200]);
    }
}
