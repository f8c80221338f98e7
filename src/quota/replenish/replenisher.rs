//! The reconciler. It works in turns, each for the quotas of one namespace that need a look: count,
//! propose for all, read once, write each. The folder's `mod.rs` says why in this order.
//!
//! A namespace is one key in the controller's queue. So however many quotas it has, it takes one
//! worker, and after a turn it goes behind the others that wait.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::future::join_all;
use k8s_openapi::jiff::Timestamp;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout},
};
use tracing::Instrument;

use super::{
    correction::{Corrector, Failure, Look},
    state::{Ended, Proposal},
    table::{QuotaTable, WHOLE_NAMESPACE},
    validity::UnbrokenWatch,
    zone::{Terms, Zones},
};
use crate::{
    cluster::{Cluster, Writer},
    controller::{Action, Key, Leadership},
    quota::{
        census::{Balance, Counter},
        values::Limits,
    },
};

/// How many quotas of one namespace are written at once.
const WRITES_AT_ONCE: usize = 4;
/// Less than the controller allows a reconcile, so that only the quotas that are stuck fail.
const LONGEST_CORRECTION: Duration = Duration::from_secs(50);
/// A usage changes just after its time, not at it.
const JUST_AFTER: Duration = Duration::from_millis(25);

#[derive(Debug, thiserror::Error)]
#[error("the quota {quota}: {failure}")]
pub(in crate::quota) struct Error {
    quota: String,
    #[source]
    failure: Failure,
}

/// Has no state of its own: what lasts from one turn to the next is in the table.
pub(in crate::quota) struct Replenisher {
    pub cluster: Cluster,
    pub leadership: Leadership,
    /// The field manager of the writes.
    pub manager: String,
    pub writer: Writer,
    pub zones: Arc<Zones>,
    pub table: Arc<QuotaTable>,
    pub counter: Arc<Counter>,
}

impl Replenisher {
    /// How many namespaces have their turns at once.
    pub const WORKERS: usize = 8;

    pub async fn reconcile(&self, key: &Key) -> Result<Action, Error> {
        // The controller itself names single quotas, as it does all when this replica takes over.
        if key.name != WHOLE_NAMESPACE {
            self.table.recount(key);
            return Ok(Action::await_change());
        }
        let namespace = &key.namespace;
        let table = &self.table;
        let began = Instant::now();
        let quotas = table.with_namespace(namespace, |state| state.begin_turn(began));
        if let Some(quotas) = quotas
            && !quotas.is_empty()
        {
            let outcome = self.take_turn(namespace, &quotas).await;
            table.with_namespace(namespace, |state| state.end_turn(began, Instant::now()));
            // A quota that has failed backs off by itself, and the others must not wait with it.
            outcome.inspect_err(|_| table.queue(namespace))?;
        }
        let next = table.with_namespace(namespace, |state| state.next_turn());
        Ok(match next.flatten() {
            Some(at) => Action::requeue(at - Instant::now()),
            None => Action::await_change(),
        })
    }

    /// Every replica counts and times the drifts, so that a new leader can go on at once. A quota
    /// whose look is not ended here stays due.
    async fn take_turn(&self, namespace: &str, quotas: &[Arc<Limits>]) -> Result<(), Error> {
        let Some(terms) = self.zones.terms(namespace) else {
            for quota in quotas {
                self.end_look(quota, Ended::Done { again_at: None });
            }
            return Ok(());
        };
        let watch = UnbrokenWatch::from_now(self.zones.quotas(), namespace);
        let listed = self.zones.quotas().unbroken_since(namespace);
        let looks = self.propose_all(namespace, quotas, terms, listed);
        if looks.is_empty() {
            return Ok(());
        }
        // No status tells of the end of a check, so the quotas stay due until then.
        let Some(watch) = watch else {
            return Ok(());
        };
        let correcting = self.correct_all(namespace, looks, terms, &watch);
        tokio::select! {
            biased;
            () = watch.until_broken() => Ok(()),
            outcome = self.leadership.while_leading(correcting) => outcome.unwrap_or(Ok(())),
        }
    }

