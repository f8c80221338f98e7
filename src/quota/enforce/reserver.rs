//! Decides the requests of one account in batches, with one compare-and-swap for each batch. Between
//! two batches, a busy account's requests are admitted from an allowance.

use std::{
    collections::{BTreeSet, HashMap, hash_map},
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    time::{Instant, sleep, sleep_until, timeout, timeout_at},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    account::Account,
    allowance::{Allowance, LOOK_BACK, MOST_WRITES},
    batch::{Batch, Outcome},
    decision::Decision,
    deletes::RecentDeletes,
    error::Error,
    records::{Record, Records, Swap},
    request::ChargeRequest,
    reservations::Reservations,
    snapshot::{Source, UsageSnapshot},
};
use crate::{
    cache,
    cluster::Cluster,
    quota::{
        census::Counter,
        evaluators::{Evaluator, EvaluatorId},
        shared::SharedTable,
    },
};

/// How long a decision may take. The API server waits ten seconds for a webhook, and a reason is
/// better than its timeout.
pub(crate) const DEADLINE: Duration = Duration::from_secs(8);
/// How much of that the SharedQuotas may take that only warn. They must not get a write refused.
const WARNING_DEADLINE: Duration = Duration::from_secs(3);
/// Replicas that have lost a race pause for a random part of this, so that they do not meet again.
const MAX_PAUSE_MILLIS: u64 = 20;
/// How often a write that waits for other replicas' allowances looks at the record.
const RECALL_POLL: Duration = Duration::from_millis(50);
/// The pause before another try to give an allowance back.
const AFTER_FAILURE: Duration = Duration::from_millis(500);
/// By this time after it was taken, an allowance has expired and need not be given back.
const LONGEST_DEBT: Duration = Duration::from_secs(60);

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
/// No caller is told that its write is admitted before a reservation that covers it is stored, and a
/// record is only ever stored in place of the one that its decisions were made from.
pub(crate) struct Reserver {
    pub(super) records: Records,
    counter: Arc<Counter>,
    shared: Arc<SharedTable>,
    check_evaluators: Box<dyn Fn() -> Result<(), cache::Error> + Send + Sync>,
    deletes: RecentDeletes,
    /// An account is here exactly while one task works on it. Nothing else is locked while this is held.
    queues: Mutex<HashMap<Account, Queue>>,
    tasks: TaskTracker,
    closing: CancellationToken,
}

/// What an account's task shares with the callers.
#[derive(Default)]
struct Queue {
    /// Those of the next batch.
    callers: Vec<Caller>,
    arrived: Arc<Notify>,
    /// Only there while it is in the stored record, and no batch is being decided.
    grant: Option<Grant>,
}

/// An allowance, with what its count was taken from.
struct Grant {
    allowance: Allowance,
    basis: Basis,
    /// For a SharedQuota, the namespaces that were counted.
    members: Option<BTreeSet<String>>,
}

/// Under another, an account may have less room than an allowance took.
struct Basis {
    evaluators: Vec<Arc<dyn Evaluator>>,
    /// That of the SharedQuotas and their namespaces.
    revision: u64,
}

enum Errand {
    Reserve(Arc<ChargeRequest>),
    /// Takes back what was reserved for this.
    Release(Arc<ChargeRequest>),
    /// Only drops the reservations that are settled.
    Settle,
}

impl Errand {
    fn request(&self) -> Option<&Arc<ChargeRequest>> {
        match self {
            Self::Reserve(request) => Some(request),
            Self::Release(_) | Self::Settle => None,
        }
    }
}

struct Caller {
    errand: Errand,
    answer: oneshot::Sender<Result<Decision, Arc<Error>>>,
}

/// What an account's task keeps from one batch to the next.
struct Task {
    account: Account,
    /// The callers that have no answer yet.
    callers: Vec<Caller>,
    /// The name of its allowances, which no other task has.
    holder: String,
    /// While the record may hold an allowance of this task, when to stop trying to give it back.
    owes_until: Option<Instant>,
    /// The writes that only that allowance covers.
    spent: Vec<Arc<ChargeRequest>>,
    /// The writes of amounts that were admitted before those, in order.
    recent: Vec<Arc<ChargeRequest>>,
    /// The record as this task has just stored it. The next swap proves that it is still so.
    stored: Option<Record>,
    /// Whether another replica has written in between, so that `stored` is no good guess.
    is_contended: bool,
    /// It stays until then with nothing to do, to see whether the account is busy.
    stays_until: Instant,
}

