//! How the API server reaches a webhook.

use http::Uri;
use k8s_openapi::ByteString;
use serde_json::{Value, json};

/// The port of the Service.
const HTTPS: u16 = 443;

#[derive(Debug, Clone)]
pub(crate) enum Address {
    Service { namespace: String, name: String },
    Url(Uri),
}

impl Address {
    /// `None` unless the API server would take it as the start of a webhook's URL.
    pub fn parse_url(text: &str) -> Option<Uri> {
        let url: Uri = text.parse().ok()?;
        let has_user = url.authority()?.as_str().contains('@');
        (url.scheme_str() == Some("https") && url.query().is_none() && !has_user).then_some(url)
    }

    /// Whether the webhook's configuration may be created. Behind a Service it comes and goes with
    /// the installation, and one that came back after that would fail every call.
    pub fn may_create_configuration(&self) -> bool {
        matches!(self, Self::Url(_))
    }

    /// The names that a certificate has to be for.
    pub fn hosts(&self) -> Vec<String> {
        match self {
            Self::Service { namespace, name } => {
                let service = format!("{name}.{namespace}.svc");
                vec![format!("{service}.cluster.local"), service]
            }
            Self::Url(url) => {
                let host = url.host().unwrap_or_default();
                vec![host.trim_matches(['[', ']']).into()]
            }
        }
    }

    /// The `clientConfig` for a path. With no `authorities` it has no `caBundle`.
    pub fn client_config(&self, path: &str, authorities: &[u8]) -> Value {
        let mut config = match self {
            Self::Service { namespace, name } => json!({
                "service": {"namespace": namespace, "name": name, "path": path, "port": HTTPS},
            }),
            Self::Url(url) => {
                json!({"url": format!("{}{path}", url.to_string().trim_end_matches('/'))})
            }
        };
        if !authorities.is_empty() {
            config["caBundle"] = json!(ByteString(authorities.into()));
        }
        config
    }

    /// The Service that leads to the pods with this `app.kubernetes.io/name`. `None` for a URL.
    pub fn service(&self, app: &str, port: u16) -> Option<Value> {
        let Self::Service { namespace, name } = self else {
            return None;
        };
        Some(json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": name, "namespace": namespace},
            "spec": {
                "selector": {"app.kubernetes.io/name": app},
                "ports": [{"name": "webhook", "port": HTTPS, "targetPort": port}],
            },
        }))
    }
}
