//! The operator on a real API server.

use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use watchkeeper::{BoxError, testing::Harness};

use crate::{api::Website, operator};

const PAGES: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: pages}}";

fn blog(replicas: i32) -> String {
    format!(
        "apiVersion: example.com/v1\n\
         kind: Website\n\
         metadata: {{name: blog}}\n\
         spec: {{content: pages, replicas: {replicas}}}"
    )
}

#[tokio::test]
async fn only_several_replicas_have_a_budget() -> Result<(), BoxError> {
    let mut harness = Harness::start(operator).await?;
    harness.apply(PAGES).await?;
    harness.apply(&blog(2)).await?;
    let steps = harness.settle().await?;
    assert!(steps.errors().is_empty(), "{steps}");
    assert!(harness.get::<PodDisruptionBudget>("blog").await?.is_some());
    harness.check_second_turn().await?;

    harness.apply(&blog(1)).await?;
    let steps = harness.settle().await?;
    let pruning = "DELETE poddisruptionbudgets.policy blog";
    assert!(steps.writes().contains(&pruning), "{steps}");
    Ok(())
}

#[tokio::test]
async fn it_converges_whichever_write_goes_wrong() -> Result<(), BoxError> {
    Harness::check_convergence(operator, async |harness| {
        harness.apply(PAGES).await?;
        for replicas in [2, 1] {
            harness.apply(&blog(replicas)).await?;
            harness.settle().await?;
        }
        Ok(harness.delete::<Website>("blog").await?)
    })
    .await?;
    Ok(())
}

#[tokio::test]
async fn negative_replicas_are_denied() -> Result<(), BoxError> {
    let harness = Harness::start(operator).await?;
    let denial = harness.apply(&blog(-1)).await.unwrap_err().to_string();
    assert!(denial.contains("must not be negative"), "{denial}");
    Ok(())
}

#[tokio::test]
async fn the_older_version_is_served() -> Result<(), BoxError> {
    let harness = Harness::start(operator).await?;
    harness.apply(&blog(3)).await?;
    let old = harness.get::<crate::v1alpha1::Website>("blog").await?;
    assert_eq!(old.map(|old| old.spec.size), Some(3));
    Ok(())
}

#[test]
fn no_conversion_loses_anything() -> Result<(), BoxError> {
    Ok(crate::webhooks::conversion().check_round_trips(1000)?)
}
