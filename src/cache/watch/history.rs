//! Tells whether the server still has the history that a sink was filled from. Nothing here does I/O.
//!
//! After a restore of etcd, resourceVersions go back and are given out again for other changes, and
//! the API has no epoch that would say so. But a watch can start just before the latest changes
//! that we saw. A server with the same history sends exactly those again. One with another history
//! sends something else, or nothing, or says that it does not remember that far back.
//!
//! A list does not tell what was deleted before it. If a restore undoes only such deletes, it is
//! the watch cache that shows it: that remembers nothing from before the API server started.

use std::collections::VecDeque;

use crate::cache::codec::{RawObject, version_number};

/// One write could come about again by chance: the same delete at the same version, for instance.
const CHANGES_KEPT: usize = 3;

/// Enough of a change to know it again.
#[derive(Debug, Clone, Copy)]
pub(super) struct Change {
    pub version: u64,
    /// Of the object, which can be compared only within one encoding.
    checksum: u32,
    is_protobuf: bool,
    uid_checksum: u32,
    pub is_delete: bool,
}

impl Change {
    pub fn stored(object: &dyn RawObject) -> Self {
        let identity = object.identity();
        let mut uid = flate2::Crc::new();
        uid.update(identity.uid.as_bytes());
        Self {
            version: identity.version,
            checksum: object.checksum(),
            is_protobuf: object.message().is_some(),
            uid_checksum: uid.sum(),
            is_delete: false,
        }
    }

    pub fn deleted(object: &dyn RawObject) -> Self {
        Self {
            is_delete: true,
            ..Self::stored(object)
        }
    }

    fn is_same_as(self, other: Self) -> bool {
        self.version == other.version
            && self.is_delete == other.is_delete
            && self.uid_checksum == other.uid_checksum
            && (self.checksum == other.checksum || self.is_protobuf != other.is_protobuf)
    }
}

/// The latest changes to a collection since its list began.
#[derive(Default)]
pub(super) enum History {
    /// The collection has been empty.
    #[default]
    Empty,
    /// No event has come. This is the write of the list's newest object.
    Listed(Change),
    /// Oldest first.
    Watched(VecDeque<Change>),
}

impl History {
    pub fn note_listed(&mut self, object: &dyn RawObject) {
        let version = version_number(&object.resource_version());
        if !matches!(self, Self::Listed(newest) if newest.version >= version) {
            *self = Self::Listed(Change::stored(object));
        }
    }

    pub fn note_event(&mut self, change: Change) {
        let Self::Watched(changes) = self else {
            *self = Self::Watched(match self {
                // A delete holds only an old state, so alone it may well come about again.
                Self::Listed(newest) if change.is_delete => [*newest, change].into(),
                _ => [change].into(),
            });
            return;
        };
        if changes.len() == CHANGES_KEPT {
            changes.pop_front();
        }
        changes.push_back(change);
    }

    /// What a server has to repeat to a sink that has every change up to `position`. `None` if
    /// there is no change, or its version is no number.
    pub fn replay(&self, position: u64) -> Option<Replay> {
        let expected: VecDeque<Change> = match self {
            Self::Empty => return None,
            Self::Listed(newest) => [*newest].into(),
            Self::Watched(changes) => changes.clone(),
        };
        // A watch from version 0 would start with the present state.
        let from = expected.front()?.version.saturating_sub(1);
        if from == 0 {
            return None;
        }
        Some(Replay {
            from,
            expected,
            position,
        })
    }
}

/// Compares a watch that starts in the past with what the sink has had.
pub(super) struct Replay {
    /// The version to watch from.
    pub from: u64,
    expected: VecDeque<Change>,
    position: u64,
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    /// The sink has had this change.
    Known,
    /// The replay is over, and has agreed. This change is news.
    New,
    /// The sink has had something else at this point.
    Differs,
}

impl Replay {
    pub fn judge(&mut self, change: Change) -> Verdict {
        match self.expected.pop_front() {
            Some(expected) if expected.is_same_as(change) => Verdict::Known,
            None if change.version > self.position => Verdict::New,
            _ => Verdict::Differs,
        }
    }

    /// Whether every change that was expected has come.
    pub fn is_complete(&self) -> bool {
        self.expected.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::{Verdict::*, *};

    fn change(version: u64) -> Change {
        Change {
            version,
            checksum: 1,
            is_protobuf: true,
            uid_checksum: 1,
            is_delete: false,
        }
    }

    /// The sink has had changes at 2, 4, 6 and 8, and a bookmark at 10.
    fn replay() -> Replay {
        let mut history = History::default();
        for version in [2, 4, 6, 8] {
            history.note_event(change(version));
        }
        history.replay(10).unwrap()
    }

    fn verdicts<const N: usize>(changes: [Change; N]) -> [Verdict; N] {
        let mut replay = replay();
        changes.map(|change| replay.judge(change))
    }

    #[test]
    fn the_same_history_repeats_the_last_three_changes() {
        assert_eq!(replay().from, 3);
        assert_eq!(
            verdicts([4, 6, 8, 11].map(change)),
            [Known, Known, Known, New]
        );
    }

    #[test]
    fn a_change_that_is_left_out_differs() {
        assert_eq!(verdicts([4, 11].map(change)), [Known, Differs]);
    }

    #[test]
    fn a_change_before_the_last_bookmark_differs() {
        assert_eq!(verdicts([4, 6, 8, 10].map(change))[3], Differs);
    }

    #[test]
    fn another_change_with_the_same_version_differs() {
        let edited = Change {
            checksum: 2,
            ..change(4)
        };
        let deleted = Change {
            is_delete: true,
            ..change(4)
        };
        assert_eq!(verdicts([edited]), [Differs]);
        assert_eq!(verdicts([deleted]), [Differs]);
    }

    #[test]
    fn in_another_encoding_a_change_is_known_by_its_object() {
        let as_json = |uid_checksum| Change {
            checksum: 2,
            is_protobuf: false,
            uid_checksum,
            ..change(4)
        };
        assert_eq!(verdicts([as_json(1)]), [Known]);
        assert_eq!(verdicts([as_json(2)]), [Differs]);
    }

    #[test]
    fn a_lone_delete_is_replayed_with_the_write_before_it() {
        let mut history = History::Listed(change(4));
        history.note_event(Change {
            is_delete: true,
            ..change(9)
        });
        assert_eq!(history.replay(9).unwrap().from, 3);
    }

    #[test]
    fn versions_that_are_no_numbers_cannot_be_replayed() {
        assert!(History::Listed(change(0)).replay(0).is_none());
    }
}
