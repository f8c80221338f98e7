//! Amounts for people to compare. A canonical quantity picks its own unit, so that `1G`, `1.5Gi`
//! and `2Gi` would read `1000000000`, `1536Mi` and `2Gi`.

use super::quantity::Quantity;

/// A fraction of a binary unit is rounded up once it has this many decimals, and as many digits
/// that are not leading zeros.
const DIGITS: usize = 3;

/// An amount in the unit of a limit. The text is a quantity too, and never a smaller one.
pub(in crate::quota) fn in_unit_of(limit: Quantity, amount: Quantity) -> String {
    // A limit of nothing has no unit.
    if limit == Quantity::ZERO || amount <= Quantity::ZERO {
        return amount.to_string();
    }
    let limit = limit.to_string();
    let suffix = match limit.trim_start_matches(|c: char| c.is_ascii_digit()) {
        // The API server stores a limit of 1000 as `1k`, and nobody asks for 0.001k pods.
        "k" => "",
        exponent if exponent.starts_with('e') => "",
        suffix => suffix,
    };
    let Ok(unit) = format!("1{suffix}").parse::<Quantity>() else {
        return amount.to_string();
    };
    let is_rounded = suffix.ends_with('i');

    let unit = unit.nanos();
    let mut digits = amount.nanos() / unit;
    let mut rest = amount.nanos() % unit;
    let mut decimals = 0;
    while rest != 0 {
        if is_rounded && decimals >= DIGITS && digits.to_string().len() >= DIGITS {
            digits += 1;
            break;
        }
        digits = digits * 10 + rest * 10 / unit;
        rest = rest * 10 % unit;
        decimals += 1;
    }
    let digits = format!("{digits:0width$}", width = decimals + 1);
    let (whole, fraction) = digits.split_at(digits.len() - decimals);
    match fraction.trim_end_matches('0') {
        "" => format!("{whole}{suffix}"),
        fraction => format!("{whole}.{fraction}{suffix}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::quota::tests::quantity;

    #[test]
    fn an_amount_takes_the_unit_of_its_limit() {
        for (limit, amount, expected) in [
            ("500Gi", "1Ti", "1024Gi"),
            ("10Gi", "1536Mi", "1.5Gi"),
            ("10Gi", "1G", "0.932Gi"),
            ("10Gi", "1Mi", "0.000977Gi"),
            ("10Gi", "0", "0"),
            ("10G", "1Gi", "1.073741824G"),
            ("1500m", "2", "2000m"),
            ("4", "250m", "0.25"),
            ("1500", "2k", "2000"),
            ("1k", "1", "1"),
            ("1k", "1k", "1000"),
            ("1e3", "5", "5"),
            ("0", "1Gi", "1Gi"),
        ] {
            let text = in_unit_of(quantity(limit), quantity(amount));
            assert_eq!(text, expected, "{amount} under {limit}");
        }
    }

    #[test]
    fn no_amount_reads_smaller_than_it_is() {
        let extremes = [
            "1n",
            "999m",
            "1023",
            "1Ki",
            "1073741823",
            "7Ei",
            "9E",
            "1e29",
        ];
        for limit in extremes.map(quantity) {
            for amount in extremes.map(quantity) {
                let text = in_unit_of(limit, amount);
                // Kubernetes caps what it reads in a binary unit.
                let least = amount.min(i64::MAX.into());
                assert!(quantity(&text) >= least, "{amount} under {limit} is {text}");
            }
        }
    }
}
