//! The `admit` command beside `flock`, GNU `sem` and `tsp`.

#![expect(clippy::zombie_processes, reason = "an error ends the benchmark, and its jobs with it")]

mod crowd;

use std::{
    cell::Cell,
    fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Child, Command, Stdio},
    thread::sleep,
    time::Duration,
};

use admit_bench::{
    Result, median, pairs_out_of_order, repeat,
    table::{Row, report},
};
use nix::sys::{
    resource::{UsageWho, getrusage},
    time::TimeValLike,
};

const TOOLS: [&str; 4] = ["admit", "flock", "tsp", "sem"];
const JOBS: usize = 40;

/// The tool's way to run a command under a limit of 1, with all its state in `dir`.
fn wrapper(tool: &str, dir: &Path) -> Command {
    let (program, arguments) = match tool {
        "admit" => {
            (std::env::current_exe().expect("a path").with_file_name("admit"), "run g -j1 --")
        }
        "flock" => (tool.into(), "lock"),
        "tsp" => (tool.into(), "-n -f"),
        _ => (tool.into(), "--will-cite --id g -j1 --fg -u -q"),
    };
    let mut command = Command::new(program);
    command
        .args(arguments.split(' '))
        .current_dir(dir)
        .env_remove("ADMIT_REDIS")
        .env_remove("LD_LIBRARY_PATH");
    command.env("ADMIT_DIR", dir.join("gates")).env("TS_SOCKET", dir.join("tsp")).env("HOME", dir);
    command.stdin(Stdio::null()).stdout(Stdio::piped());
    command
}

fn start(command: &mut Command) -> Child {
    command
        .spawn()
        .unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()))
}

fn run_true(tool: &str, dir: &Path) -> f64 {
    let runs = if tool == "sem" { 1 } else { 40 };
    repeat(runs, || {
        assert!(start(wrapper(tool, dir).arg("true")).wait().is_ok_and(|s| s.success()))
    })
}

/// Takes the permit until a file `go` appears.
fn block(tool: &str, dir: &Path) -> Child {
    let _ = fs::remove_file(dir.join("go"));
    let script = "echo held; until [ -e go ]; do sleep 0.05; done";
    let mut blocker = start(wrapper(tool, dir).args(["sh", "-c", script]));
    let lines = BufReader::new(blocker.stdout.as_mut().expect("a pipe")).lines();
    assert!(lines.map_while(|line| line.ok()).any(|line| line == "held"));
    blocker
}

/// Queues jobs that print the time. Returns the median gap between them, and the pairs out of
/// order.
fn hand_off(tool: &str, dir: &Path) -> Result<(f64, usize)> {
    let mut blocker = block(tool, dir);
    let queue = |_| {
        let job = start(wrapper(tool, dir).args(["date", "+%s%N"]));
        sleep(Duration::from_millis(if tool == "sem" { 250 } else { 12 }));
        job
    };
    let jobs: Vec<Child> = (0..JOBS).map(queue).collect();
    fs::write(dir.join("go"), "")?;
    blocker.wait()?;
    let mut times = Vec::new();
    for job in jobs {
        times.push(
            String::from_utf8(job.wait_with_output()?.stdout)?
                .lines()
                .last()
                .ok_or("no time")?
                .parse::<u64>()?,
        );
    }
    let disorder = pairs_out_of_order(&times);
    times.sort_unstable();
    Ok((median(times.windows(2).map(|pair| (pair[1] - pair[0]) as f64)), disorder))
}