    /// Step 1 for each quota. Returns those that need the server, and ends the looks at the others.
    fn propose_all(
        &self,
        namespace: &str,
        quotas: &[Arc<Limits>],
        terms: Terms,
        listed: Option<Instant>,
    ) -> Vec<Look> {
        let keys = quotas.iter().flat_map(|quota| quota.hard.keys());
        let keys: BTreeSet<&str> = keys.map(String::as_str).collect();
        // The cached count only tells where to look. No key of Kubernetes' own is written from it.
        let census = self.counter.census_so_far(namespace, keys);
        // A new leader looks at every quota, and so does a watch that is back at those that await it.
        let may_write = self.leadership.is_leader() && listed.is_some();
        // With one time for all, drifts that begin together are due together, and share a read.
        let now = Instant::now();

        let mut looks = Vec::new();
        for quota in quotas {
            let balances = census.balances(quota);
            let proposal = self.propose(quota, &balances, terms, listed, now);
            let (Some(proposal), true) = (proposal, may_write) else {
                self.end_look(quota, Ended::Done { again_at: None });
                continue;
            };
            let usage_changes = census.changes_at(quota).and_then(just_after);
            let again_at = earlier(proposal.due.more_at, usage_changes);
            let look = Look {
                proposal,
                balances,
                again_at,
            };
            if look.needs_server(terms) {
                looks.push(look);
            } else {
                self.end_look(quota, Ended::Done { again_at });
            }
        }
        looks
    }

    /// Takes a quota's version and what is in flight, under one lock. `None` if the quota has
    /// changed since it was counted, which brings another look.
    fn propose(
        &self,
        counted: &Arc<Limits>,
        balances: &[Balance],
        terms: Terms,
        listed: Option<Instant>,
        now: Instant,
    ) -> Option<Proposal> {
        self.table.with_state(counted, |state| {
            if !Arc::ptr_eq(&state.limits(), counted) {
                return None;
            }
            Some(state.propose(balances, terms, listed, now))
        })?
    }

    /// Steps 2 and 3. The read is made here, for proposals that have all been taken, and serves no
    /// other. Returns one of the errors, and logs the rest.
    async fn correct_all(
        &self,
        namespace: &str,
        looks: Vec<Look>,
        terms: Terms,
        watch: &UnbrokenWatch<'_>,
    ) -> Result<(), Error> {
        let corrector = Corrector {
            cluster: &self.cluster,
            manager: &self.manager,
            writer: &self.writer,
            watch,
            table: &self.table,
            terms,
            read: self.counter.live_read(namespace),
            writing: Semaphore::new(WRITES_AT_ONCE),
        };
        let corrections = looks.iter().map(|look| {
            let span = tracing::info_span!("quota", name = look.proposal.limits.name);
            self.correct(&corrector, look).instrument(span)
        });
        let outcomes = join_all(corrections).await;
        let mut errors = outcomes.into_iter().filter_map(Result::err);
        let first = errors.next();
        for error in errors {
            tracing::warn!(cause = error.to_string(), "a correction failed");
        }
        first.map_or(Ok(()), Err)
    }

    async fn correct(&self, corrector: &Corrector<'_>, look: &Look) -> Result<(), Error> {
        let quota = &look.proposal.limits;
        let outcome = timeout(LONGEST_CORRECTION, corrector.correct(look)).await;
        match outcome.unwrap_or(Err(Failure::TimedOut)) {
            Ok(retry) => {
                let retry_at = retry.map(|wait| Instant::now() + wait);
                let again_at = earlier(look.again_at, retry_at);
                self.end_look(quota, Ended::Done { again_at });
                Ok(())
            }
            Err(failure) => {
                self.end_look(quota, Ended::Failed);
                Err(Error {
                    quota: quota.name.clone(),
                    failure,
                })
            }
        }
    }

    fn end_look(&self, quota: &Limits, ended: Ended) {
        self.table
            .with_state(quota, |state| state.end_look(ended, Instant::now()));
    }
}

fn earlier(one: Option<Instant>, other: Option<Instant>) -> Option<Instant> {
    one.into_iter().chain(other).min()
}

/// When to look at a usage that changes at this time with no event to say so.
fn just_after(time: Timestamp) -> Option<Instant> {
    let left = time.duration_since(Timestamp::now());
    // It fails to convert if the time has passed already.
    let left = Duration::try_from(left).unwrap_or(Duration::ZERO);
    Instant::now().checked_add(left + JUST_AFTER)
}
