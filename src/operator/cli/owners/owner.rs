//! `watchkeeper owner`: the chain of owners above one object, or a line for each of many.

use std::process::ExitCode;

use serde_json::json;

use super::objects::{self, Finder, Wanted};
use crate::{
    BoxError,
    cache::{Entry, LabelSelector, Namespaces},
    operator::cli::{
        connect::{Connect, Place},
        output::{EXIT_ATTENTION, EXIT_NOT_FOUND, Format, print_table, progress},
    },
    owners::{ObjectId, Ownership, Resolver, State},
};

#[derive(clap::Args)]
pub(in crate::operator::cli) struct Arguments {
    /// TYPE/NAME..., TYPE NAME..., or TYPE[,TYPE...] for all of them, in any spelling that kubectl takes
    #[arg(required = true, value_name = "TYPE[/NAME]")]
    object: Vec<String>,
    #[command(flatten)]
    place: Place,
    /// Only the objects with these labels
    #[arg(long, short = 'l')]
    selector: Option<LabelSelector>,
    /// Also follow an only owner that is no controller
    #[arg(long)]
    follow_sole_owner: bool,
    /// The form of the answer
    #[arg(long, short, default_value = "text", ignore_case = true)]
    output: Format,
    #[command(flatten)]
    connect: Connect,
}

pub(in crate::operator::cli) async fn run(arguments: Arguments) -> Result<ExitCode, BoxError> {
    let wanted = objects::parse(&arguments.object)?;
    let cluster = arguments.connect.cluster("").await?;
    let namespace = arguments.place.only(&cluster);
    let finder = Finder {
        cluster: &cluster,
        namespace: namespace.as_deref(),
        labels: arguments.selector.as_ref(),
    };
    let mut objects = Vec::new();
    let mut are_all_found = true;
    for one in &wanted {
        let found = finder.find(one).await?;
        are_all_found &= found.is_some();
        objects.extend(found.unwrap_or_default());
    }

    let is_single = matches!(wanted[..], [Wanted { name: Some(_), .. }]);
    // One list of each kind of owners is cheaper than a get for each of many.
    let resolver = match finder.namespace {
        _ if is_single => Resolver::without_watches(cluster.cache()),
        Some(namespace) => Resolver::new(cluster.cache(), Namespaces::named([namespace]).into()),
        None => Resolver::new(cluster.cache(), Namespaces::all().into()),
    };
    resolver.set_follow_sole_owner(arguments.follow_sole_owner);
    let answers = resolve(&resolver, &objects).await;
    match (&answers[..], arguments.output.is_table()) {
        ([], _) if is_single => {}
        ([only], true) if is_single => print_table(&chain(only))?,
        ([only], false) if is_single => arguments.output.print(only)?,
        ([], true) => eprintln!("No objects found."),
        (_, true) => print_table(&table(&answers, &arguments))?,
        (_, false) => arguments.output.print(&json!({"items": answers}))?,
    }
    Ok(if !are_all_found {
        EXIT_NOT_FOUND.into()
    } else if answers.iter().any(|answer| answer.state != State::Resolved) {
        EXIT_ATTENTION.into()
    } else {
        ExitCode::SUCCESS
    })
}

async fn resolve(resolver: &Resolver, objects: &[Entry]) -> Vec<Ownership> {
    // This sends for every lacking owner at once, so that the waits below overlap.
    for object in objects {
        resolver.resolve_cached(object);
    }
    let bar = progress("Finding owners", objects.len());
    let mut answers = Vec::new();
    for object in objects {
        answers.push(resolver.resolve_entry(object).await);
        bar.inc(1);
    }
    answers
}

fn table(answers: &[Ownership], arguments: &Arguments) -> Vec<Vec<String>> {
    let heading = ["NAMESPACE", "OBJECT", "WORKLOAD", "OWNER", "STATE", "CHAIN"].map(String::from);
    let row = |answer: &Ownership| {
        let above = Vec::from_iter(answer.chain[1..].iter().map(ObjectId::to_string));
        [
            answer.chain[0].namespace.clone(),
            answer.chain[0].to_string(),
            answer.workload.to_string(),
            answer.owner.to_string(),
            answer.state.to_string(),
            above.join(" > "),
        ]
    };
    let first = usize::from(!arguments.place.all_namespaces);
    let end = heading.len() - usize::from(arguments.output != Format::Wide);
    let rows = [heading].into_iter().chain(answers.iter().map(row));
    rows.map(|row| row[first..end].to_vec()).collect()
}

fn chain(answer: &Ownership) -> Vec<Vec<String>> {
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
