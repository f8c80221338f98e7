//! The kinds that walks have met, each followed as metadata for as long as walks keep meeting it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::State;
use crate::{
    cache::{self, Cache, Mode, Reach, Scope, View},
    connection::Served,
};

/// Further custom kinds are read with gets.
const MAX_CUSTOM_KINDS: usize = 64;

pub(super) struct Kinds {
    cache: Cache,
    pub reach: Reach,
    /// Whether to watch at all.
    watch: bool,
    /// By group, then by kind.
    met: HashMap<String, HashMap<String, Kind>>,
    /// A kind that discovery did not know, to be asked about again.
    pub missed: Option<(String, String)>,
}

struct Kind {
    served: Arc<Served>,
    view: View,
    used: Instant,
}

impl Kinds {
    pub fn new(cache: &Cache, reach: Reach, watch: bool) -> Self {
        Self {
            cache: cache.clone(),
            reach,
            watch,
            met: HashMap::new(),
            missed: None,
        }
    }

    /// The view of a kind, which is uncached if the kind is not to be watched.
    pub fn view(&mut self, group: &str, kind: &str) -> Result<(Arc<Served>, View), State> {
        let known = self
            .met
            .get_mut(group)
            .and_then(|kinds| kinds.get_mut(kind));
        if let Some(known) =
            known.filter(|known| known.view.status().state != cache::State::NotFound)
        {
            known.used = Instant::now();
            return Ok((
                known.view.served().unwrap_or_else(|| known.served.clone()),
                known.view.clone(),
            ));
        }
        self.met.get_mut(group).map(|kinds| kinds.remove(kind));
        let found = self.cache.connection().discovery().known_kind(group, kind);
        let Some(Some(served)) = found else {
            let short = |text: &str| text.chars().take(253).collect();
            self.missed = Some((short(group), short(kind)));
            return Err(if found.is_some() {
                State::UnknownKind
            } else {
                State::Pending
            });
        };
        if !served.name.is_safe_on_demand() {
            return Err(State::Forbidden);
        }
        let watched = self
            .views()
            .filter(|view| !view.resource().is_builtin() && view.mode() != Mode::None)
            .count();
        let watch = self.watch
            && served.watchable
            && (served.name.is_builtin() || watched < MAX_CUSTOM_KINDS);
        let scope = Scope::namespaces(self.reach.namespaces_for(&served.name)).mode(if watch {
            Mode::Metadata
        } else {
            Mode::None
        });
        let view = self.cache.follow_resource(served.name.clone(), scope);
        let met = Kind {
            served: served.clone(),
            view: view.clone(),
            used: Instant::now(),
        };
        self.met
            .entry(group.into())
            .or_default()
            .insert(kind.into(), met);
        Ok((served, view))
    }

    pub fn views(&self) -> impl Iterator<Item = &View> {
        self.met
            .values()
            .flat_map(HashMap::values)
            .map(|kind| &kind.view)
    }

    pub fn set_reach(&mut self, reach: Reach) {
        self.views()
            .for_each(|view| view.set_namespaces(reach.namespaces_for(view.resource())));
        self.reach = reach;
    }

    pub fn release(&mut self, idle: Duration) {
        self.met
            .values_mut()
            .for_each(|kinds| kinds.retain(|_, kind| kind.used.elapsed() < idle));
        self.met.retain(|_, kinds| !kinds.is_empty());
    }
}
