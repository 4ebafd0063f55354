//! A gate's connection: the script calls that are on their way, and matching replies to them.

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use redis::{Cmd, PushKind, Value, cmd};

use crate::{
    Failure,
    protocol::{self, Answer, Batch, Operation, Report},
    server::{Conversation, Peer, Wire, no_answer},
    session::{Config, Sent},
};

/// How often a connection that was refused a subscription asks again.
const RESUBSCRIBE: Duration = Duration::from_secs(5);

pub(crate) struct Connection {
    config: Arc<Config>,
    keys: protocol::Keys,
    script_sha: &'static str,
    wire: Wire,
    peer: Peer,
    /// What each reply that is yet to come is for.
    expected: VecDeque<Expected>,
    /// When the last reply came, or a command was sent with none under way.
    last_progress: Instant,
    /// That of the handshake.
    pub(crate) round_trip: Duration,
    /// Whether the server is thought to have the script in its cache.
    has_script: bool,
    /// Whether it is thought to have no need of this handle's settings.
    has_settings: bool,
    /// Whether the next reply must have newer settings whole, and not as changes.
    lacks_settings: bool,
    /// That of the server, if this user may know it.
    run_id: Option<String>,
    /// Whether the gate is thought to have an older format.
    is_older: bool,
    /// Whether the gate's slot was still on its way to this node, so that each call needs `ASKING`.
    is_importing: bool,
    can_publish: bool,
    /// When to ask for a subscription again, if there is none.
    resubscribe_at: Option<Instant>,
    /// Under Sentinel, it completes when another server has become the primary.
    pub(crate) replaced: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
}

enum Expected {
    Report(Sent),
    /// The report counts only once the replicas have what it tells of.
    Replicas(Sent, Report),
    Subscription,
    Asking,
}

pub(crate) enum Event {
    Answered(Sent, Report),
    /// The script did not run, and should be called again.
    NotRun(Sent),
    /// The serial numbers that the server has news for.
    News(Vec<u64>),
    Subscribed,
    /// The gate's keys have another server now.
    Moved,
}

impl Connection {
    pub(crate) fn new(
        config: Arc<Config>,
        server: Conversation,
        round_trip: Duration,
        has_script: bool,
        run_id: Option<String>,
        can_publish: bool,
        is_subscribed: bool,
    ) -> Self {
        let now = Instant::now();
        Self {
            keys: protocol::keys(&config.name),
            script_sha: protocol::gate_sha(),
            config,
            wire: server.wire,
            peer: server.peer,
            expected: VecDeque::new(),
            last_progress: now,
            round_trip,
            has_script,
            has_settings: false,
            lacks_settings: false,
            run_id,
            is_older: false,
            is_importing: server.is_importing,
            can_publish,
            resubscribe_at: (!is_subscribed).then(|| now + RESUBSCRIBE),
            replaced: None,
        }
    }

    /// Whether the server tells this client when one of its tickets has news.
    pub(crate) fn gets_news(&self) -> bool {
        self.can_publish && self.resubscribe_at.is_none()
    }

    /// Queues a script call until the next [`flush`](Self::flush).
    pub(crate) fn send(&mut self, sent: Sent) {
        let now = sent.at;
        if self.expected.is_empty() {
            self.last_progress = now;
        }
        if self.is_importing {
            self.wire.push(&cmd("ASKING"));
            self.expected.push_back(Expected::Asking);
        }
        let call = self.encode(&sent.batch);
        self.wire.push(&call);
        self.expected.push_back(Expected::Report(sent));
        if let Some(at) = self.resubscribe_at.as_mut().filter(|at| **at <= now) {
            *at = now + RESUBSCRIBE;
            self.wire.push(
                cmd("SSUBSCRIBE").arg(protocol::channel(&self.config.name, &self.config.client)),
            );
            self.expected.push_back(Expected::Subscription);
        }
    }

