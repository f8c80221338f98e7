//! `watchkeeper quota`.

use std::{
    collections::{BTreeMap, HashMap},
    io::Write,
    process::ExitCode,
    sync::Arc,
};

use k8s_openapi::api::core::v1::ResourceQuota;
use serde::Serialize;
use serde_json::json;

use super::{Connect, EXIT_ATTENTION, Format, print_table};
use crate::{
    BoxError,
    cache::{self, Mode, Query, Scope},
    cluster::Cluster,
    operator::{QuotaRule, rules::Rule},
    owners::{ObjectId, Resolver},
    quota::{Census, Doubt, Limits, Quantity, Registry, Total},
};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The namespace [default: the context's]
    #[arg(long, short)]
    namespace: Option<String>,
    /// Every namespace
    #[arg(long, short = 'A')]
    all_namespaces: bool,
    /// Also show what each top-level workload uses
    #[arg(long)]
    by_workload: bool,
    /// Exit with 3 if any recorded usage differs from the actual usage
    #[arg(long)]
    fail_on_drift: bool,
    /// The form of the answer
    #[arg(long, short, default_value = "text", ignore_case = true)]
    output: Format,
    #[command(flatten)]
    connect: Connect,
}

#[derive(Serialize)]
struct Row {
    namespace: String,
    quota: String,
    key: String,
    hard: Quantity,
    recorded: Option<Quantity>,
    actual: Option<Quantity>,
    drift: bool,
    /// Why `actual` is unknown, or what it leaves out.
    #[serde(skip_serializing_if = "Option::is_none")]
    problem: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    workloads: Vec<Share>,
}

#[derive(Serialize)]
struct Share {
    workload: ObjectId,
    usage: Quantity,
}

pub(super) async fn run(arguments: Arguments) -> Result<ExitCode, BoxError> {
    let cluster = arguments.connect.cluster("").await?;
    let namespace = arguments
        .namespace
        .unwrap_or_else(|| cluster.client().default_namespace().into());
    let scope = if arguments.all_namespaces {
        Scope::all()
    } else {
        Scope::namespace(&*namespace)
    };
    let quotas = cluster
        .cache()
        .follow::<ResourceQuota>(scope.mode(Mode::None))
        .list(&Query::all())
        .await?;
    let quotas: Vec<Limits> = quotas.iter().map(|quota| Limits::from(&**quota)).collect();
    let (registry, resolver) = (
        registry(&cluster).await?,
        Resolver::without_watches(cluster.cache()),
    );

    if let Some(doubt) = Doubt::about(cluster.connection()) {
        eprintln!("watchkeeper: {doubt}; a drift may be only a new way of counting");
    }

    let mut rows = Vec::new();
    for quotas in quotas.chunk_by(|one, other| one.namespace == other.namespace) {
        let keys: Vec<&str> = quotas
            .iter()
            .flat_map(|quota| quota.hard.keys())
            .map(String::as_str)
            .collect();
        let census = Census::live(cluster.cache(), &registry, &quotas[0].namespace, &keys).await;
        let mut workloads = HashMap::new();
        for charge in keys
            .iter()
            .filter(|_| arguments.by_workload)
            .flat_map(|key| census.charges(key).into_iter().flatten())
        {
            if !workloads.contains_key(charge.object.uid()) {
                workloads.insert(
                    charge.object.uid(),
                    resolver.resolve_entry(&charge.object).await.workload,
                );
            }
        }
        rows.extend(
            quotas
                .iter()
                .flat_map(|quota| rows_of(quota, &census, &workloads)),
        );
    }
    match arguments.output {
        Format::Json => writeln!(std::io::stdout(), "{:#}", json!({"items": rows}))?,
        Format::Text if rows.is_empty() => eprintln!(
            "No quotas found{}.",
            if arguments.all_namespaces {
                String::new()
            } else {
                format!(" in the namespace {namespace}")
            }
        ),
        Format::Text => print_table(&table(&rows))?,
    }
    Ok(
        if arguments.fail_on_drift && rows.iter().any(|row| row.drift) {
            EXIT_ATTENTION.into()
        } else {
            ExitCode::SUCCESS
        },
    )
}

