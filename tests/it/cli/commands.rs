//! `watchkeeper owner` and `watchkeeper quota`, with no operator.

use std::path::PathBuf;

use crate::support::*;

/// A pod under a StatefulSet under an App, a pod whose owner is gone, and a quota that has drifted.
pub struct Scene {
    pub app: Value,
    /// Its namespace is the scene's.
    pub kubeconfig: PathBuf,
}

impl Scene {
    pub async fn new(namespace: &str) -> Self {
        let plane = shared().await;
        let admin = Admin::new(plane, namespace).await;
        admin.crd("apps.commands.test", "").await;
        let app = admin.put("apps.commands.test", "shop", "{}").await;
        let set = admin
            .put("statefulsets", "db", child_of(&app, &workload("db")))
            .await;
        admin.put("pods", "db-0", child_of(&set, SIZED_POD)).await;
        let gone = yaml("{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: gone, uid: u}}");
        admin.put("pods", "stray", child_of(&gone, SIZED_POD)).await;
        admin
            .limit("cpu: 2, pods: 5, count/absents.commands.test: 1")
            .await;
        admin.record("cpu: 500m, pods: 3").await;

        let kubeconfig = plane.write_kubeconfig(namespace, plane.endpoint()).unwrap();
        let line = format!("config set-context --current --namespace={namespace}");
        run("kubectl", &kubeconfig, &words(&line)).await.ok();
        Self { app, kubeconfig }
    }

    pub async fn run(&self, line: &str) -> Ran {
        run(BINARY, &self.kubeconfig, &words(line)).await
    }
}

#[tokio::test]
async fn owner_draws_the_chain() {
    let scene = Scene::new("owner-chain").await;
    let chain = "\
Pod/db-0
└─ StatefulSet.apps/db         workload
   └─ App.commands.test/shop   owner
";
    assert_eq!(scene.run("owner po/db-0").await.ok(), chain);
}

#[tokio::test]
async fn owner_answers_in_json() {
    let scene = Scene::new("owner-json").await;
    let line = "owner StatefulSet.apps db -n owner-json -o json";
    let answer = yaml(&scene.run(line).await.ok());
    assert_eq!(answer["state"], "resolved");
    assert_eq!(answer["owner"]["uid"], scene.app["metadata"]["uid"]);
    assert_eq!(answer["workload"]["name"], "db");
}

#[tokio::test]
async fn the_exit_code_tells_the_outcome() {
    let scene = Scene::new("exit-codes").await;
    for (line, code) in [
        ("owner app.commands/shop", 0),
        ("owner pod/stray", 3),
        ("owner pod/absent", 4),
        ("owner podz/x", 1),
        ("owner", 2),
        ("quota", 0),
        ("quota --fail-on-drift", 3),
    ] {
        let ran = scene.run(line).await;
        assert_eq!(ran.code, code, "{line}: {}", ran.err);
    }
}

#[tokio::test]
async fn quota_prints_usage_by_workload() {
    let scene = Scene::new("commands").await;
    let printed = scene.run("quota --by-workload").await.ok();
    let table: Vec<String> = printed.lines().map(|line| words(line).join(" ")).collect();
    let unknown = "commands q count/absents.commands.test 1 - unknown the server has no resource";
    assert!(table[1].starts_with(unknown), "{printed}");
    assert_eq!(
        table[2..6],
        [
            "commands q cpu 2 500m 500m",
            "ReplicaSet.apps/gone 250m",
            "StatefulSet.apps/db 250m",
            "commands q pods 5 3 2 drift"
        ]
    );
}

#[tokio::test]
async fn commands_go_by_the_last_spec_of_a_rule_that_compiled() {
    let home = Admin::shared("last-good").await;
    home.crd("kites.last-good.test", "").await;
    home.put("kites.last-good.test", "k", "{}").await;
    home.limit("last-good.test/k: 9").await;
    let good = "key: last-good.test/k, resource: kites.last-good.test, sum: '7'";
    let broken = "{key: last-good.test/k, resource: pods, sum: object.}";
    home.declare("quotarules", "last-good", broken).await;
    let recorded = format!("status: {{active: {{{good}}}}}");
    home.merge(RULES, "last-good/status", recorded).await;

    let kubeconfig = shared().await.kubeconfig();
    let printed = run(BINARY, &kubeconfig, &words("quota -n last-good -o json")).await;
    assert_eq!(yaml(&printed.ok())["items"][0]["actual"], "7");
    let ran = run(BINARY, &kubeconfig, &words("rbac --from-cluster")).await;
    assert_contains(
        ran.err,
        r#"taking status.active for the QuotaRule "last-good""#,
    );
}

#[tokio::test]
async fn quota_finds_drift_in_all_namespaces() {
    let _scene = Scene::new("quota-everywhere").await;
    // The default namespace of this kubeconfig has no quota.
    let ran = run(
        BINARY,
        shared().await.kubeconfig(),
        &words("quota -A -o json"),
    )
    .await;
    let everywhere: Value = serde_json::from_str(&ran.ok()).unwrap();
    let is_ours = |row: &Value| {
        row["namespace"] == "quota-everywhere" && row["drift"] == true && row["actual"] == "2"
    };
    assert!(items(&everywhere["items"]).iter().any(is_ours));
}
