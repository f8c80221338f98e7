//! Field selectors, in the grammar of `kubectl --field-selector`.

use std::{collections::BTreeSet, fmt, str::FromStr};

use super::label_grammar::MAX_SELECTOR_BYTES;
use crate::cache::InvalidScope;

/// A field selector: `a=b` and `a!=b`, joined by commas. The default selects everything. Which
/// fields there are is up to the resource.
///
/// ```
/// use watchkeeper::cache::{FieldSelector, Scope};
///
/// let on_node_a: FieldSelector = "spec.nodeName=a, status.phase!=Failed".parse()?;
/// let scope = Scope::all().fields(on_node_a);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct FieldSelector(BTreeSet<Term>);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Term {
    field: String,
    equal: bool,
    value: String,
}

impl FieldSelector {
    /// Selects the object of this name.
    pub fn name(name: &str) -> Self {
        Self::default().and("metadata.name", name)
    }

    pub(in crate::cache) fn and(mut self, field: &str, value: &str) -> Self {
        self.0.insert(Term {
            field: field.into(),
            equal: true,
            value: value.into(),
        });
        self
    }

    /// Whether it selects everything.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The fields that it tests.
    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|term| &*term.field)
    }

    /// Whether it selects an object whose fields `field` looks up. A field that it gives no value
    /// for is not tested.
    pub fn matches<'a>(&self, field: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0
            .iter()
            .all(|term| field(&term.field).is_none_or(|value| (value == term.value) == term.equal))
    }

    /// The value that it requires a field to have.
    pub fn required(&self, field: &str) -> Option<&str> {
        self.0
            .iter()
            .find(|term| term.equal && term.field == field)
            .map(|term| &*term.value)
    }

    /// The terms that `wider` lacks, or `None` if `wider` has a term that this one lacks.
    pub fn beyond(&self, wider: &Self) -> Option<Self> {
        self.0
            .is_superset(&wider.0)
            .then(|| Self(self.0.difference(&wider.0).cloned().collect()))
    }
}

impl FromStr for FieldSelector {
    type Err = InvalidScope;

    fn from_str(text: &str) -> Result<Self, InvalidScope> {
        if text.len() > MAX_SELECTOR_BYTES {
            return Err(InvalidScope(format!(
                "the field selector is longer than {MAX_SELECTOR_BYTES} bytes"
            )));
        }
        let mut escaped = false;
        let terms = text.split(|c| {
            let splits = c == ',' && !escaped;
            escaped = c == '\\' && !escaped;
            splits
        });
        let parsed: Option<_> = terms
            .filter(|term| !term.trim().is_empty())
            .map(parse_term)
            .collect();
        let help = "write field=value or field!=value, joined by commas";
        parsed
            .map(Self)
            .ok_or_else(|| InvalidScope(format!("bad field selector {text:?}: {help}")))
    }
}

fn parse_term(term: &str) -> Option<Term> {
    let (field, rest) = term.split_once('=')?;
    let (field, equal, rest) = match field.strip_suffix('!') {
        Some(field) => (field.trim(), false, rest),
        None => (field.trim(), true, rest.strip_prefix('=').unwrap_or(rest)),
    };
    let mut value = String::new();
    let mut chars = rest.trim().chars();
    while let Some(c) = chars.next() {
        value.push(match c {
            '\\' => chars.next().filter(|escaped| r"\,=".contains(*escaped))?,
            '=' => return None,
            c => c,
        });
    }
    let is_path = !field.is_empty()
        && field
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    is_path.then(|| Term {
        field: field.into(),
        equal,
        value,
    })
}

impl fmt::Display for FieldSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, term) in self.0.iter().enumerate() {
            if position > 0 {
                f.write_str(",")?;
            }
            let operator = if term.equal { "=" } else { "!=" };
            let value = term
                .value
                .replace('\\', r"\\")
                .replace(',', r"\,")
                .replace('=', r"\=");
            write!(f, "{}{operator}{value}", term.field)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn spelling_does_not_matter() {
        assert_eq!(
            " b != 2, a == 1,"
                .parse::<FieldSelector>()
                .unwrap()
                .to_string(),
            "a=1,b!=2"
        );
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["a", "=1", "a=b=c", r"a=\x", "a in (b)"] {
            assert!(text.parse::<FieldSelector>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_name_stays_one_value(name in r"[a,=!\\é]{0,8}") {
            let selector: FieldSelector = FieldSelector::name(&name).to_string().parse().unwrap();
            prop_assert_eq!(selector, FieldSelector::name(&name));
        }
    }
}
