//! All rules at one moment, and which spec of each is in force.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::authentication::v1::UserInfo;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::{error::CompileError, rule::Rule};
use crate::{
    cache::Entry,
    connection::ResourceName,
    crds::{Enforcement, QuotaRule, QuotaRuleSpec, QuotaRuleStatus},
};

/// Every QuotaRule by name. A clone is cheap, and never changes.
///
/// A spec is compiled once for each edit, so the `Arc` of a rule identifies that version.
#[derive(Clone, Default)]
pub(in crate::operator) struct Compiled(Arc<Contents>);

#[derive(Default)]
struct Contents {
    outcomes: BTreeMap<String, Outcome>,
    /// It follows from `outcomes`, and has each resource that a rule is enforced on.
    revisions: BTreeMap<ResourceName, String>,
}

/// What one generation of a QuotaRule comes to.
#[derive(Clone)]
pub(in crate::operator) struct Outcome {
    uid: String,
    generation: i64,
    /// Why its spec does not compile.
    pub error: Option<CompileError>,
    /// Its spec, or with an `error` the last one that compiled.
    pub active: Option<Arc<Active>>,
    /// The last generation that this replica has seen compile, or 0.
    last_good_generation: i64,
    /// Whether `active` is in neither the spec nor the status, so that a new replica lacks it.
    pub is_only_in_memory: bool,
    /// Whether a leader of the first release was seen to enforce this very generation.
    is_inherited: bool,
    /// Its resource, while such a leader calls it enforced and it does not compile here.
    unmatched: Option<ResourceName>,
}

/// A spec that is in force.
pub(in crate::operator) struct Active {
    pub spec: QuotaRuleSpec,
    pub rule: Arc<Rule>,
    /// The rule as exempt writers meet it: they are measured and reserved alike, and only warned.
    lenient: Arc<Rule>,
}

impl Compiled {
    /// Makes it hold exactly these rules. Returns whether anything changed.
    pub fn update(&mut self, entries: &[Entry<QuotaRule>]) -> bool {
        let mut has_changed = entries.len() != self.0.outcomes.len();
        let mut outcomes = BTreeMap::new();
        for entry in entries {
            let known = self.0.outcomes.get(entry.name());
            let known = known.filter(|known| known.uid == entry.uid());
            let outcome = Outcome::of(entry, known);
            has_changed |= !known.is_some_and(|known| known.is_same_as(&outcome));
            outcomes.insert(entry.name().into(), outcome);
        }
        if has_changed {
            self.0 = Arc::new(Contents {
                revisions: revisions(&outcomes),
                outcomes,
            });
        }
        has_changed
    }

    /// What this very generation of a rule comes to.
    pub fn of(&self, entry: &Entry<QuotaRule>) -> Option<&Outcome> {
        let outcome = self.0.outcomes.get(entry.name())?;
        if outcome.uid != entry.uid() || outcome.generation != entry.generation() {
            return None;
        }
        Some(outcome)
    }

    /// Whether it has this generation of a rule, or a later one.
    pub fn has_reached(&self, entry: &Entry<QuotaRule>) -> bool {
        let outcome = self.0.outcomes.get(entry.name());
        outcome
            .is_some_and(|known| known.uid == entry.uid() && known.generation >= entry.generation())
    }

    /// Every QuotaRule, with its name.
    pub fn outcomes(&self) -> impl Iterator<Item = (&str, &Outcome)> {
        let outcomes = self.0.outcomes.iter();
        outcomes.map(|(name, outcome)| (name.as_str(), outcome))
    }

    /// The UID and the generation of every QuotaRule.
    pub fn generations(&self) -> impl Iterator<Item = (&str, i64)> {
        let outcomes = self.0.outcomes.values();
        outcomes.map(|outcome| (outcome.uid.as_str(), outcome.generation))
    }

    /// The rules in force, with their names.
    pub fn by_name(&self) -> impl Iterator<Item = (&str, &Arc<Rule>)> {
        self.outcomes()
            .filter_map(|(name, outcome)| Some((name, &outcome.active.as_ref()?.rule)))
    }

    /// The rules in force.
    pub fn working(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.by_name().map(|(_, rule)| rule)
    }

    /// The specs that the webhook acts on.
    pub fn enforced(&self) -> impl Iterator<Item = &Active> {
        self.0.outcomes.values().filter_map(Outcome::enforced)
    }

    /// The rules that the webhook acts on.
    pub fn enforcing(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.enforced().map(|active| &active.rule)
    }

