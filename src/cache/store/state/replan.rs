//! Brings coverage and watches into line with what the subscribers ask for.

use std::collections::{BTreeMap, HashMap};

use tokio_util::task::AbortOnDropHandle;

use super::data::{StoreState, WatchId, WatchSlot};
use crate::{
    cache::{
        Policy, State, Status,
        record::Format,
        scope::{
            Coverage, Detail,
            plan::{Need, Situation, WIDE, WideAccess},
        },
        store::change_queue::Exit,
    },
    connection::{ResourceName, Served},
};

/// Starts the reflector of a new watch. It gives `None` in a store that is filled by hand.
pub(crate) type StartWatch<'a> = &'a dyn Fn(WatchId, Format) -> Option<AbortOnDropHandle<()>>;

/// The occasion for a new plan.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Replan {
    /// The wide watch has to list again before it can take over a namespace.
    Ordinary,
    /// The wide watch is at the start of a list, and so can take over namespaces without another.
    WideListBegins,
}

impl StoreState {
    /// Works out what each subscriber covers, and tells its listeners what came in and what went out.
    pub fn update_coverage(&mut self, resource: &ResourceName, policy: &Policy) {
        let is_cluster_scoped = self.is_cluster_scoped();
        // Until the resource is served again its scope is unknown, and its records stay as they are.
        let is_scope_unknown = self.served.is_err() && self.table.partition("").is_some();
        for subscriber in self.subscribers.values_mut() {
            subscriber.cached = subscriber.demand.cached && !policy.uncached.contains(resource);
            if is_scope_unknown {
                continue;
            }
            let coverage = match policy.confined.get(resource) {
                _ if is_cluster_scoped && subscriber.active => Coverage::all(),
                Some(allowed) => subscriber.asked.confined_to(allowed),
                None => subscriber.asked.clone(),
            };
            subscriber.set_coverage(coverage, &self.table);
        }
    }

    /// Starts and ends watches so that they serve the subscribers.
    pub fn update_watches(&mut self, occasion: Replan, start: StartWatch<'_>) {
        let Ok(served) = self.served.clone() else {
            self.watches.clear();
            return;
        };
        let wanted = self.plan(&served);
        let mut before = std::mem::take(&mut self.watches);
        let wide_held = before.get(WIDE).and_then(|slot| slot.held.clone());
        // The wide watch has been skipping the namespaces that had their own.
        let wide_must_list = occasion == Replan::Ordinary
            && before
                .keys()
                .any(|namespace| !wanted.contains_key(namespace));
        for (namespace, detail) in wanted {
            let format = Format {
                served: served.clone(),
                detail,
            };
            let must_list = namespace == WIDE && wide_must_list;
            let slot = match before.remove(&namespace) {
                Some(slot) if slot.format == format && !must_list => slot,
                Some(replaced) => self.start_watch(&namespace, format, replaced.held, start),
                None => self.start_watch(&namespace, format, wide_held.clone(), start),
            };
            self.watches.insert(namespace, slot);
        }
        match self.watches.get_mut(WIDE) {
            Some(wide) if occasion == Replan::WideListBegins => wide.inherit(before),
            Some(_) => {}
            None => self.forget_unwatched(),
        }
    }

    fn plan(&self, served: &Served) -> BTreeMap<String, Detail> {
        let subscribers = self.subscribers.values();
        let watching = subscribers.filter(|subscriber| {
            subscriber.cached
                && served.watchable
                && subscriber.demand.accepts_version(&served.version)
        });
        let situation = Situation {
            needs: watching
                .map(|subscriber| Need {
                    coverage: &subscriber.coverage,
                    detail: subscriber.demand.detail,
                })
                .collect(),
            running: self.watches.keys().map(String::as_str).collect(),
            wide_access: self.wide_access,
            is_secrets: served.name.is_secrets(),
        };
        situation.plan()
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
            listed_at: None,
            inherited: HashMap::new(),
        }
    }

    /// With no wide watch, drops the records of the namespaces that have none of their own.
    fn forget_unwatched(&mut self) {
        // A refusal is remembered for as long as the watches that stand in for the wide one.
        if self.wide_access == WideAccess::Allowed || self.watches.is_empty() {
            self.wide_access = WideAccess::Untried;
        }
        let dropped = self
            .table
            .extract(|namespace| !self.watches.contains_key(namespace), |_| true);
        self.announce_exits(&dropped, Exit::Unfollowed);
    }
}

impl WatchSlot {
    /// Takes over from the watches that have just ended, where they were synced in the same format.
    fn inherit(&mut self, ended: BTreeMap<String, WatchSlot>) {
        let whole = ended
            .into_iter()
            .filter(|(_, slot)| slot.status.state == State::Synced && slot.format == self.format);
        self.inherited = whole
            .map(|(namespace, slot)| (namespace, slot.progress))
            .collect();
    }
}
