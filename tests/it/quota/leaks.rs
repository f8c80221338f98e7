//! The failures of Kubernetes' own quota controller, and ours beside it.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep};

use crate::support::*;

pub const REPLENISHED: &str = "watchkeeper_quota_replenishments_total";

/// One pod, and two failed tries at its name, each of which admission has charged.
pub async fn leak(admin: &Admin) {
    admin.create("pods", "twin", SIZED_POD).await.unwrap();
    for _ in 0..2 {
        let refusal = admin.create("pods", "twin", SIZED_POD).await.unwrap_err();
        assert_contains(refusal, "already exists");
    }
}

pub async fn assert_locked_out(admin: &Admin) {
    let refusal = admin.create("pods", "locked-out", SIZED_POD).await;
    assert_contains(refusal.unwrap_err(), "exceeded quota");
}

/// Four namespaces under the built-in controller. They share the 40 s wait for a leak.
struct Beside {
    proxy: Proxy,
    operator: Operator,
    /// It leaks, in Report mode. The others are in Replenish mode.
    report: Admin,
    /// It leaks up to its limit.
    mend: Admin,
    /// It leaks amid creates.
    busy: Admin,
    /// It has creates and deletes, and no leak.
    healthy: Admin,
}

impl Beside {
    async fn new() -> Self {
        let plane = managed().await;
        let home = Admin::new(plane, "beside").await;
        let proxy = Proxy::start(plane).await;
        let operator = Operator::through(plane, proxy.endpoint(), &home, "").await;
        for (set, namespaces, quota) in [
            ("beside-all", "beside-*", "{grace: 2s}"),
            ("beside-mend", "beside-m*", "{mode: Replenish, grace: 1s}"),
            // On a busy machine the built-in controller can be late, and we would rightly step in.
            ("beside-patient", "beside-mend-healthy", "{grace: 15s}"),
        ] {
            home.follow_quotas(set, namespaces, quota).await;
        }
        let under_quota = async |namespace: &str, pods: u32| {
            let admin = home.within(namespace).await;
            admin
                .enforce(&format!("pods: {pods}, cpu: 99, memory: 99Gi"))
                .await;
            admin
        };
        let (report, mend, busy, healthy) = tokio::join!(
            under_quota("beside-report", 3),
            under_quota("beside-mend", 3),
            under_quota("beside-mend-busy", 99),
            under_quota("beside-mend-healthy", 99),
        );
        mend.record("other.io/key: 7").await;
        Self {
            proxy,
            operator,
            report,
            mend,
            busy,
            healthy,
        }
    }

    async fn the_metrics_show_the_drift(&self) {
        let labels = ["namespace='beside-report',resourcequota='q',resource='cpu'"];
        for (family, value) in [("hard", 99.0), ("recorded", 0.75), ("actual", 0.25)] {
            let family = format!("watchkeeper_quota_{family}");
            self.operator.shows(&family, &labels, &[value]).await;
        }
    }

    /// It never ends.
    async fn churn(&self) {
        for number in 0.. {
            let name = format!("p{number}");
            self.busy.put("pods", &name, SIZED_POD).await;
            self.healthy.put("pods", &name, SIZED_POD).await;
            let previous = format!("p{}", number - 1);
            self.healthy.delete_if_present("pods", &previous).await;
            sleep(seconds(3)).await;
        }
    }

    async fn leaks_are_released_once_no_write_can_be_in_flight(&self, leaked: Instant) {
        self.mend.comes_to_use("pods", "1").await;
        let quiet = leaked.elapsed();
        eventually("the busy namespace is mended", async || {
            let recorded = self.busy.used("pods").await;
            equal(recorded, self.busy.list("pods").await.len().to_string())
        })
        .await;
        let busy = leaked.elapsed();
        eprintln!("measured: a leak was released after {quiet:?}, and amid creates after {busy:?}");
        assert!(
            quiet > seconds(35),
            "a write might still have been in flight"
        );
    }

    async fn the_release_is_told(&self) {
        // On a slow machine the two leaks may be far enough apart to be released one by one.
        self.mend.is_told("Replenished", "to 250m").await;
        let events = self.mend.events("Replenished").await;
        for part in ["cpu from 750m", "to 1Gi", "pods from 3"] {
            assert_contains(events.concat(), part);
        }
        let labels = ["namespace='beside-mend',", "resource='pods'"];
        self.operator
            .shows(REPLENISHED, &labels, &[events.len() as f64])
            .await;
    }

    async fn report_mode_only_tells(&self) {
        self.report
            .is_told("QuotaDrift", "pods has 3 recorded and 1 in use")
            .await;
        assert_eq!(self.report.used("pods").await, "3");
    }

    async fn nothing_else_is_written(&self) {
        assert_eq!(self.mend.used("other.io/key").await, "7");
        let writes = |namespace| self.proxy.count(&["PUT", namespace]);
        assert!(writes("/beside-mend/") > 0);
        assert_eq!(writes("/beside-report/"), 0);
        assert_eq!(writes("/beside-mend-healthy/"), 0);
    }
}

#[tokio::test]
async fn the_course_of_a_leak_beside_the_built_in_controller() {
    let scene = Beside::new().await;
    join_all([&scene.report, &scene.mend, &scene.busy].map(leak)).await;
    let leaked = Instant::now();
    assert_locked_out(&scene.mend).await;
    scene.the_metrics_show_the_drift().await;
    tokio::select! {
        () = scene.churn() => unreachable!(),
        () = scene.leaks_are_released_once_no_write_can_be_in_flight(leaked) => {}
    }
    scene
        .mend
        .create("pods", "let-in", SIZED_POD)
        .await
        .unwrap();
    scene.the_release_is_told().await;
    scene.report_mode_only_tells().await;
    scene.nothing_else_is_written().await;
}