/// The share of one core that 500 waiters use, over long enough for every timer to fire.
fn idle_waiters(dir: &Path) -> Result<f64> {
    const WATCHED: Duration = Duration::from_secs(65);
    let mut blocker = block("admit", dir);
    let queue = |_| {
        sleep(Duration::from_millis(4));
        start(wrapper("admit", dir).arg("true").stdout(Stdio::null()).stderr(Stdio::null()))
    };
    let waiters: Vec<Child> = (0..500).map(queue).collect();
    let nanoseconds = |waiter: &Child| -> Result<f64> {
        let stat = fs::read_to_string(format!("/proc/{}/schedstat", waiter.id()))?;
        Ok(stat.split(' ').next().unwrap_or_default().parse()?)
    };
    sleep(Duration::from_secs(2));
    let before: Result<f64> = waiters.iter().map(nanoseconds).sum();
    sleep(WATCHED);
    let after: Result<f64> = waiters.iter().map(nanoseconds).sum();
    fs::write(dir.join("go"), "")?;
    blocker.wait()?;
    waiters.into_iter().try_for_each(|mut waiter| waiter.wait().map(drop))?;
    Ok((after? - before?) / WATCHED.as_nanos() as f64)
}

/// The CPU time of this process's children that have been reaped, and of theirs, in nanoseconds.
fn cpu_of_children() -> f64 {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).expect("a valid request");
    1e3 * (usage.user_time() + usage.system_time()).num_microseconds() as f64
}

/// The CPU time for each job, when so many join the queue of a paused gate and then run one by one.
fn cpu_for_each(jobs: usize, dir: &Path) -> Result<f64> {
    let gate = admit_host::HostGate::builder("long").dir(dir.join("gates")).limit(0).build()?;
    gate.set_limit(0)?;
    let before = cpu_of_children();
    let queue = |_| {
        let mut command = Command::new(wrapper("admit", dir).get_program());
        command.args(["run", "long", "--dir"]).arg(dir.join("gates")).args(["--", "true"]);
        start(command.env_remove("LD_LIBRARY_PATH").stderr(Stdio::null()))
    };
    let waiters: Vec<Child> = (0..jobs).map(queue).collect();
    while gate.glance()?.stats.waiting < jobs {
        sleep(Duration::from_millis(20));
    }
    gate.set_limit(1)?;
    for mut waiter in waiters {
        assert!(waiter.wait()?.success());
    }
    Ok((cpu_of_children() - before) / jobs as f64)
}

fn main() -> Result {
    let dir = tempfile::tempdir()?;
    let dir = dir.path();
    let disorder = TOOLS.map(|_| Cell::new(0));
    let (mut runs, mut hand_offs) = (Row::new("run `true`", 15), Row::new("hand-off", 7));
    for (tool, worst) in TOOLS.into_iter().zip(&disorder) {
        runs = runs.with(tool, move || run_true(tool, dir));
        // A round of `sem` takes half a minute, so it has only one.
        let mut only_round = None;
        hand_offs = hand_offs.with(tool, move || {
            let (time, pairs) = only_round
                .unwrap_or_else(|| hand_off(tool, dir).expect("every job prints the time"));
            only_round = (tool == "sem").then_some((time, pairs));
            worst.set(worst.get().max(pairs));
            time
        });
    }
    let reported = report(vec![runs, hand_offs], "flock", None);
    Command::new("tsp").arg("-K").env("TS_SOCKET", dir.join("tsp")).status()?;
    let mut cpu = Row::new("CPU for each job", 3);
    for (name, jobs) in [("100 waiting", 100), ("1,000", 1000), ("3,000", 3000)] {
        cpu = cpu.with(name, move || cpu_for_each(jobs, dir).expect("every job runs"));
    }
    report(vec![cpu], "100 waiting", None)?;
    report(crowd::rows(dir), "100 waiting", None)?;
    if std::env::args().len() == 1 {
        let worst: Vec<_> =
            TOOLS.iter().zip(&disorder).map(|(tool, n)| format!("{tool} {}", n.get())).collect();
        println!(
            "Pairs out of order, of {}, in the worst round: {}.",
            JOBS * (JOBS - 1) / 2,
            worst.join(", ")
        );
        println!("500 waiters use {:.2}% of one core.", 100.0 * idle_waiters(dir)?);
    }
    reported
}
