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
    /// The usage is not the same as before.
    Updated {
        old: Option<Arc<Usage>>,
        new: Option<Arc<Usage>>,
    },
    Removed,
    /// Any number of objects have been found changed, with no event to say how.
    Recounted,
}

/// Hears from the [`Counter`](super::Counter). Locks of the counter are held during a call, so it
/// must not count, and its own lock has to be the last in the order.
pub(in crate::quota) trait Observer: Send + Sync {
    /// Objects that nobody wants to hear of are not evaluated.
    fn wants(&self, namespace: &str, evaluator: &dyn Evaluator) -> bool;

    /// A census that begins after this call has these changes. They are in order, and never none.
    fn usage_changed(
        &self,
        namespace: &str,
        evaluator: &dyn Evaluator,
        changes: &[UsageChange<'_>],
    );

    /// The totals of such keys may have changed in every namespace.
    fn keys_changed(&self, is_affected: &dyn Fn(&str) -> bool);

    /// The built-in evaluators have been replaced by those of another version.
    fn evaluators_changed(&self);
}
