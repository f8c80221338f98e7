//! The commands that need no operator, and the files that are generated from the code.

use std::fs;

use crate::{operator::owners::TEMPLATE, quota::replenish::SIZED_POD, support::*};

/// Compares a generated file, or with `UPDATE=1` writes it.
fn assert_generated(path: &str, expected: &str) {
    let path = format!("{ROOT}/{path}");
    if std::env::var_os("UPDATE").is_some() {
        fs::write(&path, expected).unwrap();
    }
    assert!(
        fs::read_to_string(&path).is_ok_and(|found| found == expected),
        "{path} is out of date; run `UPDATE=1 scripts/test generated`"
    );
}

#[tokio::test]
async fn generated_crds_are_up_to_date() {
    let printed = run(BINARY, "/dev/null", &["crds"]).await.ok();
    let documents: Vec<_> = printed.split("---\n").skip(1).collect();
    assert_eq!(documents.len(), 2);
    for (document, directory) in documents.iter().flat_map(|document| {
        ["crds", "charts/watchkeeper/crds"].map(|directory| (document, directory))
    }) {
        assert_generated(
            &format!(
                "{directory}/{}.yaml",
                yaml(document)["spec"]["names"]["plural"].as_str().unwrap()
            ),
            &format!("---\n{document}"),
        );
    }
}

#[tokio::test]
async fn generated_command_line_reference_is_up_to_date() {
    let mut page = String::from(
        "# Command line\n\nThis page is the output of `--help`. Only `run` needs the CRDs.\n",
    );
    for command in words("run owner quota rbac crds completions") {
        let help = run(BINARY, "/dev/null", &[command, "--help"]).await.ok();
        page += &format!(
            "\n## watchkeeper {command}\n\n```text\n{}```\n",
            help.lines()
                .map(|line| format!("{}\n", line.trim_end()))
                .collect::<String>()
        );
    }
    assert_generated("docs/cli.md", &page);
    assert!(
        run(BINARY, "/dev/null", &words("completions bash"))
            .await
            .ok()
            .contains("--by-workload")
    );
}

#[test]
fn every_crd_field_is_in_the_manual_and_the_charts_schema() {
    fn fields(schema: &Value, found: &mut Vec<String>) {
        for (name, field) in schema["properties"]
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(name, _)| *name != "selector")
        {
            assert!(
                field["description"].is_string(),
                "{name} has no description"
            );
            found.push(name.clone());
            fields(field, found);
            fields(&field["items"], found);
        }
    }

    for (definition, page) in watchkeeper::operator::definitions()
        .into_iter()
        .zip(["docs/followset.md", "docs/quotarule.md"])
    {
        let mut found = Vec::new();
        fields(
            &json!(definition)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"],
            &mut found,
        );
        assert!(found.len() >= 6);
        for name in found {
            assert!(
                read(page).contains(&format!("{name}`")),
                "{page} lacks {name}"
            );
            assert!(
                read("charts/watchkeeper/values.schema.json").contains(&format!("\"{name}\"")),
                "the chart's schema lacks {name}"
            );
        }
    }
}

