//! A sorted set that wastes no room while it is small.
//!
//! There is one for each namespace and resource, and for each key of an index. Most hold a few dozen
//! objects, and at that size a `BTreeSet` takes two or three times the room of its values.

use std::{borrow::Borrow, collections::BTreeSet};

/// An insert shifts the later values. In a row of this many, that is still quicker than the search.
const MOST_IN_A_ROW: usize = 256;

#[derive(Debug, Clone)]
pub(crate) enum SortedSet<T> {
    /// In ascending order, and no two are equal.
    Few(Vec<T>),
    Many(BTreeSet<T>),
}

impl<T> Default for SortedSet<T> {
    fn default() -> Self {
        Self::Few(Vec::new())
    }
}

impl<T: Ord> SortedSet<T> {
    pub fn len(&self) -> usize {
        match self {
            Self::Few(row) => row.len(),
            Self::Many(tree) => tree.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        let (row, tree) = match self {
            Self::Few(row) => (&row[..], Default::default()),
            Self::Many(tree) => (&[][..], tree.iter()),
        };
        row.iter().chain(tree)
    }

    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&T>
    where
        T: Borrow<Q>,
    {
        match self {
            Self::Few(row) => Some(&row[place_of(key, row).ok()?]),
            Self::Many(tree) => tree.get(key),
        }
    }

    /// Adds a value, and returns the equal one that was there.
    pub fn replace(&mut self, value: T) -> Option<T> {
        let row = match self {
            Self::Few(row) => row,
            Self::Many(tree) => return tree.replace(value),
        };
        match place_of(&value, row) {
            Ok(place) => return Some(std::mem::replace(&mut row[place], value)),
            Err(_) if row.len() == MOST_IN_A_ROW => {
                *self = Self::Many(row.drain(..).chain([value]).collect());
            }
            Err(place) => {
                // Doubling would leave a quarter unused.
                if row.len() == row.capacity() {
                    row.reserve_exact(2 + row.len() / 4);
                }
                row.insert(place, value);
            }
        }
        None
    }

    /// Like [`replace`](Self::replace), for a caller who can tell the equal value more cheaply than
    /// by comparing. `is_equal` may miss it, but must hold for no other.
    pub fn replace_known(&mut self, value: T, is_equal: impl Fn(&T) -> bool) {
        if let Self::Few(row) = self
            && let Some(held) = row.iter_mut().find(|held| is_equal(held))
        {
            *held = value;
        } else {
            self.replace(value);
        }
    }

    pub fn take<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<T>
    where
        T: Borrow<Q>,
    {
        match self {
            Self::Few(row) => Some(row.remove(place_of(key, row).ok()?)),
            Self::Many(tree) => tree.take(key),
        }
    }
}

/// Where it is, or where it belongs.
fn place_of<T: Borrow<Q>, Q: Ord + ?Sized>(key: &Q, row: &[T]) -> Result<usize, usize> {
    row.binary_search_by(|value| value.borrow().cmp(key))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_tree_before_and_after_it_becomes_one() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut set = SortedSet::default();
        let mut tree = BTreeSet::new();
        for _ in 0..2000 {
            let value = random.u16(..600);
            if random.u8(..3) == 0 {
                assert_eq!(set.take(&value), tree.take(&value));
            } else if random.bool() {
                set.replace_known(value, |held| *held == value && value.is_multiple_of(2));
                tree.replace(value);
            } else {
                assert_eq!(set.replace(value), tree.replace(value));
            }
            let other = random.u16(..600);
            assert_eq!(set.get(&other), tree.get(&other));
            assert_eq!(set.len(), tree.len());
            assert!(set.iter().eq(&tree));
        }
        assert!(matches!(set, SortedSet::Many(_)));
    }
}
