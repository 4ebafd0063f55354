//! The command line.

#[cfg(test)]
mod manual;
pub(crate) mod rates;
pub(crate) mod scope;
pub(crate) mod sizes;
pub(crate) mod values;

use std::{env, ffi::OsString, sync::LazyLock, time::Duration};

use admit::{
    Priority,
    rate::parse_cost,
    scope::{Change, KeyBy},
};
use clap::{ArgGroup, Parser, Subcommand, ValueHint};
use clap_complete::Shell;

use self::{
    rates::Given,
    scope::Scope,
    values::{COMMAS, Limit, Slots, bound, count, duration, exit_code, ticket},
};
use crate::exit::{REFUSED, Result};

/// The arguments as they were given, starting with the program's name.
pub(crate) static GIVEN: LazyLock<Vec<OsString>> = LazyLock::new(|| env::args_os().collect());

const AFTER_HELP: &str = "\
Examples:
  admit run builds -j 4 -- make test    Run at most four builds at once
  admit status builds                   See who runs and who waits
  admit limit builds 2                  Change the limit while jobs run
  admit pause builds --for 10m          Start no job for ten minutes
  admit run api --rate 60/min -- ./ask  Start at most 60 jobs in any minute

Gates:
  A gate is a named limit that jobs share. Each user has separate gates by default.
  To share them, give all users one --dir, or give all hosts one --redis.

Settings:
  `run` and `hold` declare settings, such as -j. A stricter value applies at once, and a
  looser one when the jobs that were there have gone. `admit limit` overrides a setting,
  and no declaration goes past that until `admit limit NAME --reset`.

Rates:
  A rate is AMOUNT/PERIOD for jobs, such as 500/min or 100/15m, or NAME=AMOUNT/PERIOD for
  what jobs give with --cost NAME=N, such as tokens=20k/min. To space the starts evenly,
  add a word, as in '10/s paced'.

Exit status:
  If the job ran, admit exits with the job's own status. Otherwise:
  75   The gate refused, so the job never started; or a drain timed out
  125  admit itself failed, a --cost is missing, or a job on a cluster gate lost its lease
  126  The command could not be run
  127  The command was not found, or it starts with NAME=VALUE";

/// Limit how many jobs run at once, on one host or across a cluster
#[derive(Parser)]
#[command(name = "admit", version, after_help = AFTER_HELP)]
pub(crate) struct Args {
    #[command(flatten)]
    pub(crate) scope: Scope,
    #[command(subcommand)]
    pub(crate) action: Action,
}

impl Args {
    /// Reads a command line. `run` starts with every job, so it is first tried without building the
    /// other subcommands. Help and errors always come from the whole definition.
    pub(crate) fn read(words: &[OsString]) -> std::result::Result<Self, clap::Error> {
        #[derive(Parser)]
        struct RunAlone {
            #[command(flatten)]
            run: Run,
            #[command(flatten)]
            scope: Scope,
        }
        if words.get(1).is_some_and(|word| word == "run")
            && let Ok(RunAlone { run, scope }) = RunAlone::try_parse_from(&words[1..])
        {
            return Ok(Self { scope, action: Action::Run(run) });
        }
        Self::try_parse_from(words)
    }
}

