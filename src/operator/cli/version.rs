//! `watchkeeper version`: that of this program, of Kubernetes, and of each installed operator.

use std::io::{self, Write};

use serde::Serialize;

use super::{connect::Connect, output::Format};
use crate::{
    BoxError,
    cache::{self, Entry, Query, Scope},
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
    /// The chart's `appVersion`, which `image.tag` does not change.
    version: String,
    image: String,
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
            image,
        } in &self.operators
        {
            let image = image.escape_debug();
            writeln!(
                out,
                "Operator Version: {version} ({namespace}/{name}, image {image})"
            )?;
        }
        Ok(())
    }
}

/// The chart's Deployments.
async fn installations(cluster: &Cluster) -> Result<Vec<Installation>, BoxError> {
    let scope = Scope::all().labels(OPERATORS.parse()?);
    let deployments = ResourceName::new("apps", "deployments");
    let view = cluster.cache().live_resource(deployments, scope);
    let found = match view.read(&Query::all()).await {
        Err(cache::Error::Forbidden { .. }) => {
            eprintln!("watchkeeper: you may not list all Deployments, so operators are left out");
            Vec::new()
        }
        found => found?,
    };
    found.iter().map(installation).collect()
}

fn installation(entry: &Entry) -> Result<Installation, BoxError> {
    let deployment: serde_json::Value = entry.decode()?;
    let image = deployment["spec"]["template"]["spec"]["containers"][0]["image"].as_str();
    let version = entry.label("app.kubernetes.io/version");
    Ok(Installation {
        namespace: entry.namespace().into(),
        name: entry.name().into(),
        version: version.unwrap_or("unknown").into(),
        image: image.unwrap_or("unknown").into(),
    })
}
