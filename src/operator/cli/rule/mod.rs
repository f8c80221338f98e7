//! `watchkeeper rule test`: what QuotaRules make of objects, with no cluster.
//!
//! | file | job |
//! | --- | --- |
//! | `inputs.rs` | from files to rules and objects |
//! | `schema.rs` | what the API server would refuse in a rule |
//! | `kinds.rs` | which resource an object belongs to, without discovery |
//! | `report.rs` | the answer, which is also the JSON |
//! | `text.rs` | the answer for people |

mod inputs;
mod kinds;
mod report;
mod schema;
mod text;

use std::{
    io::{self, BufWriter, Write},
    path::PathBuf,
    process::ExitCode,
};

use self::{inputs::Inputs, report::Report};
use super::output::{EXIT_ATTENTION, EXIT_NOT_FOUND, Format, is_broken_pipe};
use crate::BoxError;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Show what each object counts under each rule, with no cluster
    #[command(
        after_help = "Exits with 1 if a file cannot be read, else with 3 if a rule is invalid or an object cannot be counted."
    )]
    Test(Arguments),
}

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A file with QuotaRules, or - for standard input; may be repeated
    #[arg(long, short, required = true, value_name = "RULES")]
    filename: Vec<PathBuf>,
    /// Files of objects as YAML or JSON, or - for standard input; without any, the rules are only checked
    objects: Vec<PathBuf>,
    /// The namespace of objects that name none
    #[arg(long, short, default_value = "default")]
    namespace: String,
    /// Exit with 4 if a rule matches no object
    #[arg(long)]
    fail_on_unmatched: bool,
    /// The form of the answer
    #[arg(long, short, default_value = "text", ignore_case = true)]
    output: Format,
}

pub(super) fn run(command: Command) -> Result<ExitCode, BoxError> {
    let Command::Test(arguments) = command;
    let inputs = Inputs::read(
        &arguments.filename,
        &arguments.objects,
        &arguments.namespace,
    );
    let report = Report::of(&inputs);
    for error in &report.errors {
        eprintln!("watchkeeper: {}", text::printable(error));
    }
    match print(&report, &arguments) {
        // A reader that stops early, such as `head`, must not turn a failure into a success.
        Err(error) if is_broken_pipe(&error) => {}
        printed => printed?,
    }
    Ok(if !report.errors.is_empty() {
        ExitCode::FAILURE
    } else if report.has_failures() {
        EXIT_ATTENTION.into()
    } else if arguments.fail_on_unmatched && report.has_unmatched_rule() {
        EXIT_NOT_FOUND.into()
    } else {
        ExitCode::SUCCESS
    })
}

fn print(report: &Report<'_>, arguments: &Arguments) -> Result<(), BoxError> {
    let mut out = BufWriter::new(io::stdout().lock());
    match arguments.output {
        Format::Json | Format::Yaml => arguments.output.print(report)?,
        Format::Text | Format::Wide => {
            text::write(report, !arguments.objects.is_empty(), &mut out)?
        }
    }
    Ok(out.flush()?)
}
