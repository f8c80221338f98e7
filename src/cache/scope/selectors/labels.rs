//! Label selectors: what they select, and conversions to and from their other forms.

use std::{collections::BTreeSet, fmt, str::FromStr};

use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use kube::core::{Expression, Selector};

use super::label_grammar::{self, MAX_SELECTOR_BYTES, Term, Test};
use crate::cache::InvalidScope;

/// A label selector: `a=b`, `a!=b`, `a in (b,c)`, `a notin (b)`, `a`, `!a`, `a>1` and `a<1`, joined
/// by commas. The default selects everything. Selectors that differ only in spelling are equal.
///
/// ```
/// use watchkeeper::cache::LabelSelector;
///
/// let selector: LabelSelector = "tier, app in (web, api)".parse()?;
/// assert_eq!(selector.to_string(), "app in (api,web),tier");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct LabelSelector(BTreeSet<Term>);

impl LabelSelector {
    /// Whether it selects everything.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether it selects an object whose labels `label` looks up.
    pub fn matches<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        all_hold(&self.0, label)
    }

    /// Whether everything that it selects is sure to be selected by `wider` too.
    pub fn implies(&self, wider: &Self) -> bool {
        self.0.is_superset(&wider.0)
    }

    pub(in crate::cache::scope) fn terms(&self) -> &BTreeSet<Term> {
        &self.0
    }
}

/// Whether every term holds of an object whose labels `label` looks up.
pub(in crate::cache::scope) fn all_hold<'a>(
    terms: &BTreeSet<Term>,
    label: impl Fn(&str) -> Option<&'a str>,
) -> bool {
    terms.iter().all(|(key, test)| {
        let value = label(key);
        let number = || value.and_then(|value| value.parse::<i64>().ok());
        match test {
            Test::In(values) => value.is_some_and(|value| values.contains(value)),
            Test::NotIn(values) => !value.is_some_and(|value| values.contains(value)),
            Test::Exists => value.is_some(),
            Test::Absent => value.is_none(),
            Test::Above(bound) => number().is_some_and(|number| number > *bound),
            Test::Below(bound) => number().is_some_and(|number| number < *bound),
        }
    })
}

impl FromStr for LabelSelector {
    type Err = InvalidScope;

    fn from_str(text: &str) -> Result<Self, InvalidScope> {
        if text.len() > MAX_SELECTOR_BYTES {
            return Err(InvalidScope(format!(
                "the label selector is longer than {MAX_SELECTOR_BYTES} bytes"
            )));
        }
        if text.trim_ascii().is_empty() {
            return Ok(Self::default());
        }
        match label_grammar::parse(text) {
            Ok(terms) => Ok(Self(terms)),
            Err(cause) => Err(InvalidScope(format!(
                "bad label selector {text:?}: {cause}"
            ))),
        }
    }
}

impl TryFrom<&meta::LabelSelector> for LabelSelector {
    type Error = InvalidScope;

    fn try_from(selector: &meta::LabelSelector) -> Result<Self, InvalidScope> {
        match label_grammar::from_object(selector) {
            Ok(terms) => Ok(Self(terms)),
            Err(cause) => Err(InvalidScope(format!("bad label selector: {cause}"))),
        }
    }
}

/// Fails on a key or a value that Kubernetes would refuse, which kube's type does not check.
impl TryFrom<Selector> for LabelSelector {
    type Error = InvalidScope;

    fn try_from(selector: Selector) -> Result<Self, InvalidScope> {
        let terms = selector.into_iter().map(label_grammar::from_expression);
        match terms.collect() {
            Ok(terms) => Ok(Self(terms)),
            Err(cause) => Err(InvalidScope(format!("bad label selector: {cause}"))),
        }
    }
}

/// Fails on `>` and `<`, which kube's type does not have.
impl TryFrom<LabelSelector> for Selector {
    type Error = InvalidScope;