    fn encode(&mut self, batch: &Batch) -> Cmd {
        let mut call = Cmd::with_capacity(15 + batch.operations.len(), 512);
        if batch.is_remove() {
            call.arg(("EVAL", protocol::REMOVE, self.keys.len(), &self.keys));
            return call;
        }
        // The script and the settings are sent only while the server may lack them.
        let has_script = std::mem::replace(&mut self.has_script, true);
        let has_settings = std::mem::replace(&mut self.has_settings, true);
        let keys = &self.keys[..protocol::CURRENT_KEYS];
        match (self.is_older, has_script) {
            (true, _) => call.arg(("EVAL", protocol::MIGRATE, self.keys.len(), &self.keys)),
            (_, true) => call.arg(("EVALSHA", self.script_sha, keys.len(), keys)),
            (_, false) => call.arg(("EVAL", protocol::GATE, keys.len(), keys)),
        };
        let known = batch.known.as_ref();
        let offer = known.filter(|_| batch.restores);
        let offer = offer.map(|known| known.to_offer(self.config.recovery, !has_settings));
        let stamp = known.map_or(0, |known| known.stamp);
        let mut caller = self.config.client.clone();
        // A reading shows the settings, so it cannot do without them for a moment.
        let has_controls = batch.operations.iter().any(|op| matches!(op, Operation::Control(_)));
        if !std::mem::take(&mut self.lacks_settings) && has_settings && !has_controls {
            caller.push('+');
        }
        let run = self.run_id.as_ref().filter(|_| !has_settings);
        caller.extend(run.map(|run| format!(" {run} {}", self.config.recovery.as_millis())));
        caller.extend(offer);
        call.arg((self.config.lease.as_millis() as u64, stamp, caller));
        for operation in &batch.operations {
            call.arg(operation.encode(&self.config.client));
        }
        call
    }

    pub(crate) fn flush(&mut self, cx: &mut Context<'_>) -> Result<(), Failure> {
        self.wire.flush(cx).map_err(|error| self.peer.broken(error))
    }

