//! What each top-level workload uses of a key.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
};

use serde::Serialize;

use crate::{
    cache::{Cache, Entry},
    owners::{ObjectId, Resolver},
    quota::{Census, Limits, Quantity, Total},
};

#[derive(Serialize)]
pub(super) struct Share {
    pub workload: ObjectId,
    pub usage: Quantity,
}

/// Walks from each object once, however many keys count it.
pub(super) struct Workloads {
    resolver: Resolver,
    /// By the object's UID.
    found: HashMap<String, ObjectId>,
}

impl Workloads {
    pub fn new(cache: &Cache) -> Self {
        Self {
            resolver: Resolver::without_watches(cache),
            found: HashMap::new(),
        }
    }

    pub async fn of(&mut self, object: &Entry) -> ObjectId {
        if let Some(known) = self.found.get(object.uid()) {
            return known.clone();
        }
        let workload = self.resolver.resolve_entry(object).await.workload;
        self.found.insert(object.uid().into(), workload.clone());
        workload
    }

    /// The largest first. What cannot be read is left out.
    pub async fn shares<'a>(
        &mut self,
        censuses: impl IntoIterator<Item = &'a Census>,
        quota: &Limits,
        key: &str,
    ) -> Vec<Share> {
        let mut totals = BTreeMap::<ObjectId, Total<'a>>::new();
        for census in censuses {
            for charge in census.charges_within(quota, key).into_iter().flatten() {
                if let Ok(usage) = &charge.usage {
                    let workload = self.of(&charge.object).await;
                    totals.entry(workload).or_default().add(usage, key);
                }
            }
        }
        let hard = quota.hard.get(key).copied().unwrap_or_default();
        let share = |(workload, total): (ObjectId, Total<'_>)| Share {
            workload,
            usage: total.quantity().like(hard),
        };
        let mut shares = Vec::from_iter(totals.into_iter().map(share));
        shares.retain(|share| share.usage > Quantity::ZERO);
        shares.sort_by_key(|share| Reverse(share.usage));
        shares
    }
}
