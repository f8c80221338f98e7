//! Many quotas in one namespace: what they share, and that they hold up nobody else.

use super::leaks::REPLENISHED;
use crate::support::*;

const QUOTAS: usize = 20;

/// An operator that replenishes `NAME` and `NAME-other`. Kubernetes' own controller does not run.
struct Scene {
    crowded: Admin,
    other: Admin,
    proxy: Proxy,
    operator: Operator,
}

impl Scene {
    /// `crowded` has a pod that is bound to a node, and many quotas that record it rightly.
    async fn new(name: &str) -> Self {
        let crowded = Admin::shared(name).await;
        let other = crowded.within(&format!("{name}-other")).await;
        let proxy = Proxy::shared().await;
        let operator = Operator::through(shared().await, proxy.endpoint(), &crowded, "").await;
        let mut pod = yaml(POD);
        pod["spec"]["nodeName"] = "node".into();
        crowded.put("pods", "p", pod).await;
        for number in 0..QUOTAS {
            let quota = format!("q{number}");
            crowded
                .put("resourcequotas", &quota, "spec: {hard: {pods: 9}}")
                .await;
        }
        let settings = "{mode: Replenish, grace: 500ms}";
        crowded
            .follow_quotas(name, &format!("{name}*"), settings)
            .await;
        let scene = Self {
            crowded,
            other,
            proxy,
            operator,
        };
        scene.all_are_corrected(1).await;
        scene
    }

    /// Waits until each of the many quotas has been corrected this often.
    async fn all_are_corrected(&self, times: u32) {
        let namespace = format!("namespace='{}',", self.crowded.namespace);
        let labels = [&namespace, "resource='pods'"];
        self.operator
            .shows(REPLENISHED, &labels, &[times.into(); QUOTAS])
            .await;
    }

    /// Makes all of the many quotas drift, by a change of the pod that admission does not see.
    async fn end_the_pod(&self) {
        self.crowded
            .merge("pods", "p/status", "status: {phase: Succeeded}")
            .await;
    }

    /// What the request line of a live list of the crowded namespace contains.
    fn list_of(&self, resource: &str) -> String {
        format!("/namespaces/{}/{resource}?limit", self.crowded.namespace)
    }

    fn pod_lists(&self) -> usize {
        self.proxy.count(&[&self.list_of("pods")])
    }

    /// Has Kubernetes' own controller, as it were, record a pod too few in every quota.
    async fn record_too_little(&self) {
        for number in 0..QUOTAS {
            let status = format!("q{number}/status");
            self.crowded
                .merge("resourcequotas", &status, "status: {used: {pods: '0'}}")
                .await;
        }
    }
}

#[tokio::test]
async fn quotas_that_drift_together_share_one_list() {
    let scene = Scene::new("one-list").await;
    let before = scene.pod_lists();
    scene.end_the_pod().await;
    scene.all_are_corrected(2).await;
    assert_eq!(scene.pod_lists() - before, 1);
}

#[tokio::test]
async fn a_namespace_whose_list_hangs_holds_up_no_other() {
    let scene = Scene::new("hanging").await;
    let before = scene.pod_lists();
    scene
        .proxy
        .fail(&scene.list_of("pods"), Fault::Silence, usize::MAX);
    scene.record_too_little().await;
    eventually("a list hangs", async || scene.pod_lists() > before).await;

    scene.other.limit("pods: 3").await;
    scene.other.comes_to_use("pods", "0").await;
    // A second would show that the first had been given up, or that it is not shared.
    assert_eq!(scene.pod_lists() - before, 1);
}

#[tokio::test]
async fn a_turn_is_given_up_when_the_watch_of_quotas_breaks() {
    let scene = Scene::new("given-up").await;
    let before = scene.pod_lists();
    scene.proxy.fail(&scene.list_of("pods"), Fault::Silence, 1);
    scene.record_too_little().await;
    eventually("a list hangs", async || scene.pod_lists() > before).await;

    scene.proxy.strike(Blow::Expire);
    scene.all_are_corrected(2).await;
    // A turn that had waited for its list would have logged one of these.
    let log = scene.operator.process.log();
    assert_lacks(&log, "cannot confirm a drift");
    assert_lacks(&log, "has not answered in time");
}

#[tokio::test]
async fn a_list_from_before_a_break_that_was_mended_at_once_is_not_written() {
    let scene = Scene::new("mended").await;
    let Scene { crowded, proxy, .. } = &scene;
    let before = scene.pod_lists();
    proxy.fail(&scene.list_of("pods"), Fault::Held, 1);
    let too_little = "status: {used: {pods: '0'}}";
    crowded
        .merge("resourcequotas", "q0/status", too_little)
        .await;
    eventually("a list is held", async || scene.pod_lists() > before).await;

    let watches = || proxy.count(&["resourcequotas?", "watch=true"]);
    let opened = watches();
    proxy.strike_only("resourcequotas", Blow::Cut);
    eventually("the watches are checked", async || watches() > opened).await;
    proxy.heal();
    crowded
        .comes_to_have("resourcequotas", "q0", "/status/used/pods", "1")
        .await;
    assert!(scene.pod_lists() - before > 1);
}

#[tokio::test]
async fn a_quota_that_cannot_be_written_holds_up_no_other_of_its_namespace() {
    let scene = Scene::new("unwritable").await;
    let status = "/namespaces/unwritable/resourcequotas/a/status";
    scene.proxy.fail(status, Fault::Status(403), usize::MAX);
    scene
        .crowded
        .put("resourcequotas", "a", "spec: {hard: {secrets: 9}}")
        .await;
    let errors = ["controller='quota'", "result='error'"];
    eventually("its write has failed again", async || {
        let family = "controller_runtime_reconcile_total";
        scene.operator.series(family, &errors).await[0] > 1.0
    })
    .await;
    scene.record_too_little().await;
    scene.all_are_corrected(2).await;

    scene.proxy.heal();
    scene
        .crowded
        .comes_to_have("resourcequotas", "a", "/status/used/secrets", "0")
        .await;
}
