//! `watchkeeper quota`: hard, recorded and actual usage, read from the server with no watch.

use std::process::ExitCode;

use serde::Serialize;
use serde_json::json;

use super::{
    reader::{Choice, Reader, Shared},
    shares::{Share, Workloads},
};
use crate::{
    BoxError,
    cache::{self, LabelSelector},
    cluster::Cluster,
    operator::cli::{
        connect::{Connect, Place},
        output::{EXIT_ATTENTION, EXIT_NOT_FOUND, Format, amount_text, print_table, progress},
    },
    quota::{Census, Doubt, Limits, Quantity},
};

#[derive(clap::Args)]
pub(in crate::operator::cli) struct Arguments {
    /// The ResourceQuotas or SharedQuotas to show [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    #[command(flatten)]
    place: Place,
    /// Only the quotas with these labels
    #[arg(long, short = 'l', conflicts_with = "names")]
    selector: Option<LabelSelector>,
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

/// One key of one quota. Its fields are those of the JSON.
#[derive(Serialize)]
struct Row {
    namespace: String,
    quota: String,
    /// Whether it is a SharedQuota, which has no namespace.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    shared: bool,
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

pub(in crate::operator::cli) async fn run(arguments: Arguments) -> Result<ExitCode, BoxError> {
    let cluster = arguments.connect.cluster("").await?;
    let namespace = arguments.place.only(&cluster);
    let only = namespace.as_deref();
    let mut reader = Reader::new(&cluster).await?;
    reader.choice = Choice {
        names: arguments.names.clone(),
        labels: arguments.selector.clone().unwrap_or_default(),
    };
    let rows = read_rows(&cluster, &reader, only, &arguments).await?;
    match arguments.output {
        format if !format.is_table() => format.print(&json!({"items": rows}))?,
        format if !rows.is_empty() => print_table(&table(&rows, format))?,
        _ if !arguments.names.is_empty() => {}
        _ => match only {
            None => eprintln!("No quotas found."),
            Some(namespace) => eprintln!("No quotas found in the namespace {namespace}."),
        },
    }
    for note in reader.unseen() {
        eprintln!("watchkeeper: {note}");
    }
    let is_absent = |name: &&String| rows.iter().all(|row| row.quota != **name);
    if let Some(name) = arguments.names.iter().find(is_absent) {
        let place = only.map_or("any namespace".into(), |only| {
            format!("the namespace {only}")
        });
        eprintln!("watchkeeper: no quota {name:?} limits anything in {place}");
        return Ok(EXIT_NOT_FOUND.into());
    }
    if arguments.fail_on_drift && rows.iter().any(|row| row.drift) {
        return Ok(EXIT_ATTENTION.into());
    }
    Ok(ExitCode::SUCCESS)
}

async fn read_rows(
    cluster: &Cluster,
    reader: &Reader<'_>,
    namespace: Option<&str>,
    arguments: &Arguments,
) -> Result<Vec<Row>, cache::Error> {
    let quotas = reader.quotas(namespace).await?;
    let mut workloads = Workloads::new(cluster.cache());
    if let Some(doubt) = Doubt::about(cluster.connection()) {
        eprintln!("watchkeeper: {doubt}; a drift may be only a new way of counting");
    }
    let mut rows = Vec::new();
    let by_namespace =
        Vec::from_iter(quotas.chunk_by(|one, other| one.namespace == other.namespace));
    for quotas in
        progress("Counting namespaces", by_namespace.len()).wrap_iter(by_namespace.into_iter())
    {
        let keys: Vec<&str> = quotas
            .iter()
            .flat_map(|quota| quota.hard.keys())
            .map(String::as_str)
            .collect();
        let census = reader.census(&quotas[0].namespace, &keys).await;
        for quota in quotas {
            for mut row in rows_of(reader, quota, &census) {
                if arguments.by_workload {
                    row.workloads = workloads.shares([&census], quota, &row.key).await;
                }
                rows.push(row);
            }
        }
    }
    for shared in reader.shared(namespace, |_, _| true).await? {
        for mut row in rows_of_shared(reader, &shared) {
            if arguments.by_workload {
                let censuses = shared.census.namespaces.values();
                let limits = &shared.shared.limits;
                row.workloads = workloads.shares(censuses, limits, &row.key).await;
            }
            rows.push(row);
        }
    }
    Ok(rows)
}

fn rows_of(reader: &Reader<'_>, quota: &Limits, census: &Census) -> Vec<Row> {
    let mut rows = Vec::new();
    for balance in census.balances(quota) {
        let problem = match &balance.actual {
            Ok(_) => left_out(quota, &balance.key, census),
            Err(cause) => Some(reader.explain(&balance.key, cause)),
        };
        rows.push(Row {
            namespace: quota.namespace.clone(),
            quota: quota.name.clone(),
            shared: false,
            drift: balance.drifts(),
            key: balance.key,
            hard: balance.hard,
            recorded: balance.recorded,
            actual: balance.actual.ok(),
            problem,
            workloads: Vec::new(),
        });
    }
    rows
}

/// Nothing is admitted or refused by its status, so one that lags is no drift.
fn rows_of_shared(reader: &Reader<'_>, shared: &Shared) -> Vec<Row> {
    let limits = &shared.shared.limits;
    let mut rows = Vec::new();
    for (key, hard) in &limits.hard {
        let actual = shared.actual(key);
        let problem = match &actual {
            Ok(_) => left_out(limits, key, &shared.census.whole),
            Err(cause) => Some(reader.explain(key, cause)),
        };
        rows.push(Row {
            namespace: String::new(),
            quota: limits.name.clone(),
            shared: true,
            key: key.clone(),
            hard: *hard,
            recorded: shared.recorded.get(key).copied(),
            actual: actual.ok(),
            drift: false,
            problem,
            workloads: Vec::new(),
        });
    }
    rows
}

fn left_out(quota: &Limits, key: &str, census: &Census) -> Option<String> {
    census.charges_within(quota, key).ok()?.find_map(|charge| {
        let cause = charge.usage.as_ref().err()?;
        Some(format!("leaves out {}: {cause}", charge.object.name()))
    })
}

fn table(rows: &[Row], format: Format) -> Vec<Vec<String>> {
    // The last but one is the column that only the wide form has.
    let line = |cells: [&str; 8]| {
        let mut line = cells.map(String::from).to_vec();
        if format != Format::Wide {
            line.remove(cells.len() - 2);
        }
        line
    };
    let amount = |amount: Option<Quantity>, absent: &str| amount.map_or(absent.into(), amount_text);
    let mut table = vec![line([
        "NAMESPACE",
        "QUOTA",
        "KEY",
        "HARD",
        "RECORDED",
        "ACTUAL",
        "FULL",
        "",
    ])];
    for row in rows {
        let full = |usage: Option<Quantity>| match usage.filter(|_| row.hard > Quantity::ZERO) {
            Some(usage) => format!("{:.0}%", 100.0 * usage.to_f64() / row.hard.to_f64()),
            None => "-".into(),
        };
        table.push(line([
            if row.shared {
                "(shared)"
            } else {
                &row.namespace
            },
            &row.quota,
            &row.key,
            &amount_text(row.hard),
            &amount(row.recorded, "-"),
            &amount(row.actual, "unknown"),
            &full(row.actual),
            &note(row),
        ]));
        for Share { workload, usage } in &row.workloads {
            let namespace = if row.shared { &workload.namespace } else { "" };
            let workload = format!("  {workload}");
            let [usage, full] = [amount_text(*usage), full(Some(*usage))];
            table.push(line([namespace, "", &workload, "", "", &usage, &full, ""]));
        }
    }
    table
}

fn note(row: &Row) -> String {
    let mut notes = Vec::new();
    if row.drift {
        notes.push("drift".to_owned());
    }
    if let Some(problem) = &row.problem {
        notes.push(problem.replace(char::is_control, " "));
    }
    notes.join("; ")
}
