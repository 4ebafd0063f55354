//! Where the gates are: the flags and the variables that choose a directory or a server.

use std::{
    env, fmt,
    path::{self, PathBuf},
};

use admit::scope::printable;
use clap::ValueHint;
use nix::unistd::{Uid, User};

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

    /// Where the gates are, to tell the user. It follows the rules by which `admit-host` finds them.
    pub(crate) fn location(&self) -> Location {
        if let Some(url) = self.redis() {
            return Location { text: admit_redis::without_passwords(&url), is_server: true };
        }
        let given = self.dir.clone().or_else(|| env::var_os("ADMIT_DIR").map(PathBuf::from));
        let is_literal = given.as_ref().is_some_and(|dir| dir.exists());
        let mut dir = given.unwrap_or("~/.local/state/admit".into());
        if !is_literal && let Ok(in_home) = dir.strip_prefix("~") {
            let listed = User::from_uid(Uid::effective()).ok().flatten().map(|user| user.dir);
            let home = listed.or_else(|| env::var_os("HOME").map(PathBuf::from));
            dir = home.unwrap_or("~".into()).join(in_home);
        }
        let text = path::absolute(&dir).unwrap_or(dir).to_string_lossy().into();
        Location { text, is_server: false }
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
