//! A SharedQuota under the same faults. Its limit has to hold throughout, and its room to come back.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use fastrand::Rng;
use futures::future::join_all;

use super::run::{Scene, setting};
use crate::support::*;

const LIMIT: usize = 6;
const TEMPLATES: &str = "podtemplates";
const BODY: &str = "template: {spec: {containers: [{name: c, image: i}]}}";

/// By one list, and so at one moment. `None` while the API server is away.
async fn count(client: &kube::Client) -> Option<usize> {
    let list = try_text(client, "/api/v1/podtemplates").await.ok()?;
    Some(yaml(&list)["items"].as_array().map_or(0, Vec::len))
}

/// Creates objects until all of the SharedQuota's room is taken.
async fn fill(member: &Admin) {
    let mut number = 0;
    within(4 * MINUTE, "all of its room can be taken", async || {
        number += 1;
        let _ = member.create(TEMPLATES, &format!("t{number}"), BODY).await;
        equal(count(&member.cluster.client()).await, Some(LIMIT))
    })
    .await;
}

/// Creates twice as often as it deletes, and returns the most that it has seen.
async fn churn(member: Admin, mut rng: Rng, is_over: &AtomicBool) -> usize {
    let api = member.api(TEMPLATES).await;
    let mut most = 0;
    while !is_over.load(Relaxed) {
        // Requests fail while the API server or the webhook is away, which is part of the run.
        if rng.u8(..3) > 0 {
            let mut object = yaml(BODY);
            object["metadata"] = json!({"generateName": "t-"});
            let object = serde_json::from_value(object).unwrap();
            let _ = api.create(&Default::default(), &object).await;
        } else if let Ok(list) = api.list(&Default::default()).await
            && let Some(name) = list.iter().find_map(|first| first.metadata.name.as_ref())
        {
            let _ = api.delete(name, &Default::default()).await;
        }
        most = most.max(count(&member.cluster.client()).await.unwrap_or(0));
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    most
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_shared_limit_holds_through_a_run_of_faults() {
    let mut rng = Rng::with_seed(setting("SEED", 1));
    let mut scene = Scene::new(Some(Service::start().await)).await;
    let home = scene.home.clone();
    let members =
        join_all(["faults-a", "faults-b", "faults-c"].map(|name| home.within(name))).await;
    home.follow_quotas("team", "faults-*", "{}").await;
    let spec = json!({
        "namespaces": {"include": ["faults-*"]},
        "hard": {"count/podtemplates": 0},
        "enforcement": "Deny",
    });
    home.declare("sharedquotas", "team", spec).await;
    eventually("it is enforced", async || {
        let outcome = members[0].dry_create(TEMPLATES, "t", BODY).await;
        containing(format!("{outcome:?}"), "exceeded quota")
    })
    .await;
    let raised = json!({"spec": {"hard": {"count/podtemplates": LIMIT}}});
    home.merge(SHARED, "team", raised).await;
    // The faults begin at the limit, which they might else keep the churn from ever reaching.
    fill(&members[0]).await;

    let is_over = AtomicBool::new(false);
    let churns = members
        .iter()
        .map(|member| churn(member.clone(), rng.fork(), &is_over));
    let churns = join_all(Vec::from_iter(churns));
    let faults = async {
        scene.inject_faults(setting("FAULTS", 24), &mut rng).await;
        is_over.store(true, Relaxed);
    };
    let (most, ()) = tokio::join!(churns, faults);
    assert!(most.iter().all(|most| *most <= LIMIT), "{most:?}");

    for member in &members {
        kubectl(
            &scene.plane,
            &format!("delete {TEMPLATES} --all -n {}", member.namespace),
        )
        .await;
    }
    fill(&members[0]).await;
    let used = "/status/used/count~1podtemplates";
    home.comes_to_have(SHARED, "team", used, LIMIT.to_string())
        .await;
}
