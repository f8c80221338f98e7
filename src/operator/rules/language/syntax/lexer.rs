//! From the source of an expression to its tokens.

use std::ops::Range;

use crate::operator::rules::language::{
    fault::{SyntaxError, SyntaxFault},
    value::Value,
};

/// Where one is the start of another, the longer comes first.
const SYMBOLS: [&str; 24] = [
    "==", "!=", "<=", ">=", "&&", "||", "<", ">", "!", "+", "-", "*", "/", "%", "?", ":", ".", ",",
    "(", ")", "[", "]", "{", "}",
];

#[derive(Debug, Clone)]
pub(super) struct Token<'a> {
    pub kind: TokenKind<'a>,
    pub span: Range<usize>,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum TokenKind<'a> {
    Name(&'a str),
    /// An int without its sign, as the least int has no positive twin.
    Digits(u64),
    Literal(Value),
    Symbol(&'static str),
    End,
}

/// The last token is always `End`.
pub(super) fn tokens(source: &str) -> Result<Vec<Token<'_>>, SyntaxError> {
    let mut lexer = Lexer { source, at: 0 };
    let mut tokens = Vec::new();
    loop {
        lexer.skip_space_and_comments();
        let start = lexer.at;
        let kind = lexer.token()?;
        let is_last = kind == TokenKind::End;
        let span = start..lexer.at;
        tokens.push(Token { kind, span });
        if is_last {
            return Ok(tokens);
        }
    }
}

struct Lexer<'a> {
    source: &'a str,
    /// Always on the boundary of a character.
    at: usize,
}

impl<'a> Lexer<'a> {
    fn rest(&self) -> &'a str {
        &self.source[self.at..]
    }

    fn take(&mut self, text: &str) -> bool {
        let is_next = self.rest().starts_with(text);
        if is_next {
            self.at += text.len();
        }
        is_next
    }

    fn take_while(&mut self, is_wanted: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest();
        let length = rest.find(|c| !is_wanted(c)).unwrap_or(rest.len());
        self.at += length;
        &rest[..length]
    }

    fn take_character(&mut self) -> Option<char> {
        let character = self.rest().chars().next()?;
        self.at += character.len_utf8();
        Some(character)
    }

    fn skip_space_and_comments(&mut self) {
        self.take_while(char::is_whitespace);
        while self.take("//") {
            self.take_while(|c| c != '\n');
            self.take_while(char::is_whitespace);
        }
    }

    fn token(&mut self) -> Result<TokenKind<'a>, SyntaxError> {
        let start = self.at;
        let Some(first) = self.rest().chars().next() else {
            return Ok(TokenKind::End);
        };
        if first.is_ascii_digit() || self.is_at_fraction() {
            return self.number().ok_or(SyntaxFault::Number.at(start));
        }
        if let Some(symbol) = SYMBOLS.into_iter().find(|symbol| self.take(symbol)) {
            return Ok(TokenKind::Symbol(symbol));
        }
        if self.take("`") {
            let name = self.take_while(|c| c != '`');
            if !self.take("`") {
                return Err(SyntaxFault::OpenQuote.at(start));
            }
            return Ok(TokenKind::Name(name));
        }

        let word = self.take_while(|c| c.is_ascii_alphanumeric() || c == '_');
        let prefix = word.to_ascii_lowercase();
        if self.rest().starts_with(['\'', '"']) && ["", "r", "b", "br", "rb"].contains(&&*prefix) {
            let literal = self.quoted(prefix.contains('r'), prefix.contains('b'))?;
            return Ok(TokenKind::Literal(literal));
        }
        if word.is_empty() {
            return Err(SyntaxFault::StrayCharacter(first).at(start));
        }
        Ok(TokenKind::Name(word))
    }

    fn is_at_fraction(&self) -> bool {
        matches!(self.rest().as_bytes(), [b'.', b'0'..=b'9', ..])
    }

    fn number(&mut self) -> Option<TokenKind<'a>> {
        if self.take("0x") {
            let digits = self.take_while(|c| c.is_ascii_hexdigit());
            return Some(self.whole(u64::from_str_radix(digits, 16).ok()?));
        }
        let start = self.at;
        let digits = self.take_while(|c| c.is_ascii_digit());
        if self.is_at_fraction() {
            self.take(".");
            self.take_while(|c| c.is_ascii_digit());
        }
        if self.take("e") || self.take("E") {
            self.take_while(|c| c == '+' || c == '-');
            self.take_while(|c| c.is_ascii_digit());
        }
        let text = &self.source[start..self.at];
        if text == digits {
            return Some(self.whole(digits.parse().ok()?));
        }
        let number: f64 = text.parse().ok()?;
        number
            .is_finite()
            .then_some(TokenKind::Literal(Value::Double(number)))
    }

    fn whole(&mut self, number: u64) -> TokenKind<'a> {
        if self.take("u") || self.take("U") {
            TokenKind::Literal(Value::Uint(number))
        } else {
            TokenKind::Digits(number)
        }
    }

    fn quoted(&mut self, is_raw: bool, is_bytes: bool) -> Result<Value, SyntaxError> {
        let unclosed = SyntaxFault::OpenQuote.at(self.at);
        let quotes = ["'''", "\"\"\"", "'", "\""];
        let quote = quotes.into_iter().find(|quote| self.take(quote));
        let quote = quote.ok_or(unclosed.clone())?;
        let mut content = Vec::new();
        while !self.take(quote) {
            let at = self.at;
            match self.take_character() {
                None => return Err(unclosed),
                Some('\n') if quote.len() == 1 => return Err(unclosed),
                Some('\\') if !is_raw => match self.escape().ok_or(SyntaxFault::Escape.at(at))? {
                    Escape::Byte(byte) if is_bytes => content.push(byte),
                    Escape::Byte(byte) => push_character(&mut content, byte.into()),
                    Escape::Character(character) => push_character(&mut content, character),
                },
                Some(character) => push_character(&mut content, character),
            }
        }
        Ok(if is_bytes {
            Value::Bytes(content.into())
        } else {
            String::from_utf8_lossy(&content).as_ref().into()
        })
    }

    fn escape(&mut self) -> Option<Escape> {
        if self.rest().starts_with(['0', '1', '2', '3']) {
            return Some(Escape::Byte(self.code(3, 8)?.try_into().ok()?));
        }
        Some(Escape::Character(match self.take_character()? {
            'x' | 'X' => return Some(Escape::Byte(self.code(2, 16)?.try_into().ok()?)),
            'u' => char::from_u32(self.code(4, 16)?)?,
            'U' => char::from_u32(self.code(8, 16)?)?,
            'a' => '\x07',
            'b' => '\x08',
            'f' => '\x0c',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'v' => '\x0b',
            itself @ ('\\' | '\'' | '"' | '`' | '?') => itself,
            _ => return None,
        }))
    }

    fn code(&mut self, digits: usize, radix: u32) -> Option<u32> {
        let mut code = 0;
        for _ in 0..digits {
            code = code * radix + self.take_character()?.to_digit(radix)?;
        }
        Some(code)
    }
}

enum Escape {
    /// One byte in bytes, and the character of that number in a string.
    Byte(u8),
    Character(char),
}

fn push_character(content: &mut Vec<u8>, character: char) {
    content.extend(character.encode_utf8(&mut [0; 4]).bytes());
}
