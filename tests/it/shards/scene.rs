//! A group of replicas, and a namespace with a map in each of its shards.

use k8s_openapi::api::core::v1::ConfigMap;
use watchkeeper::{
    cache::{Scope, View, shard_of},
    cluster::Cluster,
    controller::{Election, Runnable, Runtime, RuntimeBuilder},
};

use crate::support::*;

pub struct Group {
    /// Its namespace has the Leases, and is the name of the group.
    pub home: Admin,
    /// One for each shard, in order.
    pub tenants: Vec<Admin>,
}

/// The first namespace called `PREFIX-N` that is in a shard.
pub fn namespace_in(prefix: &str, shard: u32, count: u32) -> String {
    let mut names = (0..).map(|number| format!("{prefix}-{number}"));
    names.find(|name| shard_of(name, count) == shard).unwrap()
}

impl Group {
    pub async fn new(name: &str, count: u32) -> Self {
        let mut group = Self {
            home: Admin::shared(name).await,
            tenants: Vec::new(),
        };
        for shard in 0..count {
            let tenant = group.home.within(&namespace_in(name, shard, count)).await;
            group.put(&tenant, &format!("m{shard}"), "").await;
            group.tenants.push(tenant);
        }
        group
    }

    pub async fn put(&self, tenant: &Admin, name: &str, value: &str) {
        let labels = json!({"group": self.home.namespace});
        let map = json!({"metadata": {"labels": labels}, "data": {"value": value}});
        tenant.put("configmaps", name, map).await;
    }

    /// Its objects, through a watch of all namespaces.
    pub fn scope(&self) -> Scope {
        Scope::all().labels(format!("group={}", self.home.namespace).parse().unwrap())
    }

    pub fn maps(&self, cluster: &Cluster) -> View<ConfigMap> {
        cluster.cache().follow(self.scope())
    }

    pub fn election(&self, identity: &str) -> Election {
        Election::new(&self.home.namespace)
            .namespace(&self.home.namespace)
            .identity(identity)
            .retry_period(seconds(1))
    }

    pub fn builder(&self, cluster: &Cluster, identity: &str) -> RuntimeBuilder {
        Runtime::builder(cluster).shards(self.election(identity), self.tenants.len() as u32)
    }

    pub async fn start(&self, cluster: &Cluster, identity: &str, controller: Runnable) -> Runtime {
        self.builder(cluster, identity)
            .controller(controller)
            .start()
            .await
            .unwrap()
    }
}

pub async fn new_cluster() -> Cluster {
    shared().await.cluster().await.unwrap()
}

pub async fn comes_to_hold(runtime: &Runtime, shards: &[u32]) {
    eventually(&format!("it holds {shards:?}"), async || {
        equal(runtime.shards_held(), shards)
    })
    .await;
}

pub async fn comes_to_note(log: &Log, line: &str) {
    eventually(line, async || containing(log.lines().join("\n"), line)).await;
}
