//! An operator that resolves the owners of the pods in one namespace.

use crate::support::*;

pub const INFO: &str = "watchkeeper_pod_owner_info";

pub struct Scene {
    pub home: Admin,
    pub proxy: Proxy,
    pub operator: Operator,
}

impl Scene {
    pub async fn new(plane: &ControlPlane, namespace: &str) -> Self {
        let home = Admin::new(plane, namespace).await;
        home.declare_here("owners: {}").await;
        let proxy = Proxy::start(plane).await;
        let operator = Operator::through(plane, proxy.endpoint(), &home, "").await;
        Self {
            home,
            proxy,
            operator,
        }
    }

    /// Waits for the one series of the pod whose name starts so. `expected` is its state, its owner
    /// and its workload, as in `resolved Deployment/web Deployment/web`.
    pub async fn resolves(&self, pod: &str, expected: &str) {
        let [state, owner, workload] = words(expected)[..] else {
            panic!("not three words: {expected}")
        };
        let labels = |role: &str, id: &str| {
            let (kind, name) = id.split_once('/').unwrap();
            format!("{role}_kind='{kind}',{role}_name='{name}'")
        };
        let parts = [
            format!("pod='{pod}"),
            format!("state='{state}'"),
            labels("owner", owner),
            labels("workload", workload),
        ];
        self.operator
            .shows(INFO, &parts.each_ref().map(String::as_str), &[1.0])
            .await;
    }
}
