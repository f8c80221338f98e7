//! What one object uses.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;
use litemap::LiteMap;

use super::{
    device_classes::DeviceClasses,
    quantity::{Amounts, Quantity},
};

/// What one object uses, by quota key. The default is nothing.
///
/// ```
/// use watchkeeper::quota::Usage;
///
/// let mut usage = Usage::default();
/// usage.add("example.com/replicas", 3);
/// usage.add_distinct("example.com/images", "nginx");
/// assert_eq!(usage.amount("example.com/replicas"), 3.into());
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Usage {
    pub(in crate::quota) amounts: Amounts,
    pub(super) distinct: BTreeMap<String, BTreeSet<String>>,
    /// The quota scopes that apply to the object's kind, each with the values that the object has.
    pub(in crate::quota) scopes: LiteMap<&'static str, Vec<String>>,
    pub(in crate::quota) changes_at: Option<Timestamp>,
    pub(in crate::quota) claim_link: Option<Box<ClaimLink>>,
    /// Set in a claim's share of an extended key, which counts only for some quotas.
    pub(in crate::quota) device_classes: Option<Arc<DeviceClasses>>,
}

/// What an object says about the claim that the scheduler has made for a pod's extended resources.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(in crate::quota) enum ClaimLink {
    /// A pod's status names it.
    Names { claim: String },
    /// A claim says that it is this one.
    MadeFor { pod: String, uid: String },
}

impl Usage {
    /// Adds an amount to a key.
    pub fn add(&mut self, key: impl Into<String>, amount: impl Into<Quantity>) {
        *self.amounts.entry(key.into()).or_default() += amount.into();
    }

    /// Adds a value that counts as one however many objects of the namespace have it.
    pub fn add_distinct(&mut self, key: impl Into<String>, value: impl Into<String>) {
        self.distinct
            .entry(key.into())
            .or_default()
            .insert(value.into());
    }

    /// Says that the usage changes at this time though the object does not, so that it is counted again.
    pub fn set_changes_at(&mut self, time: Timestamp) {
        self.changes_at = Some(time);
    }

    /// The amount of a key, without its distinct values.
    pub fn amount(&self, key: &str) -> Quantity {
        self.amounts.get(key).copied().unwrap_or_default()
    }

    /// The distinct values of a key.
    pub fn distinct(&self, key: &str) -> impl Iterator<Item = &str> {
        self.distinct
            .get(key)
            .into_iter()
            .flatten()
            .map(String::as_str)
    }

    /// The keys that it has an amount of.
    #[cfg(feature = "operator")]
    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        self.amounts.keys().map(String::as_str)
    }

    /// Whether it is the same as `other` for this key.
    pub(in crate::quota) fn agrees_on(&self, other: &Self, key: &str) -> bool {
        self.amount(key) == other.amount(key) && self.distinct.get(key) == other.distinct.get(key)
    }
}
