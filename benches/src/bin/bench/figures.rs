//! Measurements, and the Markdown tables that sum them up.

use std::fmt;

use crate::contender::Contender;

/// Named values in the order of their measuring. A name comes once a round.
#[derive(Default)]
pub struct Figures(Vec<(&'static str, f64)>);

impl Figures {
    pub fn add(&mut self, name: &'static str, value: f64) {
        self.0.push((name, value));
    }

    pub fn append(&mut self, round: Self) {
        self.0.extend(round.0);
    }

    pub fn median(&self, name: &str) -> f64 {
        quantile(&self.values(name), 0.5)
    }

    /// Each figure's median and range.
    pub fn print(&self) {
        print_head(&["figure".into(), "median (range)".into()]);
        for name in self.names() {
            print_row(&[name.into(), spread(&self.values(name))]);
        }
    }

    fn values(&self, name: &str) -> Vec<f64> {
        self.0
            .iter()
            .filter(|(other, _)| *other == name)
            .map(|(_, value)| *value)
            .collect()
    }

    /// The names of the first round, which ends where the first name comes again.
    fn names(&self) -> Vec<&'static str> {
        let mut names = Vec::new();
        for (name, _) in &self.0 {
            if names.first() == Some(name) {
                break;
            }
            names.push(*name);
        }
        names
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, value) in &self.0 {
            write!(f, "\n    {name}: {}", rounded(*value))?;
        }
        Ok(())
    }
}

/// Each contender's median, and watchkeeper's ratio to each peer.
pub fn print_comparison(results: &[(Contender, Figures)]) {
    let ours = of_library(results, "watchkeeper").next();
    let mut peers = Vec::new();
    for peer in ["controller-runtime", "kube"] {
        if ours.is_some() && of_library(results, peer).next().is_some() {
            peers.push(peer);
        }
    }

    let mut head = vec!["figure".to_owned()];
    head.extend(results.iter().map(|(contender, _)| contender.name()));
    head.extend(peers.iter().map(|peer| format!("ratio to {peer}")));
    print_head(&head);

    let Some((_, first)) = results.first() else {
        return;
    };
    for name in first.names() {
        let mut row = vec![name.to_owned()];
        for (_, figures) in results {
            row.push(rounded(figures.median(name)));
        }
        for peer in &peers {
            let best =
                of_library(results, peer).min_by(|a, b| a.median(name).total_cmp(&b.median(name)));
            if let Some(ours) = ours
                && let Some(best) = best
            {
                row.push(spread(&ratios(ours, best, name)));
            }
        }
        print_row(&row);
    }
}

/// Each column's median and range.
pub fn print_columns(columns: &[(&str, Figures)]) {
    let mut head = vec!["figure".to_owned()];
    head.extend(columns.iter().map(|(name, _)| name.to_string()));
    print_head(&head);
    for name in columns.iter().take(1).flat_map(|(_, first)| first.names()) {
        let mut row = vec![name.to_owned()];
        row.extend(
            columns
                .iter()
                .map(|(_, figures)| spread(&figures.values(name))),
        );
        print_row(&row);
    }
}

fn of_library<'a>(
    results: &'a [(Contender, Figures)],
    library: &str,
) -> impl Iterator<Item = &'a Figures> {
    results
        .iter()
        .filter(move |(contender, _)| contender.library() == library)
        .map(|(_, figures)| figures)
}

/// Our value of a figure over theirs, round by round.
fn ratios(ours: &Figures, theirs: &Figures, name: &str) -> Vec<f64> {
    let rounds = ours.values(name).into_iter().zip(theirs.values(name));
    rounds.map(|(ours, theirs)| ours / theirs).collect()
}

/// The value below which this share of the values lies, between its two neighbours if need be.
pub fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = share * (sorted.len() - 1) as f64;
    let below = sorted[rank.floor() as usize];
    let above = sorted[rank.ceil() as usize];
    below + (above - below) * rank.fract()
}

/// Whole from 100 up, with three digits from 1 up, and with two below that.
pub fn rounded(value: f64) -> String {
    let decimals = match value {
        100.0.. | ..=0.0 => 0,
        10.0.. => 1,
        0.1.. => 2,
        _ => 1 - value.log10().floor() as isize,
    };
    format!("{value:.*}", decimals as usize)
}

fn spread(values: &[f64]) -> String {
    let [low, median, high] = [0.0, 0.5, 1.0].map(|share| rounded(quantile(values, share)));
    if low == high {
        median
    } else {
        format!("{median} ({low}–{high})")
    }
}

fn print_head(cells: &[String]) {
    print_row(cells);
    println!("| --- |{}", " ---: |".repeat(cells.len() - 1));
}

fn print_row(cells: &[String]) {
    println!("| {} |", cells.join(" | "));
}
