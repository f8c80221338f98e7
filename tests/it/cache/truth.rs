//! Views stay true, or say that they are not.

use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use tokio::{sync::OnceCell, time::Instant};
use watchkeeper::{
    cache::{Cache, Error, FieldSelector, Mode, Policy, Query, Scope, State, View},
    connection::Connection,
};

use crate::support::*;

/// A cache behind a proxy, which follows nothing yet.
struct Scene {
    admin: Admin,
    proxy: Proxy,
    cache: Cache,
}

impl Scene {
    async fn new(plane: &ControlPlane, namespace: &str) -> Self {
        let proxy = Proxy::start(plane).await;
        Self {
            admin: Admin::new(plane, namespace).await,
            cache: proxy.cluster().await.cache().clone(),
            proxy,
        }
    }

    fn streaming_lists(self) -> Self {
        self.cache.set_policy(Policy::default().streaming_lists());
        self
    }

    /// With a cache that gives up on a silent request after two seconds.
    async fn impatient(namespace: &str) -> Self {
        let proxy = Proxy::shared().await;
        let connection = Connection::open(proxy.endpoint().into()).await.unwrap();
        Self {
            admin: Admin::shared(namespace).await,
            cache: Cache::with_patience(connection, seconds(2)),
            proxy,
        }
    }

    /// With a little more than one page of maps.
    async fn with_two_pages(plane: &ControlPlane, namespace: &str) -> Self {
        let scene = Self::new(plane, namespace).await;
        let put = async |number| {
            scene
                .admin
                .put("configmaps", &format!("m{number}"), "{}")
                .await;
        };
        futures::stream::iter(0..520)
            .for_each_concurrent(8, put)
            .await;
        scene
    }

    fn maps(&self) -> View<ConfigMap> {
        self.cache.follow(self.admin.here())
    }

    /// Changes some of two pages of maps while their view cannot list, and spoils its next lists.
    async fn assert_missed_changes_arrive_once(&self, maps: &View<ConfigMap>) {
        let Self {
            admin,
            proxy,
            cache,
        } = self;
        let mut changes = maps.changes();
        assert_eq!(maps.count(), 520);
        next(&mut changes, 520).await;

        proxy.fail("configmaps", Fault::Status(503), usize::MAX);
        proxy.strike(Blow::Expire);
        reaches(maps, State::Stale).await;
        admin.delete("configmaps", "m1").await;
        admin.delete("configmaps", "m2").await;
        admin.put("configmaps", "m2", "{}").await;
        admin.put("configmaps", "m3", "data: {k: v}").await;
        proxy.heal();
        proxy.fail("configmaps", Fault::Truncate, 2);
        proxy.fail("continue=", Fault::Status(410), 1);
        assert_eq!(
            next(&mut changes, 4).await,
            ["Deleted m2", "Added m2", "Updated m3", "Deleted m1"]
        );
        maps.synced(MINUTE).await.unwrap();
        assert!(changes.next().now_or_never().is_none());
        assert_eq!(cache.stats()[maps.resource()].relists, 1);
    }

    /// The maps, once the proxy has a watch of them to strike.
    async fn watched_maps(&self) -> View<ConfigMap> {
        let maps = synced(self.maps()).await;
        let watches = || self.proxy.count(&["configmaps", "watch=true"]);
        eventually("they are watched", async || watches() > 0).await;
        maps
    }
}

/// A control plane that streams lists, whatever the default of its version.
async fn streaming() -> &'static ControlPlane {
    static PLANE: OnceCell<ControlPlane> = OnceCell::const_new();
    let start = async || {
        let builder = ControlPlane::builder()
            .etcd("etcd-3.5")
            .api_server_flag("--feature-gates=WatchList=true");
        builder.start().await.unwrap()
    };
    PLANE.get_or_init(start).await
}

