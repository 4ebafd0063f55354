//! The cluster gate beside bare round trips, `distributed-lock-redis` and npm's `redis-semaphore`.

mod rounds;

use std::{
    cell::RefCell,
    collections::VecDeque,
    pin::Pin,
    task::{Context, Waker},
    time::{Duration, Instant},
};

use admit::Rate;
use admit_bench::{
    Result, median, pairs_out_of_order,
    table::{Row, report},
};
use admit_redis::{Acquire, ClusterGate};
use admit_testkit::{Proxy, Server, Verdict, until};
use distributed_lock_redis::RedisDistributedSemaphore as Rival;
use futures_util::future::{join_all, try_join_all};
use tokio::runtime::{Builder, Runtime};

use crate::rounds::{Client, JOBS, NOISY, Node, hand_offs, jobs, quiet_wait, repeat};

const PAIRS: u32 = 1000;
const RIVAL: &str = "distributed-lock-redis";
const NPM: &str = "redis-semaphore";

fn pairs<'a>(
    name: &str,
    runtime: &'a Runtime,
    url: &str,
    node: &'a RefCell<Node>,
) -> Result<Row<'a>> {
    let mut bare =
        runtime.block_on(redis::Client::open(url)?.get_multiplexed_async_connection())?;
    let sha: String =
        runtime.block_on(redis::cmd("SCRIPT").arg(("LOAD", "return 1")).query_async(&mut bare))?;
    let mut call = redis::cmd("EVALSHA");
    call.arg((sha, 0));
    let (gate, rival) = (
        runtime.block_on(ClusterGate::connect(url, 4))?,
        runtime.block_on(Rival::connect(url, 4))?,
    );
    let (dropping, far_call) = (gate.clone(), call.clone());
    let other = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let mut far = other.block_on(redis::Client::open(url)?.get_multiplexed_async_connection())?;
    Ok(Row::new(name, 15)
        .with("bare", move || {
            2.0 * runtime.block_on(repeat(2 * PAIRS, async || {
                call.exec_async(&mut bare).await.expect("an answer")
            }))
        })
        .with("bare, through another thread", move || {
            let _serving = &other;
            2.0 * runtime.block_on(repeat(2 * PAIRS, async || {
                far_call.exec_async(&mut far).await.expect("an answer")
            }))
        })
        .with("admit", move || {
            runtime
                .block_on(repeat(PAIRS, async || ClusterGate::give_back(gate.take().await).await))
        })
        .with("admit, by drop", move || {
            runtime.block_on(repeat(PAIRS, async || drop(dropping.take().await)))
        })
        .with(RIVAL, move || {
            runtime.block_on(repeat(PAIRS, async || Rival::give_back(rival.take().await).await))
        })
        .with(NPM, || node.borrow_mut().round(&format!("pairs {PAIRS}"))[0]))
}

fn hand_off<'a, C: Client + 'a>(
    runtime: &'a Runtime,
    url: &str,
) -> Result<impl FnMut() -> f64 + use<'a, C>> {
    let clients = [runtime.block_on(C::connect(url, 1))?, runtime.block_on(C::connect(url, 1))?];
    Ok(move || median(runtime.block_on(hand_offs(&clients, 20))))
}

fn order(server: &Server, name: &str, round: impl FnOnce() -> Vec<f64>) {
    let (before, _) = server.script_calls();
    let starts: Vec<u64> = round().into_iter().map(|start| start as u64).collect();
    println!("| {name} | {} | {} |", pairs_out_of_order(&starts), server.script_calls().0 - before);
}

fn order_of<C: Client>(server: &Server, name: &str, runtime: &Runtime) -> Result {
    let url = server.url();
    let clients = runtime.block_on(try_join_all((0..JOBS).map(|_| C::connect(&url, 4))))?;
    order(server, name, || runtime.block_on(jobs(&clients)));
    Ok(())
}

