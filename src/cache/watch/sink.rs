//! Where a reflector writes.

use super::Failure;
use crate::cache::{Status, codec::RawObject};

/// Receives what the server says of one collection, in the server's order.
///
/// A list is `begin_list`, any number of `listed`, and `finish_list`. It may break off, and the
/// next one then begins without it having finished. Events come only after a finished list.
pub(crate) trait Sink: Send {
    /// The server has accepted a list.
    fn begin_list(&mut self);

    fn listed(&mut self, object: &dyn RawObject);

    /// The list is whole as of `version`, and a watch from there is open. The status is synced
    /// unless the list took so long that it is out of date.
    fn finish_list(&mut self, version: u64, status: Status);

    fn stored(&mut self, object: &dyn RawObject);

    fn deleted(&mut self, object: &dyn RawObject);

    /// Every change up to `version` has been passed on.
    fn bookmark(&mut self, version: u64);

    /// A request has failed. `report` follows unless the reflector can cover that up.
    fn failed(&mut self, failure: Failure);

    /// The watch broke, and the server may have another history now. Until the next `report` the
    /// sink stays synced, but its versions cannot be compared with the server's.
    fn doubt(&mut self);

    /// How far the sink can now be trusted.
    fn report(&mut self, status: Status);
}
