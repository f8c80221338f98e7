//! A protobuf message as the fields in which it differs from a model.
//!
//! Each edit names a field of the model by its position, at any depth. The lengths of the messages
//! around that field follow from it, so unlike a delta it does not record them.
//!
//! | part | holds |
//! | --- | --- |
//! | header | the [`Edit`], and how far its field is from that of the last one |
//! | the rest | what that edit needs |
//!
//! There is no schema here: whatever looks like a message is taken for one. A wrong guess costs some
//! bytes, and any bytes at all come back unchanged.

use std::ops::Range;

use super::{
    cursor::{Cursor, Field},
    delta::{common_prefix, common_suffix, read_number},
    known::Known,
    spelling::{Spelling, Vocabulary},
};
use crate::protobuf::wire::{Fields, Wire, write_header, write_number, write_varint};

/// Anything deeper is edited as a text. It bounds the stack, and how often a byte is compared.
const MAX_DEPTH: usize = 12;
/// A number from here on is most likely a time, in seconds since 1970.
const EARLIEST_TIME: u64 = 1 << 30;
/// They bound the search for a text that comes again.
const MAX_TEXTS: usize = 64;
const MAX_TEXT_BYTES: usize = 128;

#[derive(Clone, Copy)]
enum Edit {
    /// The field gets another value. For a text, that is how much of its start and its end it keeps,
    /// and the [`Spelling`] of its new middle. For a time, it is the distance from the last time.
    Change,
    /// It gets a text that has come before, by its number.
    Again,
    /// It gives way to some whole fields, or to none.
    Replace,
    /// A whole field comes before it.
    Insert,
}

impl Edit {
    /// By their numbers.
    const ALL: [Self; 4] = [Self::Change, Self::Again, Self::Replace, Self::Insert];
}

/// `None` if the edits would be longer than `limit`, or the model is empty.
pub(super) fn encode(
    model: &[u8],
    bytes: &[u8],
    known: Known<'_>,
    limit: usize,
) -> Option<Vec<u8>> {
    if model.is_empty() {
        return None;
    }
    let mut writer = Writer {
        edits: Vec::with_capacity(limit.min(1024)),
        limit,
        context: Context::new(known),
    };
    writer.message(Cursor::new(model), Cursor::new(bytes), 0)?;
    Some(writer.edits)
}

/// `None` if the edits do not fit the model.
pub(super) fn decode(model: &[u8], known: Known<'_>, edits: &[u8]) -> Option<Vec<u8>> {
    let mut reader = Reader {
        bytes: Vec::with_capacity(model.len() + 2 * edits.len()),
        edits: Fields(edits),
        next: None,
        context: Context::new(known),
    };
    reader.read_header()?;
    reader.message(Cursor::new(model))?;
    reader.next.is_none().then_some(reader.bytes)
}

/// What the earlier edits have said. The reader builds the same one as the writer.
struct Context {
    /// Where in the model the last edit has ended.
    position: usize,
    time: u64,
    vocabulary: Vocabulary,
    /// Whole values, as ranges of `text_bytes`.
    texts: Vec<Range<usize>>,
    text_bytes: Vec<u8>,
}

impl Context {
    fn new(known: Known<'_>) -> Self {
        let mut context = Self {
            position: 0,
            time: known.created.cast_unsigned(),
            vocabulary: Vocabulary::new(known.ids.both),
            texts: Vec::with_capacity(16),
            text_bytes: Vec::with_capacity(512),
        };
        let (name, uid) = known.ids.both.split_at(known.ids.name_len);
        context.learn(name);
        context.learn(uid);
        context.learn(known.version.to_string().as_bytes());
        context
    }

    fn learn(&mut self, text: &[u8]) {
        if text.len() <= MAX_TEXT_BYTES && self.texts.len() < MAX_TEXTS {
            let start = self.text_bytes.len();
            self.text_bytes.extend_from_slice(text);
            self.texts.push(start..self.text_bytes.len());
        }
    }

    fn texts(&self) -> impl Iterator<Item = &[u8]> {
        let ranges = self.texts.iter();
        ranges.map(|range| &self.text_bytes[range.clone()])
    }

