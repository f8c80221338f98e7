//! One allocation for equal usages, and for equal sets of keys.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    ops::Bound,
    sync::Arc,
};

use crate::quota::values::Usage;

/// For each namespace, the keys that its quotas name.
pub(in crate::quota) type KeysByNamespace = BTreeMap<String, Arc<BTreeSet<String>>>;

/// Quotas mostly come from a few templates, so the namespace before this one may well have the same keys.
pub(in crate::quota) fn share_with_neighbour(
    all: &KeysByNamespace,
    namespace: &str,
    keys: BTreeSet<String>,
) -> Arc<BTreeSet<String>> {
    let mut earlier = all.range::<str, _>((Bound::Unbounded, Bound::Excluded(namespace)));
    match earlier.next_back() {
        Some((_, neighbours)) if **neighbours == keys => neighbours.clone(),
        _ => keys.into(),
    }
}

/// Most objects use the same as some other, so equal usages share one allocation.
#[derive(Default)]
pub(super) struct Interner {
    usages: HashSet<Arc<Usage>>,
    size_after_sweep: usize,
}

impl Interner {
    /// Replaces a usage by the equal one that is known, if there is one.
    pub fn intern(&mut self, usage: &mut Arc<Usage>) {
        // Sweeping only when the size has doubled keeps the cost of a call constant on average.
        if self.usages.len() > 2 * self.size_after_sweep + 64 {
            self.usages.retain(|usage| Arc::strong_count(usage) > 1);
            self.size_after_sweep = self.usages.len();
        }
        match self.usages.get(usage) {
            Some(known) => *usage = known.clone(),
            None => {
                self.usages.insert(usage.clone());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_shares_its_keys_with_the_one_before_only_if_they_are_equal() {
        let keys = |key: &str| BTreeSet::from([key.to_owned()]);
        let all = KeysByNamespace::from([("a".into(), keys("cpu").into())]);
        assert!(Arc::ptr_eq(
            &share_with_neighbour(&all, "b", keys("cpu")),
            &all["a"]
        ));
        assert_eq!(*share_with_neighbour(&all, "b", keys("pods")), keys("pods"));
    }
}
