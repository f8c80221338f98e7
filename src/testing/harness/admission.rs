//! Serves one test's validators and mutators, and waits until the API server calls them.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, ResourceExt, api::PostParams};
use tokio::time::{sleep, timeout};

use super::error::HarnessError;
use crate::{
    BoxError,
    cache::LabelSelector,
    cluster::Cluster,
    connection::explain,
    controller::Runtime,
    testing::free_port,
    webhook::{Request, Verdict, Webhook, Webhooks},
};

const PROBE: &str = "watchkeeper.dev/probe";
const ANSWER: &str = "both configurations are in force";
const PATIENCE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(20);

pub(super) fn on_loopback(webhooks: Webhooks) -> Result<Webhooks, BoxError> {
    Ok(webhooks.url(format!("https://127.0.0.1:{}", free_port()?)))
}

/// `admin` has the test's namespace as its default. They answer until the result is dropped.
pub(super) async fn serve(
    webhooks: Webhooks,
    admin: &Cluster,
    is_confined: bool,
) -> Result<Option<Runtime>, HarnessError> {
    if webhooks.admitted().next().is_none() {
        return Ok(None);
    }
    let discovery = admin.connection().discovery();
    for resource in webhooks.admitted() {
        let served = discovery.resource(resource).await;
        if is_confined && served.is_ok_and(|served| !served.namespaced) {
            return Err(HarnessError::CannotShare(format!(
                "{resource} has no namespaces"
            )));
        }
    }
    let client = admin.client();
    let namespace = is_confined.then_some(client.default_namespace());
    let webhooks = on_loopback(with_probes(webhooks)?.admission(namespace)?)?;
    let runtime = Runtime::builder(admin).webhooks(webhooks).start().await;
    let runtime = runtime.map_err(HarnessError::other)?;

    let mut last_answer = String::new();
    let in_force = async {
        while !last_answer.contains(ANSWER) {
            sleep(PAUSE).await;
            last_answer = probe(admin).await;
        }
    };
    match timeout(PATIENCE, in_force).await {
        Ok(()) => Ok(Some(runtime)),
        Err(_) => Err(HarnessError::Stuck(format!(
            "the webhooks to be called: {last_answer}"
        ))),
    }
}

/// The API server takes a configuration up as a whole, and does not tell when. So each gets one more
/// webhook, and together they give a known answer to a probe.
fn with_probes(webhooks: Webhooks) -> Result<Webhooks, BoxError> {
    let mark = |lease: &mut Lease, _: &Request| {
        lease.annotations_mut().insert(PROBE.into(), ANSWER.into());
    };
    let tell = |_: Option<&Lease>, lease: &Lease, _: &Request| {
        let mut verdict = Verdict::allow();
        verdict.deny(lease.annotations().get(PROBE).cloned().unwrap_or_default());
        verdict
    };
    let probes: LabelSelector = PROBE.parse()?;
    Ok(webhooks
        .admit(Webhook::mutating(mark).objects(probes.clone()))
        .admit(Webhook::validating(tell).objects(probes)))
}

async fn probe(admin: &Cluster) -> String {
    let mut lease = Lease::default();
    lease.metadata.name = Some("probe".into());
    lease.labels_mut().insert(PROBE.into(), String::new());
    let params = PostParams {
        dry_run: true,
        ..PostParams::default()
    };
    match Api::default_namespaced(admin.client())
        .create(&params, &lease)
        .await
    {
        Ok(_) => "a probe passes".into(),
        Err(error) => explain(&error),
    }
}
