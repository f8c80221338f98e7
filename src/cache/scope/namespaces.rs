//! Which namespaces a view is about: by name, by pattern and by label.

use std::collections::BTreeSet;

use super::{
    Coverage, LabelSelector,
    glob::{any_matches, is_glob},
};
use crate::cache::InvalidScope;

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

/// One term of a union. The default is every namespace.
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
        for filter in &mut self.0 {
            filter.exclude.extend(patterns.iter().cloned());
        }
        Ok(self)
    }

    /// Those of these whose labels match.
    pub fn labelled(mut self, selector: LabelSelector) -> Self {
        if !selector.is_empty() {
            for filter in &mut self.0 {
                filter.selector.push(selector.clone());
            }
        }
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

    /// The part of the set that is known without a list of the namespaces that exist.
    pub(in crate::cache) fn fixed_coverage(&self) -> Coverage {
        let mut coverage = Coverage::default();
        for filter in self.0.iter().filter(|filter| filter.selector.is_empty()) {
            match &filter.include {
                None => coverage.all_except.push(filter.exclude.clone()),
                Some(include) => {
                    let names = include
                        .iter()
                        .filter(|name| !is_glob(name) && filter.allows(name));
                    coverage.named.extend(names.cloned());
                }
            }
        }
        coverage
    }

    /// The set as it stands, given the namespaces that exist.
    pub(in crate::cache) fn coverage(&self, existing: &[impl ExistingNamespace]) -> Coverage {
        let mut coverage = self.fixed_coverage();
        for filter in self.0.iter().filter(|filter| filter.needs_list()) {
            let names = if filter.exact_names().is_some() {
                &mut coverage.named
            } else {
                &mut coverage.matched
            };
            let selected = existing
                .iter()
                .filter(|namespace| filter.selects(*namespace));
            names.extend(selected.map(|namespace| namespace.name().to_owned()));
        }
        coverage
    }
}

/// What a filter needs to know of a Namespace object.
pub(crate) trait ExistingNamespace {
    fn name(&self) -> &str;
    fn label(&self, key: &str) -> Option<&str>;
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

    fn selects(&self, namespace: &impl ExistingNamespace) -> bool {
        let has_labels = |selector: &LabelSelector| selector.matches(|key| namespace.label(key));
        self.allows(namespace.name()) && self.selector.iter().all(has_labels)
    }

    fn allows(&self, name: &str) -> bool {
        self.include
            .as_ref()
            .is_none_or(|include| any_matches(include, name))
            && !any_matches(&self.exclude, name)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exclusion_binds_its_own_side_of_a_union() {
        let most = Namespaces::all().except([" Kube-* "]).unwrap();
        let coverage = most
            .union(Namespaces::named(["kube-public"]))
            .fixed_coverage();
        assert!(
            coverage.contains("shop")
                && coverage.contains("kube-public")
                && !coverage.contains("kube-system")
        );
    }

    #[test]
    fn an_empty_list_is_not_all() {
        assert_eq!(
            Namespaces::named([""]).fixed_coverage(),
            Coverage::default()
        );
        assert!(Namespaces::matching([" "]).is_err());
    }
}
