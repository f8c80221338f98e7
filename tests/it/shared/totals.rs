//! What a SharedQuota reports, with no webhook.

use watchkeeper::quota::Quantity;

use super::scene::*;
use crate::support::*;

async fn reporter(team: &Team<'_>) -> Operator {
    Operator::start(team.plane, &team.home, "").await
}

fn quantity(value: &Value) -> Option<Quantity> {
    value.as_str()?.parse().ok()
}

/// Objects of several kinds and scopes, which differ by the seed.
async fn fill(member: &Admin, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    for number in 0..12 {
        let name = format!("o{number}");
        let size = random.u32(1..900);
        let amounts = json!({"cpu": format!("{size}m"), "memory": format!("{size}Mi"), "x.test/gpu": size % 3});
        let mut pod = yaml(POD);
        if random.u8(..4) > 0 {
            pod["spec"]["containers"][0]["resources"] = json!({"limits": amounts});
        }
        if random.bool() {
            pod["spec"]["activeDeadlineSeconds"] = 999.into();
        }
        member.put("pods", &name, pod).await;
        if random.u8(..5) == 0 {
            let status = format!("{name}/status");
            member
                .merge("pods", &status, "status: {phase: Succeeded}")
                .await;
        }
        let claim = json!({"spec": {
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": random.choice(["fast", "slow"]),
            "resources": {"requests": {"storage": format!("{size}M")}},
        }});
        member.put("persistentvolumeclaims", &name, claim).await;
        let kind = random.choice(["ClusterIP", "NodePort", "LoadBalancer"]);
        let service = json!({"spec": {"type": kind, "ports": [{"port": size}]}});
        member.put("services", &name, service).await;
        if random.bool() {
            member.put("secrets", &name, "{}").await;
        }
    }
}

#[tokio::test]
async fn a_total_is_the_sum_of_the_controller_managers_for_each_namespace() {
    let team = Team::on(managed().await, "summed").await;
    let keys = "pods, count/pods, requests.cpu, limits.memory, requests.x.test/gpu, requests.storage, \
        fast.storageclass.storage.k8s.io/requests.storage, services.nodeports, services.loadbalancers, secrets";
    let specs = [
        ("summed", keys, json!([])),
        (
            "summed-scoped",
            "pods, requests.cpu",
            json!(["NotBestEffort", "Terminating"]),
        ),
    ];
    let mut members = Vec::new();
    for seed in 0..3 {
        let member = team.member(seed).await;
        fill(&member, seed).await;
        members.push(member);
    }
    fill(&team.home.within("summed-outsider").await, 9).await;
    let _operator = reporter(&team).await;

    for (name, keys, scopes) in specs {
        let keys = Vec::from_iter(keys.split(", "));
        let hard = Value::from_iter(keys.iter().map(|key| (*key, "1P")));
        for member in &members {
            let spec = json!({"spec": {"hard": hard, "scopes": scopes}});
            member.put("resourcequotas", name, spec).await;
        }
        let fields = format!("enforcement: Report, hard: {hard}, scopes: {scopes}");
        team.declare(name, &fields).await;
        eventually("the totals agree", async || {
            let status = team.home.get(SHARED, name).await["status"].take();
            for key in &keys {
                let mut sum = Quantity::ZERO;
                for member in &members {
                    let used =
                        member.get("resourcequotas", name).await["status"]["used"][key].take();
                    let mut rows = status["namespaces"].as_array().into_iter().flatten();
                    let row = rows.find(|row| row["namespace"] == member.namespace);
                    let used = quantity(&used).ok_or("not counted yet")?;
                    equal(row.and_then(|row| quantity(&row["used"][key])), Some(used))?;
                    sum += used;
                }
                assert!(sum > Quantity::ZERO, "nothing uses {key}");
                equal((key, quantity(&status["used"][key])), (key, Some(sum)))?;
            }
            Ok::<_, String>(())
        })
        .await;
    }
}

#[tokio::test]
async fn the_status_and_the_metrics_follow_the_usage() {
    let team = Team::new("followed").await;
    let operator = reporter(&team).await;
    team.declare("followed", "enforcement: Report, hard: {cpu: 2}")
        .await;
    team.comes_to_use("cpu", "0").await;
    team.has("Enforced", "ReportOnly").await;

    let [one, two] = [team.member(1).await, team.member(2).await];
    one.put("pods", "p", pod_of("700m")).await;
    two.put("pods", "p", pod_of("4200m")).await;
    team.comes_to_use("cpu", "4900m").await;
    let status = team.has("Ready", "Synced").await;
    let rows =
        "[{namespace: followed-2, used: {cpu: 4200m}}, {namespace: followed-1, used: {cpu: 700m}}]";
    assert_eq!(status["namespaces"], yaml(rows));
    assert_eq!(status["hard"], json!({"cpu": "2"}));
    let labels = ["cluster='',sharedquota='followed',resource='cpu'"];
    operator
        .shows("watchkeeper_shared_quota_hard", &labels, &[2.0])
        .await;
    operator
        .shows("watchkeeper_shared_quota_used", &labels, &[4.9])
        .await;

    let printed = run(
        BINARY,
        team.plane.kubeconfig(),
        &words("quota -n followed-1"),
    )
    .await;
    let expected = "(shared) followed cpu 2 4900m 4900m";
    assert_contains(words(&printed.ok()).join(" "), expected);

    two.delete("pods", "p").await;
    team.comes_to_use("cpu", "700m").await;
    team.declare("followed", "hard: {pods: 2}").await;
    let status = team.has("Enforced", "WebhookOff").await;
    assert_eq!(status["hard"], json!({"pods": "2"}));
    team.home
        .comes_to_have(SHARED, "followed", "/status/used", json!({"pods": "1"}))
        .await;
}

