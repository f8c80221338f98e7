//! From FollowSets, QuotaRules and SharedQuotas to the permissions that they need. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet};

use super::survey::Survey;
use crate::{
    cache::{InvalidScope, Namespaces, Preset, Reach},
    cluster::rights::{Grants, Permissions, Target},
    connection::ResourceName,
    crds::{
        Enforcement, FollowSet, FollowSetSpec, Mode, QuotaRule, QuotaSpec, SharedQuota,
        SharedQuotaSpec,
    },
    operator::{
        cli::files::manifests::Manifests,
        rules::{CompileError, Rule},
    },
    quota::Registry,
};

const READ: &[&str] = &["get", "list", "watch"];
/// What quota counts when it is not known which keys the cluster's quotas have.
const USUALLY_COUNTED: [(&str, &str); 5] = [
    ("", "pods"),
    ("", "services"),
    ("", "persistentvolumeclaims"),
    ("resource.k8s.io", "resourceclaims"),
    ("resource.k8s.io", "deviceclasses"),
];

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error(transparent)]
    Set(#[from] InvalidScope),
    #[error(transparent)]
    Rule(#[from] CompileError),
}

/// What the manifests need.
pub(super) struct Derived {
    pub grants: Grants,
    /// The first reason for each resource, by its group and its name in a rule.
    pub reasons: BTreeMap<(String, String), String>,
    /// What the administrator has to know even without reading the roles.
    pub notices: BTreeSet<String>,
}

/// `namespace` is the operator's own.
pub(super) fn grants(
    manifests: &Manifests,
    survey: &Survey,
    namespace: &str,
) -> Result<Derived, Error> {
    let rules = manifests.rules.iter().map(Rule::compile);
    let rules: Vec<Rule> = rules.collect::<Result<_, _>>()?;
    let mut needs = Needs {
        derived: Derived {
            grants: Grants::default(),
            reasons: BTreeMap::new(),
            notices: BTreeSet::new(),
        },
        in_set: Vec::new(),
        rules: &rules,
        shared: &manifests.shared,
        survey,
    };
    for own in [
        ResourceName::of::<FollowSet>(),
        ResourceName::of::<QuotaRule>(),
        ResourceName::of::<SharedQuota>(),
    ] {
        needs.add_everywhere(Target::all(&own), READ, "what the operator acts on");
        needs.add_everywhere(Target::status(&own), &["patch"], "where it reports");
    }
    if !manifests.shared.is_empty() {
        let namespaces = Target::all(&core("namespaces"));
        needs.add_everywhere(namespaces, READ, "SharedQuotas select from them");
    }
    for set in &manifests.sets {
        match &set.cluster {
            // Everything else happens in that cluster, with the rights of its kubeconfig.
            Some(cluster) => {
                let secret = Target::one(&core("secrets"), &cluster.kubeconfig_secret_ref.name);
                needs.explain(&secret, "a FollowSet names them");
                let mut permissions = Permissions::default();
                permissions.add(secret, &["get"]);
                needs
                    .derived
                    .grants
                    .add_in(Some([namespace].into()), permissions);
            }
            None => needs.add_set(set)?,
        }
    }
    Ok(needs.derived)
}

/// The grants so far, and what they are derived from beside the sets.
struct Needs<'a> {
    derived: Derived,
    /// What the present set needs so far. Its resources mostly have the same namespaces, which are
    /// then gone through only once.
    in_set: Vec<(Namespaces, Permissions)>,
    rules: &'a [Rule],
    shared: &'a [SharedQuotaSpec],
    survey: &'a Survey,
}

