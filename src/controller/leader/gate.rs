//! Tells a worker which of its keys may run on this replica, and when that changes.

use futures::{StreamExt, stream::BoxStream};

use super::leadership::Leadership;

/// Where a controller's keys run.
#[derive(Debug, Clone, Copy)]
pub(in crate::controller) enum RunsOn {
    Leader,
    EveryReplica,
}

/// What a worker has to know of the election.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::controller) enum GateChange {
    /// This replica has become responsible for the keys. Whoever was before may have left any of
    /// them half done, so all are due, also behind a gate that was open all along.
    TookOver,
    /// It is no longer responsible for them.
    StoodDown,
}

/// Lets all keys run or none: it is always open, or open while this replica leads.
#[derive(Clone)]
pub(in crate::controller) struct Gate {
    runs_on: RunsOn,
    leadership: Leadership,
}

impl Gate {
    pub fn new(runs_on: RunsOn, leadership: Leadership) -> Self {
        Self {
            runs_on,
            leadership,
        }
    }

    /// Whether keys may start at this moment.
    pub fn is_open(&self) -> bool {
        match self.runs_on {
            RunsOn::Leader => self.leadership.is_leader(),
            RunsOn::EveryReplica => true,
        }
    }

    /// Runs `work` unless the gate is closed, or until it closes. The result is then `None`.
    pub async fn while_open<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        match self.runs_on {
            RunsOn::Leader => self.leadership.while_leading(work).await,
            RunsOn::EveryReplica => Some(work.await),
        }
    }

    /// The changes from now on; of a burst, only the last. The gate never opens without one, but
    /// it closes by the clock, before the change comes.
    pub fn changes(&self) -> BoxStream<'static, GateChange> {
        let leadership = self.leadership.clone();
        let changes = self.leadership.changes().map(move |()| {
            if leadership.is_leader() {
                GateChange::TookOver
            } else {
                GateChange::StoodDown
            }
        });
        changes.boxed()
    }
}

#[cfg(test)]
mod tests {
    use std::{future::pending, pin::pin};

    use futures::FutureExt;

    use super::*;
    use crate::controller::leader::leadership::Term;

    const TERM: Option<Term> = Some(Term {
        number: 1,
        until: None,
    });

    fn standby(runs_on: RunsOn) -> Gate {
        Gate::new(runs_on, Leadership::standby())
    }

    #[test]
    fn a_leaders_gate_is_open_only_during_a_term() {
        let gate = standby(RunsOn::Leader);
        assert!(!gate.is_open());
        gate.leadership.set_term(TERM);
        assert!(gate.is_open());
        gate.leadership.set_term(None);
        assert!(!gate.is_open());
    }

    #[tokio::test]
    async fn a_gate_for_every_replica_lets_work_run_on_a_standby() {
        let gate = standby(RunsOn::EveryReplica);
        assert!(gate.is_open());
        assert_eq!(gate.while_open(async { 1 }).await, Some(1));
    }

    #[tokio::test]
    async fn work_is_dropped_when_the_gate_closes() {
        let gate = standby(RunsOn::Leader);
        gate.leadership.set_term(TERM);
        let mut work = pin!(gate.while_open(pending::<()>()));
        assert_eq!(work.as_mut().now_or_never(), None);
        gate.leadership.set_term(None);
        assert_eq!(work.now_or_never(), Some(None));
    }

    #[tokio::test]
    async fn every_gate_tells_of_a_change_of_leader() {
        for runs_on in [RunsOn::Leader, RunsOn::EveryReplica] {
            let gate = standby(runs_on);
            let mut changes = gate.changes();
            let mut next = || changes.next().now_or_never().flatten();
            gate.leadership.set_term(TERM);
            assert_eq!(next(), Some(GateChange::TookOver));
            gate.leadership.set_term(None);
            assert_eq!(next(), Some(GateChange::StoodDown));
        }
    }

    #[tokio::test]
    async fn a_renewal_is_no_change() {
        let gate = standby(RunsOn::Leader);
        gate.leadership.set_term(TERM);
        let mut changes = gate.changes();
        gate.leadership.set_term(TERM);
        assert_eq!(changes.next().now_or_never(), None);
    }
}
