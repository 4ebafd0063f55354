//! A pipeline of changes: at most three are admitted, from build through merge to a wait for an
//! operator. The scheduler survives a restart, and clears all permits when it aborts.

use std::collections::{BTreeSet, VecDeque};

use admit::{Evidence, Gate, Ledger};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Build,
    Merge,
    Review,
}

/// What survives a restart.
#[derive(Default)]
struct Forge {
    backlog: VecDeque<u32>,
    in_review: BTreeSet<u32>,
    approved: BTreeSet<u32>,
}

struct Scheduler {
    gate: Gate,
    ledger: Ledger<u32, Phase>,
}

impl Scheduler {
    fn start() -> Self {
        let gate = Gate::new(3);
        Self { ledger: Ledger::new(&gate), gate }
    }

    fn tick(&self, forge: &mut Forge) {
        // First, so that after a restart the changes in review are counted before any starts.
        let evidence =
            Evidence::new().waiting(forge.in_review.clone()).settled(forge.approved.clone());
        self.ledger.reconcile(evidence, Phase::Review);

        for entry in self.ledger.entries() {
            match entry.phase {
                Phase::Build => self.ledger.assign(&entry.id, Phase::Merge),
                Phase::Merge => {
                    forge.in_review.insert(entry.id) && self.ledger.park(&entry.id, Phase::Review)
                }
                Phase::Review => continue,
            };
        }

        for _ in 0..self.gate.available() {
            let Ok(permit) = self.gate.try_acquire() else { return };
            let Some(id) = forge.backlog.pop_front() else { return };
            if let Err(error) = self.ledger.occupy(id, Phase::Build, permit) {
                eprintln!("change {id} is listed twice: {error}");
            }
        }
    }

    fn abort(&self) -> usize {
        self.gate.close();
        self.ledger.clear()
    }

    fn permits(&self) -> Vec<(u32, Phase)> {
        self.ledger.entries().into_iter().map(|entry| (entry.id, entry.phase)).collect()
    }
}

fn main() {
    let mut forge = Forge { backlog: (1..=6).collect(), ..Forge::default() };
    let mut scheduler = Scheduler::start();
    for tick in 1..=6 {
        match tick {
            4 => scheduler = Scheduler::start(),
            5 => forge.approved.extend(forge.in_review.pop_first()),
            _ => {}
        }
        scheduler.tick(&mut forge);
        println!("tick {tick}: {:?}, {} free", scheduler.permits(), scheduler.gate.available());
    }
    println!("aborted with {} permits cleared", scheduler.abort());
}

#[test]
fn three_changes_hold_their_permits_through_a_restart_until_one_is_approved() {
    use Phase::*;
    let mut forge = Forge { backlog: (1..=6).collect(), ..Forge::default() };
    let (first, restarted) = (Scheduler::start(), Scheduler::start());
    for (scheduler, phase) in
        [(&first, Build), (&first, Merge), (&first, Review), (&restarted, Review)]
    {
        scheduler.tick(&mut forge);
        assert_eq!(scheduler.permits(), [1, 2, 3].map(|id| (id, phase)));
    }
    forge.approved.insert(2);
    restarted.tick(&mut forge);
    assert_eq!(restarted.permits(), [(1, Review), (3, Review), (4, Build)]);
    assert_eq!((restarted.abort(), restarted.gate.stats().in_use), (3, 0));
}
