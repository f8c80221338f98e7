//! Refuses a QuotaRule that does not compile, when it is written.

use serde::Deserialize;

use super::review::{Request, decode};
use crate::{
    crds::QuotaRuleSpec,
    operator::rules::{CompileError, Rule},
    quota::enforce::Decision,
};

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Shape(#[from] serde_json::Error),
    #[error(transparent)]
    Compile(#[from] CompileError),
}

pub(super) fn decide(request: &Request) -> Decision {
    let mut decision = Decision::default();
    if let Err(error) = compile(request) {
        decision.refusal = Some(format!("the rule does not compile: {error}"));
    }
    decision
}

fn compile(request: &Request) -> Result<Rule, Error> {
    let object = decode(request.object.as_ref())?;
    let spec = QuotaRuleSpec::deserialize(&object["spec"])?;
    Ok(Rule::compile(&spec)?)
}
