//! One life of the operator's controllers.

use std::{collections::BTreeSet, time::Duration};

use tokio::time::{Instant, sleep, timeout};

use super::{error::HarnessError, steps::Step};
use crate::{
    cache::{self, Entry, Mode, Query, View},
    connection::ResourceName,
    controller::{RuntimeBuilder, Stepper},
};

/// How long a view may take to sync or to catch up, and a turn to end.
const PATIENCE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(2);
/// An object of a list may be deleted before the watch shows it, so the list is made again.
const RELIST: Duration = Duration::from_millis(500);

/// Dropping it cancels its turn.
pub(super) struct Replica {
    steppers: Vec<Stepper>,
    /// The test's.
    home: String,
    /// Whether other tests have the other namespaces.
    is_confined: bool,
}

impl Replica {
    pub fn new(
        builder: &mut RuntimeBuilder,
        home: &str,
        is_confined: bool,
    ) -> Result<Self, HarnessError> {
        let mut steppers = Vec::new();
        for controller in builder.take_controllers() {
            let stepper = Stepper::new(controller, is_confined.then_some(home));
            steppers.push(stepper.map_err(HarnessError::other)?);
        }
        Ok(Self {
            steppers,
            home: home.into(),
            is_confined,
        })
    }

    pub fn resources(&self) -> BTreeSet<ResourceName> {
        let views = self.steppers.iter().flat_map(Stepper::views);
        views.map(|view| view.resource().clone()).collect()
    }

    pub fn skip_waits(&mut self) {
        for stepper in &mut self.steppers {
            stepper.skip_waits();
        }
    }

    pub fn resync(&mut self) {
        for stepper in &mut self.steppers {
            stepper.resync();
        }
    }

    /// Waits until the views show what the server has now, and queues the keys that this wakes.
    pub async fn catch_up(&mut self) -> Result<(), HarnessError> {
        let deadline = Instant::now() + PATIENCE;
        for stepper in &mut self.steppers {
            // A source may be what gives the views their namespaces.
            stepper.take_keys();
            while let Some(cause) = stepper.waiting_for() {
                if Instant::now() > deadline {
                    return Err(HarnessError::Stuck(format!(
                        "{}, as {cause}",
                        stepper.name()
                    )));
                }
                sleep(PAUSE).await;
                stepper.take_keys();
            }
            let views = stepper.views();
            let primary = views.first().and_then(View::served);
            if self.is_confined
                && let Some(served) = primary.filter(|served| !served.namespaced)
            {
                return Err(HarnessError::CannotShare(format!(
                    "{} has no namespaces",
                    served.name
                )));
            }
            for view in views.iter().filter(|view| view.mode() != Mode::None) {
                let is_narrow = self.is_confined && view.status_in(&self.home).is_some();
                let query = match is_narrow {
                    true => Query::namespace(&*self.home),
                    false => Query::all(),
                };
                while !comes_to_show_a_list(view, &query)
                    .await
                    .map_err(HarnessError::other)?
                {
                    if Instant::now() > deadline {
                        return Err(HarnessError::Stuck(format!(
                            "the watch of {}",
                            view.resource()
                        )));
                    }
                }
            }
            stepper.take_keys();
        }
        Ok(())
    }

    /// Runs one key that is due. The controllers take turns.
    pub async fn step(&mut self) -> Result<Option<Step>, HarnessError> {
        for _ in 0..self.steppers.len() {
            let stepper = &mut self.steppers[0];
            let name = stepper.name().to_owned();
            let Ok(stepped) = timeout(PATIENCE, stepper.step()).await else {
                return Err(HarnessError::Stuck(format!("a turn of {name} to end")));
            };
            self.steppers.rotate_left(1);
            if let Some(stepped) = stepped {
                return Ok(Some(Step::new(&name, stepped, &self.home)));
            }
        }
        Ok(None)
    }
}

/// Lists from the server, and says whether the view soon shows at least that state.
async fn comes_to_show_a_list(view: &View, query: &Query) -> Result<bool, cache::Error> {
    let held = view.held_matching(query);
    let listed = view.live().read(query).await?;
    let uids = BTreeSet::from_iter(listed.iter().map(Entry::uid));
    let gone = Vec::from_iter(held.iter().filter(|entry| !uids.contains(entry.uid())));
    let cached = |entry: &Entry| view.peek(entry.namespace(), entry.name());
    let has_come = |entry: &Entry| {
        cached(entry).is_some_and(|cached| cached.resource_version() >= entry.resource_version())
    };
    let has_gone = |entry: &&Entry| cached(entry).is_none_or(|cached| cached.uid() != entry.uid());
    let shown = async {
        while !(listed.iter().all(has_come) && gone.iter().all(has_gone)) {
            sleep(PAUSE).await;
        }
    };
    Ok(timeout(RELIST, shown).await.is_ok())
}
