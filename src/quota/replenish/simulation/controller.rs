//! The model's replenisher. It keeps real histories, and the server moves on between its steps.

use std::time::Duration;

use tokio::time::Instant;

use super::server::{QUOTAS, SECOND, Server, covers};
use crate::quota::{
    replenish::{in_flight::correction, state::History},
    values::{Amounts, Limits, Quantity, Usage},
};

const KEY: &str = "pods";

/// A rule of the method that is not kept.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Flaw {
    /// Nothing is taken to be in flight.
    TrustsTheList,
    /// The last quota takes its version after the read, and shares it all the same.
    JoinsAReadUnderWay,
    /// A turn goes on after a break of the watch.
    WritesAcrossABreak,
    /// What was seen of the quotas before a relist still counts.
    KeepsHistoryAcrossARelist,
}

#[derive(Clone, Copy)]
enum Step {
    Propose(usize),
    Read,
    Write(usize),
}

const TURN: [Step; 7] = {
    use Step::{Propose, Read, Write};
    [
        Propose(0),
        Propose(1),
        Propose(2),
        Read,
        Write(0),
        Write(1),
        Write(2),
    ]
};

const TURN_WITH_A_LATECOMER: [Step; 7] = {
    use Step::{Propose, Read, Write};
    [
        Propose(0),
        Propose(1),
        Read,
        Propose(2),
        Write(0),
        Write(1),
        Write(2),
    ]
};

#[derive(Clone, Copy, Default)]
struct Proposal {
    version: usize,
    recorded: i64,
    in_flight: Option<Quantity>,
}

/// How far a turn has come.
#[derive(Default)]
struct Turn {
    steps_taken: usize,
    proposals: [Proposal; QUOTAS],
    read: [i64; QUOTAS],
}

/// One quota as the watch has last shown it.
struct Seen {
    version: usize,
    recorded: i64,
    history: History,
}

pub(super) struct Controller {
    flaw: Option<Flaw>,
    origin: Instant,
    /// When the last list of quotas ended.
    listed: Instant,
    is_watching: bool,
    quotas: [Seen; QUOTAS],
    objects_seen: usize,
    turn: Turn,
}

pub(super) fn time(origin: Instant, tick: u64) -> Instant {
    origin + Duration::from_millis(tick * 1000 / SECOND)
}

fn limits(recorded: i64) -> Limits {
    let amounts = |amount: i64| Amounts::from([(KEY.into(), amount.into())]);
    Limits {
        spares_other_kinds: false,
        namespace: String::new(),
        name: String::new(),
        hard: Amounts::new(),
        enforced: amounts(0),
        recorded: amounts(recorded),
        scopes: Vec::new(),
    }
}

impl Seen {
    fn show(&mut self, version: usize, recorded: i64, now: Instant) {
        self.version = version;
        self.recorded = recorded;
        self.history.update(version as u64, limits(recorded), now);
    }
}

impl Controller {
    pub fn start(server: &Server, flaw: Option<Flaw>, origin: Instant, tick: u64) -> Self {
        let now = time(origin, tick);
        let first_seen = |quota: usize| {
            let version = server.etcd.version(quota);
            let recorded = server.etcd.recorded()[quota];
            Seen {
                version,
                recorded,
                history: History::new(version as u64, limits(recorded), now),
            }
        };
        Self {
            flaw,
            origin,
            listed: now,
            is_watching: true,
            quotas: std::array::from_fn(first_seen),
            objects_seen: 0,
            turn: Turn::default(),
        }
    }

    pub fn lose_watches(&mut self) {
        self.is_watching = false;
        if self.flaw != Some(Flaw::WritesAcrossABreak) {
            self.turn = Turn::default();
        }
    }

    /// A quota is shown again only if it differs, and every object as if it were new.
    pub fn relist(&mut self, server: &Server, now: Instant) {
        for (quota, seen) in self.quotas.iter_mut().enumerate() {
            let version = server.etcd.version(quota);
            let recorded = server.etcd.recorded()[quota];
            if version != seen.version || recorded != seen.recorded {
                seen.show(version, recorded, now);
            }
        }
        self.objects_seen = 0;
        self.is_watching = true;
        if self.flaw != Some(Flaw::KeepsHistoryAcrossARelist) {
            self.listed = now;
        }
    }

    pub fn watch_quotas(&mut self, server: &Server, now: Instant) {
        if !self.is_watching {
            return;
        }
        for (seen, used) in self.quotas.iter_mut().zip(&server.etcd.used) {
            while let Some(recorded) = used.get(seen.version) {
                seen.show(seen.version + 1, *recorded, now);
            }
        }
    }

    pub fn watch_objects(&mut self, server: &Server) {
        if !self.is_watching {
            return;
        }
        for object in &server.etcd.created[self.objects_seen..] {
            let earliest = time(self.origin, object.stamp) - Duration::from_secs(1);
            let mut usage = Usage::default();
            usage.add(KEY, object.size);
            for (quota, seen) in self.quotas.iter_mut().enumerate() {
                if covers(quota, object.uid) {
                    let uid = object.uid.to_string();
                    seen.history.note_created(&uid, earliest, &usage);
                }
            }
        }
        self.objects_seen = server.etcd.created.len();
    }

    pub fn take_step(&mut self, server: &mut Server, now: Instant) {
        // No turn begins while the watch is broken.
        if !self.is_watching && self.turn.steps_taken == 0 {
            return;
        }
        let steps = match self.flaw {
            Some(Flaw::JoinsAReadUnderWay) => TURN_WITH_A_LATECOMER,
            _ => TURN,
        };
        match steps[self.turn.steps_taken] {
            Step::Propose(quota) => self.turn.proposals[quota] = self.propose(quota, now),
            Step::Read => self.turn.read = server.etcd.actual(),
            Step::Write(quota) => {
                let proposal = self.turn.proposals[quota];
                let recorded = Some(proposal.recorded.into());
                let actual = self.turn.read[quota].into();
                if let Some(value) = correction(recorded, actual, proposal.in_flight) {
                    server.replace_status(quota, proposal.version, value.to_f64() as i64);
                }
            }
        }
        self.turn.steps_taken = (self.turn.steps_taken + 1) % steps.len();
    }

    fn propose(&self, quota: usize, now: Instant) -> Proposal {
        let seen = &self.quotas[quota];
        let listed = self.is_watching.then_some(self.listed);
        Proposal {
            version: seen.version,
            recorded: seen.recorded,
            in_flight: match self.flaw {
                Some(Flaw::TrustsTheList) => Some(Quantity::ZERO),
                _ => seen.history.in_flight(KEY, now, now, listed),
            },
        }
    }
}
