//! `watchkeeper owner`.

use std::{io::Write, process::ExitCode};

use super::{Connect, EXIT_ATTENTION, EXIT_NOT_FOUND, Format, print_table};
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

pub(super) async fn run(arguments: Arguments) -> Result<ExitCode, BoxError> {
    let object = arguments.object.join("/");
    let (kind, name) = object
        .split_once('/')
        .ok_or("name the object as TYPE/NAME, such as pod/web-0")?;
    let cluster = arguments.connect.cluster("").await?;
    let served = cluster.connection().discovery().search(kind).await?;
    let namespace = arguments
        .namespace
        .unwrap_or_else(|| cluster.client().default_namespace().into());
    let id = ObjectId::new(
        &served.api_version(),
        &served.kind,
        if served.namespaced { &namespace } else { "" },
        name,
    );

    let resolver = Resolver::without_watches(cluster.cache());
    resolver.set_follow_sole_owner(arguments.follow_sole_owner);
    let answer = match resolver.resolve(&id).await {
        Err(error @ Error::NotFound(_)) => {
            eprintln!(
                "watchkeeper: {error}{}",
                if served.namespaced {
                    format!(" in the namespace {namespace}")
                } else {
                    String::new()
                }
            );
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
    Ok(if answer.state == State::Resolved {
        ExitCode::SUCCESS
    } else {
        EXIT_ATTENTION.into()
    })
}

fn rows(answer: &Ownership) -> Vec<Vec<String>> {
    let row = |(depth, id): (usize, &ObjectId)| {
        let is_top = depth + 1 == answer.chain.len();
        let notes = [
            (*id == answer.workload).then_some("workload"),
            is_top.then_some("owner"),
            (is_top && answer.state != State::Resolved).then_some(answer.state.as_str()),
        ];
        let branch = if depth == 0 {
            String::new()
        } else {
            format!("{}└─ ", "   ".repeat(depth - 1))
        };
        vec![
            format!("{branch}{id}"),
            notes.into_iter().flatten().collect::<Vec<_>>().join(", "),
        ]
    };
    answer.chain.iter().enumerate().map(row).collect()
}
