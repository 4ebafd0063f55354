//! Child processes on a budget: uploads, queue workers and a sweep share one cap, each with its
//! own deadline. Work that never started is not a failed attempt.

use std::{
    io,
    process::{ExitStatus, Stdio},
    time::{Duration, Instant},
};

use admit::{Gate, Priority, Reason, Refusal};
use tokio::process::Command;

/// A child that has less time than this would only be killed.
const MIN_RUN: Duration = Duration::from_millis(300);

#[derive(Debug)]
enum Ending {
    /// Try again later, and count no attempt.
    NeverStarted(Refusal),
    Attempted(io::Result<ExitStatus>),
}

async fn run(gate: &Gate, who: &str, priority: Priority, budget: Duration, script: &str) -> Ending {
    let start = Instant::now();
    let deadline = start + budget;
    let request = gate.acquire().priority(priority).deadline(deadline).min_remaining(MIN_RUN);
    let permit = match request.await {
        Ok(permit) => permit.into_owned(),
        Err(refusal) => return Ending::NeverStarted(refusal),
    };
    if permit.queued() {
        eprintln!("{who} waited {:.0?} for a permit", start.elapsed());
    }
    let child = Command::new("sh").args(["-c", script]).stdin(Stdio::null()).spawn();
    // A task of its own reaps the child, so the permit stays taken even if our caller is cancelled.
    let reaper = tokio::spawn(async move {
        let (_permit, mut child) = (permit, child?);
        if tokio::time::timeout_at(deadline.into(), child.wait()).await.is_err() {
            child.start_kill()?;
        }
        child.wait().await
    });
    Ending::Attempted(reaper.await.unwrap_or_else(|error| Err(error.into())))
}

fn status_line(gate: &Gate) -> String {
    let stats = gate.stats();
    let gave_up = stats.refused(Reason::TimedOut) + stats.refused(Reason::NoTime);
    let admit::Stats { limit, in_use, waiting, queued, .. } = stats;
    format!(
        "limit {limit}, in use {in_use}, waiting {waiting}, had to wait {queued}, gave up {gave_up}"
    )
}

#[tokio::main]
async fn main() {
    let gate = Gate::new(2);
    let job = async |who, priority, ms| match run(
        &gate,
        who,
        priority,
        Duration::from_millis(ms),
        "exec sleep 0.4",
    )
    .await
    {
        Ending::NeverStarted(refusal) => println!("{who} never started: {refusal}"),
        Ending::Attempted(status) => {
            println!("{who} ran: success {}", status.is_ok_and(|s| s.success()))
        }
    };
    tokio::join!(
        job("worker 1", Priority::Normal, 5000),
        job("worker 2", Priority::Normal, 5000),
        job("sweep", Priority::Low, 500),
        job("upload", Priority::High, 2000),
    );
    println!("{}", status_line(&gate));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_permit_is_held_until_its_child_is_reaped_even_if_the_caller_is_cancelled() {
    let (gate, dir) = (Gate::new(1), tempfile::tempdir().unwrap());
    let (pid, stop) = (dir.path().join("pid"), dir.path().join("stop"));
    let run = async |ms, script: String| {
        run(&gate, "test", Priority::Normal, Duration::from_millis(ms), &script).await
    };

    let script = format!("echo $$ > {pid:?}; until [ -e {stop:?} ]; do sleep 0.01; done");
    let started = async {
        while !pid.exists() {
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        ending = run(60_000, script) => panic!("{ending:?}"),
        () = started => {}
    }
    let ending = run(600, "true".into()).await;
    assert!(
        matches!(ending, Ending::NeverStarted(r) if r.reason() == Reason::TimedOut),
        "{ending:?}"
    );

    // A child that has exited but is not yet reaped is still in /proc.
    let next = run(60_000, format!("test ! -e /proc/$(cat {pid:?})"));
    let (ending, _) = tokio::join!(biased; next, async { std::fs::write(&stop, "").unwrap() });
    assert!(matches!(&ending, Ending::Attempted(Ok(status)) if status.success()), "{ending:?}");

    let ending = run(600, "exec sleep 60".into()).await;
    assert!(matches!(&ending, Ending::Attempted(Ok(status)) if !status.success()), "{ending:?}");
    assert_eq!(status_line(&gate), "limit 1, in use 0, waiting 0, had to wait 2, gave up 1");
}