#[tokio::test]
async fn missed_changes_arrive_once_through_a_streamed_list() {
    let scene = Scene::with_two_pages(streaming().await, "gone")
        .await
        .streaming_lists();
    let maps = scene.watched_maps().await;
    assert!(scene.proxy.count(&["sendInitialEvents"]) > 0);
    assert_eq!(scene.proxy.count(&["limit="]), 0);
    scene.assert_missed_changes_arrive_once(&maps).await;
}

#[tokio::test]
async fn missed_changes_arrive_once_through_pages_where_the_server_cannot_stream() {
    let plane = ControlPlane::builder()
        .etcd("etcd-3.4")
        .start()
        .await
        .unwrap();
    let scene = Scene::with_two_pages(&plane, "gone")
        .await
        .streaming_lists();
    let maps = synced(scene.maps()).await;
    assert_eq!(scene.proxy.count(&["limit="]), 2);
    // The first watch is the streamed list that the server refused.
    eventually("they are watched", async || {
        scene.proxy.count(&["watch=true"]) > scene.proxy.count(&["sendInitialEvents"])
    })
    .await;
    scene.assert_missed_changes_arrive_once(&maps).await;
}

#[tokio::test]
async fn whole_objects_come_in_pages_that_grow_where_the_server_caches_those() {
    let scene = Scene::with_two_pages(streaming().await, "growing").await;
    synced(scene.maps()).await;
    let has_cached_pages = scene.cache.connection().minor_version() >= Some(34);
    let is_streamed = scene.proxy.count(&["sendInitialEvents"]) > 0;
    assert_eq!(is_streamed, !has_cached_pages);
    assert_eq!(scene.proxy.count(&["limit=10000"]) > 0, has_cached_pages);
}

#[tokio::test]
async fn a_large_page_that_keeps_failing_gives_way_to_small_ones() {
    let scene = Scene::with_two_pages(streaming().await, "too-large").await;
    scene.cache.set_policy(Policy::default().paged_lists());
    scene
        .proxy
        .fail("limit=10000", Fault::Status(504), usize::MAX);
    assert_eq!(synced(scene.maps()).await.count(), 520);
}

#[tokio::test]
async fn a_policy_can_ask_for_pages_where_the_server_can_stream() {
    let scene = Scene::with_two_pages(streaming().await, "paged").await;
    scene.cache.set_policy(Policy::default().paged_lists());
    let metadata = scene.admin.here().mode(Mode::Metadata);
    synced(scene.cache.follow::<ConfigMap>(metadata)).await;
    assert_eq!(scene.proxy.count(&["limit="]), 2);
    assert_eq!(scene.proxy.count(&["sendInitialEvents"]), 0);
}

#[tokio::test]
async fn a_view_cannot_be_read_before_it_has_synced() {
    let scene = Scene::new(shared().await, "unsynced").await;
    let entry = scene.maps().entry("unsynced", "any");
    assert!(matches!(entry, Err(Error::NotSynced { .. })));
}

#[tokio::test]
async fn a_view_is_stale_for_as_long_as_its_cluster_is_silent() {
    let scene = Scene::new(shared().await, "silent").await;
    scene.admin.put("configmaps", "old", "{}").await;
    let maps = scene.watched_maps().await;

    scene.proxy.fail("", Fault::Silence, usize::MAX);
    scene.proxy.strike(Blow::Freeze);
    within(seconds(15), "the view is stale", async || {
        maps.status().state == State::Stale
    })
    .await;
    scene.admin.delete("configmaps", "old").await;
    let list = maps.list(&Query::all()).await;
    assert!(matches!(list, Err(Error::Stale { .. })));
    assert_eq!(names(&maps.accept_stale()), ["silent/old"]);

    scene.proxy.heal();
    maps.synced(MINUTE).await.unwrap();
    assert!(names(&maps).is_empty());
}

#[tokio::test]
async fn a_hung_list_is_given_up() {
    let scene = Scene::impatient("hung").await;
    scene.proxy.fail("configmaps", Fault::Silence, 2);
    synced(scene.maps()).await;
    assert!(scene.proxy.count(&["configmaps"]) > 2);
}

