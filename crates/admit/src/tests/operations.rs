//! The random operations of the property tests.

use proptest::{option, prelude::*, sample::select};

use crate::{Priority, Rate, UNLIMITED};

pub(super) const KEYS: u8 = 4;
/// The rates of one row replace each other.
const RATES: [&[&str]; 4] = [
    &["3/4ms", "6/4ms margin 0s", "4/4ms paced", "0/4ms"],
    &["tokens=12/6ms", "tokens=5/6ms margin 1ms", "tokens=18/6ms paced"],
    &["2/3ms per key", "3/3ms per key paced margin 0s"],
    &["tokens=8/5ms per key", "tokens=4/5ms per key"],
];

#[derive(Clone, Copy, Debug)]
pub(super) struct Options {
    pub(super) key: u8,
    pub(super) weight: usize,
    pub(super) priority: Priority,
    pub(super) timeout: Option<u8>,
    /// The deadline, from now, and `min_remaining`.
    pub(super) deadline: Option<(i8, u8)>,
    pub(super) tokens: Option<u64>,
}

/// A number that picks a future or a permit is taken modulo how many there are.
#[derive(Clone, Debug)]
pub(super) enum Op {
    Start(Options),
    StartYielding(Options),
    Now(Options, Option<usize>),
    Force(Options),
    Poll(usize),
    PollWithNewWaker(usize),
    Cancel(usize),
    Release(usize),
    Shrink(usize, usize),
    Grow(usize, usize),
    Split(usize, usize),
    Merge(usize, usize),
    /// Releases a permit and polls those who are woken, with no reading in between to recall the
    /// mail.
    HandOff(usize),
    Advance(u8),
    SetLimit(usize),
    SetPerKey(usize),
    SetKeyLimit(u8, Option<usize>),
    SetKeyShare(u8, u32),
    /// Of a key or else of the gate, for so many milliseconds or else with no end.
    Pause(Option<u8>, Option<u8>),
    Resume(Option<u8>),
    SetRates(Vec<Rate>),
    Settle(usize, u64),
    Close,
}

fn options() -> impl Strategy<Value = Options> {
    use Priority::*;
    let weight = select(vec![0, 1, 1, 1, 1, 1, 2, 2, 3, 5]);
    let priority = select(vec![Low, Normal, Normal, Normal, Normal, High, Critical]);
    let times = (option::weighted(0.2, 0..6u8), option::weighted(0.2, (-1..9i8, 0..3u8)));
    let tokens = option::weighted(0.85, 0..6u64);
    (0..KEYS, weight, priority, times, tokens).prop_map(
        |(key, weight, priority, (timeout, deadline), tokens)| Options {
            key,
            weight,
            priority,
            timeout,
            deadline,
            tokens,
        },
    )
}

pub(super) fn bound() -> impl Strategy<Value = usize> {
    prop_oneof![12 => 0..8usize, 1 => Just(UNLIMITED)]
}

fn rates() -> impl Strategy<Value = Vec<Rate>> {
    let rows = RATES.map(|row| option::weighted(0.4, select(row)));
    rows.prop_map(|all| all.into_iter().flatten().map(|text| text.parse().unwrap()).collect())
}

pub(super) fn ops() -> impl Strategy<Value = Vec<Op>> {
    prop::collection::vec(op(), 1..160)
}

/// The first operation sets the rates.
pub(super) fn ops_with_rates() -> impl Strategy<Value = Vec<Op>> {
    let op = prop_oneof![
        100 => op(),
        15 => any::<usize>().prop_map(Op::Poll),
        8 => (1..4u8).prop_map(Op::Advance),
        8 => (any::<usize>(), 0..9u64).prop_map(|(n, cost)| Op::Settle(n, cost)),
        3 => rates().prop_map(Op::SetRates),
    ];
    let all = (rates(), prop::collection::vec(op, 1..160));
    all.prop_map(|(rates, ops)| [vec![Op::SetRates(rates)], ops].concat())
}

fn op() -> impl Strategy<Value = Op> {
    prop_oneof![
        120 => options().prop_map(Op::Start),
        10 => options().prop_map(Op::StartYielding),
        25 => (options(), option::of(0..8usize)).prop_map(|(o, cap)| Op::Now(o, cap)),
        6 => options().prop_map(Op::Force),
        100 => any::<usize>().prop_map(Op::Poll),
        10 => any::<usize>().prop_map(Op::PollWithNewWaker),
        25 => any::<usize>().prop_map(Op::Cancel),
        80 => any::<usize>().prop_map(Op::Release),
        10 => (any::<usize>(), 0..4usize).prop_map(|(n, weight)| Op::Shrink(n, weight)),
        15 => (any::<usize>(), 0..4usize).prop_map(|(n, more)| Op::Grow(n, more)),
        10 => (any::<usize>(), 0..4usize).prop_map(|(n, weight)| Op::Split(n, weight)),
        10 => (any::<usize>(), any::<usize>()).prop_map(|(a, b)| Op::Merge(a, b)),
        30 => any::<usize>().prop_map(Op::HandOff),
        15 => (1..4u8).prop_map(Op::Advance),
        25 => bound().prop_map(Op::SetLimit),
        8 => bound().prop_map(Op::SetPerKey),
        12 => (0..KEYS, option::of(bound())).prop_map(|(key, cap)| Op::SetKeyLimit(key, cap)),
        15 => (0..KEYS, select(vec![0, 1, 2, 3, 4, 1000]))
            .prop_map(|(key, share)| Op::SetKeyShare(key, share)),
        12 => (option::weighted(0.7, 0..KEYS), option::weighted(0.8, 0..5u8))
            .prop_map(|(key, length)| Op::Pause(key, length)),
        12 => option::of(0..KEYS).prop_map(Op::Resume),
        1 => Just(Op::Close),
    ]
}
