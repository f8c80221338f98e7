//! What one write asks for, and whether there is room for it. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::Timestamp;

use super::{
    decision::{Decision, Ground},
    reservations::{Increase, Reservation},
};
use crate::{
    cache::Entry,
    connection::ResourceName,
    crds::Enforcement,
    quota::values::{Limits, Quantity, Total, Unknown, Usage, in_unit_of},
};

/// A create or an update that waits to be admitted.
#[derive(Clone)]
pub(crate) struct Write {
    pub resource: ResourceName,
    pub uid: String,
    /// The resourceVersion that it replaces, or 0 for a create.
    pub replaces: u64,
    pub dry_run: bool,
}

/// What one evaluator makes of the object before and after a write.
pub(crate) struct Measurement {
    pub key: String,
    pub enforcement: Enforcement,
    pub before: Usage,
    pub after: Usage,
}

/// What a write adds to each key. Only increases are charged.
pub(crate) struct ChargeRequest {
    pub(super) reservation: Reservation,
    pub(super) dry_run: bool,
    /// For each key, the strictest enforcement among the measurements that see an increase.
    enforcement: BTreeMap<String, Enforcement>,
    /// For each key, the distinct values that the object gives up.
    dropped: BTreeMap<String, BTreeSet<String>>,
    quotas: Vec<Limits>,
    /// For a SharedQuota, the Namespace object by which it was found to apply.
    pub(super) member: Option<Entry>,
}

/// A key as one request finds it.
pub(super) struct Used<'a> {
    /// What is stored and reserved, without the request's own earlier reservation.
    pub total: Total<'a>,
    /// How many of the values that the request gives up nobody else has.
    pub freed: Quantity,
    /// Whether other writes that add distinct values are in flight.
    pub is_in_flux: bool,
}

impl Measurement {
    fn amount_added(&self) -> Quantity {
        self.after.amount(&self.key) - self.before.amount(&self.key)
    }

    fn values_added(&self) -> Vec<String> {
        let held: BTreeSet<&str> = self.before.distinct(&self.key).collect();
        let values = self.after.distinct(&self.key);
        values
            .filter(|value| !held.contains(value))
            .map(String::from)
            .collect()
    }
}

impl ChargeRequest {
    /// The request of a write against these quotas. Several measurements may be of one key.
    pub fn new(write: Write, measurements: &[Measurement], quotas: Vec<Limits>) -> Self {
        let mut enforcement = BTreeMap::<String, Enforcement>::new();
        let mut charges = BTreeMap::<String, Increase>::new();
        for measurement in measurements {
            let amount = measurement.amount_added();
            let values = measurement.values_added();
            if amount > Quantity::ZERO || !values.is_empty() {
                let strictest = enforcement.entry(measurement.key.clone()).or_default();
                *strictest = measurement.enforcement.max(*strictest);
            }
            let charge = charges.entry(measurement.key.clone()).or_default();
            charge.amount += amount;
            charge.added.extend(values);
        }
        // What a write gives back is free only once it has landed.
        for charge in charges.values_mut() {
            charge.amount = charge.amount.max(Quantity::ZERO);
        }
        charges.retain(|_, charge| charge.amount > Quantity::ZERO || !charge.added.is_empty());

        let reservation = Reservation {
            resource: write.resource.to_string(),
            uid: write.uid,
            after: write.replaces,
            made: Timestamp::now(),
            charges,
            ..Reservation::default()
        };
        Self {
            reservation,
            dry_run: write.dry_run,
            enforcement,
            dropped: dropped_values(measurements),
            quotas,
            member: None,
        }
    }

    /// Makes it a request to a SharedQuota, which selects this Namespace object.
    pub fn in_member(mut self, namespace: &Entry) -> Self {
        self.reservation.namespace = namespace.name().into();
        self.member = Some(namespace.clone());
        self
    }

    /// The answer when it cannot be judged.
    pub(super) fn unchecked(&self, cause: impl std::fmt::Display) -> Decision {
        let strictest = self.enforcement.values().max().copied();
        let mut decision = Decision::default();
        let message = format!("cannot check quota: {cause}");
        decision.add_objection(strictest.unwrap_or_default(), Ground::Unchecked, message);
        decision
    }

