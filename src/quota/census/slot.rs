//! One namespace's tally, and the update of it that is under way.

use parking_lot::Mutex;
use tokio::time::Instant;

use super::tally::Tally;
use crate::cache::{self, Change, Entry};

/// `update` is held while objects are evaluated. `held` is taken after it, and only for a moment.
#[derive(Default)]
pub(super) struct Slot {
    /// What is left of the work that was taken last. Boxed, as few namespaces have any.
    pub update: Mutex<Option<Box<Update>>>,
    /// Its tally changes only while `update` is held too.
    pub held: Mutex<Held>,
}

#[derive(Default)]
pub(super) struct Held {
    pub tally: Tally,
    pub extent: Extent,
    /// Whether somebody was told that it is not counted yet, and has to hear when it is.
    pub was_missed: bool,
}

/// Whether a tally may be reported while changes are still to be taken in.
#[derive(Default, Clone, Copy)]
pub(super) enum Extent {
    /// It may lack any object.
    #[default]
    Partial,
    /// It has every object of the view's list that ended at this time, if the watch was unbroken.
    Whole(Option<Instant>),
}

/// What brings a tally up to date.
pub(super) struct Work {
    pub changes: Vec<Change>,
    /// If it is set, the tally is to hold exactly these after the changes, in the order of their names.
    pub objects: Option<Vec<Entry>>,
    /// Whether the result is what the view held at one moment when it could be read.
    pub readable: Result<(), cache::Error>,
    /// The end of the view's last list, if its watch is unbroken.
    pub listed: Option<Instant>,
}

/// Work that can be put down after any object.
pub(super) struct Update {
    pub work: Work,
    /// A moment before the work was taken.
    pub began: std::time::Instant,
    pub changes_done: usize,
    pub objects_done: usize,
    /// The objects that are still to be evaluated again although they have not changed. They are
    /// looked for once, after all else, so that the update ends however long each takes.
    pub expired: Option<Vec<Entry>>,
    /// Whether the tally has changed in a way that none of the work's changes tells of.
    pub has_differed: bool,
}

impl Extent {
    /// Whether it goes back to the view's present list. While the watch is broken, any list will do.
    pub fn covers(self, listed: Option<Instant>) -> bool {
        match self {
            Self::Partial => false,
            Self::Whole(since) => listed.is_none() || since == listed,
        }
    }
}
