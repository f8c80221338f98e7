//! The project's files, and programs that run to their end.

use std::path::{Path, PathBuf};

use tokio::process::Command;
use watchkeeper::testing::{Process, find_binary};

use super::*;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
pub const CHART: &str = "charts/watchkeeper";

/// A file of the project.
pub fn read(path: &str) -> String {
    std::fs::read_to_string(format!("{ROOT}/{path}")).unwrap()
}

pub fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap_or_else(|error| panic!("{error}"))
}

pub fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

/// How a program ended, and what it printed.
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    /// The output of a program that has to have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}\n{}", self.out, self.err);
        self.out
    }
}

/// Runs a tool to its end, from the project's root, with this kubeconfig and no other.
pub async fn run(tool: &str, kubeconfig: impl AsRef<Path>, arguments: &[&str]) -> Ran {
    let home = tempfile::tempdir().unwrap();
    let output = Command::new(find_binary(tool).unwrap())
        .args(arguments)
        .current_dir(ROOT)
        .env("KUBECONFIG", kubeconfig.as_ref())
        .env("HOME", home.path())
        .env_remove("KUBERNETES_SERVICE_HOST")
        .kill_on_drop(true)
        .output()
        .await
        .unwrap();
    Ran {
        code: output.status.code().unwrap_or(-1),
        out: String::from_utf8_lossy(&output.stdout).into(),
        err: String::from_utf8_lossy(&output.stderr).into(),
    }
}

/// `scripts/test` builds the examples beside the binary.
pub fn example(name: &str) -> PathBuf {
    let path = Path::new(BINARY).with_file_name("examples").join(name);
    assert!(
        path.is_file(),
        "{} is missing; run `cargo build --examples`",
        path.display()
    );
    path
}

/// Its log goes beside the kubeconfig.
pub fn start_example(name: &str, kubeconfig: &Path, arguments: &[&str]) -> Process {
    let variable = format!("KUBECONFIG={}", kubeconfig.display());
    let program = example(name).display().to_string();
    let line = [&[&*variable, &*program], arguments].concat();
    let log = kubeconfig.with_file_name(format!("{name}-{}.log", fastrand::u64(..)));
    Process::spawn("env".as_ref(), line, &log).unwrap()
}

/// The output of a tool that needs no cluster.
pub async fn offline(tool: &str, line: &str) -> String {
    run(tool, "/dev/null", &words(line)).await.ok()
}

/// The output of kubectl, run as the administrator.
pub async fn kubectl(plane: &ControlPlane, line: &str) -> String {
    run("kubectl", plane.kubeconfig(), &words(line)).await.ok()
}

/// Whether the ServiceAccount `NAMESPACE:NAME` may do something. A failure to ask is not a no.
pub async fn account_may(plane: &ControlPlane, account: &str, action: &str) -> bool {
    let line = format!("auth can-i --as system:serviceaccount:{account} {action}");
    let ran = run("kubectl", plane.kubeconfig(), &words(&line)).await;
    // kubectl also says no to a misspelt resource.
    assert!(!ran.err.contains("have a resource type"), "{}", ran.err);
    match ran.out.as_str() {
        "yes\n" => true,
        "no\n" => false,
        other => panic!("{line}: {other}{}", ran.err),
    }
}

/// `helm template` of the chart.
pub async fn helm_template(flags: &str) -> Ran {
    let line = format!("template watchkeeper {CHART} -n watchkeeper --kube-version 1.34.0 {flags}");
    run("helm", "/dev/null", &words(&line)).await
}

/// The chart's objects of one kind.
pub async fn rendered(kind: &str, flags: &str) -> Vec<Value> {
    let manifest = helm_template(flags).await.ok();
    let mut objects: Vec<Value> = serde_saphyr::from_multiple(&manifest).unwrap();
    objects.retain(|object| object["kind"] == kind);
    objects
}
