//! Where computed series are written: into a scrape as text, or into the families of a `gather`.
//!
//! prometheus's own encoder takes only whole families, so it cannot stream one of a million series.

use std::{fmt, io::Write};

use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};

const FLUSH_BYTES: usize = 32 * 1024;

/// A scrape being answered. It is for series that come from the cache, one or more an object,
/// which would cost more memory as metric objects than the objects themselves.
///
/// ```
/// use watchkeeper::{cache::View, controller::Runtime, k8s_openapi::api::core::v1::Pod};
///
/// fn expose_pods(runtime: &Runtime, pods: View<Pod>) {
///     runtime.expose(move |out| {
///         out.gauge("shop_pods", "Pods in the cache.");
///         out.sample(&[("team", "shop")], pods.count());
///     });
/// }
/// ```
pub struct Exposition<'a> {
    target: Target<'a>,
}

enum Target<'a> {
    Text(TextStream<'a>),
    /// The last one is the family that samples go to.
    Families(&'a mut Vec<MetricFamily>),
}

impl<'a> Exposition<'a> {
    /// Writes to `sink`, in pieces and finally when dropped. A scraper that has gone is no error.
    pub fn new(sink: &'a mut dyn Write) -> Self {
        let text = TextStream {
            sink,
            buffer: Vec::new(),
            family: String::new(),
        };
        Self {
            target: Target::Text(text),
        }
    }

    /// Builds what a registry gathers.
    pub(super) fn gathering(families: &'a mut Vec<MetricFamily>) -> Self {
        Self {
            target: Target::Families(families),
        }
    }

    /// Starts a family of gauges. Each family may be started once in a scrape.
    pub fn gauge(&mut self, name: &str, help: &str) {
        match &mut self.target {
            Target::Text(text) => text.start_family(name, "gauge", help),
            Target::Families(families) => families.push(family(name, MetricType::GAUGE, help)),
        }
    }

    /// Starts a family of counters.
    pub fn counter(&mut self, name: &str, help: &str) {
        match &mut self.target {
            Target::Text(text) => text.start_family(name, "counter", help),
            Target::Families(families) => families.push(family(name, MetricType::COUNTER, help)),
        }
    }

    /// Adds a series to the family that was started last. Label values may be any text.
    pub fn sample(&mut self, labels: &[(&str, &str)], value: impl fmt::Display) {
        match &mut self.target {
            Target::Text(text) => text.sample(labels, value),
            Target::Families(families) => match (families.last_mut(), value.to_string().parse()) {
                (Some(family), Ok(value)) => add_metric(family, labels, value),
                _ => tracing::warn!("leaving out a sample that has no family, or is no number"),
            },
        }
    }
}

impl Drop for Exposition<'_> {
    fn drop(&mut self) {
        if let Target::Text(text) = &mut self.target {
            text.flush();
        }
    }
}

impl fmt::Debug for Exposition<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exposition").finish_non_exhaustive()
    }
}

/// Prometheus's text format, of which little more than `FLUSH_BYTES` is in memory at a time.
struct TextStream<'a> {
    sink: &'a mut dyn Write,
    /// Writing to it cannot fail.
    buffer: Vec<u8>,
    family: String,
}

