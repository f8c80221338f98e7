//! A FollowSet that comes and goes many times.

use super::footprint::Footprint;
use crate::support::*;

const THINGS: &str = "things.rounds.test";

async fn add_then_remove(home: &Admin, operator: &Operator, rounds: usize) {
    const OBJECTS: &str = "watchkeeper_cache_objects";
    let spec = json!({
        "namespaces": {"include": ["round?"]},
        "resources": [{"resource": THINGS}],
        "owners": {},
        "quota": {},
    });
    for _ in 0..rounds {
        home.declare("followsets", "rounds", &spec).await;
        operator.shows(OBJECTS, &[THINGS], &[1.0]).await;
        operator
            .loses(OBJECTS, &[THINGS], home.delete(SETS, "rounds"))
            .await;
    }
    eventually("only our three CRDs are watched", async || {
        let watches = operator.series("watchkeeper_cache_watches", &[]).await;
        equal(watches.iter().sum::<f64>(), 3.0)
    })
    .await;
}

#[tokio::test]
async fn two_hundred_rounds_of_follow_sets_leave_nothing_behind() {
    let home = Admin::shared("rounds").await;
    home.crd(THINGS, "").await;
    home.put(THINGS, "t", "{}").await;
    let operator = Operator::start(shared().await, &home, "").await;
    add_then_remove(&home, &operator, 20).await;
    let baseline = Footprint::of(&operator).await;
    add_then_remove(&home, &operator, 200).await;
    baseline.is_regained_by(&operator).await;
    home.comes_to_watch(THINGS, 0).await;
}
