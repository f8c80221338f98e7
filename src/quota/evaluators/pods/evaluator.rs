//! Which keys a pod counts towards, and for how long.

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::{
    compute::{self, Side, is_hugepages},
    fields::{Metadata, Pod},
    scopes::scopes,
};
use crate::{
    BoxError,
    cache::Entry,
    connection::ResourceName,
    quota::{
        evaluators::{evaluator::Evaluator, versions::Counting},
        values::{ClaimLink, Usage},
    },
};

/// The only resources whose limits are counted.
const COMPUTE: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];

pub(in crate::quota::evaluators) struct Pods {
    pub counting: Counting,
}

impl Evaluator for Pods {
    fn resource(&self) -> ResourceName {
        ResourceName::new("", "pods")
    }

    fn counts(&self, key: &str) -> bool {
        if let Some(limited) = key.strip_prefix("limits.") {
            return COMPUTE.contains(&limited);
        }
        let requested = key.strip_prefix("requests.").unwrap_or(key);
        matches!(key, "pods" | "count/pods")
            || has_short_key(requested)
            || self.counting.is_extended_key(key)
    }

    fn usage(&self, object: &Entry, now: Timestamp) -> Result<Usage, BoxError> {
        let pod: Pod = object.decode()?;
        let mut usage = Usage::default();
        usage.add("count/pods", 1);
        usage.scopes.extend(scopes(&pod));
        if let Some(status) = &pod.status.extended_resource_claim_status {
            let claim = status.resource_claim_name.clone();
            usage.claim_link = Some(Box::new(ClaimLink::Names { claim }));
        }

        let grace_ends = grace_ends(&pod.metadata);
        let has_ended = matches!(&*pod.status.phase, "Succeeded" | "Failed")
            || grace_ends.is_some_and(|end| now > end);
        if !has_ended {
            usage.changes_at = grace_ends;
            usage.add("pods", 1);
            self.add_resources(&pod, &mut usage);
        }
        Ok(usage)
    }
}

impl Pods {
    fn add_resources(&self, pod: &Pod, usage: &mut Usage) {
        for (name, amount) in compute::total(pod, Side::Requests, self.counting.resize) {
            if has_short_key(&name) {
                usage.add(format!("requests.{name}"), amount);
                usage.add(name, amount);
            } else if self.counting.is_extended(&name) {
                usage.add(format!("requests.{name}"), amount);
            }
        }
        for (name, amount) in compute::total(pod, Side::Limits, self.counting.resize) {
            if COMPUTE.contains(&&*name) {
                usage.add(format!("limits.{name}"), amount);
            }
        }
    }
}

/// Whether the resource's bare name is a key too, which means the same as `requests.NAME`.
fn has_short_key(resource: &str) -> bool {
    COMPUTE.contains(&resource) || is_hugepages(resource)
}

