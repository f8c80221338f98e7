//! The reconciler of QuotaRules, which writes their status. It runs only when that may have changed.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use serde_json::json;

use super::{
    rule_triggers,
    status::{Answer, Error, all_keys, no, readiness_of, write_status, yes},
};
use crate::{
    cache::State,
    cluster::{Readiness, Standing, StatusUpdate},
    controller::{Action, Controller, Key, Runnable, predicate},
    crds::{Enforcement, InvalidObject},
    operator::{
        admission::Registration,
        rules::{Active, Outcome, Rule},
        state::{ClusterState, OperatorState},
    },
};

const MAX_NAMED: usize = 20;

struct Context {
    state: Arc<OperatorState>,
    webhook: Option<Arc<Registration>>,
}

pub(in crate::operator) fn controller(
    state: &Arc<OperatorState>,
    webhook: Option<Arc<Registration>>,
) -> Runnable {
    let edits = predicate::when(&state.quota_rules, predicate::generation_changed);
    let mut controller =
        Controller::new("quotarule", edits).triggers(rule_triggers::keys(state.clone()));
    if let Some(webhook) = &webhook {
        let rules = state.quota_rules.clone();
        controller = controller.triggers(
            webhook
                .changes()
                .flat_map(move |()| stream::iter(all_keys(&rules))),
        );
    }
    let context = Context {
        state: state.clone(),
        webhook,
    };
    controller
        .on_every_replica()
        .timeout(Duration::from_secs(45))
        .backoff(Duration::from_millis(100), Duration::from_secs(5))
        .reconcile_keys(reconcile, Arc::new(context))
}

async fn reconcile(key: Key, context: Arc<Context>) -> Result<Action, Error> {
    let state = &context.state;
    if !state.leadership.is_leader() {
        return Ok(Action::await_change());
    }
    let Some(entry) = state.quota_rules.entry("", &key.name)? else {
        return Ok(Action::await_change());
    };
    // A version that is not compiled yet comes here again once it is.
    let rules = state.rules().ok();
    let Some(outcome) = rules.as_ref().and_then(|rules| rules.of(&entry)) else {
        return Ok(Action::await_change());
    };
    if let Some(active) = &outcome.active {
        catch_up(state, &active.rule).await;
    }
    write_status(state, &entry, &status_of(&context, outcome)).await?;
    Ok(Action::await_change())
}

fn status_of(context: &Context, outcome: &Outcome) -> StatusUpdate {
    let mut status = StatusUpdate::default();
    let state = &context.state;
    let active = outcome.active.as_deref();
    let mut invalid = match active {
        Some(active) => invalid_objects(state, &active.rule),
        None => Vec::new(),
    };
    let verdict = match (&outcome.error, active) {
        (Some(error), Some(_)) => Readiness::stalled(
            "Invalid",
            format!("the last spec that compiled stays in force, as this one does not: {error}"),
        ),
        (Some(error), None) => Readiness::stalled("Invalid", error),
        (None, Some(active)) => {
            fails_throughout(state, &active.rule, &invalid).unwrap_or_else(|| judge(state, active))
        }
        (None, None) => return status,
    };
    // One that does not compile here is left alone, as another release may have use for it.
    if let Some(active) = active {
        status.set_field("active", json!(active.spec));
    }
    status.readiness(&verdict);
    enforced(context, outcome).set("Enforced", &mut status);
    let is_counting = active.is_some_and(|active| is_counting(state, &active.rule));
    all_counted(invalid.len(), is_counting).set("AllCounted", &mut status);
    invalid.truncate(MAX_NAMED);
    status.set_field("invalidObjects", json!(invalid));
    status
}

/// A rule that only reports tells no writer of its failures, and its total of 0 looks like an answer.
fn fails_throughout(
    state: &OperatorState,
    rule: &Arc<Rule>,
    invalid: &[InvalidObject],
) -> Option<Readiness> {
    let first = invalid.first()?;
    let counts_any = |cluster: &Arc<ClusterState>| cluster.accountant.counts_any(&rule.evaluator());
    if rule.enforcement != Enforcement::Report || state.clusters_in_use().iter().any(counts_any) {
        return None;
    }
    if is_counting(state, rule) {
        return None;
    }
    let message = format!(
        "it fails on every object that it would count, such as {}/{}: {}",
        first.namespace, first.name, first.message
    );
    Some(Readiness::stalled("InvalidObjects", message))
}

/// A rule is ready if it works in some cluster. The message names one where it does not.
fn judge(state: &OperatorState, active: &Active) -> Readiness {
    let clusters = state.clusters_in_use();
    let verdicts: Vec<Readiness> = clusters
        .iter()
        .filter(|cluster| cluster.has_quota())
        .filter_map(|cluster| judge_in(state, cluster, active))
        .collect();
    let Some(best) = verdicts.iter().min() else {
        return Readiness::ready(
            "NoQuotaFollowed",
            "no FollowSet has quota on, so the rule applies nowhere",
        );
    };
    let worst = verdicts.iter().max().unwrap_or(best);
    if best.standing == Standing::Ready && worst.standing != Standing::Ready {
        return Readiness::ready("PartlySynced", &worst.message);
    }
    // Of those that are ready, one where the resource is served says the most.
    let synced = verdicts.iter().find(|verdict| verdict.reason == "Synced");
    synced.unwrap_or(best).clone()
}

