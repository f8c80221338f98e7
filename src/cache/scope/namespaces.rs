//! Which namespaces a view is about: by name, by pattern and by label.

use std::collections::BTreeSet;

use super::{Entry, InvalidScope, LabelSelector};

const MAX_PATTERN_BYTES: usize = 63;

/// A set of namespaces, which may change as namespaces come, go and are labelled. A cluster-scoped
/// resource is followed whole for any set but [`Namespaces::none`].
///
/// ```
/// use watchkeeper::cache::Namespaces;
///
/// let teams = Namespaces::matching(["team-*"])?.except(["team-sandbox"])?.labelled("tier=team".parse()?);
/// let mine = teams.union(Namespaces::named(["shop"]));
/// assert_eq!(mine.exact_names(), None);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Namespaces(Vec<Filter>);

#[derive(Debug, Clone, Default, PartialEq, Eq)]
struct Filter {
    /// `None` is every namespace.
    include: Option<BTreeSet<String>>,
    exclude: BTreeSet<String>,
    selector: Vec<LabelSelector>,
}

impl Namespaces {
    /// Every namespace.
    pub fn all() -> Self {
        Self(vec![Filter::default()])
    }

    /// No namespace, and so no watch.
    pub fn none() -> Self {
        Self(Vec::new())
    }

    /// Exactly these. Namespaced Roles are enough to follow them.
    pub fn named(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let names = names
            .into_iter()
            .map(Into::into)
            .filter(|name| !name.is_empty() && !is_glob(name));
        Self(vec![Filter {
            include: Some(names.collect()),
            ..Filter::default()
        }])
    }

    /// Those that match a name or a glob, in which `*` is any text and `?` any one character.
    ///
    /// # Errors
    /// When a pattern could match no namespace.
    pub fn matching(
        patterns: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, InvalidScope> {
        let include = Some(clean(patterns)?).filter(|patterns| !patterns.contains("*"));
        Ok(Self(vec![Filter {
            include,
            ..Filter::default()
        }]))
    }

    /// These, without those that match a name or a glob.
    ///
    /// # Errors
    /// When a pattern could match no namespace.
    pub fn except(
        mut self,
        patterns: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, InvalidScope> {
        let patterns = clean(patterns)?;
        self.0
            .iter_mut()
            .for_each(|filter| filter.exclude.extend(patterns.iter().cloned()));
        Ok(self)
    }

    /// Those of these whose labels match.
    pub fn labelled(mut self, selector: LabelSelector) -> Self {
        self.0
            .iter_mut()
            .filter(|_| !selector.is_empty())
            .for_each(|filter| filter.selector.push(selector.clone()));
        self
    }

    /// Those of these that have one of these names.
    pub fn among<'a>(mut self, names: impl IntoIterator<Item = &'a str> + Clone) -> Self {
        for filter in &mut self.0 {
            let allowed = names
                .clone()
                .into_iter()
                .filter(|name| !name.is_empty() && !is_glob(name) && filter.allows(name));
            filter.include = Some(allowed.map(String::from).collect());
        }
        self
    }

    /// These and those.
    pub fn union(mut self, other: Self) -> Self {
        for filter in other.0 {
            if !self.0.contains(&filter) {
                self.0.push(filter);
            }
        }
        if self.0.contains(&Filter::default()) {
            Self::all()
        } else {
            self
        }
    }

    /// Whether this is [`Namespaces::none`].
    pub fn is_none(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether following these takes a watch on namespaces, as globs and label selectors do.
    pub fn needs_namespace_list(&self) -> bool {
        self.0.iter().any(Filter::needs_list)
    }

    /// Every namespace that can be in the set, if they are all named exactly.
    pub fn exact_names(&self) -> Option<BTreeSet<&str>> {
        let mut names = BTreeSet::new();
        for filter in &self.0 {
            names.extend(
                filter
                    .exact_names()?
                    .iter()
                    .map(String::as_str)
                    .filter(|name| filter.allows(name)),
            );
        }
        Some(names)
    }

    /// The set as it stands, given the namespaces that exist.
    pub(super) fn resolve<K>(&self, existing: &[Entry<K>]) -> Coverage {
        let mut coverage = Coverage::default();
        for filter in &self.0 {
            if filter.needs_list() {
                let is_selected = |entry: &&Entry<K>| {
                    filter
                        .selector
                        .iter()
                        .all(|s| s.matches(|key| entry.label(key)))
                };
                let matched = existing
                    .iter()
                    .filter(|entry| filter.allows(entry.name()))
                    .filter(is_selected);
                let names = if filter.exact_names().is_some() {
                    &mut coverage.named
                } else {
                    &mut coverage.matched
                };
                names.extend(matched.map(|entry| entry.name().to_owned()));
            }
            match &filter.include {
                _ if !filter.selector.is_empty() => {}
                None => coverage.all_except.push(filter.exclude.clone()),
                Some(include) => {
                    coverage.named.extend(
                        include
                            .iter()
                            .filter(|name| !is_glob(name) && filter.allows(name))
                            .cloned(),
                    );
                }
            }
        }
        coverage
    }
}

impl Filter {
    /// What it includes, if that is a list without globs.
    fn exact_names(&self) -> Option<&BTreeSet<String>> {
        self.include
            .as_ref()
            .filter(|include| !include.iter().any(|name| is_glob(name)))
    }

    fn needs_list(&self) -> bool {
        !self.selector.is_empty()
            || self
                .include
                .iter()
                .flatten()
                .any(|pattern| is_glob(pattern))
    }

    fn allows(&self, name: &str) -> bool {
        self.include
            .as_ref()
            .is_none_or(|include| any_matches(include, name))
            && !any_matches(&self.exclude, name)
    }
}

/// A set of namespaces that a name alone can be tested against.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Coverage {
    /// Each element is every namespace but those that match its patterns.
    pub all_except: Vec<BTreeSet<String>>,
    pub named: BTreeSet<String>,
    /// Found by a glob or a label selector.
    pub matched: BTreeSet<String>,
}

impl Coverage {
    pub fn all() -> Self {
        Self {
            all_except: vec![BTreeSet::new()],
            ..Self::default()
        }
    }

