//! Real members in made-up surroundings: an API server in memory, and a clock, a network and a
//! process for each that go wrong on a seed. Time is tokio's, paused.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::Duration,
};

use fastrand::Rng;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use tokio::{
    task::{JoinHandle, LocalSet, spawn_local},
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    lease,
    member::{Member, Surroundings},
};
use crate::controller::leader::election::Election;

const GROUP: &str = "group";
const SECOND: Duration = Duration::from_secs(1);

/// What all replicas share. Every time in it is the true one.
struct World {
    random: Rng,
    leases: BTreeMap<String, Lease>,
    version: u64,
    replicas: BTreeMap<u64, Replica>,
    /// Until when the leader of an election acts.
    elected_until: Instant,
    /// How often a replica has come to hold a shard.
    moves: usize,
    overlaps: Vec<String>,
}

struct Replica {
    count: u32,
    shards: BTreeSet<u32>,
    until: Instant,
    /// When the last turn of each draining shard ends.
    turns_end: BTreeMap<u32, Instant>,
    paused_until: Instant,
    cut_off_until: Instant,
    is_stopping: bool,
}

impl Replica {
    fn held(&self) -> BTreeSet<u32> {
        if Instant::now() < self.until {
            self.shards.clone()
        } else {
            BTreeSet::new()
        }
    }
}

impl World {
    fn put(&mut self, lease: &Lease) -> Option<Lease> {
        let stored = self.leases.get(&lease.name_any());
        if stored.and_then(ResourceExt::resource_version) != lease.resource_version() {
            return None;
        }
        self.version += 1;
        let mut lease = lease.clone();
        lease.metadata.resource_version = Some(self.version.to_string());
        self.leases.insert(lease.name_any(), lease.clone());
        Some(lease)
    }

    /// With two numbers of shards, any two of them may have a namespace in common.
    fn check(&mut self, id: u64) {
        let own = &self.replicas[&id];
        let held = own.held();
        if held.is_empty() {
            return;
        }
        if Instant::now() < self.elected_until {
            self.overlaps.push(format!("{id} and an election's leader"));
        }
        for (other_id, other) in self.replicas.iter().filter(|(other, _)| **other != id) {
            let theirs = other.held();
            if !held.is_disjoint(&theirs) || (other.count != own.count && !theirs.is_empty()) {
                self.overlaps
                    .push(format!("{id} has {held:?}, and {other_id} {theirs:?}"));
            }
        }
    }
}

/// One replica's way to the world.
struct Simulated {
    world: Rc<RefCell<World>>,
    id: u64,
    born: Instant,
    /// How fast its clock runs.
    rate: f64,
}

impl Simulated {
    /// A request may be lost, land and lose its reply, or land long after its sender has given up.
    async fn request<T: 'static>(
        &self,
        act: impl FnOnce(&mut World) -> Option<T> + 'static,
    ) -> Result<T, ()> {
        self.sit_out_pause().await;
        let (is_cut_off, fate, delay) = {
            let world = &mut *self.world.borrow_mut();
            let is_cut_off = Instant::now() < world.replicas[&self.id].cut_off_until;
            (is_cut_off, world.random.u8(..4), world.random.f64())
        };
        if is_cut_off && fate < 2 {
            return Err(());
        }
        let longest = if is_cut_off { 30 * SECOND } else { SECOND / 20 };
        let world = self.world.clone();
        let sent = spawn_local(async move {
            sleep(longest.mul_f64(delay)).await;
            act(&mut world.borrow_mut())
        });
        let reply = sent.await.unwrap();
        sleep(SECOND.mul_f64(delay / 20.0)).await;
        self.sit_out_pause().await;
        reply.filter(|_| !is_cut_off || fate == 3).ok_or(())
    }

    async fn sit_out_pause(&self) {
        let until = self.world.borrow().replicas[&self.id].paused_until;
        sleep_until(until).await;
    }
}

impl Surroundings for Simulated {
    type Error = ();

    fn now(&self) -> Instant {
        self.born + self.born.elapsed().mul_f64(self.rate)
    }

    async fn put(&mut self, lease: &Lease) -> Result<Lease, ()> {
        let lease = lease.clone();
        self.request(move |world| world.put(&lease)).await
    }

    async fn list(&mut self) -> Result<Vec<Lease>, ()> {
        self.request(|world| Some(world.leases.values().cloned().collect()))
            .await
    }

    async fn delete(&mut self, lease: &Lease) -> Result<(), ()> {
        let lease = lease.clone();
        self.request(move |world| {
            world.put(&lease)?;
            world.leases.remove(&lease.name_any()).map(drop)
        })
        .await
    }

