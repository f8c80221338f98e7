//! kube's finalizer helper, for reconcilers that return this crate's [`Action`].

use std::{fmt::Debug, sync::Arc, time::Duration};

use futures::TryFutureExt;
pub use kube::runtime::finalizer::{Error, Event};
use kube::{Api, Resource, runtime};
use serde::{Serialize, de::DeserializeOwned};

use super::reconcile::{action::Action, declared::is_in_declared_turn};
use crate::BoxError;

/// Keeps a finalizer on an object. `reconcile` gets [`Event::Apply`] once the finalizer is in place
/// and [`Event::Cleanup`] when the object is being deleted; the finalizer goes when that succeeds.
///
/// ```no_run
/// use std::sync::Arc;
/// use watchkeeper::{
///     BoxError,
///     controller::{Action, finalizer::{Event, finalizer}},
///     k8s_openapi::api::core::v1::Service,
///     kube::{self, Api},
/// };
///
/// async fn reconcile(service: Arc<Service>, api: Arc<Api<Service>>) -> Result<Action, BoxError> {
///     let step = async |event: Event<Service>| {
///         match event {
///             Event::Apply(service) => println!("publishing {:?}", service.metadata.name),
///             Event::Cleanup(service) => println!("withdrawing {:?}", service.metadata.name),
///         }
///         Ok::<_, kube::Error>(Action::await_change())
///     };
///     Ok(finalizer(&api, "example.com/dns", service, step).await?)
/// }
/// ```
///
/// # Errors
/// When `reconcile` fails, or the finalizer cannot be added or removed.
pub async fn finalizer<K, F, E>(
    api: &Api<K>,
    name: &str,
    object: Arc<K>,
    reconcile: impl FnOnce(Event<K>) -> F,
) -> Result<Action, Error<E>>
where
    K: Resource + Clone + DeserializeOwned + Serialize + Debug,
    F: Future<Output = Result<Action, E>>,
    E: std::error::Error + 'static,
{
    // Such a reconciler is not called for an object that is being deleted. And in the turn that only
    // adds the finalizer it would declare no children, and lose them.
    if is_in_declared_turn() {
        let misuse = "a reconciler that declares has to use `Declaring::finalizer`";
        return Err(Error::AddFinalizer(kube::Error::Service(misuse.into())));
    }
    // kube's action cannot be read, so ours travels beside it. After adding the finalizer kube
    // waits for that change to come back, which a predicate might swallow, so ask for the next turn.
    let is_adding = object.meta().deletion_timestamp.is_none();
    let mut action = if is_adding {
        Action::requeue(Duration::ZERO)
    } else {
        Action::await_change()
    };
    let our_action = &mut action;
    let run = move |event| {
        let reconciled = reconcile(event);
        async move {
            *our_action = reconciled.await?;
            Ok(runtime::controller::Action::await_change())
        }
    };
    runtime::finalizer::finalizer(api, name, object, run).await?;
    Ok(action)
}

/// Like [`finalizer`], for a `reconcile` with any error, such as a [`BoxError`] or anyhow's.
/// That error is returned as it is.
///
/// # Errors
/// When `reconcile` fails, or the finalizer cannot be added or removed.
pub async fn with_finalizer<K, F, E>(
    api: &Api<K>,
    name: &str,
    object: Arc<K>,
    reconcile: impl FnOnce(Event<K>) -> F,
) -> Result<Action, BoxError>
where
    K: Resource + Clone + DeserializeOwned + Serialize + Debug,
    F: Future<Output = Result<Action, E>>,
    E: Into<BoxError>,
{
    #[derive(Debug, thiserror::Error)]
    #[error(transparent)]
    struct Any(BoxError);

    let reconcile = |event| reconcile(event).map_err(|error| Any(error.into()));
    let outcome = finalizer(api, name, object, reconcile).await;
    outcome.map_err(|error| match error {
        Error::ApplyFailed(Any(own)) | Error::CleanupFailed(Any(own)) => own,
        other => other.into(),
    })
}
