//! The ledger, in the cases that schedulers get wrong.

use std::{
    cmp::Ordering,
    panic::catch_unwind,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
};

use admit::{Evidence, Gate, Ledger, OccupyError, Reason, UNLIMITED};

use crate::support::{queue, reason};

fn full(limit: usize) -> (Gate, Ledger<usize, &'static str>) {
    let gate = Gate::new(limit);
    let ledger = Ledger::new(&gate);
    for id in 0..limit {
        ledger.occupy(id, "build", gate.try_acquire().unwrap()).unwrap();
    }
    (gate, ledger)
}

#[test]
fn no_permit_is_free_at_any_instant_of_a_change_of_phase() {
    let (gate, ledger) = full(3);
    thread::scope(|scope| {
        let mover = scope.spawn(|| {
            for _ in 0..20_000 {
                assert!(ledger.assign(&1, "merge") && ledger.park(&1, "review"));
            }
        });
        while !mover.is_finished() {
            assert_eq!(reason(gate.try_acquire()), Reason::Full);
            assert_eq!((gate.stats().in_use, ledger.len()), (3, 3));
        }
    });
    assert_eq!(gate.stats().admitted, 3);
}

#[test]
fn a_result_that_is_delivered_twice_frees_one_permit() {
    let (gate, ledger) = full(3);
    let freed = thread::scope(|s| {
        [(); 2].map(|()| s.spawn(|| ledger.release(&1))).map(|t| t.join().unwrap())
    });
    assert!(freed[0] != freed[1]);
    assert_eq!((gate.available(), ledger.stray_releases()), (1, 1));
}

#[test]
fn five_parked_changes_under_a_limit_of_three_keep_new_work_out_until_three_settle() {
    let gate = Gate::new(3);
    let ledger = Ledger::new(&gate);
    let report = ledger.reconcile(Evidence::new().waiting(0..5), "review");
    assert_eq!((report.adopted.len(), report.over_limit, gate.stats().in_use), (5, vec![3, 4], 5));
    let waiter = queue(gate.acquire());
    for settled in 0..3 {
        assert!(!waiter.is_woken());
        let evidence = Evidence::new().waiting(settled + 1..5).settled([settled]);
        assert_eq!(ledger.reconcile(evidence, "review").released, [settled]);
    }
    assert!(waiter.finish().is_ok());
}

#[test]
fn a_change_that_is_parked_before_the_evidence_shows_it_keeps_its_permit() {
    let (_gate, ledger) = full(1);
    let pass = |evidence| ledger.reconcile(evidence, "review").released;
    ledger.park(&0, "review");
    assert_eq!(pass(Evidence::new()), [0; 0]);
    assert_eq!(pass(Evidence::new().waiting([0])), [0; 0]);
    assert_eq!(pass(Evidence::new().active([0])), [0; 0]);
    assert_eq!(pass(Evidence::new()), [0]);
}

#[test]
fn a_supervisor_gets_back_the_permit_of_a_task_that_panicked() {
    let (gate, ledger) = full(0);
    gate.set_limit(1);
    let ticket = ledger.occupy(7, "build", gate.try_acquire().unwrap()).unwrap();
    let worker = ledger.clone();
    assert!(thread::spawn(move || assert!(!worker.assign(&7, "merge"))).join().is_err());
    assert_eq!(gate.available(), 0);
    assert!(ledger.release_ticket(&ticket));
    assert_eq!(gate.available(), 1);
}

#[test]
fn what_a_pass_frees_goes_to_its_adoptions_before_any_waiter() {
    let (gate, ledger) = full(1);
    ledger.park(&0, "review");
    let waiter = queue(gate.acquire());
    let report = ledger.reconcile(Evidence::new().settled([0]).waiting([1]), "review");
    assert_eq!((report.released, report.adopted, report.over_limit), (vec![0], vec![1], vec![]));
    assert!(!waiter.is_woken());
}

