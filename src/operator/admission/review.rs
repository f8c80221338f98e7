//! From one admission request to its answer.

use std::sync::Arc;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::Api;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{DEADLINE, Reserver, request::ChargeRequest};
use crate::{
    cache::{self, Mode, Query, Scope},
    cluster::Cluster,
    connection::{ResourceName, explain},
    operator::{Enforcement, rules::Rule, state::OperatorState},
    quota::{Limits, Usage},
};

#[derive(Deserialize)]
pub(super) struct Review {
    pub request: Request,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Request {
    pub uid: String,
    resource: Resource,
    sub_resource: String,
    namespace: String,
    name: String,
    dry_run: bool,
    // Left raw, so that an object which is too deep to decode gets an answer that says so.
    object: Option<Box<RawValue>>,
    old_object: Option<Box<RawValue>>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Resource {
    group: String,
    resource: String,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Decision {
    pub refusal: Option<String>,
    pub warnings: Vec<String>,
}

impl Decision {
    pub fn object(&mut self, enforcement: Enforcement, message: String) {
        match enforcement {
            Enforcement::Deny => drop(self.refusal.get_or_insert(message)),
            _ => self.warnings.push(message),
        }
    }
}

pub(super) async fn decide(
    fleet: &OperatorState,
    desk: &Arc<Reserver>,
    request: &Request,
) -> Decision {
    // Until it is known which rules apply, a failure has to count as one under Deny.
    let mut strictest = Enforcement::Deny;
    let decided =
        tokio::time::timeout(DEADLINE, try_decide(fleet, desk, request, &mut strictest)).await;
    decided
        .unwrap_or_else(|_| Err("it took too long".into()))
        .unwrap_or_else(|cause| {
            let mut decision = Decision::default();
            decision.object(strictest, format!("cannot check quota: {cause}"));
            decision
        })
}

async fn try_decide(
    fleet: &OperatorState,
    desk: &Arc<Reserver>,
    request: &Request,
    strictest: &mut Enforcement,
) -> Result<Decision, String> {
    let resource = ResourceName::new(&request.resource.group, &request.resource.resource);
    let all = fleet.rules().map_err(|error| error.to_string())?;
    let mut rules: Vec<&Arc<Rule>> = all
        .enforcing()
        .filter(|rule| rule.resource == resource)
        .collect();
    let level = |rules: &[&Arc<Rule>]| {
        rules
            .iter()
            .map(|rule| rule.enforcement)
            .max()
            .unwrap_or_default()
    };
    *strictest = level(&rules);
    let quotas = quotas(fleet, &request.namespace).await?;
    rules.retain(|rule| {
        quotas
            .iter()
            .any(|quota| quota.hard.contains_key(&rule.key))
    });
    *strictest = level(&rules);
    if rules.is_empty() {
        return Ok(Decision::default());
    }

    let parse = |raw: &Option<Box<RawValue>>| {
        serde_json::from_str(raw.as_deref().map_or("null", RawValue::get))
            .map_err(|error| error.to_string())
    };
    let (mut old, mut new): (Value, Value) = (parse(&request.old_object)?, parse(&request.object)?);
    let metadata = if old.is_null() {
        new["metadata"].clone()
    } else {
        old["metadata"].clone()
    };
    if request.sub_resource == "scale" {
        let [before, after] =
            [&old, &new].map(|scale| scale["spec"]["replicas"].as_i64().unwrap_or(0));
        (old, new) = match scaled(&fleet.local.cluster, &resource, request, after).await {
            Err(_) if after <= before => return Ok(Decision::default()),
            scaled => scaled?,
        };
    }
    let (claim, mut decision) =
        ChargeRequest::new(&rules, &metadata, &old, new, quotas, request.dry_run);
    if decision.refusal.is_none() && !claim.reservation.charges.is_empty() {
        let verdict = desk.submit(&request.namespace, Some(claim)).await?;
        decision.refusal = verdict.refusal;
        decision.warnings.extend(verdict.warnings);
    }
    Ok(decision)
}

/// The quotas of a namespace that a rule's key can count in: those without scopes.
async fn quotas(fleet: &OperatorState, namespace: &str) -> Result<Vec<Limits>, String> {
    let (view, query) = (fleet.local.accountant.quotas(), Query::namespace(namespace));
    let entries = match view.entries(&query) {
        Err(cache::Error::NotSynced { .. } | cache::Error::Stale { .. }) => view
            .live()
            .read(&query)
            .await
            .map_err(|error| error.to_string())?,
        Err(cache::Error::NotFollowed { .. }) => {
            return fleet
                .check_started()
                .map(|()| Vec::new())
                .map_err(|error| error.to_string());
        }
        entries => entries.map_err(|error| error.to_string())?,
    };
    let quotas = entries
        .iter()
        .map(|entry| Ok(Limits::from(&*entry.object()?)))
        .collect::<Result<Vec<_>, cache::Error>>();
    Ok(quotas
        .map_err(|error| error.to_string())?
        .into_iter()
        .filter(|quota| quota.covers(&Usage::default()))
        .collect())
}

/// The object behind a scale request, as it is and as it would be.
async fn scaled(
    cluster: &Cluster,
    resource: &ResourceName,
    request: &Request,
    replicas: i64,
) -> Result<(Value, Value), String> {
    let view = cluster.cache().live_resource(
        resource.clone(),
        Scope::namespace(&*request.namespace).mode(Mode::Full),
    );
    let entry = view
        .read_one(&request.namespace, &request.name)
        .await
        .map_err(|error| error.to_string())?
        .ok_or("the object is gone")?;
    let old: Value = entry.decode().map_err(|error| error.to_string())?;
    let path = if resource.is_builtin() {
        ".spec.replicas".into()
    } else {
        let definition = Api::<CustomResourceDefinition>::all(cluster.client())
            .get(resource.as_str())
            .await;
        let versions = definition
            .map_err(|error| format!("scaling needs the CRD: {}", explain(&error)))?
            .spec
            .versions;
        let version = versions
            .into_iter()
            .find(|version| version.name == entry.served().version);
        version
            .and_then(|version| version.subresources?.scale)
            .ok_or("the CRD has no scale subresource")?
            .spec_replicas_path
    };
    let mut new = old.clone();
    let mut slot = &mut new;
    for field in path.split('.').skip(1) {
        if !slot.is_object() {
            *slot = Value::Null;
        }
        slot = &mut slot[field];
    }
    *slot = replicas.into();
    Ok((old, new))
}
