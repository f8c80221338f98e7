//! etcd, kube-apiserver and kube-controller-manager on free loopback ports.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use k8s_openapi::api::{authentication::v1::TokenRequest, core::v1::ServiceAccount};
use kube::{Api, Client, api::PostParams};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::{
    etcd::Etcd,
    flags,
    host::{find_binary, free_port},
    manifests,
    process::{Directory, Process},
};
use crate::{
    BoxError,
    cluster::Cluster,
    connection::{Connection, Endpoint},
};

const START_LIMIT: Duration = Duration::from_secs(300);
const REQUEST_LIMIT: Duration = Duration::from_secs(5);
/// A server that is starting can only be asked whether it is ready.
const READY_PAUSE: Duration = Duration::from_millis(100);
const LOG_TAIL_BYTES: usize = 2000;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("{program} did not start; its log ends:\n{log_tail}")]
    NotStarted {
        program: &'static str,
        log_tail: String,
    },
    #[error("the reply has no token")]
    NoToken,
}

impl Error {
    fn not_started(program: &'static str, process: &Process) -> Self {
        let log = process.log();
        let start = log.floor_char_boundary(log.len().saturating_sub(LOG_TAIL_BYTES));
        Self::NotStarted {
            program,
            log_tail: log[start..].into(),
        }
    }
}

/// Sets up a [`ControlPlane`].
#[derive(Debug)]
#[must_use]
pub struct ControlPlaneBuilder {
    etcd: PathBuf,
    api_server_flags: Vec<String>,
    controllers: Option<String>,
}

impl ControlPlaneBuilder {
    /// The etcd to run, by name or by path. Default: `etcd`.
    pub fn etcd(self, binary: impl Into<PathBuf>) -> Self {
        Self {
            etcd: binary.into(),
            ..self
        }
    }

    /// One more flag for kube-apiserver, such as `--watch-cache=false`. It wins over the defaults.
    pub fn api_server_flag(mut self, flag: impl Into<String>) -> Self {
        self.api_server_flags.push(flag.into());
        self
    }

    /// Also runs kube-controller-manager with these `--controllers`, such as `*`. Default: it is off.
    pub fn controllers(self, controllers: impl Into<String>) -> Self {
        Self {
            controllers: Some(controllers.into()),
            ..self
        }
    }

    /// Starts everything, and waits until the API server is ready.
    ///
    /// # Errors
    /// When a binary is missing or fails to start. The error has the end of its log.
    pub async fn start(self) -> Result<ControlPlane, BoxError> {
        let directory = Directory::new()?;
        let ca = write_serving_certificate(&directory.path)?;
        let token = write_admin_token(&directory.path)?;
        write_service_account_keys(&directory.path)?;

        let etcd_url = format!("http://127.0.0.1:{}", free_port()?);
        let etcd = Etcd::start(find_binary(&self.etcd)?, &directory.path, &etcd_url)?;

        let port = free_port()?;
        let mut api_server_flags = flags::api_server(&directory.path, &etcd_url, port);
        api_server_flags.extend(self.api_server_flags);
        let plane = ControlPlane {
            controller_manager: Mutex::new(None),
            api_server: Mutex::new(None),
            etcd: Mutex::new(etcd),
            api_server_flags,
            port,
            etcd_url,
            ca,
            token,
            directory,
        };
        plane.write_kubeconfig("admin", plane.endpoint())?;
        plane.start_api_server().await?;
        if let Some(controllers) = self.controllers {
            plane.start_controller_manager(&[&format!("--controllers={controllers}")])?;
        }
        Ok(plane)
    }
}

/// Returns the certificate, which is its own authority.
fn write_serving_certificate(directory: &Path) -> Result<String, BoxError> {
    let pair = rcgen::generate_simple_self_signed(["127.0.0.1".into(), "localhost".into()])?;
    fs::write(directory.join("tls.crt"), pair.cert.pem())?;
    fs::write(directory.join("tls.key"), pair.signing_key.serialize_pem())?;
    Ok(pair.cert.pem())
}

/// Returns the token.
fn write_admin_token(directory: &Path) -> std::io::Result<String> {
    let token = format!("{:032x}", fastrand::u128(..));
    let line = format!("{token},admin,admin,system:masters\n");
    fs::write(directory.join("tokens.csv"), line)?;
    Ok(token)
}

