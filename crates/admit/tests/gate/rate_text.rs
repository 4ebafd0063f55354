//! Rates and costs as people type them.

use std::time::Duration;

use admit::{Rate, rate::parse_cost};

fn per(amount: u64, seconds: u64) -> Rate {
    Rate::new(amount, Duration::from_secs(seconds))
}

#[test]
fn every_spelling_parses_and_is_shown_in_a_form_that_parses_back() {
    let margin = Duration::from_millis(50);
    for (text, rate) in [
        ("500/min", per(500, 60)),
        ("500/m", per(500, 60)),
        ("500 per minute", per(500, 60)),
        ("10/s", per(10, 1)),
        ("10/sec", per(10, 1)),
        ("1000/h", per(1000, 3600)),
        ("5000/day", per(5000, 86_400)),
        ("100/15m", per(100, 900)),
        ("tokens=20k/min", per(20_000, 60).of("tokens")),
        ("tokens=1.5M/day", per(1_500_000, 86_400).of("tokens")),
        ("bytes=10MiB/s", per(10 << 20, 1).of("bytes")),
        ("bytes=2G/s", per(2_000_000_000, 1).of("bytes")),
        ("bytes=1Ki/s", per(1024, 1).of("bytes")),
        ("bytes=1Gi/s", per(1 << 30, 1).of("bytes")),
        ("3/1500ms", Rate::new(3, Duration::from_millis(1500))),
        ("10/s per key paced margin 50ms", per(10, 1).per_key().paced().margin(margin)),
        ("10/s margin 0s", per(10, 1).margin(Duration::ZERO)),
    ] {
        let spaced = format!(" {} ", text.replace('/', " / ").replace('=', " = "));
        for text in [text.into(), text.to_uppercase(), spaced, rate.to_string()] {
            assert_eq!(text.parse().as_ref(), Ok(&rate), "{text}");
        }
    }
}

#[test]
fn an_error_shows_what_to_write() {
    for (text, advice) in [
        ("500", "500/min"),
        ("0.5/s", "30/min"),
        ("20,000/min", "20k"),
        ("-1/s", "500/min"),
        ("5/fortnight", "such as s, min, h, day"),
        ("5/32days", "1 ms to 31 days"),
        ("to kens=5/s", "as in tokens"),
        ("9999T/s", "10^15"),
    ] {
        let error = text.parse::<Rate>().unwrap_err().to_string();
        assert!(error.contains(advice), "{text}: {error}");
    }
    for text in ["1200", "tokens=", "tokens=1.5", "tokens=1,200"] {
        assert!(parse_cost(text).unwrap_err().to_string().contains("tokens=1200"), "{text}");
    }
}
