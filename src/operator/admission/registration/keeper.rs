//! Keeps the stored webhook configuration equal to what the rules and quotas need.

use std::{sync::Arc, time::Duration};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use kube::api::ApiResource;
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    configuration::{Credentials, Installation, targets_of},
    shared,
    targets::Plan,
};
use crate::{
    cache::Status,
    cluster::{Singleton, items},
    connection::explain,
    operator::{
        MANAGER,
        rules::{Compiled, Rule},
        state::{Checked, OperatorState},
    },
    quota::shared::SharedLimits,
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
    #[error("the API server is silent")]
    Silent,
}

/// The rules that the stored configuration enforces.
type Outcome = Result<Vec<Arc<Rule>>, Failure>;

/// The configuration as the leader found it at the start of its term, or has written it since.
struct Stored {
    webhooks: Value,
    /// When it is written even if nothing has changed.
    due: Instant,
}

/// Only the leader writes the configuration, and only there does `outcome` mean anything.
pub(in crate::operator) struct Registration {
    state: Arc<OperatorState>,
    identity: Arc<Identity>,
    installation: Installation,
    outcome: watch::Sender<Outcome>,
    /// The SharedQuotas that it enforces.
    shared: watch::Sender<Vec<Arc<SharedLimits>>>,
}

impl Registration {
    pub(in crate::operator::admission) fn new(
        state: Arc<OperatorState>,
        identity: Arc<Identity>,
        installation: Installation,
    ) -> Self {
        Self {
            state,
            identity,
            installation,
            outcome: watch::Sender::new(Ok(Vec::new())),
            shared: watch::Sender::default(),
        }
    }

    /// Whether the stored configuration enforces a rule.
    pub fn covers(&self, rule: &Arc<Rule>) -> Result<bool, Failure> {
        match &*self.outcome.borrow() {
            Ok(rules) => Ok(rules.iter().any(|known| Arc::ptr_eq(known, rule))),
            Err(failure) => Err(failure.clone()),
        }
    }

    /// Whether it enforces this very spec of a SharedQuota.
    pub fn covers_shared(&self, shared: &Arc<SharedLimits>) -> Result<bool, Failure> {
        if let Err(failure @ Failure::Write(_)) = &*self.outcome.borrow() {
            return Err(failure.clone());
        }
        let covered = self.shared.borrow();
        Ok(covered.iter().any(|known| Arc::ptr_eq(known, shared)))
    }