    /// The same as they apply to one writer, with their names.
    pub fn enforcing_for<'a>(
        &'a self,
        writer: &UserInfo,
    ) -> impl Iterator<Item = (&'a str, &'a Arc<Rule>)> {
        self.outcomes()
            .filter_map(|(name, outcome)| Some((name, outcome.enforced()?.rule_for(writer))))
    }

    /// For each enforced resource, a digest that is the same on all replicas that have the same
    /// generations of its rules.
    pub fn revisions(&self) -> &BTreeMap<ResourceName, String> {
        &self.0.revisions
    }

    /// Whether a leader of the first release enforces a rule on a resource that does not compile here.
    pub fn lacks_one_of(&self, resource: &ResourceName) -> bool {
        let mut outcomes = self.0.outcomes.values();
        outcomes.any(|outcome| outcome.unmatched.as_ref() == Some(resource))
    }

    /// Whether replicas of the first release are known to enforce every rule on a resource.
    pub fn are_inherited(&self, resource: &ResourceName) -> bool {
        self.0
            .outcomes
            .values()
            .all(|outcome| match outcome.enforced() {
                Some(active) if active.rule.resource == *resource => {
                    // They admit an object for which `where` cannot be decided yet.
                    outcome.is_inherited && !active.rule.filter_reads_status()
                }
                _ => true,
            })
    }
}

fn revisions(outcomes: &BTreeMap<String, Outcome>) -> BTreeMap<ResourceName, String> {
    let mut digests = BTreeMap::<&ResourceName, Sha256>::new();
    for outcome in outcomes.values() {
        if let Some(active) = outcome.enforced() {
            let digest = digests.entry(&active.rule.resource).or_default();
            digest.update(format!("{} {}\n", outcome.uid, outcome.generation));
        }
    }
    digests
        .into_iter()
        .map(|(resource, digest)| (resource.clone(), format!("{:.16x}", digest.finalize())))
        .collect()
}

impl Outcome {
    /// `known` is what the same object came to before.
    fn of(entry: &Entry<QuotaRule>, known: Option<&Self>) -> Self {
        let mut outcome = match known {
            Some(same) if same.generation == entry.generation() => same.clone(),
            _ => Self::of_edit(entry, known),
        };
        let status = read_status(entry);
        let is_claimed = is_enforced_by_first_release(&status, entry.generation());
        if outcome.error.is_some() {
            outcome.unmatched = if is_claimed { resource_of(entry) } else { None };
            outcome.fall_back(status);
        } else {
            outcome.is_inherited |= is_claimed;
        }
        outcome
    }

    fn of_edit(entry: &Entry<QuotaRule>, before: Option<&Self>) -> Self {
        let mut outcome = Self {
            uid: entry.uid().into(),
            generation: entry.generation(),
            error: None,
            active: before.and_then(|before| before.active.clone()),
            last_good_generation: before.map_or(0, |before| before.last_good_generation),
            is_only_in_memory: false,
            is_inherited: false,
            unmatched: None,
        };
        match compile_spec(entry) {
            Ok(active) => {
                outcome.active = Some(active);
                outcome.last_good_generation = entry.generation();
            }
            Err(error) => outcome.error = Some(error),
        }
        outcome
    }

    /// Chooses between the spec in memory and `status.active`. The status is the same for every
    /// replica, so it wins unless it was written before that spec was.
    fn fall_back(&mut self, status: QuotaRuleStatus) {
        let is_recorded = |active: &Arc<Active>| Some(&active.spec) == status.active.as_ref();
        let is_status_behind = status.observed_generation < self.last_good_generation;
        if !is_status_behind
            && !self.active.as_ref().is_some_and(is_recorded)
            && let Some(recorded) = &status.active
            && let Ok(recorded) = Active::compile(recorded.clone())
        {
            self.active = Some(recorded);
        }
        self.is_only_in_memory = !self.active.as_ref().is_none_or(is_recorded);
    }

    fn is_same_as(&self, other: &Self) -> bool {
        self.generation == other.generation
            && self.is_only_in_memory == other.is_only_in_memory
            && self.is_inherited == other.is_inherited
            && self.unmatched == other.unmatched
            && self.active.as_ref().map(Arc::as_ptr) == other.active.as_ref().map(Arc::as_ptr)
    }

    fn enforced(&self) -> Option<&Active> {
        let active = self.active.as_deref();
        active.filter(|active| active.rule.enforcement != Enforcement::Report)
    }
}

