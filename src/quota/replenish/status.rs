//! What a write changes in a quota's status. Nothing here does I/O.

use k8s_openapi::{api::core::v1::ResourceQuota, apimachinery::pkg::api::resource};

use crate::quota::{
    census::Balance,
    values::{Amounts, Limits, Quantity, is_kubernetes_key, keys::recordable},
};

/// The parts of a status to replace. Others' keys stay.
pub(super) struct StatusChange {
    pub used: Amounts,
    /// If it is set, the keys that the spec has lost go too.
    pub hard: Option<Amounts>,
}

impl StatusChange {
    pub fn is_empty(&self) -> bool {
        self.used.is_empty() && self.hard.is_none()
    }

    pub fn apply_to(&self, quota: &mut ResourceQuota) {
        let text = |(key, amount): (&String, &Quantity)| {
            (key.clone(), resource::Quantity(amount.to_string()))
        };
        let spec_hard = quota.spec.as_ref().and_then(|spec| spec.hard.as_ref());
        let is_in_spec = |key: &String| spec_hard.is_some_and(|hard| hard.contains_key(key));
        let status = quota.status.get_or_insert_default();
        let status_used = status.used.get_or_insert_default();
        let status_hard = status.hard.get_or_insert_default();

        status_used.extend(self.used.iter().map(text));
        if let Some(hard) = &self.hard {
            status_used.retain(|key, _| is_in_spec(key) || !status_hard.contains_key(key));
            status_hard.retain(|key, _| is_in_spec(key));
            // The spec's own text, as a limit may be too large for a `Quantity`.
            for (key, limit) in spec_hard.into_iter().flatten() {
                if hard.contains_key(key) {
                    status_hard.insert(key.clone(), limit.clone());
                }
            }
        }
    }
}

/// The new values of the keys that are not Kubernetes' own. Nobody else counts them and admission
/// never charges them, so they need no confirming and are just published.
pub(super) fn to_publish(balances: &[Balance]) -> Amounts {
    let mut used = Amounts::new();
    for balance in balances {
        if let Ok(actual) = balance.actual
            && balance.drifts()
            && !is_kubernetes_key(&balance.key)
        {
            used.insert(balance.key.clone(), recordable(&balance.key, actual));
        }
    }
    used
}

/// The `status.hard` that follows the spec, if it differs, given the usages that are written with
/// it. Kubernetes refuses creates over a key of its own that is there without a usage.
pub(super) fn next_hard(limits: &Limits, used: &Amounts) -> Option<Amounts> {
    let mut hard = limits.hard.clone();
    hard.retain(|key, _| {
        !is_kubernetes_key(key)
            || limits.enforced.contains_key(key)
            || limits.recorded.contains_key(key)
            || used.contains_key(key)
    });
    if hard == limits.enforced {
        None
    } else {
        Some(hard)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::quota::tests::limits;

    #[test]
    fn a_key_of_kubernetes_comes_into_force_only_with_a_usage() {
        let quota = limits(
            "spec: {hard: {cpu: '1', pods: '2', secrets: '3', x.io/k: '4'}}\nstatus: {used: {cpu: '0'}}",
        );
        let hard = next_hard(&quota, &[("pods".into(), 0.into())].into()).unwrap();
        assert_eq!(Vec::from_iter(hard.keys()), ["cpu", "pods", "x.io/k"]);
    }

    #[test]
    fn a_hard_that_would_stay_the_same_is_not_written() {
        let quota = limits("spec: {hard: {cpu: '1', pods: '2'}}\nstatus: {hard: {cpu: '1'}}");
        assert_eq!(next_hard(&quota, &Amounts::new()), None);
    }

    #[test]
    fn a_limit_that_is_too_large_to_count_with_comes_into_force_as_it_is_written() {
        let yaml = "spec: {hard: {cpu: '10e39'}}\nstatus: {hard: {cpu: '1'}, used: {cpu: '1'}}";
        let mut quota = serde_saphyr::from_str(yaml).unwrap();
        let used = Amounts::new();
        let hard = next_hard(&limits(yaml), &used);
        StatusChange { used, hard }.apply_to(&mut quota);
        assert_eq!(json!(quota.status)["hard"], json!({"cpu": "10e39"}));
        assert_eq!(next_hard(&Limits::from(&quota), &Amounts::new()), None);
    }

    #[test]
    fn a_new_hard_drops_only_the_usages_of_keys_that_it_has_lost() {
        let mut quota = serde_saphyr::from_str(
            "spec: {hard: {cpu: '2'}}\nstatus: {hard: {cpu: '1', pods: '1'}, used: {cpu: '1', pods: '1', x.io/theirs: '1'}}",
        )
        .unwrap();
        let hard = Some([("cpu".into(), 2.into())].into());
        StatusChange {
            used: Amounts::new(),
            hard,
        }
        .apply_to(&mut quota);
        assert_eq!(
            json!(quota.status),
            json!({"hard": {"cpu": "2"}, "used": {"cpu": "1", "x.io/theirs": "1"}})
        );
    }
}
