//! The FollowSets that are in force in one cluster, and what is asked about all of them at once.

use std::{collections::BTreeMap, sync::Arc};

use tokio_util::task::AbortOnDropHandle;

use crate::{
    cache::{Directory, Sets, Share, View},
    crds::FollowSetSpec,
    quota::ZoneShare,
};

/// One FollowSet, as it was last accepted. Dropping it takes back all that it has asked for.
pub(super) struct Member {
    pub spec: FollowSetSpec,
    /// The views of its own resources. It outlives an edit, so what stays is not listed again.
    pub selection: Arc<Sets>,
    /// What `selection` held for this spec.
    pub views: Vec<View>,
    /// What its owners and quota cannot do without, as far as this set follows it.
    pub essentials: Vec<View>,
    pub _shares: Vec<Share>,
    pub _zone: Option<ZoneShare>,
    pub _reporter: AbortOnDropHandle<()>,
}

/// The other fields always sum up `by_name`.
#[derive(Default)]
pub(super) struct Members {
    by_name: BTreeMap<String, Member>,
    /// The sets' own views, each with its set's name.
    views: Directory<Arc<str>>,
    with_quota: usize,
    following_sole_owner: usize,
}

impl Members {
    pub fn get(&self, name: &str) -> Option<&Member> {
        self.by_name.get(name)
    }

    /// Returns the member that it replaces.
    pub fn insert(&mut self, name: &str, member: Member) -> Option<Member> {
        let replaced = self.remove(name);
        let shared_name = Arc::<str>::from(name);
        for view in &member.views {
            self.views.insert(view, shared_name.clone());
        }
        self.with_quota += usize::from(member.spec.quota.is_some());
        self.following_sole_owner += usize::from(member.follows_sole_owner());
        self.by_name.insert(name.into(), member);
        replaced
    }

    pub fn remove(&mut self, name: &str) -> Option<Member> {
        let member = self.by_name.remove(name)?;
        for view in &member.views {
            self.views.remove(view);
        }
        self.with_quota -= usize::from(member.spec.quota.is_some());
        self.following_sole_owner -= usize::from(member.follows_sole_owner());
        Some(member)
    }

    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    pub fn has_quota(&self) -> bool {
        self.with_quota > 0
    }

    pub fn follow_sole_owner(&self) -> bool {
        self.following_sole_owner > 0
    }

    pub fn views(&self) -> &Directory<Arc<str>> {
        &self.views
    }
}

impl Member {
    fn follows_sole_owner(&self) -> bool {
        let owners = self.spec.owners.as_ref();
        owners.is_some_and(|owners| owners.enabled && owners.follow_sole_owner)
    }
}
