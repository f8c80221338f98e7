//! A seeded model of admission, late watches and restarts, against which the ledger must be safe.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use crate::quota::{
    Quantity,
    replenish::in_flight::{InFlightCharges, correction},
};

const HARD: i64 = 12;
/// Time moves in tenths of a second.
const SECOND: u64 = 10;
const BUSY_UNTIL: u64 = 200 * SECOND;
const END: u64 = BUSY_UNTIL + 130 * SECOND;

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
    /// UID, creationTimestamp and first size, in the order of the watch.
    created: Vec<(u64, u64, i64)>,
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
            self.used.extend((charge > 0).then(|| self.used() + charge));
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
        for write in self
            .writes
            .extract_if(.., |write| write.ends <= tick)
            .filter(|write| !write.fails)
        {
            if self.sizes.get(&write.uid).copied() == write.from {
                self.sizes.insert(write.uid, write.size);
                let stamp = (write.began + clock_lead) / SECOND * SECOND;
                self.created.extend(
                    write
                        .from
                        .is_none()
                        .then_some((write.uid, stamp, write.size)),
                );
            }
        }
    }
}

/// Returns whether the limit was ever overshot, and whether all leaks were given back in the end.
fn run(seed: u64, trust_the_list: bool) -> (bool, bool) {
    let (mut rng, origin) = (
        fastrand::Rng::with_seed(seed),
        Instant::now() + Duration::from_secs(1000),
    );
    let time = |tick: u64| origin + Duration::from_millis(tick * 100);
    let (pace, clock_lead, restart) = (rng.u64(2..40), rng.u64(..=SECOND), rng.u64(..BUSY_UNTIL));
    let mut server = Server {
        used: vec![0],
        ..Server::default()
    };
    let (mut ledger, mut since) = (InFlightCharges::open(0.into(), time(0), false), time(0));
    let (mut quota_seen, mut objects_seen, mut stalled_until) = (1, 0, [0, 0]);
    // A correction is computed at one moment and written at a later one.
    let (mut reading, mut writing) = (None::<(usize, Option<Quantity>)>, None::<(usize, Quantity)>);
    let mut overshot = false;
    for tick in 1..END {
        let now = time(tick);
        if tick < BUSY_UNTIL && rng.u64(..pace) == 0 {
            server.act(tick, &mut rng);
        }
        server.land(tick, clock_lead);
        overshot |= server.actual() > HARD;

        if tick == restart {
            (ledger, since, quota_seen) = (
                InFlightCharges::open(server.used().into(), now, false),
                now,
                server.used.len(),
            );
            (reading, writing) = (None, None);
        }
        if tick < BUSY_UNTIL && rng.u64(..300) == 0 {
            stalled_until[rng.usize(..2)] = tick + rng.u64(..60 * SECOND);
        }
        if tick >= stalled_until[0] {
            server.used[quota_seen..]
                .iter()
                .for_each(|used| ledger.record((*used).into(), now));
            quota_seen = server.used.len();
        }
        if tick >= stalled_until[1] {
            for (uid, stamp, size) in &server.created[objects_seen..] {
                ledger.arrive(
                    &uid.to_string(),
                    time(*stamp) - Duration::from_secs(1),
                    (*size).into(),
                );
            }
            objects_seen = server.created.len();
        }

        if rng.bool() {
            continue;
        } else if let Some((version, value)) = writing.take() {
            server
                .used
                .extend((version == server.used.len()).then(|| value.to_f64() as i64));
        } else if let Some((version, in_flight)) = reading.take() {
            let recorded = Some(server.used[version - 1].into());
            writing = correction(recorded, server.actual().into(), in_flight)
                .map(|value| (version, value));
        } else {
            reading = Some((
                quota_seen,
                if trust_the_list {
                    Some(0.into())
                } else {
                    ledger.in_flight(now, now, since)
                },
            ));
        }
    }
    (overshot, server.used() == server.actual())
}

#[test]
fn no_correction_lets_the_limit_be_overshot_and_every_leak_is_released() {
    for seed in 0..1000 {
        assert_eq!(run(seed, false), (false, true), "seed {seed}");
    }
}

#[test]
fn the_model_catches_a_controller_that_trusts_a_consistent_list() {
    assert!((0..20).any(|seed| run(seed, true).0));
}

#[test]
fn a_leak_is_released_in_time_amid_steady_creates() {
    let origin = Instant::now() + Duration::from_secs(1000);
    let at = |seconds: f64| origin + Duration::from_secs_f64(seconds);
    let (mut ledger, mut used) = (InFlightCharges::open(0.into(), at(0.0), false), 2);
    ledger.record(used.into(), at(100.0));
    for create in (0..14).map(|n| 100.4 + 3.0 * f64::from(n)) {
        used += 1;
        ledger.record(used.into(), at(create));
        ledger.arrive(&create.to_string(), at(create.floor() - 1.0), 1.into());
    }
    let in_flight = |seconds| ledger.in_flight(at(seconds), at(seconds), at(0.0));
    assert_eq!(
        [in_flight(139.9), in_flight(140.0), in_flight(140.4)],
        [2, 1, 0].map(|amount| Some(amount.into()))
    );
    assert_eq!(ledger.in_flight(at(150.0), at(150.0), at(111.0)), None);
}