impl Needs<'_> {
    fn add_set(&mut self, set: &FollowSetSpec) -> Result<(), InvalidScope> {
        let expanded = set.selection.expand()?;
        for (resource, scope) in &expanded.scopes {
            let namespaces = scope.covered_namespaces();
            self.add_read(resource, namespaces, "a FollowSet names them");
            if resource.is_secrets() && !namespaces.is_none() {
                self.notice("granting the reading of Secrets, as a FollowSet follows them".into());
            }
        }
        // Quota reports usage by workload, so it walks owners too.
        if set.resolves_owners() || set.quota.is_some() {
            self.add_owners(&expanded.reach);
        }
        if let Some(quota) = &set.quota {
            self.add_counting(&expanded.reach);
            self.add_quota_writes(quota, &expanded.reach);
            self.add_enforcement();
        }
        for (namespaces, permissions) in std::mem::take(&mut self.in_set) {
            if namespaces.needs_namespace_list() {
                let all = Target::all(&core("namespaces"));
                self.add_everywhere(all, READ, "a FollowSet selects from them");
            }
            // RBAC knows namespaces only by name, so any other choice of them takes a ClusterRole.
            self.derived
                .grants
                .add_in(namespaces.exact_names(), permissions);
        }
        Ok(())
    }

    fn add_owners(&mut self, reach: &Reach) {
        let mut usual = BTreeSet::from_iter(Preset::Workloads.resources());
        for kind in &usual {
            self.add_within(reach, kind, "pods and their usual owners");
        }
        // A set of named namespaces is kept to Roles, and so does without.
        let nodes = core("nodes");
        if reach.namespaces_for(&nodes).exact_names().is_none() {
            self.add_within(reach, &nodes, "they own static pods");
            usual.insert(nodes);
        }
        for (kind, evidence) in &self.survey.owner_kinds {
            if !usual.contains(kind) {
                self.add_inferred(reach, kind, evidence);
            }
        }
    }

    fn add_counting(&mut self, reach: &Reach) {
        self.add_within(
            reach,
            &core("resourcequotas"),
            "the limits, and their recorded usage",
        );
        let defaults = "their defaults decide whether a workload's next pod fits";
        self.add_within(reach, &core("limitranges"), defaults);
        for rule in self.rules {
            let reason = format!("counted by a QuotaRule for {}", rule.key);
            self.add_within(reach, &rule.resource, &reason);
        }
        let registry = Registry::builtin(Registry::NEWEST_MINOR);
        for key in self.shared.iter().flat_map(|shared| shared.hard.keys()) {
            for resource in registry.resources_for_key(key) {
                self.add_counted(
                    reach,
                    &resource,
                    &format!("counted by {key} in a SharedQuota"),
                );
            }
        }
        let Some(counted) = &self.survey.counted else {
            for resource in usually_counted() {
                self.add_within(reach, &resource, "most quotas count them");
            }
            return;
        };
        for (resource, evidence) in counted {
            self.add_counted(reach, resource, evidence);
        }
    }

    fn add_quota_writes(&mut self, quota: &QuotaSpec, reach: &Reach) {
        let quotas = core("resourcequotas");
        let namespaces = reach.namespaces_for(&quotas);
        let events = Target::all(&ResourceName::new("events.k8s.io", "events"));
        self.explain(&events, "to tell of drifts, corrections and denials");
        self.permissions_in(&namespaces)
            .add(events, &["create", "patch"]);
        // The usage of a rule's key is published in either mode.
        if quota.mode == Mode::Replenish || !self.rules.is_empty() {
            let status = Target::status(&quotas);
            self.explain(
                &status,
                "to give leaked quota back, and to publish the usage of QuotaRules",
            );
            self.permissions_in(&namespaces).add(status, &["update"]);
        }
    }

    fn add_enforcement(&mut self) {
        let definitions = ResourceName::new("apiextensions.k8s.io", "customresourcedefinitions");
        for rule in self.rules {
            let mut shared = self.shared.iter();
            let is_enforced = rule.enforcement != Enforcement::Report
                || shared.any(|one| {
                    one.enforcement != Enforcement::Report && one.hard.contains_key(&rule.key)
                });
            if is_enforced && !rule.resource.is_builtin() {
                let definition = Target::one(&definitions, rule.resource.as_str());
                let reason = "the webhook learns from them which field a scale sets";
                self.add_everywhere(definition, &["get"], reason);
            }
        }
    }

    fn add_counted(&mut self, reach: &Reach, resource: &ResourceName, evidence: &str) {
        let mut usual = usually_counted().chain([core("resourcequotas")]);
        if usual.any(|usual| usual == *resource) {
            self.add_within(reach, resource, evidence);
        } else {
            self.add_inferred(reach, resource, evidence);
        }
    }

    /// A resource that only follows from an owner reference or a quota's key. A tenant may have
    /// written either, so each one is announced, and Secrets take a flag.
    fn add_inferred(&mut self, reach: &Reach, resource: &ResourceName, evidence: &str) {
        if reach.namespaces_for(resource).is_none() {
            return;
        }
        if resource.is_secrets() && !self.survey.may_count_secrets {
            self.notice(format!(
                "leaving out secrets, which are {evidence}: that key stays unknown where no \
                 FollowSet follows them. \
                 --count-secrets grants the reading of every Secret where quota is on"
            ));
            return;
        }
        self.notice(format!(
            "granting the reading of {resource}, which are {evidence}"
        ));
        self.add_within(reach, resource, evidence);
    }

    fn add_within(&mut self, reach: &Reach, resource: &ResourceName, reason: &str) {
        self.add_read(resource, &reach.namespaces_for(resource), reason);
    }

    fn add_read(&mut self, resource: &ResourceName, namespaces: &Namespaces, reason: &str) {
        if namespaces.is_none() {
            return;
        }
        let target = Target::all(resource);
        if resource.is_cluster_scoped_builtin() || self.survey.cluster_scoped.contains(resource) {
            self.add_everywhere(target, READ, reason);
            // They may still take the list of namespaces.
            self.permissions_in(namespaces);
        } else {
            self.explain(&target, reason);
            self.permissions_in(namespaces).add(target, READ);
        }
    }

    fn add_everywhere(&mut self, target: Target, verbs: &[&'static str], reason: &str) {
        self.explain(&target, reason);
        self.derived.grants.add_everywhere(target, verbs);
    }

    fn explain(&mut self, target: &Target, reason: &str) {
        let known = self.derived.reasons.entry(target.group_and_resource());
        known.or_insert_with(|| reason.into());
    }

    fn notice(&mut self, notice: String) {
        self.derived.notices.insert(notice);
    }

    /// Notes that the present set follows something in these namespaces.
    fn permissions_in(&mut self, namespaces: &Namespaces) -> &mut Permissions {
        let known = self
            .in_set
            .iter()
            .position(|(other, _)| other == namespaces);
        let position = known.unwrap_or_else(|| {
            self.in_set
                .push((namespaces.clone(), Permissions::default()));
            self.in_set.len() - 1
        });
        &mut self.in_set[position].1
    }
}

