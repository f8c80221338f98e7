//! A few threads, for which namespaces take turns.

use std::{
    future::pending,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{sync::oneshot, task::spawn_blocking};

use super::turns::{Class, Turns};

/// Work that can be divided ends its job after this long, and asks for another turn.
pub(crate) const SLICE: Duration = Duration::from_millis(10);
/// What the waiting jobs of one namespace may hold.
#[cfg(feature = "operator")]
const MOST_BYTES_WAITING: usize = 32 << 20;

type Job = Box<dyn FnOnce() + Send>;

/// Runs jobs on tokio's blocking threads. Clones share everything.
///
/// A namespace runs one job at a time, and then goes behind the others. So a job that is first in
/// its namespace waits for at most one of each other. Namespaces whose jobs have lately been long
/// share one thread, and the others have two and do not wait for them at all. That three jobs run
/// at most also bounds their memory.
///
/// Nothing else is locked while the turns are, and no job runs then.
#[derive(Clone, Default)]
pub(crate) struct Workers(Arc<Mutex<Turns<Job>>>);

#[cfg(feature = "operator")]
#[derive(Debug, thiserror::Error)]
#[error("too many large writes of this namespace are waiting; try again later")]
pub(crate) struct Crowded;

impl Workers {
    /// Runs a job in its namespace's turn. If the caller gives up before that, it never runs.
    pub async fn run<T: Send + 'static>(
        &self,
        namespace: &str,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let (job, output) = with_output(job);
        let to_start = self.0.lock().push(namespace, job, 0, Instant::now());
        self.start(to_start);
        output.await
    }

    /// Like [`run`](Self::run), for a job that holds this many bytes while it waits.
    #[cfg(feature = "operator")]
    pub async fn run_holding<T: Send + 'static>(
        &self,
        namespace: &str,
        bytes: usize,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Crowded> {
        let (job, output) = with_output(job);
        let to_start = {
            let mut turns = self.0.lock();
            if turns.bytes_waiting(namespace) + bytes > MOST_BYTES_WAITING {
                return Err(Crowded);
            }
            turns.push(namespace, job, bytes, Instant::now())
        };
        self.start(to_start);
        Ok(output.await)
    }

    fn start(&self, thread: Option<Class>) {
        if let Some(class) = thread {
            let workers = self.clone();
            spawn_blocking(move || workers.work(class));
        }
    }

    /// It goes from job to job by itself, so that a busy machine has no thread to wake in between.
    fn work(&self, class: Class) {
        loop {
            let Some((namespace, job)) = self.0.lock().begin(class) else {
                return;
            };
            let began = Instant::now();
            job();
            let ended = Instant::now();
            let to_start = self.0.lock().end(class, namespace, ended - began, ended);
            self.start(to_start);
        }
    }
}

/// A job that hands its output, or its panic, to whoever awaits the future.
fn with_output<T: Send + 'static>(
    job: impl FnOnce() -> T + Send + 'static,
) -> (Job, impl Future<Output = T>) {
    let (sender, receiver) = oneshot::channel();
    let job = move || {
        if !sender.is_closed() {
            // This fails only if the caller has given up meanwhile.
            let _ = sender.send(catch_unwind(AssertUnwindSafe(job)));
        }
    };
    let output = async {
        match receiver.await {
            Ok(Ok(output)) => output,
            Ok(Err(panic)) => resume_unwind(panic),
            // The runtime is shutting down, and drops the caller next.
            Err(_) => pending().await,
        }
    };
    (Box::new(job), output)
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures::{FutureExt, future::BoxFuture, poll};
    use tokio::time::timeout;

    use super::*;

    /// A job that is running or waiting. It does not end before this is dropped.
    struct Stuck<'a> {
        _caller: BoxFuture<'a, ()>,
        _release: mpsc::Sender<()>,
    }

    async fn stuck<'a>(workers: &'a Workers, namespace: &'a str) -> Stuck<'a> {
        let (release, released) = mpsc::channel();
        let job = move || assert!(released.recv().is_err());
        let mut caller = workers.run(namespace, job).boxed();
        assert!(poll!(&mut caller).is_pending());
        Stuck {
            _caller: caller,
            _release: release,
        }
    }

    async fn gets_a_turn(workers: &Workers, namespace: &str) -> bool {
        let turn = timeout(Duration::from_secs(60), workers.run(namespace, || ()));
        turn.await.is_ok()
    }

    #[tokio::test]
    async fn a_namespace_takes_one_thread_however_many_jobs_it_has() {
        let workers = Workers::default();
        let mut flood = Vec::new();
        for _ in 0..20 {
            flood.push(stuck(&workers, "loud").await);
        }
        assert!(gets_a_turn(&workers, "quiet").await);
    }

    #[tokio::test]
    async fn a_job_whose_caller_has_given_up_never_runs() {
        let workers = Workers::default();
        let ahead = stuck(&workers, "team").await;
        let (runs, ran) = mpsc::channel();
        let job = move || runs.send(());
        assert!(workers.run("team", job).now_or_never().is_none());
        drop(ahead);
        assert!(gets_a_turn(&workers, "team").await);
        assert!(ran.try_recv().is_err());
    }

    #[tokio::test]
    async fn a_panic_reaches_the_caller_and_holds_up_no_later_job() {
        let workers = Workers::default();
        let panics = workers.run::<()>("team", || panic!("on purpose"));
        assert!(AssertUnwindSafe(panics).catch_unwind().await.is_err());
        assert!(gets_a_turn(&workers, "team").await);
    }

    #[cfg(feature = "operator")]
    #[tokio::test]
    async fn only_the_namespace_whose_jobs_hold_too_much_is_turned_away() {
        let workers = Workers::default();
        let _ahead = stuck(&workers, "loud").await;
        let mut large = workers
            .run_holding("loud", MOST_BYTES_WAITING, || ())
            .boxed();
        assert!(poll!(&mut large).is_pending());
        let one_more = workers.run_holding("loud", 1, || ()).now_or_never();
        assert!(matches!(one_more, Some(Err(Crowded))));
        assert!(workers.run_holding("quiet", 1, || ()).await.is_ok());
    }
}
