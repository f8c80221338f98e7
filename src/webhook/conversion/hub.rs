//! Converts one object from any version to any other.

use std::{convert::Infallible, fmt, marker::PhantomData, sync::Arc};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResourceExt, Resource, core::crd::merge_crds};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::partial::{self, Filler};
use crate::{BoxError, webhook::error::SetupError};

/// A function's result has it exactly if the function has carried the whole metadata over.
const MARK: (&str, &str) = ("selfLink", "/converting");

/// One version of a custom resource, as `#[derive(CustomResource)]` makes it.
pub trait Version:
    Resource<DynamicType = ()> + CustomResourceExt + Serialize + DeserializeOwned + 'static
{
}

impl<K> Version for K where
    K: Resource<DynamicType = ()> + CustomResourceExt + Serialize + DeserializeOwned + 'static
{
}

/// The versions of one CRD. Each converts to and from the hub `H`, and so to every other.
///
/// A function need not copy the metadata, which is kept. It may add labels and annotations, as for
/// a field that its version has no place for. One that copies the metadata may also remove them.
///
/// For a server-side apply, the API server also sends objects that lack required fields. A function
/// gets stand-ins for those, such as `1` or `"2"`, and what it makes of them is left out.
///
/// ```
/// # use watchkeeper::kube::CustomResource;
/// # use serde::{Deserialize, Serialize};
/// # #[derive(CustomResource, Clone, Debug, Deserialize, Serialize, schemars::JsonSchema)]
/// # #[kube(group = "example.com", version = "v2", kind = "Cache", root = "V2", namespaced)]
/// # struct V2Spec { members: u16 }
/// # #[derive(CustomResource, Clone, Debug, Deserialize, Serialize, schemars::JsonSchema)]
/// # #[kube(group = "example.com", version = "v1", kind = "Cache", root = "V1", namespaced)]
/// # struct V1Spec { size: u16 }
/// use watchkeeper::webhook::Conversion;
///
/// let conversion = Conversion::<V2>::hub().version_with(
///     |old: V1| V2::new("", V2Spec { members: old.spec.size }),
///     |hub: V2| V1::new("", V1Spec { size: hub.spec.members }),
/// );
/// conversion.check_round_trips(1000)?;
/// # Ok::<(), watchkeeper::BoxError>(())
/// ```
#[must_use]
pub struct Conversion<H> {
    pub(in crate::webhook) versions: Versions,
    _hub: PhantomData<fn() -> H>,
}

/// A [`Conversion`] with its types erased.
#[derive(Clone)]
pub(crate) struct Versions {
    pub crd_name: &'static str,
    /// The hub is first.
    pub(super) spokes: Vec<Spoke>,
    stored: String,
}

type Step = Arc<dyn Fn(Value) -> Result<Value, ConversionError> + Send + Sync>;

#[derive(Clone)]
pub(super) struct Spoke {
    pub api_version: String,
    pub definition: CustomResourceDefinition,
    /// The definition's one schema.
    pub schema: Value,
    /// Into its Rust type and back.
    pub normalize: Step,
    /// `None` for the hub itself.
    steps: Option<Steps>,
}

