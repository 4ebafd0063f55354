//! A session with no server and no waiting: each test supplies the replies, and moves the time
//! itself.

use admit::scope::Terms;
use futures_channel::oneshot::{self, Receiver};

use super::*;
use crate::{
    Error,
    protocol::{Control, Extent, Mode},
};

const SECOND: Duration = Duration::from_secs(1);
const LEASE: Duration = Duration::from_secs(10);
const HELD: Answer = Answer::Held { number: 1, token: 1, slots: Vec::new() };
const WAITING: Answer = Answer::Waiting { number: 1 };

type Request = Receiver<Result<Option<Grant>, Error>>;

struct Client {
    session: Session,
    now: Instant,
    serials: std::ops::RangeFrom<u64>,
}

impl Client {
    /// One that has had its first reply.
    fn connected() -> Self {
        let config = Config {
            name: "g".into(),
            servers: "server".into(),
            database: String::new(),
            client: "client".into(),
            process: String::new(),
            initial: None,
            lease: LEASE,
            response_timeout: 3 * SECOND,
            recovery: SECOND,
            replicas: 0,
            waits_on_drop: true,
            asked: Default::default(),
            learnt: Default::default(),
        };
        let mut client =
            Self { session: Session::new(config.into()), now: Instant::now(), serials: 0.. };
        let _answer = client.call(Control::Read(Extent::Counts));
        client.exchange(|_| Answer::Done(true));
        client
    }

    fn open(&mut self, exchange: Exchange) -> u64 {
        let serial = self.serials.next().unwrap();
        self.session.receive(Message::Open(serial, exchange, Timeout::Usual), self.now);
        serial
    }

    fn call(&mut self, control: Control) -> Receiver<Result<Answer, Failure>> {
        let (caller, answer) = oneshot::channel();
        self.open(Exchange::Calling { control, caller });
        answer
    }

    fn ask(&mut self, timeout: Option<Duration>) -> (u64, Request) {
        let ((caller, answer), end) =
            (oneshot::channel(), timeout.map(|timeout| self.now + timeout));
        let asking = Asking::new(Terms::default(), end, None, &self.session.config, caller);
        (self.open(Exchange::Asking(asking)), answer)
    }

    fn hold(&mut self) -> (u64, Grant) {
        let (serial, mut request) = self.ask(None);
        self.exchange(|_| HELD);
        (serial, request.try_recv().unwrap().unwrap().unwrap().unwrap())
    }

    fn queue(&mut self, timeout: Option<Duration>) -> (u64, Request) {
        let request = self.ask(timeout);
        self.exchange(|_| WAITING);
        request
    }

    fn leave(&mut self, serial: u64, ending: Ending) {
        self.session.receive(Message::Leave(serial, ending, None), self.now);
    }

    fn send(&mut self) -> Sent {
        self.session.next_batch(self.now).expect("there is something to send")
    }

    fn reply(&mut self, sent: &Sent, answers: Vec<Answer>) {
        let settled = !answers.iter().any(|answer| matches!(answer, Answer::Again));
        let stored = Some(Stored { stamp: 1, settings: Default::default() });
        let report = Report {
            now: 0,
            epoch: 0,
            next_expiry: LEASE,
            settled,
            stored,
            answers,
            ..Report::default()
        };
        self.session.succeeded(sent, report, self.now);
    }

    /// Sends a batch, answers it at once, and returns its operations.
    fn exchange(&mut self, answer: impl Fn(&Operation) -> Answer) -> Vec<Operation> {
        let sent = self.send();
        self.reply(&sent, sent.batch.operations.iter().map(answer).collect());
        sent.batch.operations
    }

    fn fail(&mut self, is_outage: bool) {
        let failure = Failure::new(FailureKind::Unavailable, "down").with_outage(is_outage);
        self.session.next_batch(self.now).inspect(|sent| self.session.send_again(sent));
        self.session.disconnected();
        self.session.failed(failure, self.now);
    }

