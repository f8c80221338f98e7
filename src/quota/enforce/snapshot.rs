//! What an account holds, and which reserved writes that already includes.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use k8s_openapi::jiff::Timestamp;
use tokio::time::timeout;

use super::{
    account::Account,
    request::{ChargeRequest, Used},
    reservations::{Reservation, Reservations},
};
use crate::quota::{
    census::{Census, Counter},
    evaluators::Registry,
    values::{Limits, Quantity, Unknown},
};

/// A cache that is further behind a watermark than this is passed over for a live read.
const CATCH_UP: Duration = Duration::from_secs(1);

/// A count that is no older than the record which it was taken for: every write whose reservation
/// that record has dropped is in it.
pub(super) struct UsageSnapshot {
    census: Census,
    /// When the read began, if it was from the server.
    read_live_at: Option<Timestamp>,
    keys: BTreeMap<String, Sightings>,
    /// By resource: the version of its newest object, or 0. Only a read from the server has these.
    newest: BTreeMap<String, u64>,
}

/// Who has counted one key, and what they saw of the reserved objects.
#[derive(Default)]
struct Sightings {
    /// By resource: how many evaluators count there. Each has read the objects at its own moment.
    evaluators: BTreeMap<String, usize>,
    /// By UID: the resourceVersion that each of those evaluators saw.
    versions: BTreeMap<String, Vec<u64>>,
}

impl UsageSnapshot {
    /// Counts from the cache if that is confirmed and has reached the watermarks, and else from the server.
    pub async fn take(
        counter: &Counter,
        account: &Account,
        reservations: &Reservations,
        keys: &[&str],
    ) -> Self {
        let Account::Namespace(namespace) = account;
        let registry = counter.registry();
        let (census, read_live_at) = count(counter, &registry, namespace, reservations, keys).await;
        let keys: Vec<String> = keys.iter().map(ToString::to_string).collect();
        let open = reservations.open.clone();
        // This goes through every object of the account.
        let look = move || {
            let keys: Vec<&str> = keys.iter().map(String::as_str).collect();
            Self::new(census, read_live_at, &registry, &keys, &open)
        };
        counter.workers().run(namespace, look).await
    }

