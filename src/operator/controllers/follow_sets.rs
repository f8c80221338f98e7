//! The FollowSet controller. Every replica applies the sets, and the leader writes their status.

use std::{collections::BTreeMap, future::ready, sync::Arc, time::Duration};

use futures::{Stream, StreamExt, stream};
use serde_json::json;
use tokio::time::sleep;

use super::{
    cluster_names::{ClusterNames, cluster_key},
    status::{Error, readiness_of, spec_of, write_status},
};
use crate::{
    cache::{Change, ResourceStatus, View},
    cluster::{Cluster, ClusterKey, Clusters, Readiness, StatusUpdate},
    connection::{Connection, Health},
    controller::{Action, Controller, Key, Runnable, predicate},
    crds::{FollowSet, FollowSetSpec, Mode},
    operator::state::{OperatorState, Placement, REFRESH, ValidSet},
    quota::Doubt,
};

/// The operator may get a kubeconfig's Secret but not watch it, so no event says that it is mended.
const RETRY_SECRET: Duration = Duration::from_secs(3);
const KNOWN_VERSION: &str = "KnownVersion";
const BAD_KUBECONFIG: &str = "BadKubeconfig";

struct Context {
    state: Arc<OperatorState>,
    names: ClusterNames,
}

/// A set whose present spec is in force.
struct Applied<'a> {
    spec: &'a FollowSetSpec,
    placement: Placement,
}

/// `statuses` yields each set whose status may have changed.
pub(in crate::operator) fn controller(
    state: &Arc<OperatorState>,
    statuses: impl Stream<Item = Key> + Send + 'static,
) -> Runnable {
    let edits = || predicate::when(&state.follow_sets, predicate::generation_changed);
    let names = ClusterNames::new(state);
    let context = Context {
        state: state.clone(),
        names: names.clone(),
    };
    Controller::new("followset", edits())
        .triggers(with_new_problems(state.clusters.clone(), names.clone()))
        .watches(edits(), move |set| names.rivals_of(set))
        .triggers(with_written_statuses(&state.follow_sets))
        .triggers(statuses)
        .on_every_replica()
        // A cluster goes with its last set, and another set may be about to join it.
        .concurrency(1)
        .timeout(Duration::from_secs(45))
        .backoff(Duration::from_millis(100), REFRESH)
        .reconcile_keys(reconcile, Arc::new(context))
}

/// The sets of each cluster whose credentials have got a problem, another one, or none any more.
fn with_new_problems(clusters: Clusters, names: ClusterNames) -> impl Stream<Item = Key> {
    let mut known = BTreeMap::new();
    clusters.changes().flat_map(move |()| {
        let before = std::mem::take(&mut known);
        let mut sets = Vec::new();
        for (key, _) in clusters.all() {
            let problem = clusters.problem(&key);
            if problem.as_ref() != before.get(&key) {
                sets.extend(names.users_of(&key));
            }
            known.extend(problem.map(|problem| (key, problem)));
        }
        stream::iter(sets)
    })
}

/// Each set some time after its status was written, which mends it if that was somebody else. The
/// delay keeps two operators that disagree from writing as fast as they can.
fn with_written_statuses(sets: &View<FollowSet>) -> impl Stream<Item = Key> + use<> {
    let written = sets.changes().filter_map(|change| {
        ready(match change {
            Change::Updated { old, new } if old.generation() == new.generation() => {
                Some(Key::from(&new))
            }
            _ => None,
        })
    });
    let later = written.map(|key| async {
        sleep(REFRESH).await;
        key
    });
    later.buffer_unordered(usize::MAX)
}

