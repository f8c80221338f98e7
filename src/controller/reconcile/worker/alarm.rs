//! A worker's one timer.
//!
//! Each reconcile has a time at which it counts as hanging, and nearly all end long before. So the
//! timer is never set later or taken back, and may ring when nothing is due.

use std::{future::pending, pin::Pin};

use tokio::time::{Instant, Sleep, sleep_until};

#[derive(Default)]
pub(super) struct Alarm(Option<Pin<Box<Sleep>>>);

impl Alarm {
    /// Has it ring no later than at `time`.
    pub fn ring_by(&mut self, time: Option<Instant>) {
        if let Some(time) = time
            && self.0.as_ref().is_none_or(|set| time < set.deadline())
        {
            self.0 = Some(Box::pin(sleep_until(time)));
        }
    }

    /// It is safe to cancel.
    pub async fn rung(&mut self) {
        match &mut self.0 {
            Some(set) => set.await,
            None => pending().await,
        }
        self.0 = None;
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::timeout;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_rings_once_at_the_earliest_time() {
        let start = Instant::now();
        let mut alarm = Alarm::default();
        for seconds in [Some(5), Some(2), Some(9), None] {
            alarm.ring_by(seconds.map(|seconds| start + Duration::from_secs(seconds)));
        }
        alarm.rung().await;
        assert_eq!(start.elapsed(), Duration::from_secs(2));
        assert!(
            timeout(Duration::from_secs(60), alarm.rung())
                .await
                .is_err()
        );
    }
}