    /// Moves on past an edit. After an insert, its field may have another.
    fn pass(&mut self, edit: Edit, field: &Field<'_>) {
        self.position = match edit {
            Edit::Insert => field.start,
            _ => field.end(),
        };
    }
}

struct Writer {
    edits: Vec<u8>,
    limit: usize,
    context: Context,
}

impl Writer {
    /// `model` is not empty. `None` when the edits have passed their limit.
    fn message(&mut self, mut model: Cursor<'_>, mut own: Cursor<'_>, depth: usize) -> Option<()> {
        while !model.rest.is_empty() {
            let same = common_prefix(model.rest, own.rest);
            if same == model.rest.len() && same == own.rest.len() {
                break;
            }
            let (equal, old) = model.advance_to(model.position + same);
            own.skip(equal.len());
            let new = own.peek();
            let is_last = old.end() == model.end();

            if new.number < old.number || own.has_soon_after(&new, &old) {
                self.whole_fields(Edit::Insert, &old, new.whole);
                own.skip(new.whole.len());
            } else if is_last && (new.number > old.number || new.end() < own.end()) {
                // An edit needs a field, so what is added at the end has to go with the last one.
                self.whole_fields(Edit::Replace, &old, own.rest);
                model.skip(old.whole.len());
            } else if new.number > old.number || model.has_soon_after(&old, &new) {
                self.whole_fields(Edit::Replace, &old, &[]);
                model.skip(old.whole.len());
            } else {
                self.value(&old, &new, depth)?;
                own.skip(new.whole.len());
                model.skip(old.whole.len());
            }
            if self.edits.len() > self.limit {
                return None;
            }
        }
        Some(())
    }

    /// The two fields have the same number.
    fn value(&mut self, old: &Field<'_>, new: &Field<'_>, depth: usize) -> Option<()> {
        match (old.value, new.value) {
            _ if !new.is_written_shortest() => self.whole_fields(Edit::Replace, old, new.whole),
            (Some(Wire::Varint(before)), Some(Wire::Varint(number))) => {
                self.number(old, before, number);
            }
            (Some(Wire::Bytes(before)), Some(Wire::Bytes(bytes))) => {
                // If only the header's padding differs, descending would write no edit at all.
                let can_descend = depth < MAX_DEPTH && old.is_written_shortest();
                match old.content() {
                    Some(content) if can_descend && content.looks_like_message() => {
                        self.message(content, Cursor::new(bytes), depth + 1)?;
                    }
                    _ => self.text(old, before, bytes),
                }
            }
            _ => self.whole_fields(Edit::Replace, old, new.whole),
        }
        Some(())
    }

    fn number(&mut self, old: &Field<'_>, before: u64, number: u64) {
        self.header(Edit::Change, old);
        if before < EARLIEST_TIME {
            write_varint(number, &mut self.edits);
            return;
        }
        let last = std::mem::replace(&mut self.context.time, number);
        write_varint(zigzag(number.wrapping_sub(last)), &mut self.edits);
    }

    fn text(&mut self, old: &Field<'_>, before: &[u8], text: &[u8]) {
        let earlier = self.context.texts().position(|earlier| earlier == text);
        if let Some(number) = earlier {
            self.header(Edit::Again, old);
            write_varint(number as u64, &mut self.edits);
            return;
        }
        self.header(Edit::Change, old);
        let start = common_prefix(before, text);
        let end = common_suffix(&before[start..], &text[start..]);
        let middle = &text[start..text.len() - end];
        let vocabulary = &mut self.context.vocabulary;
        let choice = vocabulary.choose(middle, &before[start..]);
        for number in [start, end, choice.spelling.with_length(middle.len())] {
            write_varint(number as u64, &mut self.edits);
        }
        vocabulary.write(middle, choice, &mut self.edits);
        self.context.learn(text);
    }

    fn whole_fields(&mut self, edit: Edit, old: &Field<'_>, fields: &[u8]) {
        self.header(edit, old);
        write_varint(fields.len() as u64, &mut self.edits);
        self.edits.extend_from_slice(fields);
    }

