//! What one write asks for, and whether there is room for it. Nothing here does I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::{
    reservations::{Increase, Reservation},
    review::Decision,
};
use crate::{
    operator::{Enforcement, rules::Rule},
    quota::{Limits, Quantity, Total, Usage},
};

pub(super) struct Claim {
    pub reservation: Reservation,
    /// For each key, the strictest rule that sees an increase.
    enforcement: BTreeMap<String, Enforcement>,
    pub quotas: Vec<Limits>,
    pub dry_run: bool,
}

impl Claim {
    /// The claim of a write from `old`, which is null for a create, to `new`. The decision says
    /// what is wrong with the object itself.
    pub fn new(
        rules: &[&Arc<Rule>],
        metadata: &Value,
        old: &Value,
        mut new: Value,
        quotas: Vec<Limits>,
        dry_run: bool,
    ) -> (Self, Decision) {
        // What comes from the status is reported and never denied.
        if let Some(fields) = new.as_object_mut() {
            fields.remove("status");
            fields.extend(old.get("status").map(|status| ("status".to_owned(), status.clone())));
        }
        let (mut decision, mut enforcement) = (Decision::default(), BTreeMap::<String, Enforcement>::new());
        let mut changes = BTreeMap::<String, Increase>::new();
        for rule in rules {
            let (key, before) =
                (&rule.key, if old.is_null() { Ok(Usage::default()) } else { rule.usage_of(old) });
            let after = match rule.usage_of(&new) {
                Ok(after) => after,
                Err(cause) => {
                    let is_excused = before.as_ref().err() == Some(&cause)
                        || (rule.reads_status() && cause.contains("No such key"));
                    if !is_excused {
                        decision.object(rule.enforcement, format!("cannot tell the usage of {key}: {cause}"));
                    }
                    continue;
                }
            };
            let before = before.unwrap_or_default();
            let held: BTreeSet<&str> = before.distinct(key).collect();
            let added: Vec<String> =
                after.distinct(key).filter(|value| !held.contains(value)).map(String::from).collect();
            if after.amount(key) > before.amount(key) || !added.is_empty() {
                enforcement
                    .entry(key.clone())
                    .and_modify(|level| *level = rule.enforcement.max(*level))
                    .or_insert(rule.enforcement);
            }
            let change = changes.entry(key.clone()).or_default();
            change.amount += after.amount(key) - before.amount(key);
            change.added.extend(added);
        }
        changes.values_mut().for_each(|change| change.amount = change.amount.max(Quantity::ZERO));
        changes.retain(|_, change| change.amount > Quantity::ZERO || !change.added.is_empty());
        let text = |field: &str| metadata[field].as_str().unwrap_or_default();
        let reservation = Reservation {
            resource: rules.first().map(|rule| rule.resource.to_string()).unwrap_or_default(),
            uid: text("uid").into(),
            after: if old.is_null() { 0 } else { text("resourceVersion").parse().unwrap_or(0) },
            made: Timestamp::now(),
            charges: changes,
        };
        (Self { reservation, enforcement, quotas, dry_run }, decision)
    }

    /// `used` gives what is stored and reserved of a key, without this object's own reservation.
    pub fn judge<'a>(&'a self, mut used: impl FnMut(&Limits, &str) -> Result<Total<'a>, String>) -> Decision {
        let mut decision = Decision::default();
        for (quota, (key, increase)) in self
            .quotas
            .iter()
            .flat_map(|quota| self.reservation.charges.iter().map(move |charge| (quota, charge)))
        {
            let (Some(hard), Some(level)) = (quota.hard.get(key), self.enforcement.get(key)) else {
                continue;
            };
            let mut total = match used(quota, key) {
                Ok(total) => total,
                Err(cause) => {
                    decision.object(*level, format!("cannot check quota {}: {cause}", quota.name));
                    continue;
                }
            };
            let before = total.quantity();
            total.add_parts(increase.amount, increase.added.iter().map(String::as_str));
            let [requested, used] = [total.quantity() - before, before].map(|amount| amount.like(*hard));
            if requested > Quantity::ZERO && total.quantity() > *hard {
                let name = &quota.name;
                decision.object(*level, format!("exceeded quota: {name}, requested: {key}={requested}, used: {key}={used}, limited: {key}={hard}"));
            }
        }
        decision
    }
}
