//! FollowSets and QuotaRules from files, as people save them.

use std::{io::Read, path::Path};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::operator::{FollowSetSpec, QuotaRuleSpec, rules::Rule};

const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub(super) struct Manifests {
    pub sets: Vec<FollowSetSpec>,
    pub rules: Vec<QuotaRuleSpec>,
}

impl Manifests {
    /// Reads a file, or standard input for `-`. Other kinds are passed over, so `helm template` can be piped in.
    pub fn read(&mut self, path: &Path) -> Result<(), String> {
        let mut bytes = Vec::new();
        let read = match path.to_str() {
            Some("-") => std::io::stdin()
                .take(MAX_FILE_BYTES + 1)
                .read_to_end(&mut bytes),
            _ => std::fs::File::open(path)
                .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)),
        };
        read.map_err(|error| error.to_string())
            .and_then(|_| self.parse(&bytes))
            .map_err(|cause| format!("{}: {cause}", path.display()))
    }

    fn parse(&mut self, bytes: &[u8]) -> Result<(), String> {
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err("it is larger than 16 MiB".into());
        }
        let before = self.sets.len() + self.rules.len();
        // A snippet of the file might show a Secret that stands next to the fault.
        let documents = serde_saphyr::from_multiple(&decode(bytes)?)
            .map_err(|error| error.without_snippet().to_string())?;
        documents
            .into_iter()
            .try_for_each(|document| self.take(document))?;
        if self.sets.len() + self.rules.len() == before {
            Err("it holds no FollowSet and no QuotaRule".into())
        } else {
            Ok(())
        }
    }

    pub fn take(&mut self, document: Value) -> Result<(), String> {
        let kind = document["kind"]
            .as_str()
            .unwrap_or_default()
            .trim()
            .to_lowercase();
        let items = document.as_array().or(document["items"]
            .as_array()
            .filter(|_| kind.ends_with("list")));
        if let Some(items) = items {
            return items.iter().try_for_each(|item| self.take(item.clone()));
        }
        let within = |cause: String| {
            format!(
                "the {} {}: {cause}",
                document["kind"].as_str().unwrap_or_default(),
                document["metadata"]["name"]
            )
        };
        match &*kind {
            "followset" => {
                let set: FollowSetSpec = strictly(&document["spec"]).map_err(within)?;
                let refused = set
                    .selection
                    .expand()
                    .map_err(|error| within(error.to_string()))?
                    .refused;
                refused
                    .into_iter()
                    .next()
                    .map_or(Ok(()), |(_, status)| Err(within(status.message)))?;
                self.sets.push(set);
            }
            "quotarule" => {
                let rule = strictly(&document["spec"]).map_err(within)?;
                Rule::compile(&rule).map_err(within)?;
                self.rules.push(rule);
            }
            _ if document["apiVersion"]
                .as_str()
                .is_some_and(|version| version.starts_with("watchkeeper.dev/")) =>
            {
                return Err(within(
                    "that kind is neither FollowSet nor QuotaRule".into(),
                ));
            }
            _ => {}
        }
        Ok(())
    }
}

/// UTF-8, or the UTF-16 that Windows PowerShell writes.
fn decode(bytes: &[u8]) -> Result<String, String> {
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(
            &rest
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(unit)
                .collect::<Vec<_>>(),
        )
        .ok()
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        _ => String::from_utf8(bytes.into()).ok(),
    };
    // Files that were joined with `cat` have a byte-order mark each.
    Ok(text
        .ok_or("it is neither UTF-8 nor UTF-16 text")?
        .trim_start_matches('\u{feff}')
        .replace("\n\u{feff}", "\n"))
}

/// A misspelt field would silently change the answer. It is found by not surviving a round trip.
fn strictly<T: DeserializeOwned + Serialize>(spec: &Value) -> Result<T, String> {
    if !spec.is_object() {
        return Err("it has no spec".into());
    }
    let parsed = T::deserialize(spec).map_err(|error| error.to_string())?;
    let kept = serde_json::to_value(&parsed).map_err(|error| error.to_string())?;
    lost_field(spec, &kept).map_or(Ok(parsed), |path| Err(format!("spec{path} is not a field")))
}

fn lost_field(given: &Value, kept: &Value) -> Option<String> {
    let is_blank = |value: &Value| value.is_null() || value.as_array().is_some_and(Vec::is_empty);
    match given {
        Value::Array(items) => items
            .iter()
            .enumerate()
            .find_map(|(at, item)| Some(format!("[{at}]{}", lost_field(item, &kept[at])?))),
        Value::Object(fields) => fields
            .iter()
            .filter(|(_, value)| !is_blank(value))
            .find_map(|(name, value)| {
                Some(format!(
                    ".{name}{}",
                    kept.get(name)
                        .map_or(Some(String::new()), |kept| lost_field(value, kept))?
                ))
            }),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str =
        "kind: FollowSet\nmetadata: {name: a}\nspec:\n  resources:\n  - resource: services\n";

    fn sets(bytes: &[u8]) -> Result<Vec<FollowSetSpec>, String> {
        let mut manifests = Manifests::default();
        manifests.parse(bytes).map(|()| manifests.sets)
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
                "neither FollowSet nor",
            ),
        ] {
            let error = sets(text.as_bytes()).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
