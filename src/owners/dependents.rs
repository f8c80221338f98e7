//! The walk down from an owner.

use std::collections::HashSet;

use super::{Error, ObjectId};
use crate::cache::{Mode, Query, View};

/// What the object with this UID owns at any depth among the objects of `views`, nearest first.
/// Any owner reference counts, not only a controller's. Views that are uncached or have failed are
/// passed over.
///
/// # Errors
/// When one of the views is syncing or stale, as the answer might then lack something.
pub fn dependents(object: &ObjectId, views: &[View]) -> Result<Vec<ObjectId>, Error> {
    let (mut found, mut seen, mut next) =
        (vec![object.clone()], HashSet::from([object.uid.clone()]), 0);
    while let Some(ObjectId { namespace, uid, .. }) = found.get(next).cloned() {
        next += 1;
        for view in views.iter().filter(|view| view.mode() != Mode::None) {
            let (status, query) = match &*namespace {
                "" => (Some(view.status()), Query::all()),
                _ if view.served().is_some_and(|served| !served.namespaced) => continue,
                namespace => (view.status_in(namespace), Query::namespace(namespace)),
            };
            if status.is_some_and(|status| !status.state.is_failed()) {
                let owned = view.entries(&query.owned_by(&*uid))?;
                found.extend(
                    owned
                        .iter()
                        .filter(|entry| seen.insert(entry.uid().into()))
                        .map(ObjectId::from),
                );
            }
        }
    }
    Ok(found.split_off(1))
}
