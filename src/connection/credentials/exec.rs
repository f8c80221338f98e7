//! Runs a credential plugin, as `client.authentication.k8s.io` defines it.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
    process::Stdio,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{io::AsyncReadExt, process::Command};

use super::{
    certificates::ClientCertificate,
    error::{ExecError, MAX_PLUGIN_OUTPUT_BYTES, PLUGIN_TIME_LIMIT},
    file,
    kubeconfig::{Cluster, Exec, Origin, Text},
};

const CLUSTER_EXTENSION: &str = "client.authentication.k8s.io/exec";

pub(super) struct Plugin {
    exec: Exec,
    command: PathBuf,
    /// What it is told about the cluster, or null.
    cluster: Value,
}

/// What a plugin gives: a token, a certificate or both.
pub(super) struct Issued {
    pub token: Option<String>,
    pub certificate: Option<ClientCertificate>,
    pub expires: Option<Timestamp>,
}

impl Plugin {
    pub fn new(
        exec: &Exec,
        origin: &Origin,
        cluster: &Cluster,
        authority: Option<&[u8]>,
    ) -> Result<Self, ExecError> {
        let command = exec.command.get().ok_or(ExecError::NoCommand)?;
        // A bare name is looked up in PATH.
        let command = if command.contains(std::path::is_separator) {
            origin.locate(command)
        } else {
            command.into()
        };
        let cluster = if exec.provide_cluster_info == Some(true) {
            describe(cluster, authority)
        } else {
            Value::Null
        };
        Ok(Self {
            exec: exec.clone(),
            command,
            cluster,
        })
    }

    pub async fn run(&self) -> Result<Issued, ExecError> {
        let output = tokio::time::timeout(PLUGIN_TIME_LIMIT, self.output())
            .await
            .map_err(|_| ExecError::TimedOut)??;
        parse(&output)
    }

    async fn output(&self) -> Result<Vec<u8>, ExecError> {
        let mut child = self
            .command()?
            .spawn()
            .map_err(|error| self.cannot_run(error))?;
        let mut output = Vec::new();
        if let Some(stdout) = child.stdout.take() {
            stdout
                .take(MAX_PLUGIN_OUTPUT_BYTES + 1)
                .read_to_end(&mut output)
                .await
                .map_err(|error| self.cannot_run(error))?;
        }
        if output.len() as u64 > MAX_PLUGIN_OUTPUT_BYTES {
            return Err(ExecError::TooMuchOutput);
        }
        let status = child.wait().await.map_err(|error| self.cannot_run(error))?;
        if status.success() {
            Ok(output)
        } else {
            Err(ExecError::Failed(status))
        }
    }

    fn command(&self) -> Result<Command, ExecError> {
        let is_interactive = match self.exec.interactive_mode.as_str() {
            "Never" => false,
            "Always" if !io::stdin().is_terminal() => return Err(ExecError::NoTerminal),
            _ => io::stdin().is_terminal(),
        };
        let mut request = json!({
            "apiVersion": self.exec.api_version,
            "kind": "ExecCredential",
            "spec": {"interactive": is_interactive},
        });
        if !self.cluster.is_null() {
            request["spec"]["cluster"] = self.cluster.clone();
        }
        let variables = self.exec.env.iter().flatten();
        let mut command = Command::new(&self.command);
        command
            .args(self.exec.args.iter().flatten().map(Text::as_str))
            .envs(
                variables
                    .filter_map(|variable| Some((variable.name.get()?, variable.value.as_str()))),
            )
            .env("KUBERNETES_EXEC_INFO", request.to_string())
            .stdin(if is_interactive {
                Stdio::inherit()
            } else {
                Stdio::null()
            })
            .stdout(Stdio::piped())
            // A person needs its prompts. A log must not get what else it may print.
            .stderr(if io::stderr().is_terminal() || is_interactive {
                Stdio::inherit()
            } else {
                Stdio::null()
            })
            .kill_on_drop(true);
        Ok(command)
    }

    fn cannot_run(&self, source: io::Error) -> ExecError {
        let hint = match self.exec.install_hint.get() {
            Some(hint) if source.kind() == io::ErrorKind::NotFound => {
                format!("; {}", hint.trim().replace(char::is_control, " "))
            }
            _ => String::new(),
        };
        ExecError::Start {
            command: self.command.clone(),
            source,
            hint,
        }
    }
}

fn describe(cluster: &Cluster, authority: Option<&[u8]>) -> Value {
    let extension = cluster
        .extensions
        .iter()
        .flatten()
        .find(|item| item.name.as_str() == CLUSTER_EXTENSION);
    let fields = [
        ("server", json!(cluster.server.get())),
        ("tls-server-name", json!(cluster.tls_server_name.get())),
        (
            "insecure-skip-tls-verify",
            json!(cluster.insecure_skip_tls_verify),
        ),
        (
            "certificate-authority-data",
            json!(authority.map(|pem| STANDARD.encode(pem))),
        ),
        ("proxy-url", json!(cluster.proxy_url.get())),
        ("disable-compression", json!(cluster.disable_compression)),
        ("config", json!(extension.map(|item| &item.extension))),
    ];
    fields
        .into_iter()
        .filter(|(_, value)| !value.is_null())
        .collect()
}

fn parse(output: &[u8]) -> Result<Issued, ExecError> {
    #[derive(Deserialize)]
    struct Reply {
        status: Option<Status>,
    }

    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Status {
        token: Text,
        client_certificate_data: Text,
        client_key_data: Text,
        expiration_timestamp: Text,
    }

    let reply: Reply =
        serde_saphyr::from_str(&file::text(output)).map_err(|_| ExecError::Unreadable)?;
    let status = reply.status.unwrap_or_default();
    let certificate = match (
        status.client_certificate_data.get(),
        status.client_key_data.get(),
    ) {
        (Some(certificate), Some(key)) => Some(ClientCertificate {
            certificate: certificate.into(),
            key: key.into(),
        }),
        (None, None) if status.token.is_set() => None,
        _ => return Err(ExecError::Empty),
    };
    let expires = match status.expiration_timestamp.get() {
        // Plugins say "never" with Go's first or last year.
        Some(time) if !time.starts_with("0001-") && !time.starts_with("9999-") => {
            Some(time.parse().map_err(|_| ExecError::Unreadable)?)
        }
        _ => None,
    };
    Ok(Issued {
        token: status.token.get().map(String::from),
        certificate,
        expires,
    })
}
