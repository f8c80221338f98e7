//! One QuotaRule as an evaluator.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::{
    error::{CompileError, EvaluationError},
    expression::Expression,
    language::{self, Meter},
};
use crate::{
    BoxError,
    cache::Entry,
    connection::ResourceName,
    crds::{Enforcement, QuotaRuleSpec},
    quota::{Evaluator, OutOfTime, Usage, is_kubernetes_key},
};

/// For one stored object. The cost limit ends an evaluation long before, unless the CPU is starved.
const STORED_DEADLINE: Duration = Duration::from_secs(5);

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
        self.measure(object, &mut Meter::new(None))
    }

    /// The same, but it gives up at the deadline with an error that [is late](EvaluationError::is_late).
    pub fn usage_before(
        &self,
        object: &Value,
        deadline: Instant,
    ) -> Result<Usage, EvaluationError> {
        self.measure(object, &mut Meter::new(Some(deadline)))
    }

    /// The same for a census, which must not hold a missed deadline against the object.
    fn stored_usage(&self, object: &Value, deadline: Instant) -> Result<Usage, BoxError> {
        match self.usage_before(object, deadline) {
            Err(error) if error.is_late() => Err(OutOfTime.into()),
            usage => Ok(usage?),
        }
    }

    /// `where` and the amount share one meter.
    fn measure(&self, object: &Value, meter: &mut Meter) -> Result<Usage, EvaluationError> {
        let object = if self.needs_body() {
            object.into()
        } else {
            language::Value::Null
        };
        let mut usage = Usage::default();
        if !self.selects(&object, meter)? {
            return Ok(usage);
        }
        match &self.measure {
            Measure::Count => usage.add(&*self.key, 1),
            Measure::Sum(sum) => usage.add(&*self.key, sum.quantity(&object, meter)?),
            Measure::Distinct(values) => {
                for value in values.strings(&object, meter)? {
                    usage.add_distinct(&*self.key, value);
                }
            }
        }
        Ok(usage)
    }

    /// An object counts until its status decides, or every new one would pass for free.
    fn selects(
        &self,
        object: &language::Value,
        meter: &mut Meter,
    ) -> Result<bool, EvaluationError> {
        let Some(filter) = &self.filter else {
            return Ok(true);
        };
        match filter.boolean(object, meter) {
            Err(error) if error.awaits_status() => Ok(true),
            decided => decided,
        }
    }

    /// What `where` alone says of an object. Here a gap in the status is an error.
    pub fn filter_holds(&self, object: &Value) -> Result<bool, EvaluationError> {
        match &self.filter {
            Some(filter) => filter.boolean(&object.into(), &mut Meter::new(None)),
            None => Ok(true),
        }
    }

    pub fn reads_owners(&self) -> bool {
        self.expressions().any(Expression::reads_owners)
    }

    /// Whether `sum` or `distinct` comes from the status, which admission does not see being written.
    pub fn amount_reads_status(&self) -> bool {
        self.amount().is_some_and(Expression::reads_status)
    }

    pub fn filter_reads_status(&self) -> bool {
        self.filter.as_ref().is_some_and(Expression::reads_status)
    }

    /// Whether objects begin to count by a change of their status, which admission cannot refuse.
    pub fn filter_waits_for_status(&self) -> bool {
        self.filter
            .as_ref()
            .is_some_and(Expression::waits_for_status)
    }

    fn amount(&self) -> Option<&Expression> {
        match &self.measure {
            Measure::Count => None,
            Measure::Sum(expression) | Measure::Distinct(expression) => Some(expression),
        }
    }

    fn expressions(&self) -> impl Iterator<Item = &Expression> {
        self.filter.iter().chain(self.amount())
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
        self.stored_usage(&body, Instant::now() + STORED_DEADLINE)
    }

    fn needs_body(&self) -> bool {
        self.expressions().next().is_some()
    }
}

#[cfg(test)]
mod tests;