/// It reads the spec alone, so that nothing in the status can spoil that.
fn compile_spec(entry: &Entry<QuotaRule>) -> Result<Arc<Active>, CompileError> {
    #[derive(Deserialize)]
    struct Object {
        spec: QuotaRuleSpec,
    }
    Active::compile(entry.decode::<Object>()?.spec)
}

fn resource_of(entry: &Entry<QuotaRule>) -> Option<ResourceName> {
    entry.object().ok()?.spec.resource.parse().ok()
}

/// A status that is missing or does not fit counts as an empty one.
fn read_status(entry: &Entry<QuotaRule>) -> QuotaRuleStatus {
    #[derive(Deserialize, Default)]
    struct Object {
        status: QuotaRuleStatus,
    }
    entry.decode::<Object>().unwrap_or_default().status
}

/// Only the first release calls a rule enforced without writing `status.active`.
fn is_enforced_by_first_release(status: &QuotaRuleStatus, generation: i64) -> bool {
    let mut conditions = status.conditions.iter();
    status.active.is_none()
        && status.observed_generation == generation
        && conditions.any(|found| found.type_ == "Enforced" && found.status == "True")
}

impl Active {
    fn compile(spec: QuotaRuleSpec) -> Result<Arc<Self>, CompileError> {
        let rule = Arc::new(Rule::compile(&spec)?);
        let mut lenient = rule.clone();
        if spec.exempt.is_some() && spec.enforcement == Enforcement::Deny {
            lenient = Arc::new(Rule::compile(&QuotaRuleSpec {
                enforcement: Enforcement::Warn,
                ..spec.clone()
            })?);
        }
        Ok(Arc::new(Self {
            spec,
            rule,
            lenient,
        }))
    }

