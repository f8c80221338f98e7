//! The chart against a real API server, with the real binary in place of its pods.

use super::EVERYTHING;
use crate::support::*;

/// A control plane without our CRDs, and the namespace to install into.
struct Scene {
    home: Admin,
    /// `helm` or `helm3`.
    tool: &'static str,
    plane: ControlPlane,
}

impl Scene {
    async fn new(tool: &'static str) -> Self {
        // The API server then calls a Service at its endpoints, of which there are none, and never
        // dials a cluster IP, which is not on loopback.
        let plane = ControlPlane::builder().api_server_flag("--enable-aggregator-routing");
        let plane = plane.start().await.unwrap();
        let home = kubelet::restricted_namespace(&plane).await;
        Self { home, tool, plane }
    }

    async fn helm(&self, line: &str) {
        let line = format!("{line} -n watchkeeper");
        run(self.tool, self.plane.kubeconfig(), &words(&line))
            .await
            .ok();
    }

    async fn may(&self, action: &str) -> bool {
        account_may(&self.plane, "watchkeeper:watchkeeper", action).await
    }

    async fn webhook_configuration(&self) -> Value {
        self.home
            .get("validatingwebhookconfigurations", "watchkeeper.watchkeeper")
            .await
    }

    async fn package(&self) -> String {
        let directory = self.plane.directory().display();
        self.helm(&format!("package {CHART} -d {directory}")).await;
        format!("{directory}/watchkeeper-{}.tgz", env!("CARGO_PKG_VERSION"))
    }

