//! The grammar, by recursive descent: one method for each level of precedence.

use super::{
    calls::{self, Form},
    cursor::Cursor,
    lexer::TokenKind,
};
use crate::operator::rules::language::{
    fault::{MAX_DEPTH, SyntaxError, SyntaxFault},
    meter::Meter,
    operators::{Access, Operator},
    tree::{Element, Kind, Macro, MacroKind, Node, Reads},
    value::Value,
};

/// From the loosest to the tightest.
const PRECEDENCE: [&[Operator]; 3] = [
    &[
        Operator::Equal,
        Operator::NotEqual,
        Operator::Less,
        Operator::LessOrEqual,
        Operator::Greater,
        Operator::GreaterOrEqual,
        Operator::In,
    ],
    &[Operator::Add, Operator::Subtract],
    &[Operator::Multiply, Operator::Divide, Operator::Remainder],
];

const TYPES: [&str; 11] = [
    "bool",
    "bytes",
    "double",
    "int",
    "list",
    "map",
    "null_type",
    "optional_type",
    "string",
    "type",
    "uint",
];

type Parsed = Result<Node, SyntaxError>;

pub(in crate::operator::rules) fn parse(source: &str) -> Parsed {
    let mut parser = Parser {
        cursor: Cursor::new(source)?,
        variables: vec![("object", Reads::WHOLE_OBJECT)],
        nesting: 0,
        patterns: Meter::new(None),
    };
    let tree = parser.expression()?;
    if *parser.cursor.peek(0) != TokenKind::End {
        return Err(parser.cursor.unexpected("an operator"));
    }
    Ok(tree)
}

struct Parser<'a> {
    cursor: Cursor<'a>,
    /// Those in scope, in the order in which the evaluator will hold them.
    variables: Vec<(&'a str, Reads)>,
    /// How many expressions are open. Its limit bounds this parser's stack, as the limit on the
    /// depth of a node bounds the evaluator's.
    nesting: usize,
    /// What the literal patterns have cost together.
    patterns: Meter,
}

impl<'a> Parser<'a> {
    /// A node that reaches from `start` to the last token taken.
    fn node(&self, kind: Kind, start: usize, at: usize) -> Parsed {
        let node = Node::new(kind, at, start..self.cursor.end());
        if node.depth > MAX_DEPTH {
            return Err(SyntaxFault::TooDeep.at(at));
        }
        Ok(node)
    }

    fn expression(&mut self) -> Parsed {
        if self.nesting == MAX_DEPTH {
            return Err(SyntaxFault::TooDeep.at(self.cursor.at()));
        }
        self.nesting += 1;
        let node = self.conditional();
        self.nesting -= 1;
        node
    }

    fn conditional(&mut self) -> Parsed {
        let start = self.cursor.at();
        let condition = self.disjunction()?;
        let at = self.cursor.at();
        if !self.cursor.take("?") {
            return Ok(condition);
        }
        let then = self.expression()?;
        self.cursor.expect(":")?;
        let kind = Kind::Conditional {
            condition: condition.into(),
            then: then.into(),
            otherwise: self.expression()?.into(),
        };
        self.node(kind, start, at)
    }

    fn disjunction(&mut self) -> Parsed {
        self.joined("||", Kind::Any, Self::conjunction)
    }

    fn conjunction(&mut self) -> Parsed {
        self.joined("&&", Kind::All, |parser| parser.binary(0))
    }

    fn joined(
        &mut self,
        symbol: &'static str,
        kind: fn(Vec<Node>) -> Kind,
        part: fn(&mut Self) -> Parsed,
    ) -> Parsed {
        let start = self.cursor.at();
        let first = part(self)?;
        if !self.cursor.sees(0, symbol) {
            return Ok(first);
        }
        let at = self.cursor.at();
        let mut parts = vec![first];
        while self.cursor.take(symbol) {
            parts.push(part(self)?);
        }
        self.node(kind(parts), start, at)
    }

    fn binary(&mut self, level: usize) -> Parsed {
        let Some(operators) = PRECEDENCE.get(level) else {
            return self.unary();
        };
        let start = self.cursor.at();
        let mut left = self.binary(level + 1)?;
        while let TokenKind::Symbol(word) | TokenKind::Name(word) = *self.cursor.peek(0)
            && let Some(operator) = operators.iter().find(|known| known.symbol() == word)
        {
            let at = self.cursor.at();
            self.cursor.skip(1);
            let right = self.binary(level + 1)?;
            let kind = Kind::Binary(*operator, left.into(), right.into());
            left = self.node(kind, start, at)?;
        }
        Ok(left)
    }

