//! What device claims add to the keys of extended resources, from Kubernetes 1.36.
//!
//! A claim for two devices of the class `gpu` counts 2 towards
//! `requests.deviceclass.resource.kubernetes.io/gpu`. If that class has the `extendedResourceName`
//! `example.com/gpu`, it counts 2 towards `requests.example.com/gpu` as well. But the scheduler
//! makes a claim for a pod that requests `example.com/gpu: 2`, and the pod has been counted. So such
//! a claim counts only what it has beyond its pod's request.
//!
//! This is the one usage that depends on other objects. Evaluators say what each pod and claim is by
//! itself, and [`share_of_claims`] puts them together. Nothing here does I/O.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use serde::Deserialize;

use crate::quota::{
    Charge, Quantity, Unknown, Usage,
    evaluators::{BY_CLASS_PREFIX, CLAIM_COUNT, DEVICES_SUFFIX},
};
use crate::{
    cache::{self, Entry},
    connection::ResourceName,
};

/// What an object says about the claim that the scheduler has made for a pod's extended resources.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(in crate::quota) enum ClaimLink {
    /// A pod's status names it.
    Names { claim: String },
    /// A claim says that it is this one.
    MadeFor { pod: String, uid: String },
}

/// A cluster's device classes, each with its extended resource name if it has one.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(in crate::quota) struct DeviceClasses(BTreeMap<String, Option<String>>);

impl DeviceClasses {
    pub fn resource() -> ResourceName {
        ResourceName::new("resource.k8s.io", "deviceclasses")
    }

    pub fn decode(entries: &[Entry]) -> Result<Arc<Self>, cache::Error> {
        #[derive(Deserialize, Default)]
        #[serde(default)]
        struct Class {
            spec: Spec,
        }
        #[derive(Deserialize, Default)]
        #[serde(default, rename_all = "camelCase")]
        struct Spec {
            extended_resource_name: Option<String>,
        }
        let mut classes = BTreeMap::new();
        for entry in entries {
            classes.insert(
                entry.name().into(),
                entry.decode::<Class>()?.spec.extended_resource_name,
            );
        }
        Ok(Arc::new(Self(classes)))
    }

    /// The classes whose devices count towards a key.
    fn behind<'a>(&'a self, key: &'a str) -> Vec<&'a str> {
        let Some(resource) = key.strip_prefix("requests.") else {
            return Vec::new();
        };
        if let Some(class) = resource.strip_prefix(BY_CLASS_PREFIX) {
            return vec![class];
        }
        let named = self
            .0
            .iter()
            .filter(|(_, name)| name.as_deref() == Some(resource));
        named.map(|(class, _)| class.as_str()).collect()
    }

    /// Whether this key makes Kubernetes look at claims for its quota. Once it looks, they count
    /// towards every key of that quota, also that of a class which does not exist.
    pub fn brings_in_claims(&self, key: &str) -> bool {
        key == CLAIM_COUNT
            || key.ends_with(DEVICES_SUFFIX)
            || self
                .behind(key)
                .into_iter()
                .any(|class| self.0.contains_key(class))
    }
}

/// Each claim of a namespace, with what it adds to an extended key beyond what the pods do.
pub(in crate::quota) fn share_of_claims(
    key: &str,
    claims: &[Charge],
    pods: &[Charge],
    classes: &Arc<DeviceClasses>,
) -> Arc<[Charge]> {
    let device_keys: Vec<String> = classes
        .behind(key)
        .iter()
        .map(|class| format!("{class}{DEVICES_SUFFIX}"))
        .collect();
    let owners = Owners::new(claims, pods);
    let share = |claim: &Charge| {
        let devices = devices(claim.usage.as_ref().map_err(Unknown::clone)?, &device_keys)?;
        let counted_with_pod = owners
            .of(claim)
            .map_or(Quantity::ZERO, |pod| pod.amount(key));
        let mut share = Usage::default();
        share.add(key, (devices - counted_with_pod).max(Quantity::ZERO));
        share.device_classes = Some(classes.clone());
        Ok(Arc::new(share))
    };
    claims
        .iter()
        .map(|claim| Charge {
            object: claim.object.clone(),
            usage: share(claim),
        })
        .collect()
}

/// How many devices a claim asks for under any of these keys.
fn devices(claim: &Usage, device_keys: &[String]) -> Result<Quantity, Unknown> {
    let mut amounts = device_keys
        .iter()
        .map(|key| claim.amount(key))
        .filter(|amount| *amount != Quantity::ZERO);
    let first = amounts.next().unwrap_or_default();
    if amounts.all(|other| other == first) {
        Ok(first)
    } else {
        Err(Unknown::because(
            "it asks for two device classes with one extended resource name, and Kubernetes counts either at random",
        ))
    }
}

/// Finds the pod that a claim was made for.
struct Owners<'a> {
    /// By UID.
    pods: HashMap<&'a str, &'a Charge>,
    /// By the UID of their pod: the oldest of the claims that say they were made for it.
    oldest_claims: HashMap<&'a str, &'a Entry>,
}

fn link(charge: &Charge) -> Option<&ClaimLink> {
    charge.usage.as_ref().ok()?.claim_link.as_deref()
}

impl<'a> Owners<'a> {
    fn new(claims: &'a [Charge], pods: &'a [Charge]) -> Self {
        let mut oldest_claims = HashMap::new();
        for claim in claims {
            if let Some(ClaimLink::MadeFor { uid, .. }) = link(claim) {
                let oldest: &mut &Entry =
                    oldest_claims.entry(uid.as_str()).or_insert(&claim.object);
                if (claim.object.created(), claim.object.name()) < (oldest.created(), oldest.name())
                {
                    *oldest = &claim.object;
                }
            }
        }
        let owners = pods
            .iter()
            .filter(|pod| oldest_claims.contains_key(pod.object.uid()));
        Self {
            pods: owners.map(|pod| (pod.object.uid(), pod)).collect(),
            oldest_claims,
        }
    }

    /// Anyone can make a claim that says it was made for a pod, so a pod has only one: the one that
    /// its status names, or until then the oldest.
    fn of(&self, claim: &Charge) -> Option<&'a Usage> {
        let Some(ClaimLink::MadeFor { pod: name, uid }) = link(claim) else {
            return None;
        };
        let pod = self
            .pods
            .get(uid.as_str())
            .filter(|pod| pod.object.name() == name)?;
        let own_claim = match link(pod) {
            Some(ClaimLink::Names { claim }) => claim,
            _ => self.oldest_claims.get(uid.as_str())?.name(),
        };
        if own_claim == claim.object.name() {
            pod.usage.as_deref().ok()
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(devices: &[(&str, i64)]) -> Usage {
        let mut usage = Usage::default();
        for (class, count) in devices {
            usage.add(*class, *count);
        }
        usage
    }

    #[test]
    fn a_claim_on_two_classes_of_one_name_is_unknown_only_where_kubernetes_would_toss_a_coin() {
        let keys = ["old".to_owned(), "new".to_owned()];
        assert_eq!(
            devices(&claim(&[("new", 2), ("other", 5)]), &keys),
            Ok(2.into())
        );
        assert_eq!(
            devices(&claim(&[("old", 2), ("new", 2)]), &keys),
            Ok(2.into())
        );
        assert!(devices(&claim(&[("old", 1), ("new", 2)]), &keys).is_err());
    }
}
