//! Decides the claims of one namespace in batches, with one compare-and-swap for each batch.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use futures::StreamExt;
use k8s_openapi::{api::core::v1::ConfigMap, jiff::Timestamp};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, PostParams, Preconditions},
};
use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout},
};

use super::{
    DEADLINE, request::ChargeRequest, reservations::Reservations, review::Decision,
    snapshot::UsageSnapshot,
};
use crate::{
    BoxError,
    cache::{Change, InvalidScope, Scope, View},
    connection::explain,
    controller::{Action, Controller, Runnable, predicate},
    operator::state::OperatorState,
};

const DATA_KEY: &str = "reservations.json";
const INSTANCE_LABEL: &str = "watchkeeper.dev/instance";
const NAMESPACE_LABEL: &str = "watchkeeper.dev/namespace";
const REMEMBER_DELETES: Duration = Duration::from_secs(60);
const TIDY: Duration = Duration::from_secs(4);
/// No cache that counts as synced is this far behind, so watermarks this old can go.
const UNUSED_SECONDS: i64 = 3600;

type Waiting = (
    Option<ChargeRequest>,
    oneshot::Sender<Result<Decision, String>>,
);

pub(in crate::operator) struct Reserver {
    fleet: Arc<OperatorState>,
    instance: String,
    namespace: String,
    /// A namespace is here while a task works on it, with the claims for that task's next batch.
    waiting: Mutex<HashMap<String, Vec<Waiting>>>,
    /// Objects that came and went between two batches would otherwise stay reserved. Two generations.
    deleted: Mutex<(Instant, [BTreeSet<String>; 2])>,
}

impl Reserver {
    pub fn new(fleet: Arc<OperatorState>, instance: &str, namespace: &str) -> Self {
        let deleted = Mutex::new((Instant::now(), Default::default()));
        Self {
            fleet,
            instance: instance.into(),
            namespace: namespace.into(),
            waiting: Mutex::default(),
            deleted,
        }
    }

    /// Without a claim it only drops the reservations that are settled.
    pub(super) async fn submit(
        self: &Arc<Self>,
        namespace: &str,
        claim: Option<ChargeRequest>,
    ) -> Result<Decision, String> {
        let (answer, answered) = oneshot::channel();
        let mut is_idle = false;
        let idle = || {
            is_idle = true;
            Vec::new()
        };
        self.waiting
            .lock()
            .entry(namespace.into())
            .or_insert_with(idle)
            .push((claim, answer));
        if is_idle {
            tokio::spawn(self.clone().work(namespace.into()));
        }
        answered
            .await
            .map_err(|_| "the operator is shutting down")?
    }

    pub async fn note_deletes(self: Arc<Self>, view: View) {
        let mut changes = view.changes();
        while let Some(change) = changes.next().await {
            let (since, [young, old]) = &mut *self.deleted.lock();
            if since.elapsed() > REMEMBER_DELETES {
                (*since, *old) = (Instant::now(), std::mem::take(young));
            }
            young.extend(
                matches!(change, Change::Deleted(_)).then(|| change.entry().uid().to_owned()),
            );
        }
    }

    /// The controller that settles reservations in quiet namespaces, and removes unused records.
    pub fn tidier(self: &Arc<Self>) -> Result<Runnable, InvalidScope> {
        let scope = Scope::namespace(&*self.namespace)
            .labels(format!("{INSTANCE_LABEL}={}", self.instance).parse()?);
        let records = self.fleet.local.cluster.cache().follow::<ConfigMap>(scope);
        Ok(
            Controller::new("reservations", predicate::when(&records, |_, _| false))
                .timeout(2 * DEADLINE)
                .backoff(TIDY, 8 * TIDY)
                .reconcile(Self::tidy, self.clone()),
        )
    }

    async fn tidy(record: Arc<ConfigMap>, desk: Arc<Self>) -> Result<Action, BoxError> {
        let Some(namespace) = record.labels().get(NAMESPACE_LABEL) else {
            return Ok(Action::await_change());
        };
        let reservations = read(&record)?;
        if !reservations.open.is_empty() {
            desk.submit(namespace, None).await?;
        } else if Timestamp::now()
            .duration_since(reservations.written)
            .as_secs()
            > UNUSED_SECONDS
        {
            let unchanged = Preconditions {
                resource_version: record.resource_version(),
                uid: None,
            };
            desk.api()
                .delete(
                    &record.name_any(),
                    &DeleteParams::default().preconditions(unchanged),
                )
                .await?;
        }
        Ok(Action::requeue(TIDY))
    }

