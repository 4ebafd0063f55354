//! A crowd of commands on a fair gate, each with a key of its own.

use std::{
    fs::{self, File},
    path::Path,
    process::{Child, Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use admit_bench::{Result, median, table::Row};
use admit_host::HostGate;

use super::{JOBS, start, wrapper};

const KEYS_WITH_SETTINGS: usize = 1024;

pub(crate) fn rows(dir: &Path) -> Vec<Row<'_>> {
    type Measure = fn(&HostGate, usize, &Path) -> Result<f64>;
    let rows: [(&str, &str, Measure); 3] = [
        ("fair: all let in at once, for each", "fair", release_all),
        ("fair: one at a time", "fair", hand_off),
        ("fair: the same with 1,024 key settings", "keyed", hand_off),
    ];
    let row = |(name, gate, measure): (&str, &'static str, Measure)| {
        let round = move |jobs| {
            move || open(gate, dir).and_then(|gate| measure(&gate, jobs, dir)).expect("jobs run")
        };
        Row::new(name, 3).with("100 waiting", round(100)).with("1,000", round(1000))
    };
    rows.map(row).into()
}

/// A fair gate that admits nobody. The one named `keyed` has a share for each key.
fn open(name: &str, dir: &Path) -> Result<HostGate> {
    let gate = HostGate::builder(name).dir(dir.join("gates")).limit(1).build()?;
    gate.set_limit(0)?;
    gate.set_fair(true)?;
    if name == "keyed" && gate.settings()?.keys.is_empty() {
        for key in 0..KEYS_WITH_SETTINGS {
            gate.set_key_share(format!("k{key}"), 2 + key as u32 % 3)?;
        }
    }
    Ok(gate)
}

/// Queues `jobs` runs of `job`, which all print to the file `printed`.
fn queue(gate: &HostGate, jobs: usize, job: &[&str], dir: &Path) -> Result<Vec<Child>> {
    let printed = File::create(dir.join("printed"))?;
    let mut waiters = Vec::new();
    for key in 0..jobs {
        let mut command = Command::new(wrapper("admit", dir).get_program());
        command.args(["run", gate.name(), "--key", &format!("k{key}"), "--dir"]);
        command.arg(dir.join("gates")).arg("--").args(job).env_remove("LD_LIBRARY_PATH");
        waiters.push(start(command.stdout(printed.try_clone()?).stderr(Stdio::null())));
    }
    while gate.glance()?.stats.waiting < jobs {
        sleep(Duration::from_millis(20));
    }
    Ok(waiters)
}

fn finish(waiters: Vec<Child>) -> Result {
    for mut waiter in waiters {
        assert!(waiter.wait()?.success());
    }
    Ok(())
}

/// The time for each job, from raising the limit above them all until the last has ended.
fn release_all(gate: &HostGate, jobs: usize, dir: &Path) -> Result<f64> {
    let (waiters, start) = (queue(gate, jobs, &["true"], dir)?, Instant::now());
    gate.set_limit(jobs)?;
    finish(waiters)?;
    Ok(start.elapsed().as_nanos() as f64 / jobs as f64)
}

/// The median gap between the first jobs at a limit of 1, while the rest still wait.
fn hand_off(gate: &HostGate, jobs: usize, dir: &Path) -> Result<f64> {
    let waiters = queue(gate, jobs, &["date", "+%s%N"], dir)?;
    gate.set_limit(1)?;
    let printed = || fs::read_to_string(dir.join("printed"));
    while printed()?.lines().count() <= JOBS {
        sleep(Duration::from_millis(20));
    }
    gate.set_limit(jobs)?;
    finish(waiters)?;
    let times: Vec<u64> =
        printed()?.lines().take(JOBS).map(str::parse).collect::<std::result::Result<_, _>>()?;
    Ok(median(times.windows(2).map(|pair| pair[1].abs_diff(pair[0]) as f64)))
}
