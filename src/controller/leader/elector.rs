//! Takes, renews and releases a Lease, by the same rules as client-go's election.
//!
//! This loop is periodic by nature. A leader shows that it is alive by writing. A standby has to
//! notice a leader that has stopped writing, and it may lack the right to watch.

use std::time::Duration;

use futures::{Stream, StreamExt};
use http::StatusCode;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{Api, api::PostParams};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::{
    election::Election,
    leadership::{Leadership, Term},
};
use crate::{
    cache::{Cache, FieldSelector, Scope},
    cluster::Cluster,
    connection::explain,
};

/// Takes part in an election until `resign`, and then hands the Lease on.
pub(in crate::controller) async fn run(
    election: Election,
    cluster: Cluster,
    leadership: Leadership,
    resign: CancellationToken,
) {
    let client = cluster.client();
    let namespace = match &election.namespace {
        Some(namespace) => namespace.clone(),
        None => client.default_namespace().to_owned(),
    };
    // The watch is optional, so it must not count against the cluster's own cache being synced.
    let scope = Scope::namespace(&*namespace).fields(FieldSelector::name(&election.name));
    let lease_changes = Cache::new(cluster.connection().clone())
        .follow::<Lease>(scope)
        .changes()
        .with_arrival()
        .boxed();
    let mut elector = Elector {
        election,
        api: Api::namespaced(client, &namespace),
        leadership,
        observed: None,
        barred_until: None,
        last_term: 0,
        last_warning: None,
    };
    resign
        .run_until_cancelled(elector.campaign(lease_changes))
        .await;
    elector.resign().await;
}

/// The Lease as it was last read.
struct Observed {
    spec: LeaseSpec,
    /// When it last differed. Only our own clock is trusted, and never a time in the Lease.
    since: Instant,
}

impl Observed {
    /// When the Lease expires, if a replica other than `identity` holds it at `now`.
    fn held_by_another(&self, identity: &str, now: Instant) -> Option<Instant> {
        let holder = self.spec.holder_identity.as_deref()?;
        if holder.is_empty() || holder == identity {
            return None;
        }
        let seconds = self.spec.lease_duration_seconds.unwrap_or(0).max(0);
        let expiry = self.since + Duration::from_secs(seconds.unsigned_abs().into());
        (now < expiry).then_some(expiry)
    }

    /// If `next` is a Lease of the past, as after a restore of etcd, it may be free or ours while
    /// the last holder still leads. This is when that holder's term has ended for sure.
    fn outlasts(&self, next: &LeaseSpec, identity: &str, now: Instant) -> Option<Instant> {
        if next.lease_transitions >= self.spec.lease_transitions {
            return None;
        }
        let renewed_just_now = Self {
            spec: self.spec.clone(),
            since: now,
        };
        renewed_just_now.held_by_another(identity, now)
    }
}

/// Who has the Lease after a try.
enum Holder {
    ThisReplica,
    Another { until: Instant },
}

/// Why a try did not show who has the Lease.
#[derive(Debug, thiserror::Error)]
enum TryError {
    #[error("{}", explain(.0))]
    Request(#[from] kube::Error),
    #[error("no answer")]
    TimedOut,
}

impl TryError {
    /// Whether another replica wrote first, which is how an election is meant to go.
    fn is_lost_race(&self) -> bool {
        matches!(self, Self::Request(kube::Error::Api(status)) if status.code == StatusCode::CONFLICT)
    }
}

struct Elector {
    election: Election,
    api: Api<Lease>,
    leadership: Leadership,
    observed: Option<Observed>,
    /// See [`Observed::outlasts`].
    barred_until: Option<Instant>,
    /// The number of the present term, or else of the one before.
    last_term: u64,
    /// So that a failure that repeats is logged once.
    last_warning: Option<String>,
}

impl Elector {
    async fn campaign(&mut self, mut lease_changes: impl Stream + Unpin) {
        loop {
            let next_try = self.step().await;
            // A standby tries at once when the Lease changes. A leader would only see its own writes.
            let change_for_a_standby = async {
                while lease_changes.next().await.is_some() && self.leadership.is_leader() {}
            };
            let _ = timeout_at(next_try, change_for_a_standby).await;
        }
    }

    /// One try to take or keep the Lease. Returns when to try next.
    async fn step(&mut self) -> Instant {
        // The term runs from before the write, while others count from after it.
        let began = Instant::now();
        let next_try = began + self.election.retry;
        // Half of the deadline leaves time for another try after a request that hangs.
        let tried = timeout_at(began + self.election.renew_deadline / 2, self.try_to_hold()).await;
        match tried.unwrap_or(Err(TryError::TimedOut)) {
            Ok(Holder::ThisReplica) => {
                self.lead_until(began + self.election.renew_deadline);
                self.last_warning = None;
                next_try
            }
            Ok(Holder::Another { until }) => {
                self.stand_by();
                next_try.min(until)
            }
            Err(error) => {
                self.warn_once(&error);
                // A failure ends no term early, but workers are told of one that has lapsed.
                if !self.leadership.is_leader() {
                    self.stand_by();
                }
                next_try
            }
        }
    }

