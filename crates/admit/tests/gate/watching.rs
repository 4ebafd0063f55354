//! Holders, tracing and serde.

use std::time::Duration;

use admit::{Evidence, Gate, Ledger};

use crate::support::queue;

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn holders_lists_permits_and_forgotten_grants_with_their_call_sites_and_ages() {
    let gate = Gate::builder(3).track_holders().build().unwrap();
    let (_leaked, line) = (gate.acquire().weight(2).label("export").now().unwrap(), line!());
    let brief = gate.try_acquire().unwrap();
    let (mut forgotten, _waiting) = (queue(gate.acquire().label(17)), queue(gate.acquire()));
    tokio::time::advance(Duration::from_secs(5)).await;
    drop(brief);
    tokio::time::advance(Duration::from_secs(2)).await;

    let holders = gate.holders();
    let seen = holders.iter().map(|h| (h.label.as_deref(), h.weight, h.age.as_secs(), h.collected));
    assert!(seen.eq([(Some("export"), 2, 7, true), (Some("17"), 1, 2, false)]), "{holders:?}");
    assert_eq!((holders[0].location.file(), holders[0].location.line()), (file!(), line));
    assert!(holders[1].to_string().ends_with("granted but not polled for 2.0s"));

    let _collected = forgotten.poll();
    assert_eq!((gate.holders()[1].collected, gate.holders()[1].age), (true, Duration::ZERO));
}

#[test]
fn a_drain_that_times_out_lists_the_holders() {
    let gate = Gate::builder(20).track_holders().build().unwrap();
    let _held: Vec<_> = (0..12).map(|_| gate.acquire().label("stuck\n").now().unwrap()).collect();
    gate.close();
    let error = gate.drained().timeout(Duration::ZERO).blocking().unwrap_err();
    let text = error.to_string();
    assert_eq!((error.holders().len(), text.lines().count()), (12, 12));
    assert!(text.contains(&format!("\"stuck\\n\" at {}", file!())) && text.ends_with("and 2 more"));
}

#[test]
fn a_ledgers_permits_are_holders_too() {
    let gate = Gate::builder(3).track_holders().build().unwrap();
    let ledger = Ledger::new(&gate);
    ledger.occupy(0, (), gate.try_acquire().unwrap()).unwrap();
    ledger.reconcile(Evidence::new().waiting([1, 2]), ());
    ledger.reconcile(Evidence::new().waiting([2]), ());
    assert_eq!(gate.holders().iter().filter(|h| h.location.file() == file!()).count(), 2);
    let waiter = queue(gate.acquire().weight(3));
    ledger.clear();
    drop(waiter);
    assert!(gate.holders().is_empty());
}

#[test]
fn an_untracked_gate_formats_no_label() {
    struct Unformattable;
    impl std::fmt::Display for Unformattable {
        fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            panic!("it was formatted")
        }
    }
    let gate = Gate::new(1);
    let _permit = gate.acquire().label(Unformattable).now().unwrap();
    assert!(gate.holders().is_empty());
}

#[cfg(all(feature = "tracing", feature = "tokio"))]
#[tokio::test(start_paused = true)]
async fn tracing_reports_waits_refusals_resizes_and_the_close_with_the_lock_free() {
    use std::sync::{Arc, Mutex};

    struct Log(Arc<Mutex<Vec<u8>>>, Gate);
    impl std::io::Write for Log {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            let closed = self.1.is_closed();
            self.0.lock().unwrap().extend(bytes);
            assert!(!closed, "a subscriber that panics");
            Ok(bytes.len())
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let (gate, silent) = (Gate::builder(0).name("db").tracing().build().unwrap(), Gate::new(0));
    let log = Arc::new(Mutex::new(Vec::new()));
    let shared = (log.clone(), gate.clone());
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).without_time();
    let subscriber = subscriber.with_writer(move || Log(shared.0.clone(), shared.1.clone()));
    let _default = tracing::subscriber::set_default(subscriber.finish());

    for gate in [gate, silent] {
        let waiter = queue(gate.acquire());
        assert!(gate.acquire().timeout(Duration::from_secs(2)).await.is_err());
        gate.set_limit(1);
        gate.set_limit(1);
        let _permit = waiter.finish().unwrap();
        assert!(gate.try_acquire().is_err());
        gate.close();
        gate.close();
    }
    let log = String::from_utf8(log.lock().unwrap().clone()).unwrap();
    assert_eq!(
        log.lines().map(str::trim).collect::<Vec<_>>(),
        [
            r#"DEBUG admit: waited gate="db" seconds=2.0 admitted=false"#,
            r#"DEBUG admit: refused gate="db" reason="timed_out" key_limited=false"#,
            r#"INFO admit: resized gate="db" old=0 new=1"#,
            r#"DEBUG admit: waited gate="db" seconds=2.0 admitted=true"#,
            r#"DEBUG admit: refused gate="db" reason="full" key_limited=false"#,
            r#"INFO admit: closed gate="db""#,
        ]
    );
}

