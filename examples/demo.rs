//! The operator end to end on a local control plane. Run it with `scripts/demo`.

use std::{
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use watchkeeper::{
    BoxError,
    connection::{Connection, Endpoint},
    controller::shutdown_signal,
    testing::{ControlPlane, Process, find_binary, free_port, within},
};

const PATIENCE: Duration = Duration::from_secs(180);
const WORKLOADS: &str = "
apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: web}]}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: shop}
spec:
  selector: {matchLabels: {app: db}}
  template: {metadata: {labels: {app: db}}, spec: {containers: [{name: db, image: db}]}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: report, namespace: shop}
spec:
  schedule: '@yearly'
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: report, image: report}]}}}}
---
apiVersion: v1
kind: Namespace
metadata: {name: team}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: small, namespace: team}
spec: {hard: {pods: 3}}
";

/// Two namespaces that share two CPUs.
const BUDGET: &str = "
apiVersion: v1
kind: Namespace
metadata: {name: api, labels: {team: data}}
---
apiVersion: v1
kind: Namespace
metadata: {name: batch, labels: {team: data}}
---
apiVersion: watchkeeper.dev/v1
kind: SharedQuota
metadata: {name: data}
spec:
  namespaces: {selector: {matchLabels: {team: data}}}
  hard: {requests.cpu: 2}
  enforcement: Deny
";
const HUNGRY: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: NAME, namespace: NAME}
spec:
  replicas: REPLICAS
  selector: {matchLabels: {app: NAME}}
  template:
    metadata: {labels: {app: NAME}}
    spec: {containers: [{name: main, image: main, resources: {requests: {cpu: 750m}}}]}
";

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let check = match std::env::args().nth(1).as_deref() {
        None => false,
        Some("--check") => true,
        Some(other) => {
            return Err(format!("unknown argument {other}; the only one is --check").into());
        }
    };
    // The binary is built beside the directory of examples.
    let binary = std::env::current_exe()?
        .ancestors()
        .nth(2)
        .ok_or("no target directory")?
        .join("watchkeeper");
    tokio::select! {
        result = run_demo(binary, check) => result,
        () = shutdown_signal() => if check { Err("interrupted".into()) } else { Ok(()) },
    }
}

async fn run_demo(binary: PathBuf, check: bool) -> Result<(), BoxError> {
    step("Starting etcd, kube-apiserver and kube-controller-manager on loopback");
    let plane = ControlPlane::builder().controllers("*").start().await?;
    let demo = Demo {
        binary,
        address: format!("127.0.0.1:{}", free_port()?),
        log: plane.directory().join("watchkeeper.log"),
        plane,
    };
    demo.install_chart()?;
    let _operator = demo.start_operator()?;
    demo.create_workloads().await?;
    demo.show_owners().await?;
    demo.share_budget().await?;
    demo.leak_quota().await?;
    demo.show_release().await?;

    if check {
        step("Every result was as expected");
        return Ok(());
    }
    demo.invite_to_explore()?;
    std::future::pending().await
}

struct Demo {
    plane: ControlPlane,
    /// The operator's program.
    binary: PathBuf,
    /// Where the operator serves its metrics.
    address: String,
    /// The operator's log.
    log: PathBuf,
}

impl Demo {
    fn install_chart(&self) -> Result<(), BoxError> {
        step(
            "helm install watchkeeper charts/watchkeeper --set quota.mode=Replenish,webhook.enabled=true",
        );
        self.run(
            "helm",
            "install watchkeeper charts/watchkeeper -n watchkeeper --create-namespace \
             --set quota.mode=Replenish,webhook.enabled=true",
        )?;
        Ok(())
    }

    fn start_operator(&self) -> Result<Process, BoxError> {
        step(
            "There is no kubelet, so running the Deployment's arguments here, under its ServiceAccount",
        );
        let account = self.pod_template_field("serviceAccountName")?;
        let token = self.kubectl(&format!(
            "create token {account} -n watchkeeper --duration 24h"
        ))?;
        let endpoint = self.plane.endpoint().token(token.trim());
        let kubeconfig = self.plane.write_kubeconfig("operator", endpoint)?;

        let arguments = self.pod_template_field("containers[0].args")?;
        let mut arguments: Vec<String> = serde_json::from_str(&arguments)?;
        arguments.retain(|argument| !argument.contains("-addr="));
        let webhook = format!("127.0.0.1:{}", free_port()?);
        arguments.push(format!("--webhook-addr={webhook}"));
        arguments.push(format!("--webhook-url=https://{webhook}"));
        arguments.push(format!("--metrics-addr={}", self.address));
        arguments.push(format!("--kubeconfig={}", kubeconfig.display()));
        Ok(Process::spawn(&self.binary, &arguments, &self.log)?)
    }

    async fn create_workloads(&self) -> Result<(), BoxError> {
        step("Creating a few workloads and a quota, and waiting for the FollowSet to be ready");
        self.plane.apply(WORKLOADS).await?;
        self.kubectl("create job report-now --from cronjob/report -n shop")?;
        self.kubectl("wait followset/default --for condition=Ready --timeout 120s")?;
        print!("{}", self.kubectl("get followsets")?);
        let rows =
            r#"{range.status.resources[*]}{.resource}{"\t"}{.state}{"\t"}{.objects}{"\n"}{end}"#;
        let resources = self.kubectl(&format!("get followset default -o jsonpath={rows}"))?;
        print!("{resources}");
        Ok(())
    }

