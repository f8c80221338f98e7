//! Kubernetes quantities, exactly. k8s-openapi's are only text, and a total has to equal the
//! controller manager's to the last digit, in its rounding and its notation.

use std::{
    cmp::Ordering,
    collections::BTreeMap,
    fmt,
    hash::{Hash, Hasher},
    iter::Sum,
    ops::{Add, AddAssign, Sub},
    str::FromStr,
};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

pub(super) const NANOS: i128 = 1_000_000_000;
const MAX_TEXT_BYTES: usize = 256;
const TOO_LARGE: &str = "too large";
/// From 10^-9 upward, in steps of a thousand.
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// Quantities by quota key, or by the name of a resource.
pub(in crate::quota) type Amounts = BTreeMap<String, Quantity>;

/// An amount such as `250m` or `1.5Gi`, exact to a billionth and up to about 10^29.
///
/// Equal amounts are equal whatever their notation. It prints in Kubernetes' canonical form, and a
/// sum takes the notation of its first part that is not zero. Arithmetic saturates.
///
/// ```
/// use watchkeeper::quota::Quantity;
///
/// let sum = "1.5Gi".parse::<Quantity>()? + "512Mi".parse()?;
/// assert_eq!(sum.to_string(), "2Gi");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Default)]
pub struct Quantity {
    nanos: i128,
    notation: Notation,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Notation {
    #[default]
    Decimal,
    Binary,
    Exponent,
}

/// Text that is no quantity, or one too large to count with.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is {problem}")]
pub struct QuantityError {
    text: String,
    problem: &'static str,
}

#[cfg(feature = "operator")]
impl QuantityError {
    /// Whether Kubernetes takes the text for a quantity.
    pub(crate) fn is_too_large(&self) -> bool {
        self.problem == TOO_LARGE
    }
}

impl Quantity {
    /// Nothing.
    pub const ZERO: Self = Self {
        nanos: 0,
        notation: Notation::Decimal,
    };

    /// The nearest whole number that is not smaller.
    #[must_use]
    pub fn ceil(self) -> Self {
        Self {
            nanos: self
                .nanos
                .saturating_add((-(self.nanos % NANOS)).rem_euclid(NANOS)),
            ..self
        }
    }

    /// The nearest float, for metrics.
    pub fn to_f64(self) -> f64 {
        (self.nanos / NANOS) as f64 + (self.nanos % NANOS) as f64 / NANOS as f64
    }

    /// The same amount in the notation of `other`.
    #[must_use]
    pub fn like(self, other: Self) -> Self {
        Self {
            notation: other.notation,
            ..self
        }
    }

    /// Reads a quantity that the API server has stored, which has no bound on its size or its
    /// digits. One that we cannot hold is [saturated](Self::is_saturated).
    pub(in crate::quota) fn saturating_from(text: &str) -> Self {
        text.trim().parse().unwrap_or(Self {
            nanos: i128::MAX,
            notation: Notation::Exponent,
        })
    }

    /// Whether it stands for an amount that is too large to tell. Adding to it keeps that so.
    pub(crate) fn is_saturated(self) -> bool {
        self.nanos == i128::MAX
    }

    pub(super) fn from_nanos(nanos: i128) -> Self {
        Self {
            nanos,
            notation: Notation::Decimal,
        }
    }