    pub fn contains(&self, namespace: &str) -> bool {
        self.all_except
            .iter()
            .any(|exclude| !any_matches(exclude, namespace))
            || self.named.contains(namespace)
            || self.matched.contains(namespace)
    }

    pub fn is_all(&self) -> bool {
        self.all_except.iter().any(BTreeSet::is_empty)
    }

    /// Whether it has no end, and so takes a cluster-wide watch.
    pub fn is_open(&self) -> bool {
        !self.all_except.is_empty()
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.named.union(&self.matched)
    }

    pub fn confined_to(&self, allowed: &BTreeSet<String>) -> Self {
        Self {
            named: allowed
                .iter()
                .filter(|name| self.contains(name))
                .cloned()
                .collect(),
            ..Self::default()
        }
    }
}

fn clean(
    patterns: impl IntoIterator<Item = impl AsRef<str>>,
) -> Result<BTreeSet<String>, InvalidScope> {
    let one = |text: &str| {
        let pattern = text.trim().to_ascii_lowercase();
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-*?".contains(c);
        if (1..=MAX_PATTERN_BYTES).contains(&pattern.len()) && pattern.chars().all(is_allowed) {
            return Ok(pattern);
        }
        let rule = "use up to 63 letters, digits, dashes, * and ?";
        Err(InvalidScope(format!(
            "{:?} can match no namespace: {rule}",
            text.chars().take(80).collect::<String>()
        )))
    };
    patterns
        .into_iter()
        .map(|text| one(text.as_ref()))
        .collect()
}

fn is_glob(pattern: &str) -> bool {
    pattern.contains(['*', '?'])
}

fn any_matches(patterns: &BTreeSet<String>, name: &str) -> bool {
    patterns.contains(name)
        || patterns
            .iter()
            .any(|pattern| glob(pattern.as_bytes(), name.as_bytes()))
}

/// Only the latest `*` is ever retried, so the cost is at most the product of the two lengths.
fn glob(pattern: &[u8], name: &[u8]) -> bool {
    let (mut p, mut n, mut retry) = (0, 0, None);
    while n < name.len() {
        match (pattern.get(p), retry) {
            (Some(b'*'), _) => (p, retry) = (p + 1, Some((p + 1, n))),
            (Some(&byte), _) if byte == b'?' || byte == name[n] => (p, n) = (p + 1, n + 1),
            (_, Some((after_star, from))) => {
                (p, n, retry) = (after_star, from + 1, Some((after_star, from + 1)))
            }
            (_, None) => return false,
        }
    }
    pattern[p..].iter().all(|&byte| byte == b'*')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn by_definition(pattern: &[u8], name: &[u8]) -> bool {
        match (pattern, name) {
            ([], _) => name.is_empty(),
            ([b'*', rest @ ..], _) => {
                (0..=name.len()).any(|skip| by_definition(rest, &name[skip..]))
            }
            ([first, rest @ ..], [head, tail @ ..]) => {
                (*first == b'?' || first == head) && by_definition(rest, tail)
            }
            (_, []) => false,
        }
    }

    #[test]
    fn an_exclusion_binds_its_own_side_of_a_union() {
        let most = Namespaces::all().except([" Kube-* "]).unwrap();
        let coverage = most
            .union(Namespaces::named(["kube-public"]))
            .resolve::<()>(&[]);
        assert!(
            coverage.contains("shop")
                && coverage.contains("kube-public")
                && !coverage.contains("kube-system")
        );
    }

    #[test]
    fn an_empty_list_is_not_all() {
        assert_eq!(
            Namespaces::named([""]).resolve::<()>(&[]),
            Coverage::default()
        );
        assert!(Namespaces::matching([" "]).is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn globs_match_by_their_definition(pattern in "[ab*?]{0,6}", name in "[ab]{0,6}") {
            prop_assert_eq!(glob(pattern.as_bytes(), name.as_bytes()), by_definition(pattern.as_bytes(), name.as_bytes()));
        }
    }
}