    fn rule_for(&self, writer: &UserInfo) -> &Arc<Rule> {
        match &self.spec.exempt {
            Some(exempt) if exempt.includes(writer) => &self.lenient,
            _ => &self.rule,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{cache::Query, testing::Memory};

    fn spec(key: &str) -> Value {
        json!({"key": key, "resource": "pods", "enforcement": "Deny"})
    }

    fn broken() -> Value {
        json!({"key": "x.io/broken", "resource": "pods", "sum": "object."})
    }

    fn stored_as(uid: &str, generation: i64, spec: Value, active: Value) -> Vec<Entry<QuotaRule>> {
        let status = json!({"observedGeneration": generation, "active": active});
        with_status(uid, generation, spec, status)
    }

    fn with_status(
        uid: &str,
        generation: i64,
        spec: Value,
        status: Value,
    ) -> Vec<Entry<QuotaRule>> {
        let rule = json!({
            "metadata": {"name": "r", "uid": uid, "generation": generation},
            "spec": spec,
            "status": status,
        });
        let rule: QuotaRule = serde_json::from_value(rule).unwrap();
        Memory::new().view(&[rule]).entries(&Query::all()).unwrap()
    }

    fn stored(uid: &str, generation: i64) -> Vec<Entry<QuotaRule>> {
        stored_as(uid, generation, spec("x.io/k"), Value::Null)
    }

    fn compiled(entries: &[Entry<QuotaRule>]) -> Compiled {
        let mut compiled = Compiled::default();
        assert!(compiled.update(entries));
        compiled
    }

    fn keys(rules: &Compiled) -> Vec<&str> {
        rules.enforcing().map(|rule| rule.key.as_str()).collect()
    }

    #[tokio::test]
    async fn a_version_is_compiled_once() {
        assert!(!compiled(&stored("a", 1)).update(&stored("a", 1)));
        let edited = stored_as("a", 2, broken(), spec("x.io/k"));
        assert!(!compiled(&edited).update(&edited));
    }

    #[tokio::test]
    async fn another_version_is_not_taken_for_the_compiled_one() {
        let rules = compiled(&stored("a", 1));
        assert!(rules.of(&stored("a", 2)[0]).is_none());
        assert!(rules.of(&stored("b", 1)[0]).is_none());
    }

    #[tokio::test]
    async fn a_deleted_rule_goes() {
        let mut rules = compiled(&stored("a", 1));
        assert!(rules.update(&[]));
        assert_eq!(rules.working().count(), 0);
    }

    #[tokio::test]
    async fn a_broken_edit_leaves_the_spec_before_it_even_if_that_was_not_recorded() {
        let mut rules = compiled(&stored("a", 1));
        let edited = stored_as("a", 2, broken(), Value::Null);
        rules.update(&edited);
        assert_eq!(keys(&rules), ["x.io/k"]);
        assert!(rules.of(&edited[0]).unwrap().is_only_in_memory);
    }

    #[tokio::test]
    async fn replicas_that_saw_different_edits_agree_on_the_recorded_one() {
        let mut rules = compiled(&stored("a", 2));
        let edited = stored_as("a", 3, broken(), spec("x.io/recorded"));
        rules.update(&edited);
        assert_eq!(keys(&rules), ["x.io/recorded"]);
        assert_eq!(keys(&compiled(&edited)), ["x.io/recorded"]);
    }

    #[tokio::test]
    async fn a_good_edit_counts_although_a_broken_one_came_before_it_was_recorded() {
        let mut rules = compiled(&stored("a", 2));
        let status = json!({"observedGeneration": 1, "active": spec("x.io/first")});
        rules.update(&with_status("a", 3, broken(), status));
        assert_eq!(keys(&rules), ["x.io/k"]);
    }

    fn by_first_release() -> Value {
        let enforced = json!({
            "type": "Enforced", "status": "True", "reason": "Enforced", "message": "",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        });
        json!({"observedGeneration": 1, "conditions": [enforced]})
    }

    #[tokio::test]
    async fn only_the_generation_that_the_first_release_enforced_is_inherited() {
        let by_release = by_first_release();
        let mut by_us = by_release.clone();
        by_us["active"] = spec("x.io/k");
        let at = |generation, status: &Value| {
            with_status("a", generation, spec("x.io/k"), status.clone())
        };
        let pods = ResourceName::new("", "pods");
        assert!(!compiled(&at(1, &by_us)).are_inherited(&pods));

        let mut rules = compiled(&at(1, &by_release));
        rules.update(&at(1, &by_us));
        assert!(rules.are_inherited(&pods));
        rules.update(&at(2, &by_release));
        assert!(!rules.are_inherited(&pods));
    }

    #[tokio::test]
    async fn a_rule_whose_filter_reads_the_status_is_never_inherited() {
        let mut spec = spec("x.io/k");
        spec["where"] = "object.status.phase != 'Failed'".into();
        let rules = compiled(&with_status("a", 1, spec, by_first_release()));
        assert!(!rules.are_inherited(&ResourceName::new("", "pods")));
    }

    #[tokio::test]
    async fn a_new_rule_inherits_nothing_from_a_deleted_one_of_its_name() {
        let mut rules = compiled(&stored("a", 1));
        rules.update(&stored_as("b", 1, broken(), Value::Null));
        assert_eq!(rules.working().count(), 0);
    }

    #[tokio::test]
    async fn the_status_counts_for_nothing_while_the_spec_compiles() {
        let rules = compiled(&stored_as("a", 1, spec("x.io/k"), spec("x.io/other")));
        assert_eq!(keys(&rules), ["x.io/k"]);
    }

    #[tokio::test]
    async fn a_recorded_spec_is_checked_like_any_other() {
        for active in [
            json!({"key": "x.io/k", "resource": "secrets"}),
            json!({"key": "count/pods", "resource": "pods"}),
            broken(),
        ] {
            let rules = compiled(&stored_as("a", 2, broken(), active));
            assert_eq!(rules.working().count(), 0);
        }
    }

    #[tokio::test]
    async fn a_revision_names_the_generations_of_the_rules() {
        let revisions = |uid, generation| compiled(&stored(uid, generation)).revisions().clone();
        assert_eq!(revisions("a", 1), revisions("a", 1));
        assert_ne!(revisions("a", 1), revisions("a", 2));
        assert_ne!(revisions("a", 1), revisions("b", 1));
    }

    #[tokio::test]
    async fn only_the_named_users_and_groups_are_exempt() {
        let mut spec = spec("x.io/k");
        spec["exempt"] = json!({"users": ["ann"], "groups": ["ops"]});
        let rules = compiled(&stored_as("a", 1, spec, Value::Null));
        for (writer, expected) in [
            (json!({"username": "ann"}), Enforcement::Warn),
            (json!({"groups": ["dev", "ops"]}), Enforcement::Warn),
            (
                json!({"username": "ops", "groups": ["ann"]}),
                Enforcement::Deny,
            ),
            (json!({"username": "anna"}), Enforcement::Deny),
            (json!({}), Enforcement::Deny),
        ] {
            let writer = serde_json::from_value(writer).unwrap();
            let (_, rule) = rules.enforcing_for(&writer).next().unwrap();
            assert_eq!(rule.enforcement, expected, "{writer:?}");
        }
    }
}
