//! When one quota is looked at next. The controller's queue knows only its namespace.

use std::time::Duration;

use tokio::time::Instant;

/// The wait after a failure doubles from the first of these to the second.
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(20);

/// How a look at a quota has ended.
#[derive(Debug, Clone, Copy)]
pub(in crate::quota::replenish) enum Ended {
    /// With `None`, only a change brings the next.
    Done {
        again_at: Option<Instant>,
    },
    Failed,
}

#[derive(Default)]
pub(super) struct Schedule {
    /// When the first change came that no look has begun after.
    asked: Option<Instant>,
    timer: Option<Instant>,
    /// Since the last look that did not fail.
    failures: u32,
}

impl Schedule {
    pub fn ask(&mut self, now: Instant) {
        self.asked.get_or_insert(now);
    }

    pub fn next_look(&self) -> Option<Instant> {
        self.asked.into_iter().chain(self.timer).min()
    }

    /// It stays due until [`end`](Self::end), so a look that is given up is not lost.
    pub fn begin(&mut self, now: Instant) {
        self.asked = None;
        self.timer = Some(now);
    }

    pub fn end(&mut self, ended: Ended, now: Instant) {
        match ended {
            Ended::Done { again_at } => {
                self.failures = 0;
                self.timer = again_at;
            }
            Ended::Failed => {
                let wait = FIRST_BACKOFF.saturating_mul(2_u32.saturating_pow(self.failures));
                self.failures = self.failures.saturating_add(1);
                self.timer = Some(now + wait.min(LONGEST_BACKOFF));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DONE: Ended = Ended::Done { again_at: None };

    #[test]
    fn a_change_during_a_look_brings_another() {
        let now = Instant::now();
        let mut schedule = Schedule::default();
        schedule.begin(now);
        schedule.ask(now);
        schedule.end(DONE, now);
        assert_eq!(schedule.next_look(), Some(now));
    }

    #[test]
    fn a_look_that_never_ends_stays_due() {
        let now = Instant::now();
        let mut schedule = Schedule::default();
        schedule.ask(now);
        schedule.begin(now);
        assert_eq!(schedule.next_look(), Some(now));
        schedule.end(DONE, now);
        assert_eq!(schedule.next_look(), None);
    }

    #[test]
    fn the_wait_after_a_failure_doubles_up_to_20_s_until_a_success() {
        let now = Instant::now();
        let mut schedule = Schedule::default();
        let fail = |schedule: &mut Schedule| {
            schedule.end(Ended::Failed, now);
            (schedule.next_look().unwrap() - now).as_secs_f64()
        };
        let waits: Vec<f64> = (0..99).map(|_| fail(&mut schedule)).collect();
        assert_eq!(waits[..8], [0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 20.0]);
        assert_eq!(waits[98], 20.0);
        schedule.end(DONE, now);
        assert_eq!(fail(&mut schedule), 0.25);
    }
}