#[derive(Clone)]
struct Steps {
    to_hub: Step,
    from_hub: Step,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum ConversionError {
    #[error("there is no conversion for {0:?}")]
    UnknownVersion(String),
    #[error("it does not have the shape of {0}: {1}")]
    Shape(String, #[source] serde_json::Error),
    #[error(transparent)]
    Function(BoxError),
}

impl<H: Version> Conversion<H> {
    /// The hub alone. It is also the storage version, unless [`stored_as`](Self::stored_as) names another.
    pub fn hub() -> Self {
        Self {
            versions: Versions {
                crd_name: H::crd_name(),
                spokes: vec![Spoke::of::<H>(None)],
                stored: H::version(&()).into(),
            },
            _hub: PhantomData,
        }
    }

    /// One more version, which converts by `From` in both directions.
    pub fn version<V: Version + From<H> + Into<H>>(self) -> Self {
        self.version_with(V::into, V::from)
    }

    /// One more version, which converts by these functions.
    pub fn version_with<V: Version>(
        self,
        to_hub: impl Fn(V) -> H + Send + Sync + 'static,
        from_hub: impl Fn(H) -> V + Send + Sync + 'static,
    ) -> Self {
        self.try_version_with(
            move |object| Ok::<_, Infallible>(to_hub(object)),
            move |hub| Ok::<_, Infallible>(from_hub(hub)),
        )
    }

    /// The same with functions that can fail. An error fails every list in that version which has
    /// the object in it, so keep errors for what can never have been stored.
    pub fn try_version_with<V: Version, E: Into<BoxError>, F: Into<BoxError>>(
        mut self,
        to_hub: impl Fn(V) -> Result<H, E> + Send + Sync + 'static,
        from_hub: impl Fn(H) -> Result<V, F> + Send + Sync + 'static,
    ) -> Self {
        let steps = Steps {
            to_hub: step(to_hub),
            from_hub: step(from_hub),
        };
        self.versions.spokes.push(Spoke::of::<V>(Some(steps)));
        self
    }

    /// Has the API server store objects in this one of the versions.
    pub fn stored_as<V: Version>(mut self) -> Self {
        self.versions.stored = V::version(&()).into();
        self
    }
}

impl Spoke {
    fn of<V: Version>(steps: Option<Steps>) -> Self {
        let definition = V::crd();
        let version = json!(definition.spec.versions.first());
        Self {
            api_version: V::api_version(&()).into(),
            schema: version["schema"]["openAPIV3Schema"].clone(),
            definition,
            normalize: step(Ok::<V, Infallible>),
            steps,
        }
    }
}

impl Versions {
    /// The CRD with every version, and no conversion yet.
    pub fn definition(&self) -> Result<CustomResourceDefinition, SetupError> {
        for (place, spoke) in self.spokes.iter().enumerate() {
            let mut earlier = self.spokes[..place].iter();
            if earlier.any(|other| other.api_version == spoke.api_version) {
                let version = spoke.api_version.clone();
                return Err(SetupError::VersionTwice(self.crd_name.into(), version));
            }
        }
        let all = self.spokes.iter().map(|spoke| spoke.definition.clone());
        merge_crds(all.collect(), &self.stored)
            .map_err(|error| SetupError::Versions(self.crd_name.into(), error))
    }

    /// An object that is in `desired` already is left as it is.
    pub(super) fn convert(&self, object: Value, desired: &str) -> Result<Value, ConversionError> {
        let from = self.spoke(object["apiVersion"].as_str().unwrap_or_default())?;
        let to = self.spoke(desired)?;
        if from.api_version == to.api_version {
            return Ok(object);
        }
        let through_hub = |mut object: Value| {
            if let Some(steps) = &from.steps {
                object = (steps.to_hub)(object)?;
            }
            if let Some(steps) = &to.steps {
                object = (steps.from_hub)(object)?;
            }
            partial::drop_nulls(&to.schema, &mut object);
            Ok(object)
        };
        if partial::is_whole(&from.schema, &object) {
            return through_hub(object);
        }
        let one = through_hub(Filler::One.fill(&from.schema, object.clone()))?;
        let other = through_hub(Filler::Other.fill(&from.schema, object))?;
        Ok(partial::common(one, &other).unwrap_or_default())
    }

    fn spoke(&self, api_version: &str) -> Result<&Spoke, ConversionError> {
        let mut spokes = self.spokes.iter();
        let found = spokes.find(|spoke| spoke.api_version == api_version);
        found.ok_or_else(|| ConversionError::UnknownVersion(api_version.into()))
    }
}

fn step<A: Version, B: Version, E: Into<BoxError>>(
    function: impl Fn(A) -> Result<B, E> + Send + Sync + 'static,
) -> Step {
    Arc::new(move |mut object: Value| {
        let metadata = object["metadata"].clone();
        if let Some(Value::Object(marked)) = object.get_mut("metadata") {
            marked.insert(MARK.0.into(), MARK.1.into());
        }
        let input = serde_json::from_value(object);
        let input =
            input.map_err(|error| ConversionError::Shape(A::api_version(&()).into(), error))?;
        let output = function(input).map_err(|error| ConversionError::Function(error.into()))?;
        let output = serde_json::to_value(output);
        let mut output =
            output.map_err(|error| ConversionError::Shape(B::api_version(&()).into(), error))?;
        output["metadata"] = kept_metadata(metadata, &output["metadata"]);
        Ok(output)
    })
}

/// Labels and annotations are all that the API server lets a conversion change.
fn kept_metadata(mut kept: Value, given: &Value) -> Value {
    let Some(fields) = kept.as_object_mut() else {
        return json!({});
    };
    let is_carried = given[MARK.0] == MARK.1;
    for name in ["labels", "annotations"] {
        let mut entries = match fields.remove(name) {
            Some(Value::Object(before)) if !is_carried => before,
            _ => serde_json::Map::new(),
        };
        entries.extend(given[name].as_object().cloned().unwrap_or_default());
        if !entries.is_empty() {
            fields.insert(name.into(), entries.into());
        }
    }
    kept
}

impl fmt::Debug for Versions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let versions = self.spokes.iter().map(|spoke| &spoke.api_version);
        f.debug_list().entries(versions).finish()
    }
}

impl<H> fmt::Debug for Conversion<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Conversion").field(&self.versions).finish()
    }
}
