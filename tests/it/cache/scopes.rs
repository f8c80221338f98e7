//! Scopes that change while running, and the rights that they need.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use watchkeeper::{
    cache::{Error, Mode, NamespaceFilter, Namespaces, Query, Scope, Selection, Sets, State},
    cluster::Cluster,
};

use crate::support::*;

async fn namespaces_with_a_map(names: &[&str]) -> Admin {
    let admin = Admin::new(shared().await, names[0]).await;
    for name in names {
        admin.within(name).await.put("configmaps", name, "{}").await;
    }
    admin
}

#[tokio::test]
async fn a_namespace_that_stays_is_not_listed_again() {
    namespaces_with_a_map(&["move-a", "move-b", "move-c"]).await;
    let proxy = Proxy::start(shared().await).await;
    let maps = proxy
        .cluster()
        .await
        .cache()
        .follow::<ConfigMap>(Scope::namespaces(Namespaces::named(["move-a", "move-b"])));
    maps.synced(MINUTE).await.unwrap();
    let (mut changes, before) = (maps.changes(), proxy.count(&["move-b"]));
    maps.set_namespaces(Namespaces::named(["move-b", "move-c"]));
    assert_eq!(
        next(&mut changes, 4).await[2..],
        ["Unfollowed move-a", "Added move-c"]
    );
    assert_eq!(proxy.count(&["move-b"]), before);
    assert!(matches!(
        maps.entry("move-a", "move-a"),
        Err(Error::NotFollowed { .. })
    ));
}

#[tokio::test]
async fn labelling_a_namespace_brings_it_in_and_unlabelling_takes_it_out() {
    let admin = namespaces_with_a_map(&["glob-a", "glob-b", "glob-sandbox", "not-glob"]).await;
    let label = async |name: &str, tier: Value| {
        admin
            .patch(
                "namespaces",
                name,
                json!({"metadata": {"labels": {"tier": tier}}}),
            )
            .await
            .unwrap()
    };
    for name in ["glob-a", "glob-sandbox", "not-glob"] {
        label(name, "team".into()).await;
    }
    let selector =
        "{matchLabels: {tier: team}, matchExpressions: [{key: x, operator: DoesNotExist}]}";
    let filter =
        json!({"include": ["glob-*"], "exclude": ["*-sandbox"], "selector": yaml(selector)});
    let teams =
        Namespaces::try_from(&serde_json::from_value::<NamespaceFilter>(filter).unwrap()).unwrap();
    let maps = admin
        .cluster
        .cache()
        .follow::<ConfigMap>(Scope::namespaces(teams));
    maps.synced(MINUTE).await.unwrap();
    assert_eq!(names(&maps), ["glob-a/glob-a"]);

    let mut changes = maps.changes();
    label("glob-b", "team".into()).await;
    assert_eq!(next(&mut changes, 2).await[1], "Added glob-b");
    label("glob-a", Value::Null).await;
    assert_eq!(next(&mut changes, 1).await, ["Unfollowed glob-a"]);
}

#[tokio::test]
async fn a_thousand_namespaces_cost_one_watch_but_named_secrets_never_go_cluster_wide() {
    let admin = namespaces_with_a_map(&["crowd-7", "beside-the-crowd"]).await;
    let proxy = Proxy::start(shared().await).await;
    let (cluster, crowd) = (proxy.cluster().await, |count| {
        Scope::namespaces(Namespaces::named((0..count).map(|n| format!("crowd-{n}"))))
    });
    let (maps, _secrets) = (
        cluster.cache().follow::<ConfigMap>(crowd(1000)),
        cluster
            .cache()
            .follow::<Secret>(crowd(40).mode(Mode::Metadata)),
    );
    cluster.cache().synced(MINUTE).await.unwrap();
    assert_eq!(names(&maps), ["crowd-7/crowd-7"]);
    assert_eq!(
        (
            cluster.cache().stats()[maps.resource()].watches,
            proxy.count(&["/namespaces/", "configmaps"])
        ),
        (1, 0)
    );

    let names: Vec<_> = (0..40).map(|n| format!("labelled-crowd-{n}")).collect();
    for name in &names {
        admin
            .put("namespaces", name, "metadata: {labels: {crowd: x}}")
            .await;
    }
    let labelled = Namespaces::named(names).labelled("crowd".parse().unwrap());
    let more = cluster
        .cache()
        .follow::<Secret>(Scope::namespaces(labelled).mode(Mode::Metadata));
    more.synced(MINUTE).await.unwrap();
    eventually("each has its watch", async || {
        equal(cluster.cache().stats()[more.resource()].watches, 80)
    })
    .await;
    assert_eq!(proxy.count(&["/api/v1/secrets"]), 0);
}

