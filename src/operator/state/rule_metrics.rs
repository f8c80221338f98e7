//! The health of QuotaRules, and the resources that may well be unreadable, as series for alerts.

use std::collections::BTreeSet;

use super::operator::OperatorState;
use crate::{cache::State, controller::Exposition, operator::rules::Compiled};

pub(super) fn write(state: &OperatorState, out: &mut Exposition<'_>) {
    let rules = state.rules().unwrap_or_default();
    out.gauge(
        "watchkeeper_quota_rule_valid",
        "Whether the spec of a QuotaRule compiles.",
    );
    for (name, outcome) in rules.outcomes() {
        out.sample(&[("rule", name)], u8::from(outcome.error.is_none()));
    }

    out.gauge(
        "watchkeeper_quota_rule_active",
        "Whether any spec of a QuotaRule is in force.",
    );
    for (name, outcome) in rules.outcomes() {
        out.sample(&[("rule", name)], u8::from(outcome.active.is_some()));
    }

    out.gauge(
        "watchkeeper_quota_rule_invalid_objects",
        "Stored objects that a QuotaRule fails on, and that are not in its total.",
    );
    for cluster in state.clusters_in_use() {
        for (name, rule) in rules.by_name() {
            let invalid = cluster
                .accountant
                .unreadable_so_far(&rule.evaluator())
                .len();
            let labels = [("cluster", cluster.cluster.name()), ("rule", name)];
            out.sample(&labels, invalid as f64);
        }
    }

    out.gauge(
        "watchkeeper_optional_resource_absent",
        "A resource that a FollowSet or a QuotaRule calls optional, while it is not served.",
    );
    let mut absent = absent_for_rules(state, &rules);
    absent.extend(absent_for_sets(state));
    let shared = &state.shared.stored;
    if shared.status().state == State::NotFound {
        absent.insert((
            state.local.cluster.name().into(),
            shared.resource().to_string(),
        ));
    }
    for (cluster, resource) in &absent {
        out.sample(&[("cluster", cluster), ("resource", resource)], 1);
    }
    write_gaps(state, &rules, out);
}

fn write_gaps(state: &OperatorState, rules: &Compiled, out: &mut Exposition<'_>) {
    out.gauge(
        "watchkeeper_unasked_resource_unreadable",
        "A resource that only an owner reference or a quota key names, while it cannot be listed.",
    );
    for cluster in state.clusters_in_use() {
        for gap in cluster.gaps() {
            if rules
                .by_name()
                .all(|(_, rule)| rule.resource != gap.resource)
            {
                let labels = [
                    ("cluster", cluster.cluster.name()),
                    ("resource", gap.resource.as_str()),
                    ("needed_for", gap.needed_for.as_str()),
                ];
                out.sample(&labels, 1);
            }
        }
    }
}

/// Each as the names of its cluster and its resource.
fn absent_for_rules(state: &OperatorState, rules: &Compiled) -> BTreeSet<(String, String)> {
    let mut absent = BTreeSet::new();
    for cluster in state.clusters_in_use() {
        for (_, outcome) in rules.outcomes() {
            if let Some(active) = &outcome.active
                && active.spec.optional
                && let Some(view) = cluster.accountant.view(&active.rule.evaluator())
                && view.status().state == State::NotFound
            {
                absent.insert((cluster.cluster.name().into(), view.resource().to_string()));
            }
        }
    }
    absent
}

fn absent_for_sets(state: &OperatorState) -> BTreeSet<(String, String)> {
    let mut absent = BTreeSet::new();
    for entry in state.follow_sets.held() {
        if let Ok(set) = entry.object()
            && set
                .spec
                .selection
                .resources
                .iter()
                .any(|rule| rule.optional)
            && let Some(placement) = state.placement(entry.name())
        {
            for row in placement.state.status(entry.name()) {
                if set.spec.excuses(&row) {
                    absent.insert((placement.state.cluster.name().into(), row.resource));
                }
            }
        }
    }
    absent
}
