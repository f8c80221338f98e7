//! Which namespaces a view is about: by name, by pattern and by label.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    AllExcept, Coverage, LabelSelector,
    glob::{any_matches, is_glob},
    selectors::{Term, all_hold},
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
pub struct Namespaces(BTreeSet<Arc<Filter>>);

/// One part of a union. The default is every namespace.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Filter {
    /// `None` is every namespace.
    include: Option<BTreeSet<String>>,
    exclude: BTreeSet<String>,
    selector: BTreeSet<Term>,
}

impl Namespaces {
    /// Every namespace.
    pub fn all() -> Self {
        Self::of_one(Filter::default())
    }

    /// No namespace, and so no watch.
    pub fn none() -> Self {
        Self(BTreeSet::new())
    }

    /// Exactly these. Namespaced Roles are enough to follow them.
    pub fn named(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let names = names
            .into_iter()
            .map(Into::into)
            .filter(|name| !name.is_empty() && !is_glob(name));
        Self::of_one(Filter {
            include: Some(names.collect()),
            ..Filter::default()
        })
    }

    /// Those that match a name or a glob, in which `*` is any text and `?` any one character.
    ///
    /// # Errors
    /// When a pattern could match no namespace.
    pub fn matching(
        patterns: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, InvalidScope> {
        let include = Some(clean(patterns)?).filter(|patterns| !patterns.contains("*"));
        Ok(Self::of_one(Filter {
            include,
            ..Filter::default()
        }))
    }

    /// These, without those that match a name or a glob.
    ///
    /// # Errors
    /// When a pattern could match no namespace.
    pub fn except(
        self,
        patterns: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, InvalidScope> {
        let patterns = clean(patterns)?;
        Ok(self.with_each(|filter| filter.exclude.extend(patterns.iter().cloned())))
    }

    /// Those of these whose labels match.
    pub fn labelled(self, selector: LabelSelector) -> Self {
        self.with_each(|filter| filter.selector.extend(selector.terms().iter().cloned()))
    }

    /// Those of these that have one of these names.
    pub fn among<'a>(self, names: impl IntoIterator<Item = &'a str> + Clone) -> Self {
        let names: BTreeSet<&str> = names
            .into_iter()
            .filter(|name| !name.is_empty() && !is_glob(name))
            .collect();
        self.with_each(|filter| {
            let mut allowed: Vec<&str> = match filter.exact_names() {
                Some(exact) => exact.iter().map(String::as_str).collect(),
                None => names.iter().copied().collect(),
            };
            allowed.retain(|name| names.contains(name) && filter.allows(name));
            filter.include = Some(allowed.into_iter().map(String::from).collect());
        })
    }

    /// These and those.
    pub fn union(mut self, other: Self) -> Self {
        self.0.extend(other.0);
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
        self.0.iter().any(|filter| filter.needs_list())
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

    /// Whether a Namespace object is among these.
    #[cfg(feature = "operator")]
    pub(crate) fn selects(&self, namespace: &impl ExistingNamespace) -> bool {
        self.0.iter().any(|filter| filter.selects(namespace))
    }

    /// What it is the union of.
    pub(in crate::cache) fn filters(&self) -> &BTreeSet<Arc<Filter>> {
        &self.0
    }

    pub(in crate::cache) fn of_filters(filters: impl Iterator<Item = Arc<Filter>>) -> Self {
        Self(filters.collect())
    }

    fn of_one(filter: Filter) -> Self {
        Self([Arc::new(filter)].into())
    }

    fn with_each(self, change: impl Fn(&mut Filter)) -> Self {
        Self::of_filters(self.0.into_iter().map(|mut filter| {
            change(Arc::make_mut(&mut filter));
            filter
        }))
    }
}

/// What a filter needs to know of a Namespace object.
pub(crate) trait ExistingNamespace {
    fn name(&self) -> &str;
    fn label(&self, key: &str) -> Option<&str>;
}

impl Filter {
    /// What it comes to, given the existing namespaces that it [`selects`](Self::selects).
    pub fn coverage(&self, selected: BTreeSet<String>) -> Coverage {
        let mut coverage = self.fixed_coverage();
        if self.exact_names().is_some() {
            coverage.named.extend(selected);
        } else {
            coverage.matched = selected;
        }
        coverage
    }

    /// The part of it that is known without a list of the namespaces that exist.
    pub fn fixed_coverage(&self) -> Coverage {
        let mut coverage = Coverage::default();
        match &self.include {
            _ if !self.selector.is_empty() => {}
            None => coverage.all_except = [AllExcept::matching(self.exclude.clone())].into(),
            Some(include) => {
                let names = include
                    .iter()
                    .filter(|name| !is_glob(name) && self.allows(name));
                coverage.named = names.cloned().collect();
            }
        }
        coverage
    }

    /// What it includes, if that is a list without globs.
    fn exact_names(&self) -> Option<&BTreeSet<String>> {
        self.include
            .as_ref()
            .filter(|include| !include.iter().any(|name| is_glob(name)))
    }

    /// Whether it has a glob or a selector.
    pub fn needs_list(&self) -> bool {
        !self.selector.is_empty()
            || self
                .include
                .iter()
                .flatten()
                .any(|pattern| is_glob(pattern))
    }

    pub fn selects(&self, namespace: &impl ExistingNamespace) -> bool {
        self.allows(namespace.name()) && all_hold(&self.selector, |key| namespace.label(key))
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
    use crate::cache::scope::CoverageUnion;

    fn fixed_coverage(namespaces: &Namespaces) -> Coverage {
        let parts = namespaces.0.iter().map(|filter| filter.fixed_coverage());
        let mut union = CoverageUnion::default();
        union.edit(parts.collect(), Vec::new());
        union.coverage()
    }

    #[test]
    fn among_keeps_the_names_that_either_side_of_a_union_allows() {
        let teams = Namespaces::matching(["team-*"]).unwrap();
        let both = teams.union(Namespaces::named(["shop", "web"]));
        let among = both.among(["team-a", "shop", "other"]);
        assert_eq!(among.exact_names(), Some(["shop", "team-a"].into()));
    }

    #[test]
    fn an_exclusion_binds_its_own_side_of_a_union() {
        let most = Namespaces::all().except([" Kube-* "]).unwrap();
        let coverage = fixed_coverage(&most.union(Namespaces::named(["kube-public"])));
        assert!(
            coverage.contains("shop")
                && coverage.contains("kube-public")
                && !coverage.contains("kube-system")
        );
    }

    #[test]
    fn an_empty_list_is_not_all() {
        assert_eq!(
            fixed_coverage(&Namespaces::named([""])),
            Coverage::default()
        );
        assert!(Namespaces::matching([" "]).is_err());
    }
}
