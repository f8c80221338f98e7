//! How the state tells the controllers that a status may be out of date.

use std::future::ready;

use futures::{
    StreamExt,
    channel::mpsc,
    stream::{self, BoxStream},
};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    cache::{State, View},
    connection::Connection,
    controller::Key,
};

/// What the states of all clusters report to.
#[derive(Clone)]
pub(super) struct Notices {
    /// Takes each FollowSet whose status has to be looked at.
    pub statuses: mpsc::UnboundedSender<Key>,
    /// Told when a FollowSet has been applied, changed or withdrawn.
    pub sets: watch::Sender<()>,
}

impl Notices {
    /// Reports a FollowSet whenever one of its views, or its server's health or version, changes.
    /// The task holds the views until it is dropped.
    pub fn report(
        &self,
        name: &str,
        views: &[View],
        connection: &Connection,
    ) -> AbortOnDropHandle<()> {
        let mut changes = stream::select_all(views.iter().map(state_changes));
        changes.push(connection.probe_changes().boxed());
        let key = Key::new("", name);
        let statuses = self.statuses.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            while changes.next().await.is_some() {
                // It fails only once the controller has stopped.
                let _ = statuses.unbounded_send(key.clone());
            }
        }))
    }
}

/// Yields when a view has a new overall status. What it says while it goes on syncing is left
/// out, as that can change with each of thousands of namespaces.
pub(in crate::operator) fn state_changes(view: &View) -> BoxStream<'static, ()> {
    let changes = view.status_changes();
    let view = view.clone();
    let mut last = view.status();
    let is_news = move |(): &()| {
        let status = view.status();
        let still_syncs = status.state == State::Syncing && last.state == State::Syncing;
        let is_news = status != last && !still_syncs;
        last = status;
        ready(is_news)
    };
    changes.filter(is_news).boxed()
}
