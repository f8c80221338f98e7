//! Why a walk is made, and how long what it meets is held.

use std::time::Duration;

use tokio::time::Instant;

/// What no kept chain passes through is let go this long after the last walk that met it.
const IDLE: Duration = Duration::from_secs(30);

/// Which of the resolver's two reaches a walk may follow kinds in. Each has limits of its own, so
/// that questions on demand cannot starve the kept chains.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Extent {
    Usual,
    /// Wider, and followed only while somebody asks.
    OnDemand,
}

impl Extent {
    pub const ALL: [Self; 2] = [Self::Usual, Self::OnDemand];
}

/// Why a walk is made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// To keep the chain of an object of a root view in the cache.
    Keep,
    /// To answer one question.
    Answer(Extent),
}

impl Purpose {
    pub fn extent(self) -> Extent {
        match self {
            Self::Keep => Extent::Usual,
            Self::Answer(extent) => extent,
        }
    }
}

/// How long a kind, or an owner that is read with gets, stays.
#[derive(Debug, Clone, Copy)]
pub(super) enum Retention {
    /// A kept chain has passed through it since the last sweep began.
    Kept,
    Until(Instant),
}

impl Retention {
    pub fn new(purpose: Purpose) -> Self {
        match purpose {
            Purpose::Keep => Self::Kept,
            Purpose::Answer(_) => Self::Until(Instant::now() + IDLE),
        }
    }

    /// Notes that a walk has met it.
    pub fn renew(&mut self, purpose: Purpose) {
        if matches!(self, Self::Until(_)) {
            *self = Self::new(purpose);
        }
    }

    /// Starts its idle time, unless the sweep that is beginning meets it.
    pub fn begin_sweep(&mut self) {
        if matches!(self, Self::Kept) {
            *self = Self::Until(Instant::now() + IDLE);
        }
    }

    pub fn end(self) -> Option<Instant> {
        match self {
            Self::Kept => None,
            Self::Until(end) => Some(end),
        }
    }

    pub fn is_over(self) -> bool {
        self.end().is_some_and(|end| end <= Instant::now())
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    const ANSWER: Purpose = Purpose::Answer(Extent::Usual);

    #[tokio::test(start_paused = true)]
    async fn what_is_kept_outlasts_any_question() {
        let mut retention = Retention::new(Purpose::Keep);
        retention.renew(ANSWER);
        advance(10 * IDLE).await;
        assert!(!retention.is_over());
    }

    #[tokio::test(start_paused = true)]
    async fn each_question_starts_the_idle_time_anew() {
        let mut retention = Retention::new(ANSWER);
        advance(IDLE / 2).await;
        retention.renew(ANSWER);
        advance(IDLE / 2).await;
        assert!(!retention.is_over());
        advance(IDLE / 2).await;
        assert!(retention.is_over());
    }

    #[tokio::test(start_paused = true)]
    async fn a_sweep_lets_go_only_of_what_it_does_not_meet() {
        let mut unmet = Retention::new(Purpose::Keep);
        unmet.begin_sweep();
        let mut met = unmet;
        met.renew(Purpose::Keep);
        advance(IDLE).await;
        assert!(unmet.is_over());
        assert!(!met.is_over());
    }
}