#[tokio::test]
async fn a_frozen_watch_is_given_up() {
    let scene = Scene::impatient("frozen-watch").await;
    let maps = scene.watched_maps().await;
    scene.proxy.strike(Blow::Freeze);
    scene.admin.put("configmaps", "late", "{}").await;
    eventually("the map has arrived", async || {
        equal(names(&maps), ["frozen-watch/late"])
    })
    .await;
}

#[tokio::test]
async fn within_30_s_a_frozen_watch_is_replaced_or_its_view_is_stale() {
    let scene = Scene::new(shared().await, "frozen-quietly").await;
    scene.admin.put("configmaps", "early", "{}").await;
    let maps = scene.watched_maps().await;
    scene.proxy.strike(Blow::Freeze);
    scene.admin.put("configmaps", "late", "{}").await;
    within(seconds(30), "it is current or stale", async || {
        !matches!(maps.entry("frozen-quietly", "late"), Ok(None))
    })
    .await;
    eventually("it is current", async || equal(names(&maps).len(), 2)).await;
}

#[tokio::test]
async fn a_quiet_view_stays_synced_with_no_list_and_few_requests() {
    let scene = Scene::new(shared().await, "quiet").await;
    scene.admin.put("configmaps", "only", "{}").await;
    let maps = scene.watched_maps().await;
    let before = scene.proxy.count(&["configmaps"]);
    let mut statuses = maps.status_changes();
    steadily(seconds(35), "its status does not change", async || {
        statuses.next().now_or_never().is_none()
    })
    .await;
    assert!(scene.proxy.count(&["configmaps"]) <= before + 2);
    let stats = &scene.cache.stats()[maps.resource()];
    assert_eq!([stats.relists, stats.errors], [0, 0]);
}

#[tokio::test]
async fn a_cut_watch_goes_on_with_no_list() {
    let scene = Scene::new(shared().await, "cut").await;
    for name in ["listed", "deleted"] {
        scene.admin.put("configmaps", name, "{}").await;
    }
    let maps = scene.watched_maps().await;
    let mut changes = maps.changes();
    next(&mut changes, 2).await;

    // The first cut is checked by an object of the list, and the second by an event.
    scene.proxy.strike(Blow::Cut);
    scene.admin.delete("configmaps", "deleted").await;
    assert_eq!(next(&mut changes, 1).await, ["Deleted deleted"]);
    scene.proxy.strike(Blow::Cut);
    scene.admin.put("configmaps", "later", "{}").await;
    assert_eq!(next(&mut changes, 1).await, ["Added later"]);
    assert_eq!(scene.cache.stats()[maps.resource()].relists, 0);
}

/// A view of the map `mine`, whose account may list and watch that one alone.
async fn allowed_by_name(namespace: &str) -> (Scene, View<ConfigMap>) {
    let plane = shared().await;
    let scene = Scene::new(plane, namespace).await;
    scene.admin.put("configmaps", "mine", "{}").await;
    let rule = "list,watch:configmaps=mine";
    scene.admin.grant(false, &[rule]).await;
    let token = scene.admin.token(plane, &[]).await;
    scene.proxy.send_token(&token);
    let scope = scene.admin.here().fields(FieldSelector::name("mine"));
    let view = synced(scene.cache.follow(scope)).await;
    (scene, view)
}

#[tokio::test]
async fn a_view_that_is_allowed_by_name_comes_back_after_an_outage() {
    let (scene, view) = allowed_by_name("by-name").await;
    scene.proxy.fail("configmaps", Fault::Status(503), 2);
    scene.proxy.strike(Blow::Cut);
    reaches(&view, State::Stale).await;
    view.synced(MINUTE).await.unwrap();
}

