//! What to follow, written as data: the part of a FollowSet that the cache understands.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::json;

use crate::{
    cache::{InvalidScope, LabelSelector, Mode, Namespaces, Reach, Scope, State, Status},
    connection::ResourceName,
};

const MAX_RESOURCES: usize = 256;
const MAX_PATTERNS: usize = 5000;

/// Resources and the namespaces to follow them in.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Selection {
    /// The namespaces to follow. Absent: all of them.
    #[serde(
        default,
        deserialize_with = "blank_is_empty",
        skip_serializing_if = "Option::is_none"
    )]
    pub namespaces: Option<NamespaceFilter>,
    /// Groups of built-in resources to follow: Workloads, or Standard, which includes it.
    #[serde(
        default,
        deserialize_with = "blank_is_default",
        skip_serializing_if = "Vec::is_empty"
    )]
    #[schemars(length(max = 16))]
    pub presets: Vec<Preset>,
    /// Further resources to follow. An entry replaces what a preset says about its resource.
    #[serde(
        default,
        deserialize_with = "blank_is_default",
        skip_serializing_if = "Vec::is_empty"
    )]
    #[schemars(length(max = MAX_RESOURCES))]
    pub resources: Vec<ResourceRule>,
    /// Resources never to follow for this set. Wins over presets, resources, owners and quota.
    #[serde(
        default,
        deserialize_with = "blank_is_default",
        skip_serializing_if = "Vec::is_empty"
    )]
    #[schemars(length(max = MAX_RESOURCES), inner(length(max = 317)))]
    pub exclude_resources: Vec<String>,
}

/// Namespaces by name and by label. include and selector both have to match, and exclude wins.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("minProperties" = 1))]
#[non_exhaustive]
pub struct NamespaceFilter {
    /// Names, or globs with * and ?. Absent: any name.
    #[serde(
        default,
        deserialize_with = "blank_is_empty",
        skip_serializing_if = "Option::is_none"
    )]
    #[schemars(length(min = 1, max = MAX_PATTERNS), inner(length(min = 1, max = 128)))]
    pub include: Option<Vec<String>>,
    /// Names or globs to leave out.
    #[serde(
        default,
        deserialize_with = "blank_is_default",
        skip_serializing_if = "Vec::is_empty"
    )]
    #[schemars(length(max = MAX_PATTERNS), inner(length(min = 1, max = 128)))]
    pub exclude: Vec<String>,
    /// Labels that a namespace has to have. Absent: any labels.
    #[serde(
        default,
        deserialize_with = "blank_is_empty",
        skip_serializing_if = "Option::is_none"
    )]
    #[schemars(extend("x-kubernetes-validations" = json!([{
        "rule": "(has(self.matchLabels) && size(self.matchLabels) > 0) || (has(self.matchExpressions) && size(self.matchExpressions) > 0)",
        "message": "an empty selector would select every namespace; give it a label or leave it out",
    }])))]
    pub selector: Option<meta::LabelSelector>,
}

/// One resource to follow.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ResourceRule {
    /// plural or plural.group, such as rollouts.argoproj.io. A built-in resource may also be given by kind, singular or short name.
    #[schemars(length(min = 1, max = 317))]
    pub resource: String,
    /// Replaces the set's namespaces for this resource.
    #[serde(
        default,
        deserialize_with = "blank_is_empty",
        skip_serializing_if = "Option::is_none"
    )]
    pub namespaces: Option<NamespaceFilter>,
    /// Follows only objects with these labels, written as for kubectl --selector.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 4096))]
    pub label_selector: Option<String>,
    /// Follows only objects with these fields, written as for kubectl --field-selector.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 4096))]
    pub field_selector: Option<String>,
    /// How much to cache: Full, Metadata, or None to read live. Default: Full, and Metadata for Secrets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache: Option<Mode>,
    /// A FollowSet is Ready also while this resource is not served, as before its CRD is installed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub optional: bool,
}

/// A named group of built-in resources.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Preset {
    /// Pods and the built-in controllers of pods.
    Workloads,
    /// Workloads, and what usually goes with them.
    Standard,
}

impl Preset {
    /// The resources in the group.
    pub fn resources(self) -> impl Iterator<Item = ResourceName> {
        const WORKLOADS: &str = "pods deployments replicasets statefulsets daemonsets replicationcontrollers jobs cronjobs";
        const MORE: &str = "namespaces nodes services endpoints endpointslices events ingresses configmaps secrets horizontalpodautoscalers";
        let more = if self == Self::Standard { MORE } else { "" };
        WORKLOADS
            .split_whitespace()
            .chain(more.split_whitespace())
            .filter_map(|name| name.parse().ok())
    }
}

/// A key that was left blank reads as empty, which is refused, and not as absent, which is "all".
fn blank_is_empty<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    input: D,
) -> Result<Option<T>, D::Error> {
    blank_is_default(input).map(Some)
}

fn blank_is_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    input: D,
) -> Result<T, D::Error> {
    Option::deserialize(input).map(Option::unwrap_or_default)
}

impl TryFrom<&NamespaceFilter> for Namespaces {
    type Error = InvalidScope;

