//! CEL over one object, within a budget.

use std::{
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, LazyLock},
};

use cel::{Context, IdedExpr, Value};
use kube_cel::KubeCelExt;

use super::{
    cost_limit::{add_charges, within_budget},
    error::{CompileError, EvaluationError, Fault, MAX_SOURCE_BYTES},
    prepare::{Prepared, prepare},
};
use crate::quota::Quantity;

static FUNCTIONS: LazyLock<Context<'static>> = LazyLock::new(|| {
    let mut context = Context::default().with_all();
    add_charges(&mut context);
    context
});

/// An object, bound as `object`.
pub(super) struct Subject(Context<'static>);

impl Subject {
    pub fn new(object: &serde_json::Value) -> Self {
        Self::of_value(convert(object))
    }

    fn of_value(object: Value) -> Self {
        let mut scope = FUNCTIONS.new_inner_scope();
        scope.add_variable_from_value("object", object);
        Self(scope)
    }
}

/// Whole numbers become ints, as in Kubernetes. The crate's own conversion would make them uints.
fn convert(json: &serde_json::Value) -> Value {
    match json {
        serde_json::Value::Null => Value::Null,
        serde_json::Value::Bool(flag) => Value::Bool(*flag),
        serde_json::Value::Number(number) => match number.as_i64() {
            Some(whole) => Value::Int(whole),
            None => Value::Float(number.as_f64().unwrap_or(f64::NAN)),
        },
        serde_json::Value::String(text) => Value::String(Arc::new(text.clone())),
        serde_json::Value::Array(items) => {
            Value::List(Arc::new(items.iter().map(convert).collect()))
        }
        serde_json::Value::Object(fields) => fields
            .iter()
            .map(|(key, value)| (key.clone(), convert(value)))
            .collect::<HashMap<_, _>>()
            .into(),
    }
}

pub(super) struct Expression {
    /// The field of the spec that it comes from, for errors.
    field: &'static str,
    tree: IdedExpr,
    /// `status`, and the fields that it selects below that, if it does.
    status_fields: Vec<String>,
    pub reads_owners: bool,
}

impl Expression {
    pub fn compile(field: &'static str, source: &str) -> Result<Self, CompileError> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(CompileError::TooLong { field });
        }
        let Prepared {
            tree,
            status_fields,
        } = prepare(source).map_err(|source| CompileError::Expression { field, source })?;
        Ok(Self {
            field,
            tree,
            status_fields,
            reads_owners: source.contains("ownerReferences"),
        })
    }

    /// Whether an error is this expression's, and only says that the status lacks something.
    pub fn blames_status(&self, error: &EvaluationError) -> bool {
        let Fault::NoSuchKey(missing) = &error.fault else {
            return false;
        };
        error.field == self.field && self.status_fields.contains(missing)
    }

    pub fn boolean(&self, subject: &Subject) -> Result<bool, EvaluationError> {
        match self.run(subject)? {
            Value::Bool(flag) => Ok(flag),
            other => Err(self.wrong_type(&other, "true or false")),
        }
    }

    pub fn strings(&self, subject: &Subject) -> Result<Vec<String>, EvaluationError> {
        let string = |value: &Value| match value {
            Value::String(text) => Ok(text.to_string()),
            other => Err(self.wrong_type(other, "strings")),
        };
        match self.run(subject)? {
            Value::List(items) => items.iter().map(string).collect(),
            other => Ok(vec![string(&other)?]),
        }
    }

    pub fn quantity(&self, subject: &Subject) -> Result<Quantity, EvaluationError> {
        let text = match unwrap_quantity(self.run(subject)?) {
            Value::Int(number) => number.to_string(),
            Value::UInt(number) => number.to_string(),
            Value::Float(number) => format!("{number:.9}"),
            Value::String(text) => text.trim().into(),
            other => return Err(self.wrong_type(&other, "a number or a quantity")),
        };
        let amount: Quantity = text
            .parse()
            .map_err(|error| self.error(Fault::NoQuantity(error)))?;
        if amount < Quantity::ZERO {
            return Err(self.error(Fault::Negative(amount)));
        }
        Ok(amount)
    }

    fn run(&self, subject: &Subject) -> Result<Value, EvaluationError> {
        let evaluate = || match catch_unwind(AssertUnwindSafe(|| subject.0.resolve(&self.tree))) {
            Ok(result) => result.map_err(Fault::from),
            Err(_) => Err(Fault::Panicked),
        };
        let result = within_budget(evaluate).unwrap_or(Err(Fault::OverBudget));
        result.map_err(|fault| self.error(fault))
    }

    fn wrong_type(&self, value: &Value, wanted: &'static str) -> EvaluationError {
        self.error(Fault::WrongType {
            found: value.type_of().to_string(),
            wanted,
        })
    }

    fn error(&self, fault: Fault) -> EvaluationError {
        EvaluationError {
            field: self.field,
            fault,
        }
    }
}

/// A CEL quantity as a number. Its type is private, so it can only be asked in CEL. Any other
/// value comes back as it is.
fn unwrap_quantity(value: Value) -> Value {
    static AS_NUMBER: LazyLock<Result<Expression, CompileError>> = LazyLock::new(|| {
        Expression::compile(
            "",
            "object.isInteger() ? object.asInteger() : object.asApproximateFloat()",
        )
    });
    if matches!(value, Value::Opaque(_))
        && let Ok(as_number) = &*AS_NUMBER
        && let Ok(number) = as_number.run(&Subject::of_value(value.clone()))
    {
        return number;
    }
    value
}
