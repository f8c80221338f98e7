//! What a SharedQuota admits and refuses.

use futures::future::join_all;

use super::scene::*;
use crate::support::*;

/// Hundreds of TLS handshakes at once, in a debug build, would outlast the webhook's timeout.
async fn open_connections(member: &Admin) {
    for width in (10..=60).step_by(10) {
        join_all((0..width).map(|_| member.create("pods", "unsized", POD))).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn racing_creates_in_many_namespaces_through_two_replicas_fill_the_limit_exactly() {
    let team = Team::new("contest").await;
    let members = join_all((0..6).map(|number| team.member(number))).await;
    let late = Proxy::shared().await;
    let leader = team.replica("--leader-elect").await;
    leader
        .shows("leader_election_master_status", &[], &[1.0])
        .await;
    let _standby = team
        .replica_through(late.endpoint(), "--leader-elect")
        .await;
    team.limit("hard: {requests.cpu: 10}").await;
    comes_to_limit_cpu(&members[0]).await;
    open_connections(&members[0]).await;
    late.delay("pods", seconds(20));

    let message = "SharedQuota contest: exceeded quota: contest, requested: requests.cpu=1, \
        used: requests.cpu=10, limited: requests.cpu=10";
    // The second wave meets no reservations, and one replica that has not seen the pods.
    for (prefix, refused) in [("a", 50), ("b", 60)] {
        let refusals = wave(&members, prefix, 10).await;
        for refusal in &refusals {
            assert!(
                refusal.starts_with("403") && refusal.ends_with(message),
                "{refusal}"
            );
        }
        assert_eq!(refusals.len(), refused);
        team.reservations_settle().await;
    }
    assert_eq!(count_pods(&members).await, 10);
    assert!(late.count(&["GET", "watchkeeper.shared.contest"]) > 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_steady_flow_is_admitted_from_allowances_and_stops_at_the_limit() {
    const LIMIT: usize = 400;
    let team = Team::new("flowing").await;
    let members = join_all((0..8).map(|number| team.member(number))).await;
    let _first = team.replica("--leader-elect").await;
    let _second = team.replica("--leader-elect").await;
    team.limit(&format!("hard: {{cpu: {LIMIT}}}")).await;
    comes_to_limit_cpu(&members[0]).await;

    let fill = async |member: &Admin| {
        for number in 0.. {
            if let Err(refusal) = member
                .create("pods", &format!("p{number}"), pod_of("1"))
                .await
            {
                return assert_contains(refusal, &format!("used: cpu={LIMIT},"));
            }
        }
    };
    join_all(members.iter().map(fill)).await;
    assert_eq!(count_pods(&members).await, LIMIT);
}

#[tokio::test]
async fn a_write_is_reserved_in_all_of_its_accounts_or_in_none() {
    let team = Team::new("several").await;
    let member = team.member("a").await;
    let _operator = team.replica("").await;
    let rule = "{key: x.test/pods, resource: pods, enforcement: Deny}";
    team.home.declare("quotarules", "several", rule).await;
    team.declare("several-narrow", "hard: {cpu: 2}").await;
    team.limit("hard: {cpu: 10}").await;
    member.limit("x.test/pods: 2").await;
    comes_to_refuse(&member, "pods", &pod_of("3"), "SharedQuota several-narrow").await;
    member.put("pods", "first", pod_of("1")).await;
    let first = member.get("pods", "first").await["metadata"]["uid"].take();
    // The API server answers with the first refusal, while other calls may still be under way. A
    // reservation that is not released would stay for 40 s.
    let holds_only = async |stored: &[&Value]| {
        within(seconds(25), "what was refused is released", async || {
            let mut open = team.reservations("several").await;
            open.extend(team.reservations("several-narrow").await);
            open.retain(|open| !stored.contains(&&open["uid"]));
            equal(open, [] as [Value; 0])
        })
        .await;
    };

    // The first account has room for each of these, and the second does not.
    for number in 0..12 {
        let refusal = member
            .create("pods", &format!("p{number}"), pod_of("2"))
            .await;
        assert_contains(
            refusal.unwrap_err(),
            "SharedQuota several-narrow: exceeded quota",
        );
    }
    holds_only(&[&first]).await;

    // Both have room for this one, and the namespace's own quota does not.
    let second = member.put("pods", "second", pod_of("100m")).await["metadata"]["uid"].take();
    comes_to_refuse(&member, "pods", &pod_of("100m"), "exceeded quota: q").await;
    let refusal = member.create("pods", "third", pod_of("900m")).await;
    assert_contains(
        refusal.unwrap_err(),
        "exceeded quota: q, requested: x.test/pods=1",
    );
    holds_only(&[&first, &second]).await;
}

#[tokio::test]
async fn a_pod_has_to_state_what_is_limited_unless_a_limit_range_does() {
    let team = Team::new("stated").await;
    let member = team.member("a").await;
    let _operator = team.replica("").await;
    team.limit("hard: {requests.cpu: 1, limits.memory: 1Gi}")
        .await;
    let refusal = "SharedQuota stated: failed quota: stated: must specify limits.memory for: c; requests.cpu for: c";
    comes_to_refuse(&member, "pods", POD, refusal).await;

    let range = "spec: {limits: [{type: Container, default: {cpu: 600m, memory: 1Mi}}]}";
    member.put("limitranges", "defaults", range).await;
    eventually("the defaults apply", async || {
        member.create("pods", "p", POD).await
    })
    .await;
    let refusal = member.create("pods", "q", POD).await.unwrap_err();
    assert_contains(
        refusal,
        "requested: requests.cpu=0.6, used: requests.cpu=0.6",
    );
}

#[tokio::test]
async fn only_the_increase_of_a_resize_an_expansion_or_a_new_type_is_charged() {
    let team = Team::new("growing").await;
    let member = team.member("a").await;
    let class = "{provisioner: x.test/none, allowVolumeExpansion: true}";
    team.home.put("storageclasses", "growing", class).await;
    let _operator = team.replica("").await;
    team.limit("hard: {cpu: 2, requests.storage: 2Gi, services.loadbalancers: 1}")
        .await;
    comes_to_limit_cpu(&member).await;

    member.put("pods", "p", pod_of("1")).await;
    let claim = "spec: {storageClassName: growing, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}";
    member.put("persistentvolumeclaims", "c", claim).await;
    member
        .merge(
            "persistentvolumeclaims",
            "c/status",
            "status: {phase: Bound}",
        )
        .await;
    for name in ["s", "t"] {
        member
            .put("services", name, "spec: {ports: [port: 80]}")
            .await;
    }
    let storage = |size| format!("spec: {{resources: {{requests: {{storage: {size}}}}}}}");
    let balanced = "spec: {type: LoadBalancer}".to_owned();
    let mut growths = vec![
        (
            "persistentvolumeclaims",
            ["c", "c"],
            storage("2Gi"),
            storage("3Gi"),
            "requests.storage=1Gi",
        ),
        (
            "services",
            ["s", "t"],
            balanced.clone(),
            balanced,
            "services.loadbalancers=1",
        ),
    ];
    // Before that version, a pod cannot be resized.
    if team.home.cluster.connection().minor_version() >= Some(33) {
        growths.push((
            "pods",
            ["p/resize"; 2],
            pod_of("2"),
            pod_of("2500m"),
            "cpu=0.5",
        ));
    }
    for (resource, names, fitting, excessive, requested) in growths {
        member.merge(resource, names[0], fitting).await;
        let refusal = member
            .patch(resource, names[1], excessive)
            .await
            .unwrap_err();
        assert_contains(refusal, &format!("requested: {requested},"));
    }

    team.limit("hard: {cpu: 0, requests.storage: 0, services.loadbalancers: 0}")
        .await;
    for (resource, name) in [
        ("pods", "p"),
        ("persistentvolumeclaims", "c"),
        ("services", "s"),
    ] {
        member
            .merge(resource, name, "metadata: {labels: {a: b}}")
            .await;
    }
    member
        .merge("services", "s", "spec: {type: NodePort}")
        .await;
}

#[tokio::test]
async fn scopes_choose_the_pods_and_entering_one_is_an_increase() {
    let team = Team::new("in-scope").await;
    let member = team.member("a").await;
    let _operator = team.replica("").await;
    team.limit("hard: {pods: 0}, scopes: [Terminating]").await;
    let ending = "spec: {activeDeadlineSeconds: 99, containers: [{name: c, image: i}]}";
    comes_to_refuse(&member, "pods", ending, "exceeded quota: in-scope").await;
    member.put("pods", "p", POD).await;
    let refusal = member
        .patch("pods", "p", "spec: {activeDeadlineSeconds: 99}")
        .await;
    assert_contains(refusal.unwrap_err(), "exceeded quota: in-scope");
}

#[tokio::test]
async fn a_scope_of_pods_leaves_the_limits_on_other_kinds_in_force() {
    const BUCKETS: &str = "buckets.beside.test";
    let team = Team::new("beside").await;
    let member = team.member("a").await;
    team.home.crd(BUCKETS, "").await;
    let _operator = team.replica("").await;
    let rule = json!({"key": "x.test/buckets", "resource": BUCKETS});
    team.home.declare("quotarules", "beside", rule).await;
    // The last key names no resource that could exist, and keeps no other from being registered.
    let hard = "{pods: 0, configmaps: 0, x.test/buckets: 0, count/typo-.beside.test: 1}";
    team.limit(&format!("hard: {hard}, scopes: [NotBestEffort]"))
        .await;
    comes_to_refuse(&member, BUCKETS, "{}", "limited: x.test/buckets=0").await;
    comes_to_refuse(&member, "configmaps", "{}", "limited: configmaps=0").await;
    member.put("pods", "best-effort", POD).await;
}

#[tokio::test]
async fn a_resize_after_an_infeasible_one_holds_its_room_until_the_kubelet_has_seen_it() {
    let team = Team::new("infeasible").await;
    let member = team.member("a").await;
    let _operator = team.replica("").await;
    team.limit("hard: {cpu: 4}").await;
    comes_to_limit_cpu(&member).await;
    member.put("pods", "p", pod_of("1")).await;
    let running = "{name: c, image: i, imageID: i, ready: true, restartCount: 0, resources: {requests: {cpu: '1'}}}";
    let turned_down = "{type: PodResizePending, status: 'True', reason: Infeasible}";
    let status = format!("status: {{containerStatuses: [{running}], conditions: [{turned_down}]}}");
    member.merge("pods", "p/status", status).await;
    team.reservations_settle().await;

    member.merge("pods", "p/resize", pod_of("4")).await;
    for name in ["q", "r", "s"] {
        let refusal = member.create("pods", name, pod_of("1")).await;
        assert_contains(refusal.unwrap_err(), "used: cpu=4,");
    }
}

#[tokio::test]
async fn a_rules_key_is_held_also_against_a_scale() {
    const CACHES: &str = "caches.scaled.test";
    let team = Team::new("scaled").await;
    let member = team.member("a").await;
    team.home.crd(CACHES, "scale").await;
    let _operator = team.replica("").await;
    let rule =
        json!({"key": "x.test/instances", "resource": CACHES, "sum": "object.spec.instances"});
    team.home.declare("quotarules", "scaled", rule).await;
    team.limit("hard: {x.test/instances: 3}").await;
    comes_to_refuse(
        &member,
        CACHES,
        "spec: {instances: 4}",
        "exceeded quota: scaled",
    )
    .await;
    member.put(CACHES, "c", "spec: {instances: 1}").await;
    member.merge(CACHES, "c/scale", "spec: {replicas: 3}").await;
    let refusal = member.patch(CACHES, "c/scale", "spec: {replicas: 4}").await;
    assert_contains(
        refusal.unwrap_err(),
        "requested: x.test/instances=1, used: x.test/instances=3",
    );
}

#[tokio::test]
async fn a_replica_set_that_retries_against_its_own_quota_takes_nothing_from_the_team() {
    let team = Team::on(managed().await, "drained").await;
    let [stuck, other] = [team.member("stuck").await, team.member("other").await];
    let _operator = team.replica("").await;
    team.limit("hard: {cpu: 3}").await;
    stuck.enforce("pods: 0").await;
    comes_to_limit_cpu(&other).await;

    let mut set = yaml(&workload("web"));
    set["spec"]["template"]["spec"] = yaml(&pod_of("1"))["spec"].take();
    stuck.put("replicasets", "web", set).await;
    let wording = "exceeded quota: q, requested: pods=1, used: pods=0, limited: pods=0";
    eventually("it has tried many times", async || {
        let events = stuck.list("events").await;
        let refusals = events
            .iter()
            .filter(|event| event["message"].as_str().unwrap().ends_with(wording));
        let tries: u64 = refusals.filter_map(|event| event["count"].as_u64()).sum();
        if tries >= 6 { Ok(()) } else { Err(events) }
    })
    .await;
    assert_eq!(wave(&[other], "p", 3).await, [] as [String; 0]);
}

#[tokio::test]
async fn an_exempt_writer_and_a_warning_quota_are_counted_and_only_warned() {
    let team = Team::new("lenient").await;
    let member = team.member("a").await;
    let _operator = team.replica("").await;
    let kubeconfig = team.plane.kubeconfig();
    let create = async |name: &str| {
        let line = format!("-n lenient-a run {name} --image=i");
        run("kubectl", &kubeconfig, &words(&line)).await
    };
    let warning = "Warning: SharedQuota lenient: exceeded quota: lenient, requested: pods=1";
    for (name, fields) in [
        ("exempt", "exempt: {users: [admin]}"),
        ("warned", "enforcement: Warn"),
    ] {
        team.limit("hard: {pods: 0}").await;
        comes_to_refuse(&member, "pods", POD, "exceeded quota").await;
        team.limit(&format!("hard: {{pods: 0}}, {fields}")).await;
        let created = eventually("it is admitted", async || {
            Some(create(name).await).filter(|ran| ran.code == 0)
        });
        assert_contains(created.await.err, warning);
    }
    team.comes_to_use("pods", "2").await;
}

#[tokio::test]
async fn secrets_are_reported_and_never_sent_to_the_webhook() {
    let team = Team::new("secretive").await;
    let member = team.member("a").await;
    let _operator = team.replica("").await;
    team.limit("hard: {secrets: 0, configmaps: 0}").await;
    comes_to_refuse(&member, "configmaps", "{}", "exceeded quota").await;
    member.put("secrets", "s", "{}").await;
    team.comes_to_use("secrets", "1").await;
    let status = team.has("Enforced", "Enforced").await;
    assert_contains(message_of(&status, "Enforced"), "secrets is not enforced");
    let configuration = team
        .home
        .get("validatingwebhookconfigurations", "watchkeeper.secretive");
    assert_lacks(configuration.await["webhooks"].to_string(), "\"secrets\"");

    team.declare("secretive", "hard: {count/secrets: 0}").await;
    team.has("Enforced", "NothingToEnforce").await;
}

#[tokio::test]
async fn an_edit_that_is_not_valid_lifts_no_limit_even_after_a_restart() {
    let team = Team::new("miswritten").await;
    let member = team.member("a").await;
    let mut operator = team.replica("").await;
    team.limit("hard: {pods: 0}").await;
    team.declare("miswritten", "hard: {pods: 9}, scopes: [Typo]")
        .await;
    let status = team.has("Ready", "Invalid").await;
    assert_contains(message_of(&status, "Ready"), r#""Typo" is not a scope"#);

    operator.terminate().await;
    team.service.backends.lock().clear();
    let _operator = team.replica("").await;
    comes_to_refuse(&member, "pods", POD, "limited: pods=0").await;
}
