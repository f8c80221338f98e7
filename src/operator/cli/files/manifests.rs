//! FollowSets, QuotaRules and SharedQuotas from files.

use std::path::{Path, PathBuf};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::documents::{self, Documents, Limits};
use crate::{
    cache::InvalidScope,
    crds::{FollowSetSpec, QuotaRuleSpec, SharedQuotaSpec},
    operator::rules::{CompileError, Rule},
    quota::shared::{InvalidSpec, SharedLimits},
};

/// Specs that are known to be valid.
#[derive(Default)]
pub(in crate::operator::cli) struct Manifests {
    pub sets: Vec<FollowSetSpec>,
    pub rules: Vec<QuotaRuleSpec>,
    pub shared: Vec<SharedQuotaSpec>,
}

#[derive(Debug, thiserror::Error)]
#[error("{}: {source}", path.display())]
pub(in crate::operator::cli) struct FileError {
    path: PathBuf,
    source: FileFault,
}

#[derive(Debug, thiserror::Error)]
enum FileFault {
    #[error(transparent)]
    Unreadable(#[from] documents::FileFault),
    #[error(transparent)]
    Object(#[from] ObjectError),
    #[error("it holds no FollowSet, QuotaRule or SharedQuota")]
    Empty,
}

#[derive(Debug, thiserror::Error)]
#[error("the {kind} {name}: {source}")]
pub(in crate::operator::cli) struct ObjectError {
    kind: String,
    /// As JSON.
    name: String,
    source: Box<ObjectFault>,
}

#[derive(Debug, thiserror::Error)]
enum ObjectFault {
    #[error("that kind is not FollowSet, QuotaRule or SharedQuota")]
    UnknownKind,
    #[error("it has no spec")]
    NoSpec,
    #[error(transparent)]
    Shape(#[from] serde_json::Error),
    #[error("spec{0} is not a field")]
    UnknownField(String),
    #[error(transparent)]
    Selection(#[from] InvalidScope),
    /// One resource of a set.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Rule(#[from] CompileError),
    #[error(transparent)]
    Shared(#[from] InvalidSpec),
}

impl Manifests {
    /// Reads a file, or standard input for `-`.
    pub fn read(&mut self, path: &Path) -> Result<(), FileError> {
        self.add_file(documents::read(path, Limits::MANIFESTS))
            .map_err(|source| FileError {
                path: path.into(),
                source,
            })
    }

    fn add_file(&mut self, documents: Documents) -> Result<(), FileFault> {
        if let Some(fault) = documents.faults.into_iter().next() {
            return Err(fault.into());
        }
        let before = self.len();
        for document in &documents.values {
            self.add(document)?;
        }
        if self.len() == before {
            return Err(FileFault::Empty);
        }
        Ok(())
    }

    fn len(&self) -> usize {
        self.sets.len() + self.rules.len() + self.shared.len()
    }

    /// Adds an object, or the items of a list. Other kinds are passed over, so that the output of
    /// `helm template` can be piped in.
    pub fn add(&mut self, document: &Value) -> Result<(), ObjectError> {
        let spelt_kind = document["kind"].as_str().unwrap_or_default();
        let kind = spelt_kind.trim().to_lowercase();
        let list = if kind.ends_with("list") {
            &document["items"]
        } else {
            document
        };
        if let Value::Array(items) = list {
            for item in items {
                self.add(item)?;
            }
            return Ok(());
        }
        self.add_object(&kind, document)
            .map_err(|fault| ObjectError {
                kind: spelt_kind.into(),
                name: document["metadata"]["name"].to_string(),
                source: fault.into(),
            })
    }

    fn add_object(&mut self, kind: &str, object: &Value) -> Result<(), ObjectFault> {
        let api_version = object["apiVersion"].as_str().unwrap_or_default();
        match kind {
            "followset" => {
                let set: FollowSetSpec = parse_strictly(&object["spec"])?;
                if let Some((_, status)) = set.selection.expand()?.refused.first() {
                    return Err(ObjectFault::Refused(status.message.clone()));
                }
                self.sets.push(set);
            }
            "quotarule" => {
                let rule = parse_strictly(&object["spec"])?;
                Rule::compile(&rule)?;
                self.rules.push(rule);
            }
            "sharedquota" => {
                let shared = SharedLimits::new("", parse_strictly(&object["spec"])?)?;
                self.shared.push(shared.spec);
            }
            _ if api_version.starts_with("watchkeeper.dev/") => {
                return Err(ObjectFault::UnknownKind);
            }
            _ => {}
        }
        Ok(())
    }
}

/// A misspelt field would silently change the answer. It is found by not surviving a round trip.
fn parse_strictly<T: DeserializeOwned + Serialize>(spec: &Value) -> Result<T, ObjectFault> {
    if !spec.is_object() {
        return Err(ObjectFault::NoSpec);
    }
    let parsed = T::deserialize(spec)?;
    match lost_field(spec, &serde_json::to_value(&parsed)?) {
        Some(path) => Err(ObjectFault::UnknownField(path)),
        None => Ok(parsed),
    }
}

/// The path of the first field that is in `given` and not in `kept`, such as `.resources[0].mod`.
fn lost_field(given: &Value, kept: &Value) -> Option<String> {
    match given {
        Value::Array(items) => items.iter().enumerate().find_map(|(position, item)| {
            let below = lost_field(item, &kept[position])?;
            Some(format!("[{position}]{below}"))
        }),
        Value::Object(fields) => {
            let mut filled = fields.iter().filter(|(_, value)| !is_blank(value));
            filled.find_map(|(name, value)| {
                let below = match kept.get(name) {
                    Some(kept) => lost_field(value, kept)?,
                    None => String::new(),
                };
                Some(format!(".{name}{below}"))
            })
        }
        _ => None,
    }
}

/// These are left out when a spec is written, though their field exists.
fn is_blank(value: &Value) -> bool {
    value.is_null() || value.as_array().is_some_and(Vec::is_empty)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str =
        "kind: FollowSet\nmetadata: {name: a}\nspec:\n  resources:\n  - resource: services\n";

    fn sets(bytes: &[u8]) -> Result<Vec<FollowSetSpec>, FileFault> {
        let mut manifests = Manifests::default();
        manifests.add_file(documents::parse(bytes, Limits::MANIFESTS))?;
        Ok(manifests.sets)
    }

    #[test]
    fn files_as_people_save_them_read_like_clean_ones() {
        let json = serde_saphyr::from_str::<Value>(CLEAN).unwrap();
        let utf16: Vec<u8> = format!("\u{feff}{CLEAN}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        let texts = [
            format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
            format!(
                "---\n# nothing\n---\nkind: Secret\n---\n{CLEAN}  presets:\n  excludeResources: []\n---\n"
            ),
            serde_json::json!({"kind": "List", "items": [json]}).to_string(),
            CLEAN.replace("FollowSet", "followset"),
        ];
        for variant in texts.into_iter().map(String::into_bytes).chain([utf16]) {
            assert_eq!(sets(&variant).unwrap(), sets(CLEAN.as_bytes()).unwrap());
        }
    }

    #[test]
    fn a_file_may_hold_thousands_of_sets() {
        let text = format!("---\n{CLEAN}").repeat(2000);
        assert_eq!(sets(text.as_bytes()).unwrap().len(), 2000);
    }

    #[test]
    fn a_fault_is_named() {
        for (text, cause) in [
            (
                format!("{CLEAN}    labelselector: a\n"),
                "spec.resources[0].labelselector is not a field",
            ),
            (
                format!("{CLEAN}  presets: [workloads]\n"),
                "expected `Workloads`",
            ),
            (format!("{CLEAN}  namespaces:\n"), "namespaces is empty"),
            (format!("{CLEAN}  resources: []\n"), "duplicate"),
            ("kind: Pod\n".into(), "no FollowSet"),
            (
                format!("{CLEAN}---\napiVersion: watchkeeper.dev/v1\nkind: QuotaRules\n"),
                "not FollowSet, QuotaRule or SharedQuota",
            ),
        ] {
            let error = sets(text.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
