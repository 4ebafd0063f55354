//! A mock of a language-model vendor, and a client for it.
//!
//! It knows nothing of admit. It keeps a plain list of the calls of the last period, and answers
//! 429 to any call that would pass one of its limits.

use std::{
    collections::VecDeque,
    fmt,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{
    Json, Router,
    extract::State,
    http::{Request, StatusCode, header},
    response::{IntoResponse, Response},
    routing::post,
};
use http_body_util::BodyExt;
use hyper_util::{client::legacy::connect::HttpConnector, rt::TokioExecutor};
use serde::{Deserialize, Serialize};

pub(crate) type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) at_once: usize,
    pub(crate) requests: u64,
    pub(crate) tokens: u64,
    pub(crate) period: Duration,
}

impl Limits {
    /// The limits of a vendor whose minute lasts this long.
    pub(crate) fn per(period: Duration) -> Self {
        Self { at_once: 20, requests: 200, tokens: 30_000, period }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Prompt {
    pub(crate) tenant: String,
    /// The prompt's tokens and the most that the answer may have. A call uses 85 to 100% of that.
    pub(crate) most_tokens: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Completion {
    pub(crate) tokens: u64,
    /// How long the vendor took.
    pub(crate) took: Duration,
}

pub(crate) enum Reply {
    Completed(Completion),
    TooMany { retry_after: Duration },
}

#[derive(Clone)]
pub(crate) struct Client(hyper_util::client::legacy::Client<HttpConnector, String>, SocketAddr);

impl Client {
    pub(crate) fn new(server: SocketAddr) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        Self(
            hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(connector),
            server,
        )
    }

    pub(crate) async fn ask(&self, prompt: &Prompt) -> Result<Reply> {
        let request = Request::post(format!("http://{}/", self.1))
            .header(header::CONTENT_TYPE, "application/json");
        let response = self.0.request(request.body(serde_json::to_string(prompt)?)?).await?;
        if response.status() == StatusCode::TOO_MANY_REQUESTS {
            let header = response.headers().get(header::RETRY_AFTER);
            let seconds = header.and_then(|value| value.to_str().ok()?.parse().ok());
            return Ok(Reply::TooMany { retry_after: Duration::from_secs(seconds.unwrap_or(1)) });
        }
        Ok(Reply::Completed(serde_json::from_slice(&response.collect().await?.to_bytes())?))
    }
}

pub(crate) async fn serve(router: Router) -> Result<SocketAddr> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(async { axum::serve(listener, router).await });
    Ok(address)
}

pub(crate) struct Vendor {
    pub(crate) address: SocketAddr,
    books: Arc<Mutex<Books>>,
}

struct Books {
    limits: Limits,
    running: usize,
    /// When each call of the last period began, and its tokens.
    recent: VecDeque<(Instant, u64)>,
    /// The same for all calls.
    all: Vec<(Instant, u64)>,
    rejected: usize,
    random: fastrand::Rng,
}

/// What the vendor has seen.
pub(crate) struct Report {
    /// How often it answered 429.
    pub(crate) rejected: usize,
    /// How much was used of the scarcer of its two rates, in the second and third periods.
    pub(crate) used: f64,
}

impl Vendor {
    pub(crate) async fn start(limits: Limits) -> Result<Self> {
        let ((recent, all), random) = (Default::default(), fastrand::Rng::with_seed(1));
        let books =
            Arc::new(Mutex::new(Books { limits, running: 0, recent, all, rejected: 0, random }));
        let router = Router::new().route("/", post(complete)).with_state(Arc::clone(&books));
        Ok(Self { address: serve(router).await?, books })
    }

    pub(crate) fn client(&self) -> Client {
        Client::new(self.address)
    }

    pub(crate) fn report(&self) -> Report {
        let Books { limits, all, rejected, .. } = &*self.books.lock().unwrap();
        let is_measured = |(at, _): &&(Instant, u64)| {
            (limits.period..3 * limits.period).contains(&(*at - all[0].0))
        };
        let calls = all.iter().filter(is_measured);
        let (requests, tokens) =
            (calls.clone().count() as f64, calls.map(|call| call.1).sum::<u64>() as f64);
        let used = f64::max(requests / limits.requests as f64, tokens / limits.tokens as f64) / 2.0;
        Report { rejected: *rejected, used }
    }
}

impl Books {
    /// Returns the call's tokens, or else how long until it would fit.
    fn begin(&mut self, prompt: &Prompt) -> std::result::Result<u64, Duration> {
        let (Limits { at_once, requests, tokens: most, period }, now) =
            (self.limits, Instant::now());
        self.recent.retain(|&(at, _)| now < at + period);
        let tokens = prompt.most_tokens * self.random.u64(85..=100) / 100;
        let (mut count, mut spent) =
            (self.recent.len() as u64, self.recent.iter().map(|call| call.1).sum::<u64>());
        let mut wait = (self.running == at_once).then_some(Duration::ZERO);
        for &(at, old) in &self.recent {
            if count >= requests || spent + tokens > most {
                (count, spent, wait) = (count - 1, spent - old, Some(at + period - now));
            }
        }
        if let Some(wait) = wait {
            self.rejected += 1;
            return Err(wait);
        }
        self.running += 1;
        self.recent.push_back((now, tokens));
        self.all.push((now, tokens));
        Ok(tokens)
    }
}

async fn complete(State(books): State<Arc<Mutex<Books>>>, Json(prompt): Json<Prompt>) -> Response {
    let (begun, period) = {
        let mut books = books.lock().unwrap();
        (books.begin(&prompt), books.limits.period)
    };
    let tokens = match begun {
        Ok(tokens) => tokens,
        Err(wait) => {
            let retry_after = [(header::RETRY_AFTER, wait.as_secs() + 1)];
            return (StatusCode::TOO_MANY_REQUESTS, retry_after).into_response();
        }
    };
    // In a real minute that is 2 s, and 10 ms for each token.
    let took = period / 30 + period * tokens as u32 / 6000;
    tokio::time::sleep(took).await;
    books.lock().unwrap().running -= 1;
    Json(Completion { tokens, took }).into_response()
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rejected, used } = self;
        write!(
            f,
            "The vendor answered 429 {rejected} times, and {:.1}% of its scarcest limit was used.",
            100.0 * used
        )
    }
}