    fn try_from(selector: LabelSelector) -> Result<Self, InvalidScope> {
        let expression = |(key, test): Term| match test {
            Test::In(values) => Ok(Expression::In(key, values)),
            Test::NotIn(values) => Ok(Expression::NotIn(key, values)),
            Test::Exists => Ok(Expression::Exists(key)),
            Test::Absent => Ok(Expression::DoesNotExist(key)),
            Test::Above(_) | Test::Below(_) => Err(InvalidScope(format!(
                "kube's Selector cannot compare {key} with a number"
            ))),
        };
        selector.0.into_iter().map(expression).collect()
    }
}

impl fmt::Display for LabelSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let joined =
            |values: &BTreeSet<String>| Vec::from_iter(values.iter().map(String::as_str)).join(",");
        for (position, (key, test)) in self.0.iter().enumerate() {
            if position > 0 {
                f.write_str(",")?;
            }
            match test {
                Test::In(values) if values.len() == 1 => write!(f, "{key}={}", joined(values))?,
                Test::In(values) => write!(f, "{key} in ({})", joined(values))?,
                Test::NotIn(values) => write!(f, "{key} notin ({})", joined(values))?,
                Test::Exists => write!(f, "{key}")?,
                Test::Absent => write!(f, "!{key}")?,
                Test::Above(bound) => write!(f, "{key}>{bound}")?,
                Test::Below(bound) => write!(f, "{key}<{bound}")?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_operator_selects_as_kubernetes_does() {
        let label = |key: &str| {
            [("app", "web"), ("n", "5"), ("blank", "")]
                .iter()
                .find(|l| l.0 == key)
                .map(|l| l.1)
        };
        let matches = |text: &str| text.parse::<LabelSelector>().unwrap().matches(label);
        for text in [
            "",
            "app==web",
            "x!=y",
            "app in (a, web),n>4",
            "x notin (a)",
            "! x",
            "blank=",
            "n<6, app",
        ] {
            assert!(matches(text), "{text}");
        }
        for text in [
            "app=api", "app!=web", "x in (a)", "x=", "!app", "x", "app>1", "n>5", "app,x",
        ] {
            assert!(!matches(text), "{text}");
        }
    }

    #[test]
    fn a_bad_selector_names_its_fault() {
        for (text, cause) in [
            ("a,", "not a label key"),
            ("a in b", "parentheses"),
            ("a b", "expected ="),
            ("a>b", "number"),
        ] {
            assert!(
                text.parse::<LabelSelector>()
                    .unwrap_err()
                    .to_string()
                    .contains(cause),
                "{text}"
            );
        }
        assert!(
            "a".repeat(5000)
                .parse::<LabelSelector>()
                .unwrap_err()
                .to_string()
                .contains("longer than")
        );
    }

    #[test]
    fn a_selector_comes_back_from_kubes_type_unchanged() {
        let ours: LabelSelector = "a=b,c!=d,e in (f,g),h,!i".parse().unwrap();
        let kubes = Selector::try_from(ours.clone()).unwrap();
        assert_eq!(kubes.to_string().parse::<LabelSelector>().unwrap(), ours);
        assert_eq!(LabelSelector::try_from(kubes).unwrap(), ours);
    }

    #[test]
    fn kubes_equalities_become_ours() {
        let kubes = [
            Expression::Equal("a".into(), "b".into()),
            Expression::NotEqual("a".into(), "c".into()),
        ];
        let ours = LabelSelector::try_from(Selector::from_iter(kubes)).unwrap();
        assert_eq!(ours.to_string(), "a=b,a notin (c)");
    }

    #[test]
    fn what_the_other_type_cannot_say_is_an_error() {
        assert!(Selector::try_from("a>1".parse::<LabelSelector>().unwrap()).is_err());
        assert!(LabelSelector::try_from(Selector::from_iter([("a", "b,c")])).is_err());
        assert!(
            LabelSelector::try_from(Selector::from(Expression::In("a".into(), [].into()))).is_err()
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn what_parses_prints_as_an_equal_selector(text in "(a|b|1| in | notin |=|!|,|\\(|\\)|>| |é){0,7}") {
            if let Ok(selector) = text.parse::<LabelSelector>() {
                prop_assert_eq!(selector.to_string().parse::<LabelSelector>().unwrap(), selector);
            }
        }
    }
}
