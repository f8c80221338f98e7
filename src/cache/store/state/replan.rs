//! Brings coverage and watches into line with what the subscribers ask for.
//!
//! When one subscriber changes, only the namespaces that it gains or loses are looked at. All are,
//! when that changes the wide watch, and after a change of the resource, the policy or the rights.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{
    data::{StoreState, WatchId, WatchSlot},
    statuses::Concerned,
};
use crate::{
    cache::{
        Policy, State, Status,
        record::Format,
        scope::{
            Coverage, CoverageChange,
            plan::{Needs, Situation, WIDE, WideAccess},
        },
        store::{
            change_queue::Exit,
            subscriber::{Rescope, Subscriber, SubscriberId},
        },
    },
    connection::{ResourceName, Served},
};

/// Starts the reflector of a new watch. It gives `None` in a store that is filled by hand.
pub(crate) type StartWatch<'a> = &'a dyn Fn(WatchId, Format) -> Option<AbortOnDropHandle<()>>;

/// The policy of the cache, and the resource to look up in it.
#[derive(Clone, Copy)]
pub(crate) struct Limits<'a> {
    pub resource: &'a ResourceName,
    pub policy: &'a Policy,
}

impl Limits<'_> {
    fn lets_cache(self, subscriber: &Subscriber) -> bool {
        subscriber.demand.cached && !self.policy.uncached.contains(self.resource)
    }
}

/// How a subscriber's coverage follows from what it asks for.
#[derive(Clone, Copy)]
enum CoverageRule<'a> {
    AsAsked,
    ConfinedTo(&'a BTreeSet<String>),
    /// The resource is cluster-scoped.
    AllOrNothing,
    /// It was cluster-scoped and is not served now. Its records stay as they are until it is again.
    AsBefore,
}

impl CoverageRule<'_> {
    fn change_for(self, subscriber: &mut Subscriber) -> CoverageChange {
        let mut wanted = match self {
            Self::AsAsked => subscriber.asked.coverage(),
            Self::ConfinedTo(allowed) => subscriber.asked.coverage().confined_to(allowed),
            Self::AllOrNothing if subscriber.active => Coverage::all(),
            Self::AllOrNothing => Coverage::default(),
            Self::AsBefore => return CoverageChange::default(),
        };
        let is_divisible = subscriber.cached && !matches!(self, Self::AllOrNothing);
        let shards = subscriber.sharding.in_force().filter(|_| is_divisible);
        let own_part = shards.map(|shards| wanted.within(shards));
        subscriber.sharding.whole_coverage =
            own_part.map(|part| std::mem::replace(&mut wanted, part));
        subscriber.coverage.change_to(&wanted)
    }
}

impl StoreState {
    /// Changes what one subscriber asks for, and brings coverage, watches and statuses into line.
    /// Returns whether anybody was told of a new status.
    pub fn rescope(
        &mut self,
        id: SubscriberId,
        rescope: Rescope,
        limits: Limits<'_>,
        start: StartWatch<'_>,
    ) -> bool {
        let rule = self.coverage_rule(limits);
        let Some(subscriber) = self.subscribers.get_mut(&id) else {
            return false;
        };
        // Until it asks for something it needs nothing. After that, `needs` counts by this flag.
        if !subscriber.active {
            subscriber.cached = limits.lets_cache(subscriber);
        }
        let asked = subscriber.ask(rescope);
        let change = match rule {
            CoverageRule::AsAsked if subscriber.sharding.in_force().is_none() => asked,
            _ => rule.change_for(subscriber),
        };
        let change = self.move_coverage(id, change);
        let reaches_further = self.update_needs(id, &change);
        self.follow_change(id, &change, reaches_further, start)
    }

    /// Removes a subscriber, and the watches that only it needed.
    pub fn unsubscribe(&mut self, id: SubscriberId, start: StartWatch<'_>) {
        let Some(subscriber) = self.subscribers.get_mut(&id) else {
            return;
        };
        subscriber.unresolved = None;
        let change = subscriber.coverage.change_to(&Coverage::default());
        let change = self.move_coverage(id, change);
        let reaches_further = self.update_needs(id, &change);
        self.subscribers.remove(&id);
        self.follow_change(id, &change, reaches_further, start);
    }

    /// Works out what each subscriber covers, and tells its listeners what came in and what went
    /// out. [`update_watches`](Self::update_watches) has to follow.
    pub fn update_coverage(&mut self, resource: &ResourceName, policy: &Policy) {
        let limits = Limits { resource, policy };
        let rule = self.coverage_rule(limits);
        let mut changes = Vec::new();
        for (id, subscriber) in &mut self.subscribers {
            subscriber.cached = limits.lets_cache(subscriber);
            changes.push((*id, rule.change_for(subscriber)));
        }
        for (id, change) in changes {
            self.move_coverage(id, change);
        }
    }

