//! How recently a sink is known to have equalled the server. Nothing here does I/O.
//!
//! Silence proves nothing, as a stream may be frozen behind a proxy. Events prove little, as they
//! may be late. A sink was current at a known moment in three cases:
//!
//! | proof | as of |
//! | --- | --- |
//! | a consistent list has ended | when it was asked for |
//! | a watch has ended at its timeout, with nothing left to send | just before that timeout |
//! | a watch has reached a version that the server gave as its latest | when that was asked for |
//!
//! So every watch is short, and asks for a timeout that comes before the last proof is too old.

use std::{ops::RangeInclusive, time::Duration};

use tokio::time::Instant;

/// How long a proof keeps a sink synced. The promise is 30 s, and a task may be late.
const TRUST: Duration = Duration::from_secs(29);
/// The usual length of a watch, varied so that they do not all end together.
const USUAL_SECONDS: RangeInclusive<u64> = 18..=21;
/// The length of a watch whose proof is wanted at once.
pub(super) const SHORT: Duration = Duration::from_secs(2);
/// How late the end of a watch may be.
const GRACE: Duration = Duration::from_secs(5);
/// How early it may be, as the server has another clock.
const CLOCK_DRIFT: Duration = Duration::from_millis(200);
/// The server sends a bookmark up to this long before a watch's timeout, unless nothing has changed
/// or its queue for the watch is full.
const BOOKMARK_LEAD: Duration = Duration::from_secs(3);
/// A watch that pauses this long is taken to have no backlog.
const QUIET: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Freshness {
    current_at: Option<Instant>,
    /// The server's latest version, and when it was asked for that.
    target: Option<(u64, Instant)>,
}

impl Freshness {
    pub fn prove(&mut self, current_at: Instant) {
        self.current_at = self.current_at.max(Some(current_at));
    }

    /// Notes that the server had no later version than this at `asked`. A recent target stays, or a
    /// watch that is a little behind would never reach one.
    pub fn aim_at(&mut self, version: u64, asked: Instant) {
        if self.target.is_none_or(|(_, last)| asked - last > TRUST / 2) {
            self.target = Some((version, asked));
        }
    }

    /// Notes that the sink has every change up to `version`.
    pub fn reach(&mut self, version: u64) {
        if let Some((_, asked)) = self.target.take_if(|(target, _)| *target <= version) {
            self.prove(asked);
        }
    }

    /// From when the sink may no longer count as synced.
    pub fn expiry(&self) -> Option<Instant> {
        Some(self.current_at? + TRUST)
    }

    /// Whether a watch can still bring the next proof in time.
    pub fn is_recent(&self) -> bool {
        self.longest_watch() >= SHORT
    }

    /// Whether the next watch is too short to rely on a bookmark, and so needs a target.
    pub fn is_urgent(&self) -> bool {
        self.longest_watch() < 2 * BOOKMARK_LEAD
    }

    pub fn next_watch_length(&self) -> Duration {
        let usual = Duration::from_secs(fastrand::u64(USUAL_SECONDS));
        self.longest_watch().clamp(SHORT, usual)
    }

    fn longest_watch(&self) -> Duration {
        let Some(expiry) = self.expiry() else {
            return Duration::ZERO;
        };
        expiry.saturating_duration_since(Instant::now() + GRACE)
    }
}

/// The times of one watch, from which its end is judged.
pub(super) struct Timing {
    asked: Instant,
    /// The server has started its timer between `asked` and this.
    opened: Instant,
    length: Duration,
    last_object: Option<Instant>,
    has_bookmark: bool,
}

/// What it means that the server has ended a watch.
#[derive(Debug, PartialEq)]
pub(super) enum Ending {
    /// It came at the timeout, and the sink was current at this moment.
    Current(Instant),
    /// It came at the timeout, perhaps in the middle of a backlog.
    Busy,
    /// It came at another time, so something has happened to the server or to the way there.
    Untimely,
}

impl Timing {
    /// For a watch that has just opened.
    pub fn new(asked: Instant, length: Duration) -> Self {
        Self {
            asked,
            opened: Instant::now(),
            length,
            last_object: None,
            has_bookmark: false,
        }
    }

    pub fn note_object(&mut self) {
        self.last_object = Some(Instant::now());
    }

    pub fn note_bookmark(&mut self) {
        self.has_bookmark = true;
    }

    pub fn open_for(&self) -> Duration {
        self.opened.elapsed()
    }

    /// When a watch that has not ended counts as frozen.
    pub fn overdue_at(&self) -> Instant {
        self.opened + self.length + GRACE
    }

    /// Judges an end that has just come.
    pub fn ending(&self) -> Ending {
        let now = Instant::now();
        if now + CLOCK_DRIFT < self.asked + self.length || now > self.overdue_at() {
            return Ending::Untimely;
        }
        let was_quiet = self.last_object.is_none_or(|last| now - last >= QUIET);
        if was_quiet {
            Ending::Current(self.asked + self.length.saturating_sub(QUIET))
        } else if self.has_bookmark {
            Ending::Current(self.asked + self.length.saturating_sub(BOOKMARK_LEAD))
        } else {
            Ending::Busy
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    const LENGTH: Duration = Duration::from_secs(20);

    #[tokio::test(start_paused = true)]
    async fn only_an_end_at_the_timeout_is_a_proof() {
        for (second, is_proof) in [(19, false), (20, true), (25, true), (26, false)] {
            let asked = Instant::now();
            let timing = Timing::new(asked, LENGTH);
            advance(Duration::from_secs(second)).await;
            let expected = if is_proof {
                Ending::Current(asked + LENGTH - QUIET)
            } else {
                Ending::Untimely
            };
            assert_eq!(timing.ending(), expected, "{second}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_end_amid_objects_is_a_proof_only_after_a_bookmark() {
        let mut timing = Timing::new(Instant::now(), LENGTH);
        advance(LENGTH).await;
        timing.note_object();
        assert_eq!(timing.ending(), Ending::Busy);
        timing.note_bookmark();
        assert!(matches!(timing.ending(), Ending::Current(_)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_target_proves_the_moment_when_it_was_asked_for() {
        let asked = Instant::now();
        let mut freshness = Freshness::default();
        freshness.aim_at(7, asked);
        advance(LENGTH).await;
        freshness.reach(6);
        assert_eq!(freshness.expiry(), None);
        freshness.reach(7);
        assert_eq!(freshness.expiry(), Some(asked + TRUST));
    }

    #[tokio::test(start_paused = true)]
    async fn the_next_watch_is_overdue_before_the_proof_expires() {
        let mut freshness = Freshness::default();
        freshness.prove(Instant::now());
        while freshness.is_recent() {
            let timing = Timing::new(Instant::now(), freshness.next_watch_length());
            assert!(Some(timing.overdue_at()) <= freshness.expiry());
            advance(Duration::from_secs(1)).await;
        }
    }
}
