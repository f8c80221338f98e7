//! Refuses a QuotaRule that does not compile, when it is written.

use serde::Deserialize;

use crate::{
    crds::QuotaRuleSpec,
    operator::rules::{CompileError, Rule},
    webhook::{
        Verdict,
        serving::review::{Request, decode},
    },
};

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Shape(#[from] serde_json::Error),
    #[error(transparent)]
    Compile(#[from] CompileError),
}

pub(super) fn decide(request: &Request) -> Verdict {
    let mut verdict = Verdict::allow();
    if let Err(error) = compile(request) {
        verdict.deny(format!("the rule does not compile: {error}"));
    }
    verdict
}

fn compile(request: &Request) -> Result<Rule, Error> {
    let object = decode(request.object.as_ref())?;
    let spec = QuotaRuleSpec::deserialize(&object["spec"])?;
    Ok(Rule::compile(&spec)?)
}
