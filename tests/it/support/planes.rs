//! Control planes. One takes about ten seconds of CPU to start, so most tests share one.

use std::path::PathBuf;

use tokio::sync::OnceCell;
use watchkeeper::{
    cluster::Cluster,
    connection::{Credentials, Endpoint},
};

use super::*;

/// A control plane with our CRDs and no controller manager. Its etcd can serve streaming lists.
///
/// Tests run on it in parallel, so each keeps to its own namespaces and cluster-scoped names. A
/// test that counts the server's watches needs a CRD of its own.
pub async fn shared() -> &'static ControlPlane {
    static PLANE: OnceCell<ControlPlane> = OnceCell::const_new();
    PLANE.get_or_init(|| own(None)).await
}

/// Like [`shared`], with the controller manager's workload controllers.
pub async fn managed() -> &'static ControlPlane {
    const CONTROLLERS: &str =
        "deployment,replicaset,statefulset,daemonset,job,cronjob,garbagecollector,resourcequota";
    static PLANE: OnceCell<ControlPlane> = OnceCell::const_new();
    PLANE.get_or_init(|| own(Some(CONTROLLERS))).await
}

/// A control plane with our CRDs, for a test that changes what others would see.
pub async fn own(controllers: Option<&str>) -> ControlPlane {
    own_from(ControlPlane::builder(), controllers).await
}

/// Like [`own`], with further settings.
pub async fn own_from(
    builder: watchkeeper::testing::ControlPlaneBuilder,
    controllers: Option<&str>,
) -> ControlPlane {
    let builder = builder
        .etcd("etcd-3.5")
        .api_server_flag("--allow-privileged");
    let plane = builder.start().await.unwrap();
    if let Some(controllers) = controllers {
        // Its resync would release a leak in the middle of a test.
        let flags = [
            &format!("--controllers={controllers}"),
            "--resource-quota-sync-period=1h",
        ];
        plane.start_controller_manager(&flags).unwrap();
    }
    for definition in watchkeeper::operator::definitions() {
        plane.apply(&json!(definition).to_string()).await.unwrap();
    }
    plane
}

/// The certificate of a control plane, which is its own authority.
pub fn certificate_of(plane: &ControlPlane) -> Vec<u8> {
    std::fs::read(plane.directory().join("tls.crt")).unwrap()
}

/// Writes a kubeconfig whose context has this namespace.
pub fn kubeconfig_in(plane: &ControlPlane, endpoint: Endpoint, namespace: &str) -> PathBuf {
    let name = format!("{namespace}-{}", fastrand::u64(..));
    let path = plane.write_kubeconfig(&name, endpoint).unwrap();
    let mut kubeconfig = yaml(&std::fs::read_to_string(&path).unwrap());
    kubeconfig["contexts"][0]["context"]["namespace"] = namespace.into();
    std::fs::write(&path, kubeconfig.to_string()).unwrap();
    path
}

/// A cluster whose client has this default namespace.
pub async fn cluster_in(plane: &ControlPlane, endpoint: Endpoint, namespace: &str) -> Cluster {
    let kubeconfig = kubeconfig_in(plane, endpoint, namespace);
    let credentials = Credentials::kubeconfig(Some(&kubeconfig), None);
    Cluster::connect(credentials).await.unwrap()
}
