//! One turn of a reconciler that declares: its finalizers, the call, its children, and its status.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;

use super::turn::{Family, Inner, Turn};
use crate::{
    BoxError,
    cache::{self, Entry, Object, View},
    cluster::{ChildError, ChildState, Owner, Readiness, StatusError, Updated, Writer},
    controller::reconcile::{
        action::{Action, Terminal, causes, explain_failure},
        attempt::Cut,
        key::Key,
    },
};

/// An event wakes the owner when a distant child is gone, unless a predicate or a selector hides it.
const RECHECK_DISTANT: Duration = Duration::from_secs(10);

const STATUS_UNFIT: &str = "StatusUnfit";

tokio::task_local! {
    static IN_DECLARED_TURN: ();
}

pub(in crate::controller) fn is_in_declared_turn() -> bool {
    IN_DECLARED_TURN.try_with(|()| ()).is_ok()
}

type Call<T> = BoxFuture<'static, Result<T, BoxError>>;

pub(super) struct Finalizer<K> {
    pub name: String,
    pub clean_up: Box<dyn Fn(Arc<K>) -> Call<()> + Send + Sync>,
}

pub(super) struct Reconciler<K> {
    pub primary: View<K>,
    pub writer: Writer,
    pub family: Arc<Family>,
    pub finalizers: Vec<Finalizer<K>>,
    pub writes_status: bool,
    pub timeout: Option<Duration>,
    pub reconcile: Box<dyn Fn(Arc<K>, Turn) -> Call<Action> + Send + Sync>,
}

/// How a turn has ended that has not failed.
enum Done {
    Reconciled(Action, Vec<ChildState>),
    AwaitsDistantChildren,
    /// The object is gone, or nothing of ours holds it any more.
    Released,
}

impl<K: Object> Reconciler<K> {
    pub async fn run(&self, key: &Key) -> Result<Action, BoxError> {
        let Some(turn) = self.begin(key).await? else {
            self.family.clashes.set(key, &[]);
            return Ok(Action::await_change());
        };
        let (action, readiness) = match self.work_guarded(&turn).await {
            Ok(Done::Released) => return Ok(Action::await_change()),
            Ok(Done::Reconciled(action, children)) => (action, of_children(&children)),
            Ok(Done::AwaitsDistantChildren) => (
                Action::requeue(RECHECK_DISTANT),
                Readiness::reconciling("Terminating", "its children are being deleted"),
            ),
            Err(error) => return Err(self.report(&turn, error).await),
        };
        let (readiness, is_ready) = turn.0.declared.lock().conclude(readiness);
        // While the schema lacks a field, each try would otherwise show success for a moment.
        let unfit = Readiness::stalled(
            STATUS_UNFIT,
            "the schema lacks a field of the status; the log names it",
        );
        if turn.0.current.lock().await.reason_of("Ready") == Some(STATUS_UNFIT) {
            self.write_status(&turn, &unfit, Some(false)).await?;
        }
        let written = self.write_status(&turn, &readiness, is_ready).await;
        if matches!(written, Err(StatusError::Dropped(_))) {
            self.write_status(&turn, &unfit, Some(false)).await?;
        }
        written?;
        Ok(action)
    }

    /// `None` if the object is gone, or has left the view's scope.
    async fn begin(&self, key: &Key) -> Result<Option<Turn>, BoxError> {
        let entry = match self.primary.read_one(&key.namespace, &key.name).await {
            Ok(Some(entry)) => entry,
            Ok(None) | Err(cache::Error::NotFollowed { .. }) => return Ok(None),
            Err(error) => return Err(error.into()),
        };
        let Some(current) = self.writer.current(&entry).await? else {
            return Ok(None);
        };
        Ok(Some(Turn(Arc::new(Inner {
            family: self.family.clone(),
            owner: Owner {
                entry: entry.cast(),
                server: self.primary.cache().server(),
            },
            current: current.into(),
            declared: Default::default(),
        }))))
    }

    /// A panic or a timeout is a failure like any other, so that the status tells of it.
    async fn work_guarded(&self, turn: &Turn) -> Result<Done, BoxError> {
        let work = IN_DECLARED_TURN.scope((), self.work(turn));
        Cut::guard(self.timeout, work).await
    }

