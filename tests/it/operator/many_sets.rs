//! One FollowSet a team: what the next set costs, and what all of them cost while nothing happens.

use tokio::time::sleep;

use crate::support::*;

/// With five namespaces each, that is more than get a watch of their own.
const TEAMS: usize = 12;
/// How long a change of a count, or of a stored status, waits for its reconcile.
const REFRESH: std::time::Duration = std::time::Duration::from_secs(10);

/// An operator with a set for each team, and a quota in each team's first namespace.
struct Teams {
    home: Admin,
    proxy: Proxy,
    operator: Operator,
}

impl Teams {
    async fn new(name: &str) -> Self {
        let home = Admin::shared(name).await;
        let proxy = Proxy::shared().await;
        let operator = Operator::through(shared().await, proxy.endpoint(), &home, "").await;
        let teams = Self {
            home,
            proxy,
            operator,
        };
        for team in 0..=TEAMS {
            let first = teams.home.within(&teams.namespace(team, 0)).await;
            first.limit("pods: 5").await;
            // A drift that is not due yet makes each quota depend on its zone.
            first.record("pods: 1").await;
        }
        for team in 0..TEAMS {
            teams.add(team).await;
        }
        teams
    }

    fn set(&self, team: usize) -> String {
        format!("{}-{team}", self.home.namespace)
    }

    fn namespace(&self, team: usize, number: usize) -> String {
        format!("{}-{number}", self.set(team))
    }

    async fn add(&self, team: usize) {
        let namespaces = Vec::from_iter((0..5).map(|number| self.namespace(team, number)));
        let spec = json!({
            "namespaces": {"include": namespaces}, "presets": ["Workloads"], "owners": {},
            "quota": {"grace": "1h"},
        });
        self.home.declare("followsets", &self.set(team), spec).await;
        self.home.set_is(&self.set(team), "Synced").await;
    }

    async fn reconciles(&self, controller: &str) -> usize {
        let label = format!("controller='{controller}'");
        let family = "controller_runtime_reconcile_total";
        let by_result = self.operator.series(family, &[&label]).await;
        assert!(!by_result.is_empty(), "there is no controller {controller}");
        by_result.iter().sum::<f64>() as usize
    }

    /// The number of a controller's reconciles, once there has been none for this long.
    async fn reconciles_at_rest(&self, controller: &str, rest: std::time::Duration) -> usize {
        eventually(&format!("{controller} is at rest"), async || {
            let before = self.reconciles(controller).await;
            sleep(rest).await;
            equal(self.reconciles(controller).await, before).map(|()| before)
        })
        .await
    }

    /// How many reconciles of a controller follow from `cause`.
    async fn reconciles_from(&self, controller: &str, cause: impl Future) -> usize {
        let before = self.reconciles_at_rest(controller, seconds(1)).await;
        cause.await;
        self.reconciles_at_rest(controller, seconds(1)).await - before
    }
}

#[tokio::test]
async fn sets_come_to_rest_and_a_further_one_reconciles_no_other() {
    let teams = Teams::new("restful").await;
    teams
        .reconciles_at_rest("followset", REFRESH + seconds(1))
        .await;
    let reconciles = teams.reconciles_from("followset", teams.add(TEAMS)).await;
    assert!((1..TEAMS / 2).contains(&reconciles), "{reconciles}");
}

#[tokio::test]
async fn a_further_set_recounts_no_quota_of_another() {
    let teams = Teams::new("recounted").await;
    let recounts = teams.reconciles_from("quota", teams.add(TEAMS)).await;
    assert!((1..TEAMS / 2).contains(&recounts), "{recounts}");
}

#[tokio::test]
async fn deleting_a_set_recounts_no_quota_of_another() {
    let teams = Teams::new("uncounted").await;
    let namespace = format!("namespace='{}'", teams.namespace(0, 0));
    let delete = async {
        let set = teams.set(0);
        let hard = "watchkeeper_quota_hard";
        let delete = teams.home.delete(SETS, &set);
        teams.operator.loses(hard, &[&namespace], delete).await;
    };
    let recounts = teams.reconciles_from("quota", delete).await;
    assert!(recounts < TEAMS / 2, "{recounts}");
}

#[tokio::test]
async fn a_further_set_lists_no_other_namespace_again() {
    let teams = Teams::new("unlisted").await;
    let lists = || {
        ["v1/pods", "v1/replicasets", "v1/resourcequotas"].map(|cluster_wide| {
            let count = |kind| teams.proxy.count(&[cluster_wide, kind]);
            count("sendInitialEvents") + count("limit=500")
        })
    };
    teams.reconciles_at_rest("quota", seconds(1)).await;
    let before = lists();
    assert!(!before.contains(&0), "{before:?}");
    teams.add(TEAMS).await;
    assert_eq!(lists(), before);
}

/// A drift in the namespace `name`, under a set that waits an hour and a set that does not wait.
async fn overlapping_sets(name: &str, patient_pattern: &str) -> (Admin, Operator) {
    let home = Admin::shared(name).await;
    let operator = Operator::start(shared().await, &home, "").await;
    let patient = format!("{name}-patient");
    home.follow_quotas(&patient, patient_pattern, "{grace: 1h}")
        .await;
    home.follow_quotas(name, name, "{grace: 0s}").await;
    home.limit("pods: 5").await;
    home.record("pods: 1").await;
    let recorded = "watchkeeper_quota_recorded";
    operator.shows(recorded, &["'pods'"], &[1.0]).await;
    steadily(seconds(1), "the longest grace wins", async || {
        home.events("QuotaDrift").await.is_empty()
    })
    .await;
    (home, operator)
}

#[tokio::test]
async fn deleting_a_set_leaves_its_quotas_to_the_terms_of_another() {
    let (home, _operator) = overlapping_sets("bequeathed", "bequeathed").await;
    home.delete(SETS, "bequeathed-patient").await;
    home.is_told("QuotaDrift", "pods has 1 recorded").await;
}

#[tokio::test]
async fn a_namespace_that_leaves_one_sets_selector_gets_the_terms_of_another() {
    let (home, _operator) = overlapping_sets("relabelled", "relabelled*").await;
    let selector = "{matchExpressions: [{key: hasty, operator: DoesNotExist}]}";
    let edit = format!("spec: {{namespaces: {{selector: {selector}}}}}");
    home.merge(SETS, "relabelled-patient", edit).await;
    home.set_is("relabelled-patient", "Synced").await;
    assert_eq!(home.events("QuotaDrift").await, [""; 0]);

    let label = "metadata: {labels: {hasty: 'yes'}}";
    home.merge("namespaces", "relabelled", label).await;
    home.is_told("QuotaDrift", "pods has 1 recorded").await;
}
