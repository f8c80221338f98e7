//! Keeps the API server calling the webhooks: their configurations, and the CRDs' conversions.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::ByteString;
use kube::api::ApiResource;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::error::SetupError;
use crate::{
    cache::{Cache, FieldSelector, Mode, Scope},
    cluster::{Cluster, Right, Singleton, is_same, items},
    connection::ResourceName,
    server::tls::Identity,
};

const MANAGER: &str = "watchkeeper-webhooks";
/// Without the right to watch, this is how long a change by somebody else lasts.
const RECHECK: Duration = Duration::from_secs(60);
const REQUEST_LIMIT: Duration = Duration::from_secs(30);
/// The pause after a write or a failure doubles between these, so that a fight with another writer is a slow one.
const MIN_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// With one of these annotations, the `caBundle` is another controller's.
const INJECTORS: [&str; 4] = [
    "cert-manager.io/inject-ca-from",
    "cert-manager.io/inject-ca-from-secret",
    "cert-manager.io/inject-apiserver-ca",
    "service.beta.openshift.io/inject-cabundle",
];

/// One object through which the API server learns of webhooks, as it should be but for its `caBundle`.
pub(super) struct Entry {
    pub resource: ApiResource,
    pub name: String,
    pub wanted: Wanted,
}

pub(super) enum Wanted {
    /// The `webhooks` of a configuration.
    Webhooks {
        webhooks: Vec<Value>,
        may_create: bool,
    },
    /// The `spec.conversion` of a CRD.
    Conversion(Value),
}

pub(crate) struct Registrar {
    pub(super) cluster: Cluster,
    pub(super) identity: Arc<Identity>,
    pub(super) entries: Vec<Entry>,
}

impl Entry {
    pub fn rights(&self) -> [Right; 2] {
        let right = |verbs| Right::to_resource(self.resource_name(), verbs).named(&self.name);
        let needed: &[_] = match self.wanted {
            Wanted::Webhooks {
                may_create: true, ..
            } => &["get", "patch", "create"],
            _ => &["get", "patch"],
        };
        [right(needed), right(&["list", "watch"]).optional()]
    }

    fn resource_name(&self) -> ResourceName {
        ResourceName::new(&self.resource.group, &self.resource.plural)
    }

    fn description(&self) -> String {
        format!("{} {}", self.resource.kind, self.name)
    }

    /// The merge patch that makes `stored` right, unless it is.
    fn patch(&self, stored: &Value, authorities: &[u8]) -> Option<Value> {
        let annotations = &stored["metadata"]["annotations"];
        let is_injected = INJECTORS.iter().any(|name| !annotations[name].is_null());
        let bundle = |stored_client: &Value| match is_injected || authorities.is_empty() {
            true => stored_client["caBundle"].clone(),
            false => json!(ByteString(authorities.into())),
        };
        match &self.wanted {
            Wanted::Webhooks { webhooks, .. } => {
                let first = items(&stored["webhooks"]).first().unwrap_or(&Value::Null);
                let mut wanted = webhooks.clone();
                for webhook in &mut wanted {
                    webhook["clientConfig"]["caBundle"] = bundle(&first["clientConfig"]);
                }
                let wanted = Value::from(wanted);
                (!is_same(&wanted, &stored["webhooks"])).then(|| json!({"webhooks": wanted}))
            }
            Wanted::Conversion(conversion) => {
                let stored = &stored["spec"]["conversion"];
                let mut wanted = conversion.clone();
                let client = &mut wanted["webhook"]["clientConfig"];
                client["caBundle"] = bundle(&stored["webhook"]["clientConfig"]);
                // A merge patch has to remove the kind of address that is not in use.
                let unused = if client["url"].is_null() {
                    "url"
                } else {
                    "service"
                };
                client[unused] = Value::Null;
                (!is_same(&wanted, stored)).then(|| json!({"spec": {"conversion": wanted}}))
            }
        }
    }
}

