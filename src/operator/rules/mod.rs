//! QuotaRules as evaluators: from a spec with CEL in it to what one object uses.

mod compiled;
mod error;
mod expression;
mod language;
mod rule;

pub(super) use self::{
    compiled::{Active, Compiled, Outcome},
    error::{CompileError, EvaluationError, Location},
    rule::Rule,
};
