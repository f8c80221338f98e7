//! The probe that tells whether the server is there. It reads `/version`, which needs no RBAC.

use std::time::{Duration, SystemTime};

use http::{Request, StatusCode, header};
use k8s_openapi::jiff::fmt::rfc2822::DateTimeParser;
use kube::client::Body;
use serde::Deserialize;
use tokio::{sync::watch, time};

use super::{
    request::{RequestError, checked, within},
    transport::Transport,
};

// A server is down after two failures in a row: at worst INTERVAL + TIMEOUT + RETRY + TIMEOUT, or 13 s.
const FAILURES_UNTIL_DOWN: u32 = 2;
const INTERVAL: Duration = Duration::from_secs(4);
const TIMEOUT: Duration = Duration::from_secs(4);
const RETRY: Duration = Duration::from_secs(1);
/// After this many failures in a row, the probe goes back to its usual pace.
const QUICK_RETRIES: u32 = 10;

/// Whether the API server answers.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Health {
    /// The first probe is still under way.
    #[default]
    Unknown,
    /// It answers.
    Up,
    /// It answers, and refuses the credentials. The text names the server.
    Unauthorized(String),
    /// It does not answer. The text names the server and the cause.
    Unreachable(String),
}

impl Health {
    /// What is wrong, if the server is known to be unusable.
    pub fn problem(&self) -> Option<&str> {
        match self {
            Self::Unknown | Self::Up => None,
            Self::Unauthorized(message) | Self::Unreachable(message) => Some(message),
        }
    }
}

#[derive(Default)]
pub(super) struct Report {
    pub health: Health,
    pub minor_version: Option<u32>,
    pub emulated_minor_version: Option<u32>,
    pub clock_lead: Duration,
}

impl Report {
    /// What listeners are told of. The clock's lead changes with every probe.
    fn summary(&self) -> (Health, Option<u32>, Option<u32>) {
        (
            self.health.clone(),
            self.minor_version,
            self.emulated_minor_version,
        )
    }
}

/// The reply of `/version`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Info {
    git_version: String,
    emulation_minor: String,
}

pub(super) async fn probe(transport: Transport, report: watch::Sender<Report>) {
    let mut failures = 0u32;
    loop {
        let replaced = transport.replaced();
        let answer = within(TIMEOUT, "the probe", ask(&transport)).await;
        let status = answer.as_ref().err().and_then(RequestError::status);
        // A server that forbids or throttles the probe is there all the same.
        let is_there = answer.is_ok()
            || matches!(
                status,
                Some(StatusCode::FORBIDDEN | StatusCode::TOO_MANY_REQUESTS)
            );
        failures = if is_there {
            0
        } else {
            failures.saturating_add(1)
        };
        report.send_if_modified(|report| {
            let before = report.summary();
            match answer {
                Ok(fresh) => *report = fresh,
                Err(_) if is_there => report.health = Health::Up,
                Err(_) if failures < FAILURES_UNTIL_DOWN => {}
                Err(error) => report.health = down(&transport.host(), &error),
            }
            report.summary() != before
        });
        let pause = if (1..QUICK_RETRIES).contains(&failures) {
            RETRY
        } else {
            INTERVAL
        };
        // New credentials are tried at once.
        let _ = time::timeout(pause, replaced).await;
    }
}

fn down(host: &str, error: &RequestError) -> Health {
    let server = format!("the API server {host}");
    let server = server.trim_end();
    if error.status() == Some(StatusCode::UNAUTHORIZED) {
        Health::Unauthorized(format!("{server} refuses the credentials"))
    } else {
        Health::Unreachable(format!("cannot reach {server}: {error}"))
    }
}

async fn ask(transport: &Transport) -> Result<Report, RequestError> {
    let response = checked(
        transport
            .send_once(Request::get("/version").body(Body::empty())?)
            .await?,
    )
    .await?;
    let date = response.headers().get(header::DATE);
    let date = date.and_then(|date| DateTimeParser::new().parse_timestamp(date.as_bytes()).ok());
    let clock_lead = date.and_then(|date| {
        SystemTime::from(date)
            .duration_since(SystemTime::now())
            .ok()
    });
    let body = response.into_body().collect_bytes().await?;
    // A server that answers with anything else is up all the same, and of an unknown version.
    let info: Info = serde_json::from_slice(&body).unwrap_or_default();
    let minor_version = minor_of(&info.git_version);
    let emulated = info.emulation_minor.parse().ok();
    Ok(Report {
        health: Health::Up,
        minor_version,
        emulated_minor_version: emulated.filter(|emulated| Some(*emulated) != minor_version),
        clock_lead: clock_lead.unwrap_or_default(),
    })
}

/// The 34 in `v1.34.3-eks-113cf36`. Another major version has no minor that we could compare.
fn minor_of(version: &str) -> Option<u32> {
    version
        .trim_start_matches('v')
        .strip_prefix("1.")?
        .split('.')
        .next()?
        .parse()
        .ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_minor_version_is_one_of_kubernetes_1() {
        let versions = [
            "v1.34.3",
            "v1.37.2-gke.1+k3s1",
            "v2.0.0",
            "v0.0.0-master+abc",
            "",
        ];
        assert_eq!(
            versions.map(super::minor_of),
            [Some(34), Some(37), None, None, None]
        );
    }
}
