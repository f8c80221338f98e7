//! The resources that have gone back from protobuf to JSON, which keeps what the table does not know.

use std::collections::BTreeSet;

use parking_lot::Mutex;

use crate::{cache::record::Format, connection::ResourceName, protobuf::Unfit};

/// Each resource, with whether it is whole objects that fell back: their metadata may still fit.
///
/// Nothing leaves it, as the field that did not fit will be there again. No other lock is taken
/// under it.
#[derive(Default)]
pub(crate) struct Fallbacks(Mutex<BTreeSet<(ResourceName, bool)>>);

impl Fallbacks {
    fn key(format: &Format) -> (ResourceName, bool) {
        (format.served.name.clone(), format.detail.body)
    }

    pub fn contains(&self, format: &Format) -> bool {
        self.0.lock().contains(&Self::key(format))
    }

    pub fn add(&self, format: &Format, cause: Unfit) {
        let is_new = self.0.lock().insert(Self::key(format));
        if is_new {
            let resource = &format.served.name;
            tracing::warn!(%resource, %cause, "reading as JSON from now on, which is slower");
        }
    }

    pub fn count(&self, resource: &ResourceName) -> u64 {
        let all = self.0.lock();
        all.iter().filter(|(name, _)| name == resource).count() as u64
    }
}
