//! One subscriber's change costs its own namespaces, and comes to what a look at all would.

use super::*;
use crate::cache::store::state::statuses::STANDINGS_UPDATED;

fn team(number: usize) -> Namespaces {
    Namespaces::named((0..5).map(|index| format!("team-{number}-{index}")))
}

fn coverage_of(namespaces: &Namespaces) -> Coverage {
    namespaces.filters().first().unwrap().fixed_coverage()
}

/// A view for each team, and one of all their namespaces, which is returned.
fn teams(count: usize) -> (Scene, Viewer) {
    let mut scene = Scene::new();
    let union = scene.view(Namespaces::none());
    for number in 0..count {
        scene.view(team(number));
        scene.edit(&union, coverage_of(&team(number)), Coverage::default());
    }
    (scene, union)
}

fn standings_updated_by(action: impl FnOnce()) -> usize {
    let before = STANDINGS_UPDATED.get();
    action();
    STANDINGS_UPDATED.get() - before
}

#[test]
fn a_team_comes_and_goes_at_the_same_cost_among_few_and_among_many() {
    for wide_state in [State::Synced, State::Forbidden] {
        let costs = [10, 200].map(|count| {
            let (mut scene, union) = teams(count);
            scene.report(WIDE, wide_state);
            standings_updated_by(|| {
                let own = scene.view(team(count));
                scene.edit(&union, coverage_of(&team(count)), Coverage::default());
                scene.edit(&union, Coverage::default(), coverage_of(&team(count)));
                scene.0.unsubscribe(own.id, &|_, _| None);
            })
        });
        assert!(costs[0] > 0 && costs[0] == costs[1], "{costs:?}");
    }
}

#[test]
fn the_status_of_one_watch_is_assessed_only_in_its_namespace() {
    let (mut scene, _) = teams(200);
    scene.report(WIDE, State::Forbidden);
    let cost = standings_updated_by(|| scene.report("team-7-0", State::Forbidden));
    // Once for the team's view, and once for the union.
    assert_eq!(cost, 2);
}

#[test]
fn an_event_is_brought_only_to_the_views_of_its_namespace() {
    let (scene, _) = teams(200);
    assert_eq!(scene.0.audience.of("team-7-0").count(), 2);
}

#[test]
fn the_last_view_of_a_namespace_takes_its_records_along() {
    let mut scene = Scene::new();
    scene.view(Namespaces::named(["a"]));
    let of_b = scene.view(Namespaces::named(["b"]));
    scene.list("a", 1, &[("a/x", 1)]);
    scene.list("b", 2, &[("b/y", 2)]);
    scene.0.unsubscribe(of_b.id, &|_, _| None);
    assert_eq!(scene.keys(), ["a"]);
    assert_eq!(scene.0.table.objects(), 1);
}

#[test]
fn the_members_change_with_a_new_object_and_not_with_an_update_or_elsewhere() {
    let mut scene = Scene::new();
    let view = scene.view(Namespaces::named(["a"]));
    scene.view(Namespaces::named(["b"]));
    scene.list("a", 1, &[("a/x", 1)]);
    let members = &scene.0.subscribers[&view.id].members_changed;
    let members = members.get_or_init(Default::default).subscribe();
    scene.list("a", 2, &[("a/x", 2)]);
    scene.list("b", 3, &[("b/y", 3)]);
    assert!(!members.has_changed().unwrap());
    scene.list("a", 4, &[("a/x", 2), ("a/z", 4)]);
    assert!(members.has_changed().unwrap());
}

const NAMESPACES: usize = 60;

fn random_namespaces(rng: &mut fastrand::Rng) -> Namespaces {
    let first = rng.usize(..NAMESPACES);
    let count = rng.usize(..25);
    let names = (first..first + count).map(|number| format!("n{}", number % NAMESPACES));
    match rng.u8(..12) {
        0 => Namespaces::all(),
        1 => Namespaces::all().except(names).unwrap(),
        _ => Namespaces::named(names),
    }
}

/// Does one thing at random, as a view or as a watch would.
fn random_step(scene: &mut Scene, viewers: &mut Vec<Viewer>, rng: &mut fastrand::Rng) {
    let viewer = rng.choice(0..viewers.len());
    let key = rng.choice(scene.keys()).map(String::from);
    match (rng.u8(..8), viewer, key) {
        (0 | 1, Some(viewer), _) => scene.ask(&viewers[viewer], random_namespaces(rng)),
        (2, Some(viewer), _) => {
            let gone = viewers.swap_remove(viewer);
            scene.0.unsubscribe(gone.id, &|_, _| None);
        }
        (3 | 4, _, Some(key)) => scene.list(&key, 1, &[]),
        (5, _, Some(key)) => scene.report(&key, State::Stale),
        (6, _, Some(key)) => scene.report(&key, State::Forbidden),
        _ => {
            let detail = Detail::ALL[rng.usize(..Detail::ALL.len())];
            viewers.push(scene.view_in(detail, random_namespaces(rng)));
        }
    }
}

/// The watches, and how each viewer does.
fn outline(scene: &Scene, viewers: &[Viewer]) -> String {
    let watches = scene.0.watches.iter();
    let watches = Vec::from_iter(watches.map(|(key, slot)| (key, slot.format.detail)));
    let viewers = Vec::from_iter(viewers.iter().map(|viewer| {
        let subscriber = &scene.0.subscribers[&viewer.id];
        (&subscriber.coverage, &subscriber.standings.behind)
    }));
    format!("{watches:?} {viewers:?}")
}

#[test]
fn changes_by_the_namespace_leave_nothing_for_a_whole_replan_to_do() {
    for seed in 0..30 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut scene = Scene::new();
        let mut viewers = Vec::new();
        for step in 0..100 {
            random_step(&mut scene, &mut viewers, &mut rng);
            assert_eq!(scene.0.needs, scene.0.sum_of_needs(), "{seed}, {step}");
            let before = outline(&scene, &viewers);
            scene.replan();
            assert_eq!(outline(&scene, &viewers), before, "{seed}, {step}");

            let namespace = format!("n{}", rng.usize(..NAMESPACES));
            let audience = Vec::from_iter(scene.0.audience.of(&namespace));
            for (id, subscriber) in &scene.0.subscribers {
                let coverage = &subscriber.coverage;
                let times = audience.iter().filter(|other| *other == id).count();
                let is_concerned = coverage.is_open() || coverage.has_name(&namespace);
                assert_eq!(times, usize::from(is_concerned), "{seed}, {step}");
            }
        }
    }
}
