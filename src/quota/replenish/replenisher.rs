//! The reconciler of one quota: count, wait out the grace period, confirm, write.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{
    api::core::v1::ResourceQuota, apimachinery::pkg::api::resource, jiff::Timestamp,
};
use kube::{Api, api::PostParams};
use tokio::time::Instant;

use crate::quota::{
    Balance, Census, Limits, Mode, Quantity,
    accountant::Shared,
    is_kubernetes_key,
    replenish::in_flight::correction,
    replenish::state::{Due, next_hard},
    replenish::zone::Terms,
    values::limits::Amounts,
};
use crate::{
    BoxError,
    cache::Entry,
    connection::explain,
    controller::{Action, Key},
};

/// After a conflict, or when the cache showed a drift that the server does not have.
const SOON: Duration = Duration::from_millis(250);
const LATE_CACHE: Duration = Duration::from_secs(2);
/// Each write can make Kubernetes' admission lose a race, and it tries only a few times.
const PUBLISH_EVERY: Duration = Duration::from_millis(500);

pub(in crate::quota) async fn reconcile(key: Key, shared: Arc<Shared>) -> Result<Action, BoxError> {
    let Some(limits) = shared.with_book(&key, |book| book.limits.clone()) else {
        return Ok(Action::await_change());
    };
    // Set before counting, so that a view that syncs during the count is not missed.
    shared.with_book(&key, |book| book.has_unknown = true);
    let Some(terms) = shared.terms(&key.namespace) else {
        return Ok(Action::await_change());
    };
    let census = shared.census(&key.namespace, limits.hard.keys().map(String::as_str));
    let balances = census.balances(&limits);
    let unbroken_since = shared.quotas.unbroken_since(&key.namespace);

    // What is in flight has to be taken together with the quota's version, and before the objects are read.
    let snapshot = shared.with_book(&key, |book| {
        book.has_unknown = balances.iter().any(|balance| balance.actual.is_err());
        Arc::ptr_eq(&book.limits, &limits).then(|| {
            let mut due = book.due(&balances, terms.grace, unbroken_since, Instant::now());
            due.keys.retain(|key, _| {
                terms.mode_for(&limits, key) == Mode::Replenish || !book.reported.contains_key(key)
            });
            (book.entry.clone(), due)
        })
    });
    // Otherwise the quota has just changed, which brings another reconcile.
    let Some(Some((entry, due))) = snapshot else {
        return Ok(Action::await_change());
    };

    let turn = Turn {
        shared: &shared,
        key: &key,
        entry,
        limits: &limits,
        balances: &balances,
    };
    let Some(retry) = shared
        .leadership
        .while_leading(turn.act(terms, &due))
        .await
        .transpose()?
    else {
        return Ok(Action::await_change());
    };
    let expiry = census.changes_at().map(|at| {
        at.duration_since(Timestamp::now())
            .try_into()
            .unwrap_or(Duration::ZERO)
            + SOON / 10
    });
    Ok([retry, due.again_in, expiry]
        .into_iter()
        .flatten()
        .min()
        .map_or(Action::await_change(), Action::requeue))
}

struct Turn<'a> {
    shared: &'a Shared,
    key: &'a Key,
    entry: Entry<ResourceQuota>,
    limits: &'a Limits,
    balances: &'a [Balance],
}

