//! What an unquoted YAML scalar means to kubectl, which follows YAML 1.1 in part.

use serde_json::Value;

pub fn resolve(text: &str) -> Result<Value, String> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => false.into(),
        _ if matches!(text, ".nan" | ".NaN" | ".NAN") || matches!(unsigned(text), ".inf" | ".Inf" | ".INF") => {
            return Err(format!("{text} is not a number that a resource can hold; quote it if it is text"));
        }
        _ if text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) => {
            let digits = text.replace('_', "");
            integer(&digits).or_else(|| float(&digits)).unwrap_or_else(|| text.into())
        }
        _ => text.into(),
    })
}

fn unsigned(text: &str) -> &str {
    text.strip_prefix(['+', '-']).unwrap_or(text)
}

fn integer(text: &str) -> Option<Value> {
    let (radix, digits) = match unsigned(text).split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (16, digits),
        Some(("0o" | "0O", digits)) => (8, digits),
        Some(("0b" | "0B", digits)) => (2, digits),
        _ if unsigned(text).starts_with('0') => (8, unsigned(text)),
        _ => (10, unsigned(text)),
    };
    let size = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?;
    if text.starts_with('-') { 0_i64.checked_sub_unsigned(size) } else { size.try_into().ok() }.map(Into::into)
}

/// One that is too large, such as the commit hash 1234e567, is text.
fn float(text: &str) -> Option<Value> {
    let number = text.parse::<f64>().ok().filter(|number| number.is_finite())?;
    // kubectl sends `1e3` and `2.0` as integers.
    Some(if number.fract() == 0.0 && number.abs() < 9e15 { (number as i64).into() } else { number.into() })
}
