//! Which resource an object belongs to, without discovery.

use std::{collections::HashMap, fmt};

use serde_json::Value;

use crate::connection::ResourceName;

/// Endings of a kind, each with what may take its place in the plural.
const ENDINGS: [(&str, &str); 10] = [
    ("", "s"),
    ("", "es"),
    ("s", "s"),
    ("y", "ies"),
    ("is", "es"),
    ("f", "ves"),
    ("fe", "ves"),
    ("ex", "ices"),
    ("ix", "ices"),
    ("data", "data"),
];

/// The group and the kind of an object. It prints as `Kind.group`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Kind {
    pub group: String,
    pub name: String,
}

impl Kind {
    /// `None` unless the object has both `apiVersion` and `kind`.
    pub fn of(object: &Value) -> Option<Self> {
        let text = |field: &str| object[field].as_str().filter(|text| !text.is_empty());
        let (group, _) = text("apiVersion")?.split_once('/').unwrap_or_default();
        Some(Self {
            group: group.into(),
            name: text("kind")?.into(),
        })
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.group.as_str() {
            "" => f.write_str(&self.name),
            group => write!(f, "{}.{group}", self.name),
        }
    }
}

/// What the CRDs among the files say.
#[derive(Default)]
pub(super) struct Definitions {
    resources: HashMap<Kind, ResourceName>,
    /// Has every resource of `resources`.
    is_namespaced: HashMap<ResourceName, bool>,
}

impl Definitions {
    /// Passes over any document that is no CRD.
    pub fn learn(&mut self, document: &Value) {
        let spec = &document["spec"];
        if document["kind"] == "CustomResourceDefinition"
            && let Some(group) = spec["group"].as_str()
            && let Some(name) = spec["names"]["kind"].as_str()
            && let Some(plural) = spec["names"]["plural"].as_str()
        {
            let kind = Kind {
                group: group.into(),
                name: name.into(),
            };
            let resource = ResourceName::new(group, plural);
            self.is_namespaced
                .insert(resource.clone(), spec["scope"] != "Cluster");
            self.resources.insert(kind, resource);
        }
    }

    /// Whether the resource is known to have no namespaces.
    pub fn is_cluster_scoped(&self, resource: &ResourceName) -> bool {
        resource.is_cluster_scoped_builtin() || self.is_namespaced.get(resource) == Some(&false)
    }

    /// Whether objects of a kind belong to a resource: by its CRD if there is one, else by English.
    pub fn holds(&self, resource: &ResourceName, kind: &Kind) -> bool {
        if let Some(defined) = self.resources.get(kind) {
            return defined == resource;
        }
        if resource.group() != kind.group || self.is_namespaced.contains_key(resource) {
            return false;
        }
        let singular = kind.name.to_ascii_lowercase();
        ENDINGS.iter().any(|(ending, in_plural)| {
            let stem = singular.strip_suffix(ending);
            stem.is_some() && stem == resource.plural().strip_suffix(in_plural)
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn holds(definitions: &Definitions, resource: &str, api_version: &str, kind: &str) -> bool {
        let kind = Kind::of(&json!({"apiVersion": api_version, "kind": kind})).unwrap();
        definitions.holds(&resource.parse().unwrap(), &kind)
    }

    #[test]
    fn a_kind_belongs_to_its_plural() {
        for (resource, api_version, kind) in [
            ("po", "v1", "Pod"),
            ("endpoints", "v1", "Endpoints"),
            ("ing", "networking.k8s.io/v1", "Ingress"),
            ("netpol", "networking.k8s.io/v1", "NetworkPolicy"),
            ("gateways.x.io", "x.io/v1beta1", "Gateway"),
            ("prometheuses.x.io", "x.io/v1", "Prometheus"),
            ("redis.x.io", "x.io/v1", "Redis"),
            ("analyses.x.io", "x.io/v1", "Analysis"),
            ("indices.x.io", "x.io/v1", "Index"),
        ] {
            let matches = holds(&Definitions::default(), resource, api_version, kind);
            assert!(matches, "{kind}");
        }
    }

    #[test]
    fn a_kind_belongs_to_no_other_group_and_no_other_word() {
        for (resource, api_version, kind) in [
            ("services", "serving.knative.dev/v1", "Service"),
            ("clusters.postgresql.cnpg.io", "x.io/v1", "Cluster"),
            ("buckets", "x.io/v1", "Bucket"),
            ("bucket.x.io", "x.io/v1", "Bucket"),
            ("kafkas.x.io", "x.io/v1", "KafkaTopic"),
            ("secrets.x.io", "v1", "Secret"),
        ] {
            let matches = holds(&Definitions::default(), resource, api_version, kind);
            assert!(!matches, "{resource}");
        }
    }

    #[test]
    fn a_crd_overrules_english() {
        let mut definitions = Definitions::default();
        definitions.learn(&json!({
            "kind": "CustomResourceDefinition",
            "spec": {"group": "x.io", "names": {"kind": "Person", "plural": "people"}},
        }));
        assert!(holds(&definitions, "people.x.io", "x.io/v1", "Person"));
        assert!(!holds(&definitions, "persons.x.io", "x.io/v1", "Person"));
    }
}
