//! kube's reflector without managedFields, under the loop that its `Controller` runs.
//!
//! `Controller` itself takes a modified stream only with an unstable feature, so this calls its
//! `applier`. That spares kube a task a reconcile.

use std::{convert::Infallible, fmt::Debug, hint::black_box, pin::pin, sync::Arc};

use anyhow::Result;
use clap::Parser;
use futures::{StreamExt, future};
use watchkeeper::{
    cache::Object,
    k8s_openapi::api::core::v1::{ConfigMap, Pod},
    kube::{
        Api, ResourceExt,
        runtime::{
            WatchStreamExt, applier,
            controller::{Action, Config, trigger_self},
            reflector::{self, ObjectRef, Store},
            watcher,
        },
    },
};
use watchkeeper_benches::{
    CONCURRENCY, Contender, Expiry, Key, Machine, Options, Read, Resource, Tally, serve, written_at,
};

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    match options.resource {
        Resource::Pods => run::<Pod>(&options).await,
        Resource::ConfigMaps => run::<ConfigMap>(&options).await,
        Resource::Machines => run::<Machine>(&options).await,
    }
}

async fn run<K: Object<DynamicType = ()> + Clone + Debug>(options: &Options) -> Result<()> {
    let expiry = Expiry::default();
    let tally = Arc::<Tally>::default();
    let api = Api::<K>::all(expiry.client(options).await?);
    let config = watcher::Config::default();
    let config = if options.streaming {
        config.streaming_lists()
    } else {
        config
    };
    let (store, writer) = reflector::store();
    let objects = watcher(api, config)
        .default_backoff()
        .modify(|object| object.meta_mut().managed_fields = None)
        .reflect(writer)
        .applied_objects();

    let reconcile = |object: Arc<K>, tally: Arc<Tally>| {
        tally.note(object.meta());
        future::ok::<_, Infallible>(Action::await_change())
    };
    let controller = applier(
        reconcile,
        |_, _, _| Action::await_change(),
        tally.clone(),
        store.clone(),
        trigger_self(objects, ()),
        Config::default().concurrency(CONCURRENCY),
    );
    // The controller runs only while its stream is polled.
    tokio::spawn(async move {
        let mut outcomes = pin!(controller);
        while outcomes.next().await.is_some() {}
    });
    serve(Reflector(store), &tally, &expiry).await
}

struct Reflector<K: Object<DynamicType = ()>>(Store<K>);

impl<K: Object<DynamicType = ()> + Clone> Reflector<K> {
    fn get(&self, key: &Key) -> Option<Arc<K>> {
        self.0
            .get(&ObjectRef::new(&key.name).within(&key.namespace))
    }

    /// The store has no indexes, so every list is a scan.
    fn count(&self, namespace: &str, is_wanted: impl Fn(&K) -> bool) -> usize {
        let is_hit =
            |object: &K| object.meta().namespace.as_deref() == Some(namespace) && is_wanted(object);
        black_box(self.0.state_filter(is_hit)).len()
    }
}

impl<K: Object<DynamicType = ()> + Clone> Contender for Reflector<K> {
    async fn synced(&self) -> Result<()> {
        Ok(self.0.wait_until_ready().await?)
    }

    async fn written_at(&self, key: &Key) -> Option<u64> {
        written_at(self.get(key)?.meta())
    }

    async fn read(&self, read: &Read) -> Result<usize> {
        Ok(match read {
            Read::Keys { keys, .. } => keys
                .iter()
                .filter_map(|key| black_box(self.get(key)))
                .count(),
            Read::Label { namespace, app } => {
                self.count(namespace, |object| object.labels().get("app") == Some(app))
            }
            Read::Owner { namespace, uid } => self.count(namespace, |object| {
                object
                    .owner_references()
                    .iter()
                    .any(|owner| owner.uid == *uid)
            }),
            Read::Namespace { namespace, .. } => self.count(namespace, |_| true),
        })
    }
}