fn usually_counted() -> impl Iterator<Item = ResourceName> {
    let names = USUALLY_COUNTED.into_iter();
    names.map(|(group, plural)| ResourceName::new(group, plural))
}

fn core(plural: &str) -> ResourceName {
    ResourceName::new("", plural)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::{cluster::rights::print::documents, operator::cli::rbac::survey::Found};

    const SHOP: &str = "namespaces: {include: [shop]}";
    const NOWHERE: [&str; 0] = [];

    /// The printed Roles.
    struct Roles(Vec<Value>);

    impl Roles {
        fn surveyed(set: &str, rules: &[&str], survey: &Survey) -> Self {
            let manifests = Manifests {
                shared: Vec::new(),
                sets: vec![serde_saphyr::from_str(&format!("{{{set}}}")).unwrap()],
                rules: rules
                    .iter()
                    .map(|rule| {
                        serde_saphyr::from_str(&format!("{{key: x.io/k, {rule}}}")).unwrap()
                    })
                    .collect(),
            };
            Self(documents(
                &grants(&manifests, survey, "home").unwrap().grants,
            ))
        }

        fn of(set: &str, rules: &[&str]) -> Self {
            Self::surveyed(set, rules, &Survey::default())
        }

        /// Each grant on a resource, as `PLACE VERBS [NAME]`. The cluster's place is `*`.
        fn on(&self, resource: &str) -> Vec<String> {
            let (plural, group) = resource.split_once('.').unwrap_or((resource, ""));
            let words = |list: &Value| -> Vec<String> {
                serde_json::from_value(list.clone()).unwrap_or_default()
            };
            let mut found = Vec::new();
            for role in &self.0 {
                let place = role["metadata"]["namespace"].as_str().unwrap_or("*");
                for rule in role["rules"].as_array().into_iter().flatten() {
                    if rule["apiGroups"][0] == group
                        && words(&rule["resources"]).contains(&plural.into())
                    {
                        let mut parts = vec![place.into(), words(&rule["verbs"]).join(",")];
                        parts.extend(words(&rule["resourceNames"]));
                        found.push(parts.join(" "));
                    }
                }
            }
            found
        }
    }

    fn names(name: &str) -> BTreeSet<ResourceName> {
        [name.parse().unwrap()].into()
    }

    fn found(name: &str) -> Found {
        [(name.parse().unwrap(), "found".into())].into()
    }

    #[test]
    fn the_operator_always_gets_its_own_resources() {
        let roles = Roles::of(SHOP, &[]);
        for plural in ["followsets", "quotarules"] {
            assert_eq!(
                roles.on(&format!("{plural}.watchkeeper.dev")),
                ["* get,list,watch"]
            );
            assert_eq!(
                roles.on(&format!("{plural}/status.watchkeeper.dev")),
                ["* patch"]
            );
        }
    }

    #[test]
    fn named_namespaces_take_only_roles() {
        let roles = Roles::of(
            "namespaces: {include: [a, b]}, resources: [{resource: svc}]",
            &[],
        );
        assert_eq!(
            roles.on("services"),
            ["a get,list,watch", "b get,list,watch"]
        );
        assert_eq!(roles.on("namespaces"), NOWHERE);
        assert_eq!(roles.on("pods"), NOWHERE);
    }

    #[test]
    fn a_glob_takes_a_cluster_role_with_the_list_of_namespaces() {
        let roles = Roles::of(
            "namespaces: {include: ['team-*']}, resources: [{resource: svc}]",
            &[],
        );
        assert_eq!(roles.on("services"), ["* get,list,watch"]);
        assert_eq!(roles.on("namespaces"), ["* get,list,watch"]);
    }

    #[test]
    fn a_cluster_scoped_builtin_takes_a_cluster_role() {
        let roles = Roles::of(&format!("{SHOP}, resources: [{{resource: pv}}]"), &[]);
        assert_eq!(roles.on("persistentvolumes"), ["* get,list,watch"]);
    }

    #[test]
    fn a_custom_resource_is_namespaced_unless_the_survey_says_otherwise() {
        let set = format!("{SHOP}, resources: [{{resource: nodes.x.io}}]");
        assert_eq!(
            Roles::of(&set, &[]).on("nodes.x.io"),
            ["shop get,list,watch"]
        );
        let survey = Survey {
            cluster_scoped: names("nodes.x.io"),
            ..Survey::default()
        };
        assert_eq!(
            Roles::surveyed(&set, &[], &survey).on("nodes.x.io"),
            ["* get,list,watch"]
        );
    }

    #[test]
    fn a_remote_set_takes_only_its_secret() {
        let roles = Roles::of(
            "cluster: {name: eu, kubeconfigSecretRef: {name: eu-key}}, owners: {}",
            &[],
        );
        assert_eq!(roles.on("secrets"), ["home get eu-key"]);
        assert_eq!(roles.on("pods"), NOWHERE);
    }

    #[test]
    fn owners_take_the_workloads_only_while_enabled() {
        let on = Roles::of(&format!("{SHOP}, owners: {{}}"), &[]);
        assert_eq!(on.on("replicasets.apps"), ["shop get,list,watch"]);
        let off = Roles::of(&format!("{SHOP}, owners: {{enabled: false}}"), &[]);
        assert_eq!(off.on("replicasets.apps"), NOWHERE);
    }

    #[test]
    fn owners_take_the_kinds_that_the_survey_found() {
        let survey = Survey {
            owner_kinds: found("rollouts.x.io"),
            ..Survey::default()
        };
        let roles = Roles::surveyed(&format!("{SHOP}, owners: {{}}"), &[], &survey);
        assert_eq!(roles.on("rollouts.x.io"), ["shop get,list,watch"]);
    }

    #[test]
    fn owners_take_nodes_only_beyond_named_namespaces() {
        assert_eq!(
            Roles::of("owners: {}", &[]).on("nodes"),
            ["* get,list,watch"]
        );
        assert_eq!(
            Roles::of(&format!("{SHOP}, owners: {{}}"), &[]).on("nodes"),
            NOWHERE
        );
    }

    #[test]
    fn what_a_tenant_can_add_to_a_sets_own_needs_is_announced() {
        for (set, owner_kind, counted, announced) in [
            (format!("{SHOP}, owners: {{}}"), "nodes", "pods", 1),
            (format!("{SHOP}, owners: {{}}"), "services", "pods", 1),
            (format!("{SHOP}, quota: {{}}"), "jobs", "nodes", 1),
            ("quota: {}".into(), "nodes", "services", 0),
        ] {
            let manifests = Manifests {
                sets: vec![serde_saphyr::from_str(&format!("{{{set}}}")).unwrap()],
                shared: Vec::new(),
                rules: Vec::new(),
            };
            let survey = Survey {
                owner_kinds: found(owner_kind),
                counted: Some(found(counted)),
                ..Survey::default()
            };
            let notices = grants(&manifests, &survey, "home").unwrap().notices;
            assert_eq!(notices.len(), announced, "{set}: {notices:?}");
        }
    }

    #[test]
    fn an_excluded_resource_is_granted_nowhere() {
        let roles = Roles::of("quota: {}, excludeResources: [jobs, deviceclasses]", &[]);
        assert_eq!(roles.on("jobs.batch"), NOWHERE);
        assert_eq!(roles.on("deviceclasses.resource.k8s.io"), NOWHERE);
    }

    #[test]
    fn report_mode_writes_nothing_but_events() {
        let roles = Roles::of(&format!("{SHOP}, quota: {{}}"), &[]);
        assert_eq!(roles.on("resourcequotas"), ["shop get,list,watch"]);
        assert_eq!(roles.on("events.events.k8s.io"), ["shop create,patch"]);
        assert_eq!(roles.on("resourcequotas/status"), NOWHERE);
    }

    #[test]
    fn replenish_mode_updates_the_status_of_quotas() {
        let roles = Roles::of(&format!("{SHOP}, quota: {{mode: Replenish}}"), &[]);
        assert_eq!(roles.on("resourcequotas/status"), ["shop update"]);
    }

    #[test]
    fn what_the_survey_found_counted_replaces_the_usual() {
        let set = format!("{SHOP}, quota: {{}}");
        assert_eq!(Roles::of(&set, &[]).on("services"), ["shop get,list,watch"]);
        let survey = Survey {
            counted: Some(found("configmaps")),
            ..Survey::default()
        };
        let roles = Roles::surveyed(&set, &[], &survey);
        assert_eq!(roles.on("configmaps"), ["shop get,list,watch"]);
        assert_eq!(roles.on("services"), NOWHERE);
    }

    #[test]
    fn a_rule_counts_only_where_quota_is_on() {
        let rule = ["resource: things.x.io"];
        let on = Roles::of(&format!("{SHOP}, quota: {{}}"), &rule);
        assert_eq!(on.on("things.x.io"), ["shop get,list,watch"]);
        assert_eq!(on.on("resourcequotas/status"), ["shop update"]);
        assert_eq!(Roles::of(SHOP, &rule).on("things.x.io"), NOWHERE);
    }

    #[test]
    fn only_an_enforced_rule_on_a_custom_resource_takes_its_definition() {
        let rules = [
            "resource: warned.x.io, enforcement: Warn",
            "resource: reported.x.io",
            "resource: pods, enforcement: Deny",
        ];
        let roles = Roles::of(&format!("{SHOP}, quota: {{}}"), &rules);
        assert_eq!(
            roles.on("customresourcedefinitions.apiextensions.k8s.io"),
            ["* get warned.x.io"]
        );
    }
}
