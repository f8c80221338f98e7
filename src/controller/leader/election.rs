//! Leader election on a Lease, by the same rules as client-go's.

use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{Api, api::PostParams};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::controller::{Error, Leadership, leader::leadership::Term};
use crate::{
    cache::{Cache, FieldSelector, Scope},
    cluster::Cluster,
};

/// The settings of a leader election.
#[derive(Debug, Clone)]
#[must_use]
pub struct Election {
    pub(crate) name: String,
    namespace: Option<String>,
    identity: String,
    lease: Duration,
    renew_deadline: Duration,
    retry: Duration,
}

impl Election {
    /// An election on the Lease of this name. It needs `create`, `get` and `update` on it, and
    /// takes over faster with `list` and `watch`.
    pub fn new(name: impl Into<String>) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "watchkeeper".into());
        let [lease, renew_deadline, retry] = [15, 10, 2].map(Duration::from_secs);
        let identity = format!(
            "{host}_{:016x}",
            fastrand::u64(..) ^ u64::from(std::process::id())
        );
        Self {
            name: name.into(),
            namespace: None,
            identity,
            lease,
            renew_deadline,
            retry,
        }
    }

    /// The Lease's namespace. Default: the pod's, or the kubeconfig context's.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self {
            namespace: Some(namespace.into()),
            ..self
        }
    }

    /// This replica's name in the Lease, which no other may share. Default: the host and a random suffix.
    pub fn identity(self, identity: impl Into<String>) -> Self {
        Self {
            identity: identity.into(),
            ..self
        }
    }

    /// How long others wait for a silent leader. Default: 15 s.
    pub fn lease_duration(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// How long a leader goes on without a renewal, which is less than the lease. Default: 10 s.
    pub fn renew_deadline(self, renew_deadline: Duration) -> Self {
        Self {
            renew_deadline,
            ..self
        }
    }

    /// The time between tries, which is less than the renew deadline. Default: 2 s.
    pub fn retry_period(self, retry: Duration) -> Self {
        Self { retry, ..self }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let ordered = self.lease > self.renew_deadline
            && self.renew_deadline > self.retry
            && !self.retry.is_zero();
        if ordered { Ok(()) } else { Err(Error::Timing) }
    }

    /// Takes part until `resign`, and then hands the Lease on.
    pub(crate) async fn run(
        self,
        cluster: Cluster,
        leadership: Leadership,
        resign: CancellationToken,
    ) {
        let client = cluster.client();
        let namespace = self
            .namespace
            .clone()
            .unwrap_or_else(|| client.default_namespace().into());
        let scope = Scope::namespace(&*namespace).fields(FieldSelector::name(&self.name));
        // The watch is optional, so it must not count against the cluster's own cache being synced.
        let mut hints = Cache::new(cluster.connection().clone())
            .follow::<Lease>(scope)
            .changes()
            .with_backlog()
            .boxed();
        let api = Api::namespaced(client, &namespace);
        let mut elector = Elector {
            settings: self,
            api,
            leadership,
            seen: None,
            terms: 0,
            last_error: String::new(),
        };
        let campaign = async {
            loop {
                let next = elector.step().await;
                let is_worth_a_try = |_: &_| std::future::ready(!elector.leadership.is_leader());
                let _ = timeout_at(next, hints.by_ref().filter(is_worth_a_try).next()).await;
            }
        };
        resign.run_until_cancelled(campaign).await;
        elector.publish(None);
        if let Ok(Err(error)) = timeout(elector.settings.retry, elector.release()).await {
            tracing::warn!(
                error = crate::connection::explain(&error),
                "cannot release the Lease; it will expire"
            );
        }
    }
}

struct Elector {
    settings: Election,
    api: Api<Lease>,
    leadership: Leadership,
    /// The Lease as last read, and when it last differed. Only our own clock is trusted.
    seen: Option<(LeaseSpec, Instant)>,
    terms: u64,
    last_error: String,
}