async fn reconcile(key: Key, context: Arc<Context>) -> Result<Action, Error> {
    let state = &context.state;
    let name = key.name.as_str();
    let Some(entry) = state.follow_sets.entry("", name)? else {
        state.withdraw(name).await;
        state.note_deleted(name);
        return Ok(Action::await_change());
    };
    let spec = spec_of::<FollowSetSpec, _>(&entry)?;
    let applied = match &spec {
        Ok(spec) => apply(&context, name, spec).await,
        Err(error) => Err(Readiness::stalled("Invalid", error)),
    };
    // An invalid edit leaves the spec before it running, but holds no cluster's name for it.
    if applied.is_err()
        && let Some(running) = state.placement(name)
        && context.names.conflict(&running.key).is_some()
    {
        state.withdraw(name).await;
    }
    state.note_applied(name);

    let resources = match state.placement(name) {
        Some(placement) => placement.state.status(name),
        None => Vec::new(),
    };
    let mut status = StatusUpdate::default();
    status.set_field("resources", json!(resources));
    status.remove_condition(KNOWN_VERSION);
    match &applied {
        Ok(Applied { spec, placement }) => {
            let problem = cluster_problem(state, placement);
            status.readiness(&problem.unwrap_or_else(|| judge(spec, &resources)));
            tell_doubt_about_version(&mut status, placement.state.cluster.connection(), spec);
        }
        Err(refusal) => status.readiness(refusal),
    }
    write_status(state, &entry, &status).await?;
    let runs_remotely = || {
        let placement = state.placement(name);
        placement.is_some_and(|placement| placement.key != ClusterKey::Local)
    };
    Ok(match applied {
        Err(refusal) if refusal.reason == BAD_KUBECONFIG => Action::requeue(RETRY_SECRET),
        // Its spec may no longer name that cluster, and then no event says that the name is taken.
        Err(_) if runs_remotely() => Action::requeue(REFRESH),
        _ => Action::await_change(),
    })
}

/// Puts a set in force in its cluster, and takes it out of any other. An invalid one changes nothing.
async fn apply<'a>(
    context: &Context,
    name: &str,
    spec: &'a FollowSetSpec,
) -> Result<Applied<'a>, Readiness> {
    let invalid = |error| Readiness::stalled("Invalid", error);
    let set = ValidSet::new(spec).map_err(invalid)?;
    let key = cluster_key(spec);
    let cluster = match connect(context, &key).await {
        Ok(cluster) => cluster,
        Err(refusal) => {
            context.state.withdraw(name).await;
            return Err(refusal);
        }
    };
    let placed = context.state.place(name, &set, key, &cluster).await;
    let placement = placed.map_err(invalid)?;
    Ok(Applied { spec, placement })
}

async fn connect(context: &Context, key: &ClusterKey) -> Result<Cluster, Readiness> {
    if let Some(conflict) = context.names.conflict(key) {
        return Err(Readiness::stalled("ClusterConflict", conflict));
    }
    let cluster = context.state.clusters.get(key).await;
    cluster.map_err(|error| Readiness::stalled(BAD_KUBECONFIG, error))
}

fn cluster_problem(state: &OperatorState, placement: &Placement) -> Option<Readiness> {
    if let Some(problem) = state.clusters.problem(&placement.key) {
        let message = format!("{problem}; the credentials from before are still in use");
        return Some(Readiness::stalled(BAD_KUBECONFIG, message));
    }
    match placement.state.cluster.connection().health() {
        Health::Unauthorized(cause) => Some(Readiness::stalled("Unauthorized", cause)),
        Health::Unreachable(cause) => Some(Readiness::reconciling("Unreachable", cause)),
        Health::Unknown | Health::Up => None,
    }
}

/// Sets KnownVersion, if the server is of a version that this release does not know.
fn tell_doubt_about_version(
    status: &mut StatusUpdate,
    connection: &Connection,
    spec: &FollowSetSpec,
) {
    let Some(doubt) = Doubt::about(connection) else {
        return;
    };
    let reason = match doubt {
        Doubt::NoAnswer => return,
        Doubt::UnknownVersion => "UnknownVersion",
        Doubt::NewerKubernetes(_) => "NewerKubernetes",
        Doubt::EmulatedVersion(_) => "EmulatedVersion",
    };
    let consequence = match &spec.quota {
        None => "",
        Some(quota) if quota.mode == Mode::Replenish && !quota.replenish_on_newer_kubernetes => {
            "; only counts of objects are corrected, and other drifts are reported, unless you set \
             quota.replenishOnNewerKubernetes"
        }
        Some(_) => "; quota may be counted differently there",
    };
    let message = format!("{doubt}{consequence}");
    status.condition(KNOWN_VERSION, false, reason, &message);
}

/// A set does as well as its worst resource. Of several that do equally badly, the first is named.
fn judge(spec: &FollowSetSpec, resources: &[ResourceStatus]) -> Readiness {
    let behind: Vec<_> = resources
        .iter()
        .filter(|row| !row.state.is_ready() && !spec.excuses(row))
        .collect();
    let Some(worst) = behind.iter().rev().max_by_key(|row| row.state) else {
        return Readiness::ready("Synced", "");
    };
    let more = match behind.len() - 1 {
        0 => String::new(),
        others => format!(" (and {others} more)"),
    };
    readiness_of(
        worst.state,
        format!("{}{more}: {}", worst.resource, worst.message),
    )
}
