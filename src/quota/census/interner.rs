//! One allocation for equal usages.

use std::{collections::HashSet, sync::Arc};

use crate::quota::values::Usage;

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
