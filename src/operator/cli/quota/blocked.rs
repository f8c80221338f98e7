//! `watchkeeper blocked`: the workloads whose next pod does not fit in a quota, and what to do.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    process::ExitCode,
};

use serde::Serialize;
use serde_json::json;

use super::{
    reader::{Reader, Shared},
    shares::{Share, Workloads},
};
use crate::{
    BoxError,
    cache::{self, LabelSelector},
    cluster::Cluster,
    connection::ResourceName,
    crds::Enforcement,
    operator::{
        blocked::{Cause, Constraint, Finding, Need, Surroundings, Wish, workload_resources},
        cli::{
            connect::{Connect, Place},
            output::{Format, amount_text, print_table, progress},
        },
    },
    owners::ObjectId,
    quota::{Limits, Quantity, Unknown},
};

const LARGEST_USERS: usize = 3;

#[derive(clap::Args)]
pub(in crate::operator::cli) struct Arguments {
    #[command(flatten)]
    place: Place,
    /// Only the pods' direct controllers with these labels
    #[arg(long, short = 'l')]
    selector: Option<LabelSelector>,
    /// The form of the answer
    #[arg(long, short, default_value = "text", ignore_case = true)]
    output: Format,
    #[command(flatten)]
    connect: Connect,
}

/// One key that blocks one workload. Its fields are those of the JSON.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    namespace: String,
    workload: ObjectId,
    quota_kind: &'static str,
    quota: String,
    #[serde(flatten)]
    finding: Finding,
    largest_users: Vec<Share>,
    advice: String,
}

/// What has been read of the whole scope.
struct Search<'a> {
    reader: &'a Reader<'a>,
    quotas: Vec<Limits>,
    shared: Vec<Shared>,
    workloads: Workloads,
}

pub(in crate::operator::cli) async fn run(arguments: Arguments) -> Result<ExitCode, BoxError> {
    let cluster = arguments.connect.cluster("").await?;
    let namespace = arguments.place.only(&cluster);
    let only = namespace.as_deref();
    let reader = Reader::new(&cluster).await?;
    let labels = arguments.selector.unwrap_or_default();
    let rows = read_rows(&cluster, &reader, only, &labels).await?;
    let unseen = reader.unseen();
    match arguments.output {
        format if !format.is_table() => format.print(&json!({"items": rows, "unseen": unseen}))?,
        format if !rows.is_empty() => print(&rows, format)?,
        _ => match only {
            None => eprintln!("No workload is blocked by quota."),
            Some(namespace) => {
                eprintln!("No workload in the namespace {namespace} is blocked by quota.")
            }
        },
    }
    for note in unseen {
        eprintln!("watchkeeper: {note}");
    }
    Ok(ExitCode::SUCCESS)
}

async fn read_rows(
    cluster: &Cluster,
    reader: &Reader<'_>,
    namespace: Option<&str>,
    labels: &LabelSelector,
) -> Result<Vec<Row>, cache::Error> {
    let quotas = reader.quotas(namespace).await?;
    let mut wishes = BTreeMap::<String, Vec<Wish>>::new();
    for resource in workload_resources() {
        let listed = reader.list_if_allowed(resource, namespace, "those are left out");
        let mut workloads = listed.await?.unwrap_or_default();
        workloads.retain(|workload| labels.matches(|key| workload.label(key)));
        for wish in workloads.iter().filter_map(Wish::of) {
            let own = wishes.entry(wish.workload.namespace().into()).or_default();
            own.push(wish);
        }
    }
    if wishes.is_empty() {
        return Ok(Vec::new());
    }
    let shared = reader.shared(namespace, |shared, status| {
        shared.spec.enforcement == Enforcement::Deny && status.is_enforced()
    });
    let mut search = Search {
        reader,
        quotas,
        shared: shared.await?,
        workloads: Workloads::new(cluster.cache()),
    };
    let mut rows = Vec::new();
    for (namespace, wishes) in
        progress("Looking at namespaces", wishes.len()).wrap_iter(wishes.into_iter())
    {
        rows.extend(search.rows_in(&namespace, &wishes).await?);
    }
    // The old and the new ReplicaSet of a rollout may both be short of the same.
    let identity = |row: &Row| {
        (
            row.workload.clone(),
            row.quota_kind,
            row.quota.clone(),
            row.finding.key.clone(),
        )
    };
    rows.sort_by_cached_key(|row| (row.namespace.clone(), identity(row)));
    rows.dedup_by_key(|row| identity(row));
    Ok(rows)
}