    fn api(&self) -> Api<ConfigMap> {
        Api::namespaced(self.fleet.local.cluster.client(), &self.namespace)
    }

    async fn work(self: Arc<Self>, namespace: String) {
        let mut batch = Vec::<Waiting>::new();
        loop {
            {
                let mut waiting = self.waiting.lock();
                batch.append(waiting.entry(namespace.clone()).or_default());
                // A caller that has given up has been refused, and needs no reservation.
                batch.retain(|(_, answer)| !answer.is_closed());
                if batch.is_empty() {
                    waiting.remove(&namespace);
                    return;
                }
            }
            let claims: Vec<_> = batch.iter().map(|(claim, _)| claim.as_ref()).collect();
            let decided = timeout(DEADLINE, self.decide(&namespace, &claims))
                .await
                .unwrap_or_else(|_| Err("the API server is too slow".into()));
            let Some(decided) = decided.transpose() else {
                sleep(Duration::from_millis(fastrand::u64(..20))).await;
                continue;
            };
            for (position, (_, answer)) in batch.drain(..).enumerate() {
                let _ = answer.send(
                    decided
                        .as_ref()
                        .map(|decisions| decisions[position].clone())
                        .map_err(String::clone),
                );
            }
        }
    }

    /// `None` if another replica wrote first.
    async fn decide(
        &self,
        namespace: &str,
        claims: &[Option<&ChargeRequest>],
    ) -> Result<Option<Vec<Decision>>, String> {
        let name = format!("{}-reservations-{namespace}", self.instance);
        let found = self
            .api()
            .get_opt(&name)
            .await
            .map_err(|error| explain(&error))?;
        let mut record = found.clone().unwrap_or_default();
        let before = read(&record)?;
        let all = before
            .open
            .iter()
            .chain(claims.iter().flatten().map(|claim| &claim.reservation));
        let keys: BTreeSet<&str> = all
            .flat_map(|reservation| reservation.charges.keys())
            .map(String::as_str)
            .collect();
        let stock = UsageSnapshot::take(&self.fleet, namespace, &before, &keys).await?;

        let mut reservations = before.clone();
        let deleted = |uid: &String| {
            self.deleted
                .lock()
                .1
                .iter()
                .any(|generation| generation.contains(uid))
        };
        reservations
            .open
            .retain(|open| match stock.shows_whole(open) {
                Some(version) => {
                    let watermark = reservations
                        .watermarks
                        .entry(open.resource.clone())
                        .or_default();
                    *watermark = version.max(*watermark);
                    false
                }
                None => !deleted(&open.uid) && !stock.proves_lost(open),
            });
        let mut decisions = Vec::new();
        for claim in claims {
            let decision = claim
                .map(|claim| {
                    claim.judge(|quota, key| stock.used(quota, key, &reservations.open, claim))
                })
                .unwrap_or_default();
            if let Some(claim) = claim.filter(|claim| decision.refusal.is_none() && !claim.dry_run)
            {
                reservations.add(claim.reservation.clone());
            }
            decisions.push(decision);
        }
        if reservations == before {
            return Ok(Some(decisions));
        }

        reservations.written = Timestamp::now();
        record.metadata.name = Some(name.clone());
        record.labels_mut().extend([
            (INSTANCE_LABEL.into(), self.instance.clone()),
            (NAMESPACE_LABEL.into(), namespace.into()),
        ]);
        record.data = Some(
            [(
                DATA_KEY.into(),
                serde_json::to_string(&reservations).map_err(|error| error.to_string())?,
            )]
            .into(),
        );
        let written = match found {
            Some(_) => {
                self.api()
                    .replace(&name, &PostParams::default(), &record)
                    .await
            }
            None => self.api().create(&PostParams::default(), &record).await,
        };
        match written {
            Ok(_) => Ok(Some(decisions)),
            Err(kube::Error::Api(status))
                if status.code == 409 || (status.code == 404 && found.is_some()) =>
            {
                Ok(None)
            }
            Err(error) => Err(format!("cannot reserve: {}", explain(&error))),
        }
    }
}

fn read(record: &ConfigMap) -> Result<Reservations, String> {
    let text = record.data.as_ref().and_then(|data| data.get(DATA_KEY));
    Reservations::parse(text.map(String::as_str))
        .map_err(|cause| format!("cannot read the ConfigMap {}: {cause}", record.name_any()))
}
