//! The documents of a YAML or JSON file, as people save them.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use serde_json::Value;
use serde_saphyr::{Error as YamlError, budget::BudgetBreach};

/// The file is parsed again for each.
const MAX_REPAIRS: usize = 20;

/// How much one file may hold.
#[derive(Clone, Copy)]
pub(in crate::operator::cli) struct Limits {
    mebibytes: usize,
    /// YAML's scalars, lists and mappings, each of which takes far more memory than its text.
    values: usize,
}

impl Limits {
    /// For what people write.
    pub const MANIFESTS: Self = Self {
        mebibytes: 16,
        values: 2_000_000,
    };
    /// For what `kubectl get -A` prints.
    pub const LISTS: Self = Self {
        mebibytes: 256,
        values: 32_000_000,
    };

    fn bytes(self) -> usize {
        self.mebibytes << 20
    }
}

/// What can be read of a file, and why the rest cannot.
#[derive(Default)]
pub(in crate::operator::cli) struct Documents {
    /// Without the empty ones.
    pub values: Vec<Value>,
    pub faults: Vec<FileFault>,
}

#[derive(Debug, thiserror::Error)]
pub(in crate::operator::cli) enum FileFault {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is larger than {0} MiB; split it into several files")]
    TooLarge(usize),
    #[error("it holds more than {0} values; split it into several files")]
    TooManyValues(usize),
    #[error("it is neither UTF-8 nor UTF-16 text")]
    NotText,
    /// The parser's error without its snippet, which might show a Secret next to the fault.
    #[error("{0}")]
    Yaml(String),
    #[error("none of it is used, as it has too many faults")]
    GivenUp,
}

impl From<FileFault> for Documents {
    fn from(fault: FileFault) -> Self {
        Self {
            values: Vec::new(),
            faults: vec![fault],
        }
    }
}

pub(in crate::operator::cli) fn is_standard_input(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// Reads a file, or standard input for `-`.
pub(in crate::operator::cli) fn read(path: &Path, limits: Limits) -> Documents {
    match read_bytes(path, limits) {
        Ok(bytes) => parse(&bytes, limits),
        Err(fault) => fault.into(),
    }
}

pub(in crate::operator::cli) fn parse(bytes: &[u8], limits: Limits) -> Documents {
    // A byte-order mark overrides UTF-8, as for the UTF-16 that Windows PowerShell writes.
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        return FileFault::NotText.into();
    }
    // Files that were joined with `cat` have a byte-order mark each.
    let text = text
        .trim_start_matches('\u{feff}')
        .replace("\n\u{feff}", "\n")
        .replace("\r\n", "\n");
    let mut documents = match parse_json_stream(&text) {
        Some(values) => Documents {
            values,
            faults: Vec::new(),
        },
        None => parse_and_repair(text, limits),
    };
    documents.values.retain(|value| !value.is_null());
    documents
}

/// JSON values with nothing between them, as jq prints them, are no YAML.
fn parse_json_stream(text: &str) -> Option<Vec<Value>> {
    let stream = serde_json::Deserializer::from_str(text).into_iter();
    stream.collect::<Result<_, _>>().ok()
}

/// Leaves out one bad document after the other, until the rest parses.
fn parse_and_repair(mut text: String, limits: Limits) -> Documents {
    let mut faults = Vec::new();
    for _ in 0..=MAX_REPAIRS {
        let error = match parse_yaml(&text, limits) {
            Ok(values) => return Documents { values, faults },
            Err(error) => error,
        };
        let error = error.without_snippet();
        match error {
            YamlError::Budget {
                breach: BudgetBreach::Nodes { .. },
                ..
            } => return FileFault::TooManyValues(limits.values).into(),
            YamlError::NonFiniteFloat { value, .. } => {
                if let Some(quoted) = with_quotes(&text, value) {
                    text = quoted;
                    continue;
                }
            }
            _ => {}
        }
        faults.push(FileFault::Yaml(describe(error)));
        let Some(location) = error.location() else {
            break;
        };
        let rest = without_document(&text, location.line());
        if rest == text {
            break;
        }
        text = rest;
    }
    faults.push(FileFault::GivenUp);
    Documents {
        values: Vec::new(),
        faults,
    }
}

/// A hash such as `12e3456` is too large for a number, so to kubectl it is text and needs no
/// quotes. The parser takes it for infinity.
fn with_quotes(text: &str, hash: &str) -> Option<String> {
    let bare = format!(" {hash}\n");
    if !hash.starts_with(|first: char| first.is_ascii_digit()) || !text.contains(&bare) {
        return None;
    }
    Some(text.replace(&bare, &format!(" '{hash}'\n")))
}

