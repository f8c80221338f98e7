//! Picks the views that can answer a request, or says why there is none.

use super::{failure::Failure, options::Form, route::Target};
use crate::{
    cache::{Error, Mode, View},
    operator::state::ClusterState,
};

/// At least one view, best first. The tests go from coarse to fine, and the first that no view
/// passes gives the failure.
pub(super) fn select(
    cluster: &ClusterState,
    target: &Target,
    form: Form,
    is_wide_enough: impl Fn(&View) -> bool,
) -> Result<Vec<View>, Failure> {
    let Target {
        resource,
        namespace,
        version,
        ..
    } = target;
    let not_followed = || {
        Failure::from(Error::NotFollowed {
            resource: resource.clone(),
            namespace: namespace.clone(),
        })
    };
    let no_path = || Failure::not_found(format!("{resource} has no such path"));
    let other_version = || Failure::bad_request(format!("{resource} is not followed as {version}"));
    let metadata_only = || {
        Failure::from(Error::MetadataOnly {
            resource: resource.clone(),
        })
    };

    let views = cluster.views_of(resource, namespace);
    if views.is_empty() {
        return Err(not_followed());
    }
    let views = keep(views, |view| has_path(view, target)).ok_or_else(no_path)?;
    let views = keep(views, |view| covers(view, namespace)).ok_or_else(not_followed)?;
    if views.iter().all(|view| view.served().is_none()) {
        return Err(Failure::unavailable(format!(
            "{resource} is {}",
            views[0].status()
        )));
    }
    let views = keep(views, |view| has_version(view, version)).ok_or_else(other_version)?;
    let views = keep(views, is_wide_enough).ok_or_else(|| narrowed(target))?;
    let mut views = keep(views, |view| holds(view, form)).ok_or_else(metadata_only)?;
    views.sort_by_cached_key(|view| (!view.status().state.is_ready(), view.mode() == Mode::None));
    Ok(views)
}

pub(super) fn narrowed(target: &Target) -> Failure {
    Failure::bad_request(format!(
        "{} is followed only under a selector, so the answer might be incomplete; list with that selector",
        target.resource
    ))
}

/// The views that pass `test`, if any does.
fn keep(mut views: Vec<View>, test: impl Fn(&View) -> bool) -> Option<Vec<View>> {
    views.retain(test);
    if views.is_empty() { None } else { Some(views) }
}

/// Without this the right to a namespace would be enough to read a cluster-scoped resource through it.
fn has_path(view: &View, target: &Target) -> bool {
    let Some(served) = view.served() else {
        return true;
    };
    if target.namespace.is_empty() {
        !served.namespaced || target.name.is_none()
    } else {
        served.namespaced
    }
}

fn covers(view: &View, namespace: &str) -> bool {
    if namespace.is_empty() {
        view.follows_everywhere()
    } else {
        view.status_in(namespace).is_some()
    }
}

fn has_version(view: &View, version: &str) -> bool {
    view.served()
        .is_some_and(|served| served.version == version)
}

fn holds(view: &View, form: Form) -> bool {
    form == Form::Metadata || view.mode() != Mode::Metadata
}
