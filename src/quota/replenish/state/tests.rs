//! One quota over time: which of its drifts are due, and when.

use std::time::Duration;

use k8s_openapi::api::core::v1::ResourceQuota;
use tokio::time::Instant;

use super::quota::{Proposal, QuotaState};
use crate::{
    cache::Reach,
    crds::Mode,
    quota::{
        census::Balance,
        replenish::zone::{Terms, Zone},
        tests::{entry, limits},
        values::{Quantity, Usage},
    },
};

/// A quota that is first seen at 0, with a grace of 2 s. Times are in seconds.
struct Scene {
    origin: Instant,
    state: QuotaState,
    version: u64,
    mode: Mode,
    unbroken_since: Option<Instant>,
}

#[derive(Debug, PartialEq)]
enum Outcome {
    Nothing,
    Wait(f64),
    Due { in_flight: Option<f64> },
}
use Outcome::{Due, Nothing, Wait};

const DUE: Outcome = Due {
    in_flight: Some(0.0),
};

fn pods(used: i64) -> String {
    format!(
        "spec: {{hard: {{pods: '9'}}}}\nstatus: {{hard: {{pods: '9'}}, used: {{pods: '{used}'}}}}"
    )
}

impl Scene {
    fn new(quota: &str) -> Self {
        let origin = Instant::now() + Duration::from_secs(1000);
        let state = QuotaState::new(entry::<ResourceQuota>(quota).cast(), limits(quota), origin);
        Self {
            origin,
            state,
            version: 1,
            mode: Mode::Replenish,
            unbroken_since: Some(origin),
        }
    }

    fn at(&self, second: f64) -> Instant {
        self.origin + Duration::from_secs_f64(second)
    }

    /// The watch shows the next version.
    fn update(&mut self, second: f64, quota: &str) {
        self.version += 1;
        self.show(second, &at_version(self.version, quota));
    }

    fn show(&mut self, second: f64, quota: &str) {
        let entry = entry::<ResourceQuota>(quota).cast();
        self.state.update(entry, limits(quota), self.at(second));
    }

    /// Looks at the quota while every key has this actual usage.
    fn propose(&mut self, second: f64, actual: i64) -> Proposal {
        let limits = self.state.limits();
        let balance = |(key, hard): (&String, &Quantity)| Balance {
            key: key.clone(),
            hard: *hard,
            recorded: limits.recorded.get(key).copied(),
            actual: Ok(actual.into()),
        };
        let balances: Vec<_> = limits.hard.iter().map(balance).collect();
        let terms = Terms::of([&Zone::new(Reach::default(), self.mode)], None).unwrap();
        self.state
            .propose(&balances, terms, self.unbroken_since, self.at(second))
    }

    fn look(&mut self, second: f64, actual: i64) -> Outcome {
        let proposal = self.propose(second, actual);
        match (proposal.due.keys.values().next(), proposal.due.more_at) {
            (Some(in_flight), _) => Due {
                in_flight: in_flight.map(Quantity::to_f64),
            },
            (None, Some(at)) => Wait((at - self.at(second)).as_secs_f64()),
            (None, None) => Nothing,
        }
    }
}

#[test]
fn a_quota_without_a_drift_is_not_looked_at_again() {
    assert_eq!(Scene::new(&pods(3)).look(100.0, 3), Nothing);
}

#[test]
fn a_drift_is_due_after_the_grace_period() {
    let mut scene = Scene::new(&pods(3));
    assert_eq!(
        [100.0, 101.5, 102.0].map(|now| scene.look(now, 1)),
        [Wait(2.0), Wait(0.5), DUE]
    );
}

#[test]
fn a_drift_that_comes_back_gets_the_grace_period_again() {
    let mut scene = Scene::new(&pods(3));
    scene.look(100.0, 1);
    scene.look(101.0, 3);
    assert_eq!(scene.look(102.0, 1), Wait(2.0));
}

#[test]
fn a_leak_takes_two_waits_that_end_40_s_after_its_charge() {
    let mut scene = Scene::new(&pods(1));
    scene.update(100.0, &pods(2));
    assert_eq!(
        [100.0, 138.0, 140.0].map(|now| scene.look(now, 1)),
        [Wait(38.0), Wait(2.0), DUE]
    );
}

#[test]
fn a_wait_for_writes_in_flight_is_at_least_half_a_second() {
    let mut scene = Scene::new(&pods(1));
    scene.update(100.0, &pods(2));
    assert_eq!(scene.look(137.75, 1), Wait(0.5));
}

#[test]
fn a_recent_charge_stays_in_flight_when_an_old_leak_is_due() {
    let mut scene = Scene::new(&pods(3));
    scene.update(100.0, &pods(4));
    scene.look(100.0, 1);
    assert_eq!(
        scene.look(102.0, 1),
        Due {
            in_flight: Some(1.0)
        }
    );
}