impl Search<'_> {
    async fn rows_in(
        &mut self,
        namespace: &str,
        wishes: &[Wish],
    ) -> Result<Vec<Row>, cache::Error> {
        let reader = self.reader;
        let own = Vec::from_iter(
            self.quotas
                .iter()
                .filter(|quota| quota.namespace == namespace),
        );
        let mut shared = Vec::from_iter(&self.shared);
        shared.retain(|one| {
            one.census.namespaces.contains_key(namespace) && namespace != "kube-system"
        });
        if own.is_empty() && shared.is_empty() {
            return Ok(Vec::new());
        }
        let named = own
            .iter()
            .flat_map(|quota| quota.hard.keys().chain(quota.enforced.keys()));
        let keys = Vec::from_iter(named.map(String::as_str).chain(Surroundings::KEYS));
        let census = reader.census(namespace, &keys).await;
        let limit_ranges = ResourceName::new("", "limitranges");
        let consequence = "their defaults are not known, and a missing request is not reported";
        let limit_ranges = reader.list_if_allowed(limit_ranges, Some(namespace), consequence);
        let around = Surroundings::new(&census, limit_ranges.await?);

        let mut rows = Vec::new();
        let own = own.into_iter().map(|limits| (limits, None));
        let shared = shared
            .into_iter()
            .map(|one| (&one.shared.limits, Some(one)));
        let quotas = Vec::from_iter(own.chain(shared));
        for (limits, _) in &quotas {
            reader.note_hidden_rules(limits);
        }
        for wish in wishes {
            let need = Need::of(wish, &around, &reader.registry);
            for &(limits, shared) in &quotas {
                let actual = |key: &str| match shared {
                    Some(shared) => as_enforced(shared, key),
                    None => census.amount(limits, key).inspect_err(|cause| {
                        let cause = reader.explain(key, cause);
                        reader.note(format!(
                            "a leak of {key} cannot be told from a shortage: {cause}"
                        ));
                    }),
                };
                let constraint = Constraint {
                    limits,
                    is_shared: shared.is_some(),
                    actual: &actual,
                };
                for finding in need.findings(&constraint, &reader.rules) {
                    let censuses = match shared {
                        Some(shared) => shared.census.namespaces.values().collect(),
                        None => vec![&census],
                    };
                    if shared.is_some_and(|shared| shared.actual(&finding.key).is_err()) {
                        reader.note(
                            "the largest users of a SharedQuota are only those that you may see"
                                .into(),
                        );
                    }
                    let mut largest_users =
                        self.workloads.shares(censuses, limits, &finding.key).await;
                    largest_users.truncate(LARGEST_USERS);
                    rows.push(Row {
                        namespace: namespace.into(),
                        workload: self.workloads.of(&wish.workload).await,
                        quota_kind: if shared.is_some() {
                            "SharedQuota"
                        } else {
                            "ResourceQuota"
                        },
                        quota: limits.name.clone(),
                        advice: advice(&finding, shared.is_some()),
                        finding,
                        largest_users,
                    });
                }
            }
        }
        Ok(rows)
    }
}

/// The usage that the operator holds a write against. It may see less than the user does, or more.
fn as_enforced(shared: &Shared, key: &str) -> Result<Quantity, Unknown> {
    let recorded = shared.recorded.get(key).copied();
    match (recorded, &shared.unknown) {
        (None, Some(problem)) => Err(Unknown::because(problem)),
        _ => shared.actual(key).or_else(|cause| recorded.ok_or(cause)),
    }
}

fn advice(finding: &Finding, is_shared: bool) -> String {
    let key = &finding.key;
    match &finding.cause {
        Cause::Shortage => {
            let lacking = finding.needed - finding.left.unwrap_or_default();
            let lacking = amount_text(lacking.like(finding.hard));
            format!("Free {lacking} of {key}, ask for less, or have the limit raised.")
        }
        Cause::Leak { leaked } => format!(
            "The quota records {} more than is in use. Kubernetes corrects that at its next resync, \
             and the operator sooner with quota.mode: Replenish.",
            amount_text(*leaked)
        ),
        Cause::MissingRequest { containers } => format!(
            "State {key} in the containers {}, or give the namespace a LimitRange with a default.",
            containers.join(", ")
        ),
        Cause::StatusUnknown { problem } if is_shared => {
            format!("No increase is admitted until its total is known: {problem}.")
        }
        Cause::StatusUnknown { problem } => format!(
            "Nothing is admitted while {problem}. Check that kube-controller-manager runs its quota \
             controller, and that no aggregated API is down."
        ),
    }
}

fn print(rows: &[Row], format: Format) -> io::Result<()> {
    let heading = [
        "NAMESPACE",
        "WORKLOAD",
        "QUOTA",
        "KEY",
        "NEEDS",
        "LEFT",
        "CAUSE",
        "HARD",
    ];
    let mut table = vec![heading.map(String::from).to_vec()];
    for row in rows {
        let finding = &row.finding;
        let (needed, cause) = match finding.cause {
            Cause::Shortage => (amount_text(finding.needed), "shortage"),
            Cause::Leak { .. } => (amount_text(finding.needed), "leak"),
            Cause::MissingRequest { .. } => ("-".into(), "missing request"),
            Cause::StatusUnknown { .. } => (amount_text(finding.needed), "status unknown"),
        };
        table.push(vec![
            row.namespace.clone(),
            row.workload.to_string(),
            format!("{}/{}", row.quota_kind, row.quota),
            finding.key.clone(),
            needed,
            finding.left.map_or("unknown".into(), amount_text),
            cause.into(),
            amount_text(finding.hard),
        ]);
    }
    if format != Format::Wide {
        // The heading says how many columns there are.
        table[0].pop();
    }
    print_table(&table)?;

    let mut out = io::stdout();
    for row in rows {
        let advice = row.advice.replace(char::is_control, " ");
        writeln!(out, "\n{} in {}: {advice}", row.workload, row.namespace)?;
        let user = |Share { workload, usage }: &Share| match workload.namespace == row.namespace {
            true => format!("{workload} {}", amount_text(*usage)),
            false => format!(
                "{workload} in {} {}",
                workload.namespace,
                amount_text(*usage)
            ),
        };
        let users = Vec::from_iter(row.largest_users.iter().map(user));
        if !users.is_empty() {
            writeln!(
                out,
                "  Largest users of {}: {}",
                row.finding.key,
                users.join(", ")
            )?;
        }
    }
    Ok(())
}
