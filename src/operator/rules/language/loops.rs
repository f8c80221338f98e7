//! The state of a loop: where it is, and what its conditions have come to.

use super::{
    fault::{Failure, Fault},
    value::Value,
};

/// The turns of a loop over a list or a map.
pub(super) struct Turns {
    subject: Value,
    length: usize,
    next: usize,
    binds_pairs: bool,
    /// How many variables are in scope outside the loop.
    outer: usize,
}

impl Turns {
    pub fn new(subject: Value, binds_pairs: bool, outer: usize) -> Result<Self, Fault> {
        let length = match &subject {
            Value::List(items) => items.len(),
            Value::Map(entries) => entries.len(),
            other => return Err(other.is_not("a list or a map")),
        };
        Ok(Self {
            subject,
            length,
            next: 0,
            binds_pairs,
            outer,
        })
    }

    pub fn len(&self) -> usize {
        self.length
    }

    /// Binds the variables of the next turn, and gives the first of them. A lone variable is an
    /// element of a list or a key of a map.
    pub fn bind_next(&mut self, variables: &mut Vec<Value>) -> Option<Value> {
        variables.truncate(self.outer);
        let (first, second) = match &self.subject {
            Value::List(items) if self.binds_pairs => (self.next.into(), items.get(self.next)?),
            Value::List(items) => items.get(self.next).map(|item| (item.clone(), item))?,
            Value::Map(entries) => entries
                .get(self.next)
                .map(|(key, value)| (key.clone(), value))?,
            _ => return None,
        };
        self.next += 1;
        variables.push(first.clone());
        if self.binds_pairs {
            variables.push(second.clone());
        }
        Some(first)
    }
}

/// What `&&`, `||`, `all` and `exists` come to. As in all of CEL, one deciding part settles it,
/// even if another part failed.
pub(super) struct Verdict {
    deciding: bool,
    is_settled: bool,
    failure: Option<Box<Failure>>,
}

impl Verdict {
    pub fn of_all() -> Self {
        Self::decided_by(false)
    }

    pub fn of_any() -> Self {
        Self::decided_by(true)
    }

    fn decided_by(deciding: bool) -> Self {
        Self {
            deciding,
            is_settled: false,
            failure: None,
        }
    }

    pub fn is_settled_by(
        &mut self,
        part: Result<bool, Box<Failure>>,
    ) -> Result<bool, Box<Failure>> {
        match part {
            Ok(flag) => self.is_settled = flag == self.deciding,
            Err(failure) if failure.fault.is_final() => return Err(failure),
            // A gap in the status will close by itself, so any other failure says more.
            Err(failure) => {
                if self.failure.as_ref().is_none_or(|kept| kept.awaits_status) {
                    self.failure = Some(failure);
                }
            }
        }
        Ok(self.is_settled)
    }

    pub fn finish(self) -> Result<Value, Box<Failure>> {
        match self.failure {
            _ if self.is_settled => Ok(Value::Bool(self.deciding)),
            Some(failure) => Err(failure),
            None => Ok(Value::Bool(!self.deciding)),
        }
    }
}