fn judge_in(state: &OperatorState, cluster: &ClusterState, active: &Active) -> Option<Readiness> {
    let view = cluster.accountant.view(&active.rule.evaluator())?;
    let place = if state.is_local(cluster) {
        String::new()
    } else {
        format!("in the cluster {}: ", cluster.cluster.name())
    };
    if let Some(served) = view.served()
        && !served.namespaced
    {
        let message = format!("{place}{} is not namespaced", served.name);
        return Some(readiness_of(State::Invalid, message));
    }
    let status = view.status();
    let message = format!("{place}{}", status.message);
    if status.state == State::NotFound && active.spec.optional {
        return Some(Readiness::ready("NotServed", message));
    }
    Some(readiness_of(status.state, message))
}

fn enforced(context: &Context, outcome: &Outcome) -> Answer {
    let Some(active) = outcome.active.as_deref() else {
        return no("Invalid", "the rule does not compile");
    };
    let rule = &active.rule;
    if rule.enforcement == Enforcement::Report {
        return no("ReportOnly", "");
    }
    let Some(webhook) = &context.webhook else {
        return Answer::webhook_off();
    };
    if let Some((reason, message)) = obstacle(&context.state.local, active) {
        return no(reason, &message);
    }
    match webhook.covers(rule) {
        Err(cause) => return no("WebhookNotRegistered", &cause.to_string()),
        Ok(false) => return no("Registering", ""),
        Ok(true) => {}
    }
    if outcome.is_only_in_memory {
        return no(
            "NotRecorded",
            "the last spec that compiled is not in status.active, so only the replicas that saw it \
             enforce it",
        );
    }
    let mut caveats = Vec::new();
    if outcome.error.is_some() {
        caveats.push("by the last spec that compiled, which is in status.active");
    }
    if rule.filter_reads_status() {
        caveats.push(
            "where reads the status, so an object counts until that decides, and a change of it \
             is never denied",
        );
    }
    let quotas = context.state.local.accountant.quotas();
    if quotas.status().state.is_failed() {
        caveats.push("where quotas cannot be read, only in the namespaces that it covered before");
    }
    if has_remote_quota(&context.state) {
        caveats.push("in the operator's own cluster; in other clusters it is only reported");
    }
    yes("Enforced", &caveats.join("; "))
}

/// Why no registration can make the webhook hold a rule's limits, as a reason and a message.
fn obstacle(local: &ClusterState, active: &Active) -> Option<(&'static str, String)> {
    if active.rule.amount_reads_status() {
        let message = "the amount reads the status, and a change of that is never denied";
        return Some(("ReadsStatus", message.into()));
    }
    if active.rule.filter_waits_for_status() {
        let message = "where selects an object only by its status, and a change of that is never \
            denied; name the states that do not count instead";
        return Some(("ReadsStatus", message.into()));
    }
    if !local.has_quota() {
        let message = "no FollowSet has quota on in the operator's own cluster, and in other \
            clusters it is only reported";
        return Some(("NoQuotaFollowed", message.into()));
    }
    let view = local.accountant.view(&active.rule.evaluator())?;
    if let Some(served) = view.served()
        && !served.namespaced
    {
        return Some(("Invalid", format!("{} is not namespaced", served.name)));
    }
    let status = view.status();
    if status.state == State::NotFound && !active.spec.optional {
        return Some(("NotFound", status.message));
    }
    None
}

fn has_remote_quota(state: &OperatorState) -> bool {
    let clusters = state.clusters_in_use();
    clusters
        .iter()
        .any(|cluster| cluster.has_quota() && !state.is_local(cluster))
}

fn all_counted(left_out: usize, is_counting: bool) -> Answer {
    if left_out == 0 && is_counting {
        let message = "some objects have not been evaluated yet";
        return no("Counting", message);
    }
    if left_out == 0 {
        return yes("AllCounted", "");
    }
    let message = format!("{left_out} left out of the total; see invalidObjects");
    no("InvalidObjects", &message)
}

fn is_counting(state: &OperatorState, rule: &Arc<Rule>) -> bool {
    let clusters = state.clusters_in_use();
    clusters
        .iter()
        .any(|cluster| cluster.accountant.is_counting(&rule.evaluator()))
}

/// Gives the counts a second to be complete. A namespace that takes longer brings another reconcile.
async fn catch_up(state: &OperatorState, rule: &Arc<Rule>) {
    let evaluator = rule.evaluator();
    let clusters = state.clusters_in_use();
    let counts = clusters
        .iter()
        .map(|cluster| cluster.accountant.catch_up(&evaluator));
    let _ = tokio::time::timeout(Duration::from_secs(1), futures::future::join_all(counts)).await;
}

fn invalid_objects(state: &OperatorState, rule: &Arc<Rule>) -> Vec<InvalidObject> {
    let mut invalid = Vec::new();
    for cluster in state.clusters_in_use() {
        for charge in cluster.accountant.unreadable_so_far(&rule.evaluator()) {
            if let Err(cause) = &charge.usage {
                invalid.push(InvalidObject {
                    cluster: cluster.cluster.name().into(),
                    namespace: charge.object.namespace().into(),
                    name: charge.object.name().into(),
                    message: cause.to_string(),
                });
            }
        }
    }
    invalid
}