    pub(super) fn may_be_denied(&self) -> bool {
        self.enforcement
            .values()
            .any(|enforcement| *enforcement == Enforcement::Deny)
    }

    /// Whether the write adds to no key, and so needs no reservation.
    pub fn is_free(&self) -> bool {
        self.reservation.charges.is_empty()
    }

    /// Whether it adds and gives up no distinct value, so that any room of its size will do for it.
    pub(super) fn has_only_amounts(&self) -> bool {
        let mut charges = self.reservation.charges.values();
        charges.all(|increase| increase.added.is_empty())
            && self.dropped.values().all(BTreeSet::is_empty)
    }

    /// The quota with the lowest limit on a key. All of them count the same objects.
    pub(super) fn tightest_quota(&self, key: &str) -> Option<&Limits> {
        let limiting = self
            .quotas
            .iter()
            .filter(|quota| quota.hard.contains_key(key));
        limiting.min_by_key(|quota| quota.hard.get(key))
    }

    /// The distinct values of a key that the object gives up.
    pub(super) fn dropped(&self, key: &str) -> impl Iterator<Item = &str> {
        self.dropped
            .get(key)
            .into_iter()
            .flatten()
            .map(String::as_str)
    }

    /// Holds each charge against each quota that limits its key.
    pub(super) fn judge<'a>(
        &'a self,
        mut used: impl FnMut(&Limits, &str) -> Result<Used<'a>, Unknown>,
    ) -> Decision {
        let mut decision = Decision::default();
        for quota in &self.quotas {
            for (key, increase) in &self.reservation.charges {
                let Some(hard) = quota.hard.get(key) else {
                    continue;
                };
                let Some(enforcement) = self.enforcement.get(key) else {
                    continue;
                };
                let name = &quota.name;
                match used(quota, key) {
                    Ok(used) => {
                        if let Some(message) = excess(name, key, *hard, used, increase) {
                            let quota = name.clone();
                            decision.add_objection(
                                *enforcement,
                                Ground::Exceeded { quota },
                                message,
                            );
                        }
                    }
                    Err(cause) => {
                        let message = format!("cannot check quota {name}: {cause}");
                        decision.add_objection(*enforcement, Ground::Unchecked, message);
                    }
                }
            }
        }
        decision
    }
}

/// By key, the values that a measurement of that key sees before the write and none sees after it.
fn dropped_values(measurements: &[Measurement]) -> BTreeMap<String, BTreeSet<String>> {
    let mut kept = BTreeSet::<(&str, &str)>::new();
    for Measurement { key, after, .. } in measurements {
        kept.extend(after.distinct(key).map(|value| (key.as_str(), value)));
    }
    let mut dropped = BTreeMap::<String, BTreeSet<String>>::new();
    for Measurement { key, before, .. } in measurements {
        let gone = before
            .distinct(key)
            .filter(|value| !kept.contains(&(key.as_str(), *value)));
        dropped
            .entry(key.clone())
            .or_default()
            .extend(gone.map(String::from));
    }
    dropped
}

