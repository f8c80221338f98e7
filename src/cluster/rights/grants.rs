//! Permissions by namespace, and the rules that give them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::{Value, json};

use crate::connection::ResourceName;

type Verbs = BTreeSet<&'static str>;

/// What a permission is about.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Target {
    group: String,
    /// The one object, if it is not about all.
    name: Option<String>,
    /// The plural, and any subresource.
    resource: String,
}

/// What may be done in one place.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Permissions(BTreeMap<Target, Verbs>);

/// Permissions by place. A set gives the same to each of its namespaces, so these hold only a number for them.
#[derive(Default)]
pub(crate) struct Grants {
    everywhere: Permissions,
    /// Counted from 0.
    numbers: BTreeMap<Permissions, usize>,
    /// The numbers of what each namespace is given, in rising order.
    in_namespace: HashMap<String, Vec<usize>>,
}

/// A Role for each of some namespaces, many of which have the same rules.
#[derive(Default)]
pub(crate) struct Roles<'a> {
    pub rules: Vec<Vec<Value>>,
    /// In order of name, each with a position in `rules`.
    pub namespaces: Vec<(&'a str, usize)>,
}

/// What the resources of one rule of a Role have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Shared<'a> {
    group: &'a str,
    name: Option<&'a str>,
    verbs: &'a Verbs,
}

impl Target {
    pub fn new(resource: &ResourceName, subresource: Option<&str>, name: Option<&str>) -> Self {
        let plural = resource.plural();
        Self {
            group: resource.group().into(),
            name: name.map(String::from),
            resource: match subresource {
                Some(subresource) => format!("{plural}/{subresource}"),
                None => plural.into(),
            },
        }
    }
}

#[cfg(feature = "operator")]
impl Target {
    pub fn all(resource: &ResourceName) -> Self {
        Self::new(resource, None, None)
    }

    pub fn status(resource: &ResourceName) -> Self {
        Self::new(resource, Some("status"), None)
    }

    /// As in a rule.
    pub fn group_and_resource(&self) -> (String, String) {
        (self.group.clone(), self.resource.clone())
    }

    pub fn one(resource: &ResourceName, name: &str) -> Self {
        Self::new(resource, None, Some(name))
    }
}

impl Permissions {
    pub fn add(&mut self, target: Target, verbs: &[&'static str]) {
        self.0.entry(target).or_default().extend(verbs);
    }

    fn extend(&mut self, other: &Self) {
        for (target, verbs) in &other.0 {
            self.0.entry(target.clone()).or_default().extend(verbs);
        }
    }

    /// The rules of a role that gives these to someone who has `granted`.
    fn rules_beyond(&self, granted: &Self) -> Vec<Value> {
        let mut resources = BTreeMap::<Shared<'_>, Vec<&str>>::new();
        for (target, verbs) in &self.0 {
            if !granted.includes(target, verbs) {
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

    fn includes(&self, target: &Target, verbs: &Verbs) -> bool {
        let granted = self.0.get(target);
        granted.is_some_and(|granted| granted.is_superset(verbs))
    }
}

impl Grants {
    /// Grants something in all namespaces, and outside them.
    #[cfg(feature = "operator")]
    pub fn add_everywhere(&mut self, target: Target, verbs: &[&'static str]) {
        self.everywhere.add(target, verbs);
    }

    /// `None` is everywhere.
    pub fn add_in(&mut self, namespaces: Option<BTreeSet<&str>>, permissions: Permissions) {
        let Some(namespaces) = namespaces else {
            self.everywhere.extend(&permissions);
            return;
        };
        let next = self.numbers.len();
        let number = *self.numbers.entry(permissions).or_insert(next);
        for namespace in namespaces {
            let numbers = self.in_namespace.entry(namespace.into()).or_default();
            if let Err(position) = numbers.binary_search(&number) {
                numbers.insert(position, number);
            }
        }
    }

    /// The rules of the ClusterRole.
    pub fn cluster_rules(&self) -> Vec<Value> {
        self.everywhere.rules_beyond(&Permissions::default())
    }

    /// The Roles, which leave out what is granted everywhere.
    pub fn roles(&self) -> Roles<'_> {
        let by_number: HashMap<usize, &Permissions> = self
            .numbers
            .iter()
            .map(|(permissions, number)| (*number, permissions))
            .collect();
        let mut roles = Roles::default();
        let mut positions = HashMap::<&[usize], usize>::new();
        for (namespace, numbers) in &self.in_namespace {
            let position = *positions.entry(numbers).or_insert_with(|| {
                let mut all = Permissions::default();
                for number in numbers {
                    all.extend(by_number[number]);
                }
                roles.rules.push(all.rules_beyond(&self.everywhere));
                roles.rules.len() - 1
            });
            if !roles.rules[position].is_empty() {
                roles.namespaces.push((namespace, position));
            }
        }
        roles.namespaces.sort_unstable();
        roles
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all(plural: &str) -> Target {
        Target::all(&ResourceName::new("", plural))
    }

    fn grant(grants: &mut Grants, namespaces: &[&str], plural: &str, verbs: &[&'static str]) {
        let mut permissions = Permissions::default();
        permissions.add(all(plural), verbs);
        grants.add_in(Some(namespaces.iter().copied().collect()), permissions);
    }

    #[test]
    fn resources_with_the_same_verbs_share_a_rule() {
        let mut grants = Grants::default();
        grant(&mut grants, &["a"], "services", &["get"]);
        grant(&mut grants, &["a"], "pods", &["get"]);
        grant(&mut grants, &["a"], "events", &["patch"]);
        let expected = [
            json!({"apiGroups": [""], "resources": ["pods", "services"], "verbs": ["get"]}),
            json!({"apiGroups": [""], "resources": ["events"], "verbs": ["patch"]}),
        ];
        assert_eq!(grants.roles().rules, [expected]);
    }

    #[test]
    fn a_namespace_gets_a_role_only_for_what_the_cluster_role_lacks() {
        let mut grants = Grants::default();
        grants.add_everywhere(all("pods"), &["get", "list"]);
        grant(&mut grants, &["covered"], "pods", &["get"]);
        grant(&mut grants, &["more"], "pods", &["get", "watch"]);
        assert!(matches!(grants.roles().namespaces[..], [("more", _)]));
    }

    #[test]
    fn rules_are_worked_out_once_for_namespaces_with_the_same_permissions() {
        let mut grants = Grants::default();
        grant(&mut grants, &["a", "b"], "pods", &["get"]);
        grant(&mut grants, &["b", "c"], "pods", &["get"]);
        grant(&mut grants, &["b"], "pods", &["list"]);
        let roles = grants.roles();
        assert_eq!(roles.rules.len(), 2);
        let verbs = |(namespace, position): &(&str, usize)| {
            format!("{namespace} {}", roles.rules[*position][0]["verbs"])
        };
        assert_eq!(
            Vec::from_iter(roles.namespaces.iter().map(verbs)),
            [r#"a ["get"]"#, r#"b ["get","list"]"#, r#"c ["get"]"#]
        );
    }
}