impl Registrar {
    /// Mends whatever changes, for as long as it is polled.
    pub async fn keep(self: Arc<Self>) -> Result<(), Infallible> {
        // The watches are optional, so they must not count against the cluster's own cache being synced.
        let cache = Cache::new(self.cluster.connection().clone());
        let mut streams = vec![self.identity.changes()];
        for entry in &self.entries {
            let scope = Scope::all().fields(FieldSelector::name(&entry.name));
            let view = cache.follow_resource(entry.resource_name(), scope.mode(Mode::Metadata));
            streams.push(view.changes().with_arrival().map(drop).boxed());
        }
        let mut changes = stream::select_all(streams).ready_chunks(64);
        let mut pause = MIN_PAUSE;
        let mut last_problems = Vec::new();
        loop {
            let (has_written, problems) = self.register_all().await;
            for problem in problems.iter().filter(|new| !last_problems.contains(*new)) {
                tracing::error!("{problem}");
            }
            if has_written || !problems.is_empty() {
                sleep(pause).await;
                pause = MAX_PAUSE.min(2 * pause);
            } else {
                pause = MIN_PAUSE;
                let _ = timeout(RECHECK, changes.next()).await;
            }
            last_problems = problems;
        }
    }

    /// Gives the CRDs their conversions now, without waiting for a leader.
    pub async fn register_conversions(&self) -> Result<(), SetupError> {
        for entry in &self.entries {
            if matches!(entry.wanted, Wanted::Conversion(_)) {
                self.register(entry).await?;
            }
        }
        Ok(())
    }

    /// Whether anything was written, and what could not be. One entry does not hold up the others.
    async fn register_all(&self) -> (bool, Vec<String>) {
        let mut has_written = false;
        let mut problems = Vec::new();
        for entry in &self.entries {
            match self.register(entry).await {
                Ok(is_written) => has_written |= is_written,
                Err(error) => problems.push(error.to_string()),
            }
        }
        (has_written, problems)
    }

    /// Returns whether it had to write.
    async fn register(&self, entry: &Entry) -> Result<bool, SetupError> {
        let registered = timeout(REQUEST_LIMIT, self.read_and_write(entry)).await;
        match registered.map_err(|_| SetupError::Silent(entry.description()))? {
            Ok(has_written) => Ok(has_written),
            Err(kube::Error::Api(status)) if status.is_not_found() => {
                Err(SetupError::NotInstalled(entry.description()))
            }
            Err(error) => Err(SetupError::Request(entry.description(), error.into())),
        }
    }

    async fn read_and_write(&self, entry: &Entry) -> kube::Result<bool> {
        let object = Singleton::new(self.cluster.client(), MANAGER, &entry.resource, &entry.name);
        let stored = object.read().await?.unwrap_or_default();
        let Some(patch) = entry.patch(&stored, &self.identity.authorities()) else {
            return Ok(false);
        };
        let may_create = matches!(
            entry.wanted,
            Wanted::Webhooks {
                may_create: true,
                ..
            }
        );
        object.put(patch, may_create).await?;
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;

    use super::*;

    fn entry(wanted: Wanted) -> Entry {
        Entry {
            resource: ApiResource::erase::<ValidatingWebhookConfiguration>(&()),
            name: "w".into(),
            wanted,
        }
    }

    fn configuration() -> Entry {
        entry(Wanted::Webhooks {
            webhooks: vec![json!({"name": "a", "clientConfig": {"url": "u"}})],
            may_create: false,
        })
    }

    fn stored(bundle: &str) -> Value {
        json!({"webhooks": [{"name": "a", "clientConfig": {"url": "u", "caBundle": bundle}}]})
    }

    #[test]
    fn a_configuration_is_written_only_when_it_differs() {
        assert_eq!(configuration().patch(&stored("b3Vycw=="), b"ours"), None);
        assert_eq!(
            configuration().patch(&stored("b2xk"), b"ours"),
            Some(stored("b3Vycw=="))
        );
    }

    #[test]
    fn a_bundle_that_is_injected_or_not_ours_to_know_is_left() {
        assert_eq!(configuration().patch(&stored("dGhlaXJz"), b""), None);
        let mut injected = stored("dGhlaXJz");
        injected["metadata"] = json!({"annotations": {"cert-manager.io/inject-ca-from": "a/b"}});
        assert_eq!(configuration().patch(&injected, b"ours"), None);
    }

    #[test]
    fn a_url_takes_the_place_of_a_service() {
        let conversion = entry(Wanted::Conversion(
            json!({"webhook": {"clientConfig": {"url": "u"}}}),
        ));
        let stored = json!({"spec": {"conversion": {"webhook": {"clientConfig": {"service": {"name": "s"}}}}}});
        let patch = conversion.patch(&stored, b"ours").unwrap();
        assert_eq!(
            patch["spec"]["conversion"]["webhook"]["clientConfig"],
            json!({"url": "u", "service": null, "caBundle": "b3Vycw=="})
        );
    }
}
