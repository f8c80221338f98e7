//! Does a kubelet's work with runc: one pod of a Deployment, in a network of its own.
//!
//! That network has only loopback. Relays carry connections to the API server and from the test.

use std::{
    fs::{self, File},
    os::{fd::AsFd, unix::fs::symlink},
    path::{Path, PathBuf},
    sync::atomic::{AtomicUsize, Ordering},
};

use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    task::JoinSet,
};
use watchkeeper::testing::{Process, find_binary};

use crate::support::*;

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const API_PORT: u16 = 443;

/// Where `scripts/test-image` has unpacked the image, and where runc keeps its state.
fn scratch() -> PathBuf {
    std::env::var_os("IMAGE_TEST_DIR")
        .expect("run this through scripts/test-image")
        .into()
}

fn unique_name() -> String {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    format!(
        "watchkeeper-{}-{}",
        std::process::id(),
        NEXT.fetch_add(1, Ordering::Relaxed)
    )
}

fn runc(arguments: &[&str]) -> Vec<String> {
    let root = format!("--root={}/runc", scratch().display());
    [root.as_str()]
        .iter()
        .chain(arguments)
        .map(ToString::to_string)
        .collect()
}

/// A network namespace, held open by a process as a pod's is by its pause container.
struct Network {
    path: String,
    _pause: Process,
}

impl Network {
    async fn new(log: &Path) -> Self {
        let arguments = [
            "--net",
            "sh",
            "-c",
            "ip link set lo up && echo ready && exec sleep infinity",
        ];
        let pause = Process::spawn(&find_binary("unshare").unwrap(), arguments, log).unwrap();
        eventually("the pod's network is up", async || {
            equal(pause.log(), "ready\n")
        })
        .await;
        Self {
            path: format!("/proc/{}/ns/net", pause.id()),
            _pause: pause,
        }
    }
}

/// A socket stays in the network of the thread that made it.
fn socket_in(network: &str) -> TcpSocket {
    let network = File::open(network).unwrap();
    let make = move || {
        rustix::thread::move_into_link_name_space(network.as_fd(), None).unwrap();
        TcpSocket::new_v4().unwrap()
    };
    std::thread::spawn(make).join().unwrap()
}

/// Passes each connection on to a loopback port, from a socket that `socket` makes.
async fn relay(listener: TcpListener, port: u16, socket: impl Fn() -> TcpSocket) {
    let mut connections = JoinSet::new();
    loop {
        let (mut caller, _) = listener.accept().await.unwrap();
        let socket = socket();
        connections.spawn(async move {
            let mut server: TcpStream = socket.connect(([127, 0, 0, 1], port).into()).await?;
            tokio::io::copy_bidirectional(&mut caller, &mut server).await
        });
    }
}

pub struct Pod {
    name: String,
    directory: PathBuf,
    container: Value,
    runc: Process,
    relays: JoinSet<()>,
    network: Network,
}

impl Pod {
    /// Starts the only container of a pod's spec, with a token of its ServiceAccount.
    pub async fn start(plane: &ControlPlane, namespace: &str, spec: &Value, token: &str) -> Self {
        let name = unique_name();
        let directory = scratch().join(&name);
        fs::create_dir_all(directory.join("account")).unwrap();
        project(&directory, plane, namespace, token);

        let network = Network::new(&directory.join("pause.log")).await;
        let service = socket_in(&network.path);
        service.bind(([127, 0, 0, 1], API_PORT).into()).unwrap();
        let mut relays = JoinSet::new();
        relays.spawn(relay(service.listen(128).unwrap(), plane.port(), || {
            TcpSocket::new_v4().unwrap()
        }));

        let config = runtime_config(&name, spec, &directory, &network);
        fs::write(directory.join("config.json"), config.to_string()).unwrap();
        let at = directory.display();
        let arguments = runc(&[
            "run",
            &format!("--bundle={at}"),
            &format!("--pid-file={at}/pid"),
            &name,
        ]);
        let runc = Process::spawn(
            &find_binary("runc").unwrap(),
            arguments,
            &directory.join("log"),
        )
        .unwrap();
        Self {
            name,
            directory,
            container: spec["containers"][0].clone(),
            runc,
            relays,
            network,
        }
    }

    pub fn rotate_token(&self, plane: &ControlPlane, namespace: &str, token: &str) {
        project(&self.directory, plane, namespace, token);
    }

