//! What the other replicas' Leases have said. Only our own clock is trusted, never a time in a Lease.

use std::collections::BTreeMap;

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use tokio::time::Instant;

use super::lease::Statement;

/// When a list was asked for, and when it had come. The server answered in between.
#[derive(Debug, Clone, Copy)]
pub(super) struct Span {
    pub asked: Instant,
    pub answered: Instant,
}

/// By the name of the Lease. After [`observe`](Self::observe), one that is not stored is alive.
#[derive(Default)]
pub(super) struct Peers(BTreeMap<String, Peer>);

struct Peer {
    statement: Statement,
    /// Its last write was before this.
    since: Instant,
    /// `None` once it has been deleted.
    stored: Option<Lease>,
}

impl Peer {
    fn is_alive(&self, at: Instant) -> bool {
        !self.statement.has_left() && at < self.since + self.statement.duration
    }

    fn observe(&mut self, lease: Lease, list: Span) {
        let statement = Statement::read(&lease);
        let is_same =
            |before: &Lease| before.spec == lease.spec && Statement::read(before) == statement;
        if !self.stored.as_ref().is_some_and(is_same) {
            self.since = list.answered;
        }
        // After a restore of etcd the Lease is one of the past, while its replica goes on.
        if statement.serial >= self.statement.serial {
            self.statement = statement;
        }
        self.stored = Some(lease);
    }
}

impl Peers {
    /// Takes every Lease of the other replicas.
    pub fn observe(&mut self, leases: Vec<Lease>, list: Span) {
        let mut missing = std::mem::take(&mut self.0);
        for lease in leases {
            let name = lease.name_any();
            let mut peer = missing.remove(&name).unwrap_or_else(|| Peer {
                statement: Statement::read(&lease),
                since: list.answered,
                stored: None,
            });
            peer.observe(lease, list);
            self.0.insert(name, peer);
        }
        // A Lease may have been renewed once more before it was deleted under its replica.
        for (name, mut peer) in missing {
            if peer.is_alive(list.asked) {
                if peer.stored.take().is_some() {
                    peer.since = list.answered;
                }
                self.0.insert(name, peer);
            }
        }
    }

    /// Those that may have held shards when the last list was asked for.
    pub fn alive(&self, asked: Instant) -> impl Iterator<Item = (&str, &Statement)> {
        let alive = self.0.iter().filter(move |(_, peer)| peer.is_alive(asked));
        alive.map(|(name, peer)| (name.as_str(), &peer.statement))
    }

    /// A Lease that has expired, changed to say so. A newcomer would else wait it out once more.
    pub fn closed(&self, asked: Instant) -> Option<Lease> {
        let mut expired = self.0.values().filter(|peer| !peer.is_alive(asked));
        expired.find_map(|peer| {
            let mut lease = peer.stored.clone()?;
            let holder = lease.spec.as_mut()?.holder_identity.as_mut()?;
            (!std::mem::take(holder).is_empty()).then_some(lease)
        })
    }

    /// A Lease that can be deleted, as every replica has had the time to see that it is over.
    pub fn forgotten(&self, asked: Instant) -> Option<&Lease> {
        let is_forgotten = |peer: &&Peer| asked >= peer.since + 2 * peer.statement.duration;
        self.0
            .values()
            .filter(is_forgotten)
            .find_map(|peer| peer.stored.as_ref())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::controller::leader::shards::lease::unstored;

    fn lease(serial: i32, claims: &[u32]) -> Vec<Lease> {
        let mut lease = unstored("group", "other");
        let statement = Statement {
            identity: "other".into(),
            count: 8,
            claims: claims.iter().copied().collect(),
            is_leaving: false,
            duration: Duration::from_secs(15),
            serial,
        };
        statement.write(&mut lease);
        lease.spec.as_mut().unwrap().renew_time = None;
        vec![lease]
    }

    /// The live claims after each list, which is at so many seconds.
    fn claims_after<const N: usize>(lists: [(u64, Vec<Lease>); N]) -> [usize; N] {
        let start = Instant::now();
        let mut peers = Peers::default();
        lists.map(|(seconds, leases)| {
            let at = start + Duration::from_secs(seconds);
            peers.observe(
                leases,
                Span {
                    asked: at,
                    answered: at,
                },
            );
            peers.alive(at).map(|(_, peer)| peer.claims.len()).sum()
        })
    }

    #[test]
    fn claims_end_when_a_lease_has_stayed_the_same_for_its_duration() {
        let lists = [
            (0, lease(1, &[3])),
            (10, lease(2, &[3])),
            (24, lease(2, &[3])),
            (25, lease(2, &[3])),
        ];
        assert_eq!(claims_after(lists), [1, 1, 1, 0]);
    }

    #[test]
    fn the_claims_of_a_deleted_lease_last_for_another_duration() {
        let lists = [(0, lease(1, &[3])), (5, vec![]), (19, vec![]), (20, vec![])];
        assert_eq!(claims_after(lists), [1, 1, 1, 0]);
    }

    #[test]
    fn a_lease_of_the_past_does_not_end_later_claims() {
        let lists = [
            (0, lease(9, &[3])),
            (5, lease(2, &[])),
            (19, lease(2, &[])),
            (20, lease(2, &[])),
        ];
        assert_eq!(claims_after(lists), [1, 1, 1, 0]);
    }
}
