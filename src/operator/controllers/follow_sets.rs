//! The FollowSet controller. Every replica applies the sets, and the leader writes their status.

use std::{sync::Arc, time::Duration};

use futures::{Stream, StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::status::{Error, Stored, Verdict, all_keys, write_status};
use crate::{
    cache::{Query, ResourceStatus},
    cluster::{Cluster, ClusterKey, condition, set_condition},
    connection::{Connection, Health},
    controller::{Action, Controller, Key, Runnable, predicate},
    crds::{FollowSet, FollowSetSpec, FollowSetStatus, Mode},
    operator::state::{ClusterState, OperatorState},
    quota::Doubt,
};

/// Object counts change all the time, and are not worth a write each.
const REFRESH_COUNTS: Duration = Duration::from_secs(10);
/// The operator may get a kubeconfig's Secret but not watch it, so no event says that it is mended.
const RETRY_SECRET: Duration = Duration::from_secs(3);
const KNOWN_VERSION: &str = "KnownVersion";
const BAD_KUBECONFIG: &str = "BadKubeconfig";

/// A set that is in force.
struct Applied<'a> {
    spec: &'a FollowSetSpec,
    key: ClusterKey,
    cluster: Arc<ClusterState>,
}

/// `statuses` yields each set whose status may have changed.
pub(in crate::operator) fn controller(
    state: &Arc<OperatorState>,
    statuses: impl Stream<Item = Key> + Send + 'static,
) -> Runnable {
    let edits = || predicate::when(&state.follow_sets, predicate::generation_changed);
    let sets = state.follow_sets.clone();
    let all_sets = move || all_keys(&sets);
    let on_edit = all_sets.clone();
    Controller::new("followset", edits())
        // One set can take or free a cluster's name for another.
        .watches(edits(), move |_| on_edit())
        .triggers(
            state
                .clusters
                .changes()
                .flat_map(move |()| stream::iter(all_sets())),
        )
        .triggers(statuses)
        .on_every_replica()
        // Withdrawing one set drops unused clusters, and another set's may be unused for a moment.
        .concurrency(1)
        .timeout(Duration::from_secs(45))
        .backoff(Duration::from_millis(100), REFRESH_COUNTS)
        .reconcile_keys(reconcile, state.clone())
}

async fn reconcile(key: Key, state: Arc<OperatorState>) -> Result<Action, Error> {
    let name = key.name.as_str();
    let Some(entry) = state.follow_sets.entry("", name)? else {
        state.withdraw(name, None).await;
        state.note_deleted(name);
        return Ok(Action::await_change());
    };
    let stored = Stored::<FollowSetSpec, FollowSetStatus>::read(&entry)?;
    let applied = match &stored.spec {
        Ok(spec) => apply(&state, name, spec).await,
        Err(error) => Err(Verdict::stalled("Invalid", error)),
    };
    state.note_applied(name);

    let object = FollowSet {
        metadata: stored.metadata,
        spec: FollowSetSpec::default(),
        status: None,
    };
    let mut status = stored.status.clone();
    status.observed_generation = entry.generation();
    let mut known_version = None;
    let verdict = match &applied {
        Ok(applied) => {
            status.resources = applied.cluster.status(name);
            known_version =
                doubt_about_version(&object, applied.cluster.cluster.connection(), applied.spec);
            cluster_problem(&state, applied).unwrap_or_else(|| judge(&status.resources))
        }
        Err(refusal) => {
            status.resources.clear();
            refusal.clone()
        }
    };
    verdict.set_conditions(&object, &mut status.conditions);
    match known_version {
        Some(doubt) => {
            set_condition(&mut status.conditions, doubt);
        }
        None => status
            .conditions
            .retain(|condition| condition.type_ != KNOWN_VERSION),
    }
    if status != stored.status {
        write_status(&state, &object, &status).await?;
    }
    Ok(match applied {
        Err(refusal) if refusal.reason == BAD_KUBECONFIG => Action::requeue(RETRY_SECRET),
        // A standby writes no counts, and reconciles every set when it comes to lead.
        // The leader also looks again at a refused set, as no change of a status wakes it.
        _ if state.leadership.is_leader() => Action::requeue(REFRESH_COUNTS),
        _ => Action::await_change(),
    })
}

