//! A view's changes as a stream.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures::{FutureExt, Stream, future::BoxFuture};
use kube::core::DynamicObject;

use crate::cache::{
    Entry, State, Status, View,
    store::{ChangeQueue, Exit, Queued},
};

/// One change to the objects of a view.
#[non_exhaustive]
pub enum Change<K = DynamicObject> {
    /// The object is new, was there when the listener came, or has entered the scope.
    Added(Entry<K>),
    /// The object changed. It has the same UID: a name that was reused is a delete and an add.
    Updated {
        /// The state that the listener last saw.
        old: Entry<K>,
        /// The state now.
        new: Entry<K>,
    },
    /// The object no longer exists. This is its last known state.
    Deleted(Entry<K>),
    /// The object has left the scope, and may well still exist.
    Unfollowed(Entry<K>),
}

/// How a change came to a listener.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Arrival {
    /// An object was found by a list.
    Listed,
    Event,
    /// It may stand for several writes.
    Merged,
}

impl<K> Change<K> {
    pub(crate) fn cast<T>(&self) -> Change<T> {
        match self {
            Self::Added(new) => Change::Added(new.cast()),
            Self::Updated { old, new } => Change::Updated {
                old: old.cast(),
                new: new.cast(),
            },
            Self::Deleted(last) => Change::Deleted(last.cast()),
            Self::Unfollowed(last) => Change::Unfollowed(last.cast()),
        }
    }

    /// The newest state that is known.
    pub fn entry(&self) -> &Entry<K> {
        match self {
            Self::Added(entry)
            | Self::Updated { new: entry, .. }
            | Self::Deleted(entry)
            | Self::Unfollowed(entry) => entry,
        }
    }

    /// Every state in the change, oldest first: two for an update, else one.
    pub fn entries(&self) -> impl Iterator<Item = &Entry<K>> {
        self.previous().into_iter().chain([self.entry()])
    }

    fn previous(&self) -> Option<&Entry<K>> {
        match self {
            Self::Updated { old, .. } => Some(old),
            _ => None,
        }
    }

    /// Whether the view no longer holds the object.
    pub fn is_removal(&self) -> bool {
        matches!(self, Self::Deleted(_) | Self::Unfollowed(_))
    }
}

impl<K> std::fmt::Debug for Change<K> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let verb = match self {
            Self::Added(_) => "Added",
            Self::Updated { .. } => "Updated",
            Self::Deleted(_) => "Deleted",
            Self::Unfollowed(_) => "Unfollowed",
        };
        write!(f, "{verb}({:?})", self.entry())
    }
}

/// The endless stream from [`View::changes`]. It keeps its view's watch open.
///
/// A listener that falls 1,024 changes behind blocks nobody: further changes to an object are
/// merged, and it still arrives at the present state.
///
/// ```no_run
/// use futures::StreamExt;
/// use watchkeeper::{cache::{Change, View}, k8s_openapi::api::core::v1::Pod};
///
/// # async fn demo(pods: View<Pod>) {
/// let mut changes = pods.changes();
/// while let Some(change) = changes.next().await {
///     if let Change::Deleted(pod) = change {
///         println!("{pod} is gone");
///     }
/// }
/// # }
/// ```
#[must_use]
pub struct Changes<K = DynamicObject> {
    view: View<K>,
    queue: Arc<ChangeQueue>,
    /// The question to the server whether the object that has just left a selector still exists.
    /// Later changes wait behind it.
    asking: Option<BoxFuture<'static, Change<K>>>,
}