    pub(super) fn nanos(self) -> i128 {
        self.nanos
    }
}

impl From<i64> for Quantity {
    fn from(number: i64) -> Self {
        Self {
            nanos: i128::from(number) * NANOS,
            notation: Notation::Decimal,
        }
    }
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        let error = |problem| QuantityError {
            text: text.chars().take(40).collect(),
            problem,
        };
        let malformed = || error("not a quantity, such as 250m or 10Gi");
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let suffix_start = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.');
        let (number, suffix) = unsigned.split_at(suffix_start.unwrap_or(unsigned.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let has_digits = !whole.is_empty() || !fraction.is_empty();
        if fraction.contains('.') || !has_digits {
            return Err(malformed());
        }
        let suffix = Suffix::parse(suffix).ok_or_else(malformed)?;
        // Kubernetes keeps the low 32 bits of an exponent, so a longer one may mean anything.
        if text.len() > MAX_TEXT_BYTES || i32::try_from(suffix.tens).is_err() {
            return Err(error(TOO_LARGE));
        }

        let digits = whole.bytes().chain(fraction.bytes());
        let scaled = scale(digits, suffix.twos, suffix.tens + 9 - fraction.len() as i64);
        let nanos = if suffix.notation == Notation::Binary {
            // Kubernetes caps these, and only these.
            let cap = i128::from(i64::MAX) * NANOS;
            scaled.unwrap_or(cap).min(cap)
        } else {
            scaled.ok_or_else(|| error(TOO_LARGE))?
        };
        Ok(Self {
            nanos: if text.starts_with('-') { -nanos } else { nanos },
            notation: suffix.notation,
        })
    }
}

/// What follows the number: a factor of 2^`twos` × 10^`tens`.
struct Suffix {
    notation: Notation,
    twos: u32,
    tens: i64,
}

impl Suffix {
    fn parse(text: &str) -> Option<Self> {
        let step_in = |names: &[&str]| names.iter().position(|name| *name == text);
        if let Some(step) = step_in(&DECIMAL) {
            return Some(Self {
                notation: Notation::Decimal,
                twos: 0,
                tens: 3 * step as i64 - 9,
            });
        }
        if let Some(step) = step_in(&BINARY) {
            return Some(Self {
                notation: Notation::Binary,
                twos: 10 * step as u32,
                tens: 0,
            });
        }
        let exponent: i64 = text.strip_prefix(['e', 'E'])?.parse().ok()?;
        Some(Self {
            notation: Notation::Exponent,
            twos: 0,
            tens: exponent,
        })
    }
}

/// `digits` × 2^`twos` × 10^`tens`, rounded up. It works on decimal digits, as they may be many.
fn scale(digits: impl DoubleEndedIterator<Item = u8>, twos: u32, tens: i64) -> Option<i128> {
    // The low digits of `digits` × 2^`twos`, least first. The high ones end up in `carry`.
    let mut product = Vec::with_capacity(32);
    let mut carry = 0u64;
    for digit in digits.rev() {
        carry += u64::from(digit - b'0') << twos;
        product.push((carry % 10) as u8);
        carry /= 10;
    }

    // A negative power of ten drops digits: first of `product`, then of `carry`.
    let dropped = usize::try_from(-tens).unwrap_or(0);
    let mut is_inexact = product.iter().take(dropped).any(|digit| *digit != 0);
    let mut value = i128::from(carry);
    for digit in product.iter().skip(dropped).rev() {
        value = value.checked_mul(10)?.checked_add((*digit).into())?;
    }
    for _ in 0..dropped.saturating_sub(product.len()).min(40) {
        is_inexact |= value % 10 != 0;
        value /= 10;
    }

    if value != 0 {
        let factor = 10i128.checked_pow(u32::try_from(tens.max(0)).ok()?)?;
        value = value.checked_mul(factor)?;
    }
    value.checked_add(is_inexact.into())
}

/// Divides by `base` while that is exact and one of the `steps` is left. Returns the quotient, and
/// how many steps were taken.
fn reduce(mut value: i128, base: i128, steps: usize) -> (i128, usize) {
    let mut step = 0;
    while value % base == 0 && step + 1 < steps {
        value /= base;
        step += 1;
    }
    (value, step)
}

impl Quantity {
    fn canonical_text(self) -> String {
        if self.nanos == 0 {
            return "0".into();
        }
        let fits_binary =
            self.nanos % NANOS == 0 && self.nanos.unsigned_abs() >= 1024 * NANOS as u128;
        match self.notation {
            Notation::Binary if fits_binary => {
                let (value, step) = reduce(self.nanos / NANOS, 1024, BINARY.len());
                format!("{value}{}", BINARY[step])
            }
            Notation::Exponent => {
                let (value, step) = reduce(self.nanos, 1000, usize::MAX);
                match 3 * step as i32 - 9 {
                    0 => value.to_string(),
                    exponent => format!("{value}e{exponent}"),
                }
            }
            Notation::Binary | Notation::Decimal => {
                let (value, step) = reduce(self.nanos, 1000, DECIMAL.len());
                format!("{value}{}", DECIMAL[step])
            }
        }
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.canonical_text())
    }
}

impl fmt::Debug for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let first = if self.nanos == 0 { other } else { self };
        Self {
            nanos: self.nanos.saturating_add(other.nanos),
            notation: first.notation,
        }
    }
}

