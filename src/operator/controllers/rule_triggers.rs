//! Says when the status of a QuotaRule has to be worked out again.
//!
//! A new state of a rule's view does so at once. A change of an object, or one more FollowSet, only
//! bears on `invalidObjects`, which takes a look at all objects, so those are gathered for a while.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{
    Stream, StreamExt,
    stream::{self, BoxStream, SelectAll},
};
use tokio::time::{Instant, sleep_until};

use super::status::all_keys;
use crate::{
    controller::Key,
    operator::state::{ClusterState, OperatorState, state_changes},
};

const GATHER: Duration = Duration::from_secs(5);
/// The accountant hears of a change when we do, and may take this long to count it.
const ACCOUNTANT_LAG: Duration = Duration::from_secs(1);

enum Event {
    /// The view of this rule has a new state.
    State(Key),
    /// Objects, quotas, a stored status, or a view's status in some namespace.
    Contents,
}

struct Triggers {
    state: Arc<OperatorState>,
    rule_changes: BoxStream<'static, ()>,
    set_changes: BoxStream<'static, ()>,
    /// It holds the views of the rules, so it is replaced whenever those are.
    events: SelectAll<BoxStream<'static, Event>>,
    /// The clusters that `events` come from.
    clusters: Vec<Weak<ClusterState>>,
    /// For each cluster in use, whether it had quota on when the sets last changed.
    with_quota: Vec<bool>,
    gathering: Option<Gathering>,
}

struct Gathering {
    until: Instant,
    last_change: Instant,
}

/// The rules to reconcile, as their status may have changed.
pub(super) fn keys(state: Arc<OperatorState>) -> impl Stream<Item = Key> + Send {
    let mut triggers = Triggers {
        rule_changes: state.rule_changes(),
        set_changes: state.follow_set_changes(),
        events: SelectAll::new(),
        clusters: Vec::new(),
        with_quota: Vec::new(),
        state,
        gathering: None,
    };
    triggers.subscribe();
    let batches = stream::unfold(triggers, |mut triggers| async move {
        let keys = triggers.next().await;
        Some((stream::iter(keys), triggers))
    });
    batches.flatten()
}

impl Triggers {
    async fn next(&mut self) -> Vec<Key> {
        loop {
            let due = self.gathering.as_ref().map(|gathering| gathering.until);
            tokio::select! {
                _ = self.rule_changes.next() => {
                    self.subscribe();
                    break;
                }
                _ = self.set_changes.next() => {
                    let has_switched_quota = self.has_switched_quota();
                    // To subscribe is to be told of every object again, which most edits do not need.
                    if self.has_other_clusters() {
                        self.subscribe();
                        break;
                    }
                    if has_switched_quota {
                        break;
                    }
                    self.gather();
                }
                Some(event) = self.events.next() => match event {
                    Event::State(key) => return vec![key],
                    Event::Contents => self.gather(),
                },
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                    self.end_gathering();
                    break;
                }
            }
        }
        all_keys(&self.state.quota_rules)
    }

    fn subscribe(&mut self) {
        let clusters = self.state.clusters_in_use();
        self.events = events(&self.state, &clusters);
        self.clusters = clusters.iter().map(Arc::downgrade).collect();
    }

    fn has_other_clusters(&self) -> bool {
        let in_use = self.state.clusters_in_use();
        let subscribed = self.clusters.iter().map(Weak::as_ptr);
        !subscribed.eq(in_use.iter().map(Arc::as_ptr))
    }

    /// Whether quota has been turned on or off in a cluster since this was last asked.
    fn has_switched_quota(&mut self) -> bool {
        let in_use = self.state.clusters_in_use();
        let with_quota = in_use.iter().map(|cluster| cluster.has_quota()).collect();
        std::mem::replace(&mut self.with_quota, with_quota) != self.with_quota
    }

    fn gather(&mut self) {
        let now = Instant::now();
        let until = match &self.gathering {
            Some(gathering) => gathering.until,
            None => now + GATHER,
        };
        self.gathering = Some(Gathering {
            until,
            last_change: now,
        });
    }

    fn end_gathering(&mut self) {
        if let Some(ended) = self.gathering.take()
            && ended.last_change.elapsed() < ACCOUNTANT_LAG
        {
            self.gather();
        }
    }
}

fn events(
    state: &OperatorState,
    clusters: &[Arc<ClusterState>],
) -> SelectAll<BoxStream<'static, Event>> {
    let mut events = SelectAll::new();
    events.push(contents(state.quota_rules.changes()));
    let Ok(rules) = state.rules() else {
        return events;
    };
    if rules.working().next().is_none() {
        return events;
    }
    for cluster in clusters {
        let quotas = cluster.accountant.quotas();
        events.push(contents(quotas.changes()));
        events.push(contents(quotas.status_changes()));
        events.push(contents(cluster.accountant.unreadable_changes()));
        for (name, rule) in rules.by_name() {
            let Some(view) = cluster.accountant.view(&rule.evaluator()) else {
                continue;
            };
            let key = Key::new("", name);
            events.push(
                state_changes(&view)
                    .map(move |()| Event::State(key.clone()))
                    .boxed(),
            );
            events.push(contents(view.status_changes()));
            events.push(contents(view.changes()));
        }
    }
    events
}

fn contents(changes: impl Stream + Send + 'static) -> BoxStream<'static, Event> {
    changes.map(|_| Event::Contents).boxed()
}
