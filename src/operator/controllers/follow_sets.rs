//! The FollowSet controller. Every replica applies the sets, and the leader writes their status.

use std::{sync::Arc, time::Duration};

use futures::{Stream, StreamExt, stream};

use super::status::{Stored, Verdict};
use crate::operator::{
    FollowSet, FollowSetSpec, FollowSetStatus, state::ClusterState, state::OperatorState,
};
use crate::{
    BoxError,
    cache::{Query, View},
    cluster::{ClusterKey, condition, set_condition},
    connection::{Connection, Health},
    controller::{Action, Controller, Key, Runnable, predicate},
    quota::{Doubt, Mode},
};

/// Object counts change all the time, and are not worth a write each.
const REFRESH: Duration = Duration::from_secs(10);
const RETRY_SECRET: Duration = Duration::from_secs(3);
const KNOWN_VERSION: &str = "KnownVersion";

pub(in crate::operator) fn controller(
    fleet: &Arc<OperatorState>,
    notices: impl Stream<Item = ()> + Send + 'static,
) -> Runnable {
    let (sets, for_edits, for_notices) = (
        &fleet.follow_sets,
        fleet.follow_sets.clone(),
        fleet.follow_sets.clone(),
    );
    let notices = stream::select(notices, fleet.clusters.changes());
    Controller::new(
        "followset",
        predicate::when(sets, predicate::generation_changed),
    )
    // One set can take or free a cluster's name for another.
    .watches(
        predicate::when(sets, predicate::generation_changed),
        move |_| all_keys(&for_edits),
    )
    .triggers(notices.flat_map(move |()| stream::iter(all_keys(&for_notices))))
    .on_every_replica()
    .concurrency(1)
    .timeout(Duration::from_secs(45))
    .backoff(Duration::from_millis(100), REFRESH)
    .reconcile_keys(reconcile, fleet.clone())
}

pub(super) fn all_keys<K>(view: &View<K>) -> Vec<Key> {
    view.accept_stale()
        .entries(&Query::all())
        .unwrap_or_default()
        .iter()
        .map(Key::from)
        .collect()
}

async fn reconcile(key: Key, fleet: Arc<OperatorState>) -> Result<Action, BoxError> {
    let Some(entry) = fleet.follow_sets.entry("", &key.name)? else {
        fleet.withdraw(&key.name, None).await;
        fleet.seen.lock().remove(&key.name);
        fleet.sets_changed.send_replace(());
        return Ok(Action::await_change());
    };
    let stored = Stored::<FollowSetSpec, FollowSetStatus>::read(&entry)?;
    let applied = match &stored.spec {
        Ok(spec) => apply(&fleet, &key.name, spec).await,
        Err(cause) => Err(Verdict::Stalled("Invalid", cause.clone())),
    };
    fleet.seen.lock().insert(key.name.clone());
    fleet.sets_changed.send_replace(());

    let mut status = FollowSetStatus {
        observed_generation: entry.generation(),
        resources: Vec::new(),
        ..stored.status.clone()
    };
    let verdict = applied
        .as_ref()
        .map_or_else(Verdict::clone, |(site, cluster)| {
            status.resources = site.status(&key.name);
            cluster_problem(&fleet, site, cluster).unwrap_or_else(|| judge(&status))
        });
    let object = FollowSet {
        metadata: stored.metadata,
        spec: FollowSetSpec::default(),
        status: None,
    };
    verdict.write(&object, &mut status.conditions);
    let doubt = match (&applied, &stored.spec) {
        (Ok((site, _)), Ok(spec)) => doubt_about_version(site.cluster.connection(), spec),
        _ => None,
    };
    match doubt {
        Some((reason, message)) => {
            set_condition(
                &mut status.conditions,
                condition(&object, KNOWN_VERSION, false, reason, &message),
            );
        }
        None => status
            .conditions
            .retain(|condition| condition.type_ != KNOWN_VERSION),
    }
    if status != stored.status {
        fleet.write_status(&object, &status).await?;
    }
    Ok(Action::requeue(if applied.is_ok() {
        REFRESH
    } else {
        RETRY_SECRET
    }))
}

