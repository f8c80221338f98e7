//! The QuotaRule controller. Every replica compiles the rules, and the leader writes their status.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};

use super::{
    follow_sets::all_keys,
    status::{Stored, Verdict},
};
use crate::{
    BoxError,
    cache::{Query, State},
    cluster::{condition, set_condition},
    controller::{Action, Controller, Key, Runnable, predicate},
    operator::{
        Enforcement, InvalidObject, QuotaRule, QuotaRuleSpec, QuotaRuleStatus,
        admission::Registration,
        rules::{Compiled, Rule},
        state::OperatorState,
    },
};

const REFRESH: Duration = Duration::from_secs(5);
const WHILE_SYNCING: Duration = Duration::from_millis(500);
const MAX_NAMED: usize = 20;

struct Context {
    fleet: Arc<OperatorState>,
    webhook: Option<Arc<Registration>>,
}

/// Compiles each version of each rule once, and puts it in force. It runs beside the reconciler,
/// so that no write of a status holds a rule back.
pub(in crate::operator) async fn keep_compiled(state: Arc<OperatorState>) {
    let stored = state.quota_rules.accept_stale();
    let events = stream::select(stored.changes().map(|_| ()), stored.status_changes());
    let mut bursts = events.ready_chunks(1024);
    let mut compiled = Compiled::default();
    loop {
        match stored.entries(&Query::all()) {
            Ok(entries) => {
                if compiled.update(&entries) || state.rules().is_err() {
                    state.set_rules(Ok(compiled.clone()));
                }
            }
            Err(error) => {
                if state.rules().err().as_ref() != Some(&error) {
                    state.set_rules(Err(error));
                }
            }
        }
        if bursts.next().await.is_none() {
            return;
        }
    }
}

pub(in crate::operator) fn controller(
    fleet: &Arc<OperatorState>,
    webhook: Option<Arc<Registration>>,
) -> Runnable {
    let rules = fleet.quota_rules.clone();
    Controller::new(
        "quotarule",
        predicate::when(&fleet.quota_rules, predicate::generation_changed),
    )
    .triggers(
        fleet
            .rule_changes()
            .flat_map(move |()| stream::iter(all_keys(&rules))),
    )
    .on_every_replica()
    .timeout(Duration::from_secs(45))
    .backoff(Duration::from_millis(100), REFRESH)
    .reconcile_keys(
        reconcile,
        Arc::new(Context {
            fleet: fleet.clone(),
            webhook,
        }),
    )
}

async fn reconcile(key: Key, context: Arc<Context>) -> Result<Action, BoxError> {
    let fleet = &context.fleet;
    if !fleet.leadership.is_leader() {
        return Ok(Action::await_change());
    }
    let Some(entry) = fleet.quota_rules.entry("", &key.name)? else {
        return Ok(Action::await_change());
    };
    // A version that is not compiled yet comes here again once it is.
    let Some(rule) = fleet
        .rules()
        .ok()
        .and_then(|rules| rules.of(&entry).cloned())
    else {
        return Ok(Action::await_change());
    };
    let stored = Stored::<QuotaRuleSpec, QuotaRuleStatus>::read(&entry)?;
    let object = QuotaRule {
        metadata: stored.metadata,
        spec: QuotaRuleSpec::default(),
        status: None,
    };
    let mut invalid_objects = rule
        .as_ref()
        .map(|rule| invalid_objects(fleet, rule))
        .unwrap_or_default();
    let uncounted = invalid_objects.len();
    invalid_objects.truncate(MAX_NAMED);
    let mut status = QuotaRuleStatus {
        observed_generation: entry.generation(),
        invalid_objects,
        ..stored.status.clone()
    };

    let verdict = rule.as_ref().map_or_else(
        |cause| Verdict::Stalled("Invalid", cause.clone()),
        |rule| judge(fleet, rule),
    );
    verdict.write(&object, &mut status.conditions);
    let (reason, message) = enforcement(&context, rule.as_ref().ok());
    set_condition(
        &mut status.conditions,
        condition(&object, "Enforced", reason == "Enforced", reason, &message),
    );
    let counted = match uncounted {
        0 => condition(&object, "AllCounted", true, "AllCounted", ""),
        count => condition(
            &object,
            "AllCounted",
            false,
            "InvalidObjects",
            &format!("{count} left out of the total; see invalidObjects"),
        ),
    };
    set_condition(&mut status.conditions, counted);
    if status != stored.status {
        fleet.write_status(&object, &status).await?;
    }
    let is_starting =
        matches!(verdict, Verdict::Reconciling("Syncing", _)) || reason == "Registering";
    Ok(Action::requeue(if is_starting {
        WHILE_SYNCING
    } else {
        REFRESH
    }))
}

