//! One QuotaRule as an evaluator.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::{
    error::{CompileError, EvaluationError},
    expression::{Expression, Subject},
};
use crate::{
    BoxError,
    cache::Entry,
    connection::ResourceName,
    crds::{Enforcement, QuotaRuleSpec},
    quota::{Evaluator, Usage, is_kubernetes_key},
};

/// A QuotaRule that is fit to run.
pub(in crate::operator) struct Rule {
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
    pub fn compile(spec: &QuotaRuleSpec) -> Result<Self, CompileError> {
        let resource: ResourceName = spec.resource.parse()?;
        if resource.is_secrets() {
            return Err(CompileError::Secrets);
        }
        if is_kubernetes_key(&spec.key) {
            return Err(CompileError::KubernetesKey(spec.key.clone()));
        }
        let compile = |field, source: &Option<String>| match source {
            Some(source) => Expression::compile(field, source).map(Some),
            None => Ok(None),
        };
        let sum = compile("sum", &spec.sum)?;
        let distinct = compile("distinct", &spec.distinct)?;
        let measure = match (sum, distinct) {
            (Some(_), Some(_)) => return Err(CompileError::TwoMeasures),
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

    /// The same allocation, by which an accountant knows it.
    pub fn evaluator(self: &Arc<Self>) -> Arc<dyn Evaluator> {
        self.clone()
    }

    pub fn usage_of(&self, object: &Value) -> Result<Usage, EvaluationError> {
        let subject = Subject::new(object);
        let mut usage = Usage::default();
        if let Some(filter) = &self.filter
            && !filter.boolean(&subject)?
        {
            return Ok(usage);
        }
        match &self.measure {
            Measure::Count => usage.add(&*self.key, 1),
            Measure::Sum(sum) => usage.add(&*self.key, sum.quantity(&subject)?),
            Measure::Distinct(values) => {
                for value in values.strings(&subject)? {
                    usage.add_distinct(&*self.key, value);
                }
            }
        }
        Ok(usage)
    }

    /// Whether an error of [`usage_of`](Self::usage_of) only says that the status lacks something.
    pub fn blames_status(&self, error: &EvaluationError) -> bool {
        self.expressions()
            .any(|expression| expression.blames_status(error))
    }

    pub fn reads_owners(&self) -> bool {
        self.expressions().any(|expression| expression.reads_owners)
    }

    fn expressions(&self) -> impl Iterator<Item = &Expression> {
        let measured = match &self.measure {
            Measure::Count => None,
            Measure::Sum(expression) | Measure::Distinct(expression) => Some(expression),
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
        let body = if self.needs_body() {
            object.decode()?
        } else {
            Value::Null
        };
        Ok(self.usage_of(&body)?)
    }

    fn needs_body(&self) -> bool {
        self.expressions().next().is_some()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn rule(fields: Value) -> Result<Rule, CompileError> {
        let mut spec = json!({"key": "x.io/k", "resource": "things.x.io"});
        spec.as_object_mut()
            .unwrap()
            .extend(fields.as_object().unwrap().clone());
        Rule::compile(&serde_json::from_value(spec).unwrap())
    }

    fn sum(expression: &str, spec: Value) -> Result<String, String> {
        let rule = rule(json!({"sum": expression})).unwrap();
        match rule.usage_of(&json!({"spec": spec})) {
            Ok(usage) => Ok(usage.amount("x.io/k").to_string()),
            Err(error) => Err(error.to_string()),
        }
    }

    #[test]
    fn a_sum_takes_every_form_of_an_amount() {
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
    fn a_bad_value_is_an_error_rather_than_zero() {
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
            let error = rule(fields).err().unwrap().to_string();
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

    const REPLACE: &str = "size(object.spec.replace('x', object.spec))";
    const JOIN: &str = "size(object.spec.split('x').join(object.spec))";

    #[test]
    fn text_is_replaced() {
        assert_eq!(sum(REPLACE, "xax".into()).unwrap(), "7");
        assert_eq!(
            sum("'111'.replace('1', '2', 2)", Value::Null).unwrap(),
            "221"
        );
    }

    #[test]
    fn text_is_joined() {
        assert_eq!(sum(JOIN, "xax".into()).unwrap(), "7");
        assert_eq!(
            sum("'221' + ['0', '1'].join()", Value::Null).unwrap(),
            "22101"
        );
    }

    #[test]
    fn text_that_would_take_gigabytes_is_not_built() {
        for (expression, text) in [
            (REPLACE, "x".repeat(1_000_000)),
            (JOIN, "xaaaaaaaaaaaaaaa".repeat(60_000)),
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
