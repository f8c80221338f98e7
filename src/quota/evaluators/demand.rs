//! What one write asks of Kubernetes' own keys, and how a ResourceQuota's admission would answer.
//! Nothing here does I/O.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::jiff::Timestamp;

use super::{
    evaluator::{Charge, Evaluator},
    extended::share_of_claims,
    pods::{Unstated, unstated},
    registry::Registry,
};
use crate::{
    cache::Entry,
    quota::values::{DeviceClasses, Limits, Quantity, Unknown, Usage},
};

/// One object before and after a write.
pub(crate) struct Demand {
    evaluator: Arc<dyn Evaluator>,
    before: Option<Side>,
    after: Side,
}

struct Side {
    charge: Charge,
    usage: Arc<Usage>,
    unstated: Unstated,
}

/// Why a quota refuses a write, for one of its keys.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Obstacle {
    /// These containers do not state the value.
    Unstated(Vec<String>),
    /// `status.used` lacks the key.
    StatusUnknown,
    Exceeded {
        requested: Quantity,
        used: Quantity,
        hard: Quantity,
    },
}

impl Side {
    fn of(evaluator: &dyn Evaluator, object: &Entry) -> Result<Self, Unknown> {
        let charge = Charge::new(evaluator, object.clone(), Timestamp::now());
        let unstated = match object.served().name.as_str() {
            "pods" => unstated(object).map_err(Unknown::because)?,
            _ => Unstated::new(),
        };
        Ok(Self {
            usage: charge.usage.clone()?,
            charge,
            unstated,
        })
    }
}

impl Demand {
    /// `old` is `None` for a create.
    pub fn new(registry: &Registry, old: Option<&Entry>, new: &Entry) -> Result<Self, Unknown> {
        let evaluator = registry.builtin_of(&new.served().name);
        Ok(Self {
            before: old.map(|old| Side::of(&*evaluator, old)).transpose()?,
            after: Side::of(&*evaluator, new)?,
            evaluator,
        })
    }

    /// Whether its kind adds to a key.
    pub fn counts(&self, key: &str) -> bool {
        self.evaluator.counts(key)
    }

    /// Whether the object is within a quota's scopes after the write.
    pub fn is_within(&self, quota: &Limits) -> bool {
        quota.covers(&self.after.usage)
    }

    /// What the object uses of a quota before and after, which is nothing outside its scopes.
    pub fn within(&self, quota: &Limits) -> (Usage, Usage) {
        let usage = |side: Option<&Side>| match side {
            Some(side) if quota.covers(&side.usage) => Usage::clone(&side.usage),
            _ => Usage::default(),
        };
        (usage(self.before.as_ref()), usage(Some(&self.after)))
    }

    /// What a new device claim adds to an extended key, if no pod has asked for its devices.
    pub(in crate::quota) fn share_of_claim(
        &self,
        quota: &Limits,
        key: &str,
        classes: &Arc<DeviceClasses>,
    ) -> Result<Quantity, Unknown> {
        let claim = std::slice::from_ref(&self.after.charge);
        let mut amount = Quantity::ZERO;
        for share in share_of_claims(key, claim, &[], classes).iter() {
            let usage = share.usage.clone()?;
            if self.before.is_none() && quota.covers(&usage) {
                amount += usage.amount(key);
            }
        }
        Ok(amount)
    }

    /// By each of these keys, the containers that would have to state it. A pod that is in the
    /// quota already is not held to what it has lacked all along.
    pub fn unstated<'a>(
        &self,
        quota: &Limits,
        keys: impl IntoIterator<Item = &'a String>,
    ) -> BTreeMap<String, Obstacle> {
        let lacking = |side: &Side, key: &str| match quota.covers(&side.usage) {
            true => side.unstated.get(key).cloned(),
            false => None,
        };
        let mut obstacles = BTreeMap::new();
        for key in keys {
            let before = self.before.as_ref().and_then(|side| lacking(side, key));
            if let (None, Some(containers)) = (before, lacking(&self.after, key)) {
                obstacles.insert(key.clone(), Obstacle::Unstated(containers));
            }
        }
        obstacles
    }

    /// By key, what Kubernetes' admission would hold against it, going by a ResourceQuota's status.
    pub fn obstacles(&self, quota: &Limits) -> BTreeMap<String, Obstacle> {
        let mut obstacles = self.unstated(quota, quota.enforced.keys());
        if !self.is_within(quota) {
            return obstacles;
        }
        let (before, after) = self.within(quota);
        for (key, hard) in &quota.enforced {
            if !self.counts(key) || obstacles.contains_key(key) {
                continue;
            }
            let requested = after.amount(key) - before.amount(key);
            let obstacle = match quota.recorded.get(key) {
                None => Obstacle::StatusUnknown,
                Some(used) if requested > Quantity::ZERO && *used + requested > *hard => {
                    Obstacle::Exceeded {
                        requested,
                        used: *used,
                        hard: *hard,
                    }
                }
                Some(_) => continue,
            };
            obstacles.insert(key.clone(), obstacle);
        }
        obstacles
    }
}