enum Step {
    Decide,
    Wait(Instant),
    End,
}

enum Attempt {
    /// One for each caller. `None` has to wait for other replicas' allowances.
    Decided(Vec<Option<Decision>>),
    /// Another replica wrote first.
    Lost,
    /// It went by a record that it has not read, and stored nothing that would prove that current.
    Unproven,
}

impl Reserver {
    pub fn new(cluster: &Cluster, shared: Arc<SharedTable>, settings: Settings) -> Self {
        Self {
            records: Records {
                cluster: cluster.clone(),
                instance: settings.instance,
                namespace: settings.namespace,
            },
            counter: shared.counter.clone(),
            shared,
            check_evaluators: settings.check_evaluators,
            deletes: RecentDeletes::default(),
            queues: Mutex::default(),
            tasks: TaskTracker::new(),
            closing: CancellationToken::new(),
        }
    }

    /// Decides a write in each of its accounts, and has it reserved in all of them or in none.
    ///
    /// SharedQuotas go first, in the order of their names. So two writes never each hold the room that
    /// the other needs, and the record of a namespace, whose format is fixed, needs no release.
    pub async fn reserve(
        self: &Arc<Self>,
        mut requests: Vec<(Account, ChargeRequest)>,
    ) -> Decision {
        requests.sort_by(|(one, _), (other, _)| one.cmp(other));
        let mut decision = Decision::default();
        let mut held = Vec::new();
        let warn_by = Instant::now() + WARNING_DEADLINE;
        for (account, request) in requests {
            let request = Arc::new(request);
            let submit = || self.submit(&account, Errand::Reserve(request.clone()));
            let outcome = if self.spend(&account, &request) {
                Ok(Decision::default())
            } else if request.member.is_some() && !request.may_be_denied() {
                timeout_at(warn_by, submit())
                    .await
                    .unwrap_or(Err(Error::TooSlow.into()))
            } else {
                submit().await
            };
            let is_held =
                !request.dry_run && outcome.as_ref().is_ok_and(|own| own.refusal.is_none());
            let mut own = outcome.unwrap_or_else(|error| request.unchecked(error));
            if let Account::Shared(name) = &account {
                own = own.of_shared_quota(name);
            }
            decision.merge(own);
            if decision.refusal.is_some() {
                // A release that fails leaves a reservation, which expires.
                let release = async |(account, request)| {
                    self.submit(&account, Errand::Release(request)).await
                };
                join_all(held.into_iter().map(release)).await;
                break;
            }
            if is_held {
                held.push((account, request));
            }
        }
        decision
    }