    /// When the server will have been silent for too long. A call that waits behind others that are
    /// being answered is not late.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        let timeout = self.unanswered().next()?.batch.timeout;
        Some(self.last_progress + timeout)
    }

    pub(crate) fn check_deadline(&self, now: Instant) -> Result<(), Failure> {
        match self.deadline() {
            Some(deadline) if deadline <= now => {
                Err(self.peer.broken(no_answer(deadline - self.last_progress)))
            }
            _ => Ok(()),
        }
    }

    /// The calls that have not been passed on in an [`Event`].
    pub(crate) fn unanswered(&self) -> impl Iterator<Item = &Sent> {
        self.expected.iter().filter_map(|expected| match expected {
            Expected::Report(sent) | Expected::Replicas(sent, _) => Some(sent),
            Expected::Subscription | Expected::Asking => None,
        })
    }

    /// After a failure the connection must be given up, so that no late reply is misread.
    pub(crate) fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event, Failure>> {
        if self.replaced.as_mut().is_some_and(|replaced| replaced.as_mut().poll(cx).is_ready()) {
            return Poll::Ready(Ok(Event::Moved));
        }
        loop {
            let event = match ready!(self.wire.poll_read(cx))
                .map_err(|error| self.peer.broken(error))?
            {
                Value::Push { kind: PushKind::SMessage, data } => match data.last() {
                    Some(Value::BulkString(serials)) => Some(Event::News(
                        String::from_utf8_lossy(serials).split(' ').flat_map(str::parse).collect(),
                    )),
                    _ => None,
                },
                // It comes when the gate's slot moves to another shard.
                Value::Push { kind: PushKind::SUnsubscribe, .. } => Some(Event::Moved),
                Value::Push { kind, .. } if kind != PushKind::SSubscribe => None,
                reply => self.on_reply(reply)?,
            };
            if let Some(event) = event {
                return Poll::Ready(Ok(event));
            }
        }
    }

    fn on_reply(&mut self, reply: Value) -> Result<Option<Event>, Failure> {
        self.last_progress = Instant::now();
        // On a failure, the call stays among the unanswered.
        let report = self.check(reply)?;
        self.lacks_settings |= matches!(&report, Checked::Report(report) if report.lacks_settings);
        let wanted = self.config.replicas;
        Ok(match (self.expected.pop_front(), report) {
            (Some(Expected::Report(sent)), Checked::Report(report))
                if wanted > 0 && needs_replicas(&sent.batch, &report) =>
            {
                // `WAIT` covers the writes of its own connection, and takes 0 as for ever.
                let time = (sent.batch.timeout / 2).as_millis().clamp(1, 3_600_000) as u64;
                self.wire.push(cmd("WAIT").arg((wanted, time)));
                self.expected.push_back(Expected::Replicas(sent, report));
                None
            }
            (Some(Expected::Report(sent)), Checked::Report(report))
            | (Some(Expected::Replicas(sent, report)), _) => Some(Event::Answered(sent, report)),
            (Some(Expected::Report(sent)), checked) => {
                if let Checked::Format { is_older } = checked {
                    self.is_older = is_older;
                }
                (self.has_script, self.has_settings) = (false, false);
                Some(Event::NotRun(sent))
            }
            (_, Checked::Accepted) => {
                self.resubscribe_at = None;
                Some(Event::Subscribed)
            }
            _ => None,
        })
    }

    fn check(&self, reply: Value) -> Result<Checked, Failure> {
        let (peer, name, wanted) = (&self.peer, &self.config.name, self.config.replicas);
        match (self.expected.front(), reply) {
            (Some(Expected::Report(_)), Value::ServerError(error))
                if ["NOSCRIPT", "NOSETTINGS"].contains(&error.code()) =>
            {
                Ok(Checked::Declined)
            }
            (Some(Expected::Report(_)), Value::ServerError(error))
                if ["OLDER", "CURRENT"].contains(&error.code()) =>
            {
                Ok(Checked::Format { is_older: error.code() == "OLDER" })
            }
            (Some(Expected::Asking), _) | (Some(Expected::Subscription), Value::ServerError(_)) => {
                Ok(Checked::Declined)
            }
            (Some(Expected::Subscription), _) => Ok(Checked::Accepted),
            (Some(Expected::Replicas(..)), Value::ServerError(error)) => {
                Err(peer.refused_wait(error))
            }
            (Some(Expected::Replicas(..)), Value::Int(count)) if count as usize >= wanted => {
                Ok(Checked::Accepted)
            }
            (Some(Expected::Replicas(..)), Value::Int(count)) => {
                Err(peer.too_few_replicas(count as usize, wanted))
            }
            (_, Value::ServerError(error)) => {
                Err(protocol::failure(&error, name, &peer.node)
                    .unwrap_or_else(|| peer.refused(error)))
            }
            (Some(Expected::Report(sent)), Value::Int(removed)) if sent.batch.is_remove() => {
                Ok(Checked::Report(Report::of_removal(removed == 1)))
            }
            (Some(Expected::Report(sent)), reply) => {
                let report = Report::parse(reply, sent.batch.known.as_ref())
                    .filter(|report| report.answers.len() == sent.batch.operations.len());
                report
                    .map(Checked::Report)
                    .ok_or_else(|| Failure::damaged(name, "one of its tickets cannot be read"))
            }
            _ => Err(peer.unintelligible()),
        }
    }
}

/// A reply that is no failure.
enum Checked {
    Report(Report),
    Accepted,
    Declined,
    /// The gate's format needs the other script.
    Format {
        is_older: bool,
    },
}

/// A waiter counts too: without its replicas, it would sit on a grant that it cannot use.
fn needs_replicas(batch: &Batch, report: &Report) -> bool {
    batch.operations.iter().any(Operation::changes_settings)
        || report
            .answers
            .iter()
            .any(|answer| matches!(answer, Answer::Held { .. } | Answer::Waiting { .. }))
}