#[tokio::test]
async fn roles_are_enough_and_a_forbidden_namespace_is_reported_and_heals() {
    let (plane, admin) = (
        shared().await,
        namespaces_with_a_map(&["allowed", "refused"]).await,
    );
    admin.grant(false, &["list,watch:configmaps"]).await;
    let cluster = Cluster::connect(plane.endpoint().token(&admin.token(plane, &[]).await))
        .await
        .unwrap();
    let maps = cluster
        .cache()
        .follow::<ConfigMap>(Scope::namespaces(Namespaces::named(["allowed", "refused"])));
    let everywhere = cluster.cache().follow::<ConfigMap>(Scope::all());
    reaches(&everywhere, State::Forbidden).await;
    eventually("the allowed namespace is read", async || {
        maps.entry("allowed", "allowed").ok()?
    })
    .await;
    eventually("the other is forbidden", async || {
        matches!(maps.entry("refused", "x"), Err(Error::Forbidden { .. }))
    })
    .await;
    let timeout = cluster
        .cache()
        .synced(seconds(0))
        .await
        .unwrap_err()
        .to_string();
    assert!(
        timeout.contains("configmaps is Forbidden") && timeout.contains("cannot watch"),
        "{timeout}"
    );

    admin.grant(true, &["list,watch:configmaps"]).await;
    within(seconds(30), "both views have healed", async || {
        cluster.cache().synced(seconds(0)).await
    })
    .await;
    assert_eq!(names(&maps), ["allowed/allowed", "refused/refused"]);
    assert!(everywhere.entry("allowed", "allowed").unwrap().is_some());
}

#[tokio::test]
async fn too_many_namespaces_for_a_forbidden_cluster_wide_watch_get_their_own() {
    let (plane, admin) = (shared().await, namespaces_with_a_map(&["modest"]).await);
    admin.grant(false, &["list,watch:configmaps"]).await;
    let cluster = Cluster::connect(plane.endpoint().token(&admin.token(plane, &[]).await))
        .await
        .unwrap();
    let many = Namespaces::named(
        (0..40)
            .map(|n| format!("modest-{n}"))
            .chain(["modest".into()]),
    );
    let maps = cluster.cache().follow::<ConfigMap>(Scope::namespaces(many));
    eventually("the allowed namespace is read", async || {
        maps.entry("modest", "modest").ok()?
    })
    .await;
}

#[tokio::test]
async fn overlapping_sets_only_add() {
    let admin = namespaces_with_a_map(&["sets-a", "sets-b"]).await;
    let sets = Sets::new(admin.cluster.cache());
    let apply = |name, text| {
        sets.apply(
            name,
            &serde_json::from_value::<Selection>(yaml(text)).unwrap(),
        )
        .unwrap()
    };
    apply(
        "light",
        "{namespaces: {include: [sets-*]}, resources: [{resource: cm, cache: Metadata}, {resource: svc, cache: None}]}",
    );
    apply(
        "full",
        "{namespaces: {include: [sets-b]}, resources: [{resource: ConfigMap, namespaces: {include: [sets-a]}}, {resource: svc}], excludeResources: [services]}",
    );
    apply(
        "narrow",
        "resources: [{resource: configmaps, fieldSelector: metadata.name=sets-b}, {resource: nodes, fieldSelector: spec.nonsense=1}]",
    );
    let rows = |name| {
        sets.status(name)
            .iter()
            .map(|row| format!("{} {} {}", row.resource, row.state, row.objects))
            .collect::<Vec<_>>()
    };
    eventually("light has synced", async || {
        equal(
            rows("light"),
            ["configmaps Synced 2", "services Uncached 0"],
        )
    })
    .await;
    eventually("full has synced", async || {
        equal(rows("full"), ["configmaps Synced 1"])
    })
    .await;
    eventually("narrow has synced", async || {
        equal(rows("narrow"), ["configmaps Synced 1", "nodes Invalid 0"])
    })
    .await;

    let read = async |namespace| {
        sets.view::<ConfigMap>(Some(namespace))?
            .list(&Query::namespace(namespace))
            .await
            .map(|list| list.len())
    };
    assert_eq!(read("sets-a").await, Ok(1));
    assert!(matches!(
        read("sets-b").await,
        Err(Error::MetadataOnly { .. })
    ));
    assert!(matches!(
        read("default").await,
        Err(Error::NotFollowed { .. })
    ));
    sets.remove("full");
    assert!(matches!(
        read("sets-a").await,
        Err(Error::MetadataOnly { .. })
    ));
}
