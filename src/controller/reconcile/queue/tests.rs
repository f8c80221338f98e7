//! The queue's rules one by one, and its invariants under random use.

use std::collections::HashSet;

use proptest::prelude::*;

use super::*;

const DONE: Outcome = Outcome::Done {
    requeue_after: None,
};
const BACKOFF: Backoff = Backoff {
    min: millis(5),
    max: millis(30),
};

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn requeue(delay: Duration) -> Outcome {
    Outcome::Done {
        requeue_after: Some(delay),
    }
}

/// A queue of numbers, with a clock that the test moves.
struct Fixture {
    queue: Queue<u32>,
    now: Instant,
}

impl Fixture {
    fn new() -> Self {
        Self {
            queue: Queue::new(BACKOFF, Duration::ZERO),
            now: Instant::now(),
        }
    }

    fn add(&mut self, keys: impl IntoIterator<Item = u32>, cause: Cause) {
        for key in keys {
            self.queue.add(key, cause, self.now);
        }
    }

    fn start(&mut self) -> Option<(u32, Cause)> {
        self.queue.start().map(|(key, turn)| (key, turn.cause))
    }

    fn finish(&mut self, key: u32, outcome: Outcome) {
        self.queue.finish(key, outcome, self.now);
    }

    /// Gives a key one whole turn. Returns the time until the next timer.
    fn run(&mut self, key: u32, outcome: Outcome) -> Option<Duration> {
        self.add([key], Cause::Changed);
        assert_eq!(self.start(), Some((key, Cause::Changed)));
        self.finish(key, outcome);
        self.queue.next_timer().map(|at| at - self.now)
    }

    /// Runs every key that can start. Returns them in that order.
    fn drain(&mut self) -> Vec<u32> {
        let mut order = Vec::new();
        while let Some((key, _)) = self.start() {
            self.finish(key, DONE);
            order.push(key);
            assert!(order.len() <= 1000, "the queue does not drain");
        }
        order
    }

    fn advance(&mut self, time: Duration) {
        self.now += time;
        self.queue.fire_timers(self.now);
    }
}

#[test]
fn keys_start_in_the_order_in_which_they_came() {
    for cause in [Cause::Changed, Cause::Listed] {
        let mut test = Fixture::new();
        test.add([3, 1, 2], cause);
        assert_eq!(test.drain(), [3, 1, 2], "{cause:?}");
    }
}

#[test]
fn adding_a_waiting_key_changes_nothing() {
    for (first, second) in [
        (Cause::Changed, Cause::Related),
        (Cause::Changed, Cause::Listed),
        (Cause::Listed, Cause::Resync),
    ] {
        let mut test = Fixture::new();
        let turn = Turn {
            cause: first,
            priority: first.priority(),
            since: test.now,
        };
        test.add([1, 2], first);
        test.advance(millis(1));
        test.add([1], second);
        assert_eq!(test.queue.start(), Some((1, turn)), "{second:?}");
        test.finish(1, DONE);
        assert_eq!(test.drain(), [2], "{second:?}");
    }
}

#[test]
fn changes_to_a_running_key_make_one_more_turn_after_it() {
    let mut test = Fixture::new();
    test.add([1], Cause::Changed);
    test.start().unwrap();
    test.add([1, 1], Cause::Related);
    assert_eq!(test.start(), None);
    test.finish(1, DONE);
    assert_eq!(test.drain(), [1]);
}

#[test]
fn only_lists_or_resyncs_wait_behind_a_later_change() {
    for (cause, order) in [
        (Cause::Listed, [2, 1]),
        (Cause::Resync, [2, 1]),
        (Cause::Changed, [1, 2]),
        (Cause::Related, [1, 2]),
        (Cause::Triggered, [1, 2]),
        (Cause::Requeued, [1, 2]),
        (Cause::Retried, [1, 2]),
    ] {
        let mut test = Fixture::new();
        test.add([1], cause);
        test.add([2], Cause::Changed);
        assert_eq!(test.drain(), order, "{cause:?}");
    }
}

