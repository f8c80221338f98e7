//! kube's finalizer helper, for reconcilers that return this crate's [`Action`].

use std::{fmt::Debug, sync::Arc};

pub use kube::runtime::finalizer::{Error, Event};
use kube::{Api, Resource, runtime};
use serde::{Serialize, de::DeserializeOwned};

use super::Action;

/// Keeps a finalizer on an object. `reconcile` gets [`Event::Apply`] once the finalizer is in place
/// and [`Event::Cleanup`] when the object is being deleted; the finalizer goes when that succeeds.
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
        Action::requeue(std::time::Duration::ZERO)
    } else {
        Action::await_change()
    };
    let slot = &mut action;
    let run = move |event| {
        let reconciled = reconcile(event);
        async move {
            *slot = reconciled.await?;
            Ok(runtime::controller::Action::await_change())
        }
    };
    runtime::finalizer::finalizer(api, name, object, run).await?;
    Ok(action)
}
