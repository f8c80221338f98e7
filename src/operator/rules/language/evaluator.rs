//! Walks a tree to its value.

use super::{
    fault::{Failure, Fault},
    functions::{Call, Patterns, sorted_by_key},
    loops::{Turns, Verdict},
    meter::Meter,
    operators::{access, negate},
    tree::{Element, Kind, Macro, MacroKind, Node},
    value::Value,
};

/// Wording a fault that `||` or `exists` then passes over takes as long as this many steps.
const FAULT_STEPS: usize = 32;

type Outcome<T = Value> = Result<T, Box<Failure>>;

pub(in crate::operator::rules) fn evaluate(
    tree: &Node,
    object: &Value,
    meter: &mut Meter,
) -> Outcome {
    let mut evaluator = Evaluator {
        variables: vec![object.clone()],
        patterns: Patterns::default(),
        meter,
    };
    evaluator.value(tree)
}

struct Evaluator<'a> {
    /// Those in scope, at the positions that the parser gave them.
    variables: Vec<Value>,
    patterns: Patterns,
    meter: &'a mut Meter,
}

/// Why a node has no value.
enum Stop {
    /// The node itself has a fault.
    Here(Fault),
    /// One of its parts has.
    Below(Box<Failure>),
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Self {
        Self::Here(fault)
    }
}

impl From<Box<Failure>> for Stop {
    fn from(failure: Box<Failure>) -> Self {
        Self::Below(failure)
    }
}

