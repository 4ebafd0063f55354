//! Gates in formats 1 and 2. The fixtures are never edited: they stand for the gates that are out there.

use admit_redis::{ClusterGate, FailureKind::InUse, Reason, Status, UNLIMITED};

use crate::support::*;

const FORMAT_1: &str = include_str!("format-1.redis");
const FORMAT_2: &str = include_str!("format-2.redis");
const FIXTURES: [(&str, u32); 4] = [
    (FORMAT_1, 1),
    (FORMAT_2, 2),
    (include_str!("written-by-39c8937.redis"), 1),
    (include_str!("written-by-daf61e2.redis"), 2),
];

fn load(fixture: &str) -> Server {
    let server = Server::start();
    for command in fixture.lines().filter(|line| !line.starts_with('#')) {
        server.run(&command.replace("\\n", "\n"));
    }
    server
}

fn find(url: &str) -> ClusterGate {
    ClusterGate::builder("g").lease(LONG).connect(url).blocking().unwrap()
}

fn status(server: &Server) -> Status {
    find(&server.url()).status().blocking().unwrap()
}

/// The server's count of writes.
fn writes(server: &Server) -> String {
    let info: String = server.ask("INFO persistence");
    info.lines().find(|line| line.starts_with("rdb_changes_since")).unwrap().into()
}

fn end_leases(server: &Server) {
    for id in server.ask::<Vec<String>>("ZRANGE admit:{g}:leases 0 -1") {
        server.run(&format!("ZADD admit:{{g}}:leases 1 {id}"));
    }
}

#[test]
fn a_gate_in_format_1_is_read_whole() {
    let status = status(&load(FORMAT_1));
    let expected = "3 of 3 in use, 2 waiting; 7 admitted, 4 queued, 21 refused, 1 cancelled";
    assert_eq!((&*status.stats.to_string(), status.per_key, status.stats.keys), (expected, 2, 1));
    let entries = status.holders.iter().chain(&status.waiters);
    let entries = entries.map(|e| (e.ticket, e.weight, e.key.as_deref(), e.label.as_deref()));
    let acme = Some("acme");
    assert_eq!(
        Vec::from_iter(entries),
        [
            (11, 2, acme, Some("export")),
            (12, 1, None, None),
            (13, 1, acme, None),
            (14, 1, None, None)
        ]
    );
}

#[test]
fn a_gate_in_format_2_is_read_whole() {
    let status = status(&load(FORMAT_2));
    let expected = "3 of 3 in use, 3 waiting; 7 admitted, 4 queued, 7 refused, 1 cancelled";
    assert_eq!(status.stats.to_string(), expected);
    assert_eq!(
        (status.fair, status.max_waiting, &*status.slots.join("|")),
        (true, 50, "a|a|b c|d")
    );
    let keys = status.key_settings.iter().map(|own| (&*own.key, own.limit, own.share));
    assert_eq!(Vec::from_iter(keys), [("acme", None, 3), ("big co", Some(UNLIMITED), 1)]);
    let entries = status.holders.iter().chain(&status.waiters);
    let entries =
        entries.map(|e| format!("{} {} {}", e.ticket, e.priority.as_str(), e.slots.join("|")));
    assert_eq!(
        Vec::from_iter(entries),
        ["11 high a|b c", "12 normal a", "14 normal ", "15 normal ", "13 low "]
    );
}

#[test]
fn nothing_is_written_while_an_older_client_has_a_ticket() {
    for (fixture, format) in FIXTURES {
        let server = load(fixture);
        let (before, gate) = (writes(&server), connect(&server.url(), 9, LONG));
        let old = status(&server);
        let entries = old.holders.iter().chain(&old.waiters);
        let mut owners = entries.map(|entry| format!("pid {} on web-1", entry.pid.unwrap()));
        assert!(old.format == format && !old.waiters.is_empty());

        assert_eq!(reason(gate.try_acquire().blocking()), Reason::Full);
        assert_eq!(reason(gate.acquire().timeout(SHORT / 4).blocking()), Reason::TimedOut);
        assert_eq!(reason(gate.acquire().weight(99).blocking()), Reason::TooLarge);
        let text = failure(gate.set_limit(1).blocking(), InUse);
        assert!(owners.any(|owner| text.contains(&owner)), "{text}");
        failure(gate.evict(old.holders[0].ticket).blocking(), InUse);
        failure(gate.remove().blocking(), InUse);
        assert_eq!(writes(&server), before);

        end_leases(&server);
        let (before, idle) = (writes(&server), status(&server));
        assert_eq!((idle.format, idle.stats.in_use, idle.holders.len()), (format, 0, 0));
        assert_eq!(writes(&server), before);
    }
}

#[test]
fn the_first_request_after_the_last_older_ticket_migrates_even_if_its_reply_is_lost() {
    for (fixture, _) in FIXTURES {
        for verdict in [Verdict::Pass, Verdict::Cut, Verdict::Drop] {
            let server = load(fixture);
            let (old, proxy) = (status(&server), Proxy::new(&server));
            let gate = find(&proxy.url());
            let mut waiter = gate.acquire().timeout(SOON).into_future();
            assert!(!within(SHORT / 4, || !is_pending(&mut waiter)));
            let (seen, replies) = std::sync::mpsc::channel();
            let mut verdict = Some(verdict);
            proxy.rule(move |toward, bytes| {
                let is_it = toward == Toward::Client && has(bytes, "CURRENT");
                let verdict = verdict.take_if(|_| is_it).inspect(|_| seen.send(()).unwrap());
                verdict.unwrap_or(Verdict::Pass)
            });
            end_leases(&server);
            let permit = waiter.blocking().unwrap();
            assert_eq!(replies.try_iter().count(), 1);

            let (new, last) = (status(&server), old.waiters.iter().map(|w| w.ticket).max());
            assert_eq!((new.format, new.settings()), (3, old.settings()));
            // The settings belong to the operator.
            let declaring = connect(&server.url(), 1, LONG);
            assert_eq!(stats(&declaring).limit, old.stats.limit);
            assert!(declaring.warning().unwrap().contains("reset_settings"));
            assert_eq!(
                (permit.ticket(), permit.slots()),
                (last.unwrap() + 1, &old.slots[..old.slots.len().min(1)])
            );
            let totals = |status: &Status| (status.stats.queued, status.stats.refused_total());
            assert_eq!((totals(&new), new.stats.admitted), (totals(&old), old.stats.admitted + 1));
            assert!(new.stats.cancelled >= old.stats.cancelled + old.waiters.len() as u64);
            permit.release().blocking().unwrap();
            assert!(is_empty(&server));
        }
    }
}

#[test]
fn a_closed_gate_stays_closed_and_its_tokens_go_on_rising() {
    let server = load(&FORMAT_1.replace("000 3 2 0 3 ", "000 3 2 1 3 "));
    let gate = find(&server.url());
    assert_eq!(reason(gate.acquire().blocking()), Reason::Closed);
    end_leases(&server);
    gate.set_limit(5).blocking().unwrap();
    assert_eq!((reason(gate.acquire().blocking()), status(&server).format), (Reason::Closed, 3));
    gate.open().blocking().unwrap();
    assert_eq!(gate.try_acquire().blocking().unwrap().token(), 4_102_444_800_000_001);
}

#[test]
fn an_idle_older_gate_is_removed_with_all_its_keys() {
    let server = load(FORMAT_2);
    end_leases(&server);
    find(&server.url()).remove().blocking().unwrap();
    assert!(is_removed(&server));
}
