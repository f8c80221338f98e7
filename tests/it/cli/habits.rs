//! The commands as kubectl's users type them.

use std::os::unix::fs::symlink;

use super::commands::Scene;
use crate::support::*;

fn squeezed(printed: &str) -> Vec<String> {
    printed.lines().map(|line| words(line).join(" ")).collect()
}

#[tokio::test]
async fn every_spelling_of_a_resource_is_taken() {
    let scene = Scene::new("spellings").await;
    let of_sets = "sts statefulset StatefulSet statefulsets.apps sts.apps statefulsets.v1.apps \
        StatefulSet.v1.apps statefulset.app";
    let of_pods = "po Pod PODS pods. pods.v1. po.v1.";
    let of_apps = "app.commands App.v1.commands.test apps.v2.commands.test";
    for (spellings, name) in [(of_sets, "db"), (of_pods, "db-0"), (of_apps, "shop")] {
        for spelling in words(spellings) {
            let printed = scene.run(&format!("owner {spelling}/{name}")).await.ok();
            assert_contains(printed, "App.commands.test/shop");
        }
    }
}

#[tokio::test]
async fn a_group_may_look_like_a_version_and_a_version_need_not() {
    let admin = Admin::shared("odd-versions").await;
    let mut definition = Admin::definition("realms.v1.odd.test", "");
    definition["spec"]["versions"][0]["name"] = "v1api20200601".into();
    admin.put("crds", "realms.v1.odd.test", definition).await;
    for spelling in ["realms.v1.odd.test", "realm.v1api20200601.v1.odd.test"] {
        let arguments = ["owner", spelling, "-n", "odd-versions"];
        eventually(spelling, async || {
            let plane = shared().await;
            run(BINARY, plane.kubeconfig(), &arguments).await.code == 0
        })
        .await;
    }
}

#[tokio::test]
async fn owner_lists_many_objects() {
    let scene = Scene::new("many-owners").await;
    let admin = Admin::shared("many-owners").await;
    admin
        .merge("pods", "db-0", "metadata: {labels: {app: many-owners}}")
        .await;
    let heading = "OBJECT WORKLOAD OWNER STATE";
    let row = "Pod/db-0 StatefulSet.apps/db App.commands.test/shop resolved";
    let chosen = scene.run("owner pods -l app=many-owners").await.ok();
    assert_eq!(squeezed(&chosen), [heading, row]);

    let wide = scene
        .run("-A -o wide -l app=many-owners owner pods")
        .await
        .ok();
    let chain = "StatefulSet.apps/db > App.commands.test/shop";
    assert_eq!(squeezed(&wide)[1..], [format!("many-owners {row} {chain}")]);

    let all = scene.run("owner po,sts -o yaml").await;
    let states = Vec::from_iter(
        items(&yaml(&all.out)["items"])
            .iter()
            .map(|item| item["state"].clone()),
    );
    assert_eq!(
        (all.code, json!(states)),
        (3, json!(["resolved", "missing_owner", "resolved"]))
    );

    let partly = scene.run("owner pod db-0 absent").await;
    assert_eq!(
        (partly.code, squeezed(&partly.out)),
        (4, vec![heading.into(), row.into()])
    );
    assert_contains(
        scene.run("owner pod db-0 -A").await.err,
        "a name goes with neither",
    );
}

#[tokio::test]
async fn tree_draws_everything_below_an_object() {
    let scene = Scene::new("tree").await;
    let admin = Admin::shared("tree").await;
    let map = admin
        .put("configmaps", "settings", child_of(&scene.app, "{}"))
        .await;
    admin.put("secrets", "key", child_of(&map, "{}")).await;
    // A ring must not make it draw for ever.
    admin
        .put("apps.commands.test", "shop", child_of(&map, "{}"))
        .await;
    let tree = "\
App.commands.test/shop
├─ ConfigMap/settings
│  └─ Secret/key
└─ StatefulSet.apps/db
   └─ Pod/db-0
";
    assert_eq!(scene.run("tree app.commands/shop").await.ok(), tree);
    let answer = yaml(&scene.run("tree sts db -o json").await.ok());
    assert_eq!(answer["items"][1]["parent"], answer["items"][0]["uid"]);
    assert_eq!(scene.run("tree sts/absent").await.code, 4);
}

