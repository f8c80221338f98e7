//! QuotaRules as they count and report.

use tokio::time::Instant;

use crate::{chart::values as chart, support::*};

pub const RULES: &str = "quotarules.watchkeeper.dev";

#[tokio::test]
async fn rules_count_sum_and_publish_and_name_what_they_cannot_count() {
    let (plane, home, buckets) = (
        shared().await,
        Admin::new(shared().await, "counting").await,
        "buckets.counting.test",
    );
    home.crd(buckets, "").await;
    let operator = Operator::start(plane, &home, "").await;
    home.declare(
        "followsets",
        "counting",
        "{namespaces: {include: [counting]}, quota: {}}",
    )
    .await;
    for (name, fields) in [
        (
            "size",
            json!({"key": "c.test/size", "where": "object.spec.tier != 'scratch'", "sum": "object.spec.size", "enforcement": "Deny"}),
        ),
        (
            "tiers",
            json!({"key": "c.test/tiers", "distinct": "object.spec.tier.upperAscii()"}),
        ),
        ("things-a", json!({"key": "c.test/things"})),
        (
            "things-b",
            json!({"key": "c.test/things", "resource": "cm", "sum": "0.25"}),
        ),
        (
            "broken",
            json!({"key": "c.test/things", "sum": "object.spec."}),
        ),
        (
            "global",
            json!({"key": "c.test/nodes", "resource": "nodes"}),
        ),
        (
            "absent",
            json!({"key": "c.test/absent", "resource": "absents.counting.test"}),
        ),
    ] {
        let mut spec = json!({"resource": buckets});
        spec.as_object_mut()
            .unwrap()
            .extend(fields.as_object().unwrap().clone());
        home.declare("quotarules", &format!("counting-{name}"), spec)
            .await;
    }
    home.put(
        "resourcequotas",
        "q",
        "spec: {hard: {c.test/size: 500Gi, c.test/tiers: 2, c.test/things: 9, pods: 1}}",
    )
    .await;
    home.put("configmaps", "m", "{}").await;
    for (name, spec) in [
        ("a", "{tier: hot, size: 1Gi}"),
        ("b", "{tier: HOT, size: 512Mi}"),
        ("c", "{tier: scratch}"),
        ("bad", "{tier: hot, size: lots}"),
    ] {
        home.put(buckets, name, format!("spec: {spec}")).await;
    }
    let used = async || home.get("resourcequotas", "q").await["status"]["used"].clone();
    eventually("usage is published", async || {
        equal(
            used().await,
            yaml("{c.test/size: 1536Mi, c.test/tiers: '2', c.test/things: '5'}"),
        )
    })
    .await;
    operator
        .shows("watchkeeper_quota_actual", &["c.test/things"], &[4.25])
        .await;

    let status = home
        .condition(RULES, "counting-size", "AllCounted", "InvalidObjects")
        .await;
    assert!(
        status["invalidObjects"][0]["name"] == "bad"
            && status["invalidObjects"][0]["message"]
                .as_str()
                .unwrap()
                .contains("not a quantity"),
        "{status}"
    );
    home.condition(RULES, "counting-size", "Enforced", "WebhookOff")
        .await;
    for (name, reason) in [
        ("size", "Synced"),
        ("broken", "Invalid"),
        ("global", "Invalid"),
        ("absent", "NotFound"),
    ] {
        home.condition(RULES, &format!("counting-{name}"), "Ready", reason)
            .await;
    }

    let changed = Instant::now();
    home.put(buckets, "bad", "spec: {tier: hot, size: 512Mi}")
        .await;
    home.comes_to_use("c.test/size", "2Gi").await;
    eprintln!(
        "measured: a rule's usage followed an update after {:?}",
        changed.elapsed()
    );
    home.delete(buckets, "a").await;
    home.comes_to_use("c.test/size", "1Gi").await;
    home.condition(RULES, "counting-size", "AllCounted", "AllCounted")
        .await;
}

#[tokio::test]
async fn the_schema_refuses_what_it_can() {
    let admin = Admin::new(shared().await, "default").await;
    for (spec, cause) in [
        (
            "{key: x.io/k, resource: pods, sum: '1', distinct: \"'a'\"}",
            "not both",
        ),
        ("{key: count/pods, resource: pods}", "Kubernetes itself"),
        (
            "{key: requests.example.com/gpu, resource: pods}",
            "Kubernetes itself",
        ),
        ("{key: pods, resource: pods}", "should match"),
        (
            "{key: x.io/k, resource: ' Secrets'}",
            "may not evaluate Secrets",
        ),
        (
            &format!(
                "{{key: x.io/k, resource: pods, sum: '{}'}}",
                "1".repeat(3000)
            ),
            "2048",
        ),
    ] {
        let refusal = admin
            .create(RULES, "refused", format!("spec: {spec}"))
            .await
            .unwrap_err();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[tokio::test]
async fn the_charts_image_stream_rules_replenish() {
    let (plane, home, streams) = (
        shared().await,
        Admin::new(shared().await, "streams").await,
        "imagestreams.image.openshift.io",
    );
    let mut definition = Admin::definition(streams, "");
    definition["spec"]["names"]["kind"] = "ImageStream".into();
    home.put("crds", streams, definition).await;
    for rule in chart::render("--set openshift.imageStreamRules.enabled=true")
        .await
        .iter()
        .filter(|object| object["kind"] == "QuotaRule")
    {
        home.declare(
            "quotarules",
            rule["metadata"]["name"].as_str().unwrap(),
            &rule["spec"],
        )
        .await;
    }
    home.declare(
        "followsets",
        "streams",
        "{namespaces: {include: [streams]}, quota: {}}",
    )
    .await;
    home.put(
        "resourcequotas",
        "q",
        "spec: {hard: {openshift.io/imagestreams: 9, openshift.io/images: 9, openshift.io/image-tags: 9}}",
    )
    .await;
    let _operator = Operator::start(plane, &home, "").await;
    let uses = async |wanted: [&str; 3]| {
        for (key, amount) in ["imagestreams", "images", "image-tags"]
            .into_iter()
            .zip(wanted)
        {
            home.comes_to_use(&format!("openshift.io/{key}"), amount)
                .await;
        }
    };
    let tags = "spec: {tags: [{name: a, from: {kind: DockerImage, name: x}}, {name: b, from: {kind: ImageStreamTag, namespace: other, name: 'y:1'}}, {name: c}]}";
    home.put(streams, "one", tags).await;
    home.put(
        streams,
        "two",
        "spec: {tags: [{name: a, from: {kind: DockerImage, name: x}}]}",
    )
    .await;
    home.patch(streams, "one/status", "status: {tags: [{tag: a, items: [{image: s1}, {image: s2}]}, {tag: b, items: [{image: s3}]}, {tag: c, items: null}]}").await.unwrap();
    home.patch(
        streams,
        "two/status",
        "status: {tags: [{tag: a, items: [{image: s1}]}]}",
    )
    .await
    .unwrap();
    uses(["2", "3", "2"]).await;
    home.patch(
        streams,
        "one/status",
        "status: {tags: [{tag: a, items: [{image: s1}, {image: s2}]}]}",
    )
    .await
    .unwrap();
    uses(["2", "2", "2"]).await;
    home.delete(streams, "one").await;
    uses(["1", "1", "1"]).await;
}
