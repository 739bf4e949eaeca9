//! Numbers as they are written, which can be more exact than any machine type.

use super::{Kind, Node};

/// From here on a double skips integers.
const EXACT_DOUBLES: f64 = 9_007_199_254_740_992.0;

impl Node<'_> {
    pub fn as_i64(self) -> Option<i64> {
        self.raw().parse().ok()
    }

    pub fn as_u64(self) -> Option<u64> {
        self.raw().parse().ok()
    }

    /// The nearest double; infinite past its range.
    pub fn as_f64(self) -> Option<f64> {
        self.raw().parse().ok()
    }

    /// Whether checking the nearest double would judge another number than the one that is sent,
    /// as with `1e999` or `50000.0000000000000001`.
    pub fn is_misleading_number(self) -> bool {
        let near = (self.kind() == Kind::Number && self.as_i64().is_none()).then(|| self.as_f64());
        near.flatten().is_some_and(|near| {
            near.is_infinite() || (near.fract() == 0.0 && whole(self.raw()).is_none())
        })
    }

    /// Whole numbers that fit 64 bits stay exact; others become the nearest finite double.
    pub(super) fn to_number(self) -> serde_json::Value {
        if let Some(signed) = self.as_i64() {
            return signed.into();
        }
        let near = self.as_f64().unwrap_or_default().clamp(f64::MIN, f64::MAX);
        let exact = || {
            let (digits, zeros) = whole(self.raw()).filter(|_| near.abs() >= EXACT_DOUBLES)?;
            let number = digits.parse::<i128>().ok()?.checked_mul(10i128.checked_pow(zeros)?)?;
            i64::try_from(number).map(Into::into).or(u64::try_from(number).map(Into::into)).ok()
        };
        exact().unwrap_or(near.into())
    }
}

/// A whole number's signed digits, and how many zeros follow them.
fn whole(number: &str) -> Option<(String, u32)> {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (before, after) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all = format!("{before}{after}");
    let digits = all.trim_end_matches('0');
    if digits.is_empty() || digits == "-" {
        return Some(("0".into(), 0));
    }
    let shift = (all.len() - digits.len()).cast_signed() - after.len().cast_signed();
    let zeros = exponent.parse::<isize>().ok()?.checked_add(shift)?;
    Some((digits.to_owned(), zeros.try_into().ok()?))
}
