//! Assertions, and waits with a deadline.

use std::{fmt::Debug, time::Duration};

use futures::{Stream, StreamExt};
use tokio::time::{Instant, sleep, timeout};
use watchkeeper::cache::{Change, Changes, Query, State, View};

use super::*;

pub const MINUTE: Duration = Duration::from_secs(60);

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

#[track_caller]
pub fn assert_contains(text: impl AsRef<str>, part: &str) {
    let text = text.as_ref();
    assert!(text.contains(part), "{part:?} is not in: {text:.4000}");
}

/// Also fails on an empty text, which lacks everything.
#[track_caller]
pub fn assert_lacks(text: impl AsRef<str>, part: &str) {
    let text = text.as_ref();
    assert!(!text.is_empty(), "there is no text to look in");
    assert!(!text.contains(part), "{part:?} is in: {text:.4000}");
}

/// The items of a JSON array, of which there has to be one at least.
#[track_caller]
pub fn items(array: &Value) -> &[Value] {
    match array.as_array() {
        Some(items) if !items.is_empty() => items,
        _ => panic!("there are no items in {array}"),
    }
}

/// The message of one condition of a status.
#[track_caller]
pub fn message_of<'a>(status: &'a Value, kind: &str) -> &'a str {
    let mut conditions = items(&status["conditions"]).iter();
    let condition = conditions.find(|found| found["type"] == kind).unwrap();
    condition["message"].as_str().unwrap()
}

/// For [`eventually`], so that a timeout shows what there was instead.
pub fn equal<A: PartialEq<B> + Debug, B>(found: A, wanted: B) -> Result<(), String> {
    if found == wanted {
        Ok(())
    } else {
        Err(format!("{found:?}"))
    }
}

/// Like [`equal`], for a part of a text.
pub fn containing(text: impl AsRef<str>, part: &str) -> Result<(), String> {
    let text = text.as_ref();
    if text.contains(part) {
        Ok(())
    } else {
        Err(format!("{text:.4000}"))
    }
}

/// Fails if `holds` stops holding within the time. It is asked once at least.
pub async fn steadily(time: Duration, what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let until = Instant::now() + time;
    loop {
        assert!(holds().await, "it stopped being true that {what}");
        if Instant::now() >= until {
            return;
        }
        sleep(Duration::from_millis(100)).await;
    }
}

/// The objects of a view, or the reason why it cannot be read as the only name.
pub fn names<K>(view: &View<K>) -> Vec<String> {
    match view.entries(&Query::all()) {
        Ok(entries) => entries.iter().map(ToString::to_string).collect(),
        Err(error) => vec![error.to_string()],
    }
}

pub async fn reaches<K>(view: &View<K>, state: State) {
    eventually(&format!("{} is {state}", view.resource()), async || {
        let status = view.status();
        if status.state == state {
            Ok(())
        } else {
            Err(status)
        }
    })
    .await;
}

/// The view, once it has synced.
pub async fn synced<K>(view: View<K>) -> View<K> {
    view.synced(MINUTE).await.unwrap();
    view
}

/// The next changes, each as a verb and a name.
pub async fn next<K: 'static>(changes: &mut Changes<K>, count: usize) -> Vec<String> {
    let line = |change: Change<K>| {
        let debug = format!("{change:?}");
        let verb = debug.split('(').next().unwrap();
        format!("{verb} {}", change.entry().name())
    };
    let lines = timeout(MINUTE, changes.take(count).map(line).collect::<Vec<_>>());
    let lines = lines.await.expect("too few changes came");
    assert_eq!(lines.len(), count, "the changes ended after {lines:?}");
    lines
}

/// The next item of a stream.
pub async fn soon<T>(stream: &mut (impl Stream<Item = T> + Unpin)) -> T {
    let item = timeout(MINUTE, stream.next()).await.expect("nothing came");
    item.expect("the stream ended")
}
