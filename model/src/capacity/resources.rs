//! Amounts of CPU, memory and whatever else a node offers.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::interned::Text;

/// CPU is counted in thousandths and all else in whole units, rounded up, as kube-scheduler does.
///
/// There are only a few names, and interned ones compare by address, so a list is faster than a map.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources(Vec<(Text, i64)>);

impl Resources {
    pub fn one(name: &str, amount: i64) -> Self {
        Self(vec![(name.into(), amount)])
    }

    pub fn get(&self, name: &Text) -> Option<i64> {
        self.0.iter().find(|(own, _)| own == name).map(|(_, amount)| *amount)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Text, i64)> {
        self.0.iter().map(|(name, amount)| (name, *amount))
    }

    /// `combine` gets this one's amount, if it has one, and that of `other`.
    pub fn merge(&mut self, other: &Self, combine: impl Fn(Option<i64>, i64) -> i64) {
        for (name, theirs) in other.iter() {
            match self.0.iter_mut().find(|(own, _)| own == name) {
                Some((_, ours)) => *ours = combine(Some(*ours), theirs),
                None => self.0.push((name.clone(), combine(None, theirs))),
            }
        }
    }

    pub fn add(&mut self, other: &Self, times: i64) {
        self.merge(other, |ours, theirs| ours.unwrap_or(0).saturating_add(theirs.saturating_mul(times)));
    }

    /// Takes from `other` the names that this one lacks.
    pub fn or(mut self, other: &Self) -> Self {
        self.merge(other, Option::unwrap_or);
        self
    }

    /// How often `needed` goes into this, and what runs out first. `None` if it needs nothing.
    pub fn holds<'a>(&self, needed: &'a Self) -> Option<(i64, &'a Text)> {
        let needed = needed.iter().filter(|(_, amount)| *amount > 0);
        needed.map(|(name, amount)| (self.get(name).unwrap_or(0).max(0) / amount, name)).min_by_key(|(times, _)| *times)
    }

    /// As Kubernetes writes quantities, without those that are zero.
    pub fn to_quantities(&self) -> BTreeMap<String, String> {
        let present = self.iter().filter(|(_, amount)| *amount > 0);
        present.map(|(name, amount)| (name.to_string(), format(name, amount))).collect()
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.to_quantities().into_iter().map(|(name, amount)| format!("{name}={amount}"));
        f.write_str(&Vec::from_iter(parts).join(", "))
    }
}

/// An amount that is no quantity counts as nothing: the member will refuse it, and say why.
impl<'de> Deserialize<'de> for Resources {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let read = |(name, written): (Text, Value)| {
            let decimals = if is_cpu(&name) { 3 } else { 0 };
            let amount = match written {
                Value::String(text) => parse_quantity(&text, decimals),
                number => parse_quantity(&number.to_string(), decimals),
            };
            (name, amount.unwrap_or(0))
        };
        Ok(Self(BTreeMap::deserialize(from)?.into_iter().map(read).collect()))
    }
}

/// A quota has prefixes.
fn is_cpu(name: &str) -> bool {
    matches!(name, "cpu" | "requests.cpu" | "limits.cpu")
}

const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

/// The quantity times ten to the power of `decimals`, rounded up.
pub fn parse_quantity(text: &str, decimals: i32) -> Option<i64> {
    let text = text.trim().trim_start_matches('+');
    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let place = |suffixes: &[&str]| suffixes.iter().zip(0_u8..).find(|(it, _)| **it == suffix).map(|(_, place)| place);
    let (factor, exponent) = match (place(&BINARY), place(&DECIMAL)) {
        (Some(place), _) => (1024_u128.pow(u32::from(place) + 1), 0),
        (_, Some(place)) => (1, 3 * i32::from(place) - 9),
        _ => (1, i32::from(suffix.strip_prefix(['e', 'E'])?.parse::<i16>().ok()?)),
    };
    let exponent = exponent + decimals - i32::from(u8::try_from(fraction.len()).ok()?);
    let (amount, scale) = (digits.saturating_mul(factor), 10_u128.saturating_pow(exponent.unsigned_abs()));
    let amount = if exponent < 0 { amount.div_ceil(scale) } else { amount.saturating_mul(scale) };
    Some(amount.try_into().unwrap_or(i64::MAX))
}

fn format(name: &str, amount: i64) -> String {
    if is_cpu(name) {
        return if amount % 1000 == 0 { (amount / 1000).to_string() } else { format!("{amount}m") };
    }
    let is_bytes = matches!(name, "memory" | "ephemeral-storage") || name.starts_with("hugepages-");
    let units = BINARY.iter().zip(1..).take_while(|(_, power)| is_bytes && amount % (1 << (10 * power)) == 0);
    units.last().map_or_else(|| amount.to_string(), |(unit, power)| format!("{}{unit}", amount >> (10 * power)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::testing::{from_json, seeded};

    #[test]
    fn each_form_of_a_quantity_is_read_and_rounded_up() {
        for (name, written, expected) in [
            ("cpu", json!("250m"), 250),
            ("cpu", json!(0.1), 100),
            ("cpu", json!(2), 2000),
            ("cpu", json!(".5"), 500),
            ("cpu", json!("1500u"), 2),
            ("limits.cpu", json!("1k"), 1_000_000),
            ("memory", json!("1.5Gi"), 3 << 29),
            ("memory", json!("129e6"), 129_000_000),
            ("memory", json!("1E"), 1_000_000_000_000_000_000),
            ("memory", json!("1E3"), 1000),
            ("memory", json!("400m"), 1),
            ("memory", json!("9Ei"), i64::MAX),
            ("memory", json!("-1"), 0),
            ("memory", json!("1GB"), 0),
            ("memory", json!(null), 0),
        ] {
            assert_eq!(from_json::<Resources>(json!({name: written})).get(&name.into()), Some(expected), "{written}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn what_is_written_is_read_back(name in "cpu|memory|pods", base in 1..5000_i64, shift in 0..50_u32) {
            let resources = Resources::one(&name, base << shift);
            prop_assert_eq!(from_json::<Resources>(json!(resources.to_quantities())), resources);
        }

        #[test]
        fn no_text_gives_a_negative_amount(text in "[-+]?[0-9.]{0,45}([eE][-+]?[0-9]{0,6}|[a-zA-Zé]{0,2})") {
            prop_assert!(parse_quantity(&text, 3).is_none_or(|amount| amount >= 0));
        }
    }
}
