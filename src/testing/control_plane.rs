//! etcd, kube-apiserver and kube-controller-manager on free loopback ports.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use k8s_openapi::api::{authentication::v1::TokenRequest, core::v1::ServiceAccount};
use kube::{Api, api::PostParams};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::{Process, find_binary, free_port, manifests, process::Directory};
use crate::{
    BoxError,
    cluster::Cluster,
    connection::{Connection, Endpoint},
};

const START_LIMIT: Duration = Duration::from_secs(300);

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
        let file = |name: &str| directory.path.join(name);
        let certificate =
            rcgen::generate_simple_self_signed(["127.0.0.1".into(), "localhost".into()])?;
        let accounts = rcgen::KeyPair::generate()?;
        let token = format!("{:032x}", fastrand::u128(..));
        fs::write(file("tls.crt"), certificate.cert.pem())?;
        fs::write(file("tls.key"), certificate.signing_key.serialize_pem())?;
        fs::write(file("accounts.key"), accounts.serialize_pem())?;
        fs::write(file("accounts.pub"), accounts.public_key_pem())?;
        fs::write(
            file("tokens.csv"),
            format!("{token},admin,admin,system:masters\n"),
        )?;

        let (port, etcd_port, peer) = (
            free_port()?,
            free_port()?,
            format!("http://127.0.0.1:{}", free_port()?),
        );
        let (etcd_url, at) = (
            format!("http://127.0.0.1:{etcd_port}"),
            directory.path.display(),
        );
        let etcd_flags = [
            format!("--data-dir={at}/etcd"),
            format!("--listen-client-urls={etcd_url}"),
            format!("--advertise-client-urls={etcd_url}"),
            format!("--listen-peer-urls={peer}"),
            format!("--initial-advertise-peer-urls={peer}"),
            format!("--initial-cluster=default={peer}"),
            "--unsafe-no-fsync".into(),
            "--quota-backend-bytes=8589934592".into(),
        ];
        let mut api_server_flags = vec![
            format!("--etcd-servers={etcd_url}"),
            format!("--secure-port={port}"),
            format!("--tls-cert-file={at}/tls.crt"),
            format!("--tls-private-key-file={at}/tls.key"),
            format!("--token-auth-file={at}/tokens.csv"),
            format!("--service-account-key-file={at}/accounts.pub"),
            format!("--service-account-signing-key-file={at}/accounts.key"),
        ];
        let fixed = "--bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none \
                     --service-account-issuer=https://127.0.0.1 --service-cluster-ip-range=10.0.0.0/16 \
                     --authorization-mode=RBAC --disable-admission-plugins=ServiceAccount";
        api_server_flags.extend(
            fixed
                .split_whitespace()
                .map(String::from)
                .chain(self.api_server_flags),
        );

        let etcd = Process::spawn(&find_binary(&self.etcd)?, etcd_flags, &file("etcd.log"))?;
        let (controller_manager, api_server, etcd) =
            (Mutex::default(), Mutex::default(), Mutex::new(etcd));
        let ca = certificate.cert.pem();
        let plane = ControlPlane {
            controller_manager,
            api_server,
            etcd,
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

/// A real control plane with no nodes. Dropping it, a panic or a signal leaves no process or file.
///
/// Binaries come from [`find_binary`]. Pods need no ServiceAccount, and as there is no kubelet, a
/// test writes their status itself.
pub struct ControlPlane {
    // Dropped in this order.
    controller_manager: Mutex<Option<Process>>,
    api_server: Mutex<Option<Process>>,
    etcd: Mutex<Process>,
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
        Ok(serde_json::to_value(reply)?["status"]["token"]
            .as_str()
            .ok_or("the reply has no token")?
            .into())
    }

    /// Server-side applies the objects in some YAML or JSON documents, in order. It waits for each
    /// CRD to be served.
    ///
    /// # Errors
    /// When the text does not parse, or the server refuses an object.
    pub async fn apply(&self, manifests: &str) -> Result<(), BoxError> {
        manifests::apply(&self.cluster().await?, manifests).await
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
        self.api_server.lock().take();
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
        let (client, deadline) = (
            Connection::open(self.endpoint().into()).await?.client(),
            Instant::now() + START_LIMIT,
        );
        for path in ["/readyz", "/api/v1/namespaces/default"] {
            let ask = async || {
                timeout(
                    Duration::from_secs(5),
                    client.request_text(http::Request::get(path).body(Vec::new()).ok()?),
                )
                .await
                .ok()?
                .ok()
            };
            while ask().await.is_none() {
                check(&mut self.etcd.lock(), "etcd", false)?;
                check(&mut server, "kube-apiserver", Instant::now() > deadline)?;
                sleep(Duration::from_millis(100)).await;
            }
        }
        *self.api_server.lock() = Some(server);
        Ok(())
    }

    /// Kills kube-controller-manager.
    pub fn stop_controller_manager(&self) {
        self.controller_manager.lock().take();
    }

    /// Starts kube-controller-manager anew. `flags` win over the defaults, which are all
    /// controllers and no leader election.
    ///
    /// # Errors
    /// When the binary is missing.
    pub fn start_controller_manager(&self, flags: &[&str]) -> Result<(), BoxError> {
        self.stop_controller_manager();
        let kubeconfig = format!("--kubeconfig={}", self.kubeconfig().display());
        let volumes = format!(
            "--flex-volume-plugin-dir={}/volumes",
            self.directory().display()
        );
        let fixed = [
            &*kubeconfig,
            &volumes,
            "--secure-port=0",
            "--leader-elect=false",
            "--kube-api-qps=500",
            "--kube-api-burst=500",
        ];
        let log = self.directory().join("kube-controller-manager.log");
        let manager = Process::spawn(
            &find_binary("kube-controller-manager")?,
            fixed.iter().chain(flags),
            &log,
        )?;
        *self.controller_manager.lock() = Some(manager);
        Ok(())
    }
}

fn check(process: &mut Process, name: &str, is_late: bool) -> Result<(), BoxError> {
    if process.exit_code().is_none() && !is_late {
        return Ok(());
    }
    let log = process.log();
    Err(format!(
        "{name} did not start; its log ends:\n{}",
        &log[log.floor_char_boundary(log.len().saturating_sub(2000))..]
    )
    .into())
}

impl std::fmt::Debug for ControlPlane {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ControlPlane")
            .field("port", &self.port)
            .finish_non_exhaustive()
    }
}
