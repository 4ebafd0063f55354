//! `SIGKILL` at every step. A step is a system call of the shipped program, counted by `ptrace`.

use std::{
    fs,
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    thread,
    time::Duration,
};

use admit_host::HostGate;
use nix::{
    sys::{
        ptrace,
        signal::{Signal, kill},
        stat::Mode,
        wait::{WaitStatus, waitpid},
    },
    unistd::{Pid, mkfifo},
};

use crate::{
    faults::PROMPTLY,
    support::{Site, start, until, within},
};

/// Kills the command as it enters its `step`th system call. Returns whether it got that far.
pub(crate) fn kill_at(step: usize, mut command: Command) -> bool {
    // SAFETY: there is no safe way to run code between fork and exec. This is one system call.
    unsafe { command.pre_exec(|| Ok(ptrace::traceme()?)) };
    // Without cargo's library path, the loader takes far fewer steps.
    let pid = Pid::from_raw(command.env_remove("LD_LIBRARY_PATH").spawn().unwrap().id() as i32);
    waitpid(pid, None).unwrap();
    ptrace::setoptions(
        pid,
        ptrace::Options::PTRACE_O_TRACESYSGOOD | ptrace::Options::PTRACE_O_EXITKILL,
    )
    .unwrap();
    // It stops on the way into each call and on the way out.
    let (mut stops, mut signal) = (0, None);
    while stops <= 2 * step {
        ptrace::syscall(pid, signal.take()).unwrap();
        match waitpid(pid, None).unwrap() {
            WaitStatus::PtraceSyscall(_) => stops += 1,
            WaitStatus::Stopped(_, pending) => signal = Some(pending),
            ended => {
                assert_eq!(ended, WaitStatus::Exited(pid, 0));
                return false;
            }
        }
    }
    kill(pid, Signal::SIGKILL).unwrap();
    waitpid(pid, None).unwrap();
    true
}

pub(crate) fn at_every_step(scenario: impl Fn(usize, &Site) -> bool) {
    let steps = (0..).take_while(|&step| scenario(step, &Site::new())).count();
    println!("killed at each of {steps} steps");
    assert!(steps > 40);
}

/// Fails if another job is inside.
const ALONE: &str = "mkdir only && rmdir only || touch overlap";

#[test]
fn a_wrapper_that_creates_the_gate_may_die_at_any_step() {
    at_every_step(|step, site| {
        let killed = kill_at(step, site.script("g -j1", ALONE));
        assert!(site.script("g -j1 --timeout 4", ALONE).status().unwrap().success(), "step {step}");
        assert!(
            !site.path("overlap").exists() && site.gate(1).stats().unwrap().in_use == 0,
            "step {step}"
        );
        killed
    });
}

/// The victim waits behind a holder, is admitted, runs a job and releases, with a waiter behind it.
#[test]
fn a_waiter_and_then_holder_may_die_at_any_step() {
    at_every_step(|step, site| {
        let (gate, dead) = (site.gate(1), AtomicBool::new(false));
        let holder = gate.try_acquire().unwrap();
        thread::scope(|scope| {
            let behind = scope.spawn(|| {
                let victim_waits = || {
                    fs::read_dir(gate.path())
                        .unwrap()
                        .flatten()
                        .any(|e| e.file_name() == "2-1.wait")
                };
                until(|| dead.load(SeqCst) || victim_waits());
                let mut behind = start(site.script("g --label behind", ALONE));
                until(|| {
                    gate.status()
                        .unwrap()
                        .waiters
                        .iter()
                        .any(|w| w.label.as_deref() == Some("behind"))
                });
                // From here on nobody else visits the gate, so a lost wake-up would show.
                drop(holder);
                assert!(within(PROMPTLY, || behind.try_wait().unwrap().is_some()), "step {step}");
            });
            let killed = kill_at(step, site.script("g", ALONE));
            dead.store(true, SeqCst);
            behind.join().unwrap();
            assert!(!site.path("overlap").exists() && gate.try_acquire().is_ok(), "step {step}");
            killed
        })
    });
}

/// A crash may leave a charge for a job that never ran, but never a job without its charge, and
/// never a budget that looks damaged.
#[test]
fn a_wrapper_that_is_charged_may_die_at_any_step() {
    at_every_step(|step, site| {
        let rates = "--rate tokens=10/day --key-rate tokens=5/day";
        site.expect(0, &format!("run g {rates} --cost tokens=1 -- true"));
        let killed = kill_at(step, site.script("g --key a --cost tokens=3", "true"));
        let gate = HostGate::builder("g").dir(site.path("gates")).build().unwrap();
        let showed = gate.path().join("2-1-61.held").exists() || gate.stats().unwrap().admitted > 1;
        let used = gate.rates().unwrap()[0].used.unwrap();
        assert!(used == 4 || used == 1 && !showed, "step {step}: {used}");
        let ask = |cost| gate.acquire_for("a").cost("tokens", cost).now().is_ok();
        assert!(if showed { !ask(3) && ask(2) } else { ask(2) }, "step {step}");
        killed
    });
}

