//! What an operator's process holds.

use crate::support::*;

#[derive(Debug, Clone, Copy)]
pub struct Footprint {
    tasks: f64,
    files: f64,
    heap_mib: f64,
}

impl Footprint {
    pub async fn of(operator: &Operator) -> Self {
        let directory = format!("/proc/{}", operator.process.id());
        let status = std::fs::read_to_string(format!("{directory}/status")).unwrap();
        let line = status.lines().find(|line| line.starts_with("RssAnon"));
        let heap_kib: f64 = words(line.unwrap())[1].parse().unwrap();
        let files = std::fs::read_dir(format!("{directory}/fd"))
            .unwrap()
            .count();
        Self {
            tasks: operator.series("watchkeeper_tasks", &[]).await[0],
            files: files as f64,
            heap_mib: (heap_kib / 1024.0).round(),
        }
    }

    /// Waits until an operator is back at this footprint.
    pub async fn is_regained_by(self, operator: &Operator) {
        // For a few idle connections, and for what the allocator keeps.
        const SLACK: f64 = 10.0;
        let now = within(3 * MINUTE, &format!("it is back at {self:?}"), async || {
            let now = Self::of(operator).await;
            let is_back = now.tasks <= self.tasks + SLACK
                && now.files <= self.files + SLACK
                && now.heap_mib <= self.heap_mib + SLACK;
            if is_back { Ok(now) } else { Err(now) }
        })
        .await;
        eprintln!("measured: {self:?} became {now:?}");
    }
}
