//! Resources that the operator has come across and cannot read: kinds of owners, and what quotas count.
//!
//! Nobody has asked for these in a FollowSet, and any tenant can name one. So each is reported once,
//! with what to grant, and raises no alert.

use std::{collections::BTreeSet, time::Duration};

use futures::StreamExt;

use crate::{
    cache::{State, View},
    cluster::Cluster,
    connection::ResourceName,
    owners::Resolver,
    quota::Accountant,
};

/// Lets the changes of many views come together in one look.
const BETWEEN_LOOKS: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Gap {
    pub resource: ResourceName,
    pub needed_for: Purpose,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Purpose {
    Owners,
    Quota,
}

impl Purpose {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Owners => "owners",
            Self::Quota => "quota",
        }
    }
}

/// It may include resources that a FollowSet or a QuotaRule names too.
pub(super) fn find(
    resolver: &Resolver,
    accountant: &Accountant,
    is_gap: impl Fn(State) -> bool,
) -> BTreeSet<Gap> {
    let gap = |view: View, needed_for| {
        // Without pods nothing works, which every FollowSet with owners or quota has to show.
        (is_gap(view.status().state) && view.resource().as_str() != "pods").then(|| Gap {
            resource: view.resource().clone(),
            needed_for,
        })
    };
    let of_owners = resolver.views().into_iter();
    let of_quota = accountant.views().into_iter();
    of_owners
        .filter_map(|view| gap(view, Purpose::Owners))
        .chain(of_quota.filter_map(|view| gap(view, Purpose::Quota)))
        .collect()
}

/// Logs each forbidden one once. Only a served resource can be forbidden, which bounds what it remembers.
pub(super) async fn report(cluster: Cluster, resolver: Resolver, accountant: Accountant) {
    let mut changes = cluster.cache().status_changes();
    let mut reported = BTreeSet::new();
    while changes.next().await.is_some() {
        for gap in find(&resolver, &accountant, |state| state == State::Forbidden) {
            if reported.insert(gap.clone()) {
                log(cluster.name(), &gap);
            }
        }
        tokio::time::sleep(BETWEEN_LOOKS).await;
    }
}

fn log(
    cluster: &str,
    Gap {
        resource,
        needed_for,
    }: &Gap,
) {
    match needed_for {
        Purpose::Owners => tracing::warn!(
            cluster,
            "a kind of owners may not be listed; add {resource} to the chart's rbac.extraOwnerResources"
        ),
        Purpose::Quota => tracing::warn!(
            cluster,
            "{resource} may not be listed, so the quota keys that count them are unknown; \
             `watchkeeper rbac --from-cluster` prints what to grant"
        ),
    }
}
