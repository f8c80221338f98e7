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
    quota::{Limits, Quantity, Total, Unknown, Usage},
};

pub(super) struct ChargeRequest {
    pub reservation: Reservation,
    /// For each key, the strictest rule that sees an increase.
    enforcement: BTreeMap<String, Enforcement>,
    /// For each key, the distinct values that the object gives up.
    pub dropped: BTreeMap<String, BTreeSet<String>>,
    pub quotas: Vec<Limits>,
    pub dry_run: bool,
}

/// A key as one claim finds it.
pub(super) struct Used<'a> {
    /// What is stored and reserved, without the claim's own earlier reservation.
    pub total: Total<'a>,
    /// How many of the values that the claim gives up nobody else has.
    pub freed: Quantity,
    /// Whether other writes that add distinct values are in flight.
    pub is_in_flux: bool,
}

impl ChargeRequest {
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
            fields.extend(
                old.get("status")
                    .map(|status| ("status".to_owned(), status.clone())),
            );
        }
        let (mut decision, mut enforcement) =
            (Decision::default(), BTreeMap::<String, Enforcement>::new());
        let mut changes = BTreeMap::<String, Increase>::new();
        let (mut dropped, mut kept) =
            (BTreeMap::<String, BTreeSet<String>>::new(), BTreeSet::new());
        for rule in rules {
            let (key, before) = (
                &rule.key,
                if old.is_null() {
                    Ok(Usage::default())
                } else {
                    rule.usage_of(old)
                },
            );
            let after = match rule.usage_of(&new) {
                Ok(after) => after,
                Err(cause) => {
                    let is_excused =
                        before.as_ref().err() == Some(&cause) || rule.blames_status(&cause);
                    if !is_excused {
                        decision.object(
                            rule.enforcement,
                            format!("cannot tell the usage of {key}: {cause}"),
                        );
                    }
                    continue;
                }
            };
            let before = before.unwrap_or_default();
            let held: BTreeSet<&str> = before.distinct(key).collect();
            let added: Vec<String> = after
                .distinct(key)
                .filter(|value| !held.contains(value))
                .map(String::from)
                .collect();
            if after.amount(key) > before.amount(key) || !added.is_empty() {
                enforcement
                    .entry(key.clone())
                    .and_modify(|level| *level = rule.enforcement.max(*level))
                    .or_insert(rule.enforcement);
            }
            let change = changes.entry(key.clone()).or_default();
            change.amount += after.amount(key) - before.amount(key);
            change.added.extend(added);
            dropped
                .entry(key.clone())
                .or_default()
                .extend(held.into_iter().map(String::from));
            kept.extend(after.distinct(key).map(String::from));
        }
        dropped
            .values_mut()
            .for_each(|values| values.retain(|value| !kept.contains(value)));
        changes
            .values_mut()
            .for_each(|change| change.amount = change.amount.max(Quantity::ZERO));
        changes.retain(|_, change| change.amount > Quantity::ZERO || !change.added.is_empty());
        let text = |field: &str| metadata[field].as_str().unwrap_or_default();
        let reservation = Reservation {
            resource: rules
                .first()
                .map(|rule| rule.resource.to_string())
                .unwrap_or_default(),
            uid: text("uid").into(),
            after: if old.is_null() {
                0
            } else {
                text("resourceVersion").parse().unwrap_or(0)
            },
            made: Timestamp::now(),
            charges: changes,
        };
        (
            Self {
                reservation,
                enforcement,
                dropped,
                quotas,
                dry_run,
            },
            decision,
        )
    }

    pub fn judge<'a>(
        &'a self,
        mut used: impl FnMut(&Limits, &str) -> Result<Used<'a>, Unknown>,
    ) -> Decision {
        let mut decision = Decision::default();
        for (quota, (key, increase)) in self.quotas.iter().flat_map(|quota| {
            self.reservation
                .charges
                .iter()
                .map(move |charge| (quota, charge))
        }) {
            let (Some(hard), Some(level)) = (quota.hard.get(key), self.enforcement.get(key)) else {
                continue;
            };
            let Used {
                mut total,
                freed,
                is_in_flux,
            } = match used(quota, key) {
                Ok(used) => used,
                Err(cause) => {
                    decision.object(
                        *level,
                        format!("cannot check quota {}: {cause}", quota.name),
                    );
                    continue;
                }
            };
            let before = total.quantity();
            total.add_parts(increase.amount, increase.added.iter().map(String::as_str));
            let after = total.quantity() - freed;
            let [requested, used] = [after - before, before].map(|amount| amount.like(*hard));
            // A value that seems to be counted already may be one that a swap in flight is giving up.
            if (requested > Quantity::ZERO || is_in_flux) && after > *hard {
                let name = &quota.name;
                decision.object(*level, format!("exceeded quota: {name}, requested: {key}={requested}, used: {key}={used}, limited: {key}={hard}"));
            }
        }
        decision
    }
}
