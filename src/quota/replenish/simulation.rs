//! A seeded model of admission, late watches and restarts, against which corrections must be safe.

use std::{collections::BTreeMap, sync::LazyLock, time::Duration};

use tokio::time::Instant;

use super::in_flight::{InFlightCharges, Opening, correction};
use crate::quota::values::Quantity;

const HARD: i64 = 12;
/// Time moves in tenths of a second.
const SECOND: u64 = 10;
const BUSY_UNTIL: u64 = 200 * SECOND;
const END: u64 = BUSY_UNTIL + 130 * SECOND;

/// An object as its watch first shows it.
struct Created {
    uid: u64,
    /// Its creationTimestamp: whole seconds, by the server's clock.
    stamp: u64,
    size: i64,
}

/// A write that admission has charged. An update lands only on the size that it was made against.
struct Write {
    ends: u64,
    began: u64,
    uid: u64,
    from: Option<i64>,
    size: i64,
    fails: bool,
}

#[derive(Default)]
struct Server {
    /// Every value that `status.used` has had. The position is the resourceVersion.
    used: Vec<i64>,
    sizes: BTreeMap<u64, i64>,
    /// In the order of the watch.
    created: Vec<Created>,
    writes: Vec<Write>,
}

impl Server {
    fn used(&self) -> i64 {
        self.used[self.used.len() - 1]
    }

    fn actual(&self) -> i64 {
        self.sizes.values().sum()
    }

    fn act(&mut self, tick: u64, rng: &mut fastrand::Rng) {
        let existing = rng.choice(self.sizes.clone());
        let (uid, from) = match (rng.u8(..4), existing) {
            (0, Some((uid, _))) => return self.sizes.retain(|other, _| *other != uid),
            (1, Some((uid, size))) => (uid, Some(size)),
            _ => (tick, None),
        };
        let size = rng.i64(1..4);
        let charge = (size - from.unwrap_or(0)).max(0);
        if self.used() + charge <= HARD {
            if charge > 0 {
                self.used.push(self.used() + charge);
            }
            let takes = if rng.u8(..4) == 0 {
                rng.u64(..34 * SECOND)
            } else {
                rng.u64(..3)
            };
            self.writes.push(Write {
                ends: tick + takes,
                began: tick,
                uid,
                from,
                size,
                fails: rng.u8(..4) == 0,
            });
        }
    }

    fn land(&mut self, tick: u64, clock_lead: u64) {
        for write in self.writes.extract_if(.., |write| write.ends <= tick) {
            if write.fails || self.sizes.get(&write.uid).copied() != write.from {
                continue;
            }
            self.sizes.insert(write.uid, write.size);
            if write.from.is_none() {
                let stamp = (write.began + clock_lead) / SECOND * SECOND;
                self.created.push(Created {
                    uid: write.uid,
                    stamp,
                    size: write.size,
                });
            }
        }
    }
}

/// What the controller takes to be in flight.
#[derive(Clone, Copy)]
enum Method {
    BoundInFlight,
    TrustTheList,
}

/// How far a correction has come. The server moves on between the steps.
enum Step {
    Idle,
    Proposed {
        version: usize,
        in_flight: Option<Quantity>,
    },
    Confirmed {
        version: usize,
        value: Quantity,
    },
}

/// The replenisher, with watches that may be late.
struct Controller {
    origin: Instant,
    started: Instant,
    charges: InFlightCharges,
    versions_seen: usize,
    objects_seen: usize,
    step: Step,
}

fn time(origin: Instant, tick: u64) -> Instant {
    origin + Duration::from_millis(tick * 1000 / SECOND)
}

impl Controller {
    fn start(server: &Server, origin: Instant, tick: u64) -> Self {
        let started = time(origin, tick);
        Self {
            origin,
            started,
            charges: InFlightCharges::open(server.used().into(), started, Opening::FoundInForce),
            versions_seen: server.used.len(),
            objects_seen: 0,
            step: Step::Idle,
        }
    }

    fn watch_quota(&mut self, server: &Server, now: Instant) {
        for used in &server.used[self.versions_seen..] {
            self.charges.record((*used).into(), now);
        }
        self.versions_seen = server.used.len();
    }

    fn watch_objects(&mut self, server: &Server) {
        for object in &server.created[self.objects_seen..] {
            let earliest = time(self.origin, object.stamp) - Duration::from_secs(1);
            self.charges
                .arrive(&object.uid.to_string(), earliest, object.size.into());
        }
        self.objects_seen = server.created.len();
    }

    fn take_step(&mut self, server: &mut Server, method: Method, now: Instant) {
        self.step = match self.step {
            Step::Idle => Step::Proposed {
                version: self.versions_seen,
                in_flight: match method {
                    Method::BoundInFlight => self.charges.in_flight(now, now, self.started),
                    Method::TrustTheList => Some(Quantity::ZERO),
                },
            },
            Step::Proposed { version, in_flight } => {
                let recorded = Some(server.used[version - 1].into());
                match correction(recorded, server.actual().into(), in_flight) {
                    Some(value) => Step::Confirmed { version, value },
                    None => Step::Idle,
                }
            }
            Step::Confirmed { version, value } => {
                if version == server.used.len() {
                    server.used.push(value.to_f64() as i64);
                }
                Step::Idle
            }
        };
    }
}

struct Outcome {
    overshot: bool,
    /// Whether all leaks were given back in the end.
    released: bool,
}

fn run(seed: u64, method: Method) -> Outcome {
    let mut rng = fastrand::Rng::with_seed(seed);
    let origin = Instant::now() + Duration::from_secs(1000);
    let pace = rng.u64(2..40);
    let clock_lead = rng.u64(..=SECOND);
    let restart = rng.u64(..BUSY_UNTIL);
    let mut server = Server {
        used: vec![0],
        ..Server::default()
    };
    let mut controller = Controller::start(&server, origin, 0);
    // The watch of the quota, and that of the objects.
    let mut stalled_until = [0, 0];
    let mut overshot = false;
    for tick in 1..END {
        let now = time(origin, tick);
        if tick < BUSY_UNTIL && rng.u64(..pace) == 0 {
            server.act(tick, &mut rng);
        }
        server.land(tick, clock_lead);
        overshot |= server.actual() > HARD;

        if tick == restart {
            controller = Controller::start(&server, origin, tick);
        }
        if tick < BUSY_UNTIL && rng.u64(..300) == 0 {
            stalled_until[rng.usize(..2)] = tick + rng.u64(..60 * SECOND);
        }
        if tick >= stalled_until[0] {
            controller.watch_quota(&server, now);
        }
        if tick >= stalled_until[1] {
            controller.watch_objects(&server);
        }
        if !rng.bool() {
            controller.take_step(&mut server, method, now);
        }
    }
    Outcome {
        overshot,
        released: server.used() == server.actual(),
    }
}

/// By seed. The runs are slow, so two tests share them.
static OUTCOMES: LazyLock<Vec<Outcome>> = LazyLock::new(|| {
    (0..1000)
        .map(|seed| run(seed, Method::BoundInFlight))
        .collect()
});

#[test]
fn no_correction_lets_the_limit_be_overshot() {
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
    assert!((0..20).any(|seed| run(seed, Method::TrustTheList).overshot));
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