    /// Yields after one of those answers may have changed.
    pub fn changes(&self) -> BoxStream<'static, ()> {
        stream::select(crate::ticks(&self.outcome), crate::ticks(&self.shared)).boxed()
    }

    pub(in crate::operator::admission) async fn run(&self) {
        // This replica may be taking the place of one that died.
        self.identity.note_outage();
        let leadership = &self.state.leadership;
        loop {
            leadership.elected().await;
            // The last leader may have died.
            self.identity.note_outage();
            leadership.while_leading(self.keep_registered()).await;
            // The next leader writes its own configuration, and may be of another release.
            self.set_outcome(Ok(Vec::new()));
            self.set_shared(Vec::new());
        }
    }

    async fn keep_registered(&self) {
        // Each merges the changes since it was last read, so a burst costs one look.
        let mut changes = stream::select_all([
            self.state.rule_changes(),
            self.state.shared.changes(),
            self.state.follow_set_changes(),
            self.state.local.accountant.coverage_changes(),
            self.identity.changes(),
        ])
        .ready_chunks(16);
        let mut stored = None;
        loop {
            sleep(SETTLE).await;
            let again_at = match self.look(&mut stored).await {
                Ok(again_at) => again_at,
                Err(error) => {
                    self.note_failed_write(&error);
                    sleep(AFTER_FAILURE).await;
                    continue;
                }
            };
            tokio::select! {
                _ = changes.next() => {}
                () = sleep_until(again_at) => {}
            }
        }
    }

    /// Writes the configuration if it is due. Returns when to look again at the latest.
    async fn look(&self, stored: &mut Option<Stored>) -> Result<Instant, WriteError> {
        // What is not known yet may become so with no event.
        let soon = Instant::now() + AFTER_FAILURE;
        let stored = match stored {
            Some(stored) => stored,
            None => stored.insert(self.read().await?),
        };
        let (Ok(()), Ok(rules)) = (self.state.check_started(), self.state.rules()) else {
            return Ok(soon);
        };
        let accountant = &self.state.local.accountant;
        let home = &self.installation.namespace;
        let plan = Plan::new(accountant, &rules, home, &targets_of(&stored.webhooks));
        let credentials = Credentials {
            token: self.identity.token(),
            authorities: self.identity.authorities(),
        };
        let mut webhooks = self
            .installation
            .webhooks(&plan.targets, &rules, &credentials);
        let checked = self.state.shared.checked();
        webhooks.extend(match &checked {
            Ok(checked) => self.shared_webhooks(checked, &rules, &credentials),
            Err(_) => self.kept_shared_webhooks(&stored.webhooks, &credentials),
        });
        let webhooks = Value::from(webhooks);
        if stored.webhooks != webhooks || stored.due <= Instant::now() {
            // A write that fails may still have landed, so the next look writes in any case.
            stored.due = Instant::now();
            self.write(&webhooks).await?;
            stored.webhooks = webhooks;
            stored.due = Instant::now() + REASSERT;
        }
        self.identity.mark_registered(credentials.token);
        self.note_registered(&rules, &plan);
        self.set_shared(checked.unwrap_or_default().enforced().cloned().collect());
        Ok(if plan.unsure.is_empty() {
            stored.due
        } else {
            soon
        })
    }

    fn shared_webhooks(
        &self,
        checked: &Checked,
        rules: &Compiled,
        credentials: &Credentials,
    ) -> Vec<Value> {
        let revision = checked.revision(rules);
        let accountant = &self.state.local.accountant;
        let home = &self.installation.namespace;
        let mut webhooks = Vec::new();
        for one in checked.enforced() {
            let route = shared::route(one.name(), &revision);
            let client = self.installation.client_config(&route, credentials);
            webhooks.extend(shared::webhooks_of(one, accountant, rules, home, &client));
        }
        webhooks
    }

    /// Only knowledge takes a SharedQuota out. While they cannot be read, their webhooks stay, with a
    /// revision that each replica has to check with the server.
    fn kept_shared_webhooks(&self, stored: &Value, credentials: &Credentials) -> Vec<Value> {
        let mut webhooks = Vec::new();
        for webhook in items(stored) {
            if let Some(name) = shared::name_in(webhook) {
                let route = shared::route(name, "unknown");
                let mut kept = webhook.clone();
                kept["clientConfig"] = self.installation.client_config(&route, credentials);
                webhooks.push(kept);
            }
        }
        webhooks
    }

    fn set_shared(&self, new: Vec<Arc<SharedLimits>>) {
        self.shared.send_if_modified(|shared| {
            let is_same = shared
                .iter()
                .map(Arc::as_ptr)
                .eq(new.iter().map(Arc::as_ptr));
            *shared = new;
            !is_same
        });
    }

    fn note_registered(&self, rules: &Compiled, plan: &Plan) {
        let quotas = self.state.local.accountant.quotas();
        let status = quotas.status();
        if status.state.is_failed() && quotas.count() == 0 {
            self.set_outcome(Err(Failure::NoQuotas(status)));
            return;
        }
        // What was covered has stayed in, however little is known now.
        let is_covered = |rule: &&Arc<Rule>| {
            let is_unsure = plan.unsure.iter().any(|other| Arc::ptr_eq(other, rule));
            !is_unsure || self.covers(rule) == Ok(true)
        };
        let covered = rules.enforcing().filter(is_covered).cloned().collect();
        self.set_outcome(Ok(covered));
    }

    fn note_failed_write(&self, error: &WriteError) {
        // A refusal may quote the path.
        let failure = Failure::Write(self.identity.redact(&error.to_string()));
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

    async fn read(&self) -> Result<Stored, WriteError> {
        let found = timeout(WRITE_DEADLINE, self.configuration().read_by_patch()).await;
        let mut configuration = found.map_err(|_| WriteError::Silent)??.unwrap_or_default();
        Ok(Stored {
            webhooks: configuration["webhooks"].take(),
            due: Instant::now(),
        })
    }

    async fn write(&self, webhooks: &Value) -> Result<(), WriteError> {
        let may_create = self.installation.address.may_create_configuration();
        let configuration = self.configuration();
        let writing = configuration.put(json!({"webhooks": webhooks}), may_create);
        let written = timeout(WRITE_DEADLINE, writing).await;
        Ok(written.map_err(|_| WriteError::Silent)??)
    }

    fn configuration(&self) -> Singleton {
        let resource = ApiResource::erase::<ValidatingWebhookConfiguration>(&());
        let name = self.installation.configuration_name();
        Singleton::new(self.state.local.cluster.client(), MANAGER, &resource, &name)
    }
}
