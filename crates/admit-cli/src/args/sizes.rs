//! Numbers of units, which may be sizes such as `16G`.

use admit::UNLIMITED;

const PREFIXES: &str = "KMGTPE";
const REMEDY: &str = "give a whole number, 0 or more, or a size such as 512M, 1.5G or 16GB";

/// `16G` and `16GiB` are powers of 1024, and `16GB` is a power of 1000. A part of a unit is
/// dropped.
pub(crate) fn parse(text: &str) -> Result<usize, String> {
    let text = text.trim().to_ascii_uppercase();
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let unit = match unit.trim_start().split_at_checked(1) {
        None if unit.is_empty() => 1,
        Some(("B", "")) => 1,
        Some((prefix, suffix @ ("" | "I" | "IB" | "B"))) => {
            let base: u128 = if suffix == "B" { 1000 } else { 1024 };
            base.pow(1 + PREFIXES.find(prefix).ok_or(REMEDY)? as u32)
        }
        _ => return Err(REMEDY.into()),
    };
    let (whole, fraction) = number.split_once('.').filter(|_| unit > 1).unwrap_or((number, ""));
    if whole.len() + fraction.len() == 0 || whole.contains('.') || fraction.contains('.') {
        return Err(REMEDY.into());
    }
    let digit = |byte: u8| u128::from(byte - b'0');
    let part = fraction.bytes().rev().fold(0, |part, byte| (part + digit(byte) * unit) / 10);
    let whole =
        whole.bytes().fold(0_u128, |sum, byte| sum.saturating_mul(10).saturating_add(digit(byte)));
    let units = whole.saturating_mul(unit).saturating_add(part);
    units.try_into().map_err(|_| format!("that is too large; give at most {}", usize::MAX))
}

/// How the figures of one gate are shown.
#[derive(Clone, Copy)]
pub(crate) struct Scale {
    is_short: bool,
}

impl Scale {
    /// A limit of 2^20 or more is taken to be a number of bytes.
    pub(crate) fn for_limit(limit: usize) -> Self {
        Self { is_short: (1 << 20..UNLIMITED).contains(&limit) }
    }

    pub(crate) fn show(self, units: usize) -> String {
        let power = units.max(1).ilog(1024) as usize;
        if !self.is_short || power == 0 || units == UNLIMITED {
            return admit::scope::show_bound(units);
        }
        let figure = format!("{:.1}", units as f64 / 1024_f64.powi(power as i32));
        format!("{}{}i", figure.trim_end_matches(".0"), &PREFIXES[power - 1..power])
    }
}

#[test]
fn sizes_are_read_as_people_type_them() {
    let typed = ["16G", "16gib", " 16 Gi ", "16GB", "1.5k", ".5M", "0.1kb", "512B", "007", "15E"];
    let units = [1 << 34, 1 << 34, 1 << 34, 16_000_000_000, 1536, 1 << 19, 100, 512, 7, 15 << 60];
    assert_eq!(typed.map(|text| parse(text).unwrap()), units);
    for bad in [
        "", "G", "1.5", "1,5G", "1.2.3G", "-1G", "16Q", "16GG", "16 G B", "1é", "16E", "1e3", "5.B",
    ] {
        assert!(parse(bad).is_err(), "{bad}");
    }
    let shown =
        [0, 1023, 1536, 16 << 30, UNLIMITED].map(|units| Scale::for_limit(64 << 30).show(units));
    assert_eq!(shown, ["0", "1023", "1.5Ki", "16Gi", "unlimited"]);
}