#[test]
fn a_settlement_may_die_at_any_step_and_is_never_given_back_twice() {
    at_every_step(|step, site| {
        let gate = site.gate(2);
        gate.set_rates(["tokens=100/day".parse().unwrap()]).unwrap();
        let [permit, _other] = [(); 2].map(|()| gate.acquire().cost("tokens", 40).now().unwrap());
        let killed = kill_at(step, site.admit("settle g tokens=10 --ticket 1"));
        permit.settle("tokens", 10);
        let used = gate.rates().unwrap()[0].used.unwrap();
        assert!(used == 50 || killed && used == 80, "step {step}: {used}");
        killed
    });
}

#[test]
fn a_resizer_may_die_at_any_step() {
    at_every_step(|step, site| {
        let gate = site.gate(0);
        let jobs =
            ["a", "b", "c"].map(|name| start(site.script("g", &format!("touch {name}; exec cat"))));
        until(|| gate.stats().unwrap().waiting == 3);
        let killed = kill_at(step, site.admit("limit g 2"));
        // This takes no lock and wakes nobody.
        let limit = gate.limit().unwrap();
        let running = || ["a", "b", "c"].iter().filter(|name| site.path(name).exists()).count();
        assert!(within(PROMPTLY, || running() == limit), "step {step}");
        assert_eq!(gate.stats().unwrap().in_use, limit, "step {step}");
        drop(jobs);
        killed
    });
}

/// The victim has a priority, is admitted to a fair gate with slots, and releases. The waiter that
/// came before it, and that it has passed, must then get the same slot.
#[test]
fn a_waiter_that_passes_another_may_die_at_any_step() {
    at_every_step(|step, site| {
        let (gate, dead) = (site.gate(1), AtomicBool::new(false));
        gate.set_slots(["only"]).and_then(|()| gate.set_fair(true)).unwrap();
        let holder = gate.try_acquire().unwrap();
        let job = format!("test $ADMIT_SLOTS = only && {{ {ALONE}; }}");
        let mut passed = site.queue("g --key a", &job);
        thread::scope(|scope| {
            let releaser = scope.spawn(|| {
                until(|| dead.load(SeqCst) || gate.path().join("3-1+2.wait").exists());
                drop(holder);
                assert!(within(PROMPTLY, || passed.try_wait().unwrap().is_some()), "step {step}");
                assert_eq!(passed.finish(), Some(0), "step {step}");
            });
            let killed = kill_at(step, site.script("g --priority high", &job));
            dead.store(true, SeqCst);
            releaser.join().unwrap();
            assert!(
                !site.path("overlap").exists() && gate.try_acquire().unwrap().slots() == ["only"],
                "step {step}"
            );
            killed
        })
    });
}

#[test]
fn a_change_of_several_settings_may_die_at_any_step() {
    at_every_step(|step, site| {
        let gate = site.gate(1);
        let (mut holder, _) = site.hold("g");
        let mut waiter = site.queue("g", "echo in $ADMIT_SLOTS; exec cat");
        let killed = kill_at(step, site.admit("limit g --slots a,b --fair"));
        let seen = gate.glance().unwrap();
        if !seen.fair {
            assert_eq!((seen.stats.limit, seen.slots.len()), (1, 0), "step {step}");
            site.expect(0, "limit g --slots a,b --fair");
        }
        assert_eq!(waiter.line(), "in a", "step {step}");
        let stats = gate.stats().unwrap();
        assert_eq!(
            (stats.limit, stats.in_use, stats.admitted, stats.queued),
            (2, 2, 2, 1),
            "step {step}"
        );
        assert_eq!([holder.finish(), waiter.finish()], [Some(0); 2]);
        killed
    });
}

#[test]
fn a_looser_declaration_may_die_at_any_step_and_never_applies_early() {
    at_every_step(|step, site| {
        let gate = site.gate(2);
        let earlier = gate.try_acquire().unwrap();
        let killed = kill_at(step, site.admit("run g -q -j5 -- true"));
        let seen = gate.status().unwrap();
        assert!(seen.stats.limit == 2 && (killed || seen.unapplied.len() == 1), "step {step}");
        drop(earlier);
        let limit = if seen.unapplied.is_empty() { 2 } else { 5 };
        assert_eq!(gate.limit().unwrap(), limit, "step {step}");
        killed
    });
}

/// The victim evicts the one ticket that a looser declaration waits for. Its pipe stays open, so
/// only a wake-up tells the waiter.
#[test]
fn whoever_ends_the_wait_of_a_declaration_may_die_at_any_step() {
    at_every_step(|step, site| {
        let earlier = site.gate(2).try_acquire().unwrap();
        let gate = site.gate(3);
        let _later = gate.try_acquire().unwrap();
        let mut waiter = site.queue("g --weight 2", "true");
        let killed = kill_at(step, site.admit("evict g 1 --force"));
        if gate.path().join("1-1.held").exists() {
            assert_eq!(gate.limit().unwrap(), 2, "step {step}");
            drop(earlier);
        }
        assert!(within(PROMPTLY, || waiter.try_wait().unwrap().is_some()), "step {step}");
        assert_eq!(waiter.finish(), Some(0), "step {step}");
        killed
    });
}

