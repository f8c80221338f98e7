//! The changes that one listener has not read yet. Pushing never blocks, and the size is bounded.

use std::{
    collections::BTreeMap,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use parking_lot::Mutex;

use crate::cache::record::Record;

/// A listener that is fewer changes behind sees each one. Past that, an object's changes are merged,
/// so a queue never holds more than this many and two an object.
const LOSSLESS: usize = 1024;
/// What an empty queue keeps of the room that a burst has taken.
const IDLE_CAPACITY: usize = 16;

/// How an object left a view.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exit {
    Deleted,
    Unfollowed,
    /// A watch with a selector reports both of the others in the same way.
    Unselected,
}

#[derive(Clone)]
pub(crate) enum Queued {
    /// `listed` says that it comes from a list, and not from an event.
    Added { new: Arc<Record>, listed: bool },
    /// `merged` says that it may stand for several writes, also because it comes from a list.
    Updated {
        old: Arc<Record>,
        new: Arc<Record>,
        merged: bool,
    },
    Left {
        last: Arc<Record>,
        exit: Exit,
        merged: bool,
    },
}

impl Queued {
    fn newest(&self) -> Option<&Arc<Record>> {
        match self {
            Self::Added { new, .. } | Self::Updated { new, .. } => Some(new),
            Self::Left { .. } => None,
        }
    }

    /// The one change, if any, that says the same as this one followed by `later`.
    fn merge(self, later: Self) -> Option<Self> {
        match (self, later) {
            (Self::Added { .. }, Self::Left { .. }) => None,
            (Self::Added { .. }, Self::Updated { new, .. }) => {
                Some(Self::Added { new, listed: false })
            }
            (Self::Updated { old, .. }, Self::Updated { new, .. }) => Some(Self::Updated {
                old,
                new,
                merged: true,
            }),
            (_, Self::Left { last, exit, .. }) => Some(Self::Left {
                last,
                exit,
                merged: true,
            }),
            (_, later) => Some(later),
        }
    }
}

/// A store pushes while it holds its own lock, and the listener polls with no other. So this lock
/// comes after the store's, and none is taken under it.
#[derive(Default)]
pub(crate) struct ChangeQueue(Mutex<Pending>);

#[derive(Default)]
struct Pending {
    /// By a number that rises with each push. A merged change keeps the earlier one's place.
    changes: BTreeMap<u64, Queued>,
    last_number: u64,
    /// For each record that is the newest state in a change, by address, that change's number. The
    /// change holds the record, so the address is no other's.
    newest: foldhash::HashMap<usize, u64>,
    merged: u64,
    waker: Option<Waker>,
}

fn address(record: &Arc<Record>) -> usize {
    Arc::as_ptr(record).addr()
}

