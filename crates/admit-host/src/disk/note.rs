//! The file beside a ticket's pipe, which says whose it is.

use admit::scope::Terms;

use super::{GateDir, Record};
use crate::sys::process;

/// Lines for the PID, the user, the parent, the costs and the label, and then one for each job. No
/// admission depends on it while the pipe has a reader.
#[derive(Default)]
pub(crate) struct Note(String);

impl Note {
    pub(crate) fn text_for(terms: &Terms) -> String {
        let (pid, user) = (std::process::id(), rustix::process::geteuid().as_raw());
        let parent = terms.parent.map_or(String::new(), |parent| format!("parent {parent}\n"));
        let label = terms.label.as_ref().map_or(String::new(), |label| format!("label {label}"));
        let costs = match terms.costs.is_empty() {
            true => String::new(),
            false => format!("costs {}\n", Record::costs_text(&terms.costs)),
        };
        format!("pid {pid}\nuser {user}\n{parent}{costs}{label}")
    }

    /// Returns `None` if the ticket has just left.
    pub(crate) fn read(dir: &GateDir, ticket: &Record<'_>) -> Option<Self> {
        match dir.read(&ticket.note_name()) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => None,
            text => Some(Self(text.unwrap_or_default())),
        }
    }

    pub(crate) fn pid(&self) -> Option<u32> {
        self.field("pid ")?.parse().ok()
    }

    /// The process that keeps the ticket: its owner, or else the job that has outlived it.
    pub(crate) fn pid_to_stop(&self) -> Option<u32> {
        let is_running = |pid: &u32| std::fs::exists(format!("/proc/{pid}")).unwrap_or(false);
        self.pid().filter(is_running).or_else(|| Some(process::running_job(&self.0)?.pid))
    }

    pub(crate) fn user(&self) -> Option<u32> {
        self.field("user ")?.parse().ok()
    }

    pub(crate) fn parent(&self) -> Option<u64> {
        self.field("parent ")?.parse().ok()
    }

    /// Text that is too long to be costs counts as none.
    pub(super) fn costs(&self) -> &str {
        self.field("costs ").filter(|costs| costs.len() <= 1024).unwrap_or_default()
    }

    pub(crate) fn label(&self) -> Option<&str> {
        self.field("label ")
    }

    fn field(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name))
    }
}
