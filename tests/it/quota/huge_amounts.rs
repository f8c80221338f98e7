//! Amounts that Kubernetes stores and a `Quantity` cannot hold, beside the real controller manager.

use crate::support::*;

#[tokio::test]
async fn a_huge_request_makes_only_its_own_key_unknown() {
    let plane = managed().await;
    let admin = Admin::new(plane, "huge-amounts").await;
    let pod = "spec: {containers: [{name: c, image: i, resources: {requests: {cpu: 2, memory: '1e40'}}}]}";
    admin.put("pods", "huge", pod).await;
    let quota = "spec: {hard: {pods: '5', cpu: '1e40', memory: 1Gi}}";
    admin.put("resourcequotas", "q", quota).await;
    admin.comes_to_use("memory", "10e39").await;

    let table = run(BINARY, plane.kubeconfig(), &words("quota -n huge-amounts")).await;
    let table = words(&table.ok()).join(" ");
    assert_contains(&table, "q cpu >1e29 2 2");
    assert_contains(&table, "q memory 1Gi >1e29 unknown");
    assert_contains(&table, "q pods 5 1 1");
}
