//! Leases, retries and wake-ups, on a network that misbehaves.

use std::time::{Duration, Instant, SystemTime};

use admit_redis::{Acquire, ClusterGate, FailureKind, Permit, Reason};

use crate::support::*;

fn delay_replies(proxy: &Proxy, by: std::time::Duration) {
    proxy.rule(
        move |toward, _| if toward == Toward::Client { Verdict::Delay(by) } else { Verdict::Pass },
    );
}

#[test]
fn a_grant_whose_reply_is_lost_takes_one_permit_and_one_release_frees_it() {
    for verdict in [Verdict::Cut, Verdict::Drop] {
        let server = Server::start();
        let proxy = Proxy::new(&server);
        let (gate, mut replies) = (connect(&proxy.url(), 2, LONG), 0);
        proxy.rule(move |toward, bytes| {
            let is_grant = toward == Toward::Client && has(bytes, "held");
            replies += usize::from(is_grant);
            if is_grant && replies == 1 { verdict } else { Verdict::Pass }
        });
        let permit = gate.try_acquire().blocking().unwrap();
        assert_eq!((stats(&gate).in_use, stats(&gate).admitted), (1, 1));
        // The gate has connected twice, and this is the test's own connection.
        assert!(server.ask::<String>("INFO stats").contains("total_connections_received:3\r"));
        permit.release().blocking().unwrap();
        assert!(is_empty(&server));
    }
}

#[test]
fn a_late_release_of_an_expired_lease_touches_nobody() {
    let server = Server::start();
    let (proxy, gate) = (Proxy::new(&server), connect(&server.url(), 1, LONG));
    let a = connect(&proxy.url(), 1, SHORT).acquire().blocking().unwrap();
    let (b, mut c) = (queue(&gate, ClusterGate::acquire), queue(&gate, ClusterGate::acquire));
    proxy.all(Verdict::Drop);
    let given_up = SystemTime::UNIX_EPOCH.elapsed().unwrap() + a.remaining();
    pollster::block_on(a.lost());
    let b = b.blocking().unwrap();
    // A token is the server's time of admission, and the holder had a fifth of its lease to stop in.
    assert!(Duration::from_micros(b.token()) > given_up + SHORT / 6);

    proxy.all(Verdict::Pass);
    a.release().timeout(SOON).blocking().unwrap();
    assert_eq!(gate.holders().blocking().unwrap()[0].ticket, b.ticket());
    assert!(is_pending(&mut c) && !b.is_lost() && stats(&gate).waiting == 1);
}

#[test]
fn a_holder_counts_its_lease_from_when_it_asked() {
    let server = Server::start();
    let proxy = Proxy::new(&server);
    let gate = connect(&proxy.url(), 1, LONG);
    delay_replies(&proxy, SHORT / 2);
    let permit = gate.acquire().blocking().unwrap();
    assert!(permit.remaining() <= LONG * 4 / 5 - SHORT / 2);
}

#[test]
fn a_holder_and_a_waiter_last_three_leases_with_their_executor_blocked() {
    let server = Server::start();
    let gate = connect(&server.url(), 1, SHORT);
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let permit = gate.acquire().await.unwrap();
        let waiter = queue(&gate, ClusterGate::acquire);
        std::thread::sleep(3 * SHORT);
        let status = gate.status().await.unwrap();
        assert_eq!((status.holders[0].ticket, status.waiters[0].ticket), (1, 2));
        assert!(!permit.is_lost());
        let lost = permit.lost();
        drop(permit);
        lost.await;
        assert!(waiter.await.is_ok());
    });
}

#[test]
fn a_heavy_waiter_is_woken_by_the_release_or_finds_out_at_its_next_renewal() {
    for (lease, loses_messages) in [(LONG, false), (4 * SHORT, true)] {
        let server = Server::start();
        let proxy = Proxy::new(&server);
        let a = connect(&server.url(), 2, LONG).acquire().weight(2).blocking().unwrap();
        let gate = connect(&proxy.url(), 2, lease);
        let (seen, messages) = std::sync::mpsc::channel();
        proxy.rule(move |_, bytes| {
            if let Some(at) = bytes.windows(8).position(|word| word == b"smessage") {
                bytes[at] = if loses_messages { b'x' } else { b's' };
                seen.send(()).unwrap();
            }
            Verdict::Pass
        });
        let b = queue(&gate, |gate| gate.acquire().weight(2));
        let start = Instant::now();
        drop(a);
        assert!(b.blocking().is_ok() && start.elapsed() < 3 * SHORT);
        assert_eq!(messages.try_iter().count(), 1);
    }
}

