//! Queries by label, index and owner.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
    mpsc,
};

use k8s_openapi::api::core::v1::ConfigMap;
use parking_lot::Mutex;
use tokio::task::LocalSet;
use watchkeeper::cache::{Index, Query, View};

use crate::support::*;

/// Two red maps, of which `a` owns `b`.
struct Scene {
    admin: Admin,
    maps: View<ConfigMap>,
    colours: Index,
    owner_uid: String,
}

impl Scene {
    async fn new(namespace: &str) -> Self {
        let admin = Admin::shared(namespace).await;
        let a = "{metadata: {labels: {app: web, n: '3'}}, data: {colour: red}}";
        let b = "{metadata: {labels: {app: api}}, data: {colour: red}}";
        let owner = admin.put("configmaps", "a", a).await;
        admin.put("configmaps", "b", child_of(&owner, b)).await;
        Self {
            maps: synced(admin.cache().follow(admin.here().keep_decoded())).await,
            colours: Index::new(|map: ConfigMap| map.data.unwrap_or_default().into_values()),
            owner_uid: owner["metadata"]["uid"].as_str().unwrap().into(),
            admin,
        }
    }

    /// The names that a query selects, run together.
    fn found(&self, query: Query) -> String {
        let entries = self.maps.entries(&query).unwrap();
        entries.iter().map(|entry| entry.name()).collect()
    }

    fn coloured(&self, colour: &str) -> String {
        self.found(Query::all().index(&self.colours, colour))
    }

    fn owned(&self) -> Query {
        Query::all().owned_by(&self.owner_uid)
    }

    /// Replaces `b` with a blue map that has no owner.
    async fn replace_b(&self) {
        self.admin
            .put("configmaps", "b", "data: {colour: blue}")
            .await;
        eventually("the index has moved on", async || {
            equal(self.coloured("blue"), "b")
        })
        .await;
    }
}

#[tokio::test]
async fn a_query_selects_by_label() {
    let scene = Scene::new("by-label").await;
    let selector = "app in (web, api), n > 2".parse().unwrap();
    assert_eq!(scene.found(Query::all().labels(selector)), "a");
}

#[tokio::test]
async fn a_query_selects_by_index() {
    let scene = Scene::new("by-index").await;
    let red = Query::namespace("by-index").index(&scene.colours, "red");
    assert_eq!(scene.found(red), "ab");
}

#[tokio::test]
async fn an_owner_narrows_a_query_by_index() {
    let scene = Scene::new("by-owner").await;
    assert_eq!(scene.found(scene.owned().index(&scene.colours, "red")), "b");
}

#[tokio::test]
async fn indexes_follow_an_update() {
    let scene = Scene::new("reindexed").await;
    assert_eq!(scene.coloured("red"), "ab");
    assert_eq!(scene.found(scene.owned()), "b");
    scene.replace_b().await;
    assert_eq!(scene.coloured("red"), "a");
    assert_eq!(scene.found(scene.owned()), "");
}

#[tokio::test]
async fn the_last_change_is_known_by_namespace() {
    let scene = Scene::new("last-change").await;
    let before = scene.maps.last_change(Some("last-change")).unwrap();
    scene.replace_b().await;
    assert!(scene.maps.last_change(None).unwrap() > before);
    assert!(scene.maps.last_change(Some("default")).is_none());
}

/// An index that files everything under one key, and whose function is stuck on the map `a` until released.
struct SlowIndex {
    query: Query,
    /// How often the function has been called for `a`.
    calls: Arc<AtomicUsize>,
    release: mpsc::Sender<()>,
}

impl SlowIndex {
    fn new() -> Self {
        let (release, released) = mpsc::channel();
        let released = Mutex::new(released);
        let calls = Arc::new(AtomicUsize::new(0));
        let counter = calls.clone();
        let index = Index::of_metadata(move |entry| {
            if entry.name() == "a" {
                counter.fetch_add(1, SeqCst);
                // A panic leaves `a` out of the answer.
                let ended = released.lock().recv_timeout(MINUTE);
                assert_eq!(ended, Err(mpsc::RecvTimeoutError::Disconnected));
            }
            ["all".to_owned()]
        });
        Self {
            query: Query::all().index(&index, "all"),
            calls,
            release,
        }
    }

    /// Once the function is stuck, replaces `b` with `c`, waits until the view shows that, and releases it.
    async fn outlast_writes(self, scene: &Scene) {
        eventually("the function is stuck", async || {
            self.calls.load(SeqCst) > 0
        })
        .await;
        scene.admin.delete("configmaps", "b").await;
        scene.admin.put("configmaps", "c", "{}").await;
        eventually("the watch goes on", async || {
            equal(scene.found(Query::all()), "ac")
        })
        .await;
        drop(self.release);
    }
}

async fn read_names(view: View<ConfigMap>, query: Query) -> String {
    let entries = view.read(&query).await.unwrap();
    entries.iter().map(|entry| entry.name()).collect()
}

#[tokio::test(flavor = "current_thread")]
async fn the_only_thread_goes_on_while_a_read_builds_an_index() {
    let scene = Scene::new("slow-read").await;
    let index = SlowIndex::new();
    let found = tokio::spawn(read_names(scene.maps.clone(), index.query.clone()));
    index.outlast_writes(&scene).await;
    assert_eq!(found.await.unwrap(), "ac");
}

#[tokio::test(flavor = "current_thread")]
async fn the_only_thread_goes_on_while_a_live_read_runs_an_index() {
    let scene = Scene::new("slow-live").await;
    let index = SlowIndex::new();
    let found = tokio::spawn(read_names(scene.maps.live(), index.query.clone()));
    index.outlast_writes(&scene).await;
    assert_eq!(found.await.unwrap(), "ab");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_only_worker_goes_on_while_a_synchronous_query_builds_an_index() {
    let scene = Arc::new(Scene::new("slow-entries").await);
    let index = SlowIndex::new();
    let found = tokio::spawn({
        let scene = scene.clone();
        let query = index.query.clone();
        async move { scene.found(query) }
    });
    index.outlast_writes(&scene).await;
    assert_eq!(found.await.unwrap(), "ac");
}

#[tokio::test]
async fn reads_share_one_build_even_if_the_first_is_cancelled() {
    let scene = Scene::new("slow-shared").await;
    let index = SlowIndex::new();
    let calls = index.calls.clone();
    let read = || tokio::spawn(read_names(scene.maps.clone(), index.query.clone()));
    let first = read();
    eventually("the build has begun", async || calls.load(SeqCst) > 0).await;
    let others = [read(), read()];
    first.abort();
    index.outlast_writes(&scene).await;
    for found in others {
        assert_eq!(found.await.unwrap(), "ac");
    }
    assert_eq!(calls.load(SeqCst), 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_index_can_be_built_inside_a_local_set() {
    let scene = Scene::new("local-set").await;
    let tasks = LocalSet::new();
    let found = tasks.spawn_local(async move { scene.coloured("red") });
    assert_eq!(tasks.run_until(found).await.unwrap(), "ab");
}
