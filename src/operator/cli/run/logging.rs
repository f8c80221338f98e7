//! The operator's log.

use std::io::{self, IsTerminal};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
pub(super) struct Logging {
    /// The form of log lines
    #[arg(
        long,
        env = "WATCHKEEPER_LOG_FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    log_format: Format,
    /// The least that is logged: error, warn, info, debug or trace
    #[arg(long, env = "WATCHKEEPER_LOG_LEVEL", default_value = "info")]
    log_level: LevelFilter,
}

impl Logging {
    pub fn start(&self) {
        // Libraries log whole requests and replies, which may hold Secrets.
        let logs = tracing_subscriber::registry()
            .with(Targets::new().with_target("watchkeeper", self.log_level));
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(io::stderr)
            .with_target(false);
        // A program that calls `main` may have a subscriber of its own, which then stays.
        let _ = match self.log_format {
            Format::Json => logs
                .with(lines.json().flatten_event(true).with_span_list(false))
                .try_init(),
            Format::Text => logs
                .with(lines.with_ansi(io::stderr().is_terminal()))
                .try_init(),
        };
    }
}
