//! Where the gates are: the flags and the variables that choose a directory or a server.

use std::{env, fmt, path::PathBuf};

use admit::scope::{Failure, printable};
use admit_open::Address;
use clap::ValueHint;

use crate::{exit, sys};

/// A server's URL without its passwords, or a directory's full path. It is shown with "on" or "in".
pub(crate) struct Location {
    pub(crate) text: String,
    is_server: bool,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text: String = self.text.chars().map(|c| printable(&c.to_string())).collect();
        write!(f, "{} {text}", if self.is_server { "on" } else { "in" })
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Where the gates are")]
pub(crate) struct Scope {
    /// The directory of host gates [default: $ADMIT_DIR, or ~/.local/state/admit]
    #[arg(long, global = true, value_hint = ValueHint::DirPath)]
    dir: Option<PathBuf>,
    /// Use cluster gates on this server, such as redis://cache:6379 [default: $ADMIT_REDIS]
    #[arg(long, global = true, value_name = "URL", conflicts_with = "dir")]
    #[arg(value_hint = ValueHint::Url)]
    redis: Option<String>,
}

impl Scope {
    /// A flag goes before either variable, and `ADMIT_REDIS` before `ADMIT_DIR`.
    pub(crate) fn redis(&self) -> Option<String> {
        let variable =
            env::var_os("ADMIT_REDIS").filter(|url| !url.is_empty() && self.dir.is_none());
        self.redis.clone().or(variable.map(|url| url.to_string_lossy().into_owned()))
    }

    /// An unset secret in CI leaves the variable empty, and jobs on each host would get a limit
    /// each.
    pub(crate) fn check(&self) -> exit::Result<()> {
        let is_empty = env::var_os("ADMIT_REDIS").is_some_and(|url| url.is_empty());
        if is_empty && self.redis.is_none() && self.dir.is_none() {
            let remedy = "give it a URL, or unset it to use the gates of this host";
            return Err(format!("ADMIT_REDIS is set but empty; {remedy}").into());
        }
        Ok(())
    }

    pub(crate) fn address(&self) -> Address {
        let dir = || self.dir.clone().map_or(Address::Host, Address::Directory);
        self.redis().map_or_else(dir, Address::Redis)
    }

    /// Where the gates are, to tell the user.
    pub(crate) fn location(&self) -> Result<Location, Failure> {
        let text = match self.redis() {
            Some(url) => admit_redis::without_passwords(&url),
            None => sys::find_dir(self.dir.as_deref())?.to_string_lossy().into(),
        };
        Ok(Location { text, is_server: self.redis().is_some() })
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
    pub(crate) fn hint(&self, words: fmt::Arguments<'_>) -> String {
        format!("`admit {words}{}`", self.flags())
    }
}
