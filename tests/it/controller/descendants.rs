//! `descendants`, when the way up from an object is not open at once.

use k8s_openapi::api::core::v1::Pod;
use watchkeeper::{
    cache::{Namespaces, View},
    controller::Controller,
};

use super::scene::Scene;
use crate::support::*;

/// A controller of maps with pods as its descendants, which has reconciled the map `top`.
struct Tree {
    scene: Scene,
    pods: View<Pod>,
    top: Value,
}

impl Tree {
    async fn new(namespace: &str) -> Self {
        let scene = Scene::new(namespace).await;
        let pods = synced(scene.cache().follow::<Pod>(scene.admin.here())).await;
        scene.add(Controller::new("deep", &scene.maps()).descendants(&pods));
        let top = scene.reconciled_map("top", "{}").await;
        Self { scene, pods, top }
    }

    /// Installs a CRD, and returns an object of it that `owner` owns.
    async fn link(&self, resource: &str, owner: &Value) -> Value {
        let admin = &self.scene.admin;
        admin.crd(resource, "").await;
        admin.put(resource, "link", child_of(owner, "{}")).await
    }

    /// Puts a pod, and waits until the cache has it.
    async fn pod(&self, name: &str, owner: &Value) {
        let admin = &self.scene.admin;
        admin.put("pods", name, child_of(owner, POD)).await;
        eventually("the pod is cached", async || {
            self.pods.entry(&admin.namespace, name).unwrap().is_some()
        })
        .await;
    }

    async fn delete_pod(&self, name: &str) {
        let admin = &self.scene.admin;
        admin.delete("pods", name).await;
        eventually("the pod is gone", async || {
            self.pods.entry(&admin.namespace, name).unwrap().is_none()
        })
        .await;
    }

    /// Waits until the controller has dealt with every change of a pod so far, as it takes them in order.
    async fn catch_up(&self) {
        let name = format!("marker-{}", self.scene.log.lines().len());
        let owner = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": name, "uid": name},
        });
        self.scene.log.wakes(&name, self.pod(&name, &owner)).await;
    }

    /// Puts the pod `p` two levels below `top`, while the kind between cannot be looked up.
    async fn pod_during_an_outage(&self, resource: &str) {
        let proxy = &self.scene.proxy;
        proxy.fail("GET /apis", Fault::Status(503), usize::MAX);
        let link = self.link(resource, &self.top).await;
        let asked = proxy.count(&["GET /apis"]);
        self.pod("p", &link).await;
        eventually("discovery has failed", async || {
            self.catch_up().await;
            let discovery = self.scene.cluster.connection().discovery();
            assert!(
                discovery
                    .resource(&resource.parse().unwrap())
                    .await
                    .is_err()
            );
            proxy.count(&["GET /apis"]) > asked
        })
        .await;
    }

    async fn heal_wakes_top(&self) {
        let heal = async { self.scene.proxy.heal() };
        self.scene.log.wakes("top", heal).await;
    }

    fn watches(&self, resource: &str) -> usize {
        let stats = self.scene.cache().stats();
        let stats = stats.get(&resource.parse().unwrap());
        stats.map_or(0, |stats| stats.watches)
    }

    /// Puts the pod `crowd`, with owners of 16 kinds, and waits until they are all followed.
    async fn fill_every_slot(&self) {
        const KINDS: &str = "v1/Service v1/ServiceAccount v1/Endpoints v1/LimitRange v1/PodTemplate \
            v1/ResourceQuota v1/PersistentVolumeClaim v1/ReplicationController apps/v1/DaemonSet \
            apps/v1/StatefulSet apps/v1/ControllerRevision batch/v1/Job batch/v1/CronJob \
            policy/v1/PodDisruptionBudget networking.k8s.io/v1/Ingress networking.k8s.io/v1/NetworkPolicy";
        let reference = |text: &str| {
            let (version, kind) = text.rsplit_once('/').unwrap();
            json!({"apiVersion": version, "kind": kind, "name": "absent", "uid": kind})
        };
        let mut pod = yaml(POD);
        pod["metadata"]["ownerReferences"] = words(KINDS).into_iter().map(reference).collect();
        self.scene.admin.put("pods", "crowd", pod).await;
        eventually("16 kinds are followed beside maps and pods", async || {
            equal(self.scene.cache().stats().len(), 18)
        })
        .await;
    }
}

