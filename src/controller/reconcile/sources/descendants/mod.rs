//! Finds the primary objects above a changed object, through owners of any kind.
//!
//! A walk reads only what is cached, and never waits. One that ends early loses no wake-up:
//!
//! - If an owner is not cached, its own arrival starts the next walk.
//! - If its kind is not followed, it is followed now, and every object of it then arrives.
//! - If that takes discovery or a free slot, a *review* is scheduled. It walks up from every
//!   descendant, follows the kinds that it meets in place of those that it does not, and is
//!   repeated for as long as one of them has to wait.

mod changed;
mod kinds;
mod walk;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    hash::{Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, OptionFuture},
    stream::{self, BoxStream},
};
use tokio::time::{Instant, sleep_until};

use self::{
    changed::{Changed, changes_of},
    kinds::{GroupKind, Kinds, Standing},
    walk::Walk,
};
use super::wake::{Source, Trigger, Wake};
use crate::{
    cache::{Entry, View},
    controller::{
        predicate::Watched,
        reconcile::{key::Key, queue::Cause},
    },
};

/// The pause between two reviews, which doubles while they have to be repeated.
const MIN_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// Bounds on the former states that reviews walk from. One is kept longer while discovery fails.
const MAX_FORMER: usize = 1024;
const FORMER_LIFE: Duration = Duration::from_secs(300);

/// The keys of the primary objects above each of `descendants` that changes, and above each
/// changed object between the two.
pub(in crate::controller::reconcile) fn keys<C: 'static>(
    primary: View,
    descendants: Watched<C>,
) -> Source {
    let view: View = descendants.view.cast();
    let walker = OwnerWalker {
        kinds: Kinds::new(view.clone(), primary.resource().clone()),
        scope_changes: view.status_changes(),
        descendant_changes: changes_of(descendants),
        primary_changes: changes_of(Watched::from(&primary)),
        descendants: view,
        primary,
        former: HashMap::new(),
        waiting: Vec::new(),
        review_at: None,
        discovering: None,
        pause: MIN_PAUSE,
        earliest_review: Instant::now(),
    };
    let batches = stream::unfold(walker, |mut walker| async {
        let batch = stream::iter(walker.step().await?);
        Some((batch, walker))
    });
    batches.flatten().boxed()
}

fn wakes(keys: Vec<Key>, cause: Cause, trigger: Option<&Arc<Trigger>>) -> Vec<Wake> {
    let wake = |key| Wake::new(key, cause, trigger.cloned());
    keys.into_iter().map(wake).collect()
}

/// An object to walk up from. Those with the same owners in one namespace are equal.
struct Start(Entry);

impl PartialEq for Start {
    fn eq(&self, other: &Self) -> bool {
        self.0.namespace() == other.0.namespace() && self.0.owners() == other.0.owners()
    }
}

impl Eq for Start {}

impl Hash for Start {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.namespace().hash(state);
        self.0.owners().hash(state);
    }
}

/// The worker's task owns all of this. While `former` or `waiting` holds anything, `review_at` or
/// `discovering` is set.
struct OwnerWalker {
    primary: View,
    descendants: View,
    kinds: Kinds,
    descendant_changes: BoxStream<'static, Changed>,
    primary_changes: BoxStream<'static, Changed>,
    scope_changes: BoxStream<'static, ()>,
    /// States that no view holds any more, whose walk ended early, and since when.
    former: HashMap<Start, Instant>,
    /// The kinds that the last review needed and could not follow, in order.
    waiting: Vec<GroupKind>,
    review_at: Option<Instant>,
    /// The first half of a review, which says whether discovery has answered.
    discovering: Option<BoxFuture<'static, bool>>,
    /// From the next review to its repetition.
    pause: Duration,
    earliest_review: Instant,
}

impl OwnerWalker {
    /// Deals with the next thing that happens.
    async fn step(&mut self) -> Option<Vec<Wake>> {
        let is_review_due = OptionFuture::from(self.review_at.map(sleep_until));
        let discovered = OptionFuture::from(self.discovering.as_mut());
        let mut keys = Vec::new();
        tokio::select! {
            Some(changed) = self.descendant_changes.next() => return Some(self.on_change(changed)),
            Some(changed) = self.kinds.changes.next() => return Some(self.on_change(changed)),
            Some(changed) = self.primary_changes.next() => return Some(self.on_primary_change(changed)),
            Some(()) = self.scope_changes.next() => self.kinds.update_namespaces(),
            Some(()) = is_review_due => self.begin_review(),
            Some(has_answered) = discovered => keys = self.review(has_answered),
            else => return None,
        }
        Some(wakes(keys, Cause::Related, None))
    }

