//! The writes that have to be checked: as few as the rules and quotas allow. Nothing here does I/O.
//!
//! Only knowledge takes a namespace out. While its quotas cannot be read, it stays as it is
//! registered, whichever leader did that.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    cache::{Query, State, View},
    connection::ResourceName,
    crds::{Enforcement, FailurePolicy},
    operator::rules::{Active, Compiled, Rule},
    quota::{Accountant, Limits, Usage},
};

/// For a resource that is not served, so that its CRD is covered from its first write.
pub(super) const ANY_VERSION: &str = "*";

pub(super) type Targets = BTreeMap<ResourceName, Target>;

/// The writes of one resource.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Target {
    /// The one that is counted.
    pub version: String,
    /// Each with the strictest terms among the rules that are limited there.
    pub namespaces: BTreeMap<String, Terms>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Terms {
    pub enforcement: Enforcement,
    pub failure_policy: FailurePolicy,
}

/// What to register.
#[derive(Default)]
pub(super) struct Plan {
    pub targets: Targets,
    /// The rules for which `targets` may lack something, because too little is known yet.
    pub unsure: Vec<Arc<Rule>>,
}

/// The quotas of one namespace, as far as they are known.
struct Quotas {
    limits: Vec<Arc<Limits>>,
    are_all: bool,
}

impl Terms {
    fn of(active: &Active) -> Self {
        Self {
            enforcement: active.spec.enforcement,
            failure_policy: active.spec.failure_policy(),
        }
    }

    fn stricter(self, other: Self) -> Self {
        Self {
            enforcement: self.enforcement.max(other.enforcement),
            failure_policy: self.failure_policy.max(other.failure_policy),
        }
    }

    fn laxer(self, other: Self) -> Self {
        Self {
            enforcement: self.enforcement.min(other.enforcement),
            failure_policy: self.failure_policy.min(other.failure_policy),
        }
    }
}

impl Plan {
    /// `home` is the operator's namespace, and `registered` what the stored configuration has.
    pub fn new(
        accountant: &Accountant,
        rules: &Compiled,
        home: &str,
        registered: &Targets,
    ) -> Self {
        // Asked first: a view that settles while it is being read must not count as settled.
        let view = accountant.quotas();
        let state = view.status().state;
        let mut is_sure = state.is_ready() || (state.is_failed() && view.has_settled());

        let mut names = BTreeSet::from_iter(view.namespaces());
        for target in registered.values() {
            names.extend(target.namespaces.keys().cloned());
        }
        // A webhook that is down must not keep itself or the cluster from coming back.
        names.retain(|name| name != home && name != "kube-system");
        let mut namespaces = BTreeMap::new();
        for name in names {
            let Some(status) = view.status_in(&name) else {
                continue;
            };
            let limits = accountant.limits(&name);
            let held = view.entries(&Query::namespace(&*name));
            let are_all = held.is_ok_and(|held| held.len() == limits.len());
            // The accountant has not caught up with its view.
            is_sure &= are_all || status.state != State::Synced;
            namespaces.insert(name, Quotas { limits, are_all });
        }

        let mut plan = Self::default();
        for resource in rules.revisions().keys() {
            let mut own: Vec<&Active> = rules.enforced().collect();
            own.retain(|active| active.rule.resource == *resource);
            // The rules of one resource count from views of the same store and namespaces.
            let view = own
                .iter()
                .find_map(|active| accountant.view(&active.rule.evaluator()));
            let before = registered.get(resource);
            let version = view.as_ref().and_then(counted_version);
            if !is_sure || version.is_none() {
                plan.unsure
                    .extend(own.iter().map(|active| active.rule.clone()));
            }
            let version = version.or_else(|| Some(before?.version.clone()));
            let mut target = Target {
                version: version.unwrap_or_else(|| ANY_VERSION.into()),
                namespaces: BTreeMap::new(),
            };
            for (name, quotas) in &namespaces {
                let is_counted = view.as_ref().is_none_or(|view| is_counted_in(view, name));
                let before = before.and_then(|before| before.namespaces.get(name));
                if is_counted && let Some(terms) = terms_under(quotas, &own, before.copied()) {
                    target.namespaces.insert(name.clone(), terms);
                }
            }
            plan.targets.insert(resource.clone(), target);
        }
        plan
    }
}

/// `None` until discovery has answered.
fn counted_version(view: &View) -> Option<String> {
    match view.served() {
        Some(served) => Some(served.version.clone()),
        None if view.status().state.is_failed() => Some(ANY_VERSION.into()),
        None => None,
    }
}

fn is_counted_in(view: &View, namespace: &str) -> bool {
    view.served().is_none_or(|served| served.namespaced) && view.status_in(namespace).is_some()
}

/// The terms of one namespace under the rules of one resource. `None` if it needs no check.
fn terms_under(quotas: &Quotas, rules: &[&Active], registered: Option<Terms>) -> Option<Terms> {
    let limited = rules
        .iter()
        .filter(|active| is_limited(&active.rule, &quotas.limits));
    let known = limited
        .map(|active| Terms::of(active))
        .reduce(Terms::stricter);
    let registered = match registered {
        Some(registered) if !quotas.are_all => registered,
        _ => return known,
    };
    // Which rules apply there is unknown, but an edit of all of them still has to take effect.
    let all = || rules.iter().map(|active| Terms::of(active));
    let kept = registered
        .laxer(all().reduce(Terms::stricter)?)
        .stricter(all().reduce(Terms::laxer)?);
    Some(kept.stricter(known.unwrap_or(kept)))
}

/// A quota with scopes counts nothing for a rule's key.
fn is_limited(rule: &Rule, quotas: &[Arc<Limits>]) -> bool {
    quotas
        .iter()
        .any(|quota| quota.hard.contains_key(&rule.key) && quota.covers(&Usage::default()))
}
