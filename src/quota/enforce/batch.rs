//! The decision on a batch of requests of one account. Nothing here does I/O.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::jiff::Timestamp;
use tokio::time::Instant;

use super::{
    allowance::Allowance,
    decision::Decision,
    request::ChargeRequest,
    reservations::{Reservation, Reservations},
    snapshot::{Source, UsageSnapshot},
};

/// What is decided together.
pub(super) struct Batch {
    /// `None` only asks to drop the reservations that are settled.
    pub requests: Vec<Option<Arc<ChargeRequest>>>,
    /// The name that an allowance is taken under, if one may be.
    pub holder: Option<String>,
    /// The writes of amounts that this replica has admitted lately, in order.
    pub recent: Vec<Arc<ChargeRequest>>,
    /// Whether some of those were admitted since the last batch.
    pub has_spent: bool,
}

/// It holds only once its reservations are stored.
pub(super) struct Outcome {
    pub reservations: Reservations,
    /// One for each request. `None` has to wait for other replicas to give their allowances back.
    pub decisions: Vec<Option<Decision>>,
    pub allowance: Option<Allowance>,
    /// The batch's recent writes, and those that it has admitted itself.
    pub recent: Vec<Arc<ChargeRequest>>,
}

impl Batch {
    /// Settles what is over, judges each request, and takes an allowance if the account is busy.
    /// This replica's last allowance has to be out of `reservations` already.
    pub fn decide(
        self,
        mut reservations: Reservations,
        snapshot: &UsageSnapshot,
        is_deleted: impl Fn(&str) -> bool,
    ) -> Outcome {
        // In this order, the allowance is not spent after the end that its reservation states.
        let planned_at = Instant::now();
        let now = Timestamp::now();
        match &snapshot.source {
            Source::Namespaces { members, .. } => {
                settle_shared(&mut reservations, snapshot, members, is_deleted, now);
            }
            _ => settle(&mut reservations, snapshot, is_deleted),
        }

        let mut recent = self.recent;
        let mut is_busy = self.has_spent;
        let mut decisions = Vec::new();
        for request in self.requests {
            let Some(request) = request else {
                decisions.push(Some(Decision::default()));
                continue;
            };
            let decision = admit(&mut reservations, snapshot, &request, now);
            let is_plain = decision == Some(Decision::default());
            if is_plain && !request.dry_run && request.has_only_amounts() {
                recent.push(request);
                is_busy = true;
            }
            decisions.push(decision);
        }

        let mut allowance = None;
        if let Some(holder) = &self.holder
            && is_busy
            && !reservations.is_recalled()
        {
            allowance = Allowance::plan(&recent, planned_at, |quota, key| {
                snapshot.room(quota, key, &reservations.open)
            });
            if let Some(allowance) = &allowance {
                reservations.add(allowance.reservation(holder, now));
            }
        }
        Outcome {
            reservations,
            decisions,
            allowance,
            recent,
        }
    }
}

/// Drops the reservations whose write is counted, or never will be.
fn settle(
    reservations: &mut Reservations,
    snapshot: &UsageSnapshot,
    is_deleted: impl Fn(&str) -> bool,
) {
    // A restore of etcd can leave a watermark that no cache will reach for a long time.
    for (resource, version) in snapshot.sufficient_versions() {
        reservations.lower_watermark(resource, version);
    }
    for open in std::mem::take(&mut reservations.open) {
        // It can also bring a deleted object back.
        let is_gone = is_deleted(&open.uid) && !snapshot.holds(&open.uid);
        if let Some(version) = snapshot.shows_whole(&open) {
            // Another replica's cache may not show it yet, and must not be counted from until it does.
            reservations.raise_watermark(open.resource, version);
        } else if !is_gone && !snapshot.proves_lost(&open) {
            reservations.open.push(open);
        } else if open.is_allowance() {
            // Nothing says which objects it was spent on, so a cache has to show all.
            for (resource, version) in snapshot.sufficient_versions() {
                reservations.raise_watermark(resource.into(), version);
            }
        }
    }
}

/// The same for a SharedQuota. `members` has the version of each Namespace object that was counted.
fn settle_shared(
    reservations: &mut Reservations,
    snapshot: &UsageSnapshot,
    members: &BTreeMap<String, u64>,
    is_deleted: impl Fn(&str) -> bool,
    now: Timestamp,
) {
    reservations.drop_old_marks(now);
    for open in std::mem::take(&mut reservations.open) {
        let is_gone = is_deleted(&open.uid) && !snapshot.holds(&open.uid);
        if let Some(version) = snapshot.shows_whole(&open)
            && let Some(member) = members.get(&open.namespace)
        {
            // Another replica may not have seen the object yet, nor that its namespace has joined.
            reservations.raise_mark(&open.resource, &open.namespace, version, now);
            reservations.raise_mark("namespaces", "", *member, now);
        } else if !is_gone && !snapshot.proves_lost(&open) && !snapshot.outlasts(&open) {
            reservations.open.push(open);
        }
    }
}

