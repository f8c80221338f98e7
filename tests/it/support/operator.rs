//! The real binary, as a child process.

use watchkeeper::{
    connection::Endpoint,
    testing::{Process, free_port},
};

use super::*;

pub const BINARY: &str = env!("CARGO_BIN_EXE_watchkeeper");

/// An operator that is ready. It is killed when dropped.
pub struct Operator {
    pub process: Process,
    /// Where it serves metrics and probes.
    pub port: u16,
}

impl Operator {
    /// An operator that lives in `home` and takes only the objects that `home` declares.
    pub async fn start(plane: &ControlPlane, home: &Admin, flags: &str) -> Self {
        Self::through(plane, plane.endpoint(), home, flags).await
    }

    /// Like [`Operator::start`], through a proxy or with other credentials.
    pub async fn through(
        plane: &ControlPlane,
        endpoint: Endpoint,
        home: &Admin,
        flags: &str,
    ) -> Self {
        let name = &home.namespace;
        let line = format!("run --namespace={name} --selector=test={name} {flags}");
        Self::with_arguments(plane, endpoint, &words(&line)).await
    }

    /// With exactly these arguments, but for a kubeconfig and a loopback address for metrics.
    pub async fn with_arguments(
        plane: &ControlPlane,
        endpoint: Endpoint,
        arguments: &[&str],
    ) -> Self {
        Self::of_binary(BINARY, plane, endpoint, arguments).await
    }

    pub async fn of_binary(
        binary: &str,
        plane: &ControlPlane,
        endpoint: Endpoint,
        arguments: &[&str],
    ) -> Self {
        let port = free_port().unwrap();
        // A later operator may get the same port.
        let name = format!("operator-{}", fastrand::u64(..));
        let kubeconfig = plane.write_kubeconfig(&name, endpoint).unwrap();
        let own = [
            format!("--kubeconfig={}", kubeconfig.display()),
            format!("--metrics-addr=127.0.0.1:{port}"),
        ];
        let arguments = arguments
            .iter()
            .copied()
            .filter(|flag| !flag.starts_with("--metrics-addr"))
            .chain(own.iter().map(String::as_str));
        let log = plane.directory().join(format!("{name}.log"));
        let process = Process::spawn(binary.as_ref(), arguments, &log).unwrap();
        let operator = Self { process, port };
        let ready = async || try_text(&plain(port), "/readyz").await;
        assert_eq!(eventually("the operator is ready", ready).await, "ok\n");
        operator
    }

    /// The body of a 200.
    pub async fn get(&self, path: &str) -> String {
        text(&plain(self.port), path).await
    }

    pub async fn series(&self, family: &str, parts: &[&str]) -> Vec<f64> {
        series(&self.get("/metrics").await, family, parts)
    }

    /// Waits until exactly these values are exported. For none, see [`Operator::loses`].
    pub async fn shows(&self, family: &str, parts: &[&str], values: &[f64]) {
        assert!(!values.is_empty(), "a misspelt name has no series either");
        self.comes_to_export(family, parts, values).await;
    }

    /// Waits until there are such series, then for `cause`, and then until there are none.
    pub async fn loses(&self, family: &str, parts: &[&str], cause: impl Future) {
        eventually(&format!("there is {family} {parts:?}"), async || {
            !self.series(family, parts).await.is_empty()
        })
        .await;
        cause.await;
        self.comes_to_export(family, parts, &[]).await;
    }

    async fn comes_to_export(&self, family: &str, parts: &[&str], values: &[f64]) {
        eventually(&format!("{family} {parts:?} is {values:?}"), async || {
            let metrics = self.get("/metrics").await;
            if series(&metrics, family, parts) == values {
                return Ok(());
            }
            let lines = metrics.lines().filter(|line| line.starts_with(family));
            Err(format!(
                "{:.6000}",
                lines.take(30).collect::<Vec<_>>().join("\n")
            ))
        })
        .await;
    }

    /// Sends SIGTERM, and returns the exit code.
    pub async fn terminate(&mut self) -> i32 {
        self.process.signal("TERM").unwrap();
        eventually("the operator has exited", async || self.process.exit_code()).await
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.process.log();
            let start = log.floor_char_boundary(log.len().saturating_sub(3000));
            eprintln!("the operator's log ends:\n{}", &log[start..]);
        }
    }
}
