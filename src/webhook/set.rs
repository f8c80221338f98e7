//! An operator's webhooks: what they are called, where they listen, and all that follows from that.

use std::{collections::BTreeMap, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use axum::{Router, extract::Request, routing::post};
use k8s_openapi::{
    api::admissionregistration::v1::{
        MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::api::ApiResource;
use prometheus::Registry;
use serde_json::{Value, json};
use tokio::{net::TcpListener, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use super::{
    admission::{Phase, Webhook},
    conversion::{self, Conversion, Versions},
    error::SetupError,
    registrar::{Entry, Registrar, Wanted},
    serving::{Address, Endpoint, Limit, Metrics},
};
use crate::{
    cluster::{Cluster, Right},
    server::tls::{Certificate, Identity, Servers},
};

const DEFAULT_ADDRESS: &str = ":9443";
/// The Service's name has 8 more, and at most 63.
const MAX_NAME_BYTES: usize = 55;
/// How long calls that are under way may take, once the listener has closed.
const LAST_CALLS: Duration = Duration::from_secs(10);

/// The webhooks of one operator, for [`RuntimeBuilder::webhooks`](crate::controller::RuntimeBuilder::webhooks).
///
/// With the name `NAME`, in the client's default namespace `NAMESPACE`, they are reached through the
/// Service `NAME-webhook`, keep their certificate in the Secret `NAME-webhook-tls`, and are
/// registered in the configurations `NAME.NAMESPACE`. The [module](super) has an example.
#[derive(Debug, Clone)]
#[must_use]
pub struct Webhooks {
    name: String,
    listen: Option<String>,
    url: Option<String>,
    certificate: Option<Certificate>,
    client_authority: Option<PathBuf>,
    admission: Vec<Webhook>,
    conversions: Vec<Arc<Versions>>,
}

/// Webhooks that are being served. Dropping this cuts their connections.
pub(crate) struct Served {
    pub address: Option<SocketAddr>,
    pub registrar: Arc<Registrar>,
    servers: Servers,
    _renewal: AbortOnDropHandle<()>,
}

impl Served {
    pub async fn drain(mut self, told_at: Instant) {
        self.servers.drain(told_at, LAST_CALLS).await;
    }
}

/// An admission webhook with its name, which is unique and also its path.
struct Named<'a> {
    name: String,
    webhook: &'a Webhook,
}

impl Webhooks {
    /// None so far.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            listen: None,
            url: None,
            certificate: None,
            client_authority: None,
            admission: Vec::new(),
            conversions: Vec::new(),
        }
    }

    /// Adds a validator or a mutator. Mutators are called in the order that they are added in.
    pub fn admit(mut self, webhook: Webhook) -> Self {
        self.admission.push(webhook);
        self
    }

    /// Adds the conversion of a CRD. That CRD, with all of its versions, is then one of the operator's.
    pub fn convert<H>(mut self, conversion: Conversion<H>) -> Self {
        self.conversions.push(conversion.versions.into());
        self
    }

    /// Listens on `host:port` or `:port`. Default: `:9443`, or the port of the [`url`](Self::url),
    /// and then only on loopback if that is the URL's host.
    pub fn listen(mut self, address: impl Into<String>) -> Self {
        self.listen = Some(address.into());
        self
    }

    /// Has the API server call `https://HOST:PORT` in place of the Service, as for a program that
    /// runs on a laptop. The configurations are then created if they are not there.
    pub fn url(mut self, url: impl Into<String>) -> Self {
        self.url = Some(url.into());
        self
    }

    /// Takes the certificate from elsewhere, such as a mounted Secret of cert-manager's. Its `ca.crt`
    /// becomes the `caBundle`. Default: one that is made and renewed here.
    pub fn certificate(mut self, certificate: Certificate) -> Self {
        self.certificate = Some(certificate);
        self
    }

    /// Answers only clients with a certificate from the authorities in this PEM file. Default: anybody.
    pub fn client_authority(mut self, file: impl Into<PathBuf>) -> Self {
        self.client_authority = Some(file.into());
        self
    }

    pub(crate) fn listen_address(&self) -> Result<String, SetupError> {
        if let Some(address) = &self.listen {
            return Ok(address.clone());
        }
        let Address::Url(url) = self.address("")? else {
            return Ok(DEFAULT_ADDRESS.into());
        };
        let port = url.port_u16().unwrap_or(443);
        Ok(match url.host() {
            Some(host @ ("localhost" | "127.0.0.1" | "[::1]")) => format!("{host}:{port}"),
            _ => format!(":{port}"),
        })
    }

    /// `home` is the operator's namespace, here and below.
    pub(crate) fn rights(&self, home: &str) -> Result<Vec<Right>, SetupError> {
        let mut rights = self.certificate_at(&self.address(home)?).rights(home);
        rights.extend(self.entries(home)?.iter().flat_map(Entry::rights));
        Ok(rights)
    }

    /// The CRDs of the conversions.
    pub(crate) fn definitions(
        &self,
        home: &str,
    ) -> Result<Vec<CustomResourceDefinition>, SetupError> {
        let address = self.address(home)?;
        let mut definitions = Vec::new();
        for versions in &self.conversions {
            let mut definition = versions.definition()?;
            definition.spec.conversion = serde_json::from_value(conversion_of(versions, &address))?;
            definitions.push(definition);
        }
        Ok(definitions)
    }

    /// The Service for the pods of `app`, and the configurations.
    pub(crate) fn manifests(&self, app: &str, home: &str) -> Result<Vec<Value>, SetupError> {
        let listen = self.listen_address()?;
        let port = listen
            .rsplit_once(':')
            .and_then(|(_, port)| port.parse().ok());
        let port = port.ok_or(SetupError::Port(listen))?;
        let mut objects = Vec::from_iter(self.address(home)?.service(app, port));
        for entry in self.entries(home)? {
            if let Wanted::Webhooks { webhooks, .. } = entry.wanted {
                objects.push(json!({
                    "apiVersion": entry.resource.api_version,
                    "kind": entry.resource.kind,
                    "metadata": {"name": entry.name},
                    "webhooks": webhooks,
                }));
            }
        }
        Ok(objects)
    }

    /// Gets the certificate, and answers calls from then on.
    pub(crate) async fn serve(
        &self,
        listener: TcpListener,
        cluster: &Cluster,
        registry: &Registry,
    ) -> Result<Served, SetupError> {
        let client = cluster.client();
        let home = client.default_namespace();
        let entries = self.entries(home)?;
        let source = self
            .certificate_at(&self.address(home)?)
            .source(client.clone());
        let identity = Arc::new(Identity::load(&source).await?);
        let config = identity.server_config(self.client_authority.as_deref())?;
        let address = listener.local_addr().ok();
        let mut servers = Servers::default();
        servers.serve(listener, config, self.routes(&Metrics::register(registry)?));
        let renewal = tokio::spawn(identity.clone().keep_fresh(source));
        let registrar = Registrar {
            cluster: cluster.clone(),
            identity,
            entries,
        };
        Ok(Served {
            address,
            registrar: registrar.into(),
            servers,
            _renewal: AbortOnDropHandle::new(renewal),
        })
    }

    fn address(&self, home: &str) -> Result<Address, SetupError> {
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        let is_name = self.name.len() <= MAX_NAME_BYTES
            && self.name.starts_with(|c: char| c.is_ascii_lowercase())
            && !self.name.ends_with('-')
            && self.name.chars().all(is_plain);
        if !is_name {
            return Err(SetupError::Name(self.name.clone()));
        }
        let Some(url) = &self.url else {
            return Ok(Address::Service {
                namespace: home.into(),
                name: format!("{}-webhook", self.name),
            });
        };
        match Address::parse_url(url) {
            Some(parsed) if parsed.path() == "/" => Ok(Address::Url(parsed)),
            _ => Err(SetupError::Url(url.clone())),
        }
    }

    fn certificate_at(&self, address: &Address) -> Certificate {
        let secret = format!("{}-webhook-tls", self.name);
        let own = || Certificate::kept_in_secret(&secret, address.hosts());
        self.certificate.clone().unwrap_or_else(own)
    }

    /// As in `validate.websites.example.com`, and `validate-2.websites.example.com` for a second one.
    fn named(&self) -> Vec<Named<'_>> {
        let mut counts = BTreeMap::<String, usize>::new();
        let mut all = Vec::new();
        for webhook in &self.admission {
            let verb = match webhook.phase {
                Phase::Mutating => "mutate",
                Phase::Validating => "validate",
            };
            let subject = match webhook.resource.group() {
                "" => format!("{}.core", webhook.resource),
                _ => webhook.resource.to_string(),
            };
            let first = format!("{verb}.{subject}");
            let count = counts.entry(first.clone()).or_default();
            *count += 1;
            let name = match count {
                1 => first,
                _ => format!("{verb}-{count}.{subject}"),
            };
            all.push(Named { name, webhook });
        }
        all
    }

    fn entries(&self, home: &str) -> Result<Vec<Entry>, SetupError> {
        let address = self.address(home)?;
        let mut entries = Vec::<Entry>::new();
        for versions in &self.conversions {
            if entries.iter().any(|entry| entry.name == versions.crd_name) {
                return Err(SetupError::ConversionTwice(versions.crd_name.into()));
            }
            entries.push(Entry {
                resource: ApiResource::erase::<CustomResourceDefinition>(&()),
                name: versions.crd_name.into(),
                wanted: Wanted::Conversion(conversion_of(versions, &address)),
            });
        }
        for (phase, resource) in [
            (
                Phase::Mutating,
                ApiResource::erase::<MutatingWebhookConfiguration>(&()),
            ),
            (
                Phase::Validating,
                ApiResource::erase::<ValidatingWebhookConfiguration>(&()),
            ),
        ] {
            let mut webhooks = Vec::new();
            for Named { name, webhook } in self.named() {
                if webhook.phase == phase {
                    webhooks.push(webhook.entry(&name, &address, &format!("/{name}"))?);
                }
            }
            if !webhooks.is_empty() {
                let may_create = address.may_create_configuration();
                entries.push(Entry {
                    resource,
                    name: format!("{}.{home}", self.name),
                    wanted: Wanted::Webhooks {
                        webhooks,
                        may_create,
                    },
                });
            }
        }
        Ok(entries)
    }

    fn routes(&self, metrics: &Metrics) -> Router {
        let mut routes = Router::new();
        for Named { name, webhook } in self.named() {
            let path = format!("/{name}");
            let endpoint = Endpoint::new(&path, Limit::Admission, metrics);
            let shared = Arc::new((endpoint, webhook.clone()));
            let handler = move |request: Request| async move {
                let (endpoint, webhook) = &*shared;
                let answer = |review| webhook.answer(endpoint, review);
                endpoint.admit(request, answer).await
            };
            routes = routes.route(&path, post(handler));
        }
        for versions in self.conversions.clone() {
            let path = conversion_path(&versions);
            let endpoint = Endpoint::new(&path, Limit::Conversion, metrics);
            let handler = move |request: Request| async move {
                let answer = |body| conversion::answer(versions, &endpoint, body);
                endpoint.answer(request, answer).await
            };
            routes = routes.route(&path, post(handler));
        }
        routes
    }
}

