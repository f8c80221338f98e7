//! The runs of the model, and what has to hold of them.

use std::{sync::LazyLock, time::Duration};

use tokio::time::Instant;

use super::{
    controller::{Controller, Flaw, time},
    server::{SECOND, Server},
};
use crate::quota::replenish::in_flight::{InFlightCharges, Opening};

const SEEDS: u64 = 1000;
const BUSY_UNTIL: u64 = 240 * SECOND;
const END: u64 = BUSY_UNTIL + 130 * SECOND;

/// The ticks of what happens once in a run.
struct Plot {
    restart: u64,
    backup: u64,
    /// The API server stops, which breaks the watches, and etcd is restored.
    restore: u64,
    /// The API server is back, and users write again.
    reopening: u64,
    relist: u64,
}

impl Plot {
    fn new(rng: &mut fastrand::Rng) -> Self {
        let backup = rng.u64(1..BUSY_UNTIL - 80 * SECOND);
        // A short loss makes it likely that a version is soon used again.
        let longest_loss = [2 * SECOND, 40 * SECOND][rng.usize(..2)];
        let restore = backup + rng.u64(1..longest_loss);
        let reopening = restore + rng.u64(..5 * SECOND);
        Self {
            restart: rng.u64(..BUSY_UNTIL),
            backup,
            restore,
            reopening,
            relist: reopening + rng.u64(..30 * SECOND),
        }
    }
}

struct Outcome {
    overshot: bool,
    /// Whether all leaks were given back in the end.
    released: bool,
}

fn run(seed: u64, flaw: Option<Flaw>) -> Outcome {
    let mut rng = fastrand::Rng::with_seed(seed);
    let origin = Instant::now() + Duration::from_secs(1000);
    let pace = rng.u64(2..40);
    let clock_lead = rng.u64(..=SECOND);
    let plot = Plot::new(&mut rng);
    let mut server = Server::new();
    let mut backup = server.etcd.clone();
    let mut controller = Controller::start(&server, flaw, origin, 0);
    // The watch of the quotas, that of the objects, and the turn.
    let mut stalled_until = [0; 3];
    for tick in 1..END {
        let now = time(origin, tick);
        if tick == plot.backup {
            backup = server.etcd.clone();
        }
        if tick == plot.restore {
            server.restore(backup.clone());
            controller.lose_watches();
        }
        if (plot.restore..plot.reopening).contains(&tick) {
            continue;
        }
        if tick < BUSY_UNTIL && rng.u64(..pace) == 0 {
            server.act(tick, &mut rng);
        }
        server.land(tick, clock_lead);

        if tick == plot.relist {
            controller.relist(&server, now);
        }
        if tick == plot.restart {
            controller = Controller::start(&server, flaw, origin, tick);
        }
        if tick < BUSY_UNTIL && rng.u64(..300) == 0 {
            stalled_until[rng.usize(..2)] = tick + rng.u64(..60 * SECOND);
        }
        if tick < BUSY_UNTIL && rng.u64(..100) == 0 {
            stalled_until[2] = tick + rng.u64(..10 * SECOND);
        }
        if tick >= stalled_until[0] {
            controller.watch_quotas(&server, now);
        }
        if tick >= stalled_until[1] {
            controller.watch_objects(&server);
        }
        if tick >= stalled_until[2] && rng.bool() {
            controller.take_step(&mut server, now);
        }
    }
    Outcome {
        overshot: server.has_overshot,
        released: server.etcd.recorded() == server.etcd.actual(),
    }
}

/// By seed. The runs are slow, so two tests share them.
static OUTCOMES: LazyLock<Vec<Outcome>> =
    LazyLock::new(|| (0..SEEDS).map(|seed| run(seed, None)).collect());

fn is_caught(flaw: Flaw) -> bool {
    (0..SEEDS).any(|seed| run(seed, Some(flaw)).overshot)
}

#[test]
fn no_correction_records_less_than_is_stored() {
    let failing_seed = OUTCOMES.iter().position(|outcome| outcome.overshot);
    assert_eq!(failing_seed, None);
}

#[test]
fn every_leak_is_released_in_the_end() {
    let failing_seed = OUTCOMES.iter().position(|outcome| !outcome.released);
    assert_eq!(failing_seed, None);
}

#[test]
fn the_model_catches_a_controller_that_trusts_a_consistent_list() {
    assert!(is_caught(Flaw::TrustsTheList));
}

#[test]
fn the_model_catches_a_shared_read_that_began_before_a_quotas_version_was_taken() {
    assert!(is_caught(Flaw::JoinsAReadUnderWay));
}

#[test]
fn the_model_catches_a_turn_that_goes_on_across_a_restore() {
    assert!(is_caught(Flaw::WritesAcrossABreak));
}

#[test]
fn the_model_catches_a_history_that_is_kept_across_a_restore() {
    assert!(is_caught(Flaw::KeepsHistoryAcrossARelist));
}

#[test]
fn a_leak_is_released_in_time_amid_steady_creates() {
    let origin = Instant::now() + Duration::from_secs(1000);
    let at = |seconds: f64| origin + Duration::from_secs_f64(seconds);
    let mut charges = InFlightCharges::open(0.into(), at(0.0), Opening::FoundInForce);
    let mut used = 2;
    charges.record(used.into(), at(100.0));
    for create in (0..14).map(|n| 100.4 + 3.0 * f64::from(n)) {
        used += 1;
        charges.record(used.into(), at(create));
        charges.arrive(&create.to_string(), at(create.floor() - 1.0), 1.into());
    }
    let in_flight = |seconds| charges.in_flight(at(seconds), at(seconds), at(0.0));
    assert_eq!(
        [in_flight(139.9), in_flight(140.0), in_flight(140.4)],
        [2, 1, 0].map(|amount| Some(amount.into()))
    );
    assert_eq!(charges.in_flight(at(150.0), at(150.0), at(111.0)), None);
}
