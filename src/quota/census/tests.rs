//! Totals that are kept by the change: that they equal a recount, and what they cost.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use k8s_openapi::{api::core::v1::ConfigMap, jiff::Timestamp};
use kube::core::ObjectMeta;
use parking_lot::Mutex;
use tokio::time::{advance, sleep};

use super::{
    observer::{Observer, UsageChange},
    totals::Census,
    usage_cache::UsageCache,
};
use crate::{
    BoxError,
    cache::{Entry, Namespaces, Query, Scope, View},
    connection::ResourceName,
    quota::{
        evaluators::{Charge, Evaluator, Registry},
        tests::{Memory, limits, quantity},
        values::{Limits, Quantity, Total, Usage, is_kubernetes_key},
    },
};

/// A key of Kubernetes' own, which one unreadable object makes unknown.
const STRICT: &str = "x.storageclass.storage.k8s.io/size";
const HUGE: &str = "x.io/huge";
const LETTERS: &str = "x.io/letters";
const KEYS: [&str; 3] = [STRICT, HUGE, LETTERS];

/// Reads a usage from labels, and counts how often it is asked.
#[derive(Default)]
struct Labels {
    evaluations: AtomicUsize,
}

impl Evaluator for Labels {
    fn resource(&self) -> ResourceName {
        ResourceName::of::<ConfigMap>()
    }

    fn counts(&self, key: &str) -> bool {
        KEYS.contains(&key)
    }

