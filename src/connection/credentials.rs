//! The ways to say which server to talk to, and as whom.

use std::{
    fmt,
    path::{Path, PathBuf},
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use kube::config::{self, Config, KubeConfigOptions, Kubeconfig, KubeconfigError};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::transport::Backend;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Where a server is and how to authenticate to it. `Debug` prints none of it.
#[derive(Clone)]
pub struct Credentials(Source);

#[derive(Clone)]
enum Source {
    Infer,
    InCluster,
    File { path: Option<PathBuf>, context: Option<String> },
    Inline(Box<Kubeconfig>),
    Client(kube::Client),
}

/// Why credentials could not be used. No message quotes their content.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum CredentialsError {
    /// There is neither a kubeconfig nor a service account.
    #[error("no kubeconfig found and not running in a pod; set KUBECONFIG or name a kubeconfig file")]
    NotFound,
    /// The configuration cannot be read or makes no sense.
    #[error("unusable kubeconfig: {0}")]
    Invalid(String),
    /// An untrusted kubeconfig asks for something on this machine.
    #[error("kubeconfig refused: it {0}; embed a token or a client certificate, and the CA, as data")]
    Refused(&'static str),
}

impl Credentials {
    /// `$KUBECONFIG` or `~/.kube/config` if there is one, else the pod's service account.
    pub fn infer() -> Self {
        Self(Source::Infer)
    }

    /// The service account of the pod that this process runs in.
    pub fn in_cluster() -> Self {
        Self(Source::InCluster)
    }

    /// A context of a kubeconfig file. `None` means the default file, or its current context.
    pub fn kubeconfig(path: Option<&Path>, context: Option<&str>) -> Self {
        Self(Source::File { path: path.map(Into::into), context: context.map(Into::into) })
    }

    /// The current context of a kubeconfig that somebody else wrote, such as one from a Secret.
    ///
    /// # Errors
    /// When it does not parse, runs a command, uses an auth provider or refers to local files.
    pub fn untrusted_kubeconfig(yaml: &[u8]) -> Result<Self, CredentialsError> {
        let text =
            str::from_utf8(yaml).map_err(|_| CredentialsError::Invalid("it is not UTF-8 text".into()))?;
        let mut kubeconfig = Kubeconfig::from_yaml(text.trim_start_matches('\u{feff}')).map_err(invalid)?;
        for user in kubeconfig.auth_infos.iter().filter_map(|named| named.auth_info.as_ref()) {
            if user.exec.is_some() {
                return Err(CredentialsError::Refused("runs a command"));
            }
            if user.auth_provider.is_some() {
                return Err(CredentialsError::Refused("uses an auth provider"));
            }
            if user.token_file.is_some() || user.client_certificate.is_some() || user.client_key.is_some() {
                return Err(CredentialsError::Refused("refers to local files"));
            }
        }
        let mut clusters = kubeconfig.clusters.iter().filter_map(|named| named.cluster.as_ref());
        if clusters.any(|cluster| cluster.certificate_authority.is_some()) {
            return Err(CredentialsError::Refused("refers to local files"));
        }
        if let (None | Some(""), [only]) = (kubeconfig.current_context.as_deref(), &kubeconfig.contexts[..]) {
            kubeconfig.current_context = Some(only.name.clone());
        }
        Ok(Self(Source::Inline(Box::new(kubeconfig))))
    }

    /// A digest that changes when the address or the credentials do. Files are read again for it.
    pub(crate) async fn fingerprint(&self) -> Result<[u8; 32], CredentialsError> {
        let mut digest = Sha256::new();
        if !matches!(self.0, Source::Client(_)) {
            let config = self.config().await?;
            let user = &config.auth_info;
            let files = [&user.client_certificate, &user.client_key]
                .map(|path| path.as_ref().and_then(|path| std::fs::read(path).ok()));
            let proxy = config.proxy_url.as_ref().map(ToString::to_string);
            let tls = (&config.root_cert, config.accept_invalid_certs, &config.tls_server_name);
            let mut parts = json!([config.cluster_url.to_string(), proxy, tls, user, files]);
            parts.sort_all_objects();
            digest.update(parts.to_string());
        }
        Ok(digest.finalize().into())
    }

    pub(super) async fn into_backend(self) -> Result<Backend, CredentialsError> {
        if let Source::Client(client) = self.0 {
            return Ok(Backend { client, host: String::new() });
        }
        let mut config = self.config().await?;
        // kube would repeat a create after a 504, and hide the failures that our loops back off on.
        config.default_retry = false;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        let url = &config.cluster_url;
        let host =
            url.host().ok_or_else(|| CredentialsError::Invalid("the server address has no host".into()))?;
        let host = url.port_u16().map_or_else(|| host.to_owned(), |port| format!("{host}:{port}"));
        // Building a client may run a credential plugin, and wait for it.
        let built = tokio::task::spawn_blocking(|| kube::Client::try_from(config)).await;
        let built = built.map_err(|_| {
            CredentialsError::Invalid("kube cannot build a client; is a TLS provider enabled?".into())
        })?;
        let client = built.map_err(|error| CredentialsError::Invalid(super::explain(&error)))?;
        Ok(Backend { client, host })
    }

    async fn config(&self) -> Result<Config, CredentialsError> {
        let (kubeconfig, context) = match &self.0 {
            Source::Infer | Source::Client(_) => match Kubeconfig::read() {
                Ok(kubeconfig) => (kubeconfig, None),
                Err(error) if is_absent(&error) => {
                    return Config::incluster().map_err(|_| CredentialsError::NotFound);
                }
                Err(error) => return Err(invalid(error)),
            },
            Source::InCluster => {
                return Config::incluster()
                    .map_err(|error| CredentialsError::Invalid(super::explain(&error)));
            }
            Source::File { path, context } => (
                path.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from).map_err(invalid)?,
                context.clone(),
            ),
            Source::Inline(kubeconfig) => ((**kubeconfig).clone(), None),
        };
        let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
        Config::from_custom_kubeconfig(kubeconfig, &options).await.map_err(invalid)
    }
}