    fn walk(&self, start: &Entry) -> Walk {
        Walk::above(start, &self.primary, &self.kinds)
    }

    fn on_change(&mut self, changed: Changed) -> Vec<Wake> {
        let mut keys = Vec::new();
        if let Some(present) = &changed.present {
            let walk = self.walk(present);
            self.follow(&walk);
            keys = walk.keys;
        }
        if let Some(former) = changed.former {
            let walk = self.walk(&former);
            if self.has_ended_early(&walk) {
                self.remember(former);
            }
            self.follow(&walk);
            keys.extend(walk.keys);
            // A slot may have come free.
            if self.kinds.is_full() && !self.waiting.is_empty() {
                self.schedule_review();
            }
        }
        wakes(keys, changed.cause, changed.trigger.as_ref())
    }

    /// A primary object may be between another and a descendant. Most are not, so whether to follow
    /// the kinds of its owners is left to a review.
    fn on_primary_change(&mut self, changed: Changed) -> Vec<Wake> {
        let mut keys = Vec::new();
        for state in changed.present.iter().chain(&changed.former) {
            let walk = self.walk(state);
            if !changed.has_same_owners && self.has_undecided_kind(&walk) {
                self.schedule_review();
            }
            keys.extend(walk.keys);
        }
        wakes(keys, changed.cause, changed.trigger.as_ref())
    }

    fn has_undecided_kind(&self, walk: &Walk) -> bool {
        let is_decided = |kind| matches!(self.kinds.standing(kind), Standing::Decided);
        !walk.kinds.iter().all(is_decided)
    }

    fn has_ended_early(&self, walk: &Walk) -> bool {
        walk.awaits_list || self.has_undecided_kind(walk)
    }

    fn follow(&mut self, walk: &Walk) {
        for kind in &walk.kinds {
            if !self.kinds.follow(kind) && self.waiting.binary_search(kind).is_err() {
                self.schedule_review();
            }
        }
    }

    fn remember(&mut self, former: Entry) {
        if self.former.len() < MAX_FORMER {
            self.former.insert(Start(former), Instant::now());
        } else {
            tracing::debug!(?former, "too many changes wait for the kind of an owner");
        }
        self.schedule_review();
    }

    /// Asks for a review as soon as one may run. One that is under way will see the news.
    fn schedule_review(&mut self) {
        self.pause = MIN_PAUSE;
        if self.discovering.is_none() {
            self.review_at = Some(self.earliest_review);
        }
    }

    /// Changes are dealt with while discovery takes its time.
    fn begin_review(&mut self) {
        let cache = self.descendants.cache().clone();
        let refresh = async move {
            let refreshed = cache.connection().discovery().refresh().await;
            if let Err(error) = &refreshed {
                tracing::debug!(%error, "cannot look up the kinds of owners");
            }
            refreshed.is_ok()
        };
        self.review_at = None;
        self.discovering = Some(refresh.boxed());
    }

    /// Returns the keys above the former states that it is done with.
    fn review(&mut self, has_discovery_answered: bool) -> Vec<Key> {
        self.discovering = None;
        let mut needed = BTreeSet::new();
        let descendants = self.descendants.held();
        let mut walked = HashSet::new();
        for descendant in &descendants {
            if walked.insert((descendant.namespace(), descendant.owners())) {
                needed.extend(self.walk(descendant).kinds);
            }
        }
        let mut keys = Vec::new();
        for (start, since) in std::mem::take(&mut self.former) {
            let walk = self.walk(&start.0);
            let is_hopeless = has_discovery_answered && since.elapsed() > FORMER_LIFE;
            if self.has_ended_early(&walk) && !is_hopeless {
                needed.extend(walk.kinds);
                self.former.insert(start, since);
            } else {
                // Its kinds may now lose their slots before their changes have been read.
                keys.extend(walk.keys);
            }
        }

        let waiting = self.kinds.follow_all(&needed);
        if !waiting.is_empty() && waiting != self.waiting {
            tracing::info!(
                kinds = waiting.len(),
                first = ?waiting.first(),
                "kinds of owners are not served, or find all 16 slots in use"
            );
        }
        self.waiting = waiting;
        let now = Instant::now();
        self.earliest_review = now + MIN_PAUSE;
        if !self.waiting.is_empty() || !self.former.is_empty() {
            self.review_at = Some(now + self.pause);
            self.pause = MAX_PAUSE.min(2 * self.pause);
        }
        keys
    }
}