/// The server's nanoseconds for a release, a grant, its collection and a new wait, behind a queue
/// in which every waiter has a key of its own.
fn queue_of(waiters: usize, is_fair: bool, server: &Server) -> Result<impl FnMut() -> f64> {
    let builder = ClusterGate::builder(format!("line-{waiters}-{is_fair}"));
    let builder = builder.limit(1).per_key(1).fair(is_fair);
    let gate = builder.lease(Duration::from_secs(3600)).connect(server.url()).blocking()?;
    let (watcher, mut keys) = (gate.clone(), 0_u64..);
    let mut join = move || {
        let mut waiter = gate.acquire_for(format!("{:?}", keys.next())).into_future();
        assert!(Pin::new(&mut waiter).poll(&mut Context::from_waker(Waker::noop())).is_pending());
        waiter
    };
    let mut held = Some(watcher.acquire().blocking()?);
    let mut queue: VecDeque<Acquire> = (0..waiters).map(|_| join()).collect();
    Ok(move || {
        assert_eq!(watcher.stats().blocking().expect("stats").waiting, waiters);
        let (_, before) = server.script_calls();
        for _ in 0..300 {
            held.take();
            queue.push_back(join());
            held = queue.pop_front().map(|waiter| waiter.blocking().expect("a permit"));
        }
        (server.script_calls().1 - before) as f64 * 1000.0 / 300.0
    })
}

/// Prints what one server carries at `url`, from `handles` connections with `tasks` callers each.
async fn flat_out(server: &Server, url: &str, place: &str, handles: usize, tasks: usize) -> Result {
    let gates = try_join_all((0..handles).map(|_| ClusterGate::connect(url, 100_000))).await?;
    let ((_, before), start, each) =
        (server.script_calls(), Instant::now(), 32_000 / (handles * tasks));
    let callers = gates.iter().flat_map(|gate| std::iter::repeat_n(gate, tasks));
    join_all(
        callers.map(|gate| {
            repeat(each as u32, async || ClusterGate::give_back(gate.take().await).await)
        }),
    )
    .await;
    let (rate, busy) = (32_000.0 / start.elapsed().as_secs_f64(), server.script_calls().1 - before);
    println!("| {handles} x {tasks}{place} | {rate:.0} | {:.0} µs |", busy as f64 / 32_000.0);
    Ok(())
}

/// Queues 100,000 waiters, grants them while they cannot collect, shrinks the limit, reads the
/// status and closes the gate. Returns the longest call in the server's slow log.
fn longest_call(rate: Option<Rate>) -> Result<Duration> {
    let server = Server::with("slowlog-log-slower-than 1000\nslowlog-max-len 100000");
    let builder = ClusterGate::builder("long").limit(0).lease(Duration::from_secs(3600));
    let builder = rate.into_iter().fold(builder, |builder, rate| builder.rate(rate));
    let (proxy, gate) = (Proxy::new(&server), builder.clone().connect(server.url()).blocking()?);
    let absent = builder.connect(proxy.url()).blocking()?;
    let mut waiters = Vec::from_iter((0..100_000).map(|_| absent.acquire().into_future()));
    assert!(
        waiters.iter_mut().all(|waiter| Pin::new(waiter)
            .poll(&mut Context::from_waker(Waker::noop()))
            .is_pending())
    );
    absent.stats().blocking()?;
    proxy.all(Verdict::Cut);
    for limit in [100_000, 1] {
        gate.set_limit(limit).blocking()?;
        assert_eq!(gate.status().blocking()?.holders.len(), limit);
    }
    gate.close().blocking()?;
    gate.drained().blocking()?;
    let log: Vec<Vec<redis::Value>> = server.ask("SLOWLOG GET -1");
    let micros = log.iter().filter_map(|entry| redis::from_redis_value_ref::<u64>(&entry[2]).ok());
    Ok(Duration::from_micros(micros.max().unwrap_or(0)))
}

/// The bytes that Redis sends for one change to one of 1,024 keys with settings, until each of
/// 1,000 waiters, which have a handle each, has renewed its place. Also the script's time in all.
fn key_change() -> Result<(u64, Duration)> {
    const WAITERS: usize = 1000;
    let server = Server::start();
    let builder = ClusterGate::builder("keys").lease(Duration::from_secs(8));
    let operator = builder.clone().limit(0).connect(server.url()).blocking()?;
    for n in 0..1024 {
        operator.set_key_limit(format!("tenant-{n}"), Some(2)).blocking()?;
    }
    let mut waiters = Vec::new();
    for _ in 0..WAITERS {
        let mut waiter = builder.clone().connect(server.url()).blocking()?.acquire().into_future();
        assert!(Pin::new(&mut waiter).poll(&mut Context::from_waker(Waker::noop())).is_pending());
        waiters.push(waiter);
    }
    until(|| operator.stats().blocking().expect("stats").waiting == WAITERS);
    server.run("CONFIG RESETSTAT");
    // As the command does, it connects for the one change.
    builder.connect(server.url()).blocking()?.set_key_limit("tenant-7", Some(3)).blocking()?;
    // Each waiter renews within a quarter of its lease.
    std::thread::sleep(Duration::from_secs(3));
    let info: String = server.ask("INFO stats");
    let bytes = info.lines().find_map(|line| line.strip_prefix("total_net_output_bytes:"));
    let (calls, micros) = server.script_calls();
    assert!(calls > WAITERS as u64);
    Ok((bytes.ok_or("no count of bytes")?.parse()?, Duration::from_micros(micros)))
}

