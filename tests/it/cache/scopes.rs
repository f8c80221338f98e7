//! Scopes that change while running, and the rights that they need.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use watchkeeper::{
    cache::{Error, Mode, NamespaceFilter, Namespaces, Scope, State, View},
    cluster::Cluster,
};

use crate::support::*;

/// Gives each namespace a map of its own name, and returns the administrator of the first.
pub async fn namespaces_with_a_map(names: &[&str]) -> Admin {
    let admin = Admin::shared(names[0]).await;
    for name in names {
        admin.within(name).await.put("configmaps", name, "{}").await;
    }
    admin
}

fn numbered(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|n| format!("{prefix}-{n}")).collect()
}

/// A cluster whose account may list and watch maps in the administrator's namespace alone.
async fn with_a_role(admin: &Admin) -> Cluster {
    let plane = shared().await;
    admin.grant(false, &["list,watch:configmaps"]).await;
    let token = admin.token(plane, &[]).await;
    Cluster::connect(plane.endpoint().token(&token))
        .await
        .unwrap()
}

async fn comes_to_read(maps: &View<ConfigMap>, namespace: &str) {
    eventually("the allowed namespace is read", async || {
        maps.entry(namespace, namespace).ok()?
    })
    .await;
}

#[tokio::test]
async fn a_namespace_that_stays_is_not_listed_again() {
    namespaces_with_a_map(&["move-a", "move-b", "move-c"]).await;
    let proxy = Proxy::shared().await;
    let cluster = proxy.cluster().await;
    let scope = Scope::namespaces(Namespaces::named(["move-a", "move-b"]));
    let maps = synced(cluster.cache().follow::<ConfigMap>(scope)).await;
    let mut changes = maps.changes();
    eventually("it is watched", async || {
        proxy.count(&["move-b", "watch=true"]) > 0
    })
    .await;
    let before = proxy.count(&["move-b"]);

    maps.set_namespaces(Namespaces::named(["move-b", "move-c"]));
    assert_eq!(
        next(&mut changes, 4).await[2..],
        ["Unfollowed move-a", "Added move-c"]
    );
    assert_eq!(proxy.count(&["move-b"]), before);
    let left = maps.entry("move-a", "move-a");
    assert!(matches!(left, Err(Error::NotFollowed { .. })));
}

async fn set_tier(admin: &Admin, namespace: &str, tier: Option<&str>) {
    let patch = json!({"metadata": {"labels": {"tier": tier}}});
    admin.merge("namespaces", namespace, patch).await;
}

/// The maps in the namespaces `PREFIX-*` of the tier `team`, but for sandboxes.
async fn maps_of_teams(admin: &Admin, prefix: &str) -> View<ConfigMap> {
    let selector =
        "{matchLabels: {tier: team}, matchExpressions: [{key: x, operator: DoesNotExist}]}";
    let filter = json!({
        "include": [format!("{prefix}-*")],
        "exclude": ["*-sandbox"],
        "selector": yaml(selector),
    });
    let filter: NamespaceFilter = serde_json::from_value(filter).unwrap();
    let scope = Scope::namespaces(Namespaces::try_from(&filter).unwrap());
    synced(admin.cache().follow(scope)).await
}

#[tokio::test]
async fn a_namespace_has_to_pass_every_part_of_a_filter() {
    let admin = namespaces_with_a_map(&["glob-a", "glob-b", "glob-sandbox", "not-glob"]).await;
    for name in ["glob-a", "glob-sandbox", "not-glob"] {
        set_tier(&admin, name, Some("team")).await;
    }
    let maps = maps_of_teams(&admin, "glob").await;
    assert_eq!(names(&maps), ["glob-a/glob-a"]);
}

#[tokio::test]
async fn labelling_a_namespace_brings_it_in() {
    let admin = namespaces_with_a_map(&["joining-a"]).await;
    let maps = maps_of_teams(&admin, "joining").await;
    assert!(names(&maps).is_empty());
    let mut changes = maps.changes();
    set_tier(&admin, "joining-a", Some("team")).await;
    assert_eq!(next(&mut changes, 1).await, ["Added joining-a"]);
}

