//! Shows on a terminal how far long work has come. Elsewhere it prints nothing.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A line on standard error that counts steps, and is erased when the bar is dropped.
pub(in crate::operator::cli) fn progress(doing: &'static str, steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg}: {pos} of {len}");
    ProgressBar::new(steps as u64)
        .with_style(style.expect("the template is well-formed"))
        .with_message(doing)
        .with_finish(ProgressFinish::AndClear)
}
