//! The walk down from an owner.

use std::collections::HashSet;

use super::{answer::ObjectId, resolve::Error};
use crate::cache::{self, Entry, Mode, Query, View};

/// What the object with this UID owns at any depth among the objects of `views`, nearest first.
/// Any owner reference counts, not only a controller's. Views that are uncached or have failed are
/// passed over.
///
/// ```no_run
/// use watchkeeper::{cache::{Entry, View}, owners};
///
/// # fn demo(deployment: Entry, replica_sets: View, pods: View) -> Result<(), owners::Error> {
/// let below = owners::dependents(&(&deployment).into(), &[replica_sets, pods])?;
/// # Ok(()) }
/// ```
///
/// # Errors
/// When one of the views is syncing or stale, as the answer might then lack something.
pub fn dependents(object: &ObjectId, views: &[View]) -> Result<Vec<ObjectId>, Error> {
    let mut found = vec![object.clone()];
    let mut seen = HashSet::from([object.uid.clone()]);
    let mut next = 0;
    while let Some(owner) = found.get(next).cloned() {
        next += 1;
        for view in views {
            for entry in owned_by(&owner, view)? {
                if seen.insert(entry.uid().into()) {
                    found.push(ObjectId::from(&entry));
                }
            }
        }
    }
    Ok(found.split_off(1))
}

/// The objects of one view that name `owner` in a reference.
fn owned_by(owner: &ObjectId, view: &View) -> Result<Vec<Entry>, cache::Error> {
    if view.mode() == Mode::None {
        return Ok(Vec::new());
    }
    let is_cluster_scoped = view.served().is_some_and(|served| !served.namespaced);
    let (status, query) = match owner.namespace.as_str() {
        "" => (Some(view.status()), Query::all()),
        // A namespaced object cannot own a cluster-scoped one.
        _ if is_cluster_scoped => return Ok(Vec::new()),
        namespace => (view.status_in(namespace), Query::namespace(namespace)),
    };
    if status.is_none_or(|status| status.state.is_failed()) {
        return Ok(Vec::new());
    }
    view.entries(&query.owned_by(&*owner.uid))
}
