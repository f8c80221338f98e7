//! `watchkeeper rbac`.

use crate::support::*;

/// `--from-cluster` reads every FollowSet, so this needs a control plane of its own.
#[tokio::test]
async fn the_printed_rights_are_exactly_what_a_set_needs() {
    let plane = own(None).await;
    let home = Admin::new(&plane, "least").await;
    let operator = start_without_rights(&plane, &home).await;
    let status = home.set_is("least", "Forbidden").await;
    assert_contains(status.to_string(), "`watchkeeper rbac`");

    let arguments = words("rbac --from-cluster -n least --service-account least");
    let printed = run(BINARY, plane.kubeconfig(), &arguments).await.ok();
    plane.apply(&printed).await.unwrap();
    assert_enough(&home, &operator).await;
    assert_no_more(&plane).await;
}

/// An operator that may read its own CRDs, and nothing that its set follows.
async fn start_without_rights(plane: &ControlPlane, home: &Admin) -> Operator {
    home.crd("apps.least.test", "").await;
    let app = home.put("apps.least.test", "a", "{}").await;
    home.put("pods", "p", child_of(&app, POD)).await;
    home.limit("pods: 5, configmaps: 5").await;
    let fields = "resources: [{resource: secrets}, {resource: nodes}], \
        owners: {}, quota: {mode: Replenish}";
    home.declare_here(fields).await;
    let rights = [
        "list,watch:*.watchkeeper.dev",
        "patch:followsets.watchkeeper.dev/status",
    ];
    home.grant(true, &rights).await;
    let endpoint = plane.endpoint().token(&home.token(plane, &[]).await);
    Operator::through(plane, endpoint, home, "").await
}

async fn assert_enough(home: &Admin, operator: &Operator) {
    home.set_is("least", "Synced").await;
    home.comes_to_use("configmaps", "0").await;
    let labels = ["state='resolved'", "owner_kind='App'"];
    operator
        .shows("watchkeeper_pod_owner_info", &labels, &[1.0])
        .await;
}

async fn assert_no_more(plane: &ControlPlane) {
    assert!(account_may(plane, "least:least", "list pods -n least").await);
    for action in [
        "list secrets -A",
        "list pods -n default",
        "list services -n least",
        "delete pods -n least",
        "update resourcequotas -n least",
    ] {
        assert!(!account_may(plane, "least:least", action).await, "{action}");
    }
}

#[tokio::test]
async fn what_a_tenant_adds_is_announced_and_secrets_take_a_flag() {
    let plane = own(None).await;
    let tenant = Admin::new(&plane, "tenant").await;
    tenant.declare("followsets", "all", "quota: {}").await;
    tenant
        .limit("count/secrets: 1, count/configmaps: 1, count/laters.x.test: 1")
        .await;
    tenant.crd("vaults.x.test", "").await;
    let vault = tenant.put("vaults.x.test", "real", "{}").await;
    tenant.put("pods", "owned", child_of(&vault, POD)).await;
    let made_up =
        yaml("{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: r, uid: u}}");
    tenant
        .put("pods", "pretending", child_of(&made_up, POD))
        .await;
    let may_list = async |resource: &str| {
        account_may(
            &plane,
            "watchkeeper:watchkeeper",
            &format!("list {resource} -A"),
        )
        .await
    };

    let ran = run(BINARY, plane.kubeconfig(), &words("rbac --from-cluster")).await;
    for notice in [
        "leaving out secrets, which are counted by count/secrets in the ResourceQuota tenant/q",
        "granting the reading of configmaps, which are counted by count/configmaps in the ResourceQuota tenant/q",
        "granting the reading of vaults.x.test, which are in the chain of owners of the pod tenant/owned",
    ] {
        assert_contains(&ran.err, notice);
    }
    assert_eq!(ran.err.lines().count(), 3, "{}", ran.err);
    assert_lacks(&ran.out, "laters");
    assert_every_rule_is_explained(&ran.out);
    plane.apply(&ran.ok()).await.unwrap();
    eventually("the roles hold", async || may_list("configmaps").await).await;
    assert!(!may_list("secrets").await && !may_list("roles").await);

    let ran = run(
        BINARY,
        plane.kubeconfig(),
        &words("rbac --from-cluster --count-secrets"),
    )
    .await;
    assert_contains(&ran.err, "granting the reading of secrets");
    plane.apply(&ran.ok()).await.unwrap();
    eventually("it may read Secrets", async || may_list("secrets").await).await;
}

fn assert_every_rule_is_explained(printed: &str) {
    let lines = Vec::from_iter(printed.lines());
    let rules = Vec::from_iter(
        lines
            .windows(2)
            .filter(|pair| pair[1].starts_with("- apiGroups:")),
    );
    assert!(rules.len() > 3, "{printed}");
    assert!(
        rules.iter().all(|pair| pair[0].starts_with("# ")),
        "{printed}"
    );
}

#[tokio::test]
async fn a_file_needs_no_cluster() {
    let printed = offline(BINARY, "rbac -f examples/followset.yaml").await;
    assert_contains(&printed, "kind: Role\n");
    assert_every_rule_is_explained(&printed);
}
