//! One row of the table of functions, and one call of it.

use std::ops::RangeInclusive;

use super::regex::{Pattern, Patterns};
use crate::operator::rules::language::{
    fault::Fault,
    meter::Meter,
    value::{Value, mismatch},
};

pub(super) type Outcome = Result<Value, Fault>;

pub(in crate::operator::rules::language) struct Function {
    pub name: &'static str,
    /// A receiver counts as the first argument, so `size(x)` and `x.size()` are the same call.
    pub arity: RangeInclusive<usize>,
    pub usage: &'static str,
    reading: Reading,
    body: fn(&mut Call<'_>) -> Outcome,
}

/// What a function pays for its arguments.
#[derive(Clone, Copy, PartialEq)]
enum Reading {
    /// It may go through each of them this many times, or build as many times their size.
    Whole(usize),
    /// It pays for what it looks at.
    Own,
    /// The same, and its second argument is a regular expression.
    Pattern,
}

impl Function {
    pub(super) const fn new(
        name: &'static str,
        arity: RangeInclusive<usize>,
        usage: &'static str,
        body: fn(&mut Call<'_>) -> Outcome,
    ) -> Self {
        Self {
            name,
            arity,
            usage,
            reading: Reading::Whole(1),
            body,
        }
    }

    pub(super) const fn times(mut self, passes: usize) -> Self {
        self.reading = Reading::Whole(passes);
        self
    }

    pub(super) const fn paying_its_own(mut self) -> Self {
        self.reading = Reading::Own;
        self
    }

    pub(super) const fn with_pattern(mut self) -> Self {
        self.reading = Reading::Pattern;
        self
    }

    pub fn takes_pattern(&self) -> bool {
        self.reading == Reading::Pattern
    }

    pub fn call(&self, call: &mut Call<'_>) -> Outcome {
        if let Reading::Whole(passes) = self.reading {
            call.meter.bytes(call.weight().saturating_mul(passes))?;
        }
        let result = (self.body)(call)?;
        call.meter.keep(result)
    }
}

pub(in crate::operator::rules::language) struct Call<'a> {
    pub name: &'static str,
    /// As many as the function's arity allows.
    pub arguments: &'a [Value],
    pub literal_pattern: Option<&'a Pattern>,
    pub patterns: &'a mut Patterns,
    pub meter: &'a mut Meter,
}

impl<'a> Call<'a> {
    pub(super) fn weight(&self) -> usize {
        let weights = self.arguments.iter().map(Value::weight);
        weights.fold(0, usize::saturating_add)
    }

    pub(super) fn mismatch(&self) -> Fault {
        mismatch(self.name, self.arguments)
    }

    pub(super) fn text(&self, position: usize) -> Result<&'a str, Fault> {
        match self.arguments.get(position) {
            Some(Value::String(text)) => Ok(text),
            _ => Err(self.mismatch()),
        }
    }

    pub(super) fn list(&self, position: usize) -> Result<&'a [Value], Fault> {
        match self.arguments.get(position) {
            Some(Value::List(items)) => Ok(items),
            _ => Err(self.mismatch()),
        }
    }

    pub(super) fn int(&self, position: usize) -> Result<i64, Fault> {
        self.int_if_given(position)?.ok_or_else(|| self.mismatch())
    }

    pub(super) fn int_if_given(&self, position: usize) -> Result<Option<i64>, Fault> {
        match self.arguments.get(position) {
            None => Ok(None),
            Some(Value::Int(number)) => Ok(Some(*number)),
            Some(_) => Err(self.mismatch()),
        }
    }

    /// How many times to do something. A negative count, or none, is no limit.
    pub(super) fn limit(&self, position: usize) -> Result<usize, Fault> {
        let count = self.int_if_given(position)?.unwrap_or(-1);
        Ok(usize::try_from(count).unwrap_or(usize::MAX))
    }
}

/// `index` as a position from the start to the end of something, both included.
pub(super) fn position(index: i64, length: usize) -> Result<usize, Fault> {
    match usize::try_from(index) {
        Ok(position) if position <= length => Ok(position),
        _ => Err(Fault::OutOfRange { index, length }),
    }
}
