//! The parser's place among the tokens.

use super::lexer::{Token, TokenKind, tokens};
use crate::operator::rules::language::fault::{SyntaxError, SyntaxFault, excerpt};

pub(super) struct Cursor<'a> {
    source: &'a str,
    /// It ends with `End`, which is never passed.
    tokens: Vec<Token<'a>>,
    next: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(source: &'a str) -> Result<Self, SyntaxError> {
        Ok(Self {
            source,
            tokens: tokens(source)?,
            next: 0,
        })
    }

    /// The byte offset of the next token.
    pub fn at(&self) -> usize {
        self.tokens[self.next].span.start
    }

    /// The byte offset after the token that was taken last.
    pub fn end(&self) -> usize {
        self.tokens[self.next.saturating_sub(1)].span.end
    }

    pub fn peek(&self, ahead: usize) -> &TokenKind<'a> {
        &self.tokens[(self.next + ahead).min(self.tokens.len() - 1)].kind
    }

    pub fn sees(&self, ahead: usize, symbol: &'static str) -> bool {
        *self.peek(ahead) == TokenKind::Symbol(symbol)
    }

    pub fn skip(&mut self, count: usize) {
        self.next = (self.next + count).min(self.tokens.len() - 1);
    }

    pub fn take(&mut self, symbol: &'static str) -> bool {
        let is_next = self.sees(0, symbol);
        if is_next {
            self.skip(1);
        }
        is_next
    }

    pub fn expect(&mut self, symbol: &'static str) -> Result<(), SyntaxError> {
        if self.take(symbol) {
            Ok(())
        } else {
            Err(self.unexpected(&format!("{symbol:?}")))
        }
    }

    pub fn expect_name(&mut self, wanted: &str) -> Result<&'a str, SyntaxError> {
        let TokenKind::Name(name) = *self.peek(0) else {
            return Err(self.unexpected(wanted));
        };
        self.skip(1);
        Ok(name)
    }

    pub fn unexpected(&self, wanted: &str) -> SyntaxError {
        let token = &self.tokens[self.next];
        let found = match token.kind {
            TokenKind::End => "the end".into(),
            _ => format!("{:?}", excerpt(&self.source[token.span.clone()])),
        };
        let wanted = wanted.into();
        SyntaxFault::Expected { wanted, found }.at(token.span.start)
    }
}