    fn header(&mut self, edit: Edit, old: &Field<'_>) {
        let distance = old.start - self.context.position;
        let header = distance * Edit::ALL.len() + edit as usize;
        write_varint(header as u64, &mut self.edits);
        self.context.pass(edit, old);
    }
}

struct Reader<'a> {
    bytes: Vec<u8>,
    edits: Fields<'a>,
    /// The edit whose header has been read, and the position of its field.
    next: Option<(Edit, usize)>,
    context: Context,
}

impl Reader<'_> {
    fn read_header(&mut self) -> Option<()> {
        self.next = None;
        if !self.edits.0.is_empty() {
            let header = read_number(&mut self.edits)?;
            let position = self.context.position + header / Edit::ALL.len();
            self.next = Some((Edit::ALL[header % Edit::ALL.len()], position));
        }
        Some(())
    }

    /// Appends a message of the model, with the edits that lie in it.
    fn message(&mut self, mut model: Cursor<'_>) -> Option<()> {
        while let Some((edit, position)) = self.next
            && position < model.end()
        {
            let (equal, old) = model.advance_to(position);
            self.bytes.extend_from_slice(equal);
            if old.start < position {
                self.nested(&old)?;
                model.skip(old.whole.len());
                continue;
            }
            self.apply(edit, &old)?;
            self.context.pass(edit, &old);
            model.skip(self.context.position - old.start);
            self.read_header()?;
        }
        self.bytes.extend_from_slice(model.rest);
        Some(())
    }

    /// Appends a field that has edits inside. It writes the model's length first, and mends it if that changes.
    fn nested(&mut self, old: &Field<'_>) -> Option<()> {
        let content = old.content()?;
        let start = self.bytes.len();
        write_header(old.number, content.rest.len(), &mut self.bytes);
        let header = start..self.bytes.len();
        self.message(content)?;
        let length = self.bytes.len() - header.end;
        if length != content.rest.len() {
            let mut mended = Vec::new();
            write_header(old.number, length, &mut mended);
            self.bytes.splice(header, mended);
        }
        Some(())
    }

    fn apply(&mut self, edit: Edit, old: &Field<'_>) -> Option<()> {
        match (edit, old.value) {
            (Edit::Change, Some(Wire::Varint(before))) => {
                let mut number = self.edits.varint().ok()?;
                if before >= EARLIEST_TIME {
                    number = self.context.time.wrapping_add(unzigzag(number));
                    self.context.time = number;
                }
                write_number(old.number, number, &mut self.bytes);
            }
            (Edit::Change, Some(Wire::Bytes(before))) => self.text(old.number, before)?,
            (Edit::Change, _) => return None,
            (Edit::Again, _) => {
                let text = self.context.texts().nth(read_number(&mut self.edits)?)?;
                write_header(old.number, text.len(), &mut self.bytes);
                self.bytes.extend_from_slice(text);
            }
            (Edit::Replace | Edit::Insert, _) => {
                let length = read_number(&mut self.edits)?;
                let fields = self.edits.0.split_off(..length)?;
                self.bytes.extend_from_slice(fields);
            }
        }
        Some(())
    }

    fn text(&mut self, field_number: u64, before: &[u8]) -> Option<()> {
        let Self {
            bytes,
            edits,
            context,
            ..
        } = self;
        let (start, replaced) = before.split_at_checked(read_number(edits)?)?;
        let end = &replaced[replaced.len().checked_sub(read_number(edits)?)?..];
        let (spelling, length) = Spelling::and_length(read_number(edits)?);

        write_header(field_number, start.len() + length + end.len(), bytes);
        let text_start = bytes.len();
        bytes.extend_from_slice(start);
        let vocabulary = &mut context.vocabulary;
        vocabulary.read(length, spelling, replaced, edits, bytes)?;
        bytes.extend_from_slice(end);
        context.learn(&bytes[text_start..]);
        Some(())
    }
}

/// Makes a small difference a small number, whichever its sign.
fn zigzag(difference: u64) -> u64 {
    difference << 1 ^ (difference.cast_signed() >> 63).cast_unsigned()
}

fn unzigzag(number: u64) -> u64 {
    number >> 1 ^ (number & 1).wrapping_neg()
}
