//! The kinds that walks have met, each followed as metadata for as long as walks pass through it.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use futures::StreamExt;
use tokio::{runtime::Handle, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use super::{
    agenda::{Agenda, Obstacle},
    retention::{Extent, Purpose, Retention},
};
use crate::{
    cache::{self, Cache, Change, JointReach, Mode, Namespaces, Scope, View},
    connection::{ResourceName, Served},
};

/// In each extent. Further custom kinds are read with gets.
const MAX_CUSTOM_KINDS: usize = 64;

/// The views of the kinds that walks have met.
///
/// A kind that is met in both extents has a view in each. The two share their watches.
pub(super) struct Kinds {
    cache: Cache,
    agenda: Arc<Agenda>,
    /// Walks are also made on threads outside the runtime.
    runtime: Handle,
    may_watch: bool,
    usual: Met,
    on_demand: Met,
}

/// The kinds of one extent. Each view follows what `reach` allows for its resource.
#[derive(Default)]
struct Met {
    reach: JointReach,
    /// By group, then by kind.
    kinds: HashMap<String, HashMap<String, Kind>>,
}

struct Kind {
    source: Source,
    retention: Retention,
    _listener: AbortOnDropHandle<()>,
}

/// Where the owners of one kind are looked up.
#[derive(Clone)]
pub(super) struct Source {
    pub served: Arc<Served>,
    /// Uncached if the kind is not to be watched.
    pub view: View,
}

/// Why a kind has no [`Source`].
pub(super) enum Unusable {
    /// Discovery has not answered yet.
    Undiscovered,
    NotServed,
    /// Secrets and Events, which no tenant's reference may cause to be read.
    OffLimits,
}

impl Kinds {
    pub fn new(cache: &Cache, agenda: Arc<Agenda>, may_watch: bool) -> Self {
        Self {
            cache: cache.clone(),
            agenda,
            runtime: Handle::current(),
            may_watch,
            usual: Met::default(),
            on_demand: Met::default(),
        }
    }

    /// The source of a kind, which is followed from now on if it was not.
    pub fn source(
        &mut self,
        group: &str,
        kind: &str,
        purpose: Purpose,
    ) -> Result<Source, Unusable> {
        let extent = purpose.extent();
        if let Some(known) = self.met(extent).get(group, kind)
            && known.source.view.status().state != cache::State::NotFound
        {
            return Ok(known.meet(purpose));
        }
        let served = match self.cache.connection().discovery().known_kind(group, kind) {
            Some(Some(served)) => served,
            Some(None) => return Err(Unusable::NotServed),
            None => return Err(Unusable::Undiscovered),
        };
        if !served.name.is_safe_on_demand() {
            return Err(Unusable::OffLimits);
        }
        // A view that is NotFound heals by itself, unless the kind came back under another plural.
        if let Some(known) = self.met(extent).get(group, kind)
            && known.source.served.name == served.name
        {
            return Ok(known.meet(purpose));
        }
        let followed = self.follow(served, purpose);
        let source = followed.source.clone();
        let in_group = self.met(extent).kinds.entry(group.into()).or_default();
        in_group.insert(kind.into(), followed);
        Ok(source)
    }

    pub fn views(&self, extent: Extent) -> impl Iterator<Item = &View> {
        match extent {
            Extent::Usual => self.usual.views(),
            Extent::OnDemand => self.on_demand.views(),
        }
    }

    /// Where the kinds of an extent are followed.
    pub fn reach(&mut self, extent: Extent) -> JointReach {
        self.met(extent).reach.clone()
    }

    pub fn begin_sweep(&mut self) {
        for kind in self.usual.kinds.values_mut().flat_map(HashMap::values_mut) {
            kind.retention.begin_sweep();
        }
    }

    /// Lets go of the kinds whose time is over. Returns when that of the next one is.
    pub fn release(&mut self) -> Option<Instant> {
        for met in [&mut self.usual, &mut self.on_demand] {
            for in_group in met.kinds.values_mut() {
                in_group.retain(|_, kind| !kind.retention.is_over());
            }
            met.kinds.retain(|_, in_group| !in_group.is_empty());
        }
        let left = self.usual.all().chain(self.on_demand.all());
        left.filter_map(|kind| kind.retention.end()).min()
    }

    fn met(&mut self, extent: Extent) -> &mut Met {
        match extent {
            Extent::Usual => &mut self.usual,
            Extent::OnDemand => &mut self.on_demand,
        }
    }

    fn follow(&mut self, served: Arc<Served>, purpose: Purpose) -> Kind {
        let is_watched =
            self.may_watch && served.watchable && self.has_room_for(&served.name, purpose.extent());
        let mode = if is_watched {
            Mode::Metadata
        } else {
            Mode::None
        };
        let view = self.cache.follow_resource(
            served.name.clone(),
            Scope::namespaces(Namespaces::none()).mode(mode),
        );
        self.met(purpose.extent()).reach.lead(&view);
        let listener = self
            .runtime
            .spawn(listen(&view, purpose.extent(), self.agenda.clone()));
        // The upkeep task has to learn when to let go of it.
        self.agenda.wake();
        Kind {
            source: Source { served, view },
            retention: Retention::new(purpose),
            _listener: AbortOnDropHandle::new(listener),
        }
    }

    fn has_room_for(&self, resource: &ResourceName, extent: Extent) -> bool {
        let others: HashSet<&ResourceName> = self
            .views(extent)
            .filter(|view| view.mode() != Mode::None)
            .map(View::resource)
            .filter(|other| !other.is_builtin() && *other != resource)
            .collect();
        resource.is_builtin() || others.len() < MAX_CUSTOM_KINDS
    }
}

impl Met {
    fn get(&mut self, group: &str, kind: &str) -> Option<&mut Kind> {
        self.kinds.get_mut(group)?.get_mut(kind)
    }

    fn all(&self) -> impl Iterator<Item = &Kind> {
        self.kinds.values().flat_map(HashMap::values)
    }

    fn views(&self) -> impl Iterator<Item = &View> {
        self.all().map(|kind| &kind.source.view)
    }
}

impl Kind {
    fn meet(&mut self, purpose: Purpose) -> Source {
        self.retention.renew(purpose);
        // The served version may have changed since the kind was first met.
        if let Some(served) = self.source.view.served() {
            self.source.served = served;
        }
        self.source.clone()
    }
}

/// Tells the agenda what the changes of one kind mean for chains. It subscribes before it returns,
/// so nothing is missed that happens after the first read of the view.
fn listen(view: &View, extent: Extent, agenda: Arc<Agenda>) -> impl Future<Output = ()> + use<> {
    let view = view.clone();
    let obstacle = Obstacle::Resource(view.resource().clone());
    let mut statuses = view.status_changes();
    let mut changes = view.changes();
    async move {
        loop {
            let may_reroute = tokio::select! {
                Some(()) = statuses.next() => {
                    agenda.note_progress(&obstacle, "");
                    // Owners that came from the watch then have to be read with gets.
                    let state = view.status().state;
                    state.is_failed() || state == cache::State::Uncached
                }
                Some(change) = changes.next() => match change {
                    Change::Added(owner) => {
                        agenda.note_progress(&obstacle, owner.namespace());
                        false
                    }
                    Change::Updated { old, new } => old.owners() != new.owners(),
                    Change::Deleted(_) | Change::Unfollowed(_) => true,
                },
                else => return,
            };
            if may_reroute && extent == Extent::Usual {
                agenda.sweep_soon();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::connection::Connection;

    /// Meets a custom kind for the first time. Returns how it is followed.
    fn meet(kinds: &mut Kinds, number: usize, extent: Extent) -> Mode {
        let kind = format!("Kind{number}");
        let served = Served {
            name: ResourceName::new("example.com", &format!("kind{number}s")),
            version: "v1".into(),
            kind: kind.clone(),
            singular: kind.to_lowercase(),
            short_names: Vec::new(),
            namespaced: true,
            watchable: true,
            scalable: false,
        };
        let followed = kinds.follow(served.into(), Purpose::Answer(extent));
        let mode = followed.source.view.mode();
        let in_group = kinds.met(extent).kinds.entry("example.com".into());
        in_group.or_default().insert(kind, followed);
        mode
    }

    fn full_on_demand() -> Kinds {
        let mut kinds = Kinds::new(&Cache::new(Connection::offline()), Arc::default(), true);
        for number in 0..MAX_CUSTOM_KINDS {
            assert_eq!(meet(&mut kinds, number, Extent::OnDemand), Mode::Metadata);
        }
        kinds
    }

    #[tokio::test]
    async fn a_custom_kind_past_the_limit_is_not_watched() {
        let mode = meet(&mut full_on_demand(), MAX_CUSTOM_KINDS, Extent::OnDemand);
        assert_eq!(mode, Mode::None);
    }

    #[tokio::test]
    async fn questions_on_demand_take_no_watch_from_the_usual_extent() {
        let mode = meet(&mut full_on_demand(), MAX_CUSTOM_KINDS, Extent::Usual);
        assert_eq!(mode, Mode::Metadata);
    }
}
