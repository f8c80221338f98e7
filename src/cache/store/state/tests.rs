//! A store's state, driven by hand in place of reflectors.

use std::{
    sync::Arc,
    task::{Context, Poll, Waker},
};

use tokio::sync::watch;

use super::{Concerned, FollowUp, Limits, Origin, StoreState, WatchId};
use crate::cache::{
    Namespaces, Policy, State, Status,
    codec::{Packer, fixtures},
    record::scan::Cursor,
    scope::{Coverage, Detail, plan::WIDE},
    store::{
        change_queue::{ChangeQueue, Queued},
        subscriber::{Demand, Rescope, SubscriberId},
    },
};

mod growth;
mod joining;

struct Scene(StoreState);

/// A subscriber, with one listener to its changes and one to its status.
struct Viewer {
    id: SubscriberId,
    queue: Arc<ChangeQueue>,
    news: watch::Receiver<()>,
}

impl Viewer {
    fn changes(&self) -> Vec<String> {
        let mut lines = Vec::new();
        while let Poll::Ready(change) = self.queue.poll(&Context::from_waker(Waker::noop())) {
            lines.push(match change {
                Queued::Added { new, .. } => format!("added {}", new.name()),
                Queued::Updated { new, .. } => format!("updated {}", new.name()),
                Queued::Left { last, exit, .. } => format!("{exit:?} {}", last.name()),
            });
        }
        lines
    }

    /// Whether it has been told of a change of status since the last call.
    fn was_told(&mut self) -> bool {
        self.news.borrow_and_update().has_changed()
    }
}

impl Scene {
    fn new() -> Self {
        let mut state = StoreState::new(false);
        state.served = Ok(fixtures::format().served);
        Self(state)
    }

    fn follow_up(&mut self, key: &str, follow_up: FollowUp) {
        match follow_up {
            FollowUp::Watches => self.replan(),
            _ => {
                self.0.update_statuses(Concerned::ServedBy(key));
            }
        }
    }

    fn replan(&mut self) {
        self.0
            .update_coverage(&fixtures::format().served.name, &Policy::default());
        self.0.update_watches(&|_, _| None);
        self.0.update_statuses(Concerned::Everyone);
    }

    fn view(&mut self, namespaces: Namespaces) -> Viewer {
        self.view_in(fixtures::format().detail, namespaces)
    }

    fn view_in(&mut self, detail: Detail, namespaces: Namespaces) -> Viewer {
        let id = self.0.subscribe(Demand {
            version: None,
            detail,
            cached: true,
        });
        let subscriber = self.0.subscribers.get_mut(&id).unwrap();
        let viewer = Viewer {
            id,
            queue: subscriber.listen(),
            news: subscriber.status_changed.subscribe(),
        };
        self.ask(&viewer, namespaces);
        viewer
    }

    fn ask(&mut self, viewer: &Viewer, namespaces: Namespaces) {
        let mut wanted = Coverage::default();
        for filter in namespaces.filters() {
            wanted.apply(Coverage::default().change_to(&filter.fixed_coverage()));
        }
        let asked = self.0.subscribers[&viewer.id].asked.coverage();
        let change = asked.change_to(&wanted);
        self.edit(viewer, change.gained, change.lost);
    }

    fn edit(&mut self, viewer: &Viewer, added: Coverage, removed: Coverage) {
        let rescope = Rescope {
            added: vec![added],
            removed: vec![removed],
            active: true,
            unresolved: None,
        };
        let limits = Limits {
            resource: &fixtures::format().served.name,
            policy: &Policy::default(),
        };
        self.0.rescope(viewer.id, rescope, limits, &|_, _| None);
    }

    fn watch(&self, key: &str) -> WatchId {
        WatchId {
            serial: self.0.watches[key].serial,
            namespace: key.into(),
        }
    }

    /// A whole list as of `version`, of objects that are each a path and a version.
    fn list(&mut self, key: &str, version: u64, objects: &[(&str, u64)]) {
        let watch = self.watch(key);
        let follow_up = self.0.begin_list(&watch);
        self.follow_up(key, follow_up);
        let number = self.0.next_list_number();
        for (path, version) in objects {
            self.0.put(
                &watch,
                &fixtures::record(path, *version),
                Origin::List(number),
            );
        }
        let follow_up = self.0.finish_list(&watch, number, version, Status::SYNCED);
        self.follow_up(key, follow_up);
    }

    fn report(&mut self, key: &str, state: State) {
        let follow_up = self.0.report(&self.watch(key), Status::new(state, "cause"));
        self.follow_up(key, follow_up);
    }

    fn state(&self, viewer: &Viewer) -> State {
        self.0.subscribers[&viewer.id].assessment.status.state
    }

    fn keys(&self) -> Vec<&str> {
        self.0.watches.keys().map(String::as_str).collect()
    }
}

#[test]
fn a_view_is_syncing_until_each_of_its_namespaces_is_listed() {
    let mut scene = Scene::new();
    let both = scene.view(Namespaces::named(["a", "b"]));
    scene.list("a", 1, &[]);
    assert_eq!(scene.state(&both), State::Syncing);
    scene.list("b", 1, &[]);
    assert_eq!(scene.state(&both), State::Synced);
}

#[test]
fn a_lost_watch_is_stale_only_if_it_has_been_synced() {
    let mut scene = Scene::new();
    let view = scene.view(Namespaces::named(["a"]));
    scene.report("a", State::Stale);
    assert_eq!(scene.state(&view), State::Syncing);
    scene.list("a", 1, &[]);
    scene.report("a", State::Stale);
    assert_eq!(scene.state(&view), State::Stale);
}