async fn apply(
    fleet: &OperatorState,
    name: &str,
    spec: &FollowSetSpec,
) -> Result<(Arc<ClusterState>, ClusterKey), Verdict> {
    let key = cluster_key(spec);
    let cluster = match conflict(fleet, &key) {
        Some(cause) => Err(Verdict::Stalled("ClusterConflict", cause)),
        None => fleet
            .clusters
            .get(&key)
            .await
            .map_err(|error| Verdict::Stalled("BadKubeconfig", error.to_string())),
    };
    let site = cluster
        .as_ref()
        .map(|cluster| fleet.site(cluster))
        .map_err(Verdict::clone);
    let applied = site.and_then(|site| {
        site.apply(name, spec)
            .map(|()| site)
            .map_err(|cause| Verdict::Stalled("Invalid", cause))
    });
    fleet.withdraw(name, cluster.as_ref().ok()).await;
    Ok((applied?, key))
}

fn cluster_key(spec: &FollowSetSpec) -> ClusterKey {
    spec.cluster.clone().map_or(ClusterKey::Local, |cluster| {
        let secret = cluster.kubeconfig_secret_ref;
        ClusterKey::Secret {
            cluster: cluster.name,
            secret: secret.name,
            key: secret.key,
        }
    })
}

/// A name means one cluster, and the oldest set that uses it says which.
fn conflict(fleet: &OperatorState, key: &ClusterKey) -> Option<String> {
    let ClusterKey::Secret { cluster: name, .. } = key else {
        return None;
    };
    if name == fleet.local.cluster.name() {
        return Some(format!(
            "{name:?} is the name of the operator's own cluster"
        ));
    }
    let mut sets = fleet.follow_sets.entries(&Query::all()).ok()?;
    sets.sort_by_key(|set| set.created());
    let uses_name = |spec: &FollowSetSpec| {
        spec.cluster
            .as_ref()
            .is_some_and(|cluster| cluster.name == *name)
    };
    let (oldest, spec) = sets
        .iter()
        .filter_map(|set| Some((set, set.object().ok()?.spec.clone())))
        .find(|(_, spec)| uses_name(spec))?;
    (cluster_key(&spec) != *key)
        .then(|| format!("the FollowSet {oldest} gives the cluster {name:?} another Secret or key"))
}

fn cluster_problem(
    fleet: &OperatorState,
    site: &ClusterState,
    key: &ClusterKey,
) -> Option<Verdict> {
    if let Some(problem) = fleet.clusters.problem(key) {
        return Some(Verdict::Stalled(
            "BadKubeconfig",
            format!("{problem}; the credentials from before are still in use"),
        ));
    }
    match site.cluster.connection().health() {
        Health::Unauthorized(cause) => Some(Verdict::Stalled("Unauthorized", cause)),
        Health::Unreachable(cause) => Some(Verdict::Reconciling("Unreachable", cause)),
        _ => None,
    }
}

/// The reason and the message, if the server is of a version that this release does not know.
fn doubt_about_version(
    connection: &Connection,
    spec: &FollowSetSpec,
) -> Option<(&'static str, String)> {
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
    Some((reason, format!("{doubt}{consequence}")))
}

fn judge(status: &FollowSetStatus) -> Verdict {
    let behind: Vec<_> = status
        .resources
        .iter()
        .filter(|row| !row.state.is_ready())
        .collect();
    let Some(worst) = behind.iter().rev().max_by_key(|row| row.state) else {
        return Verdict::Ready("Synced", String::new());
    };
    let more = if behind.len() > 1 {
        format!(" (and {} more)", behind.len() - 1)
    } else {
        String::new()
    };
    Verdict::of(
        worst.state,
        format!("{}{more}: {}", worst.resource, worst.message),
    )
}
