//! Decides which watches serve the readers of a resource.

use std::collections::{BTreeMap, BTreeSet};

use super::{namespaces::Coverage, record::Detail};

/// The key of the cluster-wide watch, among keys that are otherwise namespaces.
pub(super) const WIDE: &str = "";

/// Past this many namespaces one cluster-wide watch is tried instead. It is given up at half as
/// many, so that a count near the limit does not relist back and forth.
const MAX_NAMESPACE_WATCHES: usize = 32;

/// What the server has said to the cluster-wide watch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Verdict {
    #[default]
    Untried,
    Allowed,
    Forbidden,
}

pub(super) struct Situation<'a> {
    pub demands: Vec<(&'a Coverage, Detail)>,
    pub running: BTreeMap<&'a str, Detail>,
    pub verdict: Verdict,
    pub secrets: bool,
}

/// The watches to run. Each namespace is served by its own if there is one, else by the wide one.
pub(super) fn plan(situation: &Situation<'_>) -> BTreeMap<String, Detail> {
    let Situation {
        demands,
        running,
        verdict,
        secrets,
    } = situation;
    let mut wide = demands
        .iter()
        .filter(|(coverage, _)| coverage.is_open())
        .map(|demand| demand.1)
        .reduce(Detail::union);

    let limit = if running.contains_key(WIDE) {
        MAX_NAMESPACE_WATCHES / 2
    } else {
        MAX_NAMESPACE_WATCHES
    };
    for &(_, detail) in demands.iter().filter(|_| *verdict != Verdict::Forbidden) {
        let mut crowd = BTreeSet::new();
        for (coverage, _) in demands.iter().filter(|(_, other)| other.includes(detail)) {
            // Secrets are widened only as metadata, and never for namespaces that were named.
            crowd.extend(coverage.matched.iter().filter(|_| !secrets || !detail.body));
            crowd.extend(coverage.named.iter().filter(|_| !secrets));
        }
        if crowd.len() > limit {
            wide = Some(wide.map_or(detail, |wide| wide.union(detail)));
        }
    }

    let mut watches = BTreeMap::<String, Detail>::new();
    for (coverage, detail) in demands {
        for name in coverage.names() {
            watches
                .entry(name.clone())
                .and_modify(|have| *have = have.union(*detail))
                .or_insert(*detail);
        }
    }
    let Some(wide) = wide else { return watches };
    watches.retain(|name, detail| match verdict {
        _ if !wide.includes(*detail) => true,
        Verdict::Allowed => false,
        // A working watch is given up only for one that the server has accepted.
        Verdict::Untried => running.contains_key(&**name),
        Verdict::Forbidden => true,
    });
    // A namespace's own watch also serves those who follow it as part of everything.
    for (name, detail) in &mut watches {
        let readers = demands
            .iter()
            .filter(|(coverage, _)| coverage.contains(name));
        *detail = readers.fold(*detail, |detail, demand| detail.union(demand.1));
    }
    watches.insert(WIDE.into(), wide);
    watches
}

#[cfg(test)]
mod tests {
    use super::*;

    const METADATA: Detail = Detail {
        body: false,
        managed_fields: false,
    };
    const FULL: Detail = Detail {
        body: true,
        managed_fields: false,
    };

    fn names(count: usize) -> BTreeSet<String> {
        (0..count).map(|i| format!("n{i}")).collect()
    }

    fn named(count: usize) -> Coverage {
        Coverage {
            named: names(count),
            ..Coverage::default()
        }
    }

    fn watches(
        demands: &[(&Coverage, Detail)],
        running: &[&str],
        verdict: Verdict,
        secrets: bool,
    ) -> Vec<(String, Detail)> {
        let running = running.iter().map(|name| (*name, FULL)).collect();
        plan(&Situation {
            demands: demands.to_vec(),
            running,
            verdict,
            secrets,
        })
        .into_iter()
        .collect()
    }

    #[test]
    fn many_namespaces_share_a_watch_unless_that_is_forbidden() {
        assert_eq!(
            watches(&[(&named(2), FULL)], &[], Verdict::Untried, false).len(),
            2
        );
        assert_eq!(
            watches(&[(&named(1000), FULL)], &[], Verdict::Untried, false),
            [(WIDE.into(), FULL)]
        );
        assert_eq!(
            watches(&[(&named(1000), FULL)], &[WIDE], Verdict::Forbidden, false).len(),
            1000
        );
    }

    #[test]
    fn secrets_are_widened_only_as_metadata_of_matched_namespaces() {
        let matched = Coverage {
            matched: names(100),
            ..Coverage::default()
        };
        assert_eq!(
            watches(&[(&named(100), METADATA)], &[], Verdict::Untried, true).len(),
            100
        );
        assert_eq!(
            watches(&[(&matched, FULL)], &[], Verdict::Untried, true).len(),
            100
        );
        assert_eq!(
            watches(&[(&matched, METADATA)], &[], Verdict::Untried, true),
            [(WIDE.into(), METADATA)]
        );
    }

    #[test]
    fn whole_objects_are_fetched_only_where_they_are_wanted() {
        let planned = watches(
            &[(&Coverage::all(), METADATA), (&named(1), FULL)],
            &[],
            Verdict::Allowed,
            true,
        );
        assert_eq!(planned, [(WIDE.into(), METADATA), ("n0".into(), FULL)]);
    }

    #[test]
    fn a_namespace_keeps_its_watch_until_the_wide_one_is_allowed() {
        let demands = [(&Coverage::all(), FULL), (&named(1), FULL)];
        assert_eq!(watches(&demands, &["n0"], Verdict::Untried, false).len(), 2);
        assert_eq!(
            watches(&demands, &["n0", WIDE], Verdict::Allowed, false).len(),
            1
        );
    }
}
