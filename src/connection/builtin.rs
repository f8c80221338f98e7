//! The fixed table of built-in resources. Stored names depend on it, so a row is never changed.

pub(super) struct Builtin {
    pub group: &'static str,
    pub plural: &'static str,
    /// The lower-case kind, which is also the singular, and the short name.
    pub aliases: &'static [&'static str],
}

macro_rules! table {
    ($($group:literal: [$($plural:literal $($alias:literal)+),+ $(,)?])+) => {
        &[$($(Builtin { group: $group, plural: $plural, aliases: &[$($alias),+] }),+),+]
    };
}

/// Where two rows share a spelling, the first wins.
pub(super) const BUILTINS: &[Builtin] = table! {
    "": [
        "configmaps" "configmap" "cm",
        "endpoints" "endpoints" "ep",
        "events" "event" "ev",
        "limitranges" "limitrange" "limits",
        "namespaces" "namespace" "ns",
        "nodes" "node" "no",
        "persistentvolumeclaims" "persistentvolumeclaim" "pvc",
        "persistentvolumes" "persistentvolume" "pv",
        "pods" "pod" "po",
        "podtemplates" "podtemplate",
        "replicationcontrollers" "replicationcontroller" "rc",
        "resourcequotas" "resourcequota" "quota",
        "secrets" "secret",
        "serviceaccounts" "serviceaccount" "sa",
        "services" "service" "svc",
    ]
    "admissionregistration.k8s.io": [
        "mutatingwebhookconfigurations" "mutatingwebhookconfiguration",
        "validatingadmissionpolicies" "validatingadmissionpolicy",
        "validatingadmissionpolicybindings" "validatingadmissionpolicybinding",
        "validatingwebhookconfigurations" "validatingwebhookconfiguration",
    ]
    "apiextensions.k8s.io": ["customresourcedefinitions" "customresourcedefinition" "crd" "crds"]
    "apiregistration.k8s.io": ["apiservices" "apiservice"]
    "apps": [
        "controllerrevisions" "controllerrevision",
        "daemonsets" "daemonset" "ds",
        "deployments" "deployment" "deploy",
        "replicasets" "replicaset" "rs",
        "statefulsets" "statefulset" "sts",
    ]
    "autoscaling": ["horizontalpodautoscalers" "horizontalpodautoscaler" "hpa"]
    "batch": ["cronjobs" "cronjob" "cj", "jobs" "job"]
    "certificates.k8s.io": ["certificatesigningrequests" "certificatesigningrequest" "csr"]
    "coordination.k8s.io": ["leases" "lease"]
    "discovery.k8s.io": ["endpointslices" "endpointslice"]
    "events.k8s.io": ["events" "event" "ev"]
    "flowcontrol.apiserver.k8s.io": [
        "flowschemas" "flowschema",
        "prioritylevelconfigurations" "prioritylevelconfiguration",
    ]
    "networking.k8s.io": [
        "ingressclasses" "ingressclass",
        "ingresses" "ingress" "ing",
        "ipaddresses" "ipaddress" "ip",
        "networkpolicies" "networkpolicy" "netpol",
        "servicecidrs" "servicecidr",
    ]
    "node.k8s.io": ["runtimeclasses" "runtimeclass"]
    "policy": ["poddisruptionbudgets" "poddisruptionbudget" "pdb"]
    "rbac.authorization.k8s.io": [
        "clusterrolebindings" "clusterrolebinding",
        "clusterroles" "clusterrole",
        "rolebindings" "rolebinding",
        "roles" "role",
    ]
    "resource.k8s.io": [
        "deviceclasses" "deviceclass",
        "resourceclaims" "resourceclaim",
        "resourceclaimtemplates" "resourceclaimtemplate",
        "resourceslices" "resourceslice",
    ]
    "scheduling.k8s.io": ["priorityclasses" "priorityclass" "pc"]
    "storage.k8s.io": [
        "csidrivers" "csidriver",
        "csinodes" "csinode",
        "csistoragecapacities" "csistoragecapacity",
        "storageclasses" "storageclass" "sc",
        "volumeattachments" "volumeattachment",
        "volumeattributesclasses" "volumeattributesclass" "vac",
    ]
};
