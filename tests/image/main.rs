//! Two replicas of the image, under runc and the chart's RBAC. `scripts/test-image` builds it and runs this.

mod pod;
#[allow(dead_code, unused_imports, reason = "the other tests use the rest")]
#[path = "../it/support/mod.rs"]
mod support;

use base64::{Engine, engine::general_purpose::STANDARD};
use watchkeeper::connection::{Connection, Endpoint};

use crate::{pod::Pod, support::*};

const NAME: &str = "watchkeeper";

struct Installation {
    replicas: Vec<Pod>,
    home: Admin,
    plane: ControlPlane,
    first_token: String,
}

/// A token of the operator's account, which stops working when the Secret `anchor` is deleted.
async fn token(plane: &ControlPlane, home: &Admin, anchor: &str) -> String {
    home.put("secrets", anchor, "{}").await;
    let line = format!(
        "create token {NAME} -n {NAME} --bound-object-kind Secret --bound-object-name {anchor}"
    );
    run("kubectl", plane.kubeconfig(), &words(&line))
        .await
        .ok()
        .trim()
        .into()
}

impl Installation {
    async fn start() -> Self {
        let plane = ControlPlane::builder()
            .etcd("etcd-3.5")
            .start()
            .await
            .unwrap();
        let home = kubelet::restricted_namespace(&plane).await;
        let values = "quota.mode=Replenish,api.enabled=true,webhook.enabled=true";
        run(
            "helm",
            plane.kubeconfig(),
            &words(&format!("install {NAME} {CHART} -n {NAME} --set {values}")),
        )
        .await
        .ok();

        let deployment = &home.get("deployments", NAME).await["spec"];
        assert_eq!(deployment["replicas"], 2);
        let first_token = token(&plane, &home, "first").await;
        let mut replicas = Vec::new();
        for _ in 0..2 {
            let mut pod =
                Pod::start(&plane, NAME, &deployment["template"]["spec"], &first_token).await;
            pod.pass_probes().await;
            replicas.push(pod);
        }
        home.set_is("default", "Synced").await;
        Self {
            replicas,
            home,
            plane,
            first_token,
        }
    }

    /// The values of one family of metrics, from each replica in turn.
    async fn series(&mut self, family: &str, parts: &[&str]) -> Vec<f64> {
        let mut values = Vec::new();
        for pod in &mut self.replicas {
            let client = plain(pod.forward("metrics").await);
            values.extend(series(&text(&client, "/metrics").await, family, parts));
        }
        values
    }

    async fn leader(&mut self) -> usize {
        eventually("exactly one replica leads", async || {
            let leads = self.series("leader_election_master_status", &[]).await;
            if leads.iter().sum::<f64>() != 1.0 {
                return None;
            }
            leads.iter().position(|leads| *leads == 1.0)
        })
        .await
    }

    /// In a new namespace, each replica has to see a pod, and the leader has to record its usage.
    async fn assert_at_work(&mut self, namespace: &str) {
        let tenant = self.home.within(namespace).await;
        tenant.put("pods", "p", POD).await;
        tenant
            .put("resourcequotas", "q", "spec: {hard: {pods: 5}}")
            .await;
        tenant.comes_to_use("pods", "1").await;
        let label = format!("namespace='{namespace}'");
        let expected = vec![1.0; self.replicas.len()];
        eventually("each replica shows the pod", async || {
            equal(
                self.series("watchkeeper_pod_owner_info", &[&label]).await,
                &expected[..],
            )
        })
        .await;
    }

    /// Status and body of a GET over TLS, verified against the operator's own authority.
    async fn get(&mut self, replica: usize, port: &str, path: &str) -> (u16, String) {
        let secret = self.home.get("secrets", "watchkeeper-tls").await;
        let authority = STANDARD
            .decode(secret["data"]["ca.crt"].as_str().unwrap())
            .unwrap();
        let address = format!(
            "https://127.0.0.1:{}",
            self.replicas[replica].forward(port).await
        );
        let endpoint = Endpoint::new(address)
            .certificate_authority(authority)
            .token(self.plane.token());
        let client = Connection::open(endpoint.into()).await.unwrap().client();
        let (code, body) = fetch(&client, http::Request::get(path), "").await.unwrap();
        (code, String::from_utf8(body).unwrap())
    }
}

#[tokio::test]
async fn both_replicas_serve_with_no_privilege_on_a_read_only_root() {
    let mut installation = Installation::start().await;
    installation.assert_at_work("shop").await;
    for replica in 0..2 {
        let (code, pod) = installation
            .get(replica, "api", "/api/v1/namespaces/shop/pods/p")
            .await;
        assert!(code == 200 && pod.contains(r#""name":"p""#), "{code} {pod}");
        assert_eq!(
            installation
                .get(replica, "webhook", "/validate/token")
                .await
                .0,
            404
        );

        let pod = &installation.replicas[replica];
        let status = pod.process_file("status");
        for line in [
            "Uid:\t65532\t65532",
            "Gid:\t65532\t65532",
            "CapBnd:\t0000000000000000",
            "NoNewPrivs:\t1",
        ] {
            assert!(status.contains(line), "{status}");
        }
        let mounts = pod.process_file("mounts");
        assert!(
            mounts
                .lines()
                .map(words)
                .any(|mount| mount[1] == "/" && mount[3].starts_with("ro,")),
            "{mounts}"
        );
    }
}

#[tokio::test]
async fn the_replicas_go_on_when_their_token_is_replaced_and_the_old_one_revoked() {
    let mut installation = Installation::start().await;
    let Installation {
        replicas,
        home,
        plane,
        first_token,
    } = &installation;
    let second_token = token(plane, home, "second").await;
    for pod in replicas {
        pod.rotate_token(plane, NAME, &second_token);
    }
    home.delete("secrets", "first").await;
    let old = plane
        .write_kubeconfig("old", plane.endpoint().token(first_token))
        .unwrap();
    eventually("the old token is refused", async || {
        run("kubectl", &old, &words("auth whoami"))
            .await
            .err
            .contains("Unauthorized")
    })
    .await;

    installation.assert_at_work("shop").await;
    // The read API asks the server about its caller, which shows that the standby has the new token too.
    for replica in 0..2 {
        assert_eq!(
            installation
                .get(replica, "api", "/api/v1/namespaces/shop/pods/p")
                .await
                .0,
            200
        );
    }
    let transitions = &installation.home.get("leases", NAME).await["spec"]["leaseTransitions"];
    assert_eq!(
        transitions.as_u64().unwrap_or(0),
        0,
        "the leader lost its Lease"
    );
}

#[tokio::test]
async fn the_standby_takes_over_when_the_leader_is_told_to_stop() {
    let mut installation = Installation::start().await;
    let leader = installation.leader().await;
    // The first process of a container gets only the signals that it handles.
    assert_eq!(installation.replicas.remove(leader).terminate().await, 0);
    installation.leader().await;
    installation.assert_at_work("shop").await;
}