    /// Moves the time on, and stops at each alarm on the way.
    fn advance(&mut self, by: Duration) {
        let end = self.now + by;
        while let Some(alarm) = self.session.next_alarm().filter(|&alarm| alarm <= end) {
            self.now = alarm.max(self.now);
            self.session.on_timer(self.now);
        }
        self.now = end;
    }
}

fn is_pending<T>(answer: &mut Receiver<T>) -> bool {
    answer.try_recv().unwrap().is_none()
}

fn error(request: &mut Request) -> Error {
    request.try_recv().unwrap().expect("it has an answer").unwrap_err()
}

#[test]
fn a_holder_renews_four_times_in_a_lease() {
    let mut client = Client::connected();
    let (_, grant) = client.hold();
    for _ in 0..8 {
        client.advance(LEASE / 4 - SECOND);
        assert!(!client.session.has_work());
        client.advance(SECOND);
        assert!(matches!(client.exchange(|_| HELD)[..], [Operation::Renew { .. }]));
    }
    assert!(!grant.lease.remaining().is_zero());
    let alarm = client.session.alarms.next();
    assert_eq!(alarm, Some(client.now + LEASE * 4 / 5), "it is lost only then");
}

#[test]
fn a_lease_is_given_up_with_a_fifth_of_it_left_and_a_late_renewal_does_not_revive_it() {
    let mut client = Client::connected();
    let (_, grant) = client.hold();
    client.advance(LEASE * 4 / 5 - Duration::from_millis(1));
    let renewal = client.send();
    assert!(!grant.lease.remaining().is_zero());
    client.advance(Duration::from_millis(1));
    assert!(grant.lease.remaining().is_zero());
    client.reply(&renewal, vec![HELD]);
    assert!(grant.lease.remaining().is_zero());
}

#[test]
fn a_request_that_is_dropped_before_it_is_sent_sends_nothing() {
    let mut client = Client::connected();
    let (serial, _request) = client.ask(None);
    client.leave(serial, Ending::Cancelled);
    assert!(client.session.next_batch(client.now).is_none());
}

#[test]
fn a_request_that_is_dropped_on_its_way_gives_back_what_it_gets() {
    let mut client = Client::connected();
    let (serial, _request) = client.ask(None);
    let sent = client.send();
    client.leave(serial, Ending::Cancelled);
    client.reply(&sent, vec![HELD]);
    let operations = client.exchange(|_| Answer::Done(true));
    assert_eq!(operations, [Operation::Leave { serial, ending: Ending::Cancelled }]);
    assert!(client.session.exchanges.is_empty());
}

#[test]
fn a_wait_that_ends_asks_once_more_and_fails_if_the_server_is_silent() {
    let mut client = Client::connected();
    let (_, mut request) = client.queue(Some(SECOND));
    client.advance(SECOND);
    let sent = client.send();
    assert!(matches!(sent.batch.operations[..], [Operation::Ask { mode: Mode::Last, .. }]));
    assert!(is_pending(&mut request));
    client.advance(GRACE);
    assert!(error(&mut request).is_outage());
}

#[test]
fn in_an_outage_a_new_request_lasts_the_response_timeout_and_a_waiter_a_lease() {
    let mut client = Client::connected();
    let (_, mut waiter) = client.queue(None);
    let (_, mut new) = client.ask(None);
    for second in 0..10 {
        client.fail(true);
        assert!(is_pending(&mut waiter) && (second >= 3 || is_pending(&mut new)));
        client.advance(SECOND);
    }
    client.fail(true);
    assert!(error(&mut new).is_outage() && error(&mut waiter).is_outage());
}

#[test]
fn a_fault_that_needs_a_person_fails_a_new_request_at_once() {
    let mut client = Client::connected();
    let (_, mut request) = client.ask(None);
    client.fail(false);
    assert!(matches!(error(&mut request), Error::Failed(failure) if !failure.is_outage()));
}

