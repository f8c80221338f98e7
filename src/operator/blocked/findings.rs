//! What a quota would hold against a workload's next objects, and why.

use std::{collections::BTreeMap, sync::Arc};

use serde::Serialize;
use serde_json::Value;

use super::{next::Surroundings, wish::Wish};
use crate::{
    cache::Entry,
    connection::ResourceName,
    crds::Enforcement,
    operator::rules::Rule,
    quota::{Demand, Limits, Obstacle, Quantity, Registry, Unknown, Usage, is_kubernetes_key},
};

/// What a workload's next objects ask for.
pub(in crate::operator) struct Need {
    objects: Vec<(ResourceName, Value, Demand)>,
    /// Without the LimitRanges, a value that seems to be left out may well get a default.
    knows_defaults: bool,
}

/// A quota that can refuse.
pub(in crate::operator) struct Constraint<'a> {
    pub limits: &'a Limits,
    pub is_shared: bool,
    /// What the stored objects use of a key.
    pub actual: &'a dyn Fn(&str) -> Result<Quantity, Unknown>,
}

/// One key of one quota that stands in the way.
#[derive(Debug, PartialEq, Serialize)]
pub(in crate::operator) struct Finding {
    pub key: String,
    #[serde(flatten)]
    pub cause: Cause,
    pub needed: Quantity,
    /// `None` while it is unknown.
    pub left: Option<Quantity>,
    pub hard: Quantity,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "cause")]
pub(in crate::operator) enum Cause {
    /// The stored objects leave too little.
    Shortage,
    /// They leave enough, but the quota's status records this much more than they use.
    Leak { leaked: Quantity },
    /// These containers do not state the value.
    MissingRequest { containers: Vec<String> },
    /// Whoever enforces the quota does not know the key's usage.
    StatusUnknown { problem: String },
}

impl Need {
    /// An object that cannot be evaluated is left out.
    pub fn of(wish: &Wish, around: &Surroundings, registry: &Registry) -> Self {
        let mut objects = Vec::new();
        for (served, object) in wish.next_objects(around) {
            let resource = served.name.clone();
            if let Ok(entry) = Entry::detached(served.into(), &object)
                && let Ok(demand) = Demand::new(registry, None, &entry)
            {
                objects.push((resource, object, demand));
            }
        }
        Self {
            objects,
            knows_defaults: around.limit_ranges.is_some(),
        }
    }

    pub fn findings(&self, quota: &Constraint<'_>, rules: &[Arc<Rule>]) -> Vec<Finding> {
        let limits = quota.limits;
        let mut findings = Vec::new();
        for key in BTreeMap::from_iter(limits.hard.iter().chain(&limits.enforced)).into_keys() {
            // Kubernetes goes by the status alone, and we go by the spec.
            let is_kubernetes = !quota.is_shared && is_kubernetes_key(key);
            let hard = if is_kubernetes {
                &limits.enforced
            } else {
                &limits.hard
            };
            let Some(&hard) = hard.get(key) else {
                continue;
            };
            let Some(needed) = self.amount(quota, key, rules) else {
                continue;
            };
            let actual = (quota.actual)(key);
            let enforced_usage = match limits.recorded.get(key) {
                _ if !is_kubernetes => actual.clone().map_err(|cause| cause.to_string()),
                Some(recorded) => Ok(*recorded),
                None => Err("the quota's status has no usage of it".into()),
            };
            let left = |used: Quantity| (hard - used).max(Quantity::ZERO).like(hard);
            let (cause, used) = match (self.unstated(limits, key), enforced_usage) {
                (Some(containers), used) => (Cause::MissingRequest { containers }, used.ok()),
                (None, Err(problem)) if is_kubernetes || needed > Quantity::ZERO => {
                    (Cause::StatusUnknown { problem }, None)
                }
                (None, Ok(used)) if needed > left(used) => match actual {
                    Ok(actual) if needed <= left(actual) => {
                        let leaked = (used - actual).like(hard);
                        (Cause::Leak { leaked }, Some(used))
                    }
                    actual => (Cause::Shortage, Some(actual.unwrap_or(used))),
                },
                _ => continue,
            };
            findings.push(Finding {
                key: key.clone(),
                cause,
                needed: needed.like(hard),
                left: used.map(left),
                hard,
            });
        }
        findings
    }

    /// `None` if no object is held to this key. Distinct values are taken to be counted already.
    fn amount(&self, quota: &Constraint<'_>, key: &str, rules: &[Arc<Rule>]) -> Option<Quantity> {
        let mut amounts = Vec::new();
        for (resource, object, demand) in &self.objects {
            if demand.counts(key) && demand.is_within(quota.limits) {
                amounts.push(demand.within(quota.limits).1.amount(key));
            }
            for rule in rules {
                let denies = quota.is_shared || rule.enforcement == Enforcement::Deny;
                if rule.key == key
                    && rule.resource == *resource
                    && denies
                    && quota.limits.covers(&Usage::default())
                {
                    amounts.extend(rule.usage_of(object).map(|usage| usage.amount(key)));
                }
            }
        }
        amounts.into_iter().reduce(|sum, amount| sum + amount)
    }

    fn unstated(&self, limits: &Limits, key: &String) -> Option<Vec<String>> {
        if !self.knows_defaults {
            return None;
        }
        self.objects.iter().find_map(|(.., demand)| {
            match demand.unstated(limits, [key]).remove(key)? {
                Obstacle::Unstated(containers) => Some(containers),
                _ => None,
            }
        })
    }
}