#[derive(Subcommand)]
#[command(next_help_heading = None::<&str>)]
pub(crate) enum Action {
    /// Wait until the gate has room, and then run a command; this needs Linux
    Run(Run),
    /// Wait for a permit, print it as JSON, and keep it until standard input closes
    Hold(Request),
    /// Inside a job, replace its estimated --cost with what it really cost
    Settle(Settle),
    /// Show which jobs run and which wait, and where the gates are stored
    Status {
        /// The name of the gate [default: all gates]
        name: Option<String>,
        /// Print JSON: an object if you name a gate, and otherwise an array
        #[arg(long)]
        json: bool,
        /// Print metrics in the text format of Prometheus
        #[arg(long, conflicts_with_all = ["json", "watch"])]
        prometheus: bool,
        /// Show the status again every second; on a terminal, press q to quit
        #[arg(long)]
        watch: bool,
    },
    /// Override a gate's limit or other settings, or create the gate; running jobs are not stopped
    #[command(override_usage = "admit limit [OPTIONS] <NAME> [N]")]
    Limit(Settings),
    /// Set or show the cap and the share of one key
    Key(KeyOptions),
    /// Start no more jobs of a gate or a key; running jobs go on, and waiting ones keep their
    /// places
    Pause {
        /// The name of the gate
        name: String,
        /// End the pause after this long, such as 30 or 10m, unless a longer pause stands
        /// [default: until `admit resume`]
        #[arg(long = "for", value_name = "DURATION", value_parser = duration)]
        #[arg(allow_hyphen_values = true)]
        length: Option<Duration>,
        /// Pause only the jobs that have this key
        #[arg(long, value_name = "K")]
        key: Option<String>,
    },
    /// End the pause of a gate or a key
    Resume {
        /// The name of the gate
        name: String,
        /// End the pause of this key, and not the gate's
        #[arg(long, value_name = "K")]
        key: Option<String>,
    },
    /// Close a gate until `admit open`, refuse its waiting jobs, and wait for the running ones
    Drain {
        /// The name of the gate
        name: String,
        /// Stop waiting after this long, and exit with 75; the gate stays closed
        #[arg(long, value_name = "DURATION", value_parser = duration, allow_hyphen_values = true)]
        timeout: Option<Duration>,
    },
    /// Let a drained gate admit jobs again
    Open {
        /// The name of the gate
        name: String,
    },
    /// Remove one waiting job from a gate, or end a running job on a cluster gate
    Evict {
        /// The name of the gate
        name: String,
        /// The job's ticket number, which `admit status` shows
        #[arg(value_parser = ticket, allow_negative_numbers = true)]
        ticket: u64,
        /// On a host, remove a running job too; it keeps running, and the next job gets its units
        #[arg(long)]
        force: bool,
    },
    /// Delete a gate in which no job runs or waits
    Remove {
        /// The name of the gate
        name: String,
    },
    /// Print the man page; read it with `admit man | man -l -`
    Man,
    /// Print a script that makes your shell complete admit's arguments
    Completions {
        /// The shell for which to print the script
        shell: Shell,
    },
}

#[derive(clap::Args, Default)]
#[command(group = ArgGroup::new("setting").required(true).multiple(true))]
#[command(allow_negative_numbers = true)]
pub(crate) struct Settings {
    /// The name of the gate
    pub(crate) name: String,
    /// The limit: a number, a size such as 16G, or "unlimited"; 0 admits nobody. On a host,
    /// "auto" is the number of CPUs and 50% is half of it
    #[arg(group = "setting", value_name = "N", value_parser = values::limit)]
    limit: Option<Limit>,
    /// The most units that one key may hold
    #[arg(group = "setting", long, value_name = "N", value_parser = bound)]
    per_key: Option<usize>,
    /// Share the gate between keys, in proportion to their shares
    #[arg(group = "setting", long)]
    fair: bool,
    /// Start jobs in order of arrival, whatever their keys
    #[arg(group = "setting", long, conflicts_with = "fair")]
    no_fair: bool,
    /// The most jobs that may wait, or "unlimited"
    #[arg(group = "setting", long, value_name = "N", value_parser = bound)]
    max_waiting: Option<usize>,
    /// Give each unit a name, such as a GPU's number, and set the limit to match; '' removes the
    /// names
    #[arg(group = "setting", long, value_name = "A,B,...", value_parser = values::slots)]
    slots: Option<Slots>,
    /// Give every job the names of its slots in this variable, such as CUDA_VISIBLE_DEVICES; ''
    /// removes it
    #[arg(group = "setting", long, value_name = "VAR", value_parser = values::stored_variable)]
    slot_env: Option<String>,
    /// With "user", a job that has no --key gets its user's name as its key; "none" ends that
    #[arg(group = "setting", long, value_name = "user|none", value_parser = values::key_by)]
    key_by: Option<KeyBy>,
    /// Add a rate such as 500/min or tokens=20k/min, or replace the one of that unit and period;
    /// tokens=none removes those of tokens, and none those of jobs. It can be repeated
    #[arg(group = "setting", long, value_parser = rates::for_gate, allow_hyphen_values = true)]
    rate: Vec<Given>,
    /// The same as --rate, for a rate that each key has to itself
    #[arg(group = "setting", long, value_name = "RATE", value_parser = rates::for_each_key)]
    #[arg(allow_hyphen_values = true)]
    key_rate: Vec<Given>,
    /// End the overrides, so that the values which jobs and programs last declared apply at once;
    /// a pause stays, and so does a setting or a rate that nobody has declared
    #[arg(group = "setting", long)]
    reset: bool,
}

