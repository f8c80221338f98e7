//! The webhook of one replica: its routes, and what runs beside that.

use std::sync::Arc;

use axum::{
    Router,
    extract::{Path, Request, State},
    http::StatusCode,
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
    routing::post,
};
use futures::{Stream, StreamExt, stream};
use prometheus::Registry;
use serde::Deserialize;
use tokio::time::Instant;

use super::{
    check::decide,
    denials::Denials,
    metrics::{Metrics, Place},
    registration::{
        FIRST_ROUTE, Installation, RULES_ROUTE, Registration, SHARED_ROUTE, WRITES_ROUTE,
    },
    revision::{self, Revisions, Subject},
    spec_check,
};
use crate::{
    cache::InvalidScope,
    connection::ResourceName,
    controller::Runnable,
    operator::{MANAGER, rules::Rule, state::OperatorState},
    quota::enforce::{Decision, Reserver, Settings},
    server::tls::Identity,
    webhook::{
        Verdict,
        serving::{self, Address, Endpoint, Limit, json_reply, review},
    },
};

/// Clones share everything.
#[derive(Clone)]
pub(in crate::operator) struct Webhook {
    state: Arc<OperatorState>,
    identity: Arc<Identity>,
    reserver: Arc<Reserver>,
    metrics: Arc<Metrics>,
    denials: Arc<Denials>,
    registration: Arc<Registration>,
    revisions: Arc<Revisions>,
    shared_revisions: Arc<Revisions>,
    of_writes: Arc<Endpoint>,
    of_shared: Arc<Endpoint>,
    of_rules: Arc<Endpoint>,
}

impl Webhook {
    /// `instance` is the name that all replicas share, and `namespace` their own.
    pub fn new(
        state: Arc<OperatorState>,
        identity: Arc<Identity>,
        instance: &str,
        namespace: &str,
        address: Address,
        registry: &Registry,
    ) -> prometheus::Result<Self> {
        let metrics = Metrics::register(registry)?;
        let of_calls = serving::Metrics::register(registry)?;
        let endpoint = |label| Arc::new(Endpoint::new(label, Limit::Admission, &of_calls));
        let writer = state.local.cluster.writer(MANAGER);
        let denials = Denials::new(writer, state.local.accountant.quotas().clone());
        let rules_of = state.clone();
        let settings = Settings {
            instance: instance.into(),
            namespace: namespace.into(),
            check_evaluators: Box::new(move || {
                rules_of.rules()?;
                Ok(())
            }),
        };
        let reserver = Reserver::new(&state.local.cluster, state.shared.table.clone(), settings);
        let installation = Installation {
            instance: instance.into(),
            namespace: namespace.into(),
            address,
            selector: state.selector.clone(),
        };
        let registration = Registration::new(state.clone(), identity.clone(), installation);
        Ok(Self {
            state,
            identity,
            reserver: reserver.into(),
            registration: registration.into(),
            revisions: Revisions::of(Subject::Rules).into(),
            shared_revisions: Revisions::of(Subject::SharedQuotas).into(),
            metrics: metrics.into(),
            denials: denials.into(),
            of_writes: endpoint("/validate"),
            of_shared: endpoint("/shared/validate"),
            of_rules: endpoint("/quotarules/validate"),
        })
    }

    pub fn routes(&self) -> Router {
        Router::new()
            .route(WRITES_ROUTE, post(validate))
            .route(FIRST_ROUTE, post(validate))
            .route(SHARED_ROUTE, post(validate))
            .route(RULES_ROUTE, post(validate_rule))
            .route_layer(from_fn_with_state(self.clone(), guard))
            .with_state(self.clone())
    }

    /// The controller that settles reservations in quiet namespaces.
    pub fn tidier(&self) -> Result<Runnable, InvalidScope> {
        self.reserver.tidier()
    }

    pub fn registration(&self) -> Arc<Registration> {
        self.registration.clone()
    }

    /// Gives back the room that this replica has reserved ahead. Call it after the last request.
    pub async fn close(&self) {
        self.reserver.close().await;
    }

    /// Keeps the registration, the reserver and the metrics up with the rules, until it is dropped.
    pub async fn run(self) {
        tokio::join!(
            self.registration.run(),
            self.tell_reserver_of_rules(),
            self.drop_unused_series()
        );
    }

    /// `shared` is the SharedQuota whose webhook has been called, if it is one's.
    async fn answer(
        &self,
        request: Arc<review::Request>,
        shared: Option<&str>,
        arrived: Instant,
    ) -> Response {
        if let Err(behind) = revision::check_release(&self.state, &request) {
            self.metrics.record_unanswered(arrived.elapsed());
            return behind.into_response();
        }
        let verdict = verdict_of(self.decide(&request, shared, arrived).await);
        json_reply(&verdict.into_response(&request).into_review())
    }