    async fn show_owners(&self) -> Result<(), BoxError> {
        step("Waiting for each pod's top-level owner in /metrics");
        let endpoint = Endpoint::new(format!("http://{}", self.address));
        let scraper = Connection::open(endpoint.into()).await?.client();
        let owners = within(PATIENCE, "four pods have their owners", async || {
            let request = http::Request::get("/metrics").body(Vec::new())?;
            owner_series(&scraper.request_text(request).await?)
        });
        println!("{}", owners.await);
        let table = self.run(&self.binary, "owner pods -n shop")?;
        print!("$ watchkeeper owner pods -n shop\n{table}");
        Ok(())
    }

    async fn share_budget(&self) -> Result<(), BoxError> {
        step("Sharing 2 CPUs between two namespaces, whose Deployments want three pods of 750m");
        self.plane.apply(BUDGET).await?;
        within(PATIENCE, "the budget is enforced", async || {
            let trial = self.kubectl("run trial --image main -n batch --dry-run=server");
            trial.is_err_and(|refusal| refusal.to_string().contains("must specify"))
        })
        .await;
        for (name, replicas, used) in [("batch", "1", "750m"), ("api", "2", "1500m")] {
            self.plane
                .apply(&HUNGRY.replace("NAME", name).replace("REPLICAS", replicas))
                .await?;
            within(PATIENCE, "its pod is counted", async || {
                let total =
                    self.kubectl(r"get sharedquota data -o jsonpath={.status.used.requests\.cpu}");
                total.is_ok_and(|total| total == used)
            })
            .await;
        }
        let blocked = within(PATIENCE, "the third pod is blocked", async || {
            let printed = self.run(&self.binary, "blocked -n api");
            printed
                .ok()
                .filter(|printed| printed.contains("750m    500m   shortage"))
        });
        print!("$ watchkeeper blocked -n api\n{}", blocked.await);
        Ok(())
    }

    async fn leak_quota(&self) -> Result<(), BoxError> {
        step(
            "Leaking quota: under a limit of 3, one pod is created and its name is tried twice more",
        );
        within(PATIENCE, "the quota is in force", async || {
            self.has_used("0")
        })
        .await;
        self.create_pod("app")?;
        let is_full = async || self.create_pod("app").is_err() && self.has_used("3");
        within(PATIENCE, "the quota is full", is_full).await;
        match self.create_pod("other") {
            Ok(_) => return Err("the leak did not block a pod".into()),
            Err(refusal) => println!("A second pod is now refused: {refusal}"),
        }
        print!(
            "$ watchkeeper quota -n team\n{}",
            self.run(&self.binary, "quota -n team")?
        );
        Ok(())
    }

    async fn show_release(&self) -> Result<(), BoxError> {
        step("Waiting about 40 s, until no write that was charged can still be on its way");
        within(PATIENCE, "the leak is released", async || {
            self.has_used("1")
        })
        .await;
        let events = "get events -n team --field-selector reason=Replenished -o jsonpath={.items[*].message}";
        let message = within(PATIENCE, "there is an Event", async || {
            self.kubectl(events).ok().filter(|text| !text.is_empty())
        });
        println!("{}", message.await);
        print!(
            "{}",
            self.run(&self.binary, "quota -n team --fail-on-drift")?
        );
        print!("{}", self.create_pod("other")?);
        Ok(())
    }

    fn invite_to_explore(&self) -> Result<(), BoxError> {
        step("Explore from another terminal, and press Ctrl-C here to remove everything");
        let kubectl = find_binary("kubectl")?;
        println!("export KUBECONFIG={}", self.plane.kubeconfig().display());
        println!("{} get followset default -o yaml", kubectl.display());
        println!("{} owner pod/db-0 -n shop", self.binary.display());
        println!("curl http://{}/metrics", self.address);
        println!("tail -f {}", self.log.display());
        Ok(())
    }

    /// A field of the pod spec in the chart's Deployment.
    fn pod_template_field(&self, path: &str) -> Result<String, BoxError> {
        self.kubectl(&format!(
            "get deployment watchkeeper -n watchkeeper -o jsonpath={{.spec.template.spec.{path}}}"
        ))
    }

    /// Whether the quota records this many pods.
    fn has_used(&self, pods: &str) -> bool {
        let used = self.kubectl("get quota small -n team -o jsonpath={.status.used.pods}");
        used.is_ok_and(|used| used == pods)
    }

    fn create_pod(&self, name: &str) -> Result<String, BoxError> {
        self.kubectl(&format!("run {name} --image app -n team"))
    }

    fn kubectl(&self, line: &str) -> Result<String, BoxError> {
        self.run("kubectl", line)
    }

    /// Runs a program as the administrator. Returns its output, or its complaint as an error.
    fn run(&self, program: impl AsRef<Path>, line: &str) -> Result<String, BoxError> {
        let output = Command::new(find_binary(program)?)
            .args(line.split_whitespace())
            .env("KUBECONFIG", self.plane.kubeconfig())
            .env("HOME", self.plane.directory())
            .env_remove("WATCHKEEPER_KUBECONFIG")
            .output()?;
        if !output.status.success() {
            return Err(String::from_utf8_lossy(&output.stderr).trim().into());
        }
        Ok(String::from_utf8(output.stdout)?)
    }
}

/// The series that name the owners of the shop's pods, once all four are there.
fn owner_series(metrics: &str) -> Result<String, BoxError> {
    let lines: Vec<&str> = metrics
        .lines()
        .filter(|line| line.starts_with("watchkeeper_pod_owner_info") && line.contains("\"shop\""))
        .collect();
    for (kind, pods) in [("Deployment", 2), ("StatefulSet", 1), ("CronJob", 1)] {
        let label = format!("owner_kind=\"{kind}\"");
        let found = lines.iter().filter(|line| line.contains(&label)).count();
        if found != pods {
            return Err(format!("{found} of {pods} pods have a {kind}").into());
        }
    }
    Ok(lines.join("\n"))
}

fn step(text: &str) {
    println!("\n==> {text}");
}
