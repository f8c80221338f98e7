//! How the state tells the controllers that a status may be out of date.

use std::{future::ready, time::Duration};

use futures::{
    FutureExt, StreamExt,
    channel::mpsc,
    stream::{self, BoxStream},
};
use tokio::{sync::watch, task::coop::unconstrained, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    cache::{State, View},
    connection::Connection,
    controller::Key,
};

/// Counts of objects change all the time, and are not worth a write each.
pub(in crate::operator) const REFRESH: Duration = Duration::from_secs(10);

/// What the states of all clusters report to.
#[derive(Clone)]
pub(super) struct Notices {
    /// Takes each FollowSet whose status has to be looked at.
    pub statuses: mpsc::UnboundedSender<Key>,
    /// Told when a FollowSet has been applied, changed or withdrawn.
    pub sets: watch::Sender<()>,
}

impl Notices {
    /// Reports a FollowSet at once when the state of one of its views, or its server's health or
    /// version, changes, and [`REFRESH`] after any other change of a view's status or count. So a
    /// set in which nothing changes has no timer. The task holds the views until it is dropped.
    pub fn report(
        &self,
        name: &str,
        views: &[View],
        connection: &Connection,
    ) -> AbortOnDropHandle<()> {
        let mut urgent = stream::select_all(views.iter().map(state_changes));
        urgent.push(connection.probe_changes().boxed());
        let mut minor = stream::select_all(views.iter().map(View::status_changes));
        minor.extend(views.iter().map(View::member_changes));
        let key = Key::new("", name);
        let statuses = self.statuses.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                let refresh = async {
                    minor.next().await?;
                    sleep(REFRESH).await;
                    Some(())
                };
                tokio::select! {
                    Some(()) = urgent.next() => {}
                    Some(()) = refresh => {}
                    else => return,
                }
                // The reconcile covers all that has come by now.
                while let Some(Some(())) = unconstrained(minor.next()).now_or_never() {}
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
