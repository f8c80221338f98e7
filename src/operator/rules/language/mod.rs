//! CEL as Kubernetes has it, with every step paid for.
//!
//! The `cel` crate's own parser and interpreter are not used. They keep no positions, cannot be
//! interrupted, and copy whole values where no charge can be put. Its library of scalar functions
//! is: see `functions/library.rs`.
//!
//! `syntax` turns the source into a `tree`, in which every name is resolved.
//! `evaluator` walks that tree over `value`s, and pays a `meter` before it reads or builds.

mod bridge;
mod evaluator;
mod fault;
mod functions;
mod loops;
mod meter;
mod operators;
mod syntax;
#[cfg(test)]
mod tests;
mod tree;
mod value;

pub(in crate::operator) use self::fault::SyntaxFault;
pub(super) use self::{
    evaluator::evaluate,
    fault::{Failure, Fault},
    meter::Meter,
    syntax::parse,
    tree::Node,
    value::Value,
};