#[tokio::test]
async fn owner_and_quota_answer_without_an_operator() {
    let (plane, admin) = (shared().await, Admin::new(shared().await, "commands").await);
    admin.crd("apps.commands.test", "").await;
    let app = admin.put("apps.commands.test", "shop", "{}").await;
    let set = admin
        .put(
            "statefulsets",
            "db",
            under(reference(&app), &TEMPLATE.replace("NAME", "db")),
        )
        .await;
    admin
        .put("pods", "db-0", under(reference(&set), SIZED_POD))
        .await;
    admin.put("pods", "stray", under(json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "gone", "uid": "u", "controller": true}), SIZED_POD)).await;
    admin
        .put(
            "resourcequotas",
            "q",
            "spec: {hard: {cpu: 2, pods: 5, count/absents.commands.test: 1}}",
        )
        .await;
    admin
        .patch(
            "resourcequotas",
            "q/status",
            "status: {used: {cpu: 500m, pods: 3}}",
        )
        .await
        .unwrap();
    let kubeconfig = plane
        .write_kubeconfig("commands", plane.endpoint())
        .unwrap();
    run(
        "kubectl",
        &kubeconfig,
        &words("config set-context --current --namespace=commands"),
    )
    .await
    .ok();
    let command = async |line: &str| run(BINARY, &kubeconfig, &words(line)).await;

    let chain =
        "Pod/db-0\n└─ StatefulSet.apps/db         workload\n   └─ App.commands.test/shop   owner\n";
    assert_eq!(command("owner po/db-0").await.ok(), chain);
    let answer = yaml(
        &command("owner StatefulSet.apps db -n commands -o json")
            .await
            .ok(),
    );
    assert_eq!(
        (
            &answer["state"],
            &answer["owner"]["uid"],
            &answer["workload"]["name"]
        ),
        (&json!("resolved"), &app["metadata"]["uid"], &json!("db"))
    );
    for (line, code) in [
        ("owner app.commands/shop", 0),
        ("owner pod/stray", 3),
        ("owner pod/absent", 4),
        ("owner podz/x", 1),
        ("owner", 2),
        ("quota", 0),
        ("quota --fail-on-drift", 3),
    ] {
        assert_eq!(command(line).await.code, code, "{line}");
    }

    let table: Vec<String> = command("quota --by-workload")
        .await
        .ok()
        .lines()
        .map(|line| words(line).join(" "))
        .collect();
    assert!(
        table[1].starts_with(
            "commands q count/absents.commands.test 1 - unknown the server has no resource"
        ),
        "{table:?}"
    );
    assert_eq!(
        table[2..6],
        [
            "commands q cpu 2 500m 500m",
            "ReplicaSet.apps/gone 250m",
            "StatefulSet.apps/db 250m",
            "commands q pods 5 3 2 drift"
        ]
    );
    let everywhere = yaml(&command("quota -A -o json").await.ok());
    assert!(
        everywhere["items"]
            .as_array()
            .unwrap()
            .iter()
            .any(|row| row["namespace"] == "commands"
                && row["drift"] == true
                && row["actual"] == "2")
    );
}

#[tokio::test]
async fn the_printed_rbac_is_enough_and_no_more() {
    let plane = own(None).await;
    let home = Admin::new(&plane, "least").await;
    home.crd("apps.least.test", "").await;
    home.put(
        "pods",
        "p",
        under(
            reference(&home.put("apps.least.test", "a", "{}").await),
            POD,
        ),
    )
    .await;
    home.put(
        "resourcequotas",
        "q",
        "spec: {hard: {pods: 5, configmaps: 5}}",
    )
    .await;
    home.declare("followsets", "least", "{namespaces: {include: [least]}, resources: [{resource: secrets}, {resource: nodes}], owners: {}, quota: {mode: Replenish}}").await;
    home.grant(
        true,
        &[
            "list,watch:*.watchkeeper.dev",
            "patch:followsets.watchkeeper.dev/status",
        ],
    )
    .await;
    let operator = Operator::through(
        &plane,
        plane.endpoint().token(&home.token(&plane, &[]).await),
        &home,
        "",
    )
    .await;
    assert!(
        home.set_is("least", "Forbidden")
            .await
            .to_string()
            .contains("`watchkeeper rbac`")
    );

    plane
        .apply(
            &run(
                BINARY,
                plane.kubeconfig(),
                &words("rbac --from-cluster -n least --service-account least"),
            )
            .await
            .ok(),
        )
        .await
        .unwrap();
    home.set_is("least", "Synced").await;
    home.comes_to_use("configmaps", "0").await;
    operator
        .shows(
            "watchkeeper_pod_owner_info",
            &["state='resolved'", "owner_kind='App'"],
            &[1.0],
        )
        .await;
    for refused in [
        "list secrets -A",
        "list pods -n default",
        "list services -n least",
        "delete pods -n least",
        "update resourcequotas -n least",
    ] {
        assert_eq!(
            run(
                "kubectl",
                plane.kubeconfig(),
                &words(&format!(
                    "auth can-i --as system:serviceaccount:least:least {refused}"
                ))
            )
            .await
            .out,
            "no\n",
            "{refused}"
        );
    }
    assert!(
        run(
            BINARY,
            "/dev/null",
            &words("rbac -f examples/followset.yaml")
        )
        .await
        .ok()
        .contains("kind: Role\n")
    );
}