#[test]
fn a_created_object_ends_the_flight_of_its_charge() {
    let mut scene = Scene::new(&pods(1));
    scene.update(100.0, &pods(2));
    let mut usage = Usage::default();
    usage.add("pods", 1);
    scene.state.note_created("a", scene.at(99.0), &usage);
    assert_eq!(
        [101.0, 103.0].map(|now| scene.look(now, 1)),
        [Wait(2.0), DUE]
    );
}

#[test]
fn leaks_that_end_close_together_are_due_together() {
    let mut scene = Scene::new(&pods(1));
    scene.update(100.0, &pods(2));
    scene.update(101.0, &pods(3));
    assert_eq!(
        [138.0, 140.0, 141.0].map(|now| scene.look(now, 1)),
        [Wait(2.0), Wait(1.0), DUE]
    );
}

#[test]
fn a_burst_of_leaks_holds_a_correction_back_for_one_more_grace_period_at_most() {
    let mut scene = Scene::new(&pods(1));
    for (second, used) in [(100.0, 2), (101.0, 3), (102.5, 4)] {
        scene.update(second, &pods(used));
    }
    assert_eq!(
        [138.0, 141.0, 142.0].map(|now| scene.look(now, 1)),
        [
            Wait(2.0),
            Wait(1.0),
            Due {
                in_flight: Some(1.0)
            }
        ]
    );
}

#[test]
fn nothing_is_lowered_for_40_s_after_a_quota_is_first_seen() {
    let mut scene = Scene::new(&pods(3));
    assert_eq!(
        [1.0, 38.0, 40.0].map(|now| scene.look(now, 1)),
        [Wait(37.0), Wait(2.0), DUE]
    );
}

#[test]
fn nothing_is_lowered_for_40_s_after_a_gap() {
    let mut scene = Scene::new(&pods(3));
    scene.state.note_gap(scene.at(100.0));
    assert_eq!(scene.look(110.0, 1), Wait(28.0));
}

#[test]
fn nothing_is_lowered_for_40_s_after_a_change_of_scopes() {
    let mut scene = Scene::new(&pods(3));
    scene.update(
        100.0,
        &pods(3).replace("spec: {", "spec: {scopes: [BestEffort], "),
    );
    assert_eq!(scene.look(110.0, 1), Wait(28.0));
}

#[test]
fn nothing_is_lowered_while_the_watch_is_broken() {
    let mut scene = Scene::new(&pods(3));
    scene.unbroken_since = None;
    assert_eq!(
        [100.0, 200.0].map(|now| scene.look(now, 1)),
        [Wait(38.0), Wait(38.0)]
    );
}

#[test]
fn a_low_value_is_raised_without_a_history() {
    let mut scene = Scene::new(&pods(1));
    assert_eq!(
        [0.0, 2.0].map(|now| scene.look(now, 3)),
        [Wait(2.0), Due { in_flight: None }]
    );
}

#[test]
fn a_key_that_comes_into_force_has_nothing_in_flight() {
    let mut scene = Scene::new("spec: {hard: {pods: '9'}}");
    scene.update(100.0, &pods(3));
    assert_eq!(
        [100.0, 102.0].map(|now| scene.look(now, 1)),
        [Wait(2.0), DUE]
    );
}

#[test]
fn only_somebody_elses_recount_restarts_the_grace_period() {
    for (written, expected) in [(7, Wait(2.0)), (2, DUE)] {
        let mut scene = Scene::new(&pods(3));
        scene.look(100.0, 1);
        scene
            .state
            .note_writing(&[("pods".into(), written.into())].into());
        scene.update(101.0, &pods(2));
        assert_eq!(scene.look(102.0, 1), expected);
    }
}

#[test]
fn a_drift_is_reported_once_for_each_recorded_value() {
    let mut scene = Scene::new(&pods(3));
    scene.mode = Mode::Report;
    scene.look(100.0, 1);
    scene.state.note_reported("pods", Some(3.into()));
    assert_eq!(scene.look(102.0, 1), Nothing);
    scene.update(103.0, &pods(4));
    assert_eq!(
        scene.look(103.0, 1),
        Due {
            in_flight: Some(1.0)
        }
    );
}

#[test]
fn a_reported_drift_is_still_corrected() {
    let mut scene = Scene::new(&pods(3));
    scene.look(100.0, 1);
    scene.state.note_reported("pods", Some(3.into()));
    assert_eq!(scene.look(102.0, 1), DUE);
}

#[test]
fn a_key_that_is_not_kubernetes_own_is_not_timed() {
    assert_eq!(
        Scene::new(&pods(3).replace("pods", "x.io/k")).look(100.0, 1),
        Nothing
    );
}

#[test]
fn an_outdated_hard_is_due_after_the_grace_period() {
    let mut scene = Scene::new(&pods(3).replacen('9', "8", 1));
    assert_eq!(scene.look(100.0, 3), Wait(2.0));
    assert_eq!(
        [101.0, 102.0].map(|now| scene.propose(now, 3).due.hard),
        [false, true]
    );
}