#[test]
fn operations_that_the_script_did_not_reach_go_again_before_newer_ones() {
    let mut client = Client::connected();
    let [_first, second, third] = [(); 3].map(|()| client.ask(None));
    let sent = client.send();
    let fourth = client.ask(None);
    client.reply(&sent, vec![WAITING, Answer::Again, Answer::Again]);
    assert_eq!(client.send().serials, [second.0, third.0, fourth.0]);
}

#[test]
fn holders_renew_ahead_of_requests_and_a_removal_travels_alone() {
    let mut client = Client::connected();
    let (holder, _grant) = client.hold();
    let (before, _request) = client.ask(None);
    let _removal = client.call(Control::Remove);
    let (after, _request) = client.ask(None);
    client.advance(LEASE / 4);
    let batches = [(); 3].map(|()| {
        let sent = client.send();
        client.reply(&sent, sent.serials.iter().map(|_| HELD).collect());
        sent.serials
    });
    assert_eq!(batches, [vec![holder, before], vec![before + 1], vec![after]]);
}

#[test]
fn only_a_handle_with_a_ticket_brings_back_a_gate_that_it_did_not_create() {
    let mut client = Client::connected();
    let _answer = client.call(Control::Read(Extent::Counts));
    assert!(!client.send().batch.restores);
    let _request = client.ask(None);
    let batch = client.send().batch;
    assert!(batch.restores && batch.known.is_some());
}

#[test]
fn a_caller_behind_others_in_the_queue_has_met_no_outage() {
    let mut client = Client::connected();
    let mut requests = Vec::from_iter((0..640).map(|_| client.ask(None).1));
    let (_, mut timed) = client.ask(Some(SECOND / 10));
    for _ in 0..100 {
        client.advance(SECOND / 10);
        // The server answers, but takes only one operation of each call.
        let sent = client.send();
        client.reply(
            &sent,
            (0..sent.serials.len()).map(|n| if n == 0 { WAITING } else { Answer::Again }).collect(),
        );
    }
    assert!(requests.iter_mut().all(is_pending));
    assert_eq!(error(&mut timed).refusal().unwrap().reason(), Reason::TimedOut);
    client.advance(3 * SECOND);
    assert!(error(&mut requests[639]).is_outage());
}

#[test]
fn renewals_go_in_the_order_of_their_leases_and_even_if_the_window_is_full() {
    let mut client = Client::connected();
    let (late, mut request) = client.queue(None);
    let (early, _grant) = client.hold();
    client.advance(SECOND);
    client.session.news(vec![late]);
    client.exchange(|_| HELD);
    let _grant = request.try_recv().unwrap();
    let _requests = Vec::from_iter((0..10_000).map(|_| client.ask(None)));
    assert_eq!(std::iter::from_fn(|| client.session.next_batch(client.now)).count(), 64);
    client.advance(LEASE / 4 - SECOND);
    assert_eq!(client.send().serials, [early, late]);
    assert!(client.session.next_batch(client.now).is_none());
}

#[test]
fn news_for_a_request_that_is_on_its_way_is_followed_up_after_the_answer() {
    let mut client = Client::connected();
    let (serial, _request) = client.ask(None);
    let sent = client.send();
    client.session.news(vec![serial]);
    assert!(client.session.next_batch(client.now).is_none());
    client.reply(&sent, vec![WAITING]);
    assert_eq!(client.send().serials, [serial]);
}

#[test]
fn a_handle_refuses_more_than_its_largest_number_of_tickets() {
    let mut client = Client::connected();
    let mut requests = Vec::from_iter((0..=MAX_TICKETS).map(|_| client.ask(None).1));
    assert_eq!(error(&mut requests[MAX_TICKETS]).refusal().unwrap().reason(), Reason::QueueFull);
    assert!(is_pending(&mut requests[MAX_TICKETS - 1]));
}

#[test]
fn news_for_a_holder_does_not_put_its_renewal_behind_the_requests() {
    let mut client = Client::connected();
    let (holder, _grant) = client.hold();
    let _requests = Vec::from_iter((0..1000).map(|_| client.ask(None)));
    client.session.news(vec![holder]);
    assert_eq!(client.send().serials[0], holder);
}
