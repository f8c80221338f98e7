//! The spec of one SharedQuota, checked and parsed. Nothing here does I/O.

use std::collections::BTreeSet;

use k8s_openapi::api::{
    authentication::v1::UserInfo,
    core::v1::{ResourceQuota, ResourceQuotaSpec},
};

use crate::{
    cache::{Entry, InvalidScope, Namespaces},
    connection::ResourceName,
    crds::{Enforcement, SharedQuotaSpec},
    quota::{
        evaluators::Registry,
        values::{Limits, Quantity},
    },
};

#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum InvalidSpec {
    #[error("the spec does not have its shape: {0}")]
    Shape(String),
    #[error(transparent)]
    Namespaces(#[from] InvalidScope),
    #[error("the limit of {0} is not a quantity of zero or more")]
    Limit(String),
    #[error("{0:?} is not a scope")]
    Scope(String),
    #[error("the scope {0} needs Exists or DoesNotExist, or In or NotIn with values")]
    Operator(String),
}

#[derive(Debug)]
pub(crate) struct SharedLimits {
    pub spec: SharedQuotaSpec,
    /// It has the SharedQuota's name, and no namespace.
    pub limits: Limits,
    namespaces: Namespaces,
}

impl SharedLimits {
    pub fn new(name: &str, spec: SharedQuotaSpec) -> Result<Self, InvalidSpec> {
        let namespaces = Namespaces::try_from(&spec.namespaces)?;
        for (key, text) in &spec.hard {
            let is_valid = match text.0.parse::<Quantity>() {
                Ok(limit) => limit >= Quantity::ZERO,
                Err(error) => error.is_too_large(),
            };
            if !is_valid {
                return Err(InvalidSpec::Limit(key.clone()));
            }
        }
        let mut quota = ResourceQuota::default();
        quota.metadata.name = Some(name.into());
        quota.spec = Some(ResourceQuotaSpec {
            hard: Some(spec.hard.clone()),
            scopes: Some(spec.scopes.clone()),
            scope_selector: spec.scope_selector.clone(),
        });
        let mut limits = Limits::from(&quota);
        limits.spares_other_kinds = true;
        if let Some(scope) = limits.unknown_scope() {
            return Err(InvalidSpec::Scope(scope.into()));
        }
        for scope in &limits.scopes {
            let has_values = scope.values.as_ref().is_some_and(|all| !all.is_empty());
            match (scope.operator.as_str(), has_values) {
                ("Exists" | "DoesNotExist", false) | ("In" | "NotIn", true) => {}
                _ => return Err(InvalidSpec::Operator(scope.scope_name.clone())),
            }
        }
        Ok(Self {
            spec,
            limits,
            namespaces,
        })
    }

    pub fn name(&self) -> &str {
        &self.limits.name
    }

    pub fn keys(&self) -> Vec<&str> {
        self.limits.hard.keys().map(String::as_str).collect()
    }

    pub fn has_scopes(&self) -> bool {
        !self.limits.scopes.is_empty()
    }

    /// `namespace` is a Namespace object.
    pub fn selects(&self, namespace: &Entry) -> bool {
        self.namespaces.selects(namespace)
    }

    /// An exempt writer is measured and reserved like any other, and only warned.
    pub fn enforcement_for(&self, writer: &UserInfo) -> Enforcement {
        match &self.spec.exempt {
            Some(exempt) if exempt.includes(writer) => self.spec.enforcement.min(Enforcement::Warn),
            _ => self.spec.enforcement,
        }
    }

    /// The resources whose writes have to be checked. Secrets are left out, as a webhook would be
    /// sent their data.
    pub fn enforced_resources(&self, registry: &Registry) -> BTreeSet<ResourceName> {
        if self.spec.enforcement == Enforcement::Report {
            return BTreeSet::new();
        }
        let evaluators = self
            .keys()
            .into_iter()
            .flat_map(|key| registry.for_key(key));
        let resources = evaluators.map(|evaluator| evaluator.resource());
        resources.filter(|name| !name.is_secrets()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limits(fields: &str) -> Result<SharedLimits, InvalidSpec> {
        let text = format!("{{namespaces: {{include: [a]}}, {fields}}}");
        SharedLimits::new("team", serde_saphyr::from_str(&text).unwrap())
    }

    #[test]
    fn a_limit_may_be_a_number_or_a_text() {
        let shared = limits("hard: {pods: 3, cpu: 500m}").unwrap();
        assert_eq!(shared.limits.hard["pods"], 3.into());
        assert_eq!(shared.limits.hard["cpu"].to_f64(), 0.5);
    }

    #[test]
    fn a_bad_spec_names_its_fault() {
        let selector = "matchExpressions: [{scopeName: PriorityClass, operator: In}]";
        for (fields, cause) in [
            ("hard: {pods: many}", "the limit of pods"),
            ("hard: {pods: '-1'}", "the limit of pods"),
            (
                "hard: {pods: 1}, scopes: [Best]",
                r#""Best" is not a scope"#,
            ),
            (
                &format!("hard: {{pods: 1}}, scopeSelector: {{{selector}}}"),
                "the scope PriorityClass needs",
            ),
        ] {
            let error = limits(fields).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn secrets_are_never_enforced() {
        let shared = limits("enforcement: Deny, hard: {secrets: 1, count/secrets: 1, cpu: 1}");
        let resources = shared.unwrap().enforced_resources(&Registry::builtin(34));
        assert_eq!(resources, [ResourceName::new("", "pods")].into());
    }
}
