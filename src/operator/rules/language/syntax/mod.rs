//! From the source of an expression to a tree in which every name is resolved.

mod calls;
mod cursor;
mod lexer;
mod parser;

pub(in crate::operator::rules) use self::parser::parse;