#[test]
fn an_adoption_that_only_displaces_a_grant_is_not_over_the_limit() {
    let (gate, ledger) = full(0);
    let mut waiter = queue(gate.acquire());
    gate.set_limit(1);
    let report = ledger.reconcile(Evidence::new().waiting([1, 2]), "review");
    assert_eq!(report.over_limit, [2]);
    assert!(waiter.poll().is_pending());
}

#[test]
fn a_pass_adopts_only_what_the_gate_can_count() {
    let gate = Gate::unlimited();
    let _nearly_all = gate.acquire().weight(UNLIMITED - 2).now().unwrap();
    let ledger = Ledger::new(&gate);
    assert_eq!(ledger.reconcile(Evidence::new().waiting(0..5), ()).adopted, [0, 1]);
    gate.close();
    let report = ledger.reconcile(Evidence::new().waiting(1..5), ());
    assert_eq!((report.released, report.adopted, ledger.len()), (vec![0], vec![], 1));
}

#[test]
fn a_refused_permit_is_released_and_a_ticket_fits_no_other_ledger() {
    let (gate, other) = (Gate::new(3), Gate::new(1));
    let (ledger, twin) = (Ledger::new(&gate), Ledger::new(&gate));
    let ticket = ledger.occupy(1, (), gate.try_acquire().unwrap()).unwrap();
    assert_eq!(
        ledger.occupy(1, (), gate.try_acquire().unwrap()),
        Err(OccupyError::AlreadyOccupied)
    );
    assert_eq!(ledger.occupy(2, (), other.try_acquire().unwrap()), Err(OccupyError::WrongGate));
    twin.occupy(1, (), gate.try_acquire().unwrap().into_owned()).unwrap();
    assert!(!twin.release_ticket(&ticket));
    assert_eq!((gate.available(), other.available()), (1, 1));
    drop((ledger, twin));
    assert_eq!(gate.available(), 3);
}

#[test]
fn phases_are_cloned_and_dropped_with_both_locks_free() {
    #[derive(Debug)]
    struct Reentrant(Ledger<u8, Option<Reentrant>>, Gate);
    impl Clone for Reentrant {
        fn clone(&self) -> Self {
            drop(Self(self.0.clone(), self.1.clone()));
            Self(self.0.clone(), self.1.clone())
        }
    }
    impl Drop for Reentrant {
        fn drop(&mut self) {
            let _ = (self.0.len(), self.1.stats());
        }
    }
    let gate = Gate::new(4);
    let ledger = Ledger::new(&gate);
    let phase = || Some(Reentrant(ledger.clone(), gate.clone()));
    for id in [1, 1, 2, 3] {
        let _ = ledger.occupy(id, phase(), gate.try_acquire().unwrap());
    }
    assert!(ledger.park(&1, phase()) && !ledger.assign(&9, phase()) && ledger.phase(&1).is_some());
    assert_eq!(ledger.reconcile(Evidence::new().settled([1]), phase()).released, [1]);
    assert!(ledger.release(&2));
    assert_eq!((ledger.entries().len(), ledger.clear()), (1, 1));
}

#[test]
fn an_id_that_panics_in_mid_pass_changes_nothing() {
    static ARMED: AtomicBool = AtomicBool::new(false);
    #[derive(Clone, Debug, PartialEq, Eq)]
    struct Touchy(u8);
    impl PartialOrd for Touchy {
        fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
            Some(self.cmp(other))
        }
    }
    impl Ord for Touchy {
        fn cmp(&self, other: &Self) -> Ordering {
            assert!(!(ARMED.load(SeqCst) && self.0 == 9), "a bad id");
            self.0.cmp(&other.0)
        }
    }
    let gate = Gate::new(4);
    let ledger = Ledger::new(&gate);
    ledger.reconcile(Evidence::new().waiting([1, 2].map(Touchy)), ());
    let (before, evidence) = (ledger.entries(), Evidence::new().waiting([2, 3, 9].map(Touchy)));
    ARMED.store(true, SeqCst);
    assert!(catch_unwind(|| ledger.reconcile(evidence, ())).is_err());
    assert_eq!((ledger.entries(), gate.stats().in_use), (before, 2));
}
