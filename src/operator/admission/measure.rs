//! What the rules make of one write. Nothing here does I/O.

use std::{sync::Arc, time::Instant};

use serde_json::Value;

use crate::{
    crds::Enforcement,
    operator::rules::Rule,
    quota::{
        Usage,
        enforce::{Decision, Ground, Measurement},
    },
};

/// A rule, with the name of its QuotaRule.
pub(super) struct NamedRule {
    pub name: String,
    pub rule: Arc<Rule>,
    /// The rule's own, or that of a SharedQuota which limits its key.
    pub enforcement: Enforcement,
}

/// Measures a write from `old`, which is null for a create, to `new`. What is wrong with the object
/// itself is added to `decision`, and so is a rule that has missed the deadline.
pub(super) fn measure(
    rules: &[NamedRule],
    old: &Value,
    new: &Value,
    deadline: Instant,
    decision: &mut Decision,
) -> Vec<Measurement> {
    if rules.is_empty() {
        return Vec::new();
    }
    // What comes from the status is reported and never denied.
    let mut new = new.clone();
    if let Some(fields) = new.as_object_mut() {
        match old.get("status") {
            Some(status) => fields.insert("status".into(), status.clone()),
            None => fields.remove("status"),
        };
    }
    let mut measurements = Vec::new();
    for named in rules {
        let NamedRule { name, rule, .. } = named;
        let before = if old.is_null() {
            Ok(Usage::default())
        } else {
            rule.usage_before(old, deadline)
        };
        let after = rule.usage_before(&new, deadline);
        if [&before, &after]
            .iter()
            .any(|usage| usage.as_ref().is_err_and(|error| error.is_late()))
        {
            let message =
                format!("cannot check quota: the QuotaRule {name} ran out of time; try again");
            decision.add_objection(named.enforcement, Ground::Unchecked, message);
            continue;
        }
        match after {
            Ok(after) => measurements.push(Measurement {
                key: rule.key.clone(),
                enforcement: named.enforcement,
                // An object that could not be evaluated is in no total, so all that it uses is new.
                before: before.unwrap_or_default(),
                after,
            }),
            Err(cause) => {
                // Two objects that were cut off at the same place may still differ in any way.
                let is_nothing_new =
                    !cause.is_too_costly() && before.as_ref().err() == Some(&cause);
                if !is_nothing_new && !cause.awaits_status() {
                    let message = format!(
                        "cannot tell the usage of {}: {cause}; see the QuotaRule {name}",
                        rule.key
                    );
                    let ground = Ground::Untold {
                        key: rule.key.clone(),
                        rule: name.clone(),
                    };
                    decision.add_objection(named.enforcement, ground, message);
                }
            }
        }
    }
    measurements
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;

    fn measured(sum: &str, old: Value, new: Value, time: Duration) -> (Decision, Vec<Measurement>) {
        let spec =
            json!({"key": "x.io/k", "resource": "things.x.io", "enforcement": "Deny", "sum": sum});
        let rule = Arc::new(Rule::compile(&serde_json::from_value(spec).unwrap()).unwrap());
        let rules = [NamedRule {
            name: "things".into(),
            rule,
            enforcement: Enforcement::Deny,
        }];
        let mut decision = Decision::default();
        let measured = measure(&rules, &old, &new, Instant::now() + time, &mut decision);
        (decision, measured)
    }

    /// The amounts before and after, or the refusal.
    fn outcome(sum: &str, old: Value, new: Value) -> String {
        let (decision, measured) = measured(sum, old, new, Duration::from_secs(600));
        match (decision.refusal, measured.first()) {
            (Some(refusal), _) => refusal,
            (None, Some(found)) => format!(
                "{} to {}",
                found.before.amount("x.io/k"),
                found.after.amount("x.io/k")
            ),
            (None, None) => "not measured".into(),
        }
    }

    #[test]
    fn a_create_starts_from_nothing() {
        assert_eq!(
            outcome("object.spec", Value::Null, json!({"spec": 2})),
            "0 to 2"
        );
    }

    #[test]
    fn a_change_of_the_status_is_not_charged() {
        assert_eq!(
            outcome(
                "object.status.n",
                json!({"status": {"n": 1}}),
                json!({"status": {"n": 5}})
            ),
            "1 to 1"
        );
        assert_eq!(
            outcome("object.status.n", Value::Null, json!({"status": {"n": 5}})),
            "not measured"
        );
    }

    #[test]
    fn a_value_that_becomes_bad_is_refused() {
        let refusal = outcome("object.spec", json!({"spec": 1}), json!({"spec": -1}));
        assert!(
            refusal.starts_with("cannot tell the usage of x.io/k: "),
            "{refusal}"
        );
    }

    #[test]
    fn a_value_that_was_as_bad_before_passes() {
        assert_eq!(
            outcome("object.spec", json!({"spec": -1}), json!({"spec": -1})),
            "not measured"
        );
    }

    #[test]
    fn an_object_that_was_too_costly_before_cannot_grow() {
        let sum = "size(lists.range(object.spec))";
        let refusal = outcome(sum, json!({"spec": 1 << 30}), json!({"spec": 1i64 << 31}));
        assert!(refusal.contains("cost limit"), "{refusal}");
    }

    #[test]
    fn a_value_that_is_mended_is_charged_in_full() {
        assert_eq!(
            outcome("object.spec", json!({"spec": -1}), json!({"spec": 3})),
            "0 to 3"
        );
    }

    #[test]
    fn a_refusal_names_the_rule_and_the_field() {
        let refusal = outcome(
            "object.spec.size",
            Value::Null,
            json!({"spec": {"size": -1}}),
        );
        assert!(refusal.contains("QuotaRule things"), "{refusal}");
        assert!(refusal.contains("object.spec.size"), "{refusal}");
    }

    #[test]
    fn a_missed_deadline_is_a_failed_check_and_no_fault_of_the_object() {
        let long = json!({"spec": Value::from_iter(0..50_000)});
        for (old, new) in [
            (Value::Null, &long),
            (long.clone(), &long),
            (long.clone(), &json!({"spec": [1]})),
        ] {
            let (decision, _) = measured(
                "object.spec.map(n, n).sum()",
                old,
                new.clone(),
                Duration::ZERO,
            );
            assert!(decision.refusal.is_some());
            assert_eq!(decision.ground, Some(Ground::Unchecked));
        }
    }
}