    pub fn new(
        census: Census,
        read_live_at: Option<Timestamp>,
        registry: &Registry,
        keys: &[&str],
        open: &[Reservation],
    ) -> Self {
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
            for charge in census.charges(key).into_iter().flatten() {
                let uid = charge.object.uid();
                if reserved.contains(uid) {
                    let versions = sightings.versions.entry(uid.into()).or_default();
                    versions.push(charge.object.resource_version());
                }
            }
            by_key.insert(key.to_string(), sightings);
        }
        let newest = match read_live_at {
            Some(_) => newest_versions(&census, registry, keys),
            None => BTreeMap::new(),
        };
        Self {
            census,
            read_live_at,
            keys: by_key,
            newest,
        }
    }

    /// Resources with the version at which a cache shows every object that the server has just shown.
    pub fn sufficient_versions(&self) -> impl Iterator<Item = (&str, u64)> {
        let newest = self.newest.iter();
        newest.map(|(resource, version)| (resource.as_str(), *version))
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
        self.read_live_at.is_some_and(|at| open.is_expired(at)) && open.charges.keys().all(is_known)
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

/// A census, and when its read began if it was from the server.
async fn count(
    counter: &Counter,
    registry: &Registry,
    namespace: &str,
    reservations: &Reservations,
    keys: &[&str],
) -> (Census, Option<Timestamp>) {
    let began = Timestamp::now();
    // Only the server can tell that a write never landed.
    let has_expired = reservations.open.iter().any(|open| open.is_expired(began));
    if !has_expired && catches_up(counter, registry, namespace, reservations, keys).await {
        let census = counter.census_in_turn(registry, namespace, keys).await;
        // The server would know no more about a key that nothing counts.
        let is_answered =
            |key: &&str| census.charges(key).is_ok() || registry.for_key(key).is_empty();
        if keys.iter().all(is_answered) {
            return (census, None);
        }
    }
    let read = counter.live_read_by(registry.clone(), namespace);
    (read.census(keys).await, Some(began))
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

/// Whether the view of every evaluator of these keys is confirmed, and reaches its watermark in good time.
async fn catches_up(
    counter: &Counter,
    registry: &Registry,
    namespace: &str,
    reservations: &Reservations,
    keys: &[&str],
) -> bool {
    for key in keys {
        for evaluator in registry.for_key(key) {
            let Some(view) = counter.view(&evaluator) else {
                continue;
            };
            if !view.is_confirmed(namespace) {
                return false;
            }
            if let Some(watermark) = reservations.watermarks.get(evaluator.resource().as_str())
                && timeout(CATCH_UP, view.reached(namespace, *watermark))
                    .await
                    .is_err()
            {
                return false;
            }
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use k8s_openapi::{api::core::v1::ConfigMap, jiff::SignedDuration};

    use super::*;
    use crate::{
        cache::Namespaces,
        quota::{
            Evaluator,
            census::{KeysByNamespace, Observer, UsageChange},
        },
        testing::Memory,
    };

    /// The one key that the cache can answer for.
    const FOLLOWED: &str = "count/configmaps";

    struct Deaf;

    impl Observer for Deaf {
        fn wants(&self, _: &str, _: &dyn Evaluator) -> bool {
            false
        }

        fn usage_changed(&self, _: &str, _: &dyn Evaluator, _: &[UsageChange<'_>]) {}

        fn keys_changed(&self, _: &dyn Fn(&str) -> bool) {}

        fn evaluators_changed(&self) {}
    }

    /// Whether a snapshot goes to the server, past a cache that is synced at resourceVersion 0.
    async fn is_read_live(reservations: &Reservations, keys: &[&str]) -> bool {
        let memory = Memory::new();
        let _config_maps = memory.view::<ConfigMap>(&[]);
        let counter = Counter::new(memory.cluster(), Arc::new(Deaf));
        let followed = KeysByNamespace::from([("team".into(), [FOLLOWED.into()].into())]);
        let reach = crate::cache::JointReach::default();
        let _everywhere = reach.add(Namespaces::all().into());
        counter.follow(&followed, &reach);

        let account = Account::Namespace("team".into());
        let snapshot = UsageSnapshot::take(&counter, &account, reservations, keys).await;
        snapshot.read_live_at.is_some()
    }

    fn with_watermark(resource: &str, version: u64) -> Reservations {
        let mut reservations = Reservations::default();
        reservations.raise_watermark(resource.into(), version);
        reservations
    }

    /// One reservation for each of these ages, in seconds.
    fn with_ages(ages: &[i64]) -> Reservations {
        let mut reservations = Reservations::default();
        for age in ages {
            reservations.add(Reservation {
                resource: "configmaps".into(),
                uid: age.to_string(),
                after: 0,
                made: Timestamp::now() - SignedDuration::from_secs(*age),
                charges: BTreeMap::new(),
            });
        }
        reservations
    }

    #[tokio::test(start_paused = true)]
    async fn a_cache_that_has_reached_the_watermark_is_counted_from() {
        assert!(!is_read_live(&with_watermark("configmaps", 0), &[FOLLOWED]).await);
    }

    #[tokio::test(start_paused = true)]
    async fn a_cache_that_stays_behind_the_watermark_is_passed_over() {
        assert!(is_read_live(&with_watermark("configmaps", 1), &[FOLLOWED]).await);
    }

    #[tokio::test(start_paused = true)]
    async fn the_watermark_of_another_resource_is_not_waited_for() {
        assert!(!is_read_live(&with_watermark("services", 1), &[FOLLOWED]).await);
    }

    #[tokio::test(start_paused = true)]
    async fn a_reservation_takes_a_live_read_only_once_it_has_expired() {
        assert!(!is_read_live(&with_ages(&[0]), &[FOLLOWED]).await);
        assert!(is_read_live(&with_ages(&[0, 60]), &[FOLLOWED]).await);
    }

    #[tokio::test(start_paused = true)]
    async fn one_key_that_the_cache_cannot_answer_for_takes_a_live_read() {
        assert!(is_read_live(&Reservations::default(), &[FOLLOWED, "services"]).await);
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_that_nothing_counts_takes_no_live_read() {
        assert!(!is_read_live(&Reservations::default(), &[FOLLOWED, "x.io/k"]).await);
    }
}