impl Evaluator<'_> {
    fn value(&mut self, node: &Node) -> Outcome {
        self.step(&node.kind).map_err(|stop| match stop {
            Stop::Here(fault) => self.fail(node, fault),
            Stop::Below(failure) => failure,
        })
    }

    fn fail(&mut self, node: &Node, fault: Fault) -> Box<Failure> {
        node.fail(self.meter.steps(FAULT_STEPS).err().unwrap_or(fault))
    }

    fn boolean(&mut self, node: &Node) -> Outcome<bool> {
        match self.value(node)? {
            Value::Bool(flag) => Ok(flag),
            other => Err(self.fail(node, other.is_not("true or false"))),
        }
    }

    fn optional(&mut self, node: &Node) -> Outcome<Option<Value>> {
        match self.value(node)? {
            Value::Optional(inner) => Ok(inner.as_deref().cloned()),
            other => Err(self.fail(node, other.is_not("an optional"))),
        }
    }

    fn step(&mut self, kind: &Kind) -> Result<Value, Stop> {
        self.meter.steps(1)?;
        Ok(match kind {
            Kind::Literal(value) => value.clone(),
            Kind::Variable(slot) => self.variables[*slot].clone(),
            Kind::List(elements) => self.list(elements)?,
            Kind::Map(entries) => self.map(entries)?,
            Kind::Access {
                mode,
                container,
                key,
            } => {
                let container = self.value(container)?;
                let key = self.value(key)?;
                access(*mode, &container, &key, self.meter)?
            }
            Kind::Not(operand) => Value::Bool(!self.boolean(operand)?),
            Kind::Negate(operand) => {
                let negated = negate(&self.value(operand)?)?;
                self.meter.keep(negated)?
            }
            Kind::Binary(operator, left, right) => {
                let left = self.value(left)?;
                let right = self.value(right)?;
                operator.apply(&left, &right, self.meter)?
            }
            Kind::All(parts) => self.junction(parts, Verdict::of_all())?,
            Kind::Any(parts) => self.junction(parts, Verdict::of_any())?,
            Kind::Conditional {
                condition,
                then,
                otherwise,
            } => match self.boolean(condition)? {
                true => self.value(then)?,
                false => self.value(otherwise)?,
            },
            Kind::Fallback {
                optional,
                fallback,
                unwraps,
            } => self.fallback(optional, fallback, *unwraps)?,
            Kind::Call {
                function,
                arguments,
                pattern,
            } => {
                let arguments = self.arguments(arguments)?;
                function.call(&mut Call {
                    name: function.name,
                    arguments: &arguments,
                    literal_pattern: pattern.as_ref(),
                    patterns: &mut self.patterns,
                    meter: self.meter,
                })?
            }
            Kind::Macro(call) => {
                let outer = self.variables.len();
                let value = self.run_macro(call);
                self.variables.truncate(outer);
                value?
            }
        })
    }

    fn arguments(&mut self, nodes: &[Node]) -> Result<Vec<Value>, Stop> {
        self.meter.slots(nodes.len())?;
        let mut values = Vec::with_capacity(nodes.len());
        for node in nodes {
            values.push(self.value(node)?);
        }
        Ok(values)
    }

    fn element(&mut self, element: &Element) -> Outcome<Option<Value>> {
        Ok(match self.value(&element.value)? {
            Value::Optional(inner) if element.is_optional => inner.as_deref().cloned(),
            other => Some(other),
        })
    }

    fn list(&mut self, elements: &[Element]) -> Result<Value, Stop> {
        let mut items = self.room_for(elements.len())?;
        for element in elements {
            items.extend(self.element(element)?);
        }
        Ok(self.meter.admit(Value::list(items))?)
    }

    fn map(&mut self, entries: &[(Node, Element)]) -> Result<Value, Stop> {
        let mut pairs = self.room_for(entries.len())?;
        for (key, element) in entries {
            let key = self.value(key)?;
            if let Some(value) = self.element(element)? {
                pairs.push((key, value));
            }
        }
        Ok(self.finish_map(pairs)?)
    }

    /// The start of a list or a map. Its parts pay for themselves when they are made.
    fn room_for<T>(&mut self, count: usize) -> Result<Vec<T>, Fault> {
        // Two more slots hold the counts and the weight.
        self.meter.slots(2)?;
        self.meter.bytes(count * size_of::<T>())?;
        Ok(Vec::with_capacity(count))
    }

    fn finish_map(&mut self, pairs: Vec<(Value, Value)>) -> Result<Value, Fault> {
        self.meter.sorting(pairs.iter().map(|(key, _)| key))?;
        self.meter.admit(Value::map(pairs)?)
    }

    fn junction(&mut self, parts: &[Node], mut verdict: Verdict) -> Outcome {
        for part in parts {
            if verdict.is_settled_by(self.boolean(part))? {
                break;
            }
        }
        verdict.finish()
    }

    fn fallback(&mut self, optional: &Node, fallback: &Node, unwraps: bool) -> Result<Value, Stop> {
        let found = self.optional(optional)?;
        Ok(match (found, unwraps) {
            (Some(value), true) => value,
            (None, true) => self.value(fallback)?,
            (Some(value), false) => self.wrap(Some(value))?,
            (None, false) => {
                let found = self.optional(fallback)?;
                self.wrap(found)?
            }
        })
    }

    fn wrap(&mut self, value: Option<Value>) -> Result<Value, Fault> {
        self.meter.slots(2)?;
        Ok(Value::optional(value))
    }

    /// It leaves its variables bound.
    fn run_macro(&mut self, call: &Macro) -> Result<Value, Stop> {
        match call.kind {
            MacroKind::Bind => {
                let value = self.value(&call.subject)?;
                self.variables.push(value);
                Ok(self.value(&call.body)?)
            }
            MacroKind::OptMap | MacroKind::OptFlatMap => {
                let Some(value) = self.optional(&call.subject)? else {
                    return Ok(Value::Optional(None));
                };
                self.variables.push(value);
                let result = match call.kind {
                    MacroKind::OptMap => Some(self.value(&call.body)?),
                    _ => self.optional(&call.body)?,
                };
                Ok(self.wrap(result)?)
            }
            MacroKind::All => self.quantify(call, Verdict::of_all()),
            MacroKind::Exists => self.quantify(call, Verdict::of_any()),
            MacroKind::ExistsOne => self.exists_one(call),
            MacroKind::Filter => self.filter(call),
            MacroKind::Map => self.transform_list(call),
            MacroKind::SortBy => self.sort_by(call),
            MacroKind::TransformMap => self.transform_map(call),
            MacroKind::TransformMapEntry => self.transform_entries(call),
        }
    }

    fn turns(&mut self, call: &Macro) -> Result<Turns, Stop> {
        let subject = self.value(&call.subject)?;
        Ok(Turns::new(subject, call.binds_pairs, self.variables.len())?)
    }

    /// Goes to the next turn that the macro's filter lets through, and gives its first variable.
    fn advance(&mut self, turns: &mut Turns, call: &Macro) -> Outcome<Option<Value>> {
        while let Some(first) = turns.bind_next(&mut self.variables) {
            match &call.filter {
                Some(filter) if !self.boolean(filter)? => {}
                _ => return Ok(Some(first)),
            }
        }
        Ok(None)
    }

    fn quantify(&mut self, call: &Macro, mut verdict: Verdict) -> Result<Value, Stop> {
        let mut turns = self.turns(call)?;
        while self.advance(&mut turns, call)?.is_some() {
            if verdict.is_settled_by(self.boolean(&call.body))? {
                break;
            }
        }
        Ok(verdict.finish()?)
    }

    fn exists_one(&mut self, call: &Macro) -> Result<Value, Stop> {
        let mut turns = self.turns(call)?;
        let mut count = 0;
        while self.advance(&mut turns, call)?.is_some() {
            count += usize::from(self.boolean(&call.body)?);
        }
        Ok(Value::Bool(count == 1))
    }

    fn filter(&mut self, call: &Macro) -> Result<Value, Stop> {
        let mut turns = self.turns(call)?;
        let mut items = self.room_for(turns.len())?;
        while let Some(item) = self.advance(&mut turns, call)? {
            if self.boolean(&call.body)? {
                items.push(item);
            }
        }
        Ok(Value::list(items))
    }

    fn transform_list(&mut self, call: &Macro) -> Result<Value, Stop> {
        let mut turns = self.turns(call)?;
        let mut items = self.room_for(turns.len())?;
        while self.advance(&mut turns, call)?.is_some() {
            items.push(self.value(&call.body)?);
        }
        Ok(self.meter.admit(Value::list(items))?)
    }

    /// The first variable and the value of the body, for each turn.
    fn pairs(&mut self, call: &Macro) -> Result<Vec<(Value, Value)>, Stop> {
        let mut turns = self.turns(call)?;
        let mut pairs = self.room_for(turns.len())?;
        while let Some(first) = self.advance(&mut turns, call)? {
            pairs.push((first, self.value(&call.body)?));
        }
        Ok(pairs)
    }

    fn sort_by(&mut self, call: &Macro) -> Result<Value, Stop> {
        let pairs = self.pairs(call)?;
        let mut items = self.room_for(pairs.len())?;
        let sorted = sorted_by_key(pairs, |(_, key)| key, self.meter)?;
        items.extend(sorted.into_iter().map(|(item, _)| item));
        Ok(Value::list(items))
    }

    fn transform_map(&mut self, call: &Macro) -> Result<Value, Stop> {
        let pairs = self.pairs(call)?;
        Ok(self.finish_map(pairs)?)
    }

    fn transform_entries(&mut self, call: &Macro) -> Result<Value, Stop> {
        let mut maps = Vec::new();
        for (_, value) in self.pairs(call)? {
            match value {
                Value::Map(map) => maps.push(map),
                other => return Err(other.is_not("a map").into()),
            }
        }
        let mut pairs = self.room_for(maps.iter().map(|map| map.len()).sum())?;
        pairs.extend(maps.iter().flat_map(|map| map.iter().cloned()));
        Ok(self.finish_map(pairs)?)
    }
}
