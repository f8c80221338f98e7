//! Regular expressions that are paid for when they are compiled and when they search.

use std::{collections::HashMap, convert::Infallible, ops::Range};

use regex_automata::{
    Input,
    meta::{Config, Regex},
    nfa::thompson::WhichCaptures,
};
use regex_syntax::{
    ast::{self, AssertionKind, Ast, ClassPerl, ClassPerlKind, ClassSetItem, Span},
    hir::{Hir, HirKind},
};

use crate::operator::rules::language::{
    fault::{Fault, excerpt},
    meter::Meter,
};

const MAX_AUTOMATON_BYTES: usize = 10 << 20;
const SEARCH_CACHE_BYTES: usize = 64 << 10;
/// The tables of the compiler, whatever the pattern.
const COMPILER_BYTES: usize = 384 << 10;
/// Building an automaton is slow for its size, and a search adds tables in proportion.
const PASSES_OVER_AUTOMATON: usize = 8;
/// A search follows so many positions of a pattern over one byte in the time of a step.
const POSITIONS_A_STEP: usize = 4;
/// Three bytes, `\pL`, can stand for hundreds of ranges.
const STEPS_A_SOURCE_BYTE: usize = 500;
/// Folding the case of a wide class goes through all its characters.
const STEPS_A_SOURCE_BYTE_IGNORING_CASE: usize = 20_000;

#[derive(Clone)]
pub(in crate::operator::rules::language) struct Pattern {
    regex: Regex,
    /// Its size with every counted repetition written out. At worst a search is at all of them.
    positions: usize,
}

impl Pattern {
    pub fn compile(source: &str, meter: &mut Meter) -> Result<Self, Fault> {
        meter.bytes(COMPILER_BYTES)?;
        let tree = regex_syntax::parse(&in_ascii(source)).map_err(|error| {
            // The lines before the last draw the source.
            let report = error.to_string();
            let cause = report.lines().last().unwrap_or_default();
            Fault::Pattern(excerpt(cause.trim_start_matches("error: ")))
        })?;
        let config = Config::new()
            .nfa_size_limit(Some(MAX_AUTOMATON_BYTES))
            .hybrid_cache_capacity(SEARCH_CACHE_BYTES)
            .which_captures(WhichCaptures::Implicit)
            .onepass(false)
            .backtrack(false);
        let built = Regex::builder().configure(config).build_from_hir(&tree);
        // Giving up took as long as the largest automaton does, so it is as final.
        let regex = built.map_err(|_| Fault::TooCostly)?;
        meter.bytes(SEARCH_CACHE_BYTES + regex.memory_usage() * PASSES_OVER_AUTOMATON)?;
        Ok(Self {
            regex,
            positions: positions(&tree),
        })
    }

    /// The first match from the byte offset `from` on. It is paid for as if it read all the rest.
    pub(super) fn find(
        &self,
        text: &str,
        from: usize,
        meter: &mut Meter,
    ) -> Result<Option<Range<usize>>, Fault> {
        let work = (text.len() - from + 1).saturating_mul(self.positions);
        meter.steps(work.div_ceil(POSITIONS_A_STEP))?;
        let found = self.regex.search(&Input::new(text).range(from..));
        Ok(found.map(|found| found.range()))
    }
}

/// The pattern with `\d`, `\s`, `\w` and `\b` spelt out in ASCII, which is what they mean in
/// Kubernetes. With all of Unicode, `\w{253}` would pass the cost limit.
fn in_ascii(source: &str) -> String {
    let Ok(tree) = ast::parse::Parser::new().parse(source) else {
        return source.into();
    };
    let speller = Speller {
        source,
        copied: 0,
        spelt: String::new(),
    };
    let Ok(spelt) = ast::visit(&tree, speller);
    spelt
}

struct Speller<'a> {
    source: &'a str,
    /// How much of the source `spelt` stands for. Parts are visited from left to right.
    copied: usize,
    spelt: String,
}

impl Speller<'_> {
    fn replace(&mut self, span: &Span, text: &str) {
        self.spelt += &self.source[self.copied..span.start.offset];
        self.spelt += text;
        self.copied = span.end.offset;
    }

    /// Classes may nest, so the same text does inside of one.
    fn replace_class(&mut self, class: &ClassPerl) {
        let negation = if class.negated { "^" } else { "" };
        let members = match class.kind {
            ClassPerlKind::Digit => "0-9",
            ClassPerlKind::Space => r"\t\n\f\r\x20",
            ClassPerlKind::Word => "0-9A-Za-z_",
        };
        self.replace(&class.span, &format!("[{negation}{members}]"));
    }
}

impl ast::Visitor for Speller<'_> {
    type Output = String;
    type Err = Infallible;

    fn visit_pre(&mut self, part: &Ast) -> Result<(), Infallible> {
        match part {
            Ast::ClassPerl(class) => self.replace_class(class),
            Ast::Assertion(assertion) => match assertion.kind {
                AssertionKind::WordBoundary => self.replace(&assertion.span, r"(?-u:\b)"),
                AssertionKind::NotWordBoundary => self.replace(&assertion.span, r"(?-u:\B)"),
                _ => {}
            },
            _ => {}
        }
        Ok(())
    }

    fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> Result<(), Infallible> {
        if let ClassSetItem::Perl(class) = item {
            self.replace_class(class);
        }
        Ok(())
    }

    fn finish(self) -> Result<String, Infallible> {
        Ok(self.spelt + &self.source[self.copied..])
    }
}

fn positions(tree: &Hir) -> usize {
    let sum = |parts: &[Hir]| parts.iter().map(positions).fold(0, usize::saturating_add);
    match tree.kind() {
        HirKind::Empty | HirKind::Class(_) | HirKind::Look(_) => 1,
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Capture(capture) => positions(&capture.sub),
        HirKind::Concat(parts) | HirKind::Alternation(parts) => sum(parts),
        HirKind::Repetition(repetition) => {
            let copies = repetition.max.unwrap_or(repetition.min).max(1) as usize;
            copies
                .saturating_mul(positions(&repetition.sub))
                .saturating_add(1)
        }
    }
}

/// The patterns that one evaluation has compiled from values, so that a loop pays for each once.
#[derive(Default)]
pub(in crate::operator::rules::language) struct Patterns(HashMap<String, Pattern>);

impl Patterns {
    pub(super) fn get(&mut self, source: &str, meter: &mut Meter) -> Result<&Pattern, Fault> {
        meter.bytes(source.len())?;
        if !self.0.contains_key(source) {
            let may_ignore_case = source.contains("(?") && source.contains('i');
            let steps_a_byte = match may_ignore_case {
                true => STEPS_A_SOURCE_BYTE_IGNORING_CASE,
                false => STEPS_A_SOURCE_BYTE,
            };
            meter.steps(source.len().saturating_mul(steps_a_byte))?;
            let pattern = Pattern::compile(source, meter)?;
            self.0.insert(source.into(), pattern);
        }
        Ok(&self.0[source])
    }
}
