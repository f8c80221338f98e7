//! `watchkeeper run`: checks what it needs, and starts the controllers and the listeners.

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use clap::{ArgAction, builder::BoolishValueParser};
use futures::{channel::mpsc, future::OptionFuture};
use kube::Api;
use tokio::{net::TcpListener, task::JoinSet, time};
use tokio_util::sync::CancellationToken;

use crate::operator::{
    FollowSet, QuotaRule,
    admission::{self, Address, Registration, Reserver},
    cli::{Connect, Logging},
    controllers::{follow_sets, quota_rules},
    read_api,
    state::{
        OperatorState,
        metrics::{self, Series},
    },
};
use crate::{
    BoxError,
    cache::LabelSelector,
    cluster::Cluster,
    connection::{DiscoveryError, ResourceName},
    controller::{Election, Runtime, listen, shutdown_signal},
    server::tls::{self, Identity},
};

/// A Service goes on sending requests for a moment after its pod is told to stop.
const ENDPOINT_LAG: Duration = Duration::from_secs(2);
const LAST_REQUESTS: Duration = Duration::from_secs(3);
const LAST_RECONCILES: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    connect: Connect,
    /// The operator's own namespace, for its Lease and Secrets [default: the pod's or the context's]
    #[arg(long, short, env = "WATCHKEEPER_NAMESPACE")]
    namespace: Option<String>,
    /// The name of this installation: that of its Lease and Service, and the start of its other objects' names
    #[arg(long, env = "WATCHKEEPER_NAME", default_value = "watchkeeper", value_parser = dns_label)]
    name: String,
    /// The cluster label of the operator's own cluster
    #[arg(
        long,
        env = "WATCHKEEPER_CLUSTER_NAME",
        default_value = "",
        hide_default_value = true
    )]
    cluster_name: String,
    /// The labels of the FollowSets and QuotaRules that are this operator's own [default: all]
    #[arg(long, env = "WATCHKEEPER_SELECTOR")]
    selector: Option<LabelSelector>,
    /// Write only while holding the Lease; needed with more than one replica
    #[arg(long, env = "WATCHKEEPER_LEADER_ELECT", default_value = "false", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, default_missing_value = "true", value_name = "BOOL")]
    leader_elect: bool,
    /// Where to serve /metrics, /healthz and /readyz, as HOST:PORT or :PORT
    #[arg(long, env = "WATCHKEEPER_METRICS_ADDR", default_value = ":8080")]
    metrics_addr: String,
    /// Export one series for each pod
    #[arg(long, env = "WATCHKEEPER_POD_METRICS", default_value = "true", action = ArgAction::Set, value_parser = BoolishValueParser::new(), value_name = "BOOL")]
    pod_metrics: bool,
    /// Export quota usage for each workload
    #[arg(long, env = "WATCHKEEPER_WORKLOAD_METRICS", default_value = "true", action = ArgAction::Set, value_parser = BoolishValueParser::new(), value_name = "BOOL")]
    workload_metrics: bool,
    /// Where to serve the read API, over TLS [default: off]
    #[arg(long, env = "WATCHKEEPER_API_ADDR")]
    api_addr: Option<String>,
    /// Where to serve the admission webhook, over TLS [default: off]
    #[arg(long, env = "WATCHKEEPER_WEBHOOK_ADDR")]
    webhook_addr: Option<String>,
    /// The https URL at which the API server reaches the webhook, when not behind the chart's Service
    #[arg(long, env = "WATCHKEEPER_WEBHOOK_URL", requires = "webhook_addr", value_parser = https_url)]
    webhook_url: Option<http::Uri>,
    /// A PEM file; only clients with a certificate from these authorities reach the webhook
    #[arg(long, env = "WATCHKEEPER_WEBHOOK_CLIENT_CA", requires = "webhook_addr")]
    webhook_client_ca: Option<PathBuf>,
    /// A directory with tls.crt, tls.key and ca.crt [default: the operator makes its own]
    #[arg(long, env = "WATCHKEEPER_TLS_CERT_DIR")]
    tls_cert_dir: Option<PathBuf>,
    /// A further name or address for the certificate that the operator makes
    #[arg(long, env = "WATCHKEEPER_TLS_SAN", value_delimiter = ',')]
    tls_san: Vec<String>,
    #[command(flatten)]
    pub logging: Logging,
}

fn dns_label(text: &str) -> Result<String, &'static str> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let valid = text.len() <= 63
        && text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || c == '-');
    valid
        .then(|| text.into())
        .ok_or("use up to 63 lower-case letters, digits and dashes")
}

fn https_url(text: &str) -> Result<http::Uri, &'static str> {
    let url = text
        .parse::<http::Uri>()
        .ok()
        .filter(|url| url.scheme_str() == Some("https") && url.query().is_none());
    url.ok_or("write https://HOST:PORT")
}

pub(super) async fn run(arguments: Arguments) -> Result<(), BoxError> {
    let mut signal = Box::pin(shutdown_signal());
    let (stop, mut servers) = (CancellationToken::new(), JoinSet::new());
    let (runtime, _keepers) = tokio::select! {
        started = start(&arguments, &mut servers, &stop) => started?,
        () = &mut signal => return Ok(()),
    };
    signal.await;
    tracing::info!("shutting down");
    let drain = async {
        time::sleep(if servers.is_empty() {
            Duration::ZERO
        } else {
            ENDPOINT_LAG
        })
        .await;
        stop.cancel();
        let _ = time::timeout(LAST_REQUESTS, servers.join_all()).await;
    };
    tokio::join!(runtime.shutdown(), drain);
    Ok(())
}

