//! The changes that one listener has not read yet. Posting never blocks, and the size is bounded.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    task::{Context, Poll, Waker},
};

use parking_lot::Mutex;

use super::record::Record;

/// A listener that is fewer changes behind sees each one. Past that, an object's changes are merged,
/// so a mailbox never holds more than this many and two an object.
const LOSSLESS: usize = 1024;

/// How an object left a view.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Exit {
    Deleted,
    Unfollowed,
    /// A watch with a selector reports both of the others in the same way.
    Unselected,
}

#[derive(Clone)]
pub(super) enum Letter {
    Added { new: Arc<Record>, listed: bool },
    Updated { old: Arc<Record>, new: Arc<Record> },
    Left { last: Arc<Record>, exit: Exit },
}

#[derive(Default)]
pub(super) struct Mailbox(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    letters: BTreeMap<u64, Letter>,
    next: u64,
    /// For each record that is the newest state in a letter, by address, that letter's number.
    newest: HashMap<usize, u64>,
    merged: u64,
    waker: Option<Waker>,
}

fn address(record: &Arc<Record>) -> usize {
    Arc::as_ptr(record).addr()
}

impl Letter {
    fn newest(&self) -> Option<&Arc<Record>> {
        match self {
            Self::Added { new, .. } | Self::Updated { new, .. } => Some(new),
            Self::Left { .. } => None,
        }
    }

    /// The one letter, if any, that says the same as this one followed by `later`.
    fn then(self, later: Self) -> Option<Self> {
        match (self, later) {
            (Self::Added { .. }, Self::Left { .. }) => None,
            (Self::Added { .. }, Self::Updated { new, .. }) => {
                Some(Self::Added { new, listed: false })
            }
            (Self::Updated { old, .. }, Self::Updated { new, .. }) => {
                Some(Self::Updated { old, new })
            }
            (_, later) => Some(later),
        }
    }
}

impl Mailbox {
    /// Posts a letter about the object whose state was `previous`.
    pub fn post(&self, previous: Option<&Arc<Record>>, letter: Letter) {
        let mut queue = self.0.lock();
        let earlier = previous.and_then(|previous| queue.newest.remove(&address(previous)));
        let earlier = earlier.filter(|_| queue.letters.len() >= LOSSLESS);
        let (number, letter) = match earlier.and_then(|number| queue.letters.remove_entry(&number))
        {
            Some((number, earlier)) => {
                queue.merged += 1;
                (number, earlier.then(letter))
            }
            None => {
                queue.next += 1;
                (queue.next, Some(letter))
            }
        };
        let Some(letter) = letter else { return };
        queue
            .newest
            .extend(letter.newest().map(|record| (address(record), number)));
        queue.letters.insert(number, letter);
        if let Some(waker) = queue.waker.take() {
            waker.wake();
        }
    }

    /// Notes that `new` stands for the same state as `old`, in another format.
    pub fn reformat(&self, old: &Arc<Record>, new: &Arc<Record>) {
        let mut queue = self.0.lock();
        let Some(number) = queue.newest.remove(&address(old)) else {
            return;
        };
        if let Some(Letter::Added { new: held, .. } | Letter::Updated { new: held, .. }) =
            queue.letters.get_mut(&number)
        {
            *held = new.clone();
            queue.newest.insert(address(new), number);
        }
    }

    pub fn poll(&self, context: &Context<'_>) -> Poll<Letter> {
        let mut queue = self.0.lock();
        let Some((number, letter)) = queue.letters.pop_first() else {
            queue.waker = Some(context.waker().clone());
            queue.newest.shrink_to(16);
            return Poll::Pending;
        };
        if let Some(key) = letter
            .newest()
            .map(address)
            .filter(|key| queue.newest.get(key) == Some(&number))
        {
            queue.newest.remove(&key);
        }
        Poll::Ready(letter)
    }

    pub fn merged(&self) -> u64 {
        self.0.lock().merged
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().letters.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cache::{pack::Packer, record::Format, scan::Cursor};

    #[test]
    fn a_stalled_listener_has_a_bounded_mailbox_and_converges() {
        const NAMES: usize = 50;
        let (mailbox, mut packer, mut rng) = (
            Mailbox::default(),
            Packer::default(),
            fastrand::Rng::with_seed(7),
        );
        let shape = packer.shape(&Format::of::<k8s_openapi::api::core::v1::Pod>());
        let mut truth = HashMap::<String, Arc<Record>>::new();
        let mut replay = HashMap::<String, u64>::new();
        for version in 1..=30_000u64 {
            let name = rng.usize(..NAMES).to_string();
            let json = json!({"metadata": {"name": name, "resourceVersion": version.to_string()}})
                .to_string();
            let new =
                Arc::new(packer.plain(&Cursor::new(json.as_bytes()).object().unwrap(), &shape));
            match truth.insert(name.clone(), new.clone()) {
                None => mailbox.post(None, Letter::Added { new, listed: false }),
                Some(old) if rng.bool() => {
                    mailbox.post(Some(&old.clone()), Letter::Updated { old, new })
                }
                Some(old) => {
                    truth.remove(&name);
                    mailbox.post(
                        Some(&old),
                        Letter::Left {
                            last: new,
                            exit: Exit::Deleted,
                        },
                    );
                }
            }
            assert!(mailbox.0.lock().letters.len() <= LOSSLESS + 2 * NAMES);
            while let Some(Poll::Ready(letter)) =
                (version % 10_000 == 0).then(|| mailbox.poll(&Context::from_waker(Waker::noop())))
            {
                match letter {
                    Letter::Added { new, .. } => {
                        assert_eq!(replay.insert(new.name().into(), new.version), None)
                    }
                    Letter::Updated { old, new } => {
                        assert_eq!(
                            replay.insert(new.name().into(), new.version),
                            Some(old.version)
                        )
                    }
                    Letter::Left { last, .. } => assert!(replay.remove(last.name()).is_some()),
                }
            }
        }
        assert!(mailbox.merged() > 0);
        assert_eq!(
            replay,
            truth
                .into_iter()
                .map(|(name, record)| (name, record.version))
                .collect()
        );
    }
}
