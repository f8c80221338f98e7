//! A controller that was written for kube, running on watchkeeper's cache.
//!
//! It copies each ConfigMap that is labelled `example.com/mirror` into a Secret of the same name.
//! Only the two streams come from watchkeeper. They need kube's feature `unstable-runtime`.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams},
    core::{Expression, PartialObjectMeta, Selector},
    runtime::{Controller, WatchStreamExt, controller::Action, reflector},
};
use watchkeeper::{BoxError, cache::Scope, cluster::Cluster, connection::Credentials};

async fn reconcile(map: Arc<ConfigMap>, client: Arc<Client>) -> Result<Action, kube::Error> {
    let secret = Secret {
        metadata: ObjectMeta {
            name: Some(map.name_any()),
            owner_references: map.controller_owner_ref(&()).map(|owner| vec![owner]),
            ..ObjectMeta::default()
        },
        string_data: map.data.clone(),
        ..Secret::default()
    };
    let secrets =
        Api::<Secret>::namespaced(Client::clone(&client), &map.namespace().unwrap_or_default());
    secrets
        .patch(
            &map.name_any(),
            &PatchParams::apply("mirror"),
            &Patch::Apply(secret),
        )
        .await?;
    Ok(Action::await_change())
}

fn error_policy(_: Arc<ConfigMap>, _: &kube::Error, _: Arc<Client>) -> Action {
    Action::requeue(Duration::from_secs(5))
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let cluster = Cluster::connect(Credentials::infer()).await?;
    let mirrored = Selector::from(Expression::Exists("example.com/mirror".into()));
    let maps = cluster
        .cache()
        .follow::<ConfigMap>(Scope::all().labels(mirrored.try_into()?));
    let secrets = cluster
        .cache()
        .follow::<PartialObjectMeta<Secret>>(Scope::all());

    // With kube alone, each of the two would be `watcher(api, config)`.
    let (reader, writer) = reflector::store();
    let changed_maps = reflector(writer, maps.watcher_events()).applied_objects();
    let changed_secrets = secrets.watcher_events().touched_objects();

    let controller = Controller::for_stream(changed_maps, reader).owns_stream(changed_secrets);
    let mut results = controller
        .run(reconcile, error_policy, Arc::new(cluster.client()))
        .boxed();
    while let Some(result) = results.next().await {
        match result {
            Ok((map, _)) => println!("mirrored {map}"),
            Err(error) => eprintln!("{error}"),
        }
    }
    Ok(())
}
