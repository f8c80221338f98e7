//! From one admission request to its decision: find the rules and quotas, measure, reserve.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::Value;
use tokio::time::timeout;

use super::{
    measure::NamedRule,
    measuring::{Measured, Measuring},
    scale,
    shared::applying,
};
use crate::{
    cache::{self, Query},
    connection::{DiscoveryError, ResourceName},
    operator::{
        Enforcement,
        rules::Compiled,
        state::{NotStarted, OperatorState},
    },
    quota::{
        Demand, Limits, Usage,
        enforce::{DEADLINE, Decision, Ground, Reserver},
        refusal,
        workers::Crowded,
    },
    webhook::serving::review::{self, Request, decode},
};

/// How long a write may wait for its turn and be evaluated. The rest of [`DEADLINE`] is for reserving.
const MEASURING: Duration = Duration::from_secs(5);

/// How long a write waits for a replica that has just started to list the namespaces.
const RESOLVING: Duration = Duration::from_secs(3);

/// Why a write could not be checked. The writer is shown this text.
#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Read(#[from] cache::Error),
    #[error(transparent)]
    Starting(#[from] NotStarted),
    #[error(transparent)]
    Object(#[from] serde_json::Error),
    #[error(transparent)]
    Scale(#[from] scale::Error),
    #[error(transparent)]
    Discovery(#[from] DiscoveryError),
    #[error(transparent)]
    Crowded(#[from] Crowded),
    #[error("it took too long")]
    TooSlow,
}

/// The check of one request.
struct Check<'a> {
    state: &'a OperatorState,
    reserver: &'a Arc<Reserver>,
    request: &'a Arc<Request>,
    resource: ResourceName,
    namespace: &'a str,
    /// The SharedQuota whose webhook has been called, if it is one's.
    called_for: Option<&'a str>,
    /// How a failure counts: as under the strictest rule that may apply, for all that is known so far.
    on_failure: Enforcement,
}

pub(super) async fn decide(
    state: &OperatorState,
    reserver: &Arc<Reserver>,
    request: &Arc<Request>,
    called_for: Option<&str>,
) -> Decision {
    let mut check = Check {
        state,
        reserver,
        request,
        resource: ResourceName::new(&request.resource.group, &request.resource.resource),
        namespace: request.namespace.as_deref().unwrap_or_default(),
        called_for,
        on_failure: match called_for.and_then(|name| state.shared.table.get(name)) {
            Some(shared) => shared.enforcement_for(&request.user_info),
            None => Enforcement::Deny,
        },
    };
    let outcome = timeout(DEADLINE, check.run()).await;
    match outcome.unwrap_or(Err(Error::TooSlow)) {
        Ok(decision) => decision,
        Err(cause) => {
            let mut decision = Decision::default();
            let message = format!("cannot check quota: {cause}");
            decision.add_objection(check.on_failure, Ground::Unchecked, message);
            decision
        }
    }
}

impl Check<'_> {
    /// Every call checks all that applies to its write, whichever webhook it came through. The API
    /// server makes those calls at once, and one alone could not take back what another has reserved.
    async fn run(&mut self) -> Result<Decision, Error> {
        let deadline = Instant::now() + MEASURING;
        let compiled = self.state.rules()?;
        let shared = applying(
            self.state,
            &compiled,
            self.request,
            &self.resource,
            self.called_for,
        );
        let shared = shared.await?;
        let of_shared = shared.iter().map(|applying| applying.enforcement).max();
        let of_shared = of_shared.unwrap_or_default();

        let mut rules = self.enforced_rules(&compiled);
        self.on_failure = strictest(&rules).max(of_shared);
        let mut quotas = Vec::new();
        if !rules.is_empty() {
            quotas = self.quotas().await?;
        }
        rules.retain(|NamedRule { rule, .. }| {
            quotas
                .iter()
                .any(|quota| quota.hard.contains_key(&rule.key))
        });
        self.on_failure = strictest(&rules).max(of_shared);
        if rules.is_empty() && shared.is_empty() {
            return Ok(Decision::default());
        }

        let mut scaled = None;
        let mut served = None;
        if self.request.sub_resource.as_deref() == Some("scale") {
            scaled = self.scaled().await?;
            if scaled.is_none() {
                return Ok(Decision::default());
            }
        } else if !shared.is_empty() {
            let discovery = self.state.local.cluster.connection().discovery();
            let version = &self.request.resource.version;
            served = Some(discovery.version(&self.resource, version).await?);
        }
        let measuring = Measuring {
            request: self.request.clone(),
            resource: self.resource.clone(),
            rules,
            quotas,
            shared,
            table: self.state.shared.table.clone(),
            registry: self.state.local.accountant.registry(),
            served,
            scaled,
            deadline,
        };
        let workers = self.state.local.accountant.workers();
        let bytes = review::size(self.request);
        let measured = workers.run_holding(self.namespace, bytes, || measuring.run());
        let Measured {
            mut decision,
            requests,
            draining,
        } = measured.await??;
        if decision.refusal.is_none()
            && let Some(demand) = draining
            && let Some(message) = self.refusal_by_kubernetes(&demand).await
        {
            decision.add_objection(Enforcement::Deny, Ground::Shared, message);
        }
        if decision.refusal.is_none() {
            decision.merge(self.reserver.reserve(requests).await);
        }
        Ok(decision)
    }

    fn enforced_rules(&self, compiled: &Compiled) -> Vec<NamedRule> {
        let mut rules = Vec::new();
        for (name, rule) in compiled.enforcing_for(&self.request.user_info) {
            if rule.resource == self.resource {
                rules.push(NamedRule {
                    name: name.into(),
                    rule: rule.clone(),
                    enforcement: rule.enforcement,
                });
            }
        }
        rules
    }

    /// What Kubernetes is about to answer, if one of the namespace's ResourceQuotas has no room.
    ///
    /// It judges after all webhooks. Each retry of such a write would leave a reservation behind, and
    /// soon those would be all of a SharedQuota.
    async fn refusal_by_kubernetes(&self, demand: &Demand) -> Option<String> {
        let refusal_by = |quota: &Limits| refusal(&quota.name, &demand.obstacles(quota));
        let accountant = &self.state.local.accountant;
        let cached = accountant.limits(self.namespace);
        cached.iter().find_map(|quota| refusal_by(quota))?;
        // The room may have come back a moment ago. If that cannot be told, Kubernetes will.
        let query = Query::namespace(self.namespace);
        let stored = accountant.quotas().live().list(&query).await.ok()?;
        let mut stored = stored.iter().map(|quota| Limits::from(&**quota));
        stored.find_map(|quota| refusal_by(&quota))
    }

    /// The quotas of the namespace that a rule's key can count in: those without scopes.
    async fn quotas(&self) -> Result<Vec<Limits>, Error> {
        let view = self.state.local.accountant.quotas();
        let query = Query::namespace(self.namespace);
        let read = async || match view.entries(&query) {
            Err(cache::Error::NotSynced { .. } | cache::Error::Stale { .. }) => {
                view.live().read(&query).await
            }
            cached => cached,
        };
        let mut outcome = read().await;
        // Not even a live read can tell yet whether a glob or a selector covers the namespace.
        if let Err(cache::Error::NotSynced { .. }) = outcome {
            // If it does not sync, the next read says why.
            let _ = view.synced(RESOLVING).await;
            outcome = read().await;
        }
        let entries = match outcome {
            Ok(entries) => entries,
            Err(cache::Error::NotFollowed { .. }) => {
                // A FollowSet that has not been applied yet may still cover this namespace.
                self.state.check_started()?;
                Vec::new()
            }
            Err(error) => return Err(error.into()),
        };
        let mut quotas = Vec::new();
        for entry in entries {
            let quota = Limits::from(&*entry.object()?);
            if quota.covers(&Usage::default()) {
                quotas.push(quota);
            }
        }
        Ok(quotas)
    }

    /// The whole object before and after a change of its Scale. `None` if that cannot be read and
    /// the replicas do not grow, which is let through.
    async fn scaled(&self) -> Result<Option<(Value, Value)>, Error> {
        let old = decode(self.request.old_object.as_ref())?;
        let new = decode(self.request.object.as_ref())?;
        let cluster = &self.state.local.cluster;
        let replicas = scale::replicas(&new);
        match scale::before_and_after(
            cluster,
            &self.resource,
            &self.request.resource.version,
            self.namespace,
            &self.request.name,
            replicas,
        )
        .await
        {
            Ok(objects) => Ok(Some(objects)),
            Err(_) if replicas <= scale::replicas(&old) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}

fn strictest(rules: &[NamedRule]) -> Enforcement {
    let all = rules.iter().map(|named| named.enforcement);
    all.max().unwrap_or_default()
}
