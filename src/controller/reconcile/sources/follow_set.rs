//! Lets a FollowSet choose the namespaces of a controller.

use futures::{StreamExt, future::ready};
use serde::{Deserialize, de::IgnoredAny};

use super::wake::Source;
use crate::{
    BoxError,
    cache::{Change, FieldSelector, Namespaces, Scope, Selection, View},
    connection::ResourceName,
    controller::reconcile::views::Views,
};

/// As much of a FollowSet as a controller reads.
#[derive(Deserialize)]
struct FollowSet {
    #[serde(default)]
    spec: Spec,
}

#[derive(Default, Deserialize)]
struct Spec {
    cluster: Option<IgnoredAny>,
    #[serde(flatten)]
    selection: Selection,
}

/// Keeps every view in the namespaces of the FollowSet of this name, for as long as the returned
/// source is driven. It also returns the view of that set.
pub(in crate::controller::reconcile) fn take_namespaces_from(
    name: &str,
    views: Views,
) -> (Source, View) {
    set_namespaces(&views, &Namespaces::none());

    let resource = ResourceName::new("watchkeeper.dev", "followsets");
    let scope = Scope::all().fields(FieldSelector::name(name));
    let follow_set = views.primary().cache().follow_resource(resource, scope);

    // This is a source so that the worker drives it, but it yields no key: the views themselves
    // report the objects that enter their scope.
    let changes = follow_set.changes().with_arrival();
    let source = changes.filter_map(move |(change, _)| {
        apply(&change, &views);
        ready(None)
    });
    (source.boxed(), follow_set)
}

fn apply(change: &Change, views: &Views) {
    match namespaces_after(change) {
        Ok(namespaces) => set_namespaces(views, &namespaces),
        Err(error) => tracing::warn!(
            ?change,
            error,
            "keeping the namespaces that the FollowSet gave before"
        ),
    }
}

fn set_namespaces(views: &Views, namespaces: &Namespaces) {
    for view in views.iter() {
        view.set_namespaces(namespaces.clone());
    }
}

fn namespaces_after(change: &Change) -> Result<Namespaces, BoxError> {
    if change.is_removal() {
        return Ok(Namespaces::none());
    }
    let follow_set: FollowSet = change.entry().decode()?;
    // The set was read from the cluster of the views, so one that names a cluster is about another.
    if follow_set.spec.cluster.is_some() {
        tracing::warn!(
            follow_set = change.entry().name(),
            "following no namespace, as the FollowSet is about another cluster"
        );
        return Ok(Namespaces::none());
    }
    match &follow_set.spec.selection.namespaces {
        Some(filter) => Ok(Namespaces::try_from(filter)?),
        None => Ok(Namespaces::all()),
    }
}