/// What a test's harness serves in a way of its own.
#[cfg(feature = "testing")]
impl Webhooks {
    /// One set for each conversion, by the name of its CRD.
    pub(crate) fn conversions(&self) -> BTreeMap<&'static str, Self> {
        let alone = |versions: &Arc<Versions>| {
            let mut webhooks = Self::new("conversion");
            webhooks.conversions.push(versions.clone());
            (versions.crd_name, webhooks)
        };
        self.conversions.iter().map(alone).collect()
    }

    /// Just the validators and mutators, which get only the writes in `namespace` if there is one.
    pub(crate) fn admission(self, namespace: Option<&str>) -> Result<Self, crate::BoxError> {
        let mut webhooks = Self::new(self.name);
        for mut webhook in self.admission {
            if let Some(namespace) = namespace {
                webhook.confine(namespace)?;
            }
            webhooks.admission.push(webhook);
        }
        Ok(webhooks)
    }

    /// The resources that its validators and mutators are for.
    pub(crate) fn admitted(&self) -> impl Iterator<Item = &crate::connection::ResourceName> {
        self.admission.iter().map(|webhook| &webhook.resource)
    }
}

fn conversion_path(versions: &Versions) -> String {
    format!("/convert.{}", versions.crd_name)
}

/// A CRD's `spec.conversion`.
fn conversion_of(versions: &Versions, address: &Address) -> Value {
    let client = address.client_config(&conversion_path(versions), &[]);
    json!({
        "strategy": "Webhook",
        "webhook": {"clientConfig": client, "conversionReviewVersions": ["v1"]},
    })
}
