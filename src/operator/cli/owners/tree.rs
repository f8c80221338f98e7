//! `watchkeeper tree`: everything that an object owns, at any depth and of any kind.

use std::{
    collections::{HashMap, HashSet},
    process::ExitCode,
};

use futures::{StreamExt, stream};
use serde::Serialize;
use serde_json::json;

use super::objects::{self, Error, Finder, Wanted};
use crate::{
    BoxError,
    cache::Entry,
    connection::ResourceName,
    operator::cli::{
        connect::{Connect, namespace_or_default},
        output::{EXIT_NOT_FOUND, Format, print_table, progress},
    },
    owners::ObjectId,
};

const LISTS_AT_ONCE: usize = 8;
/// Each level makes every line below it longer.
const MAX_DEPTH: usize = 128;
const NAMED_UNSEEN: usize = 5;

#[derive(clap::Args)]
pub(in crate::operator::cli) struct Arguments {
    /// The object, as TYPE/NAME or TYPE NAME, in any spelling that kubectl takes
    #[arg(required = true, num_args = 1..=2, value_name = "TYPE/NAME")]
    object: Vec<String>,
    /// Its namespace [default: the context's]
    #[arg(long, short)]
    namespace: Option<String>,
    /// The form of the answer
    #[arg(long, short, default_value = "text", ignore_case = true)]
    output: Format,
    #[command(flatten)]
    connect: Connect,
}

/// One object of the tree. Its fields are those of the JSON.
#[derive(Serialize)]
struct Node {
    #[serde(flatten)]
    id: ObjectId,
    /// The UID of the object above it. The root has none.
    parent: Option<String>,
    /// The lines before its name.
    #[serde(skip)]
    branch: String,
}

/// The objects that have owners, by the UID of each.
#[derive(Default)]
struct Dependents {
    by_owner: HashMap<String, Vec<ObjectId>>,
    /// The resources that could not be listed.
    unseen: Vec<ResourceName>,
}

pub(in crate::operator::cli) async fn run(arguments: Arguments) -> Result<ExitCode, BoxError> {
    let [wanted @ Wanted { name: Some(_), .. }] = &objects::parse(&arguments.object)?[..] else {
        return Err(Error::Malformed.into());
    };
    let cluster = arguments.connect.cluster("").await?;
    let namespace = namespace_or_default(arguments.namespace.as_deref(), &cluster);
    let mut finder = Finder {
        cluster: &cluster,
        namespace: Some(&namespace),
        labels: None,
    };
    let Some(root) = finder.find(wanted).await?.and_then(|mut found| found.pop()) else {
        return Ok(EXIT_NOT_FOUND.into());
    };
    // Only an object in no namespace can own others outside its own.
    finder.namespace = finder.namespace.filter(|_| root.served().namespaced);
    let dependents = Dependents::read(&finder).await?;
    let nodes = dependents.below(ObjectId::from(&root));
    if arguments.output.is_table() {
        print_table(&table(&nodes, arguments.output))?;
    } else {
        let unseen = Vec::from_iter(dependents.unseen.iter().map(ResourceName::as_str));
        let answer = json!({"items": nodes, "unseen": unseen});
        arguments.output.print(&answer)?;
    }
    dependents.note_unseen();
    Ok(ExitCode::SUCCESS)
}

impl Dependents {
    async fn read(finder: &Finder<'_>) -> Result<Self, BoxError> {
        let mut resources = finder.cluster.connection().discovery().all().await?;
        resources.retain(|served| {
            // Events own nothing and have no owners, and there are many.
            served.watchable
                && (served.namespaced || finder.namespace.is_none())
                && !matches!(served.name.as_str(), "events" | "events.events.k8s.io")
        });
        let bar = progress("Listing resources", resources.len());
        let mut lists = stream::iter(&resources)
            .map(|served| async move { (served, finder.list(served).await) })
            .buffer_unordered(LISTS_AT_ONCE);
        let mut dependents = Self::default();
        while let Some((served, listed)) = lists.next().await {
            match listed {
                Ok(entries) => entries.iter().for_each(|entry| dependents.add(entry)),
                Err(_) => dependents.unseen.push(served.name.clone()),
            }
            bar.inc(1);
        }
        dependents.unseen.sort();
        for owned in dependents.by_owner.values_mut() {
            owned.sort_by_cached_key(|id| (id.kind.clone(), id.namespace.clone(), id.name.clone()));
        }
        Ok(dependents)
    }

    fn add(&mut self, entry: &Entry) {
        for owner in entry.owners() {
            let owned = self.by_owner.entry(owner.uid.clone()).or_default();
            owned.push(entry.into());
        }
    }

    /// The root and what it owns, depth first. An object with several owners comes once.
    fn below(&self, root: ObjectId) -> Vec<Node> {
        let mut seen = HashSet::from([root.uid.clone()]);
        let mut nodes = Vec::new();
        let root = Node {
            id: root,
            parent: None,
            branch: String::new(),
        };
        // Each with the lines that lead past it to the objects below, and its depth.
        let mut waiting = vec![(root, String::new(), 0)];
        while let Some((node, trunk, depth)) = waiting.pop() {
            let owned = self
                .by_owner
                .get(&node.id.uid)
                .filter(|_| depth < MAX_DEPTH);
            let owned = owned.into_iter().flatten().rev();
            for (from_last, id) in owned.filter(|id| seen.insert(id.uid.clone())).enumerate() {
                let (twig, past) = if from_last == 0 {
                    ("└─ ", "   ")
                } else {
                    ("├─ ", "│  ")
                };
                let child = Node {
                    id: id.clone(),
                    parent: Some(node.id.uid.clone()),
                    branch: format!("{trunk}{twig}"),
                };
                waiting.push((child, format!("{trunk}{past}"), depth + 1));
            }
            nodes.push(node);
        }
        nodes
    }

    fn note_unseen(&self) {
        let named = self
            .unseen
            .iter()
            .take(NAMED_UNSEEN)
            .map(ResourceName::as_str);
        let named = Vec::from_iter(named).join(", ");
        match self.unseen.len().saturating_sub(NAMED_UNSEEN) {
            _ if self.unseen.is_empty() => {}
            0 => eprintln!("watchkeeper: could not list {named}, so those are left out"),
            more => eprintln!(
                "watchkeeper: could not list {named} and {more} more, so those are left out; -o json names all"
            ),
        }
    }
}

fn table(nodes: &[Node], format: Format) -> Vec<Vec<String>> {
    let row = |Node { id, branch, .. }: &Node| {
        // Below an object in no namespace, the names may be of many.
        let is_elsewhere = id.namespace != nodes[0].id.namespace;
        let mut row = vec![format!("{branch}{id}")];
        match format {
            Format::Wide => row.extend([id.namespace.clone(), id.uid.clone()]),
            _ if is_elsewhere => row.push(id.namespace.clone()),
            _ => row.push(String::new()),
        }
        row
    };
    nodes.iter().map(row).collect()
}
