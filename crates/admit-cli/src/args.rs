//! The command line.

use std::{ffi::OsString, io::Write, path::PathBuf, process::ExitCode, time::Duration};

use admit::UNLIMITED;
use clap::{CommandFactory, Parser, Subcommand, ValueHint};
use clap_complete::Shell;

const AFTER_HELP: &str = "\
Example:
  admit run builds -j 4 -- make test

Exit status:
  the job's own, or
  75   refused, so the job never started; or a drain timed out
  125  admit itself failed, or a cluster job lost its lease
  126  the command could not be run
  127  the command was not found";

/// Run at most N jobs at once, in order, on a host or across a cluster
#[derive(Parser)]
#[command(name = "admit", version, after_help = AFTER_HELP)]
pub(crate) struct Args {
    #[command(flatten)]
    pub(crate) scope: Scope,
    #[command(subcommand)]
    pub(crate) action: Action,
}

// Where the gates are.
#[derive(clap::Args)]
#[command(next_help_heading = "Where the gates are")]
pub(crate) struct Scope {
    /// The directory of host gates [default: $ADMIT_DIR, or ~/.local/state/admit]
    #[arg(long, global = true, value_hint = ValueHint::DirPath)]
    pub(crate) dir: Option<PathBuf>,
    /// Use cluster gates on this server, such as redis://cache:6379 [default: $ADMIT_REDIS]
    #[arg(long, global = true, value_name = "URL", conflicts_with = "dir", value_hint = ValueHint::Url)]
    redis: Option<String>,
}

impl Scope {
    /// A flag goes before either variable, and `ADMIT_REDIS` before `ADMIT_DIR`.
    pub(crate) fn redis(&self) -> Option<String> {
        let variable =
            std::env::var_os("ADMIT_REDIS").filter(|url| !url.is_empty() && self.dir.is_none());
        self.redis.clone().or(variable.map(|url| url.to_string_lossy().into_owned()))
    }
}

#[derive(Subcommand)]
#[command(next_help_heading = None::<&str>)]
pub(crate) enum Action {
    /// Wait for a permit, run a command, and give the permit back
    Run(Run),
    /// Show one gate, or all, with their holders and waiters
    Status {
        /// The gate
        name: Option<String>,
        /// Print JSON: an object for one gate, an array for all
        #[arg(long)]
        json: bool,
        /// Show it again every second
        #[arg(long)]
        watch: bool,
    },
    /// Change a gate's limit, or create the gate; a shrink ends no job
    Limit {
        /// The gate
        name: String,
        /// A number, or "unlimited"; 0 pauses the gate
        #[arg(value_name = "N", value_parser = bound, allow_negative_numbers = true)]
        limit: usize,
        /// Change the cap for each key too
        #[arg(long, value_name = "N", value_parser = bound)]
        per_key: Option<usize>,
    },
    /// Close a gate, then wait for its holders to finish
    Drain {
        /// The gate
        name: String,
        /// Give up after this long, with exit status 75; the gate stays closed
        #[arg(long, value_name = "DURATION", value_parser = duration)]
        timeout: Option<Duration>,
    },
    /// Open a gate that was drained
    Open {
        /// The gate
        name: String,
    },
    /// Take a holder or a waiter out of a gate; a cluster job is ended, and a host job runs on
    Evict {
        /// The gate
        name: String,
        /// Its number in `admit status`
        ticket: u64,
    },
    /// Delete a gate that has no holder and no waiter
    Remove {
        /// The gate
        name: String,
    },
    /// Print a shell's completion script
    Completions {
        /// The shell
        shell: Shell,
    },
}

#[derive(clap::Args)]
pub(crate) struct Run {
    /// The gate: up to 64 ASCII letters, digits, '_', '-' and '.'
    pub(crate) name: String,
    /// Create the gate with this limit; a stored limit stands
    #[arg(short = 'j', long, value_name = "N", value_parser = bound, allow_negative_numbers = true)]
    pub(crate) limit: Option<usize>,
    /// The units that this job takes
    #[arg(long, value_name = "W", default_value_t = 1)]
    pub(crate) weight: usize,
    /// Whom this job is for: up to 100 bytes
    #[arg(long, value_name = "K")]
    pub(crate) key: Option<String>,
    /// Create the gate with this cap for each key; a stored cap stands
    #[arg(long, value_name = "N", value_parser = bound)]
    pub(crate) per_key: Option<usize>,
    /// The longest wait, such as 30, 1.5s, 2m or 1h30m
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub(crate) timeout: Option<Duration>,
    /// Run now or not at all
    #[arg(long, conflicts_with = "timeout")]
    pub(crate) no_wait: bool,
    /// What `admit status` shows: up to 200 bytes [default: the command's name]
    #[arg(long, value_name = "TEXT")]
    pub(crate) label: Option<String>,
    /// On a cluster gate, how long the slot outlives this process [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub(crate) lease: Option<Duration>,
    /// On a cluster gate, hold the slot only while this many replicas know of it
    #[arg(long, value_name = "N")]
    pub(crate) replicas: Option<usize>,
    /// The exit status for a refusal
    #[arg(long, value_name = "CODE", default_value_t = crate::REFUSED)]
    pub(crate) refused_exit_code: u8,
    /// The command and its arguments, which no shell sees
    #[arg(last = true, required = true, value_hint = ValueHint::CommandWithArguments)]
    pub(crate) command: Vec<OsString>,
}

fn bound(text: &str) -> Result<usize, &'static str> {
    match text.trim() {
        "unlimited" => Ok(UNLIMITED),
        number => number.parse().map_err(|_| "give a whole number, 0 or more, or \"unlimited\""),
    }
}

/// A bare number is seconds.
fn duration(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim();
    let parsed = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        // To humantime "M" is a month, where a person who types "5M" means minutes.
        Err(_) => humantime::parse_duration(&text.to_lowercase()).ok(),
    };
    parsed.ok_or("give a duration such as 30, 1.5s, 2m or 1h30m")
}

pub(crate) fn completions(shell: Shell) -> crate::Result {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Args::command(), "admit", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

#[test]
fn durations_are_read_as_people_type_them() {
    let typed =
        ["30", "1.5s", "2m", "1h30m", "0", ".5", "250ms", " 1h 30m ", "5M", "2 minutes", "1.5h"];
    let seconds = [30.0, 1.5, 120.0, 5400.0, 0.0, 0.5, 0.25, 5400.0, 300.0, 120.0, 5400.0];
    assert_eq!(typed.map(|text| duration(text).unwrap().as_secs_f64()), seconds);
    for bad in ["", "-1", "soon", "1,5", "1h30", "NaN", "inf", "1e99", "99999999999999999999y"] {
        assert!(duration(bad).is_err(), "{bad}");
    }
}