impl TextStream<'_> {
    fn start_family(&mut self, name: &str, kind: &str, help: &str) {
        name.clone_into(&mut self.family);
        let help = help.replace('\\', r"\\").replace('\n', r"\n");
        let _ = writeln!(self.buffer, "# HELP {name} {help}\n# TYPE {name} {kind}");
    }

    fn sample(&mut self, labels: &[(&str, &str)], value: impl fmt::Display) {
        self.buffer.extend_from_slice(self.family.as_bytes());
        for (position, (name, text)) in labels.iter().enumerate() {
            self.buffer.push(if position == 0 { b'{' } else { b',' });
            self.label(name, text);
        }
        if !labels.is_empty() {
            self.buffer.push(b'}');
        }
        let _ = writeln!(self.buffer, " {value}");
        if self.buffer.len() >= FLUSH_BYTES {
            self.flush();
        }
    }

    fn label(&mut self, name: &str, text: &str) {
        self.buffer.extend_from_slice(name.as_bytes());
        self.buffer.extend_from_slice(b"=\"");
        if memchr::memchr3(b'\\', b'"', b'\n', text.as_bytes()).is_some() {
            let escaped = text
                .replace('\\', r"\\")
                .replace('"', "\\\"")
                .replace('\n', r"\n");
            self.buffer.extend_from_slice(escaped.as_bytes());
        } else {
            self.buffer.extend_from_slice(text.as_bytes());
        }
        self.buffer.push(b'"');
    }

    fn flush(&mut self) {
        // This fails when the scraper has gone, and then nobody is left to tell.
        let _ = self.sink.write_all(&self.buffer);
        self.buffer.clear();
    }
}

// These use only the setters that prometheus has both with and without its feature `protobuf`,
// which a user's program may turn on.

fn family(name: &str, kind: MetricType, help: &str) -> MetricFamily {
    let mut family = MetricFamily::default();
    family.set_name(name.into());
    family.set_help(help.into());
    family.set_field_type(kind);
    family
}

fn add_metric(family: &mut MetricFamily, labels: &[(&str, &str)], value: f64) {
    let mut pairs = Vec::with_capacity(labels.len());
    for &(name, text) in labels {
        let mut pair = LabelPair::default();
        pair.set_name(name.into());
        pair.set_value(text.into());
        pairs.push(pair);
    }
    // A registry's other metrics have their labels in this order.
    pairs.sort_by(|one, other| one.name().cmp(other.name()));

    let mut metric = Metric::from_label(pairs);
    if family.get_field_type() == MetricType::COUNTER {
        let mut counter = Counter::default();
        counter.set_value(value);
        metric.set_counter(counter);
    } else {
        let mut gauge = Gauge::default();
        gauge.set_value(value);
        metric.set_gauge(gauge);
    }
    family.mut_metric().push(metric);
}

#[cfg(test)]
mod tests {
    use prometheus::TextEncoder;

    use super::*;

    fn streamed(write: impl Fn(&mut Exposition<'_>)) -> String {
        let mut text = Vec::new();
        write(&mut Exposition::new(&mut text));
        String::from_utf8(text).unwrap()
    }

    fn gathered(write: impl Fn(&mut Exposition<'_>)) -> String {
        let mut families = Vec::new();
        write(&mut Exposition::gathering(&mut families));
        TextEncoder.encode_to_string(&families).unwrap()
    }

    #[test]
    fn a_label_value_cannot_start_a_series_of_its_own() {
        let text = streamed(|out| {
            out.gauge("m", "Help.");
            out.sample(&[("a", "x\"} 1\nm{b=\"\\")], 2);
        });
        assert_eq!(text.lines().last(), Some(r#"m{a="x\"} 1\nm{b=\"\\"} 2"#));
    }

    #[test]
    fn gathered_families_say_what_the_stream_says() {
        let write = |out: &mut Exposition<'_>| {
            out.gauge("size", "Two\nlines.");
            out.sample(&[("a", "\"x\""), ("b", "y")], 0.25);
            out.sample(&[("a", "z"), ("b", "")], -3);
            out.counter("calls_total", "Calls.");
            out.sample(&[], 7);
        };
        assert_eq!(gathered(write), streamed(write));
    }

    #[test]
    fn a_value_that_is_no_number_is_not_gathered_as_zero() {
        let text = gathered(|out| {
            out.gauge("m", "Help.");
            out.sample(&[("a", "bad")], "many");
            out.sample(&[("a", "good")], 1);
        });
        assert_eq!(text, "# HELP m Help.\n# TYPE m gauge\nm{a=\"good\"} 1\n");
    }
}