/// What to tell the writer, in Kubernetes' words, if an increase does not fit.
fn excess<'a>(
    quota: &str,
    key: &str,
    hard: Quantity,
    mut used: Used<'a>,
    increase: &'a Increase,
) -> Option<String> {
    let before = used.total.quantity();
    used.total
        .add_parts(increase.amount, increase.added.iter().map(String::as_str));
    let after = used.total.quantity() - used.freed;
    // A value that seems to be counted already may be one that a swap in flight is giving up.
    let may_grow = after > before || used.is_in_flux || before.is_saturated();
    if !may_grow || after <= hard {
        return None;
    }
    let requested = if before.is_saturated() {
        increase.amount
    } else {
        after - before
    };
    let [requested, before, hard] =
        [requested, before, hard].map(|amount| in_unit_of(hard, amount));
    Some(format!(
        "exceeded quota: {quota}, requested: {key}={requested}, used: {key}={before}, limited: {key}={hard}"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::quota::tests::limits;
    use Enforcement::{Deny, Warn};

    const KEY: &str = "x.io/k";

    /// Each word that is a number is an amount, and any other a distinct value.
    fn usage(words: &str) -> Usage {
        let mut usage = Usage::default();
        for word in words.split_whitespace() {
            match word.parse::<i64>() {
                Ok(amount) => usage.add(KEY, amount),
                Err(_) => usage.add_distinct(KEY, word),
            }
        }
        usage
    }

    /// A write with these changes of [`KEY`], against a limit of 3.
    fn request(changes: &[(Enforcement, &str, &str)]) -> ChargeRequest {
        let measure = |(enforcement, before, after): &(Enforcement, &str, &str)| Measurement {
            key: KEY.into(),
            enforcement: *enforcement,
            before: usage(before),
            after: usage(after),
        };
        let write = Write {
            resource: ResourceName::new("x.io", "things"),
            uid: "u".into(),
            replaces: 7,
            dry_run: false,
        };
        let quotas = vec![
            limits("{metadata: {name: unconcerned}, spec: {hard: {pods: '0'}}}"),
            limits("{metadata: {name: q}, spec: {hard: {x.io/k: '3'}}}"),
        ];
        ChargeRequest::new(
            write,
            &changes.iter().map(measure).collect::<Vec<_>>(),
            quotas,
        )
    }

    fn charge(changes: &[(Enforcement, &str, &str)]) -> String {
        let Increase { amount, added } = &request(changes).reservation.charges[KEY];
        format!("{amount} {added:?}")
    }

    fn judge(request: &ChargeRequest, held: &str, freed: i64, is_in_flux: bool) -> Decision {
        let held = usage(held);
        request.judge(|_, key| {
            let mut total = Total::default();
            total.add(&held, key);
            Ok(Used {
                total,
                freed: freed.into(),
                is_in_flux,
            })
        })
    }

    fn is_refused(before: &str, after: &str, held: &str, freed: i64, is_in_flux: bool) -> bool {
        judge(&request(&[(Deny, before, after)]), held, freed, is_in_flux)
            .refusal
            .is_some()
    }

    #[test]
    fn a_reservation_names_its_write() {
        let Reservation {
            resource,
            uid,
            after,
            ..
        } = request(&[(Deny, "", "1")]).reservation;
        assert_eq!(format!("{resource} {uid} {after}"), "things.x.io u 7");
    }

    #[test]
    fn only_the_increase_is_charged() {
        assert_eq!(charge(&[(Deny, "2 a b", "5 b c")]), r#"3 {"c"}"#);
    }

    #[test]
    fn a_write_is_free_unless_it_adds_something() {
        for (before, after, is_free) in [
            ("2", "2", true),
            ("2", "1", true),
            ("a b", "a", true),
            ("1", "2", false),
            ("a", "b", false),
        ] {
            assert_eq!(
                request(&[(Deny, before, after)]).is_free(),
                is_free,
                "{before} to {after}"
            );
        }
    }

    #[test]
    fn the_measurements_of_one_key_offset_each_other() {
        assert_eq!(charge(&[(Deny, "1", "6"), (Deny, "3", "1")]), "3 {}");
    }

    #[test]
    fn a_fall_of_the_amount_does_not_pay_for_a_new_value() {
        assert_eq!(charge(&[(Deny, "5", "1 a")]), r#"0 {"a"}"#);
    }

    #[test]
    fn a_value_is_dropped_only_if_no_measurement_keeps_it() {
        let request = request(&[(Deny, "a b c", "c"), (Deny, "", "b")]);
        assert_eq!(Vec::from_iter(request.dropped(KEY)), ["a"]);
    }

    #[test]
    fn a_value_that_is_kept_under_another_key_is_still_dropped() {
        let measure = |key: &str, before: &str, after: &str| {
            let [before, after] = [before, after].map(|value| {
                let mut usage = Usage::default();
                usage.add_distinct(key, value);
                usage
            });
            Measurement {
                key: key.into(),
                enforcement: Deny,
                before,
                after,
            }
        };
        let dropped = dropped_values(&[measure(KEY, "a", "b"), measure("x.io/other", "a", "a")]);
        assert_eq!(Vec::from_iter(&dropped[KEY]), ["a"]);
        assert!(dropped["x.io/other"].is_empty());
    }

    #[test]
    fn a_total_that_has_saturated_has_no_room() {
        let request = request(&[(Deny, "", "1")]);
        let huge: Quantity = "1e29".parse().unwrap();
        let decision = request.judge(|_, _| {
            let mut total = Total::default();
            total.add_parts(huge + huge, []);
            Ok(Used {
                total,
                freed: Quantity::ZERO,
                is_in_flux: false,
            })
        });
        assert!(decision.refusal.unwrap().contains("requested: x.io/k=1,"));
    }

    #[test]
    fn a_write_may_fill_a_limit_exactly() {
        assert_eq!(
            judge(&request(&[(Deny, "", "2")]), "1", 0, false),
            Decision::default()
        );
    }

    #[test]
    fn a_write_over_the_limit_is_refused_in_the_words_of_kubernetes() {
        assert_eq!(
            judge(&request(&[(Deny, "", "4")]), "1", 0, false)
                .refusal
                .unwrap(),
            "exceeded quota: q, requested: x.io/k=4, used: x.io/k=1, limited: x.io/k=3"
        );
    }

    #[test]
    fn a_refusal_states_amounts_in_the_notation_of_the_limit() {
        let mut request = request(&[(Deny, "", "2048")]);
        request.quotas = vec![limits("{metadata: {name: q}, spec: {hard: {x.io/k: 2Ki}}}")];
        assert_eq!(
            judge(&request, "1024", 0, false).refusal.unwrap(),
            "exceeded quota: q, requested: x.io/k=2Ki, used: x.io/k=1Ki, limited: x.io/k=2Ki"
        );
    }

    #[test]
    fn a_refusal_states_all_three_amounts_in_the_unit_of_the_limit() {
        let mut request = request(&[(Deny, "", "1000000000")]);
        request.quotas = vec![limits("{metadata: {name: q}, spec: {hard: {x.io/k: 2Gi}}}")];
        assert_eq!(
            judge(&request, "1610612736", 0, false).refusal.unwrap(),
            "exceeded quota: q, requested: x.io/k=0.932Gi, used: x.io/k=1.5Gi, limited: x.io/k=2Gi"
        );
    }

    #[test]
    fn a_key_without_a_limit_does_not_let_the_other_keys_pass() {
        let mut request = request(&[(Deny, "", "4")]);
        let charges = &mut request.reservation.charges;
        charges.entry("a.io/first".into()).or_default().amount = 1.into();
        assert!(judge(&request, "", 0, false).refusal.is_some());
    }

    #[test]
    fn the_strictest_measurement_that_sees_an_increase_decides() {
        let only_warned = judge(&request(&[(Warn, "", "4"), (Deny, "1", "1")]), "", 0, false);
        assert_eq!(only_warned.refusal, None);
        assert_eq!(only_warned.warnings.len(), 1);
        let denied = judge(&request(&[(Deny, "", "1"), (Warn, "", "4")]), "", 0, false);
        assert!(denied.refusal.is_some());
    }

    #[test]
    fn a_value_that_is_counted_already_passes_over_the_limit() {
        assert!(!is_refused("", "a", "a b c d", 0, false));
        assert!(is_refused("", "e", "a b c d", 0, false));
    }

    #[test]
    fn a_value_that_is_counted_already_has_to_fit_while_others_are_in_flight() {
        assert!(is_refused("", "a", "a b c d", 0, true));
        assert!(!is_refused("", "a", "a b c", 0, true));
    }

    #[test]
    fn a_swap_at_the_limit_passes_if_it_frees_a_value() {
        assert!(!is_refused("a", "d", "a b c", 1, false));
        assert!(is_refused("a", "d", "a b c", 0, false));
    }

    #[test]
    fn a_usage_that_is_unknown_refuses_the_write() {
        let request = request(&[(Deny, "", "1")]);
        let decision = request.judge(|_, _| Err(Unknown::because("it is dark")));
        assert_eq!(
            decision.refusal.unwrap(),
            "cannot check quota q: it is dark"
        );
    }
}
