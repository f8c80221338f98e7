//! `watchkeeper blocked` and its metric, beside the real workload controllers.

use super::scene::*;
use crate::support::*;

async fn tenant(name: &str, hard: &str) -> Admin {
    let admin = Admin::new(managed().await, name).await;
    admin.enforce(&format!("pods: 99, {hard}")).await;
    admin
}

/// A workload whose pods request this much CPU, with further fields in its spec.
fn sized(name: &str, cpu: &str, fields: &str) -> Value {
    let mut body = yaml(&workload(name));
    body["spec"]["template"]["spec"] = yaml(&pod_of(cpu))["spec"].take();
    for (field, value) in yaml(&format!("{{{fields}}}")).as_object().unwrap() {
        body["spec"][field] = value.clone();
    }
    body
}

async fn blocked(kubeconfig: &std::path::Path, flags: &str) -> Ran {
    run(BINARY, kubeconfig, &words(&format!("blocked {flags}"))).await
}

/// Waits for these rows, each as its workload, quota, key, need, rest and cause.
async fn comes_to_report(admin: &Admin, expected: &[&str]) -> Vec<Value> {
    let flags = format!("-n {} -o json", admin.namespace);
    eventually("they are reported", async || {
        let report = yaml(&blocked(&managed().await.kubeconfig(), &flags).await.ok());
        let rows = report["items"].as_array().unwrap().clone();
        let line = |row: &Value| {
            let workload = &row["workload"];
            let fields = [
                &workload["kind"],
                &workload["name"],
                &row["quota"],
                &row["key"],
                &row["needed"],
                &row["left"],
                &row["cause"],
            ];
            fields.map(|field| field.as_str().unwrap_or("-")).join(" ")
        };
        equal(Vec::from_iter(rows.iter().map(line)), expected).map(|()| rows)
    })
    .await
}

#[tokio::test]
async fn a_deployment_is_told_what_it_needs_what_is_left_and_who_has_the_rest() {
    let admin = tenant("short", "requests.cpu: 2").await;
    admin.declare_here("quota: {}").await;
    let operator = Operator::start(managed().await, &admin, "").await;
    admin
        .put("deployments", "web", sized("web", "750m", "replicas: 3"))
        .await;
    comes_to_report(
        &admin,
        &["Deployment web q requests.cpu 750m 500m Shortage"],
    )
    .await;

    let expected = "\
NAMESPACE   WORKLOAD              QUOTA             KEY            NEEDS   LEFT   CAUSE
short       Deployment.apps/web   ResourceQuota/q   requests.cpu   750m    500m   shortage

Deployment.apps/web in short: Free 250m of requests.cpu, ask for less, or have the limit raised.
  Largest users of requests.cpu: Deployment.apps/web 1500m
";
    let kubeconfig = managed().await.kubeconfig();
    assert_eq!(blocked(&kubeconfig, "-n short").await.ok(), expected);
    assert_contains(blocked(&kubeconfig, "-A").await.ok(), "Free 250m");

    let labels = "namespace='short',workload_group='apps',workload_kind='Deployment',workload_name='web',resource='requests.cpu'";
    operator
        .shows("watchkeeper_workload_blocked", &[labels], &[1.0])
        .await;
    let scale_down = admin.merge("deployments", "web", "spec: {replicas: 2}");
    operator
        .loses("watchkeeper_workload_blocked", &[labels], scale_down)
        .await;
    let answer = blocked(&kubeconfig, "-n short").await;
    assert_eq!(
        answer.err,
        "No workload in the namespace short is blocked by quota.\n"
    );
}

#[tokio::test]
async fn the_surge_of_a_rollout_is_blocked_although_every_replica_exists() {
    let admin = tenant("surging", "requests.cpu: 2").await;
    admin
        .put("deployments", "web", sized("web", "1", "replicas: 2"))
        .await;
    admin.comes_to_use("requests.cpu", "2").await;
    admin
        .put("deployments", "web", sized("web", "900m", "replicas: 2"))
        .await;
    comes_to_report(&admin, &["Deployment web q requests.cpu 900m 0 Shortage"]).await;
}

#[tokio::test]
async fn the_first_pod_of_a_rollout_is_taken_to_get_the_sidecar_of_the_old_ones() {
    let admin = Admin::shared("injected").await;
    admin.limit("cpu: 1300m").await;
    let status = "status: {hard: {cpu: 1300m}, used: {cpu: 0}}";
    admin.merge("resourcequotas", "q/status", status).await;
    let web = admin
        .put("deployments", "web", sized("web", "500m", ""))
        .await;
    let set = |replicas| child_of(&web, &sized("web", "500m", replicas).to_string());
    let old = admin
        .put("replicasets", "web-old", set("replicas: 0"))
        .await;
    admin
        .put("replicasets", "web-new", set("replicas: 1"))
        .await;
    let container =
        |name, cpu| json!({"name": name, "image": "i", "resources": {"requests": {"cpu": cpu}}});
    let mut pod = child_of(&old, POD);
    pod["metadata"]["labels"] = json!({"pod-template-hash": "old"});
    pod["spec"]["containers"] = json!([container("c", "500m"), container("proxy", "200m")]);
    admin.put("pods", "web-old-1", pod).await;

    let printed = blocked(&shared().await.kubeconfig(), "-n injected")
        .await
        .ok();
    assert_contains(words(&printed).join(" "), "cpu 700m 600m shortage");
}