/// The built-in evaluators, and the cluster's QuotaRules if it has them and they may be read.
pub(super) async fn registry(cluster: &Cluster) -> Result<Registry, cache::Error> {
    let builtin = Registry::builtin(
        cluster
            .connection()
            .minor_version()
            .unwrap_or(Registry::NEWEST_MINOR),
    );
    let rules = match cluster
        .cache()
        .follow::<QuotaRule>(Scope::all().mode(Mode::None))
        .list(&Query::all())
        .await
    {
        Err(cache::Error::NotServed { .. } | cache::Error::Forbidden { .. }) => return Ok(builtin),
        rules => rules?,
    };
    Ok(rules
        .iter()
        .filter_map(|rule| Rule::compile(&rule.spec).ok())
        .fold(builtin, |registry, rule| registry.with(Arc::new(rule))))
}

fn rows_of(quota: &Limits, census: &Census, workloads: &HashMap<&str, ObjectId>) -> Vec<Row> {
    let mut rows = Vec::new();
    for balance in census.balances(quota) {
        let (mut totals, mut problem) = (
            BTreeMap::<&ObjectId, Total<'_>>::new(),
            balance.actual.as_ref().err().map(ToString::to_string),
        );
        for charge in census.charges(&balance.key).into_iter().flatten() {
            match (&charge.usage, workloads.get(charge.object.uid())) {
                (Err(cause), _) => drop(problem.get_or_insert_with(|| {
                    format!("leaves out {}: {cause}", charge.object.name())
                })),
                (Ok(usage), Some(workload)) if quota.covers(usage) => {
                    totals.entry(workload).or_default().add(usage, &balance.key)
                }
                _ => {}
            }
        }
        let share = |(workload, total): (&ObjectId, Total<'_>)| Share {
            workload: workload.clone(),
            usage: total.quantity().like(balance.hard),
        };
        let mut workloads: Vec<_> = totals
            .into_iter()
            .map(share)
            .filter(|share| share.usage > Quantity::ZERO)
            .collect();
        workloads.sort_by_key(|share| std::cmp::Reverse(share.usage));
        let (namespace, quota, drift) = (
            quota.namespace.clone(),
            quota.name.clone(),
            balance.drifts(),
        );
        rows.push(Row {
            namespace,
            quota,
            key: balance.key,
            hard: balance.hard,
            recorded: balance.recorded,
            actual: balance.actual.ok(),
            drift,
            problem,
            workloads,
        });
    }
    rows
}

fn table(rows: &[Row]) -> Vec<Vec<String>> {
    let amount = |amount: Option<Quantity>, absent: &str| {
        amount.map_or(absent.into(), |amount| amount.to_string())
    };
    let mut table = vec![
        [
            "NAMESPACE",
            "QUOTA",
            "KEY",
            "HARD",
            "RECORDED",
            "ACTUAL",
            "",
        ]
        .map(String::from)
        .to_vec(),
    ];
    for row in rows {
        let notes = [
            row.drift.then(|| "drift".into()),
            row.problem
                .as_ref()
                .map(|problem| problem.replace(char::is_control, " ")),
        ];
        let (place, note) = (
            [&row.namespace, &row.quota, &row.key].map(String::clone),
            notes.into_iter().flatten().collect::<Vec<_>>().join("; "),
        );
        table.push(
            place
                .into_iter()
                .chain([
                    row.hard.to_string(),
                    amount(row.recorded, "-"),
                    amount(row.actual, "unknown"),
                    note,
                ])
                .collect(),
        );
        let share = |share: &Share| {
            [
                "",
                "",
                &format!("  {}", share.workload),
                "",
                "",
                &share.usage.to_string(),
            ]
            .map(String::from)
            .to_vec()
        };
        table.extend(row.workloads.iter().map(share));
    }
    table
}
