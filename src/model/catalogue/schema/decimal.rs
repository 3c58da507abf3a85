//! JSON numbers of any size and precision, compared exactly.

use super::meter::charge_steps;
use num_bigint::BigUint;
use std::{borrow::Cow, cmp::Ordering};

/// An exponent saturates here, far from overflowing `Decimal::magnitude`.
const MAX_EXPONENT: i128 = 10_i128.pow(36);

/// `0.digits × 10^magnitude`. Each number has one representation, so the derived equality is
/// numeric.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Decimal<'a> {
    is_negative: bool,
    /// With no leading or trailing zero. Empty for zero.
    digits: Cow<'a, str>,
    magnitude: i128,
}

impl<'a> Decimal<'a> {
    /// `literal` is a valid JSON number.
    pub fn from_literal(literal: &'a str) -> Self {
        let (mantissa, exponent) = literal.split_once(['e', 'E']).unwrap_or((literal, "0"));
        let unsigned = mantissa.trim_start_matches('-');
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let whole = whole.trim_start_matches('0');
        let fraction = fraction.trim_end_matches('0');

        let mut magnitude = whole.len() as i128;
        let digits = if fraction.is_empty() {
            Cow::Borrowed(whole.trim_end_matches('0'))
        } else if whole.is_empty() {
            let significant = fraction.trim_start_matches('0');
            magnitude -= (fraction.len() - significant.len()) as i128;
            Cow::Borrowed(significant)
        } else {
            Cow::Owned([whole, fraction].concat())
        };
        if digits.is_empty() {
            return Self::default();
        }
        Self {
            is_negative: mantissa.starts_with('-'),
            digits,
            magnitude: magnitude + parse_exponent(exponent),
        }
    }

    pub fn into_owned(self) -> Decimal<'static> {
        Decimal {
            is_negative: self.is_negative,
            digits: self.digits.into_owned().into(),
            magnitude: self.magnitude,
        }
    }

    /// The power of ten of the last digit.
    fn get_scale(&self) -> i128 {
        self.magnitude - self.digits.len() as i128
    }

    fn get_sign(&self) -> i8 {
        if self.is_negative {
            -1
        } else {
            i8::from(!self.digits.is_empty())
        }
    }

    pub fn is_integer(&self) -> bool {
        self.get_scale() >= 0
    }

    pub fn to_i128(&self) -> Option<i128> {
        if self.digits.is_empty() {
            return Some(0);
        }
        let factor = 10_i128.checked_pow(self.get_scale().try_into().ok()?)?;
        self.digits
            .parse::<i128>()
            .ok()?
            .checked_mul(factor * i128::from(self.get_sign()))
    }

    pub fn is_multiple_of(&self, divisor: &Divisor) -> bool {
        if self.digits.is_empty() {
            return true;
        }
        // The last digit is not 0, so it cannot be below the divisor's last digit.
        let Ok(zero_count) = u128::try_from(self.get_scale() - divisor.scale) else {
            return false;
        };
        // Zeros only supply the factors 2 and 5, and a divisor has fewer of either than it has
        // bits.
        let zero_count = zero_count.min(divisor.significand.bits().into()) as usize;
        let digits = self
            .digits
            .bytes()
            .map(|digit| digit - b'0')
            .chain(std::iter::repeat_n(0, zero_count));
        let digit_count = self.digits.len() + zero_count;
        if let Ok(small) = u64::try_from(&divisor.significand) {
            charge_steps(digit_count);
            return digits.fold(0, |remainder, digit| {
                (remainder * 10 + u128::from(digit)) % u128::from(small)
            }) == 0;
        }
        charge_steps(digit_count * (4 + divisor.significand.bits() as usize / 256));
        digits.fold(BigUint::ZERO, |remainder, digit| {
            (remainder * 10_u8 + digit) % &divisor.significand
        }) == BigUint::ZERO
    }
}

fn parse_exponent(text: &str) -> i128 {
    let saturated = if text.starts_with('-') {
        -MAX_EXPONENT
    } else {
        MAX_EXPONENT
    };
    text.parse()
        .unwrap_or(saturated)
        .clamp(-MAX_EXPONENT, MAX_EXPONENT)
}

impl Ord for Decimal<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        let absolute = self
            .magnitude
            .cmp(&other.magnitude)
            .then_with(|| self.digits.cmp(&other.digits));
        let signed = if self.is_negative {
            absolute.reverse()
        } else {
            absolute
        };
        self.get_sign().cmp(&other.get_sign()).then(signed)
    }
}

impl PartialOrd for Decimal<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// The value of a `multipleOf`: `significand × 10^scale`.
pub struct Divisor {
    significand: BigUint,
    scale: i128,
}

impl Divisor {
    pub const MAX_DIGITS: usize = 1_000;

    /// `None` unless `decimal` is positive and has at most `MAX_DIGITS` significant digits.
    pub fn new(decimal: &Decimal) -> Option<Self> {
        if decimal.get_sign() <= 0 || decimal.digits.len() > Self::MAX_DIGITS {
            return None;
        }
        Some(Self {
            significand: decimal.digits.parse().ok()?,
            scale: decimal.get_scale(),
        })
    }
}
