//! Decides which watches serve the subscribers of a store.
//!
//! Two views of `shop` and `web` get a watch each, so Roles are enough. A third view of everything
//! brings the wide watch, which replaces the two once the server has accepted it.

use std::collections::{BTreeMap, BTreeSet};

use super::{Coverage, Detail};

/// The key of the cluster-wide watch, among keys that are otherwise namespaces.
pub(crate) const WIDE: &str = "";

/// Past this many namespaces one cluster-wide watch is tried instead. It is given up at half as
/// many, so that a count near the limit does not relist back and forth.
const MAX_NAMESPACE_WATCHES: usize = 32;

/// What the server has said to the cluster-wide watch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum WideAccess {
    #[default]
    Untried,
    Allowed,
    Forbidden,
}

/// What one subscriber needs.
#[derive(Clone, Copy)]
pub(crate) struct Need<'a> {
    pub coverage: &'a Coverage,
    pub detail: Detail,
}

pub(crate) struct Situation<'a> {
    pub needs: Vec<Need<'a>>,
    /// The keys of the watches that run now.
    pub running: BTreeSet<&'a str>,
    pub wide_access: WideAccess,
    pub is_secrets: bool,
}

impl Situation<'_> {
    /// The watches to run. Each namespace is served by its own if there is one, else by the wide one.
    pub fn plan(&self) -> BTreeMap<String, Detail> {
        let mut watches = self.namespace_watches();
        let Some(wide) = self.wide_watch() else {
            return watches;
        };
        watches
            .retain(|name, detail| !wide.includes(*detail) || !self.may_leave_to_wide_watch(name));
        // A namespace's own watch also serves those who follow it as part of everything.
        for (name, detail) in &mut watches {
            for need in self
                .needs
                .iter()
                .filter(|need| need.coverage.contains(name))
            {
                *detail = detail.union(need.detail);
            }
        }
        watches.insert(WIDE.into(), wide);
        watches
    }

    fn namespace_watches(&self) -> BTreeMap<String, Detail> {
        let mut watches = BTreeMap::<String, Detail>::new();
        for need in &self.needs {
            for name in need.coverage.names() {
                let detail = watches.entry(name.clone()).or_default();
                *detail = detail.union(need.detail);
            }
        }
        watches
    }

    /// The detail of the wide watch, if there is to be one.
    fn wide_watch(&self) -> Option<Detail> {
        let takes_wide_watch =
            |need: &&Need<'_>| need.coverage.is_open() || self.is_crowded(need.detail);
        self.needs
            .iter()
            .filter(takes_wide_watch)
            .map(|need| need.detail)
            .reduce(Detail::union)
    }

    /// Whether so many namespaces are needed in this detail that one wide watch should serve them.
    fn is_crowded(&self, detail: Detail) -> bool {
        // Secrets are widened only as metadata, and never for namespaces that were named.
        if self.wide_access == WideAccess::Forbidden || (self.is_secrets && detail.body) {
            return false;
        }
        let mut namespaces = BTreeSet::new();
        for need in self
            .needs
            .iter()
            .filter(|need| need.detail.includes(detail))
        {
            namespaces.extend(&need.coverage.matched);
            if !self.is_secrets {
                namespaces.extend(&need.coverage.named);
            }
        }
        let limit = if self.running.contains(WIDE) {
            MAX_NAMESPACE_WATCHES / 2
        } else {
            MAX_NAMESPACE_WATCHES
        };
        namespaces.len() > limit
    }

    fn may_leave_to_wide_watch(&self, namespace: &str) -> bool {
        match self.wide_access {
            WideAccess::Allowed => true,
            // A working watch is given up only for one that the server has accepted.
            WideAccess::Untried => !self.running.contains(namespace),
            WideAccess::Forbidden => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{WideAccess::*, *};

    const METADATA: Detail = Detail {
        body: false,
        managed_fields: false,
    };
    const FULL: Detail = Detail {
        body: true,
        managed_fields: false,
    };
    const MANAGED: Detail = Detail {
        body: false,
        managed_fields: true,
    };

    fn names(count: usize) -> BTreeSet<String> {
        (0..count).map(|number| format!("n{number}")).collect()
    }

    fn named(count: usize) -> Coverage {
        Coverage {
            named: names(count),
            ..Coverage::default()
        }
    }

    fn matched(count: usize) -> Coverage {
        Coverage {
            matched: names(count),
            ..Coverage::default()
        }
    }

    fn situation<'a>(
        needs: &'a [(Coverage, Detail)],
        running: &[&'a str],
        wide_access: WideAccess,
    ) -> Situation<'a> {
        Situation {
            needs: needs
                .iter()
                .map(|(coverage, detail)| Need {
                    coverage,
                    detail: *detail,
                })
                .collect(),
            running: running.iter().copied().collect(),
            wide_access,
            is_secrets: false,
        }
    }

    fn plan(
        needs: &[(Coverage, Detail)],
        running: &[&str],
        wide_access: WideAccess,
    ) -> Vec<(String, Detail)> {
        situation(needs, running, wide_access)
            .plan()
            .into_iter()
            .collect()
    }

    fn plan_for_secrets(needs: &[(Coverage, Detail)]) -> Vec<(String, Detail)> {
        Situation {
            is_secrets: true,
            ..situation(needs, &[], Untried)
        }
        .plan()
        .into_iter()
        .collect()
    }

    #[test]
    fn more_than_32_namespaces_share_a_watch() {
        assert_eq!(plan(&[(named(32), FULL)], &[], Untried).len(), 32);
        assert_eq!(
            plan(&[(named(33), FULL)], &[], Untried),
            [(WIDE.into(), FULL)]
        );
    }

    #[test]
    fn the_wide_watch_is_given_up_only_at_16_namespaces() {
        assert_eq!(
            plan(&[(named(17), FULL)], &[WIDE], Allowed),
            [(WIDE.into(), FULL)]
        );
        assert_eq!(plan(&[(named(16), FULL)], &[WIDE], Allowed).len(), 16);
    }

    #[test]
    fn many_namespaces_get_a_watch_each_when_the_wide_one_is_forbidden() {
        assert_eq!(plan(&[(named(1000), FULL)], &[WIDE], Forbidden).len(), 1000);
    }

    #[test]
    fn a_named_namespace_is_served_beside_a_wide_watch_that_is_forbidden() {
        let needs = [(Coverage::all(), FULL), (named(1), METADATA)];
        assert_eq!(
            plan(&needs, &[WIDE], Forbidden),
            [(WIDE.into(), FULL), ("n0".into(), FULL)]
        );
    }

    #[test]
    fn secrets_are_widened_only_as_metadata_of_matched_namespaces() {
        assert_eq!(plan_for_secrets(&[(named(100), METADATA)]).len(), 100);
        assert_eq!(plan_for_secrets(&[(matched(100), FULL)]).len(), 100);
        assert_eq!(
            plan_for_secrets(&[(matched(100), METADATA)]),
            [(WIDE.into(), METADATA)]
        );
    }

    #[test]
    fn whole_objects_are_fetched_only_where_they_are_wanted() {
        for everywhere in [Coverage::all(), named(100)] {
            let planned = plan(&[(everywhere, METADATA), (named(1), FULL)], &[], Allowed);
            assert_eq!(planned, [(WIDE.into(), METADATA), ("n0".into(), FULL)]);
        }
    }

    #[test]
    fn a_namespace_watch_fetches_nothing_for_the_subscribers_of_other_namespaces() {
        let shop = Coverage {
            named: ["shop".into()].into(),
            ..Coverage::default()
        };
        let needs = [
            (Coverage::all(), METADATA),
            (named(1), MANAGED),
            (shop, FULL),
        ];
        assert_eq!(
            plan(&needs, &[], Allowed),
            [
                (WIDE.into(), METADATA),
                ("n0".into(), MANAGED),
                ("shop".into(), FULL)
            ]
        );
    }

    #[test]
    fn one_watch_fetches_all_that_its_subscribers_need() {
        let both = Detail {
            body: true,
            managed_fields: true,
        };
        assert_eq!(
            plan(&[(named(1), FULL), (named(1), MANAGED)], &[], Untried),
            [("n0".into(), both)]
        );
        assert_eq!(
            plan(
                &[(Coverage::all(), FULL), (Coverage::all(), MANAGED)],
                &[],
                Untried
            ),
            [(WIDE.into(), both)]
        );
    }

    #[test]
    fn a_namespace_keeps_its_watch_until_the_wide_one_is_allowed() {
        let needs = [(Coverage::all(), FULL), (named(1), FULL)];
        assert_eq!(plan(&needs, &["n0"], Untried).len(), 2);
        assert_eq!(plan(&needs, &["n0", WIDE], Allowed).len(), 1);
    }
}
