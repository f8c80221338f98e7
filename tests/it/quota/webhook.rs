//! The scene of the tests of enforcement: replicas of the webhook behind a stand-in for a Service.

use watchkeeper::connection::Endpoint;

use crate::support::*;

pub const FIVE: &str = "x.test/instances: 5";
const CONFIGURATIONS: &str = "validatingwebhookconfigurations";

/// An operator's home and a tenant's namespace, both under a quota, and a resource of their own.
pub struct Scene<'a> {
    pub plane: &'a ControlPlane,
    pub home: Admin,
    pub tenant: Admin,
    pub resource: String,
    pub service: Service,
}

impl<'a> Scene<'a> {
    /// It follows every namespace whose name starts with `name`.
    pub async fn new(name: &str, hard: &str) -> Self {
        Self::on(shared().await, name, hard).await
    }

    pub async fn on(plane: &'a ControlPlane, name: &str, hard: &str) -> Self {
        let home = Admin::new(plane, name).await;
        let tenant = home.within(&format!("{name}-tenant")).await;
        let resource = format!("databases.{name}.test");
        home.crd(&resource, "scale").await;
        let spec = json!({"namespaces": {"include": [format!("{name}*")]}, "quota": {}});
        home.declare("followsets", name, spec).await;
        home.limit(hard).await;
        tenant.limit(hard).await;
        Self {
            plane,
            home,
            tenant,
            resource,
            service: Service::start().await,
        }
    }

    /// With one replica, which enforces `x.test/instances`.
    pub async fn enforcing(name: &str, hard: &str) -> (Self, Operator) {
        let scene = Self::new(name, hard).await;
        let operator = scene.replica(scene.plane.endpoint(), "").await;
        scene.enforce_instances().await;
        (scene, operator)
    }

    pub async fn replica(&self, endpoint: Endpoint, more: &str) -> Operator {
        self.service
            .replica(self.plane, endpoint, &self.home, more)
            .await
    }

    /// Declares a rule for `x.test/KEY`, and waits until it is enforced.
    pub async fn rule(&self, key: &str, enforcement: &str, field: &str, expression: &str) {
        let name = format!("{}-{key}", self.home.namespace);
        let spec = json!({
            "key": format!("x.test/{key}"),
            "resource": self.resource,
            "enforcement": enforcement,
            field: expression,
        });
        self.home.declare("quotarules", &name, spec).await;
        self.home
            .condition(RULES, &name, "Enforced", "Enforced")
            .await;
    }

    /// Declares the rule for `x.test/instances`, and waits until the API server calls the webhook.
    pub async fn enforce_instances(&self) {
        self.rule("instances", "Deny", "sum", "object.spec.instances")
            .await;
        self.comes_to_answer("{instances: 999999999}", "exceeded quota")
            .await;
    }

    /// The name of the rule for `x.test/instances`.
    pub fn rule_name(&self) -> String {
        format!("{}-instances", self.home.namespace)
    }

    /// Declares that rule, with these fields in addition or instead. It waits for nothing.
    pub async fn declare_instances(&self, fields: &str) {
        let mut spec =
            yaml("{key: x.test/instances, sum: object.spec.instances, enforcement: Deny}");
        spec["resource"] = self.resource.as_str().into();
        for (name, value) in yaml(&format!("{{{fields}}}")).as_object().unwrap() {
            spec[name] = value.clone();
        }
        self.home
            .declare("quotarules", &self.rule_name(), spec)
            .await;
    }

    /// A replica that enforces the rule with such fields.
    pub async fn enforcing_with(&self, fields: &str) -> Operator {
        self.declare_instances(fields).await;
        let operator = self.replica(self.plane.endpoint(), "").await;
        self.rule_has("Enforced", "Enforced").await;
        self.comes_to_refuse("{instances: 999}").await;
        operator
    }

    pub async fn edit_rule(&self, patch: &str) -> Result<Value, String> {
        self.home.patch(RULES, &self.rule_name(), patch).await
    }

    pub async fn rule_has(&self, condition: &str, reason: &str) -> Value {
        let name = self.rule_name();
        self.home.condition(RULES, &name, condition, reason).await
    }

    /// Kills the only replica.
    pub fn stop(&self, operator: Operator) {
        drop(operator);
        self.service.backends.lock().clear();
    }

    fn configuration_name(&self) -> String {
        format!("watchkeeper.{}", self.home.namespace)
    }

    /// The first webhook of the configuration.
    pub async fn webhook(&self) -> Value {
        let name = self.configuration_name();
        self.home.get(CONFIGURATIONS, &name).await["webhooks"][0].clone()
    }

    /// Empties the configuration, until the leader writes it again.
    pub async fn let_everything_through(&self) {
        let name = self.configuration_name();
        self.home.merge(CONFIGURATIONS, &name, "webhooks: []").await;
    }

    pub async fn uninstall_crd(&self) {
        self.home.delete("crds", &self.resource).await;
        eventually("the CRD is gone", async || {
            self.home.get("crds", &self.resource).await.is_null()
        })
        .await;
    }

    /// The tenant's collection in one version.
    pub fn path(&self, version: &str) -> String {
        let (plural, group) = self.resource.split_once('.').unwrap();
        let namespace = &self.tenant.namespace;
        format!("/apis/{group}/{version}/namespaces/{namespace}/{plural}")
    }

    pub async fn comes_to_refuse(&self, spec: &str) {
        self.comes_to_answer(spec, "exceeded quota").await;
    }

    /// Waits until kubectl's output for a dry run, which also shows warnings, has `part`.
    pub async fn comes_to_answer(&self, spec: &str, part: &str) -> String {
        let (_, group) = self.resource.split_once('.').unwrap();
        let manifest = json!({
            "apiVersion": format!("{group}/v1"),
            "kind": "Database",
            "metadata": {"name": "dry", "namespace": self.tenant.namespace},
            "spec": yaml(spec),
        });
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, manifest.to_string()).unwrap();
        let line = format!(
            "create --validate=false --dry-run=server -f {}",
            file.path().display()
        );
        eventually(&format!("a dry run says {part}"), async || {
            let ran = run("kubectl", self.plane.kubeconfig(), &words(&line)).await;
            let output = ran.out + &ran.err;
            containing(&output, part).map(|()| output)
        })
        .await
    }

    pub async fn create(&self, name: &str, spec: &str) -> Result<Value, String> {
        self.tenant
            .create(&self.resource, name, format!("spec: {spec}"))
            .await
    }

    pub async fn change(&self, name: &str, patch: &str) -> Result<Value, String> {
        self.tenant.patch(&self.resource, name, patch).await
    }

    /// The tenant's record of reservations, or null.
    pub async fn record(&self) -> Value {
        let name = format!("watchkeeper-reservations-{}", self.tenant.namespace);
        let map = self.home.get("configmaps", &name).await;
        let text = map["data"]["reservations.json"].as_str();
        text.map_or(Value::Null, |text| serde_json::from_str(text).unwrap())
    }

    pub async fn reservations_settle(&self) {
        eventually("the reservations have settled", async || {
            equal(&self.record().await["open"], &json!([]))
        })
        .await;
    }

    /// The secret parts of the webhook's path, of which the second is the one in use.
    pub async fn path_tokens(&self) -> Vec<String> {
        let tokens = api::secret_part(&self.home, "tokens").await;
        let tokens: Vec<String> = tokens.split_whitespace().map(String::from).collect();
        assert!(tokens.len() >= 2);
        tokens
    }

    /// A client that trusts the webhook, and has no credentials.
    pub async fn stranger(&self) -> kube::Client {
        api::client(&self.home, self.service.port, "").await
    }
}
