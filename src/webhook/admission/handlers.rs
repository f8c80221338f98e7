//! Makes a [`Webhook`] of a typed function.

use std::sync::Arc;

use futures::FutureExt;
use kube::{Resource, core::admission::AdmissionResponse};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    hook::{Phase, Webhook},
    patch::patch_of,
    request::Request,
    verdict::Verdict,
};
use crate::{
    BoxError,
    webhook::serving::{Endpoint, review},
};

const OLD_IS_UNREADABLE: &str =
    "the stored object does not have its kind's shape, so this write is checked as a create";

impl Webhook {
    /// A validator, which is given the stored object unless this is a create, and the new one. It
    /// runs on a thread that may block.
    ///
    /// A new object that does not decode is denied. A stored one that does not counts as none, with
    /// a warning, so that it can still be mended, lose its finalizers, or be deleted.
    pub fn validating<K>(
        validate: impl Fn(Option<&K>, &K, &Request) -> Verdict + Send + Sync + 'static,
    ) -> Self
    where
        K: Resource<DynamicType = ()> + DeserializeOwned,
    {
        let answer = move |review: &review::Request| {
            let verdict = match Subjects::<K>::of(review) {
                Err(verdict) => verdict,
                Ok(Subjects { old, new, notice }) => {
                    noted(validate(old.as_ref(), &new, &Request::of(review)), notice)
                }
            };
            Ok(verdict.into_response(review))
        };
        Self::off_thread::<K>(Phase::Validating, answer)
    }

    /// Like [`validating`](Self::validating), for a validator that has to read something. An error
    /// is logged and shown to the writer, and the failure policy decides on it.
    pub fn validating_async<K, F, E>(
        validate: impl Fn(Option<K>, K, Request) -> F + Send + Sync + 'static,
    ) -> Self
    where
        K: Resource<DynamicType = ()> + DeserializeOwned + Send + 'static,
        F: Future<Output = Result<Verdict, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let validate = Arc::new(validate);
        let handler = move |review: Arc<review::Request>| {
            let validate = validate.clone();
            let answer = async move {
                let Subjects { old, new, notice } = match Subjects::<K>::of(&review) {
                    Ok(subjects) => subjects,
                    Err(verdict) => return Ok(verdict.into_response(&review)),
                };
                let verdict = validate(old, new, Request::of(&review)).await;
                Ok(noted(verdict.map_err(Into::into)?, notice).into_response(&review))
            };
            answer.boxed()
        };
        Self::new::<K>(Phase::Validating, Arc::new(handler))
    }

    /// A mutator, which changes the new object in place, on a thread that may block. Only what it
    /// changes is patched: fields that `K` does not know stay, also in the items of a list, and
    /// defaults that `K` fills in are not written.
    pub fn mutating<K>(mutate: impl Fn(&mut K, &Request) + Send + Sync + 'static) -> Self
    where
        K: Resource<DynamicType = ()> + DeserializeOwned + Serialize,
    {
        let answer = move |review: &review::Request| {
            let (mutation, mut object) = match Mutation::begin::<K>(review)? {
                Ok(begun) => begun,
                Err(verdict) => return Ok(verdict.into_response(review)),
            };
            mutate(&mut object, &Request::of(review));
            mutation.finish(review, &object)
        };
        Self::off_thread::<K>(Phase::Mutating, answer)
    }

    /// Like [`mutating`](Self::mutating), for a mutator that has to read something. It returns the
    /// object. An error is logged and shown to the writer, and the failure policy decides on it.
    pub fn mutating_async<K, F, E>(mutate: impl Fn(K, Request) -> F + Send + Sync + 'static) -> Self
    where
        K: Resource<DynamicType = ()> + DeserializeOwned + Serialize + Send + 'static,
        F: Future<Output = Result<K, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let mutate = Arc::new(mutate);
        let handler = move |review: Arc<review::Request>| {
            let mutate = mutate.clone();
            let answer = async move {
                let (mutation, object) = match Mutation::begin::<K>(&review)? {
                    Ok(begun) => begun,
                    Err(verdict) => return Ok(verdict.into_response(&review)),
                };
                let object = mutate(object, Request::of(&review)).await;
                mutation.finish(&review, &object.map_err(Into::into)?)
            };
            answer.boxed()
        };
        Self::new::<K>(Phase::Mutating, Arc::new(handler))
    }

    fn off_thread<K: Resource<DynamicType = ()>>(
        phase: Phase,
        answer: impl Fn(&review::Request) -> Result<AdmissionResponse, BoxError> + Send + Sync + 'static,
    ) -> Self {
        let answer = Arc::new(answer);
        let handler = move |review: Arc<review::Request>| {
            let answer = answer.clone();
            async move { Endpoint::off_thread(move || answer(&review)).await? }.boxed()
        };
        Self::new::<K>(phase, Arc::new(handler))
    }
}