#[test]
fn every_eighth_turn_goes_to_the_backlog() {
    let mut test = Fixture::new();
    test.add([100, 101, 102], Cause::Listed);
    test.add(1..=15, Cause::Changed);
    assert_eq!(
        test.drain(),
        [
            1, 2, 3, 4, 5, 6, 7, 100, 8, 9, 10, 11, 12, 13, 14, 101, 15, 102
        ]
    );
}

#[test]
fn an_empty_backlog_gives_up_its_turn() {
    let mut test = Fixture::new();
    test.add(1..=9, Cause::Changed);
    assert_eq!(test.drain(), [1, 2, 3, 4, 5, 6, 7, 8, 9]);
}

#[test]
fn a_look_at_an_empty_queue_is_no_turn() {
    let mut test = Fixture::new();
    for _ in 1..8 {
        assert_eq!(test.start(), None);
    }
    test.add([1], Cause::Listed);
    test.add([2], Cause::Changed);
    assert_eq!(test.drain(), [2, 1]);
}

#[test]
fn a_change_takes_a_key_out_of_the_backlog() {
    let mut test = Fixture::new();
    test.add([1, 2, 3, 4], Cause::Listed);
    test.add([3], Cause::Related);
    assert_eq!(test.queue.lanes.len(), 4);
    assert_eq!(test.drain(), [3, 1, 2, 4]);
}

#[test]
fn a_key_that_leaves_the_backlog_has_waited_since_it_was_listed() {
    let mut test = Fixture::new();
    let turn = Turn {
        cause: Cause::Related,
        priority: Priority::Normal,
        since: test.now,
    };
    test.add([1], Cause::Listed);
    test.advance(millis(1));
    test.add([1], Cause::Related);
    assert_eq!(test.queue.start(), Some((1, turn)));
}

#[test]
fn depth_is_the_number_of_keys_that_are_owed_a_turn() {
    let mut test = Fixture::new();
    assert_eq!(test.queue.depth(), 0);
    test.add([1, 2, 3, 3], Cause::Changed);
    assert_eq!(test.queue.depth(), 3);
    test.start().unwrap();
    assert_eq!(test.queue.depth(), 2);
    test.finish(1, Outcome::Held);
    assert_eq!(test.queue.depth(), 3);
}

#[test]
fn adds_counts_each_turn_that_came_to_be_owed() {
    let mut test = Fixture::new();
    assert_eq!(test.queue.adds(), 0);
    test.add([1, 2, 2], Cause::Listed);
    test.add([2], Cause::Changed);
    assert_eq!(test.queue.adds(), 2);
    test.drain();
    test.add([1], Cause::Changed);
    assert_eq!(test.queue.adds(), 3);
}

#[test]
fn backoff_doubles_up_to_its_cap() {
    let mut test = Fixture::new();
    for delay in [5, 10, 20, 30, 30] {
        assert_eq!(test.run(1, Outcome::Failed), Some(millis(delay)));
    }
}

#[test]
fn backoff_stays_at_its_cap_after_any_number_of_failures() {
    for failures in [31, 32, 64, u32::MAX] {
        assert_eq!(BACKOFF.delay(failures), BACKOFF.max, "{failures}");
    }
}

#[test]
fn each_key_has_its_own_backoff() {
    let mut test = Fixture::new();
    test.run(1, Outcome::Failed);
    assert_eq!(test.run(1, Outcome::Failed), Some(millis(10)));
    assert_eq!(test.run(2, Outcome::Failed), Some(millis(5)));
}

#[test]
fn success_resets_the_backoff() {
    for success in [DONE, requeue(millis(100))] {
        let mut test = Fixture::new();
        test.run(1, Outcome::Failed);
        test.run(1, Outcome::Failed);
        test.run(1, success);
        assert_eq!(test.run(1, Outcome::Failed), Some(millis(5)));
    }
}

#[test]
fn a_hold_leaves_the_backoff_as_it_is() {
    let mut test = Fixture::new();
    test.run(1, Outcome::Failed);
    assert_eq!(test.run(1, Outcome::Held), None);
    test.queue.release();
    assert_eq!(test.run(1, Outcome::Failed), Some(millis(10)));
}

#[test]
fn a_failed_key_is_retried_exactly_when_its_backoff_ends() {
    let mut test = Fixture::new();
    test.run(1, Outcome::Failed);
    test.advance(millis(4));
    assert_eq!(test.start(), None);
    test.advance(millis(1));
    assert_eq!(test.start(), Some((1, Cause::Retried)));
}

