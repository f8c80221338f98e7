//! A steady stream of updates.

use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::Value;
use tokio::time::{Instant, sleep_until};
use watchkeeper_benches::{WRITTEN_AT, now};

use crate::Stage;

pub const UPDATES: usize = 2500;
const UPDATES_A_SECOND: u32 = 250;

/// Stamps and writes `UPDATES_A_SECOND` objects a second, and waits for all the writes.
pub async fn write_on_schedule(stage: &Stage, objects: Vec<Value>) -> Result<()> {
    let start = Instant::now();
    let mut writes = Vec::new();
    for (mut object, n) in objects.into_iter().zip(0..) {
        // Writes keep to their schedule however long earlier ones take.
        sleep_until(start + Duration::from_secs(1) * n / UPDATES_A_SECOND).await;
        let etcd = stage.etcd.clone();
        stamp(&mut object);
        writes.push(tokio::spawn(async move { etcd.put(&object).await }));
    }
    for outcome in try_join_all(writes).await? {
        outcome?;
    }
    Ok(())
}

/// Returns the time that it has put on the object.
pub fn stamp(object: &mut Value) -> u64 {
    let written = now();
    object["metadata"]["annotations"][WRITTEN_AT] = written.to_string().into();
    written
}
