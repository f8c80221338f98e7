//! What each rule makes of each object. It is the JSON of the command, so its fields stay.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    inputs::{Document, Inputs, Object, store},
    schema,
};
use crate::{
    crds::{Enforcement, QuotaRuleSpec},
    operator::rules::{EvaluationError, Location, Rule},
    quota::{Quantity, Total, Usage},
};

#[derive(Serialize)]
pub(super) struct Report<'a> {
    pub rules: Vec<RuleReport<'a>>,
    pub totals: Vec<NamespaceTotal<'a>>,
    /// By kind, how many objects no valid rule is about.
    pub unmatched: BTreeMap<String, usize>,
    /// What could not be read.
    pub errors: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct RuleReport<'a> {
    pub name: &'a str,
    pub file: &'a str,
    pub key: &'a str,
    pub resource: &'a str,
    /// Why it is invalid. Then it has no objects.
    pub problems: Vec<Problem>,
    /// Why it would not do what its `enforcement` says.
    pub warning: Option<&'static str>,
    pub objects: Vec<ObjectReport<'a>>,
}

#[derive(Serialize)]
pub(super) struct ObjectReport<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub file: &'a str,
    /// What it counts by itself. There is either this or a problem.
    pub amount: Option<Quantity>,
    pub distinct: Vec<String>,
    /// Whether `where` is false for it.
    pub excluded: bool,
    /// What `where` misses in the status. Until that is there, the object counts.
    pub undecided: Option<Problem>,
    pub problem: Option<Problem>,
    #[serde(skip)]
    usage: Usage,
    #[serde(skip)]
    object: &'a Object,
}

#[derive(Serialize)]
pub(super) struct Problem {
    pub message: String,
    pub position: Option<Position>,
}

/// A place in an expression. Lines and columns count from 1.
#[derive(Serialize)]
pub(super) struct Position {
    field: String,
    line: usize,
    pub column: usize,
    /// That line of the expression.
    pub text: String,
}

/// What the objects that can be counted add up to.
#[derive(Serialize)]
pub(super) struct NamespaceTotal<'a> {
    pub namespace: &'a str,
    pub key: &'a str,
    pub total: Quantity,
}

/// A valid rule.
struct Tested<'a> {
    rule: Rule,
    spec: &'a Value,
}

impl<'a> Report<'a> {
    pub fn of(inputs: &'a Inputs) -> Self {
        let mut rules = Vec::new();
        for document in &inputs.rules {
            rules.push(RuleReport::of(document, &rules, inputs));
        }
        Self {
            totals: totals(&rules),
            unmatched: unmatched(&rules, &inputs.objects),
            errors: inputs.errors.iter().map(ToString::to_string).collect(),
            rules,
        }
    }

    pub fn has_failures(&self) -> bool {
        self.rules.iter().any(|rule| {
            !rule.problems.is_empty() || rule.objects.iter().any(|object| object.problem.is_some())
        })
    }

    pub fn has_unmatched_rule(&self) -> bool {
        self.rules.iter().any(|rule| rule.objects.is_empty())
    }
}

impl<'a> RuleReport<'a> {
    fn of(document: &'a Document, earlier: &[Self], inputs: &'a Inputs) -> Self {
        let text = |pointer| {
            let field = document.body.pointer(pointer);
            field.and_then(Value::as_str).unwrap_or_default()
        };
        let mut report = Self {
            name: text("/metadata/name"),
            file: &document.file,
            key: text("/spec/key"),
            resource: text("/spec/resource"),
            problems: Vec::new(),
            warning: None,
            objects: Vec::new(),
        };
        let tested = match Tested::compile(&document.body) {
            Ok(tested) => tested,
            Err(problems) => return Self { problems, ..report },
        };
        let resource = &tested.rule.resource;
        if inputs.definitions.is_cluster_scoped(resource) {
            let message = format!("{resource} is not namespaced, so no quota can count it");
            report.problems.push(Problem::new(message));
        } else if let Some(other) = earlier.iter().find(|other| other.name == report.name) {
            let message = format!("a rule in {} has the same name", other.file);
            report.problems.push(Problem::new(message));
        } else {
            report.warning = tested.warning();
            for object in &inputs.objects {
                if inputs.definitions.holds(resource, &object.kind) {
                    report.objects.push(tested.evaluate(object));
                }
            }
        }
        report
    }
}