    fn unary(&mut self) -> Parsed {
        let mut prefixes = Vec::new();
        loop {
            let kind: fn(Box<Node>) -> Kind = match (self.cursor.peek(0), self.cursor.peek(1)) {
                // That sign is part of the number.
                (TokenKind::Symbol("-"), TokenKind::Digits(_)) => break,
                (TokenKind::Symbol("-"), _) => Kind::Negate,
                (TokenKind::Symbol("!"), _) => Kind::Not,
                _ => break,
            };
            prefixes.push((kind, self.cursor.at()));
            self.cursor.skip(1);
        }
        let mut node = self.member()?;
        for (kind, at) in prefixes.into_iter().rev() {
            node = self.node(kind(node.into()), at, at)?;
        }
        Ok(node)
    }

    /// A primary expression, and the fields, indexes and methods that follow it.
    fn member(&mut self) -> Parsed {
        let start = self.cursor.at();
        let mut node = self.primary()?;
        loop {
            if self.cursor.take(".") {
                node = self.field_or_method(node, start)?;
            } else if self.cursor.take("[") {
                node = self.index(node, start)?;
            } else {
                return Ok(node);
            }
        }
    }

    fn access_mode(&mut self) -> Access {
        if self.cursor.take("?") {
            Access::Optional
        } else {
            Access::Required
        }
    }

    fn field_or_method(&mut self, receiver: Node, start: usize) -> Parsed {
        let mode = self.access_mode();
        let at = self.cursor.at();
        let name = self.cursor.expect_name("a field")?;
        let kind = if mode == Access::Required && self.cursor.take("(") {
            self.call(name, at, Some(receiver))?
        } else {
            Kind::Access {
                mode,
                container: receiver.into(),
                key: self.node(Kind::Literal(name.into()), at, at)?.into(),
            }
        };
        self.node(kind, start, at)
    }

    fn index(&mut self, container: Node, start: usize) -> Parsed {
        let mode = self.access_mode();
        let at = self.cursor.at();
        let kind = Kind::Access {
            mode,
            container: container.into(),
            key: self.expression()?.into(),
        };
        self.cursor.expect("]")?;
        self.node(kind, start, at)
    }

    fn primary(&mut self) -> Parsed {
        let at = self.cursor.at();
        let kind = match self.cursor.peek(0).clone() {
            TokenKind::Name(name) => return self.named(name),
            // It says that the name is a full one, as all are here.
            TokenKind::Symbol(".") if matches!(self.cursor.peek(1), TokenKind::Name(_)) => {
                self.cursor.skip(1);
                return self.primary();
            }
            TokenKind::Symbol("(") => {
                self.cursor.skip(1);
                let inner = self.expression()?;
                self.cursor.expect(")")?;
                return Ok(inner);
            }
            TokenKind::Symbol("[") => self.list()?,
            TokenKind::Symbol("{") => self.map()?,
            TokenKind::Symbol("-") | TokenKind::Digits(_) => self.int()?,
            TokenKind::Literal(value) => {
                self.cursor.skip(1);
                Kind::Literal(value)
            }
            _ => return Err(self.cursor.unexpected("a value")),
        };
        self.node(kind, at, at)
    }

    fn int(&mut self) -> Result<Kind, SyntaxError> {
        let at = self.cursor.at();
        let sign = if self.cursor.take("-") { -1 } else { 1 };
        let TokenKind::Digits(digits) = *self.cursor.peek(0) else {
            return Err(self.cursor.unexpected("a number"));
        };
        self.cursor.skip(1);
        match i64::try_from(sign * i128::from(digits)) {
            Ok(number) => Ok(Kind::Literal(Value::Int(number))),
            Err(_) => Err(SyntaxFault::Number.at(at)),
        }
    }

    /// Items with commas between them, and the bracket that closes them.
    fn until<T>(
        &mut self,
        closing: &'static str,
        item: fn(&mut Self) -> Result<T, SyntaxError>,
    ) -> Result<Vec<T>, SyntaxError> {
        let mut items = Vec::new();
        while !self.cursor.take(closing) {
            items.push(item(self)?);
            if !self.cursor.sees(0, closing) && !self.cursor.take(",") {
                return Err(self.cursor.unexpected(&format!("\",\" or {closing:?}")));
            }
        }
        Ok(items)
    }

