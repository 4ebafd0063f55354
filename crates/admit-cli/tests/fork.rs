//! Gates in a child of `fork`, and what that child keeps of its parent's.

use std::{
    env, fs,
    io::{self, Read, Write},
    os::unix::fs::FileTypeExt,
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
    pin::Pin,
    process::Command,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    task::{Context, Waker},
    thread,
    time::Duration,
};

use admit::{
    AnyGate, Gate, Reason,
    scope::{Error, block_on},
};
use admit_host::HostGate;
use admit_redis::ClusterGate;
use admit_testkit::{Server, free_port, until};
use nix::{
    libc,
    sys::{
        signal::{Signal, raise},
        wait::{WaitStatus, waitpid},
    },
    unistd::{ForkResult, Pid, alarm, fork},
};

const MOMENT: Duration = Duration::from_millis(10);

/// Runs the calling test in a process of its own, so that no other test is in the middle of
/// anything at a fork.
///
/// With those signals ignored, the standard library takes no lock as a thread starts, just as in a
/// library that another language has loaded.
fn alone(test: impl FnOnce()) {
    if env::var_os("ADMIT_TEST_ALONE").is_some() {
        return test();
    }
    let mut command = Command::new("sh");
    command.args(["-c", r#"trap '' SEGV BUS; exec "$@""#, "-"]).arg(env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", thread::current().name().unwrap()]);
    let output = command.env("ADMIT_TEST_ALONE", "1").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"));
}

fn start_child(run: impl FnOnce()) -> Pid {
    // SAFETY: `fork` has no safe wrapper. The C library's allocator survives it.
    let ForkResult::Parent { child } = unsafe { fork() }.unwrap() else {
        alarm::set(20);
        let has_failed = catch_unwind(AssertUnwindSafe(run)).is_err();
        // SAFETY: `_exit` has no safe wrapper. It keeps the child out of the test harness.
        unsafe { libc::_exit(has_failed.into()) }
    };
    child
}

#[track_caller]
fn in_child(run: impl FnOnce()) {
    let child = start_child(run);
    assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
}

fn begin<F: IntoFuture<IntoFuture: Unpin>>(request: F) -> F::IntoFuture {
    let mut future = request.into_future();
    assert!(Pin::new(&mut future).poll(&mut Context::from_waker(Waker::noop())).is_pending());
    future
}

/// Uses new gates of each scope in every way that needs a thread or a timer.
fn use_new_gates(name: &str, dir: &Path, url: &str) {
    let rate = "cost=1/20ms".parse::<admit::Rate>().unwrap();
    let local = Gate::builder(1).rate(rate.clone()).build().unwrap();
    let host = HostGate::builder(name).dir(dir).limit(1).rate(rate.clone()).build().unwrap();
    let cluster = ClusterGate::builder(name).limit(1).rate(rate).connect(url).blocking().unwrap();
    let down = ClusterGate::builder(name).limit(1).response_timeout(10 * MOMENT);
    let down = down.connect_lazy(format!("redis://127.0.0.1:{}", free_port())).unwrap();
    local.pause_for(MOMENT);
    host.pause_for(MOMENT).unwrap();
    cluster.pause_for(MOMENT).blocking().unwrap();
    for gate in [AnyGate::from(local), host.into(), cluster.into()] {
        let request = || gate.acquire().cost("cost", 1);
        let permit = block_on(request().into_future()).unwrap();
        let timed_out = |error: Error| error.refusal().unwrap().reason() == Reason::TimedOut;
        assert!(block_on(request().timeout(MOMENT).into_future()).is_err_and(timed_out));
        assert!(request().timeout(MOMENT).blocking().is_err_and(timed_out));
        drop(permit);
        drop(request().blocking().unwrap());
        drop(block_on(request().into_future()).unwrap());
    }
    let gate = AnyGate::from(down).or_if_unavailable(Gate::new(1));
    drop(block_on(gate.acquire().into_future()).unwrap());
}

/// Runs `test` while other threads keep taking permits and timing out on a gate of each scope.
fn while_busy(dir: &Path, url: &str, test: impl FnOnce()) {
    let gates = [
        AnyGate::from(Gate::new(1)),
        HostGate::builder("busy").dir(dir).limit(1).build().unwrap().into(),
        ClusterGate::builder("busy").limit(1).connect(url).blocking().unwrap().into(),
    ];
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        for gate in gates.iter().chain(&gates) {
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    let _permit = block_on(gate.acquire().timeout(MOMENT / 10).into_future());
                    thread::sleep(MOMENT / 100);
                }
            });
        }
        let result = catch_unwind(AssertUnwindSafe(test));
        is_over.store(true, Relaxed);
        result.unwrap();
    });
}

#[test]
fn new_gates_work_in_the_children_and_grandchildren_of_a_busy_process() {
    alone(|| {
        let (dir, server) = (tempfile::tempdir().unwrap(), Server::start());
        let (dir, url) = (dir.path(), &server.url());
        use_new_gates("parent", dir, url);
        while_busy(dir, url, || {
            let children = Vec::from_iter((0..8).map(|number| {
                start_child(|| {
                    use_new_gates(&format!("child{number}"), dir, url);
                    in_child(|| use_new_gates(&format!("grandchild{number}"), dir, url));
                })
            }));
            let ends = Vec::from_iter(children.iter().map(|&child| waitpid(child, None).unwrap()));
            assert!(ends.iter().all(|end| matches!(end, WaitStatus::Exited(_, 0))), "{ends:?}");
        });
    });
}

