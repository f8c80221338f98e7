//! `watchkeeper owner`: the chain of owners above one object.

use std::{io::Write, process::ExitCode};

use super::{
    connect::{Connect, namespace_or_default},
    output::{EXIT_ATTENTION, EXIT_NOT_FOUND, Format, print_table},
};
use crate::{
    BoxError,
    owners::{Error, ObjectId, Ownership, ResolveOwner, Resolver, State},
};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The object, as TYPE/NAME or TYPE NAME, in any spelling that kubectl takes
    #[arg(required = true, num_args = 1..=2, value_name = "TYPE/NAME")]
    object: Vec<String>,
    /// Its namespace [default: the context's]
    #[arg(long, short)]
    namespace: Option<String>,
    /// Also follow an only owner that is no controller
    #[arg(long)]
    follow_sole_owner: bool,
    /// The form of the answer
    #[arg(long, short, default_value = "text", ignore_case = true)]
    output: Format,
    #[command(flatten)]
    connect: Connect,
}

#[derive(Debug, thiserror::Error)]
#[error("name the object as TYPE/NAME, such as pod/web-0")]
struct NoName;

pub(super) async fn run(arguments: Arguments) -> Result<ExitCode, BoxError> {
    let object = arguments.object.join("/");
    let (kind, name) = object.split_once('/').ok_or(NoName)?;
    let cluster = arguments.connect.cluster("").await?;
    let served = cluster.connection().discovery().search(kind).await?;
    let namespace = if served.namespaced {
        namespace_or_default(arguments.namespace.as_deref(), &cluster)
    } else {
        String::new()
    };
    let id = ObjectId::new(&served.api_version(), &served.kind, &namespace, name);

    let resolver = Resolver::without_watches(cluster.cache());
    resolver.set_follow_sole_owner(arguments.follow_sole_owner);
    let answer = match resolver.resolve(&id).await {
        Err(error @ Error::NotFound(_)) => {
            if served.namespaced {
                eprintln!("watchkeeper: {error} in the namespace {namespace}");
            } else {
                eprintln!("watchkeeper: {error}");
            }
            return Ok(EXIT_NOT_FOUND.into());
        }
        answer => answer?,
    };
    match arguments.output {
        Format::Json => writeln!(
            std::io::stdout(),
            "{}",
            serde_json::to_string_pretty(&answer)?
        )?,
        Format::Text => print_table(&rows(&answer))?,
    }
    Ok(match answer.state {
        State::Resolved => ExitCode::SUCCESS,
        _ => EXIT_ATTENTION.into(),
    })
}

fn rows(answer: &Ownership) -> Vec<Vec<String>> {
    let mut rows = Vec::new();
    for (depth, id) in answer.chain.iter().enumerate() {
        let mut notes = Vec::new();
        if *id == answer.workload {
            notes.push("workload");
        }
        if depth + 1 == answer.chain.len() {
            notes.push("owner");
            if answer.state != State::Resolved {
                notes.push(answer.state.as_str());
            }
        }
        let branch = match depth {
            0 => String::new(),
            _ => format!("{}└─ ", "   ".repeat(depth - 1)),
        };
        rows.push(vec![format!("{branch}{id}"), notes.join(", ")]);
    }
    rows
}
