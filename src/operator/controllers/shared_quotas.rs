//! The reconciler of SharedQuotas, which writes their status.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{Stream, StreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use tokio::time::sleep;

use super::status::{Answer, Error, all_keys, no, write_status, yes};
use crate::{
    cache::{self, State},
    cluster::{Readiness, StatusUpdate},
    controller::{Action, Controller, Key, Runnable, predicate},
    crds::{Enforcement, NamespaceUsage},
    operator::{admission::Registration, state::OperatorState},
    quota::{
        Census, Limits, Quantity,
        shared::{SharedCensus, SharedLimits},
    },
};

/// So that the status stays small however many namespaces there are.
const MAX_NAMESPACES: usize = 50;
/// A status follows its usage no more often than this.
const GATHER: Duration = Duration::from_secs(1);

struct Context {
    state: Arc<OperatorState>,
    webhook: Option<Arc<Registration>>,
}

pub(in crate::operator) fn controller(
    state: &Arc<OperatorState>,
    webhook: Option<Arc<Registration>>,
) -> Runnable {
    let edits = predicate::when(&state.shared.stored, predicate::generation_changed);
    let controller = Controller::new("sharedquota", edits)
        .triggers(after_usage_changes(state.clone()))
        .triggers(after_other_changes(state.clone(), webhook.as_deref()));
    let context = Context {
        state: state.clone(),
        webhook,
    };
    controller
        .timeout(Duration::from_secs(45))
        .backoff(Duration::from_millis(100), Duration::from_secs(5))
        .reconcile_keys(reconcile, Arc::new(context))
}

fn after_usage_changes(state: Arc<OperatorState>) -> impl Stream<Item = Key> + Send + use<> {
    let changes = state.shared.table.usage_changes();
    changes.then(|()| sleep(GATHER)).flat_map(move |()| {
        let names = state.shared.table.take_changed();
        stream::iter(names.into_iter().map(|name| Key::new("", name)))
    })
}

fn after_other_changes(
    state: Arc<OperatorState>,
    webhook: Option<&Registration>,
) -> impl Stream<Item = Key> + Send + use<> {
    let mut changes = vec![
        state.shared.changes(),
        state.shared.table.changes(),
        state.rule_changes(),
        state.local.accountant.coverage_changes(),
    ];
    changes.extend(webhook.map(Registration::changes));
    let bursts = stream::select_all(changes).ready_chunks(16);
    let gathered = bursts.then(|_| sleep(GATHER / 4));
    gathered.flat_map(move |()| stream::iter(all_keys(&state.shared.stored)))
}

async fn reconcile(key: Key, context: Arc<Context>) -> Result<Action, Error> {
    let state = &context.state;
    let Some(entry) = state.shared.stored.entry("", &key.name)? else {
        return Ok(Action::await_change());
    };
    // A version that is not checked yet comes here again once it is.
    let checked = state.shared.checked().ok();
    let Some(outcome) = checked.as_ref().and_then(|checked| checked.of(&entry)) else {
        return Ok(Action::await_change());
    };
    let mut status = StatusUpdate::default();
    let mut action = Action::await_change();
    let mut readiness = Readiness::ready("Synced", "");
    let mut is_enforced = no("Invalid", "the spec is not valid");
    if let Some(shared) = &outcome.active {
        let census = state.shared.table.census_so_far(shared);
        readiness = readiness_of(state, shared, &census);
        is_enforced = enforced(&context, shared);
        describe(&mut status, shared, census.as_ref().ok());
        if let Some(at) = census
            .ok()
            .and_then(|census| census.changes_at(&shared.limits))
        {
            let wait = Duration::try_from(at.duration_since(Timestamp::now()));
            action = Action::requeue(wait.unwrap_or_default() + GATHER);
        }
    }
    if let Some(error) = &outcome.error {
        let message = match outcome.active {
            Some(_) => format!("the last valid spec stays in force, as this one is not: {error}"),
            None => error.to_string(),
        };
        readiness = Readiness::stalled("Invalid", message);
    }
    status.readiness(&readiness);
    is_enforced.set("Enforced", &mut status);
    write_status(state, &entry, &status).await?;
    Ok(action)
}

