//! The flags of `watchkeeper run`.

use std::path::PathBuf;

use clap::{ArgAction, builder::BoolishValueParser};

use super::logging::Logging;
use crate::{cache::LabelSelector, operator::cli::connect::Connect, webhook::serving::Address};

const MAX_LABEL_BYTES: usize = 63;

#[derive(clap::Args)]
pub(in crate::operator::cli) struct Arguments {
    #[command(flatten)]
    pub(super) connect: Connect,
    /// The operator's own namespace, for its Lease and Secrets [default: the pod's or the context's]
    #[arg(long, short, env = "WATCHKEEPER_NAMESPACE")]
    pub(super) namespace: Option<String>,
    /// The name of this installation: that of its Lease and Service, and the start of its other objects' names
    #[arg(long, env = "WATCHKEEPER_NAME", default_value = "watchkeeper", value_parser = dns_label)]
    pub(super) name: String,
    /// The cluster label of the operator's own cluster
    #[arg(
        long,
        env = "WATCHKEEPER_CLUSTER_NAME",
        default_value = "",
        hide_default_value = true
    )]
    pub(super) cluster_name: String,
    /// The labels of the FollowSets, QuotaRules and SharedQuotas that are this operator's own [default: all]
    #[arg(long, env = "WATCHKEEPER_SELECTOR")]
    pub(super) selector: Option<LabelSelector>,
    /// Write only while holding the Lease; needed with more than one replica
    #[arg(long, env = "WATCHKEEPER_LEADER_ELECT", default_value = "false", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, default_missing_value = "true", value_name = "BOOL")]
    pub(super) leader_elect: bool,
    /// Where to serve /metrics, /healthz and /readyz, as HOST:PORT or :PORT
    #[arg(long, env = "WATCHKEEPER_METRICS_ADDR", default_value = ":8080")]
    pub(super) metrics_addr: String,
    /// Export one series for each pod
    #[arg(long, env = "WATCHKEEPER_POD_METRICS", default_value = "true", action = ArgAction::Set, value_parser = BoolishValueParser::new(), value_name = "BOOL")]
    pub(super) pod_metrics: bool,
    /// Export quota usage for each workload
    #[arg(long, env = "WATCHKEEPER_WORKLOAD_METRICS", default_value = "true", action = ArgAction::Set, value_parser = BoolishValueParser::new(), value_name = "BOOL")]
    pub(super) workload_metrics: bool,
    /// Ask every cluster for JSON, also where it has protobuf
    #[arg(long, env = "WATCHKEEPER_JSON_ONLY", value_parser = BoolishValueParser::new())]
    pub(super) json_only: bool,
    /// Where to serve the read API, over TLS [default: off]
    #[arg(long, env = "WATCHKEEPER_API_ADDR")]
    pub(super) api_addr: Option<String>,
    /// Where to serve the admission webhook, over TLS [default: off]
    #[arg(long, env = "WATCHKEEPER_WEBHOOK_ADDR")]
    pub(super) webhook_addr: Option<String>,
    /// The https URL at which the API server reaches the webhook, when not behind the chart's Service
    #[arg(long, env = "WATCHKEEPER_WEBHOOK_URL", requires = "webhook_addr", value_parser = https_url)]
    pub(super) webhook_url: Option<http::Uri>,
    /// A PEM file; only clients with a certificate from these authorities reach the webhook
    #[arg(long, env = "WATCHKEEPER_WEBHOOK_CLIENT_CA", requires = "webhook_addr")]
    pub(super) webhook_client_ca: Option<PathBuf>,
    /// A directory with tls.crt, tls.key and ca.crt [default: the operator makes its own]
    #[arg(long, env = "WATCHKEEPER_TLS_CERT_DIR")]
    pub(super) tls_cert_dir: Option<PathBuf>,
    /// A further name or address for the certificate that the operator makes
    #[arg(long, env = "WATCHKEEPER_TLS_SAN", value_delimiter = ',')]
    pub(super) tls_san: Vec<String>,
    #[command(flatten)]
    pub(super) logging: Logging,
}

impl Arguments {
    /// Every name by which a client may reach the listeners.
    pub(super) fn certificate_names(&self, namespace: &str) -> Vec<String> {
        let service = format!("{}.{namespace}.svc", self.name);
        let mut names = vec![
            format!("{service}.cluster.local"),
            service,
            "localhost".into(),
            "127.0.0.1".into(),
        ];
        if let Some(host) = self.webhook_url.as_ref().and_then(http::Uri::host) {
            names.push(host.trim_matches(['[', ']']).into());
        }
        let further = self.tls_san.iter().flat_map(|name| name.split_whitespace());
        names.extend(further.map(String::from));
        names
    }
}

#[derive(Debug, thiserror::Error)]
enum InvalidValue {
    #[error("use up to {MAX_LABEL_BYTES} lower-case letters, digits and dashes")]
    Label,
    #[error("write https://HOST:PORT")]
    Url,
}

fn dns_label(text: &str) -> Result<String, InvalidValue> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_valid = text.len() <= MAX_LABEL_BYTES
        && text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || c == '-');
    if is_valid {
        Ok(text.into())
    } else {
        Err(InvalidValue::Label)
    }
}

fn https_url(text: &str) -> Result<http::Uri, InvalidValue> {
    Address::parse_url(text).ok_or(InvalidValue::Url)
}