/// What a validator is given.
struct Subjects<K> {
    old: Option<K>,
    new: K,
    /// A warning to add to its verdict.
    notice: Option<&'static str>,
}

impl<K: DeserializeOwned> Subjects<K> {
    /// Or else the verdict, where the validator cannot be called.
    fn of(review: &review::Request) -> Result<Self, Verdict> {
        let old = review.old_object.as_ref().map(|old| old.decode().ok());
        let notice = matches!(old, Some(None)).then_some(OLD_IS_UNREADABLE);
        let new = match (&review.object, &review.old_object) {
            (Some(new), _) => new.decode().map_err(|error| unreadable(review, &error))?,
            (None, Some(doomed)) => doomed.decode().map_err(|_| Verdict::allow())?,
            (None, None) => return Err(Verdict::allow()),
        };
        Ok(Self {
            old: old.flatten(),
            new,
            notice,
        })
    }
}

/// The object before a mutator has had it.
struct Mutation {
    sent: Value,
    /// As the Rust type has it.
    known: Value,
}

impl Mutation {
    /// With the object for the mutator. Or else the verdict, where that cannot be called.
    fn begin<K: DeserializeOwned + Serialize>(
        review: &review::Request,
    ) -> serde_json::Result<Result<(Self, K), Verdict>> {
        let Some(raw) = &review.object else {
            return Ok(Err(Verdict::allow()));
        };
        let (object, sent) = match (raw.decode::<K>(), raw.decode()) {
            (Ok(object), Ok(sent)) => (object, sent),
            (Err(error), _) | (_, Err(error)) => return Ok(Err(unreadable(review, &error))),
        };
        let known = serde_json::to_value(&object)?;
        Ok(Ok((Self { sent, known }, object)))
    }

    fn finish<K: DeserializeOwned + Serialize>(
        self,
        review: &review::Request,
        object: &K,
    ) -> Result<AdmissionResponse, BoxError> {
        let after = serde_json::to_value(object)?;
        let as_known = |object: &Value| serde_json::to_value(K::deserialize(object).ok()?).ok();
        let patch = patch_of(&self.sent, &self.known, &after, as_known);
        let response = AdmissionResponse::from(review);
        if patch.is_empty() {
            return Ok(response);
        }
        Ok(response.with_patch(patch)?)
    }
}

/// The error may quote a value. It goes only to the writer, and is not logged.
fn unreadable(review: &review::Request, error: &serde_json::Error) -> Verdict {
    let message = format!("the object does not have its kind's shape: {error}");
    let mut verdict = Verdict::allow();
    if changes_only_finalizers(review) {
        verdict.warn(message);
    } else {
        verdict.deny(message);
    }
    verdict
}

/// That is also true of an update that changes nothing, as in a migration of the storage.
fn changes_only_finalizers(review: &review::Request) -> bool {
    let rest = |object: &Option<review::RawObject>| {
        let mut object: Value = object.as_ref()?.decode().ok()?;
        let metadata = object.get_mut("metadata")?.as_object_mut()?;
        metadata.remove("finalizers");
        metadata.remove("managedFields");
        Some(object)
    };
    rest(&review.old_object).is_some_and(|old| Some(old) == rest(&review.object))
}

fn noted(mut verdict: Verdict, notice: Option<&str>) -> Verdict {
    if let Some(notice) = notice {
        verdict.warn(notice);
    }
    verdict
}
