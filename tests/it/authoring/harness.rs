//! The harness finds what is wrong with operators that were made so. `examples/website` has tests
//! of one that is right.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube::{Api, ResourceExt, api::PostParams};
use watchkeeper::{
    BoxError,
    cache::{Scope, View},
    cluster::{Cluster, Right, Writer},
    controller::{Action, Controller, Runtime, RuntimeBuilder},
    testing::{Harness, HarnessError},
};

use crate::support::*;

const MAP: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: m}}";

struct Context {
    cluster: Cluster,
    writer: Writer,
    secrets: View<Secret>,
    /// It lasts until a restart.
    is_done: AtomicBool,
}

/// An operator that reconciles the maps of its own namespace, and owns the Secrets there.
fn operator<F: Future<Output = Result<Action, BoxError>> + Send + 'static>(
    reconcile: impl Fn(Arc<ConfigMap>, Arc<Context>) -> F + Copy + Send + Sync + 'static,
) -> impl Fn(&Cluster) -> RuntimeBuilder + Send + Sync + 'static {
    move |cluster| {
        let here = Scope::namespace(cluster.client().default_namespace());
        let secrets = cluster.cache().follow::<Secret>(here.clone());
        let context = Context {
            cluster: cluster.clone(),
            writer: cluster.writer("maps"),
            secrets: secrets.clone(),
            is_done: AtomicBool::new(false),
        };
        let controller = Controller::new("maps", &cluster.cache().follow::<ConfigMap>(here));
        let controller = controller.owns(&secrets);
        Runtime::builder(cluster).controller(controller.reconcile(reconcile, Arc::new(context)))
    }
}

fn secret(name: &str) -> Secret {
    let mut secret = Secret::default();
    secret.metadata.name = Some(name.into());
    secret
}

impl Context {
    async fn lacks(&self, map: &ConfigMap, name: &str) -> Result<bool, BoxError> {
        let namespace = map.namespace().unwrap_or_default();
        Ok(self.secrets.get(&namespace, name).await?.is_none())
    }
}

/// This one is right.
async fn two_secrets(map: Arc<ConfigMap>, context: Arc<Context>) -> Result<Action, BoxError> {
    for name in ["a", "b"] {
        if context.lacks(&map, name).await? {
            context.writer.apply_owned(&*map, secret(name)).await?;
        }
    }
    Ok(Action::requeue(seconds(3600)))
}

async fn apply_map(harness: &mut Harness) -> Result<(), BoxError> {
    Ok(harness.apply(MAP).await?)
}

async fn with_map(
    operator: impl Fn(&Cluster) -> RuntimeBuilder + Send + Sync + 'static,
) -> Harness {
    let harness = Harness::start(operator).await.unwrap();
    harness.apply(MAP).await.unwrap();
    harness
}

#[tokio::test]
async fn a_step_is_one_turn_with_its_writes() {
    let mut harness = with_map(operator(two_secrets)).await;
    assert!(harness.get::<Secret>("a").await.unwrap().is_none());
    let step = harness.step().await.unwrap().unwrap();
    assert_eq!(step.key.name, "m");
    assert_eq!(step.writes, ["PATCH secrets a", "PATCH secrets b"]);
    assert_eq!(step.requeue_after, Some(seconds(3600)));

    let woken_by_children = harness.settle().await.unwrap();
    assert_eq!(woken_by_children.len(), 1);
    assert!(woken_by_children.writes().is_empty());
    assert_eq!(harness.step().await.unwrap(), None);
}

