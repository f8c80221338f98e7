//! The webhooks of SharedQuotas. Nothing here does I/O.
//!
//! The API server itself matches each namespace against a SharedQuota's labels and patterns. So a new
//! namespace is covered from its first write, with no change of the configuration.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelectorRequirement;
use serde_json::{Value, json};

use super::{
    configuration::{
        MAX_CONDITION_BYTES, changes_content, exemption_of, label, operations, split_off_exempt,
    },
    targets::ANY_VERSION,
};
use crate::{
    cache::NamespaceFilter,
    connection::ResourceName,
    operator::rules::Compiled,
    quota::{Accountant, shared::SharedLimits},
};

/// The first release has no such route, and so cannot answer there.
pub(in crate::operator::admission) const SHARED_ROUTE: &str =
    "/shared/{name}/{revision}/validate/{token}";

/// A webhook's name is at most 253 bytes, with the SharedQuota's and its suffix.
const MAX_LABEL_BYTES: usize = 150;

/// The fields by which an update can raise what Kubernetes counts. Other updates are not sent, so a
/// claim is still bound and a pod still labelled while the operator is down.
const COUNTED_FIELDS: [(&str, &[&str]); 3] = [
    ("pods", &["activeDeadlineSeconds"]),
    (
        "persistentvolumeclaims",
        &["resources", "storageClassName", "volumeAttributesClassName"],
    ),
    (
        "services",
        &["type", "ports", "allocateLoadBalancerNodePorts"],
    ),
];

pub(super) fn route(name: &str, revision: &str) -> String {
    let route = SHARED_ROUTE.replace("{name}", name);
    route.replace("{revision}", revision)
}

/// The SharedQuota that a stored webhook is for.
pub(super) fn name_in(webhook: &Value) -> Option<&str> {
    let client = &webhook["clientConfig"];
    let path = client["url"]
        .as_str()
        .or(client["service"]["path"].as_str())?;
    match path.rsplit('/').collect::<Vec<_>>()[..] {
        [_token, "validate", _revision, name, "shared", ..] => Some(name),
        _ => None,
    }
}

/// `home` is the operator's namespace.
pub(super) fn webhooks_of(
    shared: &SharedLimits,
    accountant: &Accountant,
    rules: &Compiled,
    home: &str,
    client: &Value,
) -> Vec<Value> {
    let Some(namespaces) = Selection::of(&shared.spec.namespaces, home) else {
        return Vec::new();
    };
    let registry = accountant.registry();
    let is_exempt = shared.spec.exempt.as_ref().and_then(exemption_of);
    let mut webhooks = Vec::new();
    for resource in shared.enforced_resources(&registry) {
        let mut own = Vec::from_iter(rules.working());
        own.retain(|rule| rule.resource == resource && shared.limits.hard.contains_key(&rule.key));
        let (operations, condition) = match own.first() {
            None => writes_of_builtin(&resource, shared),
            Some(rule) => {
                let served = accountant
                    .view(&rule.evaluator())
                    .and_then(|view| view.served());
                let version = served
                    .as_ref()
                    .map_or(ANY_VERSION, |served| &served.version);
                let reads_owners = own.iter().any(|rule| rule.reads_owners());
                (
                    operations(&resource, version),
                    changes_content(reads_owners),
                )
            }
        };
        let mut conditions = vec![json!({"name": "may-use-more", "expression": condition})];
        conditions.extend(namespaces.conditions.iter().cloned());
        let label = label(&resource, MAX_LABEL_BYTES);
        let mut webhook = json!({
            "name": format!("{label}.{}.shared.watchkeeper.dev", shared.name()),
            "clientConfig": client,
            "rules": operations,
            "matchPolicy": "Equivalent",
            "namespaceSelector": namespaces.selector,
            "matchConditions": conditions,
            "failurePolicy": shared.spec.failure_policy(),
            "sideEffects": "NoneOnDryRun",
            "timeoutSeconds": 10,
            "admissionReviewVersions": ["v1"],
        });
        let of_exempt = is_exempt.as_deref();
        let of_exempt = of_exempt.and_then(|is_exempt| split_off_exempt(&mut webhook, is_exempt));
        webhooks.push(webhook);
        webhooks.extend(of_exempt);
    }
    webhooks
}