#[cfg(feature = "serde")]
#[test]
fn stats_and_reasons_have_stable_json() {
    use admit::{Reason, Stats};
    use serde_json::{from_value, json, to_value};

    let gate = Gate::new(0);
    assert!(gate.try_acquire().is_err());
    let expected = json!({
        "limit": 0, "in_use": 0, "waiting": 0, "keys": 0, "admitted": 0, "queued": 0,
        "cancelled": 0,
        "refused": {
            "closed": 0, "too_large": 0, "no_time": 0, "full": 1, "key_full": 0, "queue_full": 0,
            "timed_out": 0, "paused": 0, "rate_limited": 0, "cost_missing": 0,
        },
    });
    assert_eq!(to_value(gate.stats()).unwrap(), expected);
    let unlimited = to_value(Gate::unlimited().stats()).unwrap();
    assert!(unlimited["limit"].is_null());
    assert_eq!(from_value::<Stats>(unlimited).unwrap().limit, admit::UNLIMITED);
    let from_a_later_version = json!({"refused": {"full": 1, "new_reason": 2}, "new_field": 3});
    assert_eq!(from_value::<Stats>(from_a_later_version).unwrap(), gate.stats());
    for &reason in Reason::ALL {
        assert_eq!(to_value(reason).unwrap(), reason.as_str());
        assert_eq!(from_value::<Reason>(reason.as_str().into()).unwrap(), reason);
    }
}

#[cfg(feature = "serde")]
#[test]
fn priorities_keys_holders_and_a_status_have_stable_json() {
    use admit::{KeyStats, Priority, scope::Status};
    use serde_json::{from_value, json, to_value};

    assert_eq!(to_value([Priority::Low, Priority::Critical]).unwrap(), json!(["low", "critical"]));
    assert_eq!(from_value::<Priority>("high".into()).unwrap(), Priority::High);

    let gate = Gate::builder(4).track_holders().per_key(2).build().unwrap();
    let _permit = gate.acquire_for(7).weight(2).label("export").now().unwrap();
    let keys = json!([{"key": 7, "in_use": 2, "waiting": 0}]);
    assert_eq!(to_value(gate.key_stats()).unwrap(), keys);
    assert_eq!(from_value::<Vec<KeyStats<u8>>>(keys).unwrap(), gate.key_stats());

    let holder = gate.holders().remove(0);
    let (location, age) = (holder.location.to_string(), holder.age.as_millis() as f64 / 1e3);
    let expected = json!({
        "label": "export", "location": location, "weight": 2, "age_seconds": age, "collected": true
    });
    assert_eq!(to_value(holder).unwrap(), expected);

    let entry = json!({
        "ticket": 3, "weight": 1, "key": null, "label": "a", "pid": 9, "host": null,
        "age_seconds": 1.5
    });
    let status: Status =
        from_value(json!({"name": "g", "limit": 4, "per_key": null, "holders": [entry]})).unwrap();
    assert_eq!(
        (status.stats.limit, status.per_key, status.holders[0].age.as_millis()),
        (4, admit::UNLIMITED, 1500)
    );
    let (status, mut entry) = (to_value(status).unwrap(), entry);
    (entry["priority"], entry["slots"], entry["user"]) = ("normal".into(), json!([]), json!(null));
    assert_eq!(
        (&status["limit"], &status["per_key"], &status["holders"][0]),
        (&json!(4), &json!(null), &entry)
    );
}