#[tokio::test]
async fn unlabelling_a_namespace_takes_it_out() {
    let admin = namespaces_with_a_map(&["leaving-a"]).await;
    set_tier(&admin, "leaving-a", Some("team")).await;
    let maps = maps_of_teams(&admin, "leaving").await;
    let mut changes = maps.changes();
    set_tier(&admin, "leaving-a", None).await;
    assert_eq!(
        next(&mut changes, 2).await,
        ["Added leaving-a", "Unfollowed leaving-a"]
    );
}

#[tokio::test]
async fn a_thousand_namespaces_cost_one_watch() {
    namespaces_with_a_map(&["crowd-7", "beside-the-crowd"]).await;
    let proxy = Proxy::shared().await;
    let cluster = proxy.cluster().await;
    let crowd = Scope::namespaces(Namespaces::named(numbered("crowd", 1000)));
    let maps = synced(cluster.cache().follow::<ConfigMap>(crowd)).await;
    assert_eq!(names(&maps), ["crowd-7/crowd-7"]);
    assert_eq!(cluster.cache().stats()[maps.resource()].watches, 1);
    assert!(proxy.count(&["/api/v1/configmaps"]) > 0);
    assert_eq!(proxy.count(&["/namespaces/", "configmaps"]), 0);
}

/// Enough namespaces for a cluster-wide watch, and these.
fn crowd_with(names: &[&str]) -> Namespaces {
    let names = names.iter().map(|name| name.to_string());
    Namespaces::named(names.chain(numbered("empty-crowd", 40)))
}

#[tokio::test]
async fn a_cluster_wide_watch_keeps_only_the_namespaces_that_are_wanted() {
    let admin = namespaces_with_a_map(&["wanted-a", "wanted-b", "unwanted"]).await;
    let cluster = shared().await.cluster().await.unwrap();
    let scope = Scope::namespaces(crowd_with(&["wanted-a", "wanted-b"]));
    let maps = synced(cluster.cache().follow::<ConfigMap>(scope)).await;
    let kept = || cluster.cache().stats()[maps.resource()].objects;
    assert_eq!(kept(), 2);

    let mut changes = maps.changes();
    let unwanted = admin.within("unwanted").await;
    unwanted.put("configmaps", "later", "{}").await;
    admin.put("configmaps", "later", "{}").await;
    assert_eq!(next(&mut changes, 3).await[2], "Added later");
    assert_eq!(kept(), 3);

    maps.set_namespaces(crowd_with(&["wanted-b"]));
    assert_eq!(kept(), 1);
}

#[tokio::test]
async fn a_namespace_that_joins_a_cluster_wide_watch_is_listed_alone() {
    let admin = namespaces_with_a_map(&["latecomer", "early-bird"]).await;
    let proxy = Proxy::shared().await;
    let cluster = proxy.cluster().await;
    let scope = Scope::namespaces(crowd_with(&["early-bird"]));
    let maps = synced(cluster.cache().follow::<ConfigMap>(scope)).await;
    let state_in = |namespace| maps.status_in(namespace).unwrap().state;

    let own_list = "/namespaces/latecomer/configmaps";
    proxy.fail(own_list, Fault::Status(500), usize::MAX);
    maps.set_namespaces(crowd_with(&["early-bird", "latecomer"]));
    eventually("the status names the failure", async || {
        containing(maps.status().message, "cannot list latecomer")
    })
    .await;
    assert_eq!(state_in("latecomer"), State::Syncing);
    assert_eq!(state_in("early-bird"), State::Synced);

    proxy.heal();
    reaches(&maps, State::Synced).await;
    let mut changes = maps.changes();
    admin.put("configmaps", "watched", "{}").await;
    assert_eq!(
        next(&mut changes, 3).await,
        ["Added early-bird", "Added latecomer", "Added watched"]
    );
    let stats = &cluster.cache().stats()[maps.resource()];
    assert_eq!((stats.watches, stats.relists), (1, 0));
    assert_eq!(proxy.count(&[own_list, "watch=true"]), 0);
}