    /// A port of this machine's loopback that leads to a named port of the container.
    pub async fn forward(&mut self, name: &str) -> u16 {
        let port = self.container["ports"]
            .as_array()
            .unwrap()
            .iter()
            .find(|port| port["name"] == name)
            .unwrap();
        let port = port["containerPort"].as_u64().unwrap().try_into().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let outside = listener.local_addr().unwrap().port();
        let network = self.network.path.clone();
        self.relays
            .spawn(relay(listener, port, move || socket_in(&network)));
        outside
    }

    pub async fn pass_probes(&mut self) {
        for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
            let request = self.container[probe]["httpGet"].clone();
            let client = plain(self.forward(request["port"].as_str().unwrap()).await);
            eventually(probe, async || {
                assert_eq!(self.exit_code(), None, "the container has ended");
                let reply = fetch(
                    &client,
                    http::Request::get(request["path"].as_str().unwrap()),
                    "",
                )
                .await;
                equal(reply.ok().map(|(code, _)| code), Some(200))
            })
            .await;
        }
    }

    /// A file below `/proc/PID` of the container's process.
    pub fn process_file(&self, name: &str) -> String {
        let id = fs::read_to_string(self.directory.join("pid")).unwrap();
        fs::read_to_string(format!("/proc/{id}/{name}")).unwrap()
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        self.runc.exit_code()
    }

    pub async fn terminate(&mut self) -> i32 {
        let arguments = runc(&["kill", &self.name, "TERM"]);
        run(
            "runc",
            "/dev/null",
            &arguments.iter().map(String::as_str).collect::<Vec<_>>(),
        )
        .await
        .ok();
        within(seconds(30), "the container has ended", async || {
            self.exit_code()
        })
        .await
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the log of {}:\n{}", self.name, self.runc.log());
        }
        let _ = std::process::Command::new("runc")
            .args(runc(&["delete", "--force", &self.name]))
            .output();
    }
}

/// Writes the ServiceAccount's volume as the kubelet does: into a new directory, to which one link is then moved.
fn project(pod: &Path, plane: &ControlPlane, namespace: &str, token: &str) {
    let volume = pod.join("account");
    let version = format!("..{}", unique_name());
    let authority = fs::read_to_string(plane.directory().join("tls.crt")).unwrap();
    fs::create_dir(volume.join(&version)).unwrap();
    for (name, content) in [
        ("token", token),
        ("namespace", namespace),
        ("ca.crt", &authority),
    ] {
        fs::write(volume.join(&version).join(name), content).unwrap();
        if !volume.join(name).is_symlink() {
            symlink(format!("..data/{name}"), volume.join(name)).unwrap();
        }
    }
    symlink(&version, volume.join("..next")).unwrap();
    fs::rename(volume.join("..next"), volume.join("..data")).unwrap();
}

/// The image's own configuration, with what the pod's spec says on top.
fn runtime_config(name: &str, spec: &Value, directory: &Path, network: &Network) -> Value {
    let bundle = scratch().join("bundle");
    let mut config: Value =
        serde_json::from_slice(&fs::read(bundle.join("config.json")).unwrap()).unwrap();
    let container = &spec["containers"][0];
    let security = &container["securityContext"];
    assert!(spec["automountServiceAccountToken"] == true && container["command"].is_null());
    assert!(
        spec["securityContext"]["runAsNonRoot"] == true && config["process"]["user"]["uid"] != 0
    );

    config["hostname"] = name.into();
    config["root"] = json!({"path": bundle.join("rootfs"), "readonly": security["readOnlyRootFilesystem"] == true});
    let process = &mut config["process"];
    process["terminal"] = false.into();
    process["noNewPrivileges"] = (security["allowPrivilegeEscalation"] == false).into();
    if security["capabilities"]["drop"] == json!(["ALL"]) {
        process["capabilities"] = json!({});
    }
    // A container's arguments replace the image's command, and follow its entry point.
    let arguments = process["args"].as_array_mut().unwrap();
    arguments.truncate(1);
    arguments.extend(container["args"].as_array().unwrap().iter().cloned());
    let service = [
        "KUBERNETES_SERVICE_HOST=127.0.0.1".into(),
        format!("KUBERNETES_SERVICE_PORT={API_PORT}"),
    ];
    process["env"]
        .as_array_mut()
        .unwrap()
        .extend(service.map(Value::from));

    let account = directory.join("account");
    let volume = json!({"destination": SERVICE_ACCOUNT, "type": "bind", "source": account, "options": ["bind", "ro"]});
    config["mounts"].as_array_mut().unwrap().push(volume);
    let namespaces = config["linux"]["namespaces"].as_array_mut().unwrap();
    namespaces.retain(|namespace| namespace["type"] != "network");
    namespaces.push(json!({"type": "network", "path": network.path}));
    config
}
