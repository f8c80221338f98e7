//! Random values that fit a CRD's schema.

use base64::{Engine, engine::general_purpose::STANDARD};
use fastrand::Rng;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Map, Value, json};

use crate::cluster::items;

/// Texts that conversions tend to get wrong: empty ones, separators, and what looks like a number.
const TEXTS: [&str; 10] = [
    "", "a", "web", "A b", "a,b", "a:b", "a/b", "x=1", "10", "größe",
];
const MAX_ITEMS: u64 = 3;

/// It keeps to types, `enum`, `required`, bounds and the usual formats, and takes one branch of a
/// `oneOf`. It knows nothing of `pattern` and CEL rules.
pub(super) fn sample(schema: &Value, random: &mut Rng) -> Value {
    let choices = items(&schema["enum"]);
    if let Some(choice) = random.choice(choices) {
        return choice.clone();
    }
    match schema["type"].as_str() {
        Some("object") => object(schema, random).into(),
        Some("array") => {
            let length = length(schema, "minItems", "maxItems", random);
            (0..length)
                .map(|_| sample(&schema["items"], random))
                .collect()
        }
        Some("boolean") => random.bool().into(),
        Some("integer") => integer(schema, random).into(),
        Some("number") => number(schema, random).into(),
        Some("string") => text(schema, random).into(),
        // An int-or-string, or anything at all.
        _ if random.bool() => random.i32(0..100).into(),
        _ => text(schema, random).into(),
    }
}

fn object(schema: &Value, random: &mut Rng) -> Map<String, Value> {
    let branches = items(&schema["oneOf"]);
    let chosen = random.choice(branches).unwrap_or(&Value::Null);
    let requires = |schema: &Value, name: &str| items(&schema["required"]).contains(&json!(name));
    let mut fields = Map::new();
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let is_required = requires(schema, name) || requires(chosen, name);
        let is_rival = branches.iter().any(|branch| requires(branch, name));
        if is_required || (!is_rival && random.u8(0..4) > 0) {
            fields.insert(name.clone(), sample(field, random));
        }
    }
    let others = &schema["additionalProperties"];
    if others.is_object() {
        for number in 0..length(schema, "minProperties", "maxProperties", random) {
            fields.insert(format!("key-{number}"), sample(others, random));
        }
    }
    fields
}

fn length(schema: &Value, least: &str, most: &str, random: &mut Rng) -> u64 {
    let least = schema[least].as_u64().unwrap_or(0);
    let most = schema[most].as_u64().unwrap_or(u64::MAX);
    random.u64(least..=most.min(MAX_ITEMS).max(least))
}

/// Small ones and the bounds come most often.
fn integer(schema: &Value, random: &mut Rng) -> i64 {
    let (least, most) = match schema["format"].as_str() {
        Some("int8") => (i8::MIN.into(), i8::MAX.into()),
        Some("uint8") => (0, u8::MAX.into()),
        Some("int16") => (i16::MIN.into(), i16::MAX.into()),
        Some("uint16") => (0, u16::MAX.into()),
        Some("int32") => (i32::MIN.into(), i32::MAX.into()),
        Some("uint32") => (0, u32::MAX.into()),
        _ => (i64::MIN, i64::MAX),
    };
    let bound = |name: &str| schema[name].as_f64().map(|bound| bound as i64);
    let is_exclusive = |name: &str| i64::from(schema[name] == true);
    let least = bound("minimum").map_or(least, |own| {
        own.saturating_add(is_exclusive("exclusiveMinimum"))
    });
    let most = bound("maximum").map_or(most, |own| {
        own.saturating_sub(is_exclusive("exclusiveMaximum"))
    });
    let most = most.max(least);
    match random.u8(0..8) {
        0 => least,
        1 => most,
        2 => random.i64(least..=most),
        _ => random.i64(-2..10).clamp(least, most),
    }
}

fn number(schema: &Value, random: &mut Rng) -> f64 {
    let mut number = f64::from(random.i16(-400..400)) / 4.0;
    if let Some(least) = schema["minimum"].as_f64() {
        number = number.max(least);
    }
    if let Some(most) = schema["maximum"].as_f64() {
        number = number.min(most);
    }
    number
}

fn text(schema: &Value, random: &mut Rng) -> String {
    let text = TEXTS[random.usize(..TEXTS.len())];
    match schema["format"].as_str() {
        Some("date-time") => {
            let time = Timestamp::from_second(random.i64(0..2_000_000_000));
            time.unwrap_or_default().to_string()
        }
        Some("byte") => STANDARD.encode(text),
        _ => {
            let bound = |name: &str| schema[name].as_u64().map(|bound| bound as usize);
            let length = text.chars().count().max(bound("minLength").unwrap_or(0));
            let length = length.min(bound("maxLength").unwrap_or(usize::MAX));
            text.chars()
                .chain(std::iter::repeat('a'))
                .take(length)
                .collect()
        }
    }
}
