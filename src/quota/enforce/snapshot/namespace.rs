//! Takes the snapshot of one namespace.

use k8s_openapi::jiff::Timestamp;
use tokio::time::timeout;

use super::usage::{CATCH_UP, UsageSnapshot};
use crate::quota::{
    census::{Census, Counter},
    enforce::reservations::Reservations,
    evaluators::Registry,
};

impl UsageSnapshot {
    /// Counts from the cache if that is confirmed and has reached the watermarks, and else from the server.
    pub async fn of_namespace(
        counter: &Counter,
        namespace: &str,
        reservations: &Reservations,
        keys: &[&str],
    ) -> Self {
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

    use super::{super::Source, *};
    use crate::{
        cache::Namespaces,
        quota::{census::KeysByNamespace, enforce::reservations::Reservation, tests::Deaf},
        testing::Memory,
    };

    /// The one key that the cache can answer for.
    const FOLLOWED: &str = "count/configmaps";

    /// Whether a snapshot goes to the server, past a cache that is synced at resourceVersion 0.
    async fn is_read_live(reservations: &Reservations, keys: &[&str]) -> bool {
        let memory = Memory::new();
        let _config_maps = memory.view::<ConfigMap>(&[]);
        let counter = Counter::new(memory.cluster(), Arc::new(Deaf));
        let followed = KeysByNamespace::from([("team".into(), Arc::new([FOLLOWED.into()].into()))]);
        let reach = crate::cache::JointReach::default();
        let _everywhere = reach.add(Namespaces::all().into());
        counter.follow(&followed, &reach);

        let snapshot = UsageSnapshot::of_namespace(&counter, "team", reservations, keys).await;
        matches!(snapshot.source, Source::Server { .. })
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
                made: Timestamp::now() - SignedDuration::from_secs(*age),
                ..Reservation::default()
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
