//! Tells from the API server's calls of one replica whether one of them may have failed.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::tokens::Observed;

/// The API servers have taken up a new configuration by then.
const TAKE_UP: Duration = Duration::from_secs(3);
/// Calls that do not reach us cannot be seen, so this long a silence may have been an outage.
const SILENCE: Duration = Duration::from_secs(60);
/// The API server gives a call up after ten seconds, of which some pass before it arrives.
const TOO_LATE: Duration = Duration::from_secs(9);

/// Nothing else is locked while this is.
pub(super) struct Calls(Mutex<Seen>);

struct Seen {
    /// The token that this replica has registered, and since when. Only that one may be replaced.
    registered: Option<(String, Instant)>,
    /// When the last call came, or this replica started.
    last_call: Instant,
    /// Whether a call may have failed, and the Secret does not say so yet.
    has_outage: bool,
}

/// A call of the webhook. Unless it is answered in time, it counts as an outage.
pub(crate) struct Call<'a> {
    calls: &'a Calls,
    began: Instant,
    is_answered: bool,
}

impl Calls {
    pub fn new() -> Self {
        Self(Mutex::new(Seen {
            registered: None,
            last_call: Instant::now(),
            has_outage: false,
        }))
    }

    pub fn mark_registered(&self, token: String) {
        let mut seen = self.0.lock();
        if seen.registered.as_ref().map(|(known, _)| known) != Some(&token) {
            seen.registered = Some((token, Instant::now()));
        }
    }

    pub fn note_outage(&self) {
        self.0.lock().has_outage = true;
    }

    pub fn begin(&self) -> Call<'_> {
        let mut seen = self.0.lock();
        seen.has_outage |= seen.last_call.elapsed() > SILENCE;
        seen.last_call = Instant::now();
        Call {
            calls: self,
            began: seen.last_call,
            is_answered: false,
        }
    }

    /// An outage is told once.
    pub fn take_observed(&self) -> Observed {
        let mut seen = self.0.lock();
        let registered = match &seen.registered {
            Some((token, since)) if since.elapsed() >= TAKE_UP => Some(token.clone()),
            _ => None,
        };
        Observed {
            registered,
            has_outage: std::mem::take(&mut seen.has_outage),
        }
    }
}

impl Call<'_> {
    pub fn answered(mut self) {
        self.is_answered = true;
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        if !self.is_answered || self.began.elapsed() > TOO_LATE {
            self.calls.note_outage();
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    const MOMENT: Duration = Duration::from_millis(1);

    async fn is_outage(pause: Duration, answered_after: Duration) -> bool {
        let calls = Calls::new();
        advance(pause).await;
        let call = calls.begin();
        advance(answered_after).await;
        call.answered();
        calls.take_observed().has_outage
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_that_is_answered_in_time_is_no_outage() {
        assert!(!is_outage(SILENCE, TOO_LATE).await);
    }

    #[tokio::test(start_paused = true)]
    async fn a_late_answer_is_an_outage() {
        assert!(is_outage(MOMENT, TOO_LATE + MOMENT).await);
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_after_a_long_silence_may_follow_an_outage() {
        assert!(is_outage(SILENCE + MOMENT, MOMENT).await);
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_that_is_broken_off_is_one_outage() {
        let calls = Calls::new();
        drop(calls.begin());
        assert!(calls.take_observed().has_outage);
        assert!(!calls.take_observed().has_outage);
    }

    #[tokio::test(start_paused = true)]
    async fn a_token_counts_as_registered_once_the_api_servers_have_taken_it_up() {
        let calls = Calls::new();
        calls.mark_registered("a".into());
        assert_eq!(calls.take_observed().registered, None);
        advance(TAKE_UP).await;
        calls.mark_registered("a".into());
        assert_eq!(calls.take_observed().registered.as_deref(), Some("a"));
    }
}
