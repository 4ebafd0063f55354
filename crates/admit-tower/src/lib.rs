//! Puts a gate of any scope in front of a tower service.
//!
//! | layer | for | a refusal is | the permit lasts until |
//! |---|---|---|---|
//! | [`HttpLayer`] | axum, hyper | a 503, 429 or 413 response | the response's body ends |
//! | [`GrpcLayer`] | tonic | a gRPC status | the response's stream ends |
//! | [`GateLayer`] | any other service or client | an error | the response's future completes |
//!
//! ```
//! use std::time::Duration;
//! use axum::{Router, routing::get};
//!
//! let gate = admit::Gate::new(100);
//! let app: Router = Router::new()
//!     .route("/", get(|| async { "hello" }))
//!     .layer(admit_tower::HttpLayer::new(gate).timeout(Duration::from_millis(250)));
//! ```
//!
//! `new` and `keyed` take an in-process [`admit::Gate`]. `any` and `any_keyed` take whatever
//! converts into an [`admit::AnyGate`], such as a host gate, a cluster gate, or two gates joined by
//! `and`.
//!
//! A request counts once at each gate. If a router and a route inside it both have a layer on one
//! gate, the outer layer takes the permit, with its own key and weight, and the inner one lets the
//! request through. A [`GateLayer`] can tell that only if both layers run in the same task.
//!
//! Every clone of a layer, and every service that it makes, shares the gate that it was given. A
//! request arrives at the gate in `call`. `poll_ready` is always ready and reserves nothing, and
//! the inner service is made ready only after admission, so nobody holds one limit while waiting
//! for the other.
//!
//! Each layer tells an [adaptive](admit::Builder::adaptive) gate how its requests went. Its method
//! `classify` says how, and replaces that. A timeout outside the layer just drops the request, so
//! the gate judges it by how long it ran. `outer_timeout` tells the layer of such a timeout
//! exactly.
//!
//! A request whose lease on a cluster gate is lost is ended, unless the layer has
//! `continue_on_lost_lease`.

#![forbid(unsafe_code)]

mod classify;
mod http;
mod nesting;
mod permit;
mod plain;
mod policy;
mod timing;
mod waiting;

pub use self::{
    classify::Classify,
    http::{Ending, GrpcLayer, HttpFuture, HttpLayer, HttpService, ResponseBody},
    permit::SharedPermit,
    plain::{GateFuture, GateLayer, GateService},
};
