//! A count of an account, beside its reservations. Nothing here does I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use k8s_openapi::jiff::Timestamp;

use crate::quota::{
    census::Census,
    enforce::{
        request::{ChargeRequest, Used},
        reservations::Reservation,
    },
    evaluators::{Registry, is_infeasible},
    shared::SharedCensus,
    values::{Limits, Quantity, Unknown, is_kubernetes_key},
};

/// A cache that is further behind a watermark than this is passed over for a live read.
pub(super) const CATCH_UP: Duration = Duration::from_secs(1);

/// A count that is no older than the record which it was taken for: every write whose reservation
/// that record has dropped is in it.
pub(in crate::quota::enforce) struct UsageSnapshot {
    census: Census,
    keys: BTreeMap<String, Sightings>,
    pub source: Source,
}

/// Where a count is from.
pub(in crate::quota::enforce) enum Source {
    Cache,
    Server {
        began: Timestamp,
        /// By resource: the version of its newest object, or 0.
        newest: BTreeMap<String, u64>,
    },
    /// The namespaces of a SharedQuota, each from either.
    Namespaces {
        /// The version of each one's Namespace object.
        members: BTreeMap<String, u64>,
        /// Those that the server has answered in full for, in reads that began no earlier than this.
        read_live: BTreeSet<String>,
        began: Timestamp,
    },
}

/// Who has counted one key, and what they saw of the reserved objects.
#[derive(Default)]
struct Sightings {
    /// By resource: how many evaluators count there. Each has read the objects at its own moment.
    evaluators: BTreeMap<String, usize>,
    /// By UID: the resourceVersion that each of those evaluators saw, or 0 if it counts an earlier one.
    versions: BTreeMap<String, Vec<u64>>,
}

impl UsageSnapshot {
    pub fn new(
        census: Census,
        read_live_at: Option<Timestamp>,
        registry: &Registry,
        keys: &[&str],
        open: &[Reservation],
    ) -> Self {
        let source = match read_live_at {
            Some(began) => Source::Server {
                began,
                newest: newest_versions(&census, registry, keys),
            },
            None => Source::Cache,
        };
        Self {
            keys: sightings(&[&census], registry, keys, open),
            census,
            source,
        }
    }

    /// It goes through the objects of only those namespaces that have reservations. One that cannot
    /// be counted keeps its own open, and no other's.
    pub fn of_members(
        census: SharedCensus,
        source: Source,
        registry: &Registry,
        keys: &[&str],
        open: &[Reservation],
    ) -> Self {
        let busy = BTreeSet::from_iter(open.iter().map(|open| &open.namespace));
        let busy = busy
            .into_iter()
            .filter_map(|name| census.namespaces.get(name));
        Self {
            keys: sightings(&Vec::from_iter(busy), registry, keys, open),
            census: census.whole,
            source,
        }
    }

    /// Resources with the version at which a cache shows every object that the server has just shown.
    pub fn sufficient_versions(&self) -> Vec<(&str, u64)> {
        let Source::Server { newest, .. } = &self.source else {
            return Vec::new();
        };
        let versions = newest.iter().map(|(name, version)| (&**name, *version));
        versions.collect()
    }

    /// Whether a reserved object is there, in any version.
    pub fn holds(&self, uid: &str) -> bool {
        let mut sightings = self.keys.values();
        sightings.any(|sightings| sightings.versions.contains_key(uid))
    }

    /// The version in which the counts of all its keys include a write, if they do.
    pub fn shows_whole(&self, open: &Reservation) -> Option<u64> {
        // `None` is the least, so one key that does not show it is enough.
        open.charges.keys().map(|key| self.shows(open, key)).min()?
    }

    /// Whether a write that is not shown never will be: the server was read after its time was up.
    pub fn proves_lost(&self, open: &Reservation) -> bool {
        let is_known =
            |key: &String| self.census.charges(key).is_ok() || self.evaluators_of(open, key) == 0;
        match &self.source {
            Source::Cache => false,
            Source::Server { began, .. } => {
                open.is_expired(*began) && open.charges.keys().all(is_known)
            }
            Source::Namespaces {
                read_live, began, ..
            } => {
                let is_counted = open.charges.keys().all(|key| self.keys.contains_key(key));
                open.is_expired(*began) && is_counted && read_live.contains(&open.namespace)
            }
        }
    }

    /// Whether this count of a SharedQuota, and every later one, has all that a reservation stood for.
    pub fn outlasts(&self, open: &Reservation) -> bool {
        matches!(self.source, Source::Namespaces { began, .. } if open.has_lapsed(began))
    }

