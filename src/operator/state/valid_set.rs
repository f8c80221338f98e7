//! A FollowSet's spec that can be put in force.

use crate::{
    cache::{InvalidScope, Reach},
    crds::{FollowSetSpec, InvalidGrace, QuotaSpec},
    quota::Zone,
};

/// A spec with what follows from it. Making one needs no cluster, so a set that is refused connects
/// to none.
pub(in crate::operator) struct ValidSet<'a> {
    pub spec: &'a FollowSetSpec,
    pub(super) reach: Reach,
    pub(super) zone: Option<Zone>,
}

/// Why a FollowSet is refused as a whole.
#[derive(Debug, thiserror::Error)]
pub(in crate::operator) enum InvalidSet {
    #[error(transparent)]
    Selection(#[from] InvalidScope),
    #[error(transparent)]
    Grace(#[from] InvalidGrace),
}

impl<'a> ValidSet<'a> {
    pub fn new(spec: &'a FollowSetSpec) -> Result<Self, InvalidSet> {
        let reach = spec.selection.expand()?.reach;
        let zone = match &spec.quota {
            Some(quota) => Some(zone(quota, &reach)?),
            None => None,
        };
        Ok(Self { spec, reach, zone })
    }
}

fn zone(quota: &QuotaSpec, reach: &Reach) -> Result<Zone, InvalidGrace> {
    Ok(Zone::new(reach.clone(), quota.mode)
        .grace(quota.grace()?)
        .replenish_on_newer_kubernetes(quota.replenish_on_newer_kubernetes))
}
