//! Two versions of a CRD, and the move from one storage version to the other.

use kube::{
    Api, CustomResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use watchkeeper::{
    cache::Scope,
    cluster::MigrationError,
    controller::{Election, RuntimeBuilder},
    webhook::{Conversion, Request, Verdict, Webhook},
};

use super::scene::*;
use crate::support::*;

/// The kind Pool in a group of one test's own. Its `size` of v1 is `members` in v2.
macro_rules! pools_in {
    ($group:literal) => {
        use kube::CustomResource;
        use schemars::JsonSchema;
        use serde::{Deserialize, Serialize};

        #[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
        #[kube(group = $group, version = "v1", kind = "Pool", root = "V1", namespaced)]
        struct V1Spec {
            size: u16,
            zone: Option<String>,
        }

        #[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
        #[kube(group = $group, version = "v2", kind = "Pool", root = "V2", namespaced)]
        struct V2Spec {
            members: u16,
            zone: Option<String>,
        }

        const POOLS: &str = concat!("pools.", $group);

        fn conversion() -> Conversion<V2> {
            Conversion::hub().version_with(
                |old: V1| {
                    let V1Spec { size, zone } = old.spec;
                    let members = size;
                    V2::new("", V2Spec { members, zone })
                },
                |hub: V2| {
                    let V2Spec { members, zone } = hub.spec;
                    let size = members;
                    V1::new("", V1Spec { size, zone })
                },
            )
        }

        /// Installs v1 alone, and stores the Pools `p1` and `p2` of those sizes in it.
        async fn store_old_pools(admin: &Admin) {
            admin.put("crds", POOLS, json!(V1::crd())).await;
            for size in [1, 2] {
                let metadata = json!({"labels": {"a": "b"}, "finalizers": ["example.com/c"]});
                let body = json!({"metadata": metadata, "spec": {"size": size}});
                admin.put(POOLS, &format!("p{size}"), body).await;
            }
        }

        fn upgraded(scene: &Scene) -> RuntimeBuilder {
            let webhooks = scene.webhooks().convert(conversion());
            scene.builder(webhooks).install_crds()
        }
    };
}

const STORED_VERSIONS: &str = "/status/storedVersions";

#[tokio::test]
async fn objects_of_both_stored_versions_are_listed_in_either() {
    pools_in!("mixed.example.com");
    let scene = Scene::new("convert-mixed").await;
    store_old_pools(&scene.admin).await;
    let _runtime = upgraded(&scene).start().await.unwrap();
    let old = Api::<V1>::default_namespaced(scene.cluster.client());
    let new = Api::<V2>::default_namespaced(scene.cluster.client());
    let spec = V2Spec {
        members: 3,
        zone: None,
    };
    let third = V2::new("p3", spec);
    eventually("v2 is served", async || {
        new.create(&Default::default(), &third).await
    })
    .await;

    let all = ListParams::default();
    let new = new.list(&all).await.unwrap().items;
    let members = Vec::from_iter(new.iter().map(|pool| pool.spec.members));
    assert_eq!(members, [1, 2, 3]);
    let old = old.list(&all).await.unwrap().items;
    let sizes = Vec::from_iter(old.iter().map(|pool| pool.spec.size));
    assert_eq!(sizes, [1, 2, 3]);
    assert_eq!(json!(new[0].metadata.labels), json!({"a": "b"}));
    assert_eq!(new[0].metadata.finalizers, old[0].metadata.finalizers);
    assert_eq!(new[0].metadata.uid, old[0].metadata.uid);
}

/// To find which fields an apply gives up, the API server has objects converted that lack them.
#[tokio::test]
async fn an_apply_in_one_version_works_beside_a_writer_of_the_other() {
    pools_in!("applied.example.com");
    let scene = Scene::new("convert-applied").await;
    store_old_pools(&scene.admin).await;
    let _runtime = upgraded(&scene).start().await.unwrap();
    let old = Api::<V1>::default_namespaced(scene.cluster.client());
    let new = Api::<V2>::default_namespaced(scene.cluster.client());
    let apply = async |spec: Value| {
        let pool = json!({"apiVersion": "applied.example.com/v1", "kind": "Pool", "metadata": {"name": "p"}, "spec": spec});
        let applied = old
            .patch("p", &PatchParams::apply("git"), &Patch::Apply(pool))
            .await;
        applied.unwrap().spec
    };
    eventually("v2 is served", async || new.get("p1").await).await;
    apply(json!({"size": 1, "zone": "east"})).await;
    let label = Patch::Merge(json!({"metadata": {"labels": {"a": "b"}}}));
    new.patch("p", &PatchParams::default(), &label)
        .await
        .unwrap();

    let spec = apply(json!({"size": 2})).await;
    assert_eq!(spec.size, 2);
    assert_eq!(spec.zone, None);

    let scale = Patch::Merge(json!({"spec": {"members": 5}}));
    new.patch("p", &PatchParams::default(), &scale)
        .await
        .unwrap();
    apply(json!({"zone": "north"})).await;
    let spec = apply(json!({"zone": "west"})).await;
    assert_eq!(spec.size, 5);
    assert_eq!(spec.zone.as_deref(), Some("west"));
}

#[tokio::test]
async fn a_view_syncs_through_the_conversion_of_a_replica_that_never_leads() {
    pools_in!("standby.example.com");
    let scene = Scene::new("convert-standby").await;
    store_old_pools(&scene.admin).await;
    let held = "spec: {holderIdentity: other, leaseDurationSeconds: 3600}";
    scene.admin.put("leases", "pools", held).await;

    let pools = scene.cluster.cache().follow::<V2>(Scope::all());
    let builder = upgraded(&scene).election(Election::new("pools"));
    let runtime = builder.start().await.unwrap();
    let pool = eventually("the view has converted pools", async || {
        pools.get("convert-standby", "p2").await.ok()?
    })
    .await;
    assert_eq!(pool.spec.members, 2);
    assert!(!runtime.leadership().is_leader());
}

#[tokio::test]
async fn the_bundle_of_the_crd_is_mended() {
    pools_in!("mended.example.com");
    const BUNDLE: &str = "/spec/conversion/webhook/clientConfig/caBundle";
    let scene = Scene::new("convert-mended").await;
    let admin = &scene.admin;
    store_old_pools(admin).await;
    let _runtime = upgraded(&scene).start().await.unwrap();
    let right = admin.get("secrets", "hooks-webhook-tls").await["data"]["ca.crt"].take();
    assert_eq!(admin.get("crds", POOLS).await.pointer(BUNDLE), Some(&right));

    let removal = "spec: {conversion: {webhook: {clientConfig: {caBundle: null}}}}";
    let edited = admin.merge("crds", POOLS, removal).await;
    assert_eq!(edited.pointer(BUNDLE), None);
    admin.comes_to_have("crds", POOLS, BUNDLE, right).await;
}

#[tokio::test]
async fn after_a_migration_the_old_version_can_be_removed() {
    pools_in!("migrated.example.com");
    let scene = Scene::new("convert-migrated").await;
    let admin = &scene.admin;
    store_old_pools(admin).await;
    let runtime = upgraded(&scene).migrate_storage().start().await.unwrap();
    admin
        .comes_to_have("crds", POOLS, STORED_VERSIONS, json!(["v2"]))
        .await;
    assert_eq!(scene.cluster.migrate_storage(POOLS).await.unwrap(), 0);
    runtime.shutdown().await;

    // With no conversion, an object that was still stored as v1 would have no `members`.
    let builder = watchkeeper::controller::Runtime::builder(&scene.cluster);
    let _runtime = builder.crd(V2::crd()).install_crds().start().await.unwrap();
    let definition = admin.get("crds", POOLS).await;
    assert_eq!(items(&definition["spec"]["versions"]).len(), 1);
    let pools = Api::<V2>::default_namespaced(scene.cluster.client());
    eventually("the pools are read with no webhook", async || {
        let pools = pools.list(&ListParams::default()).await;
        let pools = pools.map_err(|error| error.to_string())?;
        let members = pools.iter().map(|pool| pool.spec.members);
        equal(Vec::from_iter(members), [1, 2])
    })
    .await;
}

#[tokio::test]
async fn an_object_that_cannot_be_rewritten_keeps_its_version_listed() {
    pools_in!("refused.example.com");
    let scene = Scene::new("convert-refused").await;
    let admin = &scene.admin;
    store_old_pools(admin).await;
    let against_one = Webhook::validating(|_, new: &V2, _: &Request| {
        let mut verdict = Verdict::allow();
        if new.spec.members == 1 {
            verdict.deny("one is too few");
        }
        verdict
    });
    let webhooks = scene.admitting([against_one]).convert(conversion());
    let _runtime = upgraded(&scene).webhooks(webhooks).start().await.unwrap();
    let pools = Api::<V2>::default_namespaced(scene.cluster.client());
    eventually("the validator is called", async || {
        let nothing = Patch::Merge(json!({}));
        let params = PatchParams::default().dry_run();
        let outcome = pools.patch("p1", &params, &nothing).await;
        containing(format!("{outcome:?}"), "one is too few")
    })
    .await;

    let error = scene.cluster.migrate_storage(POOLS).await.unwrap_err();
    assert!(matches!(error, MigrationError::Refused { count: 1, .. }));
    assert_contains(error.to_string(), "convert-refused/p1");
    let definition = admin.get("crds", POOLS).await;
    assert_eq!(
        definition.pointer(STORED_VERSIONS),
        Some(&json!(["v1", "v2"]))
    );
}

/// The API server says "not found" of its namespace.
#[tokio::test]
async fn an_object_that_has_outlived_its_namespace_is_not_taken_for_deleted() {
    pools_in!("orphaned.example.com");
    let scene = Scene::new("convert-orphaned").await;
    let doomed = scene.admin.within("convert-doomed").await;
    store_old_pools(&doomed).await;
    doomed.delete("namespaces", "convert-doomed").await;
    let mut namespace = doomed.get("namespaces", "convert-doomed").await;
    namespace["spec"] = json!({});
    let finalize = http::Request::put("/api/v1/namespaces/convert-doomed/finalize");
    let client = scene.cluster.client();
    let (code, _) = fetch(&client, finalize, &namespace.to_string())
        .await
        .unwrap();
    assert_eq!(code, 200);

    let _runtime = upgraded(&scene).start().await.unwrap();
    let error = scene.cluster.migrate_storage(POOLS).await.unwrap_err();
    assert!(
        matches!(error, MigrationError::Refused { count: 2, .. }),
        "{error}"
    );
}
