//! Finds which item of a list each item of its edited copy has come from.

use std::collections::{HashMap, VecDeque};

use serde_json::Value;

/// Past this many pairs of leftover items, they are not compared one with another.
const MAX_COMPARISONS: usize = 10_000;

/// For each of `edited`, the place of its origin in `original`. No origin is taken twice.
///
/// Items are paired when they are equal, then when they have the same `name`, then by the most
/// fields in common, and last in their order, if as many are left on both sides. Failing that, one
/// that has no name and has kept its place is taken to have been edited. Two with different names
/// are paired only if most of their other fields are the same.
pub(super) fn origins(original: &[Value], edited: &[Value]) -> Vec<Option<usize>> {
    let mut pairing = Pairing {
        original,
        edited,
        origins: vec![None; edited.len()],
        is_taken: vec![false; original.len()],
    };
    pairing.by_key(Some);
    pairing.by_key(|item| item.get("name").filter(|name| name.is_string()));
    pairing.by_likeness();
    pairing.by_order();
    pairing.origins
}

struct Pairing<'a> {
    original: &'a [Value],
    edited: &'a [Value],
    origins: Vec<Option<usize>>,
    is_taken: Vec<bool>,
}

impl<'a> Pairing<'a> {
    fn free_origins(&self) -> Vec<usize> {
        let places = 0..self.original.len();
        places.filter(|place| !self.is_taken[*place]).collect()
    }

    fn unpaired(&self) -> Vec<usize> {
        let places = 0..self.edited.len();
        places
            .filter(|place| self.origins[*place].is_none())
            .collect()
    }

    /// It does nothing if either has a partner already, or they are two different things.
    fn pair(&mut self, item: usize, origin: usize) {
        let are_free = self.origins[item].is_none() && !self.is_taken[origin];
        if are_free && may_be_one(&self.original[origin], &self.edited[item]) {
            self.origins[item] = Some(origin);
            self.is_taken[origin] = true;
        }
    }

    fn by_key(&mut self, key: impl Fn(&'a Value) -> Option<&'a Value>) {
        let mut candidates = HashMap::<&Value, VecDeque<usize>>::new();
        for origin in self.free_origins() {
            let Some(own) = key(&self.original[origin]) else {
                continue;
            };
            // Among items that look alike, one that has kept its place goes first.
            if self.edited.get(origin).and_then(&key) == Some(own) {
                self.pair(origin, origin);
            }
            if !self.is_taken[origin] {
                candidates.entry(own).or_default().push_back(origin);
            }
        }
        for item in self.unpaired() {
            let waiting = key(&self.edited[item]).and_then(|key| candidates.get_mut(key));
            if let Some(origin) = waiting.and_then(VecDeque::pop_front) {
                self.pair(item, origin);
            }
        }
    }

    fn by_likeness(&mut self) {
        let free = self.free_origins();
        let unpaired = self.unpaired();
        if free.len().saturating_mul(unpaired.len()) > MAX_COMPARISONS {
            return;
        }
        let mut pairs = Vec::new();
        for &item in &unpaired {
            for &origin in &free {
                let shared = fields_in_common(&self.original[origin], &self.edited[item]);
                if shared > 0 {
                    pairs.push((
                        std::cmp::Reverse(shared),
                        item.abs_diff(origin),
                        item,
                        origin,
                    ));
                }
            }
        }
        pairs.sort_unstable();
        for (_, _, item, origin) in pairs {
            self.pair(item, origin);
        }
    }

    fn by_order(&mut self) {
        let free = self.free_origins();
        let unpaired = self.unpaired();
        if free.len() == unpaired.len() {
            for (item, origin) in unpaired.into_iter().zip(free) {
                self.pair(item, origin);
            }
            return;
        }
        for origin in free {
            let is_unnamed = |item: &Value| item["name"].is_null();
            if is_unnamed(&self.original[origin]) && self.edited.get(origin).is_some_and(is_unnamed)
            {
                self.pair(origin, origin);
            }
        }
    }
}

fn may_be_one(one: &Value, other: &Value) -> bool {
    let (Some(name), Some(other_name)) = (one["name"].as_str(), other["name"].as_str()) else {
        return true;
    };
    if name == other_name {
        return true;
    }
    let shared = fields_in_common(one, other);
    let beside_name = fields_in_common(one, one).max(fields_in_common(other, other)) - 1;
    shared == beside_name || 2 * shared > beside_name
}

/// At any depth.
fn fields_in_common(one: &Value, other: &Value) -> usize {
    match one {
        Value::Object(fields) => fields
            .iter()
            .map(|(name, value)| fields_in_common(value, &other[name]))
            .sum(),
        Value::Null => 0,
        value => usize::from(value == other),
    }
}
