//! Whether a proposal still holds.
//!
//! The server refuses a write against an old resourceVersion, but only within one history. After a
//! restore of etcd the same number may stand for other charges, or be right while the objects that
//! were read are not. A restore breaks the watch of quotas, so no proposal outlives a break.

use futures::StreamExt;
use k8s_openapi::api::core::v1::ResourceQuota;
use tokio::time::Instant;

use super::state::Proposal;
use crate::{
    cache::{self, View},
    quota::values::Limits,
};

/// Ends once the watch of a namespace's quotas is broken, or has listed again since `listed`.
pub(super) async fn until_broken(
    quotas: &View<ResourceQuota>,
    namespace: &str,
    listed: Option<Instant>,
) {
    let mut statuses = quotas.status_changes();
    while is_unbroken(quotas, namespace, listed) && statuses.next().await.is_some() {}
}

/// The quota to write to, if the view still shows what the proposal is based on.
///
/// The table may be behind the view, so that a proposal has the time of a new list and a version
/// from before it. That is why the contents are compared too.
pub(super) fn unchanged_quota(
    quotas: &View<ResourceQuota>,
    proposal: &Proposal,
) -> Result<Option<ResourceQuota>, cache::Error> {
    let proposed = &proposal.quota;
    let Ok(Some(shown)) = quotas.entry(proposed.namespace(), proposed.name()) else {
        return Ok(None);
    };
    let is_same_version =
        shown.uid() == proposed.uid() && shown.resource_version() == proposed.resource_version();
    if !is_same_version || !is_unbroken(quotas, proposed.namespace(), proposal.listed) {
        return Ok(None);
    }
    let quota: ResourceQuota = shown.decode()?;
    if Limits::from(&quota) != *proposal.limits {
        return Ok(None);
    }
    Ok(Some(quota))
}

fn is_unbroken(quotas: &View<ResourceQuota>, namespace: &str, listed: Option<Instant>) -> bool {
    listed.is_some() && quotas.unbroken_since(namespace) == listed
}

#[cfg(test)]
mod tests {
    use std::{pin::pin, sync::Arc, time::Duration};

    use futures::FutureExt;
    use tokio::time::advance;

    use super::*;
    use crate::testing::Memory;

    fn quota(uid: &str, version: u64, used: u32) -> ResourceQuota {
        let yaml = format!(
            "metadata: {{namespace: team, name: q, uid: {uid}, resourceVersion: '{version}'}}
status: {{used: {{pods: '{used}'}}}}"
        );
        serde_saphyr::from_str(&yaml).unwrap()
    }

    /// One for the quota as a view shows it now.
    fn proposal(quotas: &View<ResourceQuota>) -> Proposal {
        let quota = quotas.entry("team", "q").unwrap().unwrap();
        Proposal {
            limits: Arc::new(Limits::from(&quota.decode().unwrap())),
            quota,
            listed: quotas.unbroken_since("team"),
            due: Default::default(),
        }
    }

    fn holds(quotas: &View<ResourceQuota>, proposal: &Proposal) -> bool {
        unchanged_quota(quotas, proposal).unwrap().is_some()
    }

    #[tokio::test(start_paused = true)]
    async fn a_proposal_does_not_outlive_a_relist_that_shows_the_same_version() {
        let memory = Memory::new();
        let quotas = memory.view(&[quota("a", 7, 3)]);
        let proposal = proposal(&quotas);
        assert!(holds(&quotas, &proposal));

        advance(Duration::from_secs(1)).await;
        memory.view(&[quota("a", 7, 3)]);
        assert!(!holds(&quotas, &proposal));
    }

    #[tokio::test(start_paused = true)]
    async fn a_proposal_of_a_table_that_is_behind_the_view_does_not_hold() {
        let quotas = Memory::new().view(&[quota("a", 7, 3)]);
        // In paused time all lists end at the same instant.
        let holds_from = |known| holds(&quotas, &proposal(&Memory::new().view(&[known])));
        assert!(holds_from(quota("a", 7, 3)));
        assert!(!holds_from(quota("a", 7, 2)));
        assert!(!holds_from(quota("a", 8, 3)));
        assert!(!holds_from(quota("b", 7, 3)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_relist_ends_the_wait_for_a_break() {
        let memory = Memory::new();
        let quotas = memory.view(&[quota("a", 7, 3)]);
        let mut broken = pin!(until_broken(&quotas, "team", quotas.unbroken_since("team")));
        assert_eq!(broken.as_mut().now_or_never(), None);

        advance(Duration::from_secs(1)).await;
        memory.view(&[quota("a", 7, 3)]);
        assert_eq!(broken.now_or_never(), Some(()));
    }
}
