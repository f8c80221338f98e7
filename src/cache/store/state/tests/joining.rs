//! A cluster-wide watch that passes namespaces over, and the lists that bring them back.

use std::{cell::RefCell, time::Duration};

use tokio::time::Instant;

use super::*;
use crate::cache::store::state::CatchUpId;

fn all_but(namespaces: &[&str]) -> Namespaces {
    Namespaces::all().except(namespaces.to_vec()).unwrap()
}

/// A view that has left `b` out, and wants it from version 10 on.
fn joined_at_10() -> (Scene, Viewer) {
    let mut scene = Scene::new();
    let view = scene.view(all_but(&["b"]));
    scene.list(WIDE, 10, &[("a/kept", 1), ("b/old", 2)]);
    assert_eq!(view.changes(), ["added kept"]);
    assert_eq!(scene.0.table.objects(), 1);
    scene.ask(&view, Namespaces::all());
    (scene, view)
}

impl Scene {
    fn start_catch_ups(&mut self) -> Vec<CatchUpId> {
        let started = RefCell::new(Vec::new());
        self.0.start_catch_ups(&|id| {
            started.borrow_mut().push(id);
            None
        });
        started.into_inner()
    }

    fn catch_up(&mut self, id: &CatchUpId, version: u64, objects: &[(&str, u64)]) {
        let list = self.0.next_list_number();
        for (path, version) in objects {
            self.0
                .put_caught_up(id, list, &fixtures::record(path, *version));
        }
        self.0.finish_catch_up(id, list, version);
    }

    fn event(&mut self, path: &str, version: u64) {
        let watch = self.watch(WIDE);
        self.0
            .put(&watch, &fixtures::record(path, version), Origin::Event);
        self.0.advance(&watch, version);
    }

    fn state_in(&self, viewer: &Viewer, namespace: &str) -> State {
        let subscriber = &self.0.subscribers[&viewer.id];
        self.0.status_in(subscriber, namespace).unwrap().state
    }
}

#[test]
fn only_the_joining_namespace_is_syncing() {
    let (mut scene, view) = joined_at_10();
    assert_eq!(scene.state(&view), State::Syncing);
    assert_eq!(scene.state_in(&view, "a"), State::Synced);
    assert!(scene.0.confirmed("b").is_none());
    let started = scene.start_catch_ups();
    assert_eq!(started[0].namespace, "b");
    scene.catch_up(&started[0], 10, &[("b/old", 2)]);
    assert_eq!(scene.state(&view), State::Synced);
    assert_eq!(view.changes(), ["added old"]);
}

#[test]
fn a_namespace_with_no_objects_joins_without_a_list() {
    let mut scene = Scene::new();
    let view = scene.view(all_but(&["b"]));
    scene.list(WIDE, 10, &[("a/x", 1)]);
    scene.ask(&view, Namespaces::all());
    assert_eq!(scene.state(&view), State::Synced);
    assert!(scene.start_catch_ups().is_empty());
}

#[test]
fn events_from_after_the_list_are_applied_to_it() {
    let (mut scene, view) = joined_at_10();
    let started = scene.start_catch_ups();
    scene.event("b/old", 11);
    scene.event("b/new", 13);
    let deleted = fixtures::record("b/gone", 14);
    scene.0.delete(&scene.watch(WIDE), &deleted);
    scene.catch_up(&started[0], 12, &[("b/gone", 3), ("b/old", 12)]);
    assert_eq!(
        view.changes(),
        ["added gone", "added old", "Deleted gone", "added new"]
    );
}

#[test]
fn a_watch_that_is_behind_the_list_takes_nothing_back() {
    let (mut scene, view) = joined_at_10();
    let started = scene.start_catch_ups();
    scene.catch_up(&started[0], 20, &[("b/old", 20)]);
    scene.event("b/old", 15);
    scene.event("b/old", 20);
    assert_eq!(view.changes(), ["added old"]);
    scene.event("b/old", 21);
    assert_eq!(view.changes(), ["updated old"]);
}

#[test]
fn a_list_that_is_ahead_of_a_broken_watch_is_made_again() {
    let (mut scene, view) = joined_at_10();
    let started = scene.start_catch_ups();
    scene.catch_up(&started[0], 20, &[("b/undone", 20)]);
    let follow_up = scene.0.doubt(&scene.watch(WIDE));
    scene.follow_up(WIDE, follow_up);
    assert_eq!(scene.state_in(&view, "b"), State::Stale);
    assert!(scene.start_catch_ups().is_empty());

    let follow_up = scene.0.report(&scene.watch(WIDE), Status::SYNCED);
    scene.follow_up(WIDE, follow_up);
    let started = scene.start_catch_ups();
    scene.catch_up(&started[0], 10, &[]);
    scene.event("b/other", 11);
    assert_eq!(
        view.changes(),
        ["added undone", "Deleted undone", "added other"]
    );
}

#[test]
fn a_relist_takes_the_place_of_a_catch_up() {
    let (mut scene, view) = joined_at_10();
    let started = scene.start_catch_ups();
    scene.list(WIDE, 30, &[("a/kept", 1), ("b/listed", 30)]);
    scene.catch_up(&started[0], 20, &[("b/old", 2)]);
    assert_eq!(scene.state(&view), State::Synced);
    assert_eq!(view.changes(), ["added listed"]);
}

