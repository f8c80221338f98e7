//! What is known of one quota over time, and which of its drifts are due. Nothing here does I/O.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ResourceQuota;
use tokio::time::Instant;

use super::{
    in_flight::{InFlightCharges, LONGEST_WRITE, Opening, correction},
    zone::Terms,
};
use crate::{
    cache::Entry,
    crds::Mode,
    quota::{
        census::Balance,
        values::{Amounts, Limits, Quantity, Usage, is_kubernetes_key},
    },
};

/// A burst of writes ends as a burst, and each look counts a whole namespace.
const SHORTEST_WAIT: Duration = Duration::from_millis(500);
/// Each write can make Kubernetes' admission lose a race, and it tries only a few times.
const PUBLISH_EVERY: Duration = Duration::from_millis(500);

/// One quota. `entry`, `limits` and `in_flight` change together, so they are always of one version.
pub(super) struct QuotaState {
    entry: Entry<ResourceQuota>,
    limits: Arc<Limits>,
    /// For exactly the keys that admission charges.
    in_flight: BTreeMap<String, InFlightCharges>,
    /// When a version of the quota may last have been skipped.
    gap: Option<Instant>,
    /// Since when each key has needed a correction.
    drifting_since: BTreeMap<String, Instant>,
    /// Since when `status.hard` has differed from `spec.hard`.
    outdated_since: Option<Instant>,
    /// The values of our own last write.
    written: Amounts,
    /// When a key that is not Kubernetes' own was last written.
    published: Option<Instant>,
    /// The drifts that an Event has been raised for, with what was recorded then.
    reported: BTreeMap<String, Option<Quantity>>,
    replenishments: BTreeMap<String, u64>,
    /// Whether the last count lacked something, so that a change of a view's status is worth another.
    pub awaits_views: bool,
}

/// What may have to be written to a quota, before the server has confirmed it.
///
/// Only [`QuotaState::propose`] makes one, so what is in flight always belongs to the version in
/// `quota`.
#[derive(Debug)]
pub(super) struct Proposal {
    pub quota: Entry<ResourceQuota>,
    pub limits: Arc<Limits>,
    /// The keys of Kubernetes' own whose drift has lasted, each with the most that is in flight.
    pub due: BTreeMap<String, Option<Quantity>>,
    /// Whether `status.hard` has been out of date for long enough.
    pub is_hard_due: bool,
    /// When more can be due without any change of the quota or its objects.
    pub again_in: Option<Duration>,
}

impl Proposal {
    fn look_again_in(&mut self, wait: Duration) {
        self.again_in = Some(self.again_in.map_or(wait, |other| other.min(wait)));
    }
}

/// The times that one look at a quota goes by.
#[derive(Clone, Copy)]
struct Timing {
    now: Instant,
    grace: Duration,
    /// Since when every version of the quota has been seen. `None` while its watch is broken.
    unbroken_since: Option<Instant>,
}

/// How far the drift of one key has come.
enum Stage {
    /// All of it may be in flight, now and after the grace period.
    Explained {
        wait: Duration,
    },
    Waiting {
        since: Instant,
        wait: Duration,
    },
    Due {
        since: Instant,
        in_flight: Option<Quantity>,
    },
}

impl QuotaState {
    pub fn new(entry: Entry<ResourceQuota>, limits: Limits, now: Instant) -> Self {
        Self {
            entry,
            in_flight: without_history(&limits, now),
            limits: limits.into(),
            gap: None,
            drifting_since: BTreeMap::new(),
            outdated_since: None,
            written: Amounts::new(),
            published: None,
            reported: BTreeMap::new(),
            replenishments: BTreeMap::new(),
            awaits_views: true,
        }
    }

    pub fn limits(&self) -> &Arc<Limits> {
        &self.limits
    }

    /// Takes the next version of the same quota.
    pub fn update(&mut self, entry: Entry<ResourceQuota>, limits: Limits, now: Instant) {
        self.entry = entry;
        let before = std::mem::replace(&mut self.limits, limits.into());
        let mut known = std::mem::take(&mut self.in_flight);
        for (key, used) in in_force(&self.limits) {
            let mut charges = known
                .remove(key)
                .unwrap_or_else(|| InFlightCharges::open(used, now, Opening::CameIntoForce));
            charges.record(used, now);
            self.in_flight.insert(key.clone(), charges);

            // Somebody else has just recounted, and gets the grace period again.
            let has_fallen = before
                .recorded
                .get(key)
                .is_some_and(|earlier| used < *earlier);
            if has_fallen && self.written.get(key) != Some(&used) {
                self.drifting_since.remove(key);
            }
        }
        if before.scopes != self.limits.scopes {
            self.in_flight = without_history(&self.limits, now);
        }
        self.replenishments
            .retain(|key, _| self.limits.hard.contains_key(key));
    }

