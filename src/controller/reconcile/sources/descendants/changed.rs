//! The changes of a view of any kind, as the walker takes them.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use futures::{StreamExt, stream::BoxStream};

use crate::{
    cache::{Arrival, Change, Entry},
    controller::{
        predicate::Watched,
        reconcile::{queue::Cause, sources::wake::Trigger},
    },
};

/// A changed object. It has no state if a predicate filters the change out.
pub(super) struct Changed {
    /// The state that its view now holds.
    pub present: Option<Entry>,
    /// Its state before, if it is gone or had other owners.
    pub former: Option<Entry>,
    /// Whether it is an update that left its owners as they were.
    pub has_same_owners: bool,
    pub cause: Cause,
    pub trigger: Option<Arc<Trigger>>,
}

pub(super) fn changes_of<C: 'static>(watched: Watched<C>) -> BoxStream<'static, Changed> {
    let changes = watched.view.changes().with_arrival();
    let changes = changes.map(move |(change, arrival)| {
        let mut changed = Changed {
            present: None,
            former: None,
            has_same_owners: false,
            trigger: Trigger::of(&change, arrival),
            cause: if arrival == Arrival::Listed {
                Cause::Listed
            } else {
                Cause::Related
            },
        };
        // A predicate that panics filters nothing out.
        let passes = catch_unwind(AssertUnwindSafe(|| watched.passes(&change))).unwrap_or(true);
        if !passes {
            return changed;
        }
        match change {
            Change::Added(new) => changed.present = Some(new.cast()),
            Change::Updated { old, new } => {
                changed.present = Some(new.cast());
                changed.has_same_owners = old.owners() == new.owners();
                if !changed.has_same_owners {
                    changed.former = Some(old.cast());
                }
            }
            Change::Deleted(last) | Change::Unfollowed(last) => changed.former = Some(last.cast()),
        }
        changed
    });
    changes.boxed()
}
