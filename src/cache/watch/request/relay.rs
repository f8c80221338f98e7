//! Keeps a task that reads a reply on one thread with the task of its connection.
//!
//! hyper hands a body over one frame at a time, so the two tasks wake each other in turns, and one
//! event is about three frames. tokio runs a woken task next on the same thread, but after three in a
//! row it wakes another thread to share the work. Only one of the two can run at a time, so that is
//! wasted. A task that has spent its cooperative budget ends such a row early, and the next one starts
//! on the same thread.
//!
//! The price is that no idle thread is woken to look at other sockets and at timers. While a list
//! arrives faster than it is packed, those may wait for tokio's regular look, after 61 frames.
//!
//! Only speed depends on this, and a test tells when tokio no longer behaves so.

use std::{
    future::poll_fn,
    pin::pin,
    task::{Context, Poll},
};

use tokio::task::coop;

/// More than tokio gives a task. An unconstrained task never runs out.
const MOST_BUDGET: usize = 256;

/// `work` has to be all that its task does, as it leaves no budget for anything beside it.
pub(in crate::cache) async fn on_one_thread<F: Future>(work: F) -> F::Output {
    let mut work = pin!(work);
    poll_fn(|context| {
        let poll = work.as_mut().poll(context);
        if poll.is_pending() {
            spend_budget(context);
        }
        poll
    })
    .await
}

fn spend_budget(context: &mut Context<'_>) {
    // Asking for more than there is would have the task polled again.
    for _ in (0..MOST_BUDGET).take_while(|_| coop::has_budget_remaining()) {
        if let Poll::Ready(unit) = coop::poll_proceed(context) {
            unit.made_progress();
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::{runtime::Handle, sync::mpsc};

    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn taking_turns_with_another_task_wakes_no_other_thread() {
        const FRAMES: usize = 100_000;
        let (sender, mut receiver) = mpsc::channel(1);
        let reader = tokio::spawn(on_one_thread(async move {
            tokio::spawn(async move {
                for frame in 0..FRAMES {
                    sender.send(frame).await.unwrap();
                }
            });
            let mut frames = 0;
            while receiver.recv().await.is_some() {
                frames += 1;
            }
            frames
        }));
        assert_eq!(reader.await.unwrap(), FRAMES);

        // A thread parks once for each time that it is woken.
        let metrics = Handle::current().metrics();
        let parks = metrics.worker_park_count(0) + metrics.worker_park_count(1);
        assert!(parks < 100, "{parks} parks");
    }
}