    /// Decides a write that arrived at this time, and leaves its traces.
    async fn decide(
        &self,
        request: &Arc<review::Request>,
        shared: Option<&str>,
        arrived: Instant,
    ) -> Decision {
        let decision = decide(&self.state, &self.reserver, request, shared).await;
        let resource = ResourceName::new(&request.resource.group, &request.resource.resource);
        let mut place = Place {
            namespace: request.namespace.clone().unwrap_or_default(),
            resource: resource.to_string(),
        };
        if !self.has_series(&place) {
            place = Place::default();
        }
        self.metrics.record(&place, &decision, arrived.elapsed());
        if let Some(denial) = self.denials.due(request, &decision) {
            let denials = self.denials.clone();
            tokio::spawn(async move { denials.raise(denial).await });
        }
        decision
    }

    /// Whether a quota there limits the key of a rule that is enforced on the resource, or a
    /// SharedQuota is enforced on it. So the number of series goes by those, whatever requests say.
    fn has_series(&self, place: &Place) -> bool {
        let Ok(rules) = self.state.rules() else {
            return false;
        };
        let accountant = &self.state.local.accountant;
        let quotas = accountant.limits(&place.namespace);
        let is_limited = rules.enforcing().any(|rule| {
            rule.resource.as_str() == place.resource
                && quotas
                    .iter()
                    .any(|quota| quota.hard.contains_key(&rule.key))
        });
        let mut over = self.state.shared.table.over(&place.namespace).into_iter();
        is_limited
            || over.any(|shared| {
                let resources = shared.enforced_resources(&accountant.registry());
                resources.iter().any(|name| name.as_str() == place.resource)
            })
    }

    /// Yields when what is enforced may have changed, or where, or from which views.
    fn changes(&self) -> impl Stream<Item = ()> + use<> {
        stream::select_all([
            self.state.local.accountant.coverage_changes(),
            self.state.rule_changes(),
            self.state.shared.changes(),
        ])
    }

    async fn drop_unused_series(&self) {
        let mut changes = self.changes();
        while changes.next().await.is_some() {
            self.metrics.retain(|place| self.has_series(place));
        }
    }

    async fn tell_reserver_of_rules(&self) {
        let mut changes = self.changes();
        loop {
            if let Ok(rules) = self.state.rules() {
                let mut evaluators: Vec<_> = rules.enforcing().map(Rule::evaluator).collect();
                let registry = self.state.local.accountant.registry();
                for shared in self.state.shared.checked().unwrap_or_default().enforced() {
                    let keys = shared.keys().into_iter();
                    evaluators.extend(keys.flat_map(|key| registry.for_key(key)));
                }
                self.reserver.set_enforced(&evaluators);
            }
            if changes.next().await.is_none() {
                return;
            }
        }
    }
}

/// What the paths of the routes hold.
#[derive(Deserialize)]
struct Parameters {
    token: String,
    revision: Option<String>,
    /// That of a SharedQuota.
    name: Option<String>,
}

/// Lets a call through if it has a good token, and this replica has the rules that it is for.
async fn guard(
    State(webhook): State<Webhook>,
    Path(path): Path<Parameters>,
    request: Request,
    route: Next,
) -> Response {
    if !webhook.identity.accepts(&path.token) {
        return StatusCode::NOT_FOUND.into_response();
    }
    let arrived = Instant::now();
    let call = webhook.identity.begin_call();
    let revisions = match path.name {
        Some(_) => &webhook.shared_revisions,
        None => &webhook.revisions,
    };
    let reached = match &path.revision {
        Some(revision) => revisions.reach(&webhook.state, revision).await,
        None => Ok(()),
    };
    let response = match reached {
        Ok(()) => route.run(request).await,
        Err(behind) => {
            webhook.metrics.record_unanswered(arrived.elapsed());
            behind.into_response()
        }
    };
    call.answered();
    response
}

async fn validate_rule(State(webhook): State<Webhook>, request: Request) -> Response {
    let check = async |request: review::Request| {
        let compile = move || spec_check::decide(&request).into_response(&request);
        match Endpoint::off_thread(compile).await {
            Ok(response) => json_reply(&response.into_review()),
            Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        }
    };
    webhook.of_rules.admit(request, check).await
}

async fn validate(
    State(webhook): State<Webhook>,
    Path(path): Path<Parameters>,
    request: Request,
) -> Response {
    let arrived = Instant::now();
    let endpoint = match path.name {
        Some(_) => &webhook.of_shared,
        None => &webhook.of_writes,
    };
    let answer = |request| webhook.answer(Arc::new(request), path.name.as_deref(), arrived);
    endpoint.admit(request, answer).await
}

fn verdict_of(decision: Decision) -> Verdict {
    let mut verdict = Verdict::allow();
    for warning in decision.warnings {
        verdict.warn(warning);
    }
    if let Some(refusal) = decision.refusal {
        verdict.deny(refusal);
    }
    verdict
}
