//! Lists and watches at the level of bytes. Nothing here holds more than a few objects at a time.

use std::time::Duration;

use http_body_util::BodyExt;
use kube::client::Body;
use tokio::time::{Instant, sleep_until, timeout};

use super::{
    FieldSelector, LabelSelector,
    record::Format,
    scan::{self, Cursor, ScanError, Scanned},
};
use crate::connection::{self, RequestError};

const PAGE_SIZE: usize = 500;
/// A list is scanned in pieces of this size, so that few items straddle two and are scanned twice.
const PIECE_BYTES: usize = 128 * 1024;
/// Two of eight reads that take longer show a server that is slower than we are. One alone may only
/// have been preempted, and pausing with a backlog would hold the server up.
const STARVED: Duration = Duration::from_micros(100);
/// How long a streaming list may then pile up. Waking for each object costs more than packing it.
const GATHER: Duration = Duration::from_millis(10);
/// Far above the 1.5 MiB that etcd stores, also after escaping.
const MAX_OBJECT_BYTES: usize = 64 * 1024 * 1024;

impl From<ScanError> for RequestError {
    fn from(error: ScanError) -> Self {
        Self::broken(error.to_string())
    }
}

/// One collection on one server.
pub(super) struct Source {
    pub client: kube::Client,
    pub format: Format,
    pub namespace: String,
    pub labels: LabelSelector,
    pub fields: FieldSelector,
    /// The deadline for a page, and the longest silence on a watch.
    pub patience: Duration,
}

/// Where a list's objects go.
pub(super) trait Sink {
    /// The server has accepted the list.
    fn accepted(&mut self) {}
    fn object(&mut self, object: &Scanned<'_>);
}

impl<F: FnMut(&Scanned<'_>)> Sink for F {
    fn object(&mut self, object: &Scanned<'_>) {
        self(object);
    }
}

impl Source {
    async fn open(&self, path: &str, metadata_kind: &str) -> Result<Reply, RequestError> {
        let accept = match self.format.detail.body {
            true => "application/json".into(),
            false => {
                format!("application/json;as={metadata_kind};g=meta.k8s.io;v=v1,application/json")
            }
        };
        let response = timeout(self.patience, connection::get(&self.client, path, &accept)).await;
        let response =
            response.map_err(|_| RequestError::timed_out("the request", self.patience))??;
        Ok(Reply {
            body: response.into_body(),
            buffer: Vec::new(),
            start: 0,
        })
    }

    fn path(&self, parameters: &[(&str, &str)]) -> String {
        let (labels, fields) = (self.labels.to_string(), self.fields.to_string());
        let selectors = [("labelSelector", &*labels), ("fieldSelector", &*fields)];
        let pairs = parameters
            .iter()
            .chain(&selectors)
            .filter(|(_, value)| !value.is_empty());
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(pairs)
            .finish();
        format!("{}?{query}", self.format.served.path(&self.namespace))
    }

    /// One object by name, ignoring the selectors.
    pub async fn get(&self, name: &str, mut sink: impl Sink) -> Result<(), RequestError> {
        let path = format!(
            "{}/{}",
            self.format.served.path(&self.namespace),
            connection::segment(name)
        );
        let read = async {
            let mut reply = self.open(&path, "PartialObjectMetadata").await?;
            reply
                .step(|cursor| cursor.object().map(|object| sink.object(&object)))
                .await
        };
        timeout(self.patience, read)
            .await
            .map_err(|_| RequestError::timed_out("the get", self.patience))?
    }

    /// A consistent list, page by page. Returns its resourceVersion.
    pub async fn list(&self, sink: &mut impl Sink) -> Result<String, RequestError> {
        let mut token = String::new();
        loop {
            let page = timeout(self.patience, self.page(&token, sink)).await;
            let (version, next) =
                page.map_err(|_| RequestError::timed_out("a page of the list", self.patience))??;
            if next.is_empty() {
                return Ok(version);
            }
            token = next;
        }
    }

    async fn page(
        &self,
        token: &str,
        sink: &mut impl Sink,
    ) -> Result<(String, String), RequestError> {
        let path = self.path(&[("limit", &PAGE_SIZE.to_string()), ("continue", token)]);
        let mut reply = self.open(&path, "PartialObjectMetadataList").await?;
        if token.is_empty() {
            sink.accepted();
        }
        let (mut version, mut next, mut has_items) = (String::new(), String::new(), false);
        reply.step(|cursor| cursor.expect(b'{')).await?;
        while let Some(key) = reply
            .step(|cursor| Ok(cursor.key()?.map(<[u8]>::to_vec)))
            .await?
        {
            has_items |= key == b"items";
            if key == b"items" && reply.step(|cursor| cursor.accept(b'[')).await? {
                while reply.step(|cursor| item(cursor, sink)).await? {}
                continue;
            }
            let value = reply
                .step(|cursor| cursor.value().map(<[u8]>::to_vec))
                .await?;
            for (field, json) in scan::members(&value).filter(|_| key == b"metadata") {
                match field {
                    b"resourceVersion" => version = scan::text(json).into(),
                    b"continue" => next = scan::text(json).into(),
                    _ => {}
                }
            }
        }
        // Reading to the end lets the connection be used again.
        while reply.read().await? {}
        // Taking some other JSON for an empty list would delete every object.
        if has_items {
            Ok((version, next))
        } else {
            Err(ScanError::Malformed.into())
        }
    }

    /// Fails with 504 if the server has not reached `version`, as after a restore from a backup. A
    /// watch from there would be accepted, and stay silent.
    pub async fn require_version(&self, version: &str) -> Result<(), RequestError> {
        let query = [
            ("resourceVersion", version),
            ("resourceVersionMatch", "NotOlderThan"),
            ("fieldSelector", "metadata.name=-"),
        ];
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(query)
            .finish();
        self.open(
            &format!("{}?{query}", self.format.served.path(&self.namespace)),
            "PartialObjectMetadataList",
        )
        .await
        .map(drop)
    }