/// A namespace at its limit of one pod, on a control plane whose controller is about to freeze.
struct Frozen {
    home: Admin,
    operator: Operator,
    plane: ControlPlane,
}

impl Frozen {
    async fn new() -> Self {
        let plane = own(Some("resourcequota")).await;
        let home = Admin::new(&plane, "frozen").await;
        let operator = Operator::start(&plane, &home, "").await;
        home.follow_quotas("frozen", "frozen", "{}").await;
        home.enforce("pods: 1, count/lates.frozen.test: 1").await;
        home.put("pods", "p", POD).await;
        operator
            .shows("watchkeeper_quota_actual", &[], &[1.0])
            .await;
        operator
            .shows("watchkeeper_quota_hard", &[], &[1.0, 1.0])
            .await;
        Self {
            home,
            operator,
            plane,
        }
    }

    /// Restarts the controller beside a resource that cannot be listed, on which it hangs.
    async fn freeze(&self) {
        let name = "brokens.frozen.test";
        self.home.crd(name, "").await;
        self.home.put(name, "stored", "{}").await;
        let conversion = "
strategy: Webhook
webhook:
  conversionReviewVersions: [v1]
  clientConfig: {service: {namespace: frozen, name: absent}}";
        let mut broken = Admin::definition(name, "v2");
        broken["spec"]["conversion"] = yaml(conversion);
        self.home.put("crds", name, broken).await;
        self.plane
            .start_controller_manager(&["--controllers=resourcequota"])
            .unwrap();
    }

    async fn report_mode_leaves_the_tenant_locked_out(&self) {
        self.home.delete("pods", "p").await;
        self.home
            .is_told("QuotaDrift", "pods has 1 recorded and 0 in use")
            .await;
        assert_locked_out(&self.home).await;
    }

    async fn replenish_mode_lets_them_in(&self) {
        self.home
            .follow_quotas("frozen", "frozen", "{mode: Replenish}")
            .await;
        self.home.comes_to_use("pods", "0").await;
        eventually("a pod is let in", async || {
            self.home.create("pods", "p", POD).await
        })
        .await;
        let span = r#"reconcile{controller="quota" cluster="" key="frozen/*" cause="#;
        eventually("the correction is logged", async || {
            let log = self.operator.process.log();
            containing(&log, span).and(containing(&log, r#"quota{name="q"}"#))
        })
        .await;
    }

    async fn a_deleted_pod_is_soon_given_back(&self) -> Duration {
        self.home.delete("pods", "p").await;
        let deleted = Instant::now();
        // Far less than the wait for a write in flight, so the pod's arrival was credited.
        within(seconds(20), "its quota is back", async || {
            equal(self.home.used("pods").await, "0")
        })
        .await;
        deleted.elapsed()
    }

    async fn a_late_crd_is_counted(&self) -> Duration {
        let installed = Instant::now();
        self.home.crd("lates.frozen.test", "").await;
        self.home.comes_to_use("count/lates.frozen.test", "0").await;
        installed.elapsed()
    }

    async fn the_longer_of_two_graces_wins(&self) {
        self.home
            .follow_quotas("patient", "frozen", "{grace: 6s}")
            .await;
        self.home.put("pods", "p", POD).await;
        let deleted = Instant::now();
        self.home.delete("pods", "p").await;
        self.home.comes_to_use("pods", "0").await;
        assert!(deleted.elapsed() >= seconds(6));
    }
}

#[tokio::test]
async fn a_namespace_lives_on_under_a_frozen_controller() {
    let scene = Frozen::new().await;
    scene.freeze().await;
    scene.report_mode_leaves_the_tenant_locked_out().await;
    scene.replenish_mode_lets_them_in().await;
    let back = scene.a_deleted_pod_is_soon_given_back().await;
    let counted = scene.a_late_crd_is_counted().await;
    eprintln!(
        "measured: with a grace of 2 s, a deleted pod's quota was back after {back:?}, \
         a new CRD was counted after {counted:?}"
    );
    scene.the_longer_of_two_graces_wins().await;
}

#[tokio::test]
async fn a_leak_that_a_restore_brings_back_is_released_after_40_s_to_what_is_stored() {
    let plane = own(None).await;
    let home = Admin::new(&plane, "restored").await;
    let proxy = Proxy::start(&plane).await;
    let operator = Operator::through(&plane, proxy.endpoint(), &home, "").await;
    home.put("pods", "back", POD).await;
    home.follow_quotas("restored", "restored", "{mode: Replenish}")
        .await;
    home.limit("pods: 9").await;
    home.comes_to_use("pods", "1").await;
    home.record("pods: '5'").await;
    plane.back_up_etcd().unwrap();
    home.delete("pods", "back").await;
    home.record("pods: '0'").await;
    operator
        .shows("watchkeeper_quota_actual", &[], &[0.0])
        .await;

    proxy.hide_outage(&plane).await;
    plane.restore_etcd().await.unwrap();
    home.write_revisions(50).await;
    let restored = Instant::now();
    proxy.heal();
    operator
        .shows("watchkeeper_quota_actual", &[], &[1.0])
        .await;
    home.comes_to_use("pods", "1").await;
    let waited = restored.elapsed();
    assert!(waited >= seconds(40), "{waited:?}");
}
