//! A controller of Parents, whose specs say what it declares for them.

use std::sync::Arc;

use kube::core::DynamicObject;
use tokio::sync::OnceCell;
use watchkeeper::{
    BoxError,
    cache::{Scope, View},
    cluster::{Child, Cluster},
    controller::{Action, Controller, Declaring, Terminal, Turn},
};

use crate::{controller::scene::Scene, support::*};

pub const PARENTS: &str = "parents.declared.example.com";
/// A custom resource with no schema, as a child.
pub const TOYS: &str = "toys.declared.example.com";

pub struct Context {
    log: Log,
    remote: Option<Cluster>,
}

/// Each of `spec.children` is an object, which may have the options of a child under `options`.
async fn reconcile(
    parent: Arc<DynamicObject>,
    turn: Turn,
    context: Arc<Context>,
) -> Result<Action, BoxError> {
    let spec = &parent.data["spec"];
    context.log.note(parent.metadata.name.as_deref().unwrap());
    for object in spec["children"].as_array().into_iter().flatten() {
        let mut object = object.clone();
        let options = object
            .as_object_mut()
            .unwrap()
            .remove("options")
            .unwrap_or_default();
        let mut child = Child::new(object).stage(options["stage"].as_i64().unwrap_or(0) as i32);
        if options["adopt"] == true {
            child = child.adopt();
        }
        if options["remote"] == true {
            child = child.in_cluster(context.remote.as_ref().unwrap());
        }
        if options["needsDone"] == true {
            child = child.ready_when(|object: &Value| object["status"]["done"] == true);
        }
        turn.child(child);
    }
    for (name, value) in spec["status"].as_object().into_iter().flatten() {
        turn.status_field(name, value.clone());
    }
    match spec["then"].as_str() {
        Some("fail") => return Err(format!("try {} failed", context.log.lines().len()).into()),
        Some("giveUp") => return Err(Terminal::because("Hopeless", "it cannot work").into()),
        Some("panic") => panic!("as the spec asks"),
        Some("hang") => std::future::pending().await,
        Some("keep") => turn.keep_children(),
        Some("doubt") => turn.condition("Certified", None, "Pending", "no answer yet"),
        Some("count") => turn.status_field("applied", turn.apply_children().await?.len()),
        _ => {}
    }
    Ok(Action::await_change())
}

pub fn map(name: &str, data: &str) -> String {
    format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}, {data}}}")
}

pub fn toy(name: &str, fields: &str) -> String {
    format!(
        "{{apiVersion: declared.example.com/v1, kind: Toy, metadata: {{name: {name}}}, {fields}}}"
    )
}

impl Scene {
    /// With the CRDs, and no controller yet.
    pub async fn of_parents(namespace: &str) -> Self {
        static DEFINED: OnceCell<()> = OnceCell::const_new();
        let scene = Self::new(namespace).await;
        let define = async || {
            scene.admin.crd(PARENTS, "").await;
            scene.admin.crd(TOYS, "").await;
        };
        DEFINED.get_or_init(define).await;
        scene
    }

    /// With a running controller whose children are of these resources.
    pub async fn of_family(namespace: &str, resources: &[&str]) -> Self {
        let scene = Self::of_parents(namespace).await;
        scene.start(scene.declaring(resources), None);
        scene
    }

    pub fn view(&self, resource: &str, scope: Scope) -> View {
        self.cache()
            .follow_resource(resource.parse().unwrap(), scope)
    }

    pub fn declaring(&self, resources: &[&str]) -> Declaring<DynamicObject> {
        let parents = self.view(PARENTS, self.admin.here());
        let mut controller = Controller::new("family", &parents)
            .timeout(seconds(5))
            .declaring();
        for resource in resources {
            controller = controller.children(&self.view(resource, self.admin.here()));
        }
        controller
    }

    pub fn start(&self, controller: Declaring<DynamicObject>, remote: Option<Cluster>) {
        let log = self.log.clone();
        let job = controller.reconcile(reconcile, Arc::new(Context { log, remote }));
        self.runtime.add(job).unwrap();
    }

    /// Sets a Parent's spec, and returns its `Ready` once that is about this spec and has this reason.
    pub async fn parent(&self, name: &str, spec: &str, reason: &str) -> Value {
        self.admin
            .put(PARENTS, name, format!("spec: {{{spec}}}"))
            .await;
        self.ready_of(name, reason).await
    }

    /// The Parent `p`, with these children.
    pub async fn declare(&self, children: &[&str], reason: &str) -> Value {
        let spec = format!("children: [{}]", children.join(", "));
        self.parent("p", &spec, reason).await
    }

    pub async fn ready_of(&self, name: &str, reason: &str) -> Value {
        eventually(&format!("{name} is {reason}"), async || {
            let parent = self.admin.get(PARENTS, name).await;
            let status = &parent["status"];
            let ready = &status["conditions"]
                .as_array()
                .into_iter()
                .flatten()
                .find(|condition| condition["type"] == "Ready");
            match ready {
                Some(ready)
                    if ready["reason"] == reason
                        && status["observedGeneration"] == parent["metadata"]["generation"] =>
                {
                    Ok((*ready).clone())
                }
                _ => Err(status.to_string()),
            }
        })
        .await
    }

    /// The requests of the controller that could change something.
    pub fn writes(&self) -> usize {
        let methods = ["PATCH ", "POST ", "PUT ", "DELETE "];
        methods
            .map(|method| self.proxy.count(&[method]))
            .iter()
            .sum()
    }
}

impl Admin {
    pub async fn comes_to_lack(&self, resource: &str, name: &str) {
        eventually(&format!("{name} is gone"), async || {
            self.get(resource, name).await.is_null()
        })
        .await;
    }

    pub async fn has(&self, resource: &str, name: &str) -> bool {
        self.get(resource, name).await.is_object()
    }
}
