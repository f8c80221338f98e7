//! The least RBAC for some FollowSets and QuotaRules. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::operator::{
    Enforcement, FollowSetSpec, QuotaRuleSpec, rules::Rule, state::resolves_owners,
};
use crate::{
    cache::{Namespaces, Preset},
    connection::ResourceName,
    quota::Mode,
};

const READ: &[&str] = &["get", "list", "watch"];
/// What quota counts when it is not known which keys the cluster's quotas have.
const USUALLY_COUNTED: [&str; 5] = [
    "pods",
    "services",
    "persistentvolumeclaims",
    "resourceclaims.resource.k8s.io",
    "deviceclasses.resource.k8s.io",
];
const CLUSTER_SCOPED: &str = "apiservices certificatesigningrequests clusterrolebindings clusterroles csidrivers csinodes \
    customresourcedefinitions deviceclasses flowschemas ingressclasses ipaddresses mutatingwebhookconfigurations namespaces nodes \
    persistentvolumes priorityclasses prioritylevelconfigurations resourceslices runtimeclasses servicecidrs storageclasses \
    validatingadmissionpolicies validatingadmissionpolicybindings validatingwebhookconfigurations volumeattachments volumeattributesclasses";

/// What a look at the cluster adds to the manifests.
#[derive(Default)]
pub(super) struct Survey {
    pub owner_kinds: BTreeSet<ResourceName>,
    /// `None` without a look.
    pub counted: Option<BTreeSet<ResourceName>>,
    pub cluster_scoped: BTreeSet<ResourceName>,
}

/// A group, and the one object that a rule is about, if it is.
type Subject = (String, Option<String>);