fn is_absent(error: &KubeconfigError) -> bool {
    match error {
        KubeconfigError::FindPath => true,
        KubeconfigError::ReadConfig(error, _) => error.kind() == std::io::ErrorKind::NotFound,
        _ => false,
    }
}

fn invalid(error: KubeconfigError) -> CredentialsError {
    CredentialsError::Invalid(match error {
        // The parser's own message quotes the offending lines, which may hold a token.
        KubeconfigError::Parse(error) => match error.location() {
            Some(at) => {
                format!("the YAML at line {}, column {} does not fit a kubeconfig", at.line(), at.column())
            }
            None => "the YAML does not fit a kubeconfig".into(),
        },
        KubeconfigError::LoadContext(name) => format!("it has no context named {name:?}"),
        KubeconfigError::ReadConfig(error, path) => format!("cannot read {}: {error}", path.display()),
        other => other.to_string(),
    })
}

impl From<kube::Client> for Credentials {
    fn from(client: kube::Client) -> Self {
        Self(Source::Client(client))
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

/// Explicit connection parameters; convert them into [`Credentials`]. TLS is always verified.
#[derive(Clone)]
#[must_use]
pub struct Endpoint {
    cluster: config::Cluster,
    user: config::AuthInfo,
}

impl Endpoint {
    /// A server by its URL, such as `https://api.example.com:6443`.
    pub fn new(address: impl Into<String>) -> Self {
        let cluster = config::Cluster { server: Some(address.into()), ..config::Cluster::default() };
        Self { cluster, user: config::AuthInfo::default() }
    }

    /// The PEM certificates to verify the server against. Default: the system's.
    pub fn certificate_authority(mut self, pem: impl AsRef<[u8]>) -> Self {
        self.cluster.certificate_authority_data = Some(STANDARD.encode(pem));
        self
    }

    /// A bearer token.
    pub fn token(mut self, token: &str) -> Self {
        self.user.token = Some(token.trim().into());
        self
    }

    /// A PEM client certificate and its key.
    pub fn client_certificate(mut self, certificate: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Self {
        self.user.client_certificate_data = Some(STANDARD.encode(certificate));
        self.user.client_key_data = Some(STANDARD.encode(key).into());
        self
    }

    pub(crate) fn into_kubeconfig(self) -> Kubeconfig {
        let name = || String::from("default");
        let context = config::Context { cluster: name(), user: Some(name()), ..Default::default() };
        Kubeconfig {
            api_version: Some("v1".into()),
            kind: Some("Config".into()),
            clusters: vec![config::NamedCluster {
                name: name(),
                cluster: Some(self.cluster),
                ..Default::default()
            }],
            auth_infos: vec![config::NamedAuthInfo {
                name: name(),
                auth_info: Some(self.user),
                ..Default::default()
            }],
            contexts: vec![config::NamedContext {
                name: name(),
                context: Some(context),
                ..Default::default()
            }],
            current_context: Some(name()),
            ..Kubeconfig::default()
        }
    }
}

impl From<Endpoint> for Credentials {
    fn from(endpoint: Endpoint) -> Self {
        Self(Source::Inline(Box::new(endpoint.into_kubeconfig())))
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kubeconfig(cluster: &str, user: &str) -> String {
        format!(
            "clusters:\n- name: c\n  cluster: {{server: 'https://127.0.0.1:1', {cluster}}}\n\
             users:\n- name: u\n  user: {{{user}}}\ncontexts:\n- name: x\n  context: {{cluster: c, user: u}}\n"
        )
    }

    async fn fingerprint(yaml: &str) -> [u8; 32] {
        Credentials::untrusted_kubeconfig(yaml.as_bytes()).unwrap().fingerprint().await.unwrap()
    }

    #[test]
    fn an_untrusted_kubeconfig_may_not_touch_this_machine() {
        for (cluster, user, cause) in [
            ("", "exec: {command: id}", "runs a command"),
            ("", "auth-provider: {name: gcp}", "auth provider"),
            ("", "tokenFile: token", "local files"),
            ("", "client-key: key", "local files"),
            ("", "client-certificate: crt", "local files"),
            ("certificate-authority: ca", "token: t", "local files"),
        ] {
            let error = Credentials::untrusted_kubeconfig(kubeconfig(cluster, user).as_bytes()).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }

    #[test]
    fn a_parse_error_gives_the_place_and_not_the_text() {
        let error = Credentials::untrusted_kubeconfig(b"users:\n- name: u\n  user: s3cr3t\n")
            .unwrap_err()
            .to_string();
        assert!(error.contains("line 3") && !error.contains("s3cr3t"), "{error}");
    }

    #[tokio::test]
    async fn the_fingerprint_follows_the_credentials_and_not_their_spelling() {
        let clean = kubeconfig("", "token: one");
        let windows = format!("\u{feff}---\r\n{}", clean.replace('\n', "\r\n"));
        assert_eq!(fingerprint(&clean).await, fingerprint(&windows).await);
        assert_ne!(fingerprint(&clean).await, fingerprint(&kubeconfig("", "token: two")).await);
    }
}