#[test]
fn a_namespace_that_joins_in_the_middle_of_a_list_is_listed_afterwards() {
    let mut scene = Scene::new();
    let view = scene.view(all_but(&["b"]));
    let watch = scene.watch(WIDE);
    let follow_up = scene.0.begin_list(&watch);
    scene.follow_up(WIDE, follow_up);
    let list = scene.0.next_list_number();
    let first = fixtures::record("b/first", 1);
    scene.0.put(&watch, &first, Origin::List(list));
    scene.ask(&view, Namespaces::all());
    let follow_up = scene.0.finish_list(&watch, list, 10, Status::SYNCED);
    scene.follow_up(WIDE, follow_up);
    assert_eq!(scene.state_in(&view, "b"), State::Syncing);
    assert_eq!(scene.start_catch_ups().len(), 1);
}

#[test]
fn a_namespace_that_was_passed_over_is_not_merely_stale_under_a_watch_of_its_own() {
    let (mut scene, view) = joined_at_10();
    scene.ask(&view, Namespaces::named(["a", "b"]));
    assert_eq!(scene.keys(), ["a", "b"]);
    assert_eq!(scene.state_in(&view, "a"), State::Stale);
    assert_eq!(scene.state_in(&view, "b"), State::Syncing);
}

#[test]
fn a_list_that_keeps_failing_leaves_its_place_to_another() {
    let mut scene = Scene::new();
    let view = scene.view(all_but(&["n*"]));
    scene.list(WIDE, 1, &[]);
    for number in 0..9 {
        scene.event(&format!("n{number}/x"), 2 + number);
    }
    scene.ask(&view, Namespaces::all());
    let started = scene.start_catch_ups();
    assert_eq!(started.len(), 8);
    assert!(scene.start_catch_ups().is_empty());
    scene.0.report_catch_up(&started[0], "it is broken");
    assert_eq!(scene.start_catch_ups()[0].namespace, "n8");
}

#[test]
fn a_cluster_wide_list_that_fails_gives_way_to_one_for_each() {
    let mut scene = Scene::new();
    let view = scene.view(all_but(&["n*"]));
    scene.list(WIDE, 1, &[]);
    for number in 0..40 {
        scene.event(&format!("n{number}/x"), 2 + number);
    }
    scene.ask(&view, Namespaces::all());
    let started = scene.start_catch_ups();
    assert_eq!(started[0].namespace, WIDE);
    scene.0.report_catch_up(&started[0], "it is too large");
    assert_eq!(scene.start_catch_ups().len(), 8);
}

#[test]
fn only_a_list_that_fails_lets_a_controller_go_on_without_it() {
    let (mut scene, view) = joined_at_10();
    let goes_on = |scene: &Scene| {
        scene
            .0
            .lacks_only_failing_lists(&scene.0.subscribers[&view.id])
    };
    let started = scene.start_catch_ups();
    assert!(!goes_on(&scene));
    scene.0.report_catch_up(&started[0], "it is broken");
    assert!(goes_on(&scene));
}

#[test]
fn a_watch_that_keeps_breaking_its_catch_ups_lists_again() {
    let (mut scene, _view) = joined_at_10();
    let watch = scene.watch(WIDE);
    for _ in 0..3 {
        assert_eq!(scene.start_catch_ups().len(), 1);
        assert_eq!(scene.0.doubt(&watch), FollowUp::Statuses);
        let follow_up = scene.0.report(&watch, Status::SYNCED);
        scene.follow_up(WIDE, follow_up);
    }
    assert_ne!(scene.watch(WIDE).serial, watch.serial);
}

/// Passes over `passed` namespaces of one object each, of which `joining` then join, so many
/// `at_once`. Returns the lists that this has taken.
fn keep_joining(passed: usize, joining: usize, at_once: usize) -> (Scene, usize) {
    let mut scene = Scene::new();
    scene.view(all_but(&["n*"]));
    scene.list(WIDE, 1, &[]);
    let paths = Vec::from_iter((0..passed).map(|number| format!("n{number}/x")));
    for path in &paths {
        scene.event(path, 2);
    }
    let all = Vec::from_iter(paths.iter().map(|path| (path.as_str(), 2)));
    let mut lists = 0;
    for first in (0..joining).step_by(at_once) {
        let names = (first..first + at_once).map(|number| format!("n{number}"));
        let view = scene.view(Namespaces::named(names));
        while let Some(id) = scene.start_catch_ups().pop() {
            lists += 1;
            scene.catch_up(&id, 2, &all);
        }
        assert_eq!(scene.state(&view), State::Synced);
    }
    (scene, lists)
}

#[test]
fn namespaces_that_keep_joining_are_all_kept_for_a_while() {
    let (mut scene, lists) = keep_joining(100, 60, 1);
    assert_eq!(lists, 17);
    scene.0.end_rush_if_over(Instant::now());
    assert_eq!(scene.0.table.objects(), 100);
    scene
        .0
        .end_rush_if_over(Instant::now() + Duration::from_secs(31));
    assert_eq!(scene.0.table.objects(), 60);
}

#[test]
fn namespaces_that_keep_joining_in_crowds_take_two_cluster_wide_lists() {
    let (_, lists) = keep_joining(400, 400, 40);
    assert_eq!(lists, 2);
}

#[test]
fn namespaces_that_come_and_go_are_not_remembered_for_ever() {
    let mut scene = Scene::new();
    scene.view(all_but(&["n*"]));
    scene.list(WIDE, 1, &[]);
    let watch = scene.watch(WIDE);
    for number in 0..=20_000 {
        assert!(!scene.0.wide_watch_needs_list());
        scene.0.intake.pass_over(&format!("n{number}"));
    }
    scene.replan();
    assert_ne!(scene.watch(WIDE).serial, watch.serial);
    scene.list(WIDE, 2, &[]);
    assert_eq!(scene.0.intake.namespaces().count(), 0);
}