    /// What a request finds of a key: what is stored, and what others have reserved beyond that.
    pub fn used<'a>(
        &'a self,
        quota: &Limits,
        key: &str,
        open: impl IntoIterator<Item = &'a Reservation>,
        request: &ChargeRequest,
    ) -> Result<Used<'a>, Unknown> {
        let mut total = self.census.total(quota, key)?;
        let mut dropped: BTreeSet<&str> = request.dropped(key).collect();
        let mut is_in_flux = false;
        for other in open {
            if other.competes_with(&request.reservation) || self.shows(other, key).is_some() {
                continue;
            }
            if let Some(increase) = other.charges.get(key) {
                total.add_parts(increase.amount, increase.added.iter().map(String::as_str));
                dropped.retain(|value| !increase.added.contains(*value));
                is_in_flux |= !increase.added.is_empty();
            }
        }
        let freed = self.held_only_by(&request.reservation.uid, key, &dropped)?;
        Ok(Used {
            total,
            freed: (freed as i64).into(),
            is_in_flux,
        })
    }

    /// What a quota has left of a key beside what is stored and reserved, if that is known.
    pub fn room(&self, quota: &Limits, key: &str, open: &[Reservation]) -> Option<Quantity> {
        let mut total = self.census.sum(quota, key).ok()?;
        for other in open {
            if let Some(increase) = other.charges.get(key)
                && self.shows(other, key).is_none()
            {
                total.add_parts(increase.amount, increase.added.iter().map(String::as_str));
            }
        }
        Some(*quota.hard.get(key)? - total.quantity())
    }

    /// The version in which a key's count includes a write: every evaluator has seen past it.
    fn shows(&self, open: &Reservation, key: &str) -> Option<u64> {
        let versions = self.keys.get(key)?.versions.get(&open.uid)?;
        let oldest = *versions.iter().min()?;
        let is_seen_by_all = versions.len() == self.evaluators_of(open, key);
        if is_seen_by_all && oldest > open.after {
            Some(oldest)
        } else {
            None
        }
    }

    /// How many evaluators count the reserved object's resource towards a key.
    fn evaluators_of(&self, open: &Reservation, key: &str) -> usize {
        let sightings = self.keys.get(key);
        let count = sightings.and_then(|sightings| sightings.evaluators.get(&open.resource));
        count.copied().unwrap_or(0)
    }

    /// How many of these distinct values are counted for this object, and for no other.
    fn held_only_by(
        &self,
        uid: &str,
        key: &str,
        values: &BTreeSet<&str>,
    ) -> Result<usize, Unknown> {
        if values.is_empty() {
            return Ok(0);
        }
        let mut own = BTreeSet::new();
        let mut others = BTreeSet::new();
        for charge in self.census.charges(key)? {
            let Ok(usage) = &charge.usage else { continue };
            let holder = if charge.object.uid() == uid {
                &mut own
            } else {
                &mut others
            };
            holder.extend(usage.distinct(key).filter(|value| values.contains(value)));
        }
        Ok(own.difference(&others).count())
    }
}

/// By key, what these censuses have seen of the reserved objects.
fn sightings(
    censuses: &[&Census],
    registry: &Registry,
    keys: &[&str],
    open: &[Reservation],
) -> BTreeMap<String, Sightings> {
    let reserved: BTreeSet<&str> = open.iter().map(|open| &*open.uid).collect();
    let mut by_key = BTreeMap::new();
    for key in keys {
        let mut sightings = Sightings::default();
        for evaluator in registry.for_key(key) {
            *sightings
                .evaluators
                .entry(evaluator.resource().to_string())
                .or_default() += 1;
        }
        // A key that is unknown has seen no object, so its reservations stay.
        let known = censuses.iter().flat_map(|census| census.charges(key));
        for charge in known.flatten() {
            let uid = charge.object.uid();
            if reserved.contains(uid) {
                let versions = sightings.versions.entry(uid.into()).or_default();
                let is_behind = is_kubernetes_key(key) && is_infeasible(&charge.object);
                versions.push(if is_behind {
                    0
                } else {
                    charge.object.resource_version()
                });
            }
        }
        by_key.insert(key.to_string(), sightings);
    }
    by_key
}

/// For each resource that has been counted, the version of its newest object.
fn newest_versions(census: &Census, registry: &Registry, keys: &[&str]) -> BTreeMap<String, u64> {
    let mut newest = BTreeMap::new();
    for key in keys {
        let Ok(charges) = census.charges(key) else {
            continue;
        };
        for evaluator in registry.for_key(key) {
            newest.entry(evaluator.resource().to_string()).or_default();
        }
        for charge in charges {
            if let Some(version) = newest.get_mut(charge.object.served().name.as_str()) {
                *version = charge.object.resource_version().max(*version);
            }
        }
    }
    newest
}
