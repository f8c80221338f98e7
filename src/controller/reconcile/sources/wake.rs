//! A key to add to the queue, with the reason.

use std::sync::Arc;

use futures::stream::BoxStream;

use crate::{
    cache::{Arrival, Change},
    controller::reconcile::{
        key::Key,
        queue::{Cause, Priority},
    },
};

pub(in crate::controller::reconcile) type Source = BoxStream<'static, Wake>;

pub(in crate::controller::reconcile) struct Wake {
    pub key: Key,
    pub cause: Cause,
    pub priority: Priority,
    pub trigger: Option<Arc<Trigger>>,
}

/// The change behind a wake.
pub(in crate::controller::reconcile) struct Trigger {
    pub change: Change,
    /// Whether it may stand for several writes.
    pub is_merged: bool,
}

impl Wake {
    pub fn new(key: Key, cause: Cause, trigger: Option<Arc<Trigger>>) -> Self {
        Self {
            key,
            cause,
            priority: cause.priority(),
            trigger,
        }
    }
}

impl Trigger {
    /// `None` for an object that a list has found, which tells of no write.
    pub fn of<K>(change: &Change<K>, arrival: Arrival) -> Option<Arc<Self>> {
        if arrival == Arrival::Listed {
            return None;
        }
        Some(Arc::new(Self {
            change: change.cast(),
            is_merged: arrival == Arrival::Merged,
        }))
    }
}
