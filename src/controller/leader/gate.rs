//! Tells a worker which of its keys may run on this replica, and when that changes.

use futures::{StreamExt, stream::BoxStream};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{leadership::Leadership, shards::Holdings};

/// Where a controller's keys run.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(in crate::controller) enum RunsOn {
    /// The holder of each key's shard, which without shards is the leader.
    Holder,
    Leader,
    EveryReplica,
}

/// What this replica is responsible for.
#[derive(Clone)]
pub(in crate::controller) struct Duties {
    /// With shards, that of shard 0.
    pub leadership: Leadership,
    pub holdings: Option<Holdings>,
}

impl Duties {
    pub fn unsharded(leadership: Leadership) -> Self {
        Self {
            leadership,
            holdings: None,
        }
    }

    pub fn sharded(count: u32) -> Self {
        let holdings = Holdings::new(count);
        Self {
            leadership: holdings.leadership(0).clone(),
            holdings: Some(holdings),
        }
    }
}

/// Lets all keys run, or none, or those of some shards.
#[derive(Clone)]
pub(in crate::controller) struct Gate {
    runs_on: RunsOn,
    duties: Duties,
}

/// The leave for one turn. Its shard is not handed on until it is dropped.
pub(in crate::controller) struct Pass {
    pub tenure: Tenure,
    _turn: Option<TaskTrackerToken>,
}

/// One term of one leadership, or else all time.
#[derive(Clone)]
pub(in crate::controller) struct Tenure(Option<(Leadership, u64)>);

impl Tenure {
    pub fn term(&self) -> Option<u64> {
        Some(self.0.as_ref()?.1)
    }

    pub fn lasts(&self) -> bool {
        let term = self.0.as_ref();
        term.is_none_or(|(leadership, number)| leadership.term_numbered(*number).is_some())
    }

    /// Runs `work` for as long as it lasts. If it ends first, the result is `None`.
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        match &self.0 {
            Some((leadership, number)) => leadership.during_term(*number, work).await,
            None => Some(work.await),
        }
    }
}

impl Gate {
    pub fn new(runs_on: RunsOn, duties: Duties) -> Self {
        Self { runs_on, duties }
    }

    /// The replica's shards, if the keys go by them.
    pub fn holdings(&self) -> Option<&Holdings> {
        let holdings = self.duties.holdings.as_ref();
        holdings.filter(|_| self.runs_on == RunsOn::Holder)
    }

    /// Whether any keys may start at this moment. With shards, each key has to be asked about.
    pub fn is_open(&self) -> bool {
        self.runs_on == RunsOn::EveryReplica
            || self.holdings().is_some()
            || self.duties.leadership.is_leader()
    }

    /// Whether this replica is responsible for the keys of a namespace, now or when it comes to lead.
    pub fn concerns(&self, namespace: &str) -> bool {
        self.holdings().is_none_or(|holdings| {
            holdings
                .leadership(holdings.shard_of(namespace))
                .is_leader()
        })
    }

    /// `None` if no turn may start in this namespace.
    pub fn pass(&self, namespace: &str) -> Option<Pass> {
        let (leadership, turn) = match self.holdings() {
            _ if self.runs_on == RunsOn::EveryReplica => {
                return Some(Pass {
                    tenure: Tenure(None),
                    _turn: None,
                });
            }
            Some(holdings) => {
                let shard = holdings.shard_of(namespace);
                (
                    holdings.leadership(shard),
                    Some(holdings.begin_turn(shard)?),
                )
            }
            None => (&self.duties.leadership, None),
        };
        let number = leadership.term()?.number;
        Some(Pass {
            tenure: Tenure(Some((leadership.clone(), number))),
            _turn: turn,
        })
    }

    /// Whether this replica leads, also behind a gate that is open all along.
    pub fn is_leader(&self) -> bool {
        self.duties.leadership.is_leader()
    }

    /// Yields after a term has begun or ended; of a burst, only once. The gate never opens without
    /// that, but it closes by the clock, before it comes.
    pub fn changes(&self) -> BoxStream<'static, ()> {
        match self.holdings() {
            Some(holdings) => holdings.changes().boxed(),
            None => self.duties.leadership.changes().boxed(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{future::pending, pin::pin};

    use futures::FutureExt;

    use super::*;
    use crate::controller::leader::leadership::Term;

    fn term(number: u64) -> Option<Term> {
        Some(Term {
            number,
            until: None,
        })
    }

    fn standby(runs_on: RunsOn) -> (Gate, Leadership) {
        let leadership = Leadership::standby();
        (
            Gate::new(runs_on, Duties::unsharded(leadership.clone())),
            leadership,
        )
    }

    #[test]
    fn a_leaders_gate_is_open_only_during_a_term() {
        let (gate, leadership) = standby(RunsOn::Holder);
        assert!(!gate.is_open() && gate.pass("shop").is_none());
        leadership.set_term(term(1));
        assert!(gate.is_open() && gate.pass("shop").is_some());
        leadership.set_term(None);
        assert!(!gate.is_open());
    }

    #[tokio::test]
    async fn a_gate_for_every_replica_lets_work_run_on_a_standby() {
        let (gate, _) = standby(RunsOn::EveryReplica);
        assert!(gate.is_open());
        assert_eq!(
            gate.pass("").unwrap().tenure.run(async { 1 }).await,
            Some(1)
        );
    }

    #[tokio::test]
    async fn work_is_dropped_when_its_term_ends_and_does_not_start_in_the_next() {
        let (gate, leadership) = standby(RunsOn::Holder);
        leadership.set_term(term(1));
        let pass = gate.pass("").unwrap();
        let mut work = pin!(pass.tenure.run(pending::<()>()));
        assert_eq!(work.as_mut().now_or_never(), None);
        leadership.set_term(term(2));
        assert_eq!(work.now_or_never(), Some(None));
        assert_eq!(pass.tenure.run(async {}).await, None);
        assert!(!pass.tenure.lasts());
    }

    #[tokio::test]
    async fn every_gate_tells_of_a_change_of_leader_and_not_of_a_renewal() {
        for runs_on in [RunsOn::Holder, RunsOn::EveryReplica] {
            let (gate, leadership) = standby(runs_on);
            let mut changes = gate.changes();
            let mut is_news_after = |term| {
                leadership.set_term(term);
                changes.next().now_or_never().is_some()
            };
            assert!(is_news_after(term(1)));
            assert!(!is_news_after(term(1)));
            assert!(is_news_after(None));
        }
    }
}