    fn list(&mut self) -> Result<Kind, SyntaxError> {
        self.cursor.expect("[")?;
        let elements = self.until("]", |parser| {
            let is_optional = parser.cursor.take("?");
            let value = parser.expression()?;
            Ok(Element { value, is_optional })
        })?;
        // A constant is built once, and not at every turn of a loop.
        let constant = |element: &Element| match &element.value.kind {
            Kind::Literal(value) if !element.is_optional => Some(value.clone()),
            _ => None,
        };
        Ok(match elements.iter().map(constant).collect() {
            Some(items) => Kind::Literal(Value::list(items)),
            None => Kind::List(elements),
        })
    }

    fn map(&mut self) -> Result<Kind, SyntaxError> {
        self.cursor.expect("{")?;
        let entries = self.until("}", |parser| {
            let is_optional = parser.cursor.take("?");
            let key = parser.expression()?;
            parser.cursor.expect(":")?;
            let value = parser.expression()?;
            Ok((key, Element { value, is_optional }))
        })?;
        Ok(Kind::Map(entries))
    }

    /// A function, a variable or a constant.
    fn named(&mut self, name: &'a str) -> Parsed {
        let at = self.cursor.at();
        self.cursor.skip(1);
        if self.cursor.take("(") {
            let kind = self.call(name, at, None)?;
            return self.node(kind, at, at);
        }
        if let Some(slot) = self.variables.iter().rposition(|known| known.0 == name) {
            let mut node = self.node(Kind::Variable(slot), at, at)?;
            node.reads = self.variables[slot].1;
            let hides_a_library = self
                .qualified(name)
                .is_some_and(|name| calls::exists(&name));
            if !hides_a_library {
                return Ok(node);
            }
        }
        if calls::is_library(name)
            && let Some(qualified) = self.qualified(name)
        {
            self.cursor.skip(3);
            let kind = self.call(&qualified, at, None)?;
            return self.node(kind, at, at);
        }
        let constant = match name {
            "true" => Value::Bool(true),
            "false" => Value::Bool(false),
            "null" => Value::Null,
            _ => match TYPES.into_iter().find(|known| *known == name) {
                Some(known) => Value::Type(known),
                None => return Err(SyntaxFault::UnknownName(name.into()).at(at)),
            },
        };
        self.node(Kind::Literal(constant), at, at)
    }

    /// `library.function`, if `.function(` comes next.
    fn qualified(&self, library: &str) -> Option<String> {
        match self.cursor.peek(1) {
            TokenKind::Name(name) if self.cursor.sees(0, ".") && self.cursor.sees(2, "(") => {
                Some(format!("{library}.{name}"))
            }
            _ => None,
        }
    }

    /// All that follows the opening bracket of a call. A receiver is the first argument.
    fn call(&mut self, name: &str, at: usize, receiver: Option<Node>) -> Result<Kind, SyntaxError> {
        if let Some(form) = Form::named(name) {
            return self.macro_call(form, at, receiver);
        }
        let mut arguments = Vec::from_iter(receiver);
        arguments.extend(self.until(")", Self::expression)?);
        calls::resolve(name, arguments, &mut self.patterns).map_err(|fault| fault.at(at))
    }

    fn macro_call(
        &mut self,
        form: &Form,
        at: usize,
        receiver: Option<Node>,
    ) -> Result<Kind, SyntaxError> {
        let misused = || SyntaxFault::Arity(form.usage).at(at);
        let mut names = Vec::new();
        while names.len() < *form.variables.end()
            && let TokenKind::Name(name) = *self.cursor.peek(0)
            && self.cursor.sees(1, ",")
        {
            names.push(name);
            self.cursor.skip(2);
        }
        if !form.variables.contains(&names.len()) {
            return Err(misused());
        }
        let subject = match receiver {
            Some(receiver) => receiver,
            None if form.kind == MacroKind::Bind => {
                let value = self.expression()?;
                self.cursor.expect(",")?;
                value
            }
            None => return Err(misused()),
        };

        let outer = self.variables.len();
        let bound = names.iter().map(|name| (*name, subject.reads));
        self.variables.extend(bound);
        let mut expressions = self.until(")", Self::expression)?;
        self.variables.truncate(outer);

        let body = expressions.pop().ok_or_else(misused)?;
        if expressions.len() > usize::from(form.takes_filter) {
            return Err(misused());
        }
        Ok(Kind::Macro(Box::new(Macro {
            kind: form.kind,
            subject,
            binds_pairs: names.len() == 2,
            filter: expressions.pop(),
            body,
        })))
    }
}
