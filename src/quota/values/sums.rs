//! Sums from which a part can be taken out again, so that they can follow changes.

use std::collections::BTreeMap;

use super::{quantity::Quantity, usage::Usage};

/// A sum of quantities that loses nothing when it grows past what a [`Quantity`] holds. It
/// saturates only when it is read, so the order of its parts makes no difference.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(in crate::quota) struct ExactSum {
    /// The sum is `nanos` + `wraps` × 2^128.
    nanos: i128,
    wraps: i64,
}

impl ExactSum {
    /// Adds another sum.
    pub fn merge(&mut self, other: Self) {
        let (nanos, has_wrapped) = self.nanos.overflowing_add(other.nanos);
        self.nanos = nanos;
        self.wraps += other.wraps;
        if has_wrapped {
            self.wraps += if other.nanos > 0 { 1 } else { -1 };
        }
    }

    /// The nearest quantity, in decimal notation.
    pub fn quantity(self) -> Quantity {
        Quantity::from_nanos(match self.wraps {
            0 => self.nanos,
            1.. => i128::MAX,
            ..0 => i128::MIN,
        })
    }

    fn add(&mut self, amount: Quantity) {
        self.merge(Self {
            nanos: amount.nanos(),
            wraps: 0,
        });
    }

    fn subtract(&mut self, amount: Quantity) {
        let (nanos, has_wrapped) = self.nanos.overflowing_sub(amount.nanos());
        self.nanos = nanos;
        if has_wrapped {
            self.wraps += if amount.nanos() > 0 { -1 } else { 1 };
        }
    }
}

/// For each distinct value, how many objects have it. None of the numbers is zero.
pub(in crate::quota) type Holders = BTreeMap<String, usize>;

/// What some usages add up to, by key. A key that comes to nothing is not kept, so it is no larger
/// than the usages that are in it now.
#[derive(Debug, Clone, Default, PartialEq)]
pub(in crate::quota) struct Sums {
    amounts: BTreeMap<String, ExactSum>,
    distinct: BTreeMap<String, Holders>,
}

impl Sums {
    pub fn add(&mut self, usage: &Usage) {
        for (key, amount) in &usage.amounts {
            change(&mut self.amounts, key, |sum| sum.add(*amount));
        }
        self.change_holders(usage, |count| *count += 1);
    }

    /// Takes out a usage that has been added.
    pub fn remove(&mut self, usage: &Usage) {
        for (key, amount) in &usage.amounts {
            change(&mut self.amounts, key, |sum| sum.subtract(*amount));
        }
        self.change_holders(usage, |count| *count -= 1);
    }

    pub fn amount(&self, key: &str) -> ExactSum {
        self.amounts.get(key).copied().unwrap_or_default()
    }

    pub fn holders(&self, key: &str) -> Option<&Holders> {
        self.distinct.get(key)
    }

    fn change_holders(&mut self, usage: &Usage, step: fn(&mut usize)) {
        for (key, values) in &usage.distinct {
            change(&mut self.distinct, key, |holders| {
                for value in values {
                    change(holders, value, step);
                }
            });
        }
    }
}

/// Changes one value of a map in which a missing key stands for the default.
fn change<V: Default + PartialEq>(
    map: &mut BTreeMap<String, V>,
    key: &str,
    step: impl FnOnce(&mut V),
) {
    // `entry` would copy the key each time.
    let value = match map.get_mut(key) {
        Some(value) => value,
        None => map.entry(key.into()).or_default(),
    };
    step(value);
    if *value == V::default() {
        map.remove(key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::quota::tests::quantity;

    fn usage(amount: &str) -> Usage {
        let mut usage = Usage::default();
        usage.add("k", quantity(amount));
        usage
    }

    fn sums(amounts: &[&str]) -> Sums {
        let mut sums = Sums::default();
        for amount in amounts {
            sums.add(&usage(amount));
        }
        sums
    }

    #[test]
    fn a_sum_saturates_as_quantities_do() {
        for part in ["1e29", "-1e29"] {
            let expected: Quantity = [quantity(part); 5].into_iter().sum();
            assert_eq!(sums(&[part; 5]).amount("k").quantity(), expected);
        }
    }

    #[test]
    fn a_sum_that_was_saturated_is_exact_again_once_it_fits() {
        for part in ["1e29", "-1e29"] {
            let mut sums = sums(&[part, part, "1n", part, part]);
            for _ in 0..4 {
                sums.remove(&usage(part));
            }
            assert_eq!(sums.amount("k").quantity(), quantity("1n"));
        }
    }

    #[test]
    fn sums_that_are_too_large_by_themselves_can_cancel_out() {
        let mut sum = sums(&["1e29", "1e29", "1e29", "7"]).amount("k");
        sum.merge(sums(&["-1e29"; 3]).amount("k"));
        assert_eq!(sum.quantity(), 7.into());
    }

    #[test]
    fn nothing_is_kept_of_usages_that_were_taken_out() {
        let mut usage = usage("5");
        usage.add_distinct("images", "nginx");
        let mut sums = Sums::default();
        sums.add(&usage);
        sums.add(&usage);
        sums.remove(&usage);
        assert_eq!(sums.holders("images").unwrap()["nginx"], 1);
        sums.remove(&usage);
        assert_eq!(sums, Sums::default());
    }
}