/// Puts a set in force in its cluster, and takes it out of any other.
async fn apply<'a>(
    state: &OperatorState,
    name: &str,
    spec: &'a FollowSetSpec,
) -> Result<Applied<'a>, Verdict> {
    let key = cluster_key(spec);
    let cluster = match connect(state, &key).await {
        Ok(cluster) => state.state_of(&cluster),
        Err(refusal) => {
            state.withdraw(name, None).await;
            return Err(refusal);
        }
    };
    let result = cluster.apply(name, spec);
    state.withdraw(name, Some(&cluster.cluster)).await;
    result.map_err(|error| Verdict::stalled("Invalid", error))?;
    Ok(Applied { spec, key, cluster })
}

async fn connect(state: &OperatorState, key: &ClusterKey) -> Result<Cluster, Verdict> {
    if let Some(cause) = conflict(state, key) {
        return Err(Verdict::stalled("ClusterConflict", cause));
    }
    let cluster = state.clusters.get(key).await;
    cluster.map_err(|error| Verdict::stalled(BAD_KUBECONFIG, error))
}

fn cluster_key(spec: &FollowSetSpec) -> ClusterKey {
    let Some(cluster) = spec.cluster.clone() else {
        return ClusterKey::Local;
    };
    ClusterKey::Secret {
        cluster: cluster.name,
        secret: cluster.kubeconfig_secret_ref.name,
        key: cluster.kubeconfig_secret_ref.key,
    }
}

/// A name means one cluster, and the oldest set that uses it says which.
fn conflict(state: &OperatorState, key: &ClusterKey) -> Option<String> {
    let ClusterKey::Secret { cluster: name, .. } = key else {
        return None;
    };
    if name == state.local.cluster.name() {
        return Some(format!(
            "{name:?} is the name of the operator's own cluster"
        ));
    }
    let mut sets = state.follow_sets.entries(&Query::all()).ok()?;
    sets.sort_by_key(|set| set.created());
    let uses_name = |set: &Arc<FollowSet>| {
        set.spec
            .cluster
            .as_ref()
            .is_some_and(|cluster| cluster.name == *name)
    };
    let oldest = sets
        .iter()
        .filter_map(|set| set.object().ok())
        .find(uses_name)?;
    if cluster_key(&oldest.spec) == *key {
        return None;
    }
    let oldest = kube::ResourceExt::name_any(&*oldest);
    Some(format!(
        "the FollowSet {oldest} gives the cluster {name:?} another Secret or key"
    ))
}

fn cluster_problem(state: &OperatorState, applied: &Applied<'_>) -> Option<Verdict> {
    if let Some(problem) = state.clusters.problem(&applied.key) {
        let message = format!("{problem}; the credentials from before are still in use");
        return Some(Verdict::stalled(BAD_KUBECONFIG, message));
    }
    match applied.cluster.cluster.connection().health() {
        Health::Unauthorized(cause) => Some(Verdict::stalled("Unauthorized", cause)),
        Health::Unreachable(cause) => Some(Verdict::reconciling("Unreachable", cause)),
        Health::Unknown | Health::Up => None,
    }
}

/// KnownVersion, if the server is of a version that this release does not know.
fn doubt_about_version(
    object: &FollowSet,
    connection: &Connection,
    spec: &FollowSetSpec,
) -> Option<Condition> {
    let doubt = Doubt::about(connection)?;
    let reason = match doubt {
        Doubt::NoAnswer => return None,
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
    Some(condition(object, KNOWN_VERSION, false, reason, &message))
}

/// A set does as well as its worst resource. Of several that do equally badly, the first is named.
fn judge(resources: &[ResourceStatus]) -> Verdict {
    let behind: Vec<_> = resources
        .iter()
        .filter(|row| !row.state.is_ready())
        .collect();
    let Some(worst) = behind.iter().rev().max_by_key(|row| row.state) else {
        return Verdict::ready("Synced", "");
    };
    let more = match behind.len() - 1 {
        0 => String::new(),
        others => format!(" (and {others} more)"),
    };
    Verdict::of(
        worst.state,
        format!("{}{more}: {}", worst.resource, worst.message),
    )
}
