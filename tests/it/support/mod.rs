mod admin;
pub mod kubelet;
mod operator;
mod proxy;
pub mod releases;

use std::{
    path::Path,
    process::{Command, Output},
    time::Duration,
};

pub use admin::*;
use futures::StreamExt;
pub use operator::*;
pub use proxy::*;
pub use serde_json::{Value, json};
use tokio::sync::OnceCell;
pub use watchkeeper::testing::{ControlPlane, eventually, within};
use watchkeeper::{
    cache::{Change, Changes, Query, State, View},
    testing::find_binary,
};

pub const MINUTE: Duration = Duration::from_secs(60);
pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
pub const CHART: &str = "charts/watchkeeper";

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// A control plane with our CRDs and no controller manager, for tests that keep to their own
/// namespaces and names. Its etcd can serve streaming lists.
pub async fn shared() -> &'static ControlPlane {
    static PLANE: OnceCell<ControlPlane> = OnceCell::const_new();
    PLANE.get_or_init(|| own(None)).await
}

/// Like [`shared`], with the controller manager's workload controllers.
pub async fn managed() -> &'static ControlPlane {
    static PLANE: OnceCell<ControlPlane> = OnceCell::const_new();
    PLANE
        .get_or_init(|| {
            own(Some(
                "deployment,replicaset,statefulset,daemonset,job,cronjob,garbagecollector,resourcequota",
            ))
        })
        .await
}

pub async fn own(controllers: Option<&str>) -> ControlPlane {
    let builder = ControlPlane::builder()
        .etcd("etcd-3.5")
        .api_server_flag("--allow-privileged");
    let plane = builder.start().await.unwrap();
    if let Some(controllers) = controllers {
        // Its resync would release a leak in the middle of a test.
        let flags = [
            &format!("--controllers={controllers}"),
            "--resource-quota-sync-period=1h",
        ];
        plane.start_controller_manager(&flags).unwrap();
    }
    for definition in watchkeeper::operator::definitions() {
        plane.apply(&json!(definition).to_string()).await.unwrap();
    }
    plane
}

/// A file of the project.
pub fn read(path: &str) -> String {
    std::fs::read_to_string(format!("{ROOT}/{path}")).unwrap()
}

pub fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap_or_else(|error| panic!("{error}"))
}

pub fn names<K>(view: &View<K>) -> Vec<String> {
    view.entries(&Query::all())
        .map(|entries| entries.iter().map(ToString::to_string).collect())
        .unwrap_or_else(|error| vec![error.to_string()])
}

pub async fn reaches<K>(view: &View<K>, state: State) {
    eventually(&format!("{} is {state}", view.resource()), async || {
        equal(view.status().state, state).map_err(|_| view.status())
    })
    .await;
}

/// For [`eventually`], so that a timeout shows what there was instead.
pub fn equal<A: PartialEq<B> + std::fmt::Debug, B>(found: A, wanted: B) -> Result<(), String> {
    if found == wanted {
        Ok(())
    } else {
        Err(format!("{found:?}"))
    }
}

/// Fails if `holds` stops holding within the time.
pub async fn steadily(time: Duration, what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let until = tokio::time::Instant::now() + time;
    while tokio::time::Instant::now() < until {
        assert!(holds().await, "it stopped being true that {what}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// The next changes, each as a verb and a name.
pub async fn next<K: 'static>(changes: &mut Changes<K>, count: usize) -> Vec<String> {
    let line = |change: Change<K>| {
        format!(
            "{} {}",
            format!("{change:?}").split('(').next().unwrap(),
            change.entry().name()
        )
    };
    tokio::time::timeout(MINUTE, changes.take(count).map(line).collect())
        .await
        .expect("too few changes came")
}

/// The next item of a stream.
pub async fn soon<T>(stream: &mut (impl futures::Stream<Item = T> + Unpin)) -> T {
    tokio::time::timeout(MINUTE, stream.next())
        .await
        .ok()
        .flatten()
        .expect("nothing came")
}

pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}\n{}", self.out, self.err);
        self.out
    }
}

/// Runs a tool to its end, from the project's root, with this kubeconfig and no other.
pub async fn run(tool: &str, kubeconfig: impl AsRef<Path>, arguments: &[&str]) -> Ran {
    let (mut command, scratch) = (
        Command::new(find_binary(tool).unwrap()),
        tempfile::tempdir().unwrap(),
    );
    command
        .args(arguments)
        .current_dir(ROOT)
        .env("KUBECONFIG", kubeconfig.as_ref())
        .env("HOME", scratch.path())
        .env_remove("KUBERNETES_SERVICE_HOST");
    let Output {
        status,
        stdout,
        stderr,
    } = tokio::process::Command::from(command)
        .kill_on_drop(true)
        .output()
        .await
        .unwrap();
    Ran {
        code: status.code().unwrap_or(-1),
        out: String::from_utf8_lossy(&stdout).into(),
        err: String::from_utf8_lossy(&stderr).into(),
    }
}

pub fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

/// Status and body of a request.
pub async fn fetch(
    client: &kube::Client,
    request: http::request::Builder,
    body: &str,
) -> Result<(u16, Vec<u8>), kube::Error> {
    let (head, body) = client
        .send(request.body(body.as_bytes().to_vec().into()).unwrap())
        .await?
        .into_parts();
    Ok((head.status.as_u16(), body.collect_bytes().await?.to_vec()))
}

/// A client for a plain HTTP server on loopback.
pub fn plain(port: u16) -> kube::Client {
    let mut config = kube::Config::new(format!("http://127.0.0.1:{port}").parse().unwrap());
    // Loading the system's roots, which plain HTTP never uses, would take longer than the request.
    (config.default_retry, config.root_cert) = (false, Some(Vec::new()));
    config.try_into().unwrap()
}

pub async fn text(client: &kube::Client, path: &str) -> String {
    fetch(client, http::Request::get(path), "")
        .await
        .map(|(_, body)| String::from_utf8(body).unwrap())
        .unwrap_or_default()
}

/// The values of the series of a family whose line has each of `parts`, in which ' stands for ".
pub fn series(metrics: &str, family: &str, parts: &[&str]) -> Vec<f64> {
    let is_wanted = |line: &&str| {
        line.strip_prefix(family)
            .is_some_and(|rest| rest.starts_with(['{', ' ']))
            && parts
                .iter()
                .all(|part| line.contains(&part.replace('\'', "\"")))
    };
    metrics
        .lines()
        .filter(is_wanted)
        .map(|line| line.rsplit(' ').next().unwrap().parse().unwrap())
        .collect()
}