/// What Kubernetes tells the writer of a quota's obstacles. It names only the first sort that it meets.
pub(crate) fn refusal(quota: &str, obstacles: &BTreeMap<String, Obstacle>) -> Option<String> {
    let mut unstated = Vec::new();
    let mut unknown = Vec::new();
    let mut exceeded: [Vec<String>; 3] = Default::default();
    for (key, obstacle) in obstacles {
        match obstacle {
            Obstacle::Unstated(containers) => {
                unstated.push(format!("{key} for: {}", containers.join(",")));
            }
            Obstacle::StatusUnknown => unknown.push(key.as_str()),
            Obstacle::Exceeded {
                requested,
                used,
                hard,
            } => {
                for (list, amount) in exceeded.iter_mut().zip([requested, used, hard]) {
                    list.push(format!("{key}={amount}"));
                }
            }
        }
    }
    let [requested, used, hard] = exceeded.map(|list| list.join(","));
    if !unstated.is_empty() {
        let keys = unstated.join("; ");
        Some(format!("failed quota: {quota}: must specify {keys}"))
    } else if !unknown.is_empty() {
        let keys = unknown.join(",");
        Some(format!(
            "status unknown for quota: {quota}, resources: {keys}"
        ))
    } else if !requested.is_empty() {
        Some(format!(
            "exceeded quota: {quota}, requested: {requested}, used: {used}, limited: {hard}"
        ))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::{Pod, Service};

    use super::*;
    use crate::quota::tests::{entry, limits};

    fn pod(resources: &str) -> Entry {
        entry::<Pod>(&format!(
            "spec: {{containers: [{{name: c, resources: {resources}}}]}}"
        ))
    }

    fn answer(old: Option<Entry>, new: Entry, quota: &str) -> Option<String> {
        let demand = Demand::new(&Registry::builtin(34), old.as_ref(), &new).unwrap();
        refusal("q", &demand.obstacles(&limits(quota)))
    }

    #[test]
    fn every_key_that_is_exceeded_is_named() {
        let quota = "status: {hard: {cpu: '2', pods: '2', memory: 1Gi}, used: {cpu: 1500m, pods: '2', memory: '0'}}";
        let expected = "exceeded quota: q, requested: cpu=750m,pods=1, used: cpu=1500m,pods=2, limited: cpu=2,pods=2";
        let new = pod("{requests: {cpu: 750m, memory: 1Gi}}");
        assert_eq!(answer(None, new, quota).unwrap(), expected);
    }

    #[test]
    fn only_an_increase_is_held_against_a_full_quota() {
        let quota = "status: {hard: {cpu: '1'}, used: {cpu: '3'}}";
        let sized = |cpu| pod(&format!("{{requests: {{cpu: {cpu}}}}}"));
        assert_eq!(answer(Some(sized("2")), sized("1"), quota), None);
        let refused = answer(Some(sized("2")), sized("2100m"), quota).unwrap();
        assert!(refused.contains("requested: cpu=100m,"), "{refused}");
    }

    #[test]
    fn a_value_that_is_not_stated_is_refused_unless_it_never_was() {
        let quota = "status: {hard: {limits.memory: 1Gi, cpu: '1'}, used: {}}";
        let expected = "failed quota: q: must specify cpu for: c; limits.memory for: c";
        assert_eq!(answer(None, pod("{}"), quota).unwrap(), expected);
        let unknown = "status unknown for quota: q, resources: cpu,limits.memory";
        assert_eq!(answer(Some(pod("{}")), pod("{}"), quota).unwrap(), unknown);
    }

    #[test]
    fn a_pod_that_states_its_resources_as_a_whole_needs_none_in_its_containers() {
        let quota = "status: {hard: {cpu: '1'}, used: {cpu: '0'}}";
        let new = entry::<Pod>("spec: {resources: {requests: {cpu: 1}}, containers: [{name: c}]}");
        assert_eq!(answer(None, new, quota), None);
    }

    #[test]
    fn a_quota_says_nothing_of_other_kinds_and_scopes() {
        let full = "status: {hard: {pods: '0', cpu: '0'}, used: {pods: '0'}}";
        assert_eq!(answer(None, entry::<Service>("{}"), full), None);
        let scoped = format!("{{spec: {{scopes: [Terminating]}}, {full}}}");
        assert_eq!(answer(None, pod("{}"), &scoped), None);
    }
}
