//! QuotaRules as evaluators.

mod cost_limit;
mod expression;

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use self::expression::{Expression, Subject};
use super::{Enforcement, QuotaRule, QuotaRuleSpec};
use crate::{
    BoxError,
    cache::Entry,
    connection::ResourceName,
    quota::{Evaluator, Usage, is_kubernetes_key},
};

/// A QuotaRule that is fit to run.
pub(super) struct Rule {
    pub key: String,
    pub resource: ResourceName,
    pub enforcement: Enforcement,
    filter: Option<Expression>,
    measure: Measure,
}

enum Measure {
    Count,
    Sum(Expression),
    Distinct(Expression),
}

impl Rule {
    pub fn compile(spec: &QuotaRuleSpec) -> Result<Self, String> {
        let resource: ResourceName = spec
            .resource
            .parse()
            .map_err(|error| format!("resource: {error}"))?;
        if resource.is_secrets() {
            return Err("rules may not evaluate Secrets".into());
        }
        if is_kubernetes_key(&spec.key) {
            return Err(format!(
                "Kubernetes itself counts the key {:?}; write domain/name with a domain of your own",
                spec.key
            ));
        }
        let compile = |field, source: &Option<String>| {
            source
                .as_deref()
                .map(|source| Expression::compile(field, source))
                .transpose()
        };
        let measure = match (
            compile("sum", &spec.sum)?,
            compile("distinct", &spec.distinct)?,
        ) {
            (Some(_), Some(_)) => return Err("give sum or distinct, not both".into()),
            (Some(sum), None) => Measure::Sum(sum),
            (None, Some(distinct)) => Measure::Distinct(distinct),
            (None, None) => Measure::Count,
        };
        Ok(Self {
            key: spec.key.clone(),
            resource,
            enforcement: spec.enforcement,
            filter: compile("where", &spec.r#where)?,
            measure,
        })
    }

    pub fn evaluator(self: &Arc<Self>) -> Arc<dyn Evaluator> {
        self.clone()
    }

    pub fn usage_of(&self, object: &Value) -> Result<Usage, String> {
        let (subject, mut usage) = (Subject::new(object), Usage::default());
        if self
            .filter
            .as_ref()
            .map_or(Ok(true), |filter| filter.boolean(&subject))?
        {
            match &self.measure {
                Measure::Count => usage.add(&*self.key, 1),
                Measure::Sum(sum) => usage.add(&*self.key, sum.quantity(&subject)?),
                Measure::Distinct(values) => values
                    .strings(&subject)?
                    .into_iter()
                    .for_each(|value| usage.add_distinct(&*self.key, value)),
            }
        }
        Ok(usage)
    }

    /// Whether an error of [`usage_of`](Self::usage_of) only says that the status lacks something.
    pub fn blames_status(&self, cause: &str) -> bool {
        self.expressions()
            .any(|expression| expression.blames_status(cause))
    }

    pub fn reads_owners(&self) -> bool {
        self.expressions().any(|expression| expression.reads_owners)
    }

    fn expressions(&self) -> impl Iterator<Item = &Expression> {
        let measured =
            if let Measure::Sum(expression) | Measure::Distinct(expression) = &self.measure {
                Some(expression)
            } else {
                None
            };
        self.filter.iter().chain(measured)
    }
}

impl Evaluator for Rule {
    fn resource(&self) -> ResourceName {
        self.resource.clone()
    }

    fn counts(&self, key: &str) -> bool {
        key == self.key
    }

    fn usage(&self, object: &Entry, _: Timestamp) -> Result<Usage, BoxError> {
        Ok(self.usage_of(&if self.needs_body() {
            object.decode()?
        } else {
            Value::Null
        })?)
    }

    fn needs_body(&self) -> bool {
        self.expressions().next().is_some()
    }
}

/// Every QuotaRule by name, compiled once for each UID and generation.
#[derive(Clone, Default)]
pub(super) struct Compiled(Arc<BTreeMap<String, Versioned>>);

type Versioned = ((String, i64), Result<Arc<Rule>, String>);

impl Compiled {
    /// Returns whether anything changed.
    pub fn update(&mut self, entries: &[Entry<QuotaRule>]) -> bool {
        let known = |entry: &Entry<QuotaRule>| {
            self.0.get(entry.name()).filter(|((uid, generation), _)| {
                uid == entry.uid() && *generation == entry.generation()
            })
        };
        if entries.len() == self.0.len() && entries.iter().all(|entry| known(entry).is_some()) {
            return false;
        }
        let compile = |entry: &Entry<QuotaRule>| {
            let rule = entry
                .object()
                .map_err(|error| error.to_string())
                .and_then(|rule| Rule::compile(&rule.spec));
            ((entry.uid().into(), entry.generation()), rule.map(Arc::new))
        };
        self.0 = Arc::new(
            entries
                .iter()
                .map(|entry| {
                    (
                        entry.name().into(),
                        known(entry).cloned().unwrap_or_else(|| compile(entry)),
                    )
                })
                .collect(),
        );
        true
    }