#[test]
fn a_relist_tells_listeners_only_the_difference() {
    let mut scene = Scene::new();
    let view = scene.view(Namespaces::named(["a"]));
    scene.list("a", 3, &[("a/edited", 1), ("a/gone", 2), ("a/same", 3)]);
    view.changes();
    scene.list("a", 9, &[("a/edited", 8), ("a/new", 9), ("a/same", 3)]);
    assert_eq!(
        view.changes(),
        ["updated edited", "added new", "Deleted gone"]
    );
}

#[test]
fn a_relist_of_one_namespace_removes_nothing_from_another() {
    let mut scene = Scene::new();
    scene.view(Namespaces::named(["a", "b"]));
    scene.list("b", 1, &[("b/kept", 1)]);
    scene.list("a", 2, &[]);
    assert!(scene.0.table.get("b", "kept").is_some());
}

#[test]
fn a_watch_that_has_been_replaced_writes_nothing() {
    let mut scene = Scene::new();
    let view = scene.view(Namespaces::named(["a"]));
    let replaced = scene.watch("a");
    scene.ask(&view, Namespaces::none());
    scene.ask(&view, Namespaces::named(["a"]));
    scene
        .0
        .put(&replaced, &fixtures::record("a/late", 1), Origin::Event);
    assert_eq!(
        scene.0.finish_list(&replaced, 1, 1, Status::SYNCED),
        FollowUp::Nothing
    );
    assert!(scene.0.table.get("a", "late").is_none());
}

#[test]
fn a_namespace_that_leaves_the_scope_is_unfollowed_and_not_deleted() {
    let mut scene = Scene::new();
    let view = scene.view(Namespaces::named(["a"]));
    scene.list("a", 1, &[("a/x", 1)]);
    scene.ask(&view, Namespaces::none());
    assert_eq!(view.changes(), ["added x", "Unfollowed x"]);
    assert_eq!(scene.0.table.objects(), 0);
}

#[test]
fn a_wide_list_that_was_asked_for_beside_a_namespaces_own_watch_is_not_used() {
    let mut scene = Scene::new();
    let own = scene.view(Namespaces::named(["a"]));
    scene.list("a", 20, &[("a/edited", 19), ("a/new", 20)]);
    own.changes();
    scene.view(Namespaces::all());
    scene.list(WIDE, 10, &[("a/deleted", 9), ("a/edited", 10)]);
    assert_eq!(scene.keys(), [WIDE]);
    assert_eq!(scene.state(&own), State::Stale);
    assert_eq!(scene.0.table.get("a", "new").unwrap().version(), 20);
    assert!(scene.0.table.get("a", "deleted").is_none());
    assert_eq!(own.changes(), [""; 0]);
}

#[test]
fn another_state_with_the_same_version_is_an_update() {
    let mut scene = Scene::new();
    let view = scene.view(Namespaces::named(["a"]));
    let mut packer = Packer::default();
    for content in ["before", "before", "restored"] {
        let mut object = fixtures::object("a/x", 1);
        object["data"] = content.into();
        let json = object.to_string();
        let record = packer.pack(
            &Cursor::new(json.as_bytes()).object().unwrap(),
            &fixtures::format(),
        );
        scene
            .0
            .put(&scene.watch("a"), &record.into(), Origin::Event);
    }
    assert_eq!(view.changes(), ["added x", "updated x"]);
}

#[test]
fn a_watch_is_in_doubt_until_its_next_report_and_synced_all_along() {
    let mut scene = Scene::new();
    let view = scene.view(Namespaces::named(["a"]));
    scene.list("a", 1, &[]);
    let watch = scene.watch("a");
    assert_eq!(scene.0.doubt(&watch), FollowUp::Statuses);
    assert!(!scene.0.watches["a"].is_confirmed());
    assert_eq!(scene.state(&view), State::Synced);
    assert_eq!(scene.0.report(&watch, Status::SYNCED), FollowUp::Statuses);
    assert!(scene.0.watches["a"].is_confirmed());
}

#[test]
fn a_forbidden_wide_watch_leaves_a_named_namespace_synced() {
    let mut scene = Scene::new();
    let everything = scene.view(Namespaces::all());
    let own = scene.view(Namespaces::named(["a"]));
    scene.report(WIDE, State::Forbidden);
    scene.list("a", 1, &[]);
    assert_eq!(scene.state(&everything), State::Forbidden);
    assert_eq!(scene.state(&own), State::Synced);
}

#[test]
fn a_change_of_status_is_told_only_to_the_views_that_it_concerns() {
    let mut scene = Scene::new();
    let mut of_a = scene.view(Namespaces::named(["a"]));
    let mut of_b = scene.view(Namespaces::named(["b"]));
    assert!(of_a.was_told() && of_b.was_told());
    scene.list("a", 1, &[]);
    assert!(of_a.was_told() && !of_b.was_told());
    scene.view(Namespaces::named(["a", "c"]));
    assert!(!of_a.was_told() && !of_b.was_told());
}

#[test]
fn a_view_is_told_of_one_namespace_also_while_another_keeps_its_status_the_same() {
    let mut scene = Scene::new();
    let mut both = scene.view(Namespaces::named(["a", "b"]));
    scene.report("b", State::Forbidden);
    both.was_told();
    scene.list("a", 1, &[]);
    assert_eq!(scene.state(&both), State::Forbidden);
    assert!(both.was_told());
}

#[test]
fn a_view_is_told_when_its_scope_changes_under_one_watch() {
    let mut scene = Scene::new();
    scene.view(Namespaces::all());
    scene.list(WIDE, 1, &[]);
    let mut view = scene.view(Namespaces::named(["a"]));
    view.was_told();
    scene.ask(&view, Namespaces::named(["b"]));
    assert!(view.was_told());
}
