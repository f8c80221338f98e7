//! Waits for a condition with a deadline, in place of a fixed sleep.

use std::{fmt::Debug, time::Duration};

use tokio::time::{Instant, sleep, timeout_at};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// What a probe given to [`eventually`] returns: `true`, `Some` or `Ok` end the wait.
pub trait Probe {
    /// What the wait then returns.
    type Output;

    /// The output, or what to say if time runs out.
    fn outcome(self) -> Result<Self::Output, String>;
}

impl Probe for bool {
    type Output = ();

    fn outcome(self) -> Result<(), String> {
        if self { Ok(()) } else { Err("false".into()) }
    }
}

impl<T> Probe for Option<T> {
    type Output = T;

    fn outcome(self) -> Result<T, String> {
        self.ok_or_else(|| "None".into())
    }
}

impl<T, E: Debug> Probe for Result<T, E> {
    type Output = T;

    fn outcome(self) -> Result<T, String> {
        self.map_err(|error| format!("{error:?}"))
    }
}

/// Tries `probe` until it succeeds, for up to a minute.
///
/// ```
/// # #[tokio::main] async fn main() {
/// let task = tokio::spawn(async {});
/// watchkeeper::testing::eventually("the task has ended", async || task.is_finished()).await;
/// # }
/// ```
///
/// # Panics
/// When time runs out, with `what` and the probe's last answer.
pub async fn eventually<P: Probe>(what: &str, probe: impl AsyncFnMut() -> P) -> P::Output {
    within(Duration::from_secs(60), what, probe).await
}

/// Like [`eventually`], with a deadline of your own.
///
/// # Panics
/// When time runs out.
pub async fn within<P: Probe>(
    limit: Duration,
    what: &str,
    mut probe: impl AsyncFnMut() -> P,
) -> P::Output {
    let deadline = Instant::now() + limit;
    let mut last = "no answer".to_owned();
    let mut pause = FIRST_PAUSE;
    while Instant::now() < deadline {
        let Ok(answer) = timeout_at(deadline, probe()).await else {
            break;
        };
        match answer.outcome() {
            Ok(output) => return output,
            Err(answer) => last = answer,
        }
        sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
    panic!("waited {limit:?} in vain until {what}; last: {last}");
}
