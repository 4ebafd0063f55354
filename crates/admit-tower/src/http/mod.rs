//! HTTP and gRPC: one service, with two ways to say no.

mod admitted;
mod body;
mod ending;
mod grpc;
mod layer;
mod permit;
mod refusal;
mod service;

pub use self::{
    body::ResponseBody,
    ending::Ending,
    layer::{GrpcLayer, HttpLayer},
    permit::SharedPermit,
    service::{HttpFuture, HttpService},
};