    /// Marks the Deployment available, and only then starts a replica.
    async fn roll_out(&self) -> Operator {
        let generation = eventually("there is a Deployment", async || {
            self.home.get("deployments", "watchkeeper").await["metadata"]["generation"].as_i64()
        })
        .await;
        let status = json!({"status": {
            "observedGeneration": generation,
            "replicas": 2,
            "updatedReplicas": 2,
            "readyReplicas": 2,
            "availableReplicas": 2,
            "conditions": [
                {"type": "Available", "status": "True"},
                {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"},
            ],
        }});
        self.home
            .merge("deployments", "watchkeeper/status", status)
            .await;
        kubelet::run_deployment(&self.plane, &self.home, "watchkeeper").await
    }

    async fn install_waits_for_the_follow_set(&self) -> Operator {
        let package = self.package().await;
        let install = async {
            let absent = "absents.x.test";
            let rule = json!({"key": "x.test/absent", "resource": absent, "enforcement": "Deny", "optional": true});
            let set = json!({"resources": [{"resource": absent, "optional": true}], "quota": {}});
            let flags = format!(
                "--wait --set openshift.imageStreamRules.enabled=false \
                 --set-json quotaRules.absent={rule} --set-json followSets.default={set}"
            );
            self.helm(&format!(
                "install watchkeeper {package} {EVERYTHING} {flags}"
            ))
            .await;
            let set = self.home.get(SETS, "default").await;
            let ready = &set["status"]["conditions"][0]["status"];
            assert_eq!(ready, "True", "--wait ended before the FollowSet was ready");
            self.home
                .condition(RULES, "absent", "Ready", "NotServed")
                .await;
        };
        let ((), operator) = tokio::join!(install, self.roll_out());
        operator
    }

    async fn the_operator_has_just_the_rights_it_needs(&self) {
        self.home.set_is("default", "Synced").await;
        for action in [
            "list secrets -A",
            "patch crds",
            "create validatingwebhookconfigurations",
        ] {
            assert!(!self.may(action).await, "{action}");
        }
    }

    async fn an_upgrade_replaces_an_old_crd_before_the_sets(&self) {
        // The installed CRD stands for an older release's, without a field that the new values use.
        let spec = "/spec/versions/0/schema/openAPIV3Schema/properties/spec";
        let patch =
            json!([{"op": "remove", "path": format!("{spec}/properties/excludeResources")}]);
        kubectl(
            &self.plane,
            &format!("patch crd {SETS} --type json -p {patch}"),
        )
        .await;
        let sets = yaml("new: {presets: [Workloads], excludeResources: [cronjobs], quota: {}}");
        let rules = yaml("maps: {key: x.test/maps, resource: cm, enforcement: Deny}");
        let values = format!("--set-json followSets={sets} --set-json quotaRules={rules}");
        let upgrade = format!("upgrade watchkeeper {CHART} {EVERYTHING} {values}");
        tokio::join!(
            self.helm(&upgrade),
            kubelet::run_job(&self.plane, &self.home, "watchkeeper-crds")
        );

        let resources = self.home.set_is("new", "Synced").await["resources"].to_string();
        assert_contains(&resources, "deployments");
        assert_lacks(&resources, "cronjobs");
        assert!(self.home.get(SETS, "default").await.is_null());
    }

    async fn a_quota_fills_in_the_webhook(&self) {
        self.home
            .within("tenant")
            .await
            .limit("x.test/maps: 1")
            .await;
        eventually("the chart's webhook is filled in", async || {
            let configuration = self.webhook_configuration().await;
            equal(
                &configuration["webhooks"][0]["clientConfig"]["service"]["name"],
                "watchkeeper",
            )
        })
        .await;
        for action in [
            "create tokenreviews",
            "create subjectaccessreviews",
            "update configmaps -n watchkeeper",
        ] {
            assert!(self.may(action).await, "{action}");
        }
    }

    async fn an_uninstall_leaves_only_what_the_user_made(&self, mut operator: Operator) {
        self.home.put(SETS, "users-own", "spec: {}").await;
        self.helm("uninstall watchkeeper").await;
        steadily(seconds(2), "the webhook stays away", async || {
            self.webhook_configuration().await.is_null()
        })
        .await;
        assert_eq!(operator.terminate().await, 0);
        let tenant = self.home.within("tenant").await;
        tenant.put("configmaps", "unhindered", "{}").await;
        let left = self.home.list(SETS).await;
        assert_eq!(left.len(), 1);
        assert_eq!(left[0]["metadata"]["name"], "users-own");
        assert!(left[0]["metadata"]["finalizers"].is_null());
    }

    async fn live_out(&self, operator: Operator) {
        self.the_operator_has_just_the_rights_it_needs().await;
        self.an_upgrade_replaces_an_old_crd_before_the_sets().await;
        self.a_quota_fills_in_the_webhook().await;
        self.an_uninstall_leaves_only_what_the_user_made(operator)
            .await;
    }

    /// Renders a release that has one set and only Roles, and applies it as a GitOps tool would.
    async fn apply_rendered(&self, release: &str, set: &str) {
        let sets = json!({set: {
            "namespaces": {"include": [release]},
            "presets": ["Workloads"],
            "owners": {},
            "quota": {"mode": "Replenish"},
        }});
        let line = format!(
            "template {release} {CHART} -n watchkeeper --no-hooks --kube-version 1.34.0 \
             --set rbac.namespaced=true,api.enabled=true \
             --set fullnameOverride={release},selector.shard={release} --set-json followSets={sets}"
        );
        let manifest = offline(self.tool, &line).await;
        assert_eq!(
            manifest,
            offline(self.tool, &line).await,
            "it renders differently each time"
        );
        let file = self.plane.directory().join("rendered.yaml");
        std::fs::write(&file, manifest).unwrap();
        let apply = format!(
            "apply -f {} --prune -l app.kubernetes.io/instance={release} \
             --prune-allowlist=watchkeeper.dev/v1/FollowSet",
            file.display()
        );
        kubectl(&self.plane, &apply).await;
    }

    /// Starts a rendered release, which has to serve the namespace of its name and no other.
    async fn run_rendered(&self, release: &str, tenant: &Admin) -> Operator {
        let operator = kubelet::run_deployment(&self.plane, &self.home, release).await;
        self.home
            .set_is(&format!("new.{release}.watchkeeper"), "Synced")
            .await;
        tenant.limit("services: 9").await;
        operator.shows("watchkeeper_quota_hard", &[], &[9.0]).await;
        eventually("it replenishes", async || {
            tenant.used("services").await.is_string()
        })
        .await;
        assert!(self.home.get("leases", release).await.is_object());
        let secret = self.home.get("secrets", &format!("{release}-tls")).await;
        assert!(secret.is_object());
        operator
    }
}

#[tokio::test]
async fn the_life_of_a_release_under_helm_4() {
    let scene = Scene::new("helm").await;
    let operator = scene.install_waits_for_the_follow_set().await;
    scene.live_out(operator).await;
}

#[tokio::test]
async fn the_life_of_a_release_under_helm_3() {
    let scene = Scene::new("helm3").await;
    let package = scene.package().await;
    // Its --wait judges a Deployment by a ReplicaSet, which nobody makes here.
    scene
        .helm(&format!("install watchkeeper {package} {EVERYTHING}"))
        .await;
    let operator = scene.roll_out().await;
    scene.live_out(operator).await;
}

#[tokio::test]
async fn two_rendered_releases_split_a_cluster_with_roles_only() {
    let scene = Scene::new("helm").await;
    kubectl(&scene.plane, "apply --server-side -f crds").await;
    kubectl(&scene.plane, "wait --for=condition=Established -f crds").await;
    let mut operators = Vec::new();
    for release in ["watchkeeper", "second"] {
        let tenant = scene.home.within(release).await;
        scene.apply_rendered(release, "old").await;
        scene.apply_rendered(release, "new").await;
        operators.push(scene.run_rendered(release, &tenant).await);
    }
    assert_eq!(
        scene.home.list(SETS).await.len(),
        2,
        "the old sets are not pruned"
    );
    assert!(scene.may("list pods -n watchkeeper").await);
    assert!(!scene.may("list pods -n second").await);
}
