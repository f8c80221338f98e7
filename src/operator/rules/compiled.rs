//! All rules at one moment.

use std::{collections::BTreeMap, sync::Arc};

use super::{error::CompileError, rule::Rule};
use crate::{
    cache::Entry,
    crds::{Enforcement, QuotaRule},
};

/// What one version of a QuotaRule compiled to.
pub(in crate::operator) type Outcome = Result<Arc<Rule>, CompileError>;

/// Every QuotaRule by name. A clone is cheap, and never changes.
///
/// A rule is compiled once for each UID and generation, so its `Arc` identifies that version.
#[derive(Clone, Default)]
pub(in crate::operator) struct Compiled(Arc<BTreeMap<String, Version>>);

struct Version {
    uid: String,
    generation: i64,
    outcome: Outcome,
}

impl Compiled {
    /// Makes it hold exactly these rules. Returns whether anything changed.
    pub fn update(&mut self, entries: &[Entry<QuotaRule>]) -> bool {
        if entries.len() == self.0.len() && entries.iter().all(|entry| self.of(entry).is_some()) {
            return false;
        }
        let mut versions = BTreeMap::new();
        for entry in entries {
            let version = Version {
                uid: entry.uid().into(),
                generation: entry.generation(),
                outcome: self.of(entry).cloned().unwrap_or_else(|| compile(entry)),
            };
            versions.insert(entry.name().into(), version);
        }
        self.0 = Arc::new(versions);
        true
    }

    /// What this very version of a rule compiled to.
    pub fn of(&self, entry: &Entry<QuotaRule>) -> Option<&Outcome> {
        let version = self.0.get(entry.name())?;
        if version.uid != entry.uid() || version.generation != entry.generation() {
            return None;
        }
        Some(&version.outcome)
    }

    /// The rules that compile, with their names.
    pub fn by_name(&self) -> impl Iterator<Item = (&str, &Arc<Rule>)> {
        self.0
            .iter()
            .filter_map(|(name, version)| Some((name.as_str(), version.outcome.as_ref().ok()?)))
    }

    /// The rules that compile.
    pub fn working(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.by_name().map(|(_, rule)| rule)
    }

    /// The rules that the webhook acts on.
    pub fn enforcing(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.working()
            .filter(|rule| rule.enforcement != Enforcement::Report)
    }
}

fn compile(entry: &Entry<QuotaRule>) -> Outcome {
    let rule = Rule::compile(&entry.object()?.spec)?;
    Ok(Arc::new(rule))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{cache::Query, testing::Memory};

    fn stored(uid: &str, generation: i64) -> Vec<Entry<QuotaRule>> {
        let rule = json!({
            "metadata": {"name": "r", "uid": uid, "generation": generation},
            "spec": {"key": "x.io/k", "resource": "pods"},
        });
        let rule: QuotaRule = serde_json::from_value(rule).unwrap();
        Memory::new().view(&[rule]).entries(&Query::all()).unwrap()
    }

    fn compiled(entries: &[Entry<QuotaRule>]) -> Compiled {
        let mut compiled = Compiled::default();
        assert!(compiled.update(entries));
        compiled
    }

    #[tokio::test]
    async fn a_version_is_compiled_once() {
        assert!(!compiled(&stored("a", 1)).update(&stored("a", 1)));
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
}
