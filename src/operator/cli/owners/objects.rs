//! The objects that a command line names, in kubectl's forms.

use std::sync::Arc;

use crate::{
    BoxError,
    cache::{Entry, LabelSelector, Mode, Query, Scope},
    cluster::Cluster,
    connection::Served,
    owners::{self, ObjectId},
};

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Error {
    #[error("name objects as TYPE/NAME or as TYPE NAME, such as pod/web-0, and do not mix the two")]
    Malformed,
    #[error("a name goes with neither --selector nor --all-namespaces")]
    NameInList,
}

/// A type as it was typed, and one name or else all objects.
#[derive(Debug, PartialEq)]
pub(super) struct Wanted<'a> {
    pub kind: &'a str,
    pub name: Option<&'a str>,
}

/// Takes `TYPE/NAME...`, or `TYPE[,TYPE...]` and any names.
pub(super) fn parse(words: &[String]) -> Result<Vec<Wanted<'_>>, Error> {
    let (first, names) = words.split_first().ok_or(Error::Malformed)?;
    let mut all = Vec::new();
    if first.contains('/') {
        for word in words {
            let (kind, name) = word.split_once('/').ok_or(Error::Malformed)?;
            all.push(Wanted {
                kind,
                name: Some(name),
            });
        }
    } else {
        for kind in first.split(',') {
            all.extend(names.iter().map(|name| Wanted {
                kind,
                name: Some(name),
            }));
            all.extend(names.is_empty().then_some(Wanted { kind, name: None }));
        }
    }
    let is_malformed = |part: &str| part.is_empty() || part.contains('/');
    if all
        .iter()
        .any(|one| is_malformed(one.kind) || one.name.is_some_and(is_malformed))
    {
        return Err(Error::Malformed);
    }
    Ok(all)
}

/// Where objects are looked for.
pub(super) struct Finder<'a> {
    pub cluster: &'a Cluster,
    /// `None` is all of them.
    pub namespace: Option<&'a str>,
    pub labels: Option<&'a LabelSelector>,
}

impl Finder<'_> {
    /// Their metadata. `None` if a name does not exist, which it says on standard error.
    pub async fn find(&self, wanted: &Wanted<'_>) -> Result<Option<Vec<Entry>>, BoxError> {
        let discovery = self.cluster.connection().discovery();
        let served = discovery.search(wanted.kind).await?;
        let Some(name) = wanted.name else {
            return Ok(Some(self.list(&served).await?));
        };
        let (Some(namespace), None) = (self.namespace, self.labels) else {
            return Err(Error::NameInList.into());
        };
        let namespace = if served.namespaced { namespace } else { "" };
        let scope = Scope::all().mode(Mode::Metadata);
        let view = self
            .cluster
            .cache()
            .live_resource(served.name.clone(), scope);
        let found = view.read_one(namespace, name).await?;
        if found.is_none() {
            let id = ObjectId::new(&served.api_version(), &served.kind, namespace, name);
            let error = owners::Error::NotFound(id.into());
            match namespace {
                "" => eprintln!("watchkeeper: {error}"),
                _ => eprintln!("watchkeeper: {error} in the namespace {namespace}"),
            }
        }
        Ok(found.map(|entry| vec![entry]))
    }

    pub async fn list(&self, served: &Arc<Served>) -> Result<Vec<Entry>, crate::cache::Error> {
        let namespace = self.namespace.filter(|_| served.namespaced);
        let scope = namespace
            .map_or(Scope::all(), Scope::namespace)
            .labels(self.labels.cloned().unwrap_or_default())
            .mode(Mode::Metadata);
        let view = self
            .cluster
            .cache()
            .live_resource(served.name.clone(), scope);
        view.read(&Query::all()).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(line: &str) -> Result<String, Error> {
        let words = Vec::from_iter(line.split(' ').map(String::from));
        let text = |one: Wanted<'_>| format!("{}/{}", one.kind, one.name.unwrap_or("*"));
        Ok(Vec::from_iter(parse(&words)?.into_iter().map(text)).join(" "))
    }

    #[test]
    fn kubectls_forms_are_taken() {
        for (line, meant) in [
            ("pods", "pods/*"),
            ("po,sts", "po/* sts/*"),
            ("pod a b", "pod/a pod/b"),
            ("pod,svc a", "pod/a svc/a"),
            ("pod/a sts/b", "pod/a sts/b"),
        ] {
            assert_eq!(parsed(line).as_deref(), Ok(meant));
        }
    }

    #[test]
    fn mixed_and_empty_forms_are_refused() {
        for line in ["pod/a b", "pod a/b", "pod/", "/a", "pod/a/b", "pod,"] {
            assert_eq!(parsed(line), Err(Error::Malformed), "{line}");
        }
    }
}
