//! Decides the requests of one account in batches, with one compare-and-swap for each batch.

use std::{
    collections::{BTreeSet, HashMap, hash_map},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};

use super::{
    account::Account,
    batch::{admit, settle},
    decision::Decision,
    deletes::RecentDeletes,
    error::Error,
    records::{Records, Swap},
    request::ChargeRequest,
    snapshot::UsageSnapshot,
};
use crate::{
    cache,
    cluster::Cluster,
    quota::{census::Counter, evaluators::Evaluator},
};

/// How long a decision may take. The API server waits ten seconds for a webhook, and a reason is
/// better than its timeout.
pub(crate) const DEADLINE: Duration = Duration::from_secs(8);
/// Replicas that have lost a race pause for a random part of this, so that they do not meet again.
const MAX_PAUSE_MILLIS: u64 = 20;

pub(crate) struct Settings {
    /// The name that all replicas share.
    pub instance: String,
    /// Where they keep their records.
    pub namespace: String,
    /// Fails while evaluators may still be missing. A key would then seem to be counted by nothing.
    pub check_evaluators: Box<dyn Fn() -> Result<(), cache::Error> + Send + Sync>,
}

/// Reserves for one replica.
///
/// No caller is told that its write is admitted before the reservation is stored, and a record is
/// only ever stored in place of the one that its decisions were made from.
pub(crate) struct Reserver {
    pub(super) records: Records,
    counter: Arc<Counter>,
    check_evaluators: Box<dyn Fn() -> Result<(), cache::Error> + Send + Sync>,
    deletes: RecentDeletes,
    /// An account is here exactly while one task works on it, with the callers for that task's
    /// next batch. Nothing else is locked while this is held.
    waiting: Mutex<HashMap<Account, Vec<Caller>>>,
}

struct Caller {
    /// `None` only asks to drop the reservations that are settled.
    request: Option<ChargeRequest>,
    answer: oneshot::Sender<Result<Decision, Arc<Error>>>,
}

enum Attempt {
    /// One decision for each caller.
    Decided(Vec<Decision>),
    /// Another replica wrote first.
    Lost,
}

impl Reserver {
    pub(in crate::quota) fn new(
        cluster: &Cluster,
        counter: Arc<Counter>,
        settings: Settings,
    ) -> Self {
        Self {
            records: Records {
                cluster: cluster.clone(),
                instance: settings.instance,
                namespace: settings.namespace,
            },
            counter,
            check_evaluators: settings.check_evaluators,
            deletes: RecentDeletes::default(),
            waiting: Mutex::default(),
        }
    }

    /// Decides a write, and reserves it if it is admitted. An error is shared by the whole batch.
    pub async fn reserve(
        self: &Arc<Self>,
        account: Account,
        request: ChargeRequest,
    ) -> Result<Decision, Arc<Error>> {
        self.submit(account, Some(request)).await
    }

    /// Names the evaluators that writes are reserved for, so that deletes of their objects are noted.
    pub fn set_enforced(&self, evaluators: &[Arc<dyn Evaluator>]) {
        self.deletes.listen_to(evaluators, &self.counter);
    }

    /// Drops the reservations that are settled.
    pub(super) async fn settle(self: &Arc<Self>, account: Account) -> Result<(), Arc<Error>> {
        self.submit(account, None).await?;
        Ok(())
    }

    async fn submit(
        self: &Arc<Self>,
        account: Account,
        request: Option<ChargeRequest>,
    ) -> Result<Decision, Arc<Error>> {
        let (answer, answered) = oneshot::channel();
        if self.enqueue(&account, Caller { request, answer }) {
            tokio::spawn(self.clone().work(account));
        }
        answered.await.map_err(|_| Error::ShuttingDown)?
    }

    /// Returns whether the account needs a task.
    fn enqueue(&self, account: &Account, caller: Caller) -> bool {
        let mut waiting = self.waiting.lock();
        let entry = waiting.entry(account.clone());
        let was_idle = matches!(entry, hash_map::Entry::Vacant(_));
        entry.or_default().push(caller);
        was_idle
    }

    /// Adds the new callers to a batch. If it is then empty, the account's task has to end.
    fn refill(&self, account: &Account, batch: &mut Vec<Caller>) {
        let mut waiting = self.waiting.lock();
        batch.append(waiting.entry(account.clone()).or_default());
        // A caller that has given up has been refused, and needs no reservation.
        batch.retain(|caller| !caller.answer.is_closed());
        if batch.is_empty() {
            waiting.remove(account);
        }
    }

    async fn work(self: Arc<Self>, account: Account) {
        let mut batch = Vec::new();
        loop {
            self.refill(&account, &mut batch);
            if batch.is_empty() {
                return;
            }
            let attempt = timeout(DEADLINE, self.attempt(&account, &batch)).await;
            // A send fails only to a caller that has given up.
            match attempt.unwrap_or(Err(Error::TooSlow)) {
                Ok(Attempt::Decided(decisions)) => {
                    for (caller, decision) in batch.drain(..).zip(decisions) {
                        let _ = caller.answer.send(Ok(decision));
                    }
                }
                Ok(Attempt::Lost) => {
                    sleep(Duration::from_millis(fastrand::u64(..MAX_PAUSE_MILLIS))).await
                }
                Err(error) => {
                    let error = Arc::new(error);
                    for caller in batch.drain(..) {
                        let _ = caller.answer.send(Err(error.clone()));
                    }
                }
            }
        }
    }

    /// Reads the record, counts, decides and stores. The count has to come after the read: a
    /// reservation that is dropped between the two is then in both, and never in neither.
    async fn attempt(&self, account: &Account, batch: &[Caller]) -> Result<Attempt, Error> {
        let record = self.records.read(account).await?;
        let requests = batch.iter().filter_map(|caller| caller.request.as_ref());
        let keys: BTreeSet<&str> = requests
            .map(|request| &request.reservation)
            .chain(&record.reservations.open)
            .flat_map(|reservation| reservation.charges.keys())
            .map(String::as_str)
            .collect();
        let keys = Vec::from_iter(keys);
        (self.check_evaluators)().map_err(Error::Evaluators)?;
        let snapshot =
            UsageSnapshot::take(&self.counter, account, &record.reservations, &keys).await;

        let mut reservations = record.reservations.clone();
        settle(&mut reservations, &snapshot, |uid| {
            self.deletes.contains(uid)
        });
        let mut decisions = Vec::new();
        for caller in batch {
            decisions.push(match &caller.request {
                Some(request) => admit(&mut reservations, &snapshot, request),
                None => Decision::default(),
            });
        }
        if reservations == record.reservations {
            return Ok(Attempt::Decided(decisions));
        }
        Ok(
            match self.records.swap(account, record, reservations).await? {
                Swap::Done => Attempt::Decided(decisions),
                Swap::Lost => Attempt::Lost,
            },
        )
    }
}
