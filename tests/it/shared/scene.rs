//! A team whose namespaces have a label, and an operator that follows them.

use std::fmt::Display;

use futures::future::join_all;
use watchkeeper::connection::Endpoint;

use crate::support::*;

/// Its namespaces are called `NAME-…`, and so are the SharedQuotas beside `NAME`.
pub struct Team<'a> {
    pub plane: &'a ControlPlane,
    /// The operator's namespace, which is called `NAME`.
    pub home: Admin,
    pub service: Service,
}

impl<'a> Team<'a> {
    pub async fn new(name: &str) -> Self {
        Self::on(shared().await, name).await
    }

    pub async fn on(plane: &'a ControlPlane, name: &str) -> Self {
        let home = Admin::new(plane, name).await;
        let spec = json!({"namespaces": {"include": [format!("{name}*")]}, "quota": {}});
        home.declare("followsets", name, spec).await;
        Self {
            plane,
            home,
            service: Service::start().await,
        }
    }

    pub fn name(&self) -> &str {
        &self.home.namespace
    }

    /// Creates the namespace `NAME-suffix`, with the team's label from the start.
    pub async fn member(&self, suffix: impl Display) -> Admin {
        self.labelled(&format!("{}-{suffix}", self.name())).await
    }

    pub async fn labelled(&self, namespace: &str) -> Admin {
        let body = json!({"metadata": {"labels": {"team": self.name()}}});
        self.home.put("namespaces", namespace, body).await;
        self.home.within(namespace).await
    }

    pub async fn replica(&self, more: &str) -> Operator {
        self.replica_through(self.plane.endpoint(), more).await
    }

    pub async fn replica_through(&self, endpoint: Endpoint, more: &str) -> Operator {
        self.service
            .replica(self.plane, endpoint, &self.home, more)
            .await
    }

    /// Declares a SharedQuota with these fields. By default it denies, in the team's namespaces.
    pub async fn declare(&self, name: &str, fields: &str) {
        let mut spec = yaml(&format!("{{{fields}}}"));
        let defaults = json!({
            "namespaces": {"selector": {"matchLabels": {"team": self.name()}}},
            "enforcement": "Deny",
        });
        for (field, value) in defaults.as_object().unwrap() {
            if spec[field].is_null() {
                spec[field] = value.clone();
            }
        }
        self.home.declare("sharedquotas", name, spec).await;
    }

    /// Declares the team's own, and waits until it is registered.
    pub async fn limit(&self, fields: &str) {
        self.declare(self.name(), fields).await;
        self.has("Enforced", "Enforced").await;
    }

    pub async fn has(&self, condition: &str, reason: &str) -> Value {
        self.home
            .condition(SHARED, self.name(), condition, reason)
            .await
    }

    pub async fn comes_to_use(&self, key: &str, amount: &str) {
        let pointer = format!("/status/used/{}", key.replace('/', "~1"));
        self.home
            .comes_to_have(SHARED, self.name(), &pointer, amount)
            .await;
    }

    /// The open reservations of a SharedQuota.
    pub async fn reservations(&self, name: &str) -> Vec<Value> {
        let record = format!("watchkeeper.shared.{name}");
        let record = self.home.get("configmaps", &record).await;
        let record = yaml(record["data"]["reservations.json"].as_str().unwrap());
        record["open"].as_array().unwrap().clone()
    }

    pub async fn reservations_settle(&self) {
        within(2 * MINUTE, "the reservations are settled", async || {
            equal(self.reservations(self.name()).await.len(), 0)
        })
        .await;
    }
}

/// A pod whose one container requests this much CPU.
pub fn pod_of(cpu: &str) -> String {
    format!(
        "spec: {{containers: [{{name: c, image: i, resources: {{requests: {{cpu: '{cpu}'}}}}}}]}}"
    )
}

/// Waits until the API server calls the webhook, which refuses a dry run of this.
pub async fn comes_to_refuse(member: &Admin, resource: &str, body: &str, part: &str) {
    eventually(part, async || {
        let outcome = member.dry_create(resource, "probe", body).await;
        containing(format!("{outcome:?}"), part)
    })
    .await;
}

pub async fn comes_to_limit_cpu(member: &Admin) {
    comes_to_refuse(member, "pods", &pod_of("1000"), "SharedQuota").await;
}

/// Creates so many pods of one CPU in each namespace at once, and returns the refusals.
pub async fn wave(members: &[Admin], prefix: &str, each: usize) -> Vec<String> {
    let mut creates = Vec::new();
    for number in 0..each {
        for member in members {
            let name = format!("{prefix}{number}");
            creates.push(async move { member.create("pods", &name, pod_of("1")).await });
        }
    }
    let outcomes = join_all(creates).await;
    outcomes.into_iter().filter_map(Result::err).collect()
}

pub async fn count_pods(members: &[Admin]) -> usize {
    let lists = join_all(members.iter().map(|member| member.list("pods"))).await;
    lists.iter().map(Vec::len).sum()
}
