//! The keys that can start, in the order in which they will.

use std::{collections::BTreeMap, num::NonZeroU64};

/// Which keys go first. While all three kinds wait, eight turns go to six of `High`, one of `Normal`
/// and one of `Low`, so none starves.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// As an object that comes with a list or a resync.
    Low,
    /// As any change.
    #[default]
    Normal,
    /// Before any change.
    High,
}

/// A place in a lane.
pub(super) type Ticket = NonZeroU64;

const ROUND: u64 = 8;

/// A lane for each priority, in the order of its tickets.
pub(super) struct Lanes<K> {
    lanes: [BTreeMap<Ticket, K>; 3],
    next_ticket: Ticket,
    /// How many keys have been taken.
    turns: u64,
}

impl<K> Lanes<K> {
    pub fn new() -> Self {
        Self {
            lanes: Default::default(),
            next_ticket: Ticket::MIN,
            turns: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.lanes.iter().map(BTreeMap::len).sum()
    }

    /// Puts a key at the end of its lane.
    pub fn push(&mut self, key: K, priority: Priority) -> Ticket {
        let ticket = self.next_ticket;
        self.next_ticket = ticket.saturating_add(1);
        self.lanes[priority as usize].insert(ticket, key);
        ticket
    }

    pub fn remove(&mut self, ticket: Ticket, priority: Priority) {
        self.lanes[priority as usize].remove(&ticket);
    }

    pub fn pop(&mut self) -> Option<K> {
        let preferred = match (self.turns + 1) % ROUND {
            0 => Priority::Low,
            turn if turn == ROUND / 2 => Priority::Normal,
            _ => Priority::High,
        };
        let order = [preferred, Priority::High, Priority::Normal, Priority::Low];
        let (_, key) = order
            .into_iter()
            .find_map(|priority| self.lanes[priority as usize].pop_first())?;
        self.turns += 1;
        Some(key)
    }
}
