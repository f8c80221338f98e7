//! Every function that an expression can call.
//!
//! A new function is one row in the table of its family. It is charged for reading its arguments
//! whole and for what it returns, unless its row says otherwise. One that can do more than a fixed
//! multiple of that pays the rest itself, first. `tests/cost.rs` checks every row.

mod conversions;
mod duration;
mod formatting;
mod library;
mod lists;
mod patterns;
mod quantities;
mod regex;
mod table;
mod text;

pub(super) use self::{
    lists::sorted_by_key,
    regex::{Pattern, Patterns},
    table::{Call, Function},
};

pub(super) fn all() -> impl Iterator<Item = &'static Function> {
    let families: [&[Function]; 8] = [
        conversions::FUNCTIONS,
        duration::FUNCTIONS,
        formatting::FUNCTIONS,
        library::FUNCTIONS,
        lists::FUNCTIONS,
        patterns::FUNCTIONS,
        quantities::FUNCTIONS,
        text::FUNCTIONS,
    ];
    families.into_iter().flatten()
}
