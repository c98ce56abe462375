//! Amounts and durations as people spell them. What parses is within the cluster's limits.

use std::ops::RangeInclusive;
use std::time::Duration;

use berth_core::model::{
    ByteCount, MAX_BYTES, MAX_CPU, MAX_OVERCOMMIT_PERCENT, MilliCpu, QuotaKind,
};
use bytesize::ByteSize;

/// In place of a quota's limit.
pub const NO_LIMIT: &str = "none";
/// The highest quota on a number of things.
const MAX_COUNT: u64 = 1_000_000;
const MEMORY: &str = "an amount of memory";
const SIZE: &str = "a size";
/// How much of a bad value its error repeats.
const MAX_QUOTED_CHARS: usize = 40;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {what}: {cause}")]
pub struct InvalidUnit {
    text: String,
    what: &'static str,
    cause: String,
}

/// Cores (`2`, `0.5`) or thousandths of one (`500m`).
pub fn parse_cpu(text: &str) -> Result<MilliCpu, InvalidUnit> {
    cpu(text, 1)
}

/// A size with its unit. `K`, `M` and `G` are powers of 1000, and `Ki`, `Mi` and `Gi` of 1024.
pub fn parse_memory(text: &str) -> Result<ByteCount, InvalidUnit> {
    bytes(text, MEMORY, 1)
}

/// Of a disk, a pool or a volume, spelled as memory is.
pub fn parse_size(text: &str) -> Result<ByteCount, InvalidUnit> {
    bytes(text, SIZE, 1)
}

/// A spelling that [`parse_size`] reads back exactly.
pub fn format_size(size: ByteCount) -> String {
    format!("{}B", size.0)
}

/// A factor such as `1.5`, as a percentage.
pub fn parse_overcommit(text: &str) -> Result<u32, InvalidUnit> {
    let percent = decimal(text, 100, 100..=MAX_OVERCOMMIT_PERCENT.into());
    let percent = percent.map_err(|cause| InvalidUnit::new(text, "an overcommit factor", &cause));
    Ok(percent? as u32)
}

/// A quota's limit, which may be zero. [`NO_LIMIT`] gives `None`.
pub fn parse_limit(kind: &QuotaKind, text: &str) -> Result<Option<u64>, InvalidUnit> {
    let number = |what, parts| {
        decimal(text, parts, 0..=MAX_COUNT * parts)
            .map_err(|cause| InvalidUnit::new(text, what, &cause))
    };
    Ok(Some(match kind {
        _ if text.trim().eq_ignore_ascii_case(NO_LIMIT) => return Ok(None),
        QuotaKind::Cpu => cpu(text, 0)?.0,
        QuotaKind::Memory => bytes(text, MEMORY, 0)?.0,
        QuotaKind::Pool(_) => bytes(text, SIZE, 0)?.0,
        QuotaKind::Gpus => number("a number of GPUs", 1000)?,
        QuotaKind::Workloads | QuotaKind::Volumes | QuotaKind::Addresses => number("a count", 1)?,
    }))
}

/// A span with its units, such as `90s` or `1m30s`.
pub fn parse_duration(text: &str) -> Result<Duration, InvalidUnit> {
    let refuse = |cause: &str| InvalidUnit::new(text, "a duration", cause);
    humantime::parse_duration(positive(text).map_err(refuse)?).map_err(|error| match error {
        humantime::DurationError::NumberOverflow => refuse("it is too long"),
        _ => refuse("write numbers with units, as in \"500ms\", \"90s\" or \"1m30s\""),
    })
}

/// A spelling that [`parse_duration`] reads back exactly.
pub fn format_duration(span: Duration) -> String {
    // humantime would go on to months, of 30.44 days.
    let days = span.as_secs() / 86_400;
    let rest = span - Duration::from_secs(days * 86_400);
    match (days, humantime::format_duration(rest)) {
        (0, text) => text.to_string(),
        _ if rest.is_zero() => format!("{days}d"),
        (_, text) => format!("{days}d {text}"),
    }
}

impl InvalidUnit {
    fn new(text: &str, what: &'static str, cause: &str) -> Self {
        Self { text: text.chars().take(MAX_QUOTED_CHARS).collect(), what, cause: cause.to_owned() }
    }
}

fn cpu(text: &str, least: u8) -> Result<MilliCpu, InvalidUnit> {
    let refuse = |cause: &str| InvalidUnit::new(text, "an amount of cpu", cause);
    let trimmed = positive(text).map_err(refuse)?;
    let (number, scale) = trimmed.strip_suffix('m').map_or((trimmed, 1000.0), |rest| (rest, 1.0));
    let number = number.trim_end().parse::<f64>().ok().filter(|number| !number.is_nan());
    let spelling = "write cores, as in 0.5, or thousandths, as in \"500m\"";
    let thousandths = number.ok_or_else(|| refuse(spelling))? * scale;
    if thousandths > MAX_CPU.0 as f64 {
        return Err(refuse(&format!("the most is {MAX_CPU} cores")));
    }
    if thousandths < least.into() {
        return Err(refuse("the least is 1m, a thousandth of a core"));
    }
    let whole = whole(thousandths).map(MilliCpu);
    whole.ok_or_else(|| refuse("it must be a whole number of thousandths of a core"))
}

