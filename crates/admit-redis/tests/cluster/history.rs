//! Many processes under kills, cuts and restarts, with their history checked against the promise.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::Write,
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, SystemTime},
};

use admit::Rate;
use admit_redis::Priority;

use crate::support::*;

const LIMIT: u64 = 5;
const CAP: u64 = 3;
/// The gate with slots also has this rate, of which a request costs its weight.
const AMOUNT: u64 = 15;
const PERIOD: Duration = Duration::from_millis(150);
const LEASE: Duration = Duration::from_millis(600);

/// Microseconds, on the clock that the server uses too.
fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros() as u64
}

/// Three threads take permits, and write a line whenever they have seen that one is not lost.
fn client(url: &str, seed: u64, path: &str, has_slots: bool) -> ! {
    thread::spawn(|| {
        // Its input closes if the test dies.
        let _ = std::io::stdin().read_line(&mut String::new());
        std::process::exit(0)
    });
    let builder = builder(LIMIT as usize, LEASE).per_key(CAP as usize).response_timeout(LEASE);
    let builder = if has_slots {
        builder
            .fair(true)
            .rate(Rate::new(AMOUNT, PERIOD).of("units"))
            .slots((0..LIMIT).map(|n| n.to_string()))
    } else {
        builder
    };
    let mut gate = None;
    until(|| {
        gate = builder.clone().connect(url).blocking().ok();
        gate.is_some()
    });
    let (gate, log) = (gate.unwrap(), File::options().append(true).open(path).unwrap());
    let work = |mut rng: fastrand::Rng| loop {
        let (asked, weight, key) = (now(), rng.usize(1..=3), rng.u8(..3));
        let request = gate.acquire_for(key.to_string()).weight(weight).cost("units", weight as u64);
        let request = request.priority(if has_slots {
            Priority::ALL[rng.usize(..4)]
        } else {
            Priority::Normal
        });
        let Ok(permit) = request.timeout(LEASE * rng.u32(1..4)).blocking() else { continue };
        let slots: u64 = permit.slots().iter().map(|slot| 1 << slot.parse::<u8>().unwrap()).sum();
        assert_eq!(slots.count_ones() as usize, if has_slots { weight } else { 0 });
        let end = now() + if rng.u8(..40) == 0 { 900_000 } else { rng.u64(..20_000) };
        while let at = now()
            && at < end
            && !permit.is_lost()
        {
            let line = format!("{} {weight} {key} {slots} {asked} {at}\n", permit.token());
            (&log).write_all(line.as_bytes()).unwrap();
            thread::sleep(Duration::from_millis(2));
        }
    };
    thread::scope(|scope| {
        (0..3).for_each(|n| _ = scope.spawn(move || work(fastrand::Rng::with_seed(seed * 3 + n))))
    });
    unreachable!("the threads never end")
}

#[derive(Clone, Copy, Debug)]
struct Span {
    token: u64,
    weight: u64,
    key: u64,
    /// A bit for each.
    slots: u64,
    asked: u64,
    first: u64,
    last: u64,
}

fn read_spans(log: &str) -> Vec<Span> {
    let mut spans = BTreeMap::new();
    for line in log.lines() {
        let words: Vec<u64> = line.split(' ').map(|word| word.parse().unwrap()).collect();
        let [token, weight, key, slots, asked, at] = words[..] else { panic!("{line}") };
        let span = spans.entry(token).or_insert(Span {
            token,
            weight,
            key,
            slots,
            asked,
            first: at,
            last: at,
        });
        assert_eq!(span.asked, asked, "a token was given twice");
        span.last = at;
    }
    spans.into_values().collect()
}

/// `losses` are the times at which the server forgot everything. Returns how often the limit was met.
fn check(spans: &[Span], losses: &[u64]) -> usize {
    let mut at_the_limit = 0;
    for span in spans {
        // What a server granted before it forgot may outlast that by one lease, and no more.
        let loss = losses.iter().find(|&&loss| loss > span.token);
        assert!(loss.is_none_or(|loss| span.last < loss + LEASE.as_micros() as u64), "{span:?}");
        let is_beside = |other: &&Span| {
            (other.first..=other.last).contains(&span.first)
                && losses.iter().find(|&&loss| loss > other.token) == loss
        };
        let beside: Vec<&Span> = spans.iter().filter(is_beside).collect();
        let total: u64 = beside.iter().map(|other| other.weight).sum();
        let of_key: u64 = beside.iter().filter(|o| o.key == span.key).map(|o| o.weight).sum();
        assert!(total <= LIMIT && of_key <= CAP, "{beside:#?}");
        assert!(
            beside.iter().all(|other| other.token == span.token || other.slots & span.slots == 0),
            "{beside:#?}"
        );
        at_the_limit += usize::from(total == LIMIT);
        assert!(spans.iter().all(|other| other.first >= span.asked || other.token < span.token));
    }
    at_the_limit
}