/// By namespace (empty for the cluster), subject and resource: the verbs.
#[derive(Default)]
pub(super) struct Grants(BTreeMap<String, BTreeMap<(Subject, String), BTreeSet<&'static str>>>);

impl Grants {
    /// `namespace` is the operator's own.
    pub fn new(
        sets: &[FollowSetSpec],
        rules: &[QuotaRuleSpec],
        survey: &Survey,
        namespace: &str,
    ) -> Result<Self, String> {
        let mut grants = Self::default();
        for plural in ["followsets", "quotarules"] {
            grants.add("", "watchkeeper.dev", plural, None, READ);
            grants.add(
                "",
                "watchkeeper.dev",
                &format!("{plural}/status"),
                None,
                &["patch"],
            );
        }
        let rules: Vec<Rule> = rules.iter().map(Rule::compile).collect::<Result<_, _>>()?;
        for set in sets {
            match &set.cluster {
                Some(cluster) => grants.add(
                    namespace,
                    "",
                    "secrets",
                    Some(&cluster.kubeconfig_secret_ref.name),
                    &["get"],
                ),
                None => grants.add_set(set, &rules, survey)?,
            }
        }
        Ok(grants)
    }

    fn add_set(
        &mut self,
        set: &FollowSetSpec,
        rules: &[Rule],
        survey: &Survey,
    ) -> Result<(), String> {
        let expanded = set.selection.expand().map_err(|error| error.to_string())?;
        if let Some((_, status)) = expanded.refused.first() {
            return Err(status.message.clone());
        }
        let mut grant = |resource: &ResourceName, suffix: &str, namespaces: &Namespaces, verbs| {
            let is_global = survey.cluster_scoped.contains(resource)
                || (resource.is_builtin()
                    && CLUSTER_SCOPED
                        .split_whitespace()
                        .any(|plural| plural == resource.plural()));
            let places = namespaces
                .exact_names()
                .filter(|_| !is_global || namespaces.is_none())
                .unwrap_or([""].into());
            places.into_iter().for_each(|place| {
                self.add(
                    place,
                    resource.group(),
                    &format!("{}{suffix}", resource.plural()),
                    None,
                    verbs,
                )
            });
            if namespaces.needs_namespace_list() {
                self.add("", "", "namespaces", None, READ);
            }
        };
        expanded
            .scopes
            .iter()
            .for_each(|(resource, scope)| grant(resource, "", scope.covered_namespaces(), READ));

        let (quotas, reach) = (ResourceName::new("", "resourcequotas"), &expanded.reach);
        let mut read = BTreeSet::new();
        if resolves_owners(set) || set.quota.is_some() {
            read.extend(
                Preset::Workloads
                    .resources()
                    .chain(survey.owner_kinds.iter().cloned()),
            );
            // Nodes own static pods. A set of named namespaces is kept to Roles, and so does without.
            let nodes = ResourceName::new("", "nodes");
            if reach.namespaces_for(&nodes).exact_names().is_none() {
                read.insert(nodes);
            }
        }
        if let Some(quota) = &set.quota {
            read.extend(survey.counted.clone().unwrap_or_else(|| {
                USUALLY_COUNTED
                    .iter()
                    .filter_map(|name| name.parse().ok())
                    .collect()
            }));
            read.extend(
                rules
                    .iter()
                    .map(|rule| rule.resource.clone())
                    .chain([quotas.clone()]),
            );
            grant(
                &ResourceName::new("events.k8s.io", "events"),
                "",
                &reach.namespaces_for(&quotas),
                &["create", "patch"],
            );
            if quota.mode == Mode::Replenish || !rules.is_empty() {
                grant(
                    &quotas,
                    "/status",
                    &reach.namespaces_for(&quotas),
                    &["update"],
                );
            }
        }
        read.iter()
            .for_each(|resource| grant(resource, "", &reach.namespaces_for(resource), READ));
        // The webhook learns from the CRD which field the scale subresource sets.
        for rule in rules.iter().filter(|rule| {
            set.quota.is_some()
                && rule.enforcement != Enforcement::Report
                && !rule.resource.is_builtin()
        }) {
            self.add(
                "",
                "apiextensions.k8s.io",
                "customresourcedefinitions",
                Some(rule.resource.as_str()),
                &["get"],
            );
        }
        Ok(())
    }

    fn add(
        &mut self,
        namespace: &str,
        group: &str,
        resource: &str,
        name: Option<&str>,
        verbs: &[&'static str],
    ) {
        let subject = (group.into(), name.map(String::from));
        self.0
            .entry(namespace.into())
            .or_default()
            .entry((subject, resource.into()))
            .or_default()
            .extend(verbs);
    }

    /// A ClusterRole and Roles of this name, each with its binding to a ServiceAccount.
    pub fn manifests(&self, name: &str, namespace: &str, account: &str) -> Vec<Value> {
        let mut manifests = Vec::new();
        for (place, granted) in &self.0 {
            let everywhere = self.0.get("").filter(|_| !place.is_empty());
            let mut rules = BTreeMap::<_, Vec<&String>>::new();
            for (key, verbs) in granted.iter().filter(|(key, verbs)| {
                !everywhere
                    .and_then(|all| all.get(key))
                    .is_some_and(|have| have.is_superset(verbs))
            }) {
                rules.entry((&key.0, verbs)).or_default().push(&key.1);
            }
            let rule = |(((group, only), verbs), resources): ((&Subject, _), _)| {
                let mut rule =
                    json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
                only.iter()
                    .for_each(|name| rule["resourceNames"] = json!([name]));
                rule
            };
            let rules: Vec<Value> = rules.into_iter().map(rule).collect();
            let (kind, metadata) = match &**place {
                _ if rules.is_empty() => continue,
                "" => ("ClusterRole", json!({"name": name})),
                place => ("Role", json!({"name": name, "namespace": place})),
            };
            let (group, version) = ("rbac.authorization.k8s.io", "rbac.authorization.k8s.io/v1");
            manifests.push(
                json!({"apiVersion": version, "kind": kind, "metadata": metadata, "rules": rules}),
            );
            manifests.push(json!({
                "apiVersion": version, "kind": format!("{kind}Binding"), "metadata": metadata,
                "roleRef": {"apiGroup": group, "kind": kind, "name": name},
                "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
            }));
        }
        manifests
    }
}