    fn hold(&mut self, shards: &BTreeSet<u32>, until: Instant) {
        let world = &mut *self.world.borrow_mut();
        let replica = world.replicas.get_mut(&self.id).unwrap();
        let before = replica.held();
        for shard in before.difference(shards) {
            let is_running = replica
                .turns_end
                .get(shard)
                .is_some_and(|end| Instant::now() < *end);
            if is_running && !shards.is_empty() {
                world
                    .overlaps
                    .push(format!("{} gave up {shard} during a turn", self.id));
            }
        }
        replica.turns_end.retain(|shard, _| shards.contains(shard));
        replica.shards.clone_from(shards);
        replica.until = self.born + (until - self.born).div_f64(self.rate);
        if replica.held() != before {
            world.moves += replica.held().difference(&before).count();
            world.check(self.id);
        }
    }

    fn drain(&mut self, shard: u32) -> bool {
        let world = &mut *self.world.borrow_mut();
        let end = Instant::now() + (3 * SECOND).mul_f64(world.random.f64());
        let replica = world.replicas.get_mut(&self.id).unwrap();
        *replica.turns_end.entry(shard).or_insert(end) <= Instant::now()
    }

    fn is_stopping(&self) -> bool {
        self.world.borrow().replicas[&self.id].is_stopping
    }
}

struct Simulation {
    world: Rc<RefCell<World>>,
    random: Rng,
    running: BTreeMap<u64, (JoinHandle<()>, CancellationToken)>,
    /// How much faster or slower than the true one a clock may run.
    drift: f64,
}

impl Simulation {
    /// Returns the overlaps that `scenario` has led to.
    async fn run(seed: u64, scenario: impl AsyncFnOnce(&mut Self)) -> Vec<String> {
        let mut random = Rng::with_seed(seed);
        let world = World {
            random: random.fork(),
            leases: BTreeMap::new(),
            version: 0,
            replicas: BTreeMap::new(),
            elected_until: Instant::now(),
            moves: 0,
            overlaps: Vec::new(),
        };
        let mut simulation = Self {
            world: Rc::new(RefCell::new(world)),
            random,
            running: BTreeMap::new(),
            drift: 0.15,
        };
        LocalSet::new().run_until(scenario(&mut simulation)).await;
        std::mem::take(&mut simulation.world.borrow_mut().overlaps)
    }

    fn join(&mut self, count: u32) -> u64 {
        let id = self.random.u64(..);
        let now = Instant::now();
        let replica = Replica {
            count,
            shards: BTreeSet::new(),
            until: now,
            turns_end: BTreeMap::new(),
            paused_until: now,
            cut_off_until: now,
            is_stopping: false,
        };
        self.world.borrow_mut().replicas.insert(id, replica);
        let mut around = Simulated {
            world: self.world.clone(),
            id,
            born: now,
            rate: 1.0 + self.drift * (2.0 * self.random.f64() - 1.0),
        };
        let resign = CancellationToken::new();
        let resigned = resign.clone();
        let task = spawn_local(async move {
            let mut member = Member::new(Election::new(GROUP).identity(id.to_string()), count, id);
            while !resigned.is_cancelled() {
                // A paused process may wake to its reply or to its timer first.
                let patience = if around.world.borrow_mut().random.bool() {
                    5
                } else {
                    600
                };
                if timeout(patience * SECOND, member.round(&mut around)).await != Ok(Ok(true)) {
                    resigned.run_until_cancelled(sleep(2 * SECOND)).await;
                }
            }
            let _ = member.leave(&mut around).await;
        });
        self.running.insert(id, (task, resign));
        id
    }

    fn leave(&mut self, id: u64) {
        self.running.remove(&id).unwrap().1.cancel();
    }

    /// It goes on renewing, as a replica does while its last turns run.
    fn begin_to_stop(&mut self, id: u64) {
        let mut world = self.world.borrow_mut();
        world.replicas.get_mut(&id).unwrap().is_stopping = true;
    }

    fn held_by(&self, id: u64) -> BTreeSet<u32> {
        self.world.borrow().replicas[&id].held()
    }

    /// Its hold stays until it lapses, as that of a replica which only seems dead would.
    fn crash(&mut self, id: u64) {
        self.running.remove(&id).unwrap().0.abort();
    }

    fn any(&mut self) -> u64 {
        *self.random.choice(self.running.keys()).unwrap()
    }

