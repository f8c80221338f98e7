//! QuotaRules as they count and report.

use tokio::time::Instant;

use crate::support::*;

const BUCKETS: &str = "buckets.counting.test";
const SIZE: &str = r#"key: c.test/size, where: "object.spec.tier != 'scratch'",
    sum: object.spec.size, enforcement: Deny"#;

/// Four buckets, of which `bad` has a size that is no quantity, under a quota.
struct Scene {
    home: Admin,
    operator: Operator,
}

impl Scene {
    async fn new(namespace: &str) -> Self {
        let home = Admin::shared(namespace).await;
        home.crd(BUCKETS, "").await;
        home.declare_here("quota: {}").await;
        home.limit("c.test/size: 500Gi, c.test/tiers: 2, c.test/things: 9, pods: 1")
            .await;
        for (name, spec) in [
            ("a", "{tier: hot, size: 1Gi}"),
            ("b", "{tier: HOT, size: 512Mi}"),
            ("c", "{tier: scratch}"),
            ("bad", "{tier: hot, size: lots}"),
        ] {
            home.put(BUCKETS, name, format!("spec: {spec}")).await;
        }
        let operator = Operator::start(shared().await, &home, "").await;
        Self { home, operator }
    }

    fn rule_name(&self, name: &str) -> String {
        format!("{}-{name}", self.home.namespace)
    }

    /// Declares a rule, which counts buckets unless its fields name another resource.
    async fn rule(&self, name: &str, fields: &str) {
        let mut spec = yaml(&format!("{{{fields}}}"));
        if spec["resource"].is_null() {
            spec["resource"] = BUCKETS.into();
        }
        self.home
            .declare("quotarules", &self.rule_name(name), spec)
            .await;
    }

    async fn rule_has(&self, name: &str, condition: &str, reason: &str) -> Value {
        self.home
            .condition(RULES, &self.rule_name(name), condition, reason)
            .await
    }
}

#[tokio::test]
async fn a_rule_publishes_the_sum_of_what_it_selects_under_its_key_alone() {
    let scene = Scene::new("rule-sum").await;
    scene.rule("size", SIZE).await;
    let used = yaml("c.test/size: 1536Mi");
    scene
        .home
        .comes_to_have("resourcequotas", "q", "/status/used", used)
        .await;
}

#[tokio::test]
async fn a_rule_counts_distinct_values() {
    let scene = Scene::new("rule-distinct").await;
    scene
        .rule(
            "tiers",
            "key: c.test/tiers, distinct: object.spec.tier.upperAscii()",
        )
        .await;
    scene.home.comes_to_use("c.test/tiers", "2").await;
}

#[tokio::test]
async fn the_rules_of_one_key_add_up_beside_one_that_is_broken() {
    let scene = Scene::new("rule-shared").await;
    scene.home.put("configmaps", "m", "{}").await;
    scene
        .rule("broken", "key: c.test/things, sum: object.spec.")
        .await;
    scene.rule("a", "key: c.test/things").await;
    scene
        .rule("b", "key: c.test/things, resource: cm, sum: '0.25'")
        .await;
    scene
        .operator
        .shows("watchkeeper_quota_actual", &["c.test/things"], &[4.25])
        .await;
    scene.home.comes_to_use("c.test/things", "5").await;
}

#[tokio::test]
async fn an_object_that_cannot_be_counted_is_named_until_it_is_mended() {
    let scene = Scene::new("rule-invalid").await;
    scene.rule("size", SIZE).await;
    let status = scene.rule_has("size", "AllCounted", "InvalidObjects").await;
    let invalid = &status["invalidObjects"][0];
    assert_eq!(invalid["name"], "bad");
    assert_contains(invalid["message"].as_str().unwrap(), "not a quantity");
    scene
        .home
        .put(BUCKETS, "bad", "spec: {tier: hot, size: 512Mi}")
        .await;
    scene.rule_has("size", "AllCounted", "AllCounted").await;
}

#[tokio::test]
async fn a_report_that_fails_on_every_object_is_not_ready() {
    let scene = Scene::new("rule-failing").await;
    scene
        .rule("size", "key: c.test/size, sum: object.spec.sise")
        .await;
    let status = scene.rule_has("size", "Ready", "InvalidObjects").await;
    assert_contains(message_of(&status, "Ready"), "No such key: sise");
    let family = "watchkeeper_quota_rule_invalid_objects";
    scene.operator.shows(family, &[], &[4.0]).await;

    // One that fails on only some is.
    scene
        .rule("size", "key: c.test/size, sum: object.spec.size")
        .await;
    scene.operator.shows(family, &[], &[2.0]).await;
    scene.rule_has("size", "AllCounted", "InvalidObjects").await;
    scene.rule_has("size", "Ready", "Synced").await;
}

