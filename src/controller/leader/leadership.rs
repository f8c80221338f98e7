//! Whether this replica leads, and for how long.

use std::{future::poll_fn, pin::pin, task::Poll};

use futures::{Stream, future::OptionFuture};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

/// One unbroken time as the leader.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Term {
    /// Higher than that of any earlier term of this replica.
    pub number: u64,
    /// When it lapses unless renewed; `None` without an election.
    pub until: Option<Instant>,
}

impl Term {
    fn has_lapsed(&self) -> bool {
        self.until.is_some_and(|until| until <= Instant::now())
    }
}

/// This replica's standing in the election. Without an election it always leads, and with
/// shards it leads while it holds shard 0.
///
/// A term lapses by the clock, so a process that was paused finds out before it does anything else.
///
/// ```
/// # async fn demo(runtime: watchkeeper::controller::Runtime) {
/// # async fn write_report() {}
/// let leadership = runtime.leadership();
/// if leadership.while_leading(write_report()).await.is_none() {
///     println!("the report is left to the leader");
/// }
/// # }
/// ```
// The channel holds the latest term, and only the elector writes to it. Receivers are woken when a
// term begins or ends, but not by a renewal, so a steady leader wakes no worker.
#[derive(Debug, Clone)]
pub struct Leadership(watch::Sender<Option<Term>>);

impl Leadership {
    /// The standing of a replica that needs no election.
    pub fn always() -> Self {
        Self(watch::Sender::new(Some(Term {
            number: 0,
            until: None,
        })))
    }

    /// The standing of a replica that has yet to be elected.
    pub(in crate::controller) fn standby() -> Self {
        Self(watch::Sender::new(None))
    }

    /// Whether it leads at this moment.
    pub fn is_leader(&self) -> bool {
        self.term().is_some()
    }

    /// Runs `work` for as long as the present term lasts. On a standby, or when the term ends
    /// first, `work` is dropped and the result is `None`.
    pub async fn while_leading<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.during_term(self.term()?.number, work).await
    }

    /// The same for the term of this number.
    pub(super) async fn during_term<T>(
        &self,
        number: u64,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let mut work = pin!(work);
        // The term is checked before each poll, as `work` may be woken before the timer is.
        let guarded = poll_fn(|context| match self.term_numbered(number) {
            Some(_) => work.as_mut().poll(context).map(Some),
            None => Poll::Ready(None),
        });
        tokio::select! {
            biased;
            result = guarded => result,
            () = self.end_of_term(number) => None,
        }
    }

    /// Waits until this replica leads.
    pub(crate) async fn elected(&self) {
        let mut terms = self.0.subscribe();
        while !self.is_leader() {
            // It cannot fail, as `self` is a sender.
            let _ = terms.changed().await;
        }
    }

    /// The present term, unless it has lapsed.
    pub(in crate::controller::leader) fn term(&self) -> Option<Term> {
        let latest = *self.0.borrow();
        latest.filter(|term| !term.has_lapsed())
    }

    /// Begins, renews or ends a term. Returns whether one began or ended.
    pub(super) fn set_term(&self, term: Option<Term>) -> bool {
        self.0.send_if_modified(|latest| {
            let before = std::mem::replace(latest, term);
            // A renewal may come just too late, after others have seen the term lapse.
            let had_lapsed = before.is_some_and(|term| term.has_lapsed());
            had_lapsed || before.map(|term| term.number) != term.map(|term| term.number)
        })
    }

    /// Yields after the elector has begun or ended a term.
    pub(super) fn changes(&self) -> impl Stream<Item = ()> + use<> {
        crate::ticks(&self.0)
    }

    pub(super) fn term_numbered(&self, number: u64) -> Option<Term> {
        self.term().filter(|term| term.number == number)
    }

    async fn end_of_term(&self, number: u64) {
        let mut changes = self.0.subscribe();
        while let Some(term) = self.term_numbered(number) {
            tokio::select! {
                _ = changes.changed() => {}
                Some(()) = OptionFuture::from(term.until.map(sleep_until)) => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{future::pending, time::Duration};

    use futures::FutureExt;

    use super::*;

    fn after(seconds: u64) -> Instant {
        Instant::now() + Duration::from_secs(seconds)
    }

    fn term(number: u64, until: Instant) -> Option<Term> {
        Some(Term {
            number,
            until: Some(until),
        })
    }

    fn leader_until(until: Instant) -> Leadership {
        Leadership(watch::Sender::new(term(1, until)))
    }

    #[tokio::test(start_paused = true)]
    async fn work_that_wakes_after_its_term_has_lapsed_does_not_run_on() {
        let until = after(10);
        let leadership = leader_until(until);
        assert_eq!(leadership.while_leading(async { 1 }).await, Some(1));
        assert_eq!(leadership.while_leading(sleep_until(until)).await, None);
        assert!(!leadership.is_leader());
    }

    #[tokio::test(start_paused = true)]
    async fn work_goes_on_through_a_renewal() {
        let leadership = leader_until(after(10));
        let mut work = pin!(leadership.while_leading(sleep_until(after(15))));
        assert_eq!(work.as_mut().now_or_never(), None);
        leadership.set_term(term(1, after(20)));
        assert_eq!(work.await, Some(()));
    }

    #[tokio::test(start_paused = true)]
    async fn a_renewal_after_the_lapse_wakes_those_who_wait_to_lead() {
        let leadership = leader_until(after(10));
        sleep_until(after(10)).await;
        let changes = leadership.0.subscribe();
        leadership.set_term(term(1, after(10)));
        assert!(changes.has_changed().unwrap());
    }

    #[tokio::test(start_paused = true)]
    async fn work_does_not_carry_over_into_the_next_term() {
        let leadership = leader_until(after(10));
        let mut work = pin!(leadership.while_leading(pending::<()>()));
        assert_eq!(work.as_mut().now_or_never(), None);
        leadership.set_term(term(2, after(20)));
        assert_eq!(work.now_or_never(), Some(None));
    }
}
