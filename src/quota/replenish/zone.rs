//! Where quota is looked after, and which of its keys may be corrected there.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ResourceQuota;
use parking_lot::Mutex;

use super::doubt::Doubt;
use crate::{
    cache::{Directory, JointReach, Namespaces, Reach, Scope, Share, View},
    cluster::Cluster,
    crds::Mode,
    quota::{evaluators::is_object_count, values::Limits},
};

const MAX_GRACE: Duration = Duration::from_secs(86_400);

/// Where quota is looked after, and how.
///
/// ```
/// use std::time::Duration;
/// use watchkeeper::{cache::Namespaces, quota::{Mode, Zone}};
///
/// let everywhere = Zone::new(Namespaces::all().into(), Mode::Replenish).grace(Duration::from_secs(10));
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Zone {
    reach: Reach,
    mode: Mode,
    grace: Duration,
    replenish_on_newer_kubernetes: bool,
}

impl Zone {
    /// The quotas within `reach`, counted from the resources within it.
    pub fn new(reach: Reach, mode: Mode) -> Self {
        Self {
            reach,
            mode,
            grace: Duration::from_secs(2),
            replenish_on_newer_kubernetes: false,
        }
    }

    /// How long a drift has to last, at most a day. Where zones overlap the longest wins. Default: 2 s.
    pub fn grace(self, grace: Duration) -> Self {
        Self {
            grace: grace.min(MAX_GRACE),
            ..self
        }
    }

    /// Whether to correct every key also on a server about which there is a [`Doubt`].
    /// Default: there only counts of objects are corrected, and other drifts are reported.
    pub fn replenish_on_newer_kubernetes(self, opts_in: bool) -> Self {
        Self {
            replenish_on_newer_kubernetes: opts_in,
            ..self
        }
    }
}

/// The zones of one cluster, and the quotas in them.
///
/// `quotas` follows the union of the zones. Only the object cache's locks are taken while
/// `followed` is locked.
pub(in crate::quota) struct Zones {
    cluster: Cluster,
    reach: JointReach,
    quotas: View<ResourceQuota>,
    /// A zone may select namespaces by label, and its own view of quotas tells which those are.
    followed: Mutex<Directory<Zone>>,
}

/// One of the [`Zones`], until it is dropped.
pub(in crate::quota) struct FollowedZone {
    zones: Arc<Zones>,
    pub quotas: View<ResourceQuota>,
    _share: Share,
}

impl Zones {
    /// No zones, and so no watch.
    pub fn new(cluster: &Cluster) -> Self {
        let reach = JointReach::default();
        let nowhere = Scope::namespaces(Namespaces::none());
        let quotas = cluster.cache().follow(nowhere);
        reach.lead(&quotas);
        Self {
            cluster: cluster.clone(),
            reach,
            quotas,
            followed: Mutex::default(),
        }
    }

    pub fn add(self: &Arc<Self>, zone: Zone) -> FollowedZone {
        let reach = zone.reach.clone();
        let scope = Scope::namespaces(reach.namespaces_for(self.quotas.resource()));
        let quotas = self.cluster.cache().follow(scope);
        // Its terms are there before its quotas come.
        self.followed.lock().insert(&quotas, zone);
        FollowedZone {
            zones: self.clone(),
            quotas,
            _share: self.reach.add(reach),
        }
    }

    /// The quotas in all zones.
    pub fn quotas(&self) -> &View<ResourceQuota> {
        &self.quotas
    }

    /// What may be read for any zone.
    pub fn reach(&self) -> &JointReach {
        &self.reach
    }

    /// `None` outside every zone, and while the quotas of the namespace are not synced.
    pub(super) fn terms(&self, namespace: &str) -> Option<Terms> {
        let doubt = Doubt::about(self.cluster.connection());
        let followed = self.followed.lock();
        let mut here = followed.candidates(self.quotas.resource(), namespace);
        here.retain(|(quotas, _)| {
            let status = quotas.status_in(namespace);
            status.is_some_and(|status| status.state.is_ready())
        });
        Terms::of(here.into_iter().map(|(_, zone)| zone), doubt)
    }
}

impl Drop for FollowedZone {
    fn drop(&mut self) {
        self.zones.followed.lock().remove(&self.quotas);
    }
}

/// What holds in one namespace, from the zones that it is in and the server's version.
#[derive(Debug, Clone, Copy)]
pub(super) struct Terms {
    pub mode: Mode,
    pub grace: Duration,
    /// Whether the server is known to count as we do, or the user has said so.
    trusts_counting: bool,
}

impl Terms {
    /// `None` without a zone.
    pub fn of<'a>(zones: impl IntoIterator<Item = &'a Zone>, doubt: Option<Doubt>) -> Option<Self> {
        let of_one = |zone: &Zone| Self {
            mode: zone.mode,
            grace: zone.grace,
            trusts_counting: doubt.is_none()
                || (zone.mode == Mode::Replenish && zone.replenish_on_newer_kubernetes),
        };
        zones.into_iter().map(of_one).reduce(|one, other| Self {
            mode: one.mode.max(other.mode),
            grace: one.grace.max(other.grace),
            trusts_counting: one.trusts_counting || other.trusts_counting,
        })
    }

    /// What to do about a drift of one key. A correction that the server's own controller would
    /// undo is worse than none, so what an unknown version may count in a new way is only reported.
    pub fn mode_for(&self, quota: &Limits, key: &str) -> Mode {
        let cannot_have_changed = is_object_count(key) && quota.scopes.is_empty();
        if self.trusts_counting || cannot_have_changed {
            self.mode
        } else {
            Mode::Report
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NEWER: Option<Doubt> = Some(Doubt::NewerKubernetes(99));

    fn zone(mode: Mode, opts_in: bool) -> Zone {
        Zone::new(Reach::default(), mode).replenish_on_newer_kubernetes(opts_in)
    }

    fn corrects(zones: &[Zone], doubt: Option<Doubt>, spec: &str, key: &str) -> bool {
        let quota = Limits::from(&serde_saphyr::from_str(&format!("spec: {spec}")).unwrap());
        Terms::of(zones, doubt).unwrap().mode_for(&quota, key) == Mode::Replenish
    }

    #[test]
    fn on_an_unknown_version_only_plain_counts_are_corrected() {
        let zones = [zone(Mode::Replenish, false)];
        for doubt in [NEWER, Some(Doubt::NoAnswer)] {
            for key in [
                "count/pods",
                "count/jobs.batch",
                "secrets",
                "services",
                "persistentvolumeclaims",
            ] {
                assert!(corrects(&zones, doubt, "{}", key), "{key}");
            }
            for key in [
                "pods",
                "cpu",
                "requests.example.com/gpu",
                "requests.storage",
                "services.nodeports",
            ] {
                assert!(!corrects(&zones, doubt, "{}", key), "{key}");
                assert!(corrects(&zones, None, "{}", key), "{key}");
            }
            assert!(!corrects(
                &zones,
                doubt,
                "{scopes: [BestEffort]}",
                "count/pods"
            ));
        }
    }

    #[test]
    fn only_a_zone_that_replenishes_can_opt_in() {
        assert!(corrects(
            &[zone(Mode::Replenish, true), zone(Mode::Replenish, false)],
            NEWER,
            "{}",
            "cpu"
        ));
        assert!(!corrects(
            &[zone(Mode::Report, true), zone(Mode::Replenish, false)],
            NEWER,
            "{}",
            "cpu"
        ));
    }
}
