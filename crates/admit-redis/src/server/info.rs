//! What a server says of itself in its reply to `INFO`.

use std::time::Duration;

/// It is empty if the user may not ask.
pub(crate) struct Info(pub(crate) String);

impl Info {
    fn field(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    }

    /// It counts the ticks of the clock's seconds, so it can be up to a second more than the truth.
    pub(crate) fn uptime(&self) -> Option<Duration> {
        self.field("uptime_in_seconds")?.parse().ok().map(Duration::from_secs)
    }

    /// It is different after a restart, and on another server.
    pub(crate) fn run_id(&self) -> Option<&str> {
        self.field("run_id").filter(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit()))
    }

    /// The memory policy, if the server may evict a key that has no TTL.
    pub(crate) fn evicting_policy(&self) -> Option<&str> {
        let policy = self.field("maxmemory_policy")?;
        (policy.starts_with("allkeys-") && self.field("maxmemory") != Some("0")).then_some(policy)
    }
}
