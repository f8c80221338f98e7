//! Whose job runs next. Nothing here runs one, or reads a clock.

use std::{
    collections::{HashMap, VecDeque},
    time::{Duration, Instant},
};

/// A job that takes longer makes its namespace costly, for [`PENALTY`] times as long as it took.
const COSTLY: Duration = Duration::from_millis(100);
const PENALTY: u32 = 10;

/// A kind of namespace, with threads that serve no other.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Class {
    Ordinary,
    Costly,
}

impl Class {
    fn most_threads(self) -> usize {
        match self {
            Self::Ordinary => 2,
            Self::Costly => 1,
        }
    }
}

/// The jobs of all namespaces.
///
/// A namespace is in `lanes` exactly while one of its jobs runs or it stands in one line, and never
/// both. A line that is not empty has a thread.
pub(super) struct Turns<J> {
    lanes: HashMap<String, Lane<J>>,
    ordinary: Line,
    costly: Line,
    /// Until when each namespace is costly.
    penalties: HashMap<String, Instant>,
}

struct Lane<J> {
    /// Each with the bytes that it holds.
    waiting: VecDeque<(J, usize)>,
    /// The sum of those.
    bytes: usize,
}

#[derive(Default)]
struct Line {
    namespaces: VecDeque<String>,
    threads: usize,
}

impl<J> Default for Turns<J> {
    fn default() -> Self {
        Self {
            lanes: HashMap::new(),
            ordinary: Line::default(),
            costly: Line::default(),
            penalties: HashMap::new(),
        }
    }
}

impl<J> Turns<J> {
    /// What the jobs of a namespace hold that have not begun.
    #[cfg(any(test, feature = "operator"))]
    pub fn bytes_waiting(&self, namespace: &str) -> usize {
        self.lanes.get(namespace).map_or(0, |lane| lane.bytes)
    }

    /// Adds a job. Returns the class of a thread that the caller has to start.
    pub fn push(&mut self, namespace: &str, job: J, bytes: usize, now: Instant) -> Option<Class> {
        if let Some(lane) = self.lanes.get_mut(namespace) {
            lane.waiting.push_back((job, bytes));
            lane.bytes += bytes;
            return None;
        }
        let waiting = VecDeque::from([(job, bytes)]);
        self.lanes.insert(namespace.into(), Lane { waiting, bytes });
        let class = self.line_up(namespace.into(), now);
        self.add_thread(class)
    }

    /// The next job of a thread, with its namespace. With `None` the thread has to end.
    pub fn begin(&mut self, class: Class) -> Option<(String, J)> {
        while let Some(namespace) = self.line(class).namespaces.pop_front() {
            if let Some(lane) = self.lanes.get_mut(&namespace)
                && let Some((job, bytes)) = lane.waiting.pop_front()
            {
                lane.bytes -= bytes;
                return Some((namespace, job));
            }
        }
        self.line(class).threads -= 1;
        None
    }

    /// Ends a namespace's turn on a thread of the class `on`, which goes on to
    /// [`begin`](Self::begin). Returns the class of a further thread that the caller has to start.
    pub fn end(
        &mut self,
        on: Class,
        namespace: String,
        took: Duration,
        now: Instant,
    ) -> Option<Class> {
        if took > COSTLY {
            self.penalties.retain(|_, until| *until > now);
            let until = self.penalties.entry(namespace.clone()).or_insert(now);
            *until = (now + PENALTY * took).max(*until);
        }
        if self.lanes.get(&namespace)?.waiting.is_empty() {
            self.lanes.remove(&namespace);
            return None;
        }
        let class = self.line_up(namespace, now);
        if class == on {
            return None;
        }
        self.add_thread(class)
    }

    fn line_up(&mut self, namespace: String, now: Instant) -> Class {
        let class = match self.penalties.get(&namespace) {
            Some(until) if *until > now => Class::Costly,
            _ => Class::Ordinary,
        };
        self.line(class).namespaces.push_back(namespace);
        class
    }

    fn add_thread(&mut self, class: Class) -> Option<Class> {
        let line = self.line(class);
        if line.threads == class.most_threads() {
            return None;
        }
        line.threads += 1;
        Some(class)
    }

    fn line(&mut self, class: Class) -> &mut Line {
        match class {
            Class::Ordinary => &mut self.ordinary,
            Class::Costly => &mut self.costly,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Class::{Costly, Ordinary};

    const LONG: Duration = Duration::from_secs(1);

    /// Each of these namespaces has had one job that took this long.
    fn after(namespaces: &[&str], took: Duration, now: Instant) -> Turns<()> {
        let mut turns = Turns::default();
        for namespace in namespaces {
            turns.push(namespace, (), 0, now);
            let (namespace, ()) = turns.begin(Ordinary).unwrap();
            turns.end(Ordinary, namespace, took, now);
            assert!(turns.begin(Ordinary).is_none());
        }
        turns
    }

    #[test]
    fn namespaces_take_turns_however_many_jobs_each_has() {
        let now = Instant::now();
        let mut turns = Turns::default();
        for namespace in ["a", "a", "a", "b", "b", "c"] {
            turns.push(namespace, (), 0, now);
        }
        let mut order = String::new();
        while let Some((namespace, ())) = turns.begin(Ordinary) {
            order += &namespace;
            turns.end(Ordinary, namespace, Duration::ZERO, now);
        }
        assert_eq!(order, "abcaba");
        assert!(turns.lanes.is_empty());
    }

    #[test]
    fn costly_namespaces_share_one_thread_and_take_none_from_the_others() {
        let now = Instant::now();
        let mut turns = after(&["a", "b"], LONG, now);
        let started = ["a", "b", "x", "y", "z"].map(|namespace| turns.push(namespace, (), 0, now));
        assert_eq!(
            started,
            [Some(Costly), None, Some(Ordinary), Some(Ordinary), None]
        );
    }

    #[test]
    fn the_jobs_behind_a_long_one_move_to_the_costly_thread() {
        let now = Instant::now();
        let mut turns = Turns::default();
        turns.push("a", (), 0, now);
        turns.push("a", (), 0, now);
        let (namespace, ()) = turns.begin(Ordinary).unwrap();
        assert_eq!(turns.end(Ordinary, namespace, LONG, now), Some(Costly));
        assert!(turns.begin(Ordinary).is_none());
        assert!(turns.begin(Costly).is_some());
    }

    #[test]
    fn a_namespace_is_costly_for_ten_times_as_long_as_its_job_took() {
        let now = Instant::now();
        let class = |took, later| after(&["a"], took, now).push("a", (), 0, now + later);
        assert_eq!(class(COSTLY, Duration::ZERO), Some(Ordinary));
        assert_eq!(class(LONG, 9 * LONG), Some(Costly));
        assert_eq!(class(LONG, 10 * LONG), Some(Ordinary));
    }

    #[test]
    fn only_the_jobs_that_wait_hold_bytes() {
        let now = Instant::now();
        let mut turns = Turns::default();
        for (namespace, bytes) in [("a", 1), ("a", 2), ("a", 4), ("b", 8)] {
            turns.push(namespace, (), bytes, now);
        }
        turns.begin(Ordinary);
        assert_eq!(turns.bytes_waiting("a"), 6);
    }
}