#[tokio::test]
async fn a_distinct_value_counts_once_over_all_namespaces() {
    let team = Team::new("once").await;
    let _operator = team.replica("").await;
    let rule = "{key: x.test/hosts, resource: configmaps, distinct: object.data.host}";
    team.home.declare("quotarules", "once", rule).await;
    team.limit("hard: {x.test/hosts: 2}").await;
    let [one, two] = [team.member(1).await, team.member(2).await];
    one.put("configmaps", "a", "data: {host: a}").await;
    one.put("configmaps", "b", "data: {host: b}").await;
    let refusal =
        "SharedQuota once: exceeded quota: once, requested: x.test/hosts=1, used: x.test/hosts=2";
    comes_to_refuse(&two, "configmaps", "data: {host: c}", refusal).await;
    two.put("configmaps", "a", "data: {host: a}").await;
    team.home
        .comes_to_have(
            SHARED,
            "once",
            "/status/namespaces/1/used/x.test~1hosts",
            "1",
        )
        .await;
    team.comes_to_use("x.test/hosts", "2").await;
}

#[tokio::test]
async fn the_status_stays_small_with_a_thousand_namespaces() {
    let plane = own(None).await;
    let team = Team::on(&plane, "many").await;
    for hundred in 0..10 {
        let members = (0..100).map(|number| team.member(100 * hundred + number));
        futures::future::join_all(members).await;
    }
    team.member(777).await.put("pods", "p", pod_of("1")).await;
    let _operator = team.replica("").await;
    team.limit("hard: {cpu: 2, pods: 9, services: 9}").await;
    let status = team.has("Ready", "Synced").await;
    assert_eq!(status["namespaceCount"], 1000);
    assert_eq!(status["namespaces"][0]["namespace"], "many-777");
    assert!(status.to_string().len() < 8 << 10, "{status}");

    let last = team.member(999).await;
    comes_to_limit_cpu(&last).await;
    assert_eq!(wave(&[last], "p", 3).await.len(), 2);
}

#[tokio::test]
async fn the_api_server_refuses_a_spec_that_selects_everything_or_limits_nothing() {
    let admin = Admin::shared("refused-specs").await;
    let long_name = "n".repeat(64);
    for (name, spec, field) in [
        ("s", "{hard: {pods: 1}}", "spec.namespaces"),
        ("s", "{namespaces: {}, hard: {pods: 1}}", "spec.namespaces"),
        (
            "s",
            "{namespaces: {selector: {}}, hard: {pods: 1}}",
            "spec.namespaces",
        ),
        ("s", "{namespaces: {include: [a]}, hard: {}}", "spec.hard"),
        (
            "s",
            "{namespaces: {include: [a]}, hard: {pods: 1GB}}",
            "spec.hard",
        ),
        (
            "s",
            "{namespaces: {include: [a]}, hard: {pods: -1}}",
            "spec.hard",
        ),
        (
            &long_name,
            "{namespaces: {include: [a]}, hard: {pods: 1}}",
            "63 characters",
        ),
    ] {
        let outcome = admin
            .dry_create(SHARED, name, format!("spec: {spec}"))
            .await;
        assert_contains(outcome.unwrap_err(), field);
    }
}

#[tokio::test]
async fn usage_by_workload_needs_no_quota_and_has_claims_and_rules() {
    const USAGE: &str = "watchkeeper_workload_usage";
    let team = Team::new("itemised").await;
    let operator = reporter(&team).await;
    let member = team.member("a").await;
    let set = member.replica_set().await;
    let pod = "spec: {containers: [{name: c, image: i, resources: {limits: {cpu: 2, memory: 1Ki, nvidia.com/gpu: 1}}}]}";
    for name in ["p", "q"] {
        member.put("pods", name, child_of(&set, pod)).await;
    }
    let of_web = async |key: &str, amount: f64| {
        let labels = format!("workload_kind='Deployment',workload_name='web',resource='{key}'");
        operator.shows(USAGE, &[&labels], &[amount]).await;
    };
    of_web("requests.cpu", 4.0).await;
    of_web("requests.memory", 2048.0).await;
    of_web("requests.nvidia.com/gpu", 2.0).await;

    let claim = "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 5k}}}";
    member
        .put("persistentvolumeclaims", "c", child_of(&set, claim))
        .await;
    member
        .put("configmaps", "m", child_of(&set, "data: {a: b, c: d}"))
        .await;
    let rule = "{key: x.test/entries, resource: configmaps, sum: size(object.data)}";
    team.home.declare("quotarules", "itemised", rule).await;
    member.limit("requests.storage: 1G").await;
    team.declare("itemised", "enforcement: Report, hard: {x.test/entries: 9}")
        .await;
    of_web("requests.storage", 5000.0).await;
    of_web("x.test/entries", 2.0).await;
}