/// Returns the runtime, and the tasks that run beside it until they are dropped.
async fn start(
    arguments: &Arguments,
    servers: &mut JoinSet<()>,
    stop: &CancellationToken,
) -> Result<(Runtime, JoinSet<()>), BoxError> {
    let bind = async |address: &Option<String>| {
        OptionFuture::from(address.as_deref().map(listen))
            .await
            .transpose()
    };
    let (api_listener, webhook_listener) = (
        bind(&arguments.api_addr).await?,
        bind(&arguments.webhook_addr).await?,
    );
    let cluster = arguments.connect.cluster(&arguments.cluster_name).await?;
    require_crds(&cluster).await?;
    let namespace = arguments
        .namespace
        .clone()
        .unwrap_or_else(|| cluster.client().default_namespace().into());

    let mut builder = Runtime::builder(&cluster)
        .serve(&*arguments.metrics_addr)
        .shutdown_deadline(LAST_RECONCILES);
    if arguments.leader_elect {
        builder = builder.election(Election::new(&*arguments.name).namespace(&*namespace));
    }
    let (runtime, (notify, notices)) = (builder.start().await?, mpsc::channel(0));
    runtime.readiness_check("start", || Err("starting".into()));
    let selector = arguments.selector.clone().unwrap_or_default();
    let fleet = Arc::new(OperatorState::new(
        &cluster,
        &namespace,
        &selector,
        runtime.leadership(),
        arguments.workload_metrics,
        notify,
    ));

    let (mut keepers, mut registration) = (JoinSet::new(), None);
    keepers.spawn(quota_rules::keep_compiled(fleet.clone()));
    if api_listener.is_some() || webhook_listener.is_some() {
        let source = arguments.tls_source(&cluster, &namespace);
        let identity = Arc::new(Identity::load(&source).await?);
        keepers.spawn(identity.clone().keep_fresh(source));
        let mut serve = |listener: TcpListener, client_ca, routes| {
            servers.spawn(tls::serve(
                listener,
                identity.server_config(client_ca)?,
                routes,
                stop.clone(),
            ));
            Ok::<_, BoxError>(())
        };
        api_listener
            .map(|listener| serve(listener, None, read_api::routes(fleet.clone())))
            .transpose()?;
        if let Some(listener) = webhook_listener {
            let desk = Arc::new(Reserver::new(fleet.clone(), &arguments.name, &namespace));
            serve(
                listener,
                arguments.webhook_client_ca.as_deref(),
                admission::routes(fleet.clone(), desk.clone(), identity.clone()),
            )?;
            let address = arguments
                .webhook_url
                .as_ref()
                .map_or(Address::Service, |url| Address::Url(url.to_string()));
            let (instance, outcome) = (arguments.name.clone(), Ok(Vec::new()).into());
            let webhook = registration.insert(Arc::new(Registration {
                instance,
                namespace: namespace.clone(),
                address,
                identity,
                outcome,
            }));
            runtime.add(desk.tidier()?)?;
            keepers.spawn(webhook.clone().run(fleet.clone(), desk));
        }
    }

    runtime.add(follow_sets::controller(&fleet, notices))?;
    runtime.add(quota_rules::controller(&fleet, registration))?;
    let [for_jobs, for_scrapes] = [fleet.clone(), fleet.clone()];
    runtime.add_across("quota", &fleet.clusters, move |cluster| {
        for_jobs.site(cluster).job.lock().take()
    })?;
    let series = Series {
        pods: arguments.pod_metrics,
        workloads: arguments.workload_metrics,
    };
    runtime.expose(move |out| metrics::write(&for_scrapes, series, out));
    // Once ready, always ready: a new FollowSet must not take the webhook out of its Service.
    let started = AtomicBool::new(false);
    runtime.readiness_check("start", move || {
        if started.load(Relaxed) {
            Ok(())
        } else {
            fleet.check_started().map(|()| started.store(true, Relaxed))
        }
    });
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        namespace,
        metrics = arguments.metrics_addr,
        "started"
    );
    Ok((runtime, keepers))
}

async fn require_crds(cluster: &Cluster) -> Result<(), BoxError> {
    for resource in [
        ResourceName::of::<FollowSet>(),
        ResourceName::of::<QuotaRule>(),
    ] {
        match cluster.connection().discovery().resource(&resource).await {
            Err(DiscoveryError::NotServed(_)) => Err(format!(
                "the CRD {resource} is not installed; run `watchkeeper crds --apply`"
            ))?,
            found => drop(found?),
        }
    }
    Ok(())
}

impl Arguments {
    fn tls_source(&self, cluster: &Cluster, namespace: &str) -> tls::Source {
        let service = format!("{}.{namespace}.svc", self.name);
        let mut names = vec![
            format!("{service}.cluster.local"),
            service,
            "localhost".into(),
            "127.0.0.1".into(),
        ];
        names.extend(
            self.webhook_url
                .as_ref()
                .and_then(http::Uri::host)
                .map(|host| host.trim_matches(['[', ']']).into()),
        );
        names.extend(
            self.tls_san
                .iter()
                .flat_map(|name| name.split_whitespace())
                .map(String::from),
        );
        let (secrets, secret_name) = (
            Api::namespaced(cluster.client(), namespace),
            format!("{}-tls", self.name),
        );
        tls::Source {
            secrets,
            secret_name,
            names,
            directory: self.tls_cert_dir.clone(),
        }
    }
}