#[test]
fn no_child_of_a_busy_process_has_a_lock_file_or_the_reading_end_of_a_ticket() {
    alone(|| {
        let (dir, server) = (tempfile::tempdir().unwrap(), Server::start());
        let dir = dir.path().canonicalize().unwrap();
        let check = || {
            for fd in fs::read_dir("/proc/self/fd").unwrap().flatten() {
                let file = fs::read_link(fd.path()).unwrap();
                if file.starts_with(&dir) {
                    let is_pipe = fs::metadata(fd.path()).unwrap().file_type().is_fifo();
                    // A link's permissions show how its file was opened.
                    let mode = rustix::fs::lstat(fd.path()).unwrap().st_mode;
                    let is_read_write = mode & 0o600 == 0o600;
                    assert!(!(is_read_write && (is_pipe || file.ends_with("lock"))), "{file:?}");
                }
            }
        };
        while_busy(&dir, &server.url(), || {
            for _ in 0..300 {
                in_child(check);
            }
        });
    });
}

#[test]
fn a_child_keeps_no_permit_or_place_of_a_parent_that_is_killed() {
    alone(|| {
        let (dir, server) = (tempfile::tempdir().unwrap(), Server::start());
        let host = HostGate::builder("g").dir(dir.path()).limit(1).build().unwrap();
        let builder = ClusterGate::builder("g").limit(1).lease(50 * MOMENT);
        let connect = || builder.clone().connect(server.url()).blocking().unwrap();
        let (mut stop, mut stopper) = io::pipe().unwrap();
        let parent = start_child(|| {
            let cluster = connect();
            let _permits = (host.try_acquire().unwrap(), cluster.acquire().blocking().unwrap());
            let _waiters = (begin(host.acquire()), begin(cluster.acquire()));
            until(|| host.stats().unwrap().waiting == 1);
            until(|| cluster.stats().blocking().unwrap().waiting == 1);
            start_child(|| stop.read_exact(&mut [0]).unwrap());
            raise(Signal::SIGKILL).unwrap();
        });
        assert_eq!(waitpid(parent, None), Ok(WaitStatus::Signaled(parent, Signal::SIGKILL, false)));
        let on_host = host.acquire().timeout(500 * MOMENT).blocking();
        let in_cluster = connect().acquire().timeout(500 * MOMENT).blocking();
        stopper.write_all(&[0]).unwrap();
        drop((on_host.unwrap(), in_cluster.unwrap()));
    });
}

#[test]
fn a_child_releases_nothing_of_its_parents_and_is_told_what_it_cannot_use() {
    alone(|| {
        let (dir, server) = (tempfile::tempdir().unwrap(), Server::start());
        let host = HostGate::builder("g").dir(dir.path()).limit(1).build().unwrap();
        let cluster = ClusterGate::builder("g").limit(1).connect(server.url()).blocking().unwrap();
        let permits = (host.try_acquire().unwrap(), cluster.acquire().blocking().unwrap());
        let mut owned = Some((permits, begin(host.acquire()), cluster));
        until(|| host.stats().unwrap().waiting == 1);

        in_child(|| {
            let (_permits, waiter, cluster) = owned.take().unwrap();
            let says_fork = |error: Error| !error.is_outage() && error.to_string().contains("fork");
            assert!(cluster.acquire().blocking().is_err_and(says_fork));
            assert!(cluster.stats().blocking().map_err(Error::from).is_err_and(says_fork));
            assert!(block_on(waiter).is_err_and(says_fork));
            assert!(host.try_acquire().is_err_and(|error| error.refusal().is_some()));
            admit_redis::release_all();
            assert_eq!(fs::read_dir("/proc/self/task").unwrap().count(), 1);
            assert!(ClusterGate::builder("g").connect(server.url()).blocking().is_ok());
        });
        let (permits, waiter, cluster) = owned.unwrap();
        assert_eq!(host.stats().map(|stats| (stats.in_use, stats.waiting)).unwrap(), (1, 1));
        assert_eq!(cluster.stats().blocking().unwrap().in_use, 1);
        drop(permits);
        assert!(block_on(waiter).is_ok());
    });
}

#[test]
fn a_child_that_a_permit_spawns_has_the_pipe_of_that_ticket_and_no_other() {
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path().canonicalize().unwrap();
    let gate = HostGate::builder("g").dir(&dir).limit(2).build().unwrap();
    let permits = [(); 2].map(|()| gate.try_acquire().unwrap());
    let mut command = Command::new("sleep");
    command.arg("60");
    let mut child = permits[0].spawn(command).unwrap();
    let fds = fs::read_dir(format!("/proc/{}/fd", child.id())).unwrap().flatten();
    let files = fds.flat_map(|fd| fs::read_link(fd.path())).filter(|file| file.starts_with(&dir));
    let pipes = files.filter(|file| fs::metadata(file).unwrap().file_type().is_fifo()).count();
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(pipes, 1);
}
