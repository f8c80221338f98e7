//! Gives each case of `kubeconfigs.yaml` to kubectl and to us.
//!
//! Both list quotas, which no user may. The server's refusal then says who asked, and for which namespace.

use std::{collections::BTreeMap, path::Path};

use futures::StreamExt;
use serde::Deserialize;
use watchkeeper::testing::find_binary;

use super::scene::{self, Scene};
use crate::support::*;

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
struct Case {
    name: String,
    /// Parts of the file `config`, unless `files` has one of that name.
    cluster: Option<String>,
    user: Option<String>,
    context: Option<String>,
    files: BTreeMap<String, String>,
    encoding: Encoding,
    /// `KUBECONFIG` is `config` unless it is given here. Null unsets a variable.
    env: BTreeMap<String, Option<String>>,
    flags: String,
    /// `USER` or `USER in NAMESPACE`, for both programs.
    connects: Option<String>,
    /// The same, where kubectl fails and we do not.
    only_we_connect: Option<String>,
    /// The same, where we fail and kubectl does not.
    only_kubectl_connects: Option<String>,
    /// A part of our message.
    error: Option<String>,
}

#[derive(Deserialize, Default, Clone, Copy)]
#[serde(rename_all = "kebab-case")]
enum Encoding {
    #[default]
    Plain,
    BomAndCrlf,
    Utf16,
}

impl Encoding {
    fn encode(self, text: &str) -> Vec<u8> {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        match self {
            Self::Plain => text.into(),
            Self::BomAndCrlf => windows.into(),
            Self::Utf16 => windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        }
    }
}

impl Case {
    /// Runs a program in a directory of its own, and returns all that it printed.
    async fn run(&self, program: &Path, arguments: &str, fill: &impl Fn(&str) -> String) -> String {
        let directory = tempfile::tempdir().unwrap();
        let config = scene::kubeconfig(
            self.cluster.as_deref().unwrap_or(scene::CLUSTER),
            self.user.as_deref().unwrap_or("token: $ALICE"),
            self.context.as_deref().unwrap_or(scene::CONTEXT),
        );
        for (name, text) in [(&"config".to_owned(), &config)]
            .into_iter()
            .chain(&self.files)
        {
            scene::write(
                &directory.path().join(name),
                self.encoding.encode(&fill(text)),
            );
        }
        let mut command = tokio::process::Command::new(program);
        command
            .args(words(arguments))
            .args(words(&self.flags))
            .current_dir(&directory)
            .env_clear()
            .env(
                "PATH",
                format!("{}/bin:/usr/bin:/bin", directory.path().display()),
            )
            .env("HOME", directory.path().join("home"))
            .env("KUBECONFIG", "config")
            // Where kubectl finds no server, it goes here in place of localhost:8080.
            .env("KUBERNETES_MASTER", fill("http://$CLOSED"))
            .stdin(std::process::Stdio::null())
            .kill_on_drop(true);
        for (name, value) in &self.env {
            match value {
                Some(value) => command.env(name, fill(value)),
                None => command.env_remove(name),
            };
        }
        let output = tokio::time::timeout(2 * MINUTE, command.output())
            .await
            .expect(&self.name)
            .unwrap();
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into()
    }

    /// What is wrong, if anything.
    async fn check(&self, fill: &impl Fn(&str) -> String) -> Option<String> {
        let kubectl = self
            .run(&find_binary("kubectl").unwrap(), "get resourcequotas", fill)
            .await;
        let ours = self.run(BINARY.as_ref(), "quota", fill).await;
        let is_right = identity(&kubectl)
            == self.connects.clone().or(self.only_kubectl_connects.clone())
            && identity(&ours) == self.connects.clone().or(self.only_we_connect.clone())
            && identity(&ours).is_none() == self.error.is_some()
            && ours.contains(self.error.as_deref().unwrap_or_default())
            && !["panicked", "s3cr3t", &fill("$ALICE")]
                .iter()
                .any(|text| ours.contains(text));
        (!is_right).then(|| {
            format!(
                "{}\n  kubectl: {:.300}\n  we: {ours:.300}",
                self.name,
                kubectl.lines().last().unwrap_or_default()
            )
        })
    }
}

/// Who the server took the caller for, and the namespace unless that is `default`.
fn identity(output: &str) -> Option<String> {
    let quoted_after = |start: &str| Some(output.rsplit_once(start)?.1.split_once('"')?.0);
    let user = quoted_after("User \"")?.trim_start_matches("system:serviceaccount:users:");
    Some(match quoted_after("in the namespace \"") {
        None | Some("default") => user.into(),
        Some(namespace) => format!("{user} in {namespace}"),
    })
}

#[tokio::test]
async fn a_kubeconfig_means_what_it_does_to_kubectl() {
    let scene = Scene::shared().await;
    let tunnel = scene.tunnel().await;
    let issuer = scene.issuer(false).await;
    let gateway = Proxy::start(&scene.plane).await;
    gateway.send_token(&scene.fill("$BOB", &[]));
    let gateway_address = format!("127.0.0.1:{}", gateway.port());
    let servers = [
        ("TUNNEL", &*tunnel.address),
        ("ISSUER", &issuer.address),
        ("GATEWAY", &gateway_address),
    ];
    let fill = |text: &str| scene.fill(text, &servers);

    let cases: Vec<Case> = serde_saphyr::from_str(include_str!("kubeconfigs.yaml")).unwrap();
    let outcomes = futures::stream::iter(&cases)
        .map(|case| case.check(&fill))
        .buffered(4);
    let wrong: Vec<String> = outcomes.filter_map(std::future::ready).collect().await;
    assert!(
        wrong.is_empty(),
        "{} of {} cases are wrong:\n{}",
        wrong.len(),
        cases.len(),
        wrong.join("\n")
    );
    eprintln!(
        "measured: {} kubeconfigs were given to kubectl and to us",
        cases.len()
    );
}

#[tokio::test]
async fn a_kubeconfig_without_an_end_is_refused() {
    let ran = run(BINARY, "/dev/null", &words("quota --kubeconfig /dev/zero")).await;
    assert!(
        ran.code == 1 && ran.err.contains("/dev/zero is larger than 16 MiB"),
        "{}",
        ran.err
    );
}

#[tokio::test]
async fn a_file_that_a_kubeconfig_names_has_the_same_limit() {
    let scene = Scene::shared().await;
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("config");
    for (cluster, user) in [
        (scene::CLUSTER, "tokenFile: /dev/zero"),
        (
            scene::CLUSTER,
            "client-certificate: /dev/zero, client-key: /dev/zero",
        ),
        ("server: '$SERVER', certificate-authority: /dev/zero", ""),
        (scene::CLUSTER, "exec: {command: cat, args: [/dev/zero]}"),
    ] {
        scene::write(
            &path,
            scene.fill(&scene::kubeconfig(cluster, user, scene::CONTEXT), &[]),
        );
        let ran = run(BINARY, &path, &["quota"]).await;
        assert!(
            ran.code == 1 && ran.err.contains(" MiB"),
            "{user}: {}",
            ran.err
        );
    }
}

#[tokio::test]
async fn the_server_sees_a_user_agent_that_starts_with_the_programs_name() {
    let admin = Admin::new(shared().await, "user-agent").await;
    let created = admin
        .create("configmaps", "a", "data: {a: b}")
        .await
        .unwrap();
    let program = std::env::current_exe().unwrap();
    assert_eq!(
        created["metadata"]["managedFields"][0]["manager"],
        program.file_name().unwrap().to_str().unwrap()
    );
}
