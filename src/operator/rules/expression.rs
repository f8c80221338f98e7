//! CEL over one object, within a budget.

use std::{
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, LazyLock},
};

use cel::{
    Context, IdedExpr, Value,
    common::ast::{CallExpr, EntryExpr, Expr, operators},
    parser::Parser,
};
use kube_cel::KubeCelExt;

use super::cost_limit::{
    BUDGET, CHARGE_NUMBER, CHARGE_SIZE, CHARGE_SQUARE, add_charges, within_budget,
};
use crate::quota::Quantity;

const MAX_SOURCE_BYTES: usize = 2048;
const MAX_DEPTH: usize = 48;
/// The generated parser recurses deeply, above all in debug builds.
const PARSER_STACK_BYTES: usize = 64 << 20;

static FUNCTIONS: LazyLock<Context<'static>> = LazyLock::new(|| {
    let mut context = Context::default().with_all();
    add_charges(&mut context);
    context
});

/// An object, bound as `object`.
pub(super) struct Subject(Context<'static>);

impl Subject {
    pub fn new(object: &serde_json::Value) -> Self {
        let mut scope = FUNCTIONS.new_inner_scope();
        scope.add_variable_from_value("object", convert(object));
        Self(scope)
    }
}

/// Whole numbers become ints, as in Kubernetes. The crate's own conversion would make them uints.
fn convert(json: &serde_json::Value) -> Value {
    match json {
        serde_json::Value::Null => Value::Null,
        serde_json::Value::Bool(flag) => Value::Bool(*flag),
        serde_json::Value::Number(number) => number.as_i64().map_or_else(
            || Value::Float(number.as_f64().unwrap_or(f64::NAN)),
            Value::Int,
        ),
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
    field: &'static str,
    tree: IdedExpr,
    /// `status`, and the fields that it selects below that, if it does.
    status_fields: Vec<String>,
    pub reads_owners: bool,
}

impl Expression {
    pub fn compile(field: &'static str, source: &str) -> Result<Self, String> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(format!("{field} is longer than {MAX_SOURCE_BYTES} bytes"));
        }
        let compile = || {
            let parsed = Parser::new()
                .enable_optional_syntax(true)
                .max_recursion_depth(32)
                .parse(source.trim());
            let mut tree = parsed.map_err(|errors| {
                errors
                    .to_string()
                    .lines()
                    .next()
                    .unwrap_or_default()
                    .to_owned()
            })?;
            let mut pass = Pass {
                bound: vec!["object".into()],
                status_fields: Vec::new(),
            };
            pass.visit(&mut tree, 0)?;
            Ok(Self {
                field,
                tree,
                status_fields: pass.status_fields,
                reads_owners: source.contains("ownerReferences"),
            })
        };
        let compiled = std::thread::scope(|scope| {
            std::thread::Builder::new()
                .stack_size(PARSER_STACK_BYTES)
                .spawn_scoped(scope, compile)
                .ok()?
                .join()
                .ok()
        });
        compiled
            .unwrap_or_else(|| Err("it does not parse".into()))
            .map_err(|cause: String| format!("{field}: {cause}"))
    }

    /// Whether an error of this expression only says that the status lacks something.
    pub fn blames_status(&self, cause: &str) -> bool {
        let missing = cause
            .strip_prefix(self.field)
            .and_then(|rest| rest.strip_prefix(": No such key: "));
        missing.is_some_and(|missing| self.status_fields.iter().any(|field| field == missing))
    }

    pub fn boolean(&self, subject: &Subject) -> Result<bool, String> {
        match self.run(subject)? {
            Value::Bool(flag) => Ok(flag),
            other => Err(self.wrong_type(&other, "true or false")),
        }
    }

    pub fn strings(&self, subject: &Subject) -> Result<Vec<String>, String> {
        let one = |value: &Value| {
            if let Value::String(text) = value {
                Ok(text.to_string())
            } else {
                Err(self.wrong_type(value, "strings"))
            }
        };
        match self.run(subject)? {
            Value::List(items) => items.iter().map(one).collect(),
            other => Ok(vec![one(&other)?]),
        }
    }

    pub fn quantity(&self, subject: &Subject) -> Result<Quantity, String> {
        let text = match unwrap_quantity(self.run(subject)?) {
            Value::Int(number) => number.to_string(),
            Value::UInt(number) => number.to_string(),
            Value::Float(number) => format!("{number:.9}"),
            Value::String(text) => text.trim().into(),
            other => return Err(self.wrong_type(&other, "a number or a quantity")),
        };
        let amount: Quantity = text
            .parse()
            .map_err(|error| format!("{}: {error}", self.field))?;
        if amount < Quantity::ZERO {
            Err(format!("{}: {amount} is negative", self.field))
        } else {
            Ok(amount)
        }
    }

    fn run(&self, subject: &Subject) -> Result<Value, String> {
        let evaluate = || catch_unwind(AssertUnwindSafe(|| subject.0.resolve(&self.tree)));
        let cause = match within_budget(evaluate) {
            None => format!("it exceeds the cost limit of {BUDGET}"),
            Some(Ok(Ok(value))) => return Ok(value),
            Some(Ok(Err(error))) => error.to_string().chars().take(200).collect(),
            Some(Err(_)) => "it cannot be evaluated".into(),
        };
        Err(format!("{}: {cause}", self.field))
    }

    fn wrong_type(&self, value: &Value, wanted: &str) -> String {
        format!(
            "{}: it gives {} where {wanted} should be",
            self.field,
            value.type_of()
        )
    }
}

/// A CEL quantity as a number. Its type is private, so it can only be asked in CEL.
fn unwrap_quantity(value: Value) -> Value {
    static AS_NUMBER: LazyLock<Result<Expression, String>> = LazyLock::new(|| {
        Expression::compile(
            "",
            "object.isInteger() ? object.asInteger() : object.asApproximateFloat()",
        )
    });
    let (Value::Opaque(_), Ok(as_number)) = (&value, &*AS_NUMBER) else {
        return value;
    };
    let mut scope = FUNCTIONS.new_inner_scope();
    scope.add_variable_from_value("object", value.clone());
    as_number.run(&Subject(scope)).unwrap_or(value)
}

/// Checks a tree and adds the charges.
struct Pass {
    bound: Vec<String>,
    status_fields: Vec<String>,
}

impl Pass {
    fn visit(&mut self, node: &mut IdedExpr, depth: usize) -> Result<(), String> {
        if depth > MAX_DEPTH {
            return Err(format!("it is nested more than {MAX_DEPTH} deep"));
        }
        match &mut node.expr {
            Expr::Ident(name) if !self.bound.contains(name) => {
                return Err(format!("{name:?} is unknown; the object is called object"));
            }
            Expr::Select(select) => {
                let is_status = select.field == "status" || is_in_status(&select.operand);
                self.status_fields
                    .extend(is_status.then(|| select.field.clone()));
                self.visit(&mut select.operand, depth + 1)?;
            }
            Expr::List(list) => list
                .elements
                .iter_mut()
                .try_for_each(|element| self.visit(element, depth + 1))?,
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                        [&mut entry.key, &mut entry.value]
                            .into_iter()
                            .try_for_each(|part| self.visit(part, depth + 1))?;
                    }
                }
            }
            Expr::Comprehension(each) => {
                self.visit(&mut each.iter_range, depth + 1)?;
                let builds_list = matches!(each.accu_init.expr, Expr::List(_));
                wrap(
                    &mut each.iter_range,
                    if builds_list {
                        CHARGE_SQUARE
                    } else {
                        CHARGE_SIZE
                    },
                );
                let outer = self.bound.len();
                self.bound.extend(
                    [&each.iter_var, &each.accu_var]
                        .into_iter()
                        .chain(&each.iter_var2)
                        .cloned(),
                );
                [&mut each.loop_cond, &mut each.loop_step, &mut each.result]
                    .into_iter()
                    .try_for_each(|part| self.visit(part, depth + 1))?;
                self.bound.truncate(outer);
            }
            Expr::Call(call) => {
                // In `sets.contains(a, b)` the target is the name of a library and no variable.
                let targets = call
                    .target
                    .as_deref_mut()
                    .filter(|target| !matches!(target.expr, Expr::Ident(_)));
                targets
                    .into_iter()
                    .chain(&mut call.args)
                    .try_for_each(|part| self.visit(part, depth + 1))?;
                // The interpreter's `a.?b` fails on a missing field, and its `a[?'b']` does not.
                if call.func_name == operators::OPT_SELECT {
                    call.func_name = operators::OPT_INDEX.into();
                }
                if call.func_name == operators::IN {
                    call.args
                        .iter_mut()
                        .skip(1)
                        .for_each(|collection| wrap(collection, CHARGE_SIZE));
                }
                if call.func_name.ends_with("range") {
                    call.args
                        .iter_mut()
                        .for_each(|count| wrap(count, CHARGE_NUMBER));
                }
                let accumulates = call.args.first().is_some_and(
                    |first| matches!(&first.expr, Expr::Ident(name) if name.starts_with('@')),
                );
                if (call.func_name == "_+_" && !accumulates)
                    || call.func_name.starts_with(char::is_alphabetic)
                {
                    wrap(node, CHARGE_SIZE);
                }
            }
            _ => {}
        }
        Ok(())
    }
}

fn is_in_status(node: &IdedExpr) -> bool {
    let Expr::Select(select) = &node.expr else {
        return false;
    };
    let is_root = matches!(&select.operand.expr, Expr::Ident(name) if name == "object");
    if is_root {
        select.field == "status"
    } else {
        is_in_status(&select.operand)
    }
}

fn wrap(node: &mut IdedExpr, function: &str) {
    let inner = std::mem::take(node);
    *node = IdedExpr {
        id: inner.id,
        expr: Expr::Call(CallExpr {
            func_name: function.into(),
            target: None,
            args: vec![inner],
        }),
    };
}
