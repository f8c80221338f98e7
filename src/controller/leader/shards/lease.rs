//! A replica's Lease as it is stored. Replicas of other releases read it too.

use std::{collections::BTreeSet, time::Duration};

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::ResourceExt;

use crate::{cluster::Right, controller::leader::election::Election};

/// Its value is the name of the group.
pub(super) const GROUP_LABEL: &str = "watchkeeper.dev/shards-of";
const COUNT: &str = "watchkeeper.dev/shard-count";
/// As in `0,1,5`.
pub(super) const CLAIMS: &str = "watchkeeper.dev/shards";

/// It is there, with any value, once the replica is shutting down.
const LEAVING: &str = "watchkeeper.dev/leaving";

pub(in crate::controller) const MAX_SHARDS: u32 = 1024;

/// Whether it can be both a label's value and the start of a Lease's name.
pub(in crate::controller) fn is_group_name(name: &str) -> bool {
    let is_part = |part: &str| {
        let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        !part.is_empty() && part.chars().all(is_allowed) && part.trim_matches('-') == part
    };
    name.len() <= 63 && name.split('.').all(is_part)
}

/// RBAC cannot name the Leases, as each replica makes one up. `home` is the client's default namespace.
pub(in crate::controller) fn rights(election: &Election, home: &str) -> Right {
    let verbs = ["get", "list", "watch", "create", "update", "delete"];
    Right::to::<Lease>(&verbs).in_namespaces([election.namespace.as_deref().unwrap_or(home)])
}

/// What one replica says of itself.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Statement {
    /// Empty once it has left.
    pub identity: String,
    /// How many shards it takes there to be. 0 if that or its claims cannot be read.
    pub count: u32,
    pub claims: BTreeSet<u32>,
    /// It keeps its claims until its turns have ended, and is due no share.
    pub is_leaving: bool,
    /// How long it counts as alive without another write.
    pub duration: Duration,
    /// Higher in each write.
    pub serial: i32,
}

impl Statement {
    pub fn read(lease: &Lease) -> Self {
        let spec = lease.spec.clone().unwrap_or_default();
        let readable = || {
            let annotations = lease.annotations();
            let numbers = annotations.get(CLAIMS)?.split_terminator(',');
            let claims: Option<_> = numbers.map(|number| number.parse().ok()).collect();
            Some((annotations.get(COUNT)?.parse().ok()?, claims?))
        };
        // What cannot be read may be a claim on anything.
        let (count, claims) = readable().unwrap_or((0, [0].into()));
        Self {
            identity: spec.holder_identity.clone().unwrap_or_default(),
            count,
            claims,
            is_leaving: lease.annotations().contains_key(LEAVING),
            duration: duration_of(&spec),
            serial: spec.lease_transitions.unwrap_or(0),
        }
    }

    pub fn write(&self, lease: &mut Lease) {
        let claims = Vec::from_iter(self.claims.iter().map(u32::to_string));
        let annotations = lease.annotations_mut();
        annotations.insert(COUNT.into(), self.count.to_string());
        annotations.insert(CLAIMS.into(), claims.join(","));
        annotations.remove(LEAVING);
        annotations.extend(self.is_leaving.then(|| (LEAVING.into(), "true".into())));
        lease.spec = Some(spec(&self.identity, self.duration, self.serial));
    }

    pub fn has_left(&self) -> bool {
        self.identity.is_empty()
    }
}

/// A Lease of a group that is not stored yet.
pub(super) fn unstored(group: &str, name: &str) -> Lease {
    let mut lease = Lease::default();
    lease.metadata.name = Some(name.into());
    lease.labels_mut().insert(GROUP_LABEL.into(), group.into());
    lease
}

pub(super) fn spec(holder: &str, duration: Duration, transitions: i32) -> LeaseSpec {
    LeaseSpec {
        holder_identity: Some(holder.into()),
        // Rounded up, so that others never wait less than this replica counts on.
        lease_duration_seconds: Some(duration.as_secs_f64().ceil() as i32),
        lease_transitions: Some(transitions),
        renew_time: Some(MicroTime(Timestamp::now())),
        ..LeaseSpec::default()
    }
}

pub(super) fn duration_of(spec: &LeaseSpec) -> Duration {
    let seconds = spec.lease_duration_seconds.unwrap_or(0).max(0);
    Duration::from_secs(seconds.unsigned_abs().into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn stored(count: &str, claims: &str) -> Lease {
        let annotations =
            json!({"watchkeeper.dev/shard-count": count, "watchkeeper.dev/shards": claims});
        let spec =
            json!({"holderIdentity": "web-0", "leaseDurationSeconds": 15, "leaseTransitions": 7});
        serde_json::from_value(json!({"metadata": {"annotations": annotations}, "spec": spec}))
            .unwrap()
    }

    #[test]
    fn the_stored_form_is_read_and_written_alike() {
        for (text, claims) in [("", vec![]), ("0,5", vec![0, 5])] {
            let statement = Statement::read(&stored("8", text));
            let expected = Statement {
                identity: "web-0".into(),
                count: 8,
                claims: claims.into_iter().collect(),
                is_leaving: false,
                duration: Duration::from_secs(15),
                serial: 7,
            };
            assert_eq!(statement, expected);
            let mut written = Lease::default();
            statement.write(&mut written);
            assert_eq!(written.metadata, stored("8", text).metadata);
        }
    }

    #[test]
    fn claims_that_cannot_be_read_count_as_those_of_another_number_of_shards() {
        for lease in [stored("8", "0-3"), stored("many", ""), Lease::default()] {
            let statement = Statement::read(&lease);
            assert_eq!((statement.count, statement.claims.len()), (0, 1));
        }
    }

    #[test]
    fn a_groups_name_fits_a_label_and_a_lease() {
        assert!(
            ["web", "a1b2.example.com", "my-operator"]
                .into_iter()
                .all(is_group_name)
        );
        assert!(
            !["", "Web", "a..b", "-a", "a,b=c", &"a".repeat(64)]
                .into_iter()
                .any(is_group_name)
        );
    }
}
