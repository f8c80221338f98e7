//! kube's finalizer helper, for reconcilers that return this crate's [`Action`].

use std::{fmt::Debug, sync::Arc, time::Duration};

pub use kube::runtime::finalizer::{Error, Event};
use kube::{Api, Resource, runtime};
use serde::{Serialize, de::DeserializeOwned};

use super::reconcile::action::Action;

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