#[test]
fn a_proposal_carries_the_last_version_that_was_seen() {
    let mut scene = Scene::new(&pods(3));
    scene.show(1.0, &at_version(7, &pods(4)));
    assert_eq!(scene.propose(1.0, 1).quota.resource_version(), 7);
}

#[test]
fn keys_are_published_twice_a_second_at_most() {
    let mut scene = Scene::new(&pods(3));
    let waits = [0.0, 0.25, 0.75].map(|now| scene.state.wait_to_publish(scene.at(now)));
    assert_eq!(waits, [None, Some(Duration::from_millis(250)), None]);
}

#[test]
fn replenishments_are_counted_while_the_quota_names_the_key() {
    let mut scene = Scene::new(&pods(3));
    scene.state.note_replenished("pods");
    scene.state.note_replenished("pods");
    scene.update(1.0, &pods(1));
    assert_eq!(scene.state.replenishments("pods"), 2);
    scene.update(2.0, "spec: {hard: {cpu: '1'}}");
    assert_eq!(scene.state.replenishments("pods"), 0);
}

/// The same quota at a resourceVersion.
fn at_version(version: u64, quota: &str) -> String {
    format!("metadata: {{resourceVersion: '{version}'}}\n{quota}")
}

/// A quota that has recorded 3 at the version 7 for a long time.
fn before_a_restore() -> Scene {
    Scene::new(&at_version(7, &pods(3)))
}

#[test]
fn nothing_is_lowered_for_40_s_after_a_version_that_is_no_higher() {
    for version in [6, 7] {
        let mut scene = before_a_restore();
        scene.show(100.0, &at_version(version, &pods(2)));
        assert_eq!(
            [100.0, 138.0, 140.0].map(|now| scene.look(now, 1)),
            [Wait(38.0), Wait(2.0), DUE]
        );
    }
}

#[test]
fn nothing_is_lowered_for_40_s_after_a_restore_that_shows_only_as_a_relist() {
    let mut scene = before_a_restore();
    scene.show(100.0, &at_version(8, &pods(2)));
    scene.unbroken_since = Some(scene.at(100.0));
    assert_eq!(scene.look(100.0, 1), Wait(38.0));
}

#[test]
fn a_proposal_carries_the_version_that_a_restore_went_back_to() {
    let mut scene = before_a_restore();
    scene.show(1.0, &at_version(5, &pods(2)));
    assert_eq!(scene.propose(1.0, 1).quota.resource_version(), 5);
}

#[test]
fn an_object_of_before_a_restore_earns_no_credit_after_it() {
    let mut scene = before_a_restore();
    let mut usage = Usage::default();
    usage.add("pods", 1);
    scene.state.note_created("lost", scene.at(99.0), &usage);
    scene.show(100.0, &at_version(5, &pods(2)));
    // As if it had come back with the relist of pods.
    scene.state.note_created("back", scene.at(99.0), &usage);
    scene.show(130.0, &at_version(6, &pods(3)));
    scene.look(138.0, 1);
    assert_eq!(
        scene.look(140.0, 1),
        Due {
            in_flight: Some(1.0)
        }
    );
}

#[test]
fn a_restore_restarts_the_grace_period() {
    let mut scene = before_a_restore();
    scene.look(100.0, 5);
    scene.show(101.0, &at_version(5, &pods(4)));
    assert_eq!(scene.look(102.0, 5), Wait(2.0));
}

#[test]
fn our_write_of_before_a_restore_is_not_taken_for_a_later_recount() {
    let mut scene = before_a_restore();
    scene
        .state
        .note_writing(&[("pods".into(), 2.into())].into());
    scene.show(1.0, &at_version(5, &pods(3)));
    scene.look(100.0, 1);
    scene.show(101.0, &at_version(6, &pods(2)));
    assert_eq!(scene.look(102.0, 1), Wait(2.0));
}

#[test]
fn a_drift_is_reported_again_after_a_restore() {
    let mut scene = before_a_restore();
    scene.mode = Mode::Report;
    scene.state.note_reported("pods", Some(3.into()));
    scene.show(1.0, &at_version(5, &pods(3)));
    scene.look(100.0, 1);
    assert_eq!(scene.look(102.0, 1), DUE);
}

#[test]
fn the_count_of_replenishments_outlasts_a_restore() {
    let mut scene = before_a_restore();
    scene.state.note_replenished("pods");
    scene.show(1.0, &at_version(5, &pods(3)));
    assert_eq!(scene.state.replenishments("pods"), 1);
}

#[test]
fn a_quota_is_settled_only_while_all_is_known_and_right() {
    let mut scene = Scene::new(&pods(3));
    assert!(!scene.state.is_settled());
    let settled = [3, 1, 3].map(|actual| {
        scene.look(100.0, actual);
        scene.state.is_settled()
    });
    assert_eq!(settled, [true, false, true]);

    scene.update(101.0, &pods(3).replacen('9', "8", 1));
    scene.look(101.0, 3);
    assert!(!scene.state.is_settled());
}