impl Pending {
    fn insert(&mut self, number: u64, change: Queued) {
        if let Some(record) = change.newest() {
            self.newest.insert(address(record), number);
        }
        self.changes.insert(number, change);
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

impl ChangeQueue {
    /// Queues a change of the object whose state was `previous`.
    pub fn push(&self, previous: Option<&Arc<Record>>, change: Queued) {
        let mut pending = self.0.lock();
        let earlier_number =
            previous.and_then(|previous| pending.newest.remove(&address(previous)));
        if pending.changes.len() >= LOSSLESS
            && let Some(number) = earlier_number
            && let Some(earlier) = pending.changes.remove(&number)
        {
            pending.merged += 1;
            if let Some(merged) = earlier.merge(change) {
                pending.insert(number, merged);
            }
        } else {
            pending.last_number += 1;
            let number = pending.last_number;
            pending.insert(number, change);
        }
    }

    /// Notes that `new` stands for the same state as `old`, in another format.
    pub fn reformat(&self, old: &Arc<Record>, new: &Arc<Record>) {
        let mut pending = self.0.lock();
        let Some(number) = pending.newest.remove(&address(old)) else {
            return;
        };
        if let Some(Queued::Added { new: held, .. } | Queued::Updated { new: held, .. }) =
            pending.changes.get_mut(&number)
        {
            *held = new.clone();
            pending.newest.insert(address(new), number);
        }
    }

    pub fn poll(&self, context: &Context<'_>) -> Poll<Queued> {
        let mut pending = self.0.lock();
        let Some((number, change)) = pending.changes.pop_first() else {
            pending.waker = Some(context.waker().clone());
            pending.newest.shrink_to(IDLE_CAPACITY);
            return Poll::Pending;
        };
        if let Some(key) = change.newest().map(address)
            && pending.newest.get(&key) == Some(&number)
        {
            pending.newest.remove(&key);
        }
        Poll::Ready(change)
    }

    /// How many changes have been merged into others.
    pub fn merged(&self) -> u64 {
        self.0.lock().merged
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().changes.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::cache::codec::fixtures;

    const NAMES: usize = 50;

    /// Adds, updates and deletes objects at random, and queues each change.
    struct Churn {
        queue: ChangeQueue,
        truth: HashMap<String, Arc<Record>>,
        rng: fastrand::Rng,
        version: u64,
    }

    impl Churn {
        fn new() -> Self {
            Self {
                queue: ChangeQueue::default(),
                truth: HashMap::new(),
                rng: fastrand::Rng::with_seed(7),
                version: 0,
            }
        }

        fn run(&mut self, changes: usize) {
            for _ in 0..changes {
                self.version += 1;
                let name = self.rng.usize(..NAMES).to_string();
                let new = fixtures::record(&format!("a/{name}"), self.version);
                match self.truth.insert(name.clone(), new.clone()) {
                    None => self.queue.push(None, Queued::Added { new, listed: false }),
                    Some(old) if self.rng.bool() => self.queue.push(
                        Some(&old.clone()),
                        Queued::Updated {
                            old,
                            new,
                            merged: false,
                        },
                    ),
                    Some(old) => {
                        self.truth.remove(&name);
                        self.queue.push(
                            Some(&old),
                            Queued::Left {
                                merged: false,
                                last: new,
                                exit: Exit::Deleted,
                            },
                        );
                    }
                }
            }
        }

        /// Applies all that is queued to a listener's versions by name, and returns how much that was.
        fn replay(&self, versions: &mut HashMap<String, u64>) -> usize {
            let mut count = 0;
            while let Poll::Ready(change) = self.queue.poll(&Context::from_waker(Waker::noop())) {
                count += 1;
                match change {
                    Queued::Added { new, .. } => {
                        assert_eq!(versions.insert(new.name().into(), new.version()), None)
                    }
                    Queued::Updated { old, new, .. } => assert_eq!(
                        versions.insert(new.name().into(), new.version()),
                        Some(old.version())
                    ),
                    Queued::Left { last, .. } => assert!(versions.remove(last.name()).is_some()),
                }
            }
            count
        }
    }

    #[test]
    fn a_listener_that_is_not_far_behind_sees_every_change() {
        let mut churn = Churn::new();
        churn.run(LOSSLESS);
        assert_eq!(churn.replay(&mut HashMap::new()), LOSSLESS);
        assert_eq!(churn.queue.merged(), 0);
    }

    #[test]
    fn the_queue_of_a_stalled_listener_is_bounded() {
        let mut churn = Churn::new();
        for _ in 0..10_000 {
            churn.run(1);
            assert!(churn.queue.0.lock().changes.len() <= LOSSLESS + 2 * NAMES);
        }
    }

    #[test]
    fn a_stalled_listener_still_arrives_at_the_present_state() {
        let mut churn = Churn::new();
        let mut versions = HashMap::new();
        for _ in 0..3 {
            churn.run(10_000);
            churn.replay(&mut versions);
        }
        assert!(churn.queue.merged() > 0);
        let truth = churn
            .truth
            .into_iter()
            .map(|(name, record)| (name, record.version()));
        assert_eq!(versions, truth.collect());
    }
}