    /// A watch from `version`, or without one a streaming list that goes on as a watch.
    pub async fn watch(&self, version: Option<&str>) -> Result<Watch, RequestError> {
        let seconds = fastrand::u32(300..600).to_string();
        let mut parameters = vec![
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", &seconds),
        ];
        match version {
            Some(version) => parameters.push(("resourceVersion", version)),
            None => parameters.extend([
                ("sendInitialEvents", "true"),
                ("resourceVersionMatch", "NotOlderThan"),
            ]),
        }
        let reply = self
            .open(&self.path(&parameters), "PartialObjectMetadata")
            .await?;
        Ok(Watch {
            reply,
            searched: 0,
            is_listing: version.is_none(),
            slow_reads: 0,
            gather_until: None,
        })
    }
}

/// Passes on the next item of an array; false at its end.
fn item(cursor: &mut Cursor<'_>, sink: &mut impl Sink) -> Result<bool, ScanError> {
    cursor.accept(b',')?;
    let more = !cursor.accept(b']')?;
    if more {
        sink.object(&cursor.object()?);
    }
    Ok(more)
}

struct Reply {
    body: Body,
    buffer: Vec<u8>,
    start: usize,
}

impl Reply {
    fn unread(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    /// Appends the next chunk to the buffer; false at the end of the reply.
    async fn read(&mut self) -> Result<bool, RequestError> {
        self.buffer.drain(..std::mem::take(&mut self.start));
        if self.buffer.is_empty() {
            self.buffer.shrink_to(PIECE_BYTES);
        } else if self.buffer.len() > MAX_OBJECT_BYTES {
            return Err(RequestError::broken(
                "the server sent an object of more than 64 MiB",
            ));
        }
        let Some(frame) = self.body.frame().await.transpose()? else {
            return Ok(false);
        };
        self.buffer
            .extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        Ok(true)
    }

    /// Runs `parse` on the unread bytes, reading more for as long as it finds them incomplete.
    async fn step<T>(
        &mut self,
        mut parse: impl FnMut(&mut Cursor<'_>) -> Result<T, ScanError>,
    ) -> Result<T, RequestError> {
        loop {
            let (mut cursor, had) = (Cursor::new(self.unread()), self.unread().len());
            match parse(&mut cursor) {
                Ok(parsed) => {
                    self.start += cursor.position();
                    return Ok(parsed);
                }
                Err(ScanError::Incomplete) => {
                    while self.unread().len() < PIECE_BYTES.max(2 * had) && self.read().await? {}
                    if self.unread().len() == had {
                        return Err(ScanError::Incomplete.into());
                    }
                }
                Err(malformed) => return Err(malformed.into()),
            }
        }
    }
}

pub(super) enum Event<'a> {
    Stored(Scanned<'a>),
    Deleted(Scanned<'a>),
    Bookmark(Scanned<'a>),
}

pub(super) struct Watch {
    reply: Reply,
    /// How many unread bytes are known to hold no newline.
    searched: usize,
    /// True until the bookmark that ends a streaming list.
    is_listing: bool,
    /// A bit for each of the last eight reads.
    slow_reads: u8,
    gather_until: Option<Instant>,
}

impl Watch {
    /// Waits for more bytes; false when the server has ended the watch. It is safe to cancel.
    pub async fn read(&mut self) -> Result<bool, RequestError> {
        if let Some(until) = self.gather_until.filter(|_| self.is_listing) {
            sleep_until(until).await;
            self.slow_reads = 0;
        }
        let asked = Instant::now();
        let more = self.reply.read().await?;
        self.slow_reads = self.slow_reads << 1 | u8::from(asked.elapsed() > STARVED);
        self.gather_until = (self.slow_reads.count_ones() >= 2).then(|| Instant::now() + GATHER);
        if more || self.reply.unread().trim_ascii().is_empty() {
            Ok(more)
        } else {
            Err(ScanError::Incomplete.into())
        }
    }

    /// The next event among the bytes that have been read.
    pub fn event(&mut self) -> Result<Option<Event<'_>>, RequestError> {
        let Reply { buffer, start, .. } = &mut self.reply;
        let unread = &buffer[*start..];
        let Some(found) = memchr::memchr(b'\n', &unread[self.searched..]) else {
            self.searched = unread.len();
            return Ok(None);
        };
        let line = &unread[..=std::mem::take(&mut self.searched) + found];
        *start += line.len();
        let event = parse_event(line)?;
        self.is_listing &= matches!(event, Event::Stored(_));
        Ok(Some(event))
    }
}

fn parse_event(line: &[u8]) -> Result<Event<'_>, RequestError> {
    let (mut cursor, mut kind, mut object) = (Cursor::new(line), &b""[..], None);
    cursor.expect(b'{')?;
    while let Some(key) = cursor.key()? {
        match key {
            b"object" => object = Some(cursor.object()?),
            b"type" => kind = cursor.value()?,
            _ => drop(cursor.value()?),
        }
    }
    match (kind, object) {
        (br#""ADDED""# | br#""MODIFIED""#, Some(object)) => Ok(Event::Stored(object)),
        (br#""DELETED""#, Some(object)) => Ok(Event::Deleted(object)),
        (br#""BOOKMARK""#, Some(object)) => Ok(Event::Bookmark(object)),
        _ => {
            let status = scan::members(line)
                .find(|(key, _)| *key == b"object")
                .map_or(line, |(_, status)| status);
            Err(RequestError::from_status(0, status))
        }
    }
}