#[tokio::test]
async fn a_command_can_act_as_a_tenant_and_says_what_that_hides() {
    let scene = Scene::new("acting").await;
    let admin = Admin::shared("acting").await;
    admin
        .grant(
            false,
            &[
                "get,list:pods",
                "get,list:statefulsets.apps",
                "list:resourcequotas",
            ],
        )
        .await;
    admin.limit("acting.test/k: 1").await;
    let tenant = "--as system:serviceaccount:acting:acting";
    let tree = eventually("its rights hold", async || {
        Some(scene.run(&format!("{tenant} tree sts/db")).await).filter(|ran| ran.code == 0)
    })
    .await;
    assert_contains(tree.out, "Pod/db-0");
    assert_contains(tree.err, "could not list");
    let quota = scene.run(&format!("quota {tenant}")).await.ok();
    assert_contains(quota, "you may not list quotarules.watchkeeper.dev");

    assert_eq!(scene.run("--as nobody quota").await.code, 1);
    scene
        .run("--as nobody --as-group system:masters quota")
        .await
        .ok();
}

#[tokio::test]
async fn quota_takes_names_labels_and_formats() {
    let _scene = Scene::new("chosen").await;
    let admin = Admin::shared("chosen").await;
    let other = "{metadata: {labels: {tier: b}}, spec: {hard: {pods: 8}}}";
    admin.put("resourcequotas", "other", other).await;
    let kubeconfig = shared().await.kubeconfig();
    let quota = async |line: &str| {
        run(
            BINARY,
            &kubeconfig,
            &words(&format!("-n chosen quota {line}")),
        )
        .await
    };
    for choice in ["other", "-l tier=b"] {
        let printed = quota(&format!("{choice} -o wide")).await.ok();
        assert_eq!(
            squeezed(&printed)[1..],
            ["chosen other pods 8 - 2 25% drift"]
        );
    }
    let [json, as_yaml] = [quota("q -o json").await, quota("q -oyaml").await].map(Ran::ok);
    assert!(as_yaml.starts_with("items:"));
    assert_eq!(yaml(&json), yaml(&as_yaml));
    assert_eq!(quota("absent").await.code, 4);
}

#[tokio::test]
async fn version_names_the_client_the_server_and_each_operator() {
    let client = format!("Client Version: {}\n", env!("CARGO_PKG_VERSION"));
    assert_eq!(offline(BINARY, "version --client").await, client);
    let without_cluster = run(BINARY, "/dev/null", &["version"]).await;
    assert_eq!((without_cluster.code, without_cluster.out), (1, client));

    let mut deployment = rendered("Deployment", "--set image.tag=next")
        .await
        .remove(0);
    deployment["metadata"]["namespace"] = "versions".into();
    Admin::shared("versions")
        .await
        .put("deployments", "watchkeeper", deployment)
        .await;
    let printed = run(BINARY, shared().await.kubeconfig(), &["version"])
        .await
        .ok();
    assert_contains(&printed, "Kubernetes Version: v1.");
    assert_contains(
        &printed,
        "Operator Version: 0.1.0 (versions/watchkeeper, image watchkeeper:next)",
    );
}

#[tokio::test]
async fn it_works_as_a_plugin_of_kubectl() {
    let scene = Scene::new("plugin").await;
    let directory = tempfile::tempdir().unwrap();
    symlink(BINARY, directory.path().join("kubectl-watchkeeper")).unwrap();
    let kubectl = watchkeeper::testing::find_binary("kubectl").unwrap();
    let plugin = async |line: &str| {
        let line = format!(
            "PATH={} {} watchkeeper {line}",
            directory.path().display(),
            kubectl.display()
        );
        run("env", &scene.kubeconfig, &words(&line)).await.ok()
    };
    assert_contains(
        plugin("-n plugin owner pod/db-0").await,
        "App.commands.test/shop",
    );
    assert_contains(
        plugin("quota --help").await,
        "Usage: kubectl watchkeeper quota",
    );
}

#[tokio::test]
async fn progress_is_shown_on_a_terminal_alone() {
    let scene = Scene::new("progress").await;
    let command = format!("TERM=xterm {BINARY} tree sts/db");
    let on_terminal = run(
        "script",
        &scene.kubeconfig,
        &["-qec", &command, "/dev/null"],
    )
    .await;
    assert_contains(on_terminal.ok(), "Listing resources: ");
    assert_eq!(scene.run("tree sts/db").await.err, "");
}