fn write_service_account_keys(directory: &Path) -> Result<(), BoxError> {
    let keys = rcgen::KeyPair::generate()?;
    fs::write(directory.join("accounts.key"), keys.serialize_pem())?;
    fs::write(directory.join("accounts.pub"), keys.public_key_pem())?;
    Ok(())
}

/// A real control plane with no nodes. Dropping it, a panic or a signal leaves no process or file.
///
/// Binaries come from [`find_binary`]. Pods need no ServiceAccount, and as there is no kubelet, a
/// test writes their status itself.
///
/// ```no_run
/// use watchkeeper::testing::ControlPlane;
///
/// # async fn demo() -> Result<(), watchkeeper::BoxError> {
/// let plane = ControlPlane::builder().controllers("deployment,replicaset").start().await?;
/// plane.apply("{apiVersion: v1, kind: Namespace, metadata: {name: shop}}").await?;
/// let cluster = plane.cluster().await?;
/// # Ok(()) }
/// ```
pub struct ControlPlane {
    // Dropped in this order. No lock is held with another, or across an `await`.
    controller_manager: Mutex<Option<Process>>,
    api_server: Mutex<Option<Process>>,
    etcd: Mutex<Etcd>,
    api_server_flags: Vec<String>,
    port: u16,
    etcd_url: String,
    ca: String,
    token: String,
    directory: Directory,
}

impl ControlPlane {
    /// Starts etcd and kube-apiserver.
    ///
    /// # Errors
    /// As for [`ControlPlaneBuilder::start`].
    pub async fn start() -> Result<Self, BoxError> {
        Self::builder().start().await
    }

    /// A control plane with more choices.
    pub fn builder() -> ControlPlaneBuilder {
        ControlPlaneBuilder {
            etcd: "etcd".into(),
            api_server_flags: Vec::new(),
            controllers: None,
        }
    }

    /// The API server's port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// etcd's client URL.
    pub fn etcd_url(&self) -> &str {
        &self.etcd_url
    }

    /// A scratch directory that goes with the control plane. It has the servers' logs, and the API
    /// server's self-signed certificate and key as `tls.crt` and `tls.key`.
    pub fn directory(&self) -> &Path {
        &self.directory.path
    }

    /// The administrator's bearer token.
    pub fn token(&self) -> &str {
        &self.token
    }

    /// How to reach the API server as its administrator.
    pub fn endpoint(&self) -> Endpoint {
        Endpoint::new(format!("https://127.0.0.1:{}", self.port))
            .certificate_authority(&self.ca)
            .token(&self.token)
    }

