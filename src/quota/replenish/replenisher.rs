//! The reconciler of one quota: count, propose, confirm, write. The folder's `mod.rs` says why the
//! last three must come in this order.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{api::core::v1::ResourceQuota, jiff::Timestamp};
use kube::{Api, api::PostParams};
use tokio::time::Instant;

use super::{
    events::announce,
    in_flight::correction,
    state::Proposal,
    status::{StatusChange, next_hard, to_publish},
    table::QuotaTable,
    zone::{Terms, Zones},
};
use crate::{
    cache,
    cluster::{Cluster, Writer},
    connection::explain,
    controller::{Action, Key, Leadership},
    crds::Mode,
    quota::{
        census::{Balance, Census, Counter},
        values::{Amounts, Limits},
    },
};

const AFTER_CONFLICT: Duration = Duration::from_millis(250);
/// The cache showed a drift that the server does not have, or the server did not answer.
const AFTER_UNCONFIRMED: Duration = Duration::from_secs(2);
/// A usage changes just after its time, not at it.
const JUST_AFTER: Duration = Duration::from_millis(25);

#[derive(Debug, thiserror::Error)]
pub(in crate::quota) enum Error {
    #[error(transparent)]
    Decode(#[from] cache::Error),
    #[error("cannot write the quota's status: {}", explain(.0))]
    Write(#[source] kube::Error),
}

enum Written {
    Done,
    /// The quota no longer has the version that the proposal is based on.
    Outdated,
}

/// Has no state of its own: what lasts from one reconcile to the next is in the table.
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
    /// Every replica counts and times the drifts, so that a new leader can go on at once.
    pub async fn reconcile(&self, key: &Key) -> Result<Action, Error> {
        let Some(limits) = self.table.begin_count(key) else {
            return Ok(Action::await_change());
        };
        let Some(terms) = self.zones.terms(&key.namespace) else {
            return Ok(Action::await_change());
        };
        // The cached count only tells where to look. No key of Kubernetes' own is written from it.
        let census = self
            .counter
            .census(&key.namespace, limits.hard.keys().map(String::as_str));
        let balances = census.balances(&limits);
        let Some(proposal) = self.propose(&limits, &balances, terms) else {
            return Ok(Action::await_change());
        };

        let correcting = self.correct(&proposal, &balances, terms);
        let Some(outcome) = self.leadership.while_leading(correcting).await else {
            return Ok(Action::await_change());
        };
        let waits = [outcome?, proposal.again_in, until_usage_changes(&census)];
        Ok(match waits.into_iter().flatten().min() {
            Some(wait) => Action::requeue(wait),
            None => Action::await_change(),
        })
    }

    /// Step 1: takes the quota's version and what is in flight, under one lock. `None` if the
    /// quota has changed since it was counted, which brings another reconcile.
    fn propose(
        &self,
        counted: &Arc<Limits>,
        balances: &[Balance],
        terms: Terms,
    ) -> Option<Proposal> {
        let unbroken_since = self.zones.quotas().unbroken_since(&counted.namespace);
        let has_unknown = balances.iter().any(|balance| balance.actual.is_err());
        self.table.with_state(counted, |state| {
            state.awaits_views = has_unknown || unbroken_since.is_none();
            if !Arc::ptr_eq(state.limits(), counted) {
                return None;
            }
            Some(state.propose(balances, terms, unbroken_since, Instant::now()))
        })?
    }

    /// Takes steps 2 and 3, and raises the Events. Returns when to try again, if it has to.
    async fn correct(
        &self,
        proposal: &Proposal,
        balances: &[Balance],
        terms: Terms,
    ) -> Result<Option<Duration>, Error> {
        let limits = &*proposal.limits;
        let confirmed = self.confirm(proposal).await;
        let mut retry = None;
        if confirmed.len() < proposal.due.len() {
            retry = Some(AFTER_UNCONFIRMED);
        }
        let (corrected, only_reported): (Amounts, Amounts) = confirmed
            .into_iter()
            .partition(|(key, _)| terms.mode_for(limits, key) == Mode::Replenish);

        let mut change = StatusChange {
            used: to_publish(balances),
            hard: None,
        };
        if !change.used.is_empty()
            && let Some(wait) = self.wait_to_publish(limits)
        {
            change.used.clear();
            retry = Some(wait);
        }
        change.used.extend(corrected.clone());
        if terms.mode == Mode::Replenish && proposal.is_hard_due {
            change.hard = next_hard(limits, &change.used);
        }
        if !change.is_empty()
            && let Written::Outdated = self.write(proposal, &change).await?
        {
            return Ok(Some(AFTER_CONFLICT));
        }

        for (mode, corrections) in [(Mode::Replenish, corrected), (Mode::Report, only_reported)] {
            if !corrections.is_empty() {
                self.note_handled(limits, mode, &corrections);
                announce(&self.writer, proposal, balances, mode, &corrections).await?;
            }
        }
        Ok(retry)
    }

    /// Step 2: the corrections that hold against a consistent read of the objects. As it needs a
    /// proposal, the read cannot begin before what is in flight has been taken.
    async fn confirm(&self, proposal: &Proposal) -> Amounts {
        let limits = &*proposal.limits;
        let keys: Vec<&str> = proposal.due.keys().map(String::as_str).collect();
        let registry = self.counter.registry();
        let census = Census::live(self.cluster.cache(), &registry, &limits.namespace, &keys).await;

        let mut confirmed = Amounts::new();
        for (key, in_flight) in &proposal.due {
            let actual = match census.total(limits, key) {
                Ok(total) => total.quantity(),
                Err(cause) => {
                    tracing::warn!(key, cause = cause.to_string(), "cannot confirm a drift");
                    continue;
                }
            };
            let recorded = limits.recorded.get(key).copied();
            if let Some(value) = correction(recorded, actual, *in_flight)
                && let Some(hard) = limits.hard.get(key)
            {
                confirmed.insert(key.clone(), value.like(*hard));
            }
        }
        confirmed
    }

    /// Step 3: replaces the status of the proposal's own version of the quota. That carries its
    /// resourceVersion, so the server refuses the write if anything has been charged since.
    async fn write(&self, proposal: &Proposal, change: &StatusChange) -> Result<Written, Error> {
        let limits = &*proposal.limits;
        self.table
            .with_state(limits, |state| state.note_writing(&change.used));
        let mut quota: ResourceQuota = proposal.quota.decode()?;
        change.apply_to(&mut quota);

        let api = Api::<ResourceQuota>::namespaced(self.cluster.client(), &limits.namespace);
        let params = PostParams {
            field_manager: Some(self.manager.clone()),
            ..PostParams::default()
        };
        match api.replace_status(&limits.name, &params, &quota).await {
            Ok(_) => Ok(Written::Done),
            Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found() => {
                Ok(Written::Outdated)
            }
            Err(error) => Err(Error::Write(error)),
        }
    }

    fn wait_to_publish(&self, quota: &Limits) -> Option<Duration> {
        self.table
            .with_state(quota, |state| state.wait_to_publish(Instant::now()))?
    }

    fn note_handled(&self, quota: &Limits, mode: Mode, corrections: &Amounts) {
        self.table.with_state(quota, |state| {
            for key in corrections.keys() {
                match mode {
                    Mode::Replenish => state.note_replenished(key),
                    Mode::Report => state.note_reported(key, quota.recorded.get(key).copied()),
                }
            }
        });
    }
}

/// How long until an object's usage changes with no event to say so.
fn until_usage_changes(census: &Census) -> Option<Duration> {
    let left = census.changes_at()?.duration_since(Timestamp::now());
    // It fails to convert if the time has passed already.
    Some(Duration::try_from(left).unwrap_or(Duration::ZERO) + JUST_AFTER)
}
