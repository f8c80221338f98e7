//! One controller over every cluster of a map, as one worker for each.

use std::sync::Arc;

use futures::StreamExt;
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    cluster::{Cluster, Clusters},
    controller::{
        leader::gate::Duties,
        metrics::controller::ControllerMetrics,
        reconcile::{debug::Inspectors, plan::Runnable, worker::Worker},
    },
};

/// What the workers of one controller have in common.
pub(super) struct Across<B> {
    pub name: String,
    pub clusters: Clusters,
    /// Makes the controller for a cluster, or leaves that cluster out.
    pub build: B,
    pub duties: Duties,
    pub metrics: Arc<ControllerMetrics>,
    pub inspectors: Option<Inspectors>,
}

/// A cluster for which `build` has been called, whether that gave it a worker or not.
struct Member {
    cluster: Cluster,
    _stop_worker: DropGuard,
}

impl<B: Fn(&Cluster) -> Option<Runnable>> Across<B> {
    /// Follows the map until `stop`, and then waits for the workers. Dropping it cancels them.
    pub async fn run(self, stop: CancellationToken) {
        let mut changes = self.clusters.changes();
        let mut workers = JoinSet::new();
        let mut members = Vec::<Member>::new();
        loop {
            let present = self.clusters.all();
            members.retain(|member| present.iter().any(|(_, other)| *other == member.cluster));
            for (_, cluster) in present {
                if members.iter().all(|member| member.cluster != cluster) {
                    members.push(self.start(cluster, stop.child_token(), &mut workers));
                }
            }
            tokio::select! {
                () = stop.cancelled() => break,
                Some(()) = changes.next() => {}
                Some(_) = workers.join_next() => {}
            }
        }
        while workers.join_next().await.is_some() {}
    }

    fn start(
        &self,
        cluster: Cluster,
        stop: CancellationToken,
        workers: &mut JoinSet<()>,
    ) -> Member {
        if let Some(mut controller) = (self.build)(&cluster) {
            controller.rename(&self.name);
            let worker = Worker::new(
                controller,
                cluster.name(),
                self.duties.clone(),
                self.metrics.clone(),
                self.inspectors.as_ref(),
            );
            workers.spawn(worker.run(stop.clone()));
        }
        Member {
            cluster,
            _stop_worker: stop.drop_guard(),
        }
    }
}
