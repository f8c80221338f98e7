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

use std::{collections::HashMap, sync::Arc};

use super::evaluator::Charge;
use crate::{
    cache::Entry,
    quota::values::{ClaimLink, DeviceClasses, Quantity, Unknown, Usage, keys::DEVICES_SUFFIX},
};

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
        let usage = claim.usage.as_ref().map_err(Unknown::clone)?;
        let devices = devices(usage, &device_keys)?;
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
        let mut oldest_claims = HashMap::<&str, &Entry>::new();
        for claim in claims {
            if let Some(ClaimLink::MadeFor { uid, .. }) = link(claim) {
                let oldest = oldest_claims.entry(uid).or_insert(&claim.object);
                *oldest = std::cmp::min_by_key(*oldest, &claim.object, |claim| {
                    (claim.created(), claim.name())
                });
            }
        }
        let pods = pods
            .iter()
            .filter(|pod| oldest_claims.contains_key(pod.object.uid()))
            .map(|pod| (pod.object.uid(), pod))
            .collect();
        Self {
            pods,
            oldest_claims,
        }
    }

    /// Anyone can make a claim that says it was made for a pod, so a pod has only one: the one that
    /// its status names, or until then the oldest.
    fn of(&self, claim: &Charge) -> Option<&'a Usage> {
        let Some(ClaimLink::MadeFor { pod: name, uid }) = link(claim) else {
            return None;
        };
        let pod = self.pods.get(uid.as_str())?;
        let own_claim = match link(pod) {
            Some(ClaimLink::Names { claim }) => claim,
            _ => self.oldest_claims.get(uid.as_str())?.name(),
        };
        if pod.object.name() != name || own_claim != claim.object.name() {
            return None;
        }
        pod.usage.as_deref().ok()
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::{
        core::v1::Pod,
        resource::v1::{DeviceClass, ResourceClaim},
    };

    use super::*;
    use crate::quota::tests::entry;

    const KEY: &str = "requests.x.io/gpu";

    /// The classes `old` and `new`, which both stand behind [`KEY`].
    fn classes() -> Arc<DeviceClasses> {
        let classes = ["old", "new"].map(|name| {
            entry::<DeviceClass>(&format!(
                "{{metadata: {{name: {name}, namespace: ''}}, spec: {{extendedResourceName: x.io/gpu}}}}"
            ))
        });
        DeviceClasses::decode(&classes).unwrap()
    }

    fn claim(name: &str, year: u32, devices: &[(&str, i64)]) -> Charge {
        let mut usage = Usage::default();
        for (class, count) in devices {
            usage.add(format!("{class}{DEVICES_SUFFIX}"), *count);
        }
        let yaml =
            format!("metadata: {{name: {name}, creationTimestamp: '{year}-01-01T00:00:00Z'}}");
        Charge {
            object: entry::<ResourceClaim>(&yaml),
            usage: Ok(usage.into()),
        }
    }

    fn linked(mut charge: Charge, link: ClaimLink) -> Charge {
        Arc::make_mut(charge.usage.as_mut().unwrap()).claim_link = Some(link.into());
        charge
    }

    /// A claim for three devices that says it was made for this pod.
    fn made_for(pod: &str, uid: &str, name: &str, year: u32) -> Charge {
        let link = ClaimLink::MadeFor {
            pod: pod.into(),
            uid: uid.into(),
        };
        linked(claim(name, year, &[("new", 3)]), link)
    }

    /// The pod `p`, with the UID `u`.
    fn pod(requests: i64) -> Charge {
        let mut usage = Usage::default();
        usage.add(KEY, requests);
        Charge {
            object: entry::<Pod>("metadata: {name: p, uid: u}"),
            usage: Ok(usage.into()),
        }
    }

    fn shares(claims: &[Charge], pods: &[Charge]) -> Vec<String> {
        let text = |share: &Charge| match &share.usage {
            Ok(usage) => usage.amount(KEY).to_string(),
            Err(_) => "unknown".into(),
        };
        share_of_claims(KEY, claims, pods, &classes())
            .iter()
            .map(text)
            .collect()
    }

    #[test]
    fn a_claim_counts_its_devices_of_the_classes_behind_the_key() {
        let claims = [
            claim("a", 2020, &[("new", 2), ("other", 5)]),
            claim("b", 2020, &[("other", 5)]),
        ];
        assert_eq!(shares(&claims, &[]), ["2", "0"]);
    }

    #[test]
    fn a_claim_on_two_classes_of_one_name_is_unknown_only_where_the_numbers_differ() {
        let claims = [
            claim("a", 2020, &[("old", 2), ("new", 2)]),
            claim("b", 2020, &[("old", 1), ("new", 2)]),
        ];
        assert_eq!(shares(&claims, &[]), ["2", "unknown"]);
    }

    #[test]
    fn the_share_of_an_unreadable_claim_is_unknown() {
        let mut claim = claim("a", 2020, &[]);
        claim.usage = Err(Unknown::because("unreadable"));
        assert_eq!(shares(&[claim], &[]), ["unknown"]);
    }

    #[test]
    fn a_claim_that_was_made_for_a_pod_counts_only_what_it_has_beyond_the_pod() {
        let claims = [made_for("p", "u", "a", 2020)];
        assert_eq!(shares(&claims, &[pod(2)]), ["1"]);
        assert_eq!(shares(&claims, &[pod(5)]), ["0"]);
    }

    #[test]
    fn a_claim_for_a_pod_of_another_name_or_uid_counts_in_full() {
        assert_eq!(
            shares(&[made_for("other", "u", "a", 2020)], &[pod(2)]),
            ["3"]
        );
        assert_eq!(
            shares(&[made_for("p", "other", "a", 2020)], &[pod(2)]),
            ["3"]
        );
    }

    #[test]
    fn of_several_claims_a_pod_has_the_oldest_with_the_first_name() {
        let claims = [("a", 2021), ("c", 2020), ("b", 2020), ("d", 2020)]
            .map(|(name, year)| made_for("p", "u", name, year));
        assert_eq!(shares(&claims, &[pod(2)]), ["3", "3", "1", "3"]);
    }

    #[test]
    fn the_claim_that_a_pods_status_names_wins_over_the_oldest() {
        let claims = [made_for("p", "u", "a", 2020), made_for("p", "u", "b", 2021)];
        let pod = linked(pod(2), ClaimLink::Names { claim: "b".into() });
        assert_eq!(shares(&claims, &[pod]), ["3", "1"]);
    }
}
