//! One evaluator's charges in one namespace, with sums that follow each change. Nothing here does I/O.

use std::{borrow::Borrow, cmp::Ordering, collections::BTreeSet, sync::Arc};

use k8s_openapi::jiff::Timestamp;
use litemap::LiteMap;

use crate::{
    cache::{Entry, SortedSet},
    quota::{
        evaluators::Charge,
        values::{Limits, Sums, Usage},
    },
};

/// At most one charge for each name. A change costs one object, and a total costs no object.
///
/// A clone is a snapshot that shares everything. The first change while one is held makes a copy,
/// so hold it no longer than needed. No resourceVersion is looked at.
#[derive(Debug, Clone, Default)]
pub(in crate::quota) struct Tally(Arc<Contents>);

/// All but `charges` follows from `charges`.
#[derive(Debug, Clone, Default)]
struct Contents {
    charges: SortedSet<ByName>,
    /// Objects with the same scopes are in the same quotas, so their usages are summed together.
    /// No group is empty.
    groups: LiteMap<ByScopes, Box<Group>>,
    /// The charges that have no usage, through a fault of their objects.
    unreadable: BTreeSet<ByName>,
    /// Those that have none because their evaluation ran out of time.
    late: BTreeSet<ByName>,
    /// The charges that are late or whose usage changes by itself, by when to evaluate them again.
    expiring: BTreeSet<(Timestamp, ByName)>,
}

#[derive(Debug, Clone, Default)]
struct Group {
    objects: usize,
    sums: Sums,
}

impl Tally {
    pub fn is_empty(&self) -> bool {
        self.0.charges.is_empty()
    }

    pub fn get(&self, name: &str) -> Option<&Charge> {
        Some(&self.0.charges.get(name)?.0)
    }

    /// In the order of their names.
    pub fn charges(&self) -> impl Iterator<Item = &Charge> {
        self.0.charges.iter().map(|named| &named.0)
    }

    /// A charge whose evaluation ran out of time. While there is one, the sums say too little.
    pub fn any_late(&self) -> Option<&Charge> {
        self.0.late.first().map(|named| &named.0)
    }

    /// Whether some charge has no usage, for whatever reason.
    pub fn has_gaps(&self) -> bool {
        !self.0.unreadable.is_empty() || !self.0.late.is_empty()
    }

    /// The charges whose objects cannot be evaluated, in the order of their names.
    pub fn unreadable(&self) -> impl Iterator<Item = &Charge> {
        self.0.unreadable.iter().map(|named| &named.0)
    }

    /// Sums that together have each usage within a quota's scopes once.
    pub fn sums_within<'a>(&'a self, quota: &Limits) -> impl Iterator<Item = &'a Sums> {
        let groups = self.0.groups.iter();
        groups
            .filter(|(sample, _)| quota.covers(&sample.0))
            .map(|(_, group)| &group.sums)
    }

    /// The first time at which a usage changes by itself.
    pub fn changes_at(&self) -> Option<Timestamp> {
        self.0.expiring.first().map(|(at, _)| *at)
    }

    /// The objects whose usage has changed by itself before `now`.
    pub fn expired(&self, now: Timestamp) -> Vec<Entry> {
        let expired = self.0.expiring.iter().take_while(|(at, _)| *at < now);
        expired.map(|(_, named)| named.0.object.clone()).collect()
    }

    /// Returns the charge that had the name before.
    pub fn put(&mut self, charge: Charge) -> Option<Charge> {
        let contents = Arc::make_mut(&mut self.0);
        let previous = contents.remove(charge.object.name());
        contents.add(ByName(charge));
        previous
    }

    pub fn remove(&mut self, name: &str) {
        Arc::make_mut(&mut self.0).remove(name);
    }
}

impl Contents {
    fn add(&mut self, named: ByName) {
        match &named.0.usage {
            Ok(usage) => {
                let group = self.groups.entry(ByScopes(usage.clone())).or_default();
                group.objects += 1;
                group.sums.add(usage);
                if let Some(at) = usage.changes_at {
                    self.expiring.insert((at, named.clone()));
                }
            }
            Err(cause) => {
                if let Some(at) = cause.retry_at() {
                    self.late.insert(named.clone());
                    self.expiring.insert((at, named.clone()));
                } else {
                    self.unreadable.insert(named.clone());
                }
            }
        }
        self.charges.replace(named);
    }

    fn remove(&mut self, name: &str) -> Option<Charge> {
        let named = self.charges.take(name)?;
        match &named.0.usage {
            Ok(usage) => {
                self.leave_group(usage);
                if let Some(at) = usage.changes_at {
                    self.expiring.remove(&(at, named.clone()));
                }
            }
            Err(cause) => {
                if let Some(at) = cause.retry_at() {
                    self.late.remove(name);
                    self.expiring.remove(&(at, named.clone()));
                } else {
                    self.unreadable.remove(name);
                }
            }
        }
        Some(named.0)
    }

    fn leave_group(&mut self, usage: &Arc<Usage>) {
        let scopes = ByScopes(usage.clone());
        let Some(group) = self.groups.get_mut(&scopes) else {
            return;
        };
        group.objects -= 1;
        group.sums.remove(usage);
        if group.objects == 0 {
            self.groups.remove(&scopes);
        }
    }
}

impl FromIterator<Charge> for Tally {
    fn from_iter<I: IntoIterator<Item = Charge>>(charges: I) -> Self {
        let mut tally = Self::default();
        for charge in charges {
            tally.put(charge);
        }
        tally
    }
}

/// A charge as its own key, which saves a copy of each name.
#[derive(Debug, Clone)]
struct ByName(Charge);

impl Borrow<str> for ByName {
    fn borrow(&self) -> &str {
        self.0.object.name()
    }
}

impl Ord for ByName {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.object.name().cmp(other.0.object.name())
    }
}

impl PartialOrd for ByName {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ByName {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for ByName {}

/// One usage that stands for all with the same scopes. [`Limits::covers`] also looks at the device
/// classes, which are the same throughout a tally.
#[derive(Debug, Clone)]
struct ByScopes(Arc<Usage>);

impl Ord for ByScopes {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.scopes.cmp(&other.0.scopes)
    }
}

impl PartialOrd for ByScopes {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ByScopes {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for ByScopes {}