    async fn try_to_hold(&mut self) -> Result<Holder, TryError> {
        let found = self.api.get_opt(&self.election.name).await?;
        // A Lease that was deleted under its holder counts as held until that holder's time is up.
        if let Some(lease) = &found {
            self.observe(lease.spec.clone().unwrap_or_default());
        }
        if let Some(until) = self.barred_until
            && Instant::now() < until
        {
            return Ok(Holder::Another { until });
        }
        if let Some(observed) = &self.observed
            && let Some(until) = observed.held_by_another(&self.election.identity, Instant::now())
        {
            return Ok(Holder::Another { until });
        }

        let exists = found.is_some();
        let name = &self.election.name;
        let mut lease = found.unwrap_or_default();
        lease.metadata.name = Some(name.clone());
        hold(
            lease.spec.get_or_insert_default(),
            &self.election,
            Timestamp::now(),
        );
        // Either write fails with a conflict if another replica has written since the read.
        let params = PostParams::default();
        if exists {
            self.api.replace(name, &params, &lease).await?;
        } else {
            self.api.create(&params, &lease).await?;
        }
        Ok(Holder::ThisReplica)
    }

    fn observe(&mut self, spec: LeaseSpec) {
        let now = Instant::now();
        if let Some(last) = &self.observed {
            if last.spec == spec {
                return;
            }
            let outlasts = last.outlasts(&spec, &self.election.identity, now);
            self.barred_until = self.barred_until.max(outlasts);
        }
        self.observed = Some(Observed { spec, since: now });
    }

    /// Ends the term here first, and only then lets another replica begin one.
    async fn resign(&self) {
        self.stand_by();
        let Ok(released) = timeout(self.election.retry, self.release()).await else {
            return;
        };
        if let Err(error) = released {
            tracing::warn!(
                error = explain(&error),
                "cannot release the Lease; it will expire"
            );
        }
    }

    async fn release(&self) -> kube::Result<()> {
        let Election { name, identity, .. } = &self.election;
        if let Some(mut lease) = self.api.get_opt(name).await?
            && let Some(spec) = &mut lease.spec
            && spec.holder_identity.as_ref() == Some(identity)
        {
            spec.holder_identity = Some(String::new());
            spec.lease_duration_seconds = Some(1);
            let params = PostParams::default();
            self.api.replace(name, &params, &lease).await?;
        }
        Ok(())
    }

    /// Renews the present term, or begins a new one if there is none or it has lapsed.
    fn lead_until(&mut self, until: Instant) {
        if !self.leadership.is_leader() {
            self.last_term += 1;
        }
        let term = Term {
            number: self.last_term,
            until: Some(until),
        };
        let has_begun = self.leadership.set_term(Some(term));
        if has_begun {
            tracing::info!(lease = self.election.name, "leading");
        }
    }

    fn stand_by(&self) {
        let has_ended = self.leadership.set_term(None);
        if has_ended {
            tracing::info!(lease = self.election.name, "no longer leading");
        }
    }

    fn warn_once(&mut self, error: &TryError) {
        let text = error.to_string();
        if error.is_lost_race() || self.last_warning.as_ref() == Some(&text) {
            return;
        }
        tracing::warn!(
            lease = self.election.name,
            error = text,
            "cannot take part in the election"
        );
        self.last_warning = Some(text);
    }
}

/// Makes a Lease say that this replica holds it from `now`.
fn hold(spec: &mut LeaseSpec, election: &Election, now: Timestamp) {
    if spec.holder_identity.as_ref() != Some(&election.identity) {
        spec.holder_identity = Some(election.identity.clone());
        spec.acquire_time = Some(MicroTime(now));
        spec.lease_transitions = Some(match spec.lease_transitions {
            Some(count) => count.saturating_add(1),
            None => 0,
        });
    }
    spec.renew_time = Some(MicroTime(now));
    // Rounded up, so that others never wait less than this replica counts on.
    spec.lease_duration_seconds = Some(election.lease.as_secs_f64().ceil() as i32);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn held_by(holder: &str) -> LeaseSpec {
        LeaseSpec {
            holder_identity: Some(holder.into()),
            lease_duration_seconds: Some(15),
            lease_transitions: Some(3),
            ..LeaseSpec::default()
        }
    }

    fn observed(holder: &str) -> Observed {
        Observed {
            spec: held_by(holder),
            since: Instant::now(),
        }
    }

    fn election() -> Election {
        Election::new("lease").identity("us")
    }

    #[test]
    fn the_lease_of_another_expires_by_our_own_clock() {
        let lease = observed("them");
        let expiry = lease.since + Duration::from_secs(15);
        assert_eq!(lease.held_by_another("us", lease.since), Some(expiry));
        assert_eq!(lease.held_by_another("us", expiry), None);
    }

    #[test]
    fn a_lease_that_is_ours_or_released_can_be_written_at_once() {
        for holder in ["us", ""] {
            let lease = observed(holder);
            assert_eq!(lease.held_by_another("us", lease.since), None, "{holder}");
        }
    }

    #[test]
    fn only_a_new_holder_is_a_transition() {
        for (holder, transitions) in [("them", 4), ("us", 3)] {
            let mut spec = held_by(holder);
            hold(&mut spec, &election(), Timestamp::UNIX_EPOCH);
            assert_eq!(spec.lease_transitions, Some(transitions), "{holder}");
        }
    }

    #[test]
    fn the_duration_in_the_lease_is_rounded_up() {
        let election = election().lease_duration(Duration::from_millis(1100));
        let mut spec = LeaseSpec::default();
        hold(&mut spec, &election, Timestamp::UNIX_EPOCH);
        assert_eq!(spec.lease_duration_seconds, Some(2));
    }
}
