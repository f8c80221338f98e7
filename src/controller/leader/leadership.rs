//! Whether this replica may act.

use std::{pin::pin, task::Poll};

use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

/// One unbroken time as the leader.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Term {
    pub number: u64,
    /// When it lapses unless renewed; `None` without an election.
    pub until: Option<Instant>,
}

/// This replica's standing in the election. Without an election it always leads.
///
/// A term lapses by the clock, so a process that was paused finds out before it does anything else.
#[derive(Debug, Clone)]
pub struct Leadership(pub(crate) watch::Sender<Option<Term>>);

impl Leadership {
    /// The standing of a replica that needs no election.
    pub fn always() -> Self {
        Self(watch::Sender::new(Some(Term {
            number: 0,
            until: None,
        })))
    }

    /// Whether it leads at this moment.
    pub fn is_leader(&self) -> bool {
        self.term().is_some()
    }

    pub(crate) fn term(&self) -> Option<Term> {
        self.0
            .borrow()
            .filter(|term| term.until.is_none_or(|until| Instant::now() < until))
    }

    /// Runs `work` for as long as the present term lasts. On a standby, or when the term ends
    /// first, `work` is dropped and the result is `None`.
    pub async fn while_leading<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut terms = self.0.subscribe();
        let number = self.term()?.number;
        let current = || self.term().filter(|term| term.number == number);
        let mut work = pin!(work);
        let guarded = std::future::poll_fn(|context| match current() {
            Some(_) => work.as_mut().poll(context).map(Some),
            None => Poll::Ready(None),
        });
        let ended = async {
            while let Some(term) = current() {
                tokio::select! {
                    _ = terms.changed() => {}
                    Some(()) = futures::future::OptionFuture::from(term.until.map(sleep_until)) => {}
                }
            }
        };
        tokio::select! {
            biased;
            result = guarded => result,
            () = ended => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn work_that_wakes_after_its_term_has_lapsed_does_not_run_on() {
        let until = Instant::now() + Duration::from_secs(10);
        let leadership = Leadership(watch::Sender::new(Some(Term {
            number: 1,
            until: Some(until),
        })));
        assert_eq!(leadership.while_leading(async { 1 }).await, Some(1));
        assert_eq!(leadership.while_leading(sleep_until(until)).await, None);
        assert!(!leadership.is_leader());
    }
}
