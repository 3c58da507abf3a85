//! Exact comparison of decimal numbers of any length.

use postern_plugin::json;
use std::{cmp::Ordering, num::IntErrorKind};

/// The number `sign` × 0.`digits` × 10^`exponent`. Each value has one representation.
#[derive(PartialEq, Eq)]
pub struct Decimal {
    /// How the number compares with zero.
    sign: Ordering,
    exponent: i128,
    /// Without leading or trailing zeros.
    digits: String,
}

impl Decimal {
    /// Parses a JSON number, or a JSON string that contains a decimal number.
    pub fn from_json(token: &str) -> Option<Self> {
        Self::parse_decimal(json::unquote(token).as_deref().unwrap_or(token))
    }

    fn parse_decimal(text: &str) -> Option<Self> {
        let sign = if text.starts_with('-') {
            Ordering::Less
        } else {
            Ordering::Greater
        };
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (integer, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all_digits = [integer, fraction].concat();
        if all_digits.is_empty() || !all_digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let exponent = parse_exponent(exponent)?;
        let significant_digits = all_digits.trim_start_matches('0');
        if significant_digits.is_empty() {
            return Some(Self {
                sign: Ordering::Equal,
                exponent: 0,
                digits: String::new(),
            });
        }
        let exponent =
            i128::from(exponent) + significant_digits.len() as i128 - fraction.len() as i128;
        Some(Self {
            sign,
            exponent,
            digits: significant_digits.trim_end_matches('0').into(),
        })
    }
}

/// Saturates, so that a number whose exponent overflows `i64` is still comparable with others.
fn parse_exponent(text: &str) -> Option<i64> {
    if !text.bytes().skip(1).all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    match text.parse::<i64>() {
        Ok(exponent) => Some(exponent),
        Err(error) if *error.kind() == IntErrorKind::PosOverflow => Some(i64::MAX),
        Err(error) if *error.kind() == IntErrorKind::NegOverflow => Some(i64::MIN),
        Err(_) => None,
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        let magnitude_order = self
            .exponent
            .cmp(&other.exponent)
            .then_with(|| self.digits.cmp(&other.digits));
        let same_sign_order = if self.sign.is_lt() {
            magnitude_order.reverse()
        } else {
            magnitude_order
        };
        self.sign.cmp(&other.sign).then(same_sign_order)
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
