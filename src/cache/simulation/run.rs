//! The faults, and the steps between them.

use std::{sync::Arc, time::Duration};

use fastrand::Rng;
use http::StatusCode;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{
    model::NAMESPACES,
    observer::{Observer, Violation},
    server::{self, Blow, Mishap, Server},
};
use crate::{
    cache::{Cache, Namespaces, Policy, Scope},
    connection::Connection,
};

/// Each world has a new server and a new cache.
const FAULTS_IN_A_WORLD: u64 = 250;
/// Without a lull now and then, every fault would meet views that are already stale.
const FAULTS_BETWEEN_LULLS: u64 = 10;
const NAMES: [&str; 4] = ["w", "x", "y", "z"];
/// A restore that breaks no connection is only noticed if it takes this long.
const SHORTEST_HIDDEN_RESTORE: Duration = Duration::from_secs(15);

#[derive(Debug, Default)]
struct Tally {
    synced_reads: u64,
    restores: u64,
    merged_changes: u64,
}

struct World<'a> {
    rng: Rng,
    server: Arc<Mutex<Server>>,
    cache: Cache,
    observers: Vec<Observer>,
    tally: &'a mut Tally,
}

impl<'a> World<'a> {
    fn new(seed: u64, tally: &'a mut Tally) -> Self {
        // The cache's own jitter comes from this thread's generator.
        fastrand::seed(seed);
        let server = Arc::new(Mutex::new(Server::new(!seed.is_multiple_of(3))));
        let cache = Cache::new(Connection::from_client(server::client(server.clone())));
        let observer = |namespace| Observer::new(cache.follow(Scope::namespace(namespace)));
        Self {
            rng: Rng::with_seed(seed),
            observers: NAMESPACES.map(observer).into(),
            server,
            cache,
            tally,
        }
    }

    async fn run(&mut self, faults: u64) -> Result<(), Violation> {
        self.back_up();
        for number in 1..=faults {
            self.inject_fault();
            let most_steps = if self.rng.u8(..8) == 0 { 50 } else { 8 };
            for _ in 0..self.rng.u8(..most_steps) {
                self.step().await?;
            }
            if number.is_multiple_of(FAULTS_BETWEEN_LULLS) {
                self.recover().await?;
            }
        }
        self.tally.merged_changes += self.observers.iter().map(Observer::merged).sum::<u64>();
        Ok(())
    }

    async fn step(&mut self) -> Result<(), Violation> {
        if self.rng.u8(..3) == 0 {
            self.write();
        }
        sleep(self.up_to(2)).await;
        for observer in &mut self.observers {
            self.tally.synced_reads += observer.check_view(&self.server.lock().model)?;
            observer.check_listener().await?;
        }
        Ok(())
    }

    /// Ends the faults that last, and gives the views two minutes.
    async fn recover(&mut self) -> Result<(), Violation> {
        self.server.lock().mishaps.clear();
        self.server.lock().forbids_wide = false;
        let deadline = Instant::now() + Duration::from_secs(120);
        while let Err(behind) = self.cache.synced(Duration::ZERO).await {
            if Instant::now() > deadline {
                return Err(Violation::Stuck(behind.to_string()));
            }
            self.step().await?;
        }
        Ok(())
    }

    fn up_to(&mut self, seconds: u64) -> Duration {
        Duration::from_millis(self.rng.u64(..seconds * 1000))
    }

    /// Most writes are to the first namespace, so that the last one is quiet for long.
    fn write(&mut self) {
        let mut server = self.server.lock();
        let namespace = NAMESPACES[self.rng.usize(..3).min(self.rng.usize(..3))];
        let name = self.rng.choice(NAMES).unwrap();
        let event = match self.rng.u8(..4) {
            0 => server.model.delete(namespace, name),
            1 | 2 => Some(server.model.put(namespace, name)),
            // A write to another resource.
            _ => {
                server.model.data.revision += 1;
                None
            }
        };
        if let Some(event) = event {
            server.publish(&event);
        }
    }

    fn inject_fault(&mut self) {
        match self.rng.u8(..20) {
            0..=5 => self.strike_watches(),
            6..=8 => self.spoil_requests(),
            9 => self.server.lock().compact(),
            10 => self.server.lock().restart(Blow::Cut),
            11 | 12 => self.back_up(),
            13 | 14 => self.restore(),
            15 | 16 => self.change_a_scope(),
            17 => self.stall_a_listener(),
            18 => self.server.lock().forbids_wide = true,
            _ if self.rng.bool() => self.cache.set_policy(Policy::default().paged_lists()),
            _ => self.cache.set_policy(Policy::default().streaming_lists()),
        }
    }

    fn strike_watches(&mut self) {
        let delay = Blow::Delay(self.up_to(40));
        let blows = [Blow::Cut, Blow::End, Blow::Freeze, Blow::Duplicate, delay];
        let blow = self.rng.choice(blows).unwrap();
        self.server.lock().strike(blow, || self.rng.bool());
    }