impl Turn<'_> {
    /// Returns when to try again, if it has to.
    async fn act(&self, terms: Terms, due: &Due) -> Result<Option<Duration>, BoxError> {
        let confirmed = self.confirm(due).await;
        let mut retry = (confirmed.len() < due.keys.len()).then_some(LATE_CACHE);
        // Nobody else counts the other keys and admission never charges them, so they are just published.
        let foreign = self
            .balances
            .iter()
            .filter(|balance| balance.drifts() && !is_kubernetes_key(&balance.key));
        let mut used: Amounts = foreign
            .filter_map(|b| Some((b.key.clone(), b.actual.as_ref().ok()?.recordable(&b.key))))
            .collect();
        let published = self
            .shared
            .with_book(self.key, |book| book.published)
            .flatten();
        if let Some(wait) = published
            .and_then(|at| PUBLISH_EVERY.checked_sub(at.elapsed()))
            .filter(|_| !used.is_empty())
        {
            (used, retry) = (Amounts::new(), Some(wait));
        } else if !used.is_empty() {
            self.shared
                .with_book(self.key, |book| book.published = Some(Instant::now()));
        }
        let (corrected, reported): (Amounts, Amounts) = confirmed
            .into_iter()
            .partition(|(key, _)| terms.mode_for(self.limits, key) == Mode::Replenish);
        used.extend(corrected.clone());
        let mut hard = None;
        if terms.mode == Mode::Replenish {
            hard = Some(next_hard(self.limits, &used))
                .filter(|hard| due.hard && *hard != self.limits.enforced);
        }
        if (!used.is_empty() || hard.is_some()) && !self.write(&used, hard).await? {
            return Ok(Some(SOON));
        }
        for (mode, amounts) in [(Mode::Replenish, corrected), (Mode::Report, reported)] {
            if !amounts.is_empty() {
                self.announce(mode, &amounts).await?;
            }
        }
        Ok(retry)
    }

    /// The corrections that hold against a consistent read of the objects.
    async fn confirm(&self, due: &Due) -> Amounts {
        let keys: Vec<&str> = due.keys.keys().map(String::as_str).collect();
        let census = Census::live(
            self.shared.cluster.cache(),
            &self.shared.registry(),
            &self.key.namespace,
            &keys,
        )
        .await;
        let confirm = |(key, in_flight): (&String, &Option<Quantity>)| {
            let actual = census.total(self.limits, key).inspect_err(|cause| {
                tracing::warn!(key, cause = cause.to_string(), "cannot confirm a drift")
            });
            let value = correction(
                self.limits.recorded.get(key).copied(),
                actual.ok()?.quantity(),
                *in_flight,
            )?;
            Some((key.clone(), value.like(*self.limits.hard.get(key)?)))
        };
        due.keys.iter().filter_map(confirm).collect()
    }

    /// False if the quota has changed since the event that this turn is based on.
    async fn write(&self, used: &Amounts, hard: Option<Amounts>) -> Result<bool, BoxError> {
        let text = |(key, amount): (&String, &Quantity)| {
            (key.clone(), resource::Quantity(amount.to_string()))
        };
        self.shared
            .with_book(self.key, |book| book.written = used.clone());
        let mut quota: ResourceQuota = self.entry.decode()?;
        let wanted = quota
            .spec
            .as_ref()
            .and_then(|spec| spec.hard.clone())
            .unwrap_or_default();
        let status = quota.status.get_or_insert_default();
        let (status_used, status_hard) = (
            status.used.get_or_insert_default(),
            status.hard.get_or_insert_default(),
        );
        status_used.extend(used.iter().map(text));
        if let Some(hard) = hard {
            status_used.retain(|key, _| wanted.contains_key(key) || !status_hard.contains_key(key));
            status_hard.retain(|key, _| wanted.contains_key(key));
            status_hard.extend(hard.iter().map(text));
        }
        let api =
            Api::<ResourceQuota>::namespaced(self.shared.cluster.client(), &self.key.namespace);
        let params = PostParams {
            field_manager: Some(self.shared.manager.clone()),
            ..PostParams::default()
        };
        match api.replace_status(&self.key.name, &params, &quota).await {
            Ok(_) => Ok(true),
            Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found() => {
                Ok(false)
            }
            Err(error) => {
                Err(format!("cannot write the quota's status: {}", explain(&error)).into())
            }
        }
    }

    async fn announce(&self, mode: Mode, corrected: &Amounts) -> Result<(), BoxError> {
        let recorded = |key: &String| self.limits.recorded.get(key).copied();
        self.shared.with_book(self.key, |book| {
            for key in corrected.keys() {
                match mode {
                    Mode::Replenish => *book.replenishments.entry(key.clone()).or_default() += 1,
                    Mode::Report => book.reported.extend([(key.clone(), recorded(key))]),
                }
            }
        });
        let line = |(key, new): (&String, &Quantity)| {
            let old = recorded(key).map_or("nothing".into(), |old| old.to_string());
            let actual = self
                .balances
                .iter()
                .find(|balance| balance.key == *key)
                .and_then(|balance| balance.actual.as_ref().ok());
            match mode {
                Mode::Replenish => format!("{key} from {old} to {new}"),
                Mode::Report => format!(
                    "{key} has {old} recorded and {} in use",
                    actual.unwrap_or(new)
                ),
            }
        };
        let (changes, quota) = (
            corrected.iter().map(line).collect::<Vec<_>>().join(", "),
            self.entry.object()?,
        );
        let writer = &self.shared.writer;
        let raised = match mode {
            Mode::Replenish => {
                writer
                    .event(&*quota, "Replenished", &format!("Corrected {changes}"))
                    .await
            }
            Mode::Report => {
                writer
                    .warning(
                        &*quota,
                        "QuotaDrift",
                        &format!("Usage has drifted: {changes}"),
                    )
                    .await
            }
        };
        tracing::info!(?mode, changes, "recorded usage was wrong");
        if let Err(error) = raised {
            tracing::warn!(error = explain(&error), "cannot raise an Event");
        }
        Ok(())
    }
}
