//! The trait that says what an object uses, and its answer for one object.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use crate::{
    BoxError,
    cache::{Entry, Mode},
    connection::ResourceName,
    quota::values::{Unknown, Usage},
};

/// How long after [`OutOfTime`] an object is evaluated again.
const RETRY: SignedDuration = SignedDuration::from_secs(2);

/// Says what the objects of one resource use.
///
/// ```
/// use watchkeeper::{BoxError, cache::Entry, connection::ResourceName, k8s_openapi::jiff::Timestamp};
/// use watchkeeper::quota::{Evaluator, Registry, Usage};
///
/// struct IngressHosts;
///
/// impl Evaluator for IngressHosts {
///     fn resource(&self) -> ResourceName {
///         ResourceName::new("networking.k8s.io", "ingresses")
///     }
///
///     fn counts(&self, key: &str) -> bool {
///         key == "example.com/hosts"
///     }
///
///     fn usage(&self, object: &Entry, _: Timestamp) -> Result<Usage, BoxError> {
///         let ingress: watchkeeper::k8s_openapi::api::networking::v1::Ingress = object.decode()?;
///         let mut usage = Usage::default();
///         for rule in ingress.spec.and_then(|spec| spec.rules).unwrap_or_default() {
///             usage.add_distinct("example.com/hosts", rule.host.unwrap_or_default());
///         }
///         Ok(usage)
///     }
/// }
///
/// let registry = Registry::builtin(34).with(std::sync::Arc::new(IngressHosts));
/// assert_eq!(registry.for_key("example.com/hosts").len(), 1);
/// ```
pub trait Evaluator: Send + Sync + 'static {
    /// The namespaced resource whose objects it looks at.
    fn resource(&self) -> ResourceName;

    /// Whether it adds to a key. Several evaluators may add to one.
    fn counts(&self, key: &str) -> bool;

    /// What an object uses at the time `now`, which is all that the answer may depend on.
    ///
    /// # Errors
    /// When that cannot be told. Any error but [`OutOfTime`] stands until the object changes.
    fn usage(&self, object: &Entry, now: Timestamp) -> Result<Usage, BoxError>;

    /// Whether `usage` reads more than metadata. Default: it does.
    fn needs_body(&self) -> bool {
        true
    }
}

/// The error of an [`Evaluator`] that has given up at a deadline of its own.
///
/// That is no fault of the object, which is therefore not left out of any total. The totals are
/// unknown instead, and the object is evaluated again after two seconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("its evaluation ran out of time, and will be tried again")]
pub struct OutOfTime;

/// How much of each object an evaluator has to be given.
pub(in crate::quota) fn cache_mode(evaluator: &dyn Evaluator) -> Mode {
    if evaluator.needs_body() {
        Mode::Full
    } else {
        Mode::Metadata
    }
}

/// Tells one evaluator from another. It is an address, so whoever keeps one also has to hold the
/// evaluator, or a later one could get the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::quota) struct EvaluatorId(usize);

impl EvaluatorId {
    pub fn of(evaluator: &Arc<dyn Evaluator>) -> Self {
        Self(Arc::as_ptr(evaluator).cast::<()>().addr())
    }
}

/// One object, and what one evaluator makes of it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Charge {
    /// The object.
    pub object: Entry,
    /// What it uses, or why that cannot be told.
    pub usage: Result<Arc<Usage>, Unknown>,
}

impl Charge {
    pub(in crate::quota) fn new(evaluator: &dyn Evaluator, object: Entry, now: Timestamp) -> Self {
        // An evaluator may be the user's code, and must not stop the counting of other keys.
        let usage = match catch_unwind(AssertUnwindSafe(|| evaluator.usage(&object, now))) {
            Ok(Ok(usage)) => Ok(Arc::new(usage)),
            Ok(Err(error)) if error.is::<OutOfTime>() => {
                Err(Unknown::until(Timestamp::now() + RETRY, error))
            }
            Ok(Err(error)) => Err(Unknown::because(error)),
            Err(_) => Err(Unknown::because("its evaluator panicked")),
        };
        Self { object, usage }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;

    use super::*;
    use crate::quota::{evaluators::object_count::ObjectCount, tests::charge};

    struct Panics;

    impl Evaluator for Panics {
        fn resource(&self) -> ResourceName {
            ResourceName::of::<ConfigMap>()
        }

        fn counts(&self, _: &str) -> bool {
            true
        }

        fn usage(&self, _: &Entry, _: Timestamp) -> Result<Usage, BoxError> {
            panic!("on purpose")
        }
    }

    #[test]
    fn a_panic_of_an_evaluator_makes_the_usage_unknown() {
        let usage = charge::<ConfigMap>(&Panics, "{}").usage;
        assert_eq!(usage, Err(Unknown::because("its evaluator panicked")));
    }

    #[test]
    fn an_evaluator_gets_whole_objects_by_default() {
        assert_eq!(cache_mode(&Panics), Mode::Full);
    }

    #[test]
    fn an_evaluator_that_needs_no_body_gets_only_metadata() {
        let count = ObjectCount(ResourceName::new("", "secrets"));
        assert_eq!(cache_mode(&count), Mode::Metadata);
    }
}
