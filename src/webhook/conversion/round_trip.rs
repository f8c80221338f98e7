//! Checks that no conversion loses anything.

use std::fmt;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    hub::{Conversion, ConversionError, Spoke, Version, Versions},
    samples::sample,
};
use crate::cluster::differences;

/// What a round trip has got wrong. `Debug` prints the same as `Display`, for the sake of tests.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum RoundTripError {
    /// An object has come back with other values.
    #[error("by way of {via}, this changes at {}:\n{sent}\n{returned}", .paths.join(", "))]
    Changed {
        /// The version that it went through.
        via: String,
        /// Where the two differ.
        paths: Vec<String>,
        /// The object before.
        sent: Box<Value>,
        /// The object after.
        returned: Box<Value>,
    },
    /// A conversion has failed.
    #[error("by way of {via}, this fails: {cause}\n{sent}")]
    Failed {
        /// The version that it was to go through.
        via: String,
        /// The error.
        cause: String,
        /// The object.
        sent: Box<Value>,
    },
    /// The Rust type of this version took none of the objects that were made from its schema.
    #[error("no object could be made of {0}; give your own to check_round_trip")]
    NoSamples(String),
}

impl fmt::Debug for RoundTripError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<H: Version> Conversion<H> {
    /// Makes so many random objects from each version's schema, the same ones on every run. Each has
    /// to come back unchanged from every other version, status included. It needs no server.
    ///
    /// The objects keep to types, enums and bounds, but not to patterns or CEL rules. Where a
    /// conversion relies on those, give your own objects to [`check_round_trip`](Self::check_round_trip).
    ///
    /// # Errors
    /// With the smallest object that does not.
    pub fn check_round_trips(&self, cases: usize) -> Result<(), RoundTripError> {
        let mut random = Rng::with_seed(1);
        for spoke in &self.versions.spokes {
            let mut objects = Vec::from_iter((0..cases).filter_map(|_| make(spoke, &mut random)));
            if objects.is_empty() {
                return Err(RoundTripError::NoSamples(spoke.api_version.clone()));
            }
            objects.sort_by_cached_key(|object| object.to_string().len());
            for object in &objects {
                check(&self.versions, object)?;
            }
        }
        Ok(())
    }

    /// Checks that one object comes back unchanged from every other version.
    ///
    /// # Errors
    /// When it does not.
    pub fn check_round_trip<V: Version>(&self, object: &V) -> Result<(), RoundTripError> {
        match serde_json::to_value(object) {
            Ok(object) => check(&self.versions, &object),
            Err(error) => Err(RoundTripError::Failed {
                via: V::api_version(&()).into(),
                cause: error.to_string(),
                sent: Box::default(),
            }),
        }
    }
}

/// A random object as its Rust type writes it. `None` if that is stricter than the schema.
fn make(spoke: &Spoke, random: &mut Rng) -> Option<Value> {
    let mut object = sample(&spoke.schema, random);
    let fields = object.as_object_mut()?;
    fields.insert("apiVersion".into(), json!(spoke.api_version));
    fields.insert("kind".into(), json!(spoke.definition.spec.names.kind));
    fields.insert("metadata".into(), json!({"name": "sample"}));
    (spoke.normalize)(object).ok()
}

fn check(versions: &Versions, sent: &Value) -> Result<(), RoundTripError> {
    let home = sent["apiVersion"].as_str().unwrap_or_default();
    for spoke in &versions.spokes {
        let via = spoke.api_version.clone();
        let there_and_back = || -> Result<Value, ConversionError> {
            versions.convert(versions.convert(sent.clone(), &via)?, home)
        };
        let returned = match there_and_back() {
            Ok(returned) => returned,
            Err(error) => {
                let cause = error.to_string();
                let sent = sent.clone().into();
                return Err(RoundTripError::Failed { via, cause, sent });
            }
        };
        let mut paths = differences(sent, &returned);
        // A conversion may leave an annotation behind, with what the other version needs.
        paths.retain(|path| !path.starts_with("metadata.annotations"));
        if !paths.is_empty() {
            return Err(RoundTripError::Changed {
                via,
                paths,
                sent: sent.clone().into(),
                returned: returned.into(),
            });
        }
    }
    Ok(())
}