    /// Notes that versions may have been skipped, and with them a rise.
    pub fn note_gap(&mut self, now: Instant) {
        self.gap = Some(now);
    }

    /// Notes a new object with the usage that admission has charged for it.
    pub fn note_created(&mut self, uid: &str, created: Instant, usage: &Usage) {
        for (key, charges) in &mut self.in_flight {
            charges.arrive(uid, created, usage.amount(key));
        }
    }

    /// Notes what is about to be written, so that it is not taken for somebody else's recount.
    pub fn note_writing(&mut self, used: &Amounts) {
        self.written = used.clone();
    }

    pub fn note_replenished(&mut self, key: &str) {
        *self.replenishments.entry(key.into()).or_default() += 1;
    }

    pub fn note_reported(&mut self, key: &str, recorded: Option<Quantity>) {
        self.reported.insert(key.into(), recorded);
    }

    pub fn replenishments(&self, key: &str) -> u64 {
        self.replenishments.get(key).copied().unwrap_or(0)
    }

    /// How long keys that are not Kubernetes' own have to wait. With `None` they count as published now.
    pub fn wait_to_publish(&mut self, now: Instant) -> Option<Duration> {
        let wait = self
            .published
            .and_then(|at| PUBLISH_EVERY.checked_sub(now - at));
        if wait.is_none() {
            self.published = Some(now);
        }
        wait
    }

    /// Times the drifts in a fresh count of the present version.
    pub fn propose(
        &mut self,
        balances: &[Balance],
        terms: Terms,
        unbroken_since: Option<Instant>,
        now: Instant,
    ) -> Proposal {
        let timing = Timing {
            now,
            grace: terms.grace,
            unbroken_since: unbroken_since.map(|since| since.max(self.gap.unwrap_or(since))),
        };
        let mut proposal = Proposal {
            quota: self.entry.clone(),
            limits: self.limits.clone(),
            due: BTreeMap::new(),
            is_hard_due: false,
            again_in: None,
        };
        self.time_drifts(balances, timing, &mut proposal);
        self.time_hard(timing, &mut proposal);

        // A drift that is only reported is due once, until it ends or something else is recorded.
        self.reported.retain(|key, recorded| {
            let balance = balances.iter().find(|balance| balance.key == *key);
            balance.is_some_and(|balance| balance.drifts() && balance.recorded == *recorded)
        });
        proposal.due.retain(|key, _| {
            terms.mode_for(&self.limits, key) == Mode::Replenish || !self.reported.contains_key(key)
        });
        proposal
    }

    fn time_drifts(&mut self, balances: &[Balance], timing: Timing, proposal: &mut Proposal) {
        let mut drifting_since = BTreeMap::new();
        for balance in balances {
            let key = &balance.key;
            let Ok(actual) = balance.actual else { continue };
            if !balance.drifts() || !is_kubernetes_key(key) {
                continue;
            }
            match self.stage(key, balance.recorded, actual, timing) {
                Stage::Explained { wait } => proposal.look_again_in(wait),
                Stage::Waiting { since, wait } => {
                    drifting_since.insert(key.clone(), since);
                    proposal.look_again_in(wait);
                }
                Stage::Due { since, in_flight } => {
                    drifting_since.insert(key.clone(), since);
                    proposal.due.insert(key.clone(), in_flight);
                }
            }
        }
        self.drifting_since = drifting_since;
    }

