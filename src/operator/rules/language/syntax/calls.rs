//! What the name in a call stands for, and whether the call fits it.

use std::ops::RangeInclusive;

use crate::operator::rules::language::{
    fault::SyntaxFault,
    functions::{self, Pattern},
    meter::Meter,
    operators::Access,
    tree::{Kind, MacroKind, Node},
};

const MIN_SIMILARITY: f64 = 0.7;

/// How a macro is written.
pub(super) struct Form {
    name: &'static str,
    pub kind: MacroKind,
    pub variables: RangeInclusive<usize>,
    pub takes_filter: bool,
    pub usage: &'static str,
}

#[rustfmt::skip]
static FORMS: [Form; 13] = [
    Form::new("all", MacroKind::All, 1..=2, "list.all(x, condition)"),
    Form::new("exists", MacroKind::Exists, 1..=2, "list.exists(x, condition)"),
    Form::new("exists_one", MacroKind::ExistsOne, 1..=2, "list.exists_one(x, condition)"),
    Form::new("existsOne", MacroKind::ExistsOne, 1..=2, "list.existsOne(i, x, condition)"),
    Form::new("filter", MacroKind::Filter, 1..=1, "list.filter(x, condition)"),
    Form::new("sortBy", MacroKind::SortBy, 1..=1, "list.sortBy(x, key)"),
    Form::new("optMap", MacroKind::OptMap, 1..=1, "optional.optMap(x, value)"),
    Form::new("optFlatMap", MacroKind::OptFlatMap, 1..=1, "optional.optFlatMap(x, optional)"),
    Form::new("cel.bind", MacroKind::Bind, 1..=1, "cel.bind(x, value, result)"),
    Form::filtering("map", MacroKind::Map, 1..=1, "list.map(x, [condition,] value)"),
    Form::filtering("transformList", MacroKind::Map, 2..=2,
        "list.transformList(i, x, [condition,] value)"),
    Form::filtering("transformMap", MacroKind::TransformMap, 2..=2,
        "map.transformMap(k, v, [condition,] value)"),
    Form::filtering("transformMapEntry", MacroKind::TransformMapEntry, 2..=2,
        "map.transformMapEntry(k, v, [condition,] {key: value})"),
];

impl Form {
    const fn new(
        name: &'static str,
        kind: MacroKind,
        variables: RangeInclusive<usize>,
        usage: &'static str,
    ) -> Self {
        Self {
            name,
            kind,
            variables,
            takes_filter: false,
            usage,
        }
    }

    const fn filtering(
        name: &'static str,
        kind: MacroKind,
        variables: RangeInclusive<usize>,
        usage: &'static str,
    ) -> Self {
        Self {
            takes_filter: true,
            ..Self::new(name, kind, variables, usage)
        }
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        FORMS.iter().find(|form| form.name == name)
    }
}

fn names() -> impl Iterator<Item = &'static str> {
    let functions = functions::all().map(|function| function.name);
    let macros = FORMS.iter().map(|form| form.name);
    functions.chain(macros).chain(["has", "or", "orValue"])
}

pub(super) fn exists(name: &str) -> bool {
    names().any(|known| known == name)
}

/// Whether it is the first part of a name such as `sets.contains`.
pub(super) fn is_library(name: &str) -> bool {
    let mut qualified = names().filter_map(|known| known.split_once('.'));
    qualified.any(|(library, _)| library == name)
}

/// A call that is no macro. `patterns` pays for a literal pattern, which is compiled here.
pub(super) fn resolve(
    name: &str,
    arguments: Vec<Node>,
    patterns: &mut Meter,
) -> Result<Kind, SyntaxFault> {
    match name {
        "has" => return presence(arguments),
        "or" => return fallback(arguments, false, "optional.or(optional)"),
        "orValue" => return fallback(arguments, true, "optional.orValue(value)"),
        _ => {}
    }
    let function = functions::all().find(|function| function.name == name);
    let function = function.ok_or_else(|| unknown(name))?;
    if !function.arity.contains(&arguments.len()) {
        return Err(SyntaxFault::Arity(function.usage));
    }
    let mut pattern = None;
    if function.takes_pattern()
        && let Some(source) = arguments.get(1).and_then(Node::as_text)
    {
        let compiled = Pattern::compile(source, patterns);
        pattern = Some(compiled.map_err(|fault| SyntaxFault::Pattern(fault.to_string()))?);
    }
    Ok(Kind::Call {
        function,
        arguments,
        pattern,
    })
}

fn presence(arguments: Vec<Node>) -> Result<Kind, SyntaxFault> {
    match <[Node; 1]>::try_from(arguments).map(|[field]| field.kind) {
        Ok(Kind::Access {
            mode: Access::Required,
            container,
            key,
        }) => Ok(Kind::Access {
            mode: Access::Presence,
            container,
            key,
        }),
        _ => Err(SyntaxFault::HasWithoutField),
    }
}

fn fallback(arguments: Vec<Node>, unwraps: bool, usage: &'static str) -> Result<Kind, SyntaxFault> {
    let Ok([optional, fallback]) = <[Node; 2]>::try_from(arguments) else {
        return Err(SyntaxFault::Arity(usage));
    };
    Ok(Kind::Fallback {
        optional: optional.into(),
        fallback: fallback.into(),
        unwraps,
    })
}

fn unknown(name: &str) -> SyntaxFault {
    let nearest = names()
        .map(|known| (strsim::normalized_damerau_levenshtein(name, known), known))
        .max_by(|left, right| left.0.total_cmp(&right.0));
    match nearest {
        Some((similarity, similar)) if similarity >= MIN_SIMILARITY => {
            let name = name.into();
            SyntaxFault::MisspeltFunction { name, similar }
        }
        _ => SyntaxFault::UnknownFunction(name.into()),
    }
}
