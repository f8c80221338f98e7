//! Where quota is looked after, and which of its keys may be corrected there.

use std::time::Duration;

use crate::quota::{Doubt, Limits, evaluators::is_object_count};
use crate::{cache::Reach, crds::Mode};

const MAX_GRACE: Duration = Duration::from_secs(86_400);

/// Where quota is looked after, and how.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Zone {
    pub(in crate::quota) reach: Reach,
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

/// What holds in one namespace, from the zones that it is in and the server's version.
#[derive(Debug, Clone, Copy)]
pub(in crate::quota) struct Terms {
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
