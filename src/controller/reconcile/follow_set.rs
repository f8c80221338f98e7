//! Lets a FollowSet choose the namespaces of a controller.

use futures::{StreamExt, future::ready};
use serde::Deserialize;

use crate::controller::reconcile::builder::Source;
use crate::{
    BoxError,
    cache::{Change, FieldSelector, Namespaces, Scope, Selection, View},
    connection::ResourceName,
};

#[derive(Deserialize)]
struct FollowSet {
    #[serde(default)]
    spec: Selection,
}

/// The view of the FollowSet, and a source that yields no key itself: objects that enter the views'
/// scope are added by those.
pub(crate) fn steer(name: &str, views: Vec<View>) -> (View, Source) {
    views
        .iter()
        .for_each(|view| view.set_namespaces(Namespaces::none()));
    let resource = ResourceName::new("watchkeeper.dev", "followsets");
    let sets = views[0]
        .cache()
        .follow_resource(resource, Scope::all().fields(FieldSelector::name(name)));
    let apply = move |(change, _): (Change, bool)| {
        match namespaces(&change) {
            Ok(namespaces) => views
                .iter()
                .for_each(|view| view.set_namespaces(namespaces.clone())),
            Err(error) => {
                tracing::warn!(
                    ?change,
                    error,
                    "keeping the namespaces that the FollowSet gave before"
                )
            }
        }
        ready(None)
    };
    (
        sets.clone(),
        sets.changes().with_backlog().filter_map(apply).boxed(),
    )
}

fn namespaces(change: &Change) -> Result<Namespaces, BoxError> {
    if change.is_removal() {
        return Ok(Namespaces::none());
    }
    let filter = change.entry().decode::<FollowSet>()?.spec.namespaces;
    Ok(filter
        .as_ref()
        .map_or_else(|| Ok(Namespaces::all()), Namespaces::try_from)?)
}
