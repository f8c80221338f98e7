//! The operator and its FollowSets.

use crate::support::*;

/// Each resource of a FollowSet's status, with its state and its number of objects.
fn rows(status: &Value) -> Vec<String> {
    let row = |row: &Value| {
        format!("{} {} {}", row["resource"], row["state"], row["objects"]).replace('"', "")
    };
    items(&status["resources"]).iter().map(row).collect()
}

/// An operator, and a resource with one object that no other test watches.
struct Scene {
    home: Admin,
    operator: Operator,
    apples: String,
}

impl Scene {
    async fn new(name: &str) -> Self {
        let home = Admin::shared(name).await;
        let apples = format!("apples.{name}.test");
        home.crd(&apples, "").await;
        home.put(&apples, "a", "{}").await;
        let operator = Operator::start(shared().await, &home, "").await;
        Self {
            home,
            operator,
            apples,
        }
    }

    /// Declares the scene's set, and returns its status once it is Ready for this reason.
    async fn follow(&self, resources: Value, reason: &str) -> Value {
        let name = &self.home.namespace;
        self.home
            .declare("followsets", name, json!({"resources": resources}))
            .await;
        self.home.set_is(name, reason).await
    }

    async fn follow_apples(&self) {
        self.follow(json!([{"resource": self.apples}]), "Synced")
            .await;
        self.home.comes_to_watch(&self.apples, 1).await;
    }

    async fn follow_a_misspelt_resource(&self) -> Value {
        let misspelt = self.apples.replace("apples", "aples");
        let resources = json!([{"resource": self.apples}, {"resource": misspelt}]);
        self.follow(resources, "NotFound").await
    }
}

#[tokio::test]
async fn a_set_that_no_operator_has_seen_says_so() {
    let home = Admin::shared("unseen").await;
    home.declare_here("presets: [Workloads]").await;
    let set = home.get(SETS, "unseen").await;
    assert_eq!(set["status"]["observedGeneration"], -1);
}

#[tokio::test]
async fn creating_a_set_starts_its_watches() {
    let scene = Scene::new("created").await;
    let resources = yaml("[{resource: ' Apples.created.test'}, {resource: svc, cache: None}]");
    let status = scene.follow(resources, "Synced").await;
    assert_eq!(
        rows(&status),
        ["apples.created.test Synced 1", "services Uncached 0"]
    );
    scene.home.comes_to_watch(&scene.apples, 1).await;
    let labels = ["cluster=''", "resource='apples.created.test'"];
    scene
        .operator
        .shows("watchkeeper_cache_objects", &labels, &[1.0])
        .await;
}

#[tokio::test]
async fn editing_a_set_moves_its_watches() {
    let scene = Scene::new("edited").await;
    let pears = "pears.edited.test";
    scene.home.crd(pears, "").await;
    scene.follow_apples().await;
    scene.home.comes_to_watch(pears, 0).await;
    scene.follow(json!([{"resource": pears}]), "Synced").await;
    scene.home.comes_to_watch(pears, 1).await;
    scene.home.comes_to_watch(&scene.apples, 0).await;
}

#[tokio::test]
async fn deleting_a_set_stops_its_watches() {
    let scene = Scene::new("deleted").await;
    scene.follow_apples().await;
    scene.home.delete(SETS, "deleted").await;
    scene.home.comes_to_watch(&scene.apples, 0).await;
}

#[tokio::test]
async fn a_misspelt_resource_gets_a_suggestion() {
    let scene = Scene::new("suggested").await;
    let status = scene.follow_a_misspelt_resource().await;
    let message = status["conditions"][2]["message"].as_str().unwrap();
    assert_contains(message, "did you mean apples.suggested.test?");
}

#[tokio::test]
async fn a_missing_resource_stops_nothing_else() {
    let scene = Scene::new("partial").await;
    scene.follow_a_misspelt_resource().await;
    eventually("the rest works", async || {
        let status = scene.home.set_is("partial", "NotFound").await;
        equal(&rows(&status)[1], "apples.partial.test Synced 1")
    })
    .await;
    assert_eq!(scene.operator.get("/readyz").await, "ok\n");
    assert_eq!(scene.operator.get("/healthz").await, "ok\n");
}

#[tokio::test]
async fn only_an_optional_resource_may_be_absent_from_a_ready_set() {
    let scene = Scene::new("optional").await;
    let optional = json!({"resource": "Pears.optional.test", "optional": true});
    let status = scene.follow(json!([optional]), "Synced").await;
    assert_eq!(rows(&status), ["pears.optional.test NotFound 0"]);
    let required = json!({"resource": "plums.optional.test"});
    scene.follow(json!([optional, required]), "NotFound").await;
}

#[tokio::test]
async fn kubectl_shows_why_a_set_is_not_ready() {
    let scene = Scene::new("tabled").await;
    scene.follow_a_misspelt_resource().await;
    let table = kubectl(shared().await, "get followset tabled").await;
    assert_contains(&table, "READY");
    assert_contains(&table, "False   NotFound");
}

#[tokio::test]
async fn kubectl_explains_a_field() {
    let kubeconfig = shared().await.kubeconfig();
    let arguments = words("explain followset.spec.quota.grace");
    eventually("the schema is published", async || {
        let ran = run("kubectl", &kubeconfig, &arguments).await;
        containing(ran.out + &ran.err, "How long a drift")
    })
    .await;
}

