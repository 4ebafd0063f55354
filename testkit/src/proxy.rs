//! A TCP proxy that drops, delays and cuts traffic.

use std::{
    fmt,
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex, Weak, mpsc},
    thread,
    time::{Duration, Instant},
};

use crate::Server;

/// Which way some bytes are going.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Toward {
    /// A command.
    Server,
    /// A reply or a message.
    Client,
}

/// What becomes of them.
#[derive(Clone, Copy, Debug)]
pub enum Verdict {
    /// They go through.
    Pass,
    /// They go through after this long, as on a long wire. Those behind them do not pass them.
    Delay(Duration),
    /// They and all that follow them on their connection vanish, and it stays open.
    Drop,
    /// Their connection is closed in their place.
    Cut,
}

type Rule = Box<dyn FnMut(Toward, &mut [u8]) -> Verdict + Send>;

/// Stands in front of a [`Server`].
pub struct Proxy {
    port: u16,
    rule: Arc<Mutex<Rule>>,
}

impl Proxy {
    /// It passes everything, until it is given a rule.
    pub fn new(server: &Server) -> Self {
        Self::to_port(server.port())
    }

    /// One whose round trips take this long.
    pub fn distant(server: &Server, round_trip: Duration) -> Self {
        let proxy = Self::new(server);
        proxy.all(Verdict::Delay(round_trip / 2));
        proxy
    }

    /// Stands in front of any port on 127.0.0.1.
    pub fn to_port(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a port");
        let port = listener.local_addr().expect("a port").port();
        let rule: Arc<Mutex<Rule>> = Arc::new(Mutex::new(Box::new(|_, _| Verdict::Pass)));
        let weak = Arc::downgrade(&rule);
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| weak.strong_count() > 0) {
                let Ok(server) = TcpStream::connect(("127.0.0.1", target)) else { continue };
                let (client, server) = (Arc::new(client), Arc::new(server));
                for (from, to, toward) in
                    [(&client, &server, Toward::Server), (&server, &client, Toward::Client)]
                {
                    let (from, to, rule) = (Arc::clone(from), Arc::clone(to), weak.clone());
                    thread::spawn(move || relay(&from, to, toward, &rule));
                }
            }
        });
        Self { port, rule }
    }

    /// The server's URL, by way of this.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}{}", self.port, crate::SKIP_WAIT)
    }

    /// Has `rule` judge each read from now on. It may change the bytes too.
    pub fn rule(&self, rule: impl FnMut(Toward, &mut [u8]) -> Verdict + Send + 'static) {
        *self.rule.lock().expect("no rule panics") = Box::new(rule);
    }

    /// Gives everything one verdict.
    pub fn all(&self, verdict: Verdict) {
        self.rule(move |_, _| verdict);
    }
}

fn relay(mut from: &TcpStream, to: Arc<TcpStream>, toward: Toward, rule: &Weak<Mutex<Rule>>) {
    let (mut buffer, mut dropping) = (vec![0; 1 << 16], false);
    let (wire, on_wire) = mpsc::channel::<(Instant, Vec<u8>)>();
    let _ = to.set_nodelay(true);
    let delivery = thread::spawn(move || {
        let _ = on_wire.into_iter().try_for_each(|(due, bytes)| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            (&*to).write_all(&bytes)
        });
        let _ = to.shutdown(Shutdown::Both);
    });
    while let (Ok(count @ 1..), Some(rule)) = (from.read(&mut buffer), rule.upgrade()) {
        let mut due = Instant::now();
        match rule.lock().expect("no rule panics")(toward, &mut buffer[..count]) {
            Verdict::Pass => {}
            Verdict::Delay(time) => due += time,
            Verdict::Drop => dropping = true,
            Verdict::Cut => break,
        }
        if !dropping && wire.send((due, buffer[..count].into())).is_err() {
            break;
        }
    }
    drop(wire);
    let _ = (delivery.join(), from.shutdown(Shutdown::Both));
}

impl Drop for Proxy {
    fn drop(&mut self) {
        // The listener wakes, and finds the rule gone.
        self.rule = Arc::new(Mutex::new(Box::new(|_, _| Verdict::Cut)));
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Proxy").field("port", &self.port).finish_non_exhaustive()
    }
}
