//! From what is needed and what runs, to the watches that should run.

use std::collections::BTreeMap;

use super::needs::Needs;
use crate::cache::scope::{Coverage, Detail};

/// The key of the cluster-wide watch, among keys that are otherwise namespaces.
pub(crate) const WIDE: &str = "";

/// Past this many namespaces one cluster-wide watch is tried instead. It is given up at half as
/// many, so that a count near the limit does not relist back and forth.
const MAX_NAMESPACE_WATCHES: i32 = 32;

/// What the server has said to the cluster-wide watch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum WideAccess {
    #[default]
    Untried,
    Allowed,
    Forbidden,
}

/// `W` is whatever stands for a running watch.
pub(crate) struct Situation<'a, W> {
    pub needs: &'a Needs,
    /// The watches that run now, by their keys.
    pub running: &'a BTreeMap<String, W>,
    /// The detail of the wide one among them.
    pub running_wide: Option<Detail>,
    pub wide_access: WideAccess,
    pub is_secrets: bool,
    /// What a sharded store would cover with every shard. It counts for crowding, so that a shard
    /// which comes or goes does not replace the watches of the others.
    pub unsharded: Option<&'a Coverage>,
}

impl<W> Situation<'_, W> {
    /// The watches to run. Each namespace is served by its own if there is one, else by the wide one.
    pub fn plan(&self) -> BTreeMap<String, Detail> {
        let wide = self.wide_watch();
        let mut watches = BTreeMap::from_iter(wide.map(|detail| (WIDE.into(), detail)));
        for namespace in self.needs.names() {
            if let Some(detail) = self.own_watch(namespace, wide) {
                watches.insert(namespace.into(), detail);
            }
        }
        watches
    }

    /// The detail of the wide watch, if there is to be one.
    pub fn wide_watch(&self) -> Option<Detail> {
        let crowded = self
            .needs
            .details()
            .filter(|detail| self.is_crowded(*detail));
        self.needs.open().chain(crowded).reduce(Detail::union)
    }

    /// The detail of a namespace's own watch, if there is to be one beside this wide watch.
    pub fn own_watch(&self, namespace: &str, wide: Option<Detail>) -> Option<Detail> {
        let detail = self.needs.by_name(namespace)?;
        if wide.is_some_and(|wide| wide.includes(detail)) && self.may_leave_to_wide_watch(namespace)
        {
            return None;
        }
        // It also serves those who follow the namespace as part of everything.
        Some(self.needs.open_in(namespace).fold(detail, Detail::union))
    }

    /// Whether so many namespaces are needed in this detail that one wide watch should serve them.
    fn is_crowded(&self, detail: Detail) -> bool {
        // Secrets are widened only as metadata, and never for namespaces that were named.
        if self.wide_access == WideAccess::Forbidden || (self.is_secrets && detail.body) {
            return false;
        }
        let (named, matched) = self.unsharded.map_or((0, 0), |all| {
            (all.named.len() as i32, all.matched.len() as i32)
        });
        let namespaces = if self.is_secrets {
            self.needs.matched_in(detail).max(matched)
        } else {
            self.needs.namespaces_in(detail).max(named + matched)
        };
        let limit = if self.running_wide.is_some_and(|wide| wide.includes(detail)) {
            MAX_NAMESPACE_WATCHES / 2
        } else {
            MAX_NAMESPACE_WATCHES
        };
        namespaces > limit
    }

    fn may_leave_to_wide_watch(&self, namespace: &str) -> bool {
        match self.wide_access {
            WideAccess::Allowed => true,
            // A working watch is given up only for one that the server has accepted.
            WideAccess::Untried => !self.running.contains_key(namespace),
            WideAccess::Forbidden => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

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

    fn plan_for(
        is_secrets: bool,
        parts: &[(Coverage, Detail)],
        running: &[&str],
        wide_access: WideAccess,
    ) -> Vec<(String, Detail)> {
        let mut needs = Needs::default();
        for (coverage, detail) in parts {
            needs.add(coverage, *detail);
        }
        let situation = Situation {
            needs: &needs,
            running: &running.iter().map(|key| (key.to_string(), ())).collect(),
            running_wide: running.contains(&WIDE).then_some(FULL),
            wide_access,
            is_secrets,
            unsharded: None,
        };
        situation.plan().into_iter().collect()
    }

    #[test]
    fn a_sharded_store_is_crowded_by_the_namespaces_of_all_shards() {
        let mut needs = Needs::default();
        needs.add(&matched(8), FULL);
        let watches_of = |whole: &Coverage| {
            let situation = Situation {
                needs: &needs,
                running: &BTreeMap::<String, ()>::new(),
                running_wide: None,
                wide_access: Untried,
                is_secrets: false,
                unsharded: Some(whole),
            };
            situation.plan().len()
        };
        assert_eq!([watches_of(&matched(32)), watches_of(&matched(60))], [8, 1]);
    }

    fn plan(
        needs: &[(Coverage, Detail)],
        running: &[&str],
        wide_access: WideAccess,
    ) -> Vec<(String, Detail)> {
        plan_for(false, needs, running, wide_access)
    }

    fn plan_for_secrets(needs: &[(Coverage, Detail)]) -> Vec<(String, Detail)> {
        plan_for(true, needs, &[], Untried)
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
    fn a_running_wide_watch_takes_more_detail_only_past_32_namespaces() {
        let needs = [(Coverage::all(), FULL), (named(32), MANAGED)];
        assert_eq!(plan(&needs, &[WIDE], Allowed)[0], (WIDE.into(), FULL));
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