/// The rules and the condition for a resource that only Kubernetes' own keys count.
fn writes_of_builtin(resource: &ResourceName, shared: &SharedLimits) -> (Value, String) {
    let rule = |operations: &[&str], plural: &str| {
        json!({
            "operations": operations,
            "apiGroups": [resource.group()],
            "apiVersions": [if resource.group() == "resource.k8s.io" { "v1" } else { ANY_VERSION }],
            "resources": [plural],
            "scope": "Namespaced",
        })
    };
    let mut tests = vec!["oldObject == null".to_owned()];
    let counted = COUNTED_FIELDS
        .iter()
        .find(|(name, _)| *name == resource.as_str());
    let Some((plural, fields)) = counted else {
        return (
            json!([rule(&["CREATE"], resource.plural())]),
            tests.concat(),
        );
    };
    let mut rules = vec![rule(&["CREATE", "UPDATE"], plural)];
    if *plural == "pods" {
        rules.push(rule(&["UPDATE"], "pods/resize"));
        tests.push("request.?subResource.orValue('') == 'resize'".into());
    }
    // A pod's deadline bears only on its scopes.
    if *plural != "pods" || shared.has_scopes() {
        let differs = |field| format!("object.spec.?{field} != oldObject.spec.?{field}");
        tests.extend(fields.iter().map(differs));
    }
    (rules.into(), tests.join(" || "))
}

/// A SharedQuota's namespaces, as a webhook says it.
struct Selection {
    selector: Value,
    /// For globs, which a selector does not have.
    conditions: Vec<Value>,
}

impl Selection {
    /// `None` if it can have no namespace.
    fn of(filter: &NamespaceFilter, home: &str) -> Option<Self> {
        let mut selector = filter.selector.clone().unwrap_or_default();
        let requirements = selector.match_expressions.get_or_insert_default();
        let mut conditions = Vec::new();

        // A webhook that is down must not keep itself or the cluster from coming back.
        let mut excluded = Patterns::of(&filter.exclude);
        excluded.names.extend(["kube-system".into(), home.into()]);
        requirements.push(by_name("NotIn", excluded.names));
        if !excluded.globs.is_empty() {
            conditions.push(("not-excluded", format!("!{}", matches_any(&excluded.globs))));
        }
        if let Some(include) = &filter.include {
            let Patterns { names, globs } = Patterns::of(include);
            if !globs.is_empty() {
                conditions.push(("included", matches_any(&[names, globs].concat())));
            } else if !names.is_empty() {
                requirements.push(by_name("In", names));
            } else {
                return None;
            }
        }
        // Without one that is too long there are more calls, and the check passes those over.
        conditions.retain(|(_, expression)| expression.len() <= MAX_CONDITION_BYTES);
        let named = |(name, expression)| json!({"name": name, "expression": expression});
        Some(Self {
            selector: json!(selector),
            conditions: conditions.into_iter().map(named).collect(),
        })
    }
}

/// They have been checked to have only letters, digits, dashes, `*` and `?`.
struct Patterns {
    names: Vec<String>,
    globs: Vec<String>,
}

impl Patterns {
    fn of(texts: &[String]) -> Self {
        let cleaned = texts.iter().map(|text| text.trim().to_ascii_lowercase());
        let (globs, mut names): (Vec<_>, Vec<_>) =
            cleaned.partition(|text| text.contains(['*', '?']));
        // No namespace has such a name, and the API server would refuse the whole configuration for it.
        names.retain(|name| !name.starts_with('-') && !name.ends_with('-'));
        Self { names, globs }
    }
}

fn by_name(operator: &str, names: Vec<String>) -> LabelSelectorRequirement {
    LabelSelectorRequirement {
        key: "kubernetes.io/metadata.name".into(),
        operator: operator.into(),
        values: Some(names),
    }
}

fn matches_any(patterns: &[String]) -> String {
    let choices = patterns.join("|").replace('?', ".").replace('*', ".*");
    format!("request.namespace.matches('^({choices})$')")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selection(filter: &str) -> Option<Selection> {
        Selection::of(&serde_saphyr::from_str(filter).unwrap(), "home")
    }

    #[test]
    fn names_go_into_the_selector_and_globs_into_conditions() {
        let selection = selection("{include: [' Shop', -x], exclude: [old, 'tmp-?*']}").unwrap();
        let requirements = &selection.selector["matchExpressions"];
        assert_eq!(
            requirements[0]["values"],
            json!(["old", "kube-system", "home"])
        );
        assert_eq!(requirements[1]["values"], json!(["shop"]));
        let expression = "!request.namespace.matches('^(tmp-..*)$')";
        assert_eq!(selection.conditions[0]["expression"], expression);
    }

    #[test]
    fn names_that_no_namespace_can_have_need_no_webhook() {
        assert!(selection("include: [-x]").is_none());
    }

    #[test]
    fn a_stored_webhook_tells_its_quota() {
        let path = route("team.a", "r").replace("{token}", "t");
        let by_url = json!({"clientConfig": {"url": format!("https://host/shared{path}")}});
        assert_eq!(name_in(&by_url), Some("team.a"));
        let of_rules = json!({"clientConfig": {"service": {"path": "/rules/r/validate/t"}}});
        assert_eq!(name_in(&of_rules), None);
    }
}
