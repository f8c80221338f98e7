//! Resolvers that need no cluster, for the tests of code that takes a [`ResolveOwner`].

use futures::future::{BoxFuture, ready};

use super::{
    answer::{ObjectId, Ownership, State},
    resolve::{Error, ResolveOwner},
    walk::{Link, walk},
};
use crate::cache::OwnerRef;

/// Every object is its own owner.
#[derive(Debug, Clone, Copy, Default)]
pub struct Identity;

/// One object owns all others.
#[derive(Debug, Clone)]
pub struct Constant(ObjectId);

/// Owners from a list of pairs. An object that is in none has no owner.
///
/// ```
/// use watchkeeper::owners::{ObjectId, ResolveOwner, Table};
///
/// # #[tokio::main] async fn main() -> Result<(), watchkeeper::BoxError> {
/// let pod = ObjectId::new("v1", "Pod", "shop", "db-0");
/// let set = ObjectId::new("apps/v1", "StatefulSet", "shop", "db");
/// let database = ObjectId::new("example.com/v1", "Database", "shop", "db");
/// let table = Table::default().owned(pod.clone(), set.clone()).owned(set.clone(), database.clone());
///
/// let answer = table.resolve(&pod).await?;
/// assert_eq!((&answer.owner, &answer.workload), (&database, &set));
/// assert_eq!(table.dependents(&database).await?, [set, pod]);
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Table(Vec<(ObjectId, ObjectId)>);

fn done<'a, T: Send + 'a>(answer: T) -> BoxFuture<'a, Result<T, Error>> {
    Box::pin(ready(Ok(answer)))
}

impl ResolveOwner for Identity {
    fn resolve<'a>(&'a self, object: &'a ObjectId) -> BoxFuture<'a, Result<Ownership, Error>> {
        done(Ownership::new(State::Resolved, object.clone(), [], |_| {
            false
        }))
    }

    fn dependents<'a>(&'a self, _: &'a ObjectId) -> BoxFuture<'a, Result<Vec<ObjectId>, Error>> {
        done(Vec::new())
    }
}

impl Constant {
    /// The resolver for which `owner` owns everything.
    pub fn new(owner: ObjectId) -> Self {
        Self(owner)
    }
}

impl ResolveOwner for Constant {
    fn resolve<'a>(&'a self, object: &'a ObjectId) -> BoxFuture<'a, Result<Ownership, Error>> {
        let above = if object.is(&self.0) {
            None
        } else {
            Some(self.0.clone())
        };
        done(Ownership::new(
            State::Resolved,
            object.clone(),
            above,
            |_| false,
        ))
    }

    /// None, as it knows no objects.
    fn dependents<'a>(&'a self, _: &'a ObjectId) -> BoxFuture<'a, Result<Vec<ObjectId>, Error>> {
        done(Vec::new())
    }
}

impl Table {
    /// Makes `owner` the controller of `dependent`.
    pub fn owned(mut self, dependent: ObjectId, owner: ObjectId) -> Self {
        self.0.push((dependent, owner));
        self
    }

    fn owner(&self, id: &ObjectId) -> Option<&ObjectId> {
        self.0
            .iter()
            .find(|(dependent, _)| dependent.is(id))
            .map(|(_, owner)| owner)
    }

    fn link(&self, id: &ObjectId) -> Link {
        let reference = |owner: &ObjectId| OwnerRef {
            api_version: owner.api_version.clone(),
            kind: owner.kind.clone(),
            name: owner.name.clone(),
            uid: owner.uid.clone(),
            controller: true,
        };
        Link {
            owners: self.owner(id).map(reference).into_iter().collect(),
            ..Link::unread(id.clone(), State::Resolved)
        }
    }
}

impl ResolveOwner for Table {
    fn resolve<'a>(&'a self, object: &'a ObjectId) -> BoxFuture<'a, Result<Ownership, Error>> {
        let mut at = object;
        done(walk(self.link(object), false, |_, _| {
            at = self.owner(at).unwrap_or(at);
            self.link(at)
        }))
    }

    fn dependents<'a>(
        &'a self,
        object: &'a ObjectId,
    ) -> BoxFuture<'a, Result<Vec<ObjectId>, Error>> {
        let mut found = vec![object.clone()];
        let mut next = 0;
        while let Some(at) = found.get(next).cloned() {
            next += 1;
            for (dependent, _) in self.0.iter().filter(|(_, owner)| owner.is(&at)) {
                if !found.iter().any(|known| known.is(dependent)) {
                    found.push(dependent.clone());
                }
            }
        }
        done(found.split_off(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod() -> ObjectId {
        ObjectId::new("v1", "Pod", "a", "b")
    }

    fn job() -> ObjectId {
        ObjectId::new("batch/v1", "Job", "a", "b")
    }

    fn ring() -> Table {
        Table::default().owned(pod(), job()).owned(job(), pod())
    }

    #[tokio::test]
    async fn under_identity_an_object_owns_itself() {
        assert_eq!(Identity.resolve(&pod()).await.unwrap().owner, pod());
    }

    #[tokio::test]
    async fn a_constant_owner_is_above_every_other_object() {
        let resolver = Constant::new(job());
        assert_eq!(
            resolver.resolve(&pod()).await.unwrap().chain,
            [pod(), job()]
        );
        assert_eq!(resolver.resolve(&job()).await.unwrap().chain, [job()]);
    }

    #[tokio::test]
    async fn a_ring_in_a_table_is_a_cycle() {
        assert_eq!(ring().resolve(&pod()).await.unwrap().state, State::Cycle);
    }

    #[tokio::test]
    async fn an_object_in_a_ring_is_not_its_own_dependent() {
        assert_eq!(ring().dependents(&pod()).await.unwrap(), [job()]);
    }
}
