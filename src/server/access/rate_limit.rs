//! A limit on the requests of each caller in one second.
//!
//! It counts in fixed windows and forgets all callers when one ends. A token bucket from a library
//! would need a task that removes idle callers, and would not run on tokio's clock in tests.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

const WINDOW: Duration = Duration::from_secs(1);

/// Nothing else is locked while `window` is.
pub(super) struct RateLimit {
    pub per_second: u32,
    window: Mutex<Window>,
}

struct Window {
    began: Instant,
    requests: HashMap<String, u32>,
}

impl Window {
    fn new() -> Self {
        Self {
            began: Instant::now(),
            requests: HashMap::new(),
        }
    }
}

impl RateLimit {
    pub fn new(per_second: u32) -> Self {
        Self {
            per_second,
            window: Mutex::new(Window::new()),
        }
    }

    /// Counts a request, and says whether it is within the limit.
    pub fn admit(&self, caller: &str) -> bool {
        let mut window = self.window.lock();
        if window.began.elapsed() >= WINDOW {
            *window = Window::new();
        }
        let requests = window.requests.entry(caller.into()).or_default();
        *requests = requests.saturating_add(1);
        *requests <= self.per_second
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn each_caller_has_a_limit_of_their_own() {
        let limit = RateLimit::new(2);
        let admitted = ["a", "a", "a", "b"].map(|caller| limit.admit(caller));
        assert_eq!(admitted, [true, true, false, true]);
    }

    #[tokio::test(start_paused = true)]
    async fn the_count_starts_again_after_a_second() {
        let limit = RateLimit::new(1);
        limit.admit("a");
        tokio::time::advance(WINDOW).await;
        assert!(limit.admit("a"));
    }
}
