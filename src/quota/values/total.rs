//! What many objects use of one key.

use std::collections::BTreeSet;

use super::{quantity::Quantity, sums::Holders, usage::Usage};

/// The usage of one key, added up.
///
/// ```
/// use watchkeeper::quota::{Total, Usage};
///
/// let mut usage = Usage::default();
/// usage.add_distinct("example.com/images", "nginx");
/// let mut total = Total::default();
/// total.add(&usage, "example.com/images");
/// total.add(&usage, "example.com/images");
/// assert_eq!(total.quantity(), 1.into());
/// ```
#[derive(Debug, Clone, Default)]
pub struct Total<'a> {
    amount: Quantity,
    /// The distinct values are those of `most` and those of `distinct`, and none is in both.
    distinct: BTreeSet<&'a str>,
    /// The largest set of values that has been added whole. It is neither copied nor gone through.
    most: Option<&'a Holders>,
}

impl<'a> Total<'a> {
    /// Adds what an object uses of `key`.
    pub fn add(&mut self, usage: &'a Usage, key: &str) {
        self.add_parts(usage.amount(key), usage.distinct(key));
    }

    /// Adds an amount and some distinct values.
    pub fn add_parts(&mut self, amount: Quantity, distinct: impl IntoIterator<Item = &'a str>) {
        self.amount += amount;
        for value in distinct {
            if !self.most.is_some_and(|most| most.contains_key(value)) {
                self.distinct.insert(value);
            }
        }
    }

    /// The amounts plus the number of distinct values.
    pub fn quantity(&self) -> Quantity {
        let values = self.most.map_or(0, Holders::len) + self.distinct.len();
        self.amount + Quantity::from(values as i64)
    }

    /// The total of an amount and of some sets of distinct values, which may overlap.
    pub(in crate::quota) fn of(amount: Quantity, mut sets: Vec<&'a Holders>) -> Self {
        sets.sort_by_key(|set| set.len());
        let mut total = Self {
            amount,
            distinct: BTreeSet::new(),
            most: sets.pop(),
        };
        for set in sets {
            total.add_parts(Quantity::ZERO, set.keys().map(String::as_str));
        }
        total
    }

    /// Gives the amounts the notation of a part, which is not looked for if they come to nothing.
    pub(in crate::quota) fn write_like(&mut self, part: impl FnOnce() -> Option<Quantity>) {
        if self.amount != Quantity::ZERO
            && let Some(part) = part()
        {
            self.amount = self.amount.like(part);
        }
    }
}
