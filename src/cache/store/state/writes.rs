//! What one watch does to the state: lists, events and changes of its status.
//!
//! A relist needs no second table. It marks each record that it meets with its own number, and at
//! its end removes the records that lack that mark.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use tokio::time::Instant;

use super::{
    data::{StoreState, WatchId},
    intake::Event,
};
use crate::cache::{
    State, Status,
    codec::Identity,
    record::{Format, Record},
    scope::plan::{WIDE, WideAccess},
    store::{change_queue::Exit, subscriber::Transition},
};

/// Where a record comes from.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    /// The list of this number.
    List(u32),
    Event,
}

/// What has to be worked out anew after a watch's status has changed, before the lock is released.
#[derive(Debug, Clone, Copy, PartialEq)]
#[must_use]
pub(crate) enum FollowUp {
    Nothing,
    Statuses,
    /// The server's word on the wide watch decides which others are needed.
    Watches,
}

impl StoreState {
    pub fn report(&mut self, watch: &WatchId, status: Status) -> FollowUp {
        let Some(slot) = self.slot(watch) else {
            return FollowUp::Nothing;
        };
        // The end of a doubt is news to those who have waited for it.
        let was_in_doubt = std::mem::take(&mut slot.is_in_doubt);
        if slot.status == status && !was_in_doubt {
            return FollowUp::Nothing;
        }
        let state = status.state;
        self.set_status(watch, status);
        if state != State::Synced {
            self.interrupt_intake(watch);
        }
        match state {
            State::Synced if self.intake.needs_list() => FollowUp::Watches,
            State::Synced => self.set_wide_access(watch, WideAccess::Allowed),
            State::Forbidden => self.set_wide_access(watch, WideAccess::Forbidden),
            _ => FollowUp::Statuses,
        }
    }

    /// Notes that a watch's versions mean nothing until its next report.
    pub fn doubt(&mut self, watch: &WatchId) -> FollowUp {
        let serial = self.next_serial();
        let Some(slot) = self.slot(watch) else {
            return FollowUp::Nothing;
        };
        slot.is_in_doubt = true;
        slot.doubted = serial;
        self.interrupt_intake(watch);
        FollowUp::Statuses
    }

    fn interrupt_intake(&mut self, watch: &WatchId) {
        if watch.namespace == WIDE {
            self.intake.interrupt(self.watches[WIDE].progress);
        }
    }

    /// Notes that the server has accepted a list.
    pub fn begin_list(&mut self, watch: &WatchId) -> FollowUp {
        let Some(slot) = self.slot(watch) else {
            return FollowUp::Nothing;
        };
        let was_forbidden = slot.status.state == State::Forbidden;
        if watch.namespace == WIDE {
            self.intake.begin_list();
        }
        // A list is no proof of the right to watch, so a refusal stands until that is open too.
        if was_forbidden {
            return FollowUp::Statuses;
        }
        self.set_status(watch, Status::new(State::Stale, "listing"));
        self.set_wide_access(watch, WideAccess::Allowed)
    }

    /// A number to mark a list's records with, which no recent list has had.
    pub fn next_list_number(&mut self) -> u32 {
        self.next_serial() as u32
    }

    /// Removes what the list did not hold.
    pub fn finish_list(
        &mut self,
        watch: &WatchId,
        list: u32,
        version: u64,
        status: Status,
    ) -> FollowUp {
        let Some(slot) = self.slot(watch) else {
            return FollowUp::Nothing;
        };
        slot.held = Some(slot.format.clone());
        slot.progress = version;
        slot.listed_at = Some(Instant::now());
        slot.inherited.clear();
        self.set_status(watch, status);
        if watch.namespace == WIDE {
            self.intake.finish_list();
        }

        let watches = &self.watches;
        let is_ours = |namespace: &str| {
            let key = if watches.contains_key(namespace) {
                namespace
            } else {
                WIDE
            };
            key == watch.namespace
        };
        let missed = self
            .table
            .extract(is_ours, |record| record.listed.load(Relaxed) != list);
        self.announce_exits(&missed, self.exit);
        self.set_wide_access(watch, WideAccess::Allowed)
    }

    /// Whether the table has ever held all of this watch's objects.
    pub fn has_listed(&mut self, watch: &WatchId) -> bool {
        self.slot(watch).is_some_and(|slot| slot.held.is_some())
    }

