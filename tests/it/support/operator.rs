//! The real binary, as a child process.

use std::fmt::Display;

use watchkeeper::{
    connection::Endpoint,
    testing::{Process, free_port},
};

use super::*;

pub const BINARY: &str = env!("CARGO_BIN_EXE_watchkeeper");

pub struct Operator {
    pub process: Process,
    pub port: u16,
}

impl Operator {
    /// An operator that lives in `home` and takes only the objects that `home` declares.
    pub async fn start(plane: &ControlPlane, home: &Admin, flags: &str) -> Self {
        Self::through(plane, plane.endpoint(), home, flags).await
    }

    pub async fn through(
        plane: &ControlPlane,
        endpoint: Endpoint,
        home: &Admin,
        flags: &str,
    ) -> Self {
        let name = &home.namespace;
        Self::with_arguments(
            plane,
            endpoint,
            &words(&format!(
                "run --namespace={name} --selector=test={name} {flags}"
            )),
        )
        .await
    }

    /// With exactly these arguments, but for a kubeconfig and a loopback address for metrics.
    pub async fn with_arguments(
        plane: &ControlPlane,
        endpoint: Endpoint,
        arguments: &[&str],
    ) -> Self {
        let port = free_port().unwrap();
        let kubeconfig = plane.write_kubeconfig(&port.to_string(), endpoint).unwrap();
        let own = [
            format!("--kubeconfig={}", kubeconfig.display()),
            format!("--metrics-addr=127.0.0.1:{port}"),
        ];
        let arguments = arguments
            .iter()
            .copied()
            .filter(|flag| !flag.starts_with("--metrics-addr"))
            .chain(own.iter().map(String::as_str));
        let process = Process::spawn(
            BINARY.as_ref(),
            arguments,
            &plane.directory().join(format!("{port}.log")),
        )
        .unwrap();
        let operator = Self { process, port };
        eventually("the operator is ready", async || {
            equal(operator.get("/readyz").await, "ok\n")
        })
        .await;
        operator
    }

    pub async fn get(&self, path: &str) -> String {
        text(&plain(self.port), path).await
    }

    pub async fn series(&self, family: &str, parts: &[&str]) -> Vec<f64> {
        series(&self.get("/metrics").await, family, parts)
    }

    /// Waits until exactly these values are exported.
    pub async fn shows(&self, family: &str, parts: &[&str], values: &[f64]) {
        eventually(&format!("{family} {parts:?} is {values:?}"), async || {
            let metrics = self.get("/metrics").await;
            let all = || {
                metrics
                    .lines()
                    .filter(|line| line.starts_with(family))
                    .take(30)
                    .collect::<Vec<_>>()
                    .join("\n")
            };
            if !metrics.is_empty() && series(&metrics, family, parts) == values {
                Ok(())
            } else {
                Err(format!("{:.6000}", all()))
            }
        })
        .await;
    }

    pub async fn terminate(&mut self) -> i32 {
        self.process.signal("TERM").unwrap();
        eventually("the operator has exited", async || self.process.exit_code()).await
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.process.log();
            eprintln!(
                "the operator's log ends:\n{}",
                &log[log.floor_char_boundary(log.len().saturating_sub(3000))..]
            );
        }
    }
}

impl Admin {
    /// A FollowSet or QuotaRule for the operator that lives in this namespace.
    pub async fn declare(&self, resource: &str, name: &str, spec: impl Display) {
        let body = json!({"metadata": {"labels": {"test": self.namespace}}, "spec": yaml(&spec.to_string())});
        self.put(&format!("{resource}.watchkeeper.dev"), name, body)
            .await;
    }

    /// Waits until a FollowSet's Ready condition has this reason, and returns its status.
    pub async fn set_is(&self, name: &str, reason: &str) -> Value {
        self.condition("followsets.watchkeeper.dev", name, "Ready", reason)
            .await
    }
}
