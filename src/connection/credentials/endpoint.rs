//! A server and its credentials, given in code.

use std::fmt;

use base64::{Engine, engine::general_purpose::STANDARD};

use super::{
    Credentials,
    kubeconfig::{Cluster, Context, Kubeconfig, User},
};

const NAME: &str = "default";

/// Explicit connection parameters; convert them into [`Credentials`]. TLS is always verified.
#[derive(Clone)]
#[must_use]
pub struct Endpoint {
    cluster: Cluster,
    user: User,
}

impl Endpoint {
    /// A server by its URL, such as `https://api.example.com:6443`.
    pub fn new(address: impl Into<String>) -> Self {
        Self {
            cluster: Cluster {
                server: address.into().into(),
                ..Cluster::default()
            },
            user: User::default(),
        }
    }

    /// The PEM certificates to verify the server against. Default: the system's.
    pub fn certificate_authority(mut self, pem: impl AsRef<[u8]>) -> Self {
        // A blank field would mean the system's authorities, so an empty bundle must not become one.
        let pem = if pem.as_ref().is_empty() {
            b"\n"
        } else {
            pem.as_ref()
        };
        self.cluster.certificate_authority_data = STANDARD.encode(pem).into();
        self
    }

    /// A bearer token.
    pub fn token(mut self, token: &str) -> Self {
        self.user.token = token.trim().to_owned().into();
        self
    }

    /// A PEM client certificate and its key.
    pub fn client_certificate(
        mut self,
        certificate: impl AsRef<[u8]>,
        key: impl AsRef<[u8]>,
    ) -> Self {
        self.user.client_certificate_data = STANDARD.encode(certificate).into();
        self.user.client_key_data = STANDARD.encode(key).into();
        self
    }

    /// A kubeconfig with one context, named `default`.
    #[cfg(feature = "testing")]
    pub(crate) fn to_kubeconfig(&self) -> serde_json::Value {
        use serde_json::{Value, json};

        let set_fields = |fields: &[(&str, &super::kubeconfig::Text)]| -> Value {
            fields
                .iter()
                .filter_map(|(name, text)| Some((*name, text.get()?)))
                .collect()
        };
        let cluster = set_fields(&[
            ("server", &self.cluster.server),
            (
                "certificate-authority-data",
                &self.cluster.certificate_authority_data,
            ),
        ]);
        let user = set_fields(&[
            ("token", &self.user.token),
            (
                "client-certificate-data",
                &self.user.client_certificate_data,
            ),
            ("client-key-data", &self.user.client_key_data),
        ]);
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": NAME,
            "contexts": [{"name": NAME, "context": {"cluster": NAME, "user": NAME}}],
            "clusters": [{"name": NAME, "cluster": cluster}],
            "users": [{"name": NAME, "user": user}],
        })
    }
}

impl From<Endpoint> for Credentials {
    fn from(endpoint: Endpoint) -> Self {
        let name = || NAME.to_owned();
        let context = Context {
            cluster: name().into(),
            user: name().into(),
            ..Context::default()
        };
        Self::inline(Kubeconfig {
            current_context: Some(name()),
            contexts: [(name(), context)].into(),
            clusters: [(name(), endpoint.cluster)].into(),
            users: [(name(), endpoint.user)].into(),
        })
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint").finish_non_exhaustive()
    }
}
