//! How long to wait before a request is tried again.
//!
//! The usual crates add their jitter on top of the longest delay, and that delay is a promise here.

use std::time::Duration;

const MIN: Duration = Duration::from_millis(200);
/// Short enough that a grant of RBAC is noticed well within 30 s.
const MAX: Duration = Duration::from_secs(15);
const RELIST_SPREAD: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Backoff {
    failures: u32,
}

impl Backoff {
    /// Counts a failure, and returns how long to wait after it: up to twice as long as last time.
    pub fn fail(&mut self) -> Duration {
        let longest = MIN
            .saturating_mul(2u32.saturating_pow(self.failures))
            .min(MAX);
        self.failures = self.failures.saturating_add(1);
        longest.mul_f32(0.5 + fastrand::f32() / 2.0)
    }

    /// How many there have been since the start, or since the last reset.
    pub fn failures(&self) -> u32 {
        self.failures
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }

    /// A short random wait, for when every watch wakes at once.
    pub fn spread() -> Duration {
        MIN.mul_f32(fastrand::f32())
    }

    /// A longer one, as what makes one watch list again often does so for all, in every replica.
    pub fn before_relist() -> Duration {
        RELIST_SPREAD.mul_f32(fastrand::f32())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_doubles_up_to_its_limit() {
        let mut backoff = Backoff::default();
        for longest in [200, 400, 800, 1600, 3200, 6400, 12_800]
            .into_iter()
            .chain([15_000; 100])
        {
            let wait = backoff.fail().as_millis();
            assert!(
                (longest / 2 - 1..=longest).contains(&wait),
                "{wait} of {longest}"
            );
        }
    }
}