impl<'a> Tested<'a> {
    fn compile(document: &'a Value) -> Result<Self, Vec<Problem>> {
        let violations = schema::violations(document);
        if !violations.is_empty() {
            return Err(violations.iter().map(Problem::new).collect());
        }
        let spec = &document["spec"];
        let mut stored = spec.clone();
        store(&mut stored);
        let parsed =
            QuotaRuleSpec::deserialize(stored).map_err(|error| vec![Problem::new(error)])?;
        let rule = Rule::compile(&parsed)
            .map_err(|error| vec![Problem::at(&error, error.location(), spec)])?;
        Ok(Self { rule, spec })
    }

    fn warning(&self) -> Option<&'static str> {
        if self.rule.enforcement == Enforcement::Report {
            None
        } else if self.rule.amount_reads_status() {
            Some("it cannot be enforced, as its amount comes from the status")
        } else if self.rule.filter_waits_for_status() {
            Some("it cannot be enforced, as objects begin to count by their status")
        } else {
            None
        }
    }

    fn problem(&self, error: &EvaluationError) -> Problem {
        Problem::at(error, error.location(), self.spec)
    }

    fn evaluate<'o>(&self, object: &'o Object) -> ObjectReport<'o> {
        let key = &self.rule.key;
        let mut report = ObjectReport {
            namespace: &object.namespace,
            name: &object.name,
            file: &object.file,
            amount: None,
            distinct: Vec::new(),
            excluded: false,
            undecided: None,
            problem: None,
            usage: Usage::default(),
            object,
        };
        match self.rule.usage_of(&object.body) {
            Ok(usage) => {
                let mut total = Total::default();
                total.add(&usage, key);
                report.amount = Some(total.quantity());
                report.distinct = usage.distinct(key).map(String::from).collect();
                report.usage = usage;
                match self.rule.filter_holds(&object.body) {
                    Ok(holds) => report.excluded = !holds,
                    Err(gap) => report.undecided = Some(self.problem(&gap)),
                }
            }
            Err(error) => report.problem = Some(self.problem(&error)),
        }
        report
    }
}

impl Problem {
    fn new(message: impl ToString) -> Self {
        Self {
            message: message.to_string(),
            position: None,
        }
    }

    fn at(message: impl ToString, location: Option<Location>, spec: &Value) -> Self {
        let position = |location: Location| {
            let mut lines = spec[location.field].as_str()?.split('\n');
            Some(Position {
                field: location.field.into(),
                line: location.line,
                column: location.column,
                text: lines.nth(location.line.checked_sub(1)?)?.into(),
            })
        };
        Self {
            message: message.to_string(),
            position: location.and_then(position),
        }
    }
}

/// Several rules may feed one key, and a distinct value counts once among them all.
fn totals<'a>(rules: &[RuleReport<'a>]) -> Vec<NamespaceTotal<'a>> {
    let mut totals = BTreeMap::<(&str, &str), Total<'_>>::new();
    for rule in rules {
        for object in &rule.objects {
            let total = totals.entry((object.namespace, rule.key)).or_default();
            total.add(&object.usage, rule.key);
        }
    }
    totals
        .into_iter()
        .map(|((namespace, key), total)| NamespaceTotal {
            namespace,
            key,
            total: total.quantity(),
        })
        .collect()
}

fn unmatched(rules: &[RuleReport<'_>], objects: &[Object]) -> BTreeMap<String, usize> {
    let reports = rules.iter().flat_map(|rule| &rule.objects);
    let matched: BTreeSet<_> = reports.map(|report| &report.object.kind).collect();
    let mut counts = BTreeMap::new();
    for object in objects {
        if !matched.contains(&object.kind) {
            *counts.entry(object.kind.to_string()).or_default() += 1;
        }
    }
    counts
}
