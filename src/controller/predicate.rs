//! Filters on the updates that wake a controller. Adds and deletes always get through.
//!
//! ```no_run
//! use watchkeeper::{cache::View, controller::{Controller, predicate}, k8s_openapi::api::apps::v1::Deployment};
//!
//! # fn demo(deployments: View<Deployment>) {
//! let controller = Controller::new("rollout", predicate::when(&deployments, predicate::generation_changed));
//! # }
//! ```

use crate::cache::{Change, Entry, View};

type Test<K> = dyn Fn(&Entry<K>, &Entry<K>) -> bool + Send + Sync;

/// A view whose changes wake a controller. `&view` converts into one with no filter.
pub struct Watched<K> {
    pub(super) view: View<K>,
    pub(super) is_optional: bool,
    /// Whether its objects bear only on keys in their own namespace.
    pub(super) is_local: bool,
    test: Option<Box<Test<K>>>,
}

impl<K> Watched<K> {
    /// The controller also runs while the resource is not served, as when its CRD is not installed.
    /// Every object is reconciled again once it is. It has no effect on the primary view.
    #[must_use]
    pub fn optional(self) -> Self {
        Self {
            is_optional: true,
            ..self
        }
    }

    /// Whether a change is to wake the controller.
    pub(super) fn passes(&self, change: &Change<K>) -> bool {
        match (change, &self.test) {
            // The start of a deletion is a delete too, and finalizers depend on seeing it.
            (Change::Updated { old, new }, Some(test)) => {
                old.is_deleting() != new.is_deleting() || test(old, new)
            }
            _ => true,
        }
    }
}

impl<K> From<&View<K>> for Watched<K> {
    fn from(view: &View<K>) -> Self {
        Self {
            view: view.clone(),
            is_optional: false,
            is_local: false,
            test: None,
        }
    }
}

impl<K> std::fmt::Debug for Watched<K> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Watched").field(&self.view).finish()
    }
}

/// A view whose updates count only when `test(old, new)` holds, or they start a deletion.
pub fn when<K>(
    view: &View<K>,
    test: impl Fn(&Entry<K>, &Entry<K>) -> bool + Send + Sync + 'static,
) -> Watched<K> {
    Watched {
        view: view.clone(),
        is_optional: false,
        is_local: false,
        test: Some(Box::new(test)),
    }
}

/// A view of a resource that may not be served; see [`Watched::optional`].
pub fn optional<K>(view: &View<K>) -> Watched<K> {
    Watched::from(view).optional()
}

/// Whether the spec changed. For a kind without a generation that cannot be told, so it holds.
pub fn generation_changed<K>(old: &Entry<K>, new: &Entry<K>) -> bool {
    old.generation() != new.generation() || new.generation() == 0
}

/// Whether the annotations changed.
pub fn annotations_changed<K>(old: &Entry<K>, new: &Entry<K>) -> bool {
    old.annotations() != new.annotations()
}

/// Whether the labels changed.
pub fn labels_changed<K>(old: &Entry<K>, new: &Entry<K>) -> bool {
    !old.labels().eq(new.labels())
}