#[tokio::test]
async fn a_change_during_an_outage_of_discovery_wakes_after_it() {
    let tree = Tree::new("tree-outage").await;
    tree.pod_during_an_outage("links.outage.test").await;
    tree.heal_wakes_top().await;
}

#[tokio::test]
async fn a_delete_during_an_outage_of_discovery_wakes_after_it() {
    let tree = Tree::new("tree-deleted").await;
    tree.pod_during_an_outage("links.deleted.test").await;
    tree.delete_pod("p").await;
    tree.catch_up().await;
    tree.heal_wakes_top().await;
}

#[tokio::test]
async fn a_kind_that_no_descendant_leads_to_gives_up_its_slot() {
    let tree = Tree::new("tree-slots").await;
    tree.fill_every_slot().await;
    tree.delete_pod("crowd").await;
    let replica_set = child_of(&tree.top, &workload("web"));
    let link = tree
        .scene
        .admin
        .put("replicasets", "web", replica_set)
        .await;
    tree.scene.log.wakes("top", tree.pod("p", &link)).await;
    assert_eq!(tree.scene.cache().stats().len(), 18);
}

#[tokio::test]
async fn a_change_that_found_no_slot_wakes_once_there_is_one() {
    let tree = Tree::new("tree-full").await;
    tree.fill_every_slot().await;
    let replica_set = child_of(&tree.top, &workload("web"));
    let link = tree
        .scene
        .admin
        .put("replicasets", "web", replica_set)
        .await;
    tree.pod("p", &link).await;
    tree.catch_up().await;
    assert_eq!(tree.watches("replicasets"), 0);
    tree.scene.log.wakes("top", tree.delete_pod("crowd")).await;
}

#[tokio::test]
async fn an_object_of_the_primary_kind_between_wakes_the_one_above() {
    let tree = Tree::new("tree-nested").await;
    let Scene {
        admin, proxy, log, ..
    } = &tree.scene;
    // The pod is then seen before its owner.
    proxy.delay("configmaps", seconds(2));
    let below = async {
        let body = child_of(&tree.top, "{}");
        let middle = admin.put("configmaps", "middle", body).await;
        tree.pod("p", &middle).await;
    };
    log.wakes("top", below).await;
}

#[tokio::test]
async fn an_owner_behind_many_other_references_is_woken() {
    let tree = Tree::new("tree-wide").await;
    let other = |number| {
        let uid = format!("other-{number}");
        json!({"apiVersion": "v1", "kind": "Service", "name": "absent", "uid": uid})
    };
    let mut pod = yaml(POD);
    pod["metadata"]["ownerReferences"] =
        (0..200).map(other).chain([reference(&tree.top)]).collect();
    let Scene { admin, log, .. } = &tree.scene;
    log.wakes("top", admin.put("pods", "p", pod)).await;
}

#[tokio::test]
async fn the_kinds_between_leave_a_namespace_with_the_descendants() {
    let tree = Tree::new("tree-left").await;
    let link = tree.scene.admin.replica_set().await;
    tree.pod("p", &link).await;
    eventually("both kinds are followed", async || {
        equal(tree.watches("deployments"), 1)
    })
    .await;
    tree.delete_pod("p").await;
    tree.catch_up().await;
    tree.pods.set_namespaces(Namespaces::none());
    eventually("neither is watched", async || {
        equal(tree.watches("replicasets") + tree.watches("deployments"), 0)
    })
    .await;
}
