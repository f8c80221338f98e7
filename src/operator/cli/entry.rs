//! Parses the arguments, runs one command, and turns its result into an exit code.

use std::{
    env,
    io::{self, Write},
    path::Path,
    process::ExitCode,
};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use super::{argv, crds, output::is_broken_pipe, owners, quota, rbac, rule, run, version};
use crate::BoxError;

/// Each thread costs memory, and the work seldom fills more.
const MAX_THREADS: usize = 4;

/// Names each pod's top-level owner, gives back leaked quota, and puts quota on custom resources
#[derive(Parser)]
#[command(name = "watchkeeper", version)]
#[command(
    after_help = "A command's flags may also stand before it, as in `watchkeeper -n shop quota`."
)]
pub(super) struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the operator
    Run(Box<run::Arguments>),
    /// Show the chain of owners above an object, or the owners of many
    #[command(
        after_help = "Exits with 0 if every chain is resolved, 3 for any other state, 4 if an object does not exist, and 1 on an error."
    )]
    Owner(owners::owner::Arguments),
    /// Show everything that an object owns
    Tree(owners::tree::Arguments),
    /// Show hard, recorded and actual quota usage
    Quota(quota::usage::Arguments),
    /// Show the workloads whose next pod does not fit in a quota
    Blocked(quota::blocked::Arguments),
    /// Work with QuotaRules
    #[command(subcommand)]
    Rule(rule::Command),
    /// Print the least RBAC for FollowSets, QuotaRules and SharedQuotas
    Rbac(rbac::Arguments),
    /// Print the CRDs, or apply them
    Crds(crds::Arguments),
    /// Print the versions of this program, of Kubernetes and of the installed operators
    Version(version::Arguments),
    /// Print a shell's completion script
    Completions {
        /// The shell to complete in
        shell: clap_complete::Shell,
    },
}

/// Runs the `watchkeeper` command with this process's arguments.
///
/// ```no_run
/// fn main() -> std::process::ExitCode {
///     watchkeeper::operator::main()
/// }
/// ```
pub fn main() -> ExitCode {
    match execute(parse()) {
        Ok(code) => code,
        // The reader, such as `head`, has what it wanted.
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("watchkeeper: {}", error.to_string().replace('\n', " "));
            ExitCode::FAILURE
        }
    }
}

/// Exits on a bad argument, and after `--help`.
fn parse() -> Command {
    let mut root = Cli::command();
    let arguments = argv::with_command_first(&root, env::args_os().collect());
    let program = arguments
        .first()
        .and_then(|path| Path::new(path).file_stem());
    if program.is_some_and(|name| name == "kubectl-watchkeeper") {
        root = root.bin_name("kubectl watchkeeper");
    }
    let parsed = Cli::from_arg_matches(&root.get_matches_from(arguments));
    parsed.unwrap_or_else(|error| error.exit()).command
}

fn execute(command: Command) -> Result<ExitCode, BoxError> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(cores.clamp(2, MAX_THREADS))
        .enable_all()
        .build()?;
    let result = runtime.block_on(dispatch(command));
    // A blocking task that hangs must not keep the process alive.
    runtime.shutdown_background();
    result
}

async fn dispatch(command: Command) -> Result<ExitCode, BoxError> {
    match command {
        Command::Owner(arguments) => return owners::owner::run(arguments).await,
        Command::Tree(arguments) => return owners::tree::run(arguments).await,
        Command::Version(arguments) => version::run(arguments).await?,
        Command::Quota(arguments) => return quota::usage::run(arguments).await,
        Command::Blocked(arguments) => return quota::blocked::run(arguments).await,
        Command::Rule(command) => return rule::run(command),
        Command::Rbac(arguments) => rbac::run(arguments).await?,
        Command::Crds(arguments) => crds::run(arguments).await?,
        Command::Run(arguments) => run::run(*arguments).await?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "watchkeeper", &mut script);
            io::stdout().write_all(&script)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