    /// The path of the administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.directory().join("admin.kubeconfig")
    }

    /// Writes a kubeconfig for an endpoint into the scratch directory, and returns its path.
    ///
    /// # Errors
    /// When the file cannot be written.
    pub fn write_kubeconfig(&self, name: &str, endpoint: Endpoint) -> Result<PathBuf, BoxError> {
        let path = self.directory().join(format!("{name}.kubeconfig"));
        fs::write(&path, serde_saphyr::to_string(&endpoint.to_kubeconfig())?)?;
        Ok(path)
    }

    /// A new connection as the administrator, with a cache of its own.
    ///
    /// # Errors
    /// When kube has no TLS provider.
    pub async fn cluster(&self) -> Result<Cluster, BoxError> {
        Ok(Cluster::connect(self.endpoint()).await?)
    }

    /// A token of an existing ServiceAccount, for these audiences or else for the API server.
    ///
    /// # Errors
    /// When there is no such account.
    pub async fn token_of(
        &self,
        namespace: &str,
        account: &str,
        audiences: &[&str],
    ) -> Result<String, BoxError> {
        let api = Api::<ServiceAccount>::namespaced(self.cluster().await?.client(), namespace);
        let request: TokenRequest =
            serde_json::from_value(serde_json::json!({"spec": {"audiences": audiences}}))?;
        let reply = api
            .create_token_request(account, &PostParams::default(), &request)
            .await?;
        let reply = serde_json::to_value(reply)?;
        let token = reply["status"]["token"].as_str().ok_or(Error::NoToken)?;
        Ok(token.into())
    }

    /// Server-side applies the objects in some YAML or JSON documents, in order. It waits for each
    /// CRD to be served.
    ///
    /// # Errors
    /// When the text does not parse, or the server refuses an object.
    pub async fn apply(&self, manifests: &str) -> Result<(), BoxError> {
        let cluster = self.cluster().await?;
        manifests::apply(&cluster, manifests).await
    }

    /// Installs the CRD of a derived type, and waits until it is served.
    ///
    /// # Errors
    /// When the server refuses it.
    pub async fn install_crd<K: kube::CustomResourceExt>(&self) -> Result<(), BoxError> {
        self.apply(&serde_json::to_string(&K::crd())?).await
    }

    /// Kills the API server. etcd keeps the data.
    pub fn stop_api_server(&self) {
        *self.api_server.lock() = None;
    }

    /// Starts the API server anew on the same port, and waits until it is ready.
    ///
    /// # Errors
    /// When it fails to start.
    pub async fn start_api_server(&self) -> Result<(), BoxError> {
        self.stop_api_server();
        let log = self.directory().join("kube-apiserver.log");
        let mut server = Process::spawn(
            &find_binary("kube-apiserver")?,
            &self.api_server_flags,
            &log,
        )?;
        let client = Connection::open(self.endpoint().into()).await?.client();
        let deadline = Instant::now() + START_LIMIT;
        // The server may say that it is ready before it has created the default namespace.
        for path in ["/readyz", "/api/v1/namespaces/default"] {
            while !answers(&client, path).await {
                self.check_etcd()?;
                if server.exit_code().is_some() || Instant::now() > deadline {
                    return Err(Error::not_started("kube-apiserver", &server).into());
                }
                sleep(READY_PAUSE).await;
            }
        }
        *self.api_server.lock() = Some(server);
        Ok(())
    }

    /// Copies etcd's data while it runs, for [`restore_etcd`](Self::restore_etcd).
    ///
    /// # Errors
    /// When the files cannot be copied.
    pub fn back_up_etcd(&self) -> Result<(), BoxError> {
        Ok(self.etcd.lock().back_up()?)
    }

    /// Takes the cluster back to its last backup, resourceVersions included, and waits until a new
    /// API server is ready.
    ///
    /// # Errors
    /// When there is no backup, or a server fails to start.
    pub async fn restore_etcd(&self) -> Result<(), BoxError> {
        self.stop_api_server();
        self.etcd.lock().restore()?;
        self.start_api_server().await
    }

    /// Kills kube-controller-manager.
    pub fn stop_controller_manager(&self) {
        *self.controller_manager.lock() = None;
    }

    /// Starts kube-controller-manager anew. `flags` win over the defaults, which are all
    /// controllers and no leader election.
    ///
    /// # Errors
    /// When the binary is missing.
    pub fn start_controller_manager(&self, flags: &[&str]) -> Result<(), BoxError> {
        self.stop_controller_manager();
        let mut all_flags = flags::controller_manager(self.directory(), &self.kubeconfig());
        all_flags.extend(flags.iter().map(ToString::to_string));
        let log = self.directory().join("kube-controller-manager.log");
        let manager = Process::spawn(&find_binary("kube-controller-manager")?, all_flags, &log)?;
        *self.controller_manager.lock() = Some(manager);
        Ok(())
    }

    fn check_etcd(&self) -> Result<(), Error> {
        let mut etcd = self.etcd.lock();
        match etcd.process.exit_code() {
            Some(_) => Err(Error::not_started("etcd", &etcd.process)),
            None => Ok(()),
        }
    }
}

/// Whether a GET of `path` succeeds in time.
async fn answers(client: &Client, path: &'static str) -> bool {
    let mut request = http::Request::new(Vec::new());
    *request.uri_mut() = http::Uri::from_static(path);
    let reply = timeout(REQUEST_LIMIT, client.request_text(request)).await;
    reply.is_ok_and(|reply| reply.is_ok())
}

impl std::fmt::Debug for ControlPlane {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ControlPlane")
            .field("port", &self.port)
            .finish_non_exhaustive()
    }
}
