//! How the counter tells others what has changed, without knowing about quotas.

use std::sync::Arc;

use crate::{
    cache::Entry,
    quota::{evaluators::Evaluator, values::Usage},
};

/// What has happened to the usage of one object. A usage that cannot be told is `None`.
pub(in crate::quota) enum UsageChange<'a> {
    Added {
        object: &'a Entry,
        usage: Option<Arc<Usage>>,
    },
    Updated {
        old: Option<Arc<Usage>>,
        new: Option<Arc<Usage>>,
    },
    Removed,
}

/// Hears from the [`Counter`](super::Counter). No lock of the counter is held during a call, but
/// for [`evaluators_changed`](Self::evaluators_changed), which must only wake a task.
pub(in crate::quota) trait Observer: Send + Sync {
    /// Objects that nobody wants to hear of are not evaluated.
    fn wants(&self, namespace: &str, evaluator: &dyn Evaluator) -> bool;

    fn usage_changed(&self, namespace: &str, evaluator: &dyn Evaluator, change: &UsageChange<'_>);

    /// The totals of such keys may have changed in every namespace.
    fn keys_changed(&self, is_affected: &dyn Fn(&str) -> bool);

    /// The built-in evaluators have been replaced by those of another version.
    fn evaluators_changed(&self);
}
