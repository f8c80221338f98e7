//! Views after a restore of etcd, of which their cache sees only one broken connection.

use k8s_openapi::api::core::v1::ConfigMap;
use watchkeeper::cache::View;

use crate::support::*;

/// A view that lacks the map `a` and holds `b`, and a backup in which it is the other way round.
struct Scene {
    admin: Admin,
    proxy: Proxy,
    maps: View<ConfigMap>,
    plane: ControlPlane,
}

impl Scene {
    async fn new(api_server_flag: &str) -> Self {
        let plane = ControlPlane::builder().etcd("etcd-3.5");
        let plane = plane
            .api_server_flag(api_server_flag)
            .start()
            .await
            .unwrap();
        let admin = Admin::new(&plane, "restored").await;
        let proxy = Proxy::start(&plane).await;
        admin.put("configmaps", "a", "{}").await;
        let maps = synced(proxy.cluster().await.cache().follow(admin.here())).await;

        plane.back_up_etcd().unwrap();
        admin.write_revisions(100).await;
        admin.delete("configmaps", "a").await;
        admin.put("configmaps", "b", "{}").await;
        eventually("it holds b", async || equal(names(&maps), ["restored/b"])).await;
        Self {
            admin,
            proxy,
            maps,
            plane,
        }
    }

    /// Restores, writes as many revisions of something else, and lets the cache through again.
    async fn assert_recovers_after(&self, revisions: usize) {
        let mut changes = self.maps.changes();
        next(&mut changes, 1).await;
        self.proxy.hide_outage(&self.plane).await;
        self.plane.restore_etcd().await.unwrap();
        self.admin.write_revisions(revisions).await;
        self.proxy.heal();

        within(seconds(30), "it has gone back too", async || {
            equal(names(&self.maps), ["restored/a"])
        })
        .await;
        assert_eq!(next(&mut changes, 2).await, ["Added a", "Deleted b"]);
    }
}

#[tokio::test]
async fn a_view_goes_back_with_a_server_that_is_behind_it() {
    let scene = Scene::new("--watch-cache=true").await;
    scene.assert_recovers_after(0).await;
}

#[tokio::test]
async fn a_view_goes_back_with_a_server_that_has_passed_its_version_again() {
    let scene = Scene::new("--watch-cache=true").await;
    scene.assert_recovers_after(200).await;
}

#[tokio::test]
async fn a_view_goes_back_with_a_server_that_has_no_watch_cache() {
    let scene = Scene::new("--watch-cache=false").await;
    scene.assert_recovers_after(200).await;
}