    /// Whether a listed object has to be packed and stored. If not, the record that the table has
    /// for it gets the list's mark. This takes only the read lock, and in a relist is all that most objects need.
    pub fn wants_listed(
        &self,
        watch: &WatchId,
        list: u32,
        identity: &Identity<'_>,
        checksum: impl FnOnce() -> u32,
        format: &Format,
    ) -> bool {
        if self.drops(watch, &identity.namespace) {
            return false;
        }
        if let Some(known) = self.table.get(&identity.namespace, &identity.name)
            && known.shape().format == *format
            && known.is_at(&identity.uid, identity.version)
            && known.checksum == checksum()
        {
            known.listed.store(list, Relaxed);
            return false;
        }
        true
    }

    /// Whether what a watch sends for this namespace need not even be packed.
    pub fn drops(&self, watch: &WatchId, namespace: &str) -> bool {
        let is_unwanted =
            || self.intake.passes_over(namespace) && !self.intake.joining.contains_key(namespace);
        !self.writes(watch, namespace) || (watch.namespace == WIDE && is_unwanted())
    }

    /// Whether the wide watch has met the first object of a namespace that nobody wants.
    pub fn meets_unwanted(&self, watch: &WatchId, namespace: &str) -> bool {
        watch.namespace == WIDE
            && !self.is_wanted(namespace)
            && !self.intake.passes_over(namespace)
            && self.writes(watch, namespace)
    }

    /// If so, it [drops](Self::drops) that object and those that follow.
    pub fn pass_over_if_unwanted(&mut self, watch: &WatchId, namespace: &str) {
        if self.meets_unwanted(watch, namespace) {
            self.intake.pass_over(namespace);
        }
    }

    pub fn put(&mut self, watch: &WatchId, new: &Arc<Record>, origin: Origin) {
        if let Origin::List(number) = origin {
            new.listed.store(number, Relaxed);
        }
        if self.lets_in(watch, &Event::Stored(new.clone())) {
            self.store(new, origin != Origin::Event);
        }
    }

    /// `last` is the object's final state.
    pub fn delete(&mut self, watch: &WatchId, last: &Arc<Record>) {
        let event = Event::Deleted(last.clone());
        if self.lets_in(watch, &event) {
            self.apply(&event);
        }
    }

    /// Whether a watch's event goes to the table now. If not, the intake has taken note of it.
    fn lets_in(&mut self, watch: &WatchId, event: &Event) -> bool {
        let record = event.record();
        let namespace = record.namespace();
        if !self.writes(watch, namespace) {
            return false;
        }
        if watch.namespace != WIDE {
            return true;
        }
        if self.intake.passes_over(namespace) {
            if let Some(joining) = self.intake.joining.get_mut(namespace)
                && joining.catch_up.is_some()
            {
                joining.backlog.insert(record.name().into(), event.clone());
            }
            return false;
        }
        if !self.is_wanted(namespace) {
            self.intake.pass_over(namespace);
            return false;
        }
        !self.intake.has_had(namespace, record.version())
    }

    pub(super) fn apply(&mut self, event: &Event) {
        match event {
            Event::Stored(new) => self.store(new, false),
            Event::Deleted(last) => {
                let old = self.table.remove(last.namespace(), last.name());
                self.announce(&Transition {
                    old: old.as_ref(),
                    new: None,
                    last: Some(last),
                    exit: self.exit,
                    listed: false,
                });
            }
        }
    }

    pub(super) fn store(&mut self, new: &Arc<Record>, is_listed: bool) {
        let old = self.table.put(new.clone());
        self.announce(&Transition {
            old: old.as_ref(),
            new: Some(new),
            last: None,
            exit: Exit::Deleted,
            listed: is_listed,
        });
    }

    /// Notes that a watch has applied every change up to `version`.
    pub fn advance(&mut self, watch: &WatchId, version: u64) {
        if let Some(slot) = self.slot(watch) {
            slot.progress = version;
        }
    }

    /// Whether this watch is the one that writes to this namespace.
    fn writes(&self, watch: &WatchId, namespace: &str) -> bool {
        self.route(namespace)
            .is_some_and(|slot| slot.serial == watch.serial)
    }

    fn set_status(&mut self, watch: &WatchId, status: Status) {
        let revision = self.next_serial();
        if let Some(slot) = self.slot(watch) {
            slot.status = status;
            slot.revision = revision;
        }
    }

    fn set_wide_access(&mut self, watch: &WatchId, access: WideAccess) -> FollowUp {
        if watch.namespace != WIDE || self.wide_access == access {
            return FollowUp::Statuses;
        }
        self.wide_access = access;
        FollowUp::Watches
    }
}