#[tokio::test]
async fn a_stateful_set_is_blocked_by_its_next_claims() {
    let admin = tenant("claiming", "requests.storage: 5Gi").await;
    let claim = |name| {
        format!(
            "{{metadata: {{name: {name}}}, spec: {{accessModes: [ReadWriteOnce], resources: {{requests: {{storage: 2Gi}}}}}}}}"
        )
    };
    let claims = format!(
        "volumeClaimTemplates: [{}, {}]",
        claim("data"),
        claim("log")
    );
    let fields = format!("replicas: 2, podManagementPolicy: Parallel, {claims}");
    admin
        .put("statefulsets", "db", sized("db", "1", &fields))
        .await;
    comes_to_report(
        &admin,
        &["StatefulSet db q requests.storage 4Gi 1Gi Shortage"],
    )
    .await;
}

#[tokio::test]
async fn a_job_is_reported_as_its_cron_job_and_a_daemon_set_as_itself() {
    let admin = tenant("batching", "requests.cpu: 1").await;
    let mut job = sized("report", "2", "");
    job["spec"]["selector"].take();
    job["spec"]["template"]["spec"]["restartPolicy"] = "Never".into();
    let cron = json!({"spec": {"schedule": "@yearly", "jobTemplate": job}});
    let cron = admin.put("cronjobs", "report", cron).await;
    admin
        .put("jobs", "report-1", child_of(&cron, &job.to_string()))
        .await;

    let mut agent = sized("agent", "3", "");
    agent["spec"]["template"]["spec"]["nodeSelector"] = json!({"for": "batching"});
    agent["spec"]["template"]["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    admin.put("daemonsets", "agent", agent).await;
    let node =
        "{metadata: {labels: {for: batching}}, spec: {taints: [{key: a, effect: NoSchedule}]}}";
    admin.put("nodes", "batching", node).await;
    let expected = [
        "DaemonSet agent q requests.cpu 3 1 Shortage",
        "CronJob report q requests.cpu 2 1 Shortage",
    ];
    comes_to_report(&admin, &expected).await;
}

#[tokio::test]
async fn a_missing_request_is_reported_until_a_limit_range_has_a_default() {
    let admin = tenant("unstated", "limits.cpu: 1").await;
    admin.put("deployments", "web", workload("web")).await;
    let rows = comes_to_report(&admin, &["Deployment web q limits.cpu 0 1 MissingRequest"]).await;
    assert_contains(
        rows[0]["advice"].to_string(),
        "State limits.cpu in the containers c",
    );

    let range = "spec: {limits: [{type: Container, default: {cpu: 2}}]}";
    admin.put("limitranges", "defaults", range).await;
    comes_to_report(&admin, &["Deployment web q limits.cpu 2 1 Shortage"]).await;
}

/// No controller manager would leave a status like these alone.
#[tokio::test]
async fn a_leak_and_an_unknown_status_are_told_from_a_shortage() {
    let admin = Admin::shared("misrecorded").await;
    admin.limit("cpu: 2, pods: 5").await;
    let status = "status: {hard: {cpu: '2', pods: '5'}, used: {cpu: 1500m}}";
    admin.merge("resourcequotas", "q/status", status).await;
    admin
        .put("replicasets", "web", sized("web", "1", "replicas: 1"))
        .await;

    let printed = blocked(&shared().await.kubeconfig(), "-n misrecorded")
        .await
        .ok();
    let printed = words(&printed).join(" ");
    assert_contains(&printed, "cpu 1 500m leak");
    assert_contains(&printed, "records 1500m more than is in use");
    assert_contains(&printed, "pods 1 unknown status unknown");
    assert_contains(&printed, "kube-controller-manager");
}

#[tokio::test]
async fn a_tenant_sees_the_shared_quota_once_allowed_and_is_told_what_is_hidden() {
    let plane = managed().await;
    let team = Team::on(plane, "tenanted").await;
    let [own, other] = [team.member("own").await, team.member("other").await];
    let operator = team.replica("").await;
    other.put("pods", "large", pod_of("3")).await;
    team.limit("hard: {cpu: 4}").await;
    comes_to_limit_cpu(&own).await;
    own.put("deployments", "web", sized("web", "2", "")).await;
    let rows = comes_to_report(&own, &["Deployment web tenanted cpu 2 1 Shortage"]).await;
    assert_eq!(rows[0]["quotaKind"], "SharedQuota");
    assert_eq!(
        rows[0]["largestUsers"][0]["workload"]["namespace"],
        "tenanted-other"
    );
    operator
        .shows(
            "watchkeeper_workload_blocked",
            &["workload_name='web'"],
            &[1.0],
        )
        .await;

    own.grant(false, &["get,list:*", "get,list:*.apps"]).await;
    let token = own.token(plane, &[]).await;
    let kubeconfig = kubeconfig_in(plane, plane.endpoint().token(&token), "tenanted-own");
    let hidden = eventually("the Role is in force", async || {
        Some(blocked(&kubeconfig, "").await).filter(|ran| ran.code == 0)
    });
    let hidden = hidden.await.err;
    assert_contains(
        &hidden,
        "you may not list sharedquotas.watchkeeper.dev, so their limits are left out",
    );
    assert_contains(&hidden, "you may not list jobs.batch");

    let readers = "--set rbac.quotaReaders={system:serviceaccounts:tenanted-own} -s templates/quota-readers.yaml";
    plane
        .apply(&helm_template(readers).await.ok())
        .await
        .unwrap();
    let shown = eventually("it is shown", async || {
        Some(blocked(&kubeconfig, "").await).filter(|ran| !ran.out.is_empty())
    });
    let shown = shown.await;
    assert_contains(
        words(&shown.out).join(" "),
        "SharedQuota/tenanted cpu 2 1 shortage",
    );
    assert_contains(
        shown.err,
        "the totals of SharedQuotas are those in their status",
    );
}