impl Settings {
    pub(crate) fn to_change(&self, scope: &Scope) -> Result<Change> {
        // This is how `--slots 0 1` is read.
        if self.limit.is_some() && self.slots.as_ref().is_some_and(|slots| slots.names.len() == 1) {
            return Err(format!("--slots has one name, and a limit is given too; {COMMAS}").into());
        }
        let rates = || self.rate.iter().chain(&self.key_rate);
        Ok(Change {
            more_rates: rates().filter_map(Given::rate).collect(),
            fewer_rates: rates().filter_map(Given::removal).collect(),
            limit: self.limit.map(|limit| limit.resolve(scope)).transpose()?,
            per_key: self.per_key,
            fair: (self.fair || self.no_fair).then_some(self.fair),
            max_waiting: self.max_waiting,
            slots: self.slots.clone().map(|slots| slots.names),
            slot_env: self.slot_env.clone(),
            key_by: self.key_by,
            reset: self.reset,
            ..Change::default()
        })
    }
}

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub(crate) struct KeyOptions {
    /// The name of the gate
    pub(crate) name: String,
    /// The key, as jobs give it with --key
    pub(crate) key: String,
    /// The most units that this key may hold, in place of the gate's --per-key; 0 admits none of
    /// its jobs
    #[arg(long, value_name = "N", value_parser = bound)]
    pub(crate) limit: Option<usize>,
    /// This key's share of a gate that is --fair, from 1 to 1000; a key has 1 by default
    #[arg(long, value_name = "N", value_parser = values::share)]
    pub(crate) share: Option<u32>,
    /// Remove this key's own cap and share; --limit and --share then set new ones
    #[arg(long)]
    pub(crate) reset: bool,
}

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub(crate) struct Settle {
    /// The name of the gate
    pub(crate) name: String,
    /// What the job has cost in all, such as tokens=830
    #[arg(required = true, value_name = "COST", value_parser = parse_cost)]
    pub(crate) costs: Vec<(String, u64)>,
    /// Settle for this holder, such as the ticket that `admit hold` printed [default: the job in
    /// which this command runs]
    #[arg(long, value_name = "N", value_parser = ticket)]
    pub(crate) ticket: Option<u64>,
}

