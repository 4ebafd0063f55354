//! What has been spent of the rates, as it comes from and goes to the script.

use std::fmt::Write;

use admit::rate::{Budget, Charge, Rate, Window};

/// Reads a budget as `rates.lua` packs it.
pub(super) fn unpack(mut bytes: &[u8], rates: &[Rate]) -> Option<Budget> {
    let mut budget = Budget(vec![Window::default(); rates.len()]);
    while let Some((&length, rest)) = bytes.split_first() {
        let name;
        (name, bytes) = rest.split_at_checked(length.into())?;
        let [_since, total, reserved, paced_until, scarce_until] = numbers(&mut bytes)?;
        let count = u16::from_le_bytes(take(&mut bytes)?);
        let charge =
            |_| numbers(&mut bytes).map(|[first, last, cost]| Charge { first, last, cost });
        let charges = (0..count).map(charge).collect::<Option<_>>()?;
        if let Some(index) = rates.iter().position(|rate| rate.to_setting().0.as_bytes() == name) {
            budget.0[index] = Window { charges, total, reserved, paced_until, scarce_until };
        }
    }
    Some(budget)
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (taken, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*taken)
}

fn numbers<const N: usize>(bytes: &mut &[u8]) -> Option<[u64; N]> {
    let mut all = [0; N];
    for number in &mut all {
        *number = f64::from_le_bytes(take(bytes)?) as u64;
    }
    Some(all)
}

/// A line for each charge, with its rate's name, its time and its cost.
pub(super) fn to_lines(budget: &Budget, rates: &[Rate]) -> String {
    let mut lines = String::new();
    for (window, rate) in budget.0.iter().zip(rates) {
        let (name, _) = rate.to_setting();
        for Charge { last, cost, .. } in &window.charges {
            let _ = writeln!(lines, "{name}\t{last}\t{cost}");
        }
    }
    lines
}
