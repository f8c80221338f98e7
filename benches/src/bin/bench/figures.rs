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
        self.names()
            .for_each(|name| print_row(&[name.into(), spread(&self.values(name))]));
    }

    fn values(&self, name: &str) -> Vec<f64> {
        self.0
            .iter()
            .filter(|(other, _)| *other == name)
            .map(|(_, value)| *value)
            .collect()
    }

    fn names(&self) -> impl Iterator<Item = &'static str> {
        let names = self.0.iter().map(|(name, _)| *name);
        names
            .enumerate()
            .take_while(|(at, name)| *at == 0 || *name != self.0[0].0)
            .map(|(_, name)| name)
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0
            .iter()
            .try_for_each(|(name, value)| write!(f, "\n    {name}: {}", rounded(*value)))
    }
}

/// Each contender's median, and watchkeeper's ratio to each peer.
pub fn print_comparison(results: &[(Contender, Figures)]) {
    let of = |library| {
        results
            .iter()
            .filter(move |(c, _)| c.library() == library)
            .map(|(_, figures)| figures)
    };
    let ours = of("watchkeeper").next();
    let peers = ["controller-runtime", "kube"]
        .into_iter()
        .filter(|peer| ours.and(of(peer).next()).is_some());

    let contenders = results.iter().map(|(contender, _)| contender.name());
    let ratios = peers.clone().map(|peer| format!("ratio to {peer}"));
    print_head(
        &["figure".into()]
            .into_iter()
            .chain(contenders)
            .chain(ratios)
            .collect::<Vec<_>>(),
    );
    for name in results
        .iter()
        .take(1)
        .flat_map(|(_, figures)| figures.names())
    {
        let medians = results
            .iter()
            .map(|(_, figures)| rounded(figures.median(name)));
        let ratios = peers.clone().filter_map(|peer| {
            let best = of(peer).min_by(|a, b| a.median(name).total_cmp(&b.median(name)))?;
            let rounds = ours?.values(name).into_iter().zip(best.values(name));
            Some(spread(
                &rounds
                    .map(|(ours, theirs)| ours / theirs)
                    .collect::<Vec<_>>(),
            ))
        });
        print_row(
            &[name.into()]
                .into_iter()
                .chain(medians)
                .chain(ratios)
                .collect::<Vec<_>>(),
        );
    }
}

/// The value below which this share of the values lies, between its two neighbours if need be.
pub fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = share * (sorted.len() - 1) as f64;
    let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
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