/// A token is the server's time of admission. Returns how often the rate was nearly full.
fn check_charges(spans: &[Span], losses: &[u64]) -> usize {
    let spent = spans.iter().map(|span| {
        let end = losses.iter().copied().find(|&loss| loss > span.token).unwrap_or(u64::MAX);
        let period = span.token..end.min(span.token + PERIOD.as_micros() as u64);
        spans.iter().filter(|other| period.contains(&other.token)).map(|other| other.weight).sum()
    });
    spent
        .inspect(|&spent: &u64| assert!(spent <= AMOUNT))
        .filter(|&spent| spent + 3 > AMOUNT)
        .count()
}

#[test]
fn the_promise_holds_under_kills_cuts_and_restarts() {
    under_faults(false);
}

#[test]
fn no_slot_is_out_twice_and_no_rate_is_passed_under_kills_cuts_and_restarts() {
    under_faults(true);
}

/// `ADMIT_TEST_FAULTS` chooses a longer run, and `ADMIT_TEST_SEED` another.
fn under_faults(has_slots: bool) {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let seed: u64 = number("ADMIT_TEST_SEED", 1);
    if let Ok(job) = std::env::var("ADMIT_TEST_CLIENT") {
        let (url, path) = job.split_once(' ').unwrap();
        client(url, seed, path, has_slots);
    }
    let (mut rng, log) = (fastrand::Rng::with_seed(seed), tempfile::NamedTempFile::new().unwrap());
    let mut server = Server::with("appendonly yes\nappendfsync always");
    let proxies = [(); 8].map(|()| Proxy::new(&server));
    let start = |proxy: &Proxy, seed: u32| -> Child {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .args(["--exact", thread::current().name().unwrap()])
            .env("ADMIT_TEST_SEED", seed.to_string());
        command.env("ADMIT_TEST_CLIENT", format!("{} {}", proxy.url(), log.path().display()));
        command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap()
    };
    let kill = |client: &mut Child| {
        assert!(client.try_wait().unwrap().is_none());
        client.kill().and_then(|()| client.wait()).unwrap();
    };
    let mut clients = proxies.each_ref().map(|proxy| start(proxy, rng.u32(..)));
    let (faults, mut losses) = (number("ADMIT_TEST_FAULTS", 48), Vec::new());
    for fault in 0..faults {
        // Each fault strikes a gate that has got going again.
        let size = || log.as_file().metadata().unwrap().len();
        let before = size();
        until(|| size() > before + 3000);
        let n = rng.usize(..clients.len());
        match fault % 12 {
            5 => server.restart(),
            11 => {
                server.kill();
                losses.push(now());
                fs::remove_dir_all(server.dir().join("appendonlydir")).unwrap();
                server.restart();
            }
            0 | 3 | 7 | 9 => {
                kill(&mut clients[n]);
                clients[n] = start(&proxies[n], rng.u32(..));
            }
            _ => {
                let verdict =
                    [Verdict::Cut, Verdict::Drop, Verdict::Delay(LEASE / 3)][rng.usize(..3)];
                let (end, one_way) = (now() + rng.u64(..1_500_000), rng.bool());
                proxies[n].rule(move |toward, _| {
                    let is_hit = now() < end && !(one_way && toward == Toward::Server);
                    if is_hit { verdict } else { Verdict::Pass }
                });
            }
        }
    }
    clients.iter_mut().for_each(kill);
    drop(proxies);
    let gate = connect(&server.url(), LIMIT as usize, LONG);
    gate.acquire()
        .cost("units", 0)
        .weight(LIMIT as usize)
        .timeout(SOON)
        .blocking()
        .unwrap()
        .release()
        .blocking()
        .unwrap();
    assert!(is_empty(&server));

    let spans = read_spans(&fs::read_to_string(&log).unwrap());
    let at_the_limit = check(&spans, &losses);
    println!(
        "{faults} faults, {} losses of data, {} permits, {at_the_limit} at the limit",
        losses.len(),
        spans.len()
    );
    assert!(at_the_limit > 10 && (!has_slots || check_charges(&spans, &losses) > 10));
}
