//! The language against tables of its meaning, against the `cel` crate, and against its own meter.

mod cost;
mod differential;
mod meaning;

use super::{Fault, Meter, Value, evaluate, parse};

fn value_of(source: &str, object: &Value) -> Result<Value, Fault> {
    let tree = parse(source).unwrap_or_else(|error| panic!("{source}: {}", error.fault));
    evaluate(&tree, object, &mut Meter::new(None)).map_err(|failure| failure.fault)
}