    fn disturb(&mut self, count: u32) {
        let id = self.any();
        let until = Instant::now() + (40 * SECOND).mul_f64(self.random.f64());
        match self.random.u8(..6) {
            0 => self.leave(id),
            1 => self.crash(id),
            fault => {
                let mut world = self.world.borrow_mut();
                let replica = world.replicas.get_mut(&id).unwrap();
                let end = if fault < 4 {
                    &mut replica.paused_until
                } else {
                    &mut replica.cut_off_until
                };
                *end = until.max(*end);
                return;
            }
        }
        self.join(count);
    }

    /// Whether the running replicas hold every shard, and no two differ by more than one.
    fn is_even(&self, count: u32) -> bool {
        let world = self.world.borrow();
        let sizes = Vec::from_iter(
            self.running
                .keys()
                .map(|id| world.replicas[id].held().len()),
        );
        let least = count as usize / sizes.len();
        sizes.iter().sum::<usize>() == count as usize
            && sizes.iter().all(|size| (least..=least + 1).contains(size))
    }

    /// Returns how many shards have moved.
    async fn becomes_even(&self, count: u32, seconds: u32) -> usize {
        let before = self.world.borrow().moves;
        let deadline = Instant::now() + seconds * SECOND;
        while !self.is_even(count) {
            assert!(
                Instant::now() < deadline,
                "the shares are uneven after {seconds} s"
            );
            sleep(SECOND / 4).await;
        }
        self.world.borrow().moves - before
    }

    /// A replica that takes part in an election of the group's name, by client-go's rules.
    fn join_election(&self) -> JoinHandle<()> {
        let world = self.world.clone();
        spawn_local(async move {
            let mut seen = (None, Instant::now());
            loop {
                sleep(2 * SECOND).await;
                let world = &mut *world.borrow_mut();
                let mut lease = world
                    .leases
                    .get(GROUP)
                    .cloned()
                    .unwrap_or_else(|| lease::unstored(GROUP, GROUP));
                if seen.0 != lease.resource_version() {
                    seen = (lease.resource_version(), Instant::now());
                }
                let spec = lease.spec.take().unwrap_or_default();
                let holder = spec.holder_identity.as_deref().unwrap_or_default();
                if ["", "elected"].contains(&holder)
                    || seen.1.elapsed() >= lease::duration_of(&spec)
                {
                    lease.spec = Some(lease::spec("elected", 15 * SECOND, world.version as i32));
                    world.put(&lease);
                    world.elected_until = Instant::now() + 10 * SECOND;
                    for id in Vec::from_iter(world.replicas.keys().copied()) {
                        world.check(id);
                    }
                }
            }
        })
    }

    fn has_elected_leader(&self) -> bool {
        Instant::now() < self.world.borrow().elected_until
    }
}

const NONE: [&str; 0] = [];

async fn turmoil(simulation: &mut Simulation, replicas: usize, count: u32, faults: usize) {
    for _ in 0..replicas {
        simulation.join(count);
    }
    for _ in 0..faults {
        sleep((40 * SECOND).mul_f64(simulation.random.f64() / replicas as f64)).await;
        simulation.disturb(count);
    }
    sleep(70 * SECOND).await;
}