#[tokio::test]
async fn a_live_get_of_another_name_is_not_forbidden_to_a_view_of_one_name() {
    let (_scene, view) = allowed_by_name("by-name-live").await;
    assert_eq!(view.live().get("by-name-live", "another").await, Ok(None));
}

#[tokio::test]
async fn a_streamed_list_with_no_end_gives_way_to_pages_while_objects_keep_coming() {
    let scene = Scene::new(streaming().await, "endless")
        .await
        .streaming_lists();
    scene
        .proxy
        .fail("sendInitialEvents", Fault::NoBookmarks, usize::MAX);
    let maps = scene.maps();
    within(MINUTE, "it is synced", async || {
        let name = format!("m{}", fastrand::u64(..));
        scene.admin.put("configmaps", &name, "{}").await;
        tokio::time::sleep(seconds(1)).await;
        maps.status().state == State::Synced
    })
    .await;
}

#[tokio::test]
async fn a_live_list_starts_again_when_its_continue_token_has_expired() {
    let scene = Scene::with_two_pages(shared().await, "expired-token").await;
    let scope = scene.admin.here().mode(Mode::None);
    let maps = scene.cache.follow::<ConfigMap>(scope);
    scene
        .proxy
        .fail("continue=", Fault::Status(410), usize::MAX);
    assert_eq!(maps.read(&Query::all()).await.unwrap().len(), 520);
}

#[tokio::test]
async fn a_gateway_s_timeout_is_no_reason_to_list_again() {
    let scene = Scene::new(shared().await, "gateway").await;
    scene.admin.put("configmaps", "only", "{}").await;
    let maps = scene.watched_maps().await;
    scene.proxy.fail("configmaps", Fault::Status(504), 3);
    scene.proxy.strike(Blow::Cut);
    reaches(&maps, State::Stale).await;
    maps.synced(MINUTE).await.unwrap();
    assert_eq!(scene.cache.stats()[maps.resource()].relists, 0);
}

#[tokio::test]
async fn a_failing_list_backs_off() {
    let scene = Scene::impatient("backing-off").await;
    scene
        .proxy
        .fail("configmaps", Fault::Status(500), usize::MAX);
    let began = Instant::now();
    let maps = scene.maps();
    let requests = || scene.proxy.count(&["configmaps"]);
    eventually("it has tried again", async || requests() >= 2).await;
    steadily(seconds(6), "it asks seldom", async || {
        requests() <= 9 + began.elapsed().as_secs() as usize / 7
    })
    .await;
    assert_eq!(maps.status().to_string(), "Syncing (injected 500)");
}

#[tokio::test]
async fn a_stopped_cache_closes_its_watches() {
    let resource = "things.stopping.test";
    let admin = Admin::shared("stopping").await;
    admin.crd(resource, "").await;
    let things = synced(
        admin
            .cache()
            .follow_resource(resource.parse().unwrap(), Scope::all()),
    )
    .await;
    admin.comes_to_watch(resource, 1).await;
    admin.cache().stop().await;
    assert_eq!(things.status().to_string(), "Stale (the cache is stopped)");
    admin.comes_to_watch(resource, 0).await;
}

#[tokio::test]
async fn a_cache_that_starts_again_tells_what_it_missed() {
    let scene = Scene::new(shared().await, "restarting").await;
    let maps = synced(scene.maps()).await;
    let mut changes = maps.changes();
    scene.cache.stop().await;
    scene.admin.put("configmaps", "meanwhile", "{}").await;
    scene.cache.start();
    assert_eq!(next(&mut changes, 1).await, ["Added meanwhile"]);
    maps.synced(MINUTE).await.unwrap();
}

#[tokio::test]
async fn a_cache_stops_on_a_signal() {
    let scene = Scene::new(shared().await, "signalled").await;
    let (stop, stopped) = tokio::sync::oneshot::channel();
    scene.cache.stop_on(async { stopped.await.unwrap() });
    let maps = synced(scene.maps()).await;
    stop.send(()).unwrap();
    reaches(&maps, State::Stale).await;
}
