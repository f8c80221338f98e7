//! The reconciler of QuotaRules, which writes their status. It runs only when that may have changed.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::{
    rule_triggers,
    status::{Error, Standing, Stored, Verdict, all_keys, write_status},
};
use crate::{
    cache::State,
    cluster::{condition, set_condition},
    controller::{Action, Controller, Key, Runnable, predicate},
    crds::{Enforcement, InvalidObject, QuotaRule, QuotaRuleSpec, QuotaRuleStatus},
    operator::{
        admission::Registration,
        rules::{Outcome, Rule},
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
    let stored = Stored::<QuotaRuleSpec, QuotaRuleStatus>::read(&entry)?;
    let object = QuotaRule {
        metadata: stored.metadata,
        spec: QuotaRuleSpec::default(),
        status: None,
    };
    let mut status = stored.status.clone();
    status.observed_generation = entry.generation();
    update_status(&context, &object, outcome, &mut status);
    if status != stored.status {
        write_status(state, &object, &status).await?;
    }
    Ok(Action::await_change())
}

fn update_status(
    context: &Context,
    object: &QuotaRule,
    outcome: &Outcome,
    status: &mut QuotaRuleStatus,
) {
    let conditions = &mut status.conditions;
    match outcome {
        Ok(rule) => {
            judge(&context.state, rule).set_conditions(object, conditions);
            set_condition(conditions, enforced(context, object, rule));
            status.invalid_objects = invalid_objects(&context.state, rule);
        }
        Err(error) => {
            Verdict::stalled("Invalid", error).set_conditions(object, conditions);
            let message = "the rule does not compile";
            set_condition(
                conditions,
                condition(object, "Enforced", false, "Invalid", message),
            );
            status.invalid_objects.clear();
        }
    }
    set_condition(
        conditions,
        all_counted(object, status.invalid_objects.len()),
    );
    status.invalid_objects.truncate(MAX_NAMED);
}

/// A rule is ready if it works in some cluster. The message names one where it does not.
fn judge(state: &OperatorState, rule: &Arc<Rule>) -> Verdict {
    let clusters = state.clusters_in_use();
    let verdicts: Vec<Verdict> = clusters
        .iter()
        .filter(|cluster| cluster.has_quota())
        .filter_map(|cluster| judge_in(state, cluster, rule))
        .collect();
    let Some(best) = verdicts.iter().min() else {
        return Verdict::ready(
            "NoQuotaFollowed",
            "no FollowSet has quota on, so the rule applies nowhere",
        );
    };
    let worst = verdicts.iter().max().unwrap_or(best);
    if best.standing == Standing::Ready && worst.standing != Standing::Ready {
        return Verdict::ready("PartlySynced", &worst.message);
    }
    best.clone()
}

fn judge_in(state: &OperatorState, cluster: &ClusterState, rule: &Arc<Rule>) -> Option<Verdict> {
    let view = cluster.accountant.view(&rule.evaluator())?;
    let place = if state.is_local(cluster) {
        String::new()
    } else {
        format!("in the cluster {}: ", cluster.cluster.name())
    };
    if let Some(served) = view.served()
        && !served.namespaced
    {
        let message = format!("{place}{} is not namespaced", served.name);
        return Some(Verdict::of(State::Invalid, message));
    }
    let status = view.status();
    Some(Verdict::of(
        status.state,
        format!("{place}{}", status.message),
    ))
}

fn enforced(context: &Context, object: &QuotaRule, rule: &Arc<Rule>) -> Condition {
    let no = |reason, message: &str| condition(object, "Enforced", false, reason, message);
    let yes = |message| condition(object, "Enforced", true, "Enforced", message);
    if rule.enforcement == Enforcement::Report {
        return no("ReportOnly", "");
    }
    let Some(webhook) = &context.webhook else {
        return no(
            "WebhookOff",
            "the operator runs without its webhook; set webhook.enabled in the chart",
        );
    };
    match webhook.covers(rule) {
        Err(cause) => no("WebhookNotRegistered", &cause.to_string()),
        Ok(false) => no("Registering", ""),
        Ok(true) if has_remote_quota(&context.state) => {
            yes("in the operator's own cluster; in other clusters it is only reported")
        }
        Ok(true) => yes(""),
    }
}

fn has_remote_quota(state: &OperatorState) -> bool {
    let clusters = state.clusters_in_use();
    clusters
        .iter()
        .any(|cluster| cluster.has_quota() && !state.is_local(cluster))
}

fn all_counted(object: &QuotaRule, left_out: usize) -> Condition {
    if left_out == 0 {
        return condition(object, "AllCounted", true, "AllCounted", "");
    }
    let message = format!("{left_out} left out of the total; see invalidObjects");
    condition(object, "AllCounted", false, "InvalidObjects", &message)
}

fn invalid_objects(state: &OperatorState, rule: &Arc<Rule>) -> Vec<InvalidObject> {
    let mut invalid = Vec::new();
    for cluster in state.clusters_in_use() {
        for charge in cluster.accountant.unreadable(&rule.evaluator()) {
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
