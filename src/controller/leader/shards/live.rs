//! Runs a member against the API server and the workers.
//!
//! A round is due at each retry period, since a replica shows that it is alive by writing. It comes
//! sooner when another replica's claims change, or the last turn of a draining shard ends.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::{
    FutureExt, StreamExt,
    future::{ready, select_all},
    stream::BoxStream,
};
use http::StatusCode;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, PostParams, Preconditions},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    holdings::Holdings,
    lease::{CLAIMS, GROUP_LABEL},
    member::{Member, Surroundings},
};
use crate::{
    cache::{Cache, Change, Entry, Scope},
    cluster::Cluster,
    connection::explain,
    controller::leader::election::Election,
};

/// Lets the changes of many replicas come together in one round.
const BETWEEN_ROUNDS: Duration = Duration::from_millis(50);

/// Takes part until `resign`, and then hands the shards on. A draining shard's turns get `grace` to end.
pub(in crate::controller) async fn run(
    election: Election,
    cluster: Cluster,
    holdings: Holdings,
    grace: Duration,
    resign: CancellationToken,
) {
    let client = cluster.client();
    let namespace = election.namespace.clone();
    let namespace = namespace.unwrap_or_else(|| client.default_namespace().into());
    let suffix = fastrand::u64(..) ^ u64::from(std::process::id());
    let mut member = Member::new(election.clone(), holdings.count(), suffix);
    let news = news(&cluster, &namespace, &election.name, member.lease_name());
    let mut live = Live {
        election,
        api: Api::namespaced(client, &namespace),
        holdings,
        grace,
        draining: BTreeMap::new(),
        held: BTreeSet::new(),
        problem: None,
    };
    resign
        .run_until_cancelled(live.take_part(&mut member, news))
        .await;
    let left = timeout(live.election.retry, member.leave(&mut live)).await;
    if let Ok(Err(error)) = left {
        tracing::warn!(
            error = explain(&error),
            "cannot release the shards; they will expire"
        );
    }
}

/// Yields when another replica has come, gone or changed its claims.
fn news(cluster: &Cluster, namespace: &str, group: &str, own: String) -> BoxStream<'static, ()> {
    // The name has been checked.
    let selector = format!("{GROUP_LABEL}={group}").parse().unwrap_or_default();
    // It must not count against the cluster's own cache being synced.
    let cache = Cache::new(cluster.connection().clone());
    let leases = cache.follow::<Lease>(Scope::namespace(namespace).labels(selector));
    let gist = |entry: &Entry<Lease>| {
        let lease = entry.object().ok()?;
        let holder = lease.spec.as_ref()?.holder_identity.clone();
        Some((holder, lease.annotations().get(CLAIMS).cloned()))
    };
    let changes = leases.changes().with_arrival().filter(move |(change, _)| {
        let is_renewal = matches!(change, Change::Updated { old, new } if gist(old) == gist(new));
        ready(change.entry().name() != own && !is_renewal)
    });
    changes.map(drop).boxed()
}

struct Live {
    election: Election,
    api: Api<Lease>,
    holdings: Holdings,
    grace: Duration,
    /// When the turns of each draining shard are cancelled.
    draining: BTreeMap<u32, Instant>,
    held: BTreeSet<u32>,
    /// So that one that repeats is logged once.
    problem: Option<String>,
}

impl Live {
    async fn take_part(&mut self, member: &mut Member, mut news: BoxStream<'static, ()>) {
        loop {
            while news.next().now_or_never().flatten().is_some() {}
            let next_round = Instant::now() + self.election.retry;
            // Half of the deadline leaves time for another try after a request that hangs.
            let round = timeout(self.election.renew_deadline / 2, member.round(self)).await;
            let has_succeeded = matches!(round, Ok(Ok(_)));
            match round {
                Ok(Ok(true)) => continue,
                Ok(Ok(false)) => self.note(member.obstacle().map(ToString::to_string)),
                // Another replica has written the fence first.
                Ok(Err(kube::Error::Api(status))) if status.code == StatusCode::CONFLICT => {}
                Ok(Err(error)) => self.note(Some(explain(&error))),
                Err(_) => self.note(Some("the API server does not answer".into())),
            }
            self.holdings.set_report(self.report(member));
            tokio::select! {
                () = sleep_until(next_round) => {}
                Some(()) = news.next() => sleep(BETWEEN_ROUNDS).await,
                () = self.one_has_drained(), if has_succeeded && !self.draining.is_empty() => {}
            }
        }
    }

    async fn one_has_drained(&self) {
        let drained = |shard: &u32| self.holdings.turns(*shard).wait().boxed();
        if !self.draining.is_empty() {
            select_all(self.draining.keys().map(drained)).await;
        }
    }

    fn note(&mut self, problem: Option<String>) {
        if let Some(cause) = problem.as_ref().filter(|_| problem != self.problem) {
            tracing::warn!(name = self.election.name, cause, "cannot take shards");
        }
        self.problem = problem;
    }

    fn report(&self, member: &Member) -> Value {
        let others = member.peers().map(|(_, peer)| {
            json!({"identity": peer.identity, "count": peer.count, "shards": peer.claims})
        });
        json!({
            "name": self.election.name,
            "identity": self.election.identity,
            "draining": Vec::from_iter(self.draining.keys()),
            "problem": self.problem,
            "others": Value::from_iter(others),
        })
    }
}

impl Surroundings for Live {
    type Error = kube::Error;

    fn now(&self) -> Instant {
        Instant::now()
    }

    async fn put(&mut self, lease: &Lease) -> kube::Result<Lease> {
        let params = PostParams::default();
        match lease.metadata.resource_version {
            Some(_) => self.api.replace(&lease.name_any(), &params, lease).await,
            None => self.api.create(&params, lease).await,
        }
    }

    async fn list(&mut self) -> kube::Result<Vec<Lease>> {
        let group = &self.election.name;
        let params = ListParams::default().labels(&format!("{GROUP_LABEL}={group}"));
        let mut leases = self.api.list(&params).await?.items;
        // An election's Lease does not have the label.
        if leases.iter().all(|lease| lease.name_any() != *group) {
            leases.extend(self.api.get_opt(group).await?);
        }
        Ok(leases)
    }

    async fn delete(&mut self, lease: &Lease) -> kube::Result<()> {
        let params = DeleteParams::default().preconditions(Preconditions {
            resource_version: lease.resource_version(),
            uid: None,
        });
        self.api.delete(&lease.name_any(), &params).await?;
        Ok(())
    }

    fn hold(&mut self, shards: &BTreeSet<u32>, until: Instant) {
        self.draining.retain(|shard, _| shards.contains(shard));
        self.holdings.hold(shards, until);
        if self.held != *shards {
            self.held.clone_from(shards);
            tracing::info!(name = self.election.name, ?shards, "holding shards");
        }
    }

    fn drain(&mut self, shard: u32) -> bool {
        let now = Instant::now();
        let grace = self.grace.min(Duration::from_secs(u32::MAX.into()));
        let deadline = *self.draining.entry(shard).or_insert(now + grace);
        let turns = self.holdings.turns(shard);
        turns.close();
        if !turns.is_empty() && now >= deadline {
            tracing::warn!(shard, "cancelling reconciles that outlasted the handover");
        }
        turns.is_empty() || now >= deadline
    }

    fn is_stopping(&self) -> bool {
        self.holdings.is_stopping()
    }
}
