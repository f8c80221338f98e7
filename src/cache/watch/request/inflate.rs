//! A gzipped reply, inflated a little at a time so that a small chunk cannot fill the memory.

use std::io::{self, Write};

use bytes::Bytes;
use flate2::write::MultiGzDecoder;

/// It inflates to at most about a thousand times as much.
const SLICE_BYTES: usize = 8 * 1024;

/// A streaming list comes as several gzip members in one body.
pub(super) struct Inflater {
    decoder: MultiGzDecoder<Vec<u8>>,
    backlog: Bytes,
}

impl Inflater {
    pub fn new() -> Self {
        Self {
            decoder: MultiGzDecoder::new(Vec::new()),
            backlog: Bytes::new(),
        }
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// Only when there is no backlog.
    pub fn receive(&mut self, chunk: Bytes) {
        self.backlog = chunk;
    }

    pub fn inflate_some(&mut self, out: &mut Vec<u8>) -> io::Result<()> {
        let slice = self.backlog.split_to(self.backlog.len().min(SLICE_BYTES));
        self.decoder.write_all(&slice)?;
        self.decoder.flush()?;
        out.append(self.decoder.get_mut());
        Ok(())
    }

    /// Checks the last member against its checksum.
    pub fn finish(&mut self) -> io::Result<()> {
        self.decoder.try_finish()
    }
}
