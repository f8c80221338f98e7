//! Whether a proposal still holds.
//!
//! The server refuses a write against an old resourceVersion, but only within one history. After a
//! restore of etcd the same number may stand for other charges, or be right while the objects that
//! were read are not. A restore breaks the watch of quotas, so no proposal outlives a break.

use futures::StreamExt;
use k8s_openapi::api::core::v1::ResourceQuota;

use super::state::Proposal;
use crate::{
    cache::{self, View},
    quota::values::Limits,
};

/// The watch of one namespace's quotas, from some moment until its next break.
pub(super) struct UnbrokenWatch<'a> {
    quotas: &'a View<ResourceQuota>,
    namespace: &'a str,
    confirmation: u64,
}

impl<'a> UnbrokenWatch<'a> {
    /// `None` while it is broken, or is being checked after a break.
    pub fn from_now(quotas: &'a View<ResourceQuota>, namespace: &'a str) -> Option<Self> {
        Some(Self {
            quotas,
            namespace,
            confirmation: quotas.confirmation(namespace)?,
        })
    }

    /// Ends once a break has shown in the view's status. One that is mended at once may not.
    pub async fn until_broken(&self) {
        let mut statuses = self.quotas.status_changes();
        while self.holds() && statuses.next().await.is_some() {}
    }

    /// The quota to write to, if there has been no break and the view shows what a proposal is based on.
    ///
    /// The table may be behind the view, so that a proposal has a version from before a relist.
    /// That is why the contents are compared too.
    pub fn unchanged_quota(
        &self,
        proposal: &Proposal,
    ) -> Result<Option<ResourceQuota>, cache::Error> {
        let proposed = &proposal.quota;
        let Ok(Some(shown)) = self.quotas.entry(self.namespace, proposed.name()) else {
            return Ok(None);
        };
        let is_same_version = shown.uid() == proposed.uid()
            && shown.resource_version() == proposed.resource_version();
        if !is_same_version || !self.holds() {
            return Ok(None);
        }
        let quota: ResourceQuota = shown.decode()?;
        if Limits::from(&quota) != *proposal.limits {
            return Ok(None);
        }
        Ok(Some(quota))
    }

    fn holds(&self) -> bool {
        self.quotas.confirmation(self.namespace) == Some(self.confirmation)
    }
}

#[cfg(test)]
mod tests {
    use std::{pin::pin, sync::Arc};

    use futures::FutureExt;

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
            due: Default::default(),
        }
    }

    fn holds(watch: &UnbrokenWatch<'_>, proposal: &Proposal) -> bool {
        watch.unchanged_quota(proposal).unwrap().is_some()
    }

    #[tokio::test]
    async fn a_proposal_does_not_outlive_a_relist_that_shows_the_same_version() {
        let memory = Memory::new();
        let quotas = memory.view(&[quota("a", 7, 3)]);
        let watch = UnbrokenWatch::from_now(&quotas, "team").unwrap();
        let proposal = proposal(&quotas);
        assert!(holds(&watch, &proposal));

        memory.view(&[quota("a", 7, 3)]);
        assert!(!holds(&watch, &proposal));
    }

    #[tokio::test]
    async fn a_proposal_of_a_table_that_is_behind_the_view_does_not_hold() {
        let quotas = Memory::new().view(&[quota("a", 7, 3)]);
        let watch = UnbrokenWatch::from_now(&quotas, "team").unwrap();
        let holds_from = |known| holds(&watch, &proposal(&Memory::new().view(&[known])));
        assert!(holds_from(quota("a", 7, 3)));
        assert!(!holds_from(quota("a", 7, 2)));
        assert!(!holds_from(quota("a", 8, 3)));
        assert!(!holds_from(quota("b", 7, 3)));
    }

    #[tokio::test]
    async fn a_relist_ends_the_wait_for_a_break() {
        let memory = Memory::new();
        let quotas = memory.view(&[quota("a", 7, 3)]);
        let watch = UnbrokenWatch::from_now(&quotas, "team").unwrap();
        let mut broken = pin!(watch.until_broken());
        assert_eq!(broken.as_mut().now_or_never(), None);

        memory.view(&[quota("a", 7, 3)]);
        assert_eq!(broken.now_or_never(), Some(()));
    }
}
