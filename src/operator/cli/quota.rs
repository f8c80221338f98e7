//! `watchkeeper quota`: hard, recorded and actual usage, read from the server with no watch.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    io::Write,
    process::ExitCode,
    sync::Arc,
};

use k8s_openapi::api::core::v1::ResourceQuota;
use serde::Serialize;
use serde_json::json;

use super::{
    connect::{Connect, namespace_or_default},
    output::{EXIT_ATTENTION, Format, amount_text, print_table},
};
use crate::{
    BoxError,
    cache::{self, Mode, Query, Scope},
    cluster::Cluster,
    crds::QuotaRule,
    operator::rules::Rule,
    owners::{ObjectId, Resolver},
    quota::{Balance, Census, Doubt, Limits, Quantity, Registry, Total},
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

/// One key of one quota. Its fields are those of the JSON.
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

/// The workload of each object, by its UID.
type Workloads<'a> = HashMap<&'a str, ObjectId>;

pub(super) async fn run(arguments: Arguments) -> Result<ExitCode, BoxError> {
    let cluster = arguments.connect.cluster("").await?;
    let namespace = namespace_or_default(arguments.namespace.as_deref(), &cluster);
    let scope = if arguments.all_namespaces {
        Scope::all()
    } else {
        Scope::namespace(&*namespace)
    };
    let rows = read_rows(&cluster, scope, arguments.by_workload).await?;
    match arguments.output {
        Format::Json => writeln!(std::io::stdout(), "{:#}", json!({"items": rows}))?,
        Format::Text if !rows.is_empty() => print_table(&table(&rows))?,
        Format::Text if arguments.all_namespaces => eprintln!("No quotas found."),
        Format::Text => eprintln!("No quotas found in the namespace {namespace}."),
    }
    if arguments.fail_on_drift && rows.iter().any(|row| row.drift) {
        return Ok(EXIT_ATTENTION.into());
    }
    Ok(ExitCode::SUCCESS)
}

/// The quotas in a scope, in order of namespace.
pub(super) async fn read_quotas(
    cluster: &Cluster,
    scope: Scope,
) -> Result<Vec<Limits>, cache::Error> {
    let view = cluster
        .cache()
        .follow::<ResourceQuota>(scope.mode(Mode::None));
    let quotas = view.list(&Query::all()).await?;
    Ok(quotas.iter().map(|quota| Limits::from(&**quota)).collect())
}

/// The built-in evaluators, and the cluster's QuotaRules if it has them and they may be read.
pub(super) async fn read_registry(cluster: &Cluster) -> Result<Registry, cache::Error> {
    let minor = cluster.connection().minor_version();
    let mut registry = Registry::builtin(minor.unwrap_or(Registry::NEWEST_MINOR));
    let view = cluster
        .cache()
        .follow::<QuotaRule>(Scope::all().mode(Mode::None));
    let rules = match view.list(&Query::all()).await {
        Err(cache::Error::NotServed { .. } | cache::Error::Forbidden { .. }) => {
            return Ok(registry);
        }
        rules => rules?,
    };
    for stored in rules.iter() {
        // As in the operator, the last spec that compiled stands in for one that does not.
        let active = stored.status.iter().flat_map(|status| &status.active);
        let mut specs = [&stored.spec].into_iter().chain(active);
        if let Some(rule) = specs.find_map(|spec| Rule::compile(spec).ok()) {
            registry = registry.with(Arc::new(rule));
        }
    }
    Ok(registry)
}

async fn read_rows(
    cluster: &Cluster,
    scope: Scope,
    by_workload: bool,
) -> Result<Vec<Row>, cache::Error> {
    let quotas = read_quotas(cluster, scope).await?;
    let registry = read_registry(cluster).await?;
    let resolver = Resolver::without_watches(cluster.cache());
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
        let workloads = if by_workload {
            find_workloads(&resolver, &census, &keys).await
        } else {
            Workloads::new()
        };
        for quota in quotas {
            for balance in census.balances(quota) {
                rows.push(row(quota, balance, &census, &workloads));
            }
        }
    }
    Ok(rows)
}

/// Walks from each object once, however many keys count it.
async fn find_workloads<'a>(
    resolver: &Resolver,
    census: &'a Census,
    keys: &[&str],
) -> Workloads<'a> {
    let mut workloads = Workloads::new();
    for key in keys {
        for charge in census.charges(key).into_iter().flatten() {
            let uid = charge.object.uid();
            if !workloads.contains_key(uid) {
                let ownership = resolver.resolve_entry(&charge.object).await;
                workloads.insert(uid, ownership.workload);
            }
        }
    }
    workloads
}

fn row(quota: &Limits, balance: Balance, census: &Census, workloads: &Workloads<'_>) -> Row {
    Row {
        namespace: quota.namespace.clone(),
        quota: quota.name.clone(),
        drift: balance.drifts(),
        problem: problem(quota, &balance, census),
        workloads: shares(quota, &balance, census, workloads),
        key: balance.key,
        hard: balance.hard,
        recorded: balance.recorded,
        actual: balance.actual.ok(),
    }
}

fn problem(quota: &Limits, balance: &Balance, census: &Census) -> Option<String> {
    if let Err(cause) = &balance.actual {
        return Some(cause.to_string());
    }
    census
        .charges_within(quota, &balance.key)
        .ok()?
        .find_map(|charge| {
            let cause = charge.usage.as_ref().err()?;
            Some(format!("leaves out {}: {cause}", charge.object.name()))
        })
}

/// What each workload uses of one key, the largest first.
fn shares(
    quota: &Limits,
    balance: &Balance,
    census: &Census,
    workloads: &Workloads<'_>,
) -> Vec<Share> {
    let mut totals = BTreeMap::<&ObjectId, Total<'_>>::new();
    for charge in census
        .charges_within(quota, &balance.key)
        .into_iter()
        .flatten()
    {
        if let Ok(usage) = &charge.usage
            && let Some(workload) = workloads.get(charge.object.uid())
        {
            totals.entry(workload).or_default().add(usage, &balance.key);
        }
    }
    let mut shares: Vec<Share> = totals
        .into_iter()
        .map(|(workload, total)| Share {
            workload: workload.clone(),
            usage: total.quantity().like(balance.hard),
        })
        .filter(|share| share.usage > Quantity::ZERO)
        .collect();
    shares.sort_by_key(|share| Reverse(share.usage));
    shares
}

fn table(rows: &[Row]) -> Vec<Vec<String>> {
    let line = |cells: [&str; 7]| cells.map(String::from).to_vec();
    let amount = |amount: Option<Quantity>, absent: &str| amount.map_or(absent.into(), amount_text);
    let mut table = vec![line([
        "NAMESPACE",
        "QUOTA",
        "KEY",
        "HARD",
        "RECORDED",
        "ACTUAL",
        "",
    ])];
    for row in rows {
        table.push(line([
            &row.namespace,
            &row.quota,
            &row.key,
            &amount_text(row.hard),
            &amount(row.recorded, "-"),
            &amount(row.actual, "unknown"),
            &note(row),
        ]));
        for share in &row.workloads {
            let workload = format!("  {}", share.workload);
            table.push(line([
                "",
                "",
                &workload,
                "",
                "",
                &amount_text(share.usage),
                "",
            ]));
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
