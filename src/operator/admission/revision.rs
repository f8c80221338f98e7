//! Keeps a replica from answering by older rules than the leader has registered.
//!
//! The path of a call names the revision of the rules that it was registered for. A replica with
//! another revision may be ahead, which is fine, or behind. Only the server can tell which.

use std::{collections::BTreeSet, time::Duration};

use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use http::StatusCode;
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::webhook::serving::review::Request;
use crate::{
    cache::{self, Query},
    connection::ResourceName,
    operator::state::OperatorState,
};

/// With the deadline of the check that follows, it stays below the API server's ten seconds.
const CATCH_UP: Duration = Duration::from_millis(1500);
const MAX_REMEMBERED: usize = 256;

#[derive(Debug, thiserror::Error)]
pub(super) enum Behind {
    #[error("this replica does not have the latest QuotaRules and SharedQuotas yet")]
    NotCompiled,
    #[error("this replica cannot tell whether it has the latest QuotaRules and SharedQuotas: {0}")]
    Unreadable(#[from] cache::Error),
    #[error(
        "the leader is of another release, and enforces a QuotaRule that does not compile here"
    )]
    OtherRelease,
}

/// A leader of the first release registers no revision, and only its conditions tell what it enforces.
pub(super) fn check_release(state: &OperatorState, request: &Request) -> Result<(), Behind> {
    let resource = ResourceName::new(&request.resource.group, &request.resource.resource);
    match state.rules() {
        Ok(rules) if rules.lacks_one_of(&resource) => Err(Behind::OtherRelease),
        _ => Ok(()),
    }
}

/// It is no answer, so that the failure policy decides, as it does while the operator is down.
impl IntoResponse for Behind {
    fn into_response(self) -> Response {
        (StatusCode::INTERNAL_SERVER_ERROR, self.to_string()).into_response()
    }
}

/// What a revision is of.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Subject {
    Rules,
    /// And of the rules, which may feed their keys.
    SharedQuotas,
}

pub(super) struct Revisions {
    subject: Subject,
    /// Those that this replica is known to be ahead of. Nothing else is locked while this is.
    passed: Mutex<BTreeSet<String>>,
    /// Held while the server is asked, so that a burst of calls costs one list.
    asking: tokio::sync::Mutex<()>,
}

impl Revisions {
    pub fn of(subject: Subject) -> Self {
        Self {
            subject,
            passed: Mutex::default(),
            asking: tokio::sync::Mutex::default(),
        }
    }

    /// Waits a moment until this replica has a revision of the rules, or a later one.
    pub async fn reach(&self, state: &OperatorState, revision: &str) -> Result<(), Behind> {
        if self.has_reached(state, revision) {
            return Ok(());
        }
        let caught_up = timeout(CATCH_UP, self.catch_up(state, revision)).await;
        caught_up.unwrap_or(Err(Behind::NotCompiled))
    }

    fn has_reached(&self, state: &OperatorState, revision: &str) -> bool {
        let is_own = state.rules().is_ok_and(|rules| match self.subject {
            Subject::Rules => rules.revisions().values().any(|own| own == revision),
            Subject::SharedQuotas => {
                let shared = state.shared.checked();
                shared.is_ok_and(|shared| shared.revision(&rules) == revision)
            }
        });
        is_own || self.passed.lock().contains(revision)
    }

    async fn catch_up(&self, state: &OperatorState, revision: &str) -> Result<(), Behind> {
        let _alone = self.asking.lock().await;
        if self.has_reached(state, revision) {
            return Ok(());
        }
        let mut changes = stream::select(state.rule_changes(), state.shared.changes());
        // The revision was registered before this call was made, so these are at least as new.
        let stored = state.quota_rules.live().read(&Query::all()).await?;
        let mut shared = Vec::new();
        if self.subject == Subject::SharedQuotas {
            shared = state.shared.stored.live().read(&Query::all()).await?;
        }
        let has_all = || {
            let rules = state.rules();
            let checked = state.shared.checked().unwrap_or_default();
            rules.is_ok_and(|rules| stored.iter().all(|entry| rules.has_reached(entry)))
                && shared.iter().all(|entry| checked.has_reached(entry))
        };
        while !has_all() {
            changes.next().await.ok_or(Behind::NotCompiled)?;
        }
        let mut passed = self.passed.lock();
        if passed.len() >= MAX_REMEMBERED {
            passed.clear();
        }
        passed.insert(revision.into());
        Ok(())
    }
}
