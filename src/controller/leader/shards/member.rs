//! One replica's part in sharing the shards.
//!
//! ```text
//!        it is free, and our due            no other claim on it
//! none ─────────────────────────▶ claimed ──────────────────────▶ held
//!  ▲ ▲──────── another claim ────────┘ ▲────── past the deadline ──┤
//!  │                                                               │ more than our due
//!  └──────────────── its turns have ended ─────────── draining ◀───┘
//! ```

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use tokio::time::Instant;

use super::{
    fence::Fence,
    lease::{self, Statement},
    peers::{Peers, Span},
    share,
};
use crate::controller::leader::election::Election;

/// The clock, the API server and the workers.
pub(super) trait Surroundings {
    type Error;

    fn now(&self) -> Instant;

    /// Creates a Lease, or replaces it on condition of its resourceVersion.
    async fn put(&mut self, lease: &Lease) -> Result<Lease, Self::Error>;

    /// The group's Leases and its fence, with every write from before this call.
    async fn list(&mut self) -> Result<Vec<Lease>, Self::Error>;

    /// On condition of its resourceVersion.
    async fn delete(&mut self, lease: &Lease) -> Result<(), Self::Error>;

    /// Lets turns run in just these shards, and in none after `until`.
    fn hold(&mut self, shards: &BTreeSet<u32>, until: Instant);

    /// Lets no more turns of a shard start. Returns whether the last has ended.
    fn drain(&mut self, shard: u32) -> bool;

    /// Whether the replica starts no more turns, as it is shutting down.
    fn is_stopping(&self) -> bool;
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Stage {
    Claimed,
    Held,
    Draining,
}

/// Why a replica may not take shards.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub(super) enum Obstacle {
    #[error("{0} leads by an election of this name; the shards start when no such replica is left")]
    Election(String),
    #[error(
        "{identity} has {theirs} shards and this replica {ours}; it waits until no such replica is left"
    )]
    OtherCount {
        identity: String,
        theirs: u32,
        ours: u32,
    },
}

/// A shard that is held or draining has been in every write of `own` since it was claimed.
pub(super) struct Member {
    election: Election,
    count: u32,
    own: Lease,
    /// Whether `own` is as it is stored, which after a failure takes a list.
    knows_own: bool,
    writes: i32,
    stages: BTreeMap<u32, Stage>,
    /// When the shards lapse, unless another round ends before.
    until: Option<Instant>,
    peers: Peers,
    fence: Fence,
    last_asked: Option<Instant>,
    obstacle: Option<Obstacle>,
}

impl Member {
    /// No other replica of the group has this `suffix`.
    pub fn new(election: Election, count: u32, suffix: u64) -> Self {
        let name = format!("{}-{suffix:016x}", election.name);
        Self {
            own: lease::unstored(&election.name, &name),
            election,
            count,
            knows_own: true,
            writes: 0,
            stages: BTreeMap::new(),
            until: None,
            peers: Peers::default(),
            fence: Fence::default(),
            last_asked: None,
            obstacle: None,
        }
    }

    pub fn lease_name(&self) -> String {
        self.own.name_any()
    }

    pub fn obstacle(&self) -> Option<&Obstacle> {
        self.obstacle.as_ref()
    }

    /// What the other replicas said in the last list.
    pub fn peers(&self) -> impl Iterator<Item = (&str, &Statement)> {
        self.last_asked
            .into_iter()
            .flat_map(|asked| self.peers.alive(asked))
    }

    /// Renews the claims, and acts on what the others say. Returns whether the claims have changed,
    /// so that the next round is due at once. It may be cancelled at any `await`.
    pub async fn round<S: Surroundings>(&mut self, around: &mut S) -> Result<bool, S::Error> {
        // The first round claims nothing, so that replicas which start together list only their share.
        let may_claim = self.until.is_some();
        // The shards are held from before the write, while others count from after it.
        let began = around.now();
        let identity = self.election.identity.clone();
        let asked = self.state_and_list(&identity, around).await?;
        let stated = self.claims();

        self.obstacle = self.find_obstacle(asked);
        let mut until = began + self.election.renew_deadline;
        if self.fence.leader(asked).is_none() {
            self.renew_fence(around).await?;
        }
        match self.fence.stands_until() {
            Some(fenced) => until = until.min(fenced),
            None => self.stages.clear(),
        }
        if self.until.is_some_and(|until| until <= around.now()) {
            self.fall_back_to_claims();
        }
        self.until = Some(until);
        self.confirm_claims();
        around.hold(&self.holdings(), until);
        if !around.is_stopping() {
            self.move_towards_share(may_claim, around);
        }
        around.hold(&self.holdings(), until);

        if self.claims() != stated {
            return Ok(true);
        }
        // In either, another replica may have been faster.
        if let Some(closed) = self.peers.closed(asked) {
            let _ = around.put(&closed).await;
        } else if let Some(forgotten) = self.peers.forgotten(asked) {
            let _ = around.delete(forgotten).await;
        }
        Ok(false)
    }

    /// Ends every hold here first, and only then lets the others begin theirs.
    pub async fn leave<S: Surroundings>(&mut self, around: &mut S) -> Result<(), S::Error> {
        self.stages.clear();
        around.hold(&BTreeSet::new(), around.now());
        self.state_and_list("", around).await?;
        // A replica that joins meanwhile holds nothing until the fence has had another write.
        if self.peers().next().is_none()
            && let Some(released) = self.fence.release()
        {
            around.put(&released).await?;
        }
        Ok(())
    }

