//! A view's changes as a stream.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures::{FutureExt, Stream, future::BoxFuture};
use kube::core::DynamicObject;

use super::{
    Entry, View,
    mailbox::{Exit, Letter, Mailbox},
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

impl<K> Change<K> {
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
        let old = if let Self::Updated { old, .. } = self {
            Some(old)
        } else {
            None
        };
        old.into_iter().chain([self.entry()])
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
#[must_use]
pub struct Changes<K = DynamicObject> {
    view: View<K>,
    mailbox: Arc<Mailbox>,
    asking: Option<BoxFuture<'static, Change<K>>>,
}

impl<K: 'static> Changes<K> {
    pub(super) fn new(view: View<K>, mailbox: Arc<Mailbox>) -> Self {
        Self {
            view,
            mailbox,
            asking: None,
        }
    }

    /// How many changes were merged into others because this listener was behind.
    pub fn merged(&self) -> u64 {
        self.mailbox.merged()
    }

    /// Whether every change so far has been read.
    pub fn is_caught_up(&self) -> bool {
        self.asking.is_none() && self.mailbox.is_empty()
    }

    /// For controllers: each change with whether it only comes from a list. An object that left a
    /// selector is `Unfollowed`, which saves asking the server.
    pub(crate) fn with_backlog(self) -> impl Stream<Item = (Change<K>, bool)> {
        futures::stream::poll_fn(move |context| {
            let letter = ready!(self.poll_letter(context));
            let listed = matches!(letter, Letter::Added { listed: true, .. });
            Poll::Ready(Some((self.open(letter), listed)))
        })
    }

    fn poll_letter(&self, context: &mut Context<'_>) -> Poll<Letter> {
        // A long backlog must not keep the listener's task from yielding.
        let budget = ready!(tokio::task::coop::poll_proceed(context));
        let letter = ready!(self.mailbox.poll(context));
        budget.made_progress();
        Poll::Ready(letter)
    }

    fn open(&self, letter: Letter) -> Change<K> {
        let entry = |record| self.view.wrap(record);
        match letter {
            Letter::Added { new, .. } => Change::Added(entry(new)),
            Letter::Updated { old, new } => Change::Updated {
                old: entry(old),
                new: entry(new),
            },
            Letter::Left {
                last,
                exit: Exit::Deleted,
            } => Change::Deleted(entry(last)),
            Letter::Left { last, .. } => Change::Unfollowed(entry(last)),
        }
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
            let (view, entry) = match ready!(self.poll_letter(context)) {
                Letter::Left {
                    last,
                    exit: Exit::Unselected,
                } => (self.view.clone(), self.view.wrap(last)),
                letter => return Poll::Ready(Some(self.open(letter))),
            };
            self.asking = Some(Box::pin(async move {
                if view.is_gone(&entry).await {
                    Change::Deleted(entry)
                } else {
                    Change::Unfollowed(entry)
                }
            }));
        }
    }
}

impl<K> Unpin for Changes<K> {}

impl<K> std::fmt::Debug for Changes<K> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Changes").field(&self.view).finish()
    }
}