#[tokio::test]
async fn a_rule_that_denies_says_that_the_webhook_is_off() {
    let scene = Scene::new("rule-off").await;
    scene.rule("size", SIZE).await;
    scene.rule_has("size", "Enforced", "WebhookOff").await;
}

#[tokio::test]
async fn each_rule_says_whether_it_is_ready() {
    let scene = Scene::new("rule-ready").await;
    for (name, fields, reason) in [
        ("broken", "key: c.test/things, sum: object.spec.", "Invalid"),
        ("global", "key: c.test/nodes, resource: nodes", "Invalid"),
        (
            "absent",
            "key: c.test/absent, resource: absents.counting.test",
            "NotFound",
        ),
        ("size", SIZE, "Synced"),
    ] {
        scene.rule(name, fields).await;
        scene.rule_has(name, "Ready", reason).await;
    }
    // Those that are not ready hold up no other.
    scene.home.comes_to_use("c.test/size", "1536Mi").await;
}

#[tokio::test]
async fn usage_follows_the_objects() {
    let scene = Scene::new("rule-follows").await;
    let home = &scene.home;
    scene.rule("size", SIZE).await;
    home.comes_to_use("c.test/size", "1536Mi").await;
    let changed = Instant::now();
    home.put(BUCKETS, "bad", "spec: {tier: hot, size: 512Mi}")
        .await;
    home.comes_to_use("c.test/size", "2Gi").await;
    let waited = changed.elapsed();
    eprintln!("measured: a rule's usage followed an update after {waited:?}");
    home.delete(BUCKETS, "a").await;
    home.comes_to_use("c.test/size", "1Gi").await;
}

#[tokio::test]
async fn the_schema_refuses_what_it_can() {
    let admin = Admin::shared("default").await;
    let too_long = format!("key: x.io/k, resource: pods, sum: '{}'", "1".repeat(3000));
    for (fields, cause) in [
        (
            "key: x.io/k, resource: pods, sum: '1', distinct: \"'a'\"",
            "not both",
        ),
        ("key: count/pods, resource: pods", "Kubernetes itself"),
        (
            "key: requests.example.com/gpu, resource: pods",
            "Kubernetes itself",
        ),
        ("key: pods, resource: pods", "should match"),
        (
            "key: x.io/k, resource: ' Secrets'",
            "may not evaluate Secrets",
        ),
        (&too_long, "2048"),
    ] {
        let refusal = admin
            .create(RULES, "refused", format!("spec: {{{fields}}}"))
            .await;
        assert_contains(refusal.unwrap_err(), cause);
    }
}

const STREAMS: &str = "imagestreams.image.openshift.io";

/// A namespace under the chart's rules for image streams.
async fn under_image_stream_rules() -> Admin {
    let home = Admin::shared("streams").await;
    let mut definition = Admin::definition(STREAMS, "");
    definition["spec"]["names"]["kind"] = "ImageStream".into();
    home.put("crds", STREAMS, definition).await;
    for rule in rendered("QuotaRule", "--set openshift.imageStreamRules.enabled=true").await {
        let name = rule["metadata"]["name"].as_str().unwrap();
        home.declare("quotarules", name, &rule["spec"]).await;
    }
    home.declare_here("quota: {}").await;
    let hard = "openshift.io/imagestreams: 9, openshift.io/images: 9, openshift.io/image-tags: 9";
    home.limit(hard).await;
    home
}

#[tokio::test]
async fn the_charts_image_stream_rules_replenish() {
    let home = under_image_stream_rules().await;
    let _operator = Operator::start(shared().await, &home, "").await;
    let uses = async |streams: &str, images: &str, tags: &str| {
        home.comes_to_use("openshift.io/imagestreams", streams)
            .await;
        home.comes_to_use("openshift.io/images", images).await;
        home.comes_to_use("openshift.io/image-tags", tags).await;
    };
    let resolve = async |name: &str, tags: &[&str]| {
        let status = format!("status: {{tags: [{}]}}", tags.join(", "));
        home.merge(STREAMS, &format!("{name}/status"), status).await;
    };
    let one = "
spec:
  tags:
  - {name: a, from: {kind: DockerImage, name: x}}
  - {name: b, from: {kind: ImageStreamTag, namespace: other, name: 'y:1'}}
  - {name: c}";
    let two = "spec: {tags: [{name: a, from: {kind: DockerImage, name: x}}]}";
    home.put(STREAMS, "one", one).await;
    home.put(STREAMS, "two", two).await;
    let tags = [
        "{tag: a, items: [{image: s1}, {image: s2}]}",
        "{tag: b, items: [{image: s3}]}",
        "{tag: c, items: null}",
    ];
    resolve("one", &tags).await;
    resolve("two", &["{tag: a, items: [{image: s1}]}"]).await;
    uses("2", "3", "2").await;

    resolve("one", &tags[..1]).await;
    uses("2", "2", "2").await;
    home.delete(STREAMS, "one").await;
    uses("1", "1", "1").await;
}