#[test]
fn a_thousand_waiters_share_one_subscription_and_do_not_poll() {
    let server = Server::start();
    let gate = connect(&server.url(), 0, LONG);
    let mut waiters: Vec<Acquire> =
        (0..1000).map(|_| gate.clone().acquire().into_future()).collect();
    assert!(waiters.iter_mut().all(is_pending));
    assert_eq!(stats(&gate).waiting, 1000);
    assert_eq!(server.ask::<Vec<String>>("PUBSUB SHARDCHANNELS").len(), 1);
    let (calls, _) = server.script_calls();
    assert!(!within(SHORT, || server.script_calls().0 > calls));

    // More than one script call can grant, or refuse.
    gate.set_limit(700).blocking().unwrap();
    let rest = waiters.split_off(700);
    let permits: Vec<Permit> = waiters.into_iter().map(|w| w.blocking().unwrap()).collect();
    assert!(permits.is_sorted_by_key(Permit::ticket));
    gate.close().blocking().unwrap();
    gate.open().blocking().unwrap();
    let reasons = rest.into_iter().map(|w| w.blocking().unwrap_err().refusal().unwrap().reason());
    assert_eq!(reasons.collect::<Vec<_>>(), [Reason::Closed; 300]);
    drop(permits);
    assert_eq!((stats(&gate).in_use, stats(&gate).refused_total()), (0, 300));
    assert!(is_empty(&server));
}

#[test]
fn the_leases_of_a_process_that_is_cut_off_all_end_before_anyone_is_refused() {
    let server = Server::start();
    let proxy = Proxy::new(&server);
    let gate = connect(&proxy.url(), 350, SHORT);
    let _permits: Vec<_> = (0..350).map(|_| gate.acquire().blocking().unwrap()).collect();
    let (_waiter, other) = (queue(&gate, ClusterGate::acquire), connect(&server.url(), 350, LONG));
    proxy.all(Verdict::Cut);
    until(|| {
        let [seconds, _]: [u64; 2] = server.ask("TIME");
        server.ask::<usize>(&format!("ZCOUNT admit:{{g}}:leases {seconds}000 ({NEVER}")) == 0
    });
    assert!(other.acquire().weight(350).now().blocking().is_ok());
    assert_eq!(stats(&other).cancelled, 1);
}

#[test]
fn an_evicted_holder_is_told_at_once_and_counts_until_it_lets_go() {
    let server = Server::start();
    let gate = connect(&server.url(), 1, LONG);
    let permit = gate.acquire().blocking().unwrap();
    let (evicted, mut next) =
        (queue(&gate, ClusterGate::acquire), queue(&gate, ClusterGate::acquire));
    assert_eq!([1, 2, 9].map(|ticket| gate.evict(ticket).blocking().unwrap()), [true, true, false]);
    failure(evicted.blocking(), FailureKind::Evicted);
    assert!(within(SOON, || permit.is_lost()) && stats(&gate).in_use == 1 && is_pending(&mut next));
    drop(permit);

    // A permit that was lost while its future lay unpolled is not handed out.
    until(|| stats(&gate).admitted == 2);
    gate.evict(3).blocking().unwrap();
    // One call for the news to arrive, and one for the driver to have acted on it.
    let _ = (stats(&gate), stats(&gate));
    failure(next.blocking(), FailureKind::Evicted);
    assert_eq!(stats(&gate).in_use, 0);
}

#[test]
fn a_permit_that_comes_too_late_to_use_is_given_back() {
    let server = Server::start();
    let proxy = Proxy::new(&server);
    let gate = connect(&proxy.url(), 1, LONG);
    delay_replies(&proxy, SHORT / 2);
    // A slow round trip widens the allowance for the next.
    stats(&gate);
    let request = gate.acquire().deadline(Instant::now() + LONG + SHORT / 4).min_remaining(LONG);
    assert_eq!(request.blocking().unwrap_err().refusal().unwrap().reason(), Reason::NoTime);
    let stats = stats(&gate);
    assert_eq!((stats.in_use, stats.admitted, stats.refused(Reason::NoTime)), (0, 0, 1));
}

#[test]
fn dropping_the_last_handle_sends_its_releases_and_closes_the_connection() {
    let server = Server::start();
    drop(connect(&server.url(), 1, LONG).acquire().timeout(Duration::MAX).blocking().unwrap());
    until(|| server.ask::<Vec<String>>("PUBSUB SHARDCHANNELS").is_empty());
    assert!(is_empty(&server));
}

#[test]
fn handles_and_futures_cross_threads() {
    fn shared<T: Send + Sync + Unpin + std::fmt::Debug + 'static>() {}
    fn sent<T: Send + Unpin + std::fmt::Debug + 'static>() {}
    let _ = (
        shared::<ClusterGate>,
        shared::<Permit>,
        shared::<Acquire>,
        shared::<admit_redis::Request>,
    );
    let _ = (sent::<admit_redis::Call<()>>, sent::<admit_redis::Reply<()>>);
    let server = Server::start();
    let permit = connect(&server.url(), 1, LONG).acquire().blocking().unwrap();
    let lost = permit.lost();
    std::thread::spawn(move || drop(permit));
    assert_eq!(pollster::block_on(lost), ());
}
