//! The fixed table of built-in resources. Stored names depend on it, so a row is never changed.
//!
//! The chart has a copy in `files/resources.yaml`, which a test here holds equal to it.

pub(super) struct Builtin {
    pub group: &'static str,
    pub plural: &'static str,
    /// The lower-case kind, which is also the singular, and the short name.
    pub aliases: &'static [&'static str],
    pub scope: Scope,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scope {
    Namespaced,
    Cluster,
}

macro_rules! table {
    ($($group:literal: [$($scope:ident $plural:literal $($alias:literal)+,)+])+) => {
        &[$($(Builtin {
            group: $group,
            plural: $plural,
            aliases: &[$($alias),+],
            scope: Scope::$scope,
        }),+),+]
    };
}

/// Where two rows share a spelling, the first wins.
pub(super) const BUILTINS: &[Builtin] = table! {
    "": [
        Namespaced "configmaps" "configmap" "cm",
        Namespaced "endpoints" "endpoints" "ep",
        Namespaced "events" "event" "ev",
        Namespaced "limitranges" "limitrange" "limits",
        Cluster "namespaces" "namespace" "ns",
        Cluster "nodes" "node" "no",
        Namespaced "persistentvolumeclaims" "persistentvolumeclaim" "pvc",
        Cluster "persistentvolumes" "persistentvolume" "pv",
        Namespaced "pods" "pod" "po",
        Namespaced "podtemplates" "podtemplate",
        Namespaced "replicationcontrollers" "replicationcontroller" "rc",
        Namespaced "resourcequotas" "resourcequota" "quota",
        Namespaced "secrets" "secret",
        Namespaced "serviceaccounts" "serviceaccount" "sa",
        Namespaced "services" "service" "svc",
    ]
    "admissionregistration.k8s.io": [
        Cluster "mutatingwebhookconfigurations" "mutatingwebhookconfiguration",
        Cluster "validatingadmissionpolicies" "validatingadmissionpolicy",
        Cluster "validatingadmissionpolicybindings" "validatingadmissionpolicybinding",
        Cluster "validatingwebhookconfigurations" "validatingwebhookconfiguration",
    ]
    "apiextensions.k8s.io": [
        Cluster "customresourcedefinitions" "customresourcedefinition" "crd" "crds",
    ]
    "apiregistration.k8s.io": [
        Cluster "apiservices" "apiservice",
    ]
    "apps": [
        Namespaced "controllerrevisions" "controllerrevision",
        Namespaced "daemonsets" "daemonset" "ds",
        Namespaced "deployments" "deployment" "deploy",
        Namespaced "replicasets" "replicaset" "rs",
        Namespaced "statefulsets" "statefulset" "sts",
    ]
    "autoscaling": [
        Namespaced "horizontalpodautoscalers" "horizontalpodautoscaler" "hpa",
    ]
    "batch": [
        Namespaced "cronjobs" "cronjob" "cj",
        Namespaced "jobs" "job",
    ]
    "certificates.k8s.io": [
        Cluster "certificatesigningrequests" "certificatesigningrequest" "csr",
    ]
    "coordination.k8s.io": [
        Namespaced "leases" "lease",
    ]
    "discovery.k8s.io": [
        Namespaced "endpointslices" "endpointslice",
    ]
    "events.k8s.io": [
        Namespaced "events" "event" "ev",
    ]
    "flowcontrol.apiserver.k8s.io": [
        Cluster "flowschemas" "flowschema",
        Cluster "prioritylevelconfigurations" "prioritylevelconfiguration",
    ]
    "networking.k8s.io": [
        Cluster "ingressclasses" "ingressclass",
        Namespaced "ingresses" "ingress" "ing",
        Cluster "ipaddresses" "ipaddress" "ip",
        Namespaced "networkpolicies" "networkpolicy" "netpol",
        Cluster "servicecidrs" "servicecidr",
    ]
    "node.k8s.io": [
        Cluster "runtimeclasses" "runtimeclass",
    ]
    "policy": [
        Namespaced "poddisruptionbudgets" "poddisruptionbudget" "pdb",
    ]
    "rbac.authorization.k8s.io": [
        Cluster "clusterrolebindings" "clusterrolebinding",
        Cluster "clusterroles" "clusterrole",
        Namespaced "rolebindings" "rolebinding",
        Namespaced "roles" "role",
    ]
    "resource.k8s.io": [
        Cluster "deviceclasses" "deviceclass",
        Namespaced "resourceclaims" "resourceclaim",
        Namespaced "resourceclaimtemplates" "resourceclaimtemplate",
        Cluster "resourceslices" "resourceslice",
    ]
    "scheduling.k8s.io": [
        Cluster "priorityclasses" "priorityclass" "pc",
    ]
    "storage.k8s.io": [
        Cluster "csidrivers" "csidriver",
        Cluster "csinodes" "csinode",
        Namespaced "csistoragecapacities" "csistoragecapacity",
        Cluster "storageclasses" "storageclass" "sc",
        Cluster "volumeattachments" "volumeattachment",
        Cluster "volumeattributesclasses" "volumeattributesclass" "vac",
    ]
};

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn the_chart_has_the_same_rows_in_the_same_order() {
        let path = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/charts/watchkeeper/files/resources.yaml"
        );
        let chart: Value = serde_saphyr::from_str(&std::fs::read_to_string(path).unwrap()).unwrap();
        let rows = chart["builtins"].as_array().unwrap();
        for (in_chart, row) in rows.iter().zip(BUILTINS) {
            let mut expected =
                json!({"plural": row.plural, "group": row.group, "aliases": row.aliases});
            if row.scope == Scope::Cluster {
                expected["clusterScoped"] = true.into();
            }
            assert_eq!(*in_chart, expected);
        }
        assert_eq!(rows.len(), BUILTINS.len());
    }
}
