//! Prometheus's text format, written as a scrape is answered.

use std::{fmt, io::Write};

const FLUSH_BYTES: usize = 32 * 1024;

/// A scrape being answered. It is for series that come from the cache, one or more an object,
/// which would cost more memory as metric objects than the objects themselves.
pub struct Exposition<'a> {
    sink: &'a mut dyn Write,
    buffer: Vec<u8>,
    family: String,
}

impl<'a> Exposition<'a> {
    /// Writes to `sink`, in pieces and finally when dropped. A scraper that has gone is no error.
    pub fn new(sink: &'a mut dyn Write) -> Self {
        Self {
            sink,
            buffer: Vec::new(),
            family: String::new(),
        }
    }

    /// Starts a family of gauges. Each family may be started once in a scrape.
    pub fn gauge(&mut self, name: &str, help: &str) {
        self.start(name, "gauge", help);
    }

    /// Starts a family of counters.
    pub fn counter(&mut self, name: &str, help: &str) {
        self.start(name, "counter", help);
    }

    /// Adds a series to the family that was started last. Label values may be any text.
    pub fn sample(&mut self, labels: &[(&str, &str)], value: impl fmt::Display) {
        self.buffer.extend_from_slice(self.family.as_bytes());
        for (position, (name, text)) in labels.iter().enumerate() {
            self.buffer.push(if position == 0 { b'{' } else { b',' });
            self.buffer.extend_from_slice(name.as_bytes());
            self.buffer.extend_from_slice(b"=\"");
            if memchr::memchr3(b'\\', b'"', b'\n', text.as_bytes()).is_some() {
                self.buffer.extend(
                    text.replace('\\', r"\\")
                        .replace('"', "\\\"")
                        .replace('\n', r"\n")
                        .bytes(),
                );
            } else {
                self.buffer.extend_from_slice(text.as_bytes());
            }
            self.buffer.push(b'"');
        }
        let _ = writeln!(
            self.buffer,
            "{} {value}",
            if labels.is_empty() { "" } else { "}" }
        );
        if self.buffer.len() >= FLUSH_BYTES {
            self.flush();
        }
    }

    fn start(&mut self, name: &str, kind: &str, help: &str) {
        name.clone_into(&mut self.family);
        let help = help.replace('\\', r"\\").replace('\n', r"\n");
        let _ = writeln!(self.buffer, "# HELP {name} {help}\n# TYPE {name} {kind}");
    }

    fn flush(&mut self) {
        let _ = self.sink.write_all(&self.buffer);
        self.buffer.clear();
    }
}

impl Drop for Exposition<'_> {
    fn drop(&mut self) {
        self.flush();
    }
}

impl fmt::Debug for Exposition<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exposition").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_value_cannot_start_a_series_of_its_own() {
        let mut text = Vec::new();
        let mut out = Exposition::new(&mut text);
        out.gauge("m", "Help.");
        out.sample(&[("a", "x\"} 1\nm{b=\"\\")], 2);
        drop(out);
        assert_eq!(
            String::from_utf8(text).unwrap().lines().last(),
            Some(r#"m{a="x\"} 1\nm{b=\"\\"} 2"#)
        );
    }
}