#[tokio::test]
async fn the_schema_refuses_a_blank_or_oversized_set() {
    let home = Admin::shared("blanks").await;
    let many = json!({"resources": vec![json!({"resource": "pods"}); 257]}).to_string();
    for (spec, cause) in [
        ("namespaces: {}", "at least 1 properties"),
        ("namespaces: {include: []}", "at least 1 items"),
        (
            "namespaces: {selector: {matchLabels: {}}}",
            "empty selector",
        ),
        (
            "resources: [{resource: pods, namespaces: {selector: {}}}]",
            "empty selector",
        ),
        ("presets: [workloads]", "supported values"),
        ("quota: {grace: soon}", "should match"),
        (&many, "at most 256"),
    ] {
        let refusal = home
            .create(SETS, "blank", json!({"spec": yaml(spec)}))
            .await;
        assert_contains(refusal.unwrap_err(), cause);
    }
}

#[tokio::test]
async fn a_blank_list_of_namespaces_never_widens_the_scope() {
    let home = Admin::shared("widened").await;
    let proxy = Proxy::shared().await;
    let _operator = Operator::through(shared().await, proxy.endpoint(), &home, "").await;
    let body = "
metadata: {labels: {test: widened}}
spec: {presets: [Workloads], namespaces: {include: null, exclude: [a]}}";
    home.create(SETS, "widened", body).await.unwrap();
    home.set_is("widened", "Invalid").await;
    steadily(seconds(1), "no pods are asked for", async || {
        proxy.count(&["/pods"]) == 0
    })
    .await;

    let mended = "spec: {namespaces: {include: [widened]}}";
    home.merge(SETS, "widened", mended).await;
    home.set_is("widened", "Synced").await;
    assert!(proxy.count(&["/pods"]) > 0);
}

#[tokio::test]
async fn the_status_of_a_refused_set_is_restored() {
    let home = Admin::shared("restored").await;
    let _operator = Operator::start(shared().await, &home, "").await;
    let body = "
metadata: {labels: {test: restored}}
spec: {presets: [Workloads], namespaces: {include: null, exclude: [a]}}";
    home.create(SETS, "restored", body).await.unwrap();
    home.set_is("restored", "Invalid").await;

    home.merge(SETS, "restored/status", "status: {conditions: []}")
        .await;
    home.set_is("restored", "Invalid").await;
}

#[tokio::test]
async fn a_new_object_comes_to_be_counted_in_the_status() {
    let scene = Scene::new("counted").await;
    scene.follow_apples().await;
    for count in [2, 3] {
        let name = format!("apple-{count}");
        scene.home.put(&scene.apples, &name, "{}").await;
        let objects = "/status/resources/0/objects";
        scene
            .home
            .comes_to_have(SETS, "counted", objects, count)
            .await;
    }
}

/// The schema takes it, and the operator does not.
const BAD_NAMESPACES: &str = "namespaces: {include: ['no such']}";

#[tokio::test]
async fn after_an_invalid_edit_the_status_shows_what_still_runs() {
    let scene = Scene::new("spoilt").await;
    scene.follow_apples().await;
    let edit = format!("spec: {{{BAD_NAMESPACES}}}");
    scene.home.merge(SETS, "spoilt", edit).await;
    let status = scene.home.set_is("spoilt", "Invalid").await;
    assert_eq!(rows(&status), ["apples.spoilt.test Synced 1"]);
}

#[tokio::test]
async fn an_invalid_edit_that_names_another_cluster_leaves_the_set_running() {
    let scene = Scene::new("unmoved").await;
    scene.follow_apples().await;
    let cluster = "cluster: {name: far, kubeconfigSecretRef: {name: absent}}";
    let edit = format!("spec: {{{BAD_NAMESPACES}, {cluster}}}");
    scene.home.merge(SETS, "unmoved", edit).await;
    let status = scene.home.set_is("unmoved", "Invalid").await;
    assert_eq!(rows(&status), ["apples.unmoved.test Synced 1"]);
}

/// Stores a kubeconfig of the shared control plane as the Secret `name`.
async fn store_kubeconfig(home: &Admin, name: &str) {
    let kubeconfig = std::fs::read_to_string(shared().await.kubeconfig()).unwrap();
    let secret = json!({"stringData": {"kubeconfig": kubeconfig}});
    home.put("secrets", name, secret).await;
}

#[tokio::test]
async fn an_invalid_remote_set_does_not_spin() {
    let home = Admin::shared("spun").await;
    let operator = Operator::start(shared().await, &home, "").await;
    store_kubeconfig(&home, "far").await;
    let cluster = "cluster: {name: far, kubeconfigSecretRef: {name: far}}";
    let spec = format!("{{{BAD_NAMESPACES}, {cluster}}}");
    home.declare("followsets", "spun", spec).await;
    home.set_is("spun", "Invalid").await;
    steadily(seconds(3), "it has had few reconciles", async || {
        let family = "controller_runtime_reconcile_total";
        let by_result = operator.series(family, &["controller='followset'"]).await;
        !by_result.is_empty() && by_result.iter().sum::<f64>() <= 5.0
    })
    .await;
}

#[tokio::test]
async fn deleting_the_oldest_set_gives_a_clusters_name_to_the_next() {
    let home = Admin::shared("heirs").await;
    let _operator = Operator::start(shared().await, &home, "").await;
    for (set, reason) in [("heir-1", "Synced"), ("heir-2", "ClusterConflict")] {
        store_kubeconfig(&home, set).await;
        let spec = json!({"cluster": {"name": "far", "kubeconfigSecretRef": {"name": set}}});
        home.declare("followsets", set, spec).await;
        home.set_is(set, reason).await;
    }
    home.delete(SETS, "heir-1").await;
    home.set_is("heir-2", "Synced").await;
}