    fn try_from(filter: &NamespaceFilter) -> Result<Self, InvalidScope> {
        let empty = |what: &str| {
            Err(InvalidScope(format!(
                "{what} is empty; fill it in, or leave it out to mean all"
            )))
        };
        let selector = filter
            .selector
            .as_ref()
            .map(LabelSelector::try_from)
            .transpose()?;
        if *filter == NamespaceFilter::default() {
            return empty("namespaces");
        }
        if selector.as_ref().is_some_and(LabelSelector::is_empty) {
            return empty("namespaces.selector");
        }
        if filter.include.as_ref().is_some_and(Vec::is_empty) {
            return empty("namespaces.include");
        }
        if filter
            .include
            .iter()
            .chain([&filter.exclude])
            .any(|patterns| patterns.len() > MAX_PATTERNS)
        {
            return Err(InvalidScope(format!(
                "namespaces lists more than {MAX_PATTERNS} names or patterns"
            )));
        }
        let named = match &filter.include {
            Some(include) => Self::matching(include)?,
            None => Self::all(),
        };
        Ok(named
            .except(&filter.exclude)?
            .labelled(selector.unwrap_or_default()))
    }
}

/// A [`Selection`] with its presets and exclusions worked out.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Expanded {
    /// What to follow.
    pub scopes: Vec<(ResourceName, Scope)>,
    /// The entries of `resources` that cannot be followed, by name, with the reason.
    pub refused: Vec<(String, Status)>,
    /// Where anything else may be followed on this selection's behalf.
    pub reach: Reach,
}

impl Selection {
    /// Works out what to follow. A bad entry in `resources` spoils only itself.
    ///
    /// # Errors
    /// When `namespaces` or `excludeResources` is bad: ignoring either would follow too much.
    pub fn expand(&self) -> Result<Expanded, InvalidScope> {
        if self.resources.len() > MAX_RESOURCES {
            return Err(InvalidScope(format!(
                "resources has more than {MAX_RESOURCES} entries"
            )));
        }
        let namespaces = self
            .namespaces
            .as_ref()
            .map_or_else(|| Ok(Namespaces::all()), Namespaces::try_from)?;
        let excluded: Result<BTreeSet<ResourceName>, _> = self
            .exclude_resources
            .iter()
            .map(|name| name.parse())
            .collect();
        let excluded =
            excluded.map_err(|error| InvalidScope(format!("excludeResources: {error}")))?;
        let mut from_presets: BTreeSet<_> = self
            .presets
            .iter()
            .flat_map(|preset| preset.resources())
            .collect();
        let mut scopes = Vec::new();
        let mut refused = Vec::new();
        let invalid = |cause: String| Status::new(State::Invalid, cause);
        for rule in &self.resources {
            let resource: ResourceName = match rule.resource.parse() {
                Ok(resource) => resource,
                Err(error) => {
                    refused.push((rule.resource.clone(), invalid(format!("{error}"))));
                    continue;
                }
            };
            if excluded.contains(&resource) {
                continue;
            }
            from_presets.remove(&resource);
            match rule.scope(&namespaces) {
                Ok(scope) => {
                    let entry = (resource, scope);
                    if !scopes.contains(&entry) {
                        scopes.push(entry);
                    }
                }
                Err(error) => refused.push((resource.to_string(), invalid(error.0))),
            }
        }
        for resource in from_presets.difference(&excluded) {
            scopes.push((resource.clone(), Scope::namespaces(namespaces.clone())));
        }
        Ok(Expanded {
            scopes,
            refused,
            reach: Reach::new(namespaces, excluded),
        })
    }
}

impl ResourceRule {
    /// A rule for every object of a resource in the set's namespaces.
    pub fn new(resource: impl Into<String>) -> Self {
        Self {
            resource: resource.into(),
            ..Self::default()
        }
    }

    fn scope(&self, inherited: &Namespaces) -> Result<Scope, InvalidScope> {
        let namespaces = self
            .namespaces
            .as_ref()
            .map_or_else(|| Ok(inherited.clone()), Namespaces::try_from)?;
        let labels = self.label_selector.as_deref().unwrap_or_default().parse()?;
        let fields = self.field_selector.as_deref().unwrap_or_default().parse()?;
        Ok(Scope {
            mode: self.cache,
            ..Scope::namespaces(namespaces).labels(labels).fields(fields)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expand(yaml: &str) -> Result<Expanded, InvalidScope> {
        serde_saphyr::from_str::<Selection>(yaml).unwrap().expand()
    }

    #[test]
    fn the_most_specific_word_on_a_resource_wins() {
        let yaml = "{presets: [Standard, Workloads], excludeResources: [Event, svc], resources: \
                    [{resource: Secret, namespaces: {include: [shop]}}, {resource: services}, {resource: 'a b'}]}";
        let Expanded {
            scopes, refused, ..
        } = expand(yaml).unwrap();
        let secrets: Vec<_> = scopes
            .iter()
            .filter(|(name, _)| name.is_secrets())
            .map(|(_, scope)| scope)
            .collect();
        assert_eq!(secrets, [&Scope::namespace("shop")]);
        assert_eq!(scopes.len(), 16);
        assert_eq!(refused.len(), 1);
    }

    #[test]
    fn what_was_left_blank_does_not_widen_the_scope() {
        for namespaces in [
            "",
            "{}",
            "{exclude: []}",
            "{include: []}",
            "{include: , exclude: [a]}",
            "{selector: {}}",
        ] {
            let error = expand(&format!("namespaces: {namespaces}")).unwrap_err();
            assert!(
                error.to_string().contains("is empty"),
                "{namespaces}: {error}"
            );
        }
        assert!(expand("presets:\nresources:\n").unwrap().scopes.is_empty());
    }
}