fn bytes(text: &str, what: &'static str, least: u8) -> Result<ByteCount, InvalidUnit> {
    let refuse = |cause: &str| InvalidUnit::new(text, what, cause);
    let trimmed = positive(text).map_err(refuse)?;
    if trimmed.parse::<f64>().is_ok_and(|number| number.is_finite() && number != 0.0) {
        return Err(refuse("a bare number is ambiguous, so add a unit, as in \"512MiB\""));
    }
    let spelling = "write a number and a unit, as in \"512MiB\" or \"1.5GiB\"";
    match trimmed.parse::<ByteSize>().map_err(|_| refuse(spelling))?.as_u64() {
        bytes if bytes < least.into() => Err(refuse("it must be more than zero")),
        bytes if bytes > MAX_BYTES.0 => Err(refuse(&format!("the most is {MAX_BYTES}"))),
        bytes => Ok(ByteCount(bytes)),
    }
}

/// A plain number, counted in `parts` of one. So is `range`.
fn decimal(text: &str, parts: u64, range: RangeInclusive<u64>) -> Result<u64, String> {
    let number = positive(text)?.parse::<f64>().map_err(|_| "write a plain number")?;
    let (scaled, (least, most)) = (number * parts as f64, range.into_inner());
    if !(least as f64..=most as f64).contains(&scaled) {
        return Err(format!("it must be from {} to {}", least / parts, most / parts));
    }
    whole(scaled).ok_or_else(|| format!("it must be a multiple of {}", 1.0 / parts as f64))
}

fn whole(number: f64) -> Option<u64> {
    ((number - number.round()).abs() <= 1e-6).then_some(number.round() as u64)
}

fn positive(text: &str) -> Result<&str, &'static str> {
    Some(text.trim()).filter(|text| !text.starts_with('-')).ok_or("it cannot be negative")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_refused<T: std::fmt::Debug>(
        parse: fn(&str) -> Result<T, InvalidUnit>,
        cases: &[(&str, &str)],
    ) {
        for (text, cause) in cases {
            let message = parse(text).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }

    #[test]
    fn cpu_is_cores_or_thousandths() {
        for text in ["0.5", ".5", "500m", "500 m", " 0.500 "] {
            assert_eq!(parse_cpu(text), Ok(MilliCpu(500)), "{text}");
        }
        assert_eq!(parse_cpu("100000"), Ok(MAX_CPU));
    }

    #[test]
    fn every_decimal_with_three_places_is_exact() {
        for thousandths in (1..5000).chain(MAX_CPU.0 - 5000..MAX_CPU.0) {
            let text = format!("{}.{:03}", thousandths / 1000, thousandths % 1000);
            assert_eq!(parse_cpu(&text), Ok(MilliCpu(thousandths)));
        }
    }

    #[test]
    fn bad_cpu_is_refused_with_its_cause() {
        let cases = [
            ("-1", "negative"),
            ("0", "the least"),
            ("0.5m", "the least"),
            ("1.0005", "whole number"),
            ("nan", "write cores"),
            ("0,5", "write cores"),
            ("500M", "write cores"),
            ("inf", "the most"),
            ("100000.001", "the most"),
        ];
        assert_refused(parse_cpu, &cases);
    }

    #[test]
    fn memory_takes_decimal_and_binary_units() {
        for text in ["512Mi", "512MiB", "512 MiB", "512mib", "0.5GiB", "512\u{a0}MiB"] {
            assert_eq!(parse_memory(text), Ok(ByteCount(512 << 20)), "{text}");
        }
        assert_eq!(parse_memory("512M"), Ok(ByteCount(512_000_000)));
        assert_eq!(parse_memory("1.5GiB"), Ok(ByteCount(3 << 29)));
        assert_eq!(parse_memory("1PiB"), Ok(MAX_BYTES));
    }

    #[test]
    fn bad_memory_is_refused_with_its_cause() {
        let cases = [
            ("512", "ambiguous"),
            ("-1GiB", "negative"),
            ("0MiB", "more than zero"),
            ("NaN", "a number and a unit"),
            ("1,5GiB", "a number and a unit"),
            ("1025TiB", "the most"),
            ("99999999999999999999999EiB", "the most"),
        ];
        assert_refused(parse_memory, &cases);
    }

    #[test]
    fn an_overcommit_is_a_factor_in_hundredths() {
        assert_eq!(["1", "1.15", "100"].map(parse_overcommit), [Ok(100), Ok(115), Ok(10_000)]);
        let range = "from 1 to 100";
        let cases = [("0.9", range), ("101", range), ("nan", range), ("1.005", "multiple of 0.01")];
        assert_refused(parse_overcommit, &cases);
    }

    #[test]
    fn a_limit_may_be_zero_or_none_but_not_absurd() {
        use QuotaKind::*;
        for kind in [Cpu, Memory, Gpus, Workloads, Pool("fast".parse().unwrap())] {
            assert_eq!(["0", "none"].map(|text| parse_limit(&kind, text)), [Ok(Some(0)), Ok(None)]);
            for text in ["-1", "1e30", "nan", "", "0.0001"] {
                assert!(parse_limit(&kind, text).is_err(), "{kind} {text}");
            }
        }
        assert_eq!(parse_limit(&Gpus, "2.5"), Ok(Some(2500)));
    }

    #[test]
    fn a_duration_needs_its_units() {
        for text in ["90s", "1m30s", "1m 30s", "1.5m", "90 seconds"] {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(90)), "{text}");
        }
        let cases = [("90", "units"), ("-1s", "negative"), ("99999999999999999999d", "too long")];
        assert_refused(parse_duration, &cases);
    }
}