    /// Writes the claims, and then reads those of the others. Returns when it asked for that.
    async fn state_and_list<S: Surroundings>(
        &mut self,
        identity: &str,
        around: &mut S,
    ) -> Result<Instant, S::Error> {
        // This also keeps a replica that can write but not list from being given a share.
        if !self.knows_own {
            self.list(around).await?;
        }
        self.knows_own = false;
        // The others ignore a serial below one that they have seen, whoever wrote that.
        let stored = Statement::read(&self.own).serial;
        self.writes = self.writes.max(stored).saturating_add(1);
        let statement = Statement {
            identity: identity.into(),
            count: self.count,
            claims: self.claims(),
            is_leaving: around.is_stopping(),
            duration: self.election.lease,
            serial: self.writes,
        };
        statement.write(&mut self.own);
        self.own = around.put(&self.own).await?;
        self.list(around).await
    }

    async fn list<S: Surroundings>(&mut self, around: &mut S) -> Result<Instant, S::Error> {
        let asked = around.now();
        let mut leases = around.list().await?;
        let list = Span {
            asked,
            answered: around.now(),
        };
        let mut take = |name: &str| {
            leases
                .extract_if(.., |lease| lease.name_any() == name)
                .next()
        };
        self.fence.observe(take(&self.election.name), list);
        let name = self.lease_name();
        self.own = take(&name).unwrap_or_else(|| {
            // With its Lease gone, a newcomer cannot know of its claims.
            self.stages.clear();
            around.hold(&BTreeSet::new(), asked);
            lease::unstored(&self.election.name, &name)
        });
        self.peers.observe(leases, list);
        self.knows_own = true;
        self.last_asked = Some(asked);
        Ok(asked)
    }

    async fn renew_fence<S: Surroundings>(&mut self, around: &mut S) -> Result<(), S::Error> {
        let asked = around.now();
        let Some(renewal) = self
            .fence
            .renewal(&self.election.name, self.election.lease, asked)
        else {
            return Ok(());
        };
        match around.put(&renewal).await {
            Ok(stored) => self.fence.wrote(
                stored,
                Span {
                    asked,
                    answered: around.now(),
                },
            ),
            // Most likely another replica has renewed it, which the next list shows.
            Err(_) if self.fence.stands_until().is_some_and(|until| asked < until) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn find_obstacle(&self, asked: Instant) -> Option<Obstacle> {
        if let Some(leader) = self.fence.leader(asked) {
            return Some(Obstacle::Election(leader.into()));
        }
        let peers = || self.peers().map(|(_, peer)| peer);
        let is_in_charge = !self.stages.is_empty()
            || peers().any(|peer| peer.count == self.count && !peer.claims.is_empty());
        // While nobody claims anything, the higher count goes first.
        let comes_first = |peer: &Statement| !is_in_charge && peer.count > self.count;
        let other = peers()
            .filter(|peer| peer.count != self.count)
            .find(|peer| !peer.claims.is_empty() || comes_first(peer))?;
        Some(Obstacle::OtherCount {
            identity: other.identity.clone(),
            theirs: other.count,
            ours: self.count,
        })
    }

    /// Past the deadline, another replica may have taken any shard.
    fn fall_back_to_claims(&mut self) {
        self.stages.retain(|_, stage| *stage != Stage::Draining);
        for stage in self.stages.values_mut() {
            *stage = Stage::Claimed;
        }
    }

    /// Each claim that was written before the last list is now held, or withdrawn.
    fn confirm_claims(&mut self) {
        let contested = BTreeSet::from_iter(self.peers().flat_map(|(_, peer)| peer.claims.clone()));
        self.stages.retain(|shard, stage| {
            if *stage != Stage::Claimed {
                return true;
            }
            *stage = Stage::Held;
            self.obstacle.is_none() && !contested.contains(shard)
        });
    }

    fn move_towards_share(&mut self, may_claim: bool, around: &mut impl Surroundings) {
        let name = self.lease_name();
        let own = self.claims();
        let agreeing = self.peers().filter(|(_, peer)| peer.count == self.count);
        let mut claims = share::Claims::from([(name.as_str(), &own)]);
        let mut with_leavers = BTreeSet::<u32>::new();
        for (name, peer) in agreeing {
            if peer.is_leaving {
                with_leavers.extend(&peer.claims);
            } else {
                claims.insert(name, &peer.claims);
            }
        }
        let mut wanted = share::wanted(&name, &claims, self.count);
        wanted.retain(|shard| own.contains(shard) || !with_leavers.contains(shard));

        self.stages.retain(|shard, stage| {
            if !wanted.contains(shard) {
                *stage = Stage::Draining;
            }
            *stage != Stage::Draining || !around.drain(*shard)
        });
        if may_claim && self.obstacle.is_none() {
            for shard in wanted.difference(&own) {
                self.stages.insert(*shard, Stage::Claimed);
            }
        }
    }

    fn claims(&self) -> BTreeSet<u32> {
        self.stages.keys().copied().collect()
    }

    fn holdings(&self) -> BTreeSet<u32> {
        let confirmed = self
            .stages
            .iter()
            .filter(|(_, stage)| **stage != Stage::Claimed);
        confirmed.map(|(shard, _)| *shard).collect()
    }
}