impl Elector {
    /// One try to take or keep the Lease. Returns when to try next.
    async fn step(&mut self) -> Instant {
        // The term runs from before the write, while others count from after it.
        let began = Instant::now();
        let (until, next) = (
            began + self.settings.renew_deadline,
            began + self.settings.retry,
        );
        let tried = timeout_at(began + self.settings.renew_deadline / 2, self.claim()).await;
        let error = match tried {
            Ok(Ok(None)) => {
                let number = self
                    .leadership
                    .term()
                    .map_or(self.terms + 1, |term| term.number);
                self.terms = number;
                self.publish(Some(Term {
                    number,
                    until: Some(until),
                }));
                self.last_error.clear();
                return next;
            }
            Ok(Ok(Some(expiry))) => {
                self.publish(None);
                return next.min(expiry);
            }
            Ok(Err(kube::Error::Api(status))) if status.code == 409 => None,
            Ok(Err(error)) => Some(crate::connection::explain(&error)),
            Err(_) => Some("no answer".into()),
        };
        if let Some(error) = error.filter(|error| *error != self.last_error) {
            tracing::warn!(
                lease = self.settings.name,
                error,
                "cannot take part in the election"
            );
            self.last_error = error;
        }
        if !self.leadership.is_leader() {
            self.publish(None);
        }
        next
    }

    /// `None` when the Lease is ours, else when it expires.
    async fn claim(&mut self) -> kube::Result<Option<Instant>> {
        let Election {
            name,
            identity,
            lease: duration,
            ..
        } = &self.settings;
        let found = self.api.get_opt(name).await?;
        let mut lease = found.clone().unwrap_or_default();
        let spec = lease.spec.get_or_insert_default();
        // A Lease that was deleted under its holder counts as held until that holder's time is up.
        if found.is_some() && self.seen.as_ref().is_none_or(|(seen, _)| seen != spec) {
            self.seen = Some((spec.clone(), Instant::now()));
        }
        if let Some((seen, since)) = &self.seen
            && seen
                .holder_identity
                .as_ref()
                .is_some_and(|holder| !holder.is_empty() && holder != identity)
        {
            let expiry = *since
                + Duration::from_secs(
                    seen.lease_duration_seconds
                        .unwrap_or(0)
                        .max(0)
                        .unsigned_abs()
                        .into(),
                );
            if Instant::now() < expiry {
                return Ok(Some(expiry));
            }
        }
        let now = Some(MicroTime(Timestamp::now()));
        if spec.holder_identity.as_ref() != Some(identity) {
            spec.lease_transitions = Some(
                spec.lease_transitions
                    .map_or(0, |count| count.saturating_add(1)),
            );
            (spec.holder_identity, spec.acquire_time) = (Some(identity.clone()), now.clone());
        }
        (spec.renew_time, spec.lease_duration_seconds) =
            (now, Some(duration.as_secs_f64().ceil() as i32));
        lease.metadata.name = Some(name.clone());
        match found {
            Some(_) => {
                self.api
                    .replace(name, &PostParams::default(), &lease)
                    .await?
            }
            None => self.api.create(&PostParams::default(), &lease).await?,
        };
        Ok(None)
    }

    async fn release(&self) -> kube::Result<()> {
        let Election { name, identity, .. } = &self.settings;
        let Some(mut lease) = self.api.get_opt(name).await? else {
            return Ok(());
        };
        if let Some(spec) = lease
            .spec
            .as_mut()
            .filter(|spec| spec.holder_identity.as_ref() == Some(identity))
        {
            (spec.holder_identity, spec.lease_duration_seconds) = (Some(String::new()), Some(1));
            self.api
                .replace(name, &PostParams::default(), &lease)
                .await?;
        }
        Ok(())
    }

    fn publish(&self, term: Option<Term>) {
        self.leadership.0.send_if_modified(|current| {
            let is_news = current.map(|term| term.number) != term.map(|term| term.number);
            *current = term;
            if is_news {
                tracing::info!(
                    lease = self.settings.name,
                    "{}",
                    if term.is_some() {
                        "leading"
                    } else {
                        "no longer leading"
                    }
                );
            }
            is_news
        });
    }
}
