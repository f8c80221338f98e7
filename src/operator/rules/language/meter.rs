//! What one evaluation may cost.
//!
//! A unit is one step of an expression, or [`BYTES_A_UNIT`] bytes read or built. Nothing is given
//! back, so the one limit bounds both time and memory. The cost depends on the expression and the
//! object alone, so every replica comes to the same verdict.
//!
//! Work is paid for before it is done, unless something paid for earlier bounds it already.

use std::time::Instant;

use super::{
    fault::{COST_LIMIT, Fault},
    value::Value,
};

pub(super) const BYTES_A_UNIT: usize = 16;
const UNITS_BETWEEN_CLOCK_READS: usize = 4096;

pub(in crate::operator::rules) struct Meter {
    spent: usize,
    deadline: Option<Instant>,
    next_clock_read: usize,
}

impl Meter {
    pub fn new(deadline: Option<Instant>) -> Self {
        Self {
            spent: 0,
            deadline,
            next_clock_read: 0,
        }
    }

    #[cfg(test)]
    pub fn spent(&self) -> usize {
        self.spent
    }

    pub fn steps(&mut self, units: usize) -> Result<(), Fault> {
        self.spent = self.spent.saturating_add(units);
        if self.spent > COST_LIMIT {
            return Err(Fault::TooCostly);
        }
        if self.spent >= self.next_clock_read {
            if self.deadline.is_some_and(|end| Instant::now() >= end) {
                return Err(Fault::Late);
            }
            self.next_clock_read = self.spent + UNITS_BETWEEN_CLOCK_READS;
        }
        Ok(())
    }

    pub fn bytes(&mut self, bytes: usize) -> Result<(), Fault> {
        self.steps(bytes.div_ceil(BYTES_A_UNIT))
    }

    /// Pays for going through all of a value.
    pub fn read(&mut self, value: &Value) -> Result<(), Fault> {
        self.bytes(value.weight())
    }

    /// Pays for room for so many values.
    pub(super) fn slots(&mut self, count: usize) -> Result<(), Fault> {
        self.bytes(count.saturating_mul(size_of::<Value>()))
    }

    /// Pays for sorting these, in which each is compared about log2(n) times.
    pub(super) fn sorting<'a>(
        &mut self,
        keys: impl ExactSizeIterator<Item = &'a Value>,
    ) -> Result<(), Fault> {
        let rounds = keys.len().max(1).ilog2() as usize;
        // A comparison goes through text far faster than anything else does.
        let each = keys.map(|key| 1 + key.weight() / (8 * BYTES_A_UNIT));
        self.steps(each.fold(0, usize::saturating_add).saturating_mul(rounds))
    }

    /// Pays for the memory that a new value shares with no other.
    pub(super) fn keep(&mut self, value: Value) -> Result<Value, Fault> {
        self.bytes(value.unshared_bytes())?;
        self.admit(value)
    }

    /// Refuses a value that is too large to read even once. Such a value is cheap to build out of
    /// shared parts, but never of any use.
    pub(super) fn admit(&self, value: Value) -> Result<Value, Fault> {
        if value.weight() > COST_LIMIT * BYTES_A_UNIT {
            return Err(Fault::TooCostly);
        }
        Ok(value)
    }
}