#[test]
fn backoff_goes_on_growing_through_retries() {
    let mut test = Fixture::new();
    test.run(1, Outcome::Failed);
    test.advance(millis(5));
    test.start().unwrap();
    test.finish(1, Outcome::Failed);
    assert_eq!(test.queue.next_timer(), Some(test.now + millis(10)));
}

#[test]
fn a_requeued_key_comes_back_after_its_delay() {
    let mut test = Fixture::new();
    assert_eq!(test.run(1, requeue(millis(100))), Some(millis(100)));
    test.advance(millis(100));
    assert_eq!(test.start(), Some((1, Cause::Requeued)));
}

#[test]
fn every_timer_that_is_due_fires_earliest_first() {
    let mut test = Fixture::new();
    test.run(1, requeue(millis(20)));
    test.run(2, requeue(millis(10)));
    test.run(3, requeue(millis(40)));
    test.advance(millis(30));
    assert_eq!(test.drain(), [2, 1]);
    assert_eq!(test.queue.next_timer(), Some(test.now + millis(10)));
}

#[test]
fn a_turn_cancels_the_timer_of_its_key() {
    let mut test = Fixture::new();
    test.run(1, requeue(millis(10)));
    assert_eq!(test.run(1, DONE), None);
}

#[test]
fn a_change_during_a_failing_turn_does_not_wait_for_the_backoff() {
    let mut test = Fixture::new();
    test.add([1], Cause::Changed);
    test.start().unwrap();
    test.add([1], Cause::Related);
    test.finish(1, Outcome::Failed);
    assert_eq!(test.start(), Some((1, Cause::Related)));
}

#[test]
fn a_delay_too_long_for_the_clock_sets_no_timer() {
    assert_eq!(Fixture::new().run(1, requeue(Duration::MAX)), None);
}

#[test]
fn a_held_key_waits_for_its_release_whatever_changes() {
    let mut test = Fixture::new();
    test.run(1, Outcome::Held);
    test.add([1, 2], Cause::Changed);
    assert_eq!(test.drain(), [2]);
    test.queue.release();
    assert_eq!(test.drain(), [1]);
}

#[test]
fn a_released_key_gets_the_turn_back_that_it_had() {
    let mut test = Fixture::new();
    test.add([1], Cause::Listed);
    let started = test.queue.start().unwrap();
    test.advance(millis(1));
    test.finish(1, Outcome::Held);
    test.queue.release();
    assert_eq!(test.queue.start(), Some(started));
}

#[test]
fn finishing_a_key_that_is_not_running_does_nothing() {
    let mut test = Fixture::new();
    test.add([1], Cause::Changed);
    test.finish(1, Outcome::Failed);
    test.finish(2, Outcome::Failed);
    assert_eq!(test.queue.next_timer(), None);
    assert_eq!(test.drain(), [1]);
}

#[test]
fn a_key_that_is_done_is_forgotten() {
    let mut test = Fixture::new();
    test.run(1, DONE);
    assert_empty(&test.queue);
}

#[test]
fn an_empty_queue_frees_the_memory_of_a_burst() {
    let mut test = Fixture::new();
    test.add(0..1000, Cause::Listed);
    test.drain();
    let capacity = test.queue.owed.capacity();
    assert!((IDLE_CAPACITY..2 * IDLE_CAPACITY).contains(&capacity));
}

#[test]
fn high_priority_goes_first_and_starves_no_other() {
    let mut test = Fixture::new();
    test.add([10], Cause::Listed);
    test.add([20, 21], Cause::Changed);
    for key in 0..7 {
        test.queue
            .add_with(key, Cause::Related, Priority::High, test.now);
    }
    assert_eq!(test.drain(), [0, 1, 2, 20, 3, 4, 5, 10, 6, 21]);
}

#[test]
fn a_debounced_key_waits_until_its_changes_have_stopped() {
    let mut test = Fixture::new();
    test.queue.debounce = millis(10);
    for _ in 0..3 {
        test.add([1], Cause::Changed);
        test.advance(millis(9));
        assert_eq!(test.start(), None);
    }
    test.advance(millis(1));
    assert_eq!(test.drain(), [1]);
}