    fn usage(&self, object: &Entry, now: Timestamp) -> Result<Usage, BoxError> {
        self.evaluations.fetch_add(1, Relaxed);
        let label = |key| object.label(key).unwrap_or_default();
        let size: Quantity = label("size").parse()?;
        let mut usage = Usage::default();
        let class = object.label("class").map(String::from);
        usage.scopes.insert("PriorityClass", Vec::from_iter(class));
        if let Some(second) = object.label("until") {
            let until = at(second.parse()?);
            if now > until {
                return Ok(usage);
            }
            usage.set_changes_at(until);
        }
        usage.add(STRICT, size);
        if let Some(huge) = object.label("huge") {
            usage.add(HUGE, quantity(huge));
        }
        for letter in label("letters").chars() {
            usage.add_distinct(LETTERS, letter);
        }
        Ok(usage)
    }
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// Wants every change in `team`, and notes their kinds.
#[derive(Default)]
struct Notes(Mutex<Vec<&'static str>>);

impl Observer for Notes {
    fn wants(&self, namespace: &str, _: &dyn Evaluator) -> bool {
        namespace == "team"
    }

    fn usage_changed(&self, _: &str, _: &dyn Evaluator, changes: &[UsageChange<'_>]) {
        self.0
            .lock()
            .extend(changes.iter().map(|change| match change {
                UsageChange::Added { .. } => "added",
                UsageChange::Updated { .. } => "updated",
                UsageChange::Removed => "removed",
                UsageChange::Recounted => "recounted",
            }));
    }

    fn keys_changed(&self, _: &dyn Fn(&str) -> bool) {}

    fn evaluators_changed(&self) {}
}

/// Each `show` is a list. In paused time they all end at one instant, so that only their changes
/// tell the usage cache anything.
struct Scene {
    memory: Memory,
    _filled: View<ConfigMap>,
    /// By namespace and name.
    objects: BTreeMap<(String, String), ConfigMap>,
    version: u64,
    evaluator: Arc<Labels>,
    notes: Arc<Notes>,
    cache: Arc<UsageCache>,
}

impl Scene {
    fn new() -> Self {
        let memory = Memory::new();
        let filled = memory.view::<ConfigMap>(&[]);
        let evaluator = Arc::<Labels>::default();
        let notes = Arc::<Notes>::default();
        let cache = memory.cluster().cache();
        let view = cache.follow_resource(evaluator.resource(), Scope::all());
        Self {
            cache: Arc::new(UsageCache::new(evaluator.clone(), view, notes.clone())),
            memory,
            _filled: filled,
            objects: BTreeMap::new(),
            version: 0,
            evaluator,
            notes,
        }
    }

    /// `team` has this many objects of the size 1, and has been counted.
    fn with_objects(count: usize) -> Self {
        let mut scene = Self::new();
        for name in 0..count {
            scene.put("team", name, &[("size", "1")]);
        }
        scene.show();
        assert_eq!(scene.size("team"), count.to_string());
        scene.take_evaluations();
        scene.notes.0.lock().clear();
        scene
    }

    fn put(&mut self, namespace: &str, name: usize, labels: &[(&str, &str)]) {
        self.version += 1;
        let labels = labels
            .iter()
            .map(|(key, value)| (key.to_string(), value.to_string()));
        let metadata = ObjectMeta {
            namespace: Some(namespace.into()),
            name: Some(name.to_string()),
            uid: Some(format!("{namespace}-{name}")),
            resource_version: Some(self.version.to_string()),
            labels: Some(labels.collect()),
            ..ObjectMeta::default()
        };
        let object = ConfigMap {
            metadata,
            ..ConfigMap::default()
        };
        self.objects
            .insert((namespace.into(), name.to_string()), object);
    }

    fn delete(&mut self, namespace: &str, name: usize) {
        self.objects.remove(&(namespace.into(), name.to_string()));
    }

    fn show(&self) {
        self.memory
            .view(&Vec::from_iter(self.objects.values().cloned()));
    }

    fn census(&self, namespace: &str, now: Timestamp) -> Census {
        let registry = Registry::builtin(34).with(self.evaluator.clone());
        let count = |_: &Arc<dyn Evaluator>| self.cache.count(namespace, now);
        Census::take(&registry, KEYS, count, || Ok(Arc::default()))
    }

    fn size(&self, namespace: &str) -> String {
        size_in(&self.census(namespace, at(0)))
    }

    fn take_evaluations(&self) -> usize {
        self.evaluator.evaluations.swap(0, Relaxed)
    }

    /// Evaluates every object of a namespace anew.
    fn evaluate_all(&self, namespace: &str, now: Timestamp) -> Vec<Charge> {
        let objects = self
            .cache
            .view
            .entries(&Query::namespace(namespace))
            .unwrap();
        let charge = |object| Charge::new(&*self.evaluator, object, now);
        objects.into_iter().map(charge).collect()
    }
}

fn size_in(census: &Census) -> String {
    text(census.total(&limits("{}"), STRICT))
}

fn text(total: Result<Total<'_>, impl ToString>) -> String {
    total.map_or_else(
        |cause| cause.to_string(),
        |total| total.quantity().to_string(),
    )
}

/// A total by adding one object after the other.
fn recount(charges: &[Charge], quota: &Limits, key: &str) -> String {
    let mut total = Total::default();
    for charge in charges {
        match &charge.usage {
            Ok(usage) if quota.covers(usage) => total.add(usage, key),
            Err(cause) if is_kubernetes_key(key) => return format!("{}: {cause}", charge.object),
            _ => {}
        }
    }
    total.quantity().to_string()
}

fn quotas_of_each_scope() -> Vec<Limits> {
    let scoped = ["Exists", "DoesNotExist", "In", "NotIn"].map(|operator| {
        let scope = format!("{{scopeName: PriorityClass, operator: {operator}, values: [a, b]}}");
        format!("scopeSelector: {{matchExpressions: [{scope}]}}")
    });
    let hard = KEYS.map(|key| format!("{key}: '1'")).join(", ");
    let scopes = scoped
        .iter()
        .map(String::as_str)
        .chain(["scopes: []", "scopes: [BestEffort]"]);
    scopes
        .map(|scopes| limits(&format!("spec: {{hard: {{{hard}}}, {scopes}}}")))
        .collect()
}

fn put_at_random(scene: &mut Scene, namespace: &str, second: i64, rng: &mut fastrand::Rng) {
    let until = (second + rng.i64(-1..4)).to_string();
    let mut labels = vec![("size", "unreadable")];
    if rng.u8(..25) > 0 {
        let sizes = ["0", "1", "-3", "250m", "1Gi", "512Mi", "2e3"];
        labels = vec![("size", rng.choice(sizes).unwrap())];
    }
    let choices: [(&str, &[&str]); 4] = [
        ("class", &["a", "b", "c"]),
        ("huge", &["1e29", "6e28", "1n"]),
        ("letters", &["a", "ab", "bc", "cde", "f"]),
        ("until", &[&until]),
    ];
    for (key, values) in choices {
        if rng.bool() {
            labels.push((key, values[rng.usize(..values.len())]));
        }
    }
    scene.put(namespace, rng.usize(..8), &labels);
}

#[track_caller]
fn assert_equals_a_recount(census: &Census, charges: &[Charge], quotas: &[Limits], seed: u64) {
    for quota in quotas {
        for key in KEYS {
            let expected = recount(charges, quota, key);
            assert_eq!(
                text(census.total(quota, key)),
                expected,
                "seed {seed}: {key}"
            );
        }
    }
    let states = |charge: &Charge| (format!("{:?}", charge.object), charge.usage.clone());
    let held: Vec<_> = census.charges(STRICT).unwrap().map(states).collect();
    assert_eq!(
        held,
        Vec::from_iter(charges.iter().map(states)),
        "seed {seed}"
    );

    let times = charges
        .iter()
        .filter_map(|charge| charge.usage.as_ref().ok()?.changes_at);
    assert_eq!(census.changes_at(&quotas[0]), times.min(), "seed {seed}");
}

#[tokio::test(start_paused = true)]
async fn totals_equal_a_recount_through_changes_relists_and_restores() {
    let quotas = quotas_of_each_scope();
    for seed in 0..60 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut scene = Scene::new();
        let mut backup = (scene.objects.clone(), scene.version);
        let mut second = 0;
        for _ in 0..200 {
            // The observer wants only the first, so the other is tracked once it is counted.
            let namespace = rng.choice(["team", "other"]).unwrap();
            match rng.u8(..30) {
                0 => backup = (scene.objects.clone(), scene.version),
                1 => (scene.objects, scene.version) = backup.clone(),
                2 => scene.cache.retain_namespaces(|other| other != namespace),
                3 => advance(Duration::from_secs(1)).await,
                4..7 => second += 1,
                7..12 => scene.delete(namespace, rng.usize(..8)),
                _ => put_at_random(&mut scene, namespace, second, &mut rng),
            }
            scene.show();
            if rng.u8(..3) == 0 {
                let census = scene.census(namespace, at(second));
                let charges = scene.evaluate_all(namespace, at(second));
                assert_equals_a_recount(&census, &charges, &quotas, seed);
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_costs_one_evaluation_however_often_the_namespace_is_counted() {
    let mut scene = Scene::with_objects(200);
    scene.put("team", 7, &[("size", "5")]);
    scene.delete("team", 8);
    scene.show();
    for _ in 0..20 {
        assert_eq!(scene.size("team"), "203");
    }
    assert_eq!(scene.take_evaluations(), 1);
}

#[tokio::test(start_paused = true)]
async fn counts_with_no_change_in_between_share_their_charges() {
    let scene = Scene::with_objects(3);
    let [first, second] = [(); 2].map(|()| scene.census("team", at(0)));
    let place =
        |census: &Census| std::ptr::from_ref(census.charges(STRICT).unwrap().next().unwrap());
    assert_eq!(place(&first), place(&second));
}

#[tokio::test(start_paused = true)]
async fn a_relist_evaluates_only_what_it_has_changed() {
    let mut scene = Scene::with_objects(200);
    advance(Duration::from_secs(1)).await;
    scene.put("team", 7, &[("size", "5")]);
    scene.show();
    assert_eq!(scene.size("team"), "204");
    assert_eq!(scene.take_evaluations(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_passing_of_time_evaluates_only_the_objects_whose_time_is_up() {
    let mut scene = Scene::with_objects(200);
    scene.put("team", 0, &[("size", "1"), ("until", "5")]);
    scene.put("team", 1, &[("size", "1"), ("until", "9")]);
    scene.show();
    assert_eq!(size_in(&scene.census("team", at(5))), "200");
    scene.take_evaluations();
    assert_eq!(size_in(&scene.census("team", at(6))), "199");
    assert_eq!(scene.take_evaluations(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_count_evaluates_no_object_of_another_namespace() {
    let mut scene = Scene::with_objects(0);
    for name in 0..200 {
        scene.put("team", name, &[("size", "1")]);
    }
    scene.put("other", 0, &[("size", "1")]);
    scene.show();
    assert_eq!(scene.size("other"), "1");
    assert_eq!(scene.take_evaluations(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_census_stays_as_it_was_taken() {
    let mut scene = Scene::with_objects(3);
    let before = scene.census("team", at(0));
    scene.delete("team", 0);
    scene.show();
    assert_eq!(scene.size("team"), "2");
    assert_eq!(size_in(&before), "3");
}

#[tokio::test(start_paused = true)]
async fn a_namespace_that_is_far_behind_is_compared_with_the_view() {
    let mut scene = Scene::with_objects(3);
    scene.delete("team", 0);
    scene.show();
    for name in 3..1500 {
        scene.put("team", name, &[("size", "1")]);
    }
    scene.show();
    assert_eq!(scene.size("team"), "1499");
    assert_eq!(*scene.notes.0.lock(), ["recounted"]);
}

#[tokio::test(start_paused = true)]
async fn a_resource_version_that_is_used_again_is_evaluated_again() {
    let mut scene = Scene::with_objects(1);
    scene.version = 0;
    scene.put("team", 0, &[("size", "7")]);
    scene.show();
    assert_eq!(scene.size("team"), "7");
}

#[tokio::test(start_paused = true)]
async fn a_namespace_that_is_no_longer_followed_is_unknown_and_not_empty() {
    let scene = Scene::with_objects(3);
    scene
        .cache
        .view
        .set_namespaces(Namespaces::named(["other"]));
    assert!(scene.cache.count("team", at(0)).is_err());
}

#[tokio::test(start_paused = true)]
async fn the_listener_tells_of_each_change_of_a_usage_that_another_count_has_sorted() {
    let mut scene = Scene::with_objects(3);
    let _listener = tokio::spawn(scene.cache.clone().listen());
    // In paused time a sleep ends only when no task has anything left to do.
    sleep(Duration::from_millis(1)).await;
    scene.put("team", 0, &[("size", "1"), ("unrelated", "x")]);
    scene.put("team", 1, &[("size", "2")]);
    scene.delete("team", 2);
    scene.put("team", 3, &[("size", "1")]);
    scene.show();
    scene.size("other");

    sleep(Duration::from_millis(1)).await;
    assert_eq!(*scene.notes.0.lock(), ["updated", "added", "removed"]);
}

#[tokio::test(start_paused = true)]
async fn the_listener_evaluates_nothing_in_a_namespace_that_nobody_wants() {
    let mut scene = Scene::new();
    let _listener = tokio::spawn(scene.cache.clone().listen());
    scene.put("team", 0, &[("size", "1")]);
    scene.put("other", 0, &[("size", "1")]);
    scene.show();
    sleep(Duration::from_secs(1)).await;
    assert_eq!(scene.take_evaluations(), 1);
}
