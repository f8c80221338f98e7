//! Writes grants as roles and their bindings, in YAML.
//!
//! A document is a mapping, so the YAML of its fields can be joined. All but `metadata` are the same
//! for many namespaces, and are made into text only once.

use std::{collections::BTreeMap, io::Write};

use serde::Serialize;
use serde_json::{Value, json};

use super::grants::Grants;
use crate::BoxError;

const GROUP: &str = "rbac.authorization.k8s.io";

/// The ServiceAccount that the roles are bound to.
pub(crate) struct Account<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
}

/// What becomes of a ClusterRole with no rules.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Empty {
    /// Applying it takes away what an earlier one gave.
    #[cfg_attr(not(feature = "operator"), allow(dead_code))]
    Keep,
    /// So whoever administers the namespaces can apply the rest.
    Omit,
}

/// What is written beside the rules. The default is nothing.
#[derive(Default)]
pub(crate) struct Remarks<'a> {
    /// For every role and binding.
    pub labels: BTreeMap<&'a str, &'a str>,
    /// Why a resource is granted, by its group and its name in a rule.
    pub reasons: BTreeMap<(String, String), String>,
}

impl Remarks<'_> {
    /// The YAML of the field `rules`, with the reasons in comments.
    fn rules(&self, rules: &[Value]) -> Result<String, BoxError> {
        if self.reasons.is_empty() || rules.is_empty() {
            return Ok(serde_saphyr::to_string(&json!({"rules": rules}))?);
        }
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let mut yaml = String::from("rules:\n");
        for rule in rules {
            let mut by_reason = BTreeMap::<&str, Vec<String>>::new();
            for resource in rule["resources"].as_array().into_iter().flatten() {
                if let Some(reason) = self
                    .reasons
                    .get(&(text(&rule["apiGroups"][0]), text(resource)))
                {
                    by_reason.entry(reason).or_default().push(text(resource));
                }
            }
            for (reason, resources) in by_reason {
                // A reason quotes names from the cluster, which must not end the comment.
                let line = format!("{}: {reason}", resources.join(", "));
                yaml += &format!("# {}\n", line.replace(|c: char| !c.is_ascii_graphic(), " "));
            }
            yaml += &serde_saphyr::to_string(&[rule])?;
        }
        Ok(yaml)
    }
}

#[derive(Serialize)]
struct MetadataField<'a> {
    metadata: Metadata<'a>,
}

#[derive(Serialize)]
struct Metadata<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<&'a str>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    labels: &'a BTreeMap<&'a str, &'a str>,
}

/// What the roles of one kind, and their bindings, have in common.
struct Template {
    kind: &'static str,
    name: String,
    /// The YAML of a binding's fields after `metadata`.
    binding: String,
}

/// A ClusterRole and Roles named `role`, each followed by its binding.
pub(crate) fn write(
    grants: &Grants,
    role: &str,
    account: &Account<'_>,
    empty: Empty,
    remarks: &Remarks<'_>,
    out: &mut impl Write,
) -> Result<(), BoxError> {
    let rules = remarks.rules(&grants.cluster_rules())?;
    if !grants.cluster_rules().is_empty() || empty == Empty::Keep {
        Template::new("ClusterRole", role, account)?.write(None, remarks, &rules, out)?;
    }

    let template = Template::new("Role", role, account)?;
    let roles = grants.roles();
    let mut texts = Vec::new();
    for rules in roles.rules {
        texts.push(remarks.rules(&rules)?);
    }
    for (namespace, position) in roles.namespaces {
        template.write(Some(namespace), remarks, &texts[position], out)?;
    }
    Ok(out.flush()?)
}

impl Template {
    fn new(kind: &'static str, name: &str, account: &Account<'_>) -> Result<Self, BoxError> {
        let binding = serde_saphyr::to_string(&json!({
            "roleRef": {"apiGroup": GROUP, "kind": kind, "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": account.name, "namespace": account.namespace}],
        }))?;
        Ok(Self {
            kind,
            name: name.into(),
            binding,
        })
    }

    /// `rules` is the YAML of that field.
    fn write(
        &self,
        namespace: Option<&str>,
        remarks: &Remarks<'_>,
        rules: &str,
        out: &mut impl Write,
    ) -> Result<(), BoxError> {
        let Self {
            kind,
            name,
            binding,
        } = self;
        let metadata = Metadata {
            name,
            namespace,
            labels: &remarks.labels,
        };
        let metadata = serde_saphyr::to_string(&MetadataField { metadata })?;
        write!(
            out,
            "---\napiVersion: {GROUP}/v1\nkind: {kind}\n{metadata}{rules}"
        )?;
        write!(
            out,
            "---\napiVersion: {GROUP}/v1\nkind: {kind}Binding\n{metadata}{binding}"
        )?;
        Ok(())
    }
}

/// The documents for the account `account` in the namespace `home`.
#[cfg(test)]
pub(crate) fn documents(grants: &Grants) -> Vec<serde_json::Value> {
    let account = Account {
        namespace: "home",
        name: "account",
    };
    let mut text = Vec::new();
    write(
        grants,
        "account.home.follow",
        &account,
        Empty::Keep,
        &Remarks::default(),
        &mut text,
    )
    .unwrap();
    serde_saphyr::from_multiple(str::from_utf8(&text).unwrap()).unwrap()
}

#[cfg(test)]
mod tests {
    use super::{
        super::grants::{Permissions, Target},
        *,
    };

    fn documents_in(namespace: &str) -> Vec<serde_json::Value> {
        let mut permissions = Permissions::default();
        permissions.add(Target::all(&"pods".parse().unwrap()), &["get"]);
        let mut grants = Grants::default();
        grants.add_in(Some([namespace].into()), permissions);
        documents(&grants)
    }

    #[test]
    fn a_role_is_bound_to_the_account_in_its_own_namespace() {
        let expected = json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "RoleBinding",
            "metadata": {"name": "account.home.follow", "namespace": "a"},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "account.home.follow"},
            "subjects": [{"kind": "ServiceAccount", "name": "account", "namespace": "home"}],
        });
        assert_eq!(documents_in("a")[3], expected);
    }

    #[test]
    fn a_namespace_that_looks_like_another_type_stays_a_string() {
        for namespace in ["123", "true", "null", "1e3"] {
            assert_eq!(
                documents_in(namespace)[2]["metadata"]["namespace"],
                namespace
            );
        }
    }
}
