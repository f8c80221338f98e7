//! The command lines of a control plane's programs. `directory` is its scratch directory.

use std::path::Path;

pub(super) fn etcd(data: &Path, client_url: &str, peer_url: &str) -> Vec<String> {
    vec![
        format!("--data-dir={}", data.display()),
        format!("--listen-client-urls={client_url}"),
        format!("--advertise-client-urls={client_url}"),
        format!("--listen-peer-urls={peer_url}"),
        format!("--initial-advertise-peer-urls={peer_url}"),
        format!("--initial-cluster=default={peer_url}"),
        "--unsafe-no-fsync".into(),
        "--quota-backend-bytes=8589934592".into(),
    ]
}

pub(super) fn api_server(directory: &Path, etcd_url: &str, port: u16) -> Vec<String> {
    let directory = directory.display();
    vec![
        format!("--etcd-servers={etcd_url}"),
        format!("--secure-port={port}"),
        format!("--tls-cert-file={directory}/tls.crt"),
        format!("--tls-private-key-file={directory}/tls.key"),
        format!("--token-auth-file={directory}/tokens.csv"),
        format!("--service-account-key-file={directory}/accounts.pub"),
        format!("--service-account-signing-key-file={directory}/accounts.key"),
        "--bind-address=127.0.0.1".into(),
        "--advertise-address=127.0.0.1".into(),
        "--endpoint-reconciler-type=none".into(),
        "--service-account-issuer=https://127.0.0.1".into(),
        "--service-cluster-ip-range=10.0.0.0/16".into(),
        "--authorization-mode=RBAC".into(),
        "--disable-admission-plugins=ServiceAccount".into(),
    ]
}

pub(super) fn controller_manager(directory: &Path, kubeconfig: &Path) -> Vec<String> {
    vec![
        format!("--kubeconfig={}", kubeconfig.display()),
        format!("--flex-volume-plugin-dir={}/volumes", directory.display()),
        "--secure-port=0".into(),
        "--leader-elect=false".into(),
        "--kube-api-qps=500".into(),
        "--kube-api-burst=500".into(),
    ]
}