    /// Gives all allowances back and takes no more. Others would else have to wait until they expire.
    pub async fn close(&self) {
        self.closing.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Names the evaluators that writes are reserved for, so that deletes of their objects are noted.
    pub fn set_enforced(&self, evaluators: &[Arc<dyn Evaluator>]) {
        self.deletes.listen_to(evaluators, &self.counter);
    }

    /// Drops the reservations that are settled.
    pub(super) async fn settle(self: &Arc<Self>, account: Account) -> Result<(), Arc<Error>> {
        self.submit(&account, Errand::Settle).await?;
        Ok(())
    }

    /// Admits a write from the account's allowance, if that covers it.
    fn spend(&self, account: &Account, request: &Arc<ChargeRequest>) -> bool {
        let basis = self.basis();
        let mut queues = self.queues.lock();
        let grant = queues
            .get_mut(account)
            .and_then(|queue| queue.grant.as_mut());
        grant.is_some_and(|grant| grant.spend(request, &basis))
    }

    fn basis(&self) -> Basis {
        Basis {
            evaluators: self.counter.registry().added,
            revision: self.shared.revision(),
        }
    }

    /// An error is shared by the whole batch.
    async fn submit(
        self: &Arc<Self>,
        account: &Account,
        errand: Errand,
    ) -> Result<Decision, Arc<Error>> {
        let (answer, answered) = oneshot::channel();
        if let Some(arrived) = self.enqueue(account, Caller { errand, answer }) {
            self.tasks
                .spawn(self.clone().work(Task::new(account.clone()), arrived));
        }
        answered.await.map_err(|_| Error::ShuttingDown)?
    }

    /// If the account needs a task, returns what tells that of later callers.
    fn enqueue(&self, account: &Account, caller: Caller) -> Option<Arc<Notify>> {
        let mut queues = self.queues.lock();
        let entry = queues.entry(account.clone());
        let was_idle = matches!(entry, hash_map::Entry::Vacant(_));
        let queue = entry.or_default();
        queue.callers.push(caller);
        queue.arrived.notify_one();
        was_idle.then(|| queue.arrived.clone())
    }

    async fn work(self: Arc<Self>, mut task: Task, arrived: Arc<Notify>) {
        loop {
            match self.next_step(&mut task) {
                Step::Decide => self.decide(&mut task).await,
                Step::Wait(until) => tokio::select! {
                    () = arrived.notified() => {}
                    () = sleep_until(until) => {}
                    () = self.closing.cancelled() => {}
                },
                Step::End => return,
            }
        }
    }

    /// Takes over the new callers. Before a batch it also ends the allowance.
    fn next_step(&self, task: &mut Task) -> Step {
        let basis = self.basis();
        let is_closing = self.closing.is_cancelled();
        let now = Instant::now();
        let mut queues = self.queues.lock();
        let queue = queues.entry(task.account.clone()).or_default();
        task.callers.append(&mut queue.callers);
        // A caller that has given up has been refused, and needs no reservation.
        task.callers.retain(|caller| !caller.answer.is_closed());

        if let Some(mut grant) = queue.grant.take() {
            // These came while it was being stored.
            let is_covered = |caller: &mut Caller| match caller.errand.request() {
                Some(request) => grant.spend(request, &basis),
                None => false,
            };
            for caller in task.callers.extract_if(.., is_covered) {
                let _ = caller.answer.send(Ok(Decision::default()));
            }
            let until = grant.allowance.until;
            if task.callers.is_empty() && now < until && !is_closing {
                queue.grant = Some(grant);
                return Step::Wait(until);
            }
            task.spent.append(&mut grant.allowance.spent);
        }

        if !task.callers.is_empty() || task.owes_until.is_some_and(|until| now < until) {
            Step::Decide
        } else if now < task.stays_until && !is_closing {
            Step::Wait(task.stays_until)
        } else {
            queues.remove(&task.account);
            Step::End
        }
    }

    /// Makes one attempt, and answers whom it can. A send fails only to a caller that has given up.
    async fn decide(self: &Arc<Self>, task: &mut Task) {
        let attempt = timeout(DEADLINE, self.attempt(task)).await;
        match attempt.unwrap_or(Err(Error::TooSlow)) {
            Ok(Attempt::Decided(decisions)) => {
                let callers = std::mem::take(&mut task.callers);
                for (caller, decision) in callers.into_iter().zip(decisions) {
                    match decision {
                        Some(decision) => {
                            let _ = caller.answer.send(Ok(decision));
                        }
                        None => task.callers.push(caller),
                    }
                }
                if !task.callers.is_empty() {
                    sleep(RECALL_POLL).await;
                }
            }
            Ok(Attempt::Lost) => {
                task.is_contended = true;
                sleep(Duration::from_millis(fastrand::u64(..MAX_PAUSE_MILLIS))).await;
            }
            Ok(Attempt::Unproven) => {}
            Err(error) => {
                let error = Arc::new(error);
                for caller in task.callers.drain(..) {
                    let _ = caller.answer.send(Err(error.clone()));
                }
                if task.owes_until.is_some() {
                    sleep(AFTER_FAILURE).await;
                }
            }
        }
    }

    /// Reads the record, counts, decides and stores. The count has to come after the read: a
    /// reservation that is dropped between the two is then in both, and never in neither.
    async fn attempt(self: &Arc<Self>, task: &mut Task) -> Result<Attempt, Error> {
        let guess = task.stored.take().filter(|_| !task.is_contended);
        let is_guessed = guess.is_some();
        let record = match guess {
            Some(record) => record,
            None => self.records.read(&task.account).await?,
        };
        (self.check_evaluators)().map_err(Error::Evaluators)?;
        let basis = self.basis();
        let (outcome, members) = self.judge(task, record.reservations.clone()).await?;

        if outcome.reservations != record.reservations {
            if outcome.allowance.is_some() {
                // A write that fails or is given up may be stored all the same.
                task.owes_until = Some(Instant::now() + LONGEST_DEBT);
            }
            let swap = self
                .records
                .swap(&task.account, record, outcome.reservations);
            match swap.await? {
                Swap::Done(record) => task.stored = Some(*record),
                Swap::Lost => return Ok(Attempt::Lost),
            }
            task.stays_until = Instant::now() + LOOK_BACK;
        } else if is_guessed {
            return Ok(Attempt::Unproven);
        }

        task.spent.clear();
        task.recent = outcome.recent;
        match outcome.allowance {
            Some(allowance) => {
                let grant = Grant {
                    allowance,
                    basis,
                    members,
                };
                let mut queues = self.queues.lock();
                queues.entry(task.account.clone()).or_default().grant = Some(grant);
            }
            None => task.owes_until = None,
        }
        Ok(Attempt::Decided(outcome.decisions))
    }

    /// Counts the account, and decides the task's batch against these stored reservations. For a
    /// SharedQuota it also returns the namespaces that it has counted.
    async fn judge(
        self: &Arc<Self>,
        task: &Task,
        mut reservations: Reservations,
    ) -> Result<(Outcome, Option<BTreeSet<String>>), Error> {
        let now = Timestamp::now();
        let spent = task.spent.iter().map(|request| &request.reservation);
        reservations.give_back(&task.holder, spent);
        reservations.end_recall(now);
        for caller in &task.callers {
            if let Errand::Release(request) = &caller.errand {
                reservations.release(&request.reservation);
            }
        }
        let batch = Batch {
            requests: task
                .callers
                .iter()
                .map(|caller| caller.errand.request().cloned())
                .collect(),
            holder: (!self.closing.is_cancelled()).then(|| task.holder.clone()),
            recent: task.recent_at(now),
            has_spent: !task.spent.is_empty(),
        };

        let keys: BTreeSet<&str> = (batch.requests.iter().flatten())
            .map(|request| &request.reservation)
            .chain(&reservations.open)
            .flat_map(|reservation| reservation.charges.keys())
            .map(String::as_str)
            .collect();
        let keys = Vec::from_iter(keys);
        let (snapshot, tenant) = match &task.account {
            Account::Namespace(name) => {
                let snapshot =
                    UsageSnapshot::of_namespace(&self.counter, name, &reservations, &keys);
                (snapshot.await, name.clone())
            }
            Account::Shared(name) => {
                let requests = batch.requests.iter().flatten();
                let asking = requests
                    .filter_map(|request| request.member.clone())
                    .collect();
                let snapshot =
                    UsageSnapshot::of_shared(&self.shared, name, asking, &reservations, &keys);
                // No namespace has such a name, so it has turns of its own on the workers.
                (
                    snapshot.await.map_err(Error::Members)?,
                    format!("shared.{name}"),
                )
            }
        };
        let members = match &snapshot.source {
            Source::Namespaces { members, .. } => Some(members.keys().cloned().collect()),
            _ => None,
        };

        // A request may have any number of distinct values. The snapshot is dropped here too, as
        // the first change of an object while it is held copies the account's tally.
        let reserver = self.clone();
        let decide = move || {
            batch.decide(reservations, &snapshot, |uid| {
                reserver.deletes.contains(uid)
            })
        };
        Ok((self.counter.workers().run(&tenant, decide).await, members))
    }
}

impl Grant {
    fn spend(&mut self, request: &Arc<ChargeRequest>, basis: &Basis) -> bool {
        let counted_by = self.basis.evaluators.iter().map(EvaluatorId::of);
        let has_its_members = self.members.as_ref().is_none_or(|members| {
            self.basis.revision == basis.revision
                && members.contains(&request.reservation.namespace)
        });
        counted_by.eq(basis.evaluators.iter().map(EvaluatorId::of))
            && has_its_members
            && self.allowance.spend(request, Instant::now())
    }
}

impl Task {
    fn new(account: Account) -> Self {
        Self {
            account,
            callers: Vec::new(),
            holder: format!("{:032x}", fastrand::u128(..)),
            owes_until: None,
            spent: Vec::new(),
            recent: Vec::new(),
            stored: None,
            is_contended: false,
            stays_until: Instant::now(),
        }
    }

    /// The writes that a next allowance goes by.
    fn recent_at(&self, now: Timestamp) -> Vec<Arc<ChargeRequest>> {
        let mut recent: Vec<_> = self.recent.iter().chain(&self.spent).cloned().collect();
        recent.retain(|request| {
            now.duration_since(request.reservation.made).unsigned_abs() < LOOK_BACK
        });
        recent.split_off(recent.len().saturating_sub(MOST_WRITES))
    }
}