    fn spoil_requests(&mut self) {
        let mishaps = [
            Mishap::Hang,
            Mishap::Delay(self.up_to(4)),
            Mishap::Delay(self.up_to(40)),
            Mishap::Status(StatusCode::TOO_MANY_REQUESTS),
            Mishap::Status(StatusCode::SERVICE_UNAVAILABLE),
            Mishap::Status(StatusCode::GATEWAY_TIMEOUT),
        ];
        let mishap = self.rng.choice(mishaps).unwrap();
        let times = std::iter::repeat_n(mishap, self.rng.usize(1..5));
        self.server.lock().mishaps.extend(times);
    }

    fn back_up(&mut self) {
        self.server.lock().model.back_up();
        self.close_the_known_gap();
    }

    /// With no watch cache, a restore goes unseen if all that it undoes in a watch's collection are
    /// deletes from before its list. A write after the backup, of an object that stays, rules that out.
    fn close_the_known_gap(&mut self) {
        let mut server = self.server.lock();
        if !server.has_watch_cache {
            for namespace in NAMESPACES {
                let event = server.model.put(namespace, "lasting");
                server.publish(&event);
            }
        }
    }

    /// The server may pass its old version again before any request gets through.
    fn restore(&mut self) {
        self.tally.restores += 1;
        let outage = SHORTEST_HIDDEN_RESTORE + self.up_to(10);
        let mut server = self.server.lock();
        let lost_revision = server.model.data.revision;
        server.model.restore();
        let blows = [Blow::Cut, Blow::End, Blow::Freeze];
        server.restart(self.rng.choice(blows).unwrap());
        if self.rng.bool() {
            server.down_until = Instant::now() + outage;
        } else {
            server.cut_every_connection();
        }
        drop(server);
        if self.rng.bool() {
            while self.server.lock().model.data.revision <= lost_revision {
                self.write();
            }
        }
        self.close_the_known_gap();
    }

    fn change_a_scope(&mut self) {
        let some = Vec::from_iter(NAMESPACES.into_iter().filter(|_| self.rng.bool()));
        let namespaces = match self.rng.u8(..8) {
            0 => Namespaces::all(),
            // These two take a cluster-wide watch that passes namespaces over.
            1 => Namespaces::all().except(some).unwrap(),
            2 => {
                let empty = (0..40).map(|number| format!("empty-{number}"));
                Namespaces::named(empty.chain(some.into_iter().map(String::from)))
            }
            _ => Namespaces::named(some),
        };
        let observer = self.rng.choice(&self.observers).unwrap();
        observer.view.set_namespaces(namespaces);
    }

    /// Now and then for so many changes that they are merged.
    fn stall_a_listener(&mut self) {
        let until = Instant::now() + self.up_to(120);
        let observer = self.rng.choice(&mut self.observers).unwrap();
        observer.stalled_until = until;
        if self.rng.u8(..30) == 0 {
            for _ in 0..3000 {
                self.write();
            }
            self.server.lock().compact();
            self.back_up();
        }
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// Runs one world in a runtime of its own, which ends its tasks.
fn run_world(seed: u64, tally: &mut Tally, prepare: fn(&Cache)) -> Result<(), Violation> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let mut world = World::new(seed, tally);
        prepare(&world.cache);
        world.run(FAULTS_IN_A_WORLD).await
    })
}

#[test]
fn views_stay_true_through_any_faults() {
    let faults = setting("FAULTS", 1500);
    let first_seed = setting("SEED", 1);
    let mut tally = Tally::default();
    for seed in (first_seed..).take(faults.div_ceil(FAULTS_IN_A_WORLD) as usize) {
        if let Err(violation) = run_world(seed, &mut tally, |_| ()) {
            panic!("with SEED={seed}: {violation}");
        }
    }
    // A cache that was never synced would pass every other check.
    assert!(tally.synced_reads > 10 * faults, "{tally:?}");
    assert!(tally.restores > faults / 20, "{tally:?}");
    eprintln!("measured: {faults} faults, {tally:?}");
}

#[tokio::test(start_paused = true)]
async fn with_no_faults_a_quiet_namespace_is_never_listed_again_although_etcd_is_compacted() {
    // The second has no watch cache, and so no bookmarks.
    for seed in [1, 3] {
        let mut tally = Tally::default();
        let world = World::new(seed, &mut tally);
        for _ in 0..12 {
            let revision = world.server.lock().model.data.revision;
            for _ in 0..30 {
                let event = world.server.lock().model.put(NAMESPACES[0], "busy");
                world.server.lock().publish(&event);
                sleep(Duration::from_secs(10)).await;
            }
            world.server.lock().model.compact_to(revision);
        }
        let stats = &world.cache.stats()[world.observers[0].view.resource()];
        assert_eq!((stats.synced, stats.relists, stats.errors), (true, 0, 0));
    }
}

#[test]
fn a_cache_that_does_not_check_after_a_broken_watch_is_caught() {
    let outcome = (1..=4).try_for_each(|seed| {
        run_world(seed, &mut Tally::default(), Cache::skip_checks_for_restores)
    });
    assert!(
        matches!(outcome, Err(Violation::Untrue { .. })),
        "{outcome:?}"
    );
}