#[derive(clap::Args)]
pub(crate) struct Run {
    #[command(flatten)]
    pub(crate) request: Request,
    /// Put the names of the job's slots in this variable, such as CUDA_VISIBLE_DEVICES, as well as
    /// in ADMIT_SLOTS
    #[arg(long, value_name = "VAR", value_parser = values::variable)]
    pub(crate) slot_env: Option<String>,
    /// The command and its arguments; they are run directly, without a shell
    #[arg(last = true, required = true, value_hint = ValueHint::CommandWithArguments)]
    pub(crate) command: Vec<OsString>,
}

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub(crate) struct Request {
    /// The name of the gate: up to 64 ASCII letters, digits, '_', '-' and '.'
    pub(crate) name: String,
    /// Declare the gate's limit, such as 4, 16G, auto or 50%, and create the gate if there is
    /// none; `admit limit` overrides it
    #[arg(short = 'j', long, value_name = "N", value_parser = values::limit)]
    limit: Option<Limit>,
    /// How much of the limit this job takes: a number, or a size such as 2G
    #[arg(long, value_name = "W", default_value_t = 1, value_parser = sizes::parse)]
    pub(crate) weight: usize,
    /// The priority: low, normal, high or critical; of the jobs that wait, a higher one starts
    /// first
    #[arg(long, value_name = "P", default_value = "normal", value_parser = values::priority)]
    pub(crate) priority: Priority,
    /// The tenant that this job is for, in up to 100 bytes; each key can have a cap and a share
    #[arg(long, value_name = "K")]
    pub(crate) key: Option<String>,
    /// Declare that each key may hold at most this many units
    #[arg(long, value_name = "N", value_parser = bound)]
    per_key: Option<usize>,
    /// Declare that the gate is shared between keys in proportion to their shares
    #[arg(long)]
    fair: bool,
    /// Declare that at most this many jobs may wait
    #[arg(long, value_name = "N", value_parser = bound)]
    max_waiting: Option<usize>,
    /// Declare these names for the gate's units; to take several units, use --weight
    #[arg(long, value_name = "A,B,...", value_parser = values::slots)]
    slots: Option<Slots>,
    /// Declare a rate such as 500/min or tokens=20k/min, and create the gate if there is none.
    /// Repeat it to give all the gate's rates; none declares that there are none
    #[arg(long, value_parser = rates::for_gate, allow_hyphen_values = true)]
    rate: Vec<Given>,
    /// Declare a rate that each key has to itself; it can be repeated
    #[arg(long, value_name = "RATE", value_parser = rates::for_each_key)]
    #[arg(allow_hyphen_values = true)]
    key_rate: Vec<Given>,
    /// What this job costs under the rates of that name, such as tokens=1200; it can be repeated,
    /// and `admit settle` corrects it
    #[arg(long = "cost", value_name = "NAME=N", value_parser = parse_cost)]
    pub(crate) costs: Vec<(String, u64)>,
    /// Give up if the job has not started after this long, such as 30, 1.5s, 2m or 1h30m
    #[arg(long, value_name = "DURATION", value_parser = duration, allow_hyphen_values = true)]
    pub(crate) timeout: Option<Duration>,
    /// Give up at once if the job cannot start now
    #[arg(long, conflicts_with = "timeout")]
    pub(crate) no_wait: bool,
    /// What `admit status` shows for this job, in up to 200 bytes [default: the command's name]
    #[arg(long, value_name = "TEXT")]
    pub(crate) label: Option<String>,
    /// On a cluster gate, how long the permit stays taken if this process dies [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = duration, allow_hyphen_values = true)]
    pub(crate) lease: Option<Duration>,
    /// On a cluster gate, keep the permit only while this many replicas of the server know of it
    #[arg(long, value_name = "N", value_parser = count)]
    pub(crate) replicas: Option<usize>,
    /// Exit with this status if the gate refuses the job, unless the job is too large ever to run
    /// or lacks a --cost
    #[arg(long, value_name = "CODE", default_value_t = REFUSED, value_parser = exit_code)]
    pub(crate) refused_exit_code: u8,
    /// If the job has waited for 0.3 s, say so on standard error, and afterwards for how long; on a
    /// terminal, a job always shows why it waits
    #[arg(short, long)]
    pub(crate) verbose: bool,
    /// Do not print notices, or refusals by a busy gate; a closed gate, a pause with no end, a
    /// limit or rate of 0, a job that is too large or lacks a --cost, and failures are still
    /// printed
    #[arg(short, long, conflicts_with = "verbose")]
    pub(crate) quiet: bool,
}

impl Request {
    /// The settings that it declares.
    pub(crate) fn to_change(&self, scope: &Scope) -> Result<Change> {
        let &Self { limit, per_key, fair, max_waiting, .. } = self;
        if let Some(advice) = self.weight_advice().filter(|_| limit.is_some()) {
            return Err(format!("{advice}; for several names, {COMMAS}").into());
        }
        let slots = self.slots.clone();
        let settings = Settings { limit, per_key, fair, max_waiting, slots, ..Settings::default() };
        let given = Vec::from_iter(self.rate.iter().chain(&self.key_rate));
        let rates =
            (!given.is_empty()).then(|| given.into_iter().filter_map(Given::rate).collect());
        Ok(Change { is_declaration: true, rates, ..settings.to_change(scope)? })
    }

    /// Advice for a job that has `--slots 2`, whose user more likely needs two units than one named
    /// "2". `--slots 2,` leaves no doubt.
    pub(crate) fn weight_advice(&self) -> Option<String> {
        let slots = self.slots.as_ref().filter(|slots| !slots.has_comma)?;
        let count = slots.names.first()?.parse::<u16>().ok().filter(|&count| count > 0)?;
        Some(format!(
            "--slots gives names to a gate's units; to take {count}, use --weight {count}"
        ))
    }
}
