//! Random operations on a ledger and on a model that keeps each permit's history.

use std::collections::{BTreeMap, BTreeSet};

use admit::{Evidence, Gate, Ledger};
use proptest::{collection, prelude::*, test_runner::RngSeed};

type Ids = BTreeSet<u8>;

#[derive(Clone, Debug)]
enum Op {
    Occupy(u8, usize),
    Assign(u8),
    Park(u8),
    Release(u8),
    ReleaseTicket(usize),
    Reconcile { waiting: Ids, active: Ids, settled: Ids },
    SetLimit(usize),
    Clear,
    Close,
}

#[derive(Clone, Copy, PartialEq)]
enum Event {
    Assigned,
    Parked,
    Pass { waiting: bool },
}

/// The step that admitted it, its weight, the step that is its phase, and what has happened since.
struct Held(usize, usize, usize, Vec<Event>);

impl Held {
    /// What has happened since it was last assigned, split where it was first parked.
    fn parked(&self) -> Option<(&[Event], &[Event])> {
        let recent = self.3.rsplit(|&event| event == Event::Assigned).next()?;
        Some(recent.split_at(recent.iter().position(|&event| event == Event::Parked)?))
    }

    fn is_released_by(&self, settled: bool, absent: bool) -> bool {
        const SEEN: Event = Event::Pass { waiting: true };
        self.parked().is_some_and(|(before, since)| {
            settled || (absent && (before.last() == Some(&SEEN) || since.contains(&SEEN)))
        })
    }
}

fn op() -> impl Strategy<Value = Op> {
    let ids = |most| collection::btree_set(0..6u8, 0..most);
    prop_oneof![
        30 => (0..6u8, 1..3usize).prop_map(|(id, weight)| Op::Occupy(id, weight)),
        15 => (0..6u8).prop_map(Op::Assign),
        30 => (0..6u8).prop_map(Op::Park),
        8 => (0..6u8).prop_map(Op::Release),
        8 => any::<usize>().prop_map(Op::ReleaseTicket),
        40 => (ids(4), ids(3), ids(2))
            .prop_map(|(waiting, active, settled)| Op::Reconcile { waiting, active, settled }),
        6 => (0..10usize).prop_map(Op::SetLimit),
        2 => Just(Op::Clear),
        1 => Just(Op::Close),
    ]
}

fn run(ops: Vec<Op>) {
    let gate = Gate::new(6);
    let ledger = Ledger::new(&gate);
    let (mut permits, mut tickets, mut strays) = (BTreeMap::<u8, Held>::new(), Vec::new(), 0);
    let in_use =
        |permits: &BTreeMap<u8, Held>| permits.values().map(|permit| permit.1).sum::<usize>();
    for (step, op) in ops.into_iter().enumerate() {
        match op {
            Op::Occupy(id, weight) => {
                let Ok(permit) = gate.acquire().weight(weight).now() else { continue };
                let ticket = ledger.occupy(id, step, permit);
                assert_eq!(ticket.is_ok(), !permits.contains_key(&id));
                tickets.extend(ticket.map(|ticket| (ticket, step)));
                permits.entry(id).or_insert(Held(step, weight, step, Vec::new()));
            }
            Op::Assign(id) | Op::Park(id) => {
                let (found, event) = match op {
                    Op::Park(_) => (ledger.park(&id, step), Event::Parked),
                    _ => (ledger.assign(&id, step), Event::Assigned),
                };
                assert_eq!(found, permits.contains_key(&id));
                permits
                    .entry(id)
                    .and_modify(|permit| permit.2 = step)
                    .and_modify(|permit| permit.3.push(event));
            }
            Op::Release(id) => {
                let freed = permits.remove(&id).is_some();
                assert_eq!(ledger.release(&id), freed);
                strays += u64::from(!freed);
            }
            Op::ReleaseTicket(n) => {
                let Some((ticket, born)) = tickets.get(n % tickets.len().max(1)) else { continue };
                let freed = permits.get(ticket.id()).is_some_and(|permit| permit.0 == *born);
                permits.retain(|id, _| !freed || id != ticket.id());
                assert_eq!(ledger.release_ticket(ticket), freed);
                strays += u64::from(!freed);
            }
            Op::Reconcile { waiting, active, settled } => {
                let absent = |id| !waiting.contains(id) && !active.contains(id);
                let released = permits
                    .iter()
                    .filter(|(id, s)| s.is_released_by(settled.contains(id), absent(id)));
                let released: Vec<u8> = released.map(|(&id, _)| id).collect();
                permits.retain(|id, _| !released.contains(id));
                let (mut adopted, mut over_limit) = (Vec::new(), Vec::new());
                for &id in waiting.difference(&settled).filter(|_| !gate.is_closed()) {
                    if permits.entry(id).or_insert(Held(step, 1, step, vec![Event::Parked])).0
                        == step
                    {
                        adopted.push(id);
                        over_limit.extend((in_use(&permits) > gate.limit()).then_some(id));
                    }
                }
                for (id, permit) in &mut permits {
                    permit.3.push(Event::Pass { waiting: waiting.contains(id) });
                }
                let evidence = Evidence::new().waiting(waiting).active(active).settled(settled);
                let report = ledger.reconcile(evidence, step);
                assert_eq!(
                    [report.released, report.adopted, report.over_limit],
                    [released, adopted, over_limit]
                );
            }
            Op::SetLimit(limit) => assert_eq!(gate.set_limit(limit), limit),
            Op::Clear => assert_eq!(ledger.clear(), std::mem::take(&mut permits).len()),
            Op::Close => gate.close(),
        }
        let real = ledger.entries().into_iter().map(|e| (e.id, e.phase, e.parked));
        assert!(real.eq(permits.iter().map(|(&id, permit)| (
            id,
            permit.2,
            permit.parked().is_some()
        ))));
        assert_eq!((gate.stats().in_use, ledger.stray_releases()), (in_use(&permits), strays));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_ledger_agrees_with_the_model(ops in collection::vec(op(), 1..80)) {
        run(ops);
    }
}