impl<K: 'static> View<K> {
    /// Its changes from now on, after one [`Added`](Change::Added) for each object that it
    /// already holds. An uncached view has none.
    pub fn changes(&self) -> Changes<K> {
        // One lock over both steps, so that no change falls between them.
        let mut state = self.handle.store.state.write();
        let queue = state.listen(self.handle.id);
        for record in state.seen_by(self.handle.id) {
            queue.push(
                None,
                Queued::Added {
                    new: record.clone(),
                    listed: true,
                },
            );
        }
        Changes {
            view: self.clone(),
            queue,
            asking: None,
        }
    }

    /// Its objects, and its changes from that very moment on. It fails with the status unless that is synced.
    pub(super) fn snapshot_and_changes(&self) -> Result<(Vec<Entry<K>>, Changes<K>), Status> {
        let id = self.handle.id;
        let mut state = self.handle.store.state.write();
        let status = &state.subscribers[&id].assessment.status;
        if status.state != State::Synced {
            return Err(status.clone());
        }
        let entries = state
            .seen_by(id)
            .map(|record| self.entry_of(record.clone()))
            .collect();
        let queue = state.listen(id);
        Ok((
            entries,
            Changes {
                view: self.clone(),
                queue,
                asking: None,
            },
        ))
    }
}

impl<K: 'static> Changes<K> {
    /// How many changes were merged into others because this listener was behind.
    pub fn merged(&self) -> u64 {
        self.queue.merged()
    }

    /// Whether every change so far has been read.
    pub fn is_caught_up(&self) -> bool {
        self.asking.is_none() && self.queue.is_empty()
    }

    /// For controllers: each change with how it came. An object that left a selector is
    /// `Unfollowed`, which saves asking the server.
    pub(crate) fn with_arrival(self) -> impl Stream<Item = (Change<K>, Arrival)> {
        futures::stream::poll_fn(move |context| {
            let queued = ready!(self.poll_queue(context));
            let arrival = match queued {
                Queued::Added { listed: true, .. } => Arrival::Listed,
                Queued::Updated { merged: true, .. } | Queued::Left { merged: true, .. } => {
                    Arrival::Merged
                }
                _ => Arrival::Event,
            };
            Poll::Ready(Some((self.change_of(queued), arrival)))
        })
    }

    fn poll_queue(&self, context: &mut Context<'_>) -> Poll<Queued> {
        // A long backlog must not keep the listener's task from yielding.
        let budget = ready!(tokio::task::coop::poll_proceed(context));
        let queued = ready!(self.queue.poll(context));
        budget.made_progress();
        Poll::Ready(queued)
    }

    fn change_of(&self, queued: Queued) -> Change<K> {
        let entry = |record| self.view.entry_of(record);
        match queued {
            Queued::Added { new, .. } => Change::Added(entry(new)),
            Queued::Updated { old, new, .. } => Change::Updated {
                old: entry(old),
                new: entry(new),
            },
            Queued::Left {
                last,
                exit: Exit::Deleted,
                ..
            } => Change::Deleted(entry(last)),
            Queued::Left { last, .. } => Change::Unfollowed(entry(last)),
        }
    }
}

/// Tells a delete from a change of labels or fields.
async fn ask_why_it_left<K>(view: View<K>, last: Entry<K>) -> Change<K> {
    if view.is_gone(&last).await {
        Change::Deleted(last)
    } else {
        Change::Unfollowed(last)
    }
}

impl<K: 'static> Stream for Changes<K> {
    type Item = Change<K>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Change<K>>> {
        loop {
            if let Some(asking) = &mut self.asking {
                let change = ready!(asking.poll_unpin(context));
                self.asking = None;
                return Poll::Ready(Some(change));
            }
            match ready!(self.poll_queue(context)) {
                Queued::Left {
                    last,
                    exit: Exit::Unselected,
                    ..
                } => {
                    let question = ask_why_it_left(self.view.clone(), self.view.entry_of(last));
                    self.asking = Some(question.boxed());
                }
                queued => return Poll::Ready(Some(self.change_of(queued))),
            }
        }
    }
}

impl<K> Unpin for Changes<K> {}

impl<K> std::fmt::Debug for Changes<K> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Changes").field(&self.view).finish()
    }
}
