//! Runs a scenario with each of its writes going wrong in each way, and compares the results.

use std::{collections::BTreeSet, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};

use super::{
    error::HarnessError,
    gateway::Fault,
    handle::{Harness, Operator},
    snapshot::{Difference, Snapshot},
    stage::Stage,
};
use crate::{BoxError, cluster::Cluster, controller::RuntimeBuilder};

const RUNS_AT_ONCE: usize = 4;

/// What one run of a scenario has left.
struct Run {
    writes: Vec<String>,
    /// One for each `settle`.
    snapshots: Vec<Snapshot>,
}

impl Harness {
    /// Checks that a scenario ends the same whatever happens to any one of the operator's writes: it
    /// fails, its reply is lost, somebody else writes first, or the operator restarts after it.
    /// Returns how many runs with a fault there were.
    ///
    /// Each run has a new harness. After each [`settle`](Self::settle), which here also skips the
    /// waits, the namespace has to hold the same objects as without a fault. Times, UIDs, Events and
    /// whatever differs between two runs without a fault are not compared. So the scenario should
    /// only act, and leave assertions about single turns to other tests.
    ///
    /// ```no_run
    /// # use watchkeeper::{BoxError, testing::Harness};
    /// # fn operator(cluster: &watchkeeper::cluster::Cluster) -> watchkeeper::controller::RuntimeBuilder {
    /// #     watchkeeper::controller::Runtime::builder(cluster)
    /// # }
    /// # async fn demo(small: &str, large: &str) -> Result<(), BoxError> {
    /// Harness::check_convergence(operator, async |harness| {
    ///     for website in [large, small] {
    ///         harness.apply(website).await?;
    ///         harness.settle().await?;
    ///     }
    ///     Ok(())
    /// })
    /// .await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// With the first fault that makes a difference. Also when the operator writes nothing at all.
    pub async fn check_convergence(
        operator: impl Fn(&Cluster) -> RuntimeBuilder + Send + Sync + 'static,
        scenario: impl AsyncFn(&mut Self) -> Result<(), BoxError>,
    ) -> Result<usize, HarnessError> {
        let operator: Operator = Arc::new(operator);
        let run = async |fault| Run::of(operator.clone(), &scenario, fault).await;
        let (clean, again) = tokio::try_join!(run(None), run(None))?;
        if clean.writes.is_empty() {
            return Err(HarnessError::other(
                "the operator writes nothing in this scenario",
            ));
        }
        let noise = clean.differences(&again);

        let places = 0..clean.writes.len();
        let faults =
            Vec::from_iter(places.flat_map(|place| Fault::ALL.map(|fault| (place, fault))));
        let check = async |(place, fault): (usize, Fault)| {
            let write = format!("write {} ({})", place + 1, clean.writes[place]);
            let difference = match run(Some((place, fault))).await {
                Ok(faulty) => clean.first_difference(&faulty, &noise),
                Err(error) => Some(error.to_string()),
            };
            match difference {
                None => Ok(()),
                Some(difference) => Err(HarnessError::Diverged {
                    fault: fault.describe(&write),
                    difference,
                }),
            }
        };
        let checks = stream::iter(faults.iter().copied()).map(check);
        checks.buffered(RUNS_AT_ONCE).try_collect::<()>().await?;
        Ok(faults.len())
    }
}

impl Run {
    async fn of(
        operator: Operator,
        scenario: &impl AsyncFn(&mut Harness) -> Result<(), BoxError>,
        fault: Option<(usize, Fault)>,
    ) -> Result<Self, HarnessError> {
        let mut harness = Harness::set_up(Stage::shared().await?, operator, true).await?;
        harness.snapshots = Some(Vec::new());
        harness.gateway.seen.lock().fault = fault;
        scenario(&mut harness).await?;
        harness.settle().await?;
        let writes = harness.gateway.seen.lock().writes.clone();
        Ok(Self {
            writes,
            snapshots: harness.snapshots.take().unwrap_or_default(),
        })
    }

    /// Each with the place of its snapshot.
    fn differences(&self, other: &Self) -> BTreeSet<(usize, Difference)> {
        let mut all = BTreeSet::new();
        for (place, (own, other)) in self.snapshots.iter().zip(&other.snapshots).enumerate() {
            all.extend(
                own.differences(other)
                    .into_iter()
                    .map(|difference| (place, difference)),
            );
        }
        all
    }

    fn first_difference(
        &self,
        other: &Self,
        noise: &BTreeSet<(usize, Difference)>,
    ) -> Option<String> {
        let differences = self.differences(other);
        let (place, difference) = differences.difference(noise).next()?;
        let description = self.snapshots[*place].describe(&other.snapshots[*place], difference);
        Some(format!("after settle number {}, {description}", place + 1))
    }
}
