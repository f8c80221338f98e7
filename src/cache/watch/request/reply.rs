//! A reply as it arrives, cut into items by a codec. It holds no more than a few objects at a time.

use std::time::Duration;

use http::{Response, header::CONTENT_ENCODING};
use http_body_util::BodyExt;
use kube::client::Body;
use tokio::time::{Instant, sleep_until};

use super::inflate::Inflater;
use crate::{
    cache::codec::{DecodeError, Decoder, Item, MAX_OBJECT_BYTES},
    connection::RequestError,
};

/// A list is decoded in pieces of this size, so that few items straddle two and are scanned twice.
const PIECE_BYTES: usize = 128 * 1024;

pub(crate) struct Reply {
    body: Body,
    inflater: Option<Box<Inflater>>,
    decoder: Box<dyn Decoder>,
    buffer: Vec<u8>,
    /// How much of `buffer` has been decoded.
    decoded: usize,
    /// How much was decoded before that.
    drained: usize,
    /// A body may not be polled after its end.
    has_ended: bool,
}

impl Reply {
    pub(super) fn new(response: Response<Body>, decoder: Box<dyn Decoder>) -> Self {
        let encoding = response.headers().get(CONTENT_ENCODING);
        let is_gzip = encoding.is_some_and(|encoding| encoding == "gzip");
        Self {
            inflater: is_gzip.then(|| Box::new(Inflater::new())),
            body: response.into_body(),
            decoder,
            buffer: Vec::new(),
            decoded: 0,
            drained: 0,
            has_ended: false,
        }
    }

    fn pending(&self) -> &[u8] {
        &self.buffer[self.decoded..]
    }

    /// Gives the next item to `take`, or returns `None` if it has not arrived in full.
    pub fn next_arrived<T>(
        &mut self,
        mut take: impl FnMut(Item<'_>) -> T,
    ) -> Result<Option<T>, RequestError> {
        let mut taken = None;
        while taken.is_none() {
            match self
                .decoder
                .decode(&self.buffer[self.decoded..], &mut |item| {
                    taken = Some(take(item))
                }) {
                Ok(length) => self.decoded += length,
                Err(DecodeError::Incomplete) => break,
                Err(malformed) => return Err(RequestError::bad_reply(malformed)),
            }
        }
        Ok(taken)
    }

    /// Waits for the next item, which has to come, and gives it to `take`.
    pub(super) async fn next<T>(
        &mut self,
        mut take: impl FnMut(Item<'_>) -> T,
    ) -> Result<T, RequestError> {
        loop {
            if let Some(taken) = self.next_arrived(&mut take)? {
                return Ok(taken);
            }
            // Doubling keeps a large object from being scanned again for each chunk of it.
            let had = self.pending().len();
            let wanted = PIECE_BYTES.max(2 * had);
            while self.pending().len() < wanted && self.read_chunk().await? {}
            if self.pending().len() == had {
                return Err(RequestError::bad_reply(DecodeError::Incomplete));
            }
        }
    }

    /// Waits for more bytes; false when the server has ended the reply between two items. It is
    /// safe to cancel.
    pub async fn read_more(&mut self) -> Result<bool, RequestError> {
        let has_more = self.read_chunk().await?;
        if !has_more && !self.pending().trim_ascii().is_empty() {
            return Err(RequestError::bad_reply(DecodeError::Incomplete));
        }
        Ok(has_more)
    }

    /// Reads to the end, which lets the connection be used again. Returns the reply's length.
    pub(super) async fn finish(mut self) -> Result<usize, RequestError> {
        while self.read_chunk().await? {
            self.decoded = self.buffer.len();
        }
        Ok(self.drained)
    }

    /// False at the end of the reply.
    async fn read_chunk(&mut self) -> Result<bool, RequestError> {
        self.buffer.drain(..self.decoded);
        self.drained += std::mem::take(&mut self.decoded);
        if self.buffer.is_empty() {
            self.buffer.shrink_to(PIECE_BYTES);
        } else if self.buffer.len() > MAX_OBJECT_BYTES {
            return Err(RequestError::bad_reply(DecodeError::TooLarge));
        }
        if self.has_ended {
            return Ok(false);
        }
        if !self
            .inflater
            .as_ref()
            .is_some_and(|gzip| gzip.has_backlog())
        {
            let Some(frame) = self.body.frame().await.transpose()? else {
                self.has_ended = true;
                if let Some(inflater) = &mut self.inflater {
                    inflater.finish().map_err(RequestError::bad_reply)?;
                }
                return Ok(false);
            };
            let chunk = frame.into_data().unwrap_or_default();
            match &mut self.inflater {
                Some(inflater) => inflater.receive(chunk),
                None => self.buffer.extend_from_slice(&chunk),
            }
        }
        if let Some(inflater) = &mut self.inflater {
            let inflated = inflater.inflate_some(&mut self.buffer);
            inflated.map_err(RequestError::bad_reply)?;
        }
        Ok(true)
    }
}

/// Lets a streaming list pile up while the server is slower than we are, as waking for each object
/// costs more than packing it.
#[derive(Default)]
pub(super) struct Pacer {
    /// A bit for each of the last eight reads.
    slow_reads: u8,
    pause_until: Option<Instant>,
}

impl Pacer {
    /// A read that takes longer has had to wait for the server.
    const SLOW_READ: Duration = Duration::from_micros(100);
    /// One slow read alone may only have been preempted, and pausing with a backlog would hold the server up.
    const SLOW_READS_FOR_A_PAUSE: u32 = 2;
    const PAUSE: Duration = Duration::from_millis(10);

    /// Like [`Reply::read_more`], perhaps after a pause.
    pub async fn read_more(&mut self, reply: &mut Reply) -> Result<bool, RequestError> {
        if let Some(until) = self.pause_until.take() {
            sleep_until(until).await;
            self.slow_reads = 0;
        }
        let asked = Instant::now();
        let has_more = reply.read_more().await?;
        self.slow_reads = self.slow_reads << 1 | u8::from(asked.elapsed() > Self::SLOW_READ);
        if self.slow_reads.count_ones() >= Self::SLOW_READS_FOR_A_PAUSE {
            self.pause_until = Some(Instant::now() + Self::PAUSE);
        }
        Ok(has_more)
    }
}
