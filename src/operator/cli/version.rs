//! `watchkeeper version`: that of this program, of Kubernetes, and of each installed operator.

use std::io::{self, Write};

use serde::Serialize;

use super::{connect::Connect, output::Format};
use crate::{
    BoxError,
    cache::{self, Entry, Mode, Query, Scope},
    cluster::Cluster,
    connection::{ResourceName, explain},
};

const OPERATORS: &str = "app.kubernetes.io/name=watchkeeper,app.kubernetes.io/component=operator";

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Only this program's, with no cluster
    #[arg(long)]
    client: bool,
    /// The form of the answer
    #[arg(long, short, default_value = "text", ignore_case = true)]
    output: Format,
    #[command(flatten)]
    connect: Connect,
}

/// Its fields are those of the JSON.
#[derive(Serialize)]
struct Versions {
    client: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    kubernetes: Option<String>,
    operators: Vec<Installation>,
}

#[derive(Serialize)]
struct Installation {
    namespace: String,
    name: String,
    version: String,
}

/// As with kubectl, the client's version is printed also when the cluster does not answer.
pub(super) async fn run(arguments: Arguments) -> Result<(), BoxError> {
    let mut versions = Versions {
        client: env!("CARGO_PKG_VERSION"),
        kubernetes: None,
        operators: Vec::new(),
    };
    let outcome = match arguments.client {
        true => Ok(()),
        false => versions.ask(&arguments.connect).await,
    };
    if arguments.output.is_table() {
        versions.print()?;
    } else {
        arguments.output.print(&versions)?;
    }
    outcome
}

impl Versions {
    async fn ask(&mut self, connect: &Connect) -> Result<(), BoxError> {
        let cluster = connect.cluster("").await?;
        let server = cluster.client().apiserver_version().await;
        self.kubernetes = Some(server.map_err(|error| explain(&error))?.git_version);
        self.operators = installations(&cluster).await?;
        Ok(())
    }

    fn print(&self) -> io::Result<()> {
        let mut out = io::stdout();
        writeln!(out, "Client Version: {}", self.client)?;
        if let Some(version) = &self.kubernetes {
            writeln!(out, "Kubernetes Version: {}", version.escape_debug())?;
        }
        for Installation {
            namespace,
            name,
            version,
        } in &self.operators
        {
            writeln!(out, "Operator Version: {version} ({namespace}/{name})")?;
        }
        Ok(())
    }
}

/// The chart's Deployments.
async fn installations(cluster: &Cluster) -> Result<Vec<Installation>, BoxError> {
    let scope = Scope::all().labels(OPERATORS.parse()?).mode(Mode::Metadata);
    let deployments = ResourceName::new("apps", "deployments");
    let view = cluster.cache().live_resource(deployments, scope);
    let found = match view.read(&Query::all()).await {
        Err(cache::Error::Forbidden { .. }) => {
            eprintln!("watchkeeper: you may not list all Deployments, so operators are left out");
            Vec::new()
        }
        found => found?,
    };
    let installation = |entry: &Entry| Installation {
        namespace: entry.namespace().into(),
        name: entry.name().into(),
        version: entry
            .label("app.kubernetes.io/version")
            .unwrap_or("unknown")
            .into(),
    };
    Ok(found.iter().map(installation).collect())
}
