//! Does a kubelet's work for the chart's pods, with the real binary in place of their container.

use watchkeeper::{connection::Endpoint, testing::free_port};

use super::*;

/// The namespace `watchkeeper`, which admits only pods of the `restricted` level.
pub async fn restricted_namespace(plane: &ControlPlane) -> Admin {
    let home = Admin::new(plane, "watchkeeper").await;
    let labels = "metadata: {labels: {pod-security.kubernetes.io/enforce: restricted}}";
    home.merge("namespaces", "watchkeeper", labels).await;
    let refusal = home.create("pods", "lax", POD).await.unwrap_err();
    assert_contains(refusal, "violates PodSecurity");
    home
}

/// What a container is started with.
struct Container {
    endpoint: Endpoint,
    arguments: Vec<String>,
}

impl Container {
    /// The container of a Deployment or a Job, under its ServiceAccount and on free loopback ports.
    async fn of(plane: &ControlPlane, home: &Admin, resource: &str, name: &str) -> Self {
        let object = eventually(name, async || {
            Some(home.get(resource, name).await).filter(Value::is_object)
        })
        .await;
        let pod = &object["spec"]["template"]["spec"];
        home.create(
            "pods",
            &format!("restricted-{}", fastrand::u32(..)),
            json!({"spec": pod}),
        )
        .await
        .expect("the pod is not restricted");
        let account = pod["serviceAccountName"].as_str().unwrap();
        let token = eventually("its account exists", async || {
            plane.token_of(&home.namespace, account, &[]).await
        })
        .await;
        let on_loopback = |flag: &Value| match flag.as_str().unwrap().split_once("-addr=") {
            Some((name, _)) => format!("{name}-addr=127.0.0.1:{}", free_port().unwrap()),
            None => flag.as_str().unwrap().into(),
        };
        Self {
            endpoint: plane.endpoint().token(&token),
            arguments: pod["containers"][0]["args"]
                .as_array()
                .unwrap()
                .iter()
                .map(on_loopback)
                .collect(),
        }
    }

    fn arguments(&self) -> Vec<&str> {
        self.arguments.iter().map(String::as_str).collect()
    }

    async fn start(self, plane: &ControlPlane, home: &Admin) -> Operator {
        // The chart's bindings may be applied after its Deployment.
        let kubeconfig = plane
            .write_kubeconfig("container", self.endpoint.clone())
            .unwrap();
        let question = ["-n", &home.namespace, "auth", "can-i", "create", "leases"];
        eventually("it may start", async || {
            run("kubectl", &kubeconfig, &question).await.code == 0
        })
        .await;
        Operator::with_arguments(plane, self.endpoint.clone(), &self.arguments()).await
    }
}

/// Starts one replica of a Deployment.
pub async fn run_deployment(plane: &ControlPlane, home: &Admin, name: &str) -> Operator {
    Container::of(plane, home, "deployments", name)
        .await
        .start(plane, home)
        .await
}

/// Like [`run_deployment`]. The API server calls the webhook directly, as no Service leads to it.
pub async fn run_deployment_with_webhook(
    plane: &ControlPlane,
    home: &Admin,
    name: &str,
) -> Operator {
    let mut container = Container::of(plane, home, "deployments", name).await;
    let address = container
        .arguments
        .iter()
        .find_map(|flag| flag.strip_prefix("--webhook-addr="))
        .unwrap();
    container
        .arguments
        .push(format!("--webhook-url=https://{address}"));
    container.start(plane, home).await
}

/// Waits for a Job, runs it and marks it complete.
pub async fn run_job(plane: &ControlPlane, home: &Admin, name: &str) {
    let container = Container::of(plane, home, "jobs", name).await;
    let kubeconfig = plane
        .write_kubeconfig("job", container.endpoint.clone())
        .unwrap();
    run(BINARY, kubeconfig, &container.arguments()).await.ok();
    let time = "2026-01-01T00:00:00Z";
    let done =
        ["SuccessCriteriaMet", "Complete"].map(|kind| json!({"type": kind, "status": "True"}));
    let status =
        json!({"startTime": time, "completionTime": time, "succeeded": 1, "conditions": done});
    // Helm starts to watch the Job only after it has created it.
    tokio::time::sleep(seconds(1)).await;
    home.patch("jobs", &format!("{name}/status"), json!({"status": status}))
        .await
        .unwrap();
}