/// Judges a request against what is stored and reserved, and reserves it if it is admitted. `None`
/// if the answer depends on how much of their allowances other replicas have spent.
fn admit(
    reservations: &mut Reservations,
    snapshot: &UsageSnapshot,
    request: &ChargeRequest,
    now: Timestamp,
) -> Option<Decision> {
    if let Some(member) = request.member.as_ref().filter(|_| !request.dry_run) {
        // The cache may not have seen this namespace join, and no later count may leave it out.
        reservations.raise_mark("namespaces", "", member.resource_version(), now);
    }
    let open = &reservations.open;
    let mut decision = request.judge(|quota, key| snapshot.used(quota, key, open, request));
    if decision != Decision::default() && open.iter().any(|open| open.is_due_back(now)) {
        let if_all_spent = decision;
        let certain = || {
            open.iter()
                .filter(|open: &&Reservation| !open.is_due_back(now))
        };
        decision = request.judge(|quota, key| snapshot.used(quota, key, certain(), request));
        let is_alike = if_all_spent.refusal.is_none()
            && if_all_spent.warnings.len() == decision.warnings.len();
        if decision.refusal.is_none() && !is_alike {
            reservations.recall(now);
            return None;
        }
    }
    if decision.refusal.is_none() && !request.dry_run {
        reservations.add(request.reservation.clone());
    }
    Some(decision)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::{api::core::v1::ConfigMap, jiff::SignedDuration};

    use super::*;
    use crate::{
        BoxError,
        cache::{self, Entry},
        connection::ResourceName,
        crds::Enforcement,
        quota::{
            Census, Evaluator, Registry, Usage,
            enforce::{
                request::{Measurement, Write},
                tests::{KEY, create},
            },
            tests::{charge, limits},
        },
    };

    /// The letters of an object that cannot be evaluated.
    const UNREADABLE: &str = "unreadable";

    /// Each letter is a distinct value.
    fn usage(letters: &str) -> Usage {
        let mut usage = Usage::default();
        for letter in letters.chars() {
            usage.add_distinct(KEY, letter);
        }
        usage
    }

    /// Counts the letters of the label `has`. It has a size, so that each has its own address.
    struct Letters(&'static str);

    impl Evaluator for Letters {
        fn resource(&self) -> ResourceName {
            ResourceName::of::<ConfigMap>()
        }

        fn counts(&self, key: &str) -> bool {
            key == self.0
        }

        fn usage(&self, object: &Entry, _: Timestamp) -> Result<Usage, BoxError> {
            match object.label("has").unwrap() {
                UNREADABLE => Err("on purpose".into()),
                letters => Ok(usage(letters)),
            }
        }
    }

    /// An object's UID, resourceVersion and letters.
    type Stored = (&'static str, u64, &'static str);

    /// A snapshot in which each evaluator has seen these objects, or with `None` could not read any.
    fn snapshot(
        seen: &[Option<&[Stored]>],
        reservations: &Reservations,
        read_live_at: Option<Timestamp>,
    ) -> UsageSnapshot {
        let add = |registry: Registry, _| registry.with(Arc::new(Letters(KEY)));
        let registry = seen.iter().fold(Registry::builtin(34), add);
        let mut seen = seen.iter();
        let count = |evaluator: &Arc<dyn Evaluator>| {
            let resource = evaluator.resource();
            let objects = seen
                .next()
                .unwrap()
                .ok_or(cache::Error::Uncached { resource })?;
            let charge = |(uid, version, has): &Stored| {
                let yaml = format!(
                    "metadata: {{name: {uid}, resourceVersion: '{version}', labels: {{has: {has}}}}}"
                );
                charge::<ConfigMap>(&**evaluator, &yaml)
            };
            Ok(objects.iter().map(charge).collect())
        };
        let census = Census::take(&registry, [KEY], count, || Ok(Arc::default()));
        UsageSnapshot::new(census, read_live_at, &registry, &[KEY], &reservations.open)
    }

    /// A write against a limit of two letters.
    fn request(uid: &str, replaces: u64, before: &str, after: &str) -> ChargeRequest {
        let write = Write {
            resource: ResourceName::of::<ConfigMap>(),
            uid: uid.into(),
            replaces,
            dry_run: false,
        };
        let measurement = Measurement {
            key: KEY.into(),
            enforcement: Enforcement::Deny,
            before: usage(before),
            after: usage(after),
        };
        ChargeRequest::new(
            write,
            &[measurement],
            vec![limits("spec: {hard: {x.io/k: '2'}}")],
        )
    }

    fn reserved(request: ChargeRequest) -> Reservations {
        let mut reservations = Reservations::default();
        reservations.add(request.reservation);
        reservations
    }

    fn admitted<const N: usize>(
        stored: &[Stored],
        mut reservations: Reservations,
        requests: [ChargeRequest; N],
    ) -> [bool; N] {
        let snapshot = snapshot(&[Some(stored)], &reservations, None);
        requests.map(|request| {
            admit(&mut reservations, &snapshot, &request, Timestamp::now())
                .unwrap()
                .refusal
                .is_none()
        })
    }

    /// What is left of a reservation of `u` after version 5, if the server was read at this age of it.
    fn settled(seen: &[Option<&[Stored]>], read_live_after: Option<i64>) -> Reservations {
        let mut reservations = reserved(request("u", 5, "", "a"));
        let made = reservations.open[0].made;
        let read_live_at = read_live_after.map(|age| made + SignedDuration::from_secs(age));
        let snapshot = snapshot(seen, &reservations, read_live_at);
        settle(&mut reservations, &snapshot, |_| false);
        reservations
    }

    /// A reservation of `u` after version 5 that also charges a key which nothing counts.
    fn reserved_under_two_keys() -> Reservations {
        let mut request = request("u", 5, "", "a");
        let charges = &mut request.reservation.charges;
        charges.entry("x.io/other".into()).or_default().amount = 1.into();
        reserved(request)
    }

    #[test]
    fn each_request_of_a_batch_finds_those_that_were_admitted_before_it() {
        let requests = [
            request("u", 0, "", "bc"),
            request("v", 0, "", "d"),
            request("w", 0, "", "e"),
        ];
        assert_eq!(
            admitted(&[("s", 1, "a")], Reservations::default(), requests),
            [false, true, false]
        );
    }

    #[test]
    fn an_object_that_was_deleted_keeps_its_reservation_only_if_it_is_back() {
        let open_beside = |stored: &[Stored]| {
            let mut reservations = reserved(request("u", 5, "", "a"));
            let snapshot = snapshot(&[Some(stored)], &reservations, None);
            settle(&mut reservations, &snapshot, |_| true);
            reservations.open.len()
        };
        assert_eq!(open_beside(&[]), 0);
        assert_eq!(open_beside(&[("u", 5, "b")]), 1);
    }

    #[test]
    fn only_a_count_from_the_server_lowers_a_watermark_to_its_newest_object() {
        let watermark_after = |seen, read_live_at| {
            let mut reservations = Reservations::default();
            reservations.raise_watermark("configmaps".into(), 100);
            let snapshot = snapshot(&[seen], &reservations, read_live_at);
            settle(&mut reservations, &snapshot, |_| false);
            reservations.watermarks["configmaps"]
        };
        let live = Some(Timestamp::now());
        let stored: &[Stored] = &[("u", 7, "a"), ("v", 3, "b")];
        assert_eq!(watermark_after(Some(stored), live), 7);
        assert_eq!(watermark_after(Some(&[("u", 200, "a")]), live), 100);
        assert_eq!(watermark_after(Some(stored), None), 100);
        assert_eq!(watermark_after(None, live), 100);
    }

    #[test]
    fn a_dry_run_reserves_nothing() {
        let mut dry_run = request("u", 0, "", "ab");
        dry_run.dry_run = true;
        let requests = [dry_run, request("v", 0, "", "cd")];
        assert_eq!(
            admitted(&[], Reservations::default(), requests),
            [true, true]
        );
    }

    #[test]
    fn a_retry_is_not_held_against_its_own_reservation() {
        let first = reserved(request("u", 0, "", "ab"));
        assert_eq!(admitted(&[], first, [request("u", 0, "", "cd")]), [true]);
    }

    #[test]
    fn a_retry_is_held_against_the_reservations_that_came_after_its_own() {
        let mut reservations = reserved(request("u", 0, "", "a"));
        reservations.add(request("v", 0, "", "b").reservation);
        assert_eq!(
            admitted(&[], reservations, [request("u", 0, "", "ac")]),
            [false]
        );
    }

    #[test]
    fn a_stored_value_passes_over_the_limit_while_nothing_is_in_flight() {
        let requests = [request("u", 0, "", "a")];
        assert_eq!(
            admitted(&[("s", 1, "abc")], Reservations::default(), requests),
            [true]
        );
    }

    #[test]
    fn a_reservation_that_the_count_shows_is_not_added_to_it() {
        let lost_race = reserved(request("u", 5, "a", "ab"));
        assert_eq!(
            admitted(&[("u", 6, "a")], lost_race, [request("v", 0, "", "c")]),
            [true]
        );
    }

    #[test]
    fn a_swap_frees_only_a_value_that_its_object_alone_holds() {
        let passes = |stored: &[Stored]| {
            admitted(stored, Reservations::default(), [request("u", 1, "a", "c")])[0]
        };
        assert!(passes(&[("u", 1, "a"), ("v", 1, "b")]));
        assert!(!passes(&[("u", 1, "a"), ("v", 1, "ab")]));
        assert!(!passes(&[("v", 1, "bd")]));
    }

    #[test]
    fn an_unreadable_object_does_not_hide_who_else_holds_a_value() {
        let stored = [("u", 1, "a"), ("v", 1, UNREADABLE), ("w", 1, "ab")];
        let requests = [request("u", 1, "a", "c")];
        assert_eq!(
            admitted(&stored, Reservations::default(), requests),
            [false]
        );
    }

    #[test]
    fn an_unreadable_object_does_not_stop_a_swap() {
        let stored = [("s", 1, UNREADABLE), ("u", 1, "a"), ("w", 1, "b")];
        let requests = [request("u", 1, "a", "c")];
        assert_eq!(admitted(&stored, Reservations::default(), requests), [true]);
    }

    #[test]
    fn a_swap_does_not_free_a_value_that_its_object_keeps() {
        let requests = [request("u", 1, "ab", "acd")];
        assert_eq!(
            admitted(&[("u", 1, "ab")], Reservations::default(), requests),
            [false]
        );
    }

    #[test]
    fn a_swap_does_not_free_a_value_that_is_reserved_for_another() {
        let other = reserved(request("w", 0, "", "a"));
        assert_eq!(
            admitted(
                &[("u", 1, "a"), ("v", 1, "b")],
                other,
                [request("u", 1, "a", "c")]
            ),
            [false]
        );
    }

    #[test]
    fn a_value_that_a_swap_in_flight_gives_up_cannot_be_taken_up() {
        let requests = [request("u", 1, "a", "c"), request("w", 0, "", "a")];
        let stored = [("u", 1, "a"), ("v", 1, "b")];
        assert_eq!(
            admitted(&stored, Reservations::default(), requests),
            [true, false]
        );
    }

    #[test]
    fn a_later_reservation_of_an_amount_does_not_hide_a_swap_in_flight() {
        let mut amount_only = request("x", 0, "", "").reservation;
        amount_only.charges.entry(KEY.into()).or_default().amount = 1.into();
        let mut reservations = reserved(request("u", 1, "a", "c"));
        reservations.add(amount_only);
        let stored = [("u", 1, "a"), ("v", 1, "b")];
        assert_eq!(
            admitted(&stored, reservations, [request("w", 0, "", "a")]),
            [false]
        );
    }

    #[test]
    fn a_write_that_every_evaluator_has_seen_leaves_the_oldest_version_as_a_watermark() {
        let left = settled(&[Some(&[("u", 7, "a")]), Some(&[("u", 6, "a")])], None);
        assert_eq!(left.open, []);
        assert_eq!(left.watermarks, [("configmaps".into(), 6)].into());
    }

    #[test]
    fn a_write_that_one_evaluator_has_not_seen_stays_reserved() {
        for behind in [&[("u", 5, "z")][..], &[]] {
            assert_eq!(
                settled(&[Some(&[("u", 6, "a")]), Some(behind)], None)
                    .open
                    .len(),
                1
            );
        }
    }

    #[test]
    fn a_write_that_one_of_its_keys_does_not_show_stays_reserved() {
        let mut reservations = reserved_under_two_keys();
        let snapshot = snapshot(&[Some(&[("u", 6, "a")])], &reservations, None);
        settle(&mut reservations, &snapshot, |_| false);
        assert_eq!(reservations.open.len(), 1);
    }

    #[test]
    fn a_write_is_lost_only_if_the_server_was_read_after_its_time() {
        let open = [None, Some(39), Some(40)].map(|age| settled(&[Some(&[])], age).open.len());
        assert_eq!(open, [1, 1, 0]);
    }

    #[test]
    fn a_read_that_failed_proves_no_write_lost() {
        assert_eq!(settled(&[None], Some(40)).open.len(), 1);
    }

    #[test]
    fn a_read_that_failed_for_one_of_its_keys_proves_no_write_lost() {
        let mut reservations = reserved_under_two_keys();
        let expired_at = reservations.open[0].made + SignedDuration::from_secs(40);
        let snapshot = snapshot(&[None], &reservations, Some(expired_at));
        settle(&mut reservations, &snapshot, |_| false);
        assert_eq!(reservations.open.len(), 1);
    }

    #[test]
    fn a_reservation_of_a_key_that_nothing_counts_any_more_expires() {
        assert_eq!(settled(&[], Some(40)).open, []);
    }

    #[test]
    fn the_reservation_of_a_deleted_object_ends() {
        let mut reservations = reserved(request("u", 0, "", "a"));
        let snapshot = snapshot(&[Some(&[])], &reservations, None);
        settle(&mut reservations, &snapshot, |uid| uid == "u");
        assert_eq!(reservations.open, []);
    }

    /// Another replica has an allowance of 100, which ended this many seconds ago.
    fn with_allowance(age: i64) -> Reservations {
        let write = create("u", 100, 1000).reservation;
        let ends = write.made - SignedDuration::from_secs(age);
        let mut reservations = Reservations::default();
        reservations.add(Reservation::allowance(
            "other",
            write.resource,
            ends,
            write.charges,
        ));
        reservations
    }

    /// Creates of these amounts under a limit of 1000, with nothing stored.
    fn decided(reservations: Reservations, amounts: &[i64]) -> Outcome {
        let request =
            |(uid, amount): (usize, &i64)| Some(Arc::new(create(&uid.to_string(), *amount, 1000)));
        let batch = Batch {
            requests: amounts.iter().enumerate().map(request).collect(),
            holder: Some("own".into()),
            recent: Vec::new(),
            has_spent: false,
        };
        let snapshot = snapshot(&[Some(&[])], &reservations, None);
        batch.decide(reservations, &snapshot, |_| false)
    }

    fn refusal(outcome: &Outcome) -> &str {
        outcome.decisions[0]
            .as_ref()
            .unwrap()
            .refusal
            .as_ref()
            .unwrap()
    }

    #[test]
    fn an_allowance_is_reserved_with_the_batch_that_takes_it() {
        let outcome = decided(Reservations::default(), &[1; 20]);
        assert!(outcome.allowance.is_some());
        let last = outcome.reservations.open.last().unwrap();
        assert_eq!(last.uid, "allowance-own");
        assert_eq!(last.charges[KEY].amount, 20.into());
    }

    #[test]
    fn an_allowance_is_taken_only_from_room_that_nobody_has_reserved() {
        let taken = |amount| {
            let reservations = reserved(create("big", amount, 1000));
            decided(reservations, &[1; 20]).allowance.is_some()
        };
        assert_eq!([852, 853].map(taken), [true, false]);
    }

    #[test]
    fn a_write_that_only_an_allowance_stands_in_the_way_of_recalls_it_and_waits() {
        let outcome = decided(with_allowance(0), &[901]);
        assert_eq!(outcome.decisions, [None]);
        assert!(outcome.reservations.is_recalled());
    }

    #[test]
    fn a_write_that_fits_beside_an_allowance_does_not_wait() {
        let outcome = decided(with_allowance(0), &[900]);
        assert_eq!(outcome.decisions, [Some(Decision::default())]);
    }

    #[test]
    fn a_write_that_would_not_fit_anyway_is_not_told_of_an_allowance() {
        assert!(refusal(&decided(with_allowance(0), &[1001])).contains("used: x.io/k=0,"));
    }

    #[test]
    fn an_allowance_that_is_overdue_counts_as_spent() {
        assert!(refusal(&decided(with_allowance(5), &[901])).contains("used: x.io/k=100,"));
    }

    #[test]
    fn no_allowance_is_taken_during_a_recall() {
        let mut reservations = Reservations::default();
        reservations.recall(Timestamp::now());
        assert!(decided(reservations, &[1; 20]).allowance.is_none());
    }

    #[test]
    fn an_allowance_that_expires_leaves_the_newest_object_as_a_watermark() {
        let mut reservations = with_allowance(41);
        let snapshot = snapshot(
            &[Some(&[("u", 7, "a")])],
            &reservations,
            Some(Timestamp::now()),
        );
        settle(&mut reservations, &snapshot, |_| false);
        assert_eq!(reservations.open, []);
        assert_eq!(reservations.watermarks["configmaps"], 7);
    }
}
