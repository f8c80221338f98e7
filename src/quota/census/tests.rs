//! Totals that are kept by the change: that they equal a recount, and what they cost.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use k8s_openapi::{api::core::v1::ConfigMap, jiff::Timestamp};
use kube::core::ObjectMeta;
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{advance, sleep, timeout},
};

use super::{
    observer::{Observer, UsageChange},
    totals::Census,
    usage_cache::{Offload, UsageCache},
};
use crate::{
    BoxError,
    cache::{Entry, Namespaces, Query, Scope, View},
    connection::ResourceName,
    quota::{
        evaluators::{Charge, Evaluator, OutOfTime, Registry},
        tests::{Memory, limits, quantity},
        values::{Limits, Quantity, Total, Usage, is_kubernetes_key},
        workers::Workers,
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
    is_out_of_time: AtomicBool,
    /// An object with the label `stuck` waits for this.
    gate: Mutex<()>,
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
        if self.is_out_of_time.load(Relaxed) {
            return Err(OutOfTime.into());
        }
        if object.label("stuck").is_some() {
            let passed = self.gate.try_lock_for(Duration::from_secs(60));
            drop(passed.ok_or("the gate stayed shut")?);
        }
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

/// `team` has one counted object, and one whose evaluation has run out of time.
fn with_a_late_object() -> Scene {
    let mut scene = Scene::with_objects(1);
    scene.evaluator.is_out_of_time.store(true, Relaxed);
    scene.put("team", 1, &[("size", "1")]);
    scene.show();
    assert!(scene.size("team").contains("out of time"));
    scene.evaluator.is_out_of_time.store(false, Relaxed);
    scene
}

#[tokio::test(start_paused = true)]
async fn a_late_object_is_not_left_out_of_a_total() {
    let census = with_a_late_object().census("team", at(0));
    assert!(census.total(&limits("{}"), LETTERS).is_err());
}

#[tokio::test(start_paused = true)]
async fn a_late_object_is_not_held_to_be_at_fault() {
    let tally = with_a_late_object().cache.count("team", at(0)).unwrap();
    assert_eq!(tally.unreadable().count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_late_object_is_evaluated_again_without_a_change() {
    let scene = with_a_late_object();
    let later = Timestamp::now() + Duration::from_secs(3);
    assert_eq!(size_in(&scene.census("team", later)), "2");
    assert_eq!(scene.notes.0.lock().last(), Some(&"recounted"));
}

#[tokio::test(start_paused = true)]
async fn a_late_object_that_is_deleted_holds_up_no_total() {
    let mut scene = with_a_late_object();
    scene.delete("team", 1);
    scene.show();
    assert_eq!(scene.size("team"), "1");
}

/// Its evaluator runs on workers. `team` has an object that waits for the gate, and `other` has not.
fn with_a_stuck_object() -> Scene {
    let mut scene = Scene::new();
    Arc::get_mut(&mut scene.cache).unwrap().offload = Some(Offload {
        workers: Workers::default(),
        unreadable_changed: watch::Sender::new(()),
    });
    scene.put("team", 0, &[("size", "1"), ("stuck", "yes")]);
    scene.put("other", 0, &[("size", "1")]);
    scene.show();
    scene
}

#[tokio::test]
#[expect(
    clippy::await_holding_lock,
    reason = "only a worker waits for the gate"
)]
async fn an_evaluation_that_is_stuck_holds_up_only_its_namespace() {
    let scene = with_a_stuck_object();
    let _shut = scene.evaluator.gate.lock();
    let _listener =
        tokio_util::task::AbortOnDropHandle::new(tokio::spawn(scene.cache.clone().listen()));
    while scene.evaluator.evaluations.load(Relaxed) == 0 {
        assert!(scene.cache.count_so_far("team").is_err());
        sleep(Duration::from_millis(1)).await;
    }
    let other = scene.cache.count_in_turn("other").await.unwrap();
    assert_eq!(other.charges().count(), 1);
    assert!(scene.cache.count_so_far("team").is_err());
}

#[tokio::test]
#[expect(
    clippy::await_holding_lock,
    reason = "only a worker waits for the gate"
)]
async fn a_count_that_is_given_up_keeps_what_it_has_evaluated() {
    let scene = with_a_stuck_object();
    let shut = scene.evaluator.gate.lock();
    while scene.evaluator.evaluations.load(Relaxed) == 0 {
        let count = scene.cache.count_in_turn("team");
        assert!(timeout(Duration::from_millis(10), count).await.is_err());
    }
    drop(shut);
    let team = scene.cache.count_in_turn("team").await.unwrap();
    assert_eq!(team.charges().count(), 1);
    assert_eq!(scene.take_evaluations(), 1);
}
