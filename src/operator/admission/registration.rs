//! Keeps the stored webhook configuration equal to what the rules and quotas need.

use std::{sync::Arc, time::Duration};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use kube::{
    Api,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::configuration::{Address, Installation};
use crate::{
    cache::Status,
    connection::explain,
    operator::{MANAGER, rules::Rule, state::OperatorState},
    server::tls::Identity,
};

/// Changes come in bursts, and each write makes every API server rebuild its webhooks.
const SETTLE: Duration = Duration::from_millis(500);
const AFTER_FAILURE: Duration = Duration::from_secs(2);
/// The configuration is written again this often, which mends it if someone has changed it.
const REASSERT: Duration = Duration::from_secs(30);
const WRITE_DEADLINE: Duration = Duration::from_secs(30);

/// Why the stored configuration may not be what the rules need.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub(in crate::operator) enum Failure {
    #[error("resourcequotas is {0}")]
    NoQuotas(Status),
    /// Only text is kept, as the error itself may quote the token.
    #[error("cannot write the webhook configuration: {0}")]
    Write(String),
}

#[derive(Debug, thiserror::Error)]
enum WriteError {
    #[error("{}", explain(.0))]
    Server(#[from] kube::Error),
    #[error(transparent)]
    Encode(#[from] serde_json::Error),
    #[error("the API server is silent")]
    Silent,
}

/// The rules that the stored configuration enforces.
type Outcome = Result<Vec<Arc<Rule>>, Failure>;

/// Our last write in this term as the leader.
struct Written {
    webhooks: Value,
    at: Instant,
}

/// What to do after one look.
enum Next {
    AwaitChange,
    Retry,
}

/// Only the leader writes the configuration, and only there does `outcome` mean anything.
pub(in crate::operator) struct Registration {
    state: Arc<OperatorState>,
    identity: Arc<Identity>,
    installation: Installation,
    outcome: watch::Sender<Outcome>,
}

impl Registration {
    pub(super) fn new(
        state: Arc<OperatorState>,
        identity: Arc<Identity>,
        installation: Installation,
    ) -> Self {
        Self {
            state,
            identity,
            installation,
            outcome: watch::Sender::new(Ok(Vec::new())),
        }
    }

    /// Whether the stored configuration enforces a rule.
    pub fn covers(&self, rule: &Arc<Rule>) -> Result<bool, Failure> {
        match &*self.outcome.borrow() {
            Ok(rules) => Ok(rules.iter().any(|known| Arc::ptr_eq(known, rule))),
            Err(failure) => Err(failure.clone()),
        }
    }

    /// Yields after an answer of [`covers`](Self::covers) may have changed.
    pub fn changes(&self) -> BoxStream<'static, ()> {
        crate::ticks(&self.outcome).boxed()
    }

    pub(super) async fn run(&self) {
        let leadership = &self.state.leadership;
        loop {
            leadership.elected().await;
            leadership.while_leading(self.keep_registered()).await;
        }
    }

    async fn keep_registered(&self) {
        // Each merges the changes since it was last read, so a burst costs one look.
        let mut changes = stream::select_all([
            self.state.rule_changes(),
            self.state.follow_set_changes(),
            self.state.local.accountant.coverage_changes(),
            self.identity.changes(),
        ])
        .ready_chunks(16);
        let mut written = None;
        loop {
            sleep(SETTLE).await;
            match self.look(&mut written).await {
                Next::Retry => sleep(AFTER_FAILURE).await,
                Next::AwaitChange => {
                    let again_at = match &written {
                        Some(written) => written.at + REASSERT,
                        // What was not known yet may go away with no event.
                        None => Instant::now() + AFTER_FAILURE,
                    };
                    tokio::select! {
                        _ = changes.next() => {}
                        () = sleep_until(again_at) => {}
                    }
                }
            }
        }
    }

    /// Writes the configuration if it is due. `written` is left empty while too little is known.
    async fn look(&self, written: &mut Option<Written>) -> Next {
        let last = written.take();
        let accountant = &self.state.local.accountant;
        let Ok(compiled) = self.state.rules() else {
            return Next::AwaitChange;
        };
        // Without the quotas, the stored configuration is better than an empty one.
        let status = accountant.quotas().status();
        if status.state.is_failed() && accountant.quotas().count() == 0 {
            self.set_outcome(Err(Failure::NoQuotas(status)));
            return Next::AwaitChange;
        }
        if self.state.check_started().is_err() {
            return Next::AwaitChange;
        }
        let rules: Vec<Arc<Rule>> = compiled.enforcing().cloned().collect();
        let Some(targets) = self.installation.targets(accountant, &rules) else {
            return Next::AwaitChange;
        };

        let token = self.identity.token();
        let webhooks = self
            .installation
            .webhooks(&targets, &token, self.identity.authorities());
        if let Some(last) = last
            && last.webhooks == webhooks
            && last.at.elapsed() < REASSERT
        {
            *written = Some(last);
        } else if let Err(error) = self.write(&webhooks).await {
            self.note_failed_write(&error, &token);
            return Next::Retry;
        } else {
            *written = Some(Written {
                webhooks,
                at: Instant::now(),
            });
        }
        self.identity.mark_registered(token);
        self.set_outcome(Ok(rules));
        Next::AwaitChange
    }

    fn note_failed_write(&self, error: &WriteError, token: &str) {
        // A refusal may quote the path.
        let failure = Failure::Write(error.to_string().replace(token, "TOKEN"));
        if self.set_outcome(Err(failure.clone())) {
            tracing::warn!("{failure}");
        }
    }

    /// Returns whether it is news.
    fn set_outcome(&self, new: Outcome) -> bool {
        self.outcome.send_if_modified(|outcome| {
            let is_same = match (&*outcome, &new) {
                (Ok(old), Ok(new)) => old.iter().map(Arc::as_ptr).eq(new.iter().map(Arc::as_ptr)),
                (Err(old), Err(new)) => old == new,
                _ => false,
            };
            *outcome = new;
            !is_same
        })
    }

    async fn write(&self, webhooks: &Value) -> Result<(), WriteError> {
        let written = timeout(WRITE_DEADLINE, self.patch_or_create(webhooks)).await;
        written.unwrap_or(Err(WriteError::Silent))
    }

    async fn patch_or_create(&self, webhooks: &Value) -> Result<(), WriteError> {
        let api = Api::<ValidatingWebhookConfiguration>::all(self.state.local.cluster.client());
        let name = self.installation.configuration_name();
        let body = json!({"metadata": {"name": name}, "webhooks": webhooks});
        let params = PatchParams {
            field_manager: Some(MANAGER.into()),
            ..PatchParams::default()
        };
        // A merge patch cannot create, so the configuration of an uninstalled chart stays away.
        let may_create = matches!(self.installation.address, Address::Url(_));
        match api.patch(&name, &params, &Patch::Merge(&body)).await {
            Ok(_) => Ok(()),
            Err(kube::Error::Api(status)) if status.is_not_found() && may_create => {
                let params = PostParams {
                    field_manager: Some(MANAGER.into()),
                    ..PostParams::default()
                };
                api.create(&params, &serde_json::from_value(body)?).await?;
                Ok(())
            }
            Err(error) => Err(error.into()),
        }
    }
}