#[tokio::test]
async fn many_namespaces_that_join_at_once_share_one_list() {
    let joining = numbered("coachload", 40);
    let joining = Vec::from_iter(joining.iter().map(String::as_str));
    namespaces_with_a_map(&joining).await;
    let proxy = Proxy::shared().await;
    let cluster = proxy.cluster().await;
    let scope = Scope::namespaces(crowd_with(&[]));
    let maps = synced(cluster.cache().follow::<ConfigMap>(scope)).await;
    maps.set_namespaces(crowd_with(&joining));
    reaches(&maps, State::Synced).await;
    let stats = &cluster.cache().stats()[maps.resource()];
    assert_eq!((stats.objects, stats.relists), (40, 0));
    assert_eq!(proxy.count(&["/namespaces/coachload"]), 0);
}

#[tokio::test]
async fn secrets_of_named_namespaces_never_go_cluster_wide() {
    let admin = Admin::shared("default").await;
    let labelled = numbered("labelled-crowd", 40);
    for name in &labelled {
        admin
            .put("namespaces", name, "metadata: {labels: {crowd: x}}")
            .await;
    }
    let proxy = Proxy::shared().await;
    let cluster = proxy.cluster().await;
    let follow = |namespaces| {
        cluster
            .cache()
            .follow::<Secret>(Scope::namespaces(namespaces).mode(Mode::Metadata))
    };
    let by_name = synced(follow(Namespaces::named(numbered("crowd", 40)))).await;
    let _by_label = synced(follow(
        Namespaces::named(labelled).labelled("crowd".parse().unwrap()),
    ))
    .await;
    eventually("each has its watch", async || {
        equal(cluster.cache().stats()[by_name.resource()].watches, 80)
    })
    .await;
    assert!(proxy.count(&["/api/v1/namespaces/", "/secrets"]) >= 80);
    assert_eq!(proxy.count(&["/api/v1/secrets"]), 0);
}

/// Views of an account that has a Role in `PREFIX-allowed` and none in `PREFIX-refused`.
struct PartlyForbidden {
    admin: Admin,
    cluster: Cluster,
    both: View<ConfigMap>,
    everywhere: View<ConfigMap>,
}

impl PartlyForbidden {
    async fn new(prefix: &str) -> Self {
        let allowed = format!("{prefix}-allowed");
        let refused = format!("{prefix}-refused");
        let admin = namespaces_with_a_map(&[&allowed, &refused]).await;
        let cluster = with_a_role(&admin).await;
        let scope = Scope::namespaces(Namespaces::named([&*allowed, &*refused]));
        let both = cluster.cache().follow(scope);
        let everywhere = cluster.cache().follow(Scope::all());
        reaches(&everywhere, State::Forbidden).await;
        eventually("one namespace is forbidden", async || {
            matches!(both.entry(&refused, "x"), Err(Error::Forbidden { .. }))
        })
        .await;
        Self {
            admin,
            cluster,
            both,
            everywhere,
        }
    }
}

#[tokio::test]
async fn a_role_is_enough_for_its_namespace_beside_a_forbidden_one() {
    let scene = PartlyForbidden::new("role").await;
    comes_to_read(&scene.both, "role-allowed").await;
}

#[tokio::test]
async fn a_wait_for_a_forbidden_view_says_what_is_forbidden() {
    let scene = PartlyForbidden::new("told").await;
    let timeout = scene.cluster.cache().synced(seconds(0)).await.unwrap_err();
    assert_contains(timeout.to_string(), "configmaps is Forbidden");
    assert_contains(timeout.to_string(), "is forbidden");
}

#[tokio::test]
async fn forbidden_views_heal_when_the_right_is_granted() {
    let scene = PartlyForbidden::new("heal").await;
    scene.admin.grant(true, &["list,watch:configmaps"]).await;
    within(seconds(30), "both views have healed", async || {
        scene.cluster.cache().synced(seconds(0)).await
    })
    .await;
    assert_eq!(
        names(&scene.both),
        ["heal-allowed/heal-allowed", "heal-refused/heal-refused"]
    );
    let entry = scene.everywhere.entry("heal-allowed", "heal-allowed");
    assert!(entry.unwrap().is_some());
}

#[tokio::test]
async fn too_many_namespaces_for_a_forbidden_cluster_wide_watch_get_their_own() {
    let admin = namespaces_with_a_map(&["modest-7"]).await;
    let cluster = with_a_role(&admin).await;
    let many = Scope::namespaces(Namespaces::named(numbered("modest", 41)));
    comes_to_read(&cluster.cache().follow(many), "modest-7").await;
}
