//! Arithmetic on quantities that fails where `+` and `-` would saturate.

use super::quantity::{NANOS, Quantity};

/// Products and quotients are rounded up to a billionth, as Kubernetes rounds what it parses.
impl Quantity {
    pub(crate) fn checked_add(self, other: Self) -> Option<Self> {
        Some(exact(self.nanos().checked_add(other.nanos())?)?.like(self + other))
    }

    pub(crate) fn checked_sub(self, other: Self) -> Option<Self> {
        Some(exact(self.nanos().checked_sub(other.nanos())?)?.like(self - other))
    }

    /// The product is written as the larger factor is, so 3 × 1Gi is 3Gi.
    pub(crate) fn checked_mul(self, other: Self) -> Option<Self> {
        let (large, small) = if self.nanos().unsigned_abs() >= other.nanos().unsigned_abs() {
            (self, other)
        } else {
            (other, self)
        };
        let of_whole = (large.nanos() / NANOS).checked_mul(small.nanos())?;
        let of_fraction = (large.nanos() % NANOS).checked_mul(small.nanos())?;
        let nanos = of_whole.checked_add(divide_upward(of_fraction, NANOS)?)?;
        Some(exact(nanos)?.like(large))
    }

    pub(crate) fn checked_div(self, divisor: Self) -> Option<Self> {
        let whole = self.nanos().checked_div(divisor.nanos())?;
        let rest = self.nanos().checked_rem(divisor.nanos())?;
        let fraction = divide_upward(rest.checked_mul(NANOS)?, divisor.nanos())?;
        Some(exact(whole.checked_mul(NANOS)?.checked_add(fraction)?)?.like(self))
    }

    pub(crate) fn to_i64(self) -> Option<i64> {
        if self.nanos() % NANOS != 0 {
            return None;
        }
        (self.nanos() / NANOS).try_into().ok()
    }
}

/// `None` for the two ends, which stand for amounts that are too large to tell.
fn exact(nanos: i128) -> Option<Quantity> {
    (nanos.unsigned_abs() < i128::MAX.unsigned_abs()).then(|| Quantity::from_nanos(nanos))
}

/// It rounds away from zero.
fn divide_upward(dividend: i128, divisor: i128) -> Option<i128> {
    let quotient = dividend.checked_div(divisor)?;
    if dividend % divisor == 0 {
        Some(quotient)
    } else {
        quotient.checked_add(dividend.signum() * divisor.signum())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_product_is_the_exact_one_rounded_up(left in 0..i64::MAX, right in 0..i64::MAX) {
            let exact = (left as u128 * right as u128).div_ceil(NANOS as u128);
            let product = Quantity::from_nanos(left.into()).checked_mul(Quantity::from_nanos(right.into()));
            prop_assert_eq!(product, Some(Quantity::from_nanos(exact as i128)));
        }

        #[test]
        fn a_quotient_is_the_exact_one_rounded_up(left in 0..i64::MAX, right in 1..1i64 << 40) {
            let exact = (left as u128 * NANOS as u128).div_ceil(right as u128);
            let quotient = Quantity::from_nanos(left.into()).checked_div(Quantity::from_nanos(right.into()));
            prop_assert_eq!(quotient, Some(Quantity::from_nanos(exact as i128)));
        }

        #[test]
        fn nothing_wraps(left in 0..=i128::MAX, right in 0..=i128::MAX, shift in 0..127) {
            let left = Quantity::from_nanos(left);
            let right = Quantity::from_nanos(right >> shift);
            for result in [left.checked_add(right), left.checked_mul(right), left.checked_div(right)] {
                prop_assert!(result.is_none_or(|result| result >= Quantity::ZERO && !result.is_saturated()));
            }
        }
    }
}