#[tokio::test]
async fn a_requeue_runs_when_its_wait_is_skipped() {
    let mut harness = with_map(operator(two_secrets)).await;
    harness.settle().await.unwrap();
    harness.skip_waits();
    assert_eq!(harness.settle().await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_change_just_before_a_settle_is_always_seen() {
    let mut harness = with_map(operator(two_secrets)).await;
    harness.settle().await.unwrap();
    for _ in 0..20 {
        harness.delete::<Secret>("b").await.unwrap();
        assert_eq!(
            harness.settle().await.unwrap().writes(),
            ["PATCH secrets b"]
        );
    }
}

#[tokio::test]
async fn a_failed_turn_waits_for_its_retry() {
    let failing = async |_, _| Err(BoxError::from("on purpose"));
    let mut harness = with_map(operator(failing)).await;
    assert_eq!(harness.settle().await.unwrap().errors(), ["on purpose"]);
    assert!(harness.settle().await.unwrap().is_empty());
    harness.skip_waits();
    assert_eq!(harness.settle().await.unwrap().errors(), ["on purpose"]);
}

#[tokio::test]
async fn another_test_has_another_namespace_and_is_not_reconciled() {
    let everywhere = |cluster: &Cluster| {
        let maps = cluster.cache().follow::<ConfigMap>(Scope::all());
        let nothing = async |_, _| Ok::<_, BoxError>(Action::await_change());
        let controller = Controller::new("maps", &maps).reconcile(nothing, Arc::new(()));
        Runtime::builder(cluster).controller(controller)
    };
    let other = with_map(everywhere).await;
    let mut harness = with_map(everywhere).await;
    assert_ne!(harness.namespace(), other.namespace());
    assert_eq!(harness.control_plane().port(), other.control_plane().port());
    let steps = harness.settle().await.unwrap();
    assert_eq!(steps.len(), 1, "{steps}");
    assert_eq!(steps[0].key.namespace, harness.namespace());
}

#[tokio::test]
async fn a_right_operator_passes_both_checks() {
    let mut harness = with_map(operator(two_secrets)).await;
    harness.check_second_turn().await.unwrap();
    let runs = Harness::check_convergence(operator(two_secrets), apply_map).await;
    assert_eq!(runs.unwrap(), 2 * 4);
}

#[tokio::test]
async fn a_write_in_every_turn_is_found() {
    let always = async |map: Arc<ConfigMap>, context: Arc<Context>| {
        context.writer.apply_owned(&*map, secret("a")).await?;
        Ok(Action::await_change())
    };
    let mut harness = with_map(operator(always)).await;
    let error = harness.check_second_turn().await.unwrap_err();
    assert!(matches!(error, HarnessError::SecondTurnWrites(_)));
    assert_contains(error.to_string(), "maps on m wrote [PATCH secrets a]");
}

#[tokio::test]
async fn a_write_after_every_restart_is_found() {
    let once_a_life = async |map: Arc<ConfigMap>, context: Arc<Context>| {
        if !context.is_done.swap(true, Ordering::Relaxed) {
            context.writer.apply_owned(&*map, secret("a")).await?;
        }
        Ok(Action::await_change())
    };
    let mut harness = with_map(operator(once_a_life)).await;
    let error = harness.check_second_turn().await.unwrap_err();
    assert!(matches!(error, HarnessError::SecondTurnWrites(_)));
}

#[tokio::test]
async fn a_loop_is_found() {
    let looping = async |map: Arc<ConfigMap>, context: Arc<Context>| {
        let mut child = secret("a");
        let noise = fastrand::u64(..).to_string();
        child.annotations_mut().insert("noise".into(), noise);
        context.writer.apply_owned(&*map, child).await?;
        Ok(Action::await_change())
    };
    let error = with_map(operator(looping))
        .await
        .settle()
        .await
        .unwrap_err();
    assert!(matches!(error, HarnessError::NeverIdle(_)), "{error}");
}

#[tokio::test]
async fn a_second_write_that_depends_on_the_first_being_new_is_found() {
    let both_or_none = async |map: Arc<ConfigMap>, context: Arc<Context>| {
        if context.lacks(&map, "a").await? {
            for name in ["a", "b"] {
                context.writer.apply_owned(&*map, secret(name)).await?;
            }
        }
        Ok(Action::await_change())
    };
    let error = Harness::check_convergence(operator(both_or_none), apply_map).await;
    let error = error.unwrap_err().to_string();
    assert_contains(&error, "the reply to write 1 (PATCH secrets) is lost");
    assert_contains(&error, "Secret b is missing");
}

#[tokio::test]
async fn a_child_that_is_only_remembered_is_found() {
    let remembering = async |_, context: Arc<Context>| {
        if !context.is_done.swap(true, Ordering::Relaxed) {
            let mut child = Secret::default();
            child.metadata.generate_name = Some("child-".into());
            let secrets = Api::default_namespaced(context.cluster.client());
            let params = PostParams::default();
            // It tries until the child is there, so only a restart shows the fault.
            while secrets.create(&params, &child).await.is_err() {
                if !secrets.list(&Default::default()).await?.items.is_empty() {
                    break;
                }
            }
        }
        Ok(Action::await_change())
    };
    let error = Harness::check_convergence(operator(remembering), apply_map).await;
    let error = error.unwrap_err().to_string();
    assert_contains(&error, "it restarts after write 1 (POST secrets)");
    assert_contains(&error, "is one too many");
}

async fn label_by_update(map: Arc<ConfigMap>, context: Arc<Context>) -> Result<Action, BoxError> {
    let mut map = (*map).clone();
    if map
        .labels_mut()
        .insert("seen".into(), "yes".into())
        .is_none()
    {
        let maps = Api::default_namespaced(context.cluster.client());
        match maps.replace("m", &PostParams::default(), &map).await {
            Err(kube::Error::Api(status)) if status.is_conflict() => {
                context.writer.apply_owned(&map, secret("conflict")).await?;
            }
            other => drop(other?),
        }
    }
    Ok(Action::await_change())
}

#[tokio::test]
async fn a_conditional_write_meets_a_real_conflict() {
    let allowed = |cluster: &Cluster| {
        operator(label_by_update)(cluster).needs(Right::to::<ConfigMap>(&["update"]))
    };
    let error = Harness::check_convergence(allowed, apply_map).await;
    let error = error.unwrap_err().to_string();
    assert_contains(&error, "somebody else gets in before write 1");
    assert_contains(&error, "Secret conflict is one too many");
}

#[tokio::test]
async fn a_write_that_the_derived_role_does_not_allow_is_found() {
    let mut harness = with_map(operator(label_by_update)).await;
    let error = harness.settle().await.unwrap_err();
    assert!(matches!(error, HarnessError::Forbidden(_)), "{error}");
    assert_contains(error.to_string(), r#"cannot update resource "configmaps""#);
}

#[tokio::test]
async fn objects_with_no_namespace_take_a_control_plane_of_their_own() {
    let namespaces = |cluster: &Cluster| {
        let namespaces = cluster.cache().follow::<Namespace>(Scope::all());
        let nothing = async |_, _| Ok::<_, BoxError>(Action::await_change());
        let controller = Controller::new("namespaces", &namespaces);
        Runtime::builder(cluster).controller(controller.reconcile(nothing, Arc::new(())))
    };
    let mut sharing = Harness::start(namespaces).await.unwrap();
    let error = sharing.settle().await.unwrap_err();
    assert_contains(error.to_string(), "Harness::start_on");

    let plane = ControlPlane::start().await.unwrap();
    let mut harness = Harness::start_on(plane, namespaces).await.unwrap();
    let steps = harness.settle().await.unwrap();
    assert!(
        steps.iter().any(|step| step.key.name == "default"),
        "{steps}"
    );
}