#[test]
fn a_debounced_key_that_keeps_changing_still_gets_turns() {
    let mut test = Fixture::new();
    test.queue.debounce = millis(10);
    let mut turns = 0;
    for _ in 0..40 {
        test.add([1], Cause::Changed);
        test.advance(millis(5));
        turns += test.drain().len();
    }
    assert_eq!(turns, 2);
}

#[test]
fn a_listed_key_is_not_debounced() {
    let mut test = Fixture::new();
    test.queue.debounce = millis(10);
    test.add([1], Cause::Listed);
    assert_eq!(test.drain(), [1]);
}

#[derive(Debug, Clone)]
enum Step {
    Add(u32, Cause),
    Start,
    Finish(u32, Outcome),
    Release,
    Advance,
}

const KEYS: u32 = 4;

fn step() -> impl Strategy<Value = Step> {
    let cause = prop::sample::select(vec![Cause::Changed, Cause::Listed]);
    let outcomes = vec![DONE, Outcome::Failed, Outcome::Held, requeue(millis(20))];
    let outcome = prop::sample::select(outcomes);
    prop_oneof![
        2 => (0..KEYS, cause).prop_map(|(key, cause)| Step::Add(key, cause)),
        2 => Just(Step::Start),
        4 => (0..KEYS, outcome).prop_map(|(key, outcome)| Step::Finish(key, outcome)),
        1 => Just(Step::Release),
        1 => Just(Step::Advance),
    ]
}

/// A queue beside what its user expects of it.
struct Model {
    test: Fixture,
    running: HashSet<u32>,
    /// The keys that must get another turn, at once or after a timer.
    expected: HashSet<u32>,
}

impl Model {
    fn take(&mut self, step: Step) {
        match step {
            Step::Add(key, cause) => {
                self.expected.insert(key);
                self.test.add([key], cause);
            }
            Step::Start => {
                if let Some((key, _)) = self.test.start() {
                    assert!(self.expected.remove(&key), "{key} runs unasked");
                    assert!(self.running.insert(key), "{key} runs twice at once");
                }
            }
            Step::Finish(key, outcome) => {
                if self.running.remove(&key) && outcome != DONE {
                    self.expected.insert(key);
                }
                self.test.finish(key, outcome);
            }
            Step::Release => self.test.queue.release(),
            Step::Advance => self.test.advance(millis(7)),
        }
        assert_invariants(&self.test.queue);
    }
}

fn assert_invariants(queue: &Queue<u32>) {
    let mut lined_up = 0;
    for (key, owed) in &queue.owed {
        let can_start = !queue.running.contains_key(key)
            && !queue.held.contains(key)
            && queue.settling.of(key).is_none();
        assert_eq!(owed.ticket.is_some(), can_start);
        lined_up += usize::from(can_start);
    }
    assert_eq!(queue.lanes.len(), lined_up);
    for key in 0..KEYS {
        let is_waiting = queue.held.contains(&key) || queue.settling.of(&key).is_some();
        assert!(!is_waiting || queue.owed.contains_key(&key));
        assert!(!queue.running.contains_key(&key) || queue.retries.of(&key).is_none());
    }
}

fn assert_empty(queue: &Queue<u32>) {
    assert!(queue.owed.is_empty() && queue.running.is_empty() && queue.failures.is_empty());
    assert_eq!(queue.retries.len() + queue.settling.len(), 0);
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn keys_get_exactly_the_turns_that_they_are_owed(steps in prop::collection::vec(step(), 0..200), debounce in 0..2u64) {
        let mut model = Model {
            test: Fixture::new(),
            running: HashSet::new(),
            expected: HashSet::new(),
        };
        model.test.queue.debounce = millis(10 * debounce);
        for step in steps {
            model.take(step);
        }
        for round in 0..40 {
            for step in [Step::Release, Step::Advance, Step::Start, Step::Finish(round % KEYS, DONE)] {
                model.take(step);
            }
        }
        assert!(model.expected.is_empty(), "lost: {:?}", model.expected);
        assert_empty(&model.test.queue);
    }
}
