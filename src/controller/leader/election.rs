//! The settings of a leader election.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;

use crate::cluster::Right;

/// The settings of a leader election.
///
/// ```no_run
/// use watchkeeper::controller::{Election, Runtime};
///
/// # async fn demo(cluster: watchkeeper::cluster::Cluster) -> Result<(), watchkeeper::BoxError> {
/// let election = Election::new("greeter").namespace("operators");
/// let runtime = Runtime::builder(&cluster).election(election).start().await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Election {
    pub(in crate::controller) name: String,
    pub(super) namespace: Option<String>,
    pub(super) identity: String,
    pub(super) lease: Duration,
    pub(super) renew_deadline: Duration,
    pub(super) retry: Duration,
}

/// An election of this name with the default settings.
impl From<&str> for Election {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

impl Election {
    /// An election on the Lease of this name. It needs `create`, `get` and `update` on it, and
    /// takes over faster with `list` and `watch`.
    pub fn new(name: impl Into<String>) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "watchkeeper".into());
        let suffix = fastrand::u64(..) ^ u64::from(std::process::id());
        Self {
            name: name.into(),
            namespace: None,
            identity: format!("{host}_{suffix:016x}"),
            lease: Duration::from_secs(15),
            renew_deadline: Duration::from_secs(10),
            retry: Duration::from_secs(2),
        }
    }

    /// The Lease's namespace. Default: the pod's, or the kubeconfig context's.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self {
            namespace: Some(namespace.into()),
            ..self
        }
    }

    /// This replica's name in the Lease, which no other may share. Default: the host and a random suffix.
    pub fn identity(self, identity: impl Into<String>) -> Self {
        Self {
            identity: identity.into(),
            ..self
        }
    }

    /// How long others wait for a silent leader. Default: 15 s.
    pub fn lease_duration(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// How long a leader goes on without a renewal, which is less than the lease. Default: 10 s.
    pub fn renew_deadline(self, renew_deadline: Duration) -> Self {
        Self {
            renew_deadline,
            ..self
        }
    }

    /// The time between tries, which is less than the renew deadline. Default: 2 s.
    pub fn retry_period(self, retry: Duration) -> Self {
        Self { retry, ..self }
    }

    /// `home` is the client's default namespace.
    pub(in crate::controller) fn rights(&self, home: &str) -> [Right; 3] {
        let namespace = self.namespace.as_deref().unwrap_or(home);
        let right = |verbs| Right::to::<Lease>(verbs).in_namespaces([namespace]);
        [
            right(&["create"]),
            right(&["get", "update"]).named(&self.name),
            right(&["list", "watch"]).named(&self.name).optional(),
        ]
    }

    /// Whether a leader gets to retry before it gives up, and gives up before another takes over.
    pub(in crate::controller) fn has_safe_timing(&self) -> bool {
        self.lease > self.renew_deadline
            && self.renew_deadline > self.retry
            && !self.retry.is_zero()
    }
}