#[tokio::test(start_paused = true)]
async fn no_shard_has_two_holders_under_pauses_partitions_and_drift() {
    for seed in 0..40 {
        let overlaps = Simulation::run(seed, async |simulation| {
            let replicas = simulation.random.usize(2..7);
            let count = simulation.random.u32(1..17);
            turmoil(simulation, replicas, count, 30).await;
            simulation.becomes_even(count, 30).await;
        });
        assert_eq!(overlaps.await, NONE, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_hundred_replicas_come_to_even_shares_after_turmoil() {
    let overlaps = Simulation::run(1, async |simulation| {
        turmoil(simulation, 100, 256, 100).await;
        simulation.becomes_even(256, 30).await;
    });
    assert_eq!(overlaps.await, NONE);
}

/// A Lease of 15 s and a deadline of 10 s allow one clock to be half as fast again as another.
#[tokio::test(start_paused = true)]
async fn the_simulation_notices_clocks_that_drift_more_than_the_timing_allows() {
    for seed in 0..40 {
        let overlaps = Simulation::run(seed, async |simulation| {
            simulation.drift = 0.7;
            turmoil(simulation, 4, 8, 30).await;
        });
        if !overlaps.await.is_empty() {
            return;
        }
    }
    panic!("no seed had an overlap");
}

#[tokio::test(start_paused = true)]
async fn a_join_a_leave_and_a_crash_each_move_the_fewest_shards_in_time() {
    for seed in 0..20 {
        let overlaps = Simulation::run(seed, async |simulation| {
            simulation.join(8);
            assert_eq!(simulation.becomes_even(8, 5).await, 8);
            let second = simulation.join(8);
            assert_eq!(simulation.becomes_even(8, 15).await, 4);
            let third = simulation.join(8);
            assert_eq!(simulation.becomes_even(8, 15).await, 2);
            simulation.leave(third);
            assert_eq!(simulation.becomes_even(8, 5).await, 2);
            simulation.crash(second);
            assert_eq!(simulation.becomes_even(8, 25).await, 4);
            sleep(40 * SECOND).await;
            assert_eq!(
                simulation.world.borrow().leases.len(),
                2,
                "its own and the fence"
            );
        });
        assert_eq!(overlaps.await, NONE, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_restarts_after_its_crash_does_not_wait_out_its_old_lease_again() {
    for seed in 0..20 {
        let overlaps = Simulation::run(seed, async |simulation| {
            let [_, crashing] = [simulation.join(8), simulation.join(8)];
            simulation.becomes_even(8, 15).await;
            simulation.crash(crashing);
            simulation.becomes_even(8, 25).await;
            simulation.join(8);
            simulation.becomes_even(8, 11).await;
        });
        assert_eq!(overlaps.await, NONE, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_is_stopping_keeps_its_shards_and_takes_no_more() {
    for seed in 0..20 {
        let overlaps = Simulation::run(seed, async |simulation| {
            let [staying, stopping, leaving] = [(); 3].map(|()| simulation.join(9));
            simulation.becomes_even(9, 20).await;
            let kept = simulation.held_by(stopping);
            simulation.begin_to_stop(stopping);
            sleep(3 * SECOND).await;
            simulation.leave(leaving);
            sleep(6 * SECOND).await;
            assert_eq!(simulation.held_by(stopping), kept);
            assert_eq!(simulation.held_by(staying).len(), 6);
        });
        assert_eq!(overlaps.await, NONE, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_counter_that_somebody_has_raised_hides_no_later_claim() {
    for (seed, raised) in (0..10).zip([1_000_000, i32::MAX].into_iter().cycle()) {
        let overlaps = Simulation::run(seed, async |simulation| {
            for _ in 0..3 {
                simulation.join(6);
            }
            simulation.becomes_even(6, 20).await;
            {
                let mut world = simulation.world.borrow_mut();
                for mut lease in Vec::from_iter(world.leases.values().skip(1).cloned()) {
                    lease.spec.as_mut().unwrap().lease_transitions = Some(raised);
                    world.put(&lease);
                }
            }
            sleep(40 * SECOND).await;
            let id = simulation.any();
            simulation.leave(id);
            simulation.becomes_even(6, 8).await;
            simulation.join(6);
            simulation.becomes_even(6, 15).await;
        });
        assert_eq!(overlaps.await, NONE, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn two_numbers_of_shards_never_overlap_and_the_one_that_is_left_takes_over() {
    for seed in 0..20 {
        let overlaps = Simulation::run(seed, async |simulation| {
            for count in [4, 6, 4, 6] {
                simulation.join(count);
            }
            for _ in 0..20 {
                sleep((10 * SECOND).mul_f64(simulation.random.f64())).await;
                let count = if simulation.random.bool() { 4 } else { 6 };
                simulation.disturb(count);
            }
            for id in Vec::from_iter(simulation.running.keys().copied()) {
                if simulation.world.borrow().replicas[&id].count == 6 {
                    simulation.leave(id);
                    simulation.join(4);
                }
            }
            sleep(70 * SECOND).await;
            simulation.becomes_even(4, 30).await;
        });
        assert_eq!(overlaps.await, NONE, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_election_and_the_shards_take_turns() {
    for seed in 0..20 {
        let overlaps = Simulation::run(seed, async |simulation| {
            let leader = simulation.join_election();
            sleep(3 * SECOND).await;
            turmoil(simulation, 2, 4, 3).await;
            assert!(simulation.has_elected_leader());
            leader.abort();
            simulation.becomes_even(4, 40).await;

            let _standby = simulation.join_election();
            turmoil(simulation, 1, 4, 10).await;
            for id in Vec::from_iter(simulation.running.keys().copied()) {
                if seed % 2 == 0 {
                    simulation.leave(id)
                } else {
                    simulation.crash(id)
                }
                sleep(3 * SECOND).await;
            }
            sleep(if seed % 2 == 0 { 3 } else { 65 } * SECOND).await;
            assert!(simulation.has_elected_leader());
        });
        assert_eq!(overlaps.await, NONE, "seed {seed}");
    }
}
