//! watchkeeper with its defaults, and an index by owner.

mod children;
mod dropping;
mod shards;

use std::{convert::Infallible, hint::black_box, sync::Arc, time::Duration};

use anyhow::Result;
use clap::Parser;
use watchkeeper::{
    cache::{Index, Object, Policy, Query, Scope, View},
    cluster::Cluster,
    controller::{Action, Controller, Runtime},
    k8s_openapi::api::core::v1::{ConfigMap, Pod},
};
use watchkeeper_benches::{
    Contender, Expiry, Key, Machine, Options, Read, Resource, Tally, serve, written_at,
};

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(namespace) = &options.sites_in {
        let cluster = Cluster::connect(Expiry::default().client(&options).await?).await?;
        return children::run(&cluster, namespace).await;
    }
    if let Some(group) = &options.shards_of {
        let cluster = Cluster::connect(Expiry::default().client(&options).await?).await?;
        return shards::run(&cluster, group).await;
    }
    if options.drop_events {
        return dropping::run(Expiry::default().client(&options).await?, options.resource).await;
    }
    match options.resource {
        Resource::Pods => run::<Pod>(&options).await,
        Resource::ConfigMaps => run::<ConfigMap>(&options).await,
        Resource::Machines => run::<Machine>(&options).await,
    }
}

async fn run<K: Object<DynamicType = ()>>(options: &Options) -> Result<()> {
    let expiry = Expiry::default();
    let tally = Arc::<Tally>::default();
    let cluster = Cluster::connect(expiry.client(options).await?).await?;
    if options.streaming {
        cluster
            .cache()
            .set_policy(Policy::default().streaming_lists());
    }
    let packed = cluster.cache().follow::<K>(Scope::all());
    let decoded = cluster.cache().follow::<K>(Scope::all().keep_decoded());
    let by_owner = Index::of_metadata(|entry| entry.controller().map(|owner| owner.uid.clone()));
    packed.build_index(&by_owner)?;

    let reconcile = async |object: Arc<K>, tally: Arc<Tally>| {
        tally.note(object.meta());
        Ok::<_, Infallible>(Action::await_change())
    };
    let runtime = Runtime::builder(&cluster).start().await?;
    runtime.add(Controller::new("bench", &packed).reconcile(reconcile, tally.clone()))?;
    let views = Views {
        packed,
        decoded,
        by_owner,
    };
    serve(views, &tally, &expiry).await
}

struct Views<K> {
    packed: View<K>,
    /// It shares the watch and the objects of `packed`, and costs nothing until it is read.
    decoded: View<K>,
    by_owner: Index,
}

impl<K: Object> Contender for Views<K> {
    async fn synced(&self) -> Result<()> {
        Ok(self.packed.synced(Duration::from_secs(600)).await?)
    }

    async fn written_at(&self, key: &Key) -> Option<u64> {
        match self.packed.get(&key.namespace, &key.name).await {
            Ok(Some(object)) => written_at(object.meta()),
            // The harness asks again until the write shows, and fails at its deadline.
            Ok(None) | Err(_) => None,
        }
    }

    async fn read(&self, read: &Read) -> Result<usize> {
        Ok(match read {
            Read::Keys { keys, .. } => {
                let mut found = 0;
                for key in keys {
                    let object = black_box(self.packed.get(&key.namespace, &key.name).await?);
                    if object.is_some() {
                        found += 1;
                    }
                }
                found
            }
            Read::Label { namespace, app } => {
                let query = Query::namespace(namespace).labels(format!("app={app}").parse()?);
                black_box(self.packed.entries(&query)?).len()
            }
            Read::Owner { namespace, uid } => {
                let query = Query::namespace(namespace).index(&self.by_owner, uid);
                black_box(self.packed.entries(&query)?).len()
            }
            Read::Namespace { namespace, shared } => {
                let view = if *shared { &self.decoded } else { &self.packed };
                black_box(view.list(&Query::namespace(namespace)).await?).len()
            }
        })
    }
}