/// Whether the words on the command line select this part. With none, all parts run.
fn is_selected(name: &str) -> bool {
    std::env::args().len() == 1 || std::env::args().skip(1).any(|word| name.contains(&word))
}

fn main() -> Result {
    let server = Server::start();
    let (url, one) = (server.url(), Builder::new_current_thread().enable_all().build()?);
    let (two, node) = (Runtime::new()?, RefCell::new(Node::start(&url)?));
    let rows =
        [("acquire and release, on a default runtime", &two), ("the same, on one thread", &one)];
    let rows = rows.into_iter().map(|(name, runtime)| pairs(name, runtime, &url, &node));
    report(rows.collect::<Result<_>>()?, "bare", Some("cluster.svg"))?;
    if is_selected("hand-off") {
        let row = Row::new("hand-off", 5).with("admit", hand_off::<ClusterGate>(&one, &url)?);
        let row = row.with(RIVAL, hand_off::<Rival>(&one, &url)?);
        report(vec![row.with(NPM, || median(node.borrow_mut().round("hand_offs 20")))], NPM, None)?;
    }

    if is_selected("pairs out of order") {
        println!("| {JOBS} jobs at limit 4 | pairs out of order | script calls |\n|---|---:|---:|");
        order_of::<ClusterGate>(&server, "admit", &one)?;
        order_of::<Rival>(&server, RIVAL, &one)?;
        order(&server, NPM, || node.borrow_mut().round("jobs"));
    }

    if is_selected("permits a second") {
        println!(
            "\n| connections x callers | permits a second | script time for each |\n|---|---:|---:|"
        );
        one.block_on(flat_out(&server, &url, "", 16, 1))?;
        one.block_on(flat_out(&server, &url, "", 2, 32))?;
        let far = Proxy::distant(&server, Duration::from_millis(20));
        for tasks in [500, 4000] {
            one.block_on(flat_out(&server, &far.url(), ", 20 ms away", 1, tasks))?;
        }
    }

    if is_selected("longest call") {
        println!(
            "\nThe longest script call around 100,000 uncollected grants: {:.1?}, and {:.1?} with a rate.",
            longest_call(None)?,
            longest_call(Some(Rate::new(1_000_000, Duration::from_secs(60))))?
        );
        println!();
    }

    if is_selected("quiet tenant") {
        println!(
            "| | a quiet tenant's wait behind {NOISY} jobs |
|---|---:|"
        );
        let fair = ClusterGate::builder("fair").limit(10).fair(true).connect(&url).blocking()?;
        let (plain, rival) = (
            one.block_on(ClusterGate::connect(&url, 10))?,
            one.block_on(Rival::connect(&url, 10))?,
        );
        let quiet = |name: &str, round: &dyn Fn() -> f64| {
            println!("| {name} | {:.0} ms |", median((0..5).map(|_| round())) / 1e6)
        };
        quiet("admit, fair", &|| one.block_on(quiet_wait(&fair)));
        quiet("admit, in order of arrival", &|| one.block_on(quiet_wait(&plain)));
        quiet(RIVAL, &|| one.block_on(quiet_wait(&rival)));
        quiet(NPM, &|| node.borrow_mut().round(&format!("quiet_wait {NOISY}"))[0]);
        println!();
    }

    if is_selected("key change") {
        let (bytes, time) = key_change()?;
        println!("| | from Redis | script time |\n|---|---:|---:|");
        let megabytes = bytes as f64 / 1e6;
        println!("| a key change, with 1,000 waiters | {megabytes:.2} MB | {time:.0?} |\n");
    }

    let rows = [("script time for a hand-off", false), ("the same, on a fair gate", true)];
    let rows = rows.into_iter().filter(|(name, _)| is_selected(name)).map(|(name, is_fair)| {
        let row = Row::new(name, 9).with("100 keys", queue_of(100, is_fair, &server)?);
        Ok(row.with("10,000 keys", queue_of(10_000, is_fair, &server)?))
    });
    report(rows.collect::<Result<_>>()?, "100 keys", None)
}
