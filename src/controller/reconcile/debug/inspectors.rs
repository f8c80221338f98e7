//! The way from the debug listener to each worker, which alone holds its state.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use crate::controller::{leader::shards::Holdings, reconcile::key::Key};

/// A worker takes longer only while a predicate or a mapping blocks it.
const PATIENCE: Duration = Duration::from_secs(2);

/// What a worker is asked about.
#[derive(Clone)]
pub(in crate::controller) enum Topic {
    /// Its queue and views.
    Summary,
    /// Those, and its keys.
    Keys,
    Key(Key),
}

pub(in crate::controller::reconcile) struct Question {
    pub topic: Topic,
    /// `None` for a key that it does not know.
    pub answer: oneshot::Sender<Option<Value>>,
}

/// Every worker of a runtime, and its shards.
#[derive(Clone)]
pub(in crate::controller) struct Inspectors {
    /// No other lock is taken under it.
    workers: Arc<Mutex<Vec<Inspector>>>,
    holdings: Option<Holdings>,
}

#[derive(Clone)]
struct Inspector {
    controller: String,
    cluster: String,
    questions: mpsc::Sender<Question>,
}

impl Inspectors {
    pub fn new(holdings: Option<Holdings>) -> Self {
        Self {
            workers: Arc::default(),
            holdings,
        }
    }

    /// Who holds which shards, if there are any.
    pub fn shards(&self) -> Option<Value> {
        let holdings = self.holdings.as_ref()?;
        let mut report = holdings.report();
        report["count"] = holdings.count().into();
        report["held"] = holdings.terms().into_keys().collect();
        Some(report)
    }

    /// The worker is left out again once it drops the receiver.
    pub(in crate::controller::reconcile) fn join(
        &self,
        controller: &str,
        cluster: &str,
    ) -> mpsc::Receiver<Question> {
        let (questions, receiver) = mpsc::channel(1);
        let mut all = self.workers.lock();
        all.retain(|inspector| !inspector.questions.is_closed());
        all.push(Inspector {
            controller: controller.into(),
            cluster: cluster.into(),
            questions,
        });
        receiver
    }

    /// The answer of each worker of one controller, or of all.
    pub async fn ask(&self, controller: Option<&str>, topic: &Topic) -> Vec<Value> {
        let mut asked = self.workers.lock().clone();
        asked.retain(|inspector| controller.is_none_or(|name| name == inspector.controller));
        asked.sort_by_key(|inspector| (inspector.controller.clone(), inspector.cluster.clone()));
        let answers = join_all(asked.iter().map(|inspector| inspector.ask(topic))).await;
        answers.into_iter().flatten().collect()
    }
}

impl Inspector {
    async fn ask(&self, topic: &Topic) -> Option<Value> {
        let (answer, answered) = oneshot::channel();
        let topic = topic.clone();
        let asking = async {
            self.questions.send(Question { topic, answer }).await.ok()?;
            answered.await.ok()?
        };
        let mut answer = match tokio::time::timeout(PATIENCE, asking).await {
            Ok(answer) => answer?,
            Err(_) => {
                json!({"error": "it does not answer; a predicate or a mapping may be blocking"})
            }
        };
        answer["name"] = self.controller.clone().into();
        answer["cluster"] = self.cluster.clone().into();
        Some(answer)
    }
}
