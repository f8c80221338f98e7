//! One admission webhook: which writes it gets, and how it is answered.

use std::{fmt, sync::Arc, time::Duration};

use axum::response::{IntoResponse, Response};
use futures::future::BoxFuture;
use http::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use kube::{
    Resource,
    core::{
        Selector, Status,
        admission::{AdmissionResponse, Operation},
        response::reason,
    },
};
use serde_json::{Value, json};

use crate::{
    BoxError,
    cache::LabelSelector,
    connection::ResourceName,
    webhook::{
        error::SetupError,
        serving::{Address, Endpoint, json_reply, review},
    },
};

/// The label that the API server gives every namespace.
const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

pub(super) type Handler = dyn Fn(Arc<review::Request>) -> BoxFuture<'static, Result<AdmissionResponse, BoxError>>
    + Send
    + Sync;

/// The API server calls all mutators, checks the schema, and then calls all validators.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Mutating,
    Validating,
}

/// A validator or a mutator of one kind, for [`Webhooks::admit`](crate::webhook::Webhooks::admit).
/// By default it gets every create and update, in any version, and a write fails if it does.
///
/// ```
/// use watchkeeper::{
///     k8s_openapi::api::core::v1::Pod,
///     kube::ResourceExt,
///     webhook::{Operation, Request, Webhook},
/// };
///
/// fn name_creator(pod: &mut Pod, request: &Request) {
///     let creator = request.user.username.clone().unwrap_or_default();
///     pod.annotations_mut().insert("example.com/creator".into(), creator);
/// }
///
/// let webhook = Webhook::mutating(name_creator)
///     .operations([Operation::Create])
///     .namespaces("example.com/audited=true".parse()?);
/// # Ok::<(), watchkeeper::BoxError>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Webhook {
    pub(in crate::webhook) phase: Phase,
    pub(in crate::webhook) resource: ResourceName,
    version: String,
    operations: Vec<Operation>,
    namespaces: Option<LabelSelector>,
    objects: LabelSelector,
    ignores_failures: bool,
    has_side_effects: bool,
    timeout: Duration,
    handler: Arc<Handler>,
}

impl Webhook {
    pub(super) fn new<K: Resource<DynamicType = ()>>(phase: Phase, handler: Arc<Handler>) -> Self {
        Self {
            phase,
            resource: ResourceName::of::<K>(),
            version: K::version(&()).into(),
            operations: vec![Operation::Create, Operation::Update],
            namespaces: None,
            objects: LabelSelector::default(),
            ignores_failures: false,
            has_side_effects: false,
            timeout: Duration::from_secs(10),
            handler,
        }
    }

    /// The operations that it gets. For a delete, a validator is given the doomed object as both
    /// the old and the new one, and a mutator is not called. Default: create and update.
    pub fn operations(mut self, operations: impl IntoIterator<Item = Operation>) -> Self {
        self.operations = operations.into_iter().collect();
        self
    }

    /// Only writes in the namespaces with these labels. Default: all of them. But a webhook on a
    /// built-in kind leaves out `kube-system`, and behind a Service also the operator's own namespace,
    /// where it could keep its own pods from starting.
    pub fn namespaces(mut self, selector: LabelSelector) -> Self {
        self.namespaces = Some(selector);
        self
    }

    /// Only objects that have these labels, before or after the write. Default: all.
    pub fn objects(mut self, selector: LabelSelector) -> Self {
        self.objects = selector;
        self
    }

    /// Lets a write pass when the webhook is down, fails, panics or times out.
    pub fn ignore_failures(mut self) -> Self {
        self.ignores_failures = true;
        self
    }

    /// Says that it changes something outside the object, except in a [dry run](super::Request::is_dry_run).
    pub fn with_side_effects(mut self) -> Self {
        self.has_side_effects = true;
        self
    }

    /// How long the API server waits, in whole seconds from 1 to 30. The function has nine tenths
    /// of that. Default: 10 s.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.timeout = Duration::from_secs(limit.as_secs().clamp(1, 30));
        self
    }

    /// Leaves it only one of the namespaces that it has.
    #[cfg(feature = "testing")]
    pub(in crate::webhook) fn confine(&mut self, namespace: &str) -> Result<(), BoxError> {
        let mut terms = vec![format!("{NAMESPACE_NAME}={namespace}")];
        let own = self.namespaces.iter().filter(|own| !own.is_empty());
        terms.extend(own.map(LabelSelector::to_string));
        self.namespaces = Some(terms.join(",").parse()?);
        Ok(())
    }

    /// Its entry in a configuration. Every default is spelt out, so that it equals what is stored.
    pub(in crate::webhook) fn entry(
        &self,
        name: &str,
        address: &Address,
        path: &str,
    ) -> Result<Value, SetupError> {
        let structured = |selector: &LabelSelector| match Selector::try_from(selector.clone()) {
            Ok(selector) => Ok(json!(meta::LabelSelector::from(selector))),
            Err(_) => Err(SetupError::Selector(name.into())),
        };
        let namespaces = match (&self.namespaces, address) {
            (Some(selector), _) => structured(selector)?,
            (None, _) if self.resource.is_builtin() => {
                let mut spared = vec!["kube-system"];
                if let Address::Service { namespace, .. } = address {
                    spared.push(namespace);
                }
                json!({"matchExpressions": [{"key": NAMESPACE_NAME, "operator": "NotIn", "values": spared}]})
            }
            (None, _) => json!({}),
        };
        let mut entry = json!({
            "name": name,
            "clientConfig": address.client_config(path, &[]),
            "rules": [{
                "operations": self.operations,
                "apiGroups": [self.resource.group()],
                "apiVersions": [self.version],
                "resources": [self.resource.plural()],
                "scope": "*",
            }],
            "matchPolicy": "Equivalent",
            "namespaceSelector": namespaces,
            "objectSelector": structured(&self.objects)?,
            "failurePolicy": if self.ignores_failures { "Ignore" } else { "Fail" },
            "sideEffects": if self.has_side_effects { "NoneOnDryRun" } else { "None" },
            "timeoutSeconds": self.timeout.as_secs(),
            "admissionReviewVersions": ["v1"],
        });
        if self.phase == Phase::Mutating {
            entry["reinvocationPolicy"] = "Never".into();
        }
        Ok(entry)
    }

    pub(in crate::webhook) async fn answer(
        &self,
        endpoint: &Endpoint,
        request: review::Request,
    ) -> Response {
        let request = Arc::new(request);
        // The call is inside the block, as it may panic before it returns its future.
        let work = async { (self.handler)(request.clone()).await };
        let response = match endpoint.guard(self.timeout * 9 / 10, work).await {
            Ok(response) => response,
            // A review that denies would not be ignored.
            Err(failure) if self.ignores_failures => return failure.into_response(),
            Err(failure) => {
                let mut response = AdmissionResponse::from(&*request);
                response.allowed = false;
                response.result = Status::failure(&failure.to_string(), reason::INTERNAL_ERROR)
                    .with_code(StatusCode::INTERNAL_SERVER_ERROR.as_u16());
                response
            }
        };
        json_reply(&response.into_review())
    }
}

impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Webhook({:?} {})", self.phase, self.resource)
    }
}
