//! Resolvers that need no cluster, for the tests of code that takes a [`ResolveOwner`].

use futures::future::{BoxFuture, ready};

use super::{
    Error, ObjectId, Ownership, ResolveOwner, State,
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
        done(Ownership::new(
            State::Resolved,
            object.clone(),
            (!object.is(&self.0)).then(|| self.0.clone()),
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
        let reference = |owner: &ObjectId| {
            let mut reference = OwnerRef::default();
            (reference.kind, reference.name, reference.uid) =
                (owner.kind.clone(), owner.name.clone(), owner.uid.clone());
            reference.controller = true;
            reference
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
        let (mut found, mut next) = (vec![object.clone()], 0);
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

    #[tokio::test]
    async fn stand_ins_answer_as_their_names_say() {
        let [pod, job] = [("v1", "Pod"), ("batch/v1", "Job")]
            .map(|(version, kind)| ObjectId::new(version, kind, "a", "b"));
        assert_eq!(Identity.resolve(&pod).await.unwrap().owner, pod);
        assert_eq!(
            Constant::new(job.clone())
                .resolve(&pod)
                .await
                .unwrap()
                .chain,
            [pod.clone(), job.clone()]
        );
        let ring = Table::default()
            .owned(pod.clone(), job.clone())
            .owned(job.clone(), pod.clone());
        assert_eq!(ring.resolve(&pod).await.unwrap().state, State::Cycle);
        assert_eq!(ring.dependents(&pod).await.unwrap(), [job]);
    }
}
