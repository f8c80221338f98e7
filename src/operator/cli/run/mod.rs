//! `watchkeeper run`: checks what it needs, and starts the controllers and the listeners.

mod arguments;
mod belongings;
mod listeners;
mod logging;

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::channel::mpsc;
use tokio_util::task::AbortOnDropHandle;

pub(super) use self::arguments::Arguments;
use self::{
    belongings::Belongings,
    listeners::{Listeners, Sockets},
};
use super::connect::namespace_or_default;
use crate::{
    BoxError,
    cache::Policy,
    cluster::Cluster,
    connection::{DiscoveryError, ResourceName},
    controller::{self, Election, Runtime, shutdown_signal},
    crds::{FollowSet, QuotaRule},
    operator::{
        controllers::{follow_sets, quota_rules, rule_compiler, shared_quotas},
        state::{
            OperatorState, Options,
            metrics::{self, Series},
        },
    },
};

const LAST_RECONCILES: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
#[error("the CRD {0} is not installed; run `watchkeeper crds --apply`")]
struct MissingCrd(ResourceName);

/// Everything that runs. Its tasks end when it is dropped.
struct Operator {
    runtime: Runtime,
    listeners: Listeners,
    /// They put the rules and the SharedQuotas in force.
    _compilers: AbortOnDropHandle<()>,
}

pub(super) async fn run(arguments: Arguments) -> Result<(), BoxError> {
    arguments.logging.start();
    let mut signal = pin!(shutdown_signal());
    let mut operator = tokio::select! {
        started = start(&arguments) => started?,
        () = &mut signal => return Ok(()),
    };
    signal.await;
    tracing::info!("shutting down");
    tokio::join!(operator.runtime.shutdown(), operator.listeners.drain());
    Ok(())
}

async fn start(arguments: &Arguments) -> Result<Operator, BoxError> {
    let sockets = Sockets::bind(arguments).await?;
    let cluster = arguments.connect.cluster(&arguments.cluster_name).await?;
    // The operator reads most pods once for each change, and has to fit the largest clusters.
    let mut policy = Policy::default().smallest_models();
    if arguments.json_only {
        policy = policy.json_only();
    }
    cluster.cache().set_policy(policy.clone());
    require_crds(&cluster).await?;
    let namespace = namespace_or_default(arguments.namespace.as_deref(), &cluster);
    let runtime = start_runtime(arguments, &cluster, &namespace).await?;
    runtime.readiness_check("start", || Err("starting".into()));

    let options = Options {
        namespace: &namespace,
        selector: arguments.selector.clone().unwrap_or_default(),
        by_workload: arguments.workload_metrics,
        policy,
    };
    let (report_status, statuses) = mpsc::unbounded();
    let state = Arc::new(OperatorState::new(
        &cluster,
        runtime.leadership(),
        options,
        report_status,
    ));
    let compilers = AbortOnDropHandle::new(tokio::spawn(keep_in_force(state.clone())));
    let listeners = Listeners::start(sockets, arguments, &namespace, &state, &runtime).await?;

    let belongings = Belongings {
        client: cluster.client(),
        namespace: namespace.clone(),
        name: arguments.name.clone(),
    };
    runtime.add_task("belongings", move || belongings.clone().tie_to_service())?;
    runtime.add(follow_sets::controller(&state, statuses))?;
    runtime.add(quota_rules::controller(
        &state,
        listeners.registration.clone(),
    ))?;
    runtime.add(shared_quotas::controller(
        &state,
        listeners.registration.clone(),
    ))?;
    add_quota_controllers(&runtime, state.clone())?;
    expose_metrics(&runtime, arguments, state.clone());
    report_readiness(&runtime, state);
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        namespace,
        metrics = arguments.metrics_addr,
        "started"
    );
    Ok(Operator {
        runtime,
        listeners,
        _compilers: compilers,
    })
}

async fn keep_in_force(state: Arc<OperatorState>) {
    let rules = rule_compiler::keep_compiled(state.clone());
    tokio::join!(rules, state.shared.keep_in_force());
}

/// That of SharedQuotas may come later, as an earlier release did not have it.
async fn require_crds(cluster: &Cluster) -> Result<(), BoxError> {
    for resource in [
        ResourceName::of::<FollowSet>(),
        ResourceName::of::<QuotaRule>(),
    ] {
        match cluster.connection().discovery().resource(&resource).await {
            Ok(_) => {}
            Err(DiscoveryError::NotServed(_)) => return Err(MissingCrd(resource).into()),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

async fn start_runtime(
    arguments: &Arguments,
    cluster: &Cluster,
    namespace: &str,
) -> Result<Runtime, controller::Error> {
    let mut builder = Runtime::builder(cluster)
        .serve(&*arguments.metrics_addr)
        .shutdown_deadline(LAST_RECONCILES);
    if arguments.leader_elect {
        builder = builder.election(Election::new(&*arguments.name).namespace(namespace));
    }
    builder.start().await
}

/// One for each cluster, for as long as that is in the map.
fn add_quota_controllers(
    runtime: &Runtime,
    state: Arc<OperatorState>,
) -> Result<(), controller::Error> {
    let clusters = state.clusters.clone();
    runtime.add_across("quota", &clusters, move |cluster| {
        state.state_of(cluster).take_quota_controller()
    })
}

fn expose_metrics(runtime: &Runtime, arguments: &Arguments, state: Arc<OperatorState>) {
    let series = Series {
        pods: arguments.pod_metrics,
        workloads: arguments.workload_metrics,
    };
    runtime.expose_in_registry(move |out| metrics::write(&state, series, out));
}

/// Once ready, always ready: a new FollowSet must not take the webhook out of its Service.
fn report_readiness(runtime: &Runtime, state: Arc<OperatorState>) {
    let has_started = AtomicBool::new(false);
    runtime.readiness_check("start", move || {
        if !has_started.load(Relaxed) {
            state.check_started().map_err(|error| error.to_string())?;
            has_started.store(true, Relaxed);
        }
        Ok(())
    });
}