/// When a pod that is being deleted stops counting, even if its node never confirms the end.
fn grace_ends(metadata: &Metadata) -> Option<Timestamp> {
    let deleted: Timestamp = metadata.deletion_timestamp.as_ref()?.parse().ok()?;
    let grace = SignedDuration::from_secs(metadata.deletion_grace_period_seconds?);
    deleted.checked_add(grace).ok()
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1;

    use super::*;
    use crate::quota::tests::{amounts, entry};

    const DELETED: &str =
        "metadata: {deletionTimestamp: '2026-01-01T00:00:00Z', deletionGracePeriodSeconds: 30}";

    fn evaluator(minor: u32) -> Pods {
        Pods {
            counting: Counting::of(minor),
        }
    }

    fn at(second: u32) -> Timestamp {
        format!("2026-01-01T00:00:{second:02}Z").parse().unwrap()
    }

    fn usage(yaml: &str, now: Timestamp) -> Usage {
        evaluator(34).usage(&entry::<v1::Pod>(yaml), now).unwrap()
    }

    fn with_resources(resources: &str) -> String {
        amounts(&usage(
            &format!("spec: {{containers: [{{resources: {resources}}}]}}"),
            at(0),
        ))
    }

    #[test]
    fn only_the_keys_of_pods_are_counted() {
        let counted = "pods count/pods cpu requests.memory limits.ephemeral-storage hugepages-2Mi \
                       requests.hugepages-2Mi requests.x.io/gpu";
        for key in counted.split(' ') {
            assert!(evaluator(34).counts(key), "{key}");
        }
        for key in
            "services requests.storage limits.hugepages-2Mi limits.x.io/gpu x.io/gpu".split(' ')
        {
            assert!(!evaluator(34).counts(key), "{key}");
        }
    }

    #[test]
    fn a_request_counts_under_each_key_that_its_resource_has() {
        assert_eq!(
            with_resources("{requests: {cpu: 2, hugepages-2Mi: 4Mi, x.io/gpu: 3, other: 1}}"),
            "count/pods=1 cpu=2 hugepages-2Mi=4Mi pods=1 requests.cpu=2 requests.hugepages-2Mi=4Mi requests.x.io/gpu=3"
        );
    }

    #[test]
    fn an_extended_resource_that_is_named_like_huge_pages_has_no_short_key() {
        assert_eq!(
            with_resources("{requests: {x.io/hugepages-2Mi: 3}}"),
            "count/pods=1 pods=1 requests.x.io/hugepages-2Mi=3"
        );
    }

    #[test]
    fn only_the_limits_of_compute_resources_count() {
        assert_eq!(
            with_resources("{limits: {memory: 1Gi, hugepages-2Mi: 4Mi, x.io/gpu: 3}}"),
            "count/pods=1 limits.memory=1Gi pods=1"
        );
    }

    #[test]
    fn a_resize_counts_as_the_version_does() {
        let pod = entry::<v1::Pod>(
            "spec: {containers: [{name: a, resources: {requests: {cpu: 3}}}, {name: b, resources: {requests: {cpu: 1}}}]}
status: {containerStatuses: [{name: a, resources: {requests: {cpu: 1}}}, {name: b, resources: {requests: {cpu: 4}}}]}",
        );
        let cpu = |minor| evaluator(minor).usage(&pod, at(0)).unwrap().amount("cpu");
        assert_eq!(
            [32, 33, 36, 37, 38].map(cpu),
            [4, 7, 7, 5, 5].map(Into::into)
        );
    }

    #[test]
    fn a_pod_that_has_ended_counts_only_as_an_object() {
        for phase in ["Succeeded", "Failed"] {
            let pod = format!("{{spec: {{overhead: {{cpu: 1}}}}, status: {{phase: {phase}}}}}");
            assert_eq!(amounts(&usage(&pod, at(0))), "count/pods=1");
        }
    }

    #[test]
    fn a_deleted_pod_counts_to_the_end_of_its_grace_period() {
        for now in [at(29), at(30)] {
            let usage = usage(DELETED, now);
            assert_eq!(amounts(&usage), "count/pods=1 pods=1");
            assert_eq!(usage.changes_at, Some(at(30)));
        }
    }

    #[test]
    fn a_pod_stops_counting_when_its_grace_period_is_over() {
        let usage = usage(DELETED, at(31));
        assert_eq!(amounts(&usage), "count/pods=1");
        assert_eq!(usage.changes_at, None);
    }

    #[test]
    fn a_pod_that_has_ended_keeps_its_scopes() {
        let usage = usage(
            "{spec: {priorityClassName: high}, status: {phase: Failed}}",
            at(0),
        );
        assert_eq!(usage.scopes[&"PriorityClass"], ["high"]);
    }

    #[test]
    fn a_pod_is_linked_to_the_claim_that_its_status_names() {
        let pod = "status: {extendedResourceClaimStatus: {resourceClaimName: c}}";
        let link = ClaimLink::Names { claim: "c".into() };
        assert_eq!(usage(pod, at(0)).claim_link.as_deref(), Some(&link));
    }
}
