//! The operator end to end on a local control plane. Run it with `scripts/demo`.

use std::{path::Path, process::Command, time::Duration};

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
        result = demo(&binary, check) => result,
        () = shutdown_signal() => if check { Err("interrupted".into()) } else { Ok(()) },
    }
}

async fn demo(binary: &Path, check: bool) -> Result<(), BoxError> {
    step("Starting etcd, kube-apiserver and kube-controller-manager on loopback");
    let plane = ControlPlane::builder().controllers("*").start().await?;
    let tool = |name: &str, line: &str| run(&plane, name.as_ref(), line);

    step("helm install watchkeeper charts/watchkeeper --set quota.mode=Replenish");
    tool(
        "helm",
        "install watchkeeper charts/watchkeeper -n watchkeeper --create-namespace --set quota.mode=Replenish",
    )?;

    step(
        "There is no kubelet, so running the Deployment's arguments here, under its ServiceAccount",
    );
    let pod = "get deployment watchkeeper -n watchkeeper -o jsonpath={.spec.template.spec";
    let account = tool("kubectl", &format!("{pod}.serviceAccountName}}"))?;
    let endpoint = plane.endpoint().token(
        tool(
            "kubectl",
            &format!("create token {account} -n watchkeeper --duration 24h"),
        )?
        .trim(),
    );
    let address = format!("127.0.0.1:{}", free_port()?);
    let mut arguments: Vec<String> =
        serde_json::from_str(&tool("kubectl", &format!("{pod}.containers[0].args}}"))?)?;
    arguments.retain(|argument| !argument.starts_with("--metrics-addr"));
    arguments.push(format!("--metrics-addr={address}"));
    arguments.push(format!(
        "--kubeconfig={}",
        plane.write_kubeconfig("operator", endpoint)?.display()
    ));
    let log = plane.directory().join("watchkeeper.log");
    let _operator = Process::spawn(binary, &arguments, &log)?;

    step("Creating a few workloads and a quota, and waiting for the FollowSet to be ready");
    plane.apply(WORKLOADS).await?;
    tool(
        "kubectl",
        "create job report-now --from cronjob/report -n shop",
    )?;
    tool(
        "kubectl",
        "wait followset/default --for condition=Ready --timeout 120s",
    )?;
    print!("{}", tool("kubectl", "get followsets")?);
    let rows = r#"{range.status.resources[*]}{.resource}{"\t"}{.state}{"\t"}{.objects}{"\n"}{end}"#;
    print!(
        "{}",
        tool(
            "kubectl",
            &format!("get followset default -o jsonpath={rows}")
        )?
    );

    step("Waiting for each pod's top-level owner in /metrics");
    let scraper = Connection::open(Endpoint::new(format!("http://{address}")).into())
        .await?
        .client();
    let owners = within(PATIENCE, "four pods have their owners", async || {
        let metrics = scraper
            .request_text(http::Request::get("/metrics").body(Vec::new()).ok()?)
            .await
            .ok()?;
        let is_wanted = |line: &&str| {
            line.starts_with("watchkeeper_pod_owner_info") && line.contains("\"shop\"")
        };
        let lines: Vec<&str> = metrics.lines().filter(is_wanted).collect();
        let count = |kind: &str| {
            lines
                .iter()
                .filter(|line| line.contains(&format!("owner_kind=\"{kind}\"")))
                .count()
        };
        (["Deployment", "StatefulSet", "CronJob"].map(count) == [2, 1, 1]).then(|| lines.join("\n"))
    });
    println!("{}", owners.await);

    step("Leaking quota: under a limit of 3, one pod is created and its name is tried twice more");
    let used = || {
        tool(
            "kubectl",
            "get quota small -n team -o jsonpath={.status.used.pods}",
        )
        .unwrap_or_default()
    };
    within(PATIENCE, "the quota is in force", async || used() == "0").await;
    let create = |name: &str| tool("kubectl", &format!("run {name} --image app -n team"));
    create("app")?;
    within(PATIENCE, "the quota is full", async || {
        create("app").is_err() && used() == "3"
    })
    .await;
    println!(
        "A second pod is now refused: {}",
        create("other")
            .err()
            .ok_or("the leak did not block a pod")?
    );
    print!("{}", run(&plane, binary, "quota -n team")?);

    step("Waiting about 40 s, until no write that was charged can still be on its way");
    within(PATIENCE, "the leak is released", async || used() == "1").await;
    let event =
        "get events -n team --field-selector reason=Replenished -o jsonpath={.items[*].message}";
    println!(
        "{}",
        within(PATIENCE, "there is an Event", async || tool(
            "kubectl", event
        )
        .ok()
        .filter(|text| !text.is_empty()))
        .await
    );
    print!(
        "{}{}",
        run(&plane, binary, "quota -n team --fail-on-drift")?,
        create("other")?
    );

    if check {
        step("Every result was as expected");
        return Ok(());
    }
    step("Explore from another terminal, and press Ctrl-C here to remove everything");
    println!("export KUBECONFIG={}", plane.kubeconfig().display());
    println!(
        "{} get followset default -o yaml",
        find_binary("kubectl")?.display()
    );
    println!("{} owner pod/db-0 -n shop", binary.display());
    println!("curl http://{address}/metrics\ntail -f {}", log.display());
    std::future::pending().await
}

fn step(text: &str) {
    println!("\n==> {text}");
}

/// Runs a program as the administrator. Returns its output, or its complaint as an error.
fn run(plane: &ControlPlane, program: &Path, line: &str) -> Result<String, BoxError> {
    let mut command = Command::new(find_binary(program)?);
    command
        .args(line.split_whitespace())
        .env("KUBECONFIG", plane.kubeconfig())
        .env("HOME", plane.directory());
    let output = command.env_remove("WATCHKEEPER_KUBECONFIG").output()?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).trim().into());
    }
    Ok(String::from_utf8(output.stdout)?)
}