    fn stage(
        &self,
        key: &str,
        recorded: Option<Quantity>,
        actual: Quantity,
        timing: Timing,
    ) -> Stage {
        let Timing { now, grace, .. } = timing;
        // Looking ahead lets the grace period and the wait for writes in flight run side by side.
        let after_grace = self.in_flight_at(key, now + grace, timing);
        if correction(recorded, actual, after_grace).is_none() {
            return Stage::Explained {
                wait: self.until_less_in_flight(key, now + grace, timing),
            };
        }
        let since = self.drifting_since.get(key).copied().unwrap_or(now);
        if now < since + grace {
            return Stage::Waiting {
                since,
                wait: since + grace - now,
            };
        }

        let in_flight = self.in_flight_at(key, now, timing);
        let wait = self.until_less_in_flight(key, now, timing);
        // Leaks come in bursts, and one write is better than one for each.
        let patience_ends = since + 2 * grace;
        if after_grace < in_flight && now < patience_ends {
            return Stage::Waiting {
                since,
                wait: wait.min(patience_ends - now),
            };
        }
        match correction(recorded, actual, in_flight) {
            Some(_) => Stage::Due { since, in_flight },
            None => Stage::Waiting { since, wait },
        }
    }

    fn in_flight_at(&self, key: &str, at: Instant, timing: Timing) -> Option<Quantity> {
        match self.in_flight.get(key) {
            Some(charges) => charges.in_flight(at, timing.now, timing.unbroken_since?),
            // Nothing is charged to a key that is not in force.
            None => Some(Quantity::ZERO),
        }
    }

    /// How long after `at` less can be in flight. Any news before then brings a look of its own.
    fn until_less_in_flight(&self, key: &str, at: Instant, timing: Timing) -> Duration {
        // A watch that is broken now cannot have been unbroken since any earlier time.
        let unbroken_since = timing.unbroken_since.unwrap_or(timing.now);
        let charges = self.in_flight.get(key);
        match charges.and_then(|charges| charges.next_drop(at, unbroken_since)) {
            Some(drop) => SHORTEST_WAIT.max(drop - at),
            None => LONGEST_WRITE,
        }
    }

    fn time_hard(&mut self, timing: Timing, proposal: &mut Proposal) {
        if self.limits.enforced == self.limits.hard {
            self.outdated_since = None;
            return;
        }
        let due_at = *self.outdated_since.get_or_insert(timing.now) + timing.grace;
        if timing.now < due_at {
            proposal.look_again_in(due_at - timing.now);
        } else {
            proposal.is_hard_due = true;
        }
    }
}

/// The keys that admission charges, with their recorded usage.
fn in_force(limits: &Limits) -> impl Iterator<Item = (&String, Quantity)> {
    let enforced = limits.enforced.keys().filter(|key| is_kubernetes_key(key));
    enforced.filter_map(|key| Some((key, *limits.recorded.get(key)?)))
}

fn without_history(limits: &Limits, now: Instant) -> BTreeMap<String, InFlightCharges> {
    in_force(limits)
        .map(|(key, used)| {
            (
                key.clone(),
                InFlightCharges::open(used, now, Opening::FoundInForce),
            )
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        cache::Reach,
        quota::{
            replenish::Zone,
            tests::{entry, limits},
        },
    };

    /// A quota that is first seen at 0, with a grace of 2 s. Times are in seconds.
    struct Scene {
        origin: Instant,
        state: QuotaState,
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
            let state =
                QuotaState::new(entry::<ResourceQuota>(quota).cast(), limits(quota), origin);
            Self {
                origin,
                state,
                mode: Mode::Replenish,
                unbroken_since: Some(origin),
            }
        }

        fn at(&self, second: f64) -> Instant {
            self.origin + Duration::from_secs_f64(second)
        }

        fn update(&mut self, second: f64, quota: &str) {
            let entry = entry::<ResourceQuota>(quota).cast();
            self.state.update(entry, limits(quota), self.at(second));
        }

        /// Looks at the quota while every key has this actual usage.
        fn propose(&mut self, second: f64, actual: i64) -> Proposal {
            let limits = self.state.limits().clone();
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
            match (proposal.due.values().next(), proposal.again_in) {
                (Some(in_flight), _) => Due {
                    in_flight: in_flight.map(Quantity::to_f64),
                },
                (None, Some(wait)) => Wait(wait.as_secs_f64()),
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
            [101.0, 102.0].map(|now| scene.propose(now, 3).is_hard_due),
            [false, true]
        );
    }

    #[test]
    fn a_proposal_carries_the_last_version_that_was_seen() {
        let mut scene = Scene::new(&pods(3));
        scene.update(
            1.0,
            &format!("metadata: {{resourceVersion: '7'}}\n{}", pods(4)),
        );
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
}
