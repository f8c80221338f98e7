//! One expression of a rule, and its value as what the rule needs.

use serde_json::json;

use super::{
    error::{CompileError, EvaluationError, Location, MAX_SOURCE_BYTES},
    language::{Failure, Fault, Meter, Node, Value, evaluate, parse},
};
use crate::quota::Quantity;

const MAX_QUOTED_CHARS: usize = 100;

pub(super) struct Expression {
    /// The field of the spec that it comes from, for errors.
    field: &'static str,
    source: String,
    tree: Node,
}

impl Expression {
    pub fn compile(field: &'static str, source: &str) -> Result<Self, CompileError> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(CompileError::TooLong { field });
        }
        let tree = parse(source).map_err(|error| CompileError::Expression {
            location: Location::new(field, source, error.at),
            source: error.fault,
        })?;
        Ok(Self {
            field,
            source: source.into(),
            tree,
        })
    }

    pub fn reads_owners(&self) -> bool {
        self.source.contains("ownerReferences")
    }

    pub fn reads_status(&self) -> bool {
        self.tree.reads_status()
    }

    /// Whether this condition rejects objects until their status says more, as
    /// `object.status.phase == 'Running'` does and `object.status.phase != 'Failed'` does not.
    pub fn waits_for_status(&self) -> bool {
        let mut conjuncts = self.tree.conjuncts().into_iter();
        conjuncts.any(|part| {
            part.reads_only_status()
                && (!holds_for_a_blank_status(part) || passes_over_pending(part))
        })
    }

    pub fn boolean(&self, object: &Value, meter: &mut Meter) -> Result<bool, EvaluationError> {
        self.run(object, meter, |value, _| match value {
            Value::Bool(flag) => Ok(flag),
            other => Err(other.is_not("true or false")),
        })
    }

    pub fn strings(
        &self,
        object: &Value,
        meter: &mut Meter,
    ) -> Result<Vec<String>, EvaluationError> {
        self.run(object, meter, |value, meter| {
            // They are copied here, and once more into the usage.
            meter.bytes(value.weight().saturating_mul(2))?;
            let string = |value: &Value| match value {
                Value::String(text) => Ok(text.to_string()),
                other => Err(other.is_not("strings")),
            };
            match &value {
                Value::List(items) => items.iter().map(string).collect(),
                other => Ok(vec![string(other)?]),
            }
        })
    }

    pub fn quantity(&self, object: &Value, meter: &mut Meter) -> Result<Quantity, EvaluationError> {
        self.run(object, meter, |value, _| {
            let amount = value.to_quantity()?;
            if amount < Quantity::ZERO {
                return Err(Fault::Negative(amount));
            }
            Ok(amount)
        })
    }

    fn run<T>(
        &self,
        object: &Value,
        meter: &mut Meter,
        convert: impl FnOnce(Value, &mut Meter) -> Result<T, Fault>,
    ) -> Result<T, EvaluationError> {
        let value = evaluate(&self.tree, object, meter).map_err(|failure| self.error(*failure))?;
        convert(value, meter).map_err(|fault| self.error(*self.tree.fail(fault)))
    }

    fn error(&self, failure: Failure) -> EvaluationError {
        let words: Vec<&str> = self.source[failure.span].split_whitespace().collect();
        let mut part = words.join(" ");
        if let Some((end, _)) = part.char_indices().nth(MAX_QUOTED_CHARS) {
            part.replace_range(end.., "...");
        }
        EvaluationError {
            location: Location::new(self.field, &self.source, failure.at),
            part,
            fault: failure.fault,
            awaits_status: failure.awaits_status,
        }
    }
}

/// Tries a condition on an object with no status. If that leaves it undecided, it tries statuses in
/// which the fields that it needs are there and empty.
fn holds_for_a_blank_status(condition: &Node) -> bool {
    let mut meter = Meter::new(None);
    let mut verdict = |object: serde_json::Value| {
        let value = evaluate(condition, &Value::from(&object), &mut meter).ok()?;
        Some(value == Value::Bool(true))
    };
    if let Some(holds) = verdict(json!({})) {
        return holds;
    }
    let paths = condition.required_paths();
    let blanks = [json!(""), json!(false), json!(0), json!([]), json!({})];
    blanks.iter().any(|blank| {
        let mut object = json!({});
        for path in &paths {
            set(&mut object, path, blank);
        }
        verdict(object) == Some(true)
    })
}

/// Pods and claims never have a blank status. They are stored as `Pending`, and then move on.
fn passes_over_pending(condition: &Node) -> bool {
    let verdict = |phase: &str| {
        let object = Value::from(&json!({"status": {"phase": phase}}));
        evaluate(condition, &object, &mut Meter::new(None)).ok()
    };
    let holds = |phase| verdict(phase) == Some(Value::Bool(true));
    verdict("Pending") == Some(Value::Bool(false)) && (holds("Running") || holds("Bound"))
}

/// Sets a field, unless a longer path has made a map of it.
fn set(mut object: &mut serde_json::Value, path: &[&str], value: &serde_json::Value) {
    for field in path {
        if !object.is_object() {
            *object = json!({});
        }
        object = &mut object[*field];
    }
    if object.is_null() {
        *object = value.clone();
    }
}
