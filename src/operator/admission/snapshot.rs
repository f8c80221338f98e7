//! What a namespace holds, and which reserved writes that already includes.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use k8s_openapi::jiff::Timestamp;
use tokio::time::timeout;

use super::{
    request::{ChargeRequest, Used},
    reservations::{Reservation, Reservations},
};
use crate::{
    operator::state::OperatorState,
    quota::{Census, Limits, Unknown},
};

/// A cache that is further behind a watermark than this is passed over for a live read.
const CATCH_UP: Duration = Duration::from_secs(1);

pub(super) struct UsageSnapshot {
    census: Census,
    read_live_at: Option<Timestamp>,
    /// By key and resource: how many rules count there. Each has read the objects at its own moment.
    sources: BTreeMap<(String, String), usize>,
    /// By key and UID: the resourceVersion that each of those rules saw.
    versions: BTreeMap<(String, String), Vec<u64>>,
}

impl UsageSnapshot {
    /// Counts from the cache if that has reached the watermarks, and else from the server.
    pub async fn take(
        fleet: &OperatorState,
        namespace: &str,
        reservations: &Reservations,
        keys: &BTreeSet<&str>,
    ) -> Result<Self, String> {
        fleet.rules().map_err(|error| error.to_string())?;
        let (site, began) = (&fleet.local, Timestamp::now());
        let (accountant, registry) = (&site.accountant, site.accountant.registry());
        // Only the server can tell that a write never landed.
        let mut live = reservations.open.iter().any(|open| open.is_expired(began));
        let mut sources = BTreeMap::<(String, String), usize>::new();
        for (key, evaluator) in keys
            .iter()
            .flat_map(|key| {
                registry
                    .for_key(key)
                    .into_iter()
                    .map(move |found| (key, found))
            })
            .collect::<Vec<_>>()
        {
            let resource = evaluator.resource().to_string();
            if let Some((view, watermark)) = accountant
                .view(&evaluator)
                .zip(reservations.watermarks.get(&resource))
                .filter(|_| !live)
            {
                live = timeout(CATCH_UP, view.reached(namespace, *watermark))
                    .await
                    .is_err();
            }
            *sources.entry((key.to_string(), resource)).or_default() += 1;
        }
        let mut census = accountant.census(namespace, keys.iter().copied());
        live |= sources.keys().any(|(key, _)| census.charges(key).is_err());
        if live {
            census = Census::live(
                site.cluster.cache(),
                &registry,
                namespace,
                &Vec::from_iter(keys.iter().copied()),
            )
            .await;
        }
        let reserved: BTreeSet<&str> = reservations.open.iter().map(|open| &*open.uid).collect();
        let mut versions = BTreeMap::<(String, String), Vec<u64>>::new();
        for key in keys {
            for charge in census
                .charges(key)
                .into_iter()
                .flatten()
                .filter(|charge| reserved.contains(charge.object.uid()))
            {
                versions
                    .entry((key.to_string(), charge.object.uid().into()))
                    .or_default()
                    .push(charge.object.resource_version());
            }
        }
        Ok(Self {
            census,
            read_live_at: live.then_some(began),
            sources,
            versions,
        })
    }

    /// The version in which a key's count includes the write.
    fn shows(&self, open: &Reservation, key: &str) -> Option<u64> {
        let versions = self.versions.get(&(key.into(), open.uid.clone()))?;
        let is_everywhere =
            self.sources.get(&(key.into(), open.resource.clone())) == Some(&versions.len());
        versions
            .iter()
            .copied()
            .min()
            .filter(|version| is_everywhere && *version > open.after)
    }

    pub fn shows_whole(&self, open: &Reservation) -> Option<u64> {
        open.charges.keys().map(|key| self.shows(open, key)).min()?
    }

    pub fn proves_lost(&self, open: &Reservation) -> bool {
        let is_known = |key: &String| {
            self.census.charges(key).is_ok()
                || !self
                    .sources
                    .contains_key(&(key.clone(), open.resource.clone()))
        };
        self.read_live_at.is_some_and(|at| open.is_expired(at)) && open.charges.keys().all(is_known)
    }

    pub fn used<'a>(
        &'a self,
        quota: &Limits,
        key: &str,
        open: &'a [Reservation],
        claim: &ChargeRequest,
    ) -> Result<Used<'a>, Unknown> {
        let (mut total, mut is_in_flux) = (self.census.total(quota, key)?, false);
        let mut freed: BTreeSet<&str> = claim
            .dropped
            .get(key)
            .into_iter()
            .flatten()
            .map(String::as_str)
            .collect();
        let others = open.iter().filter(|other| {
            !other.competes_with(&claim.reservation) && self.shows(other, key).is_none()
        });
        for increase in others.filter_map(|other| other.charges.get(key)) {
            total.add_parts(increase.amount, increase.added.iter().map(String::as_str));
            freed.retain(|value| !increase.added.contains(*value));
            is_in_flux |= !increase.added.is_empty();
        }
        if !freed.is_empty() {
            let held_by = |own: bool| -> Result<BTreeSet<&str>, Unknown> {
                let charges = self
                    .census
                    .charges(key)?
                    .filter(|charge| (charge.object.uid() == claim.reservation.uid) == own);
                Ok(charges
                    .flat_map(|charge| &charge.usage)
                    .flat_map(|usage| usage.distinct(key))
                    .collect())
            };
            let (ours, theirs) = (held_by(true)?, held_by(false)?);
            freed.retain(|value| ours.contains(value) && !theirs.contains(value));
        }
        Ok(Used {
            total,
            freed: (freed.len() as i64).into(),
            is_in_flux,
        })
    }
}
