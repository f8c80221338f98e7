//! A set of permissions, and the Roles and bindings that give it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::connection::ResourceName;

/// The place of what is granted in all namespaces, and outside them.
pub(super) const EVERYWHERE: &str = "";

type Verbs = BTreeSet<&'static str>;

/// What a permission is about.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Target {
    group: String,
    /// The one object, if it is not about all.
    name: Option<String>,
    /// The plural, and any subresource.
    resource: String,
}

/// Verbs by place and target. A place is a namespace, or [`EVERYWHERE`].
#[derive(Default)]
pub(super) struct Grants(BTreeMap<String, BTreeMap<Target, Verbs>>);

/// What the resources of one rule of a Role have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Shared<'a> {
    group: &'a str,
    name: Option<&'a str>,
    verbs: &'a Verbs,
}

impl Target {
    pub fn all(resource: &ResourceName) -> Self {
        Self {
            group: resource.group().into(),
            name: None,
            resource: resource.plural().into(),
        }
    }

    pub fn status(resource: &ResourceName) -> Self {
        Self {
            resource: format!("{}/status", resource.plural()),
            ..Self::all(resource)
        }
    }

    pub fn one(resource: &ResourceName, name: &str) -> Self {
        Self {
            name: Some(name.into()),
            ..Self::all(resource)
        }
    }
}

impl Grants {
    pub fn add(&mut self, place: &str, target: Target, verbs: &[&'static str]) {
        let in_place = self.0.entry(place.into()).or_default();
        in_place.entry(target).or_default().extend(verbs);
    }

    /// A ClusterRole and Roles of this name, each with its binding to a ServiceAccount.
    pub fn manifests(&self, name: &str, namespace: &str, account: &str) -> Vec<Value> {
        let group = "rbac.authorization.k8s.io";
        let version = "rbac.authorization.k8s.io/v1";
        let mut manifests = Vec::new();
        for place in self.0.keys() {
            let rules = self.rules_in(place);
            if rules.is_empty() {
                continue;
            }
            let (kind, metadata) = match place.as_str() {
                EVERYWHERE => ("ClusterRole", json!({"name": name})),
                place => ("Role", json!({"name": name, "namespace": place})),
            };
            manifests.push(json!({
                "apiVersion": version,
                "kind": kind,
                "metadata": metadata,
                "rules": rules,
            }));
            manifests.push(json!({
                "apiVersion": version,
                "kind": format!("{kind}Binding"),
                "metadata": metadata,
                "roleRef": {"apiGroup": group, "kind": kind, "name": name},
                "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
            }));
        }
        manifests
    }

    /// A namespace's rules leave out what is granted everywhere.
    fn rules_in(&self, place: &str) -> Vec<Value> {
        let mut resources = BTreeMap::<Shared<'_>, Vec<&str>>::new();
        for (target, verbs) in &self.0[place] {
            if place == EVERYWHERE || !self.has_everywhere(target, verbs) {
                let shared = Shared {
                    group: &target.group,
                    name: target.name.as_deref(),
                    verbs,
                };
                resources.entry(shared).or_default().push(&target.resource);
            }
        }
        let mut rules = Vec::new();
        for (Shared { group, name, verbs }, resources) in resources {
            let mut rule = json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
            if let Some(name) = name {
                rule["resourceNames"] = json!([name]);
            }
            rules.push(rule);
        }
        rules
    }

    fn has_everywhere(&self, target: &Target, verbs: &Verbs) -> bool {
        let granted = self.0.get(EVERYWHERE).and_then(|all| all.get(target));
        granted.is_some_and(|granted| granted.is_superset(verbs))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all(plural: &str) -> Target {
        Target::all(&ResourceName::new("", plural))
    }

    #[test]
    fn resources_with_the_same_verbs_share_a_rule() {
        let mut grants = Grants::default();
        grants.add("a", all("services"), &["get"]);
        grants.add("a", all("pods"), &["get"]);
        grants.add("a", all("events"), &["patch"]);
        let expected = [
            json!({"apiGroups": [""], "resources": ["pods", "services"], "verbs": ["get"]}),
            json!({"apiGroups": [""], "resources": ["events"], "verbs": ["patch"]}),
        ];
        assert_eq!(grants.rules_in("a"), expected);
    }

    #[test]
    fn a_namespace_gets_a_role_only_for_what_the_cluster_role_lacks() {
        let mut grants = Grants::default();
        grants.add(EVERYWHERE, all("pods"), &["get", "list"]);
        grants.add("covered", all("pods"), &["get"]);
        grants.add("more", all("pods"), &["get", "watch"]);
        let manifests = grants.manifests("r", "home", "account");
        let roles = manifests
            .iter()
            .filter(|manifest| manifest["kind"] == "Role");
        let namespaces: Vec<_> = roles.map(|role| &role["metadata"]["namespace"]).collect();
        assert_eq!(namespaces, ["more"]);
    }

    #[test]
    fn a_role_is_bound_to_the_account_in_its_own_namespace() {
        let mut grants = Grants::default();
        grants.add("a", all("pods"), &["get"]);
        let expected = json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "RoleBinding",
            "metadata": {"name": "r", "namespace": "a"},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "r"},
            "subjects": [{"kind": "ServiceAccount", "name": "account", "namespace": "home"}],
        });
        assert_eq!(grants.manifests("r", "home", "account")[1], expected);
    }
}