impl Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.add(Self {
            nanos: other.nanos.saturating_neg(),
            ..other
        })
    }
}

impl AddAssign for Quantity {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sum for Quantity {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::ZERO, Add::add)
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.nanos.cmp(&other.nanos)
    }
}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.nanos == other.nanos
    }
}

impl Eq for Quantity {}

impl Hash for Quantity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.nanos.hash(state);
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(input)? {
            serde_json::Value::String(text) => text.trim().parse(),
            other => other.to_string().parse(),
        }
        .map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn quantity(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn quantities_print_in_canonical_form() {
        let cases = "0.5=500m 1000=1k 1024=1024 1.5Gi=1536Mi 0.5Ki=512 1025Ki=1025Ki 0.1Ki=102400m 12e6=12e6 1e4=10e3 1e0=1 \
                     .5=500m 5.=5 -1.50=-1500m 0Gi=0 1e-20=1e-9 0.0000000011=2n 1E=1E 1E3=1e3 100Ei=9223372036854775807 0e999999=0";
        for (text, canonical) in cases
            .split_whitespace()
            .filter_map(|case| case.split_once('='))
        {
            assert_eq!(quantity(text).to_string(), canonical, "{text}");
        }
    }

    #[test]
    fn what_cannot_be_counted_with_is_an_error() {
        for text in [
            "",
            "Gi",
            "1 Gi",
            "1gi",
            "1K",
            "1..2",
            "1e",
            "1e1.5",
            "--1",
            "0x10",
            "1e40",
            "1e2147483647",
            &"1".repeat(300),
        ] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }

    #[test]
    fn sums_are_exact() {
        assert_eq!(
            (0..10).map(|_| quantity("0.1")).sum::<Quantity>(),
            Quantity::from(1)
        );
        assert_eq!(
            quantity("8Ei") + quantity("1n") - quantity("8Ei"),
            quantity("1n")
        );
    }

    #[test]
    fn the_ceiling_is_the_next_whole_number_upward() {
        assert_eq!(
            [
                quantity("1001m").ceil(),
                quantity("2").ceil(),
                quantity("-1500m").ceil()
            ],
            [2, 2, -1].map(Quantity::from)
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn what_parses_prints_as_the_same_amount(text in r"[+-]?[0-9]{0,25}(\.[0-9]{0,25})?([numkMGTPE]|[KMGTPE]i|e-?[0-9]{1,3})?|\PC*") {
            if let Ok(parsed) = text.parse::<Quantity>() {
                prop_assert_eq!(quantity(&parsed.to_string()), parsed);
            }
        }

        #[test]
        fn a_binary_fraction_is_rounded_up_once(thousandths in 0..4_000_000i128, step in 1..5usize) {
            let text = format!("{}.{:03}{}", thousandths / 1000, thousandths % 1000, BINARY[step]);
            prop_assert_eq!(quantity(&text).nanos, (thousandths * 1_000_000) << (10 * step));
        }
    }
}