/// Once the holder has left, nobody visits the gate, so the waiter must have set its timer.
#[test]
fn whoever_pauses_a_gate_may_die_at_any_step() {
    at_every_step(|step, site| {
        let holder = site.gate(1).try_acquire().unwrap();
        let mut waiter = site.queue("g", "true");
        let killed = kill_at(step, site.admit("pause g --for 100ms"));
        drop(holder);
        assert!(within(PROMPTLY, || waiter.try_wait().unwrap().is_some()), "step {step}");
        assert_eq!(waiter.finish(), Some(0), "step {step}");
        killed
    });
}

/// Copies a gate that an older command wrote, as it is once that command's jobs have been killed.
fn plant_older_gate(site: &Site, fixture: &str) {
    let fixture = Path::new("../admit-host/tests").join(fixture);
    let dir = site.path("gates/g");
    fs::create_dir_all(&dir).unwrap();
    for name in fs::read_dir(&fixture).unwrap().map(|file| file.unwrap().file_name()) {
        if name != "pipes" && name != "status.json" {
            fs::copy(fixture.join(&name), dir.join(&name)).unwrap();
        }
    }
    for name in fs::read_to_string(fixture.join("pipes")).unwrap().lines() {
        mkfifo(&dir.join(name), Mode::S_IRWXU).unwrap();
    }
}

#[test]
fn a_migration_may_die_at_any_step() {
    for fixture in ["written-by-39c8937", "written-by-daf61e2"] {
        at_every_step(|step, site| {
            plant_older_gate(site, fixture);
            let gate = HostGate::builder("g").dir(site.path("gates")).build().unwrap();
            let old = gate.status().unwrap();
            let killed = kill_at(step, site.admit("open g"));
            let seen = gate.status().unwrap();
            assert!(seen.format == 3 || killed && seen.format == old.format, "step {step}");
            assert_eq!(seen.settings(), old.settings(), "step {step}");
            // Any call that is killed while it clears away dead waiters may fail to count them.
            let mut stats = seen.stats;
            stats.cancelled += if killed { old.stats.cancelled - stats.cancelled } else { 0 };
            assert_eq!(stats, old.stats, "step {step}");

            let all = gate.acquire().weight(old.stats.limit).now().unwrap();
            assert_eq!((all.slots(), all.ticket() > 6), (&*old.slots, true), "step {step}");
            assert!(gate.try_acquire().is_err(), "step {step}");
            assert_eq!(gate.status().unwrap().format, 3, "step {step}");
            killed
        });
    }
}

/// The kernel keeps the books: a job locks as many of six files as it weighs, or reports an
/// overlap. It also takes over descriptors 3 to 9, among which is the one that it inherited from
/// the gate.
const WEIGHED_JOB: &str = r#"
    exec 3>mutex 4>s4 5>s5 6>s6 7>s7 8>s8 9>s9
    flock 3; got=0
    for fd in 4 5 6 7 8 9; do [ $got -lt $1 ] && flock -n $fd && got=$((got + 1)); done
    flock -u 3
    [ $got = $1 ] || touch overlap
    [ $3 = suicide ] && kill -9 $$
    exec sleep $2"#;

/// `ADMIT_TEST_JOBS` chooses a longer run.
#[test]
fn weighted_jobs_under_random_kills_never_pass_the_limit_or_lose_a_unit() {
    let jobs = std::env::var("ADMIT_TEST_JOBS").map_or(200, |jobs| jobs.parse().unwrap());
    let (site, next, kills) = (Site::new(), AtomicUsize::new(0), AtomicUsize::new(0));
    let gate = site.gate(6);
    gate.set_per_key(4).unwrap();
    let worker = || {
        while let job = next.fetch_add(1, SeqCst)
            && job < jobs
        {
            let mut rng = fastrand::Rng::with_seed(job as u64);
            let (weight, fate) =
                (rng.u8(1..=3), ["suicide", "killed", "killed", "lives", "lives"][rng.usize(..5)]);
            let mut command =
                site.script(&format!("g --weight {weight} --key {}", rng.u8(..3)), WEIGHED_JOB);
            command.args(["sh", &weight.to_string(), &format!("0.0{}", rng.u8(..3)), fate]);
            let mut wrapper = command.stdin(Stdio::null()).spawn().unwrap();
            if fate == "killed" {
                thread::sleep(Duration::from_micros(rng.u64(..100_000)));
                kills.fetch_add(usize::from(wrapper.try_wait().unwrap().is_none()), SeqCst);
                wrapper.kill().unwrap();
            }
            assert!(wrapper.wait().unwrap().success() || fate != "lives");
        }
    };
    thread::scope(|scope| {
        for _ in 0..10 {
            scope.spawn(worker);
        }
    });
    drop(gate.acquire().weight(6).timeout(PROMPTLY).blocking().unwrap());
    println!("{jobs} jobs, {kills:?} wrappers killed: {}", gate.stats().unwrap());
    assert!(!site.path("overlap").exists() && kills.into_inner() > jobs / 10);
    assert_eq!(fs::read_dir(gate.path()).unwrap().count(), 2);
}