    /// What this very version of a rule compiled to.
    pub fn of(&self, entry: &Entry<QuotaRule>) -> Option<&Result<Arc<Rule>, String>> {
        let ((uid, generation), rule) = self.0.get(entry.name())?;
        (uid == entry.uid() && *generation == entry.generation()).then_some(rule)
    }

    pub fn working(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.0.values().filter_map(|(_, rule)| rule.as_ref().ok())
    }

    pub fn enforcing(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.working()
            .filter(|rule| rule.enforcement != Enforcement::Report)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn rule(fields: Value) -> Result<Rule, String> {
        let mut spec = json!({"key": "x.io/k", "resource": "things.x.io"});
        spec.as_object_mut()
            .unwrap()
            .extend(fields.as_object().unwrap().clone());
        Rule::compile(&serde_json::from_value(spec).unwrap())
    }

    fn sum(expression: &str, spec: Value) -> Result<String, String> {
        Ok(rule(json!({"sum": expression}))?
            .usage_of(&json!({"spec": spec}))?
            .amount("x.io/k")
            .to_string())
    }

    #[test]
    fn a_sum_takes_numbers_quantities_and_quantity_strings() {
        for (expression, spec, expected) in [
            ("object.spec * 2", json!(3), "6"),
            ("object.spec", json!("1.5Gi"), "1536Mi"),
            ("object.spec", json!(0.1), "100m"),
            (
                "quantity(object.spec).add(quantity('200m'))",
                json!("100m"),
                "300m",
            ),
            ("quantity(object.spec)", json!("8Pi"), "9007199254740992"),
            (
                "object.spec.map(d, d.size).sum()",
                json!([{"size": 1}, {"size": 2}]),
                "3",
            ),
            ("object.spec.?size.orValue(7)", json!({}), "7"),
        ] {
            assert_eq!(
                sum(expression, spec).as_deref(),
                Ok(expected),
                "{expression}"
            );
        }
    }

    #[test]
    fn a_bad_value_is_an_error_and_never_zero() {
        for (spec, cause) in [
            (json!({}), "size"),
            (json!({"size": -1}), "negative"),
            (json!({"size": "big"}), "not a quantity"),
            (json!({"size": null}), "null"),
        ] {
            let error = sum("object.spec.size", spec).unwrap_err();
            assert!(
                error.starts_with("sum: ") && error.contains(cause),
                "{error}"
            );
        }
    }

    #[test]
    fn a_bad_rule_names_its_fault() {
        for (fields, cause) in [
            (json!({"sum": "object.spec."}), "sum: "),
            (json!({"where": "self.spec.size > 1"}), "\"self\""),
            (json!({"sum": "1", "distinct": "'a'"}), "not both"),
            (json!({"key": "count/pods"}), "Kubernetes itself"),
            (json!({"resource": " Secret"}), "Secrets"),
            (json!({"sum": "1+".repeat(2000) + "1"}), "longer than"),
            (json!({"sum": "1+".repeat(500) + "1"}), "nested"),
            (
                json!({"sum": "(".repeat(500) + "1" + &")".repeat(500)}),
                "sum: ",
            ),
        ] {
            let error = rule(fields).err().unwrap();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn only_a_gap_in_the_status_is_blamed_on_the_status() {
        let rule =
            rule(json!({"where": "object.status.phase != 'Failed'", "sum": "object.spec.size"}))
                .unwrap();
        let is_blamed = |object| rule.blames_status(&rule.usage_of(&object).unwrap_err());
        assert!(is_blamed(json!({})) && is_blamed(json!({"status": {}})));
        assert!(!is_blamed(
            json!({"status": {"phase": "Ready"}, "spec": {}})
        ));
    }

    #[test]
    fn text_is_replaced_and_joined_unless_that_would_take_gigabytes() {
        let (replace, join) = (
            "size(object.spec.replace('x', object.spec))",
            "size(object.spec.split('x').join(object.spec))",
        );
        for expression in [replace, join] {
            assert_eq!(sum(expression, "xax".into()).unwrap(), "7");
        }
        assert_eq!(
            sum(
                "'111'.replace('1', '2', 2) + ['0', '1'].join()",
                Value::Null
            )
            .unwrap(),
            "22101"
        );

        for (expression, text) in [
            (replace, "x".repeat(1_000_000)),
            (join, "xaaaaaaaaaaaaaaa".repeat(60_000)),
        ] {
            assert!(sum(expression, text.into()).unwrap_err().contains("cost"));
        }
    }

    #[test]
    fn a_costly_expression_is_cut_off() {
        let doubling = format!(
            "size(['ab']{}[0])",
            ".map(s, s + s + s + s + s + s + s + s)".repeat(11)
        );
        for expression in [
            "size(lists.range(2000000000))",
            "size(object.spec.filter(a, object.spec.all(b, b >= 0) || true))",
            &doubling,
        ] {
            let error = sum(expression, (0..400).collect()).unwrap_err();
            assert!(error.contains("cost"), "{expression}: {error}");
        }
    }
}
