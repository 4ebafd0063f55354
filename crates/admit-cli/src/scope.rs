//! Where the gates are: the flags and the variables that choose a directory or a server.

use std::{env, path::PathBuf};

use admit::__private::printable;
use clap::ValueHint;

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
            env::var_os("ADMIT_REDIS").filter(|url| !url.is_empty() && self.dir.is_none());
        self.redis.clone().or(variable.map(|url| url.to_string_lossy().into_owned()))
    }

    /// An unset secret in CI leaves the variable empty, and jobs on each host would get a limit each.
    pub(crate) fn check(&self) -> crate::Result<()> {
        let is_empty = env::var_os("ADMIT_REDIS").is_some_and(|url| url.is_empty());
        if is_empty && self.redis.is_none() && self.dir.is_none() {
            let remedy = "give it a URL, or unset it to use the gates of this host";
            return Err(format!("ADMIT_REDIS is set but empty; {remedy}").into());
        }
        Ok(())
    }

    /// The flags that were given, for a command in a hint to act on the same gates.
    pub(crate) fn flags(&self) -> String {
        let (flag, value) = match (&self.redis, &self.dir) {
            (Some(url), _) => ("--redis", admit_redis::without_passwords(url)),
            (None, Some(dir)) => ("--dir", dir.to_string_lossy().into()),
            (None, None) => return String::new(),
        };
        let value: String = value.chars().map(|c| printable(&c.to_string())).collect();
        format!(" {flag} {}", shlex::try_quote(&value).unwrap_or_default())
    }

    /// A command for the user to run, in backticks.
    pub(crate) fn hint(&self, words: std::fmt::Arguments<'_>) -> String {
        format!("`admit {words}{}`", self.flags())
    }
}
