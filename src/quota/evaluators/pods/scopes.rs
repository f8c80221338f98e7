//! Which of a quota's scopes a pod is in.

use k8s_openapi::api::core::v1::{Affinity, PodAffinityTerm, WeightedPodAffinityTerm};

use super::fields::Pod;

/// Every scope that applies to pods, with the values that this pod has for it.
pub(super) fn scopes(pod: &Pod) -> [(&'static str, Vec<String>); 6] {
    let is_terminating = pod.spec.active_deadline_seconds.is_some();
    let is_best_effort = pod.status.qos_class == "BestEffort";
    let priority_classes = match pod.spec.priority_class_name.as_str() {
        "" => Vec::new(),
        name => vec![name.to_owned()],
    };
    [
        ("Terminating", flag(is_terminating)),
        ("NotTerminating", flag(!is_terminating)),
        ("BestEffort", flag(is_best_effort)),
        ("NotBestEffort", flag(!is_best_effort)),
        (
            "CrossNamespacePodAffinity",
            flag(crosses_namespaces(&pod.spec.affinity)),
        ),
        ("PriorityClass", priority_classes),
    ]
}

/// A scope that holds or does not has one value without a name, or none.
fn flag(holds: bool) -> Vec<String> {
    if holds {
        vec![String::new()]
    } else {
        Vec::new()
    }
}

fn crosses_namespaces(affinity: &Affinity) -> bool {
    let attracts = affinity.pod_affinity.as_ref().is_some_and(|rules| {
        any_names_namespaces(
            &rules.required_during_scheduling_ignored_during_execution,
            &rules.preferred_during_scheduling_ignored_during_execution,
        )
    });
    let repels = affinity.pod_anti_affinity.as_ref().is_some_and(|rules| {
        any_names_namespaces(
            &rules.required_during_scheduling_ignored_during_execution,
            &rules.preferred_during_scheduling_ignored_during_execution,
        )
    });
    attracts || repels
}

fn any_names_namespaces(
    required: &Option<Vec<PodAffinityTerm>>,
    preferred: &Option<Vec<WeightedPodAffinityTerm>>,
) -> bool {
    let preferred = preferred
        .iter()
        .flatten()
        .map(|weighted| &weighted.pod_affinity_term);
    required.iter().flatten().chain(preferred).any(|term| {
        let listed = term.namespaces.as_deref().unwrap_or_default();
        term.namespace_selector.is_some() || !listed.is_empty()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The scopes that a pod is in, each followed by its values.
    fn within(yaml: &str) -> String {
        let mut names = Vec::new();
        for (name, values) in scopes(&serde_saphyr::from_str(yaml).unwrap()) {
            names.extend(values.iter().map(|value| format!("{name}({value})")));
        }
        names.join(" ")
    }

    #[test]
    fn a_plain_pod_is_only_in_the_negative_scopes() {
        assert_eq!(within("{}"), "NotTerminating() NotBestEffort()");
    }

    #[test]
    fn each_field_puts_a_pod_into_its_scope() {
        let pod = "{spec: {activeDeadlineSeconds: 5, priorityClassName: high}, status: {qosClass: BestEffort}}";
        assert_eq!(
            within(pod),
            "Terminating() BestEffort() PriorityClass(high)"
        );
    }

    #[test]
    fn any_affinity_term_that_names_namespaces_crosses_them() {
        let required = "requiredDuringSchedulingIgnoredDuringExecution: [TERM]";
        let preferred =
            "preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, podAffinityTerm: TERM}]";
        for sort in ["podAffinity", "podAntiAffinity"] {
            for rules in [required, preferred] {
                for (term, expected) in [
                    ("{namespaces: [other]}", true),
                    ("{namespaceSelector: {}}", true),
                    ("{namespaces: []}", false),
                    ("{topologyKey: zone}", false),
                ] {
                    let rules = rules.replace("TERM", term);
                    let pod = format!("spec: {{affinity: {{{sort}: {{{rules}}}}}}}");
                    assert_eq!(within(&pod).contains("CrossNamespace"), expected, "{pod}");
                }
            }
        }
    }

    #[test]
    fn one_term_among_others_is_enough_to_cross_namespaces() {
        let terms = "[{topologyKey: zone}, {namespaces: [other]}]";
        let rules = format!("requiredDuringSchedulingIgnoredDuringExecution: {terms}");
        let pod = format!("spec: {{affinity: {{podAffinity: {{{rules}}}}}}}");
        assert!(within(&pod).contains("CrossNamespace"));
    }
}
