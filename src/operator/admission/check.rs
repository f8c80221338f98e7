//! From one admission request to its decision: find the rules and quotas, measure, reserve.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::Value;
use tokio::time::timeout;

use super::{
    measure::{NamedRule, measure},
    scale,
};
use crate::{
    cache::{self, Query},
    connection::ResourceName,
    operator::{
        Enforcement,
        state::{NotStarted, OperatorState},
    },
    quota::{
        Limits, Usage,
        enforce::{self, Account, ChargeRequest, DEADLINE, Decision, Ground, Reserver, Write},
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
    Reserve(#[from] Arc<enforce::Error>),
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
    /// How a failure counts: as under the strictest rule that may apply, for all that is known so far.
    on_failure: Enforcement,
}

/// The part of a check whose cost the writer decides. It runs on a worker.
struct Measuring {
    request: Arc<Request>,
    resource: ResourceName,
    rules: Vec<NamedRule>,
    quotas: Vec<Limits>,
    /// For a request to the scale subresource, the whole object before and after.
    scaled: Option<(Value, Value)>,
    deadline: Instant,
}

pub(super) async fn decide(
    state: &OperatorState,
    reserver: &Arc<Reserver>,
    request: &Arc<Request>,
) -> Decision {
    let mut check = Check {
        state,
        reserver,
        request,
        resource: ResourceName::new(&request.resource.group, &request.resource.resource),
        namespace: request.namespace.as_deref().unwrap_or_default(),
        on_failure: Enforcement::Deny,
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
    async fn run(&mut self) -> Result<Decision, Error> {
        let deadline = Instant::now() + MEASURING;
        let compiled = self.state.rules()?;
        let mut rules = Vec::new();
        for (name, rule) in compiled.enforcing_for(&self.request.user_info) {
            if rule.resource == self.resource {
                rules.push(NamedRule {
                    name: name.into(),
                    rule: rule.clone(),
                });
            }
        }
        self.on_failure = strictest(&rules);
        let quotas = self.quotas().await?;
        rules.retain(|NamedRule { rule, .. }| {
            quotas
                .iter()
                .any(|quota| quota.hard.contains_key(&rule.key))
        });
        self.on_failure = strictest(&rules);
        if rules.is_empty() {
            return Ok(Decision::default());
        }

        let mut scaled = None;
        if self.request.sub_resource.as_deref() == Some("scale") {
            scaled = self.scaled().await?;
            if scaled.is_none() {
                return Ok(Decision::default());
            }
        }
        let measuring = Measuring {
            request: self.request.clone(),
            resource: self.resource.clone(),
            rules,
            quotas,
            scaled,
            deadline,
        };
        let workers = self.state.local.accountant.workers();
        let bytes = review::size(self.request);
        let measured = workers.run_holding(self.namespace, bytes, || measuring.run());
        let (mut decision, request) = measured.await??;
        if decision.refusal.is_none() && !request.is_free() {
            let account = Account::Namespace(self.namespace.into());
            decision.merge(self.reserver.reserve(account, request).await?);
        }
        Ok(decision)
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

impl Measuring {
    /// What is wrong with the object itself, and what the write asks for.
    fn run(self) -> Result<(Decision, ChargeRequest), Error> {
        let old = decode(self.request.old_object.as_ref())?;
        let new = decode(self.request.object.as_ref())?;
        // A Scale has the UID and the resourceVersion of its object, as the write found it.
        let write = self.write(&old, &new);
        let (old, new) = self.scaled.unwrap_or((old, new));
        let mut decision = Decision::default();
        let measurements = measure(&self.rules, &old, new, self.deadline, &mut decision);
        let request = ChargeRequest::new(write, &measurements, self.quotas);
        Ok((decision, request))
    }

    fn write(&self, old: &Value, new: &Value) -> Write {
        let object = if old.is_null() { new } else { old };
        let replaced_version = old["metadata"]["resourceVersion"].as_str();
        Write {
            resource: self.resource.clone(),
            uid: object["metadata"]["uid"]
                .as_str()
                .unwrap_or_default()
                .into(),
            replaces: replaced_version
                .and_then(|version| version.parse().ok())
                .unwrap_or(0),
            dry_run: self.request.dry_run,
        }
    }
}

fn strictest(rules: &[NamedRule]) -> Enforcement {
    rules
        .iter()
        .map(|named| named.rule.enforcement)
        .max()
        .unwrap_or_default()
}
