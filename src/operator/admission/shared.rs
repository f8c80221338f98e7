//! The SharedQuotas that a write falls under, and what it asks of each.

use std::{sync::Arc, time::Instant};

use serde_json::Value;

use super::measure::{NamedRule, measure};
use crate::{
    cache::{self, Entry},
    connection::ResourceName,
    crds::Enforcement,
    operator::{rules::Compiled, state::OperatorState},
    quota::{
        Demand, Unknown,
        enforce::{ChargeRequest, Decision, Ground, Measurement, Write},
        refusal,
        shared::{SharedLimits, SharedTable},
    },
    webhook::serving::review::Request,
};

/// It makes the device claims for the extended resources of pods.
const SCHEDULER: &str = "system:kube-scheduler";

/// One SharedQuota, as it applies to one write.
pub(super) struct Applying {
    pub shared: Arc<SharedLimits>,
    pub enforcement: Enforcement,
    /// The Namespace object that it selects.
    member: Entry,
    /// Those that feed its keys from the written resource, whatever their own enforcement is.
    pub rules: Vec<NamedRule>,
    is_by_scheduler: bool,
}

/// A write as it is measured. The objects are null where it has none.
pub(super) struct Subject<'a> {
    pub write: &'a Write,
    pub old: &'a Value,
    pub new: &'a Value,
    /// `None` for the write of a Scale, which changes nothing that Kubernetes counts.
    pub demand: Option<&'a Result<Demand, Unknown>>,
    pub deadline: Instant,
}

/// `called_for` is the one whose webhook the API server has called, as it found the namespace
/// selected. If the cache does not, the server is asked.
pub(super) async fn applying(
    state: &OperatorState,
    rules: &Compiled,
    request: &Request,
    resource: &ResourceName,
    called_for: Option<&str>,
) -> Result<Vec<Applying>, cache::Error> {
    let checked = match state.shared.checked() {
        Ok(checked) => checked,
        Err(error) if called_for.is_some() => return Err(error),
        // Each of them has a call of its own, which fails.
        Err(_) => return Ok(Vec::new()),
    };
    let namespace = request.namespace.as_deref().unwrap_or_default();
    if state.is_spared(namespace) || checked.enforced().next().is_none() {
        return Ok(Vec::new());
    }
    let table = &state.shared.table;
    let mut member = table.cached_namespace(namespace);
    if let Some(called) = called_for.and_then(|name| table.get(name))
        && !member.as_ref().is_some_and(|member| called.selects(member))
    {
        member = table.live_namespace(namespace).await?;
    }
    let Some(member) = member else {
        return Ok(Vec::new());
    };

    let registry = state.local.accountant.registry();
    let mut all = Vec::new();
    for shared in checked.enforced() {
        if !shared.selects(&member) || !shared.enforced_resources(&registry).contains(resource) {
            continue;
        }
        let enforcement = shared.enforcement_for(&request.user_info);
        let mut own = Vec::new();
        for (name, rule) in rules.by_name() {
            if rule.resource == *resource && shared.limits.hard.contains_key(&rule.key) {
                own.push(NamedRule {
                    name: name.into(),
                    rule: rule.clone(),
                    enforcement,
                });
            }
        }
        all.push(Applying {
            shared: shared.clone(),
            enforcement,
            member: member.clone(),
            rules: own,
            is_by_scheduler: request.user_info.username.as_deref() == Some(SCHEDULER),
        });
    }
    Ok(all)
}

impl Applying {
    /// What is wrong with the object itself, and what the write asks for.
    pub fn measure(&self, table: &SharedTable, subject: &Subject<'_>) -> (Decision, ChargeRequest) {
        let Subject { old, new, .. } = *subject;
        let mut decision = Decision::default();
        let mut measurements = measure(&self.rules, old, new, subject.deadline, &mut decision);
        if let Some(demand) = subject.demand {
            let demand = demand.as_ref().map_err(Unknown::clone);
            match demand.and_then(|demand| self.measure_builtin(table, demand, &mut decision)) {
                Ok(builtin) => measurements.extend(builtin),
                Err(cause) => {
                    let message = format!("cannot check quota: {cause}");
                    decision.add_objection(self.enforcement, Ground::Unchecked, message);
                }
            }
        }
        let limits = vec![self.shared.limits.clone()];
        let request = ChargeRequest::new(subject.write.clone(), &measurements, limits);
        let decision = decision.of_shared_quota(self.shared.name());
        (decision, request.in_member(&self.member))
    }

    fn measure_builtin(
        &self,
        table: &SharedTable,
        demand: &Demand,
        decision: &mut Decision,
    ) -> Result<Vec<Measurement>, Unknown> {
        let limits = &self.shared.limits;
        let unstated = demand.unstated(limits, limits.hard.keys());
        if let Some(message) = refusal(&limits.name, &unstated) {
            decision.add_objection(self.enforcement, Ground::Shared, message);
        }
        let (before, after) = table.usages(limits, demand, self.is_by_scheduler)?;
        let measurement = |key: &String| Measurement {
            key: key.clone(),
            enforcement: self.enforcement,
            before: before.clone(),
            after: after.clone(),
        };
        let counted = limits.hard.keys().filter(|key| demand.counts(key));
        Ok(counted.map(measurement).collect())
    }
}
