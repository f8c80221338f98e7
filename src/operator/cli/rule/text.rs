//! A report as people read it.

use std::io::{self, Write};

use super::report::{ObjectReport, Position, Problem, Report, RuleReport};
use crate::operator::cli::output::{amount_text, write_table};

/// The JSON has them all.
const MAX_VALUES_SHOWN: usize = 10;
/// How much of a long line is shown on each side of the caret.
const CONTEXT_CHARS: usize = 60;

pub(super) fn write(
    report: &Report<'_>,
    has_objects: bool,
    out: &mut impl Write,
) -> io::Result<()> {
    for rule in &report.rules {
        write_rule(rule, has_objects, out)?;
        writeln!(out)?;
    }
    if !report.totals.is_empty() {
        let mut rows = vec![["NAMESPACE", "KEY", "TOTAL"].map(String::from).to_vec()];
        for total in &report.totals {
            let amount = amount_text(total.total);
            rows.push([total.namespace, total.key, &amount].map(printable).into());
        }
        write_table(&rows, out)?;
        writeln!(out)?;
    }
    if !report.unmatched.is_empty() {
        let kinds = report.unmatched.iter();
        let kinds: Vec<_> = kinds
            .map(|(kind, count)| format!("{count} {}", printable(kind)))
            .collect();
        writeln!(out, "matched by no rule: {}", kinds.join(", "))?;
    }
    write_summary(report, out)
}

fn write_rule(rule: &RuleReport<'_>, has_objects: bool, out: &mut impl Write) -> io::Result<()> {
    let name = match rule.name {
        "" => "a rule with no name".into(),
        name => printable(name),
    };
    if !rule.problems.is_empty() {
        writeln!(out, "{name}: invalid, in {}", printable(rule.file))?;
        for problem in &rule.problems {
            write_problem(problem, "  ", out)?;
        }
        return Ok(());
    }
    let resource = printable(rule.resource.trim());
    writeln!(out, "{name}: {} from {resource}", rule.key)?;
    if let Some(warning) = rule.warning {
        writeln!(out, "  warning: {warning}")?;
    }
    if has_objects && rule.objects.is_empty() {
        return writeln!(out, "  no object matched");
    }
    let id =
        |object: &ObjectReport<'_>| printable(&format!("{}/{}", object.namespace, object.name));
    let widths = rule.objects.iter().map(|object| id(object).chars().count());
    // No valid name is longer, and a formatter takes no width beyond 16 bits.
    let width = widths.max().unwrap_or(0).min(320);
    for object in &rule.objects {
        writeln!(out, "  {:width$}   {}", id(object), outcome(object))?;
        if let Some(gap) = &object.undecided {
            writeln!(out, "    it counts until its status decides")?;
            write_problem(gap, "    ", out)?;
        }
        if let Some(problem) = &object.problem {
            write_problem(problem, "    ", out)?;
        }
    }
    Ok(())
}

fn outcome(object: &ObjectReport<'_>) -> String {
    let Some(amount) = object.amount else {
        return format!("cannot be counted, in {}", printable(object.file));
    };
    if object.excluded {
        return "0, as where is false".into();
    }
    if object.distinct.is_empty() {
        return amount.to_string();
    }
    let shown = object.distinct.iter().take(MAX_VALUES_SHOWN);
    let mut values: Vec<_> = shown.map(|value| format!("{value:?}")).collect();
    if object.distinct.len() > MAX_VALUES_SHOWN {
        values.push("...".into());
    }
    format!("{}: {}", object.distinct.len(), values.join(", "))
}

fn write_problem(problem: &Problem, indent: &str, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "{indent}{}", printable(&problem.message))?;
    if let Some(position) = &problem.position {
        for line in with_caret(position) {
            writeln!(out, "{indent}  {line}")?;
        }
    }
    Ok(())
}

/// A line of an expression, cut so that no terminal wraps it, and a line with a caret.
fn with_caret(position: &Position) -> [String; 2] {
    let line: Vec<char> = printable(&position.text).chars().collect();
    let caret = position.column.saturating_sub(1).min(line.len());
    let start = caret.saturating_sub(CONTEXT_CHARS);
    let end = line.len().min(start + 2 * CONTEXT_CHARS);
    let before = if start > 0 { "..." } else { "" };
    let after = if end < line.len() { "..." } else { "" };
    let shown = String::from_iter(&line[start..end]);
    [
        format!("{before}{}{after}", shown.trim_end()),
        format!("{}^", " ".repeat(before.len() + caret - start)),
    ]
}

fn write_summary(report: &Report<'_>, out: &mut impl Write) -> io::Result<()> {
    let rules = report.rules.iter();
    let objects = rules.clone().flat_map(|rule| &rule.objects);
    let invalid = rules.filter(|rule| !rule.problems.is_empty()).count();
    let valid = report.rules.len() - invalid;
    let failed = objects.clone().filter(|object| object.problem.is_some());
    let failed = failed.count();
    let counted = objects.count() - failed;
    writeln!(
        out,
        "rules: {valid} valid, {invalid} invalid; matches: {counted} counted, {failed} failed"
    )
}

/// Text from a file, with a space for each character that a terminal would act on.
pub(super) fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