/// A rule is ready if it works in some cluster. The message names those where it does not.
fn judge(fleet: &OperatorState, rule: &Arc<Rule>) -> Verdict {
    let mut verdicts = Vec::new();
    for site in fleet.sites().into_iter().filter(|site| site.has_quota()) {
        let Some(view) = site.accountant.view(&rule.evaluator()) else {
            continue;
        };
        let place = if Arc::ptr_eq(&site, &fleet.local) {
            String::new()
        } else {
            format!("in the cluster {}: ", site.cluster.name())
        };
        verdicts.push(match view.served() {
            Some(served) if !served.namespaced => Verdict::of(
                State::Invalid,
                format!("{place}{} is not namespaced", served.name),
            ),
            _ => Verdict::of(
                view.status().state,
                format!("{place}{}", view.status().message),
            ),
        });
    }
    verdicts.sort();
    match (verdicts.first(), verdicts.last()) {
        (None, _) => Verdict::Ready(
            "NoQuotaFollowed",
            "no FollowSet has quota on, so the rule applies nowhere".into(),
        ),
        (
            Some(Verdict::Ready(..)),
            Some(Verdict::Reconciling(_, cause) | Verdict::Stalled(_, cause)),
        ) => Verdict::Ready("PartlySynced", cause.clone()),
        (Some(best), _) => best.clone(),
    }
}

fn enforcement(context: &Context, rule: Option<&Arc<Rule>>) -> (&'static str, String) {
    let Some(rule) = rule else {
        return ("Invalid", "the rule does not compile".into());
    };
    let Some(webhook) = context
        .webhook
        .as_ref()
        .filter(|_| rule.enforcement != Enforcement::Report)
    else {
        return match rule.enforcement {
            Enforcement::Report => ("ReportOnly", String::new()),
            _ => (
                "WebhookOff",
                "the operator runs without its webhook; set webhook.enabled in the chart".into(),
            ),
        };
    };
    let fleet = &context.fleet;
    let has_remote = fleet
        .sites()
        .iter()
        .any(|site| site.has_quota() && !Arc::ptr_eq(site, &fleet.local));
    match webhook.covers(rule) {
        Err(cause) => ("WebhookNotRegistered", cause),
        Ok(false) => ("Registering", String::new()),
        Ok(true) if has_remote => (
            "Enforced",
            "in the operator's own cluster; in other clusters it is only reported".into(),
        ),
        Ok(true) => ("Enforced", String::new()),
    }
}

fn invalid_objects(fleet: &OperatorState, rule: &Arc<Rule>) -> Vec<InvalidObject> {
    let mut invalid = Vec::new();
    for site in fleet.sites() {
        invalid.extend(
            site.accountant
                .unreadable(&rule.evaluator())
                .into_iter()
                .map(|charge| InvalidObject {
                    cluster: site.cluster.name().into(),
                    namespace: charge.object.namespace().into(),
                    name: charge.object.name().into(),
                    message: charge
                        .usage
                        .err()
                        .map(|cause| cause.to_string())
                        .unwrap_or_default(),
                }),
        );
    }
    invalid
}
