//! The caches under test, each a process of its own.

use std::{ffi::OsStr, path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdin, ChildStdout, Command},
    time::timeout,
};
use watchkeeper_benches::{Request, Resource};

use crate::{beside_us, usage::Usage};

const ANSWER_LIMIT: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Contender {
    Watchkeeper,
    WatchkeeperStreaming,
    GoPlain,
    GoStreaming,
    KubePaged,
    KubeStreaming,
}

impl Contender {
    pub fn library(self) -> &'static str {
        match self {
            Self::Watchkeeper | Self::WatchkeeperStreaming => "watchkeeper",
            Self::GoPlain | Self::GoStreaming => "controller-runtime",
            Self::KubePaged | Self::KubeStreaming => "kube",
        }
    }

    pub fn name(self) -> String {
        let list = match self {
            Self::Watchkeeper => return self.library().into(),
            Self::GoPlain => "plain",
            Self::KubePaged => "paged",
            Self::WatchkeeperStreaming | Self::GoStreaming | Self::KubeStreaming => "streaming",
        };
        format!("{}, {list} list", self.library())
    }

    fn lists_by_streaming(self) -> bool {
        matches!(
            self,
            Self::WatchkeeperStreaming | Self::GoStreaming | Self::KubeStreaming
        )
    }

    pub fn start(self, kubeconfig: &Path, resource: Resource) -> Result<Running> {
        let mut flags = vec![resource.flag()];
        if self.lists_by_streaming() {
            flags.push("--streaming");
        }
        Running::start(self.library(), kubeconfig, &flags)
    }
}

pub struct Running {
    pub usage: Usage,
    requests: ChildStdin,
    answers: Lines<BufReader<ChildStdout>>,
    child: Child,
}

impl Running {
    pub fn start(library: &str, kubeconfig: &Path, flags: &[impl AsRef<OsStr>]) -> Result<Self> {
        let program = beside_us(&format!("bench-{library}"))?;
        let mut child = Command::new(&program)
            .arg(format!("--kubeconfig={}", kubeconfig.display()))
            .args(flags)
            // GOMEMLIMIT is meant for the API server.
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .with_context(|| {
                format!("cannot start {}; benches/run builds it", program.display())
            })?;
        let requests = child.stdin.take().context("no pipes")?;
        let answers = child.stdout.take().context("no pipes")?;
        let usage = Usage(child.id().context("no process id")?);
        Ok(Self {
            usage,
            requests,
            answers: BufReader::new(answers).lines(),
            child,
        })
    }

    pub async fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        let line = serde_json::to_string(request)? + "\n";
        self.requests.write_all(line.as_bytes()).await?;
        let answer = timeout(ANSWER_LIMIT, self.answers.next_line())
            .await
            .context("no answer in time")??;
        let answer = answer.context("the contender has ended")?;
        Ok(serde_json::from_str(&answer)?)
    }

    /// Asks again and again until the answer is `done`.
    pub async fn until<T: DeserializeOwned>(
        &mut self,
        request: &Request,
        done: impl Fn(T) -> bool,
    ) -> Result<()> {
        let poll = async {
            while !done(self.ask(request).await?) {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            Ok(())
        };
        timeout(ANSWER_LIMIT, poll)
            .await
            .context("the contender never caught up")?
    }

    /// Returns once its memory is free for the next one.
    pub async fn stop(mut self) -> Result<()> {
        Ok(self.child.kill().await?)
    }
}
