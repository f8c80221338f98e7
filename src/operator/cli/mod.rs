//! The command line.

mod crds;
mod manifests;
mod owner;
mod quota;
mod rbac;
mod run;

use std::{
    io::{self, IsTerminal, Write},
    path::PathBuf,
    process::ExitCode,
};

use clap::{CommandFactory, Parser, Subcommand, ValueEnum};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use crate::{
    BoxError,
    cache::Cache,
    cluster::Cluster,
    connection::{Connection, Credentials, Health},
};

/// The command ran, and its answer is not the hoped-for one.
const EXIT_ATTENTION: u8 = 3;
const EXIT_NOT_FOUND: u8 = 4;
/// Each thread costs memory, and the work seldom fills more.
const MAX_THREADS: usize = 4;

/// Names each pod's top-level owner, gives back leaked quota, and puts quota on custom resources
#[derive(Parser)]
#[command(name = "watchkeeper", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the operator
    Run(Box<run::Arguments>),
    /// Show the chain of owners above an object
    #[command(
        after_help = "Exits with 0 for a resolved chain, 3 for any other state, 4 if the object does not exist, and 1 on an error."
    )]
    Owner(owner::Arguments),
    /// Show hard, recorded and actual quota usage
    Quota(quota::Arguments),
    /// Print the least RBAC for FollowSets and QuotaRules
    Rbac(rbac::Arguments),
    /// Print the CRDs, or apply them
    Crds(crds::Arguments),
    /// Print a shell's completion script
    Completions {
        /// The shell to complete in
        shell: clap_complete::Shell,
    },
}

#[derive(clap::Args)]
pub(super) struct Connect {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, env = "WATCHKEEPER_KUBECONFIG")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context [default: the current one]
    #[arg(long, env = "WATCHKEEPER_CONTEXT")]
    context: Option<String>,
}

impl Connect {
    /// The cluster, once it is known to answer.
    pub async fn cluster(&self, name: &str) -> Result<Cluster, BoxError> {
        let credentials = match (self.kubeconfig.as_deref(), self.context.as_deref()) {
            (None, None) => Credentials::infer(),
            (path, context) => Credentials::kubeconfig(path, context),
        };
        let connection = Connection::open(credentials).await?;
        match connection.check().await {
            Health::Unauthorized(cause) => {
                Err(format!("{cause}; renew them, or choose another kubeconfig or context").into())
            }
            Health::Unreachable(cause) => {
                Err(format!("{cause}; check that it runs, and the kubeconfig and context").into())
            }
            _ => Ok(Cluster::new(name, Cache::new(connection))),
        }
    }
}

#[derive(clap::Args)]
pub(super) struct Logging {
    /// The form of log lines
    #[arg(
        long,
        env = "WATCHKEEPER_LOG_FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    log_format: Format,
    /// The least that is logged: error, warn, info, debug or trace
    #[arg(long, env = "WATCHKEEPER_LOG_LEVEL", default_value = "info")]
    log_level: LevelFilter,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Logging {
    fn start(&self) {
        // Libraries log whole requests and replies, which may hold Secrets.
        let logs = tracing_subscriber::registry()
            .with(Targets::new().with_target("watchkeeper", self.log_level));
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(io::stderr)
            .with_target(false);
        let _ = match self.log_format {
            Format::Json => logs
                .with(lines.json().flatten_event(true).with_span_list(false))
                .try_init(),
            Format::Text => logs
                .with(lines.with_ansi(io::stderr().is_terminal()))
                .try_init(),
        };
    }
}

/// Runs the `watchkeeper` command with this process's arguments.
pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    let threads = std::thread::available_parallelism()
        .map_or(1, usize::from)
        .clamp(2, MAX_THREADS);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .enable_all()
        .build();
    let result = runtime.map_err(BoxError::from).and_then(|runtime| {
        let result = runtime.block_on(dispatch(command));
        runtime.shutdown_background();
        result
    });
    result.unwrap_or_else(|error| match error.downcast_ref::<io::Error>() {
        // The reader, such as `head`, has what it wanted.
        Some(error) if error.kind() == io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        _ => {
            eprintln!("watchkeeper: {}", error.to_string().replace('\n', " "));
            ExitCode::FAILURE
        }
    })
}

async fn dispatch(command: Command) -> Result<ExitCode, BoxError> {
    match command {
        Command::Owner(arguments) => return owner::run(arguments).await,
        Command::Quota(arguments) => return quota::run(arguments).await,
        Command::Rbac(arguments) => rbac::run(arguments).await?,
        Command::Crds(arguments) => crds::run(arguments).await?,
        Command::Run(arguments) => {
            arguments.logging.start();
            run::run(*arguments).await?;
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "watchkeeper", &mut script);
            io::stdout().write_all(&script)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn print_yaml<T: serde::Serialize>(documents: &[T]) -> Result<(), BoxError> {
    for document in documents {
        write!(io::stdout(), "---\n{}", serde_saphyr::to_string(document)?)?;
    }
    Ok(())
}

fn print_table(rows: &[Vec<String>]) -> io::Result<()> {
    let width = |column: usize| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell| cell.chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    for row in rows {
        let cells: Vec<String> = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect();
        writeln!(io::stdout(), "{}", cells.join("   ").trim_end())?;
    }
    Ok(())
}
