//! Reads the terms of a label selector: from the text of `kubectl --selector`, from an object's
//! `matchLabels` and `matchExpressions`, or from kube's type.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use kube::core::Expression;

pub(super) const MAX_SELECTOR_BYTES: usize = 4096;
const MAX_NAME_BYTES: usize = 63;
const MAX_PREFIX_BYTES: usize = 253;

/// A key, and what has to hold of its value.
pub(in crate::cache::scope) type Term = (String, Test);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::cache::scope) enum Test {
    In(BTreeSet<String>),
    NotIn(BTreeSet<String>),
    Exists,
    Absent,
    Above(i64),
    Below(i64),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum GrammarError {
    #[error("{0:?} is not a label key")]
    Key(String),
    #[error("{0:?} is not a label value")]
    Value(String),
    #[error("{0:?} is not a whole number")]
    Number(String),
    #[error("in and notin take values in parentheses")]
    NoList,
    #[error("expected =, !=, in, notin, > or < after {0:?}")]
    NoOperator(String),
    #[error(
        "operator {operator:?} on {key:?}: In and NotIn take values, Exists and DoesNotExist take none"
    )]
    Requirement { operator: String, key: String },
}

type Result<T> = std::result::Result<T, GrammarError>;

pub(super) fn parse(text: &str) -> Result<BTreeSet<Term>> {
    let mut is_in_list = false;
    let ends_term = |letter| {
        match letter {
            '(' => is_in_list = true,
            ')' => is_in_list = false,
            _ => {}
        }
        letter == ',' && !is_in_list
    };
    text.split(ends_term)
        .map(|term| parse_term(term.trim_ascii()))
        .collect()
}

fn parse_term(term: &str) -> Result<Term> {
    if let Some(name) = term.strip_prefix('!') {
        return Ok((key(name.trim_ascii())?, Test::Absent));
    }
    let ends_name = |letter: char| "=!<>(".contains(letter) || letter.is_ascii_whitespace();
    let (name, rest) = term.split_at(term.find(ends_name).unwrap_or(term.len()));
    let after = |operator: &str| {
        rest.trim_ascii()
            .strip_prefix(operator)
            .map(str::trim_ascii)
    };
    let test = if rest.is_empty() {
        Test::Exists
    } else if let Some(text) = after("==").or(after("=")) {
        Test::In(values([text])?)
    } else if let Some(text) = after("!=") {
        Test::NotIn(values([text])?)
    } else if let Some(text) = after(">") {
        Test::Above(number(text)?)
    } else if let Some(text) = after("<") {
        Test::Below(number(text)?)
    } else if let Some(text) = after("in") {
        Test::In(list(text)?)
    } else if let Some(text) = after("notin") {
        Test::NotIn(list(text)?)
    } else {
        return Err(GrammarError::NoOperator(name.into()));
    };
    Ok((key(name)?, test))
}

pub(super) fn from_object(selector: &meta::LabelSelector) -> Result<BTreeSet<Term>> {
    let mut terms = BTreeSet::new();
    for (name, wanted) in selector.match_labels.iter().flatten() {
        terms.insert((key(name.trim())?, Test::In(values([wanted.trim()])?)));
    }
    for expression in selector.match_expressions.iter().flatten() {
        terms.insert(requirement(
            &expression.key,
            &expression.operator,
            expression.values.iter().flatten(),
        )?);
    }
    Ok(terms)
}

pub(super) fn from_expression(expression: Expression) -> Result<Term> {
    match &expression {
        Expression::In(key, values) => requirement(key, "In", values),
        Expression::NotIn(key, values) => requirement(key, "NotIn", values),
        Expression::Equal(key, value) => requirement(key, "In", [value]),
        Expression::NotEqual(key, value) => requirement(key, "NotIn", [value]),
        Expression::Exists(key) => requirement(key, "Exists", []),
        Expression::DoesNotExist(key) => requirement(key, "DoesNotExist", []),
    }
}

fn requirement<'a>(
    name: &str,
    operator: &str,
    given: impl IntoIterator<Item = &'a String>,
) -> Result<Term> {
    let listed = values(given.into_iter().map(|value| value.trim()))?;
    let test = match &*operator.trim().to_lowercase() {
        "in" if !listed.is_empty() => Test::In(listed),
        "notin" if !listed.is_empty() => Test::NotIn(listed),
        "exists" if listed.is_empty() => Test::Exists,
        "doesnotexist" if listed.is_empty() => Test::Absent,
        _ => {
            return Err(GrammarError::Requirement {
                operator: operator.into(),
                key: name.into(),
            });
        }
    };
    Ok((key(name.trim())?, test))
}

fn number(text: &str) -> Result<i64> {
    value(text)?
        .parse()
        .map_err(|_| GrammarError::Number(text.into()))
}

fn list(text: &str) -> Result<BTreeSet<String>> {
    let inner = text
        .strip_prefix('(')
        .and_then(|text| text.strip_suffix(')'));
    values(
        inner
            .ok_or(GrammarError::NoList)?
            .split(',')
            .map(str::trim_ascii),
    )
}

fn key(text: &str) -> Result<String> {
    let is_domain = |prefix: &str| {
        prefix.len() <= MAX_PREFIX_BYTES
            && prefix == prefix.to_lowercase()
            && prefix.split('.').all(|part| is_word(part, "-"))
    };
    let is_valid = match text.split_once('/') {
        Some((prefix, name)) => is_domain(prefix) && is_name(name),
        None => is_name(text),
    };
    if is_valid {
        Ok(text.into())
    } else {
        Err(GrammarError::Key(text.into()))
    }
}

fn value(text: &str) -> Result<String> {
    if text.is_empty() || is_name(text) {
        Ok(text.into())
    } else {
        Err(GrammarError::Value(text.into()))
    }
}

fn values<'a>(texts: impl IntoIterator<Item = &'a str>) -> Result<BTreeSet<String>> {
    texts.into_iter().map(value).collect()
}

fn is_name(text: &str) -> bool {
    text.len() <= MAX_NAME_BYTES && is_word(text, "-_.")
}

/// Whether `text` begins and ends with a letter or digit and has only those or `punctuation` between.
fn is_word(text: &str, punctuation: &str) -> bool {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric();
    text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text
            .chars()
            .all(|letter| is_plain(letter) || punctuation.contains(letter))
}