fn describe(status: &mut StatusUpdate, shared: &SharedLimits, census: Option<&SharedCensus>) {
    let limits = &shared.limits;
    status.set_field("active", json!(shared.spec));
    status.set_field("hard", json!(limits.hard));
    let used = census.map(|census| known_usage(&census.whole, limits));
    status.set_field("used", json!(used.unwrap_or_default()));

    let namespaces = census.into_iter().flat_map(|census| &census.namespaces);
    let mut rows = Vec::from_iter(namespaces.map(|(name, census)| row(name, census, limits)));
    status.set_field("namespaceCount", rows.len());
    // The sort is stable, so equals stay in the order of their names.
    rows.sort_by(|(one, _), (other, _)| other.total_cmp(one));
    let largest = rows.into_iter().take(MAX_NAMESPACES).map(|(_, row)| row);
    status.set_field("namespaces", json!(Vec::from_iter(largest)));
}

fn known_usage(census: &Census, limits: &Limits) -> BTreeMap<String, String> {
    let known = |key: &String| Some((key.clone(), census.amount(limits, key).ok()?.to_string()));
    limits.hard.keys().filter_map(known).collect()
}

/// With its largest share of a limit. One that cannot be counted ranks above all others.
fn row(namespace: &str, census: &Census, limits: &Limits) -> (f64, NamespaceUsage) {
    let mut row = NamespaceUsage {
        namespace: namespace.into(),
        ..NamespaceUsage::default()
    };
    let mut share = 0.0_f64;
    for (key, hard) in &limits.hard {
        match census.amount(limits, key) {
            Ok(used) => {
                if used > Quantity::ZERO {
                    share = share.max((used.to_f64() / hard.to_f64()).min(f64::MAX));
                }
                row.used.insert(key.clone(), used.to_string());
            }
            Err(cause) => {
                share = f64::INFINITY;
                row.unknown
                    .get_or_insert_with(|| format!("{key}: {:.200}", cause.to_string()));
            }
        }
    }
    (share, row)
}

fn readiness_of(
    state: &OperatorState,
    shared: &SharedLimits,
    census: &Result<SharedCensus, cache::Error>,
) -> Readiness {
    let census = match census {
        Ok(census) => census,
        Err(error @ cache::Error::Forbidden { .. }) => {
            let message = format!("{error}; `watchkeeper rbac` prints the rules to grant");
            return Readiness::stalled("Forbidden", message);
        }
        Err(error) => return Readiness::reconciling("Syncing", error.to_string()),
    };
    for key in shared.keys() {
        if let Err(cause) = census.used(&shared.limits, key) {
            let message = format!("the usage of {key} is unknown: {cause}");
            return match is_syncing(state, key) {
                true => Readiness::reconciling("Syncing", message),
                false => Readiness::stalled("UsageUnknown", message),
            };
        }
    }
    Readiness::ready("Synced", "")
}

/// Whether a view that a key is counted from is still on its way.
fn is_syncing(state: &OperatorState, key: &str) -> bool {
    let accountant = &state.local.accountant;
    let evaluators = accountant.registry().for_key(key);
    let is_behind = |evaluator| match accountant.view(evaluator) {
        Some(view) => matches!(view.status().state, State::Syncing | State::Stale),
        None => true,
    };
    state.check_started().is_err() || evaluators.iter().any(is_behind)
}

fn enforced(context: &Context, shared: &Arc<SharedLimits>) -> Answer {
    if shared.spec.enforcement == Enforcement::Report {
        return no("ReportOnly", "");
    }
    let Some(webhook) = &context.webhook else {
        return Answer::webhook_off();
    };
    match webhook.covers_shared(shared) {
        Err(cause) => return no("WebhookNotRegistered", &cause.to_string()),
        Ok(false) => return no("Registering", ""),
        Ok(true) => {}
    }
    let keys = shared.keys();
    let caveats = Vec::from_iter(keys.iter().filter_map(|key| caveat(&context.state, key)));
    if caveats.len() == keys.len() {
        return no("NothingToEnforce", &caveats.join("; "));
    }
    yes("Enforced", &caveats.join("; "))
}

/// Why the webhook cannot hold a key's limit.
fn caveat(state: &OperatorState, key: &str) -> Option<String> {
    let evaluators = state.local.accountant.registry().for_key(key);
    let rules = state.rules().unwrap_or_default();
    let mut own = rules.working().filter(|rule| rule.key == key);
    let reason = if evaluators.is_empty() {
        "nothing counts it"
    } else if evaluators.iter().any(|one| one.resource().is_secrets()) {
        "a webhook would be sent the Secrets' data"
    } else if own.any(|rule| rule.amount_reads_status() || rule.filter_waits_for_status()) {
        "its QuotaRule reads the status, and a change of that is never denied"
    } else {
        return None;
    };
    Some(format!("{key} is not enforced, as {reason}"))
}
