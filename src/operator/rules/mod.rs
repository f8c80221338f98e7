//! QuotaRules as evaluators: from a spec with CEL in it to what one object uses.

mod compiled;
mod cost_limit;
mod error;
mod expression;
mod prepare;
mod rule;

pub(super) use self::{
    compiled::{Active, Compiled, Outcome},
    error::CompileError,
    rule::Rule,
};
