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
async fn a_file_needs_no_cluster() {
    let printed = offline(BINARY, "rbac -f examples/followset.yaml").await;
    assert_contains(printed, "kind: Role\n");
}