/// Empties the lines of the document with a fault at this line, so that the others keep their
/// numbers. A fault that shows at a bare `---` is something that the document before left open.
fn without_document(text: &str, line: u64) -> String {
    let mut lines: Vec<&str> = text.lines().collect();
    let mut at = (line as usize).min(lines.len()).saturating_sub(1);
    if lines.get(at).is_some_and(|line| line.trim_end() == "---") {
        at = at.saturating_sub(1);
    }
    let starts_document = |number: &usize| {
        let rest = lines[*number].strip_prefix("---");
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with([' ', '\t']))
    };
    let start = (0..lines.len().min(at + 1)).rfind(starts_document);
    let end = (at + 1..lines.len()).find(starts_document);
    let document = start.unwrap_or(0)..end.unwrap_or(lines.len());
    lines[document].fill("");
    lines.join("\n") + "\n"
}

fn parse_yaml(text: &str, limits: Limits) -> Result<Vec<Value>, YamlError> {
    // The parser's own limits would refuse a thousand sets.
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_nodes: limits.values,
            max_documents: limits.values,
            max_events: 4 * limits.values,
            max_total_scalar_bytes: 4 * limits.bytes(),
        },
        // As in `defaultMode: 0644`.
        legacy_octal_numbers: true,
    };
    serde_saphyr::from_multiple_with_options(text, options)
}

/// The parser's own words, but where they would quote a value or speak of its options.
fn describe(error: &YamlError) -> String {
    let fault = match error {
        YamlError::NonFiniteFloat { .. } => {
            "a number is not finite; if it is text, put it in quotes"
        }
        YamlError::DuplicateMappingKey { .. } => "a duplicate key",
        _ => return error.to_string(),
    };
    match error.location() {
        Some(location) => format!("line {}: {fault}", location.line()),
        None => fault.into(),
    }
}

fn read_bytes(path: &Path, limits: Limits) -> Result<Vec<u8>, FileFault> {
    let input: Box<dyn Read> = if is_standard_input(path) {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path)?)
    };
    let mut bytes = Vec::new();
    input
        .take(limits.bytes() as u64 + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() > limits.bytes() {
        return Err(FileFault::TooLarge(limits.mebibytes));
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn parse(bytes: &[u8]) -> Documents {
        super::parse(bytes, Limits::MANIFESTS)
    }

    #[test]
    fn too_many_values_are_refused_as_such() {
        let limits = Limits {
            values: 4,
            ..Limits::MANIFESTS
        };
        assert!(super::parse(b"[a, b, c]", limits).faults.is_empty());
        assert!(matches!(
            super::parse(b"[a, b, c, d]", limits).faults[..],
            [FileFault::TooManyValues(4)]
        ));
    }

    #[test]
    fn scalars_are_read_as_kubectl_reads_them() {
        let read = parse(b"mode: 0644\r\npaid: yes\r\ncommit: 12e3456\r\nall:\r\n- 7e999\r\n");
        assert_eq!(
            read.values,
            [json!({"mode": 420, "paid": true, "commit": "12e3456", "all": ["7e999"]})]
        );
    }

    #[test]
    fn bytes_that_are_no_text_are_refused() {
        assert!(matches!(
            parse(b"kind: \xff").faults[..],
            [FileFault::NotText]
        ));
    }

    #[test]
    fn json_values_need_nothing_between_them() {
        let read = parse(b"{\"a\": 1}\n{\n\t\"a\": 2\n}\n");
        assert_eq!(json!(read.values), json!([{"a": 1}, {"a": 2}]));
    }

    #[test]
    fn a_bad_document_leaves_the_others() {
        for bad in ["b: [1", "b: 'open", "b: 1\nb: 2", "b: 1\n c: 2", "b: *x"] {
            let read = parse(format!("a: 1\n---\n{bad}\n---\na: 2\n---\n{bad}\n").as_bytes());
            assert_eq!(json!(read.values), json!([{"a": 1}, {"a": 2}]), "{bad}");
            assert_eq!(read.faults.len(), 2, "{bad}");
        }
    }

    #[test]
    fn a_later_fault_has_its_line_in_the_file() {
        let read = parse(b"a: 1\na: 2\n---\nb: 1\nb: 2\n");
        assert!(read.faults[1].to_string().contains("line 5"));
    }

    #[test]
    fn a_fault_does_not_quote_the_value() {
        for value in [
            "*hunter2",
            "!hunter2! x",
            "!!int hunter2",
            "!!float hunter2",
            "!!bool hunter2",
            "!!binary hunter2",
            "\"hunter2",
            "hunter2: x",
            "[2e9992]",
            "{hunter2, hunter2}",
        ] {
            let read = parse(format!("stringData:\n  password: {value}\n").as_bytes());
            let said = Vec::from_iter(read.faults.iter().map(ToString::to_string)).concat();
            assert!(
                !said.contains("hunter2") && !said.contains("9992"),
                "{said}"
            );
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_text_gives_a_bounded_number_of_faults(text in "(---|\n|\r|a: |[ \\[\\]{}'\"*&é-]){0,60}") {
            prop_assert!(parse(text.as_bytes()).faults.len() <= MAX_REPAIRS + 2);
        }
    }
}
