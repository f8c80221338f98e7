//! Label selectors, in the grammar of `kubectl --selector`.

use std::{collections::BTreeSet, fmt, str::FromStr};

use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;

use super::InvalidScope;

pub(super) const MAX_SELECTOR_BYTES: usize = 4096;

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
pub struct LabelSelector(BTreeSet<(String, Test)>);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Test {
    In(BTreeSet<String>),
    NotIn(BTreeSet<String>),
    Exists,
    Absent,
    Above(i64),
    Below(i64),
}

impl LabelSelector {
    /// Whether it selects everything.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether it selects an object whose labels `label` looks up.
    pub fn matches<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|(key, test)| {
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

    /// Whether everything that it selects is sure to be selected by `wider` too.
    pub fn implies(&self, wider: &Self) -> bool {
        self.0.is_superset(&wider.0)
    }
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
        let mut in_list = false;
        let terms = text.split(|c| {
            in_list = (in_list || c == '(') && c != ')';
            c == ',' && !in_list
        });
        let parsed: Result<_, String> = terms.map(|term| parse_term(term.trim_ascii())).collect();
        parsed
            .map(Self)
            .map_err(|cause| InvalidScope(format!("bad label selector {text:?}: {cause}")))
    }
}

fn parse_term(term: &str) -> Result<(String, Test), String> {
    if let Some(name) = term.strip_prefix('!') {
        return Ok((key(name.trim_ascii())?, Test::Absent));
    }
    let (name, rest) = term.split_at(
        term.find(|c: char| "=!<>(".contains(c) || c.is_ascii_whitespace())
            .unwrap_or(term.len()),
    );
    let after = |operator: &str| {
        rest.trim_ascii()
            .strip_prefix(operator)
            .map(str::trim_ascii)
    };
    let number = |text: &str| {
        value(text)?
            .parse()
            .map_err(|_| format!("{text:?} is not a whole number"))
    };
    let list = |text: &str| {
        let inner = text
            .strip_prefix('(')
            .and_then(|text| text.strip_suffix(')'));
        values(
            inner
                .ok_or("in and notin take values in parentheses")?
                .split(',')
                .map(str::trim_ascii),
        )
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
        return Err(format!("expected =, !=, in, notin, > or < after {name:?}"));
    };
    Ok((key(name)?, test))
}

/// Whether `text` begins and ends with a letter or digit and has only those or `punctuation` between.
fn is_word(text: &str, punctuation: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || punctuation.contains(c))
}

fn key(text: &str) -> Result<String, String> {
    let (prefix, name) = text
        .split_once('/')
        .map_or((None, text), |(prefix, name)| (Some(prefix), name));
    let is_domain = |prefix: &str| {
        prefix.len() <= 253
            && prefix == prefix.to_lowercase()
            && prefix.split('.').all(|part| is_word(part, "-"))
    };
    let valid = prefix.is_none_or(is_domain) && name.len() <= 63 && is_word(name, "-_.");
    if valid {
        Ok(text.into())
    } else {
        Err(format!("{text:?} is not a label key"))
    }
}

fn value(text: &str) -> Result<String, String> {
    let valid = text.is_empty() || (text.len() <= 63 && is_word(text, "-_."));
    if valid {
        Ok(text.into())
    } else {
        Err(format!("{text:?} is not a label value"))
    }
}

fn values<'a>(texts: impl IntoIterator<Item = &'a str>) -> Result<BTreeSet<String>, String> {
    texts.into_iter().map(value).collect()
}

impl TryFrom<&meta::LabelSelector> for LabelSelector {
    type Error = InvalidScope;

    fn try_from(selector: &meta::LabelSelector) -> Result<Self, InvalidScope> {
        let labels = selector.match_labels.iter().flatten();
        let labels = labels
            .map(|(name, wanted)| Ok((key(name.trim())?, Test::In(values([wanted.trim()])?))));
        let expressions = selector
            .match_expressions
            .iter()
            .flatten()
            .map(|expression| {
                let listed = values(expression.values.iter().flatten().map(|value| value.trim()))?;
                let test = match (
                    &*expression.operator.trim().to_lowercase(),
                    listed.is_empty(),
                ) {
                    ("in", false) => Test::In(listed),
                    ("notin", false) => Test::NotIn(listed),
                    ("exists", true) => Test::Exists,
                    ("doesnotexist", true) => Test::Absent,
                    _ => {
                        let rule = "In and NotIn take values, Exists and DoesNotExist take none";
                        return Err(format!(
                            "operator {:?} on {:?}: {rule}",
                            expression.operator, expression.key
                        ));
                    }
                };
                Ok((key(expression.key.trim())?, test))
            });
        let parsed: Result<_, String> = labels.chain(expressions).collect();
        parsed
            .map(Self)
            .map_err(|cause| InvalidScope(format!("bad label selector: {cause}")))
    }
}

impl fmt::Display for LabelSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let joined = |values: &BTreeSet<String>| {
            values
                .iter()
                .map(String::as_str)
                .collect::<Vec<_>>()
                .join(",")
        };
        for (position, (key, test)) in self.0.iter().enumerate() {
            f.write_str(if position == 0 { "" } else { "," })?;
            match test {
                Test::In(values) if values.len() == 1 => write!(f, "{key}={}", joined(values)),
                Test::In(values) => write!(f, "{key} in ({})", joined(values)),
                Test::NotIn(values) => write!(f, "{key} notin ({})", joined(values)),
                Test::Exists => write!(f, "{key}"),
                Test::Absent => write!(f, "!{key}"),
                Test::Above(bound) => write!(f, "{key}>{bound}"),
                Test::Below(bound) => write!(f, "{key}<{bound}"),
            }?;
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