    async fn work(&self, turn: &Turn) -> Result<Done, BoxError> {
        let entry = &turn.0.owner.entry;
        if entry.is_deleting() {
            return self.finalize(turn).await;
        }
        let object = decode::<K>(entry)?;
        for finalizer in &self.finalizers {
            let mut current = turn.0.current.lock().await;
            if current.add_finalizer(&finalizer.name).await? == Updated::Gone {
                return Ok(Done::Released);
            }
        }
        let action = (self.reconcile)(object, turn.clone()).await?;
        Ok(Done::Reconciled(action, turn.settle_children().await?))
    }

    async fn finalize(&self, turn: &Turn) -> Result<Done, BoxError> {
        let owner = &turn.0.owner;
        let mut current = turn.0.current.lock().await;
        for finalizer in &self.finalizers {
            if current.has_finalizer(&finalizer.name) {
                (finalizer.clean_up)(decode::<K>(&owner.entry)?).await?;
                current.remove_finalizer(&finalizer.name).await?;
            }
        }
        let keeper = &self.family.keeper;
        let for_children = keeper.finalizer();
        if current.has_finalizer(&for_children) {
            if !keeper.delete_distant(owner).await? {
                return Ok(Done::AwaitsDistantChildren);
            }
            current.remove_finalizer(&for_children).await?;
        }
        Ok(Done::Released)
    }

    /// Puts a failure into the status, and returns the error that the turn ends with.
    async fn report(&self, turn: &Turn, error: BoxError) -> BoxError {
        let Err(unwritten) = self
            .write_status(turn, &of_failure(&*error), Some(false))
            .await
        else {
            return error;
        };
        if Terminal::reason_behind(&*error).is_none() {
            tracing::warn!(
                cause = explain_failure(&unwritten),
                "the status does not tell of the failure"
            );
            return error;
        }
        // The failure would not be tried again, and the status has to be.
        tracing::warn!(cause = explain_failure(&*error), "the reconcile failed");
        unwritten.into()
    }

    /// `is_ready` is the answer of `Ready`, which alone can be unknown.
    async fn write_status(
        &self,
        turn: &Turn,
        readiness: &Readiness,
        is_ready: Option<bool>,
    ) -> Result<(), StatusError> {
        if !self.writes_status {
            return Ok(());
        }
        let mut status = turn.0.declared.lock().status.clone();
        status.readiness(readiness);
        status.condition("Ready", is_ready, &readiness.reason, &readiness.message);
        let mut current = turn.0.current.lock().await;
        status
            .write(&mut current, turn.0.owner.entry.generation())
            .await?;
        Ok(())
    }
}

/// The same bytes would fail to decode again.
fn decode<K: Object>(entry: &Entry) -> Result<Arc<K>, Terminal> {
    let object = entry.cast::<K>().object();
    object.map_err(|error| Terminal::because("InvalidSpec", error))
}

/// That of the worst child, and of the first among those.
fn of_children(children: &[ChildState]) -> Readiness {
    let unready = children.iter().filter(|child| !child.readiness.is_ready());
    let Some(worst) = unready.rev().max_by_key(|child| child.readiness.standing) else {
        return Readiness::ready("Reconciled", "");
    };
    let message = format!("{} {}: {}", worst.kind, worst.name, worst.readiness.message);
    Readiness::new(worst.readiness.standing, "ChildNotReady", message)
}

fn of_failure(error: &(dyn std::error::Error + 'static)) -> Readiness {
    let message = explain_failure(error);
    if let Some(reason) = Terminal::reason_behind(error) {
        return Readiness::stalled(reason, message);
    }
    match causes(error).find_map(|cause| cause.downcast_ref()) {
        Some(ChildError::NameTaken { .. }) => Readiness::stalled("NameTaken", message),
        Some(ChildError::Request { source, .. }) if is_invalid(source) => {
            Readiness::stalled("InvalidChild", message)
        }
        Some(
            ChildError::Invalid { .. } | ChildError::Encode(_) | ChildError::OtherShard { .. },
        ) => Readiness::stalled("InvalidChild", message),
        _ => Readiness::reconciling("Retrying", message),
    }
}

fn is_invalid(error: &kube::Error) -> bool {
    // For a value of the wrong type, or an unknown field, the server answers an apply with a 500.
    let is_unfit = |message: &str| {
        message.starts_with("failed to create typed patch object")
            || message.starts_with("failed to convert")
    };
    matches!(error, kube::Error::Api(status) if status.is_invalid() || is_unfit(&status.message))
}