    fn coverage_rule<'a>(&self, limits: Limits<'a>) -> CoverageRule<'a> {
        if self.served.is_err() && self.table.partition("").is_some() {
            CoverageRule::AsBefore
        } else if self.is_cluster_scoped() {
            CoverageRule::AllOrNothing
        } else if let Some(allowed) = limits.policy.confined.get(limits.resource) {
            CoverageRule::ConfinedTo(allowed)
        } else {
            CoverageRule::AsAsked
        }
    }

    /// Returns the part of the change that made a difference.
    fn move_coverage(&mut self, id: SubscriberId, change: CoverageChange) -> CoverageChange {
        let Some(subscriber) = self.subscribers.get_mut(&id) else {
            return CoverageChange::default();
        };
        let change = subscriber.move_coverage(change, &self.table);
        self.audience.update(id, subscriber, &change.names());
        change
    }

    /// Returns whether the change can bear on the watches of namespaces that it does not name.
    fn update_needs(&mut self, id: SubscriberId, change: &CoverageChange) -> bool {
        let subscriber = &self.subscribers[&id];
        self.takes_watches(subscriber) && self.needs.apply(change, subscriber.needed_detail())
    }

    fn takes_watches(&self, subscriber: &Subscriber) -> bool {
        self.served.as_ref().is_ok_and(|served| {
            subscriber.cached
                && served.watchable
                && subscriber.demand.accepts_version(&served.version)
        })
    }

    /// Updates the watches and the statuses that a change of one coverage bears on. Returns whether
    /// anybody was told of a new status.
    fn follow_change(
        &mut self,
        id: SubscriberId,
        change: &CoverageChange,
        reaches_further: bool,
        start: StartWatch<'_>,
    ) -> bool {
        let namespaces = change.names();
        if !namespaces.is_empty() {
            self.intake.prolong_rush(Instant::now());
        }
        if !reaches_further && let Some(replaced) = self.update_own_watches(&namespaces, start) {
            let mut is_news = if change.is_open() {
                self.reassess(id)
            } else {
                self.reassess_in(id, namespaces.iter().copied())
            };
            for namespace in replaced {
                is_news |= self.update_statuses(Concerned::ServedBy(namespace));
            }
            return is_news;
        }
        self.update_watches(start);
        self.update_statuses(Concerned::Everyone)
    }

    /// Starts and ends the watches of just these namespaces, and returns those that it has changed.
    /// It does nothing, and returns `None`, if the wide watch has to change too.
    fn update_own_watches<'a>(
        &mut self,
        namespaces: &BTreeSet<&'a str>,
        start: StartWatch<'_>,
    ) -> Option<Vec<&'a str>> {
        let Ok(served) = self.served.clone() else {
            return Some(Vec::new());
        };
        let situation = self.situation(&served);
        let running = |key: &str| self.watches.get(key).map(|slot| slot.format.detail);
        let wide = situation.wide_watch();
        let mut changes = Vec::new();
        for &namespace in namespaces {
            let wanted = situation.own_watch(namespace, wide);
            if wanted != running(namespace) {
                changes.push((namespace, wanted));
            }
        }
        let wide_takes_over = wide.is_some() && changes.iter().any(|(_, wanted)| wanted.is_none());
        if wide != running(WIDE) || wide_takes_over {
            return None;
        }

        for &(namespace, wanted) in &changes {
            let replaced = self.watches.remove(namespace);
            let Some(detail) = wanted else {
                self.forget_namespace(namespace);
                continue;
            };
            let served = served.clone();
            let held = match replaced {
                Some(replaced) => replaced.held,
                None => self.held_by_wide_watch(self.watches.get(WIDE), namespace),
            };
            let slot = self.start_watch(namespace, Format { served, detail }, held, start);
            self.watches.insert(namespace.into(), slot);
        }
        if wide.is_none() {
            self.forget_wide_access();
        }
        for namespace in namespaces {
            self.update_intake_of(namespace);
        }
        Some(Vec::from_iter(changes.into_iter().map(|(name, _)| name)))
    }

    /// Starts and ends watches so that they serve the subscribers.
    pub fn update_watches(&mut self, start: StartWatch<'_>) {
        self.needs = self.sum_of_needs();
        let Ok(served) = self.served.clone() else {
            self.end_watches();
            return;
        };
        let wanted = self.situation(&served).plan();
        let mut before = std::mem::take(&mut self.watches);
        let held_by_wide_watch: Vec<_> = wanted
            .keys()
            .map(|namespace| self.held_by_wide_watch(before.get(WIDE), namespace))
            .collect();
        // The wide watch has been skipping the namespaces that had their own. Only a list that is
        // asked for after those watches have ended is sure to be no older than what they wrote.
        let has_taken_over = before
            .keys()
            .any(|namespace| !wanted.contains_key(namespace));
        let wide_must_list = has_taken_over || self.intake.needs_list();
        for ((namespace, detail), wide_held) in wanted.into_iter().zip(held_by_wide_watch) {
            let format = Format {
                served: served.clone(),
                detail,
            };
            let must_list = namespace == WIDE && wide_must_list;
            let slot = match before.remove(&namespace) {
                Some(slot) if slot.format == format && !must_list => slot,
                Some(replaced) => self.start_watch(&namespace, format, replaced.held, start),
                None => self.start_watch(&namespace, format, wide_held, start),
            };
            self.watches.insert(namespace, slot);
        }
        match self.watches.get_mut(WIDE) {
            Some(wide) => wide.inherit(before),
            None => self.forget_unwatched(),
        }
        self.update_intake();
    }

    /// The format in which the wide watch has filled the table for a namespace, if it has.
    fn held_by_wide_watch(&self, wide: Option<&WatchSlot>, namespace: &str) -> Option<Format> {
        if self.intake.lacks(namespace) {
            return None;
        }
        wide?.held.clone()
    }

    pub(super) fn sum_of_needs(&self) -> Needs {
        let mut needs = Needs::default();
        for subscriber in self.subscribers.values() {
            if self.takes_watches(subscriber) {
                needs.add(&subscriber.coverage, subscriber.needed_detail());
            }
        }
        needs
    }

    fn situation(&self, served: &Served) -> Situation<'_, WatchSlot> {
        Situation {
            needs: &self.needs,
            running: &self.watches,
            running_wide: self.watches.get(WIDE).map(|slot| slot.format.detail),
            wide_access: self.wide_access,
            is_secrets: served.name.is_secrets(),
            unsharded: self.widest_unsharded_coverage(),
        }
    }

    /// `None` unless every subscriber is sharded, which most stores tell at their first.
    fn widest_unsharded_coverage(&self) -> Option<&Coverage> {
        let subscribers = self.subscribers.values();
        let wholes: Option<Vec<_>> = subscribers
            .map(|subscriber| subscriber.sharding.whole_coverage.as_ref())
            .collect();
        wholes?
            .into_iter()
            .max_by_key(|whole| whole.named.len() + whole.matched.len())
    }

    /// `held` is the format in which an earlier watch has filled the table for this one's objects.
    fn start_watch(
        &mut self,
        namespace: &str,
        format: Format,
        held: Option<Format>,
        start: StartWatch<'_>,
    ) -> WatchSlot {
        let serial = self.next_serial();
        if namespace == WIDE {
            self.intake.begin_list();
        }
        // The list will replace those records one by one, so only what both formats have is whole.
        let held = held.filter(|held| held.served.version == format.served.version);
        let held = held.map(|held| Format {
            detail: held.detail.common(format.detail),
            ..held
        });
        WatchSlot {
            serial,
            _task: start(
                WatchId {
                    serial,
                    namespace: namespace.into(),
                },
                format.clone(),
            ),
            format,
            status: Status::new(State::Stale, "listing"),
            revision: serial,
            held,
            progress: 0,
            is_in_doubt: false,
            doubted: 0,
            listed_at: None,
            inherited: HashSet::new(),
        }
    }

    /// With no wide watch, drops the records of the namespaces that have none of their own.
    fn forget_unwatched(&mut self) {
        self.forget_wide_access();
        let dropped = self
            .table
            .extract(|namespace| !self.watches.contains_key(namespace), |_| true);
        self.announce_exits(&dropped, Exit::Unfollowed);
    }

    /// Drops the records of a namespace that is no longer watched, and returns their number.
    pub(super) fn forget_namespace(&mut self, namespace: &str) -> usize {
        let dropped = self.table.extract_from(namespace, |_| true);
        self.announce_exits(&dropped, Exit::Unfollowed);
        dropped.len()
    }

    /// With no wide watch, a refusal is remembered for as long as the watches that stand in for it.
    fn forget_wide_access(&mut self) {
        if self.wide_access == WideAccess::Allowed || self.watches.is_empty() {
            self.wide_access = WideAccess::Untried;
        }
    }
}

impl WatchSlot {
    /// Takes over from the watches that have just ended, where they were synced in the same format.
    fn inherit(&mut self, ended: BTreeMap<String, WatchSlot>) {
        let whole = ended
            .into_iter()
            .filter(|(_, slot)| slot.status.state == State::Synced && slot.format == self.format);
        self.inherited.extend(whole.map(|(namespace, _)| namespace));
    }
}
