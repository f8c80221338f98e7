//! A quota's [`Limits`] in a fifth of the room, for keeping those of a whole cluster.

use std::{
    cell::RefCell,
    collections::BTreeSet,
    sync::{Arc, Weak},
};

use k8s_openapi::api::core::v1::ScopedResourceSelectorRequirement;

use super::{
    limits::{Limits, is_in_scopes},
    quantity::{Amounts, Quantity},
    usage::Usage,
};

/// It answers by itself what is asked for each change of an object.
pub(in crate::quota) struct PackedLimits {
    namespace: Box<str>,
    name: Box<str>,
    /// In the order of their keys.
    rows: Box<[Row]>,
    scopes: Box<[ScopedResourceSelectorRequirement]>,
    spares_other_kinds: bool,
    /// Even a dead one holds its allocation, so there is one only during a loan.
    lent: RefCell<Weak<Limits>>,
}

struct Row {
    key: Box<str>,
    hard: Option<Quantity>,
    enforced: Option<Quantity>,
    recorded: Option<Quantity>,
}

impl From<Limits> for PackedLimits {
    fn from(limits: Limits) -> Self {
        let columns = [&limits.hard, &limits.enforced, &limits.recorded];
        let keys = BTreeSet::from_iter(columns.into_iter().flat_map(Amounts::keys));
        let mut rows = Vec::with_capacity(keys.len());
        for key in keys {
            let [hard, enforced, recorded] = columns.map(|column| column.get(key).copied());
            rows.push(Row {
                key: key.as_str().into(),
                hard,
                enforced,
                recorded,
            });
        }
        Self {
            rows: rows.into(),
            namespace: limits.namespace.into(),
            name: limits.name.into(),
            scopes: limits.scopes.into(),
            spares_other_kinds: limits.spares_other_kinds,
            lent: RefCell::default(),
        }
    }
}

impl PackedLimits {
    /// While the result is held and the loan lasts, [`unpack`](Self::unpack) gives the very same one.
    /// So its address tells this version of a quota from any other.
    pub fn lend(&self) -> Arc<Limits> {
        let limits = self.unpack();
        self.lent.replace(Arc::downgrade(&limits));
        limits
    }

    pub fn end_loan(&self) {
        self.lent.take();
    }

    pub fn unpack(&self) -> Arc<Limits> {
        if let Some(limits) = self.lent.borrow().upgrade() {
            return limits;
        }
        Arc::new(Limits {
            namespace: (*self.namespace).into(),
            name: (*self.name).into(),
            hard: self.column(|row| row.hard),
            enforced: self.column(|row| row.enforced),
            recorded: self.column(|row| row.recorded),
            scopes: self.scopes.to_vec(),
            spares_other_kinds: self.spares_other_kinds,
        })
    }

    /// Those of `spec.hard`, in order.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        let limited = self.rows.iter().filter(|row| row.hard.is_some());
        limited.map(|row| &*row.key)
    }

    pub fn scopes(&self) -> &[ScopedResourceSelectorRequirement] {
        &self.scopes
    }

    pub fn has_key(&self, key: &str) -> bool {
        let place = self.rows.binary_search_by_key(&key, |row| &row.key);
        place.is_ok_and(|place| self.rows[place].hard.is_some())
    }

    /// As [`Limits::covers`].
    pub fn covers(&self, usage: &Usage) -> bool {
        let classes = usage.device_classes.as_deref();
        classes.is_none_or(|classes| self.keys().any(|key| classes.brings_in_claims(key)))
            && is_in_scopes(usage, &self.scopes, self.spares_other_kinds)
    }

    fn column(&self, amount: fn(&Row) -> Option<Quantity>) -> Amounts {
        let rows = self.rows.iter();
        rows.filter_map(|row| Some((row.key.to_string(), amount(row)?)))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::quota::tests::limits;

    const QUOTA: &str = "{metadata: {namespace: shop, name: compute},
        spec: {hard: {cpu: '2', new: '1'}, scopes: [BestEffort]},
        status: {hard: {cpu: '1', old: '1'}, used: {cpu: 500m, stray: '3'}}}";

    #[test]
    fn it_unpacks_whole_when_spec_and_status_have_other_keys() {
        let packed = PackedLimits::from(limits(QUOTA));
        assert_eq!(*packed.unpack(), limits(QUOTA));
        assert!(packed.keys().eq(["cpu", "new"]));
        assert!(packed.has_key("new") && !packed.has_key("old"));
        assert!(!packed.covers(&Usage::default()));
    }

    #[test]
    fn a_claims_share_is_covered_only_by_a_quota_with_a_key_for_claims() {
        let share = Usage {
            device_classes: Some(Arc::default()),
            ..Usage::default()
        };
        for (key, is_covered) in [
            ("cpu", false),
            ("x.deviceclass.resource.k8s.io/devices", true),
        ] {
            let quota = limits(&format!("spec: {{hard: {{{key}: '1'}}}}"));
            assert_eq!(quota.covers(&share), is_covered);
            assert_eq!(PackedLimits::from(quota).covers(&share), is_covered);
        }
    }

    #[test]
    fn an_address_stands_for_one_version() {
        let packed = PackedLimits::from(limits(QUOTA));
        let held = packed.lend();
        assert!(Arc::ptr_eq(&held, &packed.unpack()));
        let next = PackedLimits::from(limits(QUOTA));
        assert!(!Arc::ptr_eq(&held, &next.unpack()));
        packed.end_loan();
        assert_eq!(Arc::weak_count(&held), 0);
    }
}
