//! Steps 2 and 3 for one quota: confirming its proposal against the server's objects, and writing it.

use std::time::Duration;

use k8s_openapi::api::core::v1::ResourceQuota;
use kube::{Api, api::PostParams};
use tokio::{sync::Semaphore, time::Instant};

use super::{
    events::announce,
    in_flight::correction,
    state::Proposal,
    status::{StatusChange, next_hard, to_publish},
    table::QuotaTable,
    validity::UnbrokenWatch,
    zone::Terms,
};
use crate::{
    cache,
    cluster::{Cluster, Writer},
    connection::explain,
    crds::Mode,
    quota::{
        census::{Balance, LiveRead},
        values::{Amounts, Limits},
    },
};

const AFTER_CONFLICT: Duration = Duration::from_millis(250);
/// The cache showed a drift that the server does not have, or the server did not answer.
const AFTER_UNCONFIRMED: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error(transparent)]
    Decode(#[from] cache::Error),
    #[error("cannot write its status: {}", explain(.0))]
    Write(#[source] kube::Error),
    #[error("the server has not answered in time")]
    TimedOut,
}

enum Written {
    Done,
    /// The quota no longer has the version that the proposal is based on, or may not have.
    Outdated,
}

/// One quota after step 1.
pub(super) struct Look {
    pub proposal: Proposal,
    /// From the cache.
    pub balances: Vec<Balance>,
    /// When the next is needed, if this one leaves nothing to try again.
    pub again_at: Option<Instant>,
}

impl Look {
    /// Whether there may be anything to write or to report.
    pub fn needs_server(&self, terms: Terms) -> bool {
        !self.proposal.due.keys.is_empty()
            || self.is_hard_due(terms)
            || !to_publish(&self.balances).is_empty()
    }

    fn is_hard_due(&self, terms: Terms) -> bool {
        terms.mode == Mode::Replenish && self.proposal.due.hard
    }
}

/// What the corrections of one turn share.
pub(super) struct Corrector<'a> {
    pub cluster: &'a Cluster,
    /// The field manager of the writes.
    pub manager: &'a str,
    pub writer: &'a Writer,
    /// It has to begin before every proposal.
    pub watch: &'a UnbrokenWatch<'a>,
    pub table: &'a QuotaTable,
    pub terms: Terms,
    /// It has to be made after every proposal that it is used for.
    pub read: LiveRead<'a>,
    /// A permit is held for a quota's write and its Events.
    pub writing: Semaphore,
}

impl Corrector<'_> {
    /// Takes steps 2 and 3, and raises the Events. Returns when to try again, if it has to.
    pub async fn correct(&self, look: &Look) -> Result<Option<Duration>, Failure> {
        let Look {
            proposal, balances, ..
        } = look;
        let limits = &*proposal.limits;
        let confirmed = self.confirm(proposal).await;
        let mut retry = None;
        if confirmed.len() < proposal.due.keys.len() {
            retry = Some(AFTER_UNCONFIRMED);
        }
        let (corrected, only_reported): (Amounts, Amounts) = confirmed
            .into_iter()
            .partition(|(key, _)| self.terms.mode_for(limits, key) == Mode::Replenish);

        // It is never closed, so this is a permit.
        let _permit = self.writing.acquire().await;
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
        if look.is_hard_due(self.terms) {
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
                announce(self.writer, proposal, balances, mode, &corrections).await?;
            }
        }
        Ok(retry)
    }

    /// Step 2: the corrections that hold against a consistent read of the objects.
    async fn confirm(&self, proposal: &Proposal) -> Amounts {
        let limits = &*proposal.limits;
        let keys: Vec<&str> = proposal.due.keys.keys().map(String::as_str).collect();
        let census = self.read.census(&keys).await;

        let mut confirmed = Amounts::new();
        for (key, in_flight) in &proposal.due.keys {
            let actual = match census.sum(limits, key) {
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
    async fn write(&self, proposal: &Proposal, change: &StatusChange) -> Result<Written, Failure> {
        let limits = &*proposal.limits;
        let Some(mut quota) = self.watch.unchanged_quota(proposal)? else {
            return Ok(Written::Outdated);
        };
        self.table
            .with_state(limits, |state| state.note_writing(&change.used));
        change.apply_to(&mut quota);

        let api = Api::<ResourceQuota>::namespaced(self.cluster.client(), &limits.namespace);
        let params = PostParams {
            field_manager: Some(self.manager.into()),
            ..PostParams::default()
        };
        match api.replace_status(&limits.name, &params, &quota).await {
            Ok(_) => Ok(Written::Done),
            Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found() => {
                Ok(Written::Outdated)
            }
            Err(error) => Err(Failure::Write(error)),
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
