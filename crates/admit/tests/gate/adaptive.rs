//! An adaptive gate's rules. How well it adapts is for the simulator in `bench`.
#![cfg(feature = "tokio")]

use std::{collections::BTreeSet, time::Duration};

use admit::{Builder, Gate, Key, Outcome, Reason};

use crate::support::*;

/// The wall clock decides when a gate probes, so the tests fix it.
fn builder(start: usize) -> Builder {
    Gate::builder(start).adaptive().wall_time(Duration::from_secs(1))
}

fn adaptive(start: usize) -> Gate {
    builder(start).floor(0).ceiling(1000).build().unwrap()
}

/// A hundred clients work for `count` times 10 ms. Each request takes `millis` of the units in use.
async fn rounds<K: Key + Default>(
    gate: &Gate<K>,
    count: usize,
    outcome: Option<Outcome>,
    millis: fn(u64) -> u64,
) {
    let worker = |id: u64, gate: Gate<K>, end| async move {
        tokio::time::sleep(Duration::from_millis(id % 10)).await;
        while tokio::time::Instant::now() < end {
            let Ok(mut permit) = gate.acquire_for(K::default()).now() else {
                tokio::time::sleep(Duration::from_millis(7 + id % 7)).await;
                continue;
            };
            tokio::time::sleep(Duration::from_millis(millis(gate.stats().in_use as u64))).await;
            if let Some(outcome) = outcome {
                permit.record(outcome);
            }
            drop(permit);
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    let end = tokio::time::Instant::now() + Duration::from_millis(10 * count as u64);
    let workers: tokio::task::JoinSet<()> =
        (0..100).map(|id| worker(id, gate.clone(), end)).collect();
    workers.join_all().await;
}

/// The limits that were in force during [`rounds`] of work that never slows.
async fn limits_during(gate: &Gate, count: usize, outcome: Option<Outcome>) -> BTreeSet<usize> {
    let mut limits = BTreeSet::new();
    let watch = async {
        for _ in 0..5 * count {
            limits.insert(gate.limit());
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::join!(rounds(gate, count, outcome, |_| 10), watch);
    limits
}

const SUCCESS: Option<Outcome> = Some(Outcome::Success);

#[tokio::test(start_paused = true)]
async fn it_finds_the_knee_from_below_and_from_above_on_paused_time() {
    for start in [1, 80] {
        let gate = adaptive(start);
        let mut limits = Vec::new();
        for _ in 0..9 {
            rounds(&gate, 500, SUCCESS, |in_use| in_use.max(20)).await;
            limits.push(gate.limit());
        }
        limits.sort_unstable();
        assert!((21..=32).contains(&limits[4]), "{limits:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_plain_drop_a_fixed_gate_and_a_second_record_teach_nothing() {
    let (gate, fixed) = (adaptive(10), Gate::builder(10).track_holders().build().unwrap());
    rounds(&gate, 100, None, |_| 10).await;
    rounds(&fixed, 100, Some(Outcome::Overload), |_| 10).await;
    let mut permit = gate.try_acquire().unwrap();
    for _ in 0..1000 {
        permit.record(Outcome::Overload);
    }
    assert_eq!((gate.limit(), fixed.limit(), gate.stats().in_use), (10, 10, 1));
}

#[tokio::test(start_paused = true)]
async fn it_stays_between_the_floor_and_the_bound_that_set_limit_sets() {
    let gate = builder(10).floor(3).ceiling(40).build().unwrap();
    let range = async |outcome| {
        let limits = limits_during(&gate, 600, outcome).await;
        (*limits.first().unwrap(), *limits.last().unwrap())
    };
    assert!(matches!(range(SUCCESS).await, (3.., 40)));
    assert!(gate.set_limit(8) == 8 && gate.limit() <= 8 && gate.ceiling() == 40);
    assert!(matches!(range(SUCCESS).await, (3.., 8)));
    assert!(gate.set_limit(99) == 40 && gate.limit() <= 8);
    assert!(matches!(range(SUCCESS).await, (3.., 40)));
    assert!(matches!(range(Some(Outcome::Overload)).await, (3, ..=40)) && gate.limit() == 3);
    assert_eq!(range(SUCCESS).await, (3, 40));
}

#[test]
fn zero_is_a_pause_that_keeps_the_estimate() {
    let gate = adaptive(10);
    gate.set_limit(0);
    assert_eq!((gate.limit(), gate.try_acquire().unwrap_err().reason()), (0, Reason::Full));
    gate.set_limit(50);
    assert_eq!(gate.limit(), 10);
    assert!(builder(0).build().unwrap_err().to_string().contains("start higher"));
}

#[tokio::test(start_paused = true)]
async fn an_idle_gate_admits_one_request_that_fits_the_bound_so_the_limit_can_come_back() {
    let gate = builder(64).ceiling(200).build().unwrap();
    let work = async |count, outcome| {
        let client = async || {
            for _ in 0..count {
                let mut permit = gate.acquire().weight(63).await.unwrap();
                tokio::time::sleep(Duration::from_millis(10)).await;
                permit.record(outcome);
            }
        };
        tokio::join!(client(), client(), client());
    };
    work(300, Outcome::Overload).await;
    assert!(gate.limit() < 63);
    assert_eq!(
        (gate.available(), gate.acquire().weight(201).now().unwrap_err().reason()),
        (200, Reason::TooLarge)
    );
    let only = gate.acquire().weight(200).now().unwrap();
    assert_eq!(gate.try_acquire().unwrap_err().reason(), Reason::Full);
    drop(only);
    work(300, Outcome::Success).await;
    assert!(gate.limit() >= 126, "{}", gate.limit());
}

#[test]
fn a_lower_bound_refuses_the_waiters_above_it_and_keeps_a_lone_grant_that_fits() {
    let gate = adaptive(2);
    let held = gate.try_acquire().unwrap();
    let (fits, heavy) = (queue(gate.acquire().weight(5)), queue(gate.acquire().weight(9)));
    drop(held);
    gate.set_limit(5);
    assert_eq!((reason(heavy.finish()), fits.finish().unwrap().weight()), (Reason::TooLarge, 5));
}

#[tokio::test(start_paused = true)]
async fn refusals_by_a_keys_cap_are_no_reason_to_grow() {
    let gate: Gate<u8> = builder(10).per_key(4).build().unwrap();
    rounds(&gate, 300, SUCCESS, |_| 10).await;
    assert!(gate.limit() == 10 && gate.stats().refused(Reason::KeyFull) > 1000);
}

#[tokio::test(start_paused = true)]
async fn a_probe_leaves_room_beside_permits_that_give_no_samples() {
    let gate = builder(60).ceiling(60).build().unwrap();
    let _streams = gate.acquire().weight(50).now().unwrap();
    tokio::time::sleep(Duration::from_secs(2)).await;
    let limits = limits_during(&gate, 1000, SUCCESS).await;
    assert!((51..60).contains(limits.first().unwrap()), "{limits:?}");
}

#[tokio::test(start_paused = true)]
async fn overloads_on_a_clock_that_stands_still_panic_nothing() {
    for start in [1, admit::UNLIMITED] {
        let gate = builder(start).build().unwrap();
        for n in 0..5000 {
            let mut permit =
                gate.acquire().weight(if n % 7 == 0 { usize::MAX } else { 1 }).now().unwrap();
            let _ = gate.try_acquire();
            permit.record(if n / 500 % 2 == 0 { Outcome::Overload } else { Outcome::Success });
            assert!(gate.limit() >= 1);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_gate_that_overloads_have_cut_below_its_streams_opens_again() {
    let gate = builder(60).ceiling(60).build().unwrap();
    let _streams = gate.acquire().weight(50).now().unwrap();
    let limits = limits_during(&gate, 400, Some(Outcome::Overload)).await;
    assert!(limits.first() <= Some(&50), "{limits:?}");
    rounds(&gate, 1000, SUCCESS, |_| 10).await;
    let before = gate.stats().admitted;
    rounds(&gate, 1000, SUCCESS, |_| 10).await;
    assert!(gate.stats().admitted - before > 7000, "{}", gate.stats().admitted - before);
}

#[tokio::test(start_paused = true)]
async fn a_service_that_hangs_is_sent_ever_fewer_more() {
    let (gate, mut hung) = (adaptive(10), Vec::new());
    gate.try_acquire().unwrap().record(Outcome::Success);
    for _ in 0..3600 {
        hung.extend(gate.try_acquire());
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    assert_eq!(hung.len(), 10 + 11);
}

#[tokio::test(start_paused = true)]
async fn a_bound_far_below_the_start_does_not_stop_the_learning() {
    let gate = builder(admit::UNLIMITED).build().unwrap();
    gate.set_limit(100);
    rounds(&gate, 500, Some(Outcome::Overload), |_| 10).await;
    assert_eq!(gate.limit(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_route_that_always_fails_does_not_pin_the_gate_at_its_floor() {
    let (gate, mut rng) = (adaptive(20), fastrand::Rng::with_seed(1));
    let mut refused = 0;
    for tick in 0..20_000 {
        tokio::time::sleep(Duration::from_millis(1)).await;
        match gate.try_acquire().map(admit::Permit::into_owned) {
            Ok(mut permit) if rng.u8(..10) < 6 => permit.record(Outcome::Overload),
            Ok(mut permit) => drop(tokio::spawn(async move {
                tokio::time::sleep(Duration::from_millis(20)).await;
                permit.record(Outcome::Success);
            })),
            Err(_) => refused += u32::from(tick >= 10_000),
        }
    }
    assert!(refused < 500, "{refused} of 10,000, at the limit {}", gate.limit());
}

#[tokio::test(start_paused = true)]
async fn a_stall_makes_room_for_one_usual_request_and_a_pause_is_no_stall() {
    let gate = adaptive(10);
    gate.try_acquire().unwrap().record(Outcome::Success);
    let _streams = gate.acquire().weight(10).now().unwrap();
    let knock = async |seconds| {
        for _ in 0..seconds {
            assert!(gate.acquire().weight(900).now().is_err());
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    gate.set_limit(0);
    knock(100).await;
    gate.set_limit(1000);
    knock(2).await;
    assert_eq!(gate.limit(), 11);
    knock(100).await;
    assert_eq!(gate.limit(), 11);
}

#[tokio::test(start_paused = true)]
async fn those_whom_a_pause_keeps_out_are_no_sign_of_a_stall() {
    let gate = adaptive(10);
    gate.try_acquire().unwrap().record(Outcome::Success);
    let _streams = gate.acquire().weight(10).now().unwrap();
    assert_eq!(reason(gate.try_acquire()), Reason::Full);
    gate.pause_for(Duration::from_secs(20));
    for _ in 0..10 {
        assert_eq!(reason(gate.acquire().timeout(Duration::ZERO).await), Reason::TimedOut);
        assert_eq!(reason(gate.acquire().timeout(Duration::from_secs(2)).await), Reason::TimedOut);
    }
    assert_eq!((reason(gate.try_acquire()), gate.limit()), (Reason::Full, 10));
}

#[tokio::test(start_paused = true)]
async fn setting_the_same_bound_again_does_not_put_off_the_end_of_a_stall() {
    let gate = adaptive(10);
    gate.try_acquire().unwrap().record(Outcome::Success);
    let _streams = gate.acquire().weight(10).now().unwrap();
    for _ in 0..2 {
        gate.set_limit(1000);
        assert!(gate.try_acquire().is_err());
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    assert_eq!(gate.limit(), 11);
}

#[tokio::test(start_paused = true)]
async fn two_seconds_of_overloads_take_half_of_the_limit_at_most_and_it_comes_back() {
    let gate = builder(100).ceiling(100).build().unwrap();
    rounds(&gate, 500, SUCCESS, |_| 10).await;
    let limits = limits_during(&gate, 200, Some(Outcome::Overload)).await;
    assert_eq!(limits.first(), Some(&50), "{limits:?}");
    rounds(&gate, 200, SUCCESS, |_| 10).await;
    assert_eq!(gate.limit(), 100);
}
